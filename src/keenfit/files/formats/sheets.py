"""Spreadsheets are read here: xlsx, xlsb, xls and ods. A sheet's rows pass the same stages as those of a text."""

from __future__ import annotations

import datetime as dt
import math
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import BinaryIO, NamedTuple
from xml.etree.ElementTree import ParseError
from xml.parsers.expat import ExpatError

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from keenfit.errors import InputError, listed, suggest
from keenfit.files.choosing import Sheet
from keenfit.files.formats.extents import SheetExtent, checked_extents
from keenfit.files.formats.failures import reading_as
from keenfit.files.formats.workbook_scans import is_zip, scan_at_opening, xlsx_scanner
from keenfit.files.layout.assembly import Plan, plan_for
from keenfit.files.layout.cells import is_value
from keenfit.files.layout.columns import SAMPLE_ROWS, Cells, fields_of
from keenfit.files.layout.numerals import decimal_mark_among
from keenfit.files.layout.rows import Origin, Row
from keenfit.files.missing import Missing
from keenfit.files.options import CellOptions
from keenfit.files.table import Table

_WIDEST_GAP = 50  # empty columns in a run that count in positions; a stray cell may lie thousands away
_UNCALCULATED = "#UNCALCULATED!"
# A sheet of notes may have a date, a number, or a few labelled settings. So many rows make it a table.
_ROWS_OF_A_TABLE = 2
_ROWS_OF_A_LABELLED_TABLE = 5
_DAMAGE = (
    *(CalamineError, zipfile.BadZipFile, zlib.error, ParseError, ExpatError, struct.error),
    *(OSError, LookupError, ValueError, EOFError, RuntimeError),
)

_Contents = dict[int, list[object]]
"""The cells of the rows that hold anything, by the rows' numbers."""


@dataclass(frozen=True)
class _Sheet:
    """A sheet's contents. `hidden` has the numbers of those rows among them that are left out."""

    name: str
    contents: _Contents
    hidden: Sequence[int] = ()

    def rows(self) -> Iterator[Row]:
        """Yield the visible rows. Each is as high as itself and the hidden ones under it, so that those are no gap."""
        hidden = set(self.hidden)
        waiting: Row | None = None
        for line, cells in self.contents.items():
            if line in hidden:
                waiting = waiting and replace(waiting, height=waiting.height + 1)
                continue
            texts = [_text(cell) for cell in cells]
            if any(texts):
                if waiting:
                    yield waiting
                waiting = Row(line, texts)
        if waiting:
            yield waiting


class _PlannedSheet(NamedTuple):
    """A sheet that holds values, with its plan."""

    sheet: _Sheet
    plan: Plan

    @property
    def is_table(self) -> bool:
        shape = self.plan.layout.shape
        is_labelled = len(shape.value_columns) == 1 and len(self.plan.layout.example.filled) > 1
        typical = sum(map(shape.is_typical, self.plan.head))
        return typical >= (_ROWS_OF_A_LABELLED_TABLE if is_labelled else _ROWS_OF_A_TABLE)


def read_workbook(file: BinaryIO, source: str, sheet: Sheet, options: CellOptions) -> Table:
    """Return the table on the chosen sheet, or on the only one that has data."""
    with reading_as("a spreadsheet", source, _DAMAGE):
        _refuse_other_archives(file, source)
        sheets = [_respelled(each, options.missing) for each in _wanted_sheets(file, source, sheet)]
    planned = list(_planned(sheets, source))
    tables = [each for each in planned if each.is_table] or planned
    if not tables:
        where = "" if sheet is None else f" on sheet {sheets[0].name!r}"
        but = ", except hidden ones" if any(each.hidden for each in sheets) else ""
        raise InputError(f"{source} has no rows of numbers{where}{but}.")
    if len(tables) > 1:
        names = ", ".join(repr(each.sheet.name) for each in tables)
        raise InputError(f"{source} has data on several sheets: {names}. Choose one with sheet= (--sheet).")
    return _table(tables[0].sheet, tables[0].plan, options)


def _refuse_other_archives(file: BinaryIO, source: str) -> None:
    if not is_zip(file):
        return
    with zipfile.ZipFile(file) as archive:
        names = [name.lower() for name in archive.namelist()]
    if not any(name.endswith(("workbook.xml", "workbook.bin", "content.xml")) for name in names):
        raise InputError(f"{source} is a zip archive, not a spreadsheet. Unpack it, or export the table as CSV.")


def _wanted_sheets(file: BinaryIO, source: str, sheet: Sheet) -> Iterator[_Sheet]:
    """Yield the chosen sheet or all visible ones, each after its extent has been checked."""
    extents = checked_extents(scan_at_opening(file), source)
    file.seek(0)
    with CalamineWorkbook.from_filelike(file) as book:
        names = _visible_sheets(book) if sheet is None else [_sheet_name(book.sheet_names, sheet, source)]
        scan = xlsx_scanner(file)
        for name in names:
            # An xlsx file is not loaded at its opening, so only the sheets that are wanted need be scanned.
            extents |= checked_extents(scan(name), source)
            yield _loaded(book, extents.get(name, SheetExtent(name)))


def _visible_sheets(book: CalamineWorkbook) -> list[str]:
    return [
        each.name
        for each in book.sheets_metadata
        if each.typ == SheetTypeEnum.WorkSheet and each.visible == SheetVisibleEnum.Visible
    ]


def _sheet_name(names: list[str], sheet: str | int, source: str) -> str:
    """Return the name of the sheet that has this name, or else this position."""
    if isinstance(sheet, str) and sheet in names:
        return sheet
    for position, name in enumerate(names, 1):
        if str(position) == str(sheet):
            return name
    raise InputError(f"{source} has no sheet {sheet!r}. {suggest(sheet, names)}")


def _loaded(book: CalamineWorkbook, extent: SheetExtent) -> _Sheet:
    """Return the sheet whose extent this is."""
    sheet = book.get_sheet_by_name(extent.sheet, load_merged_cells=False)
    if sheet.start is None:
        return _Sheet(extent.sheet, {})
    _, first_column = sheet.start
    rows: Iterator[Sequence[object]] = sheet.iter_rows(preserve_errors=True, empty_as_none=False)
    contents = {line: list(row) for line, row in enumerate(rows, 1) if row.count("") < len(row)}
    _mark_placeholders(contents, extent, first_column)
    # A hidden header still names the columns.
    first_line = next((line for line, row in contents.items() if any(map(_is_reading, row))), 0)
    hidden = [line for line in contents if line >= first_line and extent.is_hidden(line - 1)]
    if sheet.width > _WIDEST_GAP:
        contents = _without_wide_gaps(contents)
    return _Sheet(extent.sheet, contents, hidden)


def _respelled(sheet: _Sheet, missing: Missing) -> _Sheet:
    """Return the sheet with NaN for each of the user's words for no reading."""
    if not missing.words:
        return sheet
    return replace(sheet, contents={line: missing.respelled_cells(row) for line, row in sheet.contents.items()})


def _mark_placeholders(contents: _Contents, extent: SheetExtent, first_column: int) -> None:
    """Make the formulas bad cells if all hold 0 or nothing, which is what programs save that cannot calculate."""
    places = []
    for cell in extent.formulas:
        row = contents.get(cell.row + 1, [])
        index = cell.column - first_column
        if 0 <= index < len(row):
            places.append((row, index))
    if all(row[index] in (0, "") for row, index in places):
        for row, index in places:
            row[index] = _UNCALCULATED


def _without_wide_gaps(contents: _Contents) -> _Contents:
    """Return a sheet's contents with each long run of empty columns cut to `_WIDEST_GAP`."""
    is_kept = []
    run = 0
    for column in zip(*contents.values(), strict=True):
        run = run + 1 if column.count("") == len(column) else 0
        is_kept.append(run <= _WIDEST_GAP)
    return {line: list(compress(row, is_kept)) for line, row in contents.items()}


def _planned(sheets: Sequence[_Sheet], source: str) -> Iterator[_PlannedSheet]:
    for sheet in sheets:
        plan = plan_for(sheet.rows(), Origin(f"{source} [{sheet.name}]", "row"))
        if plan is not None:
            yield _PlannedSheet(sheet, plan)


def _table(sheet: _Sheet, plan: Plan, options: CellOptions) -> Table:
    """Return a sheet's table. Its numbers are taken as they are stored, and only its text is parsed."""
    layout = plan.layout
    body = plan.body()
    if sheet.hidden:
        count = "1 hidden row was" if len(sheet.hidden) == 1 else f"{len(sheet.hidden):,} hidden rows were"
        body.notes.append(f"{count} left out, as in the sheet's own charts: {listed(sheet.hidden)}.")
    rows = (row for row in sheet.rows() if row.line >= layout.first_line)
    lines = [row.line for row in body.data_rows(rows)]
    data = [_numbers_and_texts(sheet.contents[line][: layout.width]) for line in lines]
    sample = (cell for row in data[:SAMPLE_ROWS] for cell in row if isinstance(cell, str))
    mark = decimal_mark_among(sample, options.decimal)
    fields = fields_of(layout.columns, partial(_cells_of, data), mark, options.dayfirst)
    return plan.table(body, fields, np.array(lines))


def _numbers_and_texts(cells: Sequence[object]) -> list[object]:
    return [cell if _is_number(cell) else _text(cell) for cell in cells]


def _cells_of(rows: Sequence[Sequence[object]], index: int) -> Cells:
    column = [row[index] for row in rows]
    texts = [cell if isinstance(cell, str) else None for cell in column]
    numbers = [math.nan if isinstance(cell, str) else cell for cell in column]
    return Cells(pa.chunked_array([texts], pa.string()), np.array(numbers, dtype=np.float64))


def _is_reading(cell: object) -> bool:
    return _is_number(cell) or bool(is_value(_text(cell)))


def _is_number(cell: object) -> bool:
    if isinstance(cell, float):
        return math.isfinite(cell)
    return isinstance(cell, int) and not isinstance(cell, bool)


def _text(cell: object) -> str:
    """Return a cell as a text file would have it."""
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, dt.timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        hours, minutes = divmod(minutes, 60)
        return f"{hours:.0f}:{minutes:02.0f}:{seconds:09.6f}".rstrip("0").rstrip(".")
    return str(cell).strip()
