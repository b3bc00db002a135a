"""These are the objectives of templates that have systematics or scales."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from copy import copy
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from keenfit.costs.columns import Bins
from keenfit.costs.noise import poisson
from keenfit.costs.tables.model import symmetric
from keenfit.costs.tables.walls import add_barriers
from keenfit.costs.templates.morphing import Stack
from keenfit.data.arrays import rows_of
from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import Array, Node, column, parameter, where
from keenfit.engine.math.functions import log, log1p, sqrt
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.engine.runtime.kernel import Inputs, Run, compile_kernel
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.objective import Objective

_MANY_PARAMETERS = 60  # from so many on, LAPACK's steps are quicker than the native ones
_NO_VARIANCE = 1e-12  # with a smaller relative variance, the constraint on a bin's factor would be rounding over 0
# A bin's loss depends on the first so many of these sums over its cells: on the mean alone if the templates are exact.
# The room is the sum of the squared weights that one more simulated event would have in each of its empty cells.
_SUMS = ("mean", "variance", "room")


class _Losses(NamedTuple):
    """These arrays are (problems, bins). They hold each bin's loss, with its derivatives by the bin's sums."""

    value: Array
    first: Sequence[Array]
    second: Mapping[tuple[int, int], Array]


def _pairs(count: int) -> list[tuple[int, int]]:
    """Return the pairs of so many sums by which the second derivatives are taken."""
    return list(combinations_with_replacement(range(count), 2))


@cached(MODELS)
def _graphs_of_losses(count: int) -> tuple[Node, ...]:
    """Return the graphs of a loss of so many sums, and of its first and second derivatives by them."""
    gain = Bins.gain.node
    counts = gain * Bins.y.node
    # The loss is differentiated by parameters that are added to the sums, and are 0.
    mean, *squares = (column(name) + parameter(k) for k, name in enumerate(_SUMS[:count]))
    loss = _loss(counts, gain * mean, *(gain * gain * square for square in squares))
    derivatives = Derivatives(careful=True)
    first = [derivatives.of(loss, k) for k in range(count)]
    return loss, *first, *(derivatives.of(first[j], k) for j, k in _pairs(count))


def _loss(counts: Node, mean: Node, variance: Node | None = None, room: Node | None = None) -> Node:
    """Return the loss of a bin, with whatever the templates' statistics leave open profiled."""
    if variance is None:
        return poisson.deviance_graph(counts, mean, log(mean))
    loss = _loss_with_profiled_factor(counts, mean, variance)
    return loss if room is None else _loss_with_empty_cells(counts, mean, variance, sqrt(room), loss)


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


def _loss_with_empty_cells(counts: Node, mean: Node, variance: Node, weight: Node, without: Node) -> Node:
    """Return the loss of a bin whose empty cells may hold something too. It is ``without`` where they had better not.

    A cell's simulation has measured its content c as 0 events of this weight, which costs 2c/weight. As in Barlow and
    Beeston's likelihood, that pays once the counts exceed the bin's fitted mean by the factor 1 + 1/weight.
    """
    ratio = where(mean > 0, variance / (mean * weight), 0)  # of the weight of the bin's own events to this one
    fitted = counts * weight / (1 + weight)
    shortfall = fitted * (1 - ratio) - mean
    gained = mean / weight * where(ratio > _NO_VARIANCE, -log1p(-ratio) / ratio, 1)
    loss = 2 * (counts * log1p(1 / weight) - gained)
    return where(fitted > 0, where(shortfall > 0, loss, without), without)


class MorphedCounts(Objective):
    """This objective compares the counts in ``inputs`` with templates. It has a stack for each of the bins' sums."""

    def __init__(self, stacks: Sequence[Stack], inputs: Inputs) -> None:
        self._stacks = stacks
        self._counts = Bins.y.read(inputs)
        self._inputs = inputs
        self.has_blocks = stacks[0].tables.count >= _MANY_PARAMETERS
        self.has_walls = not self._counts.all()
        self._softness = 0.0

    def softened(self, softness: float) -> Objective:
        soft = copy(self)
        soft.has_walls = False
        soft._softness = softness
        return soft

    def values(self, theta: Array, rows: Array) -> Array:
        return np.asarray(self._losses_at(theta, rows).value.sum(axis=1))

    def folds(self, theta: Array, rows: Array) -> Array:
        return self._stacks[0].folds(theta, rows, self._losses_at(theta, rows).first[0])

    @np.errstate(all="ignore")
    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        sums, slopes = zip(*(stack.slopes(theta, rows) for stack in self._stacks), strict=True)
        losses = self._losses(rows, sums)
        whole = Quadratics.zeros(*theta.shape)
        whole.value[:] = losses.value.sum(axis=1)
        for stack, own_slopes, by_sum in zip(self._stacks, slopes, losses.first, strict=True):
            whole.gradient[:] += (by_sum[:, None] @ own_slopes)[:, 0]
            whole.hessian[:] += stack.bends(theta, rows, by_sum)
        for (j, k), by_both in losses.second.items():
            products = _outer(slopes[j], by_both, slopes[k])
            whole.hessian[:] += products if j == k else symmetric(products)
        return whole

    @np.errstate(all="ignore")
    def gradient_variance(self, theta: Array, rows: Array) -> Array:
        means, slopes = self._stacks[0].slopes(theta, rows)
        squares = Bins.variances.read(self._inputs)
        of_counts = means if squares is None else rows_of(squares, rows)
        by_count = 2 * self._gains(rows)[:, None] / means  # how the loss's slope by a mean changes with its count
        return _outer(slopes, np.where(means > 0, by_count**2 * of_counts, 0), slopes)

    def _gains(self, rows: Array) -> Array:
        gain = np.asarray(Bins.gain.read(self._inputs), np.float64)
        return gain[rows] if gain.ndim else np.full(len(rows), gain)

    def _losses_at(self, theta: Array, rows: Array) -> _Losses:
        return self._losses(rows, [stack.means(theta, rows) for stack in self._stacks])

    def _losses(self, rows: Array, sums: Sequence[Array]) -> _Losses:
        count = len(sums)
        counts = rows_of(self._counts, rows)
        columns = {Bins.y.key: counts, **dict(zip(_SUMS, sums, strict=False))}
        compiled = compile_kernel(_graphs_of_losses(count), per_point=True)
        run = Run(compiled, Inputs(columns, {Bins.gain.key: self._gains(rows)}), count)
        outputs, _ = run(np.zeros((len(rows), count)), np.arange(len(rows)))
        value, *derivatives = outputs.swapaxes(0, 1)
        losses = _Losses(value, derivatives[:count], dict(zip(_pairs(count), derivatives[count:], strict=True)))
        if self._softness:
            add_barriers((value, losses.first[0], losses.second[0, 0]), counts, sums[0], self._softness)
        return losses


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
