"""These functions check and factor the covariance matrices that users give."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from keenfit.containers.column import Column
from keenfit.containers.units import in_square_unit_of
from keenfit.data.arrays import NOT_FINITE, column_of, refuse
from keenfit.data.pairing import paired_matrix
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError

_ASYMMETRY = 1e-6  # a few roundings in single precision may set a correlation apart from its mirror image
# Arithmetic can leave the least eigenvalue of a singular matrix this far above 0, as a share of the largest.
_SINGULAR = 1e-12
# A correlation that dies away leaves products too small for normal floats, on which processors are many times slower.
_NO_CORRELATION = 1e-40
_SAFE_DEVIATIONS = 5  # the least eigenvalue must lie so far above what the rounding of the entries could have made it
_ROWS_EXAMINED = 40  # a corner of this size shows how a whole matrix was rounded
_FEWEST_ROUNDED = 6  # a matrix with fewer different entries was typed, and is exact
_TOO_MANY_TO_TYPE = 30  # with more different entries, even two decimals are taken for rounding
_MOST_DECIMALS = 12  # finer rounding than this is covered by _SINGULAR
_INVERTED_WHOLE = 64  # rows; to halve a smaller matrix saves less than the calls cost
_LAST_BITS = 2e-15  # the relative error of a decimal number after it was stored as a float and divided


def cholesky_of(name: str, matrix: Any, like: Column, kept: Array | None = None) -> Array:
    """Return the lower Cholesky root of a covariance matrix of the values in ``like``, or of those that are kept."""
    data = in_square_unit_of(column_of(name, matrix), like)
    size = like.values.shape[-1]
    if data.values.shape != (size, size):
        raise InputError(f"{name} has shape {data.values.shape}, but {like.name} has {size} values.")
    data = paired_matrix(data, like, kept)
    refuse(data, ~np.isfinite(data.values), NOT_FINITE)
    variances = np.diag(data.values)
    refuse(
        data,
        np.diag(variances <= 0),
        ", but a variance must be above 0. If the values were divided by that one, or measured from it, leave it out.",
    )
    errors = np.sqrt(variances)
    correlation = data.values / errors / errors[:, None]
    is_asymmetric = abs(correlation - correlation.T) > _ASYMMETRY
    refuse(data, is_asymmetric, ", which differs from its mirror image: the matrix must be symmetric.")
    correlation[abs(correlation) < _NO_CORRELATION] = 0
    if not _is_positive_definite(data.values, correlation):
        raise InputError(
            f"{name} is singular or not positive definite, to the precision of its entries: it gives some combination"
            " of the values no error, or a negative variance. One that is estimated from samples needs more samples"
            " than values; if the values have a fixed sum, leave one out."
        )
    return np.asarray(np.linalg.cholesky(correlation) * errors[:, None])


def inverse_of_root(roots: Array) -> Array:
    """Return the inverse of each lower triangular matrix. By halves, that takes a fraction of a general one's time."""
    size = roots.shape[-1]
    if size <= _INVERTED_WHOLE:
        return np.asarray(np.linalg.inv(roots))
    upper = slice(size // 2)
    lower = slice(size // 2, None)
    inverse = np.zeros(roots.shape)
    inverse[..., upper, upper] = inverse_of_root(roots[..., upper, upper])
    inverse[..., lower, lower] = inverse_of_root(roots[..., lower, lower])
    inverse[..., lower, upper] = -inverse[..., lower, lower] @ (roots[..., lower, upper] @ inverse[..., upper, upper])
    return inverse


def _is_positive_definite(covariance: Array, correlation: Array) -> bool:
    """Return whether the least eigenvalue is further above 0 than the rounding of the entries could have put it."""
    steps = _rounding_steps(covariance, correlation)
    # No direction can ask for more than this. To show that all have it takes a twentieth of the time of eigenvectors.
    enough = max(_SINGULAR * np.linalg.norm(correlation, 1), _SAFE_DEVIATIONS * np.max(steps) / math.sqrt(6))
    if _has_root(correlation - enough * np.eye(len(correlation))):
        return True
    eigenvalues, directions = np.linalg.eigh(correlation)
    weakest = directions[:, 0]
    effects = np.outer(weakest, weakest) * steps
    # A rounding has a variance of step²/12, and an entry shares its rounding with its mirror image.
    scatter = float(np.linalg.norm(effects)) / math.sqrt(6)
    return bool(eigenvalues[0] > max(_SINGULAR * eigenvalues[-1], _SAFE_DEVIATIONS * scatter))


def _has_root(matrix: Array) -> bool:
    """Return whether the matrix has a Cholesky root, as it does if all its eigenvalues are above 0."""
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return True


def _rounding_steps(covariance: Array, correlation: Array) -> Array | float:
    """Return the steps, in units of correlation, to which the entries were rounded when they were stored.

    Short numbers, or few different ones, were typed and are exact. Their steps are 0.
    """
    corner = covariance[:_ROWS_EXAMINED, :_ROWS_EXAMINED]
    different = len(np.unique(corner))
    fewest_decimals = 2 if different > _TOO_MANY_TO_TYPE else 3
    mantissas = corner / _decade(corner)
    if different < _FEWEST_ROUNDED or _decimals(mantissas) < fewest_decimals:
        return 0.0
    scale = np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    if (corner.astype(np.float32) == corner).all():
        return np.asarray(np.spacing(abs(covariance).astype(np.float32)) / scale)

    largest = _decade(corner).max()

    def step_of(shown: Array) -> float:
        """Return the step of the last decimal if these are the numbers that were rounded, or else 0."""
        decimals = _decimals(shown)
        return 10.0**-decimals if decimals >= fewest_decimals else 0.0

    of_mantissas = step_of(mantissas)
    of_entries = step_of(corner / largest)
    of_correlations = step_of(correlation[:_ROWS_EXAMINED, :_ROWS_EXAMINED])
    if not (of_mantissas or of_entries or of_correlations):
        return 0.0
    to_significant_digits = of_mantissas * _decade(covariance) * (covariance != 0) / scale
    to_decimal_places = of_entries * largest / scale
    as_correlations = of_correlations * (1 - np.eye(len(scale)))
    return np.asarray(np.max([to_significant_digits, to_decimal_places, as_correlations], axis=0))


def _decade(values: Array) -> Array:
    """Return the power of ten at or below each value. A zero takes that of the largest value."""
    sizes = np.where(values != 0, abs(values), abs(values).max())
    return np.asarray(10 ** np.floor(np.log10(sizes)))


def _decimals(values: Array) -> float:
    """Return the number of decimals that the values have, which is infinite if they were not rounded."""
    for decimals in range(_MOST_DECIMALS + 1):
        if np.allclose(values, values.round(decimals), rtol=_LAST_BITS, atol=0):
            return decimals
    return math.inf
