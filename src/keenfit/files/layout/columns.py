"""Stage 6 turns each column of cells into a field, which is parsed on first use as numbers or as dates and times.

Nothing here touches a column before it is used, since a call of Arrow costs as much as reading a hundred cells.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keenfit.files.fields import BadCellError, Field, Floats, ParsedColumn
from keenfit.files.layout.cells import is_clock, is_date, is_moment
from keenfit.files.layout.dates import parse_moments
from keenfit.files.layout.headings import Heading
from keenfit.files.layout.numerals import DecimalMark, parse_numbers, plain_numbers
from keenfit.files.missing import NO_READING, emptied_notes

SAMPLE_ROWS = 50
"""This many rows show what a column holds, and which decimal mark a file has."""

_SHEET_ROWS = 1 << 20  # subtotals come from spreadsheets, which hold no more
_SUBTOTAL = r"^\s*((.* |sub-?)?total|sum|summe|zwischensumme|mean|average|mittelwert)\W*$"

_FEWEST_SUMMANDS = 4  # fewer small numbers add up to the next by chance
_ROUNDING_OF_A_SUM = 1e-9
# A spreadsheet counts days from 1900, so these are the years 1982 to 2036.
_FIRST_SERIAL_DATE = 30_000
_LAST_SERIAL_DATE = 50_000


class Cells(NamedTuple):
    """The cells of one column as text. `numbers` holds any that are numbers already, and NaN elsewhere."""

    texts: pa.ChunkedArray
    numbers: Floats | None = None


@dataclass
class _Column:
    """A column whose cells are fetched on first use."""

    heading: Heading
    fetch: Callable[[], Cells]

    @cached_property
    def cells(self) -> Cells:
        return self.fetch()

    @cached_property
    def first_text(self) -> str:
        """The first cell that holds text, if one of the first rows has any."""
        return next(iter(_sample(self.cells.texts)), "")

    def is_padding(self) -> bool:
        """Return whether the column has neither a name nor any contents."""
        if self.heading.name or self.first_text:
            return False
        texts, numbers = self.cells
        if numbers is not None and not np.isnan(numbers).all():
            return False
        return bool(trimmed(texts).null_count == len(texts))


@dataclass(frozen=True)
class _Parser:
    """A parser of the columns of one table. `subtotal` is the index of a row that spoils them all, if there is one."""

    columns: Sequence[_Column]
    mark: DecimalMark
    dayfirst: bool | None
    subtotal: int | None

    def parse(self, index: int) -> ParsedColumn:
        """Return one column. A date and a time that stand side by side are read together, whichever is asked for."""
        if self.subtotal is not None:
            label = self.columns[0].cells.texts[self.subtotal].as_py().strip()
            problem = f"this row is called {label!r}, so it may not be a measurement. Delete or rename it."
            raise BadCellError(self.subtotal, problem)
        with_neighbours = self.columns[max(0, index - 1) : index + 2]
        for left, right in pairwise(with_neighbours):
            if is_date(left.first_text) and is_clock(right.first_text):
                return _parse_date_and_time(left, right, self.dayfirst)
        return _parse(self.columns[index], self.mark, self.dayfirst)


def fields_of(
    headings: Sequence[Heading], cells_of: Callable[[int], Cells], mark: DecimalMark, dayfirst: bool | None
) -> list[Field]:
    """Return the fields of a table, without the nameless, empty columns on either side of it.

    `cells_of` returns the cells of the column with an index. It must be no closure, so that a table can be pickled.
    """
    columns = _without_padding([_Column(heading, partial(cells_of, index)) for index, heading in enumerate(headings)])
    if not columns:
        return []
    parser = _Parser(columns, mark, dayfirst, _first_subtotal(columns[0].cells.texts))
    return [
        Field(column.heading.name, partial(parser.parse, index), column.heading.unit, column.heading.aliases)
        for index, column in enumerate(columns)
    ]


def trimmed(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return cells without surrounding space, and null where nothing is left."""
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.equal(cells, ""), None, cells)


def parse_text(cells: pa.ChunkedArray, mark: DecimalMark, dayfirst: bool | None, heading: str = "") -> ParsedColumn:
    """Return a column of text, parsed as whatever most of its first cells are."""
    values = plain_numbers(cells, mark)
    if values is not None:
        return ParsedColumn(values)
    cells, notes = _readings(cells)
    values = plain_numbers(cells, mark)
    if values is not None:
        return ParsedColumn(values, notes=notes)
    sample = _sample(cells.drop_null())
    are_moments = 2 * sum(bool(is_moment(cell)) for cell in sample) > len(sample)
    parsed = parse_moments(cells, dayfirst, heading) if are_moments else parse_numbers(cells, mark)
    return replace(parsed, notes=notes + parsed.notes)


def _without_padding(columns: list[_Column]) -> list[_Column]:
    first = next((index for index, column in enumerate(columns) if not column.is_padding()), len(columns))
    kept = columns[first:]
    while kept and kept[-1].is_padding():
        kept.pop()
    return kept


def _first_subtotal(labels: pa.ChunkedArray) -> int | None:
    """Return the first row that calls itself a total or a mean, unless most do. Its numbers would pass for data."""
    if len(labels) > _SHEET_ROWS:
        return None
    found = pc.fill_null(pc.match_substring_regex(labels, _SUBTOTAL, ignore_case=True), False)
    rows = np.flatnonzero(found.to_numpy())
    return int(rows[0]) if 0 < 2 * len(rows) < len(labels) else None


def _parse(column: _Column, mark: DecimalMark, dayfirst: bool | None) -> ParsedColumn:
    """Return a column by itself, from its text, its stored numbers, or both."""
    heading = f"{column.heading.name} {column.heading.unit}"
    texts, numbers = column.cells
    if numbers is not None and texts.null_count == len(texts):
        parsed = ParsedColumn(numbers)
    elif numbers is None or np.isnan(numbers).all():
        parsed = parse_text(texts, mark, dayfirst, heading)
    else:
        # Dates cannot share a scale with plain numbers, so the text between these must be numbers too.
        texts, notes = _readings(texts)
        parsed = parse_numbers(texts, mark)
        values = np.where(np.isnan(numbers), parsed.values, numbers)
        parsed = replace(parsed, values=values, notes=notes + parsed.notes)
    if parsed.unit:  # only dates and times have one here
        return parsed
    return parsed.with_notes(*_doubts(parsed.values, heading))


def _parse_date_and_time(dates: _Column, clocks: _Column, dayfirst: bool | None) -> ParsedColumn:
    """Return both columns as one. A date alone would put a day's rows on one point, and a time would lose the days."""
    days, notes = _readings(dates.cells.texts)
    times, _ = _readings(clocks.cells.texts)
    parsed = parse_moments(pc.binary_join_element_wise(days, times, " "), dayfirst)
    return replace(parsed, notes=("the date and the time beside it were read together.", *notes, *parsed.notes))


def _readings(cells: pa.ChunkedArray) -> tuple[pa.ChunkedArray, tuple[str, ...]]:
    """Return trimmed cells that are null where they say NaN or the like, and a note that counts those."""
    cells = trimmed(cells)
    marked = pc.is_in(pc.ascii_lower(cells), pa.array(NO_READING))
    count = pc.sum(marked).as_py() or 0
    return pc.if_else(marked, None, cells), emptied_notes(count, "marked as no reading")


def _doubts(values: Floats, heading: str) -> list[str]:
    """Return notes on numbers that are valid but may not be what the user takes them for."""
    notes = []
    if _ends_in_total(values):
        notes.append("the last value is the sum of the others. If that row holds totals, delete it.")
    if re.search(r"(?i)\bdat(e|um)", heading) and _FIRST_SERIAL_DATE < values[0] < _LAST_SERIAL_DATE:
        notes.append("its dates are plain numbers, which a spreadsheet counts in days, and were read as they stand.")
    return notes


def _ends_in_total(values: Floats) -> bool:
    others = values[:-1]
    with np.errstate(all="ignore"):
        total = others.sum()
        if np.isnan(total):  # nansum copies, so it is kept for columns with empty cells
            total = np.nansum(others)
        is_total = abs(values[-1] - total) < _ROUNDING_OF_A_SUM * abs(total)
    return bool(is_total and np.count_nonzero(others) >= _FEWEST_SUMMANDS)


def _sample(cells: pa.ChunkedArray) -> list[str]:
    """Return those of a column's first cells that hold anything."""
    return [cell.strip() for cell in cells[:SAMPLE_ROWS].to_pylist() if cell and not cell.isspace()]
