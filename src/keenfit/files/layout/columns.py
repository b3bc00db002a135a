"""Choosing how to parse a column: as numbers, or as dates and times."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keenfit.files.layout.cells import is_clock, is_date, is_moment
from keenfit.files.layout.dates import parse_moments
from keenfit.files.layout.headings import Heading
from keenfit.files.layout.numerals import DecimalMark, parse_numbers, plain_numbers
from keenfit.files.missing import NO_READING, emptied_notes
from keenfit.files.table import BadCellError, Field, Floats, ParsedColumn

SAMPLE_CELLS = 50
_SHEET_ROWS = 1 << 20  # subtotals come from spreadsheets, which hold no more
_SUBTOTAL = r"^\s*((.* |sub-?)?total|sum|summe|zwischensumme|mean|average|mittelwert)\W*$"


@dataclass(frozen=True)
class TextColumn:
    """A column's cells as text. `numbers` holds any that are numbers already, and NaN elsewhere."""

    heading: Heading
    cells: pa.ChunkedArray
    numbers: Floats | None = None


def trimmed(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cells without surrounding space, and null where nothing is left."""
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.equal(cells, ""), None, cells)


def decimal_mark(columns: Sequence[TextColumn], chosen: str | None, separator: str | None = None) -> DecimalMark:
    """What the first rows show of the decimal mark."""
    return DecimalMark.among((cell for column in columns for cell in _sample(column.cells)), chosen, separator)


def fields_of(columns: Sequence[TextColumn], mark: DecimalMark, dayfirst: bool | None) -> list[Field]:
    """The fields of a table, without the nameless, empty columns on either side of it."""
    used = [index for index, column in enumerate(columns) if column.heading.name or not _is_empty(column)]
    columns = columns[used[0] : used[-1] + 1] if used else []
    samples = [_sample(column.cells) for column in columns]
    parsers = [partial(_parse, column, mark, dayfirst) for column in columns]
    for index in range(len(columns) - 1):
        dates, clocks = samples[index : index + 2]
        if dates and clocks and is_date(dates[0]) and is_clock(clocks[0]):
            parsers[index : index + 2] = [partial(_parse_pair, columns[index], columns[index + 1], dayfirst)] * 2
    if columns and (subtotal := _subtotal(columns[0].cells)) is not None:
        parsers = [partial(_refuse, *subtotal)] * len(columns)
    return [
        Field(column.heading.name, parser, column.heading.unit, column.heading.aliases)
        for column, parser in zip(columns, parsers, strict=True)
    ]


def _subtotal(labels: pa.ChunkedArray) -> tuple[int, str] | None:
    """The first row that calls itself a total or a mean, unless most do. Its numbers would pass for data."""
    if len(labels) > _SHEET_ROWS:
        return None
    found = pc.fill_null(pc.match_substring_regex(labels, _SUBTOTAL, ignore_case=True), False)
    rows = np.flatnonzero(found.to_numpy())
    return (int(rows[0]), labels[rows[0]].as_py().strip()) if 0 < 2 * len(rows) < len(labels) else None


def _refuse(row: int, label: str) -> ParsedColumn:
    raise BadCellError(row, f"this row is called {label!r}, so it may not be a measurement. Delete or rename it.")


def parse_text(cells: pa.ChunkedArray, mark: DecimalMark, dayfirst: bool | None, heading: str = "") -> ParsedColumn:
    """Parse a column of text as whatever most of its first cells are."""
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


def _readings(cells: pa.ChunkedArray) -> tuple[pa.ChunkedArray, tuple[str, ...]]:
    """Return trimmed cells that are null where they say NaN or the like, and a note that counts those."""
    cells = trimmed(cells)
    marked = pc.is_in(pc.ascii_lower(cells), pa.array(NO_READING))
    count = pc.sum(marked).as_py() or 0
    return pc.if_else(marked, None, cells), emptied_notes(count, "marked as no reading")


def _with_doubts(column: ParsedColumn, heading: str) -> ParsedColumn:
    """Add notes on numbers that are valid but may not be what the user takes them for."""
    values, notes = column.values, column.notes
    if column.unit:
        return column
    with np.errstate(all="ignore"):
        total = np.sum(values[:-1])
        total = np.nansum(values[:-1]) if np.isnan(total) else total
        if abs(values[-1] - total) < 1e-9 * abs(total) and np.count_nonzero(values[:-1]) > 3:
            notes += ("the last value is the sum of the others. If that row holds totals, delete it.",)
    if re.search(r"(?i)\bdat(e|um)", heading) and 30_000 < values[0] < 50_000:
        notes += ("its dates are plain numbers, which a spreadsheet counts in days, and were read as they stand.",)
    return replace(column, notes=notes)


def _parse(column: TextColumn, mark: DecimalMark, dayfirst: bool | None) -> ParsedColumn:
    heading = f"{column.heading.name} {column.heading.unit}"
    stored = column.numbers
    if stored is not None and column.cells.null_count == len(column.cells):
        parsed = ParsedColumn(stored)
    elif stored is None or np.isnan(stored).all():
        parsed = parse_text(column.cells, mark, dayfirst, heading)
    else:
        # Dates cannot share a scale with plain numbers, so the text between these must be numbers too.
        cells, notes = _readings(column.cells)
        parsed = parse_numbers(cells, mark)
        parsed = replace(parsed, values=np.where(np.isnan(stored), parsed.values, stored), notes=notes + parsed.notes)
    return _with_doubts(parsed, heading)


def _parse_pair(dates: TextColumn, clocks: TextColumn, dayfirst: bool | None) -> ParsedColumn:
    """A date alone would put a day's rows on one point, and a time alone would lose the days."""
    days, notes = _readings(dates.cells)
    times, _ = _readings(clocks.cells)
    parsed = parse_moments(pc.binary_join_element_wise(days, times, " "), dayfirst)
    return replace(parsed, notes=("the date and the time beside it were read together.", *notes, *parsed.notes))


def _sample(cells: pa.ChunkedArray) -> list[str]:
    return [cell.strip() for cell in cells[:SAMPLE_CELLS].to_pylist() if cell and not cell.isspace()]


def _is_empty(column: TextColumn) -> bool:
    if _sample(column.cells) or (column.numbers is not None and not np.isnan(column.numbers).all()):
        return False
    return bool(trimmed(column.cells).null_count == len(column.cells))
