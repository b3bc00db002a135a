"""This module turns minima that are not regular into solutions, with their errors and what is special about them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.minima.origins import far_origin
from keenfit.minima.solution import Solution, Solutions
from keenfit.solve.errors.infinity import at_infinity
from keenfit.solve.errors.rule import Errors, errors_at, finished_without_idle, needs_the_rule
from keenfit.solve.errors.suspects import idle_parameters, on_limits
from keenfit.solve.minima import Minima
from keenfit.solve.minimiser import minimise
from keenfit.solve.objective import EXACT, ONLY_ROW
from keenfit.solve.problem import Problem, Tolerance
from keenfit.solve.valleys import finish_by_qr

_MOST_SADDLES = 4  # that one run may be led off
_LEAST_SINGULAR_VALUE = 1e-14  # rounding then changes an error by about a per cent
_MOST_ROUNDING = 0.02  # in χ²; with more, neither the minimum nor a profile could be trusted


def examine(cost: Cost, problem: Problem, minimum: Minima, tolerance: Tolerance) -> Solution:
    """Return the solution that follows from the one run of a cost without rows."""
    if not minimum.started[0]:
        return replace(_plain_solution(cost, problem, minimum), converged=False, started=False)
    for _ in range(_MOST_SADDLES):
        idle = idle_parameters(problem, minimum, ONLY_ROW)
        if minimum.converged[0] and not needs_the_rule(problem, minimum, idle)[0]:
            return _plain_solution(cost, problem, minimum)
        solution, lower = _by_the_rule(cost, problem, minimum, idle[0], tolerance)
        if lower is None:
            return solution if solution.sound else _in_all_digits(cost, problem, minimum) or solution
        minimum = minimise(problem, lower, ONLY_ROW, tolerance)
    return replace(solution, converged=False)


def _plain_solution(cost: Cost, problem: Problem, minimum: Minima) -> Solution:
    theta, value, unit, root = minimum.estimates()
    return Solution.clear(cost, problem.space, theta[0].copy(), value.item(), unit.item(), root[0].copy())


def _by_the_rule(
    cost: Cost, problem: Problem, minimum: Minima, idle: Array, tolerance: Tolerance
) -> tuple[Solution, Array | None]:
    """Return the solution, and a lower point if the profiles have met one."""
    space = problem.space
    unbounded = np.zeros(len(idle), dtype=bool)
    if idle.any() or not minimum.converged[0]:
        minimum, unbounded = at_infinity(problem, minimum, idle, tolerance)
    if unbounded.any():
        problem = problem.holding(unbounded, minimum.theta[0])
        idle = idle_parameters(problem, minimum, ONLY_ROW)[0]
    minimum = finished_without_idle(problem, minimum, ONLY_ROW, idle[None], tolerance)
    errors = errors_at(problem, minimum, ONLY_ROW, idle[None])
    solution = replace(_solution_of(cost, problem, minimum, errors, 0), space=space, unbounded=unbounded)
    has_met_lower = errors.lower.value[0] < minimum.value[0]
    return solution, errors.lower.theta if has_met_lower else None


def _solution_of(cost: Cost, problem: Problem, minima: Minima, errors: Errors, k: int) -> Solution:
    return replace(
        _plain_solution(cost, problem, minima[[k]]),
        root=errors.root[k],
        converged=bool(minima.converged[k]),
        undetermined=errors.undetermined[k],
        pressed=errors.pressed[k],
        profiled=errors.profiled[k],
    )


def _in_all_digits(cost: Cost, problem: Problem, minimum: Minima) -> Solution | None:
    """Return the solution of linear least squares whose weakest directions only come from a far origin.

    Those are known to be real, and so need no margin above rounding. Return None if rounding hides even them.
    """
    space = problem.space
    if problem.objective.newton or problem.objective.precision > EXACT or not cost.is_linear(space):
        return None
    if not far_origin(cost, minimum.theta[0], space.free):
        return None
    precise = minimum.copy()
    finish_by_qr(problem, precise, ONLY_ROW, ONLY_ROW, _LEAST_SINGULAR_VALUE)
    # The largest of the terms that cancel, in errors of the data.
    largest = (abs(precise.theta) / precise.reaches)[0, space.free].max()
    rounding = max(np.finfo(float).eps * largest, precise.progress.edm[0] / precise.unit[0])
    if (
        precise.conditioning[0] > 0
        and rounding < _MOST_ROUNDING
        and not on_limits(space, precise.theta, 0 * precise.root).any()
    ):
        return _plain_solution(cost, problem, precise)
    return None


def examine_together(found: Solutions, problem: Problem, minima: Minima, wanted: Array) -> Array:
    """Give the ``wanted`` rows of a batch their errors, in place. Return which of them must go on by themselves."""
    goes_on = wanted & ~minima.converged
    rows = np.flatnonzero(wanted & minima.converged & ~minima.regular)
    idle = idle_parameters(problem, minima[rows], rows)
    has_suspects = needs_the_rule(problem, minima[rows], idle)
    rows = rows[has_suspects]
    if not rows.size:
        return np.asarray(goes_on)
    some = minima[rows]
    errors = errors_at(problem, some, rows, idle[has_suspects])
    found.root[rows] = errors.root
    goes_on[rows] = errors.undetermined.any(axis=1) | (errors.lower.value < some.value)
    # The arrays show which parameters are on their limits. Anything else needs a solution of its own.
    is_special = errors.profiled | (errors.pressed & ~on_limits(problem.space, some.theta, errors.root))
    for k in np.flatnonzero((is_special.any(axis=1) | some.met_wall) & ~goes_on[rows]).tolist():
        found[int(rows[k])] = _solution_of(found.cost.rows(int(rows[k])), problem, some, errors, k)
    return np.asarray(goes_on)
