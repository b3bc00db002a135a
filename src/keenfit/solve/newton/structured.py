"""Damped Newton steps for curvatures that solve themselves: Jacobians and block arrows."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.objective.curvature import Curvature
from keenfit.objective.objective import Objective
from keenfit.objective.space import ParameterSpace
from keenfit.solve.newton import step as newton
from keenfit.solve.newton.covariance import root_of
from keenfit.solve.newton.minimiser import Minima, Tolerance, Unit, minimise

_WELL_CONDITIONED = 1e-7  # above it, normal equations keep half the digits
_BLIND = 1e-7  # in χ²; so small a gain is lost in the rounding of the values, and only the gradient can show it
_MOST_STEPS, _MOST_DAMPINGS = 100, 30


def polish(objective: Objective, space: ParameterSpace, minima: Minima, rows: Array, unit: Unit) -> None:
    """Improves, in place, the sums of squares that normal equations cannot be trusted with."""
    if objective.newton:
        return
    for k in np.flatnonzero(minima.started & ~(minima.conditioning > _WELL_CONDITIONED)).tolist():
        one = slice(k, k + 1)
        if _descend(objective.jacobian, objective, space.of_problems(k), minima[one], rows[one], unit, 1e-20):
            minima.conditioning[k] = 0  # so that the covariance, too, comes from the decomposition


def minimise_by_blocks(
    objective: Objective, space: ParameterSpace, starts: Array, rows: Array, unit: Unit, tolerance: Tolerance
) -> Minima:
    """``minimise`` in time that grows with the number of blocks, where that leads to a clear minimum."""
    minima = Minima.blank(*starts.shape)
    minima.theta[:] = np.clip(starts, space.lower, space.upper)
    for k in range(len(starts)):
        one, limits = slice(k, k + 1), space.of_problems(k)
        arrow = _descend(objective.block_arrow, objective, limits, minima[one], rows[one], unit, tolerance.goal)
        covariance = arrow.covariance(limits.free) if arrow and minima.converged[k] else None
        if covariance is None:
            minima.states[k] = minimise(objective, limits, minima.theta[one], rows[one], unit, tolerance).states
        else:
            inflation = (covariance.diagonal() * minima.hessian[k].diagonal())[limits.free].max(initial=2)
            minima.root[k], minima.conditioning[k] = root_of(covariance * minima.unit[k]), 2 / inflation
    return minima


@np.errstate(all="ignore")
def _descend(
    curvature_at: Callable[[Array, Array], Curvature | None],
    objective: Objective,
    space: ParameterSpace,
    minimum: Minima,
    row: Array,
    unit: Unit,
    goal: float,
) -> Curvature | None:
    """Levenberg and Marquardt's method, in place. Returns the last curvature, or None if there is none of this kind."""
    theta, damping, last = minimum.theta.copy(), 0.0, np.inf
    value, status = objective.values(theta, row), newton.EXHAUSTED
    for _ in range(_MOST_STEPS):
        if (curvature := curvature_at(theta, row)) is None or not np.isfinite(value[0]):
            return None
        gradient, one = curvature.gradient, float(unit.at(value)[0])
        held = ((theta[0] <= space.lower) & (gradient > 0)) | ((theta[0] >= space.upper) & (gradient < 0))
        steps = curvature.solve(space.free & ~held)
        blind = steps.gain < _BLIND * one
        if steps.gain < goal * one or (blind and steps.gain > 0.8 * last):
            status = newton.CONVERGED
            break
        for _ in range(_MOST_DAMPINGS):
            if (step := steps.at(damping)) is not None:
                trial = np.clip(theta + step, space.lower, space.upper)
                if (reached := objective.values(trial, row))[0] < value[0] + 100 * _BLIND * one * blind:
                    break
            damping = max(8 * damping, steps.damping)
        else:
            status = newton.STALLED
            break
        theta, value, last, damping = trial, reached, steps.gain, damping / 10
    assert curvature is not None
    minimum.theta[:], minimum.value[:], minimum.gradient[:], minimum.status[:] = theta, value, gradient, status
    minimum.hessian[:], minimum.unit[:], minimum.edm[:] = curvature.dense(), one, steps.gain
    return curvature
