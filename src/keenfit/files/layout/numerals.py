"""Columns of text to numbers: decimal marks, thousands and errors."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keenfit.files.layout.cells import PLUS_MINUS, number_pattern, quoted
from keenfit.files.table import BadCellError, Flags, Floats, ParsedColumn

_OTHER = {".": ",", ",": "."}
_WORD = {".": "point", ",": "comma"}
_is_number = {mark: re.compile(number_pattern(mark)).fullmatch for mark in _OTHER}
_CHOOSE = 'Give decimal="." or decimal="," (--decimal . or --decimal ,).'
_CORRECT = "Correct it, or empty the cell. If it stands for no reading, name it with missing= (--missing)."


@dataclass(frozen=True)
class DecimalMark:
    """What is known of a file's decimal mark before any one column is looked at."""

    chosen: str | None = None
    seen: str | None = None
    semicolons: bool = False

    @property
    def likeliest(self) -> str:
        """The mark to try first."""
        return self.chosen or self.seen or ("," if self.semicolons else ".")

    @classmethod
    def among(cls, cells: Iterable[str], chosen: str | None, separator: str | None = None) -> DecimalMark:
        """Learn from those cells that can be read in one way only."""
        readings = {tuple(mark for mark in _OTHER if _is_number[mark](cell)) for cell in cells}
        marks = [reading[0] for reading in readings if len(reading) == 1]
        return cls(chosen, marks[0] if len(marks) == 1 else None, separator == ";")


def plain_numbers(cells: pa.ChunkedArray, decimal: DecimalMark) -> Floats | None:
    """The quick way, for a column with nothing unusual in it; None for any other."""
    if decimal.likeliest == ",":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        cells = pc.replace_substring(cells, ",", ".")
    try:
        values = _floats(cells)
    except pa.ArrowInvalid:
        return None
    return values if np.count_nonzero(~np.isfinite(values)) == cells.null_count else None


def parse_numbers(cells: pa.ChunkedArray, decimal: DecimalMark) -> ParsedColumn:
    """Parse trimmed cells, of which the empty ones are null."""
    has_error = _matches(cells, f".+{PLUS_MINUS}.+")
    parts = [cells]
    if has_error.any():
        errors = pc.replace_substring_regex(cells, f"^.+?{PLUS_MINUS}", "", max_replacements=1)
        parts = [pc.replace_substring_regex(cells, f"{PLUS_MINUS}.+$", ""), pc.if_else(has_error, errors, None)]
    misfits = {mark: np.zeros(len(cells), bool) for mark in _OTHER}
    for mark, misfit in misfits.items():
        for part in parts:
            misfit |= np.asarray(part.is_valid()) & ~_matches(part, number_pattern(mark))
    _refuse(misfits["."] & misfits[","], cells, f"is not a number. {_CORRECT}")

    mark, notes = _choose_mark(cells, parts, misfits, decimal)
    numbers = [_floats(_in_plain_spelling(part, mark)) for part in parts]
    for part in numbers:
        _refuse(np.isinf(part), cells, "is too large a number.")
    if has_error.any():
        _refuse(numbers[1] < 0, cells, "has a negative error.")
    return ParsedColumn(numbers[0], numbers[1] if has_error.any() else None, notes=notes)


def _choose_mark(
    cells: pa.ChunkedArray, parts: list[pa.ChunkedArray], misfits: dict[str, Flags], decimal: DecimalMark
) -> tuple[str, tuple[str, ...]]:
    if decimal.chosen:
        problem = f"is not a number with a decimal {_WORD[decimal.chosen]}, which decimal= (--decimal) asks for."
        _refuse(misfits[decimal.chosen], cells, problem)
        return decimal.chosen, ()

    def having(pattern: str) -> Flags:
        return np.asarray(np.logical_or.reduce([_matches(part, pattern) for part in parts]))

    if misfits["."].any() or misfits[","].any():
        mark = "." if misfits["."].sum() <= misfits[","].sum() else ","
        problem = f"does not have the decimal {_WORD[mark]} of the rest of its column. Use one mark throughout."
        _refuse(misfits[mark], cells, problem)
        # Among 1.5 and 2.5, "1,234" is as likely a slip of the hand as a thousand.
        grouped = having(f".*[{_OTHER[mark]}].*")
        if not (grouped & misfits[_OTHER[mark]]).any():
            _refuse(grouped, cells, f"may have a decimal {_WORD[_OTHER[mark]]} or grouped thousands. {_CHOOSE}")
        return mark, ()

    # Every mark here has three digits after it, so the column alone cannot tell decimals from thousands.
    marked = {mark: having(f".*[{mark}].*") for mark in _OTHER}
    whole = ~np.asarray(cells.is_null()) & ~marked["."] & ~marked[","]
    mark = decimal.seen or ("," if decimal.semicolons and (marked[","].any() or whole.any()) else ".")
    grouped = marked[_OTHER[mark]]
    if not grouped.any():
        return mark, ()
    if not decimal.seen or marked[mark].any():
        _refuse(grouped, cells, f"may have a decimal {_WORD[_OTHER[mark]]} or grouped thousands. {_CHOOSE}")
    example = quoted(cells[int(grouped.argmax())].as_py())
    return mark, (f"{example} was read as thousands, since other columns have a decimal {_WORD[mark]}.",)


def _in_plain_spelling(cells: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    cells = pc.replace_substring_regex(cells, rf"[^-+−\deEdD{mark}]", "")
    for old, new in ((",", "."), ("−", "-"), ("d", "e"), ("D", "e")):
        cells = pc.replace_substring(cells, old, new)
    return cells


def _floats(cells: pa.ChunkedArray) -> Floats:
    return np.asarray(cells.cast(pa.float64()), dtype=np.float64)


def _matches(cells: pa.ChunkedArray, pattern: str) -> Flags:
    return np.asarray(pc.match_substring_regex(cells, f"^(?:{pattern})$").fill_null(False), dtype=bool)


def _refuse(bad: Flags, cells: pa.ChunkedArray, problem: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        raise BadCellError(row, f"{quoted(cells[row].as_py())} {problem}")
