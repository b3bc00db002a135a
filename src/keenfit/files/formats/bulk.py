"""Arrow reads the bulk of a large text. Each reader here returns None where a row needs a closer look."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from keenfit.files.layout.cells import is_meant_as_value
from keenfit.files.layout.columns import trimmed
from keenfit.files.layout.rows import Row
from keenfit.files.layout.splitting import SIGNS_OF_SPACE_IN_A_CELL, is_delimiter
from keenfit.files.layout.start import Layout

HEAD_BYTES = 1 << 20
"""The layout of a file over twice this size is first sought in this much of it."""

TAIL_BYTES = 1 << 16
"""This much of a file's end is always read row by row, because it may hold a footer."""

# Arrow spends as long on setting up a column as Python does on splitting off a hundred cells. So a few long lines
# are left to Python, and Arrow's blocks, each of which sets up every column again, grow with the width.
_match_enough_lines = re.compile(rb"(?:[^\n]*+\n){100}").match
_LONG_LINES_BYTES = 100_000  # of so many lines; below this, neither way takes noticeable time
_BLOCK_BYTES_PER_COLUMN = 1 << 13
_SMALLEST_BLOCK = 1 << 20  # Arrow's default
_LARGEST_BLOCK = 1 << 30  # Arrow counts in 32 bits

_COMMENT_MARKS = (b"#", b"%", b"!")
_STEP_BACK = 4096  # bytes, in the search for the last row that holds anything


class Block(NamedTuple):
    """A block holds some data rows. `column` returns the text of the column with an index."""

    column: Callable[[int], pa.ChunkedArray]
    lines: NDArray[np.int64]


def head_of_large_file(data: bytes) -> bytes | None:
    """Return the whole lines in which a file's layout is sought, or None if the file is too small or too short."""
    if len(data) <= 2 * HEAD_BYTES or _is_short_and_wide(data):
        return None
    lines = _match_enough_lines(data)
    size = lines.end() if lines and lines.end() > _LONG_LINES_BYTES else 0
    return data[: data.rfind(b"\n", 0, max(size, HEAD_BYTES)) + 1]


def end_of_bulk(text: bytes) -> int:
    """Return the offset of the line from which a text is read row by row. Empty rows at its end do not count."""
    end = len(text)
    while end and not text[max(0, end - _STEP_BACK) : end].strip(b' \t\n,;|"'):
        end = max(0, end - _STEP_BACK)
    return text.rfind(b"\n", 0, max(0, end - TAIL_BYTES)) + 1


def block_of_rows(rows: Sequence[Row], width: int) -> Block:
    """Return rows that Python has split as a block. One array holds their cells, column after column."""
    height = len(rows)
    texts = [""] * (height * width)
    for index, row in enumerate(rows):
        count = min(width, len(row.cells))
        texts[index : count * height : height] = row.cells[:count]
    cells = pa.chunked_array([texts], pa.string())
    cells = pc.if_else(pc.equal(cells, ""), None, cells)
    return Block(partial(_stretch_of, cells, height), np.array([row.line for row in rows]))


def _stretch_of(cells: pa.ChunkedArray, height: int, index: int) -> pa.ChunkedArray:
    return cells.slice(index * height, height)


def read_as_numbers(
    data: bytes, rows: slice, separator: str, mark: str, width: int, numeric: Collection[int]
) -> list[pa.ChunkedArray] | None:
    """Return the columns in a slice of a file's own bytes: floats for those in `numeric`, and text for the others."""
    # A column of floats rejects a comment or a quote by itself, but one of text would take it in.
    signs = (b'"', b"\0", *_COMMENT_MARKS)
    if len(numeric) < width and any(data.find(sign, rows.start, rows.stop) >= 0 for sign in signs):
        return None
    types = [pa.float64() if index in numeric else pa.string() for index in range(width)]
    parsing = pyarrow.csv.ParseOptions(delimiter=separator, quote_char=False, ignore_empty_lines=False)
    columns = _read_csv(pa.py_buffer(data)[rows], types, parsing, decimal_point=mark)
    if columns is None:
        return None
    may_have_empty_rows = all(columns[index].null_count for index in numeric)
    may_have_comments = 0 not in numeric and pc.any(pc.starts_with(columns[0], "//")).as_py()
    if may_have_empty_rows or may_have_comments:
        return None
    # What is said about a NaN or an infinity depends on its text.
    numbers = pa.chunked_array([chunk for index in numeric for chunk in columns[index].chunks], pa.float64())
    return columns if pc.all(pc.is_finite(numbers)).as_py() else None


def read_as_text(text: bytes, separator: str, layout: Layout) -> Block | None:
    """Return the block of normalised lines that begin at the first data row."""
    if _is_short_and_wide(text) or _needs_splitting_by_row(text, separator):
        return None
    delimiter = separator[0]
    if not is_delimiter(separator):
        text = _with_single_separators(text, delimiter.encode())
    parsing = pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False)
    columns = _read_csv(text, [pa.string()] * layout.shape.width, parsing, check_utf8=False, strings_can_be_null=True)
    if columns is None:
        return None
    height = len(columns[0])
    has_cell_of_several_lines = b'"' in text and height != text.count(b"\n")
    if has_cell_of_several_lines or _may_hold_heading(columns[layout.shape.value_columns[0]]):
        return None
    filled = _filled_rows(columns)
    return Block(partial(_rows_of_column, columns, filled), layout.first_line + filled)


def _rows_of_column(columns: Sequence[pa.ChunkedArray], rows: NDArray[np.int64], index: int) -> pa.ChunkedArray:
    if index >= len(columns):  # the header is wider than the data
        return pa.chunked_array([pa.nulls(len(rows), pa.string())])
    column = columns[index]
    return column if len(rows) == len(column) else column.take(rows)


def _read_csv(
    data: bytes | pa.Buffer, types: Sequence[pa.DataType], parsing: pyarrow.csv.ParseOptions, **converting: object
) -> list[pa.ChunkedArray] | None:
    """Return columns of these types, or None if a row does not have them."""
    by_name = {str(index): kind for index, kind in enumerate(types)}
    block_size = min(max(_BLOCK_BYTES_PER_COLUMN * len(types), _SMALLEST_BLOCK), _LARGEST_BLOCK)
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=list(by_name), block_size=block_size),
            parsing,
            pyarrow.csv.ConvertOptions(column_types=by_name, null_values=[""], **converting),
        )
    except pa.ArrowInvalid:
        return None
    return list(table.columns)


def _is_short_and_wide(text: bytes) -> bool:
    return len(text) > _LONG_LINES_BYTES and not _match_enough_lines(text)


def _needs_splitting_by_row(text: bytes, separator: str) -> bool:
    """Return whether a text may have comments, or cells that Arrow would split otherwise than `split_line`."""
    # The search for one byte is much the quickest, so it comes first.
    if any(mark in text for mark in _COMMENT_MARKS) or (b"/" in text and b"//" in text):
        return True
    if b'"' in text:
        last_line = text[text.rfind(b"\n", 0, -1) + 1 :]
        ends_within_quotes = last_line.count(b'"') % 2 == 1
        if ends_within_quotes or b' "' in text:
            return True
    return not is_delimiter(separator) and any(sign.encode() in text for sign in SIGNS_OF_SPACE_IN_A_CELL)


def _may_hold_heading(cells: pa.ChunkedArray) -> bool:
    """Return whether a word stands in a column of values, other than one for a missing number or a month."""
    words = pc.unique(cells.filter(pc.match_substring_regex(cells, r"^\s*[^-+−.,\d\s]")))
    return not all(is_meant_as_value(word.as_py().strip()) for word in words)


def _filled_rows(columns: Sequence[pa.ChunkedArray]) -> NDArray[np.int64]:
    """Return the indices of the rows that hold anything."""
    is_blank = np.ones(len(columns[0]), bool)
    for column in columns:
        is_blank &= np.asarray(trimmed(column).is_null())
        if not is_blank.any():
            break
    return np.flatnonzero(~is_blank)


def _with_single_separators(text: bytes, separator: bytes) -> bytes:
    """Return aligned columns with one separator between their cells, and none at either end of a line."""
    text = text.replace(b"\t", separator)
    while 2 * separator in text:
        text = text.replace(2 * separator, separator)
    return text.replace(b"\n" + separator, b"\n").replace(separator + b"\n", b"\n").removeprefix(separator)
