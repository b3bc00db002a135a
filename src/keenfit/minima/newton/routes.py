"""Minimising a batch by the cheapest route that is safe for its cost."""

from __future__ import annotations

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.minima.newton import step as newton
from keenfit.minima.newton.covariance import steepen_at_limits
from keenfit.minima.newton.logarithms import continue_in_logarithms
from keenfit.minima.newton.minimiser import Minima, Tolerance, Unit, minimise, unit_of
from keenfit.minima.newton.secant import Secant
from keenfit.minima.newton.structured import polish
from keenfit.minima.newton.valleys import renew_hessians
from keenfit.solve.objective import Objective
from keenfit.solve.space import ParameterSpace

_MOST_FOR_NATIVE_STEPS = 400  # parameters; with more, each takes a tenth of a second


def minimise_batch(
    cost: Cost,
    space: ParameterSpace,
    starts: Array,
    rows: Array,
    tolerance: Tolerance,
    base: ParameterSpace | None = None,
) -> tuple[Objective, Minima]:
    """``base`` is the common space, if each problem has its own limits."""
    unit, base = unit_of(cost, base or space), base or space
    if not cost.likelihood.compiled:
        nearly = (
            Tolerance(1e-7, 1e-3, 40, tolerance.full_steps)
            if cost.likelihood.is_squares
            else Tolerance(5e-7, 2e-4, 40, tolerance.full_steps)
        )
        rough = cost.objective(base, rough=True)
        rough = Secant(rough) if len(starts) == 1 and not cost.likelihood.is_squares else rough
        approach = minimise(rough, space, starts, rows, unit, nearly)
        starts = np.where(approach.started[:, None], approach.theta, starts)
        tolerance = tolerance._replace(goal=max(tolerance.goal, 1e-12), most=min(tolerance.most, 300))
        if (
            not cost.likelihood.is_squares
        ):  # a Hessian takes p² calls, and one from 0.002σ away is right to a thousandth
            tolerance = tolerance._replace(goal=max(tolerance.goal, 1e-10), close=max(tolerance.close, 5e-6))
    objective = cost.objective(base)
    if objective.has_blocks:
        return objective, _by_blocks(objective, space, starts, rows, unit, tolerance)
    minima = minimise(objective, space, starts, rows, unit, tolerance)
    if minima.all_regular:
        return objective, minima
    if is_narrow := minima.conditioning.min() < newton.NARROW:
        continue_in_logarithms(cost, objective, space, minima, rows, unit, tolerance)
    if objective.newton:
        renew_hessians(objective, space, minima, rows, unit)
    if is_narrow:
        polish(objective, space, minima, rows, unit)
    if tolerance.errors and not cost.likelihood.is_squares and space.lower.ndim == 1:
        steepen_at_limits(space, minima)
    return objective, minima


def _by_blocks(
    objective: Objective, space: ParameterSpace, starts: Array, rows: Array, unit: Unit, tolerance: Tolerance
) -> Minima:
    """The trust region takes over where that has not converged."""
    from keenfit.minima.newton.blocks import minimise_by_blocks

    minima = minimise_by_blocks(objective, space, starts, rows, unit, tolerance)
    if starts.shape[1] <= _MOST_FOR_NATIVE_STEPS:
        for k in np.flatnonzero(minima.started & ~minima.converged).tolist():
            other = minimise(objective, space.of_runs(k), minima.theta[[k]], rows[[k]], unit, tolerance)
            kept = None if tolerance.errors else newton.HEADER + 2 * starts.shape[1] + 1
            minima.states[k, :kept] = other.states[0, :kept]
    if tolerance.errors:
        polish(objective, space, minima, rows, unit)
    return minima
