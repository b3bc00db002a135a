"""These are the statistics of passes among trials: the deviance, and its distribution where few pass or few fail."""

from __future__ import annotations

import numpy as np

from keenfit.costs.noise import poisson
from keenfit.engine.ir.graph import Array

_MOST_SUMMED = 40  # trials; with more, the rarer outcome is as good as a Poisson count
_LEAST_CHANCE = 1e-300  # it still has a logarithm


def deviances(passed: Array, trials: Array, chances: Array) -> Array:
    """Return the deviance of each bin."""
    chances = np.clip(chances, 0, 1)
    of_passes = poisson.deviances(passed, trials * chances)
    of_failures = poisson.deviances(trials - passed, trials * (1 - chances))
    return np.asarray(of_passes + of_failures)


def pulls(passed: Array, trials: Array, chances: Array) -> Array:
    """Return the signed root of the deviance of each bin."""
    return np.asarray(np.sign(passed - trials * chances) * np.sqrt(np.maximum(deviances(passed, trials, chances), 0)))


@np.errstate(all="ignore")
def deviance_moments(trials: Array, chances: Array) -> tuple[Array, Array]:
    """Return the mean and the variance of the deviance of each bin."""
    trials, rarer = np.broadcast_arrays(trials, np.clip(np.minimum(chances, 1 - chances), _LEAST_CHANCE, None))
    moments = poisson.deviance_moments(trials * rarer)
    few = trials <= _MOST_SUMMED
    if few.any():
        moments.mean[few], moments.variance[few] = _summed_moments(trials[few], rarer[few])
    return np.nan_to_num(moments.mean), np.nan_to_num(moments.variance)


def _summed_moments(trials: Array, chances: Array) -> tuple[Array, Array]:
    """Return the mean and the variance of the deviance, by a sum over all outcomes."""
    mean = np.zeros(len(trials))
    square = np.zeros(len(trials))
    weight = (1 - chances) ** trials
    for passed in range(int(trials.max()) + 1):
        value = np.where(passed <= trials, deviances(np.full(len(trials), float(passed)), trials, chances), 0)
        mean += weight * value
        square += weight * (value * value)
        weight = weight * np.maximum(trials - passed, 0) / (passed + 1) * chances / (1 - chances)
    return mean, square - mean**2
