"""This module finds a p-value for any fit, by refitting toys."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.experiment import Experiment
from keenfit.costs.goodness import chi2, term_values
from keenfit.costs.simulation import simulate
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.ensembles.batches import rows_in, run_chunks, seeds_of
from keenfit.inference.hypotheses.toys import spans_of_toys, usable_toys
from keenfit.minima.problems import problem_of
from keenfit.solve.minimiser import minimise
from keenfit.solve.problem import VALUE_ONLY
from keenfit.solve.space import ParameterSpace

# A term without a χ² has a function that measures several distances of its data from the model. The others have None.
Distances = list[Callable[[Term, Array], list[Array]] | None]

# The distances are laid out on a sample of the model, which has about so many events in no more than so many toys.
_EVENTS_IN_THE_SAMPLE = 20_000
_MOST_TOYS_IN_THE_SAMPLE = 200
_TIE = 1e-7  # a toy that repeats the data has the same statistic but for rounding, and counts as being as bad


def goodness(fit: Fit, toys: Any, rng: Any, executor: Any) -> float:
    """Return the share of toys that fit as badly as the data.

    With several statistics, the smallest of their p-values is the statistic, and the toys calibrate that too.
    """
    cost = fit.cost
    _refuse_untestable(fit)
    spans = spans_of_toys(cost, toys)
    seeds = seeds_of(rng, len(spans) + 1)
    distances = _distances(fit, seeds[-1])

    def arguments(k: int) -> tuple[Any, ...]:
        return cost, fit.space, fit.values, rows_in(spans[k]), seeds[k], distances

    [of_toys] = run_chunks(_fit_chunk, spans, arguments, "Toys", executor, cost.likelihood.compiled)
    of_toys = of_toys[usable_toys(of_toys)]
    of_data = _statistics(cost, fit.values[None], np.array([fit.fmin]), distances)
    table = np.vstack([of_data, of_toys])
    as_bad = [len(table) - np.searchsorted(np.sort(column), column - _TIE) for column in table.T]
    fewest_as_bad = np.min(as_bad, axis=0)
    return float(np.mean(fewest_as_bad <= fewest_as_bad[0]))


def _refuse_untestable(fit: Fit) -> None:
    cost = fit.cost
    if any(term.likelihood.scatter for term in cost.terms):
        raise InputError("The errors were estimated from the scatter, so they cannot test it. Give yerr.")
    if any(cost.names[k] in cost.parameters.noise for k in fit.space.free_places):
        raise InputError(
            "The size of the errors was fitted, so they cannot test the model. Look at the pulls in plot()."
        )
    if any(not term.has_chi2 and term.likelihood.weighted for term in cost.terms):
        raise InputError("Weighted events have no calibrated test. Fit their histogram, and see its pvalue.")
    if not cost.extent.size:
        raise InputError("There are no events, so there is nothing to compare the model with.")


def _distances(fit: Fit, seed: Any) -> Distances:
    """Return the distances of each term, laid out on a sample of the fitted model."""
    count = 1 + min(_EVENTS_IN_THE_SAMPLE // fit.cost.extent.size, _MOST_TOYS_IN_THE_SAMPLE)
    sample = simulate(fit.cost, fit.values, count, np.random.default_rng(seed))
    pairs = zip(fit.cost.having(Experiment), sample.having(Experiment), strict=True)
    return [None if term.has_chi2 else term.distances(drawn) for (term, _), (drawn, _) in pairs]


def _fit_chunk(
    cost: Cost, space: ParameterSpace, values: Array, count: int, seed: Any, distances: Distances
) -> tuple[Array]:
    """Draw and fit so many toys, and return their statistics. Those of a toy that cannot be fitted are NaN."""
    toys = simulate(cost, values, count, np.random.default_rng(seed))
    starts = np.tile(space.to_solver(values), (count, 1))
    minima = minimise(problem_of(toys, space), starts, np.arange(count), VALUE_ONLY)
    table = _statistics(toys, space.to_user(minima.theta.copy()), minima.value, distances)
    return (np.where(minima.started[:, None], table, np.nan),)


def _statistics(cost: Cost, values: Array, fmin: Array, distances: Distances) -> Array:
    """Return the distances of the terms that have no χ², and the summed χ² of the others, as (rows, statistics)."""
    columns: list[Array] = []
    chi2s: list[Any] = []
    for (term, own_values, value), measure in zip(term_values(cost, values, fmin), distances, strict=True):
        if measure is not None:
            columns += measure(term, own_values)
        elif term.likelihood.is_squares:
            chi2s.append(value)
        else:
            chi2s.append(chi2(Cost(term), own_values, value))
    if chi2s:
        columns.append(np.sum(chi2s, axis=0))
    return np.column_stack(columns)
