"""Covariance matrices that users give: checked, and factored."""

from __future__ import annotations

from typing import Any

import numpy as np

from keenfit.containers.units import in_square_unit_of
from keenfit.data.arrays import NOT_FINITE, Column, column_of, refuse
from keenfit.data.pairing import paired_matrix
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError

# Of the correlations' largest eigenvalue. Arithmetic can leave a singular matrix a thousand roundings above 0.
_SINGULAR = 1e-12
_ROWS_EXAMINED = 40
_MANY_ENTRIES = 6


def cholesky_of(name: str, matrix: Any, like: Column, kept: Array | None = None) -> Array:
    """The lower root of a covariance matrix of the values in ``like``."""
    data = in_square_unit_of(column_of(name, matrix), like)
    size = like.values.shape[-1]
    if data.values.shape != (size, size):
        raise InputError(f"{name} has shape {data.values.shape}, but {like.name} has {size} values.")
    data = paired_matrix(data, like, kept)
    refuse(data, ~np.isfinite(data.values), NOT_FINITE)
    refuse(
        data,
        np.diag(np.diag(data.values) <= 0),
        ", but a variance must be above 0. If the values were divided by that one, or measured from it, leave it out.",
    )
    scale = np.sqrt(np.diag(data.values))
    correlation = data.values / scale / scale[:, None]
    refuse(
        data,
        abs(correlation - correlation.T) > 1e-6,
        ", which differs from its mirror image: the matrix must be symmetric.",
    )
    sizes, directions = np.linalg.eigh(correlation)
    # How far the rounding of the entries moves the least eigenvalue, in one standard deviation.
    weights = np.outer(directions[:, 0], directions[:, 0]) * _last_digits(data.values, correlation)
    if not sizes[0] > max(_SINGULAR * sizes[-1], 5 * np.linalg.norm(weights) / 6**0.5):
        raise InputError(
            f"{name} is singular or not positive definite, to the precision of its entries: it gives some combination"
            " of the values no error, or a negative variance. One that is estimated from samples needs more samples"
            " than values; if the values have a fixed sum, leave one out."
        )
    return np.asarray(np.linalg.cholesky(correlation) * scale[:, None])


def _last_digits(covariance: Array, correlation: Array) -> Array | float:
    """The steps, in units of correlation, to which the entries were rounded when they were stored; 0 if they were not.

    Short numbers, or few different ones, were typed and are exact.
    """
    sample = covariance[:_ROWS_EXAMINED, :_ROWS_EXAMINED]
    different = len(np.unique(sample))
    fewest = 2 if different > 5 * _MANY_ENTRIES else 3  # decimals
    if different < _MANY_ENTRIES or _decimals(sample / _decade(sample), range(fewest)) is not None:
        return 0.0
    scale = np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    if (sample.astype(np.float32) == sample).all():
        return np.asarray(np.spacing(abs(covariance).astype(np.float32)) / scale)
    whole = _decade(sample).max()
    ways = (  # to significant digits, to decimal places, or as correlations
        (sample / _decade(sample), _decade(covariance) * (covariance != 0) / scale),
        (sample / whole, whole / scale),
        (correlation[:_ROWS_EXAMINED, :_ROWS_EXAMINED], 1 - np.eye(len(scale))),
    )
    steps = [
        step * 10.0**-k for values, step in ways if (k := _decimals(values, range(13))) is not None and k >= fewest
    ]
    return np.max(steps, axis=0) if steps else 0.0


def _decade(values: Array) -> Array:
    return np.asarray(10 ** np.floor(np.log10(np.where(values != 0, abs(values), abs(values).max()))))


def _decimals(values: Array, choices: range) -> int | None:
    return next((k for k in choices if np.allclose(values, values.round(k), 2e-15, 0)), None)
