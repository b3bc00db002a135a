"""This is the compiled loop of the scan for bumps. It slides boxes of all lengths over a grid of cells.

A box is a bump if the data has another level in it than in its sidebands, so a wrong background hides nothing. The grid
has ``along`` cells in the first variable and ``across`` in the second, or 1 if there is none. A box is square in cells.
All functions here are in the subset of Python that ``native`` compiles.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from keenfit.engine.targets.native import Floats, Overlay

BUMPS = 8  # that are kept for each problem
_GROWTH = 1.45  # from one length of box to the next
_STEPS_IN_A_BOX = 3  # a box slides by a third of its length
# A sideband is so many boxes long on each side. In two variables it surrounds the box, and so can be shorter.
_SIDEBAND_ALONG_ONE = 3
_SIDEBAND_ALONG_TWO = 2
_OVERHANG = 0.25  # of its extent: how far the middle of a box may lie outside the bounds
_PRIOR_COUNTS = 2  # seen and expected in each sideband, so that the model is believed where those hold next to nothing
_LEAST_EXPECTED = 1e-9  # counts in a box, which keeps the logarithm finite
# Two boxes are one bump if their middles lie within this share of the longer, and their lengths within this factor.
_OVERLAPPING = 0.8
_ALIKE = 2.6


class KeptBox(Overlay):
    """This is one of the best boxes so far. Its first cell is ``i`` along the grid and ``j`` across it."""

    gain: float  # in χ²
    length: float  # in cells
    i: float
    j: float


class _Bounds(Overlay):
    """A box counts only if its extent and its middle lie within these, in the units of the first variable."""

    least_extent: float
    greatest_extent: float
    low: float
    high: float


BOX_SIZE = KeptBox.count()
_BOUNDS_SIZE = _Bounds.count()


class _Grid(NamedTuple):
    """These are the cells of one problem. Its ``amounts`` and ``weights`` are summed over all earlier cells."""

    amounts: Floats
    weights: Floats
    borders: Floats  # of the cells, in the first variable
    along: int
    across: int


class _Rules(NamedTuple):
    """The rules say which boxes count."""

    bounds: _Bounds
    shortest: int  # in cells
    counts: bool  # the data is counts
    upward: bool  # a deficit of counts is no bump


class _Contrast(NamedTuple):
    """These are the sums in a box and in its sidebands. An amount over its weight is the level of the data."""

    amount: float
    weight: float
    side_amount: float
    side_weight: float


def scan_boxes(
    amounts: Floats,
    weights: Floats,
    borders: Floats,
    bounds: Floats,
    scratch: Floats,
    best: Floats,
    problems: int,
    along: int,
    across: int,
    counts: bool,
    upward: bool,
    shortest: int,
) -> int:
    """Write the best boxes of each problem to ``best``, as ``KeptBox`` lays them out, in no order.

    ``best`` must be 0 at first. So must ``scratch``, which holds two tables with a row and a column more than the grid.
    """
    for problem in range(problems):
        grid = _Grid(
            amounts=scratch,
            weights=scratch[(along + 1) * (across + 1) :],
            borders=borders[problem * (along + 1) :],
            along=along,
            across=across,
        )
        first_cell = problem * along * across
        _accumulate(amounts[first_cell:], grid.amounts, along, across)
        _accumulate(weights[first_cell:], grid.weights, along, across)
        own_bounds = _Bounds(bounds[problem * _BOUNDS_SIZE :])
        rules = _Rules(bounds=own_bounds, shortest=shortest, counts=counts, upward=upward)
        kept = best[problem * BUMPS * BOX_SIZE :]
        least_gain = 0.0
        length = shortest
        while 2 * length <= along + 1:
            least_gain = _slide(grid, rules, length, kept, least_gain)
            length = max(length + 1, int(_GROWTH * length))
    return 0


def _accumulate(cells: Floats, table: Floats, along: int, across: int) -> None:
    """Write to each entry of the table the sum of the cells before it. Any box's sum then takes four entries."""
    stride = across + 1
    for i in range(along):
        in_this_row = 0.0
        for j in range(across):
            in_this_row += cells[i * across + j]
            table[(i + 1) * stride + j + 1] = table[i * stride + j + 1] + in_this_row


def _slide(grid: _Grid, rules: _Rules, length: int, kept: Floats, least_gain: float) -> float:
    """Try the boxes of one length, and keep those that gain more than the least. Return the least gain after that."""
    step = max(int(length / _STEPS_IN_A_BOX), 1)
    sideband = length * (_SIDEBAND_ALONG_ONE if grid.across == 1 else _SIDEBAND_ALONG_TWO)
    last_j = max(grid.across - length, 0)
    i = 0
    while i + length <= grid.along:
        if _is_within_bounds(grid, rules, i, length):
            j = 0
            while j <= last_j:
                gain = _gain(_contrast(grid, i, j, length, sideband), rules, least_gain)
                if gain > least_gain:
                    least_gain = _keep(kept, gain, length, i, j)
                j += step
        i += step
    return least_gain


def _is_within_bounds(grid: _Grid, rules: _Rules, i: int, length: int) -> bool:
    """Return whether a box from cell i on has an extent and a place that count. The shortest is never too long."""
    bounds = rules.bounds
    extent = grid.borders[i + length] - grid.borders[i]
    middle = grid.borders[i] + 0.5 * extent
    overhang = _OVERHANG * extent
    is_short_enough = extent <= bounds.greatest_extent or length == rules.shortest
    is_in_range = middle >= bounds.low - overhang and middle <= bounds.high + overhang
    return extent >= bounds.least_extent and is_short_enough and is_in_range


def _contrast(grid: _Grid, i: int, j: int, length: int, sideband: int) -> _Contrast:
    """Return the sums in the box whose first cell is (i, j), and those in its sidebands."""
    amount = _sum_in_box(grid, grid.amounts, i, j, length, 0)
    weight = _sum_in_box(grid, grid.weights, i, j, length, 0)
    return _Contrast(
        amount=amount,
        weight=weight,
        side_amount=_sum_in_box(grid, grid.amounts, i, j, length, sideband) - amount,
        side_weight=_sum_in_box(grid, grid.weights, i, j, length, sideband) - weight,
    )


def _sum_in_box(grid: _Grid, table: Floats, i: int, j: int, length: int, margin: int) -> float:
    """Return the sum of the cells in a box and in a margin around it, as far as the grid reaches."""
    stride = grid.across + 1
    low = table[max(i - margin, 0) * stride :]
    high = table[min(i + length + margin, grid.along) * stride :]
    first = max(j - margin, 0)
    last = min(j + length + margin, grid.across)
    return (high[last] - high[first]) - (low[last] - low[first])  # type: ignore[no-any-return]


def _gain(box: _Contrast, rules: _Rules, least_gain: float) -> float:
    """Return the gain in χ² from letting a box have another level than its sidebands."""
    if rules.counts:
        return _gain_in_counts(box, rules.upward, least_gain)
    if min(box.weight, box.side_weight) > 0:
        surplus = box.amount * box.side_weight - box.side_amount * box.weight
        return surplus * surplus / (box.weight * box.side_weight * (box.weight + box.side_weight))
    return 0.0


def _gain_in_counts(box: _Contrast, upward: bool, least_gain: float) -> float:
    """Return the gain of a box of counts, or 0 if it cannot reach the least. The weights are the model's counts."""
    seen_beside = max(box.side_amount, 0.0) + _PRIOR_COUNTS
    expected_beside = box.side_weight + _PRIOR_COUNTS
    expected = max(box.weight, _LEAST_EXPECTED) * seen_beside / expected_beside
    surplus = box.amount - expected
    if upward and surplus < 0:
        return 0.0
    # The deviance is at most twice Pearson's χ², so most boxes need no logarithm.
    if 2 * surplus * surplus < least_gain * expected:
        return 0.0
    deviance = 2 * expected
    if box.amount > 0:
        deviance = 2 * (box.amount * math.log(box.amount / expected) - surplus)
    # The level of the sidebands is uncertain too.
    return deviance * expected_beside / (box.weight + box.side_weight + _PRIOR_COUNTS)


def _keep(kept: Floats, gain: float, length: int, i: int, j: int) -> float:
    """Keep a box if it beats the one on the same bump, or else the weakest. Return the gain that the next must beat."""
    rival = _weakest(kept)
    for k in range(BUMPS):
        box = KeptBox(kept[k * BOX_SIZE :])
        if _is_same_bump(box, length, i, j):
            rival = box
            break
    if gain > rival.gain:
        rival.gain = gain
        rival.length = length
        rival.i = i
        rival.j = j
    return min(gain, _weakest(kept).gain)


def _weakest(kept: Floats) -> KeptBox:
    """Return the kept box that gains least."""
    weakest = KeptBox(kept)
    for k in range(BUMPS):
        box = KeptBox(kept[k * BOX_SIZE :])
        if box.gain < weakest.gain:
            weakest = box
    return weakest


def _is_same_bump(box: KeptBox, length: int, i: int, j: int) -> bool:
    """Return whether a kept box overlaps a new one, and is about as long."""
    shift = (box.length - length) / 2
    apart = abs(box.i + shift - i)
    if j + box.j > 0:  # in one variable j is always 0, and says nothing about the middle
        apart = max(apart, abs(box.j + shift - j))
    longer = max(box.length, length)
    return apart < _OVERLAPPING * longer and longer < _ALIKE * min(box.length, length)
