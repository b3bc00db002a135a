"""This noise model serves points whose errors are relative, asymmetric or partly fitted, or that are only limits."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np

from keenfit.costs.columns import Points, of_rows
from keenfit.costs.goodness import DEVIATIONS_IN_A_MEDIAN
from keenfit.costs.noise.base import first_fault, number_of_points, summed_squares
from keenfit.costs.noise.distribution import Distribution, Reading
from keenfit.costs.noise.gaussian.known import fault_of_curve
from keenfit.costs.noise.gaussian.variances import ErrorSources, Moments, loss_of, moments_of
from keenfit.costs.term import Agreement
from keenfit.engine.ir.graph import ZERO, Array, Node
from keenfit.errors import InputError, listed

if TYPE_CHECKING:
    from keenfit.costs.modelled import AnyTerm
    from keenfit.costs.panels.records import Panel
    from keenfit.costs.points.curve import CurveTerm

_FIRST_RELATIVE = 0.1  # where a relative error that is fitted begins
_ROWS_FOR_A_START = 16
_LEAST_SIZE = 1e-3  # of the median reading; a reading of 0 must not get a relative error of 0
_TINY = 1e-100  # it keeps that error above 0 if all readings are 0
_STEPS_OF_A_DRAW = 24  # of Metropolis's method, after which the first draw is forgotten
_LEAST_TRUE_SPREAD = 0.2  # of the variance of x; with less beside that of its errors, the slope is not measured
_LEAST_VARIANCE = 0.2  # of χ² for each point, however many of them are limits
_MOST_UNSEEN = 4.0  # of the variance of χ², for one limit; far on its wrong side the formula is rounding


@dataclass(frozen=True)
class ModelledErrors(Distribution):
    """The errors depend on the parameters, so the loss is the whole of −2 ln L and not a χ²."""

    sources: ErrorSources

    name = "Gaussian"

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name in (self.sources.relative, self.sources.scatter) if name)

    @property
    def fits_relative_error(self) -> bool:
        return bool(self.sources.relative)

    @property
    def in_units_of_y(self) -> tuple[str, ...]:
        return (self.sources.scatter,) if self.sources.scatter else ()

    def starts(self, term: CurveTerm) -> tuple[float, ...]:
        relative = (_FIRST_RELATIVE,) if self.sources.relative else ()
        return (*relative, _guessed_scatter(term.data)) if self.sources.scatter else relative

    def for_data_of(self, other: Self) -> Self:
        return replace(other, sources=self.sources._replace(given=other.sources.given))

    # The loss

    def graphs(self, term: CurveTerm) -> Moments:
        """Return the graphs of the mean and the variances of a reading."""
        return moments_of(self.reading(term), self.sources)

    def loss(self, reading: Reading) -> Node:
        return loss_of(reading, self.sources)

    def variance(self, reading: Reading) -> Node:
        moments = moments_of(reading, self.sources)
        return moments.given + moments.added

    def acts_through_mean(self, reading: Reading) -> bool:
        return not (reading.own or reading.layout.has(Points.xerr) or self.sources.is_complex)

    def moments(self, term: CurveTerm, values: Array, rows: Array | None = None) -> tuple[Array, Array]:
        graphs = self.graphs(term)
        variances = term.at_data(graphs.given + graphs.added, values, rows)
        return term.at_data(graphs.mean, values, rows), np.sqrt(abs(variances))

    def title(self, term: CurveTerm) -> str:
        data = term.data
        applies = {
            "asymmetric errors": data.up is not None,
            "correlated errors": self.covariance is not None,
            "errors in x": data.has_xerr,
            "errors relative to the model": data.relative is not None or bool(self.sources.relative),
            f"the scatter {self.sources.scatter}": bool(self.sources.scatter),
            _limits_in_words(data): data.side is not None,
        }
        kinds = listed(kind for kind in applies if applies[kind])
        return f"Gaussian likelihood: {term.model.text} on {number_of_points(term)} with {kinds}"

    @np.errstate(all="ignore")
    def fault(self, term: CurveTerm, values: Array) -> str:
        _, [deviations] = self.moments(term, values[None])
        no_error = "0, and so is its relative error, at the point"
        return fault_of_curve(term, values) or first_fault(term, np.log(deviations), no_error)

    # Other data

    def is_chance_of_its_toys(self, term: CurveTerm) -> bool:
        return term.data.up is None and term.data.side is None

    def draw(self, term: CurveTerm, values: Array, count: int, rng: np.random.Generator) -> Array:
        means, deviations = self.moments(term, values[None])
        shape = count, term.data.size
        if term.data.up is None:
            return np.asarray(means + deviations * rng.standard_normal(shape))
        added = term.at_data(self.graphs(term).added, values[None])
        return np.asarray(means + _skewed_misses(term.data, added, shape, rng))

    def simulate(self, term: CurveTerm, values: Array, count: int, rng: np.random.Generator) -> Points:
        """Return toys in which a point that was a limit is one again, unless its reading falls on the other side."""
        data = term.data
        y = self.draw(term, values, count, rng)
        if data.side is None:
            return data.made_up(count, y=y)
        is_limit = data.side * (data.y - y) > 0
        return data.made_up(count, y=np.where(is_limit, data.y, y), side=data.side * is_limit)

    def expect(self, term: CurveTerm, values: Array) -> AnyTerm:
        """Return the term with readings on the curve, which carry their variance in place of any noise."""
        data = term.data
        if data.side is not None:
            raise InputError("The data that a fit with limits on its points expects is not known. Use interval().")
        [means], [deviations] = self.moments(term, values[None])
        if data.up is None:
            return term.with_data(data.made_up(None, y=means.copy(), spread=deviations**2))
        errors = np.sqrt(data.yerr * data.up) * np.ones(data.size)  # at the reading itself the two errors are one
        spread = errors**2 + term.at_data(self.graphs(term).added, values[None])[0]
        return term.with_data(data.made_up(None, y=means.copy(), spread=spread, each_yerr=errors, up=None))

    # How well it fits

    def residuals(self, term: CurveTerm, values: Array, rows: Array | None = None) -> Array:
        """Return the residuals. That of a limit is 0 where the curve keeps to its side."""
        rows = np.arange(len(values)) if rows is None else rows
        residuals = super().residuals(term, values, rows)
        side = term.data.side
        return residuals if side is None else np.where(of_rows(side, rows) * residuals > 0, 0, residuals)

    def agreement(self, term: CurveTerm, values: Array, fmin: Array, free: Array | None) -> Agreement:
        data = term.data
        count = data.count
        if data.side is None:
            chi2 = summed_squares(term, values)
            unseen = np.zeros(len(values))
        else:
            chi2, unseen = _squares_with_limits(term, values)
        if self.is_fitted(free):
            return Agreement(chi2, count)
        is_skewed = data.up is not None and self.graphs(term).added is ZERO
        mean = count + _excess_by_skew(data) if is_skewed else count
        return Agreement(chi2, count, mean, np.maximum(2 * mean * mean / count - unseen, _LEAST_VARIANCE * count))

    # The χ² of the same points

    def guessed(self, term: CurveTerm) -> AnyTerm:
        data = term.data
        given = data.yerr * _upper_errors(data) if self.sources.given else 0
        errors = np.sqrt(given + self._guessed_additions(data))
        if data.side is not None:  # the truth may lie anywhere beyond a limit, but is mostly near 0 or near the others
            beyond = np.minimum(abs(data.y), np.std(data.y, axis=-1, keepdims=True))
            errors = np.where(data.side != 0, np.hypot(errors, beyond), errors)
        return self.with_guessed_errors(term, errors)

    def _guessed_additions(self, data: Points) -> Array:
        """Return the variances that are added to the given ones, with the readings in place of the curve."""
        y = np.nan_to_num(data.y)
        sizes = np.tile(np.hypot(*np.split(y, 2, axis=-1)), 2) if self.sources.is_complex else y
        sizes = np.hypot(sizes, _LEAST_SIZE * np.median(abs(sizes), axis=-1, keepdims=True) + _TINY)
        relative = _FIRST_RELATIVE if self.sources.relative else data.relative
        scatter = _guessed_scatter(data) if self.sources.scatter else 0
        return np.asarray((sizes * (0 if relative is None else relative)) ** 2 + scatter**2)

    def held(self, term: CurveTerm, values: Array) -> AnyTerm:
        """Return the χ² with the errors at these parameters. A limit says nothing where the curve keeps to its side."""
        squares = super().held(term, values)
        data = term.data
        if data.side is None:
            return squares
        [means], _ = self.moments(term, values[None])
        return squares.with_data(squares.data.changed(y=np.where(data.side * (data.y - means) > 0, means, data.y)))

    def shown(self, term: CurveTerm, panel: Panel) -> Panel:
        data = term.data
        bars = panel.data.ybars
        has_only_scatter_added = self.sources.given and self.sources.scatter and data.relative is None
        if data.up is not None or has_only_scatter_added:
            bars = np.array([np.broadcast_to(errors, data.size) for errors in (data.yerr, _upper_errors(data))])
        across = np.broadcast_to(data.xerr, (2, data.size)) if data.has_xerr else None
        return replace(panel, data=panel.data._replace(y=data.y, ybars=bars, xbars=across, sides=data.side))

    def reading_variances(self, term: CurveTerm, values: Array, x: Array, y: Array) -> Array:
        data = term.data
        own = {"each_yerr": data.yerr, "up": data.up, "relative": data.relative}
        new = Points.of(
            y=y, **{name: data.like_its_own(errors, x) for name, errors in own.items() if errors is not None}
        )
        variance = self.variance(Reading(Points.y.node, self.reading(term).own, new.layout))
        return np.asarray(term.prediction.as_they_are([variance], values, new.columns)[0])


def with_spread_of_x(data: Points) -> Points:
    """Return points with errors in x, with the mean and the variance of its true values."""
    data.require_memory("With relative, fitted or asymmetric errors, or limits, xerr")
    x, xerr, used = np.broadcast_arrays(data.x[0], data.xerr, data.used)
    count = used.sum(axis=-1)
    with np.errstate(all="ignore"):
        mean = np.sum(x * used, axis=-1) / count
        of_errors = np.sum(xerr * xerr * used, axis=-1) / count
        whole = np.sum((x - mean[..., None]) ** 2 * used, axis=-1) / np.maximum(count - 1, 1)
    if (whole - of_errors <= _LEAST_TRUE_SPREAD * whole).any():
        raise InputError("xerr is about as large as the spread of x, so the data says nothing of a curve along it.")
    if np.ndim(mean):
        return data.changed(x_mean=mean, x_variance=whole - of_errors)
    return data.changed(x_mean=float(mean), x_variance=float(whole - of_errors))


def _upper_errors(data: Points) -> Array:
    return np.asarray(data.yerr if data.up is None else data.up)


def _limits_in_words(data: Points) -> str:
    count = 0 if data.side is None or data.batch is not None else int(np.count_nonzero(data.side))
    if not count:
        return "limits"
    return "1 limit" if count == 1 else f"{count} limits"


def _guessed_scatter(data: Points) -> float:
    """Return a start for a scatter, from how far the points lie from their neighbours. Too large a one does no harm."""
    x, y = np.broadcast_arrays(*(np.atleast_2d(own)[:_ROWS_FOR_A_START] for own in (data.x[0], data.y)))
    if not y.size:
        return 1.0
    y = np.take_along_axis(y, np.argsort(x, kind="stable"), axis=1)
    bends = abs(np.diff(y, 2) if y.shape[1] > 2 else y)
    bends = bends[np.isfinite(bends) & (bends > 0)]
    return DEVIATIONS_IN_A_MEDIAN * float(np.median(bends)) / 2 if bends.size else 1.0


def _skewed_misses(data: Points, added: Array, shape: tuple[int, int], rng: np.random.Generator) -> Array:
    """Return readings less their means, drawn from the likelihood that asymmetric errors give them."""
    variance = data.up * data.yerr + added
    skew = (data.up - data.yerr) * data.up * data.yerr / variance

    def proposed() -> tuple[Array, Array]:
        """Return misses whose pulls are Gaussian, and how fast each grows with its pull."""
        pulls = rng.standard_normal(shape)
        middle = np.sqrt((pulls * skew / 2) ** 2 + variance)
        errors = pulls * skew / 2 + middle
        return -pulls * errors, errors**2 / middle

    misses, weights = proposed()
    for _ in range(_STEPS_OF_A_DRAW):
        others, other_weights = proposed()
        is_taken = rng.random(shape) * weights < other_weights
        misses = np.where(is_taken, others, misses)
        weights = np.where(is_taken, other_weights, weights)
    return misses


@np.errstate(all="ignore")
def _excess_by_skew(data: Points) -> Array:
    """Return what skewed likelihoods add to the mean of χ², as those of small counts do."""
    each = np.nan_to_num((data.up - data.yerr) ** 2 / (data.up * data.yerr)) * np.ones(data.length)
    return np.asarray(np.minimum(each, 1).sum(axis=-1) / 2 * data.size / data.length)


@np.errstate(all="ignore")
def _squares_with_limits(term: CurveTerm, values: Array) -> tuple[Array, Array]:
    """Return χ², in which a limit counts what its reading would on average; and the variance that this takes away."""
    from scipy.special import log_ndtr

    data = term.data
    if data.partitions is not None:
        chi2, unseen = np.sum(term.in_pieces(partial(_squares_with_limits, values=values)), axis=0)
        return chi2, unseen
    assert data.side is not None
    means, deviations = term.noise.moments(term, values)
    z = (data.y - means) / deviations * np.where(data.side < 0, -1, 1)
    # These are the second and the fourth moment of a Gaussian that is cut off at z.
    hazard = np.exp(-z * z / 2 - log_ndtr(z)) / math.sqrt(2 * math.pi)
    second = 1 - z * hazard
    fourth = 3 - (z**3 + 3 * z) * hazard
    is_limit = data.side != 0
    squares = np.where(is_limit, second, z * z)
    unseen = np.where(is_limit, np.clip(fourth - second**2, 0, _MOST_UNSEEN), 0)
    return np.sum(squares, axis=1, where=data.used), np.sum(unseen, axis=1, where=data.used)
