"""This module integrates a function whose edges move with the parameters.

Nodes that stand still would make the integral a staircase, and its derivatives would miss what an edge gains or loses.
So the line is cut at the edges and halfway between them, and the nodes in each of these *stretches* move with its ends.
No node then crosses an edge, and differentiating the sum gives the terms of Leibniz's rule by itself.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from keenfit.engine.ir.graph import ZERO, Node, const, equal, frozen, sum_of, table, terms_of, where
from keenfit.models.normalisation.quadrature import bend, lean_towards

_NOWHERE = 1e300  # an edge with no finite place is put this far below everything
_ROUNDING = 2.0**-49  # of an edge's place: a node any nearer could be rounded onto the edge or across it
_LEAST_ROOM = 1e-100  # the same for an edge at 0; the powers of this that derivatives take are still finite


def in_order(values: Sequence[Node]) -> list[Node]:
    """Return graphs that give these values in increasing order."""
    ordered: list[Node] = []
    for value in values:
        for k, other in enumerate(ordered):
            is_lower = value < other
            ordered[k] = where(is_lower, value, other)
            value = where(is_lower, other, value)
        ordered.append(value)
    return ordered


def along_axis(values: Sequence[Node], axis: str) -> Node:
    """Return a graph that has these values along an axis."""
    index = table(range(len(values)), axis)
    listed = ZERO
    for k, value in enumerate(values):
        listed = where(equal(index, k), value, listed)
    return listed


class Cell(NamedTuple):
    """A cell is a panel from ``low`` to ``high``, in a row of panels that touch and run from ``begin`` to ``end``.

    Only the integral over the whole row has the right derivatives. A bin is a row by itself.
    """

    low: Node
    high: Node
    begin: Node
    end: Node


class MovingRule(NamedTuple):
    """These are the nodes and weights in the part of a cell that lies in a stretch, which may be none."""

    nodes: Node
    weights: Node
    is_used: Node
    axis: str  # of the stretches


class _Stretch(NamedTuple):
    """A stretch runs from an edge in a direction, which is -1 or 1, to the middle of the next gap or to infinity."""

    edge: Node
    direction: Node
    far_end: Node

    def lower_and_upper(self) -> tuple[Node, Node]:
        """Return its ends in increasing order, without their derivatives."""
        is_downward = self.direction < 0
        edge = frozen(self.edge)
        far_end = frozen(self.far_end)
        return where(is_downward, far_end, edge), where(is_downward, edge, far_end)


def _stretches(edges: Sequence[Node], axis: str) -> _Stretch:
    """Return the two stretches of each edge, along an axis."""
    places = in_order([where(abs(edge) < _NOWHERE, edge, -_NOWHERE) for edge in edges])
    # The middles move too. Otherwise an edge that a formula states twice would count twice in the derivatives.
    middles = [(low + high) / 2 for low, high in itertools.pairwise(places)]
    far_ends = [const(-math.inf), *_each_twice(middles), const(math.inf)]
    return _Stretch(
        along_axis(_each_twice(places), axis), table([-1, 1] * len(places), axis), along_axis(far_ends, axis)
    )


def _each_twice(values: Sequence[Node]) -> list[Node]:
    return [value for value in values for _ in range(2)]


def moving_rule(edges: Sequence[Node], cell: Cell, unit_nodes: Node, unit_weights: Node, name: str) -> MovingRule:
    """Return the rule that a rule on [0, 1] becomes in a cell. Integrals inside each other need different names.

    The nodes are first placed without derivatives, bent towards the edge because a density often ends in a square root.
    Then each gets its share of the motion of the stretch's two ends.
    """
    axis = f"{2 * len(edges)} stretches of {name}"
    stretch = _stretches(edges, axis)
    direction = stretch.direction
    lower, upper = stretch.lower_and_upper()
    low = _clip(cell.low, lower, upper)
    high = _clip(cell.high, lower, upper)
    size = high - low
    near = where(direction < 0, high, low)
    lean = where(size > 0, lean_towards(direction * (near - frozen(stretch.edge)), size), 0)
    nodes, weights = bend(unit_nodes, unit_weights, lean)

    origin = _clip(stretch.edge, cell.begin, cell.end)
    length = direction * (_clip(stretch.far_end, cell.begin, cell.end) - origin)
    # A stretch of no length holds nothing, but it still has a derivative. One cell then takes the whole of it.
    has_length = frozen(length) > 0
    share_before = where(has_length, direction * (near - frozen(origin)) / frozen(length), 0)
    share_inside = where(has_length, size / frozen(length), 1)
    growth = _motion(length)
    at_rest = near + direction * (size * nodes + _room(edges, frozen(origin)))
    return MovingRule(
        at_rest + (_motion(origin) + direction * growth * (share_before + share_inside * nodes)),
        weights * (size + share_inside * growth),
        (upper >= cell.low) * (lower < cell.high),
        axis,
    )


def _clip(value: Node, low: Node, high: Node) -> Node:
    """Return the value within bounds. It keeps its derivative on the lower bound only, so that one bin has it."""
    return where(value < low, low, where(value < high, value, high))


def _motion(value: Node) -> Node:
    """Return a graph that is 0 and has the derivatives of the value."""
    return value - frozen(value) if value.varies else ZERO


def _room(edges: Sequence[Node], origin: Node) -> Node:
    """Return the distance that nodes must keep from the origin of a stretch, which is 0 unless it is an edge."""

    def room_at(edge: Node) -> Node:
        magnitude = sum_of(abs(term) for _, term in terms_of(edge))
        return frozen(_ROUNDING * magnitude + _LEAST_ROOM)

    return sum_of(where(equal(origin, frozen(edge)), room_at(edge), 0) for edge in edges)
