"""Most noise models give each reading a distribution of its own. This module makes a whole noise model from that."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from keenfit.costs.columns import Layout, Points, Readings, of_rows
from keenfit.costs.noise.base import Noise, first_fault, number_of_points, summed_squares
from keenfit.costs.noise.gaussian.known import as_squares, misfit_of_any_scale
from keenfit.costs.term import Agreement, Family, Likelihood
from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import ONE, ZERO, Array, Node, equal, parameter, substitute, total, where
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.errors import InputError, listed
from keenfit.solve.objective import Objective
from keenfit.solve.objectives.compiled import CompiledObjective, Form, outer_products
from keenfit.solve.space import ParameterSpace

if TYPE_CHECKING:
    from keenfit.costs.modelled import AnyTerm

DENSE = 20.0  # counts, from which a point is as good as Gaussian
_WIDEST_AVERAGE = 15  # points, over which sparse counts are averaged to guess their errors
_NEARLY_GAUSSIAN = 0.1  # the excess kurtosis up to which tests that assume a Gaussian keep their rate of false alarms
_SMALLEST_ERROR = 1e-150  # its square is still a number


class Reading(NamedTuple):
    """This is one reading in a graph: what the model predicts for it, and the parameters of the noise.

    ``layout.node(Points.xerr)`` and the like give the other fields of the data.
    """

    mean: Node
    own: tuple[Node, ...]
    layout: Layout

    @property
    def y(self) -> Node:
        return self.layout.y


class Forms(NamedTuple):
    """These are a loss in the form that is compiled, and the variance of its gradient in the same form."""

    loss: Form
    scores: Form


@dataclass(frozen=True)
class Distribution(Noise):
    """Each reading scatters by itself, as its mean and perhaps some parameters of the noise say.

    A subclass supplies ``name``, ``loss``, ``variance`` and ``draw``; ``kurtosis``, unless it is nearly Gaussian; and
    ``names`` and ``starts``, if it has parameters. All else has an answer here, which it may replace by a better one.
    It is a frozen dataclass, since kernels are kept under its fields.
    """

    family = Family.COUNTS

    @abstractmethod
    def loss(self, reading: Reading) -> Node:
        """Return −2 ln of the chance of the reading. It may leave out what depends on no parameter."""

    @abstractmethod
    def variance(self, reading: Reading) -> Node:
        """Return the variance of the reading."""

    def kurtosis(self, reading: Reading) -> Node:
        """Return the excess kurtosis of the reading, by which the p-value and the findings allow for long tails."""
        return ZERO

    @abstractmethod
    def draw(self, term: AnyTerm, values: Array, count: int, rng: np.random.Generator) -> Array:
        """Return random readings with the shape (count, readings). ``at`` gives their means and the parameters."""

    # What a subclass may use

    def at(self, term: AnyTerm, values: Array) -> tuple[Array, Array]:
        """Return the mean of each reading at these values, and the values of the noise's own parameters."""
        return term.means(values[None])[0], values[len(values) - len(self.names) :]

    def reading(self, term: AnyTerm) -> Reading:
        """Return one of the term's readings in a graph."""
        count = len(term.model.names)
        own = tuple(parameter(k) for k in range(count - len(self.names), count))
        return Reading(term.predictor.mean(), own, term.data.layout)

    def moments(self, term: AnyTerm, values: Array, rows: Array | None = None) -> tuple[Array, Array]:
        """Return the mean and the standard deviation of each reading, with the shape (problems, readings)."""
        variances = term.at_data(self.variance(self.reading(term)), values, rows)
        return term.means(values, rows), np.sqrt(abs(variances))

    def is_fitted(self, free: Array | None) -> bool:
        """Return whether a parameter of the noise is among the free ones. Unless those are known, any is."""
        return bool(self.names) and (free is None or bool(free[len(free) - len(self.names) :].any()))

    # The loss

    def likelihood(self, term: AnyTerm) -> Likelihood:
        return super().likelihood(term)._replace(determinant=True)

    def title(self, term: AnyTerm) -> str:
        return f"{self.name} fit: {term.model.text} on {number_of_points(term)}"

    def acts_through_mean(self, reading: Reading) -> bool:
        """Return whether the loss depends on the parameters through the mean of its own reading alone."""
        return not reading.own

    def forms(self, term: AnyTerm) -> Forms:
        """Return the loss, with its derivatives, in the form that is compiled."""
        return _forms_of(self, self.reading(term))

    def objective(self, term: AnyTerm, space: ParameterSpace, rough: bool) -> Objective:
        loss, scores = self.forms(term)
        objective: CompiledObjective = term.predictor.objective(loss, term.data.inputs, space, rough, scores)
        return objective.with_walls(self.walls(self.reading(term))) if self.has_walls(term) else objective

    def has_walls(self, term: AnyTerm) -> bool:
        """Return whether the loss of some reading keeps falling up to where it ends, as that of a count of 0 does."""
        return self.is_counting and not term.data.y.all()

    def walls(self, reading: Reading) -> Node:
        """Return how many counts lie between the mean and the end of such a loss, and 1 for any other reading."""
        return walls_of_counts(reading.mean, reading.layout)

    def fault(self, term: AnyTerm, values: Array) -> str:
        losses = term.at_data(self.loss(self.reading(term)), values[None])[0]
        return first_fault(term, losses, "NaN, or rules out what was measured, at the point")

    # Other data

    def simulate(self, term: AnyTerm, values: Array, count: int, rng: np.random.Generator) -> Any:
        return term.data.with_readings(np.ascontiguousarray(self.draw(term, values, count, rng), np.float64))

    def resample(self, term: AnyTerm, values: Array, count: int, rng: np.random.Generator) -> Any:
        size = term.data.size
        uses = rng.multinomial(size, np.full(size, 1 / size), count)
        return term.data.made_up(count, uses=uses.astype(np.float64))

    def expect(self, term: AnyTerm, values: Array) -> AnyTerm:
        if self.names:  # readings that lie on the curve would say that there is no noise
            raise InputError(
                f"The data that a fit expects is not known if its noise has parameters, as {listed(self.names)}. Use"
                " interval()."
            )
        return term.with_data(term.data.with_readings(term.means(values[None])[0].copy()))

    # How well it fits

    @np.errstate(all="ignore")
    def residuals(self, term: AnyTerm, values: Array, rows: Array | None = None) -> Array:
        rows = np.arange(len(values)) if rows is None else rows
        means, deviations = self.moments(term, values, rows)
        misses = of_rows(term.data.y, rows) - means
        return np.where(of_rows(term.data.used, rows) & (misses != 0), misses / deviations, 0)

    def agreement(self, term: AnyTerm, values: Array, fmin: Array, free: Array | None) -> Agreement | None:
        """Return Pearson's χ². It tests nothing if the size of the noise was fitted to it."""
        chi2 = summed_squares(term, values)
        count = term.data.count
        if self.is_fitted(free):
            return Agreement(chi2, count)
        return Agreement(chi2, count, count, 2 * count + _summed_kurtosis(term, values))

    def misfit(self, term: AnyTerm, values: Array) -> Array | None:
        return misfit_of_any_scale(term, values) if self.names else None

    # The χ² of the same points

    def guessed(self, term: AnyTerm) -> AnyTerm:
        data = term.data
        means = _local_means(data) if self.is_counting else data.y
        starts = np.array([*[1.0] * (len(term.model.names) - len(self.names)), *self.starts(term)])
        errors = np.sqrt(self._variances_at(term, starts, means.ravel())).reshape(means.shape)
        return self.with_guessed_errors(term, errors)

    def with_guessed_errors(self, term: AnyTerm, errors: Array) -> AnyTerm:
        """Return the χ² with these errors. If they rest on a start, they only say how the points weigh in it."""
        if not self.names or term.data.has_xerr:
            return as_squares(term, errors)
        finite = errors[np.isfinite(errors)]
        typical = np.median(finite) if finite.size else 1.0
        return as_squares(term, errors / typical, estimated=True)

    def held(self, term: AnyTerm, values: Array) -> AnyTerm:
        _, deviations = self.moments(term, values[None])
        return as_squares(term.with_data(term.data.changed(xerr=None)), np.maximum(deviations[0], _SMALLEST_ERROR))

    def for_diagnostics(self, term: AnyTerm, values: Array) -> AnyTerm | None:
        kurtosis = self.kurtosis(self.reading(term))
        if kurtosis is not ZERO and not (term.at_data(kurtosis, values[None]) < _NEARLY_GAUSSIAN).all():
            return None
        return self.held(term, values)

    def reading_variances(self, term: AnyTerm, values: Array, x: Array, y: Array) -> Array:
        return np.maximum(self._variances_at(term, values, y), 0)

    def _variances_at(self, term: AnyTerm, values: Array, means: Array) -> Array:
        """Return the variances of readings with these means."""
        variance = self.variance(self.reading(term)._replace(mean=Points.y.node))
        return np.asarray(term.prediction.as_they_are([variance], values, Points.of(y=means).columns)[0])


@cached(MODELS)
def walls_of_counts(mean: Node, layout: Layout) -> Node:
    """Return the mean where nothing was counted, which is its distance from a wall; and 1 elsewhere."""
    return where(layout.counted(equal(layout.y, 0)), mean, 1)


@cached(MODELS)
def _forms_of(noise: Distribution, reading: Reading) -> Forms:
    def weighted_loss(mean: Node) -> Node:
        return Readings.gain.node * reading.layout.counted(noise.loss(reading._replace(mean=mean)))

    loss = weighted_loss(reading.mean)
    scores = outer_products(loss, ONE)
    if not noise.acts_through_mean(reading):
        return Forms(Form(loss, total(loss), ONE, ZERO), scores)
    # With the loss's derivatives by the mean, the products of the model's own derivatives are made only once.
    derivatives = Derivatives(careful=True)
    slope = derivatives.of(weighted_loss(parameter(0)), 0)
    curvature = derivatives.of(slope, 0)
    at_the_mean = {parameter(0): reading.mean}
    return Forms(
        Form(reading.mean, total(loss), substitute(slope, at_the_mean), substitute(curvature, at_the_mean)), scores
    )


def _summed_kurtosis(term: AnyTerm, values: Array) -> Array:
    """Return what the tails of the readings add to the variance of Pearson's χ², in each row."""
    if term.data.partitions is not None:
        return np.asarray(np.sum(term.in_pieces(partial(_summed_kurtosis, values=values)), axis=0))
    each = term.at_data(term.noise.kurtosis(term.noise.reading(term)), values)
    return np.asarray(np.sum(each, axis=1, where=term.data.used & np.isfinite(each)))


def _local_means(data: Points) -> Array:
    """Return the counts, averaged with their neighbours where they are few. Low ones would else weigh most."""
    from scipy.ndimage import uniform_filter1d

    order = np.argsort(data.coordinates(0), kind="stable")
    counts = np.nan_to_num(abs(data.y))[..., order]
    means = counts
    width = 1
    while width < _WIDEST_AVERAGE and (means * width < DENSE).any():
        is_few = means * width < DENSE
        width = 2 * width + 1
        means = np.where(is_few, uniform_filter1d(counts, width, mode="reflect"), means)
    return np.asarray(np.maximum(means, 1 / width)[..., np.argsort(order)])
