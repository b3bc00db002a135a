"""Stage 1 works out what separates the cells of a text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from keenfit.errors import InputError
from keenfit.files.layout.cells import is_value, quoted, split_at_any_separator
from keenfit.files.layout.rows import Row, head_of, shape_of, without_comments
from keenfit.files.layout.splitting import SPACES, TABS, rows_of, split_line

_NAMES = {"tab": "\t", "\\t": "\t", "space": SPACES, "whitespace": SPACES, "comma": ",", "semicolon": ";"}
# Commas and spaces also occur inside cells, so a rarer mark that works half as well is the real separator.
_RAREST_FIRST = ("\t", ";", "|", ",", SPACES)
_GOOD_ENOUGH = 0.5
# More of the head than this would take longer and change no choice.
_SCORED_LINES = 200
_SCORED_CELLS = 100

# "12" or "12,5": a whole number, and perhaps a comma with more digits.
_match_digits_around_comma = re.compile(r"\s*(?P<whole>[-+]?\d{1,18})(?:,(?P<rest>\d+)(?:[eE][-+]?\d+)?)?\s*").fullmatch


def named_separator(choice: str) -> str:
    """Return the separator that the user's option stands for."""
    separator = _NAMES.get(choice.lower(), choice)
    if len(separator) != 1 or not separator.isascii() or separator.isalnum() or separator in '"\r\n\0':
        raise InputError(f'separator (--separator) is {choice!r}. Give one punctuation mark, "tab" or "space".')
    return separator


def find_separator(text: bytes, source: str, decimal: str | None) -> str:
    """Return the separator under which the first lines hold values."""
    head = head_of(rows_of(text, SPACES))
    separator = _best_separator([row.text for row in without_comments(head)])
    if separator == "\t" and _spaces_stand_for_tabs(head):
        return SPACES
    if separator == "\t" and _tabs_only_align(head_of(rows_of(text, "\t"))):
        return TABS
    if separator == "," and _commas_are_decimal(head, source, decimal):
        return SPACES
    return separator


def _best_separator(lines: Sequence[str]) -> str:
    """Return the rarest separator that cuts these lines into values about as well as any."""
    sample = lines[:: 1 + len(lines) // _SCORED_LINES]
    scores = {separator: sum(_score(line, separator) for line in sample) for separator in _RAREST_FIRST}
    best = max(scores.values())
    if not best:
        return SPACES
    return next(separator for separator in _RAREST_FIRST if scores[separator] >= _GOOD_ENOUGH * best)


def _score(line: str, separator: str) -> float:
    """Return how well a separator cuts one line, from 0 to 1: the squared share of its cells that are values."""
    cells = split_line(line, separator)
    if len(cells) < 2 and separator != SPACES:
        return 0
    filled = [cell for cell in cells[:_SCORED_CELLS] if cell]
    values = 0
    for cell in filled:
        # Commas cut "1,5 200,5" to the cell "5 200", which only looks like a number with grouped thousands.
        straddles = separator == "," and " " in cell and cell.replace(" ", "", 1).isdigit()
        if is_value(cell) and not straddles:
            values += 1
        elif separator != SPACES and _holds_several_values(cell):
            return 0
    return (values / len(filled)) ** 2 if values else 0


def _holds_several_values(cell: str) -> bool:
    parts = [part for part in split_at_any_separator(cell) if part]
    return bool(parts) and all(map(is_value, parts))


def _spaces_stand_for_tabs(head: Sequence[Row]) -> bool:
    """Return whether the rows line up only if spaces separate too, as in a table aligned by hand."""
    rows = [row for row in without_comments(head) if len(row.cells) > 1 and row.is_all_values]
    widths_by_spaces = {len(row.cells) for row in rows}
    widths_by_tabs = {len(split_line(row.text, TABS)) for row in rows}
    return len(widths_by_spaces) == 1 and len(widths_by_tabs) > 1


def _tabs_only_align(head: Sequence[Row]) -> bool:
    """Return whether a run of tabs is one separator, and not the mark of empty cells. `head` is split at each tab."""
    rows = without_comments(head)
    first = next((row for row in rows if is_value(row.lead) and len(row.filled) > 1), None)
    if first is None:
        return False
    data = [row for row in rows if row.line >= first.line and any(map(is_value, row.cells))]
    header = [row for row in head if row.line < first.line][-1:]
    names = _between_tabs(header[0]) if header else []
    has_gap_in_names = not all(name.strip() for name in names[1:])
    if not has_gap_in_names and len(names) >= max(len(_between_tabs(row)) for row in data):
        return False  # each cell has a name above it, the empty ones too
    if _has_empty_cells_in_place(data):
        # Such tabs do mark empty cells, unless the header is aligned and names only the filled ones.
        return has_gap_in_names and sum(map(bool, names)) == _width_without_empty_cells(rows)
    return any("" in _between_tabs(row) for row in [*header, *data])


def _between_tabs(row: Row) -> list[str]:
    return row.text.rstrip().split("\t")


def _has_empty_cells_in_place(data: Sequence[Row]) -> bool:
    """Return whether all rows have as many tabs, though some have fewer filled cells than others."""
    return len({len(row.cells) for row in data}) == 1 and len({len(row.filled) for row in data}) > 1


def _width_without_empty_cells(rows: Sequence[Row]) -> int | None:
    shape = shape_of([replace(row, cells=row.filled) for row in rows])
    return shape.width if shape else None


def _commas_are_decimal(head: Sequence[Row], source: str, decimal: str | None) -> bool:
    """Return whether lines like "12,5" are one number each and not two, or refuse them if nothing tells."""
    starts = (index for index, row in enumerate(head) if not row.is_comment and _match_digits_around_comma(row.text))
    start = next(starts, None)
    if start is None:
        return False
    rows = [row for row in without_comments(head[start:]) if any(map(is_value, row.text.split(",")))]
    pairs = list(filter(None, (_match_digits_around_comma(row.text) for row in rows)))
    if len(pairs) < len(rows) or not any(pair["rest"] for pair in pairs):
        return False
    if decimal:
        return decimal == ","
    names = _names_above(head[start - 1]) if start else None
    columns = _columns_among(pairs, names)
    if columns is None:
        row = next(row for row in rows if "," in row.text)
        raise InputError(
            f"{source}, line {row.line}: {quoted(row.text.strip())} may be two columns, or one number with a decimal "
            'comma. Give separator="," (--separator ,) for two, or decimal="," (--decimal ,) for one.'
        )
    return columns == 1


def _names_above(header: Row) -> int | None:
    """Return whether the row above the data names one column or two, or None if it may be any remark."""
    if "," in header.text:
        return 2
    if header.is_comment:
        return 2 if len(header.text.split()) == 2 else None
    return 1


def _columns_among(pairs: Sequence[re.Match[str]], names: int | None) -> int | None:
    """Return whether lines like "12,5" are one column or two, or None if the signs are absent or disagree."""
    # Nobody writes a whole number as "05".
    has_leading_zero = any(re.match(r"0.", pair["rest"] or "") for pair in pairs)
    if has_leading_zero:
        return None if names == 2 else 1
    if names == 2:
        return 2
    # A first number that only rises or only falls is an x.
    steps = [int(after["whole"]) - int(before["whole"]) for before, after in pairwise(pairs)]
    is_in_order = all(step > 0 for step in steps) or all(step < 0 for step in steps)
    if is_in_order and all(pair["rest"] for pair in pairs):
        return None if names == 1 else 2
    return names
