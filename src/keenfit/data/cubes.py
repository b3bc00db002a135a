"""Data with any number of leading axes: flattened to rows for the fit, and shaped again for its results."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from keenfit.containers.labels import Labels, conflict
from keenfit.containers.refusals import refuse_unit
from keenfit.data.arrays import Column, column_of
from keenfit.data.pairing import require_paired, transposed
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
        if column.values.ndim and (not is_flat or _dimensions(column)):
            column = _spread(column, self.shape, self.labels, "the data", 0)
        elif column.values.ndim == len(self.shape):
            require_paired([column, Column("the rows of the data", np.empty(0), labels=self.labels)])
        return np.ma.array(column.values, mask=False if column.mask is None else column.mask)


def in_rows(data: dict[str, Column]) -> tuple[dict[str, Column], Cube | None]:
    """The columns with one leading axis at most. Dimensions with names are matched by them, wherever they stand."""
    y = data["y"]
    if not isinstance(y.values, np.ndarray) or y.values.ndim < 2:
        return data, None
    y = y if len(y.labels) == y.values.ndim else y._replace(labels=())
    names, along = _dimensions(y), _dimensions(data["x0"])
    is_turned = len(along) == 1 and along[0] in names[:-1]
    if is_turned:
        y = transposed(y, sorted(range(len(names)), key=lambda k: names[k] == along[0]))
    cube = Cube(y.values.shape[:-1], y.labels[:-1])
    if y.values.ndim == 2 and not is_turned:
        return data, cube

    def is_shared(column: Column) -> bool:
        return column.values.ndim < 2 and set(_dimensions(column)).isdisjoint(cube.dimensions)

    return {
        key: column if is_shared(column) else _spread(column, y.values.shape, y.labels, y.name, 1)
        for key, column in {**data, "y": y}.items()
    }, cube


def _dimensions(column: Column) -> list[str]:
    names = [one.dimension for one in column.labels]
    return names if all(names) else []


def _spread(column: Column, shape: tuple[int, ...], labels: tuple[Labels, ...], other: str, kept: int) -> Column:
    """Broadcast to the shape, and with all but the last ``kept`` axes made one."""
    own, wanted = _dimensions(column), [one.dimension for one in labels]
    if own and wanted and all(wanted):
        if odd := [name for name in own if name not in wanted]:
            raise InputError(f"{column.name} has the dimension {odd[0]!r}, which {other} has not.")
        if odd := [one.dimension for one in column.labels if conflict(one, labels[wanted.index(one.dimension)])]:
            raise InputError(f"{column.name} and {other} differ in their coordinates along {odd[0]!r}.")
        column = transposed(column, sorted(range(len(own)), key=lambda k: wanted.index(own[k])))
        sizes = iter(column.values.shape)
        padded = tuple(next(sizes) if name in own else 1 for name in wanted)
    else:
        require_paired([column, Column(other, np.empty(0), labels=labels)])
        padded = column.values.shape
    lead = len(shape) - kept

    def spread(values: Array) -> Array:
        if len(padded) != len(shape) or any(size not in (1, whole) for size, whole in zip(padded, shape, strict=True)):
            raise InputError(
                f"{column.name} has shape {values.shape}, and {other} {shape}. Give it as many axes, with length 1"
                " where it does not vary."
            )
        whole = np.broadcast_to(values.reshape(padded), shape)
        return np.ascontiguousarray(whole).reshape(math.prod(shape[:lead]), *shape[lead:])

    mask = None if column.mask is None else spread(column.mask)
    return column._replace(
        values=spread(column.values), mask=mask, labels=(Labels(), labels[-1]) if labels and kept else ()
    )
