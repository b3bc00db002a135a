"""This module measures what the data says about the sizes of parameters: its span, its detail, and its frequencies."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from keenfit.costs.search_data import SearchData
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.search.drawing.dice import Dice

_PROBES = 25  # points at which the size of a node is measured
_SHORT = 0.1  # the quantile of the gaps between points that counts as short
_LEAST_DETAIL = 10.0
_MOST_DETAIL = 1e6
_DETAIL_OF_EVENTS = 300.0  # the gaps between many events say nothing about the width of a feature
_FEW_GAPS = 9  # too few for a quantile to mean anything
_MOST_CYCLES_FOR_A_POINT = 2

# A focus is mostly drawn where the data stands out, and otherwise anywhere.
_CHANCE_OF_STANDING_OUT = 0.7
_CHANCE_OF_ANYWHERE = 0.3

_CHANCE_OF_SEEN_CYCLES = 0.6  # from the periodogram; the others are drawn blindly
_FEWEST_CYCLES = 0.1
_CELLS_FOR_A_CYCLE = 8
_MOST_CELLS = 1 << 16
_OVERSAMPLING = 4
_STEP_OF_SPECTRUM = 1 / 6  # in cycles, roughly
_SHARPENING = 4  # the power to which amplitudes are raised, so that noise is seldom drawn
_LEAST_CHANCE = 1e-12  # so that flat data has a spectrum too


class _Spectrum(NamedTuple):
    """These are numbers of cycles across the data, with the cumulative chance to draw each."""

    cycles: Array
    chances: Array


class DataScales:
    """These are the scales of a sample of the data, along its first variable."""

    def __init__(self, data: SearchData) -> None:
        self._data = data
        x = next(iter(data.columns.values()))
        self._x = x
        self._order = np.argsort(x, kind="stable")
        self.probes = self._order[np.linspace(0, len(x) - 1, _PROBES).astype(int)]  # points from all across the data
        gaps = np.diff(np.unique(x))
        self.span = float(gaps.sum()) or 1.0
        self.detail = self._detail(gaps)
        steps = self.detail if gaps.size > _FEW_GAPS else max(gaps.size, 1)
        self._most_cycles = min(steps / 2, float(_MOST_CYCLES_FOR_A_POINT * len(x)))
        self._relative_heights = data.heights / (abs(data.heights).max() or 1.0)
        self._chances_of_focus = self._cumulative_chances_of_focus()

    def _detail(self, gaps: Array) -> float:
        """Return how many of the finest features that the data could show fit across it."""
        if self._data.is_density and len(self._x) > _DETAIL_OF_EVENTS:
            return _DETAIL_OF_EVENTS
        if not gaps.size:
            return _LEAST_DETAIL
        short_steps = float(self.span / np.quantile(gaps, _SHORT))
        return min(max(short_steps, _LEAST_DETAIL), _MOST_DETAIL)

    def _cumulative_chances_of_focus(self) -> Array:
        """Return the cumulative chance of each point to be a focus, in order of x."""
        weights = self._relative_heights**2
        standing_out = _CHANCE_OF_STANDING_OUT * weights[self._order] / (weights.sum() or 1.0)
        return np.cumsum(standing_out + _CHANCE_OF_ANYWHERE / len(weights))

    @lazy
    def relief(self) -> float:
        """Return the signed height by which the data stands out most, or else the size of the model."""
        data = self._data
        if data.is_density:
            return data.magnitude
        return float(data.heights[np.argmax(abs(data.heights))]) or data.magnitude

    def draw_focus(self, dice: Dice) -> Array:
        """Return for each candidate the index of a point at which a feature may be put."""
        chances = self._chances_of_focus
        ranks = np.searchsorted(chances, dice.uniform(0, chances[-1]))
        return np.asarray(self._order[np.minimum(ranks, len(chances) - 1)])

    def draw_cycles(self, dice: Dice) -> Array:
        """Return for each candidate a number of cycles across the data, mostly one that the periodogram shows."""
        cycles, chances = self._spectrum
        steps = np.searchsorted(chances[:-1], dice.uniform(0, chances[-1]))
        seen = cycles[steps] + dice.uniform(0, _STEP_OF_SPECTRUM)
        mostly_fast = dice.uniform(0, self._most_cycles)
        mostly_slow = dice.log_uniform(_FEWEST_CYCLES, self._most_cycles)
        blind = dice.either(0.5, mostly_fast, mostly_slow)
        return dice.either(_CHANCE_OF_SEEN_CYCLES, seen, blind)

    @lazy
    def _spectrum(self) -> _Spectrum:
        """Return the sharpened periodogram of the heights, from which a straight line has been taken out."""
        x = (self._x - self._x.min()) / self.span
        heights = self._relative_heights
        if np.ptp(x):
            heights = heights - np.polyval(np.polyfit(x, heights, 1), x)
        cells = int(min(_CELLS_FOR_A_CYCLE * self._most_cycles, _MOST_CELLS)) + 1
        length = 1 << (_OVERSAMPLING * cells).bit_length()
        on_a_grid = np.bincount(np.rint(x * cells).astype(int), heights)
        steps = int(length / cells * min(self._most_cycles, cells / 2)) + 1
        amplitudes = abs(np.fft.rfft(on_a_grid, length))[:steps]
        chances = (amplitudes / (amplitudes.max() or 1.0)) ** _SHARPENING + _LEAST_CHANCE
        return _Spectrum(np.arange(len(amplitudes)) * cells / length, np.cumsum(chances))
