"""Users' data as float64 arrays: converted once, with their masks, units and labels, and checked."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from keenfit.containers.columnar import as_masked, field_names, is_columnar
from keenfit.containers.labels import Labels, labels_of, labels_of_rows
from keenfit.data.blind_numbers import refuse_blind
from keenfit.data.guard import LARGEST_COPIED, Guard
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import PARTS, cached, read_only
from keenfit.errors import InputError

LARGEST_MAPPED = 1 << 22  # values; a larger memory map is read in pieces
_NUMBERS = frozenset([float, int, np.float64])


_FLOAT64 = np.dtype(np.float64)


class Column(NamedTuple):
    """``mask`` is None if nothing is masked. ``unit`` is 1 of the data's unit, as a pint or astropy quantity.

    ``labels`` has an entry for each axis that the container had, or none.
    """

    name: str
    values: Array
    mask: Array | None = None
    label: str = ""
    unit: Any = None
    labels: tuple[Labels, ...] = ()


def is_quantity(value: Any) -> bool:
    if hasattr(value, "magnitude"):
        return hasattr(value, "units")
    return isinstance(value, np.ndarray) and getattr(value, "unit", None) is not None


def _split_unit(name: str, value: Any, like: Column | None, difference: bool) -> tuple[Any, Any]:
    """The plain numbers of a quantity, in the unit of ``like`` if that is given; and 1 of their unit."""
    pint = hasattr(value, "magnitude")
    if not pint and not hasattr(value, "to_value"):
        value = value.quantity  # a column of an astropy table
    if type(getattr(value, "unit", None)).__name__ == "UnrecognizedUnit":
        raise InputError(f"{name} has the unit '{value.unit}', which astropy does not know. Correct it, or pass .data.")
    if like is not None:
        target = like.unit
        if target is None:
            raise InputError(f"{name} has a unit but {like.name} has none. Give both a unit, or neither.")
        if pint != hasattr(target, "magnitude"):
            raise InputError(f"{name} and {like.name} have units of different libraries. Use astropy or pint for both.")
        if pint and difference and any(levels := [str(one.units).startswith("decibel") for one in (value, target)]):
            if not all(levels):
                raise InputError(f"Only one of {name} and {like.name} is in decibels. Convert the other, too.")
            return value.magnitude, target  # a difference of levels has no reference to convert
        try:
            if pint and difference:  # an error of 1 K is 1 °C wide, not -272 °C
                value, target = value - type(value)(0, value.units), target - target
            value = value.to(target.units if pint else target.unit)
        except (TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{name} cannot be converted to the unit of {like.name}: {error}") from None
    return (value.magnitude, type(value)(1.0, value.units)) if pint else (value.value, 1.0 * value.unit)


def in_unit_of(data: Column, like: Column) -> Column:
    """Converted, if both have a unit."""
    if data.unit is None or like.unit is None:
        return data
    quantity = type(data.unit)(data.values, data.unit.units if hasattr(data.unit, "magnitude") else data.unit.unit)
    return data._replace(values=np.asarray(_split_unit(data.name, quantity, like, False)[0]), unit=like.unit)


def plain_ratio(name: str, value: Any) -> Any:
    """Of a quantity such as 2 percent."""
    try:
        return (value.m_as("") if hasattr(value, "magnitude") else value.to_value("")) * 1.0
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a pure number, or a percentage: {error}") from None


def squared(data: Column) -> Column:
    """Something to convert its variances to."""
    return data if data.unit is None else data._replace(name=f"{data.name}²", unit=(data.unit - 0 * data.unit) ** 2)


def column_of(name: str, value: Any, like: Column | None = None, *, difference: bool = False) -> Column:
    """Convert any array-like. A quantity is converted to the unit of ``like``."""
    if is_plain(value):
        return Column(name, _contiguous(value))
    if type(value) in _NUMBERS:
        return Column(name, _floats(name, value))
    value = as_masked(name, value) if is_columnar(value) else value
    value = list(value) if hasattr(value, "__next__") else value
    if isinstance(value, list | tuple):
        if _holds_containers(value):
            return _stacked(name, value, like, difference)
        return Column(name, np.ascontiguousarray(_floats(name, value)))
    label, unit, labels = getattr(value, "name", None), None, labels_of(value)
    label = label if isinstance(label, str) else ""
    value, mask = _split_mask(value, bool(labels))
    if is_quantity(value):
        value, unit = _split_unit(name, value, like, difference)
        shown = f"{unit.units:~P}" if hasattr(unit, "magnitude") else str(unit.unit)
        label = f"{label or name} / {shown}" if shown else label
    return Column(name, _contiguous(_floats(name, value)), mask, label, unit, labels)


def _split_mask(value: Any, labelled: bool) -> tuple[Any, Array | None]:
    """The numbers or the quantity that a container holds, and a copy of its mask if that hides anything."""
    if labelled:
        if hasattr(getattr(value, "dtype", None), "units"):
            value = value.pint.quantity
        elif hasattr(type(value), "dims"):
            value = value.data
        else:
            return value, None
    mask = getattr(value, "mask", None)
    mask = np.array(mask, dtype=bool) if getattr(mask, "dtype", None) == np.bool_ and np.any(mask) else None
    unit = getattr(value, "unit", None)
    if isinstance(value, np.ndarray):
        if hasattr(value, "unmasked"):  # astropy's Masked
            value = value.unmasked
        elif unit is None and isinstance(value, np.ma.MaskedArray):  # it may wrap a quantity
            value = value.data
    elif hasattr(unit, "physical_type") and hasattr(value, "data"):  # astropy's NDData and CCDData
        value = value.data << unit
    return value, mask


def _holds_containers(items: list[Any] | tuple[Any, ...]) -> bool:
    """Whether any item, at any depth, may have a mask, a unit or labels, which NumPy would drop."""
    kinds = set(map(type, items)) - _NUMBERS
    if any(hasattr(kind, mark) for kind in kinds for mark in ("mask", "unit", "magnitude", "dims", "null_count")):
        return True
    if not any(issubclass(kind, list | tuple) for kind in kinds):
        return False
    return _holds_containers(list(itertools.chain.from_iterable(i for i in items if isinstance(i, list | tuple))))


def _stacked(name: str, items: list[Any] | tuple[Any, ...], like: Column | None, difference: bool) -> Column:
    parts, unit = [], None
    for item in items:
        parts.append(column_of(name, item, like, difference=difference))
        if unit is None and parts[-1].unit is not None:
            unit, like = parts[-1].unit, like or parts[-1]
    values, mask = _floats(name, [part.values for part in parts]), None
    if any(part.mask is not None for part in parts):
        mask = np.array([np.zeros(values.shape[1:], bool) if part.mask is None else part.mask for part in parts])
    return Column(name, values, mask, "", unit, labels_of_rows([part.labels for part in parts]))


def _contiguous(values: Array) -> Array:
    return np.array(values, order="C", copy=True if values.size <= LARGEST_COPIED else None)


def _floats(name: str, value: Any) -> Array:
    if value is None or isinstance(value, str | bytes | Mapping):
        raise InputError(f"{name} must be numbers, not {type(value).__name__}.")
    try:
        raw = np.asarray(value)
    except ValueError:
        raise InputError(
            f"The rows of {name} differ in length. Fill them up and mask the rest, or add their costs."
        ) from None
    if raw.dtype.kind in "Mm":
        raise InputError(
            f"{name} holds dates or durations. Choose an origin and a unit: (t - t[0]) / np.timedelta64(1, 's')."
        )
    if raw.dtype.kind == "c":
        raise InputError(f"{name} is complex. Only LeastSquares takes complex numbers, as y and yerr.")
    try:
        return np.asarray(raw, dtype=np.float64)
    except (TypeError, ValueError):
        for index, item in np.ndenumerate(raw):
            try:
                float(item)
            except (TypeError, ValueError):
                shown = item.item() if isinstance(item, np.generic) else item
                raise InputError(f"{name} is {shown!r} at index {_shown(index)}, which is not a number.") from None
        raise InputError(f"{name} must be numbers, not {raw.dtype}.") from None


def _shown(index: tuple[Any, ...]) -> str:
    return str(int(index[0])) if len(index) == 1 else str(tuple(map(int, index)))


def column_names(data: Any) -> list[str] | None:
    """The keys of a mapping, data frame, Arrow table or array of records; None for a plain array."""
    if type(data) is np.ndarray and data.dtype.names is None:
        return None
    if (fields := field_names(data)) is not None:
        return fields
    if getattr(data, "ndim", 2) == 1 and not isinstance(data, np.ndarray):
        return None
    names = data if isinstance(data, Mapping) else getattr(data, "columns", None)
    names = getattr(getattr(data, "dtype", None), "names", None) if names is None else names
    return None if names is None else [name for name in names if isinstance(name, str)]


def is_plain(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype == np.float64


def is_streamed(value: Any) -> bool:
    """Whether this is one column that must be read in pieces: a Dask collection, or a large memory map."""
    if isinstance(value, np.ndarray):
        return isinstance(value, np.memmap) and value.ndim == 1 and value.size > LARGEST_MAPPED
    return type(value).__module__.startswith("dask") and getattr(value, "ndim", 0) == 1


def column_or_stream(name: str, value: Any, like: Column | None = None, *, difference: bool = False) -> Column:
    """As ``column_of``, but what is to be read in pieces is left as it is."""
    if type(value) is np.ndarray and value.dtype is _FLOAT64 and value.size <= LARGEST_COPIED:
        return Column(name, value.copy())
    if not is_streamed(value):
        return column_of(name, value, like, difference=difference)
    return Column(name, value, label=value.name if hasattr(value, "divisions") and isinstance(value.name, str) else "")


def refuse(data: Column, bad: Array, advice: str) -> None:
    """Raise for the first true entry of ``bad``, if there is one."""
    if data.mask is not None:
        bad = bad & ~data.mask
    if count := np.count_nonzero(bad):
        index = np.unravel_index(np.argmax(bad), bad.shape)
        value = data.values[index]
        place = f" at index {_shown(index)}" if index else ""
        others = f" (and {count - 1:,} more like it)" if count > 1 else ""
        error = InputError(f"{data.name} is {'NaN' if np.isnan(value) else f'{value:g}'}{place}{others}{advice}")
        error.argument, error.index = data.name, int(index[-1]) if index else None
        raise error


NOT_FINITE = ". Correct it, or mask the points to leave out (np.ma.masked_invalid)."


def refuse_masked(data: Column, advice: str) -> None:
    """For values that cannot be left out."""
    if data.mask is not None and data.mask.any():
        index = np.unravel_index(np.argmax(data.mask), data.mask.shape)
        raise InputError(f"{data.name} is masked{f' at index {_shown(index)}' if index else ''}. {advice}")


def checked_within(data: Column, guard: Guard, low: float = -math.inf, high: float = math.inf) -> bool:
    """Refuses NaN and infinity. Returns whether all values are known to lie in [low, high]."""
    finite, inside = guard.inspect(data.name, data.values, low, high)
    if not finite:
        refuse(data, ~np.isfinite(data.values), NOT_FINITE)
    return finite and inside


def same_length(first: Column, other: Column) -> None:
    if first.values.shape[-1] != other.values.shape[-1]:
        raise InputError(
            f"{first.name} has {first.values.shape[-1]} values but {other.name} has {other.values.shape[-1]}."
        )


def batch_of(columns: list[Column]) -> int | None:
    """The common length of the leading axis, among the columns that have one."""
    rows = {data.name: len(data.values) for data in columns if data.values.ndim == 2}
    if len(set(rows.values())) > 1:
        raise InputError(
            "The numbers of rows differ: " + ", ".join(f"{name} has {count}" for name, count in rows.items()) + "."
        )
    if 0 in rows.values():
        raise InputError(f"{next(iter(rows))} has no rows.")
    return next(iter(rows.values()), None)


def require_points(data: Column) -> None:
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
    return values[..., :: -(-values.shape[-1] // most) or 1]


def spread_indices(length: int, count: int) -> Array:
    """One index from each of ``count`` equal stretches: as even as a stride, but blind to no frequency."""
    starts = np.arange(count + 1) * length // max(count, 1)
    return read_only(starts[:-1] + (np.random.default_rng(0).random(count) * np.diff(starts)).astype(np.int64))


def quantiles(values: Array) -> Array:
    """17 typical values, from the least to the greatest of a sample."""
    ordered = values.flatten() if values.size <= 1024 else np.array(strided(values.reshape(-1), 1024))
    ordered.sort()
    ordered = ordered[np.isfinite(ordered)] if not math.isfinite(ordered.item(-1) - ordered.item(0)) else ordered
    return ordered.take(_sixteenths(len(ordered))) if len(ordered) else np.zeros(17)


@cached(PARTS)
def _sixteenths(length: int) -> Array:
    return read_only(np.arange(17) * (length - 1) // 16)


def number_of(name: str, value: Any) -> float:
    if type(value) in _NUMBERS and value == value:
        return float(value)
    refuse_blind(name, value)
    if is_quantity(value):
        raise InputError(f"{name} has a unit. Give a plain number, in the units of the data.")
    if isinstance(value, np.ndarray) and np.any(getattr(value, "mask", False)):
        raise InputError(f"{name} is masked. Give a number.")
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a number, not {value!r}.") from None
    if math.isnan(number):
        raise InputError(f"{name} is NaN.")
    return number


def count_of(name: str, value: Any, least: int = 1) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float | np.integer)
        or not least <= value < 1e12
        or value != int(value)
    ):
        raise InputError(f"{name} must be a whole number from {least} up, not {value!r}.")
    return int(value)
