"""How far a workbook's cells reach, and which rows are hidden, found without loading it.

The library that loads a sheet fills the whole rectangle around its cells, so one stray cell can cost gigabytes.
Nor does it tell which rows are hidden.
"""

from __future__ import annotations

import io
import posixpath
import struct
import zipfile
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO, BinaryIO
from xml.etree import ElementTree
from xml.parsers import expat

from keenfit.errors import InputError
from keenfit.files.formats.compound import stream_of

MAX_CELLS = 20_000_000
MAX_SPARSE_CELLS = 2_000_000
"""The most cells that sheets may span if fewer than one in `SPARSENESS` holds anything."""
SPARSENESS = 20

_XLS_BEGIN, _XLS_SHEET, _XLS_NUMBERS = 0x809, 0x85, 0xBD
_XLS_END = 0xA
_XLS_ROW = 0x208
_XLS_FIRST_WITH_UNICODE = 0x600  # the version of Excel 97
_XLS_CELLS = {0x6, 0xD6, 0xFD, 0x203, 0x204, 0x205, 0x27E, _XLS_NUMBERS}
_XLSB_ROW, _XLSB_CELLS, _XLSB_SHEET = 0, range(2, 12), 156
# The byte and the bit of a row's record that say that its height is zero.
_XLS_HIDDEN = 12, 0x20
_XLSB_HIDDEN = 11, 0x10
_TRUE = ("1", "true")


@dataclass
class SheetExtent:
    """The cells of one sheet that hold anything. Rows and columns count from 0.

    `formulas` has those with a formula, if the file says that they have yet to be calculated.
    `hidden` has the rows that are hidden by hand, by a filter or in a collapsed group, in order.
    """

    sheet: str
    filled: int = 0
    highest: int = 1 << 62
    leftmost: int = 1 << 62
    lowest_cell: tuple[int, int] = (-1, -1)
    rightmost_cell: tuple[int, int] = (-1, -1)
    formulas: list[tuple[int, int]] = field(default_factory=list)
    hidden: list[range] = field(default_factory=list)

    def add(self, row: int, column: int, height: int = 1, width: int = 1) -> None:
        """Count a block of filled cells."""
        self.filled += height * width
        self.highest, self.leftmost = min(self.highest, row), min(self.leftmost, column)
        corner = row + height - 1, column + width - 1
        if corner[0] >= self.lowest_cell[0]:
            self.lowest_cell = corner
        if corner[1] >= self.rightmost_cell[1]:
            self.rightmost_cell = corner
        if self.filled > MAX_CELLS:
            raise _TooManyCellsError(self)

    def is_hidden(self, row: int) -> bool:
        """Return whether the row with this index is hidden."""
        before = bisect_right(self.hidden, row, key=lambda rows: rows.start)
        return before > 0 and row in self.hidden[before - 1]

    @property
    def spanned(self) -> int:
        """The number of cells in the rectangle around the filled ones."""
        height, width = self.lowest_cell[0] - self.highest + 1, self.rightmost_cell[1] - self.leftmost + 1
        return height * width if self.filled else 0


class _TooManyCellsError(Exception):
    """Ends the scan of a sheet whose extent, its argument, is over the limit already."""


def checked_extents(scan: Iterable[SheetExtent], source: str) -> list[SheetExtent]:
    """The extents of sheets that are to be loaded together, unless that would cost too much."""
    try:
        extents = list(scan)
    except _TooManyCellsError as error:
        extents = list(error.args)
    if not extents:
        return []
    for extent in extents:
        extent.hidden.sort(key=lambda rows: rows.start)
    largest = max(extents, key=lambda each: each.spanned)
    spanned, filled = sum(each.spanned for each in extents), sum(each.filled for each in extents)
    if spanned > max(MAX_SPARSE_CELLS, SPARSENESS * filled):
        emptiest = max(extents, key=lambda each: each.spanned - SPARSENESS * each.filled)
        corners = " and ".join(dict.fromkeys(map(_cell_name, (emptiest.lowest_cell, emptiest.rightmost_cell))))
        raise InputError(
            f"Sheet {emptiest.sheet!r} of {source} has only {emptiest.filled:,} filled cells but reaches {corners}. "
            f"The limit for sheets that are mostly empty is {MAX_SPARSE_CELLS:,} cells. "
            "Delete the stray cells far from the table."
        )
    if largest.spanned > MAX_CELLS:
        raise InputError(
            f"Sheet {largest.sheet!r} of {source} spans over {MAX_CELLS:,} cells, which is the limit. Save it as CSV."
        )
    return extents


def scan_at_opening(file: BinaryIO) -> Iterator[SheetExtent]:
    """Every sheet, except in an xlsx file, whose sheets are loaded and scanned one by one."""
    file.seek(0)
    if file.read(2) != b"PK":
        file.seek(0)
        yield from _xls_extents(stream_of(file.read(), ("Workbook", "Book")))
        return
    with zipfile.ZipFile(file) as archive:
        sheets = _xlsb_sheets(archive)
        for name in archive.namelist():
            if name == "content.xml":
                with archive.open(name) as part:
                    yield from _ods_extents(part)
            elif posixpath.dirname(name) == "xl/worksheets" and name.endswith(".bin"):
                with archive.open(name) as part:
                    yield _xlsb_extent(part, sheets.get(posixpath.basename(name), name))


def xlsx_scanner(file: BinaryIO) -> Callable[[str], Iterator[SheetExtent]]:
    """Return a function that scans one sheet of an xlsx file by its name, and finds nothing in any other kind."""
    file.seek(0)
    archive = zipfile.ZipFile(file) if file.read(2) == b"PK" else None
    parts = {name.lower().replace("\\", "/"): name for name in archive.namelist()} if archive else {}
    main = next((name for name in parts if posixpath.basename(name) == "workbook.xml"), None)
    if archive is None or main is None:
        return lambda sheet: iter(())
    folder = posixpath.dirname(main)
    book = ElementTree.fromstring(archive.read(parts[main]))
    links = ElementTree.fromstring(archive.read(parts[posixpath.join(folder, "_rels/workbook.xml.rels")]))
    entries = {each.get("name"): each for each in book.iterfind(".//{*}sheet")}
    targets = {each.get("Id"): each.get("Target", "").lower() for each in links}
    is_uncalculated = any(each.get("fullCalcOnLoad") in _TRUE for each in book.iterfind("{*}calcPr"))

    def scan(sheet: str) -> Iterator[SheetExtent]:
        target = targets[{_local(key): value for key, value in entries[sheet].items()}["id"]]
        path = posixpath.normpath(posixpath.join(folder, target)).lstrip("/")
        with archive.open(parts.get(path) or parts[target]) as part:
            extent, formulas = _xlsx_extent(part, sheet)
        if is_uncalculated:
            extent.formulas = formulas
        yield extent

    return scan


def _xlsx_extent(part: IO[bytes], sheet: str) -> tuple[SheetExtent, list[tuple[int, int]]]:
    """Also the cells with formulas."""
    extent, formulas, row, column = SheetExtent(sheet), [], -1, -1
    columns: dict[str, int] = {}

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal row, column
        tag = _local(tag)
        if tag == "c" and (name := attributes.get("r")):
            letters = name.rstrip("0123456789")
            if letters not in columns:
                columns[letters] = _column_index(letters)
            row, column = int(name[len(letters) :]) - 1, columns[letters]
        elif tag == "c":
            column += 1
        elif tag in ("v", "is"):
            extent.add(row, column)
        elif tag == "row":
            row, column = int(attributes.get("r", row + 2)) - 1, -1
            if attributes.get("hidden") in _TRUE or float(attributes.get("ht", 1)) == 0:
                extent.hidden.append(range(row, row + 1))
        elif tag == "f":
            formulas.append((row, column))

    _scan_xml(part, start)
    return extent, formulas


def _ods_extents(part: IO[bytes]) -> list[SheetExtent]:
    extents: list[SheetExtent] = []
    row = column = height = 0
    are_collapsed: list[bool] = []  # for each group of rows that is open

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal row, column, height
        if tag == "table:table":
            # The empty cells to the left of a row are stored too.
            extents.append(SheetExtent(attributes.get("table:name", ""), leftmost=0))
            row = height = 0
        elif tag == "table:table-row":
            row, column, height = row + height, 0, int(attributes.get("table:number-rows-repeated", 1))
            if any(are_collapsed) or attributes.get("table:visibility") in ("collapse", "filter"):
                extents[-1].hidden.append(range(row, row + height))
        elif tag == "table:table-row-group":
            are_collapsed.append(attributes.get("table:display") == "false")
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            width = int(attributes.get("table:number-columns-repeated", 1))
            if any(key.endswith(("value", "value-type", "formula")) for key in attributes):
                extents[-1].add(row, column, height, width)
            column += width

    def end(tag: str) -> None:
        if tag == "table:table-row-group":
            are_collapsed.pop()

    _scan_xml(part, start, end)
    return extents


def _scan_xml(
    part: IO[bytes], start: Callable[[str, dict[str, str]], None], end: Callable[[str], None] | None = None
) -> None:
    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    parser.EndElementHandler = end
    while chunk := part.read(1 << 20):
        parser.Parse(chunk)


def _xls_extents(stream: bytes) -> list[SheetExtent]:
    """Return the extents of an xls file's sheets.

    In [MS-XLS] each record has a kind and a size, and a cell's begins with its row and column.
    """
    sheets: dict[int, SheetExtent] = {}
    extent = SheetExtent("")
    offset = 0
    unicode = True
    depth = 0  # of the parts that have begun and not ended, since a chart lies inside its sheet
    while offset + 4 <= len(stream):
        kind, size = struct.unpack_from("<2H", stream, offset)
        record = stream[offset + 4 : offset + 4 + size]
        row, column = struct.unpack("<2H", record[:4].ljust(4, b"\0"))
        if depth and not kind and not size:  # the library would pass over it, and the cells that were there
            raise ValueError("a block of it holds only zeros")
        if kind == _XLS_END:
            depth = max(0, depth - 1)
        elif kind == _XLS_ROW and _has_flag(record, _XLS_HIDDEN):
            extent.hidden.append(range(row, row + 1))
        elif kind == _XLS_BEGIN:
            depth += 1
            if offset == 0:
                version = int.from_bytes(record[:2], "little")
                unicode = version >= _XLS_FIRST_WITH_UNICODE
            extent = sheets.get(offset, extent)
        elif kind == _XLS_SHEET:
            name = record[7 + unicode :].decode("utf-16-le" if unicode and record[7] else "latin-1", "replace")
            sheets[int.from_bytes(record[:4], "little")] = SheetExtent(name)
        elif kind in _XLS_CELLS:
            extent.add(row, column, width=(size - 6) // 6 if kind == _XLS_NUMBERS else 1)
        offset += 4 + size
    if depth:
        raise ValueError("its last sheet has no end")
    return list(sheets.values())


def _has_flag(record: bytes, flag: tuple[int, int]) -> bool:
    place, bit = flag
    return len(record) > place and bool(record[place] & bit)


def _xlsb_sheets(archive: zipfile.ZipFile) -> dict[str, str]:
    """Return the names of a binary workbook's sheets, by the names of their files. Other workbooks have none."""
    if "xl/_rels/workbook.bin.rels" not in archive.namelist():
        return {}
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.bin.rels"))
    files = {each.get("Id"): posixpath.basename(each.get("Target", "")) for each in links}
    sheets = {}
    with archive.open("xl/workbook.bin") as part:
        for kind, record in _xlsb_records(part):
            if kind == _XLSB_SHEET:
                # After two numbers come the sheet's link and its name, each behind its length in characters.
                end = 12 + 2 * int.from_bytes(record[8:12], "little")
                link = record[12:end].decode("utf-16-le")
                sheets[files.get(link, "")] = record[end + 4 :].decode("utf-16-le")
    return sheets


def _xlsb_records(part: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    stream = io.BufferedReader(part)  # type: ignore[type-var]
    while stream.peek(1):
        kind = _varying_integer(stream)
        yield kind, stream.read(_varying_integer(stream))


def _xlsb_extent(part: IO[bytes], sheet: str) -> SheetExtent:
    """Return a sheet's extent. In [MS-XLSB] a row's record begins with its index, and a cell's with its column."""
    extent = SheetExtent(sheet)
    row = 0
    for kind, record in _xlsb_records(part):
        index = int.from_bytes(record[:4], "little")
        if kind == _XLSB_ROW:
            row = index
            if _has_flag(record, _XLSB_HIDDEN):
                extent.hidden.append(range(row, row + 1))
        elif kind in _XLSB_CELLS:
            extent.add(row, index)
    return extent


def _varying_integer(stream: IO[bytes]) -> int:
    value = 0
    for shift in (0, 7, 14, 21):
        [byte] = stream.read(1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value


def _local(name: str) -> str:
    return name.rpartition(":")[2].rpartition("}")[2]


def _column_index(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**place for place, letter in enumerate(reversed(letters[:8].upper()))) - 1


def _cell_name(cell: tuple[int, int]) -> str:
    letters, column = "", cell[1] + 1
    while column > 0:
        column, letter = divmod(column - 1, 26)
        letters = chr(65 + letter) + letters
    return f"{letters}{cell[0] + 1}"
