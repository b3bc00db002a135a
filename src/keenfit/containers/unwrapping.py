"""The one way in for a user's numbers: any container is opened layer by layer, down to plain values."""

from __future__ import annotations

import datetime
import math
import numbers
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keenfit.containers.column import Column, Uncertainty, shown_index
from keenfit.containers.columnar import holds_records
from keenfit.containers.labels import Labels, labels_of_rows
from keenfit.containers.layers import DATES, Layer, outer_layer
from keenfit.containers.uhi import is_tuple_of_axes
from keenfit.containers.units import are_the_same, in_unit_of, name_of_unit, steps_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError

_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
# These carry nothing beside their value. Text that is no numeral, and None, are refused once their index is known.
_BARE = (numbers.Number, np.generic, str, type(None))
_CANCELLED = 1e-11  # of the largest shift that the same source of error causes


class _Request(NamedTuple):
    """The argument that is being read, and the column whose unit it is to have."""

    name: str
    like: Column | None
    difference: bool


def unwrap(name: str, value: Any, like: Column | None = None, *, difference: bool = False) -> Column:
    """Return the values of any container with all that it carries, or refuse it. They may be the user's own array.

    They are converted to the unit of ``like``, if that is given; with ``difference``, as errors are. They are float64,
    or complex128 if they are complex.
    """
    if value is None or isinstance(value, str | bytes):
        raise InputError(f"{name} must be numbers, not {type(value).__name__}.")
    try:
        column = _opened(value, _Request(name, like, difference))
    except RecursionError:
        raise InputError(f"{name} is nested too deeply, or holds itself. Give an array of numbers.") from None
    if isinstance(value, Column):
        return column if like is None else in_unit_of(column, like, difference=difference)
    if like is not None:
        column = in_unit_of(column, like, difference=difference)
    unit_name = "" if column.unit is None else name_of_unit(column.unit)
    return column._replace(label=f"{column.label or name} / {unit_name}") if unit_name else column


def is_array(value: Any) -> bool:
    """Return whether an argument holds several values, where it may also be a single one.

    ``np.ndim`` cannot tell: it fails on a list of quantities, and takes an NDData or an iterator for one value.
    """
    if isinstance(value, _BARE):
        return False
    if isinstance(value, list | tuple | deque | Iterator):
        return True
    return bool(value.ndim if hasattr(value, "ndim") else unwrap("An argument", value).values.ndim)


def _opened(value: Any, request: _Request) -> Column:
    """Return the value as a column, by taking off its outermost container and opening what is inside."""
    if type(value) is np.ndarray and value.dtype == np.float64:
        return Column(request.name, value)
    if isinstance(value, Column):
        return value._replace(name=request.name)
    if is_tuple_of_axes(value) and len(value) == 1:
        return _opened(value[0], request)
    if isinstance(value, list | tuple | deque):
        return _of_items(value, request)
    if type(value) is np.ndarray or isinstance(value, _BARE):
        return _of_array(np.asarray(value), request)
    layer = outer_layer(request.name, value)
    if layer is not None:
        inner = _side_by_side(layer.inner, request) if layer.is_table else _opened(layer.inner, request)
        return _within(layer, inner if layer.lengths is None else _cut_into_rows(inner, layer.lengths))
    if _has_uncertainty(type(value)):
        return _of_uncertain_numbers([value], request.name).rearranged(lambda array: array.reshape(()))
    if isinstance(value, Mapping):
        raise InputError(f"{request.name} must be numbers, not {type(value).__name__}.")
    return Column(request.name, _floats(request.name, np.asarray(value)))


def _within(layer: Layer, inner: Column) -> Column:
    """Return the column with what one more container around it says."""
    column = inner
    if layer.mask is not None and np.any(layer.mask):
        mask = _for_each_value(np.asarray(layer.mask, dtype=bool), inner)
        column = column._replace(mask=mask if inner.mask is None else np.asarray(mask | inner.mask))
    if layer.errors is not None:
        if inner.uncertainty is not None:
            raise InputError(f"{inner.name} has two uncertainties, one inside the other. Keep one of them.")
        column = column._replace(uncertainty=Uncertainty(_for_each_value(layer.errors, inner)))
    if layer.labels:
        column = column._replace(labels=_joined_labels(layer.labels, inner))
    if isinstance(layer.title, str) and layer.title:
        column = column._replace(label=layer.title)
    # A name in the attributes is often left over from before a quantity was put inside.
    if layer.unit is None or (inner.unit is not None and isinstance(layer.unit, str)):
        return column
    if inner.unit is not None and not are_the_same(inner.unit, layer.unit):
        raise InputError(f"{inner.name} has two units, one inside the other. Keep one of them.")
    return column._replace(unit=layer.unit)


def _for_each_value(outer: Array, inner: Column) -> Array:
    """Return a copy of a container's mask or errors, with an entry for each value. Its items may be whole rows."""
    try:
        if inner.lengths is not None:
            return np.repeat(np.broadcast_to(outer, inner.lengths.shape), inner.lengths)
        padded = outer.reshape(outer.shape + (1,) * (inner.values.ndim - outer.ndim))
        return np.array(np.broadcast_to(padded, inner.values.shape))
    except ValueError:
        raise InputError(
            f"{inner.name} has shape {inner.values.shape}, but its mask or uncertainty has {outer.shape}."
        ) from None


def _joined_labels(outer: tuple[Labels, ...], inner: Column) -> tuple[Labels, ...]:
    """Return the labels of a container's own axes, followed by those of the rows that it holds."""
    axes = inner.values.ndim + (inner.lengths is not None)
    return outer + (inner.labels[len(outer) :] or (Labels(),) * (axes - len(outer)))


def _of_array(array: Array, request: _Request) -> Column:
    """Return a NumPy array as a column. If it holds objects, each of them is opened."""
    if array.dtype.names:
        raise holds_records(request.name, array.dtype.names[0])
    if array.dtype.kind != "O" or _are_bare(array.ravel()):
        return Column(request.name, _floats(request.name, array))
    column = _of_items(array.ravel().tolist(), request)
    if array.ndim == 1:
        return column
    if column.lengths is not None:
        raise rows_differ(request.name)
    shape = array.shape + column.values.shape[1:]
    return column.rearranged(lambda values: values.reshape(shape))._replace(labels=())


def _are_bare(items: Any) -> bool:
    kinds = set(map(type, items))
    return all(issubclass(kind, _BARE) and not issubclass(kind, _TIMES) for kind in kinds)


def _of_items(items: Sequence[Any], request: _Request) -> Column:
    """Return the items of a list as a column: plain numbers as they are, and containers as its rows."""
    if _are_bare(items):
        return Column(request.name, _floats(request.name, np.asarray(items)))
    kinds = set(map(type, items))
    if any(issubclass(kind, _TIMES) for kind in kinds):
        raise _holds_times(request.name)
    if all(map(_has_uncertainty, kinds)):
        return _of_uncertain_numbers(items, request.name)
    return _stacked([_opened(item, request) for item in items], request)


def _has_uncertainty(kind: type) -> bool:
    """Return whether this is a class of numbers of the uncertainties package."""
    return hasattr(kind, "std_dev") and hasattr(kind, "derivatives")


def _of_uncertain_numbers(items: Sequence[Any], name: str) -> Column:
    """Return numbers of the uncertainties package as a column that keeps their sources of error."""
    shifts = np.empty(len(items), dtype=object)
    for k, item in enumerate(items):
        # A source without an error may have a slope that is not finite.
        uncertain = [(source, slope) for source, slope in item.derivatives.items() if slope and source.std_dev]
        shifts[k] = {source: slope * source.std_dev for source, slope in uncertain}
    _clear_cancelled(shifts)
    errors = np.array([math.hypot(*own.values()) for own in shifts])
    values = np.array([item.nominal_value for item in items], dtype=np.float64)
    return Column(name, values, uncertainty=Uncertainty(errors, shifts))


def _clear_cancelled(shifts: Array) -> None:
    """Take all shifts from a value whose errors cancel but for rounding, as those of the first in v/v[0] do.

    Taken for an error, that rounding would have the correlations of a true measurement of its sources.
    """
    largest: dict[Any, float] = {}
    for own in shifts:
        for source, shift in own.items():
            largest[source] = max(largest.get(source, 0.0), abs(shift))
    for own in shifts:
        if all(abs(shift) < _CANCELLED * largest[source] for source, shift in own.items()):
            own.clear()


def _cut_into_rows(flat: Column, lengths: Array) -> Column:
    """Return a flat column as rows of these lengths: a matrix if they are equal, and else rows end to end."""
    is_ragged = len(np.unique(lengths)) > 1
    if flat.lengths is not None or (is_ragged and flat.values.ndim > 1):
        raise rows_differ(flat.name)
    if is_ragged:
        return flat._replace(lengths=lengths)
    shape = (len(lengths), lengths.max(initial=0), *flat.values.shape[1:])
    return flat.rearranged(lambda array: array.reshape(shape))


def _side_by_side(columns: list[Any], request: _Request) -> Column:
    """Return the columns of a table as one array of (rows, columns)."""
    stack = _of_items(columns, request)
    return stack.rearranged(lambda array: array.swapaxes(0, 1) if array.ndim > 1 else array)._replace(labels=())


def _stacked(parts: list[Column], request: _Request) -> Column:
    """Return the parts as the rows of one column, in one unit."""
    given = parts
    parts, unit = _in_one_unit(given, request)
    steps = steps_of(given, unit)
    shapes = {part.values.shape for part in parts}
    is_ragged = len(shapes) > 1
    if any(part.lengths is not None for part in parts) or (is_ragged and any(len(shape) != 1 for shape in shapes)):
        raise rows_differ(request.name)
    join: Any = np.concatenate if is_ragged else np.stack
    mask = None
    if any(part.mask is not None for part in parts):
        mask = join([np.zeros(part.values.shape, dtype=bool) if part.mask is None else part.mask for part in parts])
    uncertainty = None
    if any(part.uncertainty is not None for part in parts):
        errors, shifts = zip(*map(_errors_and_shifts, parts), strict=True)
        uncertainty = Uncertainty(join(errors), join(shifts))
    return Column(
        request.name,
        join([part.values for part in parts]),
        mask,
        unit=unit,
        labels=labels_of_rows(request.name, [part.labels for part in parts]),
        uncertainty=uncertainty,
        lengths=np.array([len(part.values) for part in parts]) if is_ragged else None,
        steps=None if steps is None else join(steps),
    )


def _errors_and_shifts(part: Column) -> tuple[Array, Array]:
    """Return the uncertainty of any part in full. Errors whose sources are not tracked are independent."""
    shape = part.values.shape
    errors, shifts = part.uncertainty or (np.full(shape, np.nan), None)
    return errors, np.full(shape, {}, dtype=object) if shifts is None else shifts


def _in_one_unit(parts: list[Column], request: _Request) -> tuple[list[Column], Any]:
    """Return the parts converted to one unit, and that unit; or None for it if they are plain numbers."""
    with_units = [part for part in parts if part.unit is not None]
    if not with_units:
        return parts, None
    like = request.like
    if like is None or like.unit is None:
        like = with_units[0]._replace(name="its first item")
    has_plain_values = any(part.unit is None and _has_visible_values(part) for part in parts)
    if has_plain_values and not all(are_the_same(part.unit, like.unit) for part in with_units):
        raise InputError(f"Only some of the values in {request.name} have a unit. Give each its unit, or none.")
    return [in_unit_of(part, like, difference=request.difference) for part in parts], like.unit


def _has_visible_values(part: Column) -> bool:
    return bool(part.values.size) and (part.mask is None or not part.mask.all())


def rows_differ(name: str) -> InputError:
    """Return the error for rows of different lengths, where they must form one array."""
    return InputError(f"The rows of {name} differ in length. Fill them up and mask the rest, or add their costs.")


def _holds_times(name: str) -> InputError:
    return InputError(f"{name} {DATES}: (t - t[0]) / np.timedelta64(1, 's').")


def _floats(name: str, array: Array) -> Array:
    """Return an array of bare numbers as float64 or complex128, without a copy if it is that already."""
    if array.dtype.kind in "Mm" or (array.dtype.kind == "O" and any(isinstance(one, _TIMES) for one in array.flat)):
        raise _holds_times(name)
    is_complex = array.dtype.kind == "c" or (
        array.dtype.kind == "O" and any(isinstance(one, complex | np.complexfloating) for one in array.flat)
    )
    try:
        return np.asarray(array, dtype=np.complex128 if is_complex else np.float64)
    except (TypeError, ValueError, OverflowError):
        pass
    for index, item in np.ndenumerate(array):
        try:
            float(item)
        except (TypeError, ValueError, OverflowError):
            if index:
                shown = item.item() if isinstance(item, np.generic) else item
                raise InputError(f"{name} is {shown!r} at index {shown_index(index)}, which is not a number.") from None
            raise InputError(f"{name} must be a number or an array of numbers, not {type(item).__name__}.") from None
    raise InputError(f"{name} must be numbers, not {array.dtype}.")
