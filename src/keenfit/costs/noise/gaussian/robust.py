"""A robust loss takes weight from the points that lie beyond one standard deviation."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from keenfit.costs.columns import Points
from keenfit.costs.goodness import DEVIATIONS_IN_A_MEDIAN
from keenfit.costs.noise.base import T, summed_squares
from keenfit.costs.noise.gaussian.known import Gaussian, Loss, misfit_of_any_scale, rounding_of
from keenfit.costs.term import Agreement, Likelihood
from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import Array, parameter, where
from keenfit.engine.math.functions import log1p, sqrt
from keenfit.engine.targets import twin

if TYPE_CHECKING:
    from keenfit.costs.points.curve import CurveTerm

LOSSES: dict[str, Loss] = {
    "soft_l1": lambda r: (2 * (r * r) / (sqrt(1 + r * r) + 1), 1 / sqrt(1 + r * r)),
    "huber": lambda r: (where(abs(r) < 1, r * r, 2 * abs(r) - 1), where(abs(r) < 1, 1, 1 / abs(r))),
    "cauchy": lambda r: (log1p(r * r), 1 / (1 + r * r)),
}
_SCALE_TOLERANCE = 1e-3  # relative; a smaller change of the scale is not worth another fit
_LEAST_STIFFNESS = 0.1  # with many outliers the true curvature can come out near 0, or below
_GAUSSIAN_RESIDUALS = -8.0, 8.0, 16000  # the ends and the number of the nodes of an average over a Gaussian


class Influence(NamedTuple):
    """For each residual, these are the weight that a loss leaves it, its pull on the fit, and the slope of that."""

    weight: Array
    pull: Array
    slope: Array


@dataclass(frozen=True, eq=False)
class Robust(Gaussian):
    """The solver sees the curvature of reweighted least squares, which ``robust_factors`` relates to the truth.

    Without errors the loss needs a scale. That is taken from the fit itself, and kept as the data's common error.
    """

    loss_name: str = "cauchy"

    @property
    def loss(self) -> Loss:
        return LOSSES[self.loss_name]

    @property
    def _method(self) -> str:
        return f"Least squares with {self.loss_name} loss"

    def likelihood(self, term: CurveTerm) -> Likelihood:
        plain = super().likelihood(term)
        return plain._replace(robust=True, quadratic=False, exact=plain.exact and not self.estimated)

    def refine(self, term: T, values: Array) -> T:
        """Return the term with the scale that the median residual gives, which the outliers do not move."""
        data: Points = term.data
        if not self.estimated or data.batch is not None:
            return term
        residuals = self.residuals(term, values[None])[0, np.broadcast_to(data.used, data.length)]
        spare = max(data.count - len(term.model.names), 1) / data.count
        change = DEVIATIONS_IN_A_MEDIAN * float(np.median(abs(residuals))) / math.sqrt(spare)
        scale = max(change * data.common_yerr, math.sqrt(rounding_of(data.y)))
        if not math.isfinite(scale) or abs(scale / data.common_yerr - 1) < _SCALE_TOLERANCE:
            return term
        return term.with_data(with_scale(data, scale))

    def _scatter(self, term: CurveTerm, values: Array) -> Any:
        return term.data.yerr

    def agreement(self, term: CurveTerm, values: Array, fmin: Array, free: Array | None) -> Agreement:
        unit = term.data.common_yerr if self.estimated else 1
        return Agreement(summed_squares(term, values) * unit**2, term.data.count)

    def misfit(self, term: CurveTerm, values: Array) -> Array:
        return misfit_of_any_scale(term, values)

    def reading_variances(self, term: CurveTerm, values: Array, x: Array, y: Array) -> Array:
        if self.estimated:
            return np.full(len(x), term.data.common_yerr**2)
        return super().reading_variances(term, values, x, y)

    def influence(self, residuals: Array) -> Influence:
        """Return how the loss treats residuals of these sizes."""
        return _influence(self.loss_name, residuals)

    def robust_factors(
        self, term: CurveTerm, values: Array, rows: Array, count: Array, fitted: Array
    ) -> tuple[Array, Array]:
        """Return the factors of Huber's variance of an M-estimator (Robust Statistics, 1981, section 7.6)."""
        residuals = self.residuals(term.sample(), values, rows)
        weight, pull, slope = self.influence(residuals)
        masked = residuals.shape[1] - count  # these have a residual of 0, and so a weight and a slope of 1

        def mean(table: Array) -> Array:
            return np.asarray((table.sum(axis=1) - masked) / count)

        typical = np.maximum(mean(slope), _LEAST_STIFFNESS * mean(weight))
        correction = 1 + fitted / count * (mean(slope**2) - mean(slope) ** 2) / typical**2
        stiffness = typical / mean(weight)
        spread = correction**2 * (pull**2).sum(axis=1) / np.maximum(count - fitted, 1) / mean(weight)
        if not self.estimated:  # given errors are absolute: residuals that happen to be small do not shrink them
            spread = np.maximum(spread, _gaussian_factor(self.loss_name) * stiffness**2)
        return stiffness, spread


def with_scale(data: Points, scale: float) -> Points:
    """Return points without errors of their own, with this scale for a robust loss."""
    each = None if data.each_yerr is None else np.where(data.used, scale, np.inf)
    return data.changed(each_yerr=each, common_yerr=scale)


def _influence(name: str, residuals: Array) -> Influence:
    residual = parameter(0)
    _, weight = LOSSES[name](residual)
    pull = weight * residual
    tables = twin.evaluate([weight, pull, Derivatives(careful=True).of(pull, 0)], [residuals.ravel()])
    return Influence(*(table.reshape(residuals.shape) for table in tables))


@cache
def _gaussian_factor(name: str) -> float:
    """Return the variance that a loss gives an estimate from Gaussian data, over that of reweighted least squares."""
    residuals = np.linspace(*_GAUSSIAN_RESIDUALS)
    weight, pull, slope = _influence(name, residuals)
    density = np.exp(-(residuals**2) / 2)
    mean_weight, mean_square, mean_slope = np.average([weight, pull**2, slope], axis=1, weights=density)
    return float(mean_weight * mean_square / mean_slope**2)
