"""Correlated points whose variances grow with the curve or with a fitted scatter."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from keenfit.costs.least_squares.error_models import widened
from keenfit.costs.least_squares.gaussian import GaussianTerm
from keenfit.costs.least_squares.term import SquaresTerm, of_rows
from keenfit.engine.ir.graph import ONE, ZERO, Array, Node, column, total
from keenfit.engine.runtime.kernel import Inputs
from keenfit.errors import InputError
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.objective import DIFFERENCED_MODEL, EXACT, ONLY_ROW, Objective
from keenfit.solve.objectives.compiled import CompiledObjective, Form
from keenfit.solve.space import ParameterSpace

_CELLS_AT_ONCE = 1 << 21


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CorrelatedTerm(GaussianTerm):
    """Its graphs have only the variances that are added to the diagonal of its covariance."""

    def matrices(self, added: Array, used: Any = True) -> Array:
        """(problems, points, points). Where the model has no value, they are those that were given."""
        assert self.correlations
        return widened(self.correlations[0], np.nan_to_num(added, posinf=0), used)

    def used(self, rows: Array) -> Array:
        return np.asarray(np.isfinite(of_rows(self.errors(), rows)))

    def _root_at(self, values: Array, rows: Array = ONLY_ROW) -> Array:
        return np.linalg.cholesky(self.matrices(self.at_points(self.graphs.added, values, None, rows), self.used(rows)))

    def local_objective(self, space: ParameterSpace, rough: bool) -> Objective:
        return _Dense(self, space, rough)

    def moments(self, values: Array, rows: Array | None = None) -> tuple[Array, Array]:
        mean, added = super().moments(values, rows)
        return mean, np.hypot(added, of_rows(self.errors(), np.arange(len(values)) if rows is None else rows))

    def _with_root(self, root: Array) -> SquaresTerm:
        term = self._without_xerr().as_squares(1.0, correlations=(root, np.linalg.inv(root)))
        columns = {key: one for key, one in term.inputs.columns.items() if key != "yerr" or key in self.inputs.columns}
        return replace(term, data=term.data._replace(inputs=term.inputs._replace(columns=columns)))

    def at(self, values: Array) -> SquaresTerm:
        return self._with_root(self._root_at(values[None])[0])

    def guessed(self) -> SquaresTerm:
        added = np.broadcast_to(self._guessed_variances(), self.inputs.columns["y"].shape)
        return self._with_root(np.linalg.cholesky(self.matrices(np.median(np.atleast_2d(added), axis=0))))

    def reading_variances(self, values: Array, x: Array, y: Array) -> Array:
        return SquaresTerm.reading_variances(self, values, x, y)

    def residuals(self, values: Array, rows: Array | None = None) -> Array:
        rows = np.arange(len(values)) if rows is None else rows
        misses = (of_rows(self.inputs.columns["y"], rows) - self.moments(values, rows)[0]) * self.used(rows)
        return np.array(
            [
                np.linalg.solve(self._root_at(values[k : k + 1], rows[k : k + 1])[0], miss)
                for k, miss in enumerate(misses)
            ]
        )

    def pulls(self, values: Array) -> Array:
        return np.asarray(super().residuals(values[None])[0])

    def _noise_of(self, values: Array, count: int, rng: np.random.Generator) -> Array:
        return np.asarray(rng.standard_normal((count, self.size)) @ self._root_at(values[None])[0].T)

    def expect(self, values: Array) -> Any:
        if self.parameters.noise:
            raise InputError(
                "The data that a fit with a covariance and fitted errors expects is not known. Use interval()."
            )
        return self.at(values).expect(values)

    def resample(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        """The points are not exchangeable, but their whitened residuals are."""
        noise = rng.choice(self.residuals(values[None])[0], (count, self.size)) @ self._root_at(values[None])[0].T
        return self.with_inputs(self.inputs.updated({"y": self.moments(values[None])[0] + noise}), count)


class _Dense(Objective):
    """rᵀ V⁻¹ r + ln det V, less the constant that makes it χ² where nothing is added to V."""

    def __init__(self, term: CorrelatedTerm, space: ParameterSpace, rough: bool) -> None:
        assert term.correlations
        self._term, self._space, self._constant = term, space, 2 * np.log(term.correlations[0].diagonal()).sum()
        self._functions = term.model.callers((space.lower, space.upper), rough)
        self.newton, self.precision = not rough, DIFFERENCED_MODEL if self._functions else EXACT

    def _compiled(self, form: Form, inputs: Inputs) -> CompiledObjective:
        return CompiledObjective(form, self._term.bound(inputs), self._space, self._functions)

    def _jet(self, node: Node, inputs: Inputs, theta: Array) -> tuple[Array, Array]:
        pieces = [*self._compiled(Form(node, ZERO, node, ONE), inputs).points(theta, np.arange(len(theta)), whole=True)]
        return np.concatenate([piece[1] for piece in pieces]), np.concatenate([piece[3] for piece in pieces])

    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        step = max(_CELLS_AT_ONCE // self._term.size**2, 1)
        parts = [self._some(theta[k : k + step], rows[k : k + step]).packed for k in range(0, len(theta), step)]
        return Quadratics(np.concatenate(parts), theta.shape[1])

    @np.errstate(all="ignore")
    def _some(self, theta: Array, rows: Array) -> Quadratics:
        whole, (mean, _, added) = self._term.inputs, self._term.graphs
        scalars: dict[str, Any] = {key: one[rows] if np.ndim(one) else one for key, one in whole.scalars.items()}
        inputs = Inputs({key: of_rows(one, rows) for key, one in whole.columns.items()}, scalars)
        (means, slopes), (extra, growth) = (self._jet(node, inputs, theta) for node in (mean, added))
        used = self._term.used(rows)
        matrices, misses = self._term.matrices(extra, used), inputs.columns["y"] - means
        inverse, constant = np.linalg.inv(matrices) * used[..., None], self._constant
        if not used.all():
            constant = np.linalg.slogdet(self._term.matrices(np.zeros(extra.shape), used))[1]
        pulls = (inverse @ misses[..., None])[..., 0]
        value = (misses * pulls + 0 * extra).sum(axis=1) + np.linalg.slogdet(matrices)[1] - constant
        # The gradient, and the curvatures of the mean and the variance themselves, are those of a weighted sum.
        weights = {"by mean": -2 * pulls, "by variance": np.diagonal(inverse, axis1=1, axis2=2) - pulls * pulls}
        weighted = column("by mean") * mean + column("by variance") * added
        own = self._compiled(Form(weighted, total(weighted), ONE, ZERO), inputs.updated(weights))
        first = own.quadratics(theta, np.arange(len(theta)))
        both = slopes + growth * pulls[:, None]
        products = 2 * both @ inverse @ both.swapaxes(1, 2) - growth @ (inverse * inverse) @ growth.swapaxes(1, 2)
        return Quadratics.of(value, first.gradient, first.hessian + products)
