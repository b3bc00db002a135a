"""Many Parquet files as one table, whose columns are Dask arrays that the workers read."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, NoReturn

from keenfit.errors import InputError, optional_module
from keenfit.files.formats.arrays import from_parquet, read_parquet
from keenfit.files.table import Field, Table

_PIECE = 1 << 22  # rows, unless one row group holds more


class _RowGroups(NamedTuple):
    path: str
    groups: tuple[int, ...]
    rows: range  # in its file, from 1


def files_matching(pattern: str) -> list[str]:
    """In a folder, its Parquet files."""
    pattern = os.path.expanduser(pattern)
    if os.path.isfile(pattern):
        return [pattern]
    if os.path.isdir(pattern):
        pattern = os.path.join(glob.escape(pattern), "**", "*.parquet")
    return sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True)))


def is_pattern(path: str) -> bool:
    return os.path.isdir(path) or (glob.escape(path) != path and not os.path.exists(path) and ".root:" not in path)


class ParquetSet(Table):
    def __init__(self, pattern: str) -> None:
        optional_module("dask.array", "Reading several Parquet files", "keenfit[dask]")
        if not (paths := [os.path.abspath(path) for path in files_matching(pattern)]):
            raise InputError(f"There is no Parquet file in {pattern}.")
        self._pieces = [piece for path in paths for piece in _pieces_of(path)]
        names = from_parquet(_opener(paths[0]), paths[0], lambda file: file.schema_arrow.names)
        rows = range(1, sum(len(piece.rows) for piece in self._pieces) + 1)
        note = f"{len(paths):,} file{'s' * (len(paths) > 1)}, read in {len(self._pieces):,} partitions."
        super().__init__(pattern, [Field(name, _never) for name in names], rows, notes=[note])

    def __getitem__(self, column: str | int) -> Any:
        import dask
        import dask.array as da

        name, read = self.resolve(column), dask.delayed(_read)
        return da.concatenate(
            [da.from_delayed(read(*piece, name), (len(piece.rows),), float) for piece in self._pieces]
        )

    def errors(self, column: str | int) -> None:
        return None

    def label(self, column: str | int) -> str:
        return self.resolve(column)


def _opener(path: str) -> Callable[[], BinaryIO]:
    return lambda: Path(path).open("rb")


def _never() -> NoReturn:
    raise AssertionError("The workers parse the columns.")


def _pieces_of(path: str) -> list[_RowGroups]:
    metadata = from_parquet(_opener(path), path, lambda file: file.metadata)
    pieces: list[_RowGroups] = []
    for group in range(metadata.num_row_groups):
        size, begin = metadata.row_group(group).num_rows, pieces[-1].rows.stop if pieces else 1
        if pieces and len(pieces[-1].rows) + size <= _PIECE:
            pieces[-1] = _RowGroups(path, (*pieces[-1].groups, group), range(pieces[-1].rows.start, begin + size))
        elif size:
            pieces.append(_RowGroups(path, (group,), range(begin, begin + size)))
    return pieces


def _read(path: str, groups: tuple[int, ...], rows: range, name: str) -> Any:
    table = read_parquet(_opener(path), path, part=(groups, rows))
    values = table[name]
    if table.label(name) != table.resolve(name):  # each piece would count its seconds from its own first row
        raise InputError(f"{path}: {name} holds dates or times, which several files cannot share. Save plain numbers.")
    return values
