"""These functions minimise a problem from a batch of starts. All do it by running the one loop."""

from __future__ import annotations

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.solve.minima import Minima
from keenfit.solve.problem import Problem, Tolerance
from keenfit.solve.runs import run_loop

_NUDGE = 1e-6  # of a value: enough to leave a point where the slope does not exist
# An error that came from the slope would grow tenfold when the gain that is left falls by this factor.
_FAR_LESS_GAIN = 1e-4
_SAME_ERROR = 0.1

# With numerical derivatives, each digit costs calls of the user's function. The rough objective leads this close:
_ROUGHLY_FOR_SQUARES = Tolerance(goal=1e-7, close=1e-3, most=40)
_ROUGHLY_FOR_LIKELIHOODS = Tolerance(goal=5e-7, close=2e-4, most=40)
# And the precise one goes no closer than this. A likelihood's Hessian takes p² calls, and one from 0.002 errors away
# is right to a thousandth.
_AT_MOST_FOR_SQUARES = Tolerance(goal=1e-12, close=0, most=300)
_AT_MOST_FOR_LIKELIHOODS = Tolerance(goal=1e-10, close=5e-6, most=300)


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
    if not minima.all_regular:
        finish(problem, minima, rows, tolerance)
    return minima


def finish(problem: Problem, minima: Minima, rows: Array, tolerance: Tolerance) -> None:
    """Go on, in place, with the runs that the loop has left short of their minima."""
    from keenfit.solve.valleys import CURVED, finish_in_valleys

    if (minima.converged & (minima.conditioning > CURVED) & ~minima.stale).all():
        return  # nothing below would move them
    _start_where_slopes_exist(problem, minima, rows, tolerance)
    if tolerance.errors:
        _renew_stale_curvatures(problem, minima, rows, tolerance)
    if tolerance.valleys:
        finish_in_valleys(problem, minima, rows, tolerance)
    if minima.stuck.any() or (problem.objective.has_walls and not minima.started.all()):
        from keenfit.solve.walls import finish_along_walls

        finish_along_walls(problem, minima, rows, tolerance, is_thorough=True)


def _approach_roughly(problem: Problem, starts: Array, rows: Array, tolerance: Tolerance) -> tuple[Array, Tolerance]:
    """Return where the rough objective leads, and a looser tolerance for the precise runs that start from there."""
    from keenfit.solve.objectives.secant import Secant

    assert problem.rough is not None
    is_likelihood = problem.objective.newton  # a sum of squares does without second derivatives
    if is_likelihood:
        # A secant remembers the steps of one run, and so cannot serve a batch.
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
    """Look again, in place, where the runs have ended whose curvature may be out of date.

    If their errors prove to depend on the slope that was left, they go on until none is left.
    """
    which = np.flatnonzero(minima.stale)
    looks_at_every_step = tolerance._replace(goal=0)
    for stricter in (tolerance, looks_at_every_step):
        if not which.size:
            return
        renewed = run_loop(problem.of_runs(which), minima.theta[which], rows[which], stricter)
        is_settled = _have_the_same_errors(minima[which], renewed)
        minima[which[renewed.started]] = renewed[renewed.started]
        which = which[~is_settled]


def _have_the_same_errors(before: Minima, after: Minima) -> Array:
    """Return which runs have kept their errors although their slope has all but vanished."""
    old_errors = np.linalg.norm(before.root, axis=2)
    new_errors = np.linalg.norm(after.root, axis=2)
    are_the_same = np.isclose(new_errors, old_errors, rtol=_SAME_ERROR, atol=0).all(axis=1)
    has_less_slope = after.progress.newton_gain < _FAR_LESS_GAIN * before.progress.newton_gain
    return np.asarray(are_the_same & has_less_slope & after.converged)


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
