"""This module finishes the runs that are in a narrow valley, where some parameters nearly make up for each other.

The same loop goes on, in better coordinates if the valley is curved, and in more digits.
"""

from __future__ import annotations

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.minima import Minima
from keenfit.solve.objective import Objective
from keenfit.solve.problem import Problem, Tolerance
from keenfit.solve.runs import run_loop
from keenfit.solve.space import ParameterSpace

# These are conditionings.
CURVED = 1e-5  # below it, the curvature a thousandth of an error from the minimum may be another
_HALF_THE_DIGITS = 1e-7  # below it, normal equations lose more than half of them

_TO_THE_FLOOR = Tolerance(goal=1e-20, close=1e-12, most=100)
_STEPS_IF_STRAIGHT = 150  # a valley that needs more is no straighter in the logarithms
_LAST_STEPS = 20  # in theta itself, after the logarithms
_LEVEL = 1e-6  # in χ²: a run that ends no higher than this above another is as good
_MARGIN = 100.0  # times the precision of the derivatives: a weaker direction is their rounding


def finish_in_valleys(problem: Problem, minima: Minima, rows: Array, tolerance: Tolerance) -> None:
    """Improve, in place, the runs that have used up their steps or ended with a poor conditioning."""
    is_open = minima.started & ~minima.met_wall
    is_newton = problem.objective.newton
    is_curved = is_newton & (minima.conditioning > 0) & (minima.conditioning < CURVED)
    _finish_in_logarithms(problem, minima, rows, tolerance, np.flatnonzero(is_open & (minima.exhausted | is_curved)))
    if minima.has_matrices and not is_newton:
        finish_by_qr(problem, minima, rows, np.flatnonzero(is_open & ~(minima.conditioning > _HALF_THE_DIGITS)))


def finish_by_qr(
    problem: Problem,
    minima: Minima,
    rows: Array,
    which: Array,
    resolution: float = 0.0,
    tolerance: Tolerance = _TO_THE_FLOOR,
) -> None:
    """Go on with these runs, in place, on the Jacobian itself, if the objective is a sum of squares.

    Directions that are weaker than ``resolution`` are left alone. By default it keeps a margin above rounding.
    """
    if not which.size or not problem.objective.is_sum_of_squares(minima.theta[which[:1]], rows[which[:1]]):
        return
    from keenfit.solve.structured import run_on_jacobians

    resolution = resolution or _MARGIN * problem.objective.precision
    precise = run_on_jacobians(problem.of_runs(which), minima.theta[which], rows[which], tolerance, resolution)
    precise.progress.is_by_qr[:] = 1
    minima[which[precise.started]] = precise[precise.started]


class _Logarithmic(Objective):
    """The parameters whose ``signs`` are not 0 are replaced by the logarithms of their sizes."""

    def __init__(self, inner: Objective, signs: Array) -> None:
        self._inner = inner
        self._signs = signs
        self.newton = inner.newton
        self.precision = inner.precision

    def theta_of(self, logarithms: Array) -> Array:
        return np.where(self._signs, self._signs * np.exp(logarithms), logarithms)

    def logarithms_of(self, theta: Array) -> Array:
        return np.where(self._signs, np.log(np.maximum(self._signs * theta, 0)), theta)

    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        plain = self.theta_of(theta)
        answers = self._inner.quadratics(plain, rows)
        stretch = np.where(self._signs, plain, 1)
        answers.gradient[:] *= stretch
        answers.hessian[:] *= stretch[:, None] * stretch[..., None]
        if self.newton:
            np.einsum("rii->ri", answers.hessian)[:] += answers.gradient * abs(self._signs)
        return answers


@np.errstate(all="ignore")
def _finish_in_logarithms(problem: Problem, minima: Minima, rows: Array, tolerance: Tolerance, which: Array) -> None:
    """Go on with these runs, in place, in the logarithms of their amplitudes.

    In a*x^p far from x = 1, or in a*exp(-x/tau) far from 0, the valley is a straight line in log a. In a itself it is
    so curved that Newton's method creeps.
    """
    if not which.size:
        return
    part = problem.of_runs(which)
    free = part.space.free.reshape(-1, minima.size)
    if problem.are_linear(np.asarray(free.any(axis=0))):  # the valley is straight already
        return
    theta = minima.theta[which]
    is_amplitude = np.array([bool(problem.linear((k,))) for k in range(minima.size)])
    is_amplitude &= free.all(axis=0)
    has_one_sign = (np.sign(theta) == np.sign(theta[0])).all(axis=0)
    signs = np.sign(theta[0]) * (is_amplitude & has_one_sign)
    if not signs.any():
        return
    objective = _Logarithmic(problem.objective, signs)
    lower, upper = np.sort(
        [objective.logarithms_of(part.space.lower), objective.logarithms_of(part.space.upper)], axis=0
    )
    if objective.newton:
        tolerance = tolerance._replace(goal=_TO_THE_FLOOR.goal, close=_TO_THE_FLOOR.close)
    in_logarithms = Problem(objective, ParameterSpace(lower, upper), problem.unit)
    brief = tolerance._replace(most=min(tolerance.most, _STEPS_IF_STRAIGHT))
    reached = run_loop(in_logarithms, objective.logarithms_of(theta), rows[which], brief)
    if not reached.converged.any():
        return
    final = run_loop(part, objective.theta_of(reached.theta), rows[which], tolerance._replace(most=_LAST_STEPS))
    is_level = reached.converged & final.converged & (final.reached < minima.reached[which] + _LEVEL * final.unit)
    minima[which[is_level]] = final[is_level]
