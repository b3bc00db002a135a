"""Errors that x and y bring along in their containers become the ``xerr``, ``yerr`` or ``covariance`` of a fit."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from keenfit.data.arrays import Column, refuse
from keenfit.data.readings import errors_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError

Shifts = list[dict[Any, float]]  # for each value, what one standard deviation of each source of error adds to it
_SAME_ERROR = 1e-6  # a few roundings in single precision
_CONSTANT = 1e-9  # shifts that differ by less than this share of their size differ only by rounding
_STRAIGHT = 1e-6  # shifts lie on a line if they miss it by less than this share of their spread


class Growth(NamedTuple):
    """A growth describes the errors that the points share and that grow with the reading, as a calibration's does.

    Both arrays are (points, sources). They hold each source's shift of each point, and its slope against the reading.
    """

    shifts: Array
    slopes: Array


class Sources(frozenset[Any]):
    """This set holds the independent sources of error, in the uncertainties package, that some data depends on."""

    shifts_of_y: Array | None = None  # in least squares: those of each point, as its ``Uncertainty`` had them

    def __reduce__(self) -> tuple[Any, ...]:
        # They are known by their identity, which means nothing in another process.
        return Sources, ()


def sources_of(columns: Iterable[Column]) -> Sources:
    """Return all the sources of error behind these columns."""
    return Sources(source for column in columns for own in _visible_shifts(column) for source in own)


class Errors(NamedTuple):
    """These arguments of a fit give its errors."""

    yerr: Any
    xerr: Any
    covariance: Any
    growth: Growth | None = None


def with_own_errors(given: Errors, axes: list[Column], y: Column) -> Errors:
    """Return the errors of a fit, with those that came with its variables and readings."""
    for x in axes:
        if x.uncertainty is None:
            continue
        if len(axes) > 1:
            raise InputError(f"{x.name} has uncertainties, and errors in x work with one variable only.")
        given = _with_errors_of_x(given, x)
    return given if y.uncertainty is None else _with_errors_of_y(given, axes, y)


def _with_errors_of_x(given: Errors, x: Column) -> Errors:
    if given.xerr is not None and not _repeats_own_errors("xerr", given.xerr, x):
        raise InputError(f"{x.name} has uncertainties of its own. Leave out xerr, or give its values alone.")
    if not are_independent(x):
        raise InputError("The uncertainties of x are correlated. Make what they share a parameter, with a Constraint.")
    return given._replace(xerr=own_errors(x, "xerr"))


def _with_errors_of_y(given: Errors, axes: list[Column], y: Column) -> Errors:
    """Return the errors with those of y: as ``yerr`` if they are independent, and else as a covariance."""
    if np.iscomplexobj(y.values):
        raise InputError("y is complex, and its uncertainty does not say what each part has. Give its .data and yerr.")
    if given.covariance is not None or (given.yerr is not None and not _repeats_own_errors("yerr", given.yerr, y)):
        raise InputError("y has uncertainties of its own. Leave out yerr and covariance, or give its values alone.")
    if not sources_of(axes).isdisjoint(sources_of([y])):
        raise InputError("The uncertainties of x and y are correlated. Fit the quantities that were measured instead.")
    if are_independent(y):
        return given._replace(yerr=own_errors(y, "yerr"))
    covariance = own_covariance(y)
    shifts = _matrix_of_shifts(y)
    points_moved = (shifts != 0).sum(axis=0)
    # A source that only two points share, as in differences of neighbours, is no calibration.
    shared = shifts[:, points_moved > 2].toarray()
    return given._replace(yerr=None, covariance=covariance, growth=_growth(shared, y.values))


def own_errors(data: Column, name: str) -> Column:
    """Return the standard deviations that came with the data, as a column of that name."""
    assert data.uncertainty is not None
    errors, shifts = data.uncertainty
    if shifts is not None:
        advice = f". Only some of the values in {data.name} have an uncertainty: give this one its own, or mask it."
        refuse(data, np.isnan(errors) & ~np.isnan(data.values), advice)
    return Column(name, errors, data.mask, labels=data.labels)


def are_independent(data: Column) -> bool:
    """Return whether no two of the values share a source of error."""
    shifts = _visible_shifts(data)
    return sum(map(len, shifts)) == len(set().union(*shifts))


def own_covariance(data: Column) -> Array:
    """Return the covariance matrix that came with the data."""
    if data.values.ndim > 1:
        raise InputError(f"The uncertainties of {data.name} are correlated, so it must be one flat array.")
    shifts = _matrix_of_shifts(data)
    covariance = (shifts @ shifts.T).toarray()
    # The diagonal also holds the errors whose sources are not tracked.
    np.fill_diagonal(covariance, own_errors(data, data.name).values ** 2)
    return np.asarray(covariance)


def _repeats_own_errors(name: str, value: Any, data: Column) -> bool:
    """Return whether the errors that are given are just those that the data has anyway."""
    given = errors_of(name, value, data)
    own = own_errors(data, name)
    if given.mask is not None or given.values.shape not in ((), own.values.shape):
        return False
    is_same = np.isclose(given.values, own.values, rtol=_SAME_ERROR, atol=0, equal_nan=True)
    return bool((is_same if data.mask is None else is_same | data.mask).all())


def _visible_shifts(data: Column) -> Shifts:
    """Return the shifts of each value, with none for one that is masked; or no list at all if they are not tracked."""
    if data.uncertainty is None or data.uncertainty.shifts is None:
        return []
    shifts = data.uncertainty.shifts.ravel().tolist()
    if data.mask is None:
        return list(shifts)
    return [{} if is_masked else own for own, is_masked in zip(shifts, data.mask.ravel(), strict=True)]


def _matrix_of_shifts(data: Column) -> Any:
    """Return the sparse (values, sources) matrix of the shifts."""
    from scipy.sparse import csr_array

    places: dict[Any, int] = {}
    rows = []
    columns = []
    sizes = []
    for row, own in enumerate(_visible_shifts(data)):
        for source, size in own.items():
            rows.append(row)
            columns.append(places.setdefault(source, len(places)))
            sizes.append(size)
    return csr_array((np.array(sizes), (np.array(rows), np.array(columns))), (data.values.size, len(places)))


def _growth(shifts: Array, y: Array) -> Growth | None:
    """Return the sources of error whose shifts are straight lines in y, as a calibration's are; or None."""
    slopes = np.zeros_like(shifts)
    for k, own in enumerate(shifts.T):
        is_moved = own != 0
        slopes[is_moved, k] = _slope_if_straight(y[is_moved], own[is_moved])
    grows = slopes.any(axis=0)
    return Growth(shifts[:, grows], slopes[:, grows]) if grows.any() else None


def _slope_if_straight(y: Array, shifts: Array) -> float:
    """Return the slope of the shifts against y if they lie on a straight line, and else 0."""
    if not (np.ptp(y) and np.ptp(shifts) > _CONSTANT * abs(shifts).max()):
        return 0.0
    offsets = y - y.mean()
    changes = shifts - shifts.mean()
    slope = float(offsets @ changes / (offsets @ offsets))
    is_straight = np.allclose(slope * offsets, changes, rtol=0, atol=_STRAIGHT * np.ptp(changes))
    return slope if is_straight else 0.0
