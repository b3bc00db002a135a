"""The panels of an unbinned fit."""

from __future__ import annotations

from typing import Any

import numpy as np

from keenfit.costs.panels.counts import ShownBins, density_panel
from keenfit.costs.panels.records import Panel
from keenfit.costs.panels.traces import spaced
from keenfit.costs.unbinned.term import EventsTerm
from keenfit.data.arrays import count_of
from keenfit.data.histograms import checked_edges
from keenfit.data.ranges import bins_inside
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.models.roles import peaks
from keenfit.objective.estimate import Estimate

_MOST_BINS = 100_000


def event_panels(term: EventsTerm, estimate: Estimate, bins: Any, logx: bool) -> list[Panel]:
    panels = []
    for k in sorted(term.prediction.lowering.fitted):
        lows, highs = _bins(term, estimate, k, bins, logx)
        (counts,), (squares,) = term.histogram(k, lows, highs)
        means = term.projection(estimate.values, k, lows, highs).sum(axis=0)
        shown = ShownBins(lows, highs, counts, squares if term.weighted else None, means)
        panels.append(density_panel(term, estimate, k, shown, logx))
    return panels


def _bins(term: EventsTerm, estimate: Estimate, k: int, bins: Any, logx: bool) -> tuple[Array, Array]:
    """The low and high edges of bins that lie wholly inside the range."""
    extent = np.array(term.span(k))
    if logx and extent[0, 0] <= 0:
        x = term.inputs.columns[f"x{k}"]
        extent[0, 0] = x[x > 0].min() if x.max() > 0 else extent[0, 0]
    if np.ndim(bins):
        edges = checked_edges(bins).values
        extent = np.array(term.prediction.intervals[k])
    else:
        bins = _bin_count(term, estimate, k, extent) if bins is None else bins
        if count_of("bins", bins) > _MOST_BINS:
            raise InputError(f"bins is {bins}; a plot shows {_MOST_BINS:,} at most.")
        edges = spaced(extent[0, 0], extent[-1, 1], int(bins) + 1, logx)
        if len(extent) > 1:  # a sideband that is narrower than two bins is one bin of its own
            narrow = np.diff(np.searchsorted(edges, extent), axis=1)[:, 0] < 2
            edges = np.union1d(edges, extent[narrow])
    if not (inside := bins_inside(edges, extent)).any():
        raise InputError("None of these bins lies wholly inside the range of the fit.")
    return edges[:-1][inside], edges[1:][inside]


def _bin_count(term: EventsTerm, estimate: Estimate, k: int, extent: Array) -> int:
    """Enough to show each peak; and of such numbers, one whose bins fill the sidebands and have a round width."""
    widths = [size for _, variable, _, size in peaks(term.prediction, estimate.values) if variable == k and size > 0]
    resolving = 1.5 * np.ptp(extent) / min(widths, default=np.inf)
    wanted = max(np.clip(3 * term.size ** (1 / 3), 8, 100), min(resolving, term.size / 4, 200))

    def flaws(count: int) -> float:
        width = np.ptp(extent) / count
        edges = np.linspace(extent[0, 0], extent[-1, 1], count + 1)
        lost = np.diff(extent).sum() / width - bins_inside(edges, extent).sum()
        return float(lost + 0.5 * (abs(float(f"{width:.1e}") / width - 1) > 1e-6) + abs(np.log(count / wanted)))

    return min(range(int(0.7 * wanted), int(1.4 * wanted) + 1), key=flaws)
