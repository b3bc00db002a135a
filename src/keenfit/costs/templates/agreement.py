"""These functions say what chance gives for the deviance of a fit in which the templates scatter as well as the data.

The true content of a sparse bin is unknown, but it drops out once the bin's total of real and simulated events is
given: the real ones are then a binomial number of them, as in a contingency table.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from keenfit.costs.noise import poisson
from keenfit.costs.templates.template_set import TemplateSet
from keenfit.costs.term import Agreement
from keenfit.engine.ir.graph import Array

_DENSE = 20.0  # with more expected events than this on the scarcer side, a series gives the moments
_OUTCOMES = np.arange(50.0)  # these hold nearly all the probability of a count whose mean is below _DENSE
_BINS_AT_ONCE = 4096  # so that the table of their outcomes stays small
_LEAST_WEIGHT = 1e-12  # the events of an exact template weigh this much, which keeps their number finite


class _Moments(NamedTuple):
    """These are the moments of each bin's deviance and of its count."""

    mean: Array
    variance: Array
    covariance: Array  # of the deviance with the count
    variance_of_count: Array


def two_sided_agreement(
    deviance: Array, counts: Array, templates: TemplateSet, yields: Array, slopes: Array | None, shares_lost: bool
) -> Agreement:
    """Return the agreement of each row of the ``yields``, which are (rows, templates).

    For one row, ``slopes`` may hold the derivatives of the logarithms of the means, as (parameters, bins).
    With ``shares_lost``, the yields share the data of bins that no template covers, and those bins are not tested.
    """
    means = templates.bin_means(yields)
    variances = templates.bin_variances(yields)
    counts = np.broadcast_to(counts, means.shape)
    used = np.broadcast_to(templates.covered, means.shape) | ((counts > 0) & (not shares_lost))
    with np.errstate(all="ignore"):
        weights = _weights_of_simulated_events(means, variances, abs(yields) / templates.effective_events)
        simulated = np.fmax(means**2 / np.maximum(variances, _LEAST_WEIGHT * abs(means)), 1) * templates.covered
        # The fit spreads only the data of the covered bins over them, so it takes the weights as that much lighter.
        covered_share = np.fmin((counts * used).sum(axis=1) / counts.sum(axis=1), 1)
    totals = np.rint(np.maximum(counts, 0) + simulated)
    table = np.zeros((len(_Moments._fields), *means.shape))
    fitted = _chance((weights * covered_share[:, None])[used])
    table[:, used] = _moments(totals[used], _chance(weights[used]), fitted, int(shares_lost))
    moments = _Moments(*table)
    variance = moments.variance.sum(axis=1)
    if slopes is not None:
        directions = poisson.fitted_directions(slopes, moments.variance_of_count[0])
        variance -= poisson.absorbed_variance(directions, moments.variance_of_count[0], moments.covariance[0])
    return Agreement(deviance, used.sum(axis=1), moments.mean.sum(axis=1), variance)


def _weights_of_simulated_events(means: Array, variances: Array, of_templates: Array) -> Array:
    """Return the weight of one simulated event in each bin, from those ``of_templates``, which are (rows, templates).

    A bin may be empty of the heavier events by chance, so one typical event is added to each.
    """
    squares = abs(variances) + (of_templates**2).mean(axis=1)[:, None]
    sums = abs(means) + of_templates.mean(axis=1)[:, None]
    return np.asarray(np.fmax(squares / sums, _LEAST_WEIGHT))


def _chance(weights: Array) -> Array:
    """Return the chance that an event is a real one, where each simulated event stands for so many real ones."""
    return np.asarray(weights / (1 + weights))


def _moments(totals: Array, chances: Array, fitted: Array, fewest: int) -> Array:
    """Return the fields of ``_Moments``. The real events have these chances, which the fit takes to be ``fitted``."""
    spread = totals * chances * (1 - chances)
    excess = (1 - chances * (1 - chances)) / (6 * spread)  # the first order of the binomial deviance's series
    moments = np.array(_Moments(1 + excess, 2 + 4 * excess, np.zeros_like(spread), spread))
    sparse = np.flatnonzero(totals * np.minimum(chances, 1 - chances) < _DENSE)
    for begin in range(0, len(sparse), _BINS_AT_ONCE):
        some = sparse[begin : begin + _BINS_AT_ONCE]
        moments[:, some] = _summed_moments(totals[some, None], chances[some, None], fitted[some, None], fewest)
    return moments


def _summed_moments(totals: Array, chances: Array, fitted: Array, fewest: int) -> _Moments:
    """Return the moments by a sum over the outcomes of the scarcer side. The arguments are (bins, 1).

    An outcome counts only if it leaves the templates the ``fewest`` events with which a bin is tested.
    """
    scarce = np.minimum(chances, 1 - chances)
    ratios = np.maximum(totals - _OUTCOMES[:-1], 0) / _OUTCOMES[1:] * scarce / (1 - scarce)  # of neighbouring outcomes
    counts = np.where(chances < 0.5, _OUTCOMES, totals - _OUTCOMES)
    probabilities = np.cumprod(np.hstack([np.ones_like(totals), ratios]), axis=1) * (counts <= totals - fewest)
    probabilities /= probabilities.sum(axis=1, keepdims=True)

    def average(values: Array) -> Array:
        return np.asarray((probabilities * values).sum(axis=1))

    deviances = poisson.deviances(counts, totals * fitted) + poisson.deviances(totals - counts, totals * (1 - fitted))
    mean = average(deviances)
    off_deviance = deviances - mean[:, None]
    off_count = counts - average(counts)[:, None]
    return _Moments(mean, average(off_deviance**2), average(off_deviance * off_count), average(off_count**2))
