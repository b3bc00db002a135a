"""What can be read from the form of a graph."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from keenfit.engine.ir.graph import DATA, Node, walk
from keenfit.engine.ir.operation import OPERATIONS, Op
from keenfit.engine.runtime.caches import MODELS, cached


def depending_on(root: Node, leaves: Iterable[Node]) -> set[Node]:
    found = set(leaves)
    for node in walk([root]):
        if not found.isdisjoint(node.args):
            found.add(node)
    return found


def keeps_affine(node: Node, moving: Iterable[bool]) -> bool:
    """Whether the node is affine in something, given that its ``moving`` arguments are and the others are constant."""
    return OPERATIONS[node.op].is_affine(list(moving))


def is_affine(root: Node, mask: int) -> bool:
    """Whether the root is affine in all the parameters whose bits are set, together."""
    nodes = walk([root], keep=lambda node: node.varies & mask)
    return all(keeps_affine(node, (bool(arg.varies & mask) for arg in node.args)) for node in nodes)


@cached(MODELS)
def linear_parameters(root: Node, candidates: tuple[int, ...]) -> tuple[int, ...]:
    """As many of the candidates as can be solved for exactly, once the other parameters are held."""
    mask = 0
    for index in candidates:
        if is_affine(root, mask | 1 << index):
            mask |= 1 << index
    return tuple(index for index in candidates if mask >> index & 1)


def nested_extents(roots: Iterable[Node], lengths: Mapping[str, int]) -> dict[Node, int]:
    """How many values each node has for one point of the data. ``lengths`` are those of the axes that are no tables."""
    nodes = walk(roots)
    known = {
        **lengths,
        **{node.payload.axis: len(node.payload.values) for node in nodes if node.op is Op.TABLE},
        DATA: 1,
    }
    sizes = {axes: math.prod(known.get(axis, 1) for axis in axes) for axes in {node.axes for node in nodes}}
    return {node: sizes[node.axes] for node in nodes}
