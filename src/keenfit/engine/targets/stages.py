"""Cuts a long loop into several short ones.

Each point's work is one chain, from a function through a division to the sums. A processor looks too little ahead to
overlap two such turns, and its registers cannot hold the function's constants beside the sums. Short turns overlap.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from keenfit.engine.ir.graph import Node, walk
from keenfit.engine.ir.operation import OPERATIONS, Op
from keenfit.engine.ir.schedule import Loop
from keenfit.engine.targets.library import LibraryCall

_DIVISIONS = (Op.DIV, Op.RECIP, Op.SQRT)
_MOST_SUMS, _MOST_WIDE_SUMS = 10, 24  # AVX-512 has 32 registers, and its elders 16


def is_nested(step: Node | Loop) -> bool:
    return isinstance(step, Loop) and any(isinstance(inner, Loop) for inner in step.body)


def stages_of(loop: Loop, width: int) -> Sequence[Loop]:
    """They come in rounds of three: arithmetic, functions, and what follows from those up to a division. Each node
    goes into the first stage that can have it."""
    if is_nested(loop):
        return (loop,)
    body = [node for node in loop.body if isinstance(node, Node)]
    stage, ready = dict[Node, int](), dict[Node, int]()
    for node in body:
        stage[node] = ready[node] = first = max(ready.get(arg, 0) for arg in node.args)
        if isinstance(OPERATIONS[node.op].code, LibraryCall):
            stage[node] = first + (1 - first) % 3
            ready[node] = stage[node] + 1
        elif node.op in _DIVISIONS and loop.axis in node.args[-1].axes:
            ready[node] = first + -first % 3
    stage |= {node: ready.get(node.args[0], 0) for node in loop.reductions}
    last = max([*stage.values(), *(ready.get(node, 0) for node in loop.stored)])
    stages = [
        loop._replace(
            body=tuple(node for node in body if stage[node] == k),
            reductions=tuple(node for node in loop.reductions if stage[node] == k),
            stored=loop.stored if k == last else (),
        )
        for k in sorted({*stage.values(), last})
    ]
    return [piece for one in stages for piece in _with_few_sums(one, _MOST_SUMS if width < 8 else _MOST_WIDE_SUMS)]


def _with_few_sums(stage: Loop, most: int) -> Iterator[Loop]:
    """Running sums that do not fit in registers are loaded and stored in every turn."""
    for pieces in range(math.ceil(len(stage.reductions) / most), 1, -1):
        size = len(stage.reductions) // pieces
        first, others = stage.reductions[:size], stage.reductions[size:]
        needed = set(walk(first))
        yield stage._replace(body=tuple(node for node in stage.body if node in needed), reductions=first, stored=())
        stage = stage._replace(body=tuple(node for node in stage.body if node not in needed), reductions=others)
    yield stage
