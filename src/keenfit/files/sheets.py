"""Spreadsheets: xlsx, xls and ods."""

from __future__ import annotations

import datetime as dt
import math
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from keenfit.errors import InputError, suggest
from keenfit.files.body import Body
from keenfit.files.columns import TextColumn, decimal_mark, fields_of
from keenfit.files.layout import Layout, find_layout, head_of
from keenfit.files.rows import Row
from keenfit.files.table import Table

MAX_CELLS = 20_000_000

Cells = Sequence[Sequence[object]]


def read_workbook(
    file: BinaryIO, source: str, *, sheet: str | int | None, decimal: str | None, dayfirst: bool | None
) -> Table:
    """The table on the chosen sheet, or on the only one that has data."""
    try:
        with CalamineWorkbook.from_filelike(file) as book:
            names = _visible_sheets(book) if sheet is None else [_sheet_name(book.sheet_names, sheet, source)]
            sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    except CalamineError as error:
        raise InputError(f"{source} cannot be read as a spreadsheet: {error}") from error

    with_data = [(each, layout) for each in sheets if (layout := _layout_of(each, source))]
    # A date or a number on a sheet of notes does not make it a table.
    tables = [(each, layout) for each, layout in with_data if _is_table(each, layout)] or with_data
    if not tables:
        raise InputError(f"{source} has no rows of numbers" + ("." if sheet is None else f" on sheet {names[0]!r}."))
    if len(tables) > 1:
        raise InputError(
            f"{source} has data on several sheets: {', '.join(repr(each.name) for each, _ in tables)}. "
            "Choose one with sheet= (--sheet)."
        )
    chosen, layout = tables[0]
    return _table(chosen, layout, f"{source} [{chosen.name}]", decimal, dayfirst)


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


def _layout_of(sheet: CalamineSheet, source: str) -> Layout | None:
    if sheet.height * sheet.width > MAX_CELLS:
        raise InputError(
            f"Sheet {sheet.name!r} of {source} spans over {MAX_CELLS:,} cells, which is the limit. Save it as CSV."
        )
    return find_layout(head_of(_rows(sheet, _cells(sheet))), "row")


def _is_table(sheet: CalamineSheet, layout: Layout) -> bool:
    typical = [row for row in head_of(_rows(sheet, _cells(sheet))) if layout.shape.is_typical(row)]
    labelled = len(layout.shape.value_columns) == 1 and sum(map(bool, layout.example.cells)) > 1
    return len(typical) > (4 if labelled else 1)


def _table(sheet: CalamineSheet, layout: Layout, source: str, decimal: str | None, dayfirst: bool | None) -> Table:
    cells = _cells(sheet)
    body = Body(source, layout, "row")
    lines = [row.line for row in body.data_rows(row for row in _rows(sheet, cells) if row.line >= layout.first_line)]
    data = [cells[line - _first_line(sheet)] for line in lines]
    columns = []
    for index, heading in enumerate(layout.columns):
        column = [row[index] for row in data]
        numbers = np.array([cell if _is_number(cell) else math.nan for cell in column], dtype=np.float64)
        texts = pa.chunked_array([[None if _is_number(cell) else _text(cell) for cell in column]], pa.string())
        columns.append(TextColumn(heading, texts, numbers))
    fields = fields_of(columns, decimal_mark(columns, decimal), dayfirst)
    return Table(source, fields, lines, notes=layout.notes + body.notes)


def _cells(sheet: CalamineSheet) -> Cells:
    return sheet.to_python(preserve_errors=True, empty_as_none=False)


def _first_line(sheet: CalamineSheet) -> int:
    return sheet.start[0] + 1 if sheet.start else 1


def _rows(sheet: CalamineSheet, cells: Cells) -> Iterator[Row]:
    for line, row in enumerate(cells, _first_line(sheet)):
        texts = [_text(cell) for cell in row]
        if any(texts):
            yield Row(line, texts)


def _is_number(cell: object) -> bool:
    return isinstance(cell, int | float) and not isinstance(cell, bool) and math.isfinite(cell)


def _text(cell: object) -> str:
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, dt.timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}".rstrip("0").rstrip(".")
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()
