"""This module finds the x at which a curve in one variable has given values."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, listed

Function = Callable[[Array], Array]

_POINTS_IN_A_SPAN = 2001  # two solutions that lie between neighbours among them are missed
_BEYOND = np.geomspace(1e-3, 1e3, 400)  # in widths of the span: where a curve is followed outside it
_ANYWHERE = np.geomspace(1e-30, 1e30, 6001)  # the sizes of x that are tried if there is no span
_HALVINGS = 60  # of a bracket; a double has 53 bits
_MOST_NAMED = 4  # solutions in a message
# The step for a slope is this share of x, or of the span's width if that is less.
_STEP = 1e-5
_NEAR_ZERO = 1e-3  # of the span's width: a smaller x would give a step that is lost in rounding


class Span(NamedTuple):
    """A span is the stretch of x in which to look first."""

    low: float
    high: float

    @property
    def width(self) -> float:
        return self.high - self.low

    def distances(self, x: Array) -> Array:
        """Return how far each x lies outside the span. It is negative inside."""
        return np.asarray(np.fmax(self.low - x, x - self.high))


class _Branch(NamedTuple):
    """A branch is a stretch on which the curve only rises or only falls. Its points are in the order of ``heights``."""

    x: Array
    heights: Array

    def brackets(self, y: Array) -> Array:
        """Return the x just below and just above each height, as (2, heights); or NaN if it is not on this branch."""
        above = np.clip(np.searchsorted(self.heights, y), 1, len(self.x) - 1)
        is_reached = (y >= self.heights[0]) & (y <= self.heights[-1])
        return np.where(is_reached, [self.x[above - 1], self.x[above]], np.nan)


def solutions(curve: Function, y: Array, span: Span | None, may_leave: bool) -> Array:
    """Return the one x at which the curve has each of these values. If it ``may_leave`` the span, it may lie beyond."""
    grid = np.linspace(*span, _POINTS_IN_A_SPAN) if span else np.concatenate([-_ANYWHERE[::-1], _ANYWHERE])
    brackets = _only_brackets(_branches(curve, grid), y)
    if span and may_leave and np.isnan(brackets).any():
        brackets = _with_brackets_beyond(curve, y, span, brackets)
    is_lost = np.isnan(brackets[0]) & ~np.isnan(y)
    if is_lost.any():
        where = f" near x from {span.low:g} to {span.high:g}" if span else ""
        raise InputError(f"The curve does not reach {y[is_lost][0]:g}{where}.")
    below, above = np.nan_to_num(brackets, nan=grid[0])
    for _ in range(_HALVINGS):
        middle = (below + above) / 2
        is_low = curve(middle) < y
        below = np.where(is_low, middle, below)
        above = np.where(is_low, above, middle)
    return np.where(np.isnan(y), np.nan, (below + above) / 2)


def _branches(curve: Function, grid: Array) -> list[_Branch]:
    """Return the branches of the curve on this grid."""
    heights = curve(grid)
    signs = np.sign(np.diff(heights))
    # A level step, such as where a decay has underflowed, goes on as the last one before it did.
    is_level = signs == 0
    last_sloping = np.maximum.accumulate(np.where(is_level, np.argmin(is_level), np.arange(len(signs))))
    signs = signs[last_sloping]
    turns = np.flatnonzero(signs[1:] != signs[:-1]) + 1
    branches = []
    for first, last in itertools.pairwise([0, *turns.tolist(), len(signs)]):
        if abs(signs[first]) == 1:  # it is NaN where the curve has no value
            upwards = np.arange(first, last + 1)[:: int(signs[first])]
            branches.append(_Branch(grid[upwards], heights[upwards]))
    return branches


def _only_brackets(branches: list[_Branch], y: Array) -> Array:
    """Return the bracket of each value, or NaN if it is on no branch. Refuse a value that is on several."""
    brackets = np.reshape([branch.brackets(y) for branch in branches], (-1, 2, len(y)))
    is_on_branch = ~np.isnan(brackets[:, 0])
    ambiguous = np.flatnonzero(is_on_branch.sum(axis=0) > 1)
    if ambiguous.size:
        k = ambiguous[0]
        places = listed((f"{x:.4g}" for x in brackets[is_on_branch[:, k], 0, k]), _MOST_NAMED)
        raise InputError(f"The curve is {y[k]:g} at several x, near {places}. Choose one with range=(low, high).")
    return np.asarray(np.fmax.reduce(brackets, axis=0, initial=np.nan))


def _with_brackets_beyond(curve: Function, y: Array, span: Span, brackets: Array) -> Array:
    """Return the brackets, with the missing ones from the nearer of the branches that leave the span at its ends."""
    for end, direction in ((span.low, -1), (span.high, 1)):
        branches = _branches(curve, end + direction * span.width * np.append(0, _BEYOND))
        if branches:
            outer = branches[0].brackets(y)
            is_nearer = abs(outer[0] - end) < span.distances(brackets[0])
            brackets = np.where(np.isnan(brackets[0]) | is_nearer, outer, brackets)
    return brackets


def steepness(curve: Function, x: Array, y: Array, span: Span | None) -> Array:
    """Return the size of the curve's slope at its points (x, y). It is one-sided where the curve ends."""
    size = np.minimum(span.width, np.maximum(abs(x), _NEAR_ZERO * span.width)) if span else abs(x)
    step = _STEP * size
    after = curve(x + step)
    before = curve(x - step)
    one_sided = np.fmax(abs(after - y), abs(before - y)) / step
    central = abs(after - before) / (2 * step)
    return np.asarray(np.where(np.isnan(central), one_sided, central))
