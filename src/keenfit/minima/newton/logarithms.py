"""Amplitudes by their logarithms, for valleys along which one changes by decades.

In a*x^p far from x = 1, or in a*exp(-x/tau) far from 0, the valley is a straight line in log a. In a itself it is so
curved that Newton's method creeps.
"""

from __future__ import annotations

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.minima.newton import step as newton
from keenfit.minima.newton.minimiser import Minima, Tolerance, Unit, minimise
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.objective import Objective
from keenfit.solve.space import ParameterSpace

_NARROW = 1e-5  # of the conditioning; below it the curvature a thousandth of an error from the minimum may be another


class _Logarithmic(Objective):
    """The parameters whose ``signs`` are not 0 are replaced by the logarithms of their sizes."""

    def __init__(self, inner: Objective, signs: Array) -> None:
        self._inner, self._signs, self.newton, self.precision = inner, signs, inner.newton, inner.precision

    def outer(self, logs: Array) -> Array:
        return np.where(self._signs, self._signs * np.exp(logs), logs)

    def inner(self, theta: Array) -> Array:
        return np.where(self._signs, np.log(np.maximum(self._signs * theta, 0)), theta)

    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        outer = self.outer(theta)
        answers, stretch = self._inner.quadratics(outer, rows), np.where(self._signs, outer, 1)
        gradient, hessian = answers.gradient, answers.hessian
        gradient *= stretch
        hessian *= stretch[:, None] * stretch[..., None]
        if self.newton:
            hessian += (gradient * abs(self._signs))[:, None] * np.eye(len(self._signs))
        return answers


@np.errstate(all="ignore")
def continue_in_logarithms(
    cost: Cost,
    objective: Objective,
    space: ParameterSpace,
    minima: Minima,
    rows: Array,
    unit: Unit,
    tolerance: Tolerance,
) -> None:
    """Improves, in place, the runs that ran out of steps or ended in a narrow valley."""
    narrow = (minima.conditioning > 0) & (minima.conditioning < _NARROW) & objective.newton
    if not (again := np.flatnonzero((minima.status == newton.EXHAUSTED) | narrow)).size:
        return
    amplitudes = [k for k in range(len(cost.names)) if cost.linear((k,))]
    theta, limits, signs = minima.theta[again], space.of_runs(again), np.zeros(minima.theta.shape[1])
    for k in (k for k in amplitudes if limits.free[..., k].all()):
        signs[k] = np.sign(theta[0, k]) * (np.sign(theta[:, k]) == np.sign(theta[0, k])).all()
    if not signs.any():
        return
    logarithmic = _Logarithmic(objective, signs)
    tight = tolerance._replace(goal=1e-20, close=1e-12) if objective.newton else tolerance
    ends = np.sort([logarithmic.inner(limits.lower), logarithmic.inner(limits.upper)], axis=0)
    reached = minimise(logarithmic, ParameterSpace(*ends), logarithmic.inner(theta), rows[again], unit, tight)
    final = minimise(
        objective, limits, logarithmic.outer(reached.theta), rows[again], unit, tolerance._replace(most=20)
    )
    better = reached.converged & final.converged & (final.reached < minima.reached[again] + 1e-6 * final.unit)
    minima.states[again[better]] = final.states[better]
