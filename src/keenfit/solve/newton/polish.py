"""The last steps of ill-conditioned least squares, by QR and SVD: normal equations square the condition number."""

from __future__ import annotations

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.objective.base import Objective, ParameterSpace
from keenfit.solve.newton import step as newton
from keenfit.solve.newton.minimiser import Minima, Unit, of_problems

WELL_CONDITIONED = 1e-7


def polish(
    objective: Objective, space: ParameterSpace, minima: Minima, rows: Array, unit: Unit, most: int = 100
) -> None:
    """Improves, in place, the minima that normal equations cannot be trusted with."""
    if objective.newton:
        return
    for k in np.flatnonzero(minima.started & ~(minima.conditioning > WELL_CONDITIONED)).tolist():
        if not _levenberg_marquardt(objective, of_problems(space, k), minima[k : k + 1], rows[k : k + 1], unit, most):
            return


def _levenberg_marquardt(
    objective: Objective, space: ParameterSpace, minimum: Minima, row: Array, unit: Unit, most: int
) -> bool:
    """Returns False if the cost is not a sum of squares."""
    theta, damping, last = minimum.theta.copy(), 0.0, np.inf
    value, status = objective.values(theta, row), newton.EXHAUSTED
    for _ in range(most):
        if (triangle := objective.triangle(theta, row)) is None:
            return False
        if not np.isfinite(triangle).all():
            return True
        factor, residuals = triangle[0, :-1, :-1], triangle[0, :-1, -1]
        gradient, norms, one = 2 * residuals @ factor, np.linalg.norm(factor, axis=0), float(unit.at(value)[0])
        held = ((theta[0] <= space.lower) & (gradient > 0)) | ((theta[0] >= space.upper) & (gradient < 0))
        movable = space.free & ~held & (norms > 0) & np.isfinite(norms)
        left, singular, right = np.linalg.svd(factor[:, movable] / norms[movable], full_matrices=False)
        along = np.where(singular > 100 * objective.precision, residuals @ left, 0)
        edm = float(along @ along)
        blind = edm < 1e-7 * one
        if edm < 1e-20 * one or (blind and edm > 0.8 * last):
            status = newton.CONVERGED
            break
        for _ in range(30):
            trial = theta.copy()
            with np.errstate(all="ignore"):
                trial[0, movable] -= (along * singular / (singular**2 + damping + 1e-300)) @ right / norms[movable]
            trial = np.clip(trial, space.lower, space.upper)
            if (reached := objective.values(trial, row))[0] < value[0] + 1e-5 * one * blind:
                break
            damping = max(8 * damping, singular[along != 0][-1] ** 2)
        else:
            status = newton.STALLED
            break
        theta, value, last, damping = trial, reached, edm, damping / 10
    minimum.theta[:], minimum.value[:], minimum.gradient[:], minimum.status[:] = theta, value, gradient, status
    minimum.hessian[:], minimum.unit[:], minimum.states[:, newton.EDM] = 2 * factor.T @ factor, one, edm
    minimum.conditioning[:] = 0  # so that the covariance, too, comes from the decomposition
    return True
