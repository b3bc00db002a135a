"""Delimited and whitespace text."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from itertools import islice

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from keenfit.errors import InputError
from keenfit.files.body import Body
from keenfit.files.cells import quoted
from keenfit.files.columns import TextColumn, fields_of, trimmed
from keenfit.files.headings import Heading
from keenfit.files.layout import Layout, find_layout, head_of
from keenfit.files.rows import HEAD_ROWS, Row
from keenfit.files.separators import find_separator, named_separator
from keenfit.files.splitting import SPACES, TABS, rows_of
from keenfit.files.table import Table

TAIL_BYTES = 1 << 16
"""This much of a file's end is always read row by row, because it may hold a footer."""

_BATCH_ROWS = 1 << 16
# A few letters in a header cannot tell code pages apart, and a wrong guess would garble ± and µ.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]

Block = tuple[list[pa.ChunkedArray], NDArray[np.int64]]
"""Consecutive data rows: their columns, and their line numbers."""


def read_text(data: bytes, source: str, *, separator: str | None, decimal: str | None, dayfirst: bool | None) -> Table:
    """The table in a text file's bytes."""
    data = _normalised(data)
    if declared := re.match(rb'"?sep=([\t,;|])"?(?=\n)', data):  # Excel's hint
        data = data[declared.end() :]
        separator = separator or declared[1].decode()
    chosen = separator is not None
    separator = find_separator(data, source, decimal) if separator is None else named_separator(separator)
    delimited = separator not in (SPACES, TABS)
    layout = find_layout(head_of(rows_of(data, separator)), "line", delimited)
    if layout is None:
        raise _no_data(data, source)
    if separator == "," and not chosen:
        _refuse_split_decimals(layout, source)

    body = Body(source, layout, "line", delimited)
    blocks = list(_blocks(data, separator, body))
    if not blocks:
        raise _no_data(data, source)
    headings = layout.headings + [Heading()] * (layout.width - len(layout.headings))
    columns = [
        TextColumn(heading, pa.chunked_array([chunk for cells, _ in blocks for chunk in cells[i].chunks], pa.string()))
        for i, heading in enumerate(headings)
    ]
    fields = fields_of(columns, decimal, dayfirst, separator)
    lines = np.concatenate([lines for _, lines in blocks])
    return Table(source, fields, lines, line_word="line", notes=layout.notes + body.notes)


def _normalised(data: bytes) -> bytes:
    """UTF-8 with one kind of line end. A Ctrl-Z is how DOS programs end a file."""
    text = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    data = str(text.best()).encode()
    for stray in (b"\0", b"\x1a", "\ufeff".encode()):
        data = data.replace(stray, b"") if stray[:1] in data else data
    if b"\r" in data:
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data


def _blocks(data: bytes, separator: str, body: Body) -> Iterator[Block]:
    line, start = body.layout.first_line, 0
    for _ in range(line - 1):
        start = data.index(b"\n", start) + 1
    end = data.rfind(b"\n", 0, max(0, _end_of_content(data) - TAIL_BYTES)) + 1
    if end > start and (bulk := _read_bulk(data[start:end], separator, body.layout)):
        columns, filled = bulk
        yield columns, line + filled
        line, start = line + data.count(b"\n", start, end), end
    rows = body.data_rows(rows_of(data, separator, start, line))
    while batch := list(islice(rows, _BATCH_ROWS)):
        yield _as_block(batch, body.layout.width)


def _end_of_content(data: bytes) -> int:
    end = len(data)
    while end and not data[max(0, end - 4096) : end].strip(b' \t\n,;|"'):
        end = max(0, end - 4096)
    return end


def _read_bulk(data: bytes, separator: str, layout: Layout) -> Block | None:
    """Read lines that are all alike at Arrow's speed, with their indices; None if any needs a closer look."""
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
    blank = pc.is_null(trimmed(table.column(0)))
    for column in table.columns[1:]:
        if pc.any(blank).as_py():
            blank = pc.and_(blank, pc.is_null(trimmed(column)))
    filled = np.flatnonzero(~np.asarray(blank))
    table = table.take(filled) if len(filled) < len(table) else table
    absent = pa.chunked_array([pa.nulls(len(table), pa.string())]) if layout.width > len(names) else None
    return table.columns + [absent] * (layout.width - len(names)), filled


def _with_single_separators(data: bytes, separator: bytes) -> bytes:
    while 2 * separator in data:
        data = data.replace(2 * separator, separator)
    return data.replace(b"\n" + separator, b"\n").replace(separator + b"\n", b"\n").removeprefix(separator)


def _as_block(rows: list[Row], width: int) -> Block:
    columns = ([row.cells[i] if i < len(row.cells) else "" for row in rows] for i in range(width))
    return [pa.chunked_array([cells], pa.string()) for cells in columns], np.array([row.line for row in rows])


def _refuse_split_decimals(layout: Layout, source: str) -> None:
    """Under "x,y", the line "1,5,2,5" is not four columns."""
    row = layout.example
    names = layout.titles[-1].cells if layout.titles and not layout.headings else []
    if 1 < len(names) < len(row.cells) and all(cell.lstrip("+-").isdigit() for cell in row.cells):
        raise InputError(
            f"{source}, line {row.line}: {quoted(row.text)} has {len(row.cells)} cells under {len(names)} names. "
            'If its commas are also decimal marks, save the file with semicolons; if not, give separator="," '
            "(--separator ,)."
        )


def _no_data(data: bytes, source: str) -> InputError:
    first = data[:1000].decode(errors="ignore").strip().partition("\n")[0]
    if not first:
        return InputError(f"{source} is empty.")
    where = f" in its first {HEAD_ROWS} lines" if data.count(b"\n") > HEAD_ROWS else ""
    return InputError(
        f"{source} has no rows of numbers{where}. It begins with {quoted(first)}. "
        "If its cells are separated by something unusual, give separator= (--separator)."
    )
