"""The tables among the named arrays of an npz, netCDF or HDF5 file."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keenfit.errors import InputError, listed
from keenfit.files.choosing import Choice, Sheet, chosen, source_of
from keenfit.files.formats.arrays import array_column, array_fields
from keenfit.files.table import Field, ParsedColumn, Table


@dataclass(frozen=True)
class NamedArray:
    """An array that is not yet loaded. `path` has a slash after each group.

    `dimension` is the path of the netCDF dimension along which it runs, and `errors` the name of the array that holds
    its errors. `role` is what the file declares it to be in a fit, and `is_auxiliary` whether another array names it
    as a coordinate. `to_standard_error` is as in a `Field`.
    """

    path: str
    shape: tuple[int, ...]
    has_fields: bool
    load: Callable[[], NDArray[Any]]
    unit: str = ""
    dimension: str = ""
    errors: str = ""
    role: str = ""
    is_auxiliary: bool = False
    to_standard_error: float = 1.0

    @property
    def is_coordinate(self) -> bool:
        """Whether the file declares that other arrays are measured along this one."""
        return self.is_auxiliary or self.role == "x" or self.path == self.dimension

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def group(self) -> str:
        return self.path.rpartition("/")[0]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_column(self) -> bool:
        """MATLAB gives a vector two dimensions."""
        return not self.has_fields and self.size in self.shape

    @property
    def is_table(self) -> bool:
        return not self.is_column and len(self.shape) == (1 if self.has_fields else 2)


def table_among(
    arrays: Sequence[NamedArray], source: str, sheet: Sheet, default: str = "", *, keeps_order: bool = False
) -> Table:
    """Return the only table or the chosen one; or else the one that holds the signal of the group `default`.

    `keeps_order` says that the arrays are in the order that their author gave to the columns of a table.
    """
    tables = _tables(arrays)
    if not tables:
        held = listed(f"{array.path!r} has shape {array.shape}" for array in arrays) or "it has no arrays"
        raise InputError(f"{source} holds no table, which has one or two dimensions: {held}.")
    uses = Counter(path for path, _ in tables)
    choices = [_choice(path, members, uses[path] > 1 and not _has_signal(members)) for path, members in tables]
    notes = []
    defaults = [k for k, (path, members) in enumerate(tables) if default == path != "" and _has_signal(members)]
    if sheet is None and defaults and len(tables) > 1:
        sheet = defaults[0] + 1
        notes.append(f"The file's default data, {default!r}, was read. For another table, give sheet= (--sheet).")
    index = chosen(choices, sheet.strip("/") if isinstance(sheet, str) else sheet, source)
    members = tables[index][1]
    source = source_of(choices, index, source)
    if members[0].is_table:
        return _table_of_array(members[0], arrays, source)

    members = sorted(members, key=lambda array: not array.is_coordinate)
    rows = max(array.size for array in members)
    names = {array.name for array in members}
    fields = []
    for array in members:
        errors = (array.errors,) if array.errors in names else ()
        field = Field(array.name, partial(_column, array, rows), array.unit, errors=errors, role=array.role)
        fields.append(replace(field, to_standard_error=array.to_standard_error))
    has_one_axis = sum(array.is_coordinate for array in members) == 1
    return Table(source, fields, range(1, rows + 1), notes=notes, is_ordered=keeps_order or has_one_axis)


def _table_of_array(array: NamedArray, arrays: Sequence[NamedArray], source: str) -> Table:
    """Return one array as a table. Over named dimensions it is one quantity, and x is the coordinate of its rows."""
    values = array.load()
    fields = array_fields(values, source)
    is_one_quantity = bool(array.dimension) and not array.has_fields
    if is_one_quantity:
        axes = [each for each in arrays if each.path == array.dimension and each.shape == array.shape[:1]]
        fields += [Field(axis.name, partial(_column, axis, len(values)), axis.unit) for axis in axes]
    return Table(source, fields, range(1, len(values) + 1), is_ordered=not is_one_quantity)


def _tables(arrays: Sequence[NamedArray]) -> list[tuple[str, list[NamedArray]]]:
    """Return the tables, each with its path.

    A group's columns along one dimension are a table, or those of one length where the file names no dimensions.
    So is each array with two dimensions or with fields.
    """
    tables: dict[tuple[str, object], list[NamedArray]] = {}
    by_path = {array.path: array for array in arrays}
    # Beside longer arrays, single values are settings.
    least = 2 if any(array.size > 1 for array in arrays) else 1
    for array in arrays:
        if array.is_table and array.size:
            tables[array.path, None] = [array]
        elif array.is_column and array.size >= least:
            # A dimension's coordinate comes first, where the command looks for x. It may lie in a group above.
            coordinate = by_path.get(array.dimension)
            first = [coordinate] if coordinate and coordinate.is_column else []
            members = tables.setdefault((array.group, array.dimension or array.size), first)
            if array is not coordinate:
                members.append(array)
    with_others = {members[0].path for members in tables.values() if len(members) > 1}
    return [
        (path, members)
        for (path, _), members in tables.items()
        if len(members) > 1 or members[0].path not in with_others
    ]


def _has_signal(members: Sequence[NamedArray]) -> bool:
    return any(array.role == "y" for array in members)


def _choice(path: str, members: Sequence[NamedArray], is_shared: bool) -> Choice:
    if members[0].is_table:
        return Choice(path, " by ".join(map(str, members[0].shape)) + " rows" * members[0].has_fields)
    name = path if path and not is_shared else ", ".join(array.path for array in members)
    return Choice(name, f"{members[0].size} rows")


def _column(array: NamedArray, rows: int) -> ParsedColumn:
    """Return an array as a column. Along an unlimited dimension it ends with the last value that was written."""
    values = array.load().reshape(-1)
    if len(values) < rows:
        values = np.append(np.ma.filled(values.astype(np.float64), np.nan), np.full(rows - len(values), np.nan))
    return array_column(values)
