"""This module finds where a formula may have a peak, kink or edge: where something linear in x passes through 0."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keenfit.engine.ir.graph import ONE, ZERO, Array, Node, substitute, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import keeps_affine
from keenfit.engine.math.functions import sqrt
from keenfit.engine.targets import twin

# These distances, in units of the range, close in on a place from both sides until they are nearly rounding.
_LADDER = np.outer([-1, 1], 3.0 ** -np.arange(1, 26)).ravel()


class Stairs(NamedTuple):
    """A lookup has a step wherever this line passes one of the edges."""

    line: Node
    edges: Sequence[float]


class StraightParts(NamedTuple):
    """``lines`` are linear in x and enter something that is not, as (x - mu)/sigma does."""

    lines: list[Node]
    stairs: list[Stairs]


def straight_parts(roots: Sequence[Node], x: Node) -> StraightParts:
    """Return the lines in these formulas, and those that they look up in a table."""
    reader = _Reader(x)
    for node in walk(roots):
        reader.read(node)
    return StraightParts(list(reader.lines), reader.stairs)


class _Reader:
    """A reader is shown the nodes of a formula, arguments first. A *fold* is the absolute value or square of a line."""

    def __init__(self, x: Node) -> None:
        self.lines: dict[Node, None] = {}
        self.stairs: list[Stairs] = []
        self._moving = {x}
        self._affine = {x}
        self._folds: dict[Node, Node] = {}  # for each node that is linear in a fold, that fold

    def read(self, node: Node) -> None:
        moving_args = [arg for arg in node.args if arg in self._moving]
        if not moving_args:
            return
        self._moving.add(node)
        is_of_lines = self._affine.issuperset(moving_args) and not node.axes
        if is_of_lines and node.op in (Op.ABS, Op.SQUARE):
            self._folds[node] = node
        else:
            self._follow_fold(node, moving_args)
        if is_of_lines and (node.op in (Op.FROZEN, Op.HELD) or self._stays_linear(node)):
            self._affine.add(node)
        elif is_of_lines and node.op in (Op.LT, Op.LE):
            self.lines[node.args[0] - node.args[1]] = None
        elif is_of_lines and node.op is Op.LOOKUP:
            self.stairs.append(Stairs(node.args[0], node.payload.edges))
        else:
            self.lines |= dict.fromkeys(arg for arg in node.args if arg in self._affine)

    def _stays_linear(self, node: Node) -> bool:
        return node.op is not Op.WHERE and keeps_affine(node, [arg in self._moving for arg in node.args])

    def _follow_fold(self, node: Node, moving_args: list[Node]) -> None:
        folds = {self._folds.get(arg) for arg in moving_args}
        fold = folds.pop()
        if folds or fold is None:
            return
        if self._stays_linear(node):
            self._folds[node] = fold
        elif node.op in (Op.LT, Op.LE, Op.SQRT):
            self.lines |= dict.fromkeys(_unfold(node, fold))


def _unfold(edge: Node, fold: Node) -> list[Node]:
    """Return the two lines that pass through 0 at the edges of abs(u) < c, or of sqrt(c - u²)."""
    margin = edge.args[0] if edge.op is Op.SQRT else edge.args[0] - edge.args[1]
    at_zero = substitute(margin, {fold: ZERO})
    at_one = substitute(margin, {fold: ONE})
    level = abs(at_zero / (at_zero - at_one))
    reach = level if fold.op is Op.ABS else sqrt(level)
    return [fold.args[0] - reach, fold.args[0] + reach]


@np.errstate(all="ignore")
def points_at_landmarks(
    roots: Sequence[Node], x: Node, around: tuple[float, float], theta: Array, inputs: Mapping[str, Any]
) -> Array:
    """Return points that close in on each zero of a line in these formulas, and the places of their tables' steps."""
    lines, stairs = straight_parts(roots, x)
    every_line = [*lines, *(one.line for one in stairs)]
    # A line with a call in it cannot be evaluated here.
    known = [x if any(part.op is Op.OPAQUE for part in walk([line])) else line for line in every_line]
    values = twin.evaluate(known, theta, inputs, known={x: np.array(around)})
    low, high = around

    def crossings(at_both_ends: Array, levels: Any) -> Array:
        at_low, at_high = np.broadcast_to(at_both_ends, 2)
        return np.asarray(low + (np.array(levels) - at_low) / (at_high - at_low) * (high - low))

    points = [np.empty(0)]
    for value in values[: len(lines)]:
        zero = crossings(value, [0.0])
        points += [zero, zero + (high - low) * _LADDER]
    points += [crossings(value, one.edges) for value, one in zip(values[len(lines) :], stairs, strict=True)]
    merged = np.concatenate(points)
    return np.unique(merged[np.isfinite(merged)])
