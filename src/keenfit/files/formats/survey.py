"""A text of one table passes the stages of `files.layout` here: first its head is surveyed, then its rows are read."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from keenfit.errors import InputError
from keenfit.files.formats import bulk
from keenfit.files.formats.foreign import binary_error, is_binary, refuse_unless_table
from keenfit.files.layout.assembly import Plan, plan_for
from keenfit.files.layout.body import Body
from keenfit.files.layout.cells import quoted
from keenfit.files.layout.columns import SAMPLE_ROWS, Cells, fields_of
from keenfit.files.layout.numerals import DecimalMark, decimal_mark_among
from keenfit.files.layout.rows import HEAD_ROWS, Origin, Row
from keenfit.files.layout.separators import find_separator, named_separator
from keenfit.files.layout.splitting import is_delimiter, offset_of, rows_of
from keenfit.files.layout.start import Layout
from keenfit.files.options import CellOptions
from keenfit.files.table import Table

_CELLS_IN_A_BATCH = 1 << 17  # a cell takes ten times the memory in Python that it takes in Arrow
_QUOTED_BYTES = 1000  # of a file without numbers, to find a first line that a message can show


@dataclass(frozen=True)
class Survey:
    """A normalised text, with what its head says about reading it."""

    text: bytes
    options: CellOptions
    separator: str
    plan: Plan

    @property
    def layout(self) -> Layout:
        return self.plan.layout

    @property
    def source(self) -> str:
        return self.layout.origin.source

    def with_layout(self, layout: Layout) -> Survey:
        return replace(self, plan=replace(self.plan, layout=layout))

    def without_last_line(self) -> Survey:
        return replace(self, text=self.text[: self.text.rfind(b"\n") + 1])

    def decimal_mark(self, sample: list[Row]) -> DecimalMark:
        """Return what these data rows show of the decimal mark."""
        cells = chain.from_iterable(row.cells[: self.layout.width] for row in sample)
        return decimal_mark_among(cells, self.options.decimal, self.separator)


def without_hint(text: bytes, options: CellOptions) -> tuple[bytes, CellOptions]:
    """Return a text without Excel's first line, such as "sep=;", and the options with the separator that it names."""
    hint = re.match(rb'"?sep=([\t,;|])"?(?=\n)', text)
    if hint is None:
        return text, options
    return text[hint.end() :], replace(options, separator=options.separator or hint[1].decode())


def surveyed(text: bytes, source: str, options: CellOptions) -> Survey:
    """Return a normalised text with its separator and its layout (stages 1 to 3)."""
    refuse_unless_table(text, source)
    if options.separator is None:
        separator = find_separator(text, source, options.decimal)
    else:
        separator = named_separator(options.separator)
    plan = plan_for(rows_of(text, separator), Origin(source, "line"), is_delimiter(separator))
    if plan is None:
        raise _no_data(text, source)
    if separator == "," and options.separator is None:
        _refuse_split_decimals(plan.layout)
    return Survey(text, options, separator, plan)


def table_of(survey: Survey) -> Table:
    """Return the table in a surveyed text (stages 4 to 7)."""
    plan = survey.plan
    body = plan.body()
    blocks = list(_blocks(survey, body))
    if not blocks:
        raise _no_data(survey.text, survey.source)
    lines = np.concatenate([block.lines for block in blocks])
    first_lines = set(lines[:SAMPLE_ROWS].tolist())
    mark = survey.decimal_mark([row for row in plan.head if row.line in first_lines])
    fields = fields_of(plan.layout.columns, partial(_joined_cells, blocks), mark, survey.options.dayfirst)
    return plan.table(body, fields, lines)


def _joined_cells(blocks: list[bulk.Block], index: int) -> Cells:
    chunks = [chunk for block in blocks for chunk in block.column(index).chunks]
    return Cells(pa.chunked_array(chunks, pa.string()))


def _blocks(survey: Survey, body: Body) -> Iterator[bulk.Block]:
    """Yield the data: the bulk at once if Arrow can read it, and the rest row by row."""
    text = survey.text
    width = survey.layout.width
    line = survey.layout.first_line
    start = offset_of(text, line)
    end = bulk.end_of_bulk(text)
    block = bulk.read_as_text(text[start:end], survey.separator, survey.layout) if end > start else None
    if block is not None:
        yield block
        line += text.count(b"\n", start, end)
        start = end
    rows = body.data_rows(rows_of(text, survey.separator, start, line))
    rows_in_a_batch = 1 + _CELLS_IN_A_BATCH // width
    while True:
        batch = list(islice(rows, rows_in_a_batch))
        if not batch:
            return
        yield bulk.block_of_rows(batch, width)


def _refuse_split_decimals(layout: Layout) -> None:
    """Refuse a line like "1,5,2,5" under "x,y", which is not four columns."""
    if layout.headings or not layout.titles:
        return
    names = layout.titles[-1].cells
    row = layout.example
    if 1 < len(names) < len(row.cells) and all(cell.lstrip("+-").isdigit() for cell in row.cells):
        raise InputError(
            f"{layout.origin.source}, line {row.line}: {quoted(row.text)} has {len(row.cells)} cells under "
            f"{len(names)} names. If its commas are also decimal marks, save the file with semicolons; if not, give "
            'separator="," (--separator ,).'
        )


def _no_data(text: bytes, source: str) -> InputError:
    """Return the error for a text without a row of numbers."""
    if is_binary(text):
        return binary_error(text, source)
    first = text[:_QUOTED_BYTES].decode(errors="ignore").strip().partition("\n")[0]
    if not first:
        return InputError(f"{source} is empty.")
    where = f" in its first {HEAD_ROWS} lines" if text.count(b"\n") > HEAD_ROWS else ""
    return InputError(
        f"{source} has no rows of numbers{where}. It begins with {quoted(first)}. "
        "If its cells are separated by something unusual, give separator= (--separator)."
    )
