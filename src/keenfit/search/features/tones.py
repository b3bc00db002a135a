"""This module finds periodic patterns in what a model has left out of the data: tones, trains of pulses, and chirps.

Frequencies are in cycles across the data. The ``phases`` of the points run from 0 to 1 across it, evenly in x or as the
phase of some wave does. The power in a periodogram is the gain in χ² from adding a sine of that frequency.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keenfit.costs.search_data import Leftover
from keenfit.engine.ir.graph import Array
from keenfit.search.features.scans import Summands, summands_of

TONES = 4  # that are kept for each problem
_UNLIKELY = 0.8  # the factor on the gain of a tone that is faster than is likely
_OVERSAMPLING = 2  # of a periodogram
_FEWEST_CELLS = 8
_POINTS_CHECKED = 64  # to tell whether the data lies on a grid
_ON_THE_GRID = 0.05  # of a cell
_CELLS_AT_ONCE = 1 << 22  # this bounds the memory for a batch
_HARMONICS = (1, 2, 4, 8, 16, 32)  # a pulse that fills 1/n of its period has about n
_MOST_CHIRPING = 1024  # cycles; the work goes as their square
_BEND_STEP = 1.5  # the phase is then never off by more than a tenth of a cycle
_BEND_IN_HALVES = (-0.25, 0.25)  # the cycles that u² − u adds to each half of the data


class Tones(NamedTuple):
    """These are the tones of each problem, with the greatest gain first."""

    gain: Array  # (problems, tones), in χ²
    cycles: Array  # (problems, tones)


class Chirps(NamedTuple):
    """These are the chirps of each problem, with the greatest gain first."""

    gain: Array  # (problems, chirps), in χ²
    halves: Array  # (problems, chirps, 2): the cycles in each half of the data


class _Series(NamedTuple):
    """This is the leftover of some problems on an even grid, scaled so that its squared transform is a gain in χ²."""

    problems: slice
    amounts: Array  # (problems, points of the grid)
    length: int  # to which it is padded for the transform

    @property
    def steps_per_cycle(self) -> float:
        """Return how many steps of the transform make one cycle across the data."""
        return float(self.length / (self.amounts.shape[1] - 1))

    def power(self, most: float) -> Array:
        """Return the periodogram up to ``most`` cycles, as (problems, steps). It has room for all the tones kept."""
        steps = int(max(most, TONES + 1) * self.steps_per_cycle) + 2
        return np.asarray(abs(np.fft.rfft(self.amounts, self.length)[:, :steps]) ** 2)


def periodic_summands(leftover: Leftover) -> Summands:
    """Return the summands of a periodogram, in which counts are taken less the model too."""
    summands = summands_of(leftover)
    return Summands(leftover.deviation, summands.weight) if leftover.counts else summands


def _series_of(leftover: Leftover, phases: Array, most: float) -> Iterator[_Series]:
    """Yield the leftover, some problems at a time, on a grid that is fine enough for ``most`` cycles."""
    amount, weight = periodic_summands(leftover)
    whole_weight = weight.sum(axis=1, keepdims=True)
    centred = amount - weight * amount.sum(axis=1, keepdims=True) / whole_weight
    amount = np.nan_to_num(centred * np.sqrt(2 / whole_weight))

    cells = _cells_for(phases, most)
    inside = np.fmin(np.fmax(phases, 0), 1)  # this turns NaN into 0
    nearest = np.rint(inside * cells).astype(np.int64)
    length = 1 << math.ceil(math.log2(_OVERSAMPLING * cells))
    at_once = max(_CELLS_AT_ONCE // length, 1)
    nearest = np.broadcast_to(nearest, amount.shape)
    for first in range(0, len(amount), at_once):
        problems = slice(first, first + at_once)
        yield _Series(problems, _summed_at(nearest[problems], amount[problems], cells + 1), length)


def _cells_for(phases: Array, most: float) -> int:
    """Return how many cells a grid needs to show ``most`` cycles."""
    cells = max(round(2 * most), _FEWEST_CELLS)
    stride = max(phases.shape[-1] // _POINTS_CHECKED, 1)
    some = phases[..., ::stride] * cells
    is_on_the_grid = (abs(some - np.rint(some)) < _ON_THE_GRID).all()
    # Points off the grid are moved to it, which blurs the fastest waves unless it is finer.
    return cells if is_on_the_grid else 2 * cells


def _summed_at(nearest: Array, amount: Array, size: int) -> Array:
    """Return each problem's amounts summed at their nearest points of a grid, as (problems, size)."""
    count = len(amount)
    in_all_grids = nearest + size * np.arange(count)[:, None]
    return np.bincount(in_all_grids.ravel(), amount.ravel(), count * size).reshape(count, -1)


def _highest(heights: Array) -> tuple[Array, Array]:
    """Return the index that takes the few greatest heights from each row, the greatest first."""
    rows = np.arange(len(heights))[:, None]
    columns = np.argpartition(-heights, TONES - 1, axis=1)[:, :TONES]
    order = np.argsort(-heights[rows, columns], kind="stable")
    return rows, columns[rows, order]


def _is_within(cycles: Array, ends: Array, margin: float) -> Array:
    """Return which cycles lie between the two ends of each problem or within a margin of them."""
    return np.asarray((cycles > ends[:, :1] - margin) & (cycles < ends[:, 1:] + margin))


@np.errstate(all="ignore")
def find_tones(
    leftover: Leftover, phases: Array, most: float, within: Array | None = None, likely: float = math.inf
) -> Tones:
    """Return the highest peaks of the periodogram, up to ``most`` cycles.

    ``within`` has the least and the most cycles for each problem. Peaks beyond ``likely`` cycles count for less.
    """
    gains = []
    frequencies = []
    for series in _series_of(leftover, phases, most):
        power = series.power(most)
        before = power[:, :-2]
        middle = power[:, 1:-1]
        after = power[:, 2:]
        steps = np.arange(1, middle.shape[1] + 1)
        cycles = steps / series.steps_per_cycle
        heights = np.where((middle >= before) & (middle > after), middle, 0)
        heights[:, cycles > likely + 1] *= _UNLIKELY
        if within is not None:
            heights = heights * _is_within(cycles, within[series.problems], 0.5)
        best = _highest(heights)
        tops = steps[best[1]] + _top_of_parabola(before[best], middle[best], after[best])
        gains.append(heights[best])
        frequencies.append(tops / series.steps_per_cycle)
    return Tones(np.nan_to_num(np.concatenate(gains)), np.concatenate(frequencies))


def _top_of_parabola(before: Array, middle: Array, after: Array) -> Array:
    """Return how far from the middle of three points the parabola through them peaks, up to half a step."""
    shift = (before - after) / (before - 2 * middle + after) / 2
    return np.asarray(np.minimum(np.maximum(shift, -0.5), 0.5))


@np.errstate(all="ignore")
def find_pulses(leftover: Leftover, phases: Array, most: float, within: Array) -> Tones:
    """Return the likeliest frequencies for a wave of any form. The arguments are those of ``find_tones``.

    The powers of the wave's harmonics are added up, as in a search for pulsars.
    """
    gains = []
    frequencies = []
    for series in _series_of(leftover, phases, most):
        power = series.power(most)
        noise = np.median(power, axis=1, keepdims=True) / math.log(2)  # the mean of an exponential distribution
        ends = within[series.problems]
        found = [_best_train(power, noise, harmonics, series.steps_per_cycle, ends) for harmonics in _HARMONICS]
        heights, cycles = np.nan_to_num(np.transpose(found, (1, 2, 0)))
        best = _highest(heights)
        gains.append(heights[best])
        frequencies.append(cycles[best])
    return Tones(np.concatenate(gains), np.concatenate(frequencies))


def _best_train(power: Array, noise: Array, harmonics: int, steps_per_cycle: float, within: Array) -> Tones:
    """Return for each problem the one frequency whose first few harmonics together stand out most."""
    # Each step of the periodogram is tried as the highest harmonic. The lower ones are taken at their nearest steps.
    highest = np.arange(1, power.shape[1])
    sums = sum(power[:, (highest * k + harmonics // 2) // harmonics] for k in range(1, harmonics + 1))
    cycles = highest / harmonics / steps_per_cycle
    expected = harmonics * noise
    ratios = np.fmax(sums / expected, 1)
    # Sums of different lengths are compared by the gain of a single tone that noise makes as seldom.
    gains = expected * (ratios - 1 - np.log(ratios)) * (cycles > 1) * _is_within(cycles, within, 0)
    best = np.nan_to_num(gains).argmax(axis=1)
    return Tones(gains[np.arange(len(best)), best], cycles[best])


@np.errstate(all="ignore")
def find_chirps(leftover: Leftover, phases: Array, most: float) -> Chirps:
    """Return the strongest tones whose frequency changes evenly across the data.

    There is a periodogram for each bend b, of the leftover with b(u² − u) cycles taken out, where u runs from 0 to 1.
    """
    most = min(most, _MOST_CHIRPING)
    on_each_side = max(round(most / 2 / _BEND_STEP), TONES)
    bends = np.arange(-on_each_side, on_each_side + 1) * _BEND_STEP
    gains = []
    halves = []
    for series in _series_of(leftover, phases, most):
        u = np.linspace(0, 1, series.amounts.shape[1])
        unbending = np.exp(-2j * np.pi * np.outer(bends, u * u - u))
        steps = int(most * series.steps_per_cycle) + 1
        for amounts in series.amounts:
            power = abs(np.fft.fft(amounts * unbending, series.length)[:, :steps]) ** 2  # (bends, steps)
            heights = power.max(axis=1)
            # The bends next to a good one show the same chirp.
            heights *= (heights >= np.roll(heights, 1)) & (heights >= np.roll(heights, -1))
            _, [best] = _highest(heights[None])
            cycles = power[best].argmax(axis=1) / series.steps_per_cycle
            gains.append(heights[best])
            halves.append((cycles / 2)[:, None] + np.outer(bends[best], _BEND_IN_HALVES))
    return Chirps(np.nan_to_num(gains), np.array(halves))
