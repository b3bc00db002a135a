"""Starts, limits and fixed values that differ from row to row."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from keenfit.containers.refusals import refuse_unit
from keenfit.containers.unwrapping import is_array
from keenfit.costs.cost import Cost
from keenfit.data.arrays import column_of, number_of, refuse
from keenfit.data.blind_numbers import refuse_blind
from keenfit.data.cubes import Cube
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.minima.request import parameter_space
from keenfit.solve.space import ParameterSpace

_ENTRY = re.compile(r"(.+)\[(\d{1,12})\]")


class RowSpaces(NamedTuple):
    """(rows, p): the limits in the solver's space, and the user's values. ``common`` holds all those spaces."""

    common: ParameterSpace
    lower: Array
    upper: Array
    given: Array

    @classmethod
    def alike(cls, space: ParameterSpace, given: Array, count: int) -> RowSpaces:
        return cls(space, *(np.broadcast_to(one, (count, len(given))) for one in (space.lower, space.upper, given)))

    @property
    def are_alike(self) -> bool:
        return all(np.array_equal(one, np.broadcast_to(one[0], one.shape), equal_nan=True) for one in self[1:])

    def rows(self, which: slice | Array) -> RowSpaces:
        return RowSpaces(self.common, self.lower[which], self.upper[which], self.given[which])

    def of(self, k: int) -> tuple[ParameterSpace, Array]:
        return self.common._replace(lower=self.lower[k].copy(), upper=self.upper[k].copy()), self.given[k].copy()


def _in_rows(what: str, value: Any, count: int, may_be_missing: bool = False) -> Array:
    """A missing start is NaN, or masked."""
    column = column_of(what, value)
    refuse_unit(column)
    if column.values.shape not in ((), (count,)):
        raise InputError(
            f"{what} must be a number, or one for each of the {count:,} rows; it has shape {column.values.shape}."
        )
    values = column.values if column.mask is None else np.where(column.mask, np.nan, column.values)
    refuse(column._replace(values=values, mask=None), np.isnan(values) & (not may_be_missing), "; it must be a number.")
    return np.array(np.broadcast_to(values, count))


def _split(what: str, given: Any, names: Collection[str], cube: Cube) -> tuple[Any, dict[str, Array]]:
    """What is the same for all rows; and the rest as (rows,), or (rows, 2) for limits, with NaN where nothing is
    said."""
    if not isinstance(given, Mapping):
        return given, {}
    plain, arrays, is_pair = {}, dict[str, Array](), what == "limits"
    count = math.prod(cube.shape)

    def table(name: str, value: Any, rows: int) -> Array:
        label = f"A limit of {name}" if is_pair else f"The {what} of {name}"
        refuse_blind(label, value)
        if not is_pair:
            return _in_rows(label, cube.flat(label, value), rows, what == "start")
        if not (isinstance(value, tuple | list | np.ndarray) and len(value) == 2):
            raise InputError(f"The limits of {name} must be (low, high), with None for an open end; not {value!r}.")
        ends = [open_ if end is None else end for end, open_ in zip(value, (-np.inf, np.inf), strict=True)]
        return np.column_stack([_in_rows(label, cube.flat(label, end), rows) for end in ends])

    entries = []
    for name, value in given.items():
        if name not in names and (entry := _ENTRY.fullmatch(str(name))) and entry[1] in names and int(entry[2]) < count:
            entries.append(
                (
                    entry[1],
                    int(entry[2]),
                    table(name, value, 1)[0] if is_pair else number_of(f"The {what} of {name}", value),
                )
            )
        elif name in names and any(
            map(is_array, value if is_pair and isinstance(value, tuple | list | np.ndarray) else [value])
        ):
            arrays[name] = table(name, value, count)
        else:
            plain[name] = value
    for name, k, value in entries:
        if name not in arrays:
            arrays[name] = (
                table(name, plain.pop(name), count) if name in plain else np.full((count, 2)[: 1 + is_pair], np.nan)
            )
        arrays[name][k] = value
    return plain, arrays


@np.errstate(all="ignore")
def row_spaces(cost: Cost, start: Any, limits: Any, fixed: Any, search: Any) -> RowSpaces:
    """Each entry may be an array; and one row's may be named, as in ``a[7]``."""
    count, names = cost.extent.batch or 1, frozenset(cost.names)
    (start, starts), (limits, ranges), (fixed, values) = (
        _split(*one, names, cost.cube) for one in (("start", start), ("limits", limits), ("fixed value", fixed))
    )
    if not (starts or ranges or values):
        return RowSpaces.alike(*parameter_space(cost, start, limits, fixed, search), count)
    for name, ends in ranges.items():
        ends[np.isnan(ends[:, 0])] = cost.parameters.limits.get(name, (-np.inf, np.inf))
    # The common space is that of limits around all the rows', and of the start or fixed value that is nearest to 0.
    least = {name: own[np.nanargmin(abs(own))] for name, own in {**starts, **values}.items() if not np.isnan(own).all()}
    whole = {name: (ends[:, 0].min(), ends[:, 1].max()) for name, ends in ranges.items()}
    held = {name: least[name] for name, own in values.items() if not np.isnan(own).any()}
    begun = {name: least[name] for name in starts if name in least and name not in values}
    common, given = parameter_space(
        cost, {**(start or {}), **begun}, {**(limits or {}), **whole}, {**(fixed or {}), **held}, search
    )
    each = RowSpaces(common, *(np.tile(one, (count, 1)) for one in (common.lower, common.upper, given)))
    for k, name in enumerate(cost.names):
        ends = ranges.get(name, np.tile(common.user_limits()[:, k], (count, 1)))
        own = values.get(name, np.full(count, np.nan if common.free[k] else given[k]))
        each.given[:, k] = np.where(np.isnan(own), starts.get(name, given[k]), own)
        is_checked = np.isnan(own) | (name in ranges)
        is_outside = is_checked & (
            (each.given[:, k] < ends[:, 0]) | (each.given[:, k] > ends[:, 1]) | ~(ends[:, 0] < ends[:, 1])
        )
        if (bad := np.flatnonzero(is_outside | (np.isinf(each.given[:, k]) & (k not in common.transform.places)))).size:
            low, high = ends[row := bad[0]]
            raise InputError(
                f"In row {row}, {name} has the limits ({low:g}, {high:g}) and the value {each.given[row, k]:g},"
                " which do not go together."
            )
        if name in ranges or name in values:
            ends = np.where(np.isnan(own)[:, None], ends, own[:, None])
            if k in common.transform.places:
                ends = np.hstack(common.transform.of([k]).limits_to_solver(ends[:, :1], ends[:, 1:]))
            each.lower[:, k], each.upper[:, k] = ends.T
    return each
