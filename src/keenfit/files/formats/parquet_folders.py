"""A folder or a pattern stands for many Parquet files, which are found here and joined into one table."""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import Any, BinaryIO
from urllib.parse import unquote

from keenfit.errors import InputError
from keenfit.files.fields import Field, ParsedColumn
from keenfit.files.formats.arrays import arrow_column
from keenfit.files.formats.masks import with_masks_applied
from keenfit.files.formats.parquet import ParquetFile
from keenfit.files.options import CellOptions
from keenfit.files.table import Table

_SUFFIXES = (".parquet", ".parq", ".pq")
_SIGNATURE = b"PAR1"
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# These keep rows that were replaced or deleted in the folder, and only their log says which files count.
_LOGGED_TABLES = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


@dataclass(frozen=True)
class Part:
    """A part is one file of a data set. `keys` has the values that folders such as ``run=7`` give to all its rows.

    `names` has its columns, as the keys of a dictionary so that each is found at once. `is_ordered` says that they
    are in their author's order, which an index or a key is not.
    """

    path: str
    names: dict[str, None]
    group_sizes: tuple[int, ...]
    keys: dict[str, str | None]
    is_ordered: bool

    @property
    def rows(self) -> int:
        return sum(self.group_sizes)

    def cells(self, name: str, groups: Sequence[int], file: ParquetFile | None = None) -> Any:
        """Return the Arrow cells of one column in these row groups. `file` is this part's, if that is at hand."""
        import pyarrow as pa

        if name in self.names:
            return (file or _file_at(self.path)).cells(name, groups)
        rows = sum(self.group_sizes[group] for group in groups)
        return pa.chunked_array([pa.repeat(pa.scalar(self.keys[name], pa.string()), rows)])


def files_matching(pattern: str) -> list[str]:
    """Return the files that a pattern matches, or the Parquet files in a folder and below it.

    Spark and Dask leave attempts and checksums under names that begin with _ or a dot. Those are no part of the data.
    """
    pattern = os.path.expanduser(pattern)
    if os.path.isfile(pattern):
        return [pattern]
    is_folder = os.path.isdir(pattern)
    root = _root_of(pattern)
    wanted = os.path.join(glob.escape(pattern), "**", "*") if is_folder else pattern
    files = sorted(filter(os.path.isfile, glob.glob(wanted, recursive=True)))
    kept = [path for path in files if not _is_leftover(path, root)]
    if is_folder:
        return [path for path in kept if _is_parquet(path)]
    is_data_set = any(path.lower().endswith(_SUFFIXES) for path in kept)
    return kept if is_data_set else files


def is_pattern(path: str) -> bool:
    """Return whether a path stands for several files."""
    has_wildcard = glob.escape(path) != path and ".root:" not in path
    return os.path.isdir(path) or (has_wildcard and not os.path.exists(path))


def parts_of(pattern: str) -> list[Part]:
    """Return the files of a data set, without those that have no rows."""
    root = _root_of(os.path.expanduser(pattern))
    for log, kind in _LOGGED_TABLES.items():
        if glob.glob(os.path.join(glob.escape(root), log)):
            raise InputError(
                f"{root} is a table of {kind}, whose files also hold rows that were replaced or deleted. "
                "Read it with that library, and save it as plain Parquet."
            )
    paths = files_matching(pattern)
    if not paths:
        raise InputError(f"{pattern} cannot be read: there is no Parquet file in it.")
    parts = [_part(path, root) for path in paths]
    return [part for part in parts if part.rows]


def names_in(parts: Sequence[Part]) -> list[str]:
    """Return the columns that any of the files has."""
    return list(dict.fromkeys(name for part in parts for name in (*part.names, *part.keys)))


def check_in_all(parts: Sequence[Part], name: str) -> None:
    """Refuse a column that some file lacks, since a fit would lose that file's rows."""
    for part in parts:
        if name not in part.names and name not in part.keys:
            raise InputError(f"{part.path} has no column {name!r}, though other files do. Move it away, or add that.")


def read_parquet_folder(pattern: str, options: CellOptions) -> Table:
    """Return the files of a folder as one table, whose columns are each loaded on first use."""
    parts = parts_of(pattern)
    files = [_file_at(part.path) for part in parts]
    fields = [Field(name, partial(_joined_column, parts, files, name, options)) for name in names_in(parts)]
    rows = sum(part.rows for part in parts)
    notes = [f"The rows of {len(parts):,} files were joined."]
    is_ordered = all(part.is_ordered for part in parts)
    return Table(pattern, with_masks_applied(fields), range(1, rows + 1), notes=notes, is_ordered=is_ordered)


def _joined_column(
    parts: Sequence[Part], files: Sequence[ParquetFile], name: str, options: CellOptions
) -> ParsedColumn:
    """Return one column of all the files of a folder, end to end."""
    import pyarrow as pa

    check_in_all(parts, name)
    pieces = [
        pa.table({name: part.cells(name, range(len(part.group_sizes)), file)})
        for part, file in zip(parts, files, strict=True)
    ]
    try:
        joined = pa.concat_tables(pieces, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"The files hold {name!r} in types that cannot be joined: {error}") from error
    return arrow_column(joined.column(0), options)


def _file_at(path: str) -> ParquetFile:
    def reopen() -> BinaryIO:
        return Path(path).open("rb")

    return ParquetFile(reopen, path)


def _root_of(pattern: str) -> str:
    """Return the folder that a pattern names before its first wildcard."""
    while not os.path.isdir(pattern) and pattern != os.path.dirname(pattern):
        pattern = os.path.dirname(pattern)
    return pattern or os.curdir


def _is_leftover(path: str, root: str) -> bool:
    """Return whether a file, or a folder above it, is hidden by its name."""
    names = PurePath(os.path.relpath(path, root)).parts
    # A folder such as _run=7 is a partition by a column whose name begins so.
    return any(name.startswith(("_", ".")) and "=" not in name for name in names)


def _is_parquet(path: str) -> bool:
    """Return whether a file is Parquet by its name, or else by its contents: Hive gives its files no extension."""
    if path.lower().endswith(_SUFFIXES):
        return True
    with open(path, "rb") as file:
        return file.read(len(_SIGNATURE)) == _SIGNATURE


def _part(path: str, root: str) -> Part:
    """Return what is known of one Parquet file without reading its rows."""
    footer = _file_at(path).footer()
    keys = _keys_of(path, root)
    is_ordered = footer.is_ordered and not keys
    return Part(os.path.abspath(path), dict.fromkeys(footer.names), footer.group_sizes, keys, is_ordered)


def _keys_of(path: str, root: str) -> dict[str, str | None]:
    """Return the values that a file's folders, such as ``run=7``, give to its rows."""
    keys = {}
    for folder in PurePath(os.path.relpath(path, root)).parent.parts:
        key, sign, value = folder.partition("=")
        if sign:
            keys[unquote(key)] = None if value == _HIVE_NULL else unquote(value)
    return keys
