"""From a start to a minimum, for each row of a cost."""

from __future__ import annotations

import numpy as np

from keenfit.costs import integrals
from keenfit.costs.cost import Cost
from keenfit.costs.search_data import thin
from keenfit.engine.ir.graph import Array
from keenfit.minima.newton import step as newton
from keenfit.minima.newton.covariance import TRUSTED, not_quadratic
from keenfit.minima.newton.examination import examine, starts_beside, suspects
from keenfit.minima.newton.minimiser import Minima, Tolerance, Unit, minimise, unit_of
from keenfit.minima.newton.routes import minimise_batch
from keenfit.minima.solution import Solution, Solutions
from keenfit.solve.objective import ONLY_ROW, Objective
from keenfit.solve.space import ParameterSpace

_PRECISE = Tolerance(1e-13, most=1500)
_PRECISE_SQUARES = Tolerance(1e-17, most=1500)  # Gauss-Newton gains digits slowly, and certified results have many
_MOST_PRECISE_POINTS = 1 << 14  # with more, those last digits are not worth another pass
_IN_BATCH = Tolerance(1e-13, most=200)  # a row that needs more steps goes on by itself
_STEPS_BEFORE_A_SEARCH = 80
_APPROACH = Tolerance(1e-3, 0.1, 60)
_ONE_STEP = Tolerance(1e4, 100, 60)  # from the minimum of a smaller sample
_SMALLEST_SAMPLE, _LARGEST_SAMPLE = 1 << 11, 1 << 20
_CHANCE = 10.0  # in χ², beside 2 for each parameter: what a fit may gain on the truth
_SAME_VALUE, _SAME_PLACE = 1e-4, 1e-2  # in χ² and in errors: what finer integrals may change in a row of a batch
_LOST_IN_ROUNDING = 1e-20  # the squared effect of one parameter on a curve, beside that of another
_MOST_REFINEMENTS, _MOST_RESCALINGS = 4, 40  # of integrals, and of the scale of a robust loss, which converges slowly


def descend(cost: Cost, space: ParameterSpace, start: Array, full_steps: bool = False) -> Solution:
    """For a cost without rows, from the user's values."""
    return descend_rows(cost, space, space.to_solver(start)[None], full_steps)[0]


def descend_rows(
    cost: Cost, space: ParameterSpace, starts: Array, full_steps: bool = False, is_last_word: bool = True
) -> Solutions:
    """``starts`` is (rows, p), in the solver's space. All rows go together, and then each that needs care by itself.

    If a search will follow a failure, a slow run that goes astray is given up early.
    """
    alone, exact = cost.extent.batch is None, cost.likelihood.exact
    rows = ONLY_ROW if alone else np.arange(len(starts))
    if alone:
        cost = cost if exact else integrals.refine(cost, space.to_user(starts[0]))
        if cost.extent.size > 8 * _SMALLEST_SAMPLE and not full_steps:
            starts = _approach(cost, space, starts)
    tolerance = _tolerance(cost, full_steps)
    is_hurried = not is_last_word and (cost.extent.size > _MOST_PRECISE_POINTS or not (exact or cost.likelihood.robust))
    if is_hurried:
        tolerance = tolerance._replace(most=_STEPS_BEFORE_A_SEARCH)
    objective, minima = minimise_batch(cost, space, starts, rows, tolerance)
    regular = minima.all_regular and cost.extent.bad_rows is None
    found = Solutions(cost, space, *minima.copies(), regular)
    unsettled = [] if exact else inexact_rows(found, objective, minima)
    if not regular:
        clear = (minima.status == newton.CONVERGED) & (minima.conditioning > TRUSTED)
        if (doubtful := suspects(cost, space)).any():
            clear &= ~not_quadratic(objective, space, minima, rows, doubtful).any(axis=1)
        unsettled = sorted({*unsettled, *np.flatnonzero(~clear & found.usable).tolist()})
    afresh = [] if alone else _apart(found, minima)
    for k in afresh:
        found[k] = descend(cost.rows(k), space, space.to_user(starts[k]))
    for k in sorted({*unsettled} - {*afresh}) if afresh else unsettled:
        if alone and is_hurried and not minima.converged[0]:  # finer integrals of a runaway would take long for nothing
            found[k] = examine(cost, space, objective, minima, tolerance)
        elif alone:
            found[k] = _settle(cost, space, starts, objective, minima, tolerance)
        else:
            found[k] = descend(cost.rows(k), space, space.to_user(found.theta[k] if minima.converged[k] else starts[k]))
    return found


def _tolerance(cost: Cost, full_steps: bool) -> Tolerance:
    certified = cost.likelihood.is_squares and cost.extent.size < _MOST_PRECISE_POINTS
    tolerance = _IN_BATCH if cost.extent.batch is not None else _PRECISE_SQUARES if certified else _PRECISE
    return tolerance._replace(full_steps=True) if full_steps else tolerance


def _apart(found: Solutions, minima: Minima) -> list[int]:
    """The rows of a batch that by themselves have another cost, or another idea of what is rounding."""
    cost = found.cost
    apart = np.zeros(len(found), dtype=bool) if cost.extent.apart is None else cost.extent.apart
    if cost.likelihood.has_free_scale and not cost.is_linear(found.space):
        with np.errstate(all="ignore"):
            effects = (found.theta**2 * np.diagonal(minima.hessian, axis1=1, axis2=2))[:, found.space.free]
        apart = apart | (effects.min(axis=1) <= _LOST_IN_ROUNDING * effects.max(axis=1))
    return list(np.flatnonzero((apart | cost.estimates_its_scale) & found.usable).tolist())


def inexact_rows(found: Solutions, objective: Objective, minima: Minima) -> list[int]:
    """The rows at whose minima the cost itself has to be refined."""
    cost, space = found.cost, found.space
    if cost.extent.batch is None:
        started = minima.states[0, newton.STATUS] != newton.NO_START
        return [0] if started and integrals.refine(cost, space.to_user(found.theta[0])) is not cost else []
    if (finer := integrals.stricter(cost)) is not None:
        rows = np.arange(len(found))
        own, other = (one.gradients(found.theta, rows) for one in (objective, finer.objective(space)))
        with np.errstate(all="ignore"):
            pull = np.where(space.free, other.gradient - own.gradient, 0)[:, None] @ found.root
            exact = abs(other.value - own.value) < _SAME_VALUE * found.unit
            exact &= np.linalg.norm(pull[:, 0], axis=1) < 2 * _SAME_PLACE * found.unit
    else:
        return []
    return list(np.flatnonzero(~exact & found.usable).tolist())


def _settle(
    cost: Cost, space: ParameterSpace, theta: Array, objective: Objective, minimum: Minima, tolerance: Tolerance
) -> Solution:
    """Go on from the first run of one row, which began at ``theta``."""
    rescales = cost.estimates_its_scale
    for _ in range(_MOST_RESCALINGS if rescales else _MOST_REFINEMENTS):
        if not minimum.started[0] or (finer := integrals.refine(cost, space.to_user(minimum.theta[0]))) is cost:
            break
        # A run that failed may have fallen between the nodes of an integral; it then starts afresh.
        cost, theta = finer, minimum.theta if minimum.converged[0] or rescales else theta
        objective, minimum = minimise_batch(cost, space, theta, ONLY_ROW, tolerance)
    if not minimum.conditioning[0] > 0 and (starts := starts_beside(objective, space, minimum)) is not None:
        tries = minimise_batch(cost, space, starts, np.zeros(len(starts), dtype=np.int64), tolerance)[1]
        best = int(np.argmin(np.where(tries.converged, tries.reached, np.inf)))
        if tries.converged[best] and not tries.reached[best] > minimum.reached[0] - 1e-3 * tries.unit[best]:
            minimum = tries[[best]]
    return examine(cost, space, objective, minimum, tolerance)


def _approach(cost: Cost, space: ParameterSpace, theta: Array) -> Array:
    """Converge on ever larger samples, so that the whole data needs two or three passes."""
    sizes = [
        size
        for size in (cost.extent.size >> 8, cost.extent.size >> 5, min(cost.extent.size >> 2, _LARGEST_SAMPLE))
        if _SMALLEST_SAMPLE <= size <= _LARGEST_SAMPLE
    ]
    tolerance = _APPROACH
    for size in sizes:
        if (sample := thin(cost, size)) is cost:
            break
        gain, unit = cost.extent.size / size, unit_of(sample, space)
        objective = sample.objective(space, rough=not cost.likelihood.compiled)
        minimum = minimise(objective, space, theta, ONLY_ROW, Unit(unit.dof / gain, unit.floor * gain), tolerance)
        # A sample too small to show a weak signal would lead away from it; and so would its noise, from a good start.
        if tolerance is _APPROACH and minimum.converged[0]:
            gained = (objective.values(theta, ONLY_ROW)[0] - minimum.value[0]) / minimum.unit[0]
            if gained < _CHANCE + 2 * len(space.free_places):
                continue
        found = minimum.theta[0]
        errors = np.hypot.reduce(minimum.root[0], axis=1)
        clear = ~space.free | (np.minimum(found - space.lower, space.upper - found) > 3 * errors)
        clear &= ~space.free | ~_amplitudes(cost, space) | (abs(found) > 3 * errors)
        if minimum.converged[0] and minimum.conditioning[0] > TRUSTED and clear.all():
            theta, tolerance = minimum.theta, _ONE_STEP
    return theta


def _amplitudes(cost: Cost, space: ParameterSpace) -> Array:
    """Of a function that cannot be looked into, any parameter may be one."""
    chosen = np.full(len(cost.names), not cost.likelihood.compiled)
    chosen[[*cost.linear(space.free_places), *cost.structure.amplitudes]] = True
    return chosen
