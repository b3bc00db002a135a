"""Templates with systematics or scales, on the tables' kernel: any number of them, with nothing to compile."""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from keenfit.costs.noise import poisson
from keenfit.costs.tables import kernel
from keenfit.costs.tables.model import Entries, Tables, symmetric
from keenfit.costs.templates.scales import Scales
from keenfit.costs.templates.systematics import Effect
from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import Array, Node, column, parameter, scalar, where
from keenfit.engine.math.functions import log
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.engine.runtime.kernel import Inputs, Run, compile_kernel
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.objective import Objective
from keenfit.solve.objectives.barriers import barrier

_MANY_PARAMETERS = 60  # from which LAPACK's steps are the quicker


class Morphing(NamedTuple):
    """The tables of the ``bins``, of their variances from the templates' statistics, and of the templates' ``totals``.

    Their parameters are a factor for each template, and then the ``sources``.
    """

    sources: tuple[str, ...]
    on_shapes: frozenset[str]
    scales: Scales | None
    bins: Tables
    variances: Tables
    totals: Tables

    @classmethod
    def of(
        cls, names: Sequence[str], size: int, sources: Sequence[str], effects: Sequence[Effect], scales: Scales | None
    ) -> Morphing:
        count, places = len(names), {source: k for k, source in enumerate(sources, len(names))}
        norms, shifts = ([one for one in effects if one.sides.ndim == ndim] for ndim in (1, 2))

        def entries(some: Sequence[Effect], sides: Array, length: int = 1) -> Entries:
            owners = [names.index(one.template) * length + k for one in some for k in range(length)]
            return Entries.of(owners, [places[one.source] for one in some for _ in range(length)], *sides)

        def tables(length: int, first_bins: Array, changes: Entries, power: int = 1) -> Tables:
            cells, factors = np.arange(count * length), np.reshape([one.sides for one in norms], (-1, 2)).T
            return Tables(
                count + len(sources),
                int(first_bins[-1]) + length,
                np.column_stack([first_bins, np.full(count, length)]),
                entries(norms * power, np.tile(factors, power)),
                changes,
                Entries.of(np.tile(cells, power), np.tile(cells // length, power)),
            )

        changes, together = (
            np.reshape([one.sides for one in shifts], (-1, 2, size)).swapaxes(0, 1),
            np.zeros(count, np.int64),
        )
        return cls(
            tuple(sources),
            frozenset(one.source for one in shifts),
            scales,
            tables(size, together, entries(shifts, changes.reshape(2, -1), size)),
            tables(size, together, entries([], np.zeros((2, 0))), power=2),
            tables(1, np.arange(count), entries(shifts, changes.sum(axis=2))),
        )


class Stack(NamedTuple):
    """Tables with their ``nominal`` cells, in the user's parameters."""

    tables: Tables
    nominal: Array
    scales: Scales | None

    def _inner(self, theta: Array) -> tuple[Array, Array | None, Array]:
        """The tables' parameters, and the first and second derivatives of the factors among them."""
        if self.scales is None:
            return theta, None, theta
        factors, first, second = self.scales.jets(theta[:, : len(self.scales.names)])
        return np.hstack([factors, theta[:, len(self.scales.names) :]]), first, second

    def cells(self, theta: Array, rows: Array) -> Array:
        return self.tables.jets(self._inner(theta)[0], self.nominal, rows).cells

    def means(self, theta: Array, rows: Array) -> Array:
        return self.tables.jets(self._inner(theta)[0], self.nominal, rows).means

    def slopes(self, theta: Array, rows: Array) -> tuple[Array, Array]:
        """The means, and (problems, bins, parameters)."""
        inner, first, _ = self._inner(theta)
        _, means, slopes = self.tables.jets(inner, self.nominal, rows, kernel.SLOPES)
        return means, _chained(slopes, first)

    def bends(self, theta: Array, rows: Array, weights: Array) -> Array:
        """The sum of the bins' Hessians times their weights."""
        inner, first, second = self._inner(theta)
        bends = symmetric(self.tables.jets(inner, self.nominal, rows, kernel.BENDS, weights).derivatives)
        if first is not None:
            bends, size = _chained(_chained(bends, first).swapaxes(1, 2), first), first.shape[2]
            slopes = self.tables.jets(inner, self.nominal, rows, kernel.SLOPES).derivatives[..., : first.shape[1]]
            bends[:, :size, :size] += np.einsum("rb,rbk,rkij->rij", weights, slopes, second, optimize=False)
        return bends

    def folds(self, theta: Array, rows: Array, pulls: Array) -> Array:
        inner, first, _ = self._inner(theta)
        return _chained(self.tables.folds(inner, self.nominal, rows, pulls)[:, None], first)[:, 0]


def _chained(slopes: Array, first: Array | None) -> Array:
    if first is None:
        return slopes
    return np.concatenate([slopes[..., : first.shape[1]] @ first, slopes[..., first.shape[1] :]], axis=-1)


@cached(MODELS)
def _loss_jets(is_exact: bool) -> tuple[Node, ...]:
    """A bin's loss and its derivatives by the mean; and unless the templates are exact, those by its variance.

    Then the bin's whole expectation gets one profiled factor, constrained by its effective number of simulated events
    (Dembinski and Abdelmotteleb, European Physical Journal C 82, 2022, 1043).
    """
    gain, d = scalar("gain"), Derivatives(careful=True)
    counts, mean = gain * column("counts"), gain * (column("mean") + parameter(0))
    loss = poisson.deviance_graph(counts, mean, log(mean))
    if not is_exact:
        relative = gain * gain * (column("variance") + parameter(1)) / (mean * mean)
        factor = (1 + counts * relative) / (1 + mean * relative)
        pulled = where(relative > 1e-12, 2 * (factor - 1 - log(factor)) / relative, 0)
        deviance = poisson.deviance_graph(counts, factor * mean, log(factor * mean))
        loss = where(mean * mean > 0, deviance + pulled, where(counts > 0, math.inf, 0))
    by_mean, by_variance = d.gradient(loss, 2)
    return (loss, by_mean, d.of(by_mean, 0), by_variance, d.of(by_mean, 1), d.of(by_variance, 1))[
        : 3 if is_exact else 6
    ]


class MorphedCounts(Objective):
    """``inputs`` hold the counts. Without ``variances`` the templates are exact."""

    def __init__(self, stack: Stack, variances: Stack | None, inputs: Inputs) -> None:
        self._stack, self._variances, self._inputs = stack, variances, inputs
        self.has_blocks = stack.tables.count >= _MANY_PARAMETERS
        self.has_walls = not inputs.columns["counts"].all()
        self._softness = 0.0

    def softened(self, softness: float) -> Objective:
        soft = copy(self)
        soft.has_walls = False
        soft._softness = softness
        return soft

    def _of_rows(self, name: str, rows: Array) -> Array:
        whole = self._inputs.columns[name]
        return whole[rows] if whole.ndim == 2 else whole

    def _gains(self, rows: Array) -> Array:
        gain = np.asarray(self._inputs.scalars["gain"], np.float64)
        return gain[rows] if gain.ndim else np.full(len(rows), gain)

    def _losses(self, rows: Array, means: Array, variances: Array | None) -> Array:
        """(jets, problems, bins)."""
        columns = {
            "mean": means,
            "variance": means if variances is None else variances,
            "counts": self._of_rows("counts", rows),
        }
        run = Run(
            compile_kernel(_loss_jets(variances is None), per_point=True),
            Inputs(columns, {"gain": self._gains(rows)}),
            2,
        )
        jets = run(np.zeros((len(rows), 2)), np.arange(len(rows)))[0].swapaxes(0, 1)
        if self._softness:
            is_empty = np.broadcast_to(columns["counts"] == 0, means.shape)
            jets[:3, is_empty] += barrier(means[is_empty], self._softness, np.log)
        return jets

    def _plain_losses(self, theta: Array, rows: Array) -> Array:
        return self._losses(
            rows, self._stack.means(theta, rows), self._variances and self._variances.means(theta, rows)
        )

    def values(self, theta: Array, rows: Array) -> Array:
        return np.asarray(self._plain_losses(theta, rows)[0].sum(axis=1))

    def folds(self, theta: Array, rows: Array) -> Array:
        return self._stack.folds(theta, rows, self._plain_losses(theta, rows)[1])

    @np.errstate(all="ignore")
    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        means, slopes = self._stack.slopes(theta, rows)
        variances, others = self._variances.slopes(theta, rows) if self._variances else (None, slopes)
        loss, pull, stiffness, *rest = self._losses(rows, means, variances)
        gradient, hessian = (
            pull[:, None] @ slopes,
            _outer(slopes, stiffness, slopes) + self._stack.bends(theta, rows, pull),
        )
        if self._variances:
            gradient += rest[0][:, None] @ others
            hessian += symmetric(_outer(slopes, rest[1], others)) + _outer(others, rest[2], others)
            hessian += self._variances.bends(theta, rows, rest[0])
        return Quadratics.of(loss.sum(axis=1), gradient[:, 0], hessian)

    @np.errstate(all="ignore")
    def _information(self, theta: Array, rows: Array) -> tuple[Array, Array]:
        """The gradients of the bins, and each one's weight in the variance of the cost's gradient."""
        means, slopes = self._stack.slopes(theta, rows)
        scatter = self._of_rows("variances", rows) if "variances" in self._inputs.columns else means
        return slopes, np.where(means > 0, 4 * self._gains(rows)[:, None] ** 2 * scatter / means**2, 0)

    def gradient_variance(self, theta: Array, rows: Array) -> Array:
        slopes, weights = self._information(theta, rows)
        return _outer(slopes, weights, slopes)


def _outer(left: Array, weights: Array, right: Array) -> Array:
    return np.asarray((left * weights[..., None]).swapaxes(1, 2) @ right)


class Renormalised(Objective):
    """An objective of the yields alone, with each yield multiplied by the systematics of its normalisation."""

    def __init__(self, inner: Objective, yields: Stack) -> None:
        self._inner, self._yields = inner, yields
        self.has_blocks = yields.tables.count >= _MANY_PARAMETERS

    @np.errstate(all="ignore")
    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        yields, slopes = self._yields.slopes(theta, rows)
        inner = self._inner.quadratics(yields, rows)
        hessian = slopes.swapaxes(1, 2) @ inner.hessian @ slopes + self._yields.bends(theta, rows, inner.gradient)
        return Quadratics.of(inner.value, (inner.gradient[:, None] @ slopes)[:, 0], hessian)
