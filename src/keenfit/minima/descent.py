"""This module takes each row of a cost from a start to a minimum with its errors."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from keenfit.costs import goodness, integrals
from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.minima.problems import problem_of
from keenfit.minima.solution import BAD_FIT, Solution, Solutions
from keenfit.solve.minima import Minima
from keenfit.solve.minimiser import finish, minimise
from keenfit.solve.objective import ONLY_ROW, Objective
from keenfit.solve.problem import Problem, Tolerance
from keenfit.solve.runs import run_loop
from keenfit.solve.space import ParameterSpace

_PRECISE = Tolerance(goal=1e-13, most=1500)
_PRECISE_SQUARES = Tolerance(goal=1e-17, most=1500)  # Gauss-Newton gains digits slowly, and certified results have many
_IN_BATCH = Tolerance(goal=1e-13, most=200)  # a row that needs more steps goes on by itself
_MANY_POINTS = 1 << 14  # with more, each pass counts: a fit begins on samples, and does without the last digits
_STEPS_BEFORE_A_SEARCH = 80  # of a slow run
_STEPS_TO_THE_DATA = 500  # a quick run that has neither ended nor come near the data by then has gone astray
# Finer integrals may change a row of a batch by this much: its value in χ², and its place in errors.
_SAME_VALUE = 1e-4
_SAME_PLACE = 1e-2
_LOST_IN_ROUNDING = 1e-20  # the squared effect of one parameter on a curve, beside that of another
_MOST_REFINEMENTS = 4  # of integrals
_MOST_RESCALINGS = 40  # of a robust loss, whose scale converges slowly


def descend(cost: Cost, space: ParameterSpace, start: Array, full_steps: bool = False) -> Solution:
    """Return the minimum that the user's values lead to, for a cost without rows."""
    return descend_rows(cost, space, space.to_solver(start)[None], full_steps)[0]


def descend_rows(
    cost: Cost, space: ParameterSpace, starts: Array, full_steps: bool = False, is_last_word: bool = True
) -> Solutions:
    """Return the minimum of each row, from its theta in ``starts``.

    Unless this ``is_last_word``, a search will follow a failure, and so a run that goes astray is given up early.
    """
    tolerance = _tolerance(cost, full_steps)
    if not is_last_word and _is_slow(cost):
        tolerance = tolerance._replace(most=_STEPS_BEFORE_A_SEARCH)
    if cost.extent.batch is None:
        return _descend_alone(cost, space, starts, tolerance, not is_last_word)
    return _descend_together(cost, space, starts, tolerance)


def _is_slow(cost: Cost) -> bool:
    return cost.extent.size > _MANY_POINTS or not (cost.likelihood.exact or cost.likelihood.robust)


def _tolerance(cost: Cost, full_steps: bool) -> Tolerance:
    if cost.extent.batch is not None:
        tolerance = _IN_BATCH
    elif cost.likelihood.is_squares and cost.extent.size < _MANY_POINTS:
        tolerance = _PRECISE_SQUARES
    else:
        tolerance = _PRECISE
    return tolerance._replace(full_steps=True) if full_steps else tolerance


def _descend_alone(
    cost: Cost, space: ParameterSpace, start: Array, tolerance: Tolerance, is_hurried: bool, restarts: int = 0
) -> Solutions:
    """Return the minimum of a cost without rows. ``restarts`` counts the descents that have led to this one."""
    is_exact = cost.likelihood.exact
    if not is_exact:
        cost = integrals.refine(cost, space.to_user(start[0]))
    if cost.extent.size > _MANY_POINTS and not tolerance.full_steps:
        from keenfit.minima.samples import approach_on_samples

        start = approach_on_samples(cost, space, start)
    problem = problem_of(cost, space)
    if is_hurried and tolerance.most > _STEPS_TO_THE_DATA and problem.rough is None:
        minimum = _minimise_unless_astray(cost, problem, start, tolerance)
    else:
        minimum = minimise(problem, start, ONLY_ROW, tolerance)
    # Finer integrals of a runaway would take long for nothing.
    if not is_exact and (minimum.converged[0] or not (is_hurried and _is_slow(cost))):
        cost, problem, minimum = _with_finer_integrals(cost, problem, minimum, start, tolerance)
    found = Solutions(cost, space, *minimum.estimates(), minimum.all_regular)
    if found.regular:
        return found
    from keenfit.minima.examination import examine

    solution = examine(cost, problem, minimum, tolerance)
    if not is_exact and _has_left_its_integrals(solution, minimum):
        if restarts < _MOST_REFINEMENTS:
            return _descend_alone(cost, space, solution.theta[None], tolerance, is_hurried, restarts + 1)
        solution = replace(solution, converged=False)
    found[0] = solution
    return found


def _minimise_unless_astray(cost: Cost, problem: Problem, start: Array, tolerance: Tolerance) -> Minima:
    """Return the minimum that the start leads to, or where the run was given up as it crept along far from the data."""
    minimum = run_loop(problem, start, ONLY_ROW, tolerance._replace(most=_STEPS_TO_THE_DATA))
    if minimum.all_regular:
        return minimum
    if minimum.exhausted[0] and not minimum.stuck[0]:
        space = problem.space
        [misfit] = goodness.misfit(cost, space.to_user(minimum.theta), minimum.value, len(space.free_places))
        if misfit > BAD_FIT:
            return minimum
        the_rest = tolerance._replace(most=tolerance.most - _STEPS_TO_THE_DATA)
        return minimise(problem, minimum.theta, ONLY_ROW, the_rest)
    finish(problem, minimum, ONLY_ROW, tolerance)
    return minimum


def _has_left_its_integrals(solution: Solution, minimum: Minima) -> bool:
    """Return whether the examination of a minimum has led on to a lower one, for which the integrals are too coarse."""
    is_lower = solution.fmin < minimum.value[0] - _SAME_VALUE * solution.unit
    if not (is_lower and np.isfinite(solution.values).all()):
        return False
    return integrals.refine(solution.cost, solution.values) is not solution.cost


def _with_finer_integrals(
    cost: Cost, problem: Problem, minimum: Minima, start: Array, tolerance: Tolerance
) -> tuple[Cost, Problem, Minima]:
    """Return the cost refined until it is accurate at its own minimum, with its problem and that minimum."""
    space = problem.space
    rescales = cost.estimates_its_scale
    for _ in range(_MOST_RESCALINGS if rescales else _MOST_REFINEMENTS):
        finer = integrals.refine(cost, space.to_user(minimum.theta[0])) if minimum.started[0] else cost
        if finer is cost:
            break
        cost = finer
        # A run that failed may have fallen between the nodes of an integral. It then starts afresh.
        if minimum.converged[0] or rescales:
            start = minimum.theta
        problem = problem_of(cost, space)
        minimum = minimise(problem, start, ONLY_ROW, tolerance)
    return cost, problem, minimum


def _descend_together(cost: Cost, space: ParameterSpace, starts: Array, tolerance: Tolerance) -> Solutions:
    """Return the minima of a batch. All rows go together, and then each that needs care goes on by itself."""
    problem = problem_of(cost, space)
    minima = minimise(problem, starts, np.arange(len(starts)), tolerance)
    found = Solutions(cost, space, *minima.estimates(), minima.all_regular and cost.extent.bad_rows is None)
    afresh = _rows_with_a_cost_of_their_own(found, minima)
    goes_on = inexact_rows(found, problem.objective)
    if not found.regular:
        from keenfit.minima.examination import examine_together

        goes_on |= examine_together(found, problem, minima, found.usable & ~afresh & ~goes_on)
    for k in np.flatnonzero(found.usable & (afresh | goes_on)).tolist():
        start = minima.theta[k] if minima.converged[k] and not afresh[k] else starts[k]
        found[k] = descend(cost.rows(k), space, space.to_user(start))
    return found


def _rows_with_a_cost_of_their_own(found: Solutions, minima: Minima) -> Array:
    """Return which rows of a batch would by themselves have another cost, or another idea of what is rounding."""
    cost = found.cost
    apart = np.full(len(found), cost.estimates_its_scale)
    if cost.extent.apart is not None:
        apart |= cost.extent.apart
    if cost.likelihood.has_free_scale and not cost.is_linear(found.space):
        with np.errstate(all="ignore"):
            effects = (found.theta**2 * minima.diagonal)[:, found.space.free]
        apart |= effects.min(axis=1) <= _LOST_IN_ROUNDING * effects.max(axis=1)
    return apart


@np.errstate(all="ignore")
def inexact_rows(found: Solutions, objective: Objective) -> Array:
    """Return which rows of a batch have a minimum that finer integrals would change."""
    finer = None if found.cost.likelihood.exact else integrals.stricter(found.cost)
    if finer is None:
        return np.zeros(len(found), dtype=bool)
    rows = np.arange(len(found))
    own = objective.gradients(found.theta, rows)
    other = finer.objective(found.space).gradients(found.theta, rows)
    pulls = np.where(found.space.free, other.gradient - own.gradient, 0)[:, None] @ found.root
    has_same_value = abs(other.value - own.value) < _SAME_VALUE * found.unit
    has_same_place = np.linalg.norm(pulls[:, 0], axis=1) < 2 * _SAME_PLACE * found.unit
    return np.asarray(~(has_same_value & has_same_place))
