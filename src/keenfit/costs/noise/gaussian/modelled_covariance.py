"""This noise model serves correlated points whose variances grow with the curve or with a fitted scatter."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from keenfit.costs.columns import Points, of_rows
from keenfit.costs.noise.base import T
from keenfit.costs.noise.gaussian.correlated import Correlated
from keenfit.costs.noise.gaussian.covariance import NO_NEW_READING, Covariance, following_the_curve, on_kept_points
from keenfit.costs.noise.gaussian.known import as_squares
from keenfit.costs.noise.gaussian.modelled import ModelledErrors
from keenfit.costs.term import Likelihood
from keenfit.engine.ir.graph import ONE, ZERO, Array, Node, column, total
from keenfit.engine.runtime.kernel import Inputs
from keenfit.errors import InputError
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.objective import DIFFERENCED_MODEL, EXACT, ONLY_ROW, Objective
from keenfit.solve.objectives.compiled import Form
from keenfit.solve.space import ParameterSpace

if TYPE_CHECKING:
    from keenfit.costs.modelled import AnyTerm
    from keenfit.costs.points.curve import CurveTerm

_CELLS_AT_ONCE = 1 << 21  # of the matrices of several problems
# The weighted sum in ``_Dense`` has these columns beside those of the data.
_BY_MEAN = "by mean"
_BY_VARIANCE = "by variance"


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelledCovariance(ModelledErrors):
    """Its graphs have only the variances that are added to the diagonal of the covariance."""

    covariance: Covariance = field()

    def matrices(self, added: Array, used: Any = True) -> Array:
        """Return the covariance of each problem. Where the model has no value, it is the one that was given."""
        return self.covariance.widened(np.nan_to_num(added, posinf=0), used)

    def _root_at(self, term: CurveTerm, values: Array, row: Array = ONLY_ROW) -> Array:
        """Return the root of the covariance of one problem."""
        added = term.at_data(self.graphs(term).added, values[None], row)
        return np.asarray(np.linalg.cholesky(self.matrices(added, of_rows(term.data.used, row)))[0])

    def likelihood(self, term: CurveTerm) -> Likelihood:
        plain = super().likelihood(term)
        return plain._replace(exact=plain.exact and self.covariance.growth is None)

    def objective(self, term: CurveTerm, space: ParameterSpace, rough: bool) -> Objective:
        return _Dense(term, self, space, rough)

    def refine(self, term: T, values: Array) -> T:
        return following_the_curve(term, values)

    def without_masked_points(self, term: T) -> T:
        return on_kept_points(term)

    def moments(self, term: CurveTerm, values: Array, rows: Array | None = None) -> tuple[Array, Array]:
        means, added = super().moments(term, values, rows)
        given = of_rows(self.covariance.errors(term.data), np.arange(len(values)) if rows is None else rows)
        return means, np.hypot(added, given)

    def residuals(self, term: CurveTerm, values: Array, rows: Array | None = None) -> Array:
        rows = np.arange(len(values)) if rows is None else rows
        means, _ = self.moments(term, values, rows)
        misses = (of_rows(term.data.y, rows) - means) * of_rows(term.data.used, rows)
        roots = (self._root_at(term, values[k], rows[k : k + 1]) for k in range(len(values)))
        return np.array([np.linalg.solve(root, miss) for root, miss in zip(roots, misses, strict=True)])

    def pulls(self, term: CurveTerm, values: Array) -> Array:
        """Return each point's own distance from the curve. These are correlated, as the residuals are not."""
        return np.asarray(super().residuals(term, values[None])[0])

    def _with_noise(self, term: CurveTerm, values: Array, whitened: Array) -> Array:
        """Return the readings that have these whitened residuals."""
        means, _ = self.moments(term, values[None])
        return np.asarray(means + whitened @ self._root_at(term, values).T)

    def draw(self, term: CurveTerm, values: Array, count: int, rng: np.random.Generator) -> Array:
        return self._with_noise(term, values, rng.standard_normal((count, term.data.size)))

    def resample(self, term: CurveTerm, values: Array, count: int, rng: np.random.Generator) -> Points:
        """Return replicas of the whitened residuals, which are exchangeable as the points are not."""
        whitened = rng.choice(self.residuals(term, values[None])[0], (count, term.data.size))
        return term.data.with_readings(self._with_noise(term, values, whitened))

    def expect(self, term: CurveTerm, values: Array) -> AnyTerm:
        if self.names:
            raise InputError(
                "The data that a fit with a covariance and fitted errors expects is not known. Use interval()."
            )
        return self.held(term, values).expect(values)

    def held(self, term: CurveTerm, values: Array) -> AnyTerm:
        return _with_root(term, self._root_at(term, values))

    def guessed(self, term: CurveTerm) -> AnyTerm:
        added = np.broadcast_to(self._guessed_additions(term.data), term.data.y.shape)
        return _with_root(term, np.linalg.cholesky(self.matrices(np.median(np.atleast_2d(added), axis=0))))

    def reading_variances(self, term: CurveTerm, values: Array, x: Array, y: Array) -> Array:
        raise InputError(NO_NEW_READING)


def _with_root(term: CurveTerm, root: Array) -> AnyTerm:
    """Return the χ² of the same points, with the covariance that has this root."""
    data = as_squares(term, 1.0).data.changed(xerr=None, each_yerr=term.data.each_yerr)
    return replace(term, data=data, noise=Correlated(covariance=Covariance.of(root)))


class _Dense(Objective):
    """This is rᵀ V⁻¹ r + ln det V, less the constant that makes it χ² where nothing is added to V."""

    def __init__(self, term: CurveTerm, noise: ModelledCovariance, space: ParameterSpace, rough: bool) -> None:
        self._term = term
        self._noise = noise
        self._space = space
        self._rough = rough
        self._constant = 2 * np.log(noise.covariance.root.diagonal()).sum()
        self.newton = not rough
        self.precision = DIFFERENCED_MODEL if term.model.functions else EXACT

    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        step = max(_CELLS_AT_ONCE // self._term.data.size**2, 1)
        parts = [self._of_some(theta[k : k + step], rows[k : k + step]).packed for k in range(0, len(theta), step)]
        return Quadratics(np.concatenate(parts), theta.shape[1])

    def _with_gradient(self, node: Node, inputs: Inputs, theta: Array) -> tuple[Array, Array]:
        """Return a graph at each point of each problem, and its derivatives there."""
        objective = self._term.predictor.objective(Form(node, ZERO, node, ONE), inputs, self._space, self._rough)
        _, values, _, slopes = zip(*objective.points(theta, np.arange(len(theta)), whole=True), strict=True)
        return np.concatenate(values), np.concatenate(slopes)

    def _of_weighted_sum(self, data: Points, theta: Array, by_mean: Array, by_variance: Array) -> Quadratics:
        """Return the derivatives of the sum of the means and of the added variances, with these weights."""
        graphs = self._noise.graphs(self._term)
        weighted = column(_BY_MEAN) * graphs.mean + column(_BY_VARIANCE) * graphs.added
        inputs = data.inputs.updated({_BY_MEAN: by_mean, _BY_VARIANCE: by_variance})
        form = Form(weighted, total(weighted), ONE, ZERO)
        objective = self._term.predictor.objective(form, inputs, self._space, self._rough)
        return objective.quadratics(theta, np.arange(len(theta)))

    @np.errstate(all="ignore")
    def _of_some(self, theta: Array, rows: Array) -> Quadratics:
        data = self._term.data.of_problems(rows)
        graphs = self._noise.graphs(self._term)
        means, slopes = self._with_gradient(graphs.mean, data.inputs, theta)
        added, growth = self._with_gradient(graphs.added, data.inputs, theta)
        used = np.broadcast_to(data.used, means.shape)
        matrices = self._noise.matrices(added, used)
        inverse = np.linalg.inv(matrices) * used[..., None]
        constant = self._constant
        if not used.all():
            constant = np.linalg.slogdet(self._noise.matrices(np.zeros(added.shape), used))[1]
        misses = data.y - means
        pulls = (inverse @ misses[..., None])[..., 0]
        # Times 0, the added variances make the value NaN where they are.
        value = (misses * pulls + 0 * added).sum(axis=1) + np.linalg.slogdet(matrices)[1] - constant
        # The gradient, and the curvatures of the mean and the variance themselves, are those of a weighted sum.
        by_variance = np.diagonal(inverse, axis1=1, axis2=2) - pulls * pulls
        own = self._of_weighted_sum(data, theta, -2 * pulls, by_variance)
        both = slopes + growth * pulls[:, None]
        products = 2 * both @ inverse @ both.swapaxes(1, 2) - growth @ (inverse * inverse) @ growth.swapaxes(1, 2)
        return Quadratics.of(value, own.gradient, own.hessian + products)
