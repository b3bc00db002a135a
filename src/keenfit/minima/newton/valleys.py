"""The Hessian at the floor of a narrow valley.

A run's Hessian belongs to the point before its last step. If the valley is curved, the slope that is left there adds
curvature along the floor, which hides a degeneracy. More of Newton's steps would slide along it and off again.
"""

from __future__ import annotations

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.minima.newton import step as newton
from keenfit.minima.newton.minimiser import Minima, Tolerance, Unit, minimise
from keenfit.solve.objective import Objective
from keenfit.solve.space import ParameterSpace

_ONE_LOOK = Tolerance(0, 0, most=1)
_DAMPING = 1e-4  # it leaves the steps across a valley, and stops those along it
_ROUNDING = 1e-7  # in χ²


@np.errstate(all="ignore")
def renew_hessians(objective: Objective, space: ParameterSpace, minima: Minima, rows: Array, unit: Unit) -> None:
    """In place, for the minima that may lie in such a valley."""
    inside = (minima.theta > space.lower) & (minima.theta < space.upper)
    effects = minima.theta**2 * np.diagonal(minima.hessian, axis1=1, axis2=2) / minima.unit[:, None]
    least = effects.min(axis=1, where=inside, initial=np.inf)
    curved = (minima.conditioning < newton.NARROW) | (minima.conditioning**2 * least < newton.BENT)
    if not (again := np.flatnonzero(curved & (minima.status == newton.CONVERGED))).size:
        return
    space, rows, inside = space.of_runs(again), rows[again], inside[again]
    seen = minimise(objective, space, minima.theta[again], rows, unit, _ONE_LOOK)
    for _ in range(2):
        nearer = np.clip(seen.theta + _across(seen, inside), space.lower, space.upper)
        seen = minimise(objective, space, nearer, rows, unit, _ONE_LOOK)
    is_level = seen.started & (seen.value < minima.value[again] + _ROUNDING * seen.unit + 1e-13 * abs(seen.value))
    seen.status[:] = newton.CONVERGED
    minima.states[again[is_level]] = seen.states[is_level]


def _across(seen: Minima, inside: Array) -> Array:
    scale = np.sqrt(abs(np.diagonal(seen.hessian, axis1=1, axis2=2)))
    inverse = np.where(inside & (scale > 0), 1 / scale, 0)
    scaled = np.nan_to_num(seen.hessian * inverse[:, None] * inverse[..., None], posinf=0, neginf=0)
    slope = np.nan_to_num(seen.gradient * inverse)[..., None]
    return np.asarray(-inverse * np.linalg.solve(scaled + _DAMPING * np.eye(scale.shape[1]), slope)[..., 0])
