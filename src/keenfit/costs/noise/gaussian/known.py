"""This noise model is plain least squares: Gaussian errors that are given, or equal and estimated from the scatter."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from keenfit.costs.columns import Points, of_rows
from keenfit.costs.noise.base import Noise, first_fault, number_of_points, summed_squares
from keenfit.costs.noise.gaussian.errors_in_x import OnProjectedPoints, project_each
from keenfit.costs.term import Agreement, Family, Likelihood
from keenfit.data.arrays import strided
from keenfit.engine.ir.graph import ONE, Array, Node, total
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.models.roles import why_no_area
from keenfit.solve.objective import ONLY_ROW, Objective
from keenfit.solve.objectives.compiled import Form
from keenfit.solve.space import ParameterSpace

if TYPE_CHECKING:
    from keenfit.costs.modelled import AnyTerm
    from keenfit.costs.points.curve import CurveTerm

Loss = Callable[[Node], tuple[Node, Node]]  # from a residual in standard deviations: the loss, and the weight it leaves

_ROUNDING = 2e-13  # of the largest reading; a thousand roundings, as a model with cancellations may have
_LEAST_READING = 1e-130  # the square of its rounding is still a number
_ROWS_FOR_ROUNDING = 2048
_POINTS_FOR_ROUNDING = 256
MOST_FOR_MISFIT = 4096  # points, which show any pattern that matters
# Without errors, a fit is bad if its median residual is this share of the readings' standard deviation.
_LARGEST_RESIDUAL = 0.4
_LARGEST_RESIDUAL_OF_FEW = 0.03  # since few points cannot show a pattern
_FEW_POINTS = 25
_EXACT_FIT = 1e-10  # the same share, below which the residuals are rounding, whose signs mean nothing
_BAD_MISFIT = 10.0  # standard deviations, beyond every threshold of the search
_WEIGHT_OF_RUNS = 1.5  # signs tell less than residuals do


def square(residual: Node) -> tuple[Node, Node]:
    """Return the loss of plain least squares, and the weight that it leaves a point."""
    return residual * residual, ONE


@cached(MODELS)
def squares_form(curve: Node, loss: Loss, errors_vary: bool) -> Form:
    """Return the loss of points about a curve, with the curvature of reweighted least squares."""
    inverse = 1 / (Points.each_yerr.node if errors_vary else Points.common_yerr.node)
    residual = (Points.y.node - curve) * inverse
    gain = Points.gain.node
    value, weight = loss(residual)
    # The factors are grouped so that what all points share is taken out of the loop.
    if errors_vary:
        slope = (-2 * gain) * (weight * residual * inverse)
        curvature = (2 * gain) * (weight * (inverse * inverse))
    else:
        slope = (-2 * gain * inverse) * (weight * residual)
        curvature = (2 * gain * inverse * inverse) * weight
    return Form(curve, gain * total(value), slope, curvature, gauss_newton=True)


@dataclass(frozen=True, eq=False)
class Gaussian(Noise):
    """Each point has an independent Gaussian error in y, and perhaps in x. Its true x is then profiled."""

    estimated: bool = False  # no errors were given, so they are taken to be equal and estimated from the scatter

    name = "Gaussian"
    family = Family.SQUARES

    @property
    def kind(self) -> object:
        return Gaussian

    @property
    def loss(self) -> Loss:
        return square

    def errors(self, data: Points) -> Any:
        """Return the standard deviation of y: a number, or an array. It is infinite where a row masks a point."""
        return data.yerr

    def for_data_of(self, other: Gaussian) -> Noise:
        return other if other.covariance is not None else replace(self, estimated=other.estimated)

    # The loss

    def likelihood(self, term: CurveTerm) -> Likelihood:
        predictor = term.predictor
        is_plain = term.data.xerr is None
        return Likelihood(
            Family.SQUARES,
            scatter=self.estimated,
            rounding=rounding_of(term.data.y) if self.estimated else 0.0,
            quadratic=is_plain,
            compiled=not predictor.prediction.model.functions,
            exact=predictor.is_exact,
            smooth=is_plain and predictor.smooth,  # with errors in x, a point may leap to another stretch of the curve
        )

    def title(self, term: CurveTerm) -> str:
        extra = " with errors in x and y" if term.data.has_xerr else ""
        return f"{self._method}: {term.model.text} on {number_of_points(term)}{extra}"

    @property
    def _method(self) -> str:
        return "Least squares"

    def objective(self, term: CurveTerm, space: ParameterSpace, rough: bool) -> Objective:
        if self.is_projected(term.data):
            return OnProjectedPoints(term, space, rough)
        return self.objective_on(term, term.data, space, rough)

    def objective_on(self, term: CurveTerm, data: Points, space: ParameterSpace, rough: bool) -> Objective:
        """Return the objective of the term's own points or of projected ones, which have errors in y alone."""
        form = squares_form(term.predictor.prediction.graph(), self.loss, data.each_yerr is not None)
        return term.predictor.objective(form, data.selection.inputs, space, rough)

    def is_projected(self, data: Points) -> bool:
        """Return whether each problem has errors of its own, as it has with errors in x."""
        return data.xerr is not None

    def projected(self, term: CurveTerm, values: Array, rows: Array) -> Points:
        """Return ordinary points for each problem, with the same χ², gradient and curvature as the term's own."""
        return project_each(term, values, rows)

    def on_the_curve(self, term: CurveTerm, values: Array) -> Points:
        """Return the points of one data set, each at its most likely true x if x has errors."""
        return self.projected(term, values[None], ONLY_ROW).rows(0) if term.data.has_xerr else term.data

    def whitened(self, data: Points, differences: Array, rows: Array | None = None) -> Array:
        """Return differences in y as independent standard deviations. ``rows`` are theirs, if the data is a batch."""
        return np.asarray(differences / (data.yerr if rows is None else of_rows(data.yerr, rows)))

    def fault(self, term: CurveTerm, values: Array) -> str:
        return fault_of_curve(term, values)

    # Other data

    def _scatter(self, term: CurveTerm, values: Array) -> Any:
        """Return the standard deviation of y: as it was given, or as the residuals at these parameters show it."""
        if not self.estimated:
            return self.errors(term.data)
        return math.sqrt(summed_squares(term, values[None])[0] / spare_points(term))

    def _draw_misses(self, term: CurveTerm, values: Array, count: int, rng: np.random.Generator) -> Array:
        return np.asarray(rng.standard_normal((count, term.data.size)) * self._scatter(term, values))

    def simulate(self, term: CurveTerm, values: Array, count: int, rng: np.random.Generator) -> Points:
        data = term.data
        truth = self.on_the_curve(term, values)
        y = term.predictor.at(truth, values[None]) + self._draw_misses(term, values, count, rng)
        if not data.has_xerr:
            return data.made_up(count, y=y)
        x = truth.x[0] + data.xerr * rng.standard_normal((count, data.size))
        return data.made_up(count, y=y, x=[x])

    def resample(self, term: CurveTerm, values: Array, count: int, rng: np.random.Generator) -> Points:
        data = term.data
        chosen = rng.integers(data.size, size=(count, data.size))
        if not term.likelihood.quadratic:
            return data.only(chosen).made_up(count)
        # A point drawn k times has k times the weight. So x stays as it is, for functions that look at all of it.
        cells = chosen + data.size * np.arange(count)[:, None]
        times = np.bincount(cells.ravel(), minlength=chosen.size).reshape(chosen.shape)
        with np.errstate(divide="ignore"):
            return data.made_up(count, each_yerr=data.yerr / np.sqrt(times))

    def expect(self, term: CurveTerm, values: Array) -> AnyTerm:
        data = term.data.with_readings(term.means(values[None])[0].copy())
        if not self.estimated:
            return term.with_data(data)
        errors = np.broadcast_to(self._scatter(term, values), data.size).copy()
        return replace(term, data=data.changed(each_yerr=errors), noise=replace(self, estimated=False))

    def is_chance_of_its_toys(self, term: CurveTerm) -> bool:
        return term.likelihood.quadratic and not self.estimated

    # How well it fits

    @np.errstate(all="ignore")
    def residuals(self, term: CurveTerm, values: Array, rows: Array | None = None) -> Array:
        data = term.data
        rows = np.arange(len(values)) if rows is None else rows
        if self.is_projected(data):
            data = self.projected(term.sample(), values, rows)
            rows = np.arange(len(values))
        return self.whitened(data, of_rows(data.y, rows) - term.predictor.at(data, values, rows), rows)

    def agreement(self, term: CurveTerm, values: Array, fmin: Array, free: Array | None) -> Agreement:
        count = term.data.count
        return Agreement(fmin, count) if self.estimated else Agreement(fmin, count, count, 2 * count)

    def misfit(self, term: CurveTerm, values: Array) -> Array | None:
        return misfit_of_any_scale(term, values) if self.estimated else None

    def reading_variances(self, term: CurveTerm, values: Array, x: Array, y: Array) -> Array:
        data = term.data
        if not self.estimated:
            return data.like_its_own(data.yerr, x) ** 2
        return np.full(len(x), data.common_yerr**2 * summed_squares(term, values[None])[0] / data.count)


def as_squares(term: CurveTerm, errors: Any, estimated: bool = False) -> CurveTerm:
    """Return plain least squares of the points that a term has in memory, with these errors in y."""
    data = term.data
    each = np.ascontiguousarray(np.where(data.used, errors, np.inf) * np.ones(data.length))
    data = data.changed(each_yerr=each, up=None, relative=None, side=None, uses=None, spread=None)
    return replace(term, data=data.selecting(data.selection._replace(partitions=None)), noise=Gaussian(estimated))


def spare_points(term: CurveTerm) -> int:
    """Return how many points a data set has beyond its parameters, but at least one."""
    return max(term.data.size - len(term.model.names), 1)


def fault_of_curve(term: CurveTerm, values: Array) -> str:
    """Return why a curve has no value at these parameters, as the end of a sentence, if it has none."""
    cause = why_no_area(term.prediction, values)
    return f": {cause}" if cause else first_fault(term, term.means(values[None])[0], "NaN or infinite at the point")


def rounding_of(y: Array) -> float:
    """Return the square of a residual that is nothing but rounding. In a batch, it is that of the smallest row."""
    sizes = abs(strided(y[:_ROWS_FOR_ROUNDING] if y.ndim == 2 else y, _POINTS_FOR_ROUNDING))
    largest = np.max(sizes, axis=-1, initial=_LEAST_READING, where=sizes < math.inf)
    return float(_ROUNDING * largest.min()) ** 2


@np.errstate(all="ignore")
def misfit_of_any_scale(term: CurveTerm, values: Array) -> Array:
    """Return a misfit that needs no errors: from residuals that follow each other, or are as large as the data."""
    if not isinstance(term.noise, Gaussian):
        sample = term.sample()
        term = as_squares(sample.with_data(sample.data.changed(xerr=None)), 1.0, estimated=True)
    is_masked = term.data.has_masked_points
    term = term.thin(MOST_FOR_MISFIT)
    data = term.data
    residuals = term.noise.residuals(term, values)
    errors = term.noise.errors(data)
    misses = abs(residuals * errors)
    if is_masked:  # such a point has 0 times infinity
        misses = np.where(np.isinf(errors), np.nan_to_num(misses).mean(axis=1, keepdims=True), misses)
    left = medians_of(misses) / _standard_deviations(data.y)
    size = data.size
    largest = _LARGEST_RESIDUAL_OF_FEW if size < _FEW_POINTS else _LARGEST_RESIDUAL
    by_runs = np.where(left > _EXACT_FIT, _like_neighbours(term, residuals) * (_WEIGHT_OF_RUNS / math.sqrt(size)), 0.0)
    return np.where(left < largest, by_runs, _BAD_MISFIT)


def medians_of(rows: Array) -> Array:
    """Return the median of each row, or NaN if the row has one. ``np.median`` takes ten times as long on few points."""
    length = rows.shape[1]
    rising = rows.copy()
    rising.sort()  # any NaN comes last
    medians = (rising[:, (length - 1) // 2] + rising[:, length // 2]) / 2
    return np.asarray(np.minimum(medians, rising[:, -1]))


def _standard_deviations(rows: Array) -> Array:
    """Return the standard deviation along the last axis, without the overhead of ``np.std``."""
    length = rows.shape[-1]
    centred = rows - np.add.reduce(rows, axis=-1, keepdims=True) / length
    return np.asarray(np.sqrt(np.add.reduce(centred * centred, axis=-1) / length))


def _like_neighbours(term: CurveTerm, residuals: Array) -> Array:
    """Return in each row how many more neighbouring residuals agree in sign than differ."""
    x = term.data.x
    keys = np.broadcast_arrays(*x) if term.model.is_complex else x[:1]  # the real parts come before the imaginary
    order = np.lexsort(keys)  # a stable sort, which takes one pass over x that is in order already
    in_order = residuals.take(order, axis=1) if order.ndim == 1 else np.take_along_axis(residuals, order, axis=1)
    signs = np.sign(in_order)
    return np.asarray(np.add.reduce(signs[:, 1:] * signs[:, :-1], axis=1))
