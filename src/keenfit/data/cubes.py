"""Data with any number of leading axes: flattened to rows for the fit, and shaped again for its results."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from keenfit.containers.labels import Labels
from keenfit.containers.refusals import refuse_unit
from keenfit.data.arrays import Column, column_of
from keenfit.data.dimensions import broadcast_by_name, dimensions_of, matched_by_name, with_points_last
from keenfit.data.pairing import require_paired
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError


class Cube(NamedTuple):
    """The leading axes. ``labels`` has an entry for each, if the data came with any."""

    shape: tuple[int, ...]
    labels: tuple[Labels, ...] = ()

    @property
    def dimensions(self) -> tuple[str, ...]:
        plain = ["row"] if len(self.shape) == 1 else [f"dim_{k}" for k in range(len(self.shape))]
        return tuple((self.labels and self.labels[k].dimension) or name for k, name in enumerate(plain))

    @property
    def coordinates(self) -> dict[str, Any]:
        pairs = zip(self.dimensions, self.labels, strict=False)
        return {name: one.index.rename(name) for name, one in pairs if getattr(one.index, "nlevels", 0) == 1}

    def shaped(self, rows: Array) -> Array:
        return rows.reshape(*self.shape, *rows.shape[1:])

    def flat(self, name: str, value: Any) -> Any:
        """Return a map, such as one of starts, with an entry for each row. A single number stays as it is."""
        column = column_of(name, value)
        refuse_unit(column)
        is_flat = column.values.shape == (math.prod(self.shape),) or len(self.shape) == 1
        if column.values.ndim and (not is_flat or dimensions_of(column)):
            column = _spread(column, self.shape, self.labels, "the data", 0)
        elif column.values.ndim == len(self.shape):
            require_paired([column, Column("the rows of the data", np.empty(0), labels=self.labels)])
        return np.ma.array(column.values, mask=False if column.mask is None else column.mask)


def in_rows(data: dict[str, Column]) -> tuple[dict[str, Column], Cube | None]:
    """Return the columns with one leading axis at most. Dimensions with names are matched by them."""
    if not isinstance(data["y"].values, np.ndarray) or data["y"].values.ndim < 2:
        return data, None
    data = matched_by_name(with_points_last(data))
    y = data["y"]
    y = y if len(y.labels) == y.values.ndim else y._replace(labels=())
    cube = Cube(y.values.shape[:-1], y.labels[:-1])
    if y.values.ndim == 2:
        return data, cube
    return {
        key: column if column.values.ndim < 2 else _spread(column, y.values.shape, y.labels, y.name, 1)
        for key, column in {**data, "y": y}.items()
    }, cube


def _spread(column: Column, shape: tuple[int, ...], labels: tuple[Labels, ...], other: str, kept: int) -> Column:
    """Return the column broadcast to the shape, and with all but the last ``kept`` axes made one."""
    whole = Column(other, np.broadcast_to(0.0, shape), labels=labels)
    if dimensions_of(column) and dimensions_of(whole):
        column = broadcast_by_name(column, whole)
    else:
        require_paired([column, whole])
    own = column.values.shape
    lead = len(shape) - kept

    def spread(values: Array) -> Array:
        if len(own) != len(shape) or any(size not in (1, full) for size, full in zip(own, shape, strict=True)):
            raise InputError(
                f"{column.name} has shape {values.shape}, and {other} {shape}. Give it as many axes, with length 1"
                " where it does not vary."
            )
        repeated = np.broadcast_to(values, shape)
        return np.ascontiguousarray(repeated).reshape(math.prod(shape[:lead]), *shape[lead:])

    mask = None if column.mask is None else spread(column.mask)
    return column._replace(
        values=spread(column.values), mask=mask, labels=(Labels(), labels[-1]) if labels and kept else ()
    )
