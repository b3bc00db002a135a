"""One Parquet file is read here, with the index that pandas describes in its metadata."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from keenfit.errors import InputError
from keenfit.files.fields import Field, ParsedColumn
from keenfit.files.formats.arrays import arrow_column
from keenfit.files.formats.failures import reading_as
from keenfit.files.formats.masks import with_masks_applied
from keenfit.files.formats.revisiting import Opener, Revisited
from keenfit.files.options import CellOptions
from keenfit.files.table import Table


class ParquetFile:
    """A Parquet file, which is open only while something is loaded from it."""

    def __init__(self, reopen: Opener, source: str) -> None:
        import pyarrow.parquet

        self._file = Revisited(reopen, source, partial(pyarrow.parquet.ParquetFile, page_checksum_verification=True))

    def footer(self) -> Footer:
        """Return what the file says of its columns and rows."""
        with self._opened() as reader:
            metadata = reader.metadata
            group_sizes = tuple(metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
            footer = Footer(reader.schema_arrow, group_sizes)
        if len(set(footer.names)) < len(footer.names):
            raise InputError(f"{self._file.source} has several columns with one name. Give each its own.")
        return footer

    def cells(self, name: str, groups: Sequence[int] | None = None) -> Any:
        """Return the Arrow cells of one column, in these row groups or in all."""
        with self._opened() as reader:
            table = reader.read([name]) if groups is None else reader.read_row_groups(groups, [name])
        return table.column(0)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        import pyarrow as pa

        with reading_as("Parquet", self._file.source, (pa.ArrowException, OSError)), self._file.visit() as reader:
            yield reader


class Footer:
    """The footer of a Parquet file has the `names` of its columns, and the rows in each of its row groups.

    `index_fields` has a field for a named index of which pandas stores only the ends and the step. `is_ordered` says
    that the columns are in their author's order, which they are not with an index: that was seen first, and comes last.
    """

    def __init__(self, schema: Any, group_sizes: tuple[int, ...]) -> None:
        self.names: list[str] = schema.names
        self.group_sizes = group_sizes
        self.rows = sum(group_sizes)
        levels = _index_levels(schema)
        self.index_fields = list(filter(None, (_range_field(level, self.rows) for level in levels)))
        has_stored_index = any(isinstance(level, str) for level in levels)
        self.is_ordered = not has_stored_index and not self.index_fields


def read_parquet(reopen: Opener, source: str, options: CellOptions) -> Table:
    """Return the table in a Parquet file, whose columns are each loaded on first use."""
    file = ParquetFile(reopen, source)
    footer = file.footer()

    def parse(name: str) -> ParsedColumn:
        return arrow_column(file.cells(name), options)

    fields = with_masks_applied([Field(name, partial(parse, name)) for name in footer.names])
    return Table(source, fields + footer.index_fields, range(1, footer.rows + 1), is_ordered=footer.is_ordered)


def _index_levels(schema: Any) -> list[Any]:
    """Return the levels of pandas' index: the name of a stored column, or the description of a range."""
    try:
        return list(json.loads(schema.metadata[b"pandas"])["index_columns"])
    except (TypeError, KeyError, ValueError):
        return []


def _range_field(level: Any, rows: int) -> Field | None:
    """Return the field for a level of an index, if that is a range with a name.

    A program that selects rows leaves the metadata as it was, and the range then no longer belongs to them.
    """
    try:
        values = range(level["start"], level["stop"], level["step"])
        if level["name"] is None or len(values) != rows:
            return None
    except (TypeError, KeyError, ValueError, OverflowError):
        return None
    return Field(str(level["name"]), partial(_counted, values))


def _counted(values: range) -> ParsedColumn:
    return ParsedColumn(values.start + values.step * np.arange(len(values), dtype=np.float64), is_computed=True)
