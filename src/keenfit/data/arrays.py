"""These functions take a user's argument as a column of float64 that keenfit may keep, and check it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from keenfit.containers.column import Column as Column
from keenfit.containers.column import at_index, first_true
from keenfit.containers.columnar import field_names
from keenfit.containers.layers import is_branch
from keenfit.containers.quantities import size_as_a_number
from keenfit.containers.refusals import (
    exact_column,
    refuse_complex,
    refuse_masked,
    refuse_ragged,
    refuse_unit,
    without_uncertainty,
)
from keenfit.containers.uhi import is_tuple_of_axes
from keenfit.containers.units import without_scale
from keenfit.containers.unwrapping import unwrap
from keenfit.data.blind_numbers import refuse_blind
from keenfit.data.guard import LARGEST_COPIED, Guard
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import PARTS, cached, read_only
from keenfit.errors import InputError

LARGEST_MAPPED = 1 << 22  # a memory map with more values than this is read in pieces
_NUMBERS = frozenset([float, int, np.float64])
_FLOAT64 = np.dtype(np.float64)
FLATTEN = "A column of shape (n, 1) is read as n data sets of one point each. Flatten it, with np.ravel()."
NOT_FINITE = ". Correct it, or mask the points to leave out (np.ma.masked_invalid)."
TYPICAL_VALUES = 17  # so many values describe a variable to a model: its two ends, and the sixteenths between them
_LARGEST_SORTED = 2048  # up to this size, the sixteenths of a sample do not depend on its order


def column_of(name: str, value: Any, like: Column | None = None, *, difference: bool = False) -> Column:
    """Return any container's real numbers, in the unit of ``like``. They may have no uncertainty."""
    if type(value) is np.ndarray and value.dtype is _FLOAT64:
        return Column(name, _own_array(value))
    if type(value) is float:
        return Column(name, np.array(value))
    data = exact_column(name, value, like, difference=difference)
    return data._replace(values=_own_array(data.values))


def column_or_stream(name: str, value: Any, like: Column | None = None, *, difference: bool = False) -> Column:
    """Return what ``column_of`` does, but leave as it is what is to be read in pieces."""
    if type(value) is np.ndarray and value.dtype is _FLOAT64 and value.size <= LARGEST_COPIED:
        return Column(name, value.copy())
    if type(value) is not float and is_streamed(value):
        return _stream(name, value)
    return column_of(name, value, like, difference=difference)


def as_given(name: str, value: Any) -> Column:
    """Return an array that may be complex, have an uncertainty, or be read in pieces. The caller sees to those."""
    is_plain = type(value) is np.ndarray and (value.dtype is _FLOAT64 or value.dtype.kind in "iu")
    if is_plain and value.size <= LARGEST_COPIED:
        return Column(name, value.astype(np.float64, order="C"))
    if is_streamed(value):
        return _stream(name, value)
    data = unwrap(name, value)
    refuse_ragged(data)
    return data._replace(values=_own_array(data.values))


def variable_beside(readings: Column, name: str, value: Any, *, uncertain: bool = False) -> Column:
    """Return a variable that these readings depend on. It keeps its uncertainty if it may be ``uncertain``."""
    data = as_given(name, value)
    refuse_complex(data)
    return flat_beside(data if uncertain else without_uncertainty(data), readings)


def flat_beside(data: Column, other: Column) -> Column:
    """Return a column of shape (n, 1) as a flat array, if it goes with n flat values and so can mean nothing else."""
    if data.values.ndim != 2 or other.values.ndim != 1 or not isinstance(other.values, np.ndarray):
        return data
    return flattened(data) if data.values.shape == (len(other.values), 1) else data


def flattened(data: Column) -> Column:
    """Return a column of shape (n, 1) as a flat array. Any other stays as it is, and so does a batch of one."""
    if data.values.ndim != 2 or data.values.shape[1] != 1 or len(data.values) == 1:
        return data
    return data.rearranged(np.ravel)._replace(labels=data.labels[:1])


def pure_numbers(name: str, value: Any) -> Column:
    """Return numbers that have no dimension, such as 0.02 for 2 percent."""
    data = column_or_stream(name, value)
    if size_as_a_number(data.unit) is None:
        refuse_unit(data, "It must be a pure number, or a percentage.")
    return without_scale(data)


def _stream(name: str, value: Any) -> Column:
    """Return a column whose values stay where they are. A Series of Dask gives its name as the label."""
    has_name = is_dask_series(value) and isinstance(value.name, str)
    return Column(name, value, label=value.name if has_name else "")


def is_dask_series(value: Any) -> bool:
    return hasattr(value, "divisions")


def _own_array(values: Array) -> Array:
    """Return a contiguous copy. A large array is used where it lies if it can be, and a guard then watches it."""
    return np.array(values, order="C", copy=True if values.size <= LARGEST_COPIED else None)


def column_names(data: Any) -> list[str] | None:
    """Return the keys of a mapping, data frame, table, tree or array of records; or None for a single array."""
    if type(data) is np.ndarray and data.dtype.names is None:
        return None
    if is_tuple_of_axes(data):  # it passes on any attribute to its arrays
        return None
    fields = field_names(data)
    if fields is not None:
        return fields
    if _only_looks_like_a_table(data):
        return None
    names = data.keys() if isinstance(data, Mapping) else getattr(data, "columns", None)
    if names is None:
        names = getattr(getattr(data, "dtype", None), "names", None)
    return None if names is None else [name for name in names if isinstance(name, str)]


def _only_looks_like_a_table(data: Any) -> bool:
    """Return whether this is a single column, or a query of polars, which has names but no columns yet."""
    is_series = getattr(data, "ndim", None) == 1 and not isinstance(data, np.ndarray)
    return is_series or isinstance(data, Column) or is_branch(data) or hasattr(type(data), "collect")


def is_streamed(value: Any) -> bool:
    """Return whether this is one column that must be read in pieces: a Dask collection, or a large memory map."""
    if isinstance(value, np.ndarray):
        return isinstance(value, np.memmap) and value.ndim == 1 and value.size > LARGEST_MAPPED
    return type(value).__module__.startswith("dask") and getattr(value, "ndim", 0) == 1


def refuse(data: Column, bad: Array, advice: str) -> None:
    """Refuse the first value that is ``bad`` and not masked, if there is one. The advice continues the sentence."""
    if data.mask is not None:
        bad = bad & ~data.mask
    count = np.count_nonzero(bad)
    if not count:
        return
    index = first_true(bad)
    value = data.values[index]
    shown = "NaN" if np.isnan(value) else f"{value:g}"
    others = f" (and {count - 1:,} more like it)" if count > 1 else ""
    error = InputError(f"{data.name} is {shown}{at_index(index)}{others}{advice}")
    error.argument = data.name
    error.index = int(index[-1]) if index else None
    raise error


def checked_within(data: Column, guard: Guard, low: float = -math.inf, high: float = math.inf) -> bool:
    """Refuse NaN and infinity, and return whether all values are known to lie in [low, high]."""
    finite, inside = guard.inspect(data.name, data.values, low, high)
    if not finite:
        refuse(data, ~np.isfinite(data.values), NOT_FINITE)
    return finite and inside


def masked_in_any(columns: Iterable[Column]) -> Array | None:
    """Return where any of the columns is masked, or None if none has a mask."""
    masks = [column.mask for column in columns if column.mask is not None]
    return np.logical_or.reduce(np.broadcast_arrays(*masks)) if masks else None


def same_length(first: Column, other: Column) -> None:
    """Refuse two columns that differ in their numbers of points."""
    if first.values.shape[-1] == other.values.shape[-1]:
        return
    message = f"{first.name} has {first.values.shape[-1]} values but {other.name} has {other.values.shape[-1]}."
    for data in (first, other):
        if flattened(data) is not data:
            raise InputError(f"{message} {data.name} has shape {data.values.shape}. {FLATTEN}")
    raise InputError(message)


def batch_of(columns: list[Column]) -> int | None:
    """Return the number of rows, which the columns that have rows must agree in; or None if none has any."""
    rows = {data.name: len(data.values) for data in columns if data.values.ndim == 2}
    if not rows:
        return None
    if len(set(rows.values())) > 1:
        counts = ", ".join(f"{name} has {count}" for name, count in rows.items())
        raise InputError(f"The numbers of rows differ: {counts}.")
    first = next(iter(rows))
    if not rows[first]:
        raise InputError(f"{first} has no rows.")
    return rows[first]


def rows_of(array: Array, which: slice | int | Array) -> Array:
    """Return these rows of an array that has a leading axis of rows. One without that axis is shared by all rows."""
    return array[which] if array.ndim == 2 else array


def broadcasts_to(shape: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    """Return whether a shape has the axes of ``whole``, each with its length or with length 1."""
    return len(shape) == len(whole) and all(size in (1, full) for size, full in zip(shape, whole, strict=True))


def require_points(data: Column) -> None:
    """Refuse a column that is neither a list of points nor rows of such lists."""
    if not data.values.ndim:
        raise InputError(f"{data.name} is a single number; it must be an array.")
    if not data.values.size:
        raise InputError(f"{data.name} is empty.")
    if data.values.ndim > 2:
        raise InputError(
            f"{data.name} has shape {data.values.shape}: one axis for the points, and one more for fit_many, is the"
            " most."
        )


def strided(values: Array, most: int) -> Array:
    """Return a view of at most so many points, at even steps along the last axis."""
    step = math.ceil(values.shape[-1] / most)
    return values[..., :: step or 1]


def spread_indices(length: int, count: int) -> Array:
    """Return an index from each of ``count`` equal stretches. They are as even as a stride, but miss no frequency."""
    starts = np.arange(count + 1) * length // max(count, 1)
    within = np.random.default_rng(0).random(count) * np.diff(starts)
    return read_only(starts[:-1] + within.astype(np.int64))


def quantiles(values: Array) -> Array:
    """Return the typical values of a sample, from its least finite value to its greatest."""
    ordered = (
        values.flatten() if values.size <= _LARGEST_SORTED else strided(values.reshape(-1), _LARGEST_SORTED).copy()
    )
    ordered.sort()
    if not math.isfinite(ordered.item(-1) - ordered.item(0)):
        ordered = ordered[np.isfinite(ordered)]
    return ordered.take(_even_ranks(len(ordered))) if len(ordered) else np.zeros(TYPICAL_VALUES)


@cached(PARTS)
def _even_ranks(length: int) -> Array:
    return read_only(np.arange(TYPICAL_VALUES) * (length - 1) // (TYPICAL_VALUES - 1))


def number_of(name: str, value: Any) -> float:
    """Return one number that carries nothing else."""
    if type(value) in _NUMBERS and value == value:  # NaN is refused below
        return float(value)
    refuse_blind(name, value)
    if value is not None and not isinstance(value, str):
        data = exact_column(name, value)
        refuse_masked(data, "Give a number.")
        refuse_unit(data, "Give a plain number, in the units of the data.")
        if data.values.ndim:
            raise InputError(f"{name} must be a number, not {value!r}.")
        value = data.values
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a number, not {value!r}.") from None
    if math.isnan(number):
        raise InputError(f"{name} is NaN.")
    return number
