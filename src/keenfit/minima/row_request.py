"""This module reads starts, limits and fixed values that differ from row to row."""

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
from keenfit.minima.request import UNLIMITED, parameter_space
from keenfit.solve.space import ParameterSpace

_ENTRY = re.compile(r"(.+)\[(\d{1,12})\]")  # one row's parameter, such as a[7]


class RowSpaces(NamedTuple):
    """These are the limits of theta and the user's values, as (rows, p). ``common`` holds the spaces of all rows."""

    common: ParameterSpace
    lower: Array
    upper: Array
    given: Array

    @classmethod
    def alike(cls, space: ParameterSpace, given: Array, count: int) -> RowSpaces:
        """Return the spaces of so many rows that all have the same one."""
        return cls(space, *(np.broadcast_to(one, (count, len(given))) for one in (space.lower, space.upper, given)))

    @property
    def are_alike(self) -> bool:
        """Whether all the rows have the same limits and values."""
        tables = self.lower, self.upper, self.given
        return all(np.array_equal(one, np.broadcast_to(one[0], one.shape), equal_nan=True) for one in tables)

    def rows(self, which: slice | Array) -> RowSpaces:
        return RowSpaces(self.common, self.lower[which], self.upper[which], self.given[which])

    def of(self, k: int) -> tuple[ParameterSpace, Array]:
        """Return the space and the user's values of row k."""
        return self.common.with_limits(self.lower[k].copy(), self.upper[k].copy()), self.given[k].copy()


class _Argument(NamedTuple):
    """This is one of the user's arguments. ``plain`` is the same for all rows, and ``tables`` has the rest by name.

    A table is (rows,), or (rows, 2) for limits, with NaN where nothing is said.
    """

    plain: Any
    tables: dict[str, Array]

    def merged(self, more: Mapping[str, Any]) -> dict[str, Any]:
        """Return the plain entries together with these."""
        return {**(self.plain or {}), **more}


class _Reader(NamedTuple):
    """A reader splits the argument ``what``: "start", "limits" or "fixed value"."""

    what: str
    names: Collection[str]
    cube: Cube

    @property
    def _takes_pairs(self) -> bool:
        return self.what == "limits"

    def read(self, given: Any) -> _Argument:
        """Return the argument, split into what all rows share and what they do not."""
        if not isinstance(given, Mapping):
            return _Argument(given, {})
        count = math.prod(self.cube.shape)
        plain = {}
        tables = {}
        entries: dict[tuple[str, int], Any] = {}
        for name, value in given.items():
            entry = None if name in self.names else _ENTRY.fullmatch(str(name))
            if entry and entry[1] in self.names and int(entry[2]) < count:
                entries[entry[1], int(entry[2])] = self._of_one_row(name, value)
            elif name in self.names and self._has_arrays(value):
                tables[name] = self._table(name, value, count)
            else:
                plain[name] = value
        for (name, row), value in entries.items():
            if name in plain:
                tables[name] = self._table(name, plain.pop(name), count)
            elif name not in tables:
                tables[name] = np.full((count, *np.shape(value)), np.nan)
            tables[name][row] = value
        return _Argument(plain, tables)

    def _has_arrays(self, value: Any) -> bool:
        if self._takes_pairs and isinstance(value, tuple | list | np.ndarray):
            return any(map(is_array, value))
        return is_array(value)

    def _of_one_row(self, name: str, value: Any) -> Any:
        """Return the number, or the pair of limits, that is given for an entry such as ``a[7]``."""
        return self._table(name, value, 1)[0] if self._takes_pairs else number_of(f"The {self.what} of {name}", value)

    def _table(self, name: str, value: Any, count: int) -> Array:
        """Return what is given for one parameter, with an entry for each of so many rows."""
        label = f"A limit of {name}" if self._takes_pairs else f"The {self.what} of {name}"
        refuse_blind(label, value)
        if not self._takes_pairs:
            return self._in_rows(label, value, count)
        if not (isinstance(value, tuple | list | np.ndarray) and len(value) == 2):
            raise InputError(f"The limits of {name} must be (low, high), with None for an open end; not {value!r}.")
        ends = [open_end if end is None else end for end, open_end in zip(value, UNLIMITED, strict=True)]
        return np.column_stack([self._in_rows(label, end, count) for end in ends])

    def _in_rows(self, label: str, value: Any, count: int) -> Array:
        """Return a number for each row. Only a start may be missing, as NaN or by a mask."""
        column = column_of(label, self.cube.flat(label, value))
        refuse_unit(column)
        if column.values.shape not in ((), (count,)):
            raise InputError(
                f"{label} must be a number, or one for each of the {count:,} rows; it has shape {column.values.shape}."
            )
        values = column.values if column.mask is None else np.where(column.mask, np.nan, column.values)
        if self.what != "start":
            refuse(column._replace(values=values, mask=None), np.isnan(values), "; it must be a number.")
        return np.array(np.broadcast_to(values, count))


class _Request(NamedTuple):
    """A request is what the user asks of all the rows."""

    start: _Argument
    limits: _Argument
    fixed: _Argument


@np.errstate(all="ignore")
def row_spaces(cost: Cost, start: Any, limits: Any, fixed: Any, search: Any) -> RowSpaces:
    """Return the space and the values of each row. An entry may be an array, or name one row, as ``a[7]`` does."""
    count = cost.extent.batch or 1
    names = frozenset(cost.names)
    request = _Request(
        _Reader("start", names, cost.cube).read(start),
        _Reader("limits", names, cost.cube).read(limits),
        _Reader("fixed value", names, cost.cube).read(fixed),
    )
    if not any(argument.tables for argument in request):
        return RowSpaces.alike(*parameter_space(cost, start, limits, fixed, search), count)
    for name, ends in request.limits.tables.items():
        ends[np.isnan(ends[:, 0])] = cost.parameters.limits.get(name, UNLIMITED)
    common, given = _common_space(cost, request, search)
    each = RowSpaces(common, *(np.tile(one, (count, 1)) for one in (common.lower, common.upper, given)))
    for k, name in enumerate(cost.names):
        _fill_in(each, k, name, request)
    return each


def _common_space(cost: Cost, request: _Request, search: Any) -> tuple[ParameterSpace, Array]:
    """Return the space whose limits lie around all the rows', with each start or fixed value that is nearest to 0."""

    def nearest_to_zero(table: Array) -> float:
        return float(table[np.nanargmin(abs(table))])

    limits = {name: (ends[:, 0].min(), ends[:, 1].max()) for name, ends in request.limits.tables.items()}
    fixed = {name: nearest_to_zero(table) for name, table in request.fixed.tables.items() if not np.isnan(table).any()}
    start = {
        name: nearest_to_zero(table)
        for name, table in request.start.tables.items()
        if name not in request.fixed.tables and not np.isnan(table).all()
    }
    return parameter_space(
        cost, request.start.merged(start), request.limits.merged(limits), request.fixed.merged(fixed), search
    )


def _fill_in(each: RowSpaces, k: int, name: str, request: _Request) -> None:
    """Give each row its own value and limits of parameter k, in place of the common ones; or refuse them."""
    common = each.common
    values = each.given[:, k]
    ends = request.limits.tables.get(name, np.tile(common.user_limits()[:, k], (len(values), 1)))
    fixed = request.fixed.tables.get(name, np.where(common.free[k], np.nan, values))
    is_free = np.isnan(fixed)
    values[:] = np.where(is_free, request.start.tables.get(name, values), fixed)
    low, high = ends.T
    # A fixed value overrides the model's own limits, but not the user's.
    is_outside = ((values < low) | (values > high) | ~(low < high)) & (is_free | (name in request.limits.tables))
    if not common.transform.can_be_infinite(k):
        is_outside |= np.isinf(values)
    if is_outside.any():
        row = is_outside.argmax()
        raise InputError(
            f"In row {row}, {name} has the limits ({low[row]:g}, {high[row]:g}) and the value {values[row]:g},"
            " which do not go together."
        )
    if name in request.limits.tables or name in request.fixed.tables:
        ends = np.where(is_free[:, None], ends, fixed[:, None])
        each.lower[:, [k]], each.upper[:, [k]] = common.transform.of([k]).limits_to_solver(ends[:, :1], ends[:, 1:])
