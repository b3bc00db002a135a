"""This is the one way in for a user's numbers: any container is opened layer by layer, down to plain values."""

from __future__ import annotations

import datetime
import numbers
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keenfit.containers.column import Column, Uncertainty, shown_index
from keenfit.containers.columnar import holds_records
from keenfit.containers.labels import Labels, labels_of_rows
from keenfit.containers.layers import DATES, Layer, outer_layer
from keenfit.containers.quantities import are_the_same, name_of_unit
from keenfit.containers.uhi import is_tuple_of_axes
from keenfit.containers.uncertain_numbers import has_uncertainty, of_uncertain_numbers
from keenfit.containers.units import in_unit_of, steps_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError

_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
# These carry nothing beside their value. Text that is no numeral, and None, are refused once their index is known.
_BARE = (numbers.Number, np.generic, str, type(None))
_NO_NUMBER = (TypeError, ValueError, OverflowError)  # what a conversion to float raises

_Join = Callable[[Sequence[Array]], Array]


class _Request(NamedTuple):
    """A request names the argument that is being read, and the column whose unit it is to have."""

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
    if like is not None:
        column = in_unit_of(column, like, difference=difference)
    return column if isinstance(value, Column) else _with_unit_in_label(column)


def _with_unit_in_label(column: Column) -> Column:
    unit_name = "" if column.unit is None else name_of_unit(column.unit)
    if not unit_name:
        return column
    return column._replace(label=f"{column.label or column.name} / {unit_name}")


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
    # A plain array is the commonest input. Its subclasses carry masks or units, so the test is for the exact type.
    if type(value) is np.ndarray and value.dtype == np.float64:
        return Column(request.name, value)
    if isinstance(value, Column):
        return value._replace(name=request.name)
    if is_tuple_of_axes(value) and len(value) == 1:  # such as h.axes.centers, for a histogram of one variable
        return _opened(value[0], request)
    if isinstance(value, list | tuple | deque):
        return _of_items(value, request)
    if type(value) is np.ndarray or isinstance(value, _BARE):
        return _of_array(np.asarray(value), request)
    layer = outer_layer(request.name, value)
    if layer is not None:
        return _with_metadata(layer, _contents_of(layer, request))
    if has_uncertainty(type(value)):
        return of_uncertain_numbers([value], request.name).rearranged(lambda array: array.reshape(()))
    if isinstance(value, Mapping):
        raise InputError(f"{request.name} must be numbers, not {type(value).__name__}.")
    return Column(request.name, _floats(request.name, np.asarray(value)))


def _contents_of(layer: Layer, request: _Request) -> Column:
    """Return what is inside a container as a column."""
    if layer.is_table:
        return _side_by_side(layer.inner, request)
    contents = _opened(layer.inner, request)
    return contents if layer.lengths is None else _cut_into_rows(contents, layer.lengths)


def _with_metadata(layer: Layer, inner: Column) -> Column:
    """Return the column with the mask, errors, labels and unit of one more container around it."""
    column = inner
    if layer.mask is not None and np.any(layer.mask):
        mask = _broadcast_to_values(np.asarray(layer.mask, dtype=bool), inner)
        column = column._replace(mask=mask if inner.mask is None else np.asarray(mask | inner.mask))
    if layer.errors is not None:
        if inner.uncertainty is not None:
            raise InputError(f"{inner.name} has two uncertainties, one inside the other. Keep one of them.")
        column = column._replace(uncertainty=Uncertainty(_broadcast_to_values(layer.errors, inner)))
    if layer.labels:
        column = column._replace(labels=_joined_labels(layer.labels, inner))
    if isinstance(layer.title, str) and layer.title:
        column = column._replace(label=layer.title)
    return column if layer.unit is None else _with_outer_unit(column, layer.unit)


def _with_outer_unit(column: Column, unit: Any) -> Column:
    """Return the column with the unit of the container around it, and refuse it if it has another one."""
    if column.unit is not None:
        # A name in the attributes is often left over from before a quantity was put inside.
        if isinstance(unit, str):
            return column
        if not are_the_same(column.unit, unit):
            raise InputError(f"{column.name} has two units, one inside the other. Keep one of them.")
    return column._replace(unit=unit)


def _broadcast_to_values(outer: Array, inner: Column) -> Array:
    """Return a copy of a container's mask or errors, with an entry for each of the values inside it.

    A container of rows has one entry for each row, which then holds for all the values of that row.
    """
    shape = inner.values.shape if inner.lengths is None else inner.lengths.shape
    # The container's axes are the leading ones, whereas NumPy would match the trailing ones.
    padded = outer.reshape(outer.shape + (1,) * (len(shape) - outer.ndim))
    try:
        entries = np.broadcast_to(padded, shape)
    except ValueError:
        raise InputError(f"{inner.name} has shape {shape}, but its mask or uncertainty has {outer.shape}.") from None
    return np.array(entries) if inner.lengths is None else np.repeat(entries, inner.lengths)


def _joined_labels(outer: tuple[Labels, ...], inner: Column) -> tuple[Labels, ...]:
    """Return the labels of a container's own axes, followed by those of the rows that it holds."""
    axes = inner.values.ndim if inner.lengths is None else inner.values.ndim + 1
    unlabelled = (Labels(),) * (axes - len(outer))
    return outer + (inner.labels[len(outer) :] or unlabelled)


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
    if all(map(has_uncertainty, kinds)):
        return of_uncertain_numbers(items, request.name)
    return _stacked([_opened(item, request) for item in items], request)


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


def _stacked(given: list[Column], request: _Request) -> Column:
    """Return the columns as the rows of one column, in one unit."""
    parts, unit = _in_one_unit(given, request)
    steps = steps_of(given, unit)
    lengths = _lengths_if_ragged(parts, request.name)
    join: _Join = np.stack if lengths is None else np.concatenate
    return Column(
        request.name,
        join([part.values for part in parts]),
        _joined_mask(parts, join),
        unit=unit,
        labels=labels_of_rows(request.name, [part.labels for part in parts]),
        uncertainty=_joined_uncertainty(parts, join),
        lengths=lengths,
        steps=None if steps is None else join(steps),
    )


def _lengths_if_ragged(rows: list[Column], name: str) -> Array | None:
    """Return the length of each row, or None if all have one shape. Only flat rows may differ."""
    if any(row.lengths is not None for row in rows):
        raise rows_differ(name)
    shapes = {row.values.shape for row in rows}
    if len(shapes) <= 1:
        return None
    if any(len(shape) != 1 for shape in shapes):
        raise rows_differ(name)
    return np.array([len(row.values) for row in rows])


def _joined_mask(parts: list[Column], join: _Join) -> Array | None:
    if all(part.mask is None for part in parts):
        return None
    return join([np.zeros(part.values.shape, dtype=bool) if part.mask is None else part.mask for part in parts])


def _joined_uncertainty(parts: list[Column], join: _Join) -> Uncertainty | None:
    if all(part.uncertainty is None for part in parts):
        return None
    errors, shifts = zip(*map(_errors_and_shifts, parts), strict=True)
    return Uncertainty(join(errors), join(shifts))


def _errors_and_shifts(part: Column) -> tuple[Array, Array]:
    """Return the uncertainty of any part in full. Errors whose sources are not tracked are independent."""
    shape = part.values.shape
    errors, shifts = part.uncertainty or Uncertainty(np.full(shape, np.nan))
    if shifts is None:
        shifts = np.full(shape, {}, dtype=object)
    return errors, shifts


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
    if array.dtype.kind in "Mm" or _holds_objects_of(array, _TIMES):
        raise _holds_times(name)
    is_complex = array.dtype.kind == "c" or _holds_objects_of(array, (complex, np.complexfloating))
    try:
        return np.asarray(array, dtype=np.complex128 if is_complex else np.float64)
    except _NO_NUMBER:
        raise _not_numbers(name, array) from None


def _holds_objects_of(array: Array, kinds: tuple[type, ...]) -> bool:
    return array.dtype.kind == "O" and any(isinstance(item, kinds) for item in array.flat)


def _not_numbers(name: str, array: Array) -> InputError:
    """Return the error for an array that NumPy cannot convert, with the first item that is no number."""
    for index, item in np.ndenumerate(array):
        try:
            float(item)
        except _NO_NUMBER:
            if not index:
                return InputError(f"{name} must be a number or an array of numbers, not {type(item).__name__}.")
            shown = item.item() if isinstance(item, np.generic) else item
            return InputError(f"{name} is {shown!r} at index {shown_index(index)}, which is not a number.")
    return InputError(f"{name} must be numbers, not {array.dtype}.")
