"""A covariance is kept as a root, so that it is ``root @ root.T``. That keeps strong correlations precise."""

from __future__ import annotations

import contextlib

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.solve.curvature.jacobian import triangle_of


def root_of(covariance: Array) -> Array:
    """Return a root of a symmetric matrix, in any units, that has no negative eigenvalue beyond rounding."""
    with contextlib.suppress(np.linalg.LinAlgError):  # it is singular if a parameter is fixed
        return np.asarray(np.linalg.cholesky(covariance))
    return singular_roots(covariance)


def singular_roots(covariances: Array) -> Array:
    """Return a root of one covariance or of each in a stack. They may be singular."""
    errors = np.sqrt(abs(np.diagonal(covariances, axis1=-2, axis2=-1)))
    divisors = np.where(errors > 0, errors, 1)
    variances, directions = np.linalg.eigh(covariances / divisors[..., None, :] / divisors[..., None])
    return np.asarray(errors[..., None] * directions * np.sqrt(np.maximum(variances, 0))[..., None, :])


def as_square(root: Array) -> Array:
    """Return a root of the same covariance with as many columns as rows."""
    size, width = root.shape
    if width > size:
        return np.asarray(triangle_of(np.nan_to_num(root).T[None])[0].T)
    square = np.zeros((size, size))
    square[:, :width] = root
    return square
