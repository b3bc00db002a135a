"""This module says which of two models the same data prefers, and whether one is a special case of the other."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from keenfit.costs import simulation
from keenfit.costs.comparing import (
    has_only_templates,
    holds_relative_errors,
    with_counts_of,
    with_data_of,
    with_errors_held,
    with_errors_held_like,
)
from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array, Node
from keenfit.errors import InputError
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.pooling.record import PooledRecord
from keenfit.inference.records.record import Record
from keenfit.minima.solution import Solution
from keenfit.search.strategy import solve_rows
from keenfit.solve.objective import ONLY_ROW
from keenfit.solve.space import ParameterSpace

_SAME = 1e-4  # in χ²: how closely a model must follow another to hold it
_ROUNDING = 1e-12  # of a cost's value, which matters where that is large
_IDLE = 100  # a parameter whose error has grown by this factor means next to nothing
_ON_A_LIMIT = 0.02  # of an error; an imitation that is good to _SAME may stop half as far from a limit
_NO_GAIN = 1e-6  # a p-value this close to 1 is that of a fit which has stayed on the limit


class Nesting(NamedTuple):
    """A nesting has the p-value of the simpler model and says how it was found; or has None, and says why."""

    pvalue: float | None
    method: str


def points_of(fit: Fit, fitted: int) -> float:
    """Return the number of points, bins or events. ``fitted`` counts the parameters of a global fit's sets too."""
    if fit.ndof is not None:
        return fit.ndof + fitted
    return sum(term.extent.size for term, _ in fit.cost.data_terms)


def deviance(fit: Fit, fitted: int) -> float | None:
    """Return −2 ln L, up to a constant of the data; or None if the cost is no likelihood."""
    kind = fit.cost.likelihood
    if kind.weighted or kind.robust:
        return None
    if not kind.scatter:
        return fit.fmin
    count = points_of(fit, fitted)
    return count * math.log(fit.fmin / count + kind.rounding)


def cost_of(record: Record) -> Cost:
    """Return the cost as the user gave it."""
    return record.layout.cost if isinstance(record, PooledRecord) else record.fit("compare").cost


def nesting(first: Record, second: Record, counts: tuple[int, int]) -> Nesting:
    """Return the test of the first model against the second. ``counts`` are their numbers of free parameters."""
    simple = first.fit("compare")
    rich = second.fit("compare")
    extra = counts[1] - counts[0]
    if extra <= 0:
        return Nesting(None, "the models have as many parameters")
    if isinstance(first, PooledRecord) or isinstance(second, PooledRecord):
        if _shares_more(first, second):
            return _tested(simple, rich, extra, counts[1])
        return Nesting(None, "global fits are tested only for what they share or fix")
    added_noise = _fitted_noise(rich) - _fitted_noise(simple)
    try:
        may_hold = (
            added_noise >= 0 and _holds_fixed_noise(rich, simple) and holds_relative_errors(rich.cost, simple.cost)
        )
        imitation = _imitation(simple, rich) if may_hold else None
    except InputError:
        return Nesting(None, "it cannot be shown that they are nested")
    if imitation is None:
        return Nesting(None, "the models are not nested")
    if _has_idle_parameters(imitation, rich):
        return Nesting(None, "the added part has parameters that mean nothing without it; use significance() with toys")
    test = _tested(simple, rich, extra, counts[1])
    frees_noise_from_zero = added_noise > 0 and _has_same_known_noise(simple, rich)
    if extra == 1 and (frees_noise_from_zero or _ends_on_a_limit(imitation, simple, rich)):
        return _one_sided(test)
    return test


def _fitted_noise(fit: Fit) -> int:
    """Return how many free parameters say how large the errors are."""
    return sum(fit.cost.names[k] in fit.cost.parameters.noise for k in fit.space.free_places)


def _fixed_noise(fit: Fit) -> dict[str, float]:
    """Return the values of the parameters of the noise that are fixed. One that is fixed at 0 is as good as absent."""
    parameters = zip(fit.cost.names, fit.values.tolist(), fit.space.free, strict=True)
    noise = fit.cost.parameters.noise
    return {name: value for name, value, is_free in parameters if name in noise and not is_free and value != 0}


def _holds_fixed_noise(rich: Fit, simple: Fit) -> bool:
    """Return whether the richer fit fixes its noise only as the simpler one does, and fits the rest of that."""
    fitted = {rich.cost.names[k] for k in rich.space.free_places}
    still_fixed = {name: value for name, value in _fixed_noise(simple).items() if name not in fitted}
    return _fixed_noise(rich) == still_fixed


def _has_same_known_noise(simple: Fit, rich: Fit) -> bool:
    """Return whether all the noise that the simpler fit fixes, or was given as a share, is so in the richer too."""
    return _fixed_noise(simple) == _fixed_noise(rich) and holds_relative_errors(simple.cost, rich.cost)


def _tested(simple: Fit, rich: Fit, extra: int, fitted: int) -> Nesting:
    """Return the test of nested models, of which the richer has ``extra`` free parameters more, and so many in all."""
    from scipy.special import chdtrc, fdtrc

    gain = max(simple.fmin - rich.fmin, 0)
    if not rich.cost.likelihood.scatter:
        return Nesting(float(chdtrc(extra, gain)), "likelihood ratio")
    spare = points_of(rich, fitted) - fitted
    variance = max(rich.fmin / spare, rich.cost.likelihood.rounding)
    return Nesting(float(fdtrc(extra, spare, gain / extra / variance)), "F-test")


def _one_sided(test: Nesting) -> Nesting:
    """Return the test for a simpler model that lies on a limit of the richer, where half of all fits gain nothing."""
    assert test.pvalue is not None
    return Nesting(test.pvalue / 2 if test.pvalue < 1 - _NO_GAIN else 1.0, f"{test.method}, on a limit")


def _imitation(simple: Fit, rich: Fit) -> Solution | None:
    """Return the richer model's fit to the data that the simpler one expects, if it can follow that."""
    expected = simulation.expect(with_errors_held_like(simple.cost, simple.values, rich.cost), simple.values)
    cost, space = _with_expected_data(simple, rich, expected)
    [floor] = expected.objective(simple.space).values(simple.solution.theta[None].copy(), ONLY_ROW)
    known = dict(zip(simple.cost.names, simple.values.tolist(), strict=True))
    shared = np.array([known.get(name, np.nan) for name in cost.names])
    shared = np.where(space.free, np.clip(shared, *space.user_limits()), rich.values)
    from_simple = np.where(np.isnan(shared), rich.values, shared)
    from_a_search = np.where(space.free, np.nan, rich.values)
    for start in (from_simple, rich.values, from_a_search):
        found = solve_rows(cost, space, start, "auto" if np.isnan(start).any() else False)[0]
        if found.started and found.fmin < floor + _SAME + _ROUNDING * abs(floor):
            return found
    return None


def _with_expected_data(simple: Fit, rich: Fit, expected: Cost) -> tuple[Cost, ParameterSpace]:
    """Return the richer cost with the data that the simpler one expects, and the space in which to fit it."""
    noise = [k for k, name in enumerate(rich.cost.names) if name in rich.cost.parameters.noise]
    has_same_terms = all(a is b for a, b in zip(simple.cost.terms, rich.cost.terms, strict=False))
    if has_same_terms and not noise:
        return expected, rich.space
    if has_only_templates(rich.cost):
        return with_counts_of(rich.cost, expected), rich.space
    cost = with_data_of(with_errors_held(rich.cost, rich.values), expected)
    return cost, rich.space.holding(noise, rich.solution.theta)


def _has_idle_parameters(imitation: Solution, rich: Fit) -> bool:
    """Return whether, in the imitation, some parameter has lost nearly all that the real data says of it."""
    with np.errstate(all="ignore"):
        growth = np.linalg.norm(imitation.root, axis=1) / np.linalg.norm(rich.root, axis=1)
    has_grown = (growth[imitation.space.free] > _IDLE).any()
    return bool(imitation.undetermined.any() or not imitation.converged or has_grown)


def _ends_on_a_limit(imitation: Solution, simple: Fit, rich: Fit) -> bool:
    """Return whether the richer model must rest on more limits than the simpler one does, to imitate it."""
    of_imitation = _count_of_limits(imitation.space, imitation.theta, rich.root)
    return of_imitation > _count_of_limits(simple.space, simple.solution.theta, simple.root)


def _count_of_limits(space: ParameterSpace, theta: Array, root: Array) -> int:
    """Return on how many limits a minimum rests, of single parameters or of combinations."""
    room = np.minimum(theta - space.lower, space.upper - theta)
    count = np.count_nonzero(space.free & (room < _ON_A_LIMIT * np.linalg.norm(root, axis=1)))
    if space.linear_limits is not None:
        count += np.count_nonzero(space.linear_limits.reached(theta, root))
    return int(count)


def _shares_more(simple: Record, rich: Record) -> bool:
    """Return whether two global fits have one model, of which the simpler ties or fixes all that the other does."""
    if not (isinstance(simple, PooledRecord) and isinstance(rich, PooledRecord)):
        return False
    models = _models_of(simple)
    if not models or models != _models_of(rich) or cost_of(simple).title() != cost_of(rich).title():
        return False
    fixed = _fixed_values(simple)
    for name, value in _fixed_values(rich).items():
        family = name.rpartition("[")[0]
        if fixed.get(name, fixed.get(family)) != value:
            return False
    return {*rich.main_names} <= {*simple.main_names} and "at limit" not in simple.summary.states.values()


def _models_of(record: Record) -> list[Node]:
    return [predictor.model.root for predictor, _ in cost_of(record).predictors]


def _fixed_values(record: Record) -> dict[str, float]:
    estimate = record.estimate
    return {estimate.names[k]: estimate.values[k] for k in np.flatnonzero(estimate.errors == 0)}
