"""These are the statistics of Poisson counts: the deviance, its distribution in sparse bins, pulls and replicas.

Where a function takes ``variances``, the counts are sums of weights, and those are the sums of their squares.
"""

from __future__ import annotations

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.noise.random_counts import poisson_numbers
from keenfit.costs.term import Agreement
from keenfit.engine.ir.graph import Array, Node, where
from keenfit.engine.math.functions import call, log, log1p
from keenfit.engine.runtime.jit import address
from keenfit.engine.targets.native import Floats, native

_NEAR = 0.5  # of the count; for a mean as near as this, the plain form of the deviance would lose digits
_LARGEST_TABULATED = 100.0  # mean; beyond it the first terms of the series for the moments are enough
_LEAST_TABULATED = 1e-8
_TABULATED_MEANS = 400
_LOGARITHMIC_STEP = math.log(_LARGEST_TABULATED / _LEAST_TABULATED) / (_TABULATED_MEANS - 1)
# These begin the series in 1/mean of the fields of DevianceMoments.
_LIMITS_OF_MOMENTS = np.array([1, 2, 0, 8, 1.0])
_FIRST_ORDER_OF_MOMENTS = np.array([1 / 6, 2 / 3, -1 / 6, 4, 0])
_TABULATED_COUNTS = 200  # ten standard deviations above the largest mean
_INDEPENDENT = 1e-8  # the least singular value of a direction that is no combination of the others
_TINY = 1e-300  # it keeps a division by 0 finite
_HEAVIEST = 2.0  # times the typical weight; the weights in one bin are too few to show more
_FEWEST_EVENTS = 1e-2  # effective ones in a bin; with fewer, its variance would swamp that of all the others
_NO_EVENTS = 1e-9  # a mean from which nothing will be drawn


def deviance_graph(counts: Node, mean: Node, log_mean: Node) -> Node:
    """Return the graph of the Poisson deviance. The counts need not be whole, and a negative mean gives NaN."""
    relative = (mean - counts) / counts
    near = counts * (relative - log1p(relative))
    plain = mean - counts + call("absorb", counts, log(abs(counts)) - log_mean)
    return 2 * where(abs(relative) < _NEAR, near, where(mean < 0, math.nan, plain))


@np.errstate(all="ignore")
def deviances(counts: Array, means: Array) -> Array:
    """Return the deviance of each count."""
    relative = (means - counts) / counts
    logarithm = np.where(abs(relative) < _NEAR, np.log1p(relative), np.log(means / counts))
    return np.asarray(2 * np.where(counts > 0, counts * (relative - logarithm), means))


def summed_deviances(counts: Array, means: Array) -> Array:
    """Return the deviance of each row. It is NaN where a mean is negative and its count is not 0."""
    counts = np.ascontiguousarray(counts)
    means = np.ascontiguousarray(means)
    sums = np.empty(len(means))
    native(add_deviances).call(address(counts), address(means), address(sums), *means.shape)
    return sums


def add_deviances(counts: Floats, means: Floats, sums: Floats, rows: int, bins: int) -> int:
    """Write the deviance of each row to ``sums``. This function is compiled."""
    for row in range(rows):
        whole = 0.0
        for k in range(row * bins, (row + 1) * bins):
            whole += means[k] - counts[k]
            if counts[k] > 0:
                whole -= counts[k] * math.log(means[k] / counts[k])
        sums[row] = 2 * whole
    return 0


class DevianceMoments(NamedTuple):
    """These are the moments of the deviance of each bin."""

    mean: Array
    variance: Array
    covariance: Array  # with the count
    third: Array  # the cumulant of what the count does not explain
    spent: Array  # by how much a parameter that is fitted to this bin alone lowers the mean: 1 if dense, 0 if empty


@cache
def _moment_table() -> tuple[Array, Array]:
    """Return a row for each moment at some means, times 1 + 1/mean; and the step from each entry to the next."""
    means = np.geomspace(_LEAST_TABULATED, _LARGEST_TABULATED, _TABULATED_MEANS)[:, None]
    counts = np.arange(float(_TABULATED_COUNTS))
    log_factorials = np.append(0, np.cumsum(np.log(counts[1:])))
    chances = np.exp(counts * np.log(means) - means - log_factorials)

    def average(table: Array) -> Array:
        return np.asarray((chances[:, : table.shape[1]] * table).sum(axis=1, keepdims=True))

    values = deviances(counts, means)
    centred = values - average(values)
    covariance = average(centred * (counts - means))
    unexplained = centred - covariance / means * (counts - means)
    spent = means * average(np.diff(values, 2)) / 2
    table = np.hstack([average(values), average(centred**2), covariance, average(unexplained**3), spent])
    # In this form they are nearly straight in the logarithm.
    moments = np.ascontiguousarray((table * (1 + 1 / means)).T)
    return moments, np.diff(moments, append=moments[:, -1:])


@np.errstate(all="ignore")
def deviance_moments(means: Array) -> DevianceMoments:
    """Return the moments of the deviance in bins with these means."""
    table, steps = _moment_table()
    # The means of the table are evenly spaced in the logarithm, so a place in it needs no search.
    places = np.maximum(np.log(means / _LEAST_TABULATED), 0) / _LOGARITHMIC_STEP
    below = np.fmin(places, _TABULATED_MEANS - 1).astype(np.int64)
    moments = steps.take(below, axis=1)
    moments *= places - below
    moments += table.take(below, axis=1)
    moments *= means / (1 + means)
    is_large = means > _LARGEST_TABULATED
    if is_large.any():
        moments[:, is_large] = _LIMITS_OF_MOMENTS[:, None] + _FIRST_ORDER_OF_MOMENTS[:, None] / means[is_large]
    return DevianceMoments(*moments)


@np.errstate(all="ignore")
def fitted_directions(slopes: Array, variances: Array) -> Array:
    """Return orthonormal columns for the changes of the counts that the fit follows, in standard deviations."""
    directions = np.nan_to_num(slopes * np.sqrt(np.maximum(variances, 0)), posinf=0, neginf=0).T
    left, singular, _ = np.linalg.svd(directions / (np.linalg.norm(directions, axis=0) + _TINY), full_matrices=False)
    return np.asarray(left[:, singular > _INDEPENDENT])


def absorbed_variance(directions: Array, variances: Array, covariances: Array) -> float:
    """Return by how much fitting narrows the variance of the deviance.

    Its ``covariances`` with the counts are not 0 in sparse bins (McCullagh, Journal of the American Statistical
    Association 81, 1986, 104).
    """
    correlated = covariances / np.sqrt(np.maximum(variances, _TINY))
    return float(((correlated @ directions) ** 2).sum())


def counts_agreement(deviance: Array, means: Array, count: Any, spent: int, slopes: Array | None = None) -> Agreement:
    """Return the agreement of counts with these means, which have the shape (rows, bins).

    ``spent`` is 1 if the total was taken from the data. ``slopes`` are those of log(means) by each fitted parameter.
    Each degree of freedom of a χ² has the cumulants 1, 2 and 8.
    """
    moments = deviance_moments(means)
    mean = moments.mean.sum(axis=1)
    variance = moments.variance.sum(axis=1)
    third = moments.third.sum(axis=1)
    if slopes is not None:
        if spent:
            slopes = np.vstack([slopes, np.ones(means.shape[1])])
        directions = fitted_directions(slopes, means[0])
        leverages = (directions**2).sum(axis=1)
        # Each fitted parameter will be taken off as if its bins were dense, so what sparse ones spare is given back.
        of_mean, of_variance, of_third = (1 - moments.spent[0] ** np.arange(1, 4)[:, None]) @ leverages
        mean = mean + of_mean
        variance = variance + 2 * of_variance - absorbed_variance(directions, means[0], moments.covariance[0])
        third = third + 8 * of_third
    return Agreement(deviance, count - spent, mean - spent, variance - 2 * spent, third - 8 * spent)


@np.errstate(all="ignore")
def expected_variances(counts: Array, variances: Array, means: Array) -> tuple[Array, Array]:
    """Return the variance that each bin would have if it held its mean, and the weight of one more event there.

    With unit weights that variance is Pearson's.
    """
    typical = variances.sum(axis=-1, keepdims=True) / abs(counts).sum(axis=-1, keepdims=True)
    weight = np.where(counts > 0, np.minimum(variances / counts, _HEAVIEST * typical), typical)
    return np.maximum(variances + weight * (means - counts), weight * means), weight


@np.errstate(all="ignore")
def weighted_pulls(counts: Array, variances: Array, means: Array, extra: Any = 0.0) -> tuple[Array, Array]:
    """Return the pulls of sums of weights, and the effective number of events that each bin expects.

    ``extra`` is the variance of the means themselves.
    """
    expected, weight = expected_variances(counts, variances, means)
    return np.nan_to_num((counts - means) / np.sqrt(expected + extra)), expected / weight**2


def weighted_agreement(
    counts: Array, variances: Array, means: Array, count: Any, spent: int, extra: Any = 0.0, tested: Any = True
) -> Agreement:
    """Return Pearson's χ² of the bins that are ``tested``."""
    own_pulls, events = weighted_pulls(counts, variances, means, extra)
    chi2 = np.where(tested, own_pulls**2, 0).sum(axis=-1)
    variance = np.where(tested & (events > 0), 2 + 1 / np.maximum(events, _FEWEST_EVENTS), 0).sum(axis=-1)
    return Agreement(chi2, count - spent, count - spent, variance - 2 * spent)


@np.errstate(all="ignore")
def pulls(counts: Array, variances: Array | None, means: Array, extra: Any = 0.0) -> Array:
    """Return the pulls of counts, which for plain ones are the signed roots of their deviances.

    ``extra`` is the variance of the means themselves.
    """
    if variances is not None:
        return weighted_pulls(counts, variances, means, extra)[0]
    dilution = np.where(extra > 0, np.maximum(means, 0) / (abs(means) + extra), 1)
    squares = np.maximum(deviances(counts, means), 0) * dilution
    # A mean of 0 with a variance is a simulation that has no event in the bin, and this is the deviance against that.
    squares = np.where((means == 0) & (extra > 0), 2 * counts * np.log1p(1 / np.sqrt(extra)), squares)
    return np.asarray(np.sign(counts - means) * np.sqrt(squares))


def fluctuate(
    means: Array, variances: Array | None, count: int, rng: np.random.Generator
) -> tuple[Array, Array | None]:
    """Return replicas of counts, and of their variances if they are weighted.

    A sum of weights is drawn as a scaled Poisson number; one that is negative, or small for its variance, as the
    difference of two.
    """
    if variances is None:
        return poisson_numbers(means, count, rng), None
    with np.errstate(all="ignore"):
        errors = np.sqrt(variances)
        weight = np.where(means >= errors / 2, variances / means, np.maximum(errors, abs(means)))
        weight = np.where(means < -errors, variances / -means, weight)
        positive = np.nan_to_num(np.maximum((variances / weight + means) / (2 * weight), 0))
        negative = np.nan_to_num(np.maximum((variances / weight - means) / (2 * weight), 0))
    plus = poisson_numbers(positive, count, rng)
    minus = poisson_numbers(negative, count, rng) if negative.max() > _NO_EVENTS else 0
    weight = np.nan_to_num(weight)
    return np.where(variances > 0, weight * (plus - minus), means), weight**2 * (plus + minus)


def effective_counts(means: list[Array], variances: Array | None) -> tuple[Array, Array]:
    """Return two expectations in unweighted events, where the first has these variances."""
    gain = 1.0 if variances is None else means[0].sum() / variances.sum()
    return gain * means[0], gain * means[1]
