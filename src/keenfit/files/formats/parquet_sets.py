"""Many Parquet files as one table, whose columns are Dask arrays that the workers read."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple, NoReturn

from keenfit.errors import InputError, optional_module
from keenfit.files.formats.arrays import arrow_column
from keenfit.files.formats.masks import mask_name, with_masks_applied
from keenfit.files.formats.parquet_folders import Part, check_in_all, names_in, parts_of
from keenfit.files.missing import Missing
from keenfit.files.options import CellOptions
from keenfit.files.table import Field, ParsedColumn, Table, with_missing

_PIECE = 1 << 22  # rows, unless one row group holds more


class _RowGroups(NamedTuple):
    part: Part
    groups: list[int]
    rows: range  # in its file, from 1


class ParquetSet(Table):
    """The files of a folder or a pattern. Only their footers are read here."""

    def __init__(self, pattern: str, missing: Missing) -> None:
        optional_module("dask.array", "Reading several Parquet files", "keenfit[dask]")
        self._parts = parts_of(pattern)
        self._pieces = [piece for part in self._parts for piece in _pieces_of(part)]
        fields = with_masks_applied([Field(name, _never) for name in names_in(self._parts)])
        rows = sum(len(piece.rows) for piece in self._pieces)
        super().__init__(pattern, fields, range(1, rows + 1), is_ordered=all(part.is_ordered for part in self._parts))
        self._missing = missing

    @property
    def notes(self) -> tuple[str, ...]:
        files = "1 file" if len(self._parts) == 1 else f"{len(self._parts):,} files"
        return (f"{files}, read in {len(self._pieces):,} partitions.",)

    def __getitem__(self, column: str | int) -> Any:
        import dask
        import dask.array as da

        name = self.resolve(column)
        check_in_all(self._parts, name)
        pieces = []
        for piece in self._pieces:
            task = dask.delayed(partial(_read, piece, name, self._missing))()
            pieces.append(da.from_delayed(task, (len(piece.rows),), float))
        return da.concatenate(pieces)

    def errors(self, column: str | int) -> None:
        return None

    def label(self, column: str | int) -> str:
        return self.resolve(column)


def _never() -> NoReturn:
    raise AssertionError("The workers parse the columns.")


def _pieces_of(part: Part) -> list[_RowGroups]:
    """Return the file's row groups, gathered into pieces of a size that one task reads."""
    pieces: list[_RowGroups] = []
    for group, size in enumerate(part.group_sizes):
        begin = pieces[-1].rows.stop if pieces else 1
        if pieces and len(pieces[-1].rows) + size <= _PIECE:
            pieces[-1].groups.append(group)
            pieces[-1] = pieces[-1]._replace(rows=range(pieces[-1].rows.start, begin + size))
        elif size:
            pieces.append(_RowGroups(part, [group], range(begin, begin + size)))
    return pieces


def _read(piece: _RowGroups, name: str, missing: Missing) -> Any:
    """Return the numbers of one column in one piece, masked where they are missing."""
    path = piece.part.path

    def parse(column: str) -> ParsedColumn:
        return arrow_column(piece.part.cells(column, piece.groups), CellOptions(missing=missing))

    names = [name, mask_name(name)] if mask_name(name) in piece.part.names else [name]
    fields = with_masks_applied([Field(each, partial(parse, each)) for each in names])
    table = with_missing(Table(path, fields, piece.rows), missing)
    values = table[1]
    if table.label(1) != table.resolve(1):  # each piece would count its seconds from its own first row
        raise InputError(f"{path}: {name} holds dates or times, which several files cannot share. Save plain numbers.")
    return values
