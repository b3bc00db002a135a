"""Toys at another truth than the fitted one, or fitted with another model than the one that they were drawn from."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from keenfit.costs import integrals, simulation
from keenfit.costs.comparing import with_data_of
from keenfit.costs.cost import Cost
from keenfit.costs.experiment import Prior
from keenfit.costs.fidelity import faithful_at
from keenfit.costs.preparation import prepare
from keenfit.data.arrays import number_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, suggest
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.ensembles.batches import chunks, run_chunks, seeds_of
from keenfit.inference.ensembles.outcomes import record
from keenfit.inference.ensembles.studies import Rows, Study, split
from keenfit.minima.request import Searching, parameter_space
from keenfit.search.strategy import solve_rows
from keenfit.solve.estimate import Estimate
from keenfit.solve.space import ParameterSpace


def _truth(fit: Fit, values: Any) -> Array:
    if not isinstance(values, Mapping):
        raise InputError("values maps parameters to their truth in the toys, such as {'ns': 200}.")
    truth, (lower, upper) = fit.values.copy(), fit.space.user_limits()
    for name, value in values.items():
        if name not in fit.cost.names:
            raise InputError(f"values names {name!r}, which is not a parameter. {suggest(name, fit.cost.names)}")
        truth[k := fit.cost.names.index(name)] = number_of(f"The value of {name}", value)
        if fit.space.free[k] and not lower[k] <= truth[k] <= upper[k]:
            raise InputError(
                f"The value of {name}, {truth[k]:g}, is outside the limits of the fit, ({lower[k]:g}, {upper[k]:g})."
            )
    return np.asarray(truth)


def _rival(fit: Fit, other: Any, truth: Array) -> tuple[Cost, ParameterSpace, Array]:
    """With its starts, which are the truth where it has the same names."""
    known = dict(zip(fit.cost.names, truth.tolist(), strict=True))
    if isinstance(other, Fit):
        wanted = np.array([known.get(name, value) for name, value in zip(other.cost.names, other.values, strict=True)])
        return (
            other.cost,
            other.space,
            np.where(other.space.free, np.clip(wanted, *other.space.user_limits()), other.values),
        )
    if not isinstance(other, Cost):
        raise InputError(f"fit_with takes a cost with the other model, or its result; not a {type(other).__name__}.")
    cost, ends = prepare(other, batch=False), fit.space.user_limits().T.tolist()
    common = [(k, name) for k, name in enumerate(fit.cost.names) if name in cost.names]
    fixed = {name: float(fit.values[k]) for k, name in common if not fit.space.free[k]}
    limits = {
        name: ends[k]
        for k, name in common
        if name not in fixed
        and k not in fit.space.inferred
        and (np.isfinite(ends[k]).any() or name in fit.cost.parameters.limits)
    }
    space, given = parameter_space(cost, None, limits, fixed, "auto")
    wanted = np.array([known.get(name, np.nan) for name in cost.names])
    is_usable = space.free & (wanted >= space.user_limits()[0]) & (wanted <= space.user_limits()[1])
    return cost, space, np.where(is_usable, wanted, given)


def _draw(
    source: Cost, truth: Array, target: Cost | None, centre: Array, count: int, seed: np.random.SeedSequence
) -> Cost:
    rng = np.random.default_rng(seed)
    drawn = simulation.simulate(source, truth, count, rng)
    if target is None:
        return drawn
    # The other model's own constraints are measured anew too.
    measured = target.map(Prior, lambda term, places: term.simulate(centre[places], count, rng))
    return with_data_of(measured, drawn)


def _chunk(draw: Callable[[], Cost], space: ParameterSpace, start: Array, search: Searching) -> tuple[Array, ...]:
    return record(solve_rows(draw(), space, start, search, start), start)


def injected_toys(fit: Fit, count: int, rng: Any, executor: Any, values: Any, other: Any) -> Study:
    truth, search = _truth(fit, {} if values is None else values), fit.searches and "auto"
    source, target = integrals.refine(faithful_at(fit.cost, truth), truth), None
    cost, space, start = source, fit.space, np.where(fit.space.free, truth, fit.values)
    spans = chunks(source, count)
    seeds = seeds_of(rng, len(spans))
    if other is not None:
        cost, space, start = _rival(fit, other, truth)
        typical = (
            fit.cost
            if fit.cost.likelihood.weighted
            else simulation.simulate(source, truth, 1, np.random.default_rng(0)).rows(0)
        )
        found = solve_rows(with_data_of(cost, typical), space, start, "auto")[0]
        space, start = found.space, found.values
        target = cost = integrals.refine(faithful_at(cost, start), start)

    def draw(j: int) -> Callable[[], Cost]:
        return partial(_draw, source, truth, target, start, spans[j][1] - spans[j][0], seeds[j])

    arrays = run_chunks(
        _chunk,
        spans,
        lambda j: (draw(j), space, start, search),
        "Toys",
        executor,
        cost.likelihood.compiled and source.likelihood.compiled,
    )
    outcomes, states = split(arrays)
    known = dict(zip(source.names, truth.tolist(), strict=True))
    origin = Estimate(
        cost.names,
        np.array([known.get(name, np.nan) for name in cost.names]),
        fit.estimate.root if other is None else np.diag(space.free * 1.0),
        np.zeros(len(start)),
    )
    rows = Rows(cost, lambda j: draw(j)(), spans, space, start, states)
    return Study("toys", cost.title(), cost.names, outcomes, rows, origin)
