"""A p-value for any fit, calibrated by refitting toys."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.experiment import Experiment
from keenfit.costs.goodness import chi2, term_values
from keenfit.costs.simulation import simulate
from keenfit.costs.term import Term
from keenfit.data.sizes import TOYS, count_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import FitError, InputError
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.ensembles.batches import chunks, run_chunks, seeds_of
from keenfit.minima.problems import problem_of
from keenfit.solve.minimiser import minimise
from keenfit.solve.problem import VALUE_ONLY
from keenfit.solve.space import ParameterSpace

Distances = list[Callable[[Term, Array], list[Array]] | None]  # for each term, unless it has a χ²


def goodness(fit: Fit, toys: Any, rng: Any, executor: Any) -> float:
    """With several statistics, the smallest of their p-values is the statistic, and the toys calibrate that too."""
    cost = fit.cost
    if any(term.likelihood.scatter for term in cost.terms):
        raise InputError("The errors were estimated from the scatter, so they cannot test it. Give yerr.")
    if any(name in cost.parameters.noise for name, is_free in zip(cost.names, fit.space.free, strict=True) if is_free):
        raise InputError(
            "The size of the errors was fitted, so they cannot test the model. Look at the pulls in plot()."
        )
    if any(not term.has_chi2 and term.likelihood.weighted for term in cost.terms):
        raise InputError("Weighted events have no calibrated test. Fit their histogram, and see its pvalue.")
    if not cost.extent.size:
        raise InputError("There are no events, so there is nothing to compare the model with.")
    spans = chunks(cost, count_of("toys", toys, TOYS, 10))
    seeds = seeds_of(rng, len(spans) + 1)
    some = simulate(cost, fit.values, 1 + min(20_000 // cost.extent.size, 200), np.random.default_rng(seeds[-1]))
    distances: Distances = [
        None if term.has_chi2 else term.distances(drawn)
        for (term, _), (drawn, _) in zip(cost.having(Experiment), some.having(Experiment), strict=True)
    ]
    arguments = lambda k: (cost, fit.space, fit.values, spans[k][1] - spans[k][0], seeds[k], distances)  # noqa: E731
    [table] = run_chunks(_chunk, spans, arguments, "Toys", executor, cost.likelihood.compiled)
    usable = ~np.isnan(table).any(axis=1)
    if usable.mean() < 0.9:
        raise FitError(
            f"{(~usable).sum()} of {len(usable)} toys could not be fitted. Give limits within which the model exists."
        )
    table = np.vstack([_statistics(cost, fit.values[None], np.array([fit.fmin]), distances), table[usable]])
    as_bad = [len(table) - np.searchsorted(np.sort(column), column - 1e-7) for column in table.T]
    smallest = np.min(as_bad, axis=0)
    return float(np.mean(smallest <= smallest[0]))


def _chunk(
    cost: Cost, space: ParameterSpace, values: Array, count: int, seed: Any, distances: Distances
) -> tuple[Array]:
    toys = simulate(cost, values, count, np.random.default_rng(seed))
    minima = minimise(
        problem_of(toys, space), np.tile(space.to_solver(values), (count, 1)), np.arange(count), VALUE_ONLY
    )
    table = _statistics(toys, space.to_user(minima.theta.copy()), minima.value, distances)
    return (np.where(minima.started[:, None], table, np.nan),)


def _statistics(cost: Cost, values: Array, fmin: Array, distances: Distances) -> Array:
    """(rows, statistics): the summed χ² of the terms that have one, and several distances for each of the others."""
    columns, sums = list[Array](), list[Any]()
    for (term, own, value), measure in zip(term_values(cost, values, fmin), distances, strict=True):
        if measure is not None:
            columns += measure(term, own)
        else:
            sums.append(value if term.likelihood.is_squares else chi2(Cost(term), own, value))
    return np.column_stack(columns + [np.sum(sums, axis=0)] * bool(sums))
