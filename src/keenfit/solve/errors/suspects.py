"""This module names the *suspects* at a minimum: the parameters whose errors the curvature may not tell.

A parameter is *pressed* if it rests on a boundary, *idle* if its own curvature says nothing, and *weak* if the others
can all but make up for it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.solve.loop.trust_region import BENT, FAINT, NARROW, ON_LIMIT
from keenfit.solve.loop.trust_region import TRUSTED as TRUSTED
from keenfit.solve.minima import Minima
from keenfit.solve.problem import Problem, Tolerance
from keenfit.solve.rises import straight_rises
from keenfit.solve.runs import run_loop
from keenfit.solve.space import ParameterSpace

# These are the ranks of a pressed parameter. Each further one on a wall has the next higher.
ON_A_LIMIT = 1
ON_A_WALL = 2

ONE_LOOK = Tolerance(goal=0, close=0, most=1)
_NOTABLE_SLOPE = 0.2  # in χ² for each error; a lesser one changes that error by under a tenth
_NONE_OF_ITS_OWN = 1e-20  # of a curvature that includes a barrier's; the objective's own part is then rounding
_FAINT = 10.0  # times its value: an error so large may come from a curvature that has all but vanished
# A tenth of an error from the minimum, a parabola has risen by 0.01. A faint parameter must come within a factor of 10.
_PROBE = 0.1
_LEAST_RISE = 1e-3
_MOST_RISE = 0.1
# An eigenvalue of the scaled Hessian that is this small may be real, or may be noise.
_WEAK_EIGENVALUE = 10 * TRUSTED
# Beside the floor of a curved valley, the slope that is left adds to an exact Hessian, and so can hide that the floor
# is level. Above this eigenvalue that takes a parameter which is faint, and so is probed as an idle one.
_WEAK_EXACT_EIGENVALUE = (BENT / FAINT) ** 0.5
_MARGIN = 1e3  # times the precision of the derivatives: a smaller singular value of the Jacobian is their rounding
# A valley whose singular value is this small, and whose error exceeds a value this many times, may be no parabola.
_WEAK_SINGULAR_VALUE = 1e-5
_ENDLESS = 1e3


def look(problem: Problem, theta: Array, rows: Array) -> Minima:
    """Return the objective's own derivatives at these points, with the covariance of the free parameters."""
    return run_loop(problem, theta, rows, ONE_LOOK)


@np.errstate(all="ignore")
def on_limits(space: ParameterSpace, theta: Array, root: Array) -> Array:
    """Return which free parameters are on one of their own limits, or too near to tell."""
    distances = np.minimum(theta - space.lower, space.upper - theta)
    return np.asarray((distances * distances <= ON_LIMIT * (root * root).sum(axis=-1)) & space.free)


def pressed_ranks(problem: Problem, minima: Minima, rows: Array) -> Array:
    """Return the rank of each parameter, which is 0 unless it is pressed.

    At a wall the slope does not vanish. The steepest parameter is held and ranked, until the rest have no slope left.
    """
    ranks = on_limits(problem.space, minima.theta, minima.root).astype(np.int64)
    which = np.flatnonzero(minima.met_wall & minima.converged)
    while which.size:
        rest = problem.of_runs(which).holding(ranks[which] > 0, minima.theta[which])
        seen = look(rest, minima.theta[which], rows[which])
        errors = np.where(
            seen.conditioning[:, None] > TRUSTED,
            np.linalg.norm(seen.root, axis=2),
            np.sqrt(2 * seen.unit[:, None] / np.maximum(seen.diagonal, 0)),
        )
        slopes = abs(seen.gradient) * errors / seen.unit[:, None]
        has_no_slope = ~np.isfinite(seen.gradient)  # as where a numerical derivative has stepped over the wall
        only_moves_a_wall = abs(seen.diagonal) < _NONE_OF_ITS_OWN * minima.diagonal[which]
        slopes = np.where(has_no_slope | only_moves_a_wall, np.inf, np.nan_to_num(slopes)) * rest.space.free
        slopes = np.nan_to_num(slopes)
        is_pressed = slopes.max(axis=1) > _NOTABLE_SLOPE
        which = which[is_pressed]
        ranks[which, slopes[is_pressed].argmax(axis=1)] = np.maximum(ranks[which].max(axis=1) + 1, ON_A_WALL)
    return ranks


def nonlinear_parameters(problem: Problem) -> Array:
    """Return which free parameters can have a misleading curvature.

    The linear ones cannot. Nor can the transformed ones, for which a theta near 0 is a value near infinity.
    """
    free = problem.space.free
    ever_free = free.reshape(-1, free.shape[-1]).any(axis=0)
    free[..., list(problem.linear(tuple(np.flatnonzero(ever_free).tolist())))] = False
    free[..., list(problem.space.transform.places)] = False
    return free


@np.errstate(all="ignore")
def idle_parameters(problem: Problem, minima: Minima, rows: Array) -> Array:
    """Return which parameters have a curvature that says nothing: the objective is flat there, or is no parabola.

    The error of such a parameter is far larger than its value. So is that of a value that happens to be near 0, which a
    probe on each side tells apart.
    """
    space = problem.space
    is_inside = (minima.theta > space.lower) & (minima.theta < space.upper) & minima.started[:, None]
    errors = np.sqrt(2 * minima.unit[:, None] / abs(minima.diagonal))
    idle = is_inside & ~np.isfinite(errors)
    # A run that has not converged may be on its way to where the curvature vanishes.
    is_faint = errors > np.where(minima.converged, _FAINT, 1)[:, None] * abs(minima.theta)
    is_faint &= is_inside & ~idle
    if is_faint.any():
        runs, places = np.nonzero(is_faint & nonlinear_parameters(problem))
        moves = _PROBE * errors[runs, places, None] * np.eye(minima.size)[places]
        rises = np.mean([straight_rises(problem, minima, rows, runs, sign * moves) for sign in (-1, 1)], axis=0)
        idle[runs, places] = ~((rises > _LEAST_RISE) & (rises < _MOST_RISE))
    return np.asarray(idle)


@np.errstate(all="ignore")
def has_weak_direction(problem: Problem, minima: Minima) -> Array:
    """Return which runs may have a weak direction among their free parameters."""
    is_weak = ~(minima.conditioning > TRUSTED)
    if is_weak.any() and minima.by_qr.any():
        # No squared singular value is less than the conditioning over the number of parameters.
        is_resolved = minima.conditioning > minima.size * _strongest_that_may_be_weak(problem) ** 2
        is_weak &= ~(minima.by_qr & is_resolved)
    if problem.objective.newton:
        unit = minima.unit[:, None]
        shares = 2 * unit / (np.einsum("rij,rij->ri", minima.root, minima.root) * minima.diagonal)
        effects = minima.theta**2 * minima.diagonal / unit
        is_bent = (shares < _WEAK_EXACT_EIGENVALUE) & (shares * shares * effects < BENT)
        is_weak |= ((shares > 0) & ((shares < NARROW) | is_bent)).any(axis=1)
    return np.asarray(is_weak)


def _strongest_that_may_be_weak(problem: Problem) -> float:
    """Return the singular value of the scaled Jacobian from which ``weak_directions`` finds nothing."""
    lost = _MARGIN * problem.objective.precision
    free = problem.space.free
    ever_free = np.asarray(free.reshape(-1, free.shape[-1]).any(axis=0))
    return lost if problem.are_linear(ever_free) else max(lost, _WEAK_SINGULAR_VALUE)


class WeakDirections(NamedTuple):
    """These are the weak directions of one run, the weakest first, with a parameter to stand for each.

    ``paths`` move that parameter by 1, and the earlier ones not at all. ``errors`` are that parameter's, as the
    curvature has them; they are infinite where it has none.
    """

    places: Array
    paths: Array
    errors: Array


def weak_directions(problem: Problem, seen: Minima, row: Array) -> WeakDirections:
    """Return the weak directions of one run, among the free parameters of its problem."""
    free = np.flatnonzero(problem.space.free & (abs(seen.diagonal[0]) > 0))
    scales = np.sqrt(abs(seen.diagonal[0, free]))
    triangles = None if problem.objective.newton else problem.objective.triangles(seen.theta.copy(), row)
    if triangles is None or not np.isfinite(triangles).all():
        hessian = np.nan_to_num(seen.hessian[0][np.ix_(free, free)] / scales / scales[:, None])
        curvatures, columns = np.linalg.eigh(hessian)
        vectors = columns.T
        is_weak = curvatures < (_WEAK_EXACT_EIGENVALUE if problem.objective.newton else _WEAK_EIGENVALUE)
    else:
        _, singular, vectors = np.linalg.svd(np.sqrt(2) * triangles[0, :-1, free].T / scales, full_matrices=False)
        singular = singular[::-1]
        vectors = vectors[::-1]
        is_lost = singular < _MARGIN * problem.objective.precision
        reaches = np.sqrt(2 * seen.unit[0]) * abs(vectors) / singular[:, None] / scales / abs(seen.theta[0, free])
        is_endless = (singular < _WEAK_SINGULAR_VALUE) & (reaches > _ENDLESS).any(axis=1)
        is_weak = is_lost | (is_endless & (not problem.are_linear(problem.space.free)))
        curvatures = np.where(is_lost, 0, singular**2)
    pivots, directions = _eliminated(vectors[is_weak])
    along = (directions @ vectors[is_weak].T) ** 2 @ curvatures[is_weak]
    paths = np.zeros((len(pivots), seen.size))
    paths[:, free] = directions / scales * scales[pivots, None]
    errors = np.sqrt(2 * seen.unit[0] / np.maximum(along, 0)) / scales[pivots]
    return WeakDirections(free[pivots], paths, errors)


def _eliminated(vectors: Array) -> tuple[Array, Array]:
    """Return the largest entry's place in each vector, and the vectors mixed to be 1 there and 0 at earlier places."""
    vectors = vectors.copy()
    pivots = np.zeros(len(vectors), np.int64)
    for k, vector in enumerate(vectors):
        pivots[k] = abs(vector).argmax()
        vector /= vector[pivots[k]]
        vectors[k + 1 :] -= vectors[k + 1 :, pivots[k], None] * vector
    return pivots, vectors
