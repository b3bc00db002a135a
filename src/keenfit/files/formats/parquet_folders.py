"""Which Parquet files a folder or a pattern stands for, and their columns as one table."""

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
from keenfit.files.formats.arrays import arrow_column, from_parquet, parquet_file
from keenfit.files.formats.masks import with_masks_applied
from keenfit.files.formats.pandas_index import has_stored_index, range_fields
from keenfit.files.formats.revisiting import Revisited
from keenfit.files.options import CellOptions
from keenfit.files.table import Field, ParsedColumn, Table

_SUFFIXES = (".parquet", ".parq", ".pq")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# These keep rows that were replaced or deleted in the folder, and only their log says which files count.
_LOGGED_TABLES = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


@dataclass(frozen=True)
class Part:
    """One file of a data set. `keys` has the values that folders such as ``run=7`` give to all its rows.

    `is_ordered` says that the columns are in their author's order, which an index or a key is not.
    """

    path: str
    names: tuple[str, ...]
    group_sizes: tuple[int, ...]
    keys: dict[str, str | None]
    is_ordered: bool

    def cells(self, name: str, groups: Sequence[int], file: Revisited | None = None) -> Any:
        """Return the Arrow cells of one column in these row groups. `file` is this part's, if that is at hand."""
        import pyarrow as pa

        if name in self.names:
            loaded = from_parquet(file or _file_at(self.path), lambda reader: reader.read_row_groups(groups, [name]))
            return loaded.column(0)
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
    return kept if any(path.lower().endswith(_SUFFIXES) for path in kept) else files


def is_pattern(path: str) -> bool:
    """Return whether a path stands for several files."""
    return os.path.isdir(path) or (glob.escape(path) != path and not os.path.exists(path) and ".root:" not in path)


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
    return [part for part in parts if sum(part.group_sizes)]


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
    rows = sum(sum(part.group_sizes) for part in parts)
    notes = [f"The rows of {len(parts):,} files were joined."]
    is_ordered = all(part.is_ordered for part in parts)
    return Table(pattern, with_masks_applied(fields), range(1, rows + 1), notes=notes, is_ordered=is_ordered)


def _joined_column(parts: Sequence[Part], files: Sequence[Revisited], name: str, options: CellOptions) -> ParsedColumn:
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


def _file_at(path: str) -> Revisited:
    def reopen() -> BinaryIO:
        return Path(path).open("rb")

    return parquet_file(reopen, path)


def _root_of(pattern: str) -> str:
    """Return the folder that a pattern names before its first wildcard."""
    while not os.path.isdir(pattern) and pattern != os.path.dirname(pattern):
        pattern = os.path.dirname(pattern)
    return pattern or os.curdir


def _is_leftover(path: str, root: str) -> bool:
    names = PurePath(os.path.relpath(path, root)).parts
    # A folder such as _run=7 is a partition by a column whose name begins so.
    return any(name.startswith(("_", ".")) and "=" not in name for name in names)


def _is_parquet(path: str) -> bool:
    """Return whether a file is Parquet by its name, or else by its contents: Hive gives its files no extension."""
    if path.lower().endswith(_SUFFIXES):
        return True
    with open(path, "rb") as file:
        return file.read(4) == b"PAR1"


def _part(path: str, root: str) -> Part:
    """Return what is known of one Parquet file without reading its rows, with the keys that its folders give it."""

    def described(file: Any) -> Part:
        sizes = tuple(file.metadata.row_group(group).num_rows for group in range(file.metadata.num_row_groups))
        schema = file.schema_arrow
        has_index = has_stored_index(schema) or bool(range_fields(schema, sum(sizes)))
        return Part(os.path.abspath(path), tuple(schema.names), sizes, keys, is_ordered=not keys and not has_index)

    keys: dict[str, str | None] = {}
    for folder in PurePath(os.path.relpath(path, root)).parts[:-1]:
        key, sign, value = folder.partition("=")
        if sign:
            keys[unquote(key)] = None if value == _HIVE_NULL else unquote(value)
    part: Part = from_parquet(_file_at(path), described)
    if len(set(part.names)) < len(part.names):
        raise InputError(f"{path} has several columns with one name. Give each its own.")
    return part
