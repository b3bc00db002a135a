"""These toys have another truth than the fitted one, or are fitted with another model than they were drawn from."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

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
from keenfit.inference.ensembles.batches import chunks, rows_in, run_chunks, seeds_of
from keenfit.inference.ensembles.outcomes import record
from keenfit.inference.ensembles.studies import Rows, Study, split
from keenfit.minima.request import Searching, parameter_space
from keenfit.search.strategy import solve_rows
from keenfit.solve.estimate import Estimate
from keenfit.solve.space import ParameterSpace


class _Fitter(NamedTuple):
    """This is how the toys are fitted: with which cost, within which limits, and from which values."""

    cost: Cost
    space: ParameterSpace
    start: Array


def injected_toys(fit: Fit, count: int, rng: Any, executor: Any, values: Any, other: Any) -> Study:
    """Return the fits of toys whose truth has these ``values``, by the ``other`` cost or fit if there is one."""
    truth = _truth(fit, {} if values is None else values)
    source = _accurate_at(fit.cost, truth)
    spans = chunks(source, count)
    seeds = seeds_of(rng, len(spans))
    if other is None:
        fitter = _Fitter(source, fit.space, np.where(fit.space.free, truth, fit.values))
    else:
        fitter = _settled(_rival(fit, other, truth), _typical_data(fit, source, truth))
    cost, space, start = fitter
    rival = None if other is None else fitter

    def draw(j: int) -> Callable[[], Cost]:
        return partial(_draw, source, truth, rival, rows_in(spans[j]), seeds[j])

    def arguments(j: int) -> tuple[Any, ...]:
        return draw(j), space, start, "auto" if fit.searches else False

    is_compiled = cost.likelihood.compiled and source.likelihood.compiled
    outcomes, states = split(run_chunks(_fit_chunk, spans, arguments, "Toys", executor, is_compiled))
    # Of another model's errors, a study needs to know only which are 0.
    root = fit.estimate.root if other is None else np.diag(space.free * 1.0)
    origin = Estimate(cost.names, _by_name(fit, truth, cost), root, np.zeros(len(start)))
    rows = Rows(cost, lambda j: draw(j)(), spans, space, start, states)
    return Study("toys", cost.title(), cost.names, outcomes, rows, origin)


def _truth(fit: Fit, values: Any) -> Array:
    """Return the fit's values, with those that the user has given in their place."""
    if not isinstance(values, Mapping):
        raise InputError("values maps parameters to their truth in the toys, such as {'ns': 200}.")
    truth = fit.values.copy()
    lower, upper = fit.space.user_limits()
    for name, value in values.items():
        if name not in fit.cost.names:
            raise InputError(f"values names {name!r}, which is not a parameter. {suggest(name, fit.cost.names)}")
        k = fit.cost.names.index(name)
        truth[k] = number_of(f"The value of {name}", value)
        if fit.space.free[k] and not lower[k] <= truth[k] <= upper[k]:
            raise InputError(
                f"The value of {name}, {truth[k]:g}, is outside the limits of the fit, ({lower[k]:g}, {upper[k]:g})."
            )
    if not fit.space.allows(truth) and fit.space.allows(fit.values):
        raise InputError("The values are outside a limit that the fit has on a combination of its parameters.")
    return np.asarray(truth)


def _accurate_at(cost: Cost, values: Array) -> Cost:
    """Return the cost with traces and integrals that hold at these values."""
    return integrals.refine(faithful_at(cost, values), values)


def _by_name(fit: Fit, truth: Array, other: Cost) -> Array:
    """Return the truth of each parameter of another cost, or NaN if the fit has none of that name."""
    known = dict(zip(fit.cost.names, truth.tolist(), strict=True))
    return np.array([known.get(name, np.nan) for name in other.names])


def _rival(fit: Fit, other: Any, truth: Array) -> _Fitter:
    """Return the fitter for another cost or fit. It starts at the truth where it has the same names."""
    if isinstance(other, Fit):
        wanted = _by_name(fit, truth, other.cost)
        is_usable = other.space.free & ~np.isnan(wanted)
        start = np.where(is_usable, np.clip(wanted, *other.space.user_limits()), other.values)
        return _Fitter(other.cost, other.space, start)
    if not isinstance(other, Cost):
        raise InputError(f"fit_with takes a cost with the other model, or its result; not a {type(other).__name__}.")
    cost = prepare(other, batch=False)
    space, given = _inherited_space(fit, cost)
    wanted = _by_name(fit, truth, cost)
    lower, upper = space.user_limits()
    is_usable = space.free & (wanted >= lower) & (wanted <= upper)
    return _Fitter(cost, space, np.where(is_usable, wanted, given))


def _inherited_space(fit: Fit, cost: Cost) -> tuple[ParameterSpace, Array]:
    """Return the space and the given values of another cost, with what the user has fixed or limited in the fit."""
    fixed = {}
    limits = {}
    for k, (name, ends) in enumerate(zip(fit.cost.names, fit.space.user_limits().T.tolist(), strict=True)):
        if name not in cost.names:
            continue
        if not fit.space.free[k]:
            fixed[name] = float(fit.values[k])
        elif k not in fit.space.inferred and (np.isfinite(ends).any() or name in fit.cost.parameters.limits):
            limits[name] = ends
    return parameter_space(cost, None, limits | _inherited_combinations(fit, cost), fixed, "auto")


def _inherited_combinations(fit: Fit, cost: Cost) -> dict[str, tuple[float, None]]:
    """Return the limits that the user has set on combinations of parameters which the other cost has too."""
    known = fit.space.linear_limits
    if known is None:
        return {}
    limits = {}
    for weights, least in zip(known.weights.tolist(), known.least.tolist(), strict=True):
        terms = {name: weight for name, weight in zip(fit.cost.names, weights, strict=True) if weight}
        is_inferred = any(terms == dict.fromkeys(fractions, -1) for fractions in fit.cost.parameters.wholes)
        if not is_inferred and set(terms).issubset(cost.names):
            limits[" + ".join(f"({weight!r})*{name}" for name, weight in terms.items())] = (least, None)
    return limits


def _typical_data(fit: Fit, source: Cost, truth: Array) -> Cost:
    """Return a cost with one toy; or with the real data, if that is weighted and so has no toys."""
    if fit.cost.likelihood.weighted:
        return fit.cost
    return simulation.simulate(source, truth, 1, np.random.default_rng(0)).rows(0)


def _settled(rival: _Fitter, data: Cost) -> _Fitter:
    """Return the fitter that starts where this one ends on typical data, so that no toy needs the whole search."""
    found = solve_rows(with_data_of(rival.cost, data), rival.space, rival.start, "auto")[0]
    return _Fitter(_accurate_at(rival.cost, found.values), found.space, found.values)


def _draw(source: Cost, truth: Array, rival: _Fitter | None, count: int, seed: np.random.SeedSequence) -> Cost:
    """Return a batch of so many toys, as the data of the rival's cost if there is one."""
    rng = np.random.default_rng(seed)
    drawn = simulation.simulate(source, truth, count, rng)
    if rival is None:
        return drawn
    # The other model's own constraints are measured anew too.
    measured = rival.cost.map(Prior, lambda term, places: term.simulate(rival.start[places], count, rng))
    return with_data_of(measured, drawn)


def _fit_chunk(draw: Callable[[], Cost], space: ParameterSpace, start: Array, search: Searching) -> tuple[Array, ...]:
    return record(solve_rows(draw(), space, start, search, start), start)
