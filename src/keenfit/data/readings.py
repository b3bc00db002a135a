"""The ways in which readings bring their errors: two of them for each point, limits, or the uncertainties package."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from keenfit.data.arrays import Column, column_of, refuse
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError


def two_sided(yerr: Any, y: Column) -> tuple[Any, Any] | None:
    """``(down, up)``, if that is what it is. Errors in the shape of y are one for each point."""
    shape = y.values.shape
    if type(yerr) is tuple and len(yerr) == 2:
        depth = _depth(yerr)
        return None if depth == len(shape) and shape[0] == 2 else yerr
    is_pair = isinstance(yerr, list | np.ndarray) and _depth(yerr) == len(shape) + 1 and len(yerr) == 2
    return (yerr[0], yerr[1]) if is_pair else None


def _depth(values: Any) -> int:
    """As ``np.ndim``, which cannot take a list of quantities."""
    if isinstance(values, list | tuple):
        return 1 + max(map(_depth, values[:2]), default=0)
    return int(getattr(values, "ndim", hasattr(values, "__len__")))


def sides_of(upper: Any, lower: Any, y: Column, yerr: Column | None) -> Column:
    """1 where y is an upper limit, −1 where it is a lower one, and 0 where it is a measurement."""
    flags = []
    for name, value in (("upper_limits", upper), ("lower_limits", lower)):
        flags.append(column := column_of(name, np.zeros(y.values.shape[-1]) if value is None else value))
        refuse(column, (column.values != 0) & (column.values != 1), "; it is true where y is a limit, and else false.")
        if column.values.shape not in (y.values.shape, y.values.shape[-1:]):
            raise InputError(f"{name} has shape {column.values.shape}, but y has {y.values.shape}.")
    if (flags[0].values * flags[1].values).any():
        raise InputError("A point cannot be both an upper and a lower limit.")
    sides = flags[upper is None]._replace(values=flags[0].values - flags[1].values)
    if yerr is not None and yerr.values.shape == sides.values.shape:
        advice = (
            ", where y is a limit. A limit needs its noise too: for one of three standard deviations, a third of it."
        )
        refuse(yerr, ~(yerr.values > 0) & (sides.values != 0), advice)
    return sides


class Growth(NamedTuple):
    """(points, sources): the shifts by errors that the points share, such as a calibration's; and how each grows with
    its reading."""

    shifts: Array
    slopes: Array


class Unpacked(NamedTuple):
    x: Any
    y: Any
    yerr: Any
    xerr: Any
    covariance: Any
    growth: Growth | None = None


def is_uncertain(values: Any) -> bool:
    """Whether they are numbers of the uncertainties package."""
    if isinstance(values, list | tuple):
        return bool(values) and (hasattr(values[0], "std_dev") or is_uncertain(values[0]))
    if getattr(getattr(values, "dtype", None), "kind", "") != "O" or not values.size:
        return False
    return hasattr(np.asarray(values).flat[0], "std_dev")


def _parts(name: str, values: Any) -> tuple[Array, list[dict[Any, float]]]:
    """The nominal values, and how each depends on the independent quantities behind it."""
    items = np.asarray(values, dtype=object)
    if not all(hasattr(item, "std_dev") for item in items.flat):
        raise InputError(f"Only some of the values in {name} have an uncertainty.")
    nominal = np.array([item.nominal_value for item in items.flat], np.float64).reshape(items.shape)
    pairs = ((item.derivatives.items()) for item in items.flat)
    return nominal, [
        {source: slope * source.std_dev for source, slope in own if slope * source.std_dev} for own in pairs
    ]


def _are_independent(parts: list[dict[Any, float]]) -> bool:
    return sum(map(len, parts)) == len(set().union(*parts))


def _errors(parts: list[dict[Any, float]], shape: tuple[int, ...]) -> Array:
    return np.array([np.hypot.reduce([0, *own.values()]) for own in parts]).reshape(shape)


def unpacked(given: Unpacked) -> Unpacked:
    """With plain numbers, and the errors and correlations that they came with."""
    sources: set[Any] = set()
    if is_uncertain(given.x):
        x, parts = _parts("x", given.x)
        if given.xerr is not None:
            raise InputError("x has uncertainties of its own. Leave out xerr.")
        if not _are_independent(parts):
            raise InputError(
                "The uncertainties of x are correlated. Make what they share a parameter, with a Constraint."
            )
        given, sources = given._replace(x=x, xerr=_errors(parts, x.shape)), set().union(*parts)
    if not is_uncertain(given.y):
        return given
    y, parts = _parts("y", given.y)
    if given.yerr is not None or given.covariance is not None:
        raise InputError("y has uncertainties of its own. Leave out yerr and covariance.")
    if any(not sources.isdisjoint(own) for own in parts):
        raise InputError("The uncertainties of x and y are correlated. Fit the quantities that were measured instead.")
    if _are_independent(parts):
        return given._replace(y=y, yerr=_errors(parts, y.shape))
    if y.ndim > 1:
        raise InputError("The uncertainties of y are correlated, so it must be one flat array.")
    from scipy.sparse import csr_array

    places: dict[Any, int] = {}
    rows, columns, sizes = zip(
        *(
            (k, places.setdefault(source, len(places)), size)
            for k, own in enumerate(parts)
            for source, size in own.items()
        ),
        strict=True,
    )
    root: Any = csr_array((np.array(sizes), (np.array(rows), np.array(columns))), (len(y), len(places)))
    return given._replace(
        y=y, covariance=(root @ root.T).toarray(), growth=_growth(root[:, (root != 0).sum(axis=0) > 2].toarray(), y)
    )


def _growth(shifts: Array, y: Array) -> Growth | None:
    slopes = np.zeros_like(shifts)
    for k, own in enumerate(shifts.T):
        if np.ptp(y[touched := own != 0]) and np.ptp(own[touched]) > 1e-9 * abs(own).max():
            offsets, changes = (one[touched] - one[touched].mean() for one in (y, own))
            slope = offsets @ changes / (offsets @ offsets)
            slopes[touched, k] = slope * np.allclose(slope * offsets, changes, 0, 1e-6 * np.ptp(changes))
    grows = slopes.any(axis=0)
    return Growth(shifts[:, grows], slopes[:, grows]) if grows.any() else None
