"""Poisson statistics: the deviance, its distribution in sparse bins, and intervals on counts."""

from __future__ import annotations

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.noise.random_counts import poisson_numbers
from keenfit.costs.term import Agreement
from keenfit.engine.ir.graph import Array, Node, column, scalar, total, where
from keenfit.engine.ir.scaling import split_exponent
from keenfit.engine.math.functions import call, exp, log, log1p
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.engine.runtime.jit import address
from keenfit.engine.targets.native import Floats, native
from keenfit.solve.objectives.compiled import Form, outer_products


def deviance_graph(counts: Node, mean: Node, log_mean: Node) -> Node:
    # Near the minimum the plain form cancels to nothing when the counts are huge.
    relative = (mean - counts) / counts
    plain = mean - counts + call("absorb", counts, log(abs(counts)) - log_mean)
    return 2 * where(abs(relative) < 0.5, counts * (relative - log1p(relative)), where(mean < 0, math.nan, plain))


@cached(MODELS)
def poisson_forms(mean: Node, weighted: bool) -> tuple[Form, Form]:
    """The deviance of the column "counts" from this expectation, and the variance of its gradient."""
    counts, gain, whole = column("counts"), scalar("gain"), split_exponent(mean)
    model, exponent = whole.steady()
    ratio = call("absorb", counts, 1 / model)
    data = gain * total(deviance_graph(counts, model * exp(exponent), exponent + log(model)))
    form = Form(model, data, (2 * gain) * (exp(exponent) - ratio), (2 * gain) * call("absorb", ratio, 1 / model))
    return form, outer_products(whole.log(), (4 * gain * gain) * (column("variances") if weighted else whole.plain()))


def deviances(counts: Array, means: Array) -> Array:
    with np.errstate(all="ignore"):
        relative = (means - counts) / counts
        logarithm = np.where(abs(relative) < 0.5, np.log1p(relative), np.log(means / counts))
        return np.asarray(2 * np.where(counts > 0, counts * (relative - logarithm), means))


def summed_deviances(counts: Array, means: Array) -> Array:
    """Of each row. It is NaN where a mean is negative and its count is not 0."""
    counts, means, sums = np.ascontiguousarray(counts), np.ascontiguousarray(means), np.empty(len(means))
    native(add_deviances).call(address(counts), address(means), address(sums), *means.shape)
    return sums


def add_deviances(counts: Floats, means: Floats, sums: Floats, rows: int, bins: int) -> int:
    for row in range(rows):
        whole = 0.0
        for k in range(row * bins, (row + 1) * bins):
            whole += means[k] - counts[k]
            if counts[k] > 0:
                whole -= counts[k] * math.log(means[k] / counts[k])
        sums[row] = 2 * whole
    return 0


class _Moments(NamedTuple):
    """Of a bin's deviance. ``covariance`` is with the count, and ``third`` the cumulant of what the count does not
    explain.

    ``spent`` is by how much a parameter that is fitted to this bin alone lowers the mean: 1 if it is dense, 0 if empty.
    """

    mean: Array
    variance: Array
    covariance: Array
    third: Array
    spent: Array


@cache
def _moment_table() -> tuple[Array, Array]:
    means, counts = np.geomspace(1e-8, 100, 400)[:, None], np.arange(200.0)
    chances = np.exp(counts * np.log(means) - means - np.append(0, np.cumsum(np.log(counts[1:]))))

    def average(table: Array) -> Array:
        return np.asarray((chances[:, : table.shape[1]] * table).sum(axis=1, keepdims=True))

    values = deviances(counts, means)
    centred = values - average(values)
    covariance = average(centred * (counts - means))
    unexplained = centred - covariance / means * (counts - means)
    spent = means * average(np.diff(values, 2)) / 2
    table = np.hstack([average(values), average(centred**2), covariance, average(unexplained**3), spent])
    return np.log(means[:, 0]), (table * (1 + 1 / means)).T  # in this form they are nearly straight in the logarithm


def deviance_moments(means: Array) -> _Moments:
    grid, table = _moment_table()
    with np.errstate(all="ignore"):
        logs, share = np.log(means), means / (1 + means)
        large: Any = 1 + 1 / (6 * means), 2 + 2 / (3 * means), -1 / (6 * means), 8 + 4 / means, 1.0
    rows = zip(table, large, strict=True)
    return _Moments(*(np.where(means > 100, limit, share * np.interp(logs, grid, row)) for row, limit in rows))


@np.errstate(all="ignore")
def fitted_directions(slopes: Array, variances: Array) -> Array:
    """(bins, k): orthonormal columns for the changes of the counts that the fit follows, in standard deviations."""
    directions = np.nan_to_num(slopes * np.sqrt(np.maximum(variances, 0)), posinf=0, neginf=0).T
    left, singular, _ = np.linalg.svd(directions / (np.linalg.norm(directions, axis=0) + 1e-300), full_matrices=False)
    return np.asarray(left[:, singular > 1e-8])


def absorbed_variance(directions: Array, variances: Array, covariances: Array) -> float:
    """By how much fitting narrows the variance of the deviance, whose ``covariances`` with the counts are not 0 in
    sparse bins (McCullagh, Journal of the American Statistical Association 81, 1986, 104)."""
    return float(((covariances / np.sqrt(np.maximum(variances, 1e-300)) @ directions) ** 2).sum())


def counts_agreement(deviance: Array, means: Array, count: Any, spent: int, slopes: Array | None = None) -> Agreement:
    """``spent`` is 1 if the total was taken from the data. ``slopes`` (parameters, bins) are those of log(means)."""
    moments = deviance_moments(means)
    mean, variance, third = (table.sum(axis=1) for table in (moments.mean, moments.variance, moments.third))
    if slopes is not None:
        directions = fitted_directions(np.vstack([slopes, *[np.ones(means.shape[1])] * spent]), means[0])
        # Each fitted parameter will be taken off as if its bins were dense, so what sparse ones spare is given back.
        spared = (1 - moments.spent[0] ** np.arange(1, 4)[:, None]) @ (directions**2).sum(axis=1)
        mean, third = mean + spared[0], third + 8 * spared[2]
        variance = variance + 2 * spared[1] - absorbed_variance(directions, means[0], moments.covariance[0])
    return Agreement(deviance, count - spent, mean - spent, variance - 2 * spent, third - 8 * spent)


def expected_variances(counts: Array, variances: Array, means: Array) -> tuple[Array, Array]:
    """The variance of each sum of weights, moved to what it would be had the bin held its expectation (with unit
    weights that is Pearson's); and the weight of one more event there."""
    with np.errstate(all="ignore"):
        typical = variances.sum(axis=-1, keepdims=True) / abs(counts).sum(axis=-1, keepdims=True)
        weight = np.where(counts > 0, np.minimum(variances / counts, 2 * typical), typical)
        return np.maximum(variances + weight * (means - counts), weight * means), weight


def weighted_pulls(counts: Array, variances: Array, means: Array, extra: Any = 0.0) -> tuple[Array, Array]:
    """Pulls of sums of weights, and the effective number of events expected in each bin. ``extra`` is the variance of
    the means themselves."""
    expected, weight = expected_variances(counts, variances, means)
    with np.errstate(all="ignore"):
        return np.nan_to_num((counts - means) / np.sqrt(expected + extra)), expected / weight**2


def weighted_agreement(
    counts: Array, variances: Array, means: Array, count: Any, spent: int, extra: Any = 0.0, tested: Any = True
) -> Agreement:
    """Pearson's χ² of the bins that are ``tested``."""
    pulls, events = weighted_pulls(counts, variances, means, extra)
    variance = np.where(tested & (events > 0), 2 + 1 / np.maximum(events, 1e-2), 0).sum(axis=-1)
    return Agreement(np.where(tested, pulls**2, 0).sum(axis=-1), count - spent, count - spent, variance - 2 * spent)


def pulls(counts: Array, variances: Array | None, means: Array, extra: Any = 0.0) -> Array:
    """Of plain counts, the signed roots of their deviances. ``extra`` is the variance of the means themselves."""
    if variances is not None:
        return weighted_pulls(counts, variances, means, extra)[0]
    with np.errstate(all="ignore"):
        dilution = np.where(extra > 0, np.maximum(means, 0) / (abs(means) + extra), 1)
        return np.asarray(np.sign(counts - means) * np.sqrt(np.maximum(deviances(counts, means), 0) * dilution))


def fluctuate(
    means: Array, variances: Array | None, count: int, rng: np.random.Generator
) -> tuple[Array, Array | None]:
    """Replicas of counts, and of their variances if they are weighted.

    A sum of weights is drawn as a scaled Poisson number; one that is negative, or small for its variance, as the
    difference of two.
    """
    if variances is None:
        return poisson_numbers(means, count, rng), None
    with np.errstate(all="ignore"):
        typical = np.sqrt(variances)
        weight = np.where(means >= 0.5 * typical, variances / means, np.maximum(typical, abs(means)))
        weight = np.where(means < -typical, variances / -means, weight)
        up, down = (
            np.nan_to_num(np.maximum((variances / weight + sign * means) / (2 * weight), 0)) for sign in (1, -1)
        )
    plus, minus = poisson_numbers(up, count, rng), poisson_numbers(down, count, rng) if down.max() > 1e-9 else 0
    weight = np.nan_to_num(weight)
    return np.where(variances > 0, weight * (plus - minus), means), weight**2 * (plus + minus)


def effective_counts(means: list[Array], variances: Array | None) -> tuple[Array, Array]:
    """Two expectations in unweighted events, where the first has these variances."""
    gain = 1.0 if variances is None else means[0].sum() / variances.sum()
    return gain * means[0], gain * means[1]
