"""Lines of text to rows of cells."""

from __future__ import annotations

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

_QUOTED_LINES = 20
_WORD = re.compile(rf'"([^"]*)"(?!\S)|([^\s±]*\d{PLUS_MINUS}\S+|\S+:\d\d\s[AP]M\b|\S+)')
_needs_care = re.compile(r'["±M]|\+/?-').search
_is_decoration = re.compile(r"[\s,;|\"]*|(?=.*[-=_*~]{3})[-=_*~+:|,;\s]*|```\w*").fullmatch
_REMARK = re.compile(r"(?<![^\s,;|])([^\s,;|]+)[ \t]+#(?![A-Z/0]+[!?]|N/[ABD]|NV|##)")


def split_line(text: str, separator: str) -> list[str]:
    """The cells of one line, without quotes or surrounding space."""
    if separator == SPACES:
        return [quoted or bare for quoted, bare in _WORD.findall(text)] if _needs_care(text) else text.split()
    if separator == TABS:
        return [cell for cell in split_line(text, "\t") if cell]
    # A quote without a partner is an ordinary character, so that it hides no cells.
    if '"' in text and not text.count('"') % 2 and len(text) < csv.field_size_limit():
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    else:
        cells = text.split(separator)
    return [cell.strip() for cell in cells]


def rows_of(data: bytes, separator: str, offset: int = 0, first_line: int = 1) -> Iterator[Row]:
    """The rows of UTF-8 text from an offset on, without empty rows and ruled lines."""
    stream = io.BytesIO(data)
    stream.seek(offset)
    lines = enumerate((line.decode().removesuffix("\n") for line in stream), first_line)
    ahead: deque[tuple[int, str]] = deque()
    while entry := (ahead.popleft() if ahead else next(lines, None)):
        number, text = entry
        comment, height = bool(starts_comment(text)), 1
        with_mark: tuple[str, ...] = ()
        if comment:
            with_mark = _cells_with_mark(text, separator)
            text = text.lstrip().lstrip("#%!/").lstrip(" ")
        elif text.count('"') % 2 and separator not in (SPACES, TABS):
            ahead.extend(islice(lines, _QUOTED_LINES - len(ahead)))
            waiting = len(ahead)
            text = _with_rest_of_quote(text, ahead, separator)
            height += waiting - len(ahead)
        elif "#" in text:
            text = _without_remark(text)
        if not _is_decoration(text):
            yield Row(number, split_line(text, separator), text, comment, height, with_mark)


def _cells_with_mark(comment: str, separator: str) -> tuple[str, ...]:
    """Return all the cells of a comment that opens with a cell "#" or "%", and none of any other."""
    cells = split_line(comment, separator)
    # Nearly every comment opens with "# ", so there it cannot show which column has no unit.
    marks = ("%",) if separator == SPACES else ("#", "%")
    return tuple(cells) if next(filter(None, cells), "") in marks else ()


def _with_rest_of_quote(text: str, ahead: deque[tuple[int, str]], separator: str) -> str:
    """Join the lines of a quoted cell. A lone quote, such as a ditto mark, must not swallow the rows below."""
    if not text.rpartition('"')[0].rstrip(" ").endswith(separator) and text.rfind('"') > 0:
        return text
    for count, (_, line) in enumerate(ahead, 1):
        if line.count(separator) >= max(1, text.count(separator)) and is_value(line.partition(separator)[0].strip()):
            return text
        if '"' in line:
            return " ".join([text, *(ahead.popleft()[1] for _ in range(count))]) if line.count('"') % 2 else text
    return text


def _without_remark(text: str) -> str:
    """Return a line without the remark that follows a value, unless that is inside quotes."""
    quotes = counted = 0
    for match in _REMARK.finditer(text):
        quotes += text.count('"', counted, match.start())
        counted = match.start()
        if is_value(match[1]) and not quotes % 2:
            return text[: match.end(1)]
    return text
