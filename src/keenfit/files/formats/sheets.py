"""Spreadsheets: xlsx, xls and ods."""

from __future__ import annotations

import datetime as dt
import math
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import BinaryIO
from xml.etree.ElementTree import ParseError
from xml.parsers.expat import ExpatError

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from keenfit.errors import InputError, listed, suggest
from keenfit.files.formats.extents import SheetExtent, checked_extents, scan_at_opening, xlsx_scanner
from keenfit.files.layout.assembly import Plan
from keenfit.files.layout.cells import is_value
from keenfit.files.layout.columns import TextColumn, decimal_mark, fields_of
from keenfit.files.layout.rows import Row
from keenfit.files.layout.start import head_of
from keenfit.files.missing import Missing
from keenfit.files.options import CellOptions
from keenfit.files.table import Table

_WIDEST_GAP = 50  # empty columns in a run that count in positions; a stray cell may lie thousands away
_UNCALCULATED = "#UNCALCULATED!"
_DAMAGE = (
    *(CalamineError, zipfile.BadZipFile, zlib.error, ParseError, ExpatError, struct.error),
    *(LookupError, ValueError, EOFError, RuntimeError),
)


@dataclass(frozen=True)
class _Sheet:
    """`cells` has the rows that hold anything, by their numbers, and `hidden` those of them that are left out."""

    name: str
    cells: dict[int, list[object]]
    hidden: Sequence[int] = ()

    def rows(self) -> Iterator[Row]:
        """Yield the visible rows. Each is as high as itself and the hidden ones under it, so that those are no gap."""
        hidden = set(self.hidden)
        last: Row | None = None
        for line, row in self.cells.items():
            if line in hidden:
                last = last and last._replace(height=last.height + 1)
                continue
            texts = [_text(cell) for cell in row]
            if any(texts):
                if last:
                    yield last
                last = Row(line, texts)
        if last:
            yield last


def read_workbook(file: BinaryIO, source: str, sheet: str | int | None, options: CellOptions) -> Table:
    """The table on the chosen sheet, or on the only one that has data."""
    try:
        _refuse_other_archives(file, source)
        extents = {each.sheet: each for each in checked_extents(scan_at_opening(file), source)}
        file.seek(0)
        with CalamineWorkbook.from_filelike(file) as book:
            names = _visible_sheets(book) if sheet is None else [_sheet_name(book.sheet_names, sheet, source)]
            scan = xlsx_scanner(file)
            sheets = []
            for name in names:
                # An xlsx file is not loaded at its opening, so only the sheets that are wanted need be scanned.
                extents |= {each.sheet: each for each in checked_extents(scan(name), source)}
                sheets.append(_respelled(_loaded(book, extents.get(name, SheetExtent(name))), options.missing))
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(
            f"{source} cannot be read as a spreadsheet, and may be damaged or cut short: {error}"
        ) from error

    with_data = [(each, plan) for each in sheets if (plan := Plan.of(head_of(each.rows()), "row"))]
    # A date or a number on a sheet of notes does not make it a table.
    tables = [(each, plan) for each, plan in with_data if _is_table(plan)] or with_data
    if not tables:
        where = "" if sheet is None else f" on sheet {names[0]!r}"
        but = ", except hidden ones" if any(each.hidden for each in sheets) else ""
        raise InputError(f"{source} has no rows of numbers{where}{but}.")
    if len(tables) > 1:
        raise InputError(
            f"{source} has data on several sheets: {', '.join(repr(each.name) for each, _ in tables)}. "
            "Choose one with sheet= (--sheet)."
        )
    chosen, plan = tables[0]
    return _table(chosen, plan, f"{source} [{chosen.name}]", options)


def _refuse_other_archives(file: BinaryIO, source: str) -> None:
    if file.read(2) != b"PK":
        return
    with zipfile.ZipFile(file) as archive:
        names = [name.lower() for name in archive.namelist()]
    if not any(name.endswith(("workbook.xml", "workbook.bin", "content.xml")) for name in names):
        raise InputError(f"{source} is a zip archive, not a spreadsheet. Unpack it, or export the table as CSV.")


def _visible_sheets(book: CalamineWorkbook) -> list[str]:
    return [
        each.name
        for each in book.sheets_metadata
        if each.typ == SheetTypeEnum.WorkSheet and each.visible == SheetVisibleEnum.Visible
    ]


def _sheet_name(names: list[str], sheet: str | int, source: str) -> str:
    by_position = {str(position): name for position, name in enumerate(names, 1)}
    name = sheet if isinstance(sheet, str) and sheet in names else by_position.get(str(sheet))
    if name is None:
        raise InputError(f"{source} has no sheet {sheet!r}. {suggest(sheet, names)}")
    return name


def _loaded(book: CalamineWorkbook, extent: SheetExtent) -> _Sheet:
    """Return the sheet whose extent this is."""
    name = extent.sheet
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    if sheet.start is None:
        return _Sheet(name, {})
    rows: Iterator[Sequence[object]] = sheet.iter_rows(preserve_errors=True, empty_as_none=False)
    cells = {line: list(row) for line, row in enumerate(rows, 1) if row.count("") < len(row)}
    formulas = [(cells.get(row + 1, []), column - sheet.start[1]) for row, column in extent.formulas]
    _mark_placeholders([(row, index) for row, index in formulas if 0 <= index < len(row)])
    # A hidden header still names the columns.
    first_line = next((line for line, row in cells.items() if any(map(_is_reading, row))), 0)
    hidden = [line for line in cells if line >= first_line and extent.is_hidden(line - 1)]
    return _Sheet(name, _without_wide_gaps(cells) if sheet.width > _WIDEST_GAP else cells, hidden)


def _respelled(sheet: _Sheet, missing: Missing) -> _Sheet:
    """Return the sheet with NaN for each of the user's words for no reading."""
    if not missing.words:
        return sheet
    return replace(sheet, cells={line: missing.respelled_cells(row) for line, row in sheet.cells.items()})


def _mark_placeholders(formulas: Sequence[tuple[list[object], int]]) -> None:
    """Programs that cannot calculate save 0, or nothing, for every formula."""
    if all(row[index] in (0, "") for row, index in formulas):
        for row, index in formulas:
            row[index] = _UNCALCULATED


def _without_wide_gaps(cells: dict[int, list[object]]) -> dict[int, list[object]]:
    kept, run = [], 0
    for column in zip(*cells.values(), strict=True):
        run = run + 1 if column.count("") == len(column) else 0
        kept.append(run <= _WIDEST_GAP)
    return {line: list(compress(row, kept)) for line, row in cells.items()}


def _is_table(plan: Plan) -> bool:
    layout = plan.layout
    typical = [row for row in plan.head if layout.shape.is_typical(row)]
    labelled = len(layout.shape.value_columns) == 1 and sum(map(bool, layout.example.cells)) > 1
    return len(typical) > (4 if labelled else 1)


def _table(sheet: _Sheet, plan: Plan, source: str, options: CellOptions) -> Table:
    body = plan.body(source, "row")
    if sheet.hidden:
        count = "1 hidden row was" if len(sheet.hidden) == 1 else f"{len(sheet.hidden):,} hidden rows were"
        body.notes.append(f"{count} left out, as in the sheet's own charts: {listed(sheet.hidden)}.")
    lines = [row.line for row in body.data_rows(row for row in sheet.rows() if row.line >= plan.layout.first_line)]
    data = [sheet.cells[line] for line in lines]
    columns = []
    for index, heading in enumerate(plan.layout.columns):
        column = [row[index] for row in data]
        numbers = np.array([cell if _is_number(cell) else math.nan for cell in column], dtype=np.float64)
        texts = pa.chunked_array([[None if _is_number(cell) else _text(cell) for cell in column]], pa.string())
        columns.append(TextColumn(heading, texts, numbers))
    fields = fields_of(columns, decimal_mark(columns, options.decimal), options.dayfirst)
    return plan.table(body, fields, np.array(lines))


def _is_reading(cell: object) -> bool:
    return _is_number(cell) or bool(is_value(_text(cell)))


def _is_number(cell: object) -> bool:
    return isinstance(cell, int | float) and not isinstance(cell, bool) and math.isfinite(cell)


def _text(cell: object) -> str:
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, dt.timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}".rstrip("0").rstrip(".")
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()
