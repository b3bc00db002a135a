"""Stage 2 splits the lines of a text into rows of cells."""

from __future__ import annotations

import contextlib
import csv
import io
import re
from collections import deque
from collections.abc import Iterator
from itertools import islice

from keenfit.files.layout.cells import PLUS_MINUS, is_value, starts_comment
from keenfit.files.layout.rows import Row

SPACES = " "
"""The separator that is any run of spaces and tabs."""
TABS = "\t+"
"""The separator that is any run of tabs."""

_MOST_LINES_IN_A_CELL = 20  # a quote that stays open for longer is a stray one

# Between spaces, a quoted text, "1.5 +- 0.2" and "3:15 PM" are each one cell.
_CELL_BETWEEN_SPACES = re.compile(rf'"([^"]*)"(?!\S)|([^\s±]*\d{PLUS_MINUS}\S+|\S+:\d\d\s[AP]M\b|\S+)')
SIGNS_OF_SPACE_IN_A_CELL = ("+-", "+/-", "±", "M")
"""Only a text that has a quote or one of these can have a space within a cell that spaces separate."""

_is_empty_or_ruled = re.compile(r"[\s,;|\"]*|(?=[-=_*~+:|,;\s]*+$)(?=.*[-=_*~]{3})[\s\S]*|```\w*").fullmatch
_WORD_BEFORE_REMARK = re.compile(r"(?<![^\s,;|])([^\s,;|]+)[ \t]+#(?![A-Z/0]+[!?]|N/[ABD]|NV|##)")


def is_delimiter(separator: str) -> bool:
    """Return whether each separator ends a cell, so that a cell can be empty. A run of blanks only aligns columns."""
    return separator not in (SPACES, TABS)


def split_line(text: str, separator: str) -> list[str]:
    """Return the cells of one line, without quotes or surrounding space."""
    if separator == SPACES:
        if '"' in text or any(map(text.__contains__, SIGNS_OF_SPACE_IN_A_CELL)):
            return [in_quotes or bare for in_quotes, bare in _CELL_BETWEEN_SPACES.findall(text)]
        return text.split()
    if separator == TABS:
        return [cell for cell in split_line(text, "\t") if cell]
    cells = text.split(separator)
    # A quote without a partner is an ordinary character, so that it hides no cells.
    if '"' in text and not _has_lone_quote(text):
        with contextlib.suppress(csv.Error):  # a cell that is too long for the csv module keeps its quotes
            cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def rows_of(text: bytes, separator: str, offset: int = 0, first_line: int = 1) -> Iterator[Row]:
    """Yield the rows of UTF-8 text from an offset on, without empty rows and ruled lines."""
    stream = io.BytesIO(text)
    stream.seek(offset)
    ahead: deque[bytes] = deque()  # lines that were looked at for the end of a quote, and not taken
    number = first_line
    while True:
        raw = ahead.popleft() if ahead else stream.readline()
        if not raw:
            return
        line = _decoded(raw)
        is_comment = bool(starts_comment(line))
        height = 1
        cells_with_mark: tuple[str, ...] = ()
        if is_comment:
            cells_with_mark = _cells_with_mark(line, separator)
            line = line.lstrip().lstrip("#%!/").lstrip(" ")
        elif '"' in line and _has_lone_quote(line) and is_delimiter(separator):
            ahead.extend(islice(stream, _MOST_LINES_IN_A_CELL - len(ahead)))
            further = _further_lines_of_quote(line, map(_decoded, ahead), separator)
            line = " ".join([line, *(_decoded(ahead.popleft()) for _ in range(further))])
            height += further
        elif "#" in line:
            line = _without_remark(line)
        if not _is_empty_or_ruled(line):
            yield Row(number, split_line(line, separator), line, is_comment, height, cells_with_mark)
        number += height


def offset_of(text: bytes, line: int) -> int:
    """Return the index of the first byte of a line. Lines count from 1."""
    offset = 0
    for _ in range(line - 1):
        offset = text.index(b"\n", offset) + 1
    return offset


def _decoded(line: bytes) -> str:
    return line.decode().removesuffix("\n")


def _has_lone_quote(text: str) -> bool:
    return text.count('"') % 2 == 1


def _cells_with_mark(comment: str, separator: str) -> tuple[str, ...]:
    """Return all the cells of a comment that opens with a cell "#" or "%", and none of any other."""
    cells = split_line(comment, separator)
    # Nearly every comment opens with "# ", so between spaces that cannot be the unit of a count.
    marks = ("%",) if separator == SPACES else ("#", "%")
    return tuple(cells) if next(filter(None, cells), "") in marks else ()


def _further_lines_of_quote(text: str, following: Iterator[str], separator: str) -> int:
    """Return how many of the following lines belong to the cell that the last quote in `text` opens.

    A lone quote, such as a ditto mark, must not swallow the rows below.
    """
    before_quote = text.rpartition('"')[0]
    if before_quote and not before_quote.rstrip(" ").endswith(separator):
        return 0  # the quote stands within a cell, as for inches
    separators = max(1, text.count(separator))
    for count, line in enumerate(following, 1):
        is_data = line.count(separator) >= separators and is_value(line.partition(separator)[0].strip())
        if is_data:
            return 0
        if '"' in line:
            return count if _has_lone_quote(line) else 0
    return 0


def _without_remark(text: str) -> str:
    """Return a line without the remark that follows a value, unless that is inside quotes."""
    quotes = 0
    counted_to = 0
    for match in _WORD_BEFORE_REMARK.finditer(text):
        quotes += text.count('"', counted_to, match.start())
        counted_to = match.start()
        if is_value(match[1]) and quotes % 2 == 0:
            return text[: match.end(1)]
    return text
