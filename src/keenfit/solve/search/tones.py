"""What a model has left out of the data: tones of any frequency."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from keenfit.costs.search_data import Leftover
from keenfit.engine.ir.graph import Array
from keenfit.solve.search.scans import sums_of

TONES = 4  # that are kept for each problem
_UNLIKELY = 0.8
_OVERSAMPLING = 2  # of a periodogram
_CELLS_AT_ONCE = 1 << 22


class Tones(NamedTuple):
    """(problems, tones), in cycles across the data."""

    gain: Array
    cycles: Array


@np.errstate(all="ignore")
def find_tones(
    leftover: Leftover, phases: Array, most: float, within: Array | None = None, likely: float = math.inf
) -> Tones:
    """The periodogram's highest peaks, up to ``most`` cycles and ``within`` each problem's own (least, most).

    ``phases`` run from 0 to 1 across the data. Peaks beyond ``likely`` cycles count for less.
    """
    amount, weight = sums_of(leftover)
    amount = leftover.deviation if leftover.counts else amount
    whole, cells = weight.sum(axis=1, keepdims=True), max(round(2 * most), 8)
    some = phases[..., :: max(phases.shape[-1] // 64, 1)] * cells
    cells *= 1 if (abs(some - np.rint(some)) < 0.05).all() else 2  # points off the grid are moved to it
    amount = np.nan_to_num(amount - weight * amount.sum(axis=1, keepdims=True) / whole)
    at = np.rint(np.clip(np.nan_to_num(phases), 0, 1) * cells).astype(np.int64)
    length = 1 << math.ceil(math.log2(_OVERSAMPLING * cells))
    per_cycle, gains, peaks = length / cells, [], []
    step = max(_CELLS_AT_ONCE // length, 1)
    for part in (slice(begin, begin + step) for begin in range(0, len(amount), step)):
        count = len(amount[part])
        cell = np.broadcast_to(at, amount.shape)[part] + (cells + 1) * np.arange(count)[:, None]
        series = np.bincount(cell.ravel(), amount[part].ravel(), count * (cells + 1)).reshape(count, -1)
        power = abs(np.fft.rfft(series, length)[:, : int(max(most, TONES + 1) * per_cycle) + 2]) ** 2
        before, middle, after = power[:, :-2], power[:, 1:-1], power[:, 2:]
        heights = np.where((middle >= before) & (middle > after), middle, 0)
        cycles = np.arange(1, heights.shape[1] + 1) / per_cycle
        heights[:, cycles > likely + 1] *= _UNLIKELY
        if within is not None:
            heights *= (cycles > within[part, :1] - 0.5) & (cycles < within[part, 1:] + 0.5)
        best = np.argpartition(-heights, TONES - 1, axis=1)[:, :TONES]
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(heights, best, 1), kind="stable"), 1)
        before, middle, after, heights = (np.take_along_axis(one, best, 1) for one in (before, middle, after, heights))
        gains.append(2 * heights / whole[part])
        peaks.append(best + 1 + np.clip((before - after) / (before - 2 * middle + after) / 2, -0.5, 0.5))
    return Tones(np.nan_to_num(np.concatenate(gains)), np.concatenate(peaks) / per_cycle)
