"""These two functions minimise a problem from a batch of starts. Both do it by running the one loop."""

from __future__ import annotations

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.solve.minima import Minima
from keenfit.solve.problem import Problem, Tolerance
from keenfit.solve.runs import run_loop

_NUDGE = 1e-6  # of a value: enough to leave a point where the slope does not exist

# With numerical derivatives, each digit costs calls of the user's function. The rough objective leads this close:
_ROUGHLY_FOR_SQUARES = Tolerance(1e-7, 1e-3, 40)
_ROUGHLY_FOR_LIKELIHOODS = Tolerance(5e-7, 2e-4, 40)
# And the precise one goes no closer than this. A likelihood's Hessian takes p² calls, and one from 0.002 errors away
# is right to a thousandth.
_AT_MOST_FOR_SQUARES = Tolerance(1e-12, 0, 300)
_AT_MOST_FOR_LIKELIHOODS = Tolerance(1e-10, 5e-6, 300)


def go_downhill(problem: Problem, starts: Array, rows: Array, tolerance: Tolerance) -> Minima:
    """Return where each start leads, within the limits and the declared walls. A search uses this for its candidates.

    ``starts`` has a row for each run, and ``rows`` says which row of the data each run fits.
    """
    minima = run_loop(problem, starts, rows, tolerance)
    if (problem.objective.has_walls or problem.space.linear_limits) and minima.blocked.any():
        from keenfit.solve.walls import finish_along_walls

        finish_along_walls(problem, minima, rows, tolerance, is_thorough=False)
    return minima


def minimise(problem: Problem, starts: Array, rows: Array, tolerance: Tolerance) -> Minima:
    """Return the minimum that each start leads to, also where it lies on an edge or in a narrow valley."""
    if problem.rough is not None:
        starts, tolerance = _approach_roughly(problem, starts, rows, tolerance)
    minima = run_loop(problem, starts, rows, tolerance)
    if minima.all_regular:
        return minima
    from keenfit.solve.valleys import finish_in_valleys

    _start_where_slopes_exist(problem, minima, rows, tolerance)
    if tolerance.errors:
        _renew_stale_curvatures(problem, minima, rows, tolerance)
    finish_in_valleys(problem, minima, rows, tolerance)
    if minima.stuck.any() or (problem.objective.has_walls and not minima.started.all()):
        from keenfit.solve.walls import finish_along_walls

        finish_along_walls(problem, minima, rows, tolerance, is_thorough=True)
    return minima


def _approach_roughly(problem: Problem, starts: Array, rows: Array, tolerance: Tolerance) -> tuple[Array, Tolerance]:
    """Return starts close to the minima, from the rough objective; and the tolerance that its calls are worth."""
    from keenfit.solve.objectives.secant import Secant

    assert problem.rough is not None
    if problem.objective.newton:
        rough = Secant(problem.rough) if len(starts) == 1 else problem.rough
        roughly = _ROUGHLY_FOR_LIKELIHOODS
        at_most = _AT_MOST_FOR_LIKELIHOODS
    else:
        rough = problem.rough
        roughly = _ROUGHLY_FOR_SQUARES
        at_most = _AT_MOST_FOR_SQUARES
    near = run_loop(problem._replace(objective=rough), starts, rows, roughly._replace(full_steps=tolerance.full_steps))
    tolerance = tolerance._replace(
        goal=max(tolerance.goal, at_most.goal),
        close=max(tolerance.close, at_most.close),
        most=min(tolerance.most, at_most.most),
    )
    return np.where(near.started[:, None], near.theta, starts), tolerance


def _renew_stale_curvatures(problem: Problem, minima: Minima, rows: Array, tolerance: Tolerance) -> None:
    """Run the loop again, in place and from where they ended, for the runs whose curvature may be out of date."""
    which = np.flatnonzero(minima.stale)
    if which.size:
        looks_at_every_step = tolerance._replace(goal=0)
        renewed = run_loop(problem.of_runs(which), minima.theta[which], rows[which], looks_at_every_step)
        minima[which[renewed.started]] = renewed[renewed.started]


def _start_where_slopes_exist(problem: Problem, minima: Minima, rows: Array, tolerance: Tolerance) -> None:
    """Start again, in place and from just beside, the runs whose start has a value but no slope, as sqrt(0) has."""
    for sign in (1, -1):
        which = np.flatnonzero(~minima.started & np.isfinite(minima.value))
        if not which.size:
            return
        theta = minima.theta[which]
        is_culprit = ~np.isfinite(minima.gradient[which] + minima.diagonal[which])
        beside = theta + sign * _NUDGE * np.where(theta != 0, abs(theta), 1) * is_culprit
        minima.keep_lower(which, run_loop(problem.of_runs(which), beside, rows[which], tolerance))
