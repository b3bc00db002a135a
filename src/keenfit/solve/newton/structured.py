"""Damped steps by the QR decomposition, for sums of squares whose normal equations are ill-conditioned."""

from __future__ import annotations

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.objective.objective import Objective
from keenfit.objective.space import ParameterSpace
from keenfit.solve.newton import step as newton
from keenfit.solve.newton.minimiser import Minima, Unit

_WELL_CONDITIONED = 1e-7  # above it, normal equations keep half the digits
_BLIND = 1e-7  # in χ²; so small a gain is lost in the rounding of the values, and only the gradient can show it
_GOAL, _MOST_STEPS, _MOST_DAMPINGS = 1e-20, 100, 30


def polish(objective: Objective, space: ParameterSpace, minima: Minima, rows: Array, unit: Unit) -> None:
    """Improves, in place, the sums of squares that normal equations cannot be trusted with."""
    if objective.newton:
        return
    for k in np.flatnonzero(minima.started & ~(minima.conditioning > _WELL_CONDITIONED)).tolist():
        one = slice(k, k + 1)
        if _descend(objective, space.of_problems(k), minima[one], rows[one], unit):
            minima.conditioning[k] = 0  # so that the covariance, too, comes from the decomposition


@np.errstate(all="ignore")
def _descend(
    objective: Objective,
    space: ParameterSpace,
    minimum: Minima,
    row: Array,
    unit: Unit,
) -> bool:
    """Levenberg and Marquardt's method, in place. Returns whether there was a Jacobian."""
    theta, damping, last = minimum.theta.copy(), 0.0, np.inf
    value, status = objective.values(theta, row), newton.EXHAUSTED
    for _ in range(_MOST_STEPS):
        if (curvature := objective.jacobian(theta, row)) is None or not np.isfinite(value[0]):
            return False
        gradient, one = curvature.gradient, float(unit.at(value)[0])
        held = ((theta[0] <= space.lower) & (gradient > 0)) | ((theta[0] >= space.upper) & (gradient < 0))
        steps = curvature.solve(space.free & ~held)
        blind = steps.gain < _BLIND * one
        if steps.gain < _GOAL * one or (blind and steps.gain > 0.8 * last):
            status = newton.CONVERGED
            break
        for _ in range(_MOST_DAMPINGS):
            trial = np.clip(theta + steps.at(damping), space.lower, space.upper)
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
    return True
