"""Confidence levels, and the exact intervals on a count and on a share."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from keenfit.data.arrays import NOT_FINITE, number_of, refuse
from keenfit.data.counts import counts_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError

ONE_SIGMA = math.erf(math.sqrt(0.5))


def confidence(cl: float | None) -> float:
    """Return the confidence level that the user asked for, which is one standard deviation by default."""
    level = ONE_SIGMA if cl is None else number_of("cl", cl)
    if not 0 < level < 1:
        raise InputError(f"cl is {level:g}; it must lie between 0 and 1, such as 0.95.")
    return level


def poisson_interval(counts: Any, cl: float | None = None) -> tuple[Array, Array]:
    """Return Garwood's central interval for the mean of a Poisson distribution, which never undercovers.

    Parameters
    ----------
    counts
        What was observed.
    cl
        The confidence level; one standard deviation by default.

    Examples
    --------
    >>> low, high = poisson_interval([0, 1, 2])
    """
    from scipy.special import gammainccinv, gammaincinv

    data = counts_of("counts", counts)
    tail = (1 - confidence(cl)) / 2
    refuse(data, ~np.isfinite(data.values), NOT_FINITE)
    refuse(data, data.values < 0, ", and cannot be negative.")
    values = np.asarray(data.values, dtype=np.float64)
    low = np.where(values > 0, gammaincinv(values, tail), 0.0)[()]
    high = gammainccinv(values + 1, tail)
    if data.mask is None:
        return low, high
    return np.ma.array(low, mask=data.mask), np.ma.array(high, mask=data.mask)


def binomial_interval(passed: Array, trials: Array) -> tuple[Array, Array]:
    """Return Clopper and Pearson's interval on a share, at one standard deviation. It never undercovers."""
    from scipy.special import betaincinv

    tail = (1 - ONE_SIGMA) / 2
    failed = trials - passed
    low = betaincinv(passed, failed + 1, tail)
    high = betaincinv(passed + 1, failed, 1 - tail)
    return np.where(passed > 0, low, 0), np.where(failed > 0, high, 1)


def bars_of_counts(counts: Array) -> Array:
    """Return how far the error bars of counts reach down and up, with the shape (2, counts)."""
    return np.asarray(abs(np.array(poisson_interval(counts)) - counts))


def bars_of_shares(passed: Array, trials: Array) -> Array:
    """Return how far the error bars of the shares that pass reach down and up, with the shape (2, shares)."""
    return np.asarray(abs(np.array(binomial_interval(passed, trials)) - passed / trials))
