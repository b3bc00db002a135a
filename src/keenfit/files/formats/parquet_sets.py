"""Many Parquet files become one table here, whose columns are Dask arrays that the workers read."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple, NoReturn

from keenfit.errors import InputError, optional_module
from keenfit.files.fields import Field, ParsedColumn
from keenfit.files.formats.arrays import arrow_column
from keenfit.files.formats.masks import mask_name, with_masks_applied
from keenfit.files.formats.parquet_folders import Part, check_in_all, names_in, parts_of
from keenfit.files.missing import Missing
from keenfit.files.options import CellOptions
from keenfit.files.table import Table, with_missing

_PIECE_ROWS = 1 << 22  # unless one row group holds more; a column of a piece then takes 32 MiB


class _Piece(NamedTuple):
    """The row groups of one file that one task reads."""

    part: Part
    groups: list[int]
    rows: range  # in its file, from 1


class ParquetSet(Table):
    """A table of the files of a folder or a pattern. Making it reads only their footers."""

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
        """Return a column as a Dask array with one chunk for each piece."""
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


def _pieces_of(part: Part) -> list[_Piece]:
    """Return the file's row groups, gathered into pieces of a size that one task reads."""
    pieces: list[_Piece] = []
    start = 1
    for group, size in enumerate(part.group_sizes):
        stop = start + size
        if pieces and len(pieces[-1].rows) + size <= _PIECE_ROWS:
            last = pieces.pop()
            pieces.append(_Piece(part, [*last.groups, group], range(last.rows.start, stop)))
        elif size:
            pieces.append(_Piece(part, [group], range(start, stop)))
        start = stop
    return pieces


def _read(piece: _Piece, name: str, missing: Missing) -> Any:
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
