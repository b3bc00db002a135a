"""This module cuts a long loop into several short ones, its stages.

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
_ROUND = 3  # stages come in rounds: arithmetic, functions, and what follows from those up to a division
_ARITHMETIC = 0
_FUNCTIONS = 1
_WIDE = 8  # the doubles in a register of AVX-512
_MOST_SUMS = 10  # of one stage, on a processor with 16 registers
_MOST_WIDE_SUMS = 24  # AVX-512 has 32


def is_nested(step: Node | Loop) -> bool:
    """Return whether the step is a loop with another inside."""
    return isinstance(step, Loop) and any(isinstance(inner, Loop) for inner in step.body)


def stages_of(loop: Loop, width: int) -> Sequence[Loop]:
    """Return the stages of a loop. Each node goes into the first stage that can have it."""
    if is_nested(loop):
        return (loop,)
    body = [node for node in loop.body if isinstance(node, Node)]
    stage_of, usable_from = _number_stages(body, loop.axis)
    for node in loop.reductions:
        stage_of[node] = usable_from.get(node.args[0], 0)
    last = max([*stage_of.values(), *(usable_from.get(node, 0) for node in loop.stored)])
    stages: list[Loop] = []
    for number in sorted({*stage_of.values(), last}):
        stage = loop._replace(
            body=tuple(node for node in body if stage_of[node] == number),
            reductions=tuple(node for node in loop.reductions if stage_of[node] == number),
            stored=loop.stored if number == last else (),
        )
        stages += _with_few_sums(stage, _MOST_SUMS if width < _WIDE else _MOST_WIDE_SUMS)
    return stages


def _number_stages(body: list[Node], axis: str) -> tuple[dict[Node, int], dict[Node, int]]:
    """Return the stage that computes each node, and the first stage that may use it."""
    stage_of: dict[Node, int] = {}
    usable_from: dict[Node, int] = {}
    for node in body:
        earliest = max(usable_from.get(arg, 0) for arg in node.args)
        if isinstance(OPERATIONS[node.op].code, LibraryCall):
            stage_of[node] = _next_stage(earliest, _FUNCTIONS)
            usable_from[node] = stage_of[node] + 1
        else:
            is_division = node.op in _DIVISIONS and axis in node.args[-1].axes
            stage_of[node] = earliest
            usable_from[node] = _next_stage(earliest, _ARITHMETIC) if is_division else earliest
    return stage_of, usable_from


def _next_stage(earliest: int, place_in_round: int) -> int:
    return earliest + (place_in_round - earliest) % _ROUND


def _with_few_sums(stage: Loop, most: int) -> Iterator[Loop]:
    """Yield the stage in pieces whose sums fit in registers. Others would be loaded and stored in every turn."""
    for pieces in range(math.ceil(len(stage.reductions) / most), 1, -1):
        size = len(stage.reductions) // pieces
        first = stage.reductions[:size]
        others = stage.reductions[size:]
        needed = set(walk(first))
        yield stage._replace(body=tuple(node for node in stage.body if node in needed), reductions=first, stored=())
        stage = stage._replace(body=tuple(node for node in stage.body if node not in needed), reductions=others)
    yield stage
