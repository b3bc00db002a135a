"""Each kind of workbook is scanned here for the extents of its sheets, without loading their cells."""

from __future__ import annotations

import functools
import io
import posixpath
import string
import struct
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, BinaryIO, NamedTuple
from xml.etree import ElementTree
from xml.parsers import expat

import olefile

from keenfit.files.formats.extents import Cell, SheetExtent, column_index

_TRUE = ("1", "true")  # in XML

# The kinds of records in [MS-XLS].
_XLS_BEGIN = 0x809
_XLS_END = 0xA
_XLS_SHEET = 0x85
_XLS_ROW = 0x208
_XLS_SEVERAL_NUMBERS = 0xBD
_XLS_CELLS = {0x6, 0xD6, 0xFD, 0x203, 0x204, 0x205, 0x27E, _XLS_SEVERAL_NUMBERS}
_XLS_FIRST_WITH_UNICODE = 0x600  # the version of Excel 97
_XLS_STREAMS = ("Workbook", "Book")  # the second is that of Excel 5
_XLS_KIND_AND_SIZE = struct.Struct("<2H")  # open each record
_MOST_PASSES = 4  # over a compound file, of which one is enough for a sound one

# The kinds of records in [MS-XLSB].
_XLSB_ROW = 0
_XLSB_CELLS = range(2, 12)
_XLSB_SHEET = 156


class _Record(NamedTuple):
    """A record of a binary workbook."""

    kind: int
    body: bytes

    def integer(self, offset: int, size: int) -> int:
        return int.from_bytes(self.body[offset : offset + size], "little")


def is_zip(file: BinaryIO) -> bool:
    """Return whether a workbook is a zip archive, as all are but xls."""
    file.seek(0)
    return file.read(2) == b"PK"


def scan_at_opening(file: BinaryIO) -> Iterator[SheetExtent]:
    """Yield the extent of every sheet, except in an xlsx file, whose sheets are loaded and scanned one by one."""
    if not is_zip(file):
        yield from _xls_extents(_xls_stream(file))
        return
    with zipfile.ZipFile(file) as archive:
        sheets = _xlsb_sheets(archive)
        for name in archive.namelist():
            if name == "content.xml":
                with archive.open(name) as part:
                    yield from _OdsScan().extents_in(part)
            elif posixpath.dirname(name) == "xl/worksheets" and name.endswith(".bin"):
                with archive.open(name) as part:
                    yield _xlsb_extent(part, sheets.get(posixpath.basename(name), name))


def xlsx_scanner(file: BinaryIO) -> Callable[[str], Iterator[SheetExtent]]:
    """Return a function that scans one sheet of an xlsx file by its name, and finds nothing in any other kind."""
    if is_zip(file):
        archive = zipfile.ZipFile(file)
        # Programs differ in the case of these names, and in their slashes.
        parts = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
        for path in parts:
            if posixpath.basename(path) == "workbook.xml":
                return _XlsxBook(archive, parts, path).scan
    return lambda sheet: iter(())


class _XlsxBook:
    """The directory of an xlsx file. `parts` has the names in the archive, by their plain spelling."""

    def __init__(self, archive: zipfile.ZipFile, parts: dict[str, str], main: str) -> None:
        self._archive = archive
        self._parts = parts
        self._folder = posixpath.dirname(main)
        book = ElementTree.fromstring(archive.read(parts[main]))
        self._sheets = {each.get("name"): each for each in book.iterfind(".//{*}sheet")}
        self._targets = _link_targets(archive, parts[posixpath.join(self._folder, "_rels/workbook.xml.rels")])
        self._is_uncalculated = any(each.get("fullCalcOnLoad") in _TRUE for each in book.iterfind("{*}calcPr"))

    def scan(self, sheet: str) -> Iterator[SheetExtent]:
        attributes = {_local_name(key): value for key, value in self._sheets[sheet].items()}
        target = self._targets[attributes["id"]].lower()
        path = posixpath.normpath(posixpath.join(self._folder, target)).lstrip("/")
        with self._archive.open(self._parts.get(path) or self._parts[target]) as part:
            extent = _XlsxScan(sheet).extent_of(part)
        if not self._is_uncalculated:
            extent.formulas.clear()
        yield extent


class _XlsxScan:
    """A pass through one sheet of an xlsx file. A row or a cell that does not say where it is follows the last."""

    def __init__(self, sheet: str) -> None:
        self._extent = SheetExtent(sheet)
        self._row = -1
        self._column = -1
        self._column_index = functools.cache(column_index)

    def extent_of(self, part: IO[bytes]) -> SheetExtent:
        _scan_xml(part, self._start)
        return self._extent

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        tag = _local_name(tag)
        if tag == "c":
            self._move_to_cell(attributes.get("r"))
        elif tag in ("v", "is"):  # a value, or a text
            self._extent.add(self._row, self._column)
        elif tag == "f":
            self._extent.formulas.append(Cell(self._row, self._column))
        elif tag == "row":
            self._row = int(attributes["r"]) - 1 if "r" in attributes else self._row + 1
            self._column = -1
            if attributes.get("hidden") in _TRUE or float(attributes.get("ht", 1)) == 0:
                self._extent.hide(self._row)

    def _move_to_cell(self, name: str | None) -> None:
        if not name:
            self._column += 1
            return
        letters = name.rstrip(string.digits)
        self._row = int(name[len(letters) :]) - 1
        self._column = self._column_index(letters)


class _OdsScan:
    """A pass through all sheets of an ods file, in which one element may stand for many rows or cells."""

    def __init__(self) -> None:
        self._extents: list[SheetExtent] = []
        self._row = 0
        self._height = 0
        self._column = 0
        self._are_collapsed: list[bool] = []  # for each group of rows that is open

    def extents_in(self, part: IO[bytes]) -> list[SheetExtent]:
        _scan_xml(part, self._start, self._end)
        return self._extents

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "table:table":
            # The empty cells to the left of a row are stored too.
            self._extents.append(SheetExtent(attributes.get("table:name", ""), first_column=0))
            self._row = 0
            self._height = 0
        elif tag == "table:table-row":
            self._row += self._height
            self._height = int(attributes.get("table:number-rows-repeated", 1))
            self._column = 0
            if any(self._are_collapsed) or attributes.get("table:visibility") in ("collapse", "filter"):
                self._extents[-1].hide(self._row, self._height)
        elif tag == "table:table-row-group":
            self._are_collapsed.append(attributes.get("table:display") == "false")
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            width = int(attributes.get("table:number-columns-repeated", 1))
            if any(key.endswith(("value", "value-type", "formula")) for key in attributes):
                self._extents[-1].add(self._row, self._column, self._height, width)
            self._column += width

    def _end(self, tag: str) -> None:
        if tag == "table:table-row-group":
            self._are_collapsed.pop()


def _scan_xml(
    part: IO[bytes], start: Callable[[str, dict[str, str]], None], end: Callable[[str], None] | None = None
) -> None:
    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    parser.EndElementHandler = end
    parser.ParseFile(part)


def _local_name(name: str) -> str:
    """Return the name of an element or attribute without its namespace."""
    return name.rpartition(":")[2].rpartition("}")[2]


def _link_targets(archive: zipfile.ZipFile, part: str) -> dict[str | None, str]:
    """Return the paths in a workbook's list of relationships, by their identifiers."""
    return {link.get("Id"): link.get("Target", "") for link in ElementTree.fromstring(archive.read(part))}


def _xls_stream(file: BinaryIO) -> bytes:
    """Return the records of an xls file, which are one stream in a compound file, or nothing if it lacks that."""
    file.seek(0)
    with olefile.OleFileIO(_Metered(file.read())) as container:
        for name in _XLS_STREAMS:
            if container.exists(name):
                return bytes(container.openstream(name).read())
    return b""


class _Metered(io.BytesIO):
    """A compound file that can be read only a few times over.

    olefile follows a chain of sectors for as long as the file says, which in a damaged one may be a loop of gigabytes.
    """

    def __init__(self, contents: bytes) -> None:
        super().__init__(contents)
        self._allowed = _MOST_PASSES * len(contents)

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        self._allowed -= len(data)
        if self._allowed < 0:
            raise ValueError("its sectors form a loop")
        return data


def _xls_extents(stream: bytes) -> list[SheetExtent]:
    """Return the extents of an xls file's sheets. In [MS-XLS] a cell's record begins with its row and its column."""
    sheets: dict[int, SheetExtent] = {}  # by the offsets at which they begin
    extent = SheetExtent("")
    has_unicode = True
    for offset, record in _xls_records(stream):
        if record.kind in _XLS_CELLS:
            # Such a record has six bytes for each number, and six for its place.
            width = len(record.body) // 6 - 1 if record.kind == _XLS_SEVERAL_NUMBERS else 1
            extent.add(record.integer(0, 2), record.integer(2, 2), width=width)
        elif record.kind == _XLS_ROW and record.integer(12, 1) & 0x20:  # fDyZero: its height is zero
            extent.hide(record.integer(0, 2))
        elif record.kind == _XLS_SHEET:
            sheets[record.integer(0, 4)] = SheetExtent(_xls_sheet_name(record, has_unicode))
        elif record.kind == _XLS_BEGIN:
            if offset == 0:
                has_unicode = record.integer(0, 2) >= _XLS_FIRST_WITH_UNICODE
            extent = sheets.get(offset, extent)
    return list(sheets.values())


def _xls_records(stream: bytes) -> Iterator[tuple[int, _Record]]:
    """Yield each record with its offset. Raise ValueError at damage that the library would pass over."""
    offset = 0
    depth = 0  # of the parts that have begun and not ended, since a chart lies inside its sheet
    while offset + _XLS_KIND_AND_SIZE.size <= len(stream):
        kind, size = _XLS_KIND_AND_SIZE.unpack_from(stream, offset)
        if depth and not kind and not size:
            raise ValueError("a block of it holds only zeros")
        if kind == _XLS_BEGIN:
            depth += 1
        elif kind == _XLS_END:
            depth = max(0, depth - 1)
        start = offset + _XLS_KIND_AND_SIZE.size
        yield offset, _Record(kind, stream[start : start + size])
        offset = start + size
    if depth:
        raise ValueError("its last sheet has no end")


def _xls_sheet_name(record: _Record, has_unicode: bool) -> str:
    """Return the name in a BoundSheet record of [MS-XLS]. Since Excel 97, a byte before it says how it is encoded."""
    if not has_unicode:
        return record.body[7:].decode("latin-1")
    return record.body[8:].decode("utf-16-le" if record.body[7] else "latin-1", "replace")


def _xlsb_sheets(archive: zipfile.ZipFile) -> dict[str, str]:
    """Return the names of a binary workbook's sheets, by the names of their files. Other workbooks have none."""
    links = "xl/_rels/workbook.bin.rels"
    if links not in archive.namelist():
        return {}
    targets = _link_targets(archive, links)
    sheets = {}
    with archive.open("xl/workbook.bin") as part:
        for record in _xlsb_records(part):
            if record.kind == _XLSB_SHEET:
                # In [MS-XLSB], two numbers are followed by the link and the name, each behind its length in characters.
                end = 12 + 2 * record.integer(8, 4)
                link = record.body[12:end].decode("utf-16-le")
                sheets[posixpath.basename(targets.get(link, ""))] = record.body[end + 4 :].decode("utf-16-le")
    return sheets


def _xlsb_extent(part: IO[bytes], sheet: str) -> SheetExtent:
    """Return a sheet's extent. In [MS-XLSB] a row's record begins with its index, and a cell's with its column."""
    extent = SheetExtent(sheet)
    row = 0
    for record in _xlsb_records(part):
        if record.kind == _XLSB_ROW:
            row = record.integer(0, 4)
            if record.integer(11, 1) & 0x10:  # fDyZero: its height is zero
                extent.hide(row)
        elif record.kind in _XLSB_CELLS:
            extent.add(row, record.integer(0, 4))
    return extent


def _xlsb_records(part: IO[bytes]) -> Iterator[_Record]:
    stream = io.BufferedReader(part)  # type: ignore[type-var]
    while stream.peek(1):
        kind = _xlsb_integer(stream)
        size = _xlsb_integer(stream)
        yield _Record(kind, stream.read(size))


def _xlsb_integer(stream: IO[bytes]) -> int:
    """Return the next integer of up to four bytes, each of which has seven of its bits and says if another follows."""
    value = 0
    for shift in (0, 7, 14, 21):
        [byte] = stream.read(1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value
