"""What a model has left out of the data: tones of any frequency, trains of pulses, and chirps."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keenfit.costs.search_data import Leftover
from keenfit.engine.ir.graph import Array
from keenfit.search.features.scans import sums_of

TONES = 4  # that are kept for each problem
_UNLIKELY = 0.8
_OVERSAMPLING = 2  # of a periodogram
_CELLS_AT_ONCE = 1 << 22
_HARMONICS = (1, 2, 4, 8, 16, 32)  # a pulse that fills 1/n of its period has about n
_MOST_CHIRPING = 1024  # cycles; the work goes as their square
_BEND_STEP = 1.5  # the phase is then never off by more than a tenth of a cycle


class Tones(NamedTuple):
    """(problems, tones), in cycles across the data."""

    gain: Array
    cycles: Array


class Chirps(NamedTuple):
    """(problems, chirps); and the ``halves`` have one more axis, for the cycles in each half of the data."""

    gain: Array
    halves: Array


def _series(leftover: Leftover, phases: Array, most: float) -> Iterator[tuple[slice, Array, int]]:
    """Some problems at a time, on an even grid; and a length at which their squared transforms are gains in χ²."""
    amount, weight = sums_of(leftover)
    amount = leftover.deviation if leftover.counts else amount
    whole, cells = weight.sum(axis=1, keepdims=True), max(round(2 * most), 8)
    some = phases[..., :: max(phases.shape[-1] // 64, 1)] * cells
    cells *= 1 if (abs(some - np.rint(some)) < 0.05).all() else 2  # points off the grid are moved to it
    amount = np.nan_to_num((amount - weight * amount.sum(axis=1, keepdims=True) / whole) * np.sqrt(2 / whole))
    at = np.rint(np.clip(np.nan_to_num(phases), 0, 1) * cells).astype(np.int64)
    length = 1 << math.ceil(math.log2(_OVERSAMPLING * cells))
    step = max(_CELLS_AT_ONCE // length, 1)
    for part in (slice(begin, begin + step) for begin in range(0, len(amount), step)):
        count = len(amount[part])
        cell = np.broadcast_to(at, amount.shape)[part] + (cells + 1) * np.arange(count)[:, None]
        yield part, np.bincount(cell.ravel(), amount[part].ravel(), count * (cells + 1)).reshape(count, -1), length


def _periodograms(leftover: Leftover, phases: Array, most: float) -> Iterator[tuple[slice, Array, float]]:
    """With the number of their steps to a cycle."""
    for part, series, length in _series(leftover, phases, most):
        per_cycle = length / (series.shape[1] - 1)
        yield part, abs(np.fft.rfft(series, length)[:, : int(max(most, TONES + 1) * per_cycle) + 2]) ** 2, per_cycle


def _highest(heights: Array) -> Array:
    best = np.argpartition(-heights, TONES - 1, axis=1)[:, :TONES]
    return np.take_along_axis(best, np.argsort(-np.take_along_axis(heights, best, 1), kind="stable"), 1)


def _is_within(cycles: Array, ends: Array, margin: float) -> Array:
    return np.asarray((cycles > ends[:, :1] - margin) & (cycles < ends[:, 1:] + margin))


@np.errstate(all="ignore")
def find_tones(
    leftover: Leftover, phases: Array, most: float, within: Array | None = None, likely: float = math.inf
) -> Tones:
    """The periodogram's highest peaks, up to ``most`` cycles and ``within`` each problem's own (least, most).

    ``phases`` run from 0 to 1 across the data. Peaks beyond ``likely`` cycles count for less.
    """
    gains, peaks = [], []
    for part, power, per_cycle in _periodograms(leftover, phases, most):
        before, middle, after = power[:, :-2], power[:, 1:-1], power[:, 2:]
        heights = np.where((middle >= before) & (middle > after), middle, 0)
        cycles = np.arange(1, heights.shape[1] + 1) / per_cycle
        heights[:, cycles > likely + 1] *= _UNLIKELY
        best = _highest(heights := heights if within is None else heights * _is_within(cycles, within[part], 0.5))
        before, middle, after, heights = (np.take_along_axis(one, best, 1) for one in (before, middle, after, heights))
        gains.append(heights)
        peaks.append((best + 1 + np.clip((before - after) / (before - 2 * middle + after) / 2, -0.5, 0.5)) / per_cycle)
    return Tones(np.nan_to_num(np.concatenate(gains)), np.concatenate(peaks))


@np.errstate(all="ignore")
def find_pulses(leftover: Leftover, phases: Array, most: float, within: Array) -> Tones:
    """As ``find_tones``, for a wave of any form: the powers of its harmonics are added up, as for pulsars."""
    gains, peaks = [], []
    for part, power, per_cycle in _periodograms(leftover, phases, most):
        noise, top = np.median(power, axis=1, keepdims=True) / math.log(2), np.arange(1, power.shape[1])
        tables = []
        for count in _HARMONICS:
            sums = sum(power[:, (top * k + count // 2) // count] for k in range(1, count + 1))
            cycles, ratios = top / count / per_cycle, np.fmax(sums / (count * noise), 1)
            # The gain of a single tone that noise makes as seldom.
            rarity = count * noise * (ratios - 1 - np.log(ratios)) * (cycles > 1) * _is_within(cycles, within[part], 0)
            best = np.nan_to_num(rarity).argmax(axis=1)
            tables.append([rarity[np.arange(len(best)), best], cycles[best]])
        heights, places = np.nan_to_num(np.transpose(tables, (1, 2, 0)))
        gains.append(np.take_along_axis(heights, best := _highest(heights), 1))
        peaks.append(np.take_along_axis(places, best, 1))
    return Tones(np.concatenate(gains), np.concatenate(peaks))


@np.errstate(all="ignore")
def find_chirps(leftover: Leftover, phases: Array, most: float) -> Chirps:
    """Tones whose frequency changes evenly: a periodogram for each bend b, with b(u² − u) cycles taken out."""
    most, gains, halves = min(most, _MOST_CHIRPING), [], []
    bends = np.arange(-(count := max(round(most / 2 / _BEND_STEP), TONES)), count + 1) * _BEND_STEP
    for _, series, length in _series(leftover, phases, most):
        u, per_cycle = np.linspace(0, 1, series.shape[1]), length / (series.shape[1] - 1)
        unbending = np.exp(-2j * np.pi * np.outer(bends, u * u - u))
        for one in series:
            power = abs(np.fft.fft(one * unbending, length)[:, : int(most * per_cycle) + 1]) ** 2
            heights = power.max(axis=1)
            heights *= (heights >= np.roll(heights, 1)) & (heights >= np.roll(heights, -1))
            [best] = _highest(heights[None])
            gains.append(heights[best])
            halves.append((power[best].argmax(axis=1) / per_cycle / 2)[:, None] + np.outer(bends[best], [-0.25, 0.25]))
    return Chirps(np.nan_to_num(gains), np.array(halves))
