"""A large file that has nothing but plain rows under its header is read here by Arrow, straight from its bytes.

The table is the same that `survey.table_of` would give. At any doubt nothing is returned, and that reads the file.
"""

from __future__ import annotations

import re
from functools import partial
from itertools import zip_longest

import numpy as np
import pyarrow as pa

from keenfit.errors import InputError
from keenfit.files.formats import bulk
from keenfit.files.formats.damage import judged_ending, start_of_compared_rows
from keenfit.files.formats.decoding import normalised
from keenfit.files.formats.survey import Survey, surveyed, without_hint
from keenfit.files.layout.columns import SAMPLE_ROWS, Cells, fields_of
from keenfit.files.layout.packed import counting_line, refuse_packed
from keenfit.files.layout.rows import Row
from keenfit.files.layout.splitting import offset_of, rows_of
from keenfit.files.options import CellOptions
from keenfit.files.table import Table


def read_clean(data: bytes, raw_head: bytes, head: bytes, source: str, options: CellOptions) -> Table | None:
    """Return the table in a file's bytes, or None. They begin with `raw_head`, and `head` is that normalised."""
    head, options = without_hint(head, options)
    try:
        survey = surveyed(head, source, options)
        body = survey.plan.body()
    except InputError:
        return None
    layout = survey.layout
    refuse_packed(survey.plan, data)
    has_line_feeds = head.count(b"\n") == raw_head.count(b"\n")
    if not has_line_feeds or not _has_plain_head(survey, data) or not _has_plain_tail(survey, data):
        return None

    sample = survey.plan.data_in_head[:SAMPLE_ROWS]
    mark = survey.decimal_mark(sample)
    numeric = _columns_of_plain_numbers(sample, mark.likeliest).intersection(layout.shape.value_columns)
    if not numeric:
        return None
    rows = slice(offset_of(raw_head, layout.first_line), _end_of_last_row(data))
    columns = bulk.read_as_numbers(data, rows, survey.separator[0], mark.likeliest, layout.width, numeric)
    if columns is None:
        return None
    lines = range(layout.first_line, layout.first_line + len(columns[0]))
    fields = fields_of(layout.columns, partial(_cells_of, columns), mark, options.dayfirst)
    return survey.plan.table(body, fields, lines)


def _cells_of(columns: list[pa.ChunkedArray], index: int) -> Cells:
    column = columns[index]
    if column.type == pa.string():
        return Cells(column)
    return Cells(pa.chunked_array([], pa.string()), np.asarray(column))


def _has_plain_head(survey: Survey, data: bytes) -> bool:
    """Return whether Arrow would split the rows into the table's columns, and the first of them is data."""
    layout = survey.layout
    # A run of blanks is one separator in aligned columns, but Arrow would see an empty cell in it.
    is_aligned = not layout.is_delimited and layout.shape.width > 1
    return not is_aligned and layout.width == layout.shape.width and not counting_line(survey.plan, data)


def _has_plain_tail(survey: Survey, data: bytes) -> bool:
    """Return whether a file ends in a whole row of data, and not in a footer or in half a number."""
    end = _end_of_last_row(data)
    start = data.rfind(b"\n", 0, end) + 1
    rows = list(rows_of(normalised(data[start:end]), survey.separator))
    if not rows or rows[-1].is_summary or not survey.layout.shape.is_typical(rows[-1]):
        return False
    has_line_end = end < len(data)
    return has_line_end or not judged_ending(normalised(data[start_of_compared_rows(data) :]), survey.separator).notes


def _end_of_last_row(data: bytes) -> int:
    tail = data[-bulk.TAIL_BYTES :]
    return len(data) - len(tail) + len(tail.rstrip(b"\r\n"))


def _columns_of_plain_numbers(sample: list[Row], mark: str) -> set[int]:
    """Return the columns whose cells in these rows are empty, or numbers that Arrow reads with this decimal mark."""
    number = rf"[-+]?(?:\d++(?:[{mark}]\d*+)?|[{mark}]\d++)(?:[eE][-+]?\d++)?"
    # A whole column is matched at once, which is several times quicker than its cells one by one.
    are_numbers = re.compile(rf"(?:{number}|)(?:\n(?:{number}|))*+", re.ASCII).fullmatch
    columns = zip_longest(*(row.cells for row in sample), fillvalue="")
    return {index for index, cells in enumerate(columns) if are_numbers("\n".join(cells))}
