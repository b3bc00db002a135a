"""Many fits: of many data sets, of replicas of one, and of toys drawn from a model."""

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
from keenfit.inference.ensembles.batches import chunks, run_chunks, run_rows, seeds_of, spans_of
from keenfit.inference.ensembles.outcomes import Outcomes, States, numbers_kept, record
from keenfit.minima.request import Searching
from keenfit.minima.row_request import RowSpaces
from keenfit.search.strategy import pilot, solve_each, solve_rows, with_phases_wrapped
from keenfit.solve.estimate import Estimate
from keenfit.solve.objective import ONLY_ROW
from keenfit.solve.space import ParameterSpace

_SAME_VALUE = 0.05  # in χ²; a run's last step is taken without looking, so its fmin is a forecast


class Rows(NamedTuple):
    """What turns a row into a fit again. ``batch(j)`` has the data of chunk j, which for toys is drawn anew."""

    cost: Cost
    batch: Callable[[int], Cost]
    spans: Sequence[tuple[int, int]]
    space: ParameterSpace
    given: Array
    states: States
    resampled: bool = False
    each: RowSpaces | None = None  # if they differ in their starts or limits

    def fit(self, k: int) -> Fit:
        j = bisect.bisect_right(self.spans, (k, np.inf)) - 1
        space, given = self.each.of(k) if self.each else (self.space, self.given)
        one = self.states.solution(k, self.batch(j), k - self.spans[j][0], space)
        # To check the whole batch for each row would take quadratic time.
        if one.converged:
            [now] = one.cost.objective(one.space).values(one.theta[None].copy(), ONLY_ROW)
            unit = max(one.unit, *(term.likelihood.rounding for term in one.cost.terms))
            if not abs(now - one.fmin) < _SAME_VALUE * unit + 1e-9 * abs(one.fmin):
                self.cost.verify()
                if not one.cost.likelihood.compiled:
                    raise InputError(f"The result of row {k} cannot be given. {CHANGED}")
        return Fit.of(one, given, self.resampled)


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
        values, size = self.outcomes.values[self.outcomes.valid], len(self.names)
        if len(values) < 2:
            return np.full((size, size), np.nan)
        with np.errstate(all="ignore"):
            shifts = (values - values[0]).T.copy()  # so that a fixed parameter's spread is exactly 0
            shifts -= shifts.mean(axis=1, keepdims=True)
            return np.asarray(shifts @ shifts.T / (len(values) - 1))

    @lazy
    def total_covariance(self) -> Array | None:
        """The data's and the templates' part, each counted once."""
        if self.kind != "bootstrap" or self.origin is None:
            return None
        if self.resample == "templates":
            return self.origin.covariance + self.spread if self.counted == "data" else self.origin.covariance
        return self.origin.covariance if self.resample == "data" and self.counted == "both" else self.spread

    @lazy
    def pulls(self) -> Array | None:
        if self.kind != "toys" or self.origin is None:
            return None
        with np.errstate(all="ignore"):
            return np.asarray((self.outcomes.values - self.origin.values) / self.errors)

    @property
    def bias(self) -> Array:
        assert self.origin is not None
        return self._mean(self.outcomes.values - self.origin.values)

    @property
    def coverage(self) -> Array:
        assert self.origin is not None
        is_covered = abs(self.outcomes.values - self.origin.values) <= self.errors
        return np.where(np.isnan(self.origin.values), np.nan, self._mean(is_covered))

    def _mean(self, table: Array) -> Array:
        return np.asarray(
            table[self.outcomes.valid].mean(axis=0) if self.outcomes.valid.any() else np.full(len(self.names), np.nan)
        )


def split(arrays: list[Array]) -> tuple[Outcomes, States]:
    return Outcomes(*arrays[: len(Outcomes._fields)]), States(*arrays[len(Outcomes._fields) :])


def _fit_chunk(cost: Cost, space: ParameterSpace, given: Array, search: Searching, start: Array) -> tuple[Array, ...]:
    return record(with_phases_wrapped(solve_rows(cost, space, given, search, start)), given)


def _fit_each(cost: Cost, each: RowSpaces, search: Searching, start: Array) -> tuple[Array, ...]:
    return record(with_phases_wrapped(solve_each(cost, each, search, start)), each.given)


def fit_rows(cost: Cost, each: RowSpaces, search: Searching, executor: Any) -> Study:
    bad, are_alike = cost.extent.bad_rows, each.are_alike
    space, given = each.of(0 if bad is None else int(np.argmin(bad)))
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
    rng = np.random.default_rng(seed)
    if resample is None:
        return simulation.simulate(cost, values, count, rng)
    return simulation.resample(cost, values, count, rng, resample)


def _replica_chunk(
    draw: Callable[[], Cost], space: ParameterSpace, values: Array, resampled: bool, searches: bool
) -> tuple[Array, ...]:
    return record(solve_rows(draw(), space, values, searches and "auto", values, resampled), values, resampled)


def _count_of_fits(count: Any, fit: Fit) -> int:
    return count_of("The number of fits", count, FITS, 1, numbers_kept(len(fit.cost.names)))


def _replicas(fit: Fit, count: Any, rng: Any, resample: Resample | None, executor: Any) -> Study:
    cost = fit.cost
    spans = chunks(cost, _count_of_fits(count, fit))
    resampled = resample is not None
    seeds, label = seeds_of(rng, len(spans)), "Replicas" if resampled else "Toys"

    def draw(j: int) -> Callable[[], Cost]:
        return partial(_draw, cost, fit.values, resample, spans[j][1] - spans[j][0], seeds[j])

    arguments = lambda j: (draw(j), fit.space, fit.values, resampled, fit.searches)  # noqa: E731
    outcomes, states = split(run_chunks(_replica_chunk, spans, arguments, label, executor, cost.likelihood.compiled))
    rows = Rows(cost, lambda j: draw(j)(), spans, fit.space, fit.values, states, resampled)
    return Study("bootstrap" if resampled else "toys", cost.title(), cost.names, outcomes, rows, fit.estimate)


def toys(fit: Fit, count: Any, rng: Any, executor: Any, values: Any = None, other: Any = None) -> Study:
    if values is None and other is None:
        return _replicas(fit, count, rng, None, executor)
    from keenfit.inference.ensembles.injections import injected_toys

    return injected_toys(fit, _count_of_fits(count, fit), rng, executor, values, other)


def bootstrap(fit: Fit, count: Any, resample: Resample, rng: Any, executor: Any) -> Study:
    if resample not in (choices := ("data", "templates", "both")):
        raise InputError(f"resample cannot be {resample!r}. {suggest(resample, choices)}")
    exact = {term.templates_are_exact for term, _ in fit.cost.templates}
    if resample != "data" and not exact:
        raise InputError(f"resample={resample!r} needs a template fit; this one has only data.")
    if resample == "templates" and len(exact) > 1:
        raise InputError(
            "Some of these templates are taken as exact and some are not, so their error would count twice. Use"
            " resample='both'."
        )
    study = _replicas(fit, count, rng, resample, executor)
    return replace(
        study, resample=resample, counted="both" if False in exact else "data", templates_exact=True in exact
    )
