"""This module finds bumps of any width in what a model has left out of the data.

It sorts the points into cells, over which ``boxes`` slides boxes of all lengths.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keenfit.costs.search_data import Leftover
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.jit import address
from keenfit.engine.targets.native import native
from keenfit.search.features.boxes import BOX_SIZE, BUMPS, KeptBox, scan_boxes

ANYWHERE = (0, math.inf, -math.inf, math.inf)  # the bounds that allow any width and any place
_MOST_CELLS = 1 << 17  # along one variable
_MOST_ALONG_TWO = 256  # cells along each of two
_WIDTHS_IN_A_BOX = 2.4  # the box that best matches a Gaussian is 2.8 σ long, and a Lorentzian 2.3 half widths
_BOUNDS_TO_BOXES = np.array([_WIDTHS_IN_A_BOX, _WIDTHS_IN_A_BOX, 1, 1])

_GAIN = KeptBox.place("gain")
_LENGTH = KeptBox.place("length")
_FIRST_CELLS = (KeptBox.place("i"), KeptBox.place("j"))


class Bumps(NamedTuple):
    """These are the bumps of each problem, with the greatest gain first. A bump that was not found gains 0."""

    gain: Array  # (problems, bumps), in χ²
    places: Array  # (problems, bumps, variables)
    widths: Array  # (problems, bumps, variables)


class Summands(NamedTuple):
    """Both of these add up over points, and the ratio of their sums is the level of the data there.

    For counts they are the data and the model. For readings they are the weighted deviation and the weight.
    """

    amount: Array
    weight: Array


class _Cells(NamedTuple):
    """These are the summands in a grid of cells, as (problems, along, across)."""

    amount: Array
    weight: Array
    borders: list[Array]  # for each variable, in all problems or in each


@np.errstate(all="ignore")
def summands_of(leftover: Leftover) -> Summands:
    """Return the summands of each point, as (problems, points). They are 0 where either is not finite."""
    if leftover.counts:
        amount = leftover.deviation + leftover.variance
        weight = np.maximum(leftover.variance, 0)
    else:
        amount = leftover.deviation / leftover.variance
        weight = 1 / leftover.variance
    is_finite = np.isfinite(amount + weight)
    if is_finite.all():
        return Summands(amount, weight)
    return Summands(np.where(is_finite, amount, 0), np.where(is_finite, weight, 0))


def find_bumps(leftover: Leftover, bounds: Array, upward: bool, resolved: bool = False) -> Bumps:
    """Return the greatest bumps in the leftover of each problem. If ``upward``, a deficit of counts is none.

    ``bounds`` has a row for each problem: the least and greatest width, and the least and greatest place, along the
    first variable. A bump that must be ``resolved``, for its width to be fitted, covers at least two readings.
    """
    summands = summands_of(leftover)
    if len(leftover.coordinates) == 1:
        cells = _cells_along_one(leftover.coordinates[0], summands)
    else:
        cells = _cells_along_two(leftover.coordinates, summands)
    count, along, across = cells.amount.shape
    borders = [np.full((count, own.shape[-1]), own) for own in cells.borders]
    shortest = 2 if resolved and not leftover.counts else 1
    scratch = np.zeros(2 * (along + 1) * (across + 1))
    best = np.zeros((count, BUMPS, BOX_SIZE))
    # The list keeps these arrays alive while the machine code has their addresses.
    given = [*map(np.ascontiguousarray, (cells.amount, cells.weight, borders[0], bounds * _BOUNDS_TO_BOXES))]
    addresses = map(address, (*given, scratch, best))
    native(scan_boxes).call(*addresses, count, along, across, leftover.counts, upward, shortest)
    return _bumps_of(best, borders)


def _bumps_of(boxes: Array, borders: list[Array]) -> Bumps:
    """Return the bumps that these boxes stand for. The ``borders`` of each variable have a row for each problem."""
    problems = np.arange(len(boxes))[:, None]
    boxes = boxes[problems, np.argsort(-boxes[..., _GAIN], axis=1, kind="stable")]
    lengths = boxes[..., _LENGTH].astype(np.int64)
    lows = np.empty((len(boxes), BUMPS, len(borders)))
    highs = np.empty_like(lows)
    for axis, own in enumerate(borders):
        first = boxes[..., _FIRST_CELLS[axis]].astype(np.int64)
        last = np.minimum(first + lengths, own.shape[1] - 1)  # a box may be longer than the grid is across
        lows[..., axis] = own[problems, first]
        highs[..., axis] = own[problems, last]
    return Bumps(boxes[..., _GAIN], (lows + highs) / 2, (highs - lows) / _WIDTHS_IN_A_BOX)


def _borders(middles: Array) -> Array:
    """Return the borders of cells around these sorted points. The outer cells reach as far out as they do in."""
    inner = (middles[..., 1:] + middles[..., :-1]) / 2
    ends = middles[..., [0, -1]]
    if inner.size:
        ends = 2 * ends - inner[..., [0, -1]]
    return np.concatenate([ends[..., :1], inner, ends[..., 1:]], axis=-1)


def _cells_along_one(x: Array, summands: Summands) -> _Cells:
    """Return the cells along one variable. Each point is a cell, unless they are too many."""
    amount, weight = summands
    if not (x[..., 1:] >= x[..., :-1]).all():
        order = np.argsort(x, kind="stable")
        x = np.take_along_axis(x, order, -1)
        order = np.atleast_2d(order)
        amount = np.take_along_axis(amount, order, -1)
        weight = np.take_along_axis(weight, order, -1)
    borders = _borders(x)
    points_in_a_cell = math.ceil(x.shape[-1] / _MOST_CELLS)
    if points_in_a_cell > 1:
        firsts = np.arange(0, x.shape[-1], points_in_a_cell)
        borders = borders[..., np.append(firsts, -1)]
        amount = np.add.reduceat(amount, firsts, 1)
        weight = np.add.reduceat(weight, firsts, 1)
    return _Cells(amount[..., None], weight[..., None], [borders])


def _cells_along_two(coordinates: Sequence[Array], summands: Summands) -> _Cells:
    """Return the cells of a grid in two variables. Along each, the cells hold equally many of its distinct values."""
    shape = [len(summands.amount)]
    cell = np.arange(shape[0])[:, None]  # of each point, counted through the grids of all problems
    borders = []
    for x in coordinates:
        distinct = np.unique(x)
        count = min(len(distinct), _MOST_ALONG_TWO, 2 * math.isqrt(x.shape[-1]))
        own = _borders(distinct)[np.arange(count + 1) * len(distinct) // count]
        cell = cell * count + np.searchsorted(own[1:-1], x)
        borders.append(own)
        shape.append(count)
    amount, weight = (np.bincount(cell.ravel(), one.ravel(), math.prod(shape)).reshape(shape) for one in summands)
    return _Cells(amount, weight, borders)
