"""What the panels of events and histograms share. There is one for each variable, with the others summed over."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from keenfit.costs.intervals import poisson_interval
from keenfit.costs.modelled import ModelTerm
from keenfit.costs.noise import poisson
from keenfit.costs.panels.records import WHOLE, Dots, Line, Panel, View
from keenfit.costs.panels.traces import grid_for, label_of, spaced, trace_of
from keenfit.data.arrays import strided
from keenfit.engine.ir.graph import Array
from keenfit.solve.estimate import Estimate

_GRID = 600


@dataclass(frozen=True)
class ShownBins:
    """``variances`` is None for plain counts; ``means`` are the counts that the model expects."""

    lows: Array
    highs: Array
    counts: Array
    variances: Array | None
    means: Array
    is_category: bool = False

    @property
    def even(self) -> bool:
        return bool(np.ptp(self.highs - self.lows) <= 1e-6 * (self.highs - self.lows).max())

    @property
    def width(self) -> float:
        """The heights are events in this much of x."""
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
        if self.variances is None:
            bars = abs(np.array(poisson_interval(self.counts)) - self.counts)
        else:
            bars = np.sqrt([self.variances] * 2)
        halves = None if self.even else np.array([(self.highs - self.lows) / 2] * 2)
        return Dots((self.lows + self.highs) / 2, self.heights(self.counts), self.heights(bars), halves)

    def pulls(self, extra: Any = 0.0) -> Array:
        return poisson.pulls(self.counts, self.variances, self.means, extra)

    def outline(self) -> Array:
        """The places of ``stairs``: both edges of each bin, and a break where the next does not join it."""
        return self._joined(self.lows, self.highs)

    def stairs(self, counts: Array) -> Array:
        return self.steps(self.heights(counts))

    def steps(self, heights: Array) -> Array:
        return self._joined(heights, heights)

    def _joined(self, left: Array, right: Array) -> Array:
        breaks = 2 * (np.flatnonzero(self.lows[1:] > self.highs[:-1]) + 1)
        return np.insert(np.column_stack([left, right]).ravel(), breaks, np.nan)


def grid_across(term: ModelTerm, estimate: Estimate, k: int, shown: ShownBins, logx: bool) -> Array:
    low = shown.highs[shown.highs > 0][0] / 2 if logx and shown.lows[0] <= 0 < shown.highs[-1] else shown.lows[0]
    return grid_for(
        term, estimate, k, np.union1d(spaced(low, shown.highs[-1], _GRID, logx), strided(shown.highs, _GRID))
    )


def density_panel(
    term: ModelTerm, estimate: Estimate, k: int, shown: ShownBins, logx: bool, view: View = WHOLE
) -> Panel:
    events = 1.0 if term.prediction.extended else float(term.inputs.scalars["events"])
    model, data = (
        trace_of(term, estimate, k, grid_across(term, estimate, k, shown, logx), events * shown.width, view),
        shown.dots(),
    )
    if any((y < -1e-3 * abs(model.y).max()).any() for y in model.components.values()):
        model = model._replace(components={})  # they are terms of its algebra, and no kinds of events
    assert data.ybars is not None
    coarse = (abs(np.interp(data.x, model.x, model.y) - shown.heights(shown.means)) > 0.5 * data.ybars[1]).any()
    return Panel(
        label_of(term, k),
        shown.ylabel,
        term.parameters.names,
        data,
        model,
        shown.pulls(),
        counts=True,
        steps=Line(shown.outline(), shown.stairs(shown.means)) if coarse else None,
        gaps=tuple((high, low) for (_, high), (low, _) in itertools.pairwise(term.prediction.intervals[k])),
    )


def sum_over_others(
    lows: Array, highs: Array, counts: Array, variances: Array | None, means: Array
) -> tuple[ShownBins, Array]:
    """The sum of the bins that share their edges in one variable, and where each of them went."""
    _, first, owner = np.unique(lows, return_index=True, return_inverse=True)
    squares = None if variances is None else np.bincount(owner, variances)
    return ShownBins(lows[first], highs[first], np.bincount(owner, counts), squares, np.bincount(owner, means)), owner
