"""Damped steps by the QR decomposition, for sums of squares whose normal equations are ill-conditioned."""

from __future__ import annotations

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.minima.newton import step as newton
from keenfit.minima.newton.minimiser import Minima, Unit
from keenfit.solve.objective import EXACT, ONLY_ROW, Objective
from keenfit.solve.space import ParameterSpace

_WELL_CONDITIONED = 1e-7  # above it, normal equations keep half the digits
_BLIND = 1e-7  # in χ²; so small a gain is lost in the rounding of the values, and only the gradient can show it
_LEAST_SINGULAR = 1e-14  # relative; rounding then changes an error by about a per cent
_NOISE = 0.02  # in χ²; with more rounding than that, neither the minimum nor a profile could be trusted
_REFINEMENTS = 4  # steps, each of which mends the rounding of the last
_GOAL, _MOST_STEPS, _MOST_DAMPINGS = 1e-20, 100, 30


def polish(objective: Objective, space: ParameterSpace, minima: Minima, rows: Array, unit: Unit) -> None:
    """Improves, in place, the sums of squares that normal equations cannot be trusted with."""
    if objective.newton:
        return
    for k in np.flatnonzero(minima.started & ~(minima.conditioning > _WELL_CONDITIONED)).tolist():
        one = slice(k, k + 1)
        if _descend(objective, space.of_runs(k), minima[one], rows[one], unit):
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


@np.errstate(all="ignore")
def solve_in_all_digits(
    objective: Objective, space: ParameterSpace, minimum: Minima, unit: Unit
) -> tuple[Array, float, float, Array] | None:
    """Return the parameters, the minimum, its unit and the covariance's root; or None if rounding hides them.

    It is for linear least squares whose weakest directions are known to be real, and so need no margin.
    """
    if objective.newton or objective.precision > EXACT:
        return None
    theta = minimum.theta.copy()
    free = space.free
    for _ in range(_REFINEMENTS):
        jacobian = objective.jacobian(theta, ONLY_ROW)
        if jacobian is None:
            return None
        norms = np.linalg.norm(jacobian.factor[:, free], axis=0)
        if not norms.all():
            return None
        left, singular, right = np.linalg.svd(jacobian.factor[:, free] / norms, full_matrices=False)
        if not singular[-1] > _LEAST_SINGULAR:
            return None
        along = jacobian.residuals @ left
        inverse = right.T / singular / norms[:, None]
        theta[0, free] -= inverse @ along
    value = objective.values(theta, ONLY_ROW)
    one = float(unit.at(value)[0])
    is_inside = ((theta[0] > space.lower) & (theta[0] < space.upper))[free].all()
    rounding = np.finfo(float).eps * abs(theta[0, free] * norms).max() / np.sqrt(one)  # of the terms that cancel
    if not (is_inside and max(rounding, along @ along / one) < _NOISE):
        return None
    root = np.zeros((len(free), len(singular)))
    root[free] = inverse * np.sqrt(one)
    return theta[0], float(value[0]), one, root
