"""This module finds straight fringes in what a model has left out of an image, by a periodogram in two variables."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from keenfit.costs.search_data import Leftover
from keenfit.engine.ir.graph import Array
from keenfit.search.features.tones import periodic_summands

_MOST_CELLS = 256  # along each side
_KEPT = 2  # patterns for each problem


class Fringes(NamedTuple):
    """These are the patterns of fringes in each problem, with the greatest gain first."""

    gain: Array  # (problems, patterns), in χ²
    cycles: Array  # (problems, patterns, 2): along each side of the image


@np.errstate(all="ignore")
def find_fringes(leftover: Leftover) -> Fringes:
    """Return the highest peaks of the leftover's periodogram in two variables."""
    amount, weight = periodic_summands(leftover)
    whole_weight = weight.sum(axis=1)
    centred = np.nan_to_num(amount - weight * (amount.sum(axis=1) / whole_weight)[:, None])

    x, y = leftover.coordinates
    cells = np.array([_cells_along(x), _cells_along(y)])
    shape = tuple(2 * cells + 2)  # padding to twice the size gives the periodogram two steps for each cycle
    pixels = _nearest_on_grid(x, cells[0]) * shape[1] + _nearest_on_grid(y, cells[1])
    pixels = np.broadcast_to(pixels, centred.shape)

    gains = np.empty((len(centred), _KEPT))
    cycles_in_a_cell = np.empty((len(centred), _KEPT, 2))
    for problem, own in enumerate(centred):
        image = np.bincount(pixels[problem], own, math.prod(shape)).reshape(shape)
        power = 2 * abs(np.fft.rfft2(image)) ** 2 / whole_weight[problem]
        i, j = _highest_peaks(power)
        gains[problem] = power[i, j]
        cycles_in_a_cell[problem, :, 0] = np.fft.fftfreq(shape[0])[i]
        cycles_in_a_cell[problem, :, 1] = j / shape[1]
    return Fringes(gains, cycles_in_a_cell * cells)


def _cells_along(x: Array) -> int:
    """Return the number of cells along one side: one for each gap between its distinct values, up to a limit."""
    return min(max(len(np.unique(x)) - 1, 1), _MOST_CELLS)


def _nearest_on_grid(x: Array, cells: int) -> Array:
    """Return for each value the nearest point of an even grid across them all."""
    shares = np.nan_to_num((x - x.min()) / np.ptp(x))
    return np.asarray(np.rint(shares * cells).astype(np.int64))


def _highest_peaks(power: Array) -> tuple[Array, ...]:
    """Return the rows and the columns of the highest entries that none of their four neighbours exceeds."""
    is_peak = np.all([power >= np.roll(power, side, axis) for side in (1, -1) for axis in (0, 1)], axis=0)
    highest = np.argsort(-power * is_peak, axis=None, kind="stable")[:_KEPT]
    return np.unravel_index(highest, power.shape)
