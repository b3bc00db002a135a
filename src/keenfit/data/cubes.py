"""Data may have any number of leading axes. They are flattened to rows for the fit, and restored in its results."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from keenfit.containers.labels import Labels
from keenfit.containers.refusals import refuse_unit
from keenfit.data.arrays import Column, broadcasts_to, column_of
from keenfit.data.dimensions import broadcast_by_name, dimensions_of, matched_by_name, with_points_last
from keenfit.data.pairing import require_paired
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError


class Cube(NamedTuple):
    """A cube describes the leading axes of some data. ``labels`` has an entry for each, if the data came with any."""

    shape: tuple[int, ...]
    labels: tuple[Labels, ...] = ()

    @property
    def dimensions(self) -> tuple[str, ...]:
        """Return a name for each axis: the data's own, or else one that is made up."""
        made_up = ["row"] if len(self.shape) == 1 else [f"dim_{k}" for k in range(len(self.shape))]
        if not self.labels:
            return tuple(made_up)
        return tuple(axis.dimension or name for axis, name in zip(self.labels, made_up, strict=False))

    @property
    def coordinates(self) -> dict[str, Any]:
        """Return the index of each axis that has a plain one, under the name of its dimension."""
        pairs = zip(self.dimensions, self.labels, strict=False)
        return {name: one.index.rename(name) for name, one in pairs if getattr(one.index, "nlevels", 0) == 1}

    def shaped(self, rows: Array) -> Array:
        """Return an array with an entry for each row in the shape of the cube."""
        return rows.reshape(*self.shape, *rows.shape[1:])

    def flat(self, name: str, value: Any) -> Any:
        """Return a map, such as one of starts, with an entry for each row. A single number stays as it is."""
        column = column_of(name, value)
        refuse_unit(column)
        is_flat = column.values.shape == (math.prod(self.shape),) or len(self.shape) == 1
        if column.values.ndim and (not is_flat or dimensions_of(column)):
            column = _spread(column, self.shape, self.labels, "the data", has_points=False)
        elif column.values.ndim == len(self.shape):
            require_paired([column, Column("the rows of the data", np.empty(0), labels=self.labels)])
        return column.as_masked_array()


def in_rows(data: dict[str, Column]) -> tuple[dict[str, Column], Cube | None]:
    """Return the columns with one leading axis at most. Dimensions with names are matched by them."""
    if not isinstance(data["y"].values, np.ndarray) or data["y"].values.ndim < 2:
        return data, None
    data = matched_by_name(with_points_last(data))
    y = data["y"]
    if len(y.labels) != y.values.ndim:
        y = y._replace(labels=())
    cube = Cube(y.values.shape[:-1], y.labels[:-1])
    if y.values.ndim == 2:
        return data, cube
    flat = data | {"y": y}
    for key, column in flat.items():
        if column.values.ndim >= 2:
            flat[key] = _spread(column, y.values.shape, y.labels, y.name, has_points=True)
    return flat, cube


def _spread(
    column: Column, shape: tuple[int, ...], labels: tuple[Labels, ...], other: str, *, has_points: bool
) -> Column:
    """Return the column broadcast to the shape of ``other``, with one axis of rows for all the leading ones.

    If it ``has_points``, they run along its last axis, which is kept.
    """
    whole = Column(other, np.broadcast_to(0.0, shape), labels=labels)
    if dimensions_of(column) and dimensions_of(whole):
        column = broadcast_by_name(column, whole)
    else:
        require_paired([column, whole])
    if not broadcasts_to(column.values.shape, shape):
        raise InputError(
            f"{column.name} has shape {column.values.shape}, and {other} {shape}. Give it as many axes, with length 1"
            " where it does not vary."
        )
    flat_shape = (math.prod(shape[:-1]), shape[-1]) if has_points else (math.prod(shape),)

    def spread(values: Array) -> Array:
        return np.ascontiguousarray(np.broadcast_to(values, shape)).reshape(flat_shape)

    return column._replace(
        values=spread(column.values),
        mask=None if column.mask is None else spread(column.mask),
        labels=(Labels(), labels[-1]) if labels and has_points else (),
    )
