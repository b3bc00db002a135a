"""These functions tell what can be read from the form of a graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping

from keenfit.engine.ir.graph import (
    DATA,
    ZERO,
    Node,
    const,
    held,
    make,
    substitute,
    sum_of,
    symbol,
    transform,
    walk,
    where,
)
from keenfit.engine.ir.operation import OPERATIONS, Op
from keenfit.engine.runtime.caches import MODELS, PARTS, cached

# These have the value of their first argument.
_CARRIERS = (Op.FROZEN, Op.HELD, Op.EXP_LIKE, Op.VOIGT_PART, Op.LOG1P_RATIO, Op.CHEBYSHEV_SERIES)


def depending_on(root: Node, leaves: Iterable[Node]) -> set[Node]:
    """Return the leaves, and every node of the graph that depends on one of them."""
    found = set(leaves)
    for node in walk([root]):
        if not found.isdisjoint(node.args):
            found.add(node)
    return found


def keeps_affine(node: Node, moving: Iterable[bool]) -> bool:
    """Return whether the node is affine in something, if its ``moving`` arguments are and the others are constant."""
    return OPERATIONS[node.op].is_affine(list(moving))


def is_affine(root: Node, mask: int) -> bool:
    """Return whether the graph is affine in all the parameters whose bits are set, together."""
    nodes = walk([root], keep=lambda node: node.varies & mask)
    return all(keeps_affine(node, (bool(arg.varies & mask) for arg in node.args)) for node in nodes)


@cached(MODELS)
def linear_parameters(root: Node, candidates: tuple[int, ...]) -> tuple[int, ...]:
    """Return as many of the candidates as can be solved for exactly, once the other parameters are held."""
    mask = 0
    for index in candidates:
        if is_affine(root, mask | 1 << index):
            mask |= 1 << index
    return tuple(index for index in candidates if mask >> index & 1)


def nested_extents(roots: Iterable[Node], lengths: Mapping[str, int]) -> dict[Node, int]:
    """Return how many values each node has for one point. ``lengths`` are those of the axes that are no tables."""
    nodes = walk(roots)
    tables = [node.table for node in nodes if node.op is Op.TABLE]
    known = {**lengths, **{table.axis: len(table.values) for table in tables}, DATA: 1}
    sizes = {axes: math.prod(known.get(axis, 1) for axis in axes) for axes in {node.axes for node in nodes}}
    return {node: sizes[node.axes] for node in nodes}


def seamless(build: Callable[..., Node]) -> Callable[..., Node]:
    """Mark a function whose branches join smoothly: the place where they meet is held, so it is taken for no kink.

    A comparison of the first argument itself with 0 is left, since that is how the edge of a density is written.
    """

    @cached(PARTS)
    def form(count: int) -> tuple[Node, list[Node]]:
        places = [symbol(f"argument {k}") for k in range(count)]

        def rule(node: Node) -> Node:
            if node.op is Op.ABS:
                return where(held(node.args[0]) < 0, -node.args[0], node.args[0])
            is_seam = node.op in (Op.LT, Op.LE) and not (ZERO in node.args and places[0] in node.args)
            return make(node.op, tuple(map(held, node.args))) if is_seam else node

        return transform([build(*places)], rule)[0], places

    def function(*args: Node) -> Node:
        root, places = form(len(args))
        return substitute(root, dict(zip(places, args, strict=True)))

    return function


def spelt_out(node: Node) -> Node:
    """Return the same value in operations that a formula has. This is a rule for ``transform``."""
    if node.op in _CARRIERS:
        return node.args[0]
    if node.op is not Op.SUM:
        return node
    tables = [one for one in walk(node.args) if one.op is Op.TABLE and one.table.axis == node.reduced_axis]
    rows = zip(*(one.table.values for one in tables), strict=True)
    return sum_of(substitute(node.args[0], dict(zip(tables, map(const, row), strict=True))) for row in rows)
