"""These functions read what is given beside y: one or two errors for each point, and which points were not seen."""

from __future__ import annotations

from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from keenfit.containers.layers import deviations_of
from keenfit.containers.units import in_unit_of
from keenfit.data.arrays import Column, column_of, column_or_stream, flat_beside, is_streamed, refuse
from keenfit.data.dimensions import broadcast_by_name, dimensions_of
from keenfit.data.pairing import require_paired
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError

_ROUNDING = 1e-6  # a few roundings in single precision


def errors_of(name: str, value: Any, data: Column) -> Column:
    """Return the standard deviations of the data, in its unit."""
    if hasattr(type(value), "uncertainty_type"):
        value = deviations_of(name, value, data)
    errors = column_or_stream(name, value, data, difference=True)
    refuse_covariance(errors, data)
    if data.steps is not None:  # a plain array is read without a look at the data
        errors = in_unit_of(errors, data, difference=True)
    return flat_beside(errors, data)


def refuse_covariance(errors: Column, data: Column) -> None:
    """Refuse a covariance matrix in the place of errors, where its rows would be taken for those of many fits."""
    if errors.values.ndim != 2 or is_streamed(data.values) or not _is_covariance(errors.values, data.values.shape):
        return
    count = len(errors.values)
    advice = (
        "Give it to LeastSquares as covariance=; or, if the points are independent, the roots of its diagonal."
        if errors.name == "yerr"
        else "Errors that are correlated cannot be used here: give the roots of its diagonal."
    )
    pair = " If it is (down, up), write that as a tuple." if count == 2 else ""
    raise InputError(
        f"{errors.name} is a symmetric {count} × {count} matrix, as a covariance is, but it takes standard deviations."
        f" {advice}{pair}"
    )


def _is_covariance(matrix: Array, shape: tuple[int, ...]) -> bool:
    """Return whether a matrix looks like the covariance of data of this shape."""
    count = len(matrix)
    if count < 2 or matrix.shape != (count, count) or shape[-1:] != (count,) or not _is_symmetric(matrix):
        return False
    # Errors for each pixel of a square image, or (down, up) for two points, may be symmetric too.
    has_another_meaning = shape[-2:] == matrix.shape or count == 2
    return not has_another_meaning or _is_positive_definite(matrix)


def _is_symmetric(matrix: Array) -> bool:
    near_zero = _ROUNDING * abs(matrix.diagonal()).min()  # entries that should be 0 may hold this much
    is_close = partial(np.allclose, rtol=_ROUNDING, atol=near_zero)
    # Nearly every array fails on its first row, without a pass over all of it.
    return is_close(matrix[0], matrix[:, 0]) and is_close(matrix, matrix.T)


def _is_positive_definite(matrix: Array) -> bool:
    if not np.isfinite(matrix).all():
        return False
    eigenvalues = np.linalg.eigvalsh(matrix)
    return bool(eigenvalues[0] > _ROUNDING * eigenvalues[-1])


def errors_of_y(yerr: Any, y: Column) -> list[Column]:
    """Return the errors of y; or, if they are asymmetric, those that reach down and those that reach up."""
    is_plain = type(yerr) is float or (type(yerr) is np.ndarray and yerr.ndim == 1 and y.values.ndim)
    if is_plain and y.steps is None:
        return [column_or_stream("yerr", yerr, y, difference=True)]
    if is_pair(yerr, y):
        sides = [errors_of("yerr", side, y) for side in yerr]
    else:
        errors = errors_of("yerr", yerr, y)
        if errors.values.ndim != y.values.ndim + 1 or len(errors.values) != 2:
            return [errors]
        sides = [errors.rearranged(itemgetter(k))._replace(labels=errors.labels[1:]) for k in range(2)]
    if not is_streamed(sides[0].values) and (sides[0].values < 0).all():
        raise InputError("The errors that reach down are negative. Give (down, up) as two lengths, both above 0.")
    return sides


def is_pair(errors: Any, data: Column) -> bool:
    """Return whether the errors are ``(down, up)``. In the data's shape, they are one for each point."""
    if not isinstance(errors, list | tuple) or len(errors) != 2:
        return False
    depth = _depth(errors)
    if isinstance(errors, list):  # one whose sides have one shape is an array like any other
        return depth == data.values.ndim + 1 and _depth(errors[0]) != _depth(errors[1])
    return not (depth == data.values.ndim and data.values.shape[0] == 2)


def _depth(values: Any) -> int:
    """Return the number of axes, as ``np.ndim`` would if it could take a list of quantities."""
    if isinstance(values, list | tuple):
        return 1 + max(map(_depth, values[:2]), default=0)
    return int(getattr(values, "ndim", hasattr(values, "__len__")))


def sides_of(upper: Any, lower: Any, y: Column, yerr: Column | None) -> Column:
    """Return 1 where y is an upper limit, −1 where it is a lower one, and 0 where it is a measurement."""
    flags = [_flags("upper_limits", upper, y), _flags("lower_limits", lower, y)]
    require_paired(flags)
    is_upper, is_lower = (one.as_masked_array() for one in flags)
    if np.ma.filled(is_upper * is_lower, 0).any():
        raise InputError("A point cannot be both an upper and a lower limit.")
    signs = is_upper - is_lower
    sides = Column(
        "lower_limits" if upper is None else "upper_limits",
        np.ma.filled(signs, 0),
        np.ma.getmaskarray(signs) if np.ma.is_masked(signs) else None,
        labels=max((one.labels for one in flags), key=len),
    )
    if yerr is not None and yerr.values.shape == sides.values.shape:
        advice = (
            ", where y is a limit. A limit needs its noise too: for one of three standard deviations, a third of it."
        )
        refuse(yerr, ~(yerr.values > 0) & (sides.values != 0), advice)
    return sides


def _flags(name: str, value: Any, y: Column) -> Column:
    """Return a column that is 1 where y is a limit and 0 elsewhere. For None it is all 0."""
    if value is None:
        return Column(name, np.zeros(y.values.shape[-1]))
    flags = flat_beside(column_of(name, value), y)
    if dimensions_of(y) and not set(dimensions_of(flags)).isdisjoint(dimensions_of(y)):
        flags = broadcast_by_name(flags, y)
    refuse(flags, (flags.values != 0) & (flags.values != 1), "; it is true where y is a limit, and else false.")
    if flags.values.shape not in (y.values.shape, y.values.shape[-1:]):
        raise InputError(f"{name} has shape {flags.values.shape}, but y has {y.values.shape}.")
    return flags
