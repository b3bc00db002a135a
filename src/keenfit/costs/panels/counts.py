"""Events and histograms are drawn alike: in a panel for each variable, with the others summed over."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from keenfit.costs.intervals import bars_of_counts
from keenfit.costs.modelled import AnyTerm
from keenfit.costs.noise import poisson
from keenfit.costs.panels.records import WHOLE, Dots, Line, Panel, View
from keenfit.costs.panels.traces import grid_for, label_of, spaced, trace_of
from keenfit.data.arrays import strided
from keenfit.engine.ir.graph import Array
from keenfit.solve.estimate import Estimate

_GRID = 600  # points of the curve
_SAME_WIDTH = 1e-6  # relative; edges that were meant to be even differ by their rounding
_NEGATIVE = 1e-3  # of the model's height; a component that is less below 0 is rounding
_COARSE = 0.5  # error bars; where a bin's integral differs from the curve by more, it is drawn too


@dataclass(frozen=True)
class ShownBins:
    """These bins are drawn. ``variances`` is None for plain counts; ``means`` are the counts that the model expects."""

    lows: Array
    highs: Array
    counts: Array
    variances: Array | None
    means: Array
    is_category: bool = False

    @property
    def even(self) -> bool:
        return bool(np.ptp(self.highs - self.lows) <= _SAME_WIDTH * (self.highs - self.lows).max())

    @property
    def width(self) -> float:
        """Return the stretch of x in which the heights count the events."""
        return float(self.highs[0] - self.lows[0]) if self.even else 1.0

    @property
    def ylabel(self) -> str:
        events = "Events" if self.variances is None else "Weighted events"
        if self.is_category:
            return events
        return f"{events} / {self.width:.3g}" if self.even else f"{events} / bin width"

    def heights(self, counts: Array) -> Array:
        return counts if self.is_category else np.asarray(counts * (self.width / (self.highs - self.lows)))

    def dots(self) -> Dots:
        bars = bars_of_counts(self.counts) if self.variances is None else np.sqrt([self.variances] * 2)
        halves = None if self.even else np.array([(self.highs - self.lows) / 2] * 2)
        return Dots((self.lows + self.highs) / 2, self.heights(self.counts), self.heights(bars), halves)

    def pulls(self, extra: Any = 0.0) -> Array:
        return poisson.pulls(self.counts, self.variances, self.means, extra)

    def outline(self) -> Array:
        """Return the places of ``stairs``: both edges of each bin, and a break where the next does not join it."""
        return self._joined(self.lows, self.highs)

    def stairs(self, counts: Array) -> Array:
        return self.steps(self.heights(counts))

    def steps(self, heights: Array) -> Array:
        return self._joined(heights, heights)

    def _joined(self, left: Array, right: Array) -> Array:
        breaks = 2 * (np.flatnonzero(self.lows[1:] > self.highs[:-1]) + 1)
        return np.insert(np.column_stack([left, right]).ravel(), breaks, np.nan)


def grid_across(term: AnyTerm, estimate: Estimate, k: int, shown: ShownBins, logx: bool) -> Array:
    """Return the places at which the model is drawn across these bins."""
    low = shown.lows[0]
    if logx and low <= 0 < shown.highs[-1]:
        low = shown.highs[shown.highs > 0][0] / 2
    even = np.union1d(spaced(low, shown.highs[-1], _GRID, logx), strided(shown.highs, _GRID))
    return grid_for(term, estimate, k, even)


def density_panel(
    term: AnyTerm, estimate: Estimate, k: int, shown: ShownBins, total: float, logx: bool, view: View = WHOLE
) -> Panel:
    """Return the panel of bins with the density's curve. A model that is not extended is scaled to the ``total``."""
    scale = shown.width * (float(total) if term.predictor.fixes_total else 1.0)
    model = trace_of(term, estimate, k, grid_across(term, estimate, k, shown, logx), scale, view)
    if any((y < -_NEGATIVE * abs(model.y).max()).any() for y in model.components.values()):
        model = model._replace(components={})  # they are parts of its algebra, and no kinds of events
    data = shown.dots()
    assert data.ybars is not None
    differences = abs(np.interp(data.x, model.x, model.y) - shown.heights(shown.means))
    is_coarse = (differences > _COARSE * data.ybars[1]).any()
    return Panel(
        label_of(term, k),
        shown.ylabel,
        term.parameters.names,
        data,
        model,
        shown.pulls(),
        counts=True,
        steps=Line(shown.outline(), shown.stairs(shown.means)) if is_coarse else None,
        gaps=tuple((high, low) for (_, high), (low, _) in itertools.pairwise(term.prediction.intervals[k])),
    )


def sum_over_others(
    lows: Array, highs: Array, counts: Array, variances: Array | None, means: Array
) -> tuple[ShownBins, Array]:
    """Return the sums of the bins that share their edges in one variable, and where each of them went."""
    _, first, owner = np.unique(lows, return_index=True, return_inverse=True)
    squares = None if variances is None else np.bincount(owner, variances)
    return ShownBins(lows[first], highs[first], np.bincount(owner, counts), squares, np.bincount(owner, means)), owner
