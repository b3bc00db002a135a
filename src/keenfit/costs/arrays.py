"""Users' data as float64 arrays: converted once, checked, and guarded against later change."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.objective import ONLY_ROW
from keenfit.engine.graph import Array, column, make, scalar, total, where
from keenfit.engine.kernel import Inputs, Run, compiled
from keenfit.errors import InputError

LARGEST_COPIED = 1 << 18  # values; a larger array is used where it lies, under a checksum
LARGEST_MAPPED = 1 << 22  # values; a larger memory map is read in pieces


class Column(NamedTuple):
    """``mask`` is None if nothing is masked. ``unit`` is 1 of the data's unit, as a pint or astropy quantity."""

    name: str
    values: Array
    mask: Array | None = None
    label: str = ""
    unit: Any = None


def is_quantity(value: Any) -> bool:
    if hasattr(value, "magnitude"):
        return hasattr(value, "units")
    return isinstance(value, np.ndarray) and getattr(value, "unit", None) is not None


def _split_unit(name: str, value: Any, like: Column | None, difference: bool) -> tuple[Any, Any]:
    """The plain numbers of a quantity, in the unit of ``like`` if that is given; and 1 of their unit."""
    pint = hasattr(value, "magnitude")
    if not pint and not hasattr(value, "to_value"):
        value = value.quantity  # a column of an astropy table
    if like is not None:
        target = like.unit
        if target is None:
            raise InputError(f"{name} has a unit but {like.name} has none. Give both a unit, or neither.")
        try:
            if pint and difference:  # an error of 1 K is 1 °C wide, not -272 °C
                value, target = value - type(value)(0, value.units), target - target
            value = value.to(target.units if pint else target.unit)
        except (TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{name} cannot be converted to the unit of {like.name}: {error}") from None
    return (value.magnitude, type(value)(1.0, value.units)) if pint else (value.value, 1.0 * value.unit)


def column_of(name: str, value: Any, like: Column | None = None, *, difference: bool = False) -> Column:
    """Convert any array-like. A quantity is converted to the unit of ``like``."""
    if is_plain(value):
        return Column(name, _contiguous(value))
    label, unit = getattr(value, "name", None), None
    label = label if isinstance(label, str) else ""
    if isinstance(value, list | tuple) and any(map(is_quantity, (*value[:1], *value[-1:]))):
        first = like or column_of(name, next(item for item in value if is_quantity(item)))
        return Column(
            name,
            np.array([column_of(name, item, first, difference=difference).values for item in value]),
            unit=first.unit,
        )
    if hasattr(value, "pint") and hasattr(value.dtype, "units"):
        value = value.pint.quantity
    if is_quantity(value):
        value, unit = _split_unit(name, value, like, difference)
        shown = f"{unit.units:~P}" if hasattr(unit, "magnitude") else str(unit.unit)
        label = f"{label or name} / {shown}" if shown else label
    mask = (
        np.array(getattr(value, "mask", False))
        if isinstance(value, np.ndarray) and np.any(getattr(value, "mask", False))
        else None
    )
    return Column(name, _contiguous(_floats(name, value)), mask, label, unit)


def _contiguous(values: Array) -> Array:
    return np.array(values, order="C", copy=True if values.size <= LARGEST_COPIED else None)


def _floats(name: str, value: Any) -> Array:
    if value is None or isinstance(value, str | bytes | Mapping):
        raise InputError(f"{name} must be numbers, not {type(value).__name__}.")
    try:
        raw = np.asarray(list(value) if hasattr(value, "__next__") else value)
    except ValueError:
        raise InputError(f"The rows of {name} differ in length.") from None
    if raw.dtype.kind in "Mm":
        raise InputError(
            f"{name} holds dates or durations. Choose an origin and a unit: (t - t[0]) / np.timedelta64(1, 's')."
        )
    if raw.dtype.kind == "c":
        raise InputError(f"{name} is complex. Fit its real and imaginary parts as two costs, and add them.")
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
    """The keys of a mapping, data frame or record array; None for a plain array."""
    if type(data) is np.ndarray and data.dtype.names is None:
        return None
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


def scanned(values: Array, low: float = -math.inf, high: float = math.inf) -> tuple[float, int]:
    """In one pass: a checksum that is finite if all values are, and how many lie outside [low, high]."""
    x = column("x")
    outputs = total(x * (make("index") + 1e6)), total(where(x < scalar("low"), 1, x > scalar("high")))
    run = Run(compiled(outputs), Inputs({"x": values.reshape(-1)}, {"low": low, "high": high}), 0)
    checksum, outside = run(np.empty((1, 0)), ONLY_ROW)[0][0]
    return float(checksum), int(outside)


class Guard:
    """Checks arrays, and remembers a checksum of each one that was too large to copy."""

    def __init__(self) -> None:
        self._checksums: list[tuple[str, Array, float]] = []

    def within(self, data: Column, low: float = -math.inf, high: float = math.inf) -> bool:
        """Refuses NaN and infinity. Returns whether all values are known to lie in [low, high]."""
        values = data.values
        if values.size > LARGEST_COPIED:
            checksum, outside = scanned(values, low, high)
            self._checksums.append((data.name, values, checksum))
            finite, inside = math.isfinite(checksum), not outside
        else:
            least, most = float(values.min()), float(values.max())
            finite, inside = math.isfinite(most - least), low <= least and most <= high
        if not finite:
            refuse(data, ~np.isfinite(values), NOT_FINITE)
        return finite and inside

    def verify(self) -> None:
        for name, values, checksum in self._checksums:
            if scanned(values)[0].hex() != checksum.hex():
                raise InputError(
                    f"{name} has been changed since the cost was made. An array this large is not copied: "
                    "leave it alone, or pass a copy."
                )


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
    return values[..., :: -(-values.shape[-1] // most)]


def spread_indices(length: int, count: int) -> Array:
    """One index from each of ``count`` equal stretches: as even as a stride, but blind to no frequency."""
    starts = np.arange(count + 1) * length // max(count, 1)
    return np.asarray(starts[:-1] + (np.random.default_rng(0).random(count) * np.diff(starts)).astype(np.int64))


def quantiles(values: Array) -> Array:
    """17 typical values, from the least to the greatest of a sample."""
    ordered = np.sort(strided(values.reshape(-1), 1024))
    ordered = ordered[np.isfinite(ordered)] if not math.isfinite(ordered[-1] - ordered[0]) else ordered
    return ordered[_SIXTEENTHS * (len(ordered) - 1) // 16] if len(ordered) else np.zeros(17)


_SIXTEENTHS = np.arange(17)


def number_of(name: str, value: Any) -> float:
    if is_quantity(value):
        raise InputError(f"{name} has a unit. Give a plain number, in the units of the data.")
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a number, not {value!r}.") from None
    if math.isnan(number):
        raise InputError(f"{name} is NaN.")
    return number
