"""The checks on the points of a least-squares fit. The columns are x0, x1, ..., y, and optionally their errors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from keenfit.containers.refusals import refuse_masked
from keenfit.data import arrays
from keenfit.data.arrays import Column
from keenfit.data.guard import LARGEST_COPIED, Guard
from keenfit.data.selection import Selection
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.kernel import Inputs
from keenfit.errors import InputError

_LEAST = {"yerr": 5e-324, "up": 5e-324, "xerr": 0.0, "relative": 0.0}
_ADVICE = {
    "yerr": ", but an error must be above 0. Supply it, or use a Poisson fit (Counts or Binned) if these are counts.",
    "up": ", but an error must be above 0.",
    "xerr": ", and cannot be negative.",
    "relative": ", and cannot be negative.",
}
_ROWS_AT_ONCE = 4096


def grid_of(data: dict[str, Column], variables: int) -> tuple[int, ...]:
    """The shape of the grid, if several variables lie on one (as from np.meshgrid) and y ends in that shape."""
    shapes = [data[f"x{k}"].values.shape for k in range(variables)]
    if variables < 2 or min(map(len, shapes)) < 2 or len(set(map(len, shapes))) > 1:
        return ()
    grid = tuple(map(max, zip(*shapes, strict=True)))
    fits = all(size in (1, whole) for shape in shapes for size, whole in zip(shape, grid, strict=True))
    return grid if fits and data["y"].values.shape[-len(grid) :] == grid else ()


def reshape(data: dict[str, Column], grid: tuple[int, ...], shape: tuple[int, ...]) -> dict[str, Column]:
    """With the axes of the grid filled out and given this shape."""

    def changed(name: str, values: Any) -> Any:
        if values is None or not values.ndim:
            return values
        lead = values.shape[: -len(grid)]
        try:
            return np.ascontiguousarray(np.broadcast_to(values, lead + grid)).reshape(lead + shape)
        except ValueError:
            raise InputError(f"{name} has shape {values.shape}, but the grid has {grid}.") from None

    return {key: c._replace(values=changed(c.name, c.values), mask=changed(c.name, c.mask)) for key, c in data.items()}


def checked_points(data: dict[str, Column]) -> Selection:
    return _plain_points(data) or _any_points(data)


def _plain_points(data: dict[str, Column]) -> Selection | None:
    """The commonest case, in few steps: one row, with nothing to leave out or to refuse."""
    guard, shape, columns = Guard(), data["y"].values.shape, {}
    if len(shape) != 1 or not 0 < shape[0] <= LARGEST_COPIED:
        return None
    scalars: dict[str, Any] = {"yerr": 1.0, "gain": 1.0, "count": shape[0]}
    for key, (name, values, mask, *_) in data.items():
        if values.shape == shape:
            columns[key] = values
        elif key in _LEAST and not values.ndim:
            scalars[key] = float(values)
        else:
            return None
        if mask is not None or guard.inspect(name, values, _LEAST.get(key, -math.inf)) != (True, True):
            return None
    return Selection(Inputs(columns, scalars), guard, shape[0])


def _any_points(data: dict[str, Column]) -> Selection:
    numbers = {key: c for key, c in data.items() if key in _LEAST and not c.values.ndim}
    full = {key: _for_each_point(key, c, data["y"]) for key, c in data.items() if key not in numbers}
    for column in numbers.values():
        refuse_masked(column, "Give a number, or an error for each point.")
    for column in full.values():
        arrays.require_points(column)
        arrays.same_length(data["x0"], column)
    batch, guard, length = arrays.batch_of(list(full.values())), Guard(), data["y"].values.shape[-1]
    masks = [c.mask for c in full.values() if c.mask is not None]
    masked = np.logical_or.reduce(np.broadcast_arrays(*masks)) if masks else None
    bad_rows = None if batch is None else np.zeros(batch, dtype=bool)
    for key, column in (full | numbers).items():
        if masked is not None and masked.shape == column.values.shape[-masked.ndim :]:
            column = column._replace(mask=np.broadcast_to(masked, column.values.shape))
        least = _LEAST.get(key, -math.inf)
        if bad_rows is not None and column.values.ndim == 2:  # a bad row fails alone
            if not all(guard.inspect(column.name, column.values, least)):
                for begin in range(0, len(bad_rows), _ROWS_AT_ONCE):
                    rows = slice(begin, begin + _ROWS_AT_ONCE)
                    bad_rows[rows] |= _bad_rows(column, least, rows)
        elif not arrays.checked_within(column, guard, least) and key in _LEAST:
            arrays.refuse(column, column.values < least, _ADVICE[key])
    columns = {key: c.values for key, c in full.items()}
    scalars: dict[str, Any] = {"yerr": 1.0, "gain": 1.0, "count": length}
    scalars |= {key: float(c.values) for key, c in numbers.items()}
    if masked is None:
        return Selection(Inputs(columns, scalars), guard, length, batch=batch, bad_rows=bad_rows)
    if masked.ndim == 1:
        kept = np.flatnonzero(~masked)
        inputs = Inputs(columns, scalars).points(kept).updated(count=len(kept))
        # The kept points are copies, but a function that looks along its variable still reads the whole of that.
        guard = guard.only([c.name for key, c in full.items() if key != "y" and key not in _LEAST])
        return Selection(inputs, guard, length, kept, length - len(kept), batch=batch, bad_rows=bad_rows)
    # The rows keep one length: a masked point takes the place of one that is not, with an infinite error.
    assert bad_rows is not None
    bad_rows |= masked.all(axis=1)
    stand_in = np.unravel_index(np.argmin(masked | bad_rows[:, None]), masked.shape)
    for key, column in full.items():
        if column.values.ndim == 2 or column.mask is not None:
            columns[key] = np.where(masked, np.broadcast_to(column.values, masked.shape)[stand_in], column.values)
    columns["yerr"] = np.where(masked, np.inf, columns.get("yerr", scalars["yerr"]))
    scalars["count"] = (~masked).sum(axis=1).astype(np.float64)
    return Selection(Inputs(columns, scalars), guard, masked.size, None, int(masked.sum()), 0, batch, bad_rows)


def _for_each_point(key: str, column: Column, y: Column) -> Column:
    """An error of shape (rows, 1) holds for the whole of each row."""
    if key in _LEAST and column.values.ndim == y.values.ndim == 2 and column.values.shape[1] == 1:
        length = y.values.shape[1]
        mask = None if column.mask is None else column.mask.repeat(length, axis=1)
        return column._replace(values=column.values.repeat(length, axis=1), mask=mask)
    return column


def _bad_rows(column: Column, least: float, rows: slice) -> Array:
    sound = np.isfinite(column.values[rows])
    if least > -math.inf:
        sound &= column.values[rows] >= least
    return np.asarray(~(sound if column.mask is None else sound | column.mask[rows]).all(axis=1))
