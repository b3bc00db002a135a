"""Many fits: of many data sets, of replicas of one, and of toys drawn from a model."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from keenfit.costs.base import Cost, Resample
from keenfit.costs.templates.term import Templates
from keenfit.data.arrays import count_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, suggest
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.ensembles.batches import chunks, run_chunks, seeds_of
from keenfit.inference.uncertainty.variances import (
    bootstrap_covariance,
    needs_correction,
    roots_of,
    sandwich,
    scatter_factor,
    spare_points,
    template_totals,
    without_totals,
)
from keenfit.objective.base import ParameterSpace
from keenfit.objective.estimate import Estimate
from keenfit.solve.search.rows import Rows, rescue, searched_starts, solved_rows, tidy_rows
from keenfit.solve.strategy import Searching, best_solution, guess_start, is_convex

_MOST_CHECKED = 16


class Outcomes(NamedTuple):
    """One entry for each fit, NaN where it failed."""

    values: Array
    covariance: Array
    chi2: Array
    fmin: Array
    valid: Array


@dataclass(frozen=True)
class Study:
    """``origin`` is the fit that toys were drawn from or that a bootstrap resamples.

    ``counted`` says which errors that fit's own covariance already holds: those of the "data", or of "both".
    """

    kind: Literal["fits", "bootstrap", "toys"]
    title: str
    names: tuple[str, ...]
    outcomes: Outcomes
    origin: Estimate | None = None
    resample: Resample = "data"
    counted: Resample = "data"
    templates_exact: bool = False  # their error is then in neither the fit's errors nor the data's

    @cached_property
    def errors(self) -> Array:
        return np.asarray(np.sqrt(np.diagonal(self.outcomes.covariance, axis1=1, axis2=2)))

    @cached_property
    def spread(self) -> Array:
        values, size = self.outcomes.values[self.outcomes.valid], len(self.names)
        if len(values) < 2:
            return np.full((size, size), np.nan)
        with np.errstate(all="ignore"):
            shifts = (values - values[0]).T.copy()  # so that a fixed parameter's spread is exactly 0
            shifts -= shifts.mean(axis=1, keepdims=True)
            return np.asarray(shifts @ shifts.T / (len(values) - 1))

    @cached_property
    def total_covariance(self) -> Array | None:
        """The data's and the templates' part, each counted once."""
        if self.kind != "bootstrap" or self.origin is None:
            return None
        if self.resample == "templates":
            return self.origin.covariance + self.spread if self.counted == "data" else self.origin.covariance
        return self.origin.covariance if self.resample == "data" and self.counted == "both" else self.spread

    @cached_property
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
        return self._mean(abs(self.outcomes.values - self.origin.values) <= self.errors)

    def _mean(self, table: Array) -> Array:
        return np.asarray(
            table[self.outcomes.valid].mean(axis=0) if self.outcomes.valid.any() else np.full(len(self.names), np.nan)
        )


def _finished(cost: Cost, space: ParameterSpace, given: Array, found: Rows, own_bootstrap: bool = True) -> Outcomes:
    """From the solver's minima to the user's values and covariances."""
    rows, covariance, valid = np.arange(len(found.fmin)), found.covariance, found.valid.copy()
    values = np.where(space.free, space.flipped(found.theta), given)
    with np.errstate(all="ignore"):
        resampled = cost.needs_bootstrap(values) & valid & own_bootstrap
        plain = np.flatnonzero(valid & ~resampled)
        if cost.robust_scale:
            for k in plain.tolist():
                fit = Fit(best_solution(cost.row(k), space, values[k], False)[0], values[k])
                covariance[k], valid[k] = fit.root @ fit.root.T, fit.valid
        elif needs_correction(cost) and plain.size:
            better = sandwich(cost, space, found.theta[plain], plain, roots_of(covariance[plain]))
            covariance[plain], valid[plain] = better.root @ better.root.swapaxes(1, 2), better.sound
        elif (spare := spare_points(cost, space)) is not None:
            covariance *= scatter_factor(spare, found.fmin, found.unit).reshape(-1, 1, 1)
            valid &= spare > 0
        if (excess := template_totals(cost, space, values)) is not None:
            covariance[valid] = without_totals(covariance[valid], excess[valid])
        for k in np.flatnonzero(resampled).tolist():
            covariance[k] = bootstrap_covariance(cost.row(k), space, found.theta[k], covariance[k])
        for k in space.inverted:
            covariance[:, k] *= -(values[:, k, None] ** 2)
            covariance[:, :, k] *= -(values[:, k, None] ** 2)
        where, which = np.nonzero(found.unknown)
        covariance[where, which, which] = np.inf
        chi2 = cost.chi2(values, found.fmin)
    outcomes = Outcomes(
        values,
        covariance,
        np.full(len(rows), np.nan) if chi2 is None else np.maximum(chi2, 0),
        found.fmin.copy(),
        valid,
    )
    for array in outcomes[:4]:
        array[~valid] = np.nan
    return outcomes


def _fit_chunk(cost: Cost, space: ParameterSpace, given: Array, start: Array, search: Searching) -> Outcomes:
    count, searching = cost.batch or 1, search is not False and cost.has_model and not is_convex(cost, space)
    starts = np.tile(start, (count, 1))
    if from_scratch := searching and (search is True or bool(np.isnan(given).any())):
        starts = searched_starts(
            cost, space, given if np.isnan(given).any() else np.where(space.free, np.nan, given), starts[:1]
        )
    found = solved_rows(cost, space, starts)
    if searching:
        before = found.theta.copy()
        rescue(cost, space, given, found)
        moved = (found.theta != before) | (np.sign(found.theta) * np.sign(given) < 0)
        tidy_rows(cost, space, given, found, from_scratch | moved.any(axis=1))
    return _finished(cost, space, given, found)


def fitted_many(cost: Cost, space: ParameterSpace, given: Array, search: Searching, executor: Any) -> Study:
    if cost.batch is None:
        raise InputError(
            "The data has no leading axis of rows. For one data set use fit; for many, stack them (rows × points)."
        )
    first = cost.row(0 if cost.bad_rows is None else int(np.argmin(cost.bad_rows)))
    start = guess_start(first, space, given)
    if cost.has_model and (cost.stricter() or (np.isnan(given).any() and search is not False)):
        solution = best_solution(first, space, given, search)[0]
        space = solution.space  # the first row says which way a shape points
        start = solution.values if solution.sound and np.isnan(given).any() else start
        cost = cost.adapted(solution.values if solution.sound else start)
    spans = chunks(cost, cost.batch or 1)
    arrays = run_chunks(
        _fit_chunk,
        spans,
        lambda k: (cost.rows(*spans[k]), space, given, space.flipped(start), search),
        "Fits",
        executor,
        cost.traced,
    )
    return Study("fits", cost.title(), cost.names, Outcomes(*arrays))


def checked_rows(cost: Cost, study: Study) -> Cost:
    """``Cost.checked`` for the rows in which some parameter is least or greatest, where a fault would show first."""
    values, valid = study.outcomes.values, np.flatnonzero(study.outcomes.valid)
    if not valid.size:
        return cost
    extremes = np.unique(np.append(values[valid].argmin(axis=0), values[valid].argmax(axis=0)))
    for k in valid[extremes[:_MOST_CHECKED]].tolist():
        if (checked := cost.checked(values[k], study.errors[k], k)) is not cost:
            return checked
    return cost


def _replica_chunk(
    cost: Cost,
    space: ParameterSpace,
    values: Array,
    count: int,
    seed: np.random.SeedSequence,
    resample: Resample | None,
) -> Outcomes:
    rng = np.random.default_rng(seed)
    replicas = cost.simulated(values, count, rng) if resample is None else cost.resampled(values, count, rng, resample)
    found = solved_rows(replicas, space, np.tile(space.flipped(values), (count, 1)))
    return _finished(replicas, space, values, found, own_bootstrap=resample is None)


def _replicas(fit: Fit, count: Any, rng: Any, resample: Resample | None, executor: Any) -> Outcomes:
    spans = chunks(fit.cost, count_of("The number of fits", count))
    seeds, label = seeds_of(rng, len(spans)), "Toys" if resample is None else "Replicas"
    arguments = lambda k: (fit.cost, fit.space, fit.values, spans[k][1] - spans[k][0], seeds[k], resample)  # noqa: E731
    return Outcomes(*run_chunks(_replica_chunk, spans, arguments, label, executor, fit.cost.traced))


def toys(fit: Fit, count: Any, rng: Any, executor: Any) -> Study:
    return Study("toys", fit.cost.title(), fit.cost.names, _replicas(fit, count, rng, None, executor), fit.estimate)


def bootstrap(fit: Fit, count: Any, resample: Resample, rng: Any, executor: Any) -> Study:
    if resample not in (choices := ("data", "templates", "both")):
        raise InputError(f"resample cannot be {resample!r}. {suggest(resample, choices)}")
    methods = {part.method for part, _ in fit.cost.parts if isinstance(part, Templates)}
    if resample != "data" and not methods:
        raise InputError(f"resample={resample!r} needs a template fit; this one has only data.")
    if resample == "templates" and len(methods) > 1:
        raise InputError(
            "Some of these templates are taken as exact and some are not, so their error would count twice. Use"
            " resample='both'."
        )
    outcomes = _replicas(fit, count, rng, resample, executor)
    return Study(
        "bootstrap",
        fit.cost.title(),
        fit.cost.names,
        outcomes,
        fit.estimate,
        resample,
        "both" if methods - {"fixed"} else "data",
        "fixed" in methods,
    )
