"""This module finds the statistic of a test in toys, which show how it is distributed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.simulation import simulate
from keenfit.data.sizes import TOYS, count_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import FitError, InputError
from keenfit.inference.ensembles.batches import chunks, rows_in, run_chunks, seeds_of
from keenfit.inference.hypotheses.statistic import Test
from keenfit.minima.problems import problem_of, unit_of
from keenfit.search.systematics.folds import unfold
from keenfit.search.toys import blind_bank, improve_toys
from keenfit.solve.minimiser import minimise
from keenfit.solve.problem import VALUE_ONLY
from keenfit.solve.space import ParameterSpace

TIE = 1e-6  # toys of counts often repeat the data exactly, and must then count as being as extreme
_FEWEST_TOYS = 10  # fewer have no tail to speak of
_LEAST_USABLE = 0.9  # of the toys; if more fail, those that are left are no fair sample
_MOST_ODDS = 1e100  # so that their squares can still be added up


class Toys(NamedTuple):
    """For each toy, these are the signal's best value, the statistic at each point, and the odds of each rival.

    The odds of a rival are its likelihood over that of the truth.
    """

    best: Array
    rises: Array
    odds: Array


class _Job(NamedTuple):
    """A job is all that a chunk of toys needs. ``bank`` has starts for the parameters that float without a signal."""

    cost: Cost
    space: ParameterSpace
    k: int
    searches: bool
    truth: Array
    points: Array
    rivals: Array
    bank: Array | None
    also_held: tuple[int, ...]


class ToyMaker(NamedTuple):
    """A toy maker draws and fits so many toys for a test. ``floating`` parameters are searched for in each.

    Wherever the signal is held, the parameters at the places ``also_held`` keep their true values.
    """

    test: Test
    number: Any
    rng: Any
    executor: Any
    floating: Array
    also_held: tuple[int, ...] = ()

    def at(self, truth: Array, points: Any, rivals: Array | None = None) -> Toys:
        """Return toys drawn at ``truth``, with the signal held at each of the points. ``rivals`` are thetas."""
        test = self.test
        fit = test.fit
        kind = fit.cost.likelihood
        spans = spans_of_toys(fit.cost, self.number)
        if kind.weighted:
            raise InputError(
                "A test by toys needs to know how the weights are distributed, which the model does not say. Leave out"
                " toys=."
            )
        seeds = seeds_of(self.rng, len(spans))
        if rivals is None:
            rivals = np.empty((0, len(truth)))
        bank = self._bank(truth)
        job = _Job(
            fit.cost, fit.space, test.k, fit.searches, truth, np.atleast_1d(points), rivals, bank, self.also_held
        )
        best, rises, odds = run_chunks(
            _fit_chunk, spans, lambda j: (job, rows_in(spans[j]), seeds[j]), "Toys", self.executor, kind.compiled
        )
        is_usable = usable_toys(rises)
        scale = fit.solution.unit / test.unit if kind.robust or kind.noisy else 1
        return Toys(best[is_usable], rises[is_usable] * scale, odds[is_usable])

    def _bank(self, truth: Array) -> Array | None:
        """Return starts for the floating parameters that owe nothing to the data, if there are any such."""
        if not self.floating.any():
            return None
        test = self.test
        with_signal = np.where(test.mask, max(test.best, test.error), truth)
        return blind_bank(test.fit.cost, test.fit.space, np.where(self.floating, np.nan, with_signal))


def spans_of_toys(cost: Cost, count: Any) -> Sequence[tuple[int, int]]:
    """Return the chunks for the number of toys that a user has asked for."""
    return chunks(cost, count_of("toys", count, TOYS, _FEWEST_TOYS))


def usable_toys(statistics: Array) -> Array:
    """Return which toys have all their statistics. Refuse to go on if too many have not."""
    is_usable = ~np.isnan(statistics).any(axis=1)
    if is_usable.mean() < _LEAST_USABLE:
        raise FitError(
            f"{(~is_usable).sum()} of {len(statistics)} toys could not be fitted. Give limits within which the model"
            " exists."
        )
    return np.asarray(is_usable)


class _Lowest(NamedTuple):
    """For each toy, these are the theta at its minimum and the cost there."""

    theta: Array
    cost: Array


def _fit_chunk(job: _Job, count: int, seed: Any) -> Toys:
    """Draw so many toys, and fit each with the signal held at every point and with it free."""
    space = job.space
    toys = simulate(job.cost, job.truth, count, np.random.default_rng(seed))
    starts = np.tile(space.to_solver(job.truth), (count, 1))
    is_signal = np.arange(len(job.truth)) == job.k
    targets = [space.to_solver(np.where(is_signal, point, job.truth)) for point in job.points]
    held = [_lowest(job, toys, space.holding([job.k, *job.also_held], target), starts) for target in targets]
    # The free fit begins at a point where the cost exists, which it may not with no signal.
    first = held[0]
    free = _lowest(job, toys, space, np.where(np.isfinite(first.cost)[:, None], first.theta, starts))
    held_costs = np.column_stack([minimum.cost for minimum in held])
    least = np.minimum(free.cost, held_costs.min(axis=1))
    with np.errstate(invalid="ignore", over="ignore"):
        rises = (held_costs - least[:, None]) / unit_of(job.cost, space).at(least)[:, None]
    return Toys(space.to_user(free.theta)[:, job.k], rises, _odds_of_rivals(job, toys, count))


def _lowest(job: _Job, toys: Cost, limits: ParameterSpace, starts: Array) -> _Lowest:
    """Return the lowest minimum of each toy that is found within these limits."""
    rows = np.arange(len(starts))
    minima = minimise(problem_of(toys, job.space).within(limits), starts, rows, VALUE_ONLY)
    if job.searches:
        unfold(toys, limits, minima, rows, job.space)
    has_no_signal = limits.lower[job.k] == limits.upper[job.k] == 0
    if (job.searches or job.bank is not None) and limits.free.any() and not has_no_signal:
        improve_toys(toys, limits, minima, job.bank)
    return _Lowest(minima.theta, np.where(minima.converged | (job.bank is None), minima.reached, np.inf))


def _odds_of_rivals(job: _Job, toys: Cost, count: int) -> Array:
    """Return the likelihood of each rival over that of the truth, as (toys, rivals)."""
    if not len(job.rivals):
        return np.empty((count, 0))
    objective = toys.objective(job.space)

    def costs_at(theta: Array) -> Array:
        return objective.values(np.tile(theta, (count, 1)), np.arange(count))

    of_rivals = np.array([costs_at(rival) for rival in job.rivals])
    of_truth = costs_at(job.space.to_solver(job.truth))
    with np.errstate(invalid="ignore", over="ignore"):
        odds = np.nan_to_num(np.exp((of_truth - of_rivals).T / 2))
    return np.asarray(np.minimum(odds, _MOST_ODDS))
