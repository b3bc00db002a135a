"""The tables among the named arrays of an npz or HDF5 file."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from numpy.typing import NDArray

from keenfit.errors import InputError, listed
from keenfit.files.choosing import Choice, Sheet, chosen, source_of
from keenfit.files.formats.arrays import array_column, array_table
from keenfit.files.table import Field, ParsedColumn, Table


@dataclass(frozen=True)
class NamedArray:
    """An array that is not yet loaded. `path` has a slash after each group."""

    path: str
    shape: tuple[int, ...]
    has_fields: bool
    load: Callable[[], NDArray[Any]]
    unit: str = ""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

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


def table_among(arrays: Sequence[NamedArray], source: str, sheet: Sheet) -> Table:
    """A group's columns of one length are a table, and so is each array with two dimensions or with fields."""
    tables: dict[tuple[str, int | None], list[NamedArray]] = {}
    # Beside longer arrays, single values are settings.
    least = 2 if any(array.size > 1 for array in arrays) else 1
    for array in arrays:
        if array.is_table and array.size:
            tables[array.path, None] = [array]
        elif array.is_column and array.size >= least:
            tables.setdefault((array.path.rpartition("/")[0], array.size), []).append(array)
    if not tables:
        held = listed(f"{array.path!r} has shape {array.shape}" for array in arrays) or "it has no arrays"
        raise InputError(f"{source} holds no table, which has one or two dimensions: {held}.")
    paths = [path for path, _ in tables]
    choices = [_choice(path, members, paths.count(path) > 1) for (path, _), members in tables.items()]
    index = chosen(choices, sheet.strip("/") if isinstance(sheet, str) else sheet, source)
    members, source = list(tables.values())[index], source_of(choices, index, source)
    if members[0].is_table:
        return array_table(members[0].load(), source)
    fields = [Field(array.name, partial(_column, array), array.unit) for array in members]
    return Table(source, fields, range(1, members[0].size + 1))


def _choice(path: str, members: Sequence[NamedArray], is_shared: bool) -> Choice:
    if members[0].is_table:
        return Choice(path, " by ".join(map(str, members[0].shape)) + " rows" * members[0].has_fields)
    name = path if path and not is_shared else ", ".join(array.path for array in members)
    return Choice(name, f"{members[0].size} rows")


def _column(array: NamedArray) -> ParsedColumn:
    return array_column(array.load().reshape(-1))
