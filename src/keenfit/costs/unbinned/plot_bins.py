"""These functions choose the bins in which events are drawn."""

from __future__ import annotations

from typing import Any

import numpy as np

from keenfit.containers.unwrapping import is_array
from keenfit.costs.columns import at_places
from keenfit.costs.panels.traces import spaced
from keenfit.costs.unbinned.density import EventsTerm
from keenfit.data.histograms import checked_edges
from keenfit.data.ranges import bins_inside
from keenfit.data.sizes import DRAWN, count_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.models.normalisation.categories import FEW
from keenfit.models.normalisation.pieces import at_columns
from keenfit.models.normalisation.quadrature import Panels
from keenfit.models.roles import peaks

_FEWEST = 8
_BY_EVENTS = 3  # times the cube root of the number of events
_MOST_BY_EVENTS = 100
_BINS_IN_A_WIDTH = 1.5  # of the narrowest peak
_EVENTS_IN_A_BIN = 4  # on average, even for such a peak
_MOST_FOR_A_PEAK = 200
_BINS_IN_A_CYCLE = 8
_MOST_CYCLES = 20  # more cannot be seen
_LEEWAY = 0.7, 1.4  # times the wanted number, within which a handsome one is looked for
_UNROUND_WIDTH = 0.5  # it is as much of a flaw as so many bins that are lost at the sidebands
_ROUNDING = 1e-6  # relative, of a width
_EMPTY_CATEGORIES = 3  # shown to each side of those with events


def bins_to_draw(term: EventsTerm, values: Array, k: int, bins: Any, logx: bool, coarser: int) -> Panels:
    """Return bins that lie wholly inside the range of a variable. ``bins`` is what the user asked for, or None."""
    if k in term.prediction.lowering.categories:
        return _categories(term, k)
    if is_array(bins):
        edges = checked_edges(bins, term.predictor.axes[k]).values
        extent = np.array(term.prediction.intervals[k])
    else:
        extent = _extent(term, k, logx)
        count = _bin_count(term, values, k, extent, coarser) if bins is None else count_of("bins", bins, DRAWN)
        edges = spaced(extent[0, 0], extent[-1, 1], count + 1, logx)
        if len(extent) > 1:  # a sideband that is narrower than two bins is one bin of its own
            is_narrow = np.diff(np.searchsorted(edges, extent), axis=1)[:, 0] < 2
            edges = np.union1d(edges, extent[is_narrow])
    inside = bins_inside(edges, extent)
    if not inside.any():
        raise InputError("None of these bins lies wholly inside the range of the fit.")
    return Panels(edges[:-1][inside], edges[1:][inside])


def _categories(term: EventsTerm, k: int) -> Panels:
    """Return a bin for each category; but of many, only for those near the events."""
    bins = term.predictor.bins(k, 1)
    if len(bins.lows) <= FEW:
        return bins
    filled = np.flatnonzero(term.data.histogram(k, bins).counts[0])
    shown = slice(max(filled[0] - _EMPTY_CATEGORIES, 0), filled[-1] + _EMPTY_CATEGORIES + 1)
    return Panels(bins.lows[shown], bins.highs[shown])


def _extent(term: EventsTerm, k: int, logx: bool) -> Array:
    """Return the intervals that are drawn. A logarithmic axis begins at the first event above 0."""
    extent = np.array(term.predictor.span(k))
    x = term.data.x[k]
    if logx and extent[0, 0] <= 0 < x.max():
        extent[0, 0] = x[x > 0].min()
    return extent


def _cycles(term: EventsTerm, values: Array, k: int, extent: Array) -> float:
    """Return how many cycles the quickest wave of the model has across the plot."""
    waves = [wave for wave in term.predictor.features.waves if wave.axis == k]
    graphs = [at_columns(wave.phase, len(term.predictor.axes)) for wave in waves]
    ends = np.array([extent[0, 0], extent[-1, 1]])
    phases = term.prediction.as_they_are(graphs, values, at_places({k: ends}))
    return float(np.nan_to_num(abs(np.diff(phases))).max(initial=0) / (2 * np.pi))


def _bin_count(term: EventsTerm, values: Array, k: int, extent: Array, coarser: int) -> int:
    """Return enough bins to show each peak; and of such numbers, one that fills the sidebands with a round width."""
    events = term.data.size
    widths = [width for _, variable, _, width in peaks(term.prediction, values) if variable == k and width > 0]
    by_events = np.clip(_BY_EVENTS * events ** (1 / 3), _FEWEST, _MOST_BY_EVENTS)
    resolving = _BINS_IN_A_WIDTH * np.ptp(extent) / min(widths, default=np.inf)
    by_peaks = min(resolving, events / _EVENTS_IN_A_BIN, _MOST_FOR_A_PEAK)
    by_waves = _BINS_IN_A_CYCLE * min(_cycles(term, values, k, extent), _MOST_CYCLES)
    wanted = max(max(by_events, by_peaks) / coarser, _FEWEST, by_waves)

    def flaws(count: int) -> float:
        width = np.ptp(extent) / count
        edges = np.linspace(extent[0, 0], extent[-1, 1], count + 1)
        lost = np.diff(extent).sum() / width - bins_inside(edges, extent).sum()
        is_round = abs(float(f"{width:.1e}") / width - 1) <= _ROUNDING
        return float(lost + (0 if is_round else _UNROUND_WIDTH) + abs(np.log(count / wanted)))

    fewest, most = (int(share * wanted) for share in _LEEWAY)
    return min(range(fewest, most + 1), key=flaws)
