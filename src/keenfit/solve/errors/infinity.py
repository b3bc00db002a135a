"""A parameter may run to infinity, where the model has a proper limit. The data then bounds it on one side only."""

from __future__ import annotations

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.solve.errors.suspects import nonlinear_parameters
from keenfit.solve.loop.trust_region import FAINT
from keenfit.solve.minima import Minima
from keenfit.solve.minimiser import minimise
from keenfit.solve.objective import ONLY_ROW
from keenfit.solve.problem import Problem, Tolerance

_FACTORS = 3 * 10.0 ** np.arange(-40, 9)  # of a value; a run may have gone far beyond where its cost ceased to change
_STILL = 1e-4  # in χ²: the change over a decade, at which the cost has ceased to change
_STILL_DECADES = 5  # for which it must stay down; farther out, rounding may spoil the model
# In χ²: what a run may owe to rounding. One that did not end may have run far enough to lose digits.
_SLACK = 0.01
_SLACK_OF_A_RUNAWAY = 0.5


@np.errstate(all="ignore")
def at_infinity(problem: Problem, minimum: Minima, idle: Array, tolerance: Tolerance) -> tuple[Minima, Array]:
    """Return the minimum of one run, and which of its parameters have run to infinity.

    Each of those is held where the cost has just ceased to change.
    """
    theta = minimum.theta[0]
    nonlinear = nonlinear_parameters(problem)
    has_converged = bool(minimum.converged[0])
    slack = float(minimum.unit[0]) * (_SLACK if has_converged else _SLACK_OF_A_RUNAWAY)
    is_faint = ~(theta * theta * minimum.diagonal[0] > FAINT * minimum.unit[0])
    absent = problem.space.free & ~nonlinear & is_faint
    absent[list(problem.space.transform.places)] = False
    far = theta.copy()
    may_be_running = not (has_converged or problem.objective.has_false_edges)  # or else it has stopped for a reason
    for k in np.flatnonzero(nonlinear if may_be_running else nonlinear & idle).tolist():
        far[k] = _where_it_levels_off(problem, minimum, far, k, absent, slack)
    unbounded = far != theta
    if unbounded.any():
        held = minimise(problem.holding(unbounded, far), far[None], ONLY_ROW, tolerance)
        if held.converged[0] and held.value[0] < minimum.value[0] + slack:
            return held, unbounded
    return minimum, np.zeros(len(theta), dtype=bool)


def _where_it_levels_off(problem: Problem, minimum: Minima, theta: Array, k: int, absent: Array, slack: float) -> float:
    """Return the size of parameter k from which the cost stays at its minimum; or its value, if there is none.

    Smaller sizes must be excluded, and not merely through an amplitude that is as good as ``absent``.
    """
    space = problem.space
    unit = minimum.unit[0]
    points = np.tile(theta, (len(_FACTORS), 1))
    points[:, k] *= _FACTORS
    if not space.lower[k] <= points[-1, k] <= space.upper[k]:
        return float(theta[k])
    rows = ONLY_ROW.repeat(len(points))
    inside = space.clip(points)
    if absent.any() and not (problem.objective.values(inside * ~absent, rows) > minimum.value[0] + unit).any():
        return float(theta[k])
    rises = problem.objective.values(inside, rows) - minimum.value[0]
    is_still = abs(np.diff(rises)) < _STILL * unit
    is_bounded_below = np.logical_or.accumulate(rises > unit)
    has_levelled_off = is_still[:-1] & is_still[1:] & (is_bounded_below & (rises < slack))[:-2]
    first = int(has_levelled_off.argmax())
    if not has_levelled_off.any() or (rises[first : first + _STILL_DECADES] > slack).any():
        return float(theta[k])
    return float(points[first, k])
