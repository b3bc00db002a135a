"""The errors at a minimum, and the parameters that have none."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.minima.newton.minimiser import Minima
from keenfit.solve.objective import Objective
from keenfit.solve.space import ParameterSpace

TRUSTED = 1e-6  # of the conditioning; above it the plain inverse of the Hessian is the covariance
_FAR_BEYOND = 10.0  # times the distance over which a slope costs 1
_LEAST_RESOLVED = 1e-12  # eigenvalue; sums of products round at a ten-thousandth of it


class Errors(NamedTuple):
    """The covariance is ``root @ root.T``. Keeping the root keeps the precision of strongly correlated parameters."""

    root: Array
    undetermined: Array
    saddle: bool = False


def root_of(covariance: Array) -> Array:
    """Of a symmetric matrix that has no negative eigenvalue beyond rounding, in any units."""
    with contextlib.suppress(np.linalg.LinAlgError):  # it is singular if a parameter is fixed
        return np.asarray(np.linalg.cholesky(covariance))
    return singular_roots(covariance)


def singular_roots(covariances: Array) -> Array:
    """The same for one matrix or a stack, which may be singular."""
    scale = np.sqrt(abs(np.diagonal(covariances, axis1=-2, axis2=-1)))
    safe = np.where(scale > 0, scale, 1)
    values, vectors = np.linalg.eigh(covariances / safe[..., None, :] / safe[..., None])
    return np.asarray(scale[..., None] * vectors * np.sqrt(np.maximum(values, 0))[..., None, :])


@np.errstate(all="ignore")
def are_pressed(space: ParameterSpace, theta: Array, slopes: Array, variances: Array) -> Array:
    """On a limit, from which the slope lets them stray far less than these variances say."""
    is_limited = np.where(slopes > 0, theta <= space.lower, theta >= space.upper)
    return np.asarray(is_limited & np.isfinite(slopes**2) & (variances * slopes**2 > _FAR_BEYOND**2))


@np.errstate(all="ignore")
def steepen_at_limits(space: ParameterSpace, minima: Minima) -> None:
    """In place. A likelihood may rise from a limit with little curvature, as for a peak with no event near it.

    The error is then the distance over which its slope costs 1, as where there is no curvature at all.
    """
    slopes, hessians = minima.gradient, minima.hessian
    unit, diagonal = minima.unit[:, None], np.einsum("rii->ri", hessians)
    variances = np.maximum((minima.root**2).sum(axis=2), 2 * unit / abs(diagonal))
    is_pressed = space.free & are_pressed(space, minima.theta, slopes / unit, variances) & minima.converged[:, None]
    if not (rows := np.flatnonzero(is_pressed.any(axis=1))).size:
        return
    # It is held to its limit, so the errors of the others are those without it.
    loose = space.free & ~is_pressed[rows]
    diagonal[is_pressed] = (2 * slopes**2 / unit)[is_pressed]
    hessians[rows] *= (loose[:, None] & loose[..., None]) | np.eye(len(space.free), dtype=bool)
    if (rows := rows[minima.conditioning[rows] > 0]).size:
        free = np.flatnonzero(space.free)
        block = rows[:, None, None], free[:, None], free
        lower = np.linalg.cholesky(hessians[block] / (2 * minima.unit[rows, None, None]))
        minima.root[block] = np.linalg.inv(lower).swapaxes(1, 2)


def analyse_singular(objective: Objective, space: ParameterSpace, minimum: Minima, row: Array, linear: bool) -> Errors:
    """For one minimum whose Hessian is singular, or nearly so."""
    theta, free, unit = minimum.theta[0], space.free, float(minimum.unit[0])
    if not objective.newton and (jacobian := objective.jacobian(theta[None].copy(), row)) is not None:
        return _of_squares(jacobian.factor / np.sqrt(unit), theta, free, objective.precision, linear)
    hessian, gradient = minimum.hessian[0] / (2 * unit), minimum.gradient[0] / unit
    errors = _of_hessian(objective, space, minimum, row, hessian, free)
    limited = free & ((theta <= space.lower) | (theta >= space.upper))
    if not limited.any() or not (errors.saddle or errors.undetermined.any()):
        return errors
    # Against a limit the cost need not curve upwards. The others are then taken with that parameter held.
    errors = _of_hessian(objective, space, minimum, row, hessian, free & ~limited)
    with np.errstate(all="ignore"):
        curvature = np.diagonal(hessian)
        own = np.where(limited, np.where(curvature > 0, 1 / np.sqrt(curvature), 1 / abs(gradient)), 0)
    flat = limited & ~np.isfinite(own)
    return Errors(np.hstack([errors.root, np.diag(np.where(flat, 0, own))]), errors.undetermined | flat, errors.saddle)


def _of_squares(factor: Array, theta: Array, free: Array, precision: float, linear: bool) -> Errors:
    norms = np.linalg.norm(factor, axis=0)
    used = free & (norms > 0) & np.isfinite(norms)
    _, singular, vectors = np.linalg.svd(factor[:, used] / norms[used], full_matrices=False)
    null = singular < max(1e3 * precision, 1e-6 * (precision > 1e-12))
    if not linear:
        # A valley this flat and this long is no parabola, as when two exponentials merge into one.
        with np.errstate(all="ignore"):
            reach = abs(vectors) / singular[:, None] / norms[used] / abs(theta[used])
        null |= (singular < 1e-5) & (reach > 1e3).any(axis=1)
    return _without(null, singular, vectors, norms, used, free)


def _of_hessian(
    objective: Objective, space: ParameterSpace, minimum: Minima, row: Array, hessian: Array, free: Array
) -> Errors:
    norms = np.sqrt(abs(np.diagonal(hessian)))
    used = free & (norms > 0) & np.isfinite(norms)
    scaled = np.nan_to_num(hessian[np.ix_(used, used)] / norms[used] / norms[used, None])
    values, vectors = np.linalg.eigh(scaled)
    null = values < 1e-14
    doubtful = ~null & (values < 10 * TRUSTED)  # an eigenvalue this small may be real or may be noise
    if doubtful.any() and (variance := objective.gradient_variance(minimum.theta.copy(), row)) is not None:
        # Fisher's information has a true degeneracy exactly, and is blind to how the valley curves.
        information = (variance[0] / (4 * minimum.unit[0]))[np.ix_(used, used)] / norms[used] / norms[used, None]
        # Its own eigenvalues count too: the Hessian's direction may be just enough off the valley to seem informed.
        along, own = (vectors * (information @ vectors)).sum(axis=0), np.linalg.eigvalsh(np.nan_to_num(information))
        doubtful &= ~((values > _LEAST_RESOLVED) & (np.minimum(along, own) > values / 3) & (along < 3 * values))
    for k in np.flatnonzero(doubtful):
        # One standard deviation along it must cost about 1. So may any step far out of a curved valley, since a
        # likelihood levels off; but then a tenth of that step costs as much.
        points = np.tile(minimum.theta, (4, 1))
        points[:, used] += np.outer([-1, 1, -0.1, 0.1], vectors[:, k] / norms[used] / np.sqrt(values[k]))
        rises = objective.values(np.clip(points, space.lower, space.upper), np.repeat(row, 4)) - minimum.value[0]
        far, near = rises.reshape(2, 2).mean(axis=1) / minimum.unit[0]
        null[k] = not (0.1 < far < 100 and near < 0.1)
    errors = _without(null, np.sqrt(abs(values)), vectors.T, norms, used, free)
    return errors._replace(saddle=bool((values < -1e-3).any()))


def _without(null: Array, singular: Array, vectors: Array, norms: Array, used: Array, free: Array) -> Errors:
    root, undetermined = np.zeros((len(free), int((~null).sum()))), free & ~used
    root[used] = (vectors[~null] / singular[~null, None] / norms[used]).T
    undetermined[used] = (vectors[null] ** 2).sum(axis=0) > 1e-5
    return Errors(root, undetermined)


def not_quadratic(objective: Objective, space: ParameterSpace, minima: Minima, rows: Array, suspects: Array) -> Array:
    """(problems, p): the parameters whose curvature says nothing, because the model has ceased to depend on them.

    Their error is far larger than their value. So is that of a value that happens to be near 0, which a probe tells
    apart.
    """
    with np.errstate(all="ignore"):
        errors = np.sqrt(2 * minima.unit[:, None] / abs(np.diagonal(minima.hessian, axis1=1, axis2=2)))
        large = (
            suspects
            & (errors > np.where(minima.converged, 10, 1)[:, None] * abs(minima.theta))
            & minima.started[:, None]
        )
    problems, which = np.nonzero(large & (minima.theta > space.lower) & (minima.theta < space.upper))
    found = np.zeros_like(large)
    if len(problems):
        points, steps = np.repeat(minima.theta[problems], 2, axis=0), np.outer(errors[problems, which], [-0.1, 0.1])
        with np.errstate(all="ignore"):
            points[np.arange(len(points)), np.repeat(which, 2)] += steps.ravel()
            points = np.clip(points, space.lower, space.upper)
            rises = objective.values(points, np.repeat(rows[problems], 2)).reshape(-1, 2) - minima.value[problems, None]
            rise = rises.mean(axis=1) / minima.unit[problems]
        found[problems, which] = ~((rise > 1e-3) & (rise < 0.1))
    return np.asarray(found)
