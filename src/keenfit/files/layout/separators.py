"""Working out what separates the cells of a text file."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise

from keenfit.errors import InputError
from keenfit.files.layout.cells import is_value, quoted
from keenfit.files.layout.rows import Row, RowShape
from keenfit.files.layout.splitting import SPACES, TABS, rows_of, split_line
from keenfit.files.layout.start import head_of

_NAMES = {"tab": "\t", "\\t": "\t", "space": SPACES, "whitespace": SPACES, "comma": ",", "semicolon": ";"}
_SAMPLE_LINES = 200
_is_whole_pair = re.compile(r"\s*([-+]?\d{1,18})(?:,(\d+)(?:[eE][-+]?\d+)?)?\s*").fullmatch


def named_separator(choice: str) -> str:
    """The separator that the user's option stands for."""
    separator = _NAMES.get(choice.lower(), choice)
    if len(separator) != 1 or not separator.isascii() or separator.isalnum() or separator in '"\r\n\0':
        raise InputError(f'separator (--separator) is {choice!r}. Give one punctuation mark, "tab" or "space".')
    return separator


def find_separator(data: bytes, source: str, decimal: str | None) -> str:
    """The separator under which the first lines hold values."""
    head = head_of(rows_of(data, SPACES))
    lines = [row.text for row in head if not row.comment]
    sample = lines[:: 1 + len(lines) // _SAMPLE_LINES]
    scores = {separator: sum(_score(line, separator) for line in sample) for separator in ("\t", ";", "|", ",", SPACES)}
    if not any(scores.values()):
        return SPACES
    # Commas and spaces also occur inside cells, so a rarer mark that works about as well is the real one.
    separator = next(each for each, score in scores.items() if score >= 0.5 * max(scores.values()))
    if separator == "\t" and _spaces_stand_for_tabs(head):
        return SPACES
    if separator == "\t" and _tabs_only_align(head_of(rows_of(data, "\t"))):
        return TABS
    if separator == "," and _commas_are_decimal(head, source, decimal):
        return SPACES
    return separator


def _score(line: str, separator: str) -> float:
    cells = split_line(line, separator)
    if len(cells) < 2 and separator != SPACES:
        return 0
    filled = [cell for cell in cells[:100] if cell]
    values = 0
    for cell in filled:
        if is_value(cell) and not (separator == "," and cell.replace(" ", "", 1).isdigit() and " " in cell):
            values += 1
        elif separator != SPACES and _holds_several_values(cell):
            return 0
    return (values / len(filled)) ** 2 if values else 0


def _holds_several_values(cell: str) -> bool:
    parts = [part for part in re.split(r"[\s,;|]+", cell) if part]
    return bool(parts) and all(map(is_value, parts))


def _spaces_stand_for_tabs(head: Sequence[Row]) -> bool:
    """Whether the rows line up only if spaces separate too, as in a table aligned by hand."""
    rows = [row for row in head if not row.comment and len(row.cells) > 1 and all(map(is_value, row.cells))]
    return len({len(row.cells) for row in rows}) == 1 < len({len(split_line(row.text, TABS)) for row in rows})


def _tabs_only_align(head: Sequence[Row]) -> bool:
    """Whether a run of tabs is one separator, rather than the mark of empty cells."""
    rows = [row for row in head if not row.comment]
    shape = RowShape.of([row._replace(cells=[cell for cell in row.cells if cell]) for row in rows])
    start = next((i for i, row in enumerate(rows) if is_value(row.lead) and sum(map(bool, row.cells)) > 1), None)
    if shape is None or start is None:
        return False
    data = [row for row in rows[start:] if any(map(is_value, row.cells))]
    widths = {len(row.cells) for row in data}
    reach = max(len(row.text.rstrip().split("\t")) for row in data)
    header = [row for row in head if row.line < rows[start].line][-1:]
    names = header[0].text.rstrip().split("\t") if header else []
    if len(names) >= reach and all(name.strip() for name in names[1:]):
        return False
    if len(widths) == 1 and len({sum(map(bool, row.cells)) for row in data}) > 1:
        return not all(name.strip() for name in names[1:]) and sum(map(bool, names)) == shape.width
    return any("" in row.text.rstrip().split("\t") for row in [*header, *data])


def _commas_are_decimal(head: Sequence[Row], source: str, decimal: str | None) -> bool:
    """Whether lines like "12,5" are one number each rather than two."""
    start = next((i for i, row in enumerate(head) if not row.comment and _is_whole_pair(row.text)), None)
    if start is None:
        return False
    rows = [row for row in head[start:] if not row.comment and any(map(is_value, row.text.split(",")))]
    pairs = [match for row in rows if (match := _is_whole_pair(row.text))]
    if len(pairs) < len(rows) or not any(pair[2] for pair in pairs):
        return False
    if decimal:
        return decimal == ","
    header = head[start - 1].text if start else ""
    two_names = "," in header or (len(header.split()) == 2 and head[start - 1].comment)
    one_name = bool(header) and not two_names and not head[start - 1].comment
    padded = any(len(pair[2] or "") > 1 and pair[2].startswith("0") for pair in pairs)
    steps = [int(after[1]) - int(before[1]) for before, after in pairwise(pairs)]
    ordered = all(pair[2] for pair in pairs) and (all(step > 0 for step in steps) or all(step < 0 for step in steps))
    if not padded and (two_names or (ordered and not one_name)):
        return False
    if not two_names and (padded or (one_name and not ordered)):
        return True
    row = next(row for row in rows if "," in row.text)
    raise InputError(
        f"{source}, line {row.line}: {quoted(row.text.strip())} may be two columns, or one number with a decimal "
        'comma. Give separator="," (--separator ,) for two, or decimal="," (--decimal ,) for one.'
    )
