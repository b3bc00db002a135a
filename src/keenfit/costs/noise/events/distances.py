"""These statistics test the fit of events. Toys calibrate them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from keenfit.costs.noise import poisson
from keenfit.costs.unbinned.events import Events
from keenfit.engine.ir.graph import Array
from keenfit.models.normalisation.categories import FEW
from keenfit.models.normalisation.quadrature import Panels

if TYPE_CHECKING:
    from keenfit.costs.unbinned.density import EventsTerm

_FINE = 128  # bins along each variable
_MERGED = 2, 8  # of those, in the bins of two deviances
_JOINT = 4  # bins along each variable, in the grid of all of them
_IN_A_CATEGORY = 32  # bins of one variable, in its grid with a category
_LEAST_VARIANCE = 1e-12  # it keeps the far tails of Anderson and Darling's statistic finite


def equally_filled_bins(term: EventsTerm, toys: Events) -> dict[int, Panels]:
    """Return fine bins for each fitted variable, among which the toys' events are spread evenly."""
    prediction = term.prediction
    bins = {}
    for k in sorted(prediction.lowering.fitted):
        both = np.append(toys.x[k], term.data.x[k])
        # Neither an empty part of a sum nor its toys may have an event to go by.
        if k in prediction.lowering.categories or not both.size:
            bins[k] = term.predictor.bins(k, _FINE)
            continue
        lows, highs = np.clip(np.array(prediction.intervals[k]).T, both.min() - np.ptp(both), both.max() + np.ptp(both))
        cuts = np.quantile(toys.x[k] if len(toys.x[k]) else both, np.arange(1, _FINE) / _FINE)
        bins[k], _ = Panels(lows, highs).cut(cuts)
    return bins


def distances(bins: dict[int, Panels], term: EventsTerm, values: Array) -> list[Array]:
    """Return several statistics of each row: along each variable, and in grids of them."""
    data = term.data
    statistics = []
    for k, own in bins.items():
        statistics += _along(data.histogram(k, own).counts, term.predictor.means(data, values, k, own))
    if len(bins) < 2 or term.predictor.given:
        return statistics
    lowering = term.prediction.lowering
    grids = [dict.fromkeys(bins, _JOINT)]
    for j, categories in lowering.categories.items():
        if len(categories.values) <= FEW:
            grids += [{k: _IN_A_CATEGORY, j: FEW} for k in lowering.continuous]
    for grid in grids:
        statistics.append(_joint_deviance(term, values, {k: _merged(bins[k], count) for k, count in grid.items()}))
    return statistics


def _merged(bins: Panels, count: int) -> Panels:
    """Return the bins merged into about so many, but not across a gap."""
    lows, highs = bins
    after_gaps = np.flatnonzero(lows[1:] > highs[:-1]) + 1
    starts = np.union1d(np.arange(0, len(lows), math.ceil(len(lows) / count)), after_gaps)
    return Panels(lows[starts], highs[np.append(starts[1:], len(lows)) - 1])


@np.errstate(all="ignore")
def _along(counts: Array, means: Array) -> list[Array]:
    """Return Anderson and Darling's statistic, for broad differences and the tails; and deviances, for narrow ones."""
    events = counts.sum(axis=1, keepdims=True)
    seen = np.cumsum(counts, axis=1)[:, :-1] / events
    expected = np.cumsum(means, axis=1)[:, :-1] / means.sum(axis=1, keepdims=True)
    variances = np.maximum(expected * (1 - expected), _LEAST_VARIANCE)
    statistics = [np.nansum(events * (seen - expected) ** 2 / variances, axis=1)]
    for step in _MERGED:
        starts = np.arange(0, counts.shape[1], step)
        deviances = poisson.deviances(np.add.reduceat(counts, starts, axis=1), np.add.reduceat(means, starts, axis=1))
        statistics.append(np.nan_to_num(deviances.sum(axis=1), nan=np.inf))
    return statistics


def _joint_deviance(term: EventsTerm, values: Array, bins: dict[int, Panels]) -> Array:
    """Return the deviance in a grid of several variables, since no projection shows a wrong correlation."""
    counts = term.data.grid_histogram(bins)
    means = term.predictor.joint_means(term.data, values, bins)
    seen = counts.sum(axis=1, keepdims=True)
    scale = np.divide(seen, means.sum(axis=1, keepdims=True), out=np.zeros(seen.shape), where=seen > 0)
    return np.asarray(poisson.deviances(counts, means * scale).sum(axis=1))
