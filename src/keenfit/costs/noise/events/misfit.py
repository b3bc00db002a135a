"""Coarse histograms of a sample of the events are enough to tell a wrong minimum from the right one."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from keenfit.costs.goodness import IMPOSSIBLE, excess, one_row_of
from keenfit.costs.noise import poisson
from keenfit.costs.unbinned.check_bins import CHECK_BINS, CHECK_EVENTS, score_of
from keenfit.costs.unbinned.events import Events
from keenfit.costs.unbinned.objections import MOST_NEGATIVE, negative_events
from keenfit.engine.ir.graph import Array

if TYPE_CHECKING:
    from keenfit.costs.unbinned.density import Density

_CHANCE_MISFIT = 2.0  # standard deviations; up to here a rough integral over the bins is good enough


def misfit_of_events(density: Density, data: Events, values: Array) -> Array:
    """Return the misfit of each row, which is that of its worst variable."""
    quick = _quick_misfit(density, data, values)
    if quick < _CHANCE_MISFIT:
        return one_row_of(quick)
    sample = data.thinned(CHECK_EVENTS)
    roughly = data.batch is not None and bool(density.prediction.panels)
    scores = [_misfit_along(k, density, sample, values, roughly) for k in density.prediction.lowering.fitted]
    worst = np.fmin(np.max(scores, axis=0), IMPOSSIBLE)
    if roughly:
        for row in np.flatnonzero(worst > _CHANCE_MISFIT).tolist():
            [worst[row]] = misfit_of_events(density, data.rows(row), values[row : row + 1])
    return np.asarray(worst)


def _quick_misfit(density: Density, data: Events, values: Array) -> float:
    """Return the misfit from one native call, if there is one short column of events; or else NaN."""
    selection = data.selection
    columns = selection.inputs.columns
    if len(columns) > 1 or len(values) > 1 or selection.batch is not None or selection.partitions is not None:
        return np.nan
    if data.lacks_weights or data.length >= 2 * CHECK_EVENTS:
        return np.nan
    bins = density.check_bins(0)
    [x] = columns.values()
    return np.nan if bins is None else bins.score(values, x, density.scale(data))


def _misfit_along(k: int, density: Density, sample: Events, values: Array, roughly: bool) -> Array:
    """Return the misfit of each row's histogram in one variable."""
    bins = density.bins(k, CHECK_BINS)
    count = len(bins.lows)
    counts, squares = sample.histogram(k, bins)
    means = density.means_in_check_bins(sample, values, k, roughly)
    if sample.weighted:
        agreement = poisson.weighted_agreement(counts, squares, means, count, 0)
        score = excess(agreement.chi2, agreement.mean, agreement.variance)
    else:
        score = score_of(poisson.summed_deviances(counts, means), count)
    if sample.weighted or sample.lacks_weights:
        # An empty sample shows no weights, and is judged by the events that typical ones would stand for.
        expected = means * np.reshape(sample.gain, (-1, 1))
        if_empty = score_of(poisson.summed_deviances(np.zeros(expected.shape), expected), count)
        score = np.where(squares.any(axis=-1), score, if_empty)
    if means.item(means.argmin()) < 0:
        score[negative_events(sample, means) > MOST_NEGATIVE] = IMPOSSIBLE
    return score
