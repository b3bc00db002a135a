"""This module finds the parameters that give some nodes of a graph the wanted values.

Features are moved by solving such equations, so that tied parameters move together.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import Array, Node
from keenfit.engine.ir.structure import is_affine
from keenfit.engine.targets import twin

LOOSELY = 1e-5  # the weight of an equation that holds only where the others leave room for it
_DAMPING = 1e-11  # what no equation asks to move stays
_TINY = 1e-300  # keeps a row or a column of zeros from being divided by 0
_MOST_STEPS = 8
_MOST_STEPS_FOR_SIZES = 3  # a size is mostly a power of its parameters, which takes one step in logarithms
_LONGEST_STEP = 12.0  # in the logarithm of a parameter
# Newton's method ends at a step that is this share of each parameter. A narrow peak needs its place to many digits.
_SETTLED_SIZE = 1e-4
_SETTLED_VALUE = _SETTLED_SIZE**2


def table_of(nodes: Sequence[Node], values: Array, inputs: Mapping[str, Any], known: Mapping[Node, Any]) -> Array:
    """Return the value of each node at each problem's parameters, as (problems, nodes).

    If the arrays in ``known`` have an axis of points after that of problems, the result is (problems, points, nodes).
    """
    theta = values.T
    least_shape: tuple[int, ...] = (len(values),)
    if any(np.ndim(array) > 1 for array in known.values()):
        theta = theta[..., None]
        least_shape = (len(values), 1)
    answers = twin.evaluate(nodes, theta, inputs, known=known)
    shape = np.broadcast_shapes(least_shape, *(answer.shape for answer in answers))
    table = np.empty((*shape, len(nodes)))
    for k, answer in enumerate(answers):
        table[..., k] = answer
    return table


class _Tangent(NamedTuple):
    """These are the left sides of some equations at the present parameters, and their derivatives."""

    levels: Array  # (problems, equations)
    slopes: Array  # (problems, equations, unknowns)


class Equations:
    """Each equation sets one of the ``nodes`` to a target. They are solved for the parameters ``unknowns``.

    If they are ``logarithmic``, the target is for the logarithm of the node's size, as suits a width or a frequency.
    """

    def __init__(self, nodes: Sequence[Node], unknowns: Sequence[int], logarithmic: bool) -> None:
        self.nodes = tuple(nodes)
        self.unknowns = list(unknowns)
        self._logarithmic = logarithmic
        # Only the slopes that are not always 0 are evaluated.
        entries = [
            (row, column) for row, node in enumerate(nodes) for column, k in enumerate(unknowns) if node.varies >> k & 1
        ]
        derivatives = Derivatives(careful=True)
        self._slopes = tuple(derivatives.of(nodes[row], unknowns[column]) for row, column in entries)
        self._rows, self._columns = np.array(entries, np.int64).reshape(-1, 2).T
        # A step is added to an unknown in which the equations are linear. The others move by factors, and so keep
        # their sign.
        self._is_additive = np.array([self._are_linear_in(1 << k) for k in unknowns], bool)
        self._most_steps = _MOST_STEPS_FOR_SIZES if logarithmic else _MOST_STEPS
        if self._are_linear_in(sum(1 << k for k in unknowns)):
            self._most_steps = 1

    def _are_linear_in(self, mask: int) -> bool:
        return not self._logarithmic and all(is_affine(node, mask) for node in self.nodes)

    @np.errstate(all="ignore")
    def solve(
        self, values: Array, inputs: Mapping[str, Any], known: Mapping[Node, Any], targets: Any, weights: Array
    ) -> Array:
        """Return the values with the unknowns moved by the least that meets the targets, using Newton's method.

        The ``weights`` are (problems, equations), and decide between equations that cannot all hold.
        """
        if not self.unknowns:
            return values
        values = values.copy()
        settled = _SETTLED_SIZE if self._logarithmic else _SETTLED_VALUE
        now = values[:, self.unknowns]
        can_move = np.isfinite(now) & (self._is_additive | (now != 0))  # no factor leads away from 0
        now = np.where(can_move, now, 1.0)
        for _ in range(self._most_steps):
            values[:, self.unknowns] = now
            before = now
            now = self._stepped(before, self._tangent(values, inputs, known), targets, weights)
            if not (abs(now - before) > settled * abs(now)).any():
                break
        values[:, self.unknowns] = now
        return values

    def _tangent(self, values: Array, inputs: Mapping[str, Any], known: Mapping[Node, Any]) -> _Tangent:
        """Return the left sides of the equations at these values, and their slopes."""
        count = len(self.nodes)
        table = table_of(self.nodes + self._slopes, values, inputs, known)
        levels = table[:, :count]
        slopes = np.zeros((len(values), count, len(self.unknowns)))
        slopes[:, self._rows, self._columns] = table[:, count:]
        if self._logarithmic:
            return _Tangent(np.log(abs(levels)), slopes / levels[..., None])
        return _Tangent(levels, slopes)

    def _stepped(self, now: Array, tangent: _Tangent, targets: Any, weights: Array) -> Array:
        """Return the unknowns after one step of Newton's method."""
        # An unknown that moves by factors takes its step in its logarithm.
        slopes = tangent.slopes * np.where(self._is_additive, 1, now)[:, None]
        step = _least_move(slopes, targets - tangent.levels, weights)
        factor = np.exp(np.minimum(np.maximum(step, -_LONGEST_STEP), _LONGEST_STEP))
        return np.where(self._is_additive, now + step, now * factor)


def _least_move(slopes: Array, wanted: Array, weights: Array) -> Array:
    """Return for each problem the shortest step that best solves ``slopes @ step = wanted``, with these weights."""
    is_usable = np.isfinite(wanted + slopes.sum(axis=2)) & (weights > 0)
    slopes = np.where(is_usable[..., None], slopes, 0)
    # The columns and then the rows are scaled to 1, so that the units of parameters and of nodes do not matter.
    column_sizes = abs(slopes).max(axis=1, keepdims=True) + _TINY
    slopes = slopes / column_sizes
    row_factors = np.sqrt(weights) / (abs(slopes).max(axis=2) + _TINY)
    slopes = slopes * row_factors[..., None]
    wanted = np.where(is_usable, wanted * row_factors, 0)

    transposed = slopes.swapaxes(1, 2)
    normal = transposed @ slopes + _DAMPING * np.eye(slopes.shape[2])
    right = transposed @ wanted[..., None]
    right[~np.isfinite(right)] = 0
    return np.asarray(np.linalg.solve(normal, right)[..., 0] / column_sizes[:, 0])
