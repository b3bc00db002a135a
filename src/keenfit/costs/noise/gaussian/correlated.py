"""This noise model is least squares with a covariance matrix."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from keenfit.costs.columns import Points
from keenfit.costs.noise.base import Noise, T
from keenfit.costs.noise.gaussian.covariance import NO_NEW_READING, Covariance, following_the_curve, on_kept_points
from keenfit.costs.noise.gaussian.errors_in_x import project_together
from keenfit.costs.noise.gaussian.known import Gaussian, spare_points, square, squares_form
from keenfit.costs.term import Likelihood
from keenfit.data.covariances import inverse_of_root
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.solve.curvature.jacobian import triangle_of
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.objective import Objective
from keenfit.solve.objectives.compiled import CompiledObjective
from keenfit.solve.space import ParameterSpace

if TYPE_CHECKING:
    from keenfit.costs.points.curve import CurveTerm


@dataclass(frozen=True, eq=False, kw_only=True)
class Correlated(Gaussian):
    """The readings are Gaussian with a known covariance. The data's own errors only mark its masked points."""

    covariance: Covariance = field()

    def errors(self, data: Points) -> Array:
        return self.covariance.errors(data)

    def for_data_of(self, other: Gaussian) -> Noise:
        return other if other.covariance is not None else Gaussian(other.estimated)

    def likelihood(self, term: CurveTerm) -> Likelihood:
        plain = super().likelihood(term)
        return plain._replace(exact=plain.exact and self.covariance.growth is None)

    def title(self, term: CurveTerm) -> str:
        return f"{super().title(term)} with correlated errors"

    def refine(self, term: T, values: Array) -> T:
        return following_the_curve(term, values)

    def without_masked_points(self, term: T) -> T:
        return on_kept_points(term)

    def objective_on(self, term: CurveTerm, data: Points, space: ParameterSpace, rough: bool) -> Objective:
        form = squares_form(term.predictor.graph(), square, False)
        unweighted = term.predictor.objective(form, data.inputs, space, rough)
        return _Whitened(unweighted, self.covariance.whitening_of(data), space)

    def is_projected(self, data: Points) -> bool:
        """Return whether each problem has errors of its own: for those in x, or for the points that its row masks."""
        return data.has_xerr or data.each_yerr is not None

    def projected(self, term: CurveTerm, values: Array, rows: Array) -> Points:
        return project_together(term, self.covariance, values, rows)

    def whitened(self, data: Points, differences: Array, rows: Array | None = None) -> Array:
        return np.asarray((self.covariance.whitening_of(data) @ differences[..., None])[..., 0])

    def pulls(self, term: CurveTerm, values: Array) -> Array:
        """Return each point's own distance from the curve. These are correlated, as the residuals are not."""
        data = self.on_the_curve(term, values)
        errors = self.errors(data) if data.each_yerr is None else data.each_yerr
        return np.asarray((data.y - term.predictor.at(data, values[None])[0]) / errors)

    def _draw_misses(self, term: CurveTerm, values: Array, count: int, rng: np.random.Generator) -> Array:
        return np.asarray(rng.standard_normal((count, term.data.size)) @ self.covariance.root.T)

    def resample(self, term: CurveTerm, values: Array, count: int, rng: np.random.Generator) -> Points:
        """Return replicas of the whitened residuals, which are exchangeable as the points are not."""
        data = term.data
        chosen = rng.integers(data.size, size=(count, data.size))
        root = self.covariance.root
        if data.has_xerr:
            root = inverse_of_root(self.covariance.whitening_of(self.on_the_curve(term, values)))
        residuals = self.residuals(term, values[None])[0] * math.sqrt(data.size / spare_points(term))
        return data.with_readings(term.means(values[None]) + residuals[chosen] @ root.T)

    def reading_variances(self, term: CurveTerm, values: Array, x: Array, y: Array) -> Array:
        raise InputError(NO_NEW_READING)


class _Whitened(Objective):
    """This is least squares in combinations of the points that are uncorrelated: in all problems, or in each."""

    newton = False

    def __init__(self, unweighted: CompiledObjective, whitening: Array, space: ParameterSpace) -> None:
        self._unweighted = unweighted
        self._whitening = whitening
        self._free = space.free
        self.precision = unweighted.precision

    def _matrices(self, theta: Array, rows: Array) -> Iterator[Array]:
        """Yield the whitened Jacobians of some problems at a time, each with its residuals as the last row."""
        for which, slope, _, jacobian in self._unweighted.points(theta, rows, whole=True):
            whitening = self._whitening if self._whitening.ndim == 2 else self._whitening[which]
            with np.errstate(all="ignore"):
                plain = np.concatenate([np.where(self._free[:, None], jacobian, 0), slope[:, None] / 2], axis=1)
                yield plain @ whitening.swapaxes(-1, -2)

    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        products = np.concatenate([matrix @ matrix.swapaxes(1, 2) for matrix in self._matrices(theta, rows)])
        return Quadratics.of(products[:, -1, -1], 2 * products[:, -1, :-1], 2 * products[:, :-1, :-1])

    def triangles(self, theta: Array, rows: Array) -> Array:
        return np.concatenate([triangle_of(matrix.swapaxes(1, 2)) for matrix in self._matrices(theta, rows)])
