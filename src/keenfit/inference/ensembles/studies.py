"""A study is many fits: of many data sets, of replicas of one, or of toys drawn from a model."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from keenfit.costs import simulation
from keenfit.costs.cost import Cost
from keenfit.costs.fidelity import check_at_extremes
from keenfit.costs.simulation import Resample
from keenfit.data.cubes import Cube
from keenfit.data.sizes import FITS, count_of
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.errors import CHANGED, InputError, suggest
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.ensembles.batches import chunks, rows_in, run_chunks, run_rows, seeds_of, spans_of
from keenfit.inference.ensembles.outcomes import Outcomes, States, numbers_kept, record
from keenfit.minima.request import Searching
from keenfit.minima.row_request import RowSpaces
from keenfit.minima.solution import Solution
from keenfit.search.strategy import pilot, solve_each, solve_rows, with_phases_wrapped
from keenfit.solve.estimate import Estimate
from keenfit.solve.objective import ONLY_ROW
from keenfit.solve.space import ParameterSpace

_SAME_VALUE = 0.05  # in χ²; a run's last step is taken without looking, so its fmin is a forecast
_ROUNDING = 1e-9  # of a cost's value, whose terms a batch may add up in another order


class Rows(NamedTuple):
    """These turn a row into a fit again. ``batch(j)`` has the data of chunk j, which for toys is drawn anew."""

    cost: Cost
    batch: Callable[[int], Cost]
    spans: Sequence[tuple[int, int]]
    space: ParameterSpace
    given: Array
    states: States
    resampled: bool = False
    each: RowSpaces | None = None  # if they differ in their starts or limits

    def fit(self, k: int) -> Fit:
        """Return the fit of row k, or refuse if its data or its functions have changed since."""
        j = bisect.bisect_right(self.spans, (k, np.inf)) - 1
        first_row, _ = self.spans[j]
        space, given = self.each.of(k) if self.each else (self.space, self.given)
        solution = self.states.solution(k, self.batch(j), k - first_row, space)
        # To check the whole batch for each row would take quadratic time.
        if solution.converged and not _has_same_value(solution):
            self.cost.verify()
            if not solution.cost.likelihood.compiled:
                raise InputError(f"The result of row {k} cannot be given. {CHANGED}")
        return Fit.of(solution, given, self.resampled)


def _has_same_value(solution: Solution) -> bool:
    """Return whether the cost still has the value at this minimum that it had in the fit."""
    [now] = solution.cost.objective(solution.space).values(solution.theta[None].copy(), ONLY_ROW)
    unit = max(solution.unit, *(term.likelihood.rounding for term in solution.cost.terms))
    return bool(abs(now - solution.fmin) < _SAME_VALUE * unit + _ROUNDING * abs(solution.fmin))


@dataclass(frozen=True)
class Study:
    """``origin`` is the fit that toys were drawn from or that a bootstrap resamples.

    ``counted`` says which errors that fit's own covariance already holds: those of the "data", or of "both".
    """

    kind: Literal["fits", "bootstrap", "toys"]
    title: str
    names: tuple[str, ...]
    outcomes: Outcomes
    rows: Rows | None  # they hold the data and the user's functions, so a pickled study does without
    origin: Estimate | None = None
    resample: Resample = "data"
    counted: Resample = "data"
    templates_exact: bool = False  # their error is then in neither the fit's errors nor the data's
    blind_names: Collection[str] = ()  # the parameters whose values have been shifted
    cube: Cube | None = None  # the leading axes of the data

    @property
    def errors(self) -> Array:
        return self.outcomes.errors

    @property
    def covariance(self) -> Array:
        if not self.outcomes.covariance.size:
            raise InputError(
                f"With {len(self.names):,} parameters the fits keep no matrices. Take one from fits[k].covariance."
            )
        return self.outcomes.covariance

    @lazy
    def spread(self) -> Array:
        """The covariance of the values across the valid fits."""
        values = self.outcomes.values[self.outcomes.valid]
        if len(values) < 2:
            return np.full((len(self.names), len(self.names)), np.nan)
        with np.errstate(all="ignore"):
            shifts = (values - values[0]).T.copy()  # so that a fixed parameter's spread is exactly 0
            shifts -= shifts.mean(axis=1, keepdims=True)
            return np.asarray(shifts @ shifts.T / (len(values) - 1))

    @lazy
    def total_covariance(self) -> Array | None:
        """The covariance of a bootstrap that has the data's and the templates' part, each counted once."""
        if self.kind != "bootstrap" or self.origin is None:
            return None
        if self.resample == "templates":
            return self.origin.covariance + self.spread if self.counted == "data" else self.origin.covariance
        return self.origin.covariance if self.resample == "data" and self.counted == "both" else self.spread

    @lazy
    def pulls(self) -> Array | None:
        """The distance of each toy's values from the truth, in its own errors."""
        if self.kind != "toys" or self.origin is None:
            return None
        with np.errstate(all="ignore"):
            return np.asarray((self.outcomes.values - self.origin.values) / self.errors)

    @property
    def bias(self) -> Array:
        """The mean distance of each parameter from its value in the origin."""
        assert self.origin is not None
        return self._mean(self.outcomes.values - self.origin.values)

    @property
    def coverage(self) -> Array:
        """The share of the fits that have the origin's value within one error, for each parameter."""
        assert self.origin is not None
        is_covered = abs(self.outcomes.values - self.origin.values) <= self.errors
        return np.where(np.isnan(self.origin.values), np.nan, self._mean(is_covered))

    def _mean(self, table: Array) -> Array:
        """Return the mean of each column across the valid fits."""
        if not self.outcomes.valid.any():
            return np.full(len(self.names), np.nan)
        return np.asarray(table[self.outcomes.valid].mean(axis=0))


def split(arrays: list[Array]) -> tuple[Outcomes, States]:
    """Return the outcomes and the states that the arrays from ``record`` hold."""
    return Outcomes(*arrays[: len(Outcomes._fields)]), States(*arrays[len(Outcomes._fields) :])


def _fit_chunk(cost: Cost, space: ParameterSpace, given: Array, search: Searching, start: Array) -> tuple[Array, ...]:
    return record(with_phases_wrapped(solve_rows(cost, space, given, search, start)), given)


def _fit_each(cost: Cost, each: RowSpaces, search: Searching, start: Array) -> tuple[Array, ...]:
    return record(with_phases_wrapped(solve_each(cost, each, search, start)), each.given)


def fit_rows(cost: Cost, each: RowSpaces, search: Searching, executor: Any) -> Study:
    """Return the fits of all the rows of a cost. A pilot fit gives them a common start."""
    is_bad = cost.extent.bad_rows
    are_alike = each.are_alike
    first_usable = 0 if is_bad is None else int(np.argmin(is_bad))
    space, given = each.of(first_usable)
    cost, space, start = pilot(cost, space, given, search)
    count = cost.extent.batch or 1

    def arguments(some: slice | Array) -> tuple[Any, ...]:
        if are_alike:
            return cost.rows(some), space, given, search, start
        return cost.rows(some), each.rows(some), search, start

    job: Any = _fit_chunk if are_alike else _fit_each
    outcomes, states = split(run_rows(job, cost, count, arguments, "Fits", executor))
    rows = Rows(
        cost,
        lambda k: cost.rows(slice(k, k + 1)),
        spans_of(count, 1),
        space,
        given,
        states,
        each=None if are_alike else each,
    )
    return Study("fits", cost.title(), cost.names, outcomes, rows, cube=cost.cube)


def check_rows(cost: Cost, study: Study) -> Cost:
    """Return the same cost if its functions are what was fitted in the valid rows, or else one to fit in its place."""
    valid = np.flatnonzero(study.outcomes.valid)
    return check_at_extremes(cost, study.outcomes.values[valid], lambda k: study.errors[valid[k]].copy(), valid)


def _draw(cost: Cost, values: Array, resample: Resample | None, count: int, seed: np.random.SeedSequence) -> Cost:
    """Return a batch of so many replicas; or of toys at these values, if there is nothing to ``resample``."""
    rng = np.random.default_rng(seed)
    if resample is None:
        return simulation.simulate(cost, values, count, rng)
    return simulation.resample(cost, values, count, rng, resample)


def _replica_chunk(
    draw: Callable[[], Cost], space: ParameterSpace, values: Array, resampled: bool, searches: bool
) -> tuple[Array, ...]:
    """Draw one chunk of toys or replicas, and fit them from the values of their origin."""
    search: Searching = "auto" if searches else False
    return record(solve_rows(draw(), space, values, search, values, resampled), values, resampled)


def _count_of_fits(count: Any, fit: Fit) -> int:
    return count_of("The number of fits", count, FITS, 1, numbers_kept(len(fit.cost.names)))


def _replicas(fit: Fit, count: Any, rng: Any, resample: Resample | None, executor: Any) -> Study:
    """Return the fits of so many replicas; or of toys, if there is nothing to ``resample``."""
    cost = fit.cost
    spans = chunks(cost, _count_of_fits(count, fit))
    resampled = resample is not None
    seeds = seeds_of(rng, len(spans))

    def draw(j: int) -> Callable[[], Cost]:
        return partial(_draw, cost, fit.values, resample, rows_in(spans[j]), seeds[j])

    def arguments(j: int) -> tuple[Any, ...]:
        return draw(j), fit.space, fit.values, resampled, fit.searches

    label = "Replicas" if resampled else "Toys"
    outcomes, states = split(run_chunks(_replica_chunk, spans, arguments, label, executor, cost.likelihood.compiled))
    rows = Rows(cost, lambda j: draw(j)(), spans, fit.space, fit.values, states, resampled)
    return Study("bootstrap" if resampled else "toys", cost.title(), cost.names, outcomes, rows, fit.estimate)


def toys(fit: Fit, count: Any, rng: Any, executor: Any, values: Any = None, other: Any = None) -> Study:
    """Return the fits of toys from the fitted model, or at other ``values``; by this cost, or by the ``other``."""
    if values is None and other is None:
        return _replicas(fit, count, rng, None, executor)
    from keenfit.inference.ensembles.injections import injected_toys

    return injected_toys(fit, _count_of_fits(count, fit), rng, executor, values, other)


def bootstrap(fit: Fit, count: Any, resample: Resample, rng: Any, executor: Any) -> Study:
    """Return the fits of so many replicas of the data, of the templates or of both."""
    choices = "data", "templates", "both"
    if resample not in choices:
        raise InputError(f"resample cannot be {resample!r}. {suggest(resample, choices)}")
    are_exact = {term.templates_are_exact for term, _ in fit.cost.templates}
    if resample != "data" and not are_exact:
        raise InputError(f"resample={resample!r} needs a template fit; this one has only data.")
    if resample == "templates" and len(are_exact) > 1:
        raise InputError(
            "Some of these templates are taken as exact and some are not, so their error would count twice. Use"
            " resample='both'."
        )
    study = _replicas(fit, count, rng, resample, executor)
    counted: Resample = "data" if all(are_exact) else "both"
    return replace(study, resample=resample, counted=counted, templates_exact=any(are_exact))
