"""Binomial statistics: the deviance, its distribution where few pass or few fail, and intervals on a share."""

from __future__ import annotations

import math

import numpy as np

from keenfit.costs.noise import poisson
from keenfit.engine.ir.graph import Array, Node, column, scalar, total, where
from keenfit.engine.math.functions import call, log, maximum
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.solve.objectives.compiled import Form, outer_products

ROUNDING = 1e-12  # by which a chance may exceed 1
_MOST_SUMMED = 40  # trials; with more, the rarer outcome is as good as a Poisson count


@cached(MODELS)
def binomial_forms(chance: Node, is_deviance: bool) -> tuple[Form, Form]:
    """Of the columns "y", which counts the passes, and "total"; and the variance of its gradient."""
    passed, trials, gain = column("y"), column("total"), scalar("gain")
    failed, rest = trials - passed, maximum(1 - chance, 0)
    if is_deviance:
        pairs = ((passed, trials * chance), (failed, trials * rest))
        losses = [poisson.deviance_graph(count, mean, log(mean)) for count, mean in pairs]
    else:
        losses = [-2 * call("absorb", passed, log(chance)), -2 * call("absorb", failed, log(rest))]
    loss = where((chance >= 0) * (chance <= 1 + ROUNDING), losses[0] + losses[1], math.nan)
    up, down = call("absorb", passed, 1 / chance), call("absorb", failed, 1 / rest)
    curvature = call("absorb", up, 1 / chance) + call("absorb", down, 1 / rest)
    information = where(chance * rest > 1e-100, trials / (chance * rest), 0)
    form = Form(chance, gain * total(loss), (2 * gain) * (down - up), (2 * gain) * curvature)
    return form, outer_products(chance, (4 * gain * gain) * information)


def deviances(passed: Array, trials: Array, chances: Array) -> Array:
    chances = np.clip(chances, 0, 1)
    return np.asarray(
        poisson.deviances(passed, trials * chances) + poisson.deviances(trials - passed, trials * (1 - chances))
    )


def pulls(passed: Array, trials: Array, chances: Array) -> Array:
    return np.asarray(np.sign(passed - trials * chances) * np.sqrt(np.maximum(deviances(passed, trials, chances), 0)))


@np.errstate(all="ignore")
def deviance_moments(trials: Array, chances: Array) -> tuple[Array, Array]:
    """The mean and the variance of each bin's deviance."""
    trials, rare = np.broadcast_arrays(trials, np.clip(np.minimum(chances, 1 - chances), 1e-300, 0.5))
    mean, variance = poisson.deviance_moments(trials * rare)[:2]
    if (few := trials <= _MOST_SUMMED).any():
        n, p, sums = trials[few], rare[few], np.zeros((2, few.sum()))
        weight = (1 - p) ** n
        for k in range(int(n.max()) + 1):
            value = np.where(k <= n, deviances(np.full(len(n), float(k)), n, p), 0)
            sums += weight * np.array([value, value * value])
            weight = weight * np.maximum(n - k, 0) / (k + 1) * p / (1 - p)
        mean[few], variance[few] = sums[0], sums[1] - sums[0] ** 2
    return np.nan_to_num(mean), np.nan_to_num(variance)
