"""What chance gives for the deviance of a template fit in which the templates scatter as well as the data.

The true content of a sparse bin is unknown, but it drops out once the bin's total of real and simulated events is
given: the real ones are then a binomial number of them, as in a contingency table.
"""

from __future__ import annotations

import numpy as np

from keenfit.costs.noise import poisson
from keenfit.costs.templates.template_set import TemplateSet
from keenfit.costs.term import Agreement
from keenfit.engine.ir.graph import Array

_DENSE = 20.0  # expected events on the scarcer side, above which a series gives the moments
_OUTCOMES = np.arange(50.0)
_AT_ONCE = 4096  # bins


def two_sided_agreement(
    deviance: Array, counts: Array, templates: TemplateSet, yields: Array, slopes: Array | None
) -> Agreement:
    """``yields`` are (rows, templates).

    ``slopes`` (parameters, bins) are those of the log of the means, for one row.
    """
    means, variances = templates.bin_means(yields), templates.bin_variances(yields)
    used, counts = np.broadcast_to(templates.covered, means.shape), np.broadcast_to(counts, means.shape)
    with np.errstate(all="ignore"):
        # The weight of one simulated event. A bin may be empty of the heavier ones by chance, so all are added once.
        typical = abs(yields) / templates.effective_events
        weights = (abs(variances) + (typical**2).mean(axis=1)[:, None]) / (abs(means) + typical.mean(axis=1)[:, None])
        weights = np.fmax(weights, 1e-12)
        simulated = np.fmax(means**2 / np.maximum(variances, 1e-12 * abs(means)), 1)
        # The fit spreads only the data of the covered bins over them, so it takes the weights as that much lighter.
        fitted = weights * np.fmin((counts * used).sum(axis=1) / counts.sum(axis=1), 1)[:, None]
    totals, moments = np.rint(np.maximum(counts, 0) + simulated), np.zeros((4, *means.shape))
    moments[:, used] = _moments(totals[used], *((w / (1 + w))[used] for w in (weights, fitted)))
    mean, variance, covariance, spread = moments
    narrowing = 0.0
    if slopes is not None:
        narrowing = poisson.absorbed_variance(poisson.fitted_directions(slopes, spread[0]), spread[0], covariance[0])
    return Agreement(deviance, used.sum(axis=1), mean.sum(axis=1), variance.sum(axis=1) - narrowing)


def _moments(totals: Array, chances: Array, fitted: Array) -> Array:
    """For each bin: the mean and variance of its deviance, their covariance with the count, and the count's
    variance."""
    spread = totals * chances * (1 - chances)
    excess = (1 - chances * (1 - chances)) / (6 * spread)
    moments = np.array([1 + excess, 2 + 4 * excess, np.zeros_like(spread), spread])
    sparse = np.flatnonzero(totals * np.minimum(chances, 1 - chances) < _DENSE)
    for begin in range(0, len(sparse), _AT_ONCE):
        some = sparse[begin : begin + _AT_ONCE]
        moments[:, some] = _summed_moments(totals[some, None], chances[some, None], fitted[some, None])
    return moments


def _summed_moments(totals: Array, chances: Array, fitted: Array) -> Array:
    """Over the outcomes of the scarcer side, but for those that leave the templates empty: such a bin is not tested."""
    scarce = np.minimum(chances, 1 - chances)
    steps = np.maximum(totals - _OUTCOMES[:-1], 0) / _OUTCOMES[1:] * scarce / (1 - scarce)
    counts = np.where(chances < 0.5, _OUTCOMES, totals - _OUTCOMES)
    odds = np.cumprod(np.hstack([np.ones_like(totals), steps]), axis=1) * (counts < totals)
    odds /= odds.sum(axis=1, keepdims=True)
    deviances = poisson.deviances(counts, totals * fitted) + poisson.deviances(totals - counts, totals * (1 - fitted))
    mean = (odds * deviances).sum(axis=1, keepdims=True)
    deviances, counts = deviances - mean, counts - (odds * counts).sum(axis=1, keepdims=True)
    products = (deviances**2, deviances * counts, counts**2)
    return np.array([mean[:, 0], *((odds * product).sum(axis=1) for product in products)])
