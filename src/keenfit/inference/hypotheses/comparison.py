"""Which of several models the same data prefers, and whether one of them is a special case of another."""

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
)
from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.pooling.record import PooledRecord
from keenfit.inference.records import Record
from keenfit.minima.solution import Solution
from keenfit.search.strategy import solve_rows
from keenfit.solve.objective import ONLY_ROW

_SAME = 1e-4  # in χ²: how closely a model must follow another to hold it


class Nesting(NamedTuple):
    """The p-value of the simpler model, or None; and how it was found, or why there is none."""

    pvalue: float | None
    method: str


def points_of(fit: Fit, fitted: int) -> float:
    """``fitted`` counts the parameters of a global fit's sets too."""
    if fit.ndof is not None:
        return fit.ndof + fitted
    return sum(term.extent.size for term, _ in fit.cost.data_terms)


def deviance(fit: Fit, fitted: int) -> float | None:
    """−2 ln L, up to a constant of the data; None if the cost is no likelihood."""
    kind = fit.cost.likelihood
    if kind.weighted or kind.robust:
        return None
    if not kind.scatter:
        return fit.fmin
    count = points_of(fit, fitted)
    return count * math.log(fit.fmin / count + kind.rounding)


def _imitation(simple: Fit, rich: Fit) -> Solution | None:
    """The richer model's fit to the data that the simpler one expects, if it can follow that."""
    expected, space = simulation.expect(with_errors_held(simple.cost, simple.values), simple.values), rich.space
    known = dict(zip(simple.cost.names, simple.values.tolist(), strict=True))
    noise = [k for k, name in enumerate(rich.cost.names) if name in rich.cost.parameters.noise]
    if all(a is b for a, b in zip(simple.cost.terms, rich.cost.terms, strict=False)) and not noise:
        cost = expected
    elif has_only_templates(rich.cost):
        cost = with_counts_of(rich.cost, expected)
    else:
        cost, space = (
            with_data_of(with_errors_held(rich.cost, rich.values), expected),
            space.holding(noise, rich.solution.theta),
        )
    [floor] = expected.objective(simple.space).values(simple.solution.theta[None].copy(), ONLY_ROW)
    shared = np.array([known.get(name, np.nan) for name in cost.names])
    shared = np.where(space.free, np.clip(shared, *space.user_limits()), rich.values)
    tries: list[Array] = [
        np.where(np.isnan(shared), rich.values, shared),
        rich.values,
        np.where(space.free, np.nan, rich.values),
    ]
    for start in tries:
        found = solve_rows(cost, space, start, "auto" if np.isnan(start).any() else False)[0]
        if found.started and found.fmin < floor + _SAME + 1e-12 * abs(floor):
            return found
    return None


def cost_of(record: Record) -> Cost:
    """As the user gave it."""
    return record.layout.cost if isinstance(record, PooledRecord) else record.fit("compare").cost


def _shares_more(simple: Record, rich: Record) -> bool:
    """Whether two global fits have one model, of which the simpler ties or fixes all that the other does."""
    if not (isinstance(simple, PooledRecord) and isinstance(rich, PooledRecord)):
        return False
    models = [[predictor.model.root for predictor, _ in cost_of(one).predictors] for one in (simple, rich)]
    if models[0] != models[1] or not models[0] or cost_of(simple).title() != cost_of(rich).title():
        return False
    ours, theirs = (
        {
            name: value
            for name, value, error in zip(one.estimate.names, one.estimate.values, one.estimate.errors, strict=True)
            if not error
        }
        for one in (simple, rich)
    )
    is_as_fixed = all(ours.get(name, ours.get(name.rpartition("[")[0])) == value for name, value in theirs.items())
    return (
        is_as_fixed and {*rich.main_names} <= {*simple.main_names} and "at limit" not in simple.summary.states.values()
    )


def _tested(simple: Fit, rich: Fit, counts: tuple[int, int]) -> Nesting:
    from scipy.special import chdtrc, fdtrc

    extra, gain = counts[1] - counts[0], max(simple.fmin - rich.fmin, 0)
    if not rich.cost.likelihood.scatter:
        return Nesting(float(chdtrc(extra, gain)), "likelihood ratio")
    spare = points_of(rich, counts[1]) - counts[1]
    return Nesting(
        float(fdtrc(extra, spare, gain / extra / max(rich.fmin / spare, rich.cost.likelihood.rounding))), "F-test"
    )


def nesting(first: Record, second: Record, counts: tuple[int, int]) -> Nesting:
    """``counts`` are their numbers of free parameters."""
    simple, rich = first.fit("compare"), second.fit("compare")
    if (extra := counts[1] - counts[0]) <= 0:
        return Nesting(None, "the models have as many parameters")
    if isinstance(first, PooledRecord) or isinstance(second, PooledRecord):
        unknown = Nesting(None, "global fits are tested only for what they share or fix")
        return _tested(simple, rich, counts) if _shares_more(first, second) else unknown
    ours, theirs = (
        {name for name, free in zip(fit.cost.names, fit.space.free, strict=True) if free} & fit.cost.parameters.noise
        for fit in (simple, rich)
    )
    try:
        may_hold = len(ours) <= len(theirs) and holds_relative_errors(rich.cost, simple.cost)
        found = _imitation(simple, rich) if may_hold else None
    except InputError:
        return Nesting(None, "it cannot be shown that they are nested")
    if found is None:
        return Nesting(None, "the models are not nested")
    if _has_idle_parameters(found, rich):
        return Nesting(None, "the added part has parameters that mean nothing without it; use significance() with toys")
    pvalue, method = test = _tested(simple, rich, counts)
    if pvalue is not None and extra == 1 and (len(theirs) > len(ours) or _ends_on_a_limit(found, simple, rich)):
        return Nesting(pvalue / 2 if pvalue < 1 - 1e-6 else 1.0, f"{method}, on a limit")
    return test


def _has_idle_parameters(found: Solution, rich: Fit) -> bool:
    """Where it imitates the simpler model, some parameter has lost nearly all that the real data says of it."""
    with np.errstate(all="ignore"):
        growth = np.linalg.norm(found.root, axis=1) / np.linalg.norm(rich.root, axis=1)
    return bool(found.undetermined.any() or not found.converged or (growth[found.space.free] > 100).any())


def _ends_on_a_limit(found: Solution, simple: Fit, rich: Fit) -> bool:
    errors = np.linalg.norm(rich.root, axis=1)
    room = np.minimum(found.theta - rich.space.lower, rich.space.upper - found.theta)
    return int((found.space.free & (room < 0.02 * errors)).sum()) > int(simple.solution.limited.sum())
