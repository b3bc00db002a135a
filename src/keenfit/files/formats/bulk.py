"""The bulk of a large text file, read at Arrow's speed. Each reader gives None where a row needs a closer look."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from keenfit.files.layout.cells import is_meant_as_value
from keenfit.files.layout.columns import trimmed
from keenfit.files.layout.splitting import SPACES, TABS
from keenfit.files.layout.start import Layout

Block = tuple[list[pa.ChunkedArray], NDArray[np.int64]]
"""Data rows: their columns, and their line numbers."""


def read_as_numbers(
    data: bytes, span: tuple[int, int], separator: str, mark: str, width: int, numeric: Collection[int]
) -> list[pa.ChunkedArray] | None:
    """Columns from bytes as they are on disk, one row a line: floats for those in `numeric`, else text."""
    start, end = span
    # A column of floats rejects a comment or a quote by itself, but one of text would take it in.
    if len(numeric) < width and any(data.find(char, start, end) >= 0 for char in (b'"', b"#", b"%", b"!", b"\0")):
        return None
    types = {str(index): pa.float64() if index in numeric else pa.string() for index in range(width)}
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)[start:end]),
            pyarrow.csv.ReadOptions(column_names=list(types)),
            pyarrow.csv.ParseOptions(delimiter=separator, quote_char=False, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=types, null_values=[""], decimal_point=mark),
        )
    except pa.ArrowInvalid:
        return None
    columns: list[pa.ChunkedArray] = table.columns
    may_have_empty_rows = all(columns[index].null_count for index in numeric)
    may_have_comments = 0 not in numeric and pc.any(pc.starts_with(columns[0], "//")).as_py()
    return None if may_have_empty_rows or may_have_comments else columns


def read_as_text(data: bytes, separator: str, layout: Layout) -> Block | None:
    """Columns of text from normalised lines, which are numbered from 0."""
    if any(mark in data for mark in (b"#", b"%", b"!")) or (b"/" in data and b"//" in data):
        return None
    if b'"' in data and (b' "' in data or data.count(b'"', data.rfind(b"\n", 0, -1) + 1) % 2):
        return None
    delimiter = separator[0]
    if separator in (SPACES, TABS):
        if any(mark in data for mark in (b"+-", b"+/-", "±".encode(), b"M")):
            return None
        data = _with_single_separators(data.replace(b"\t", delimiter.encode()), delimiter.encode())
    names = [str(index) for index in range(layout.shape.width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    if b'"' in data and len(table) != data.count(b"\n"):
        return None
    if _may_hold_heading(table, layout):
        return None
    blank = pc.is_null(trimmed(table.column(0)))
    for column in table.columns[1:]:
        if pc.any(blank).as_py():
            blank = pc.and_(blank, pc.is_null(trimmed(column)))
    filled = np.flatnonzero(~np.asarray(blank))
    table = table.take(filled) if len(filled) < len(table) else table
    absent = pa.chunked_array([pa.nulls(len(table), pa.string())]) if layout.width > len(names) else None
    return table.columns + [absent] * (layout.width - len(names)), filled


def _may_hold_heading(table: pa.Table, layout: Layout) -> bool:
    """Whether a word stands in the first column of values, other than one for a missing number or a month."""
    cells = table.column(layout.shape.value_columns[0])
    words = pc.unique(cells.filter(pc.match_substring_regex(cells, r"^\s*[^-+−.,\d\s]")))
    return not all(is_meant_as_value(word.as_py().strip()) for word in words)


def _with_single_separators(data: bytes, separator: bytes) -> bytes:
    while 2 * separator in data:
        data = data.replace(2 * separator, separator)
    return data.replace(b"\n" + separator, b"\n").replace(separator + b"\n", b"\n").removeprefix(separator)
