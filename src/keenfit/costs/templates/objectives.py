"""These are the objectives of templates that have systematics or scales."""

from __future__ import annotations

import math
from copy import copy
from typing import NamedTuple

import numpy as np

from keenfit.costs.noise import poisson
from keenfit.costs.tables.model import symmetric
from keenfit.costs.tables.walls import add_barriers
from keenfit.costs.templates.morphing import Stack
from keenfit.data.arrays import rows_of
from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import Array, Node, column, parameter, scalar, where
from keenfit.engine.math.functions import log
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.engine.runtime.kernel import Inputs, Run, compile_kernel
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.objective import Objective

_MANY_PARAMETERS = 60  # from so many on, LAPACK's steps are quicker than the native ones
_NO_VARIANCE = 1e-12  # with a smaller relative variance, the constraint on a bin's factor would be rounding over 0
# The loss of a bin is differentiated by these two parameters, which are added to its mean and its variance.
_MEAN = 0
_VARIANCE = 1


class _Losses(NamedTuple):
    """These arrays are (problems, bins). They hold each bin's loss, with its derivatives by the bin's mean.

    Unless the templates are exact, the derivatives by the variance of that mean follow.
    """

    value: Array
    by_mean: Array
    by_mean_twice: Array
    by_variance: Array = np.zeros(0)
    by_both: Array = np.zeros(0)
    by_variance_twice: Array = np.zeros(0)


@cached(MODELS)
def _graphs_of_losses(is_exact: bool) -> tuple[Node, ...]:
    """Return the graphs that compute the fields of ``_Losses``."""
    gain = scalar("gain")
    counts = gain * column("counts")
    mean = gain * (column("mean") + parameter(_MEAN))
    if is_exact:
        loss = poisson.deviance_graph(counts, mean, log(mean))
    else:
        loss = _loss_with_profiled_factor(counts, mean, gain * gain * (column("variance") + parameter(_VARIANCE)))
    derivatives = Derivatives(careful=True)
    by_mean = derivatives.of(loss, _MEAN)
    of_mean = (loss, by_mean, derivatives.of(by_mean, _MEAN))
    if is_exact:
        return of_mean
    by_variance = derivatives.of(loss, _VARIANCE)
    return *of_mean, by_variance, derivatives.of(by_mean, _VARIANCE), derivatives.of(by_variance, _VARIANCE)


def _loss_with_profiled_factor(counts: Node, mean: Node, variance: Node) -> Node:
    """Return the loss of a bin whose mean has one profiled factor, which its effective simulated events constrain.

    The formula is that of Dembinski and Abdelmotteleb (European Physical Journal C 82, 2022, 1043).
    """
    relative = variance / (mean * mean)
    factor = (1 + counts * relative) / (1 + mean * relative)
    constraint = where(relative > _NO_VARIANCE, 2 * (factor - 1 - log(factor)) / relative, 0)
    deviance = poisson.deviance_graph(counts, factor * mean, log(factor * mean))
    if_empty = where(counts > 0, math.inf, 0)
    return where(mean * mean > 0, deviance + constraint, if_empty)


class MorphedCounts(Objective):
    """This objective compares the counts in ``inputs`` with a stack. Without ``variances`` the templates are exact."""

    def __init__(self, stack: Stack, variances: Stack | None, inputs: Inputs) -> None:
        self._stack = stack
        self._variances = variances
        self._inputs = inputs
        self.has_blocks = stack.tables.count >= _MANY_PARAMETERS
        self.has_walls = not inputs.columns["counts"].all()
        self._softness = 0.0

    def softened(self, softness: float) -> Objective:
        soft = copy(self)
        soft.has_walls = False
        soft._softness = softness
        return soft

    def values(self, theta: Array, rows: Array) -> Array:
        return np.asarray(self._losses_at(theta, rows).value.sum(axis=1))

    def folds(self, theta: Array, rows: Array) -> Array:
        return self._stack.folds(theta, rows, self._losses_at(theta, rows).by_mean)

    @np.errstate(all="ignore")
    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        means, slopes = self._stack.slopes(theta, rows)
        if self._variances is None:
            losses = self._losses(rows, means, None)
            gradient, hessian = _through(self._stack, theta, rows, slopes, losses.by_mean, losses.by_mean_twice)
            return Quadratics.of(losses.value.sum(axis=1), gradient, hessian)
        variances, their_slopes = self._variances.slopes(theta, rows)
        losses = self._losses(rows, means, variances)
        gradient, hessian = _through(self._stack, theta, rows, slopes, losses.by_mean, losses.by_mean_twice)
        more_gradient, more_hessian = _through(
            self._variances, theta, rows, their_slopes, losses.by_variance, losses.by_variance_twice
        )
        mixed = symmetric(_outer(slopes, losses.by_both, their_slopes))
        return Quadratics.of(losses.value.sum(axis=1), gradient + more_gradient, hessian + more_hessian + mixed)

    @np.errstate(all="ignore")
    def gradient_variance(self, theta: Array, rows: Array) -> Array:
        means, slopes = self._stack.slopes(theta, rows)
        squares = self._inputs.columns.get("variances")
        of_counts = means if squares is None else rows_of(squares, rows)
        by_count = 2 * self._gains(rows)[:, None] / means  # how the loss's slope by a mean changes with its count
        return _outer(slopes, np.where(means > 0, by_count**2 * of_counts, 0), slopes)

    def _gains(self, rows: Array) -> Array:
        gain = np.asarray(self._inputs.scalars["gain"], np.float64)
        return gain[rows] if gain.ndim else np.full(len(rows), gain)

    def _losses_at(self, theta: Array, rows: Array) -> _Losses:
        variances = None if self._variances is None else self._variances.means(theta, rows)
        return self._losses(rows, self._stack.means(theta, rows), variances)

    def _losses(self, rows: Array, means: Array, variances: Array | None) -> _Losses:
        columns = {"mean": means, "counts": rows_of(self._inputs.columns["counts"], rows)}
        if variances is not None:
            columns["variance"] = variances
        compiled = compile_kernel(_graphs_of_losses(variances is None), per_point=True)
        no_change = np.zeros((len(rows), 2))
        run = Run(compiled, Inputs(columns, {"gain": self._gains(rows)}), no_change.shape[1])
        outputs = run(no_change, np.arange(len(rows)))[0]
        losses = _Losses(*outputs.swapaxes(0, 1))
        if self._softness:
            add_barriers((losses.value, losses.by_mean, losses.by_mean_twice), columns["counts"], means, self._softness)
        return losses


def _through(
    stack: Stack, theta: Array, rows: Array, slopes: Array, first: Array, second: Array
) -> tuple[Array, Array]:
    """Return the gradient and the Hessian of losses that have these two derivatives by the bins of a stack."""
    gradient = (first[:, None] @ slopes)[:, 0]
    return gradient, _outer(slopes, second, slopes) + stack.bends(theta, rows, first)


def _outer(left: Array, weights: Array, right: Array) -> Array:
    """Return for each problem the sum over the bins of the outer products of two gradients, times the weights."""
    return np.asarray((left * weights[..., None]).swapaxes(1, 2) @ right)


class Renormalised(Objective):
    """This is an objective of the yields alone, with each yield multiplied by the systematics of its normalisation."""

    def __init__(self, inner: Objective, yields: Stack) -> None:
        self._inner = inner
        self._yields = yields
        self.has_blocks = yields.tables.count >= _MANY_PARAMETERS

    @np.errstate(all="ignore")
    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        yields, slopes = self._yields.slopes(theta, rows)
        inner = self._inner.quadratics(yields, rows)
        gradient = (inner.gradient[:, None] @ slopes)[:, 0]
        hessian = slopes.swapaxes(1, 2) @ inner.hessian @ slopes + self._yields.bends(theta, rows, inner.gradient)
        return Quadratics.of(inner.value, gradient, hessian)
