"""These functions check the points of a curve. The columns are x0, x1, ..., y, and optionally their errors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from keenfit.containers.column import Column, first_true
from keenfit.containers.refusals import refuse_masked
from keenfit.data import arrays
from keenfit.data.guard import LARGEST_COPIED, Guard
from keenfit.data.selection import Selection
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.kernel import Inputs
from keenfit.errors import InputError

_ABOVE_ZERO = math.ulp(0.0)
# These columns hold errors, and each may be a single number. Each comes with the least value that it may have.
_LEAST_ERROR = {"yerr": _ABOVE_ZERO, "up": _ABOVE_ZERO, "xerr": 0.0, "relative": 0.0}
_ADVICE = {
    "yerr": ", but an error must be above 0. Supply it, or use a Poisson fit (Counts or Binned) if these are counts.",
    "up": ", but an error must be above 0.",
    "xerr": ", and cannot be negative.",
    "relative": ", and cannot be negative.",
}
_ROWS_AT_ONCE = 4096  # so that the search for bad rows needs little memory beside a large batch


def grid_of(data: dict[str, Column], variables: int) -> tuple[int, ...]:
    """Return the shape of the grid on which several variables lie, as from np.meshgrid, if y ends in that shape.

    The shape is empty if there is no such grid.
    """
    if variables < 2:
        return ()
    shapes = [data[f"x{k}"].values.shape for k in range(variables)]
    axes = len(shapes[0])
    if axes < 2 or any(len(shape) != axes for shape in shapes):
        return ()
    grid = tuple(map(max, zip(*shapes, strict=True)))
    is_grid = all(arrays.broadcasts_to(shape, grid) for shape in shapes)
    return grid if is_grid and data["y"].values.shape[-axes:] == grid else ()


def reshape(data: dict[str, Column], grid: tuple[int, ...], shape: tuple[int, ...]) -> dict[str, Column]:
    """Return the columns with the axes of the grid filled out, and then given this shape."""

    def reshaped(name: str, values: Any) -> Any:
        if values is None or not values.ndim:
            return values
        lead = values.shape[: -len(grid)]
        try:
            return np.ascontiguousarray(np.broadcast_to(values, lead + grid)).reshape(lead + shape)
        except ValueError:
            raise InputError(f"{name} has shape {values.shape}, but the grid has {grid}.") from None

    return {
        key: column._replace(values=reshaped(column.name, column.values), mask=reshaped(column.name, column.mask))
        for key, column in data.items()
    }


def checked_points(data: dict[str, Column]) -> Selection:
    """Return the points that are to be fitted, or refuse them. In a batch, a bad row is marked and fails alone."""
    return _plain_points(data) or _any_points(data)


def _plain_points(data: dict[str, Column]) -> Selection | None:
    """Return one small data set that has nothing to leave out or to refuse, in few steps; and None for any other."""
    shape = data["y"].values.shape
    if len(shape) != 1 or not 0 < shape[0] <= LARGEST_COPIED:
        return None
    guard = Guard()
    columns = {}
    scalars = _scalars(shape[0])
    for key, column in data.items():
        values = column.values
        if values.shape == shape:
            columns[key] = values
        elif key in _LEAST_ERROR and not values.ndim:
            scalars[key] = float(values)
        else:
            return None
        is_finite, is_large_enough = guard.inspect(column.name, values, _LEAST_ERROR.get(key, -math.inf))
        if column.mask is not None or not is_finite or not is_large_enough:
            return None
    return Selection(Inputs(columns, scalars), guard, shape[0])


def _scalars(count: int) -> dict[str, Any]:
    """Return the numbers that go with the columns into a kernel, before any error is given."""
    return {"yerr": 1.0, "gain": 1.0, "count": count}


def _any_points(data: dict[str, Column]) -> Selection:
    """Return the checked points of any data: with masks, with rows, or too large to copy."""
    numbers = {key: column for key, column in data.items() if key in _LEAST_ERROR and not column.values.ndim}
    columns = {key: _for_each_point(key, column, data["y"]) for key, column in data.items() if key not in numbers}
    for number in numbers.values():
        refuse_masked(number, "Give a number, or an error for each point.")
    for column in columns.values():
        arrays.require_points(column)
        arrays.same_length(data["x0"], column)
    batch = arrays.batch_of(list(columns.values()))
    masked = arrays.masked_in_any(columns.values())
    guard = Guard()
    bad_rows = _check_values(columns | numbers, masked, guard, batch)

    length = data["y"].values.shape[-1]
    scalars = _scalars(length) | {key: float(number.values) for key, number in numbers.items()}
    inputs = Inputs({key: column.values for key, column in columns.items()}, scalars)
    everything = Selection(inputs, guard, length, batch=batch, bad_rows=bad_rows)
    if masked is None:
        return everything
    if masked.ndim == 1:
        return _without_masked_points(everything, columns, masked)
    return _with_masked_points_weightless(everything, columns, masked)


def _for_each_point(key: str, column: Column, y: Column) -> Column:
    """Return an error of shape (rows, 1) repeated along each row. Any other column stays as it is."""
    if key in _LEAST_ERROR and column.values.ndim == y.values.ndim == 2 and column.values.shape[1] == 1:
        return column.rearranged(lambda array: array.repeat(y.values.shape[1], axis=1))
    return column


def _check_values(data: dict[str, Column], masked: Array | None, guard: Guard, batch: int | None) -> Array | None:
    """Refuse a bad value that all rows share, and return which rows of a batch have one of their own."""
    bad_rows = None if batch is None else np.zeros(batch, dtype=bool)
    for key, column in data.items():
        if masked is not None and masked.shape == column.values.shape[-masked.ndim :]:
            column = column._replace(mask=np.broadcast_to(masked, column.values.shape))
        least = _LEAST_ERROR.get(key, -math.inf)
        if bad_rows is not None and column.values.ndim == 2:
            if not all(guard.inspect(column.name, column.values, least)):
                bad_rows |= _rows_with_bad_values(column, least)
        elif not arrays.checked_within(column, guard, least) and key in _LEAST_ERROR:
            arrays.refuse(column, column.values < least, _ADVICE[key])
    return bad_rows


def _rows_with_bad_values(column: Column, least: float) -> Array:
    """Return which rows have a value that is not masked, and is not finite or is below ``least``."""
    is_bad = np.empty(len(column.values), dtype=bool)
    for begin in range(0, len(is_bad), _ROWS_AT_ONCE):
        rows = slice(begin, begin + _ROWS_AT_ONCE)
        is_sound = np.isfinite(column.values[rows]) & (column.values[rows] >= least)
        if column.mask is not None:
            is_sound |= column.mask[rows]
        is_bad[rows] = ~is_sound.all(axis=1)
    return is_bad


def _without_masked_points(everything: Selection, columns: dict[str, Column], masked: Array) -> Selection:
    """Return the selection without the points that are masked in all its rows alike."""
    kept = np.flatnonzero(~masked)
    # The kept points are copies, but a function that looks along its variable still reads the whole of that.
    variables = [column.name for key, column in columns.items() if key != "y" and key not in _LEAST_ERROR]
    return everything._replace(
        inputs=everything.inputs.points(kept).updated(count=len(kept)),
        guard=everything.guard.only(variables),
        kept=kept,
        masked=everything.offered - len(kept),
    )


def _with_masked_points_weightless(everything: Selection, columns: dict[str, Column], masked: Array) -> Selection:
    """Return a batch whose rows are masked in different places.

    The rows keep one length: each masked point becomes a copy of a sound one, with an infinite error.
    """
    assert everything.bad_rows is not None
    bad_rows = everything.bad_rows | masked.all(axis=1)
    sound_point = first_true(~(masked | bad_rows[:, None]))
    filled = dict(everything.inputs.columns)
    for key, column in columns.items():
        if column.values.ndim == 2 or column.mask is not None:
            sound_value = np.broadcast_to(column.values, masked.shape)[sound_point]
            filled[key] = np.where(masked, sound_value, column.values)
    filled["yerr"] = np.where(masked, np.inf, filled.get("yerr", everything.inputs.scalars["yerr"]))
    counts = (~masked).sum(axis=1).astype(np.float64)
    inputs = everything.inputs.updated(filled, count=counts)
    return everything._replace(inputs=inputs, offered=masked.size, masked=int(masked.sum()), bad_rows=bad_rows)
