"""The named arrays of an npz, netCDF or HDF5 file are gathered into tables here."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keenfit.errors import InputError, listed
from keenfit.files.choosing import Choice, Sheet, chosen
from keenfit.files.fields import Field, ParsedColumn
from keenfit.files.formats.arrays import array_column, array_fields
from keenfit.files.table import Table


@dataclass(frozen=True)
class NamedArray:
    """An array that is not yet loaded.

    Attributes
    ----------
    path
        Its name, after those of its groups and a slash for each.
    dimension
        The path of the netCDF dimension along which it runs.
    errors
        The name of the array that holds its errors.
    role, to_standard_error
        These are as in a `Field`.
    is_auxiliary
        Whether another array names it as a coordinate.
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
        """Whether the array extends along one axis only. MATLAB gives a vector two dimensions."""
        return not self.has_fields and self.size in self.shape

    @property
    def is_table(self) -> bool:
        """Whether the array is a table by itself."""
        return not self.is_column and len(self.shape) == (1 if self.has_fields else 2)


class _Candidate(NamedTuple):
    """A table that could be chosen: one array and its `path`, or several columns and the `path` of their group."""

    path: str
    arrays: list[NamedArray]

    @property
    def has_signal(self) -> bool:
        return any(array.role == "y" for array in self.arrays)

    def choice(self, shares_its_path: bool) -> Choice:
        """Return the table as it is offered. Without a group to itself or NeXus's signal, it goes by its columns."""
        first = self.arrays[0]
        if first.is_table and not first.has_fields:
            return Choice(self.path, " by ".join(map(str, first.shape)))
        is_named = first.is_table or (self.path and (self.has_signal or not shares_its_path))
        name = self.path if is_named else ", ".join(array.path for array in self.arrays)
        return Choice(name, f"{first.size} rows")


def longest_axis(shape: tuple[int, ...]) -> int:
    return shape.index(max(shape))


def table_among(
    arrays: Sequence[NamedArray], source: str, sheet: Sheet, default: str = "", *, keeps_order: bool = False
) -> Table:
    """Return the only table or the chosen one; or else the one that holds the signal of the group `default`.

    `keeps_order` says that the arrays are in the order that their author gave to the columns of a table.
    """
    candidates = _candidates(arrays)
    if not candidates:
        held = listed(f"{array.path!r} has shape {array.shape}" for array in arrays) or "it has no arrays"
        raise InputError(f"{source} holds no table, which has one or two dimensions: {held}.")
    notes = []
    if isinstance(sheet, str):
        sheet = sheet.strip("/")
    elif sheet is None and default and len(candidates) > 1:
        # If the default has no table, no position is found, and the user is asked to choose.
        sheet = _position_of_signal(candidates, default)
        notes.append(f"The file's default data, {default!r}, was read. For another table, give sheet= (--sheet).")
    uses = Counter(candidate.path for candidate in candidates)
    index, source = chosen([candidate.choice(uses[candidate.path] > 1) for candidate in candidates], sheet, source)
    members = candidates[index].arrays
    if members[0].is_table:
        return _table_of_array(members[0], arrays, source)
    return _table_of_columns(members, source, notes, keeps_order)


def _position_of_signal(candidates: Sequence[_Candidate], group: str) -> int | None:
    for position, candidate in enumerate(candidates, 1):
        if candidate.path == group and candidate.has_signal:
            return position
    return None


def _candidates(arrays: Sequence[NamedArray]) -> list[_Candidate]:
    """Return the tables among some arrays.

    A group's columns along one dimension are a table, or those of one length where the file names no dimensions.
    So is each array with two dimensions or with fields.
    """
    columns = {array.path: array for array in arrays if array.is_column}
    # Beside longer arrays, single values are settings.
    shortest = 2 if any(array.size > 1 for array in arrays) else 1
    found: dict[object, _Candidate] = {}
    for array in arrays:
        if array.is_table and array.size:
            found[array.path] = _Candidate(array.path, [array])
        elif array.is_column and array.size >= shortest:
            # A dimension's coordinate comes first, where the command looks for x. It may lie in a group above.
            coordinate = columns.get(array.dimension)
            begun = _Candidate(array.group, [coordinate] if coordinate else [])
            candidate = found.setdefault((array.group, array.dimension or array.size), begun)
            if array is not coordinate:
                candidate.arrays.append(array)
    return _without_lone_coordinates(list(found.values()))


def _without_lone_coordinates(candidates: list[_Candidate]) -> list[_Candidate]:
    """Return the tables without those that are only the coordinate of a table in another group."""
    leading = {each.arrays[0].path for each in candidates if len(each.arrays) > 1}
    return [each for each in candidates if len(each.arrays) > 1 or each.arrays[0].path not in leading]


def _table_of_columns(columns: Sequence[NamedArray], source: str, notes: list[str], keeps_order: bool) -> Table:
    """Return columns as a table, with their coordinates first."""
    columns = sorted(columns, key=lambda array: not array.is_coordinate)
    rows = max(array.size for array in columns)
    names = {array.name for array in columns}
    fields = [
        Field(
            array.name,
            partial(_column, array, rows),
            array.unit,
            errors=(array.errors,) if array.errors in names else (),
            role=array.role,
            to_standard_error=array.to_standard_error,
        )
        for array in columns
    ]
    has_one_axis = sum(array.is_coordinate for array in columns) == 1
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


def _column(array: NamedArray, rows: int) -> ParsedColumn:
    """Return an array as a column. Along an unlimited dimension it ends with the last value that was written."""
    values = array.load().reshape(-1)
    if len(values) < rows:
        written = np.ma.filled(values.astype(np.float64), np.nan)
        values = np.pad(written, (0, rows - len(written)), constant_values=np.nan)
    return array_column(values)
