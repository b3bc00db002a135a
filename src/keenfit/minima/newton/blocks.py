"""Newton's method for large problems, one at a time: LAPACK does the algebra, and each step respects the limits."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.blas import serial_algebra
from keenfit.engine.runtime.progress import progress
from keenfit.minima.newton import step as newton
from keenfit.minima.newton.covariance import TRUSTED
from keenfit.minima.newton.minimiser import Minima, Tolerance, Unit
from keenfit.solve.curvature.arrow import BlockArrow
from keenfit.solve.objective import Objective
from keenfit.solve.space import ParameterSpace

_LEAST_DAMPING, _FIRST_DAMPING, _MOST_DAMPING = 1e-12, 1e-3, 1e12  # in units of each parameter's curvature
_BLIND = 1e-7  # in χ²; so small a gain is lost in the rounding of the values, and only the gradient can show it
_MOST_STEPS, _MOST_SETS, _MOST_HALVINGS, _MOST_CORRECTIONS = 300, 8, 6, 3
_FASTEST_FALL = 0.05  # the share that one step leaves of a parameter with a pole at 0; Newton climbs back slowly
_FAR = 1.0  # in χ²: with more left to gain, the convex stand-in leads better than a damped Hessian does


class _Step(NamedTuple):
    """``is_whole`` unless a limit has cut it short."""

    move: Array
    gain: float
    is_whole: bool


def minimise_by_blocks(
    objective: Objective, space: ParameterSpace, starts: Array, rows: Array, unit: Unit, tolerance: Tolerance
) -> Minima:
    minima = Minima.blank(len(starts), starts.shape[1], tolerance.errors)
    minima.theta[:] = np.clip(starts, space.lower, space.upper)
    with np.errstate(all="ignore"), serial_algebra(), progress("Fits", len(starts)) as advance:
        for k in range(len(starts)):
            one, limits = minima[k : k + 1], space.of_runs(k)
            if (arrow := _descend(objective, limits, one, rows[k : k + 1], unit, tolerance)) is not None:
                one.curvatures[:] = arrow.curvatures
                if tolerance.errors:
                    _find_errors(arrow, limits, one)
            advance(1)
    return minima


def _step_within(arrow: BlockArrow, free: Array, low: Array, high: Array, added: Array) -> _Step | None:
    """To the minimum of the quadratic in a box, by a primal-dual active set. None if that is not convex."""
    gradient = arrow.gradient
    pinned = ~free | ((low >= 0) & (gradient > 0)) | ((high <= 0) & (gradient < 0))
    move, slope = np.zeros(len(gradient)), gradient
    for attempt in range(_MOST_SETS):
        if (factors := arrow.factors(~pinned, added)) is None:
            return None
        move = move + factors.solve(-slope)
        if (beyond := (move < low) | (move > high)).any():
            move, pinned = np.clip(move, low, high), pinned | beyond
        elif not attempt:
            return _Step(move, float(-gradient @ move + added @ move**2) / 2, True)
        slope = gradient + arrow.times(move) + added * move
        if not beyond.any():
            loose = free & pinned & (((move <= low) & (slope < 0)) | ((move >= high) & (slope > 0)))
            if not loose.any():
                break
            pinned = pinned & ~loose
    return _Step(move, float(-(gradient + slope - added * move) @ move / 2), not move[pinned].any())


def _off_saddle(arrow: BlockArrow, movable: Array, stiffness: Array) -> Array | None:
    """A move along the most negative curvature, if there is any to speak of."""
    scale = np.sqrt(stiffness[movable])
    values, vectors = np.linalg.eigh(np.nan_to_num(arrow.dense()[np.ix_(movable, movable)] / scale / scale[:, None]))
    if not values[0] < -1e-6:
        return None
    move = np.zeros(len(movable))
    move[movable] = vectors[:, 0] / scale
    return move if move @ arrow.gradient <= 0 else -move


def _descend(
    objective: Objective, space: ParameterSpace, minimum: Minima, row: Array, unit: Unit, tolerance: Tolerance
) -> BlockArrow | None:
    """In place. Returns the last curvature, or None if the cost has no value at the start."""
    theta, free, status = minimum.theta[0].copy(), space.free, newton.EXHAUSTED
    value, damping, last, stiffness = objective.values(theta[None], row).item(), 0.0, math.inf, np.zeros(len(theta))
    for count in range(min(tolerance.most, _MOST_STEPS)):
        arrow, one = objective.block_arrow(theta[None], row), unit.at(np.array(value)).item()
        arrow.gradient[~free] = np.nan_to_num(arrow.gradient[~free], posinf=0, neginf=0)
        if not math.isfinite(value + arrow.gradient.sum()):
            minimum.value[:], minimum.status[:] = value, newton.STALLED if count else newton.NO_START
            return None
        # A fading memory keeps a parameter from leaping where its curvature happens to vanish.
        stiffness = np.maximum(np.nan_to_num(abs(arrow.curvatures)), 0.5 * stiffness)
        stiffness = np.where(stiffness > 0, stiffness, arrow.gradient**2 / one)
        movable, floor = free & (stiffness > 0), space.lower
        floor = (
            floor
            if arrow.positive is None
            else np.maximum(floor, np.where(arrow.positive, _FASTEST_FALL * theta, -np.inf))
        )
        box, gradient = (floor - theta, space.upper - theta), arrow.gradient
        step = _step_within(arrow, movable, *box, max(damping, _LEAST_DAMPING) * stiffness)
        is_exact, is_indefinite = step is not None and not damping, step is None
        if step is None and last > _FAR * one:
            fisher = objective.block_arrow(theta[None], row, convex=True)
            step = _step_within(fisher, movable, *box, max(damping, _LEAST_DAMPING) * stiffness)
        while (step is None or step.gain < 0) and damping < _MOST_DAMPING:
            is_exact, damping = False, max(4 * damping, _FIRST_DAMPING)
            step = _step_within(arrow, movable, *box, damping * stiffness)
        if step is None:
            status = newton.STALLED
            break
        move, gain, is_whole = step
        if is_exact and is_whole and _is_near(gain / one, last / one, objective.newton, tolerance):
            theta, value, gradient, status = theta + move, value - gain, gradient + arrow.times(move), newton.CONVERGED
            break
        is_blind = gain < _BLIND * one
        if is_blind and is_indefinite:
            inside = movable & (theta > space.lower) & (theta < space.upper)
            if not inside.any() or (away := _off_saddle(arrow, inside, stiffness / one)) is None:
                status = newton.CONVERGED
                break
            move, is_blind = away, False
        halvings, corrections = 0, 0
        while halvings < _MOST_HALVINGS:
            trial = np.where(move <= box[0], floor, np.where(move >= box[1], space.upper, theta + move))
            if (reached := objective.values(trial[None], row).item()) < value + 100 * _BLIND * one * is_blind:
                theta, value = trial, reached
                break
            better = None
            for convex in (False, True)[: 2 * (corrections < _MOST_CORRECTIONS)]:
                if not better and (walled := objective.before_walls(theta[None], row, move, convex, corrections > 0)):
                    better = _step_within(walled, movable, *box, max(damping, _LEAST_DAMPING) * stiffness)
            if better:
                move, corrections = better.move, corrections + 1
            else:
                move, halvings, corrections = move / 2, halvings + 1, _MOST_CORRECTIONS
        last = gain
        if halvings > 1:
            damping = max(2.0**halvings * damping, _FIRST_DAMPING)
        elif not halvings:
            damping = damping / 10 if damping >= _FIRST_DAMPING and not is_blind else 0.0
        if damping > _MOST_DAMPING:
            status = newton.STALLED
            break
    minimum.theta[:], minimum.value[:], minimum.gradient[:] = np.clip(theta, space.lower, space.upper), value, gradient
    minimum.status[:], minimum.unit[:], minimum.edm[:] = status, one, math.inf if step is None else step.gain
    return arrow


def _is_near(gain: float, last: float, is_quadratic: bool, tolerance: Tolerance) -> bool:
    """Whether this step may be taken without looking, and be the last."""
    left = gain * (gain if is_quadratic else min(gain / last, 1.0) if 0 < last < math.inf else 1.0)
    return (gain < tolerance.close and left < tolerance.goal) or _BLIND > gain > 0.8 * last


def _find_errors(arrow: BlockArrow, space: ParameterSpace, minimum: Minima) -> None:
    """Against a limit the cost need not curve upwards. The others are then taken with that parameter held."""
    theta, unit, curvatures = minimum.theta[0], minimum.unit.item(), arrow.curvatures
    minimum.hessian[0] = arrow.dense()
    limited = space.free & ((theta <= space.lower) | (theta >= space.upper))
    for held in (np.zeros_like(limited), limited)[: 1 + bool(limited.any())]:
        if (factors := arrow.factors(movable := space.free & ~held, np.zeros(len(theta)))) is None:
            continue
        root = np.multiply(factors.root(), math.sqrt(2 * unit), out=minimum.root[0])
        inflation = (np.einsum("ij,ij->i", root, root) * curvatures)[movable].max(initial=2 * unit)
        own = np.where(curvatures > 0, np.sqrt(2 * unit / curvatures), unit / abs(minimum.gradient[0]))
        root[held, held] = np.nan_to_num(own[held], posinf=0)
        minimum.conditioning[0] = 2 * unit / inflation if np.isfinite(own[held]).all() else 0
        if minimum.conditioning[0] > TRUSTED:
            return
