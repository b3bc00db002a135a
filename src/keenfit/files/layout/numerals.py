"""Stage 6 parses a column of text as numbers, with their decimal marks, thousands and errors."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keenfit.files.fields import BadCellError, Flags, Floats, ParsedColumn
from keenfit.files.layout.cells import PLUS_MINUS, number_pattern, quoted

_MARKS = (".", ",")
_OTHER = {".": ",", ",": "."}
_WORD = {".": "point", ",": "comma"}
_is_number = {mark: re.compile(number_pattern(mark)).fullmatch for mark in _MARKS}
# Arrow compiles a pattern anew at each call, which takes as long as matching so many cells in Python.
_FEWEST_CELLS_FOR_ARROW = 100
_CHOOSE = 'Give decimal="." or decimal="," (--decimal . or --decimal ,).'
_CORRECT = "Correct it, or empty the cell. If it stands for no reading, name it with missing= (--missing)."


@dataclass(frozen=True)
class DecimalMark:
    """This record holds what is known of a file's decimal mark before any one column is looked at.

    The user has `chosen` it, or it was `seen` in the first rows. Semicolons separate cells where commas are decimal.
    """

    chosen: str | None = None
    seen: str | None = None
    has_semicolons: bool = False

    @property
    def likeliest(self) -> str:
        """The mark to try first."""
        return self.chosen or self.seen or ("," if self.has_semicolons else ".")


def decimal_mark_among(cells: Iterable[str], chosen: str | None, separator: str | None = None) -> DecimalMark:
    """Return what a file's first cells show of its decimal mark, by those that can be read in one way only."""
    marked = [cell for cell in cells if "." in cell or "," in cell]
    shown = [mark for mark in _MARKS if _shows_mark(marked, mark)]
    return DecimalMark(chosen, shown[0] if len(shown) == 1 else None, separator == ";")


def _shows_mark(cells: Sequence[str], mark: str) -> bool:
    """Return whether any cell is a number with this decimal mark, and none with the other."""
    numbers = filter(_is_number[mark], cells)
    return not all(map(_is_number[_OTHER[mark]], numbers))


def plain_numbers(cells: pa.ChunkedArray, decimal: DecimalMark) -> Floats | None:
    """Return the numbers of a column with nothing unusual in it, quickly; and None for any other column."""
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
    """Return the numbers and their errors in trimmed cells, of which the empty ones are null."""
    column = _Numerals(cells)
    column.refuse(column.misfits["."] & column.misfits[","], f"is not a number. {_CORRECT}")
    mark, notes = _mark_of(column, decimal)
    values, *errors = (_floats(_in_plain_spelling(part, mark)) for part in column.parts)
    for numbers in (values, *errors):
        column.refuse(np.isinf(numbers), "is too large a number.")
    if not errors:
        return ParsedColumn(values, notes=notes)
    column.refuse(errors[0] < 0, "has a negative error.")
    return ParsedColumn(values, errors[0], notes=notes)


class _Numerals:
    """A column of cells that should be numbers.

    `parts` has the text of the values, and that of the errors if any cell has one. `misfits` has, for each decimal
    mark, which cells are no numbers with it.
    """

    def __init__(self, cells: pa.ChunkedArray) -> None:
        self.cells = cells
        self.parts = _values_and_errors(cells)
        self.misfits = {mark: self._misfits(mark) for mark in _MARKS}

    def _misfits(self, mark: str) -> Flags:
        misfits = np.zeros(len(self.cells), bool)
        for part in self.parts:
            misfits |= np.asarray(part.is_valid()) & ~_matches(part, number_pattern(mark))
        return misfits

    def having(self, mark: str) -> Flags:
        """Return which cells have this mark in them."""
        return np.asarray(pc.match_substring(self.cells, mark).fill_null(False), dtype=bool)

    def first_of(self, rows: Flags) -> str:
        """Return the first of these cells as a message shows it."""
        return quoted(self.cells[int(rows.argmax())].as_py())

    def refuse(self, rows: Flags, problem: str) -> None:
        """Refuse the first of these cells, if there is one."""
        if rows.any():
            raise BadCellError(int(rows.argmax()), f"{self.first_of(rows)} {problem}")

    def refuse_as_ambiguous(self, mark: str) -> None:
        """Refuse the first cell that has this mark, which may be decimal or may group thousands."""
        self.refuse(self.having(mark), f"may have a decimal {_WORD[mark]} or grouped thousands. {_CHOOSE}")


def _values_and_errors(cells: pa.ChunkedArray) -> list[pa.ChunkedArray]:
    has_error = _matches(cells, f".+{PLUS_MINUS}.+")
    if not has_error.any():
        return [cells]
    values = pc.replace_substring_regex(cells, f"{PLUS_MINUS}.+$", "")
    errors = pc.replace_substring_regex(cells, f"^.+?{PLUS_MINUS}", "", max_replacements=1)
    return [values, pc.if_else(has_error, errors, None)]


def _mark_of(column: _Numerals, decimal: DecimalMark) -> tuple[str, tuple[str, ...]]:
    """Return a column's decimal mark and any note on it: the user's, or else the column's own, or else the file's."""
    if decimal.chosen:
        problem = f"is not a number with a decimal {_WORD[decimal.chosen]}, which decimal= (--decimal) asks for."
        column.refuse(column.misfits[decimal.chosen], problem)
        return decimal.chosen, ()
    if column.misfits["."].any() or column.misfits[","].any():
        return _mark_shown_by(column), ()
    return _mark_of_the_file(column, decimal)


def _mark_shown_by(column: _Numerals) -> str:
    """Return the mark that suits most of a column's cells, and refuse any cell that it does not suit."""
    mark = min(_MARKS, key=lambda mark: np.count_nonzero(column.misfits[mark]))
    other = _OTHER[mark]
    problem = f"does not have the decimal {_WORD[mark]} of the rest of its column. Use one mark throughout."
    column.refuse(column.misfits[mark], problem)
    # Among 1.5 and 2.5, "1,234" is as likely a slip of the hand as a thousand, unless a cell is like "1,234.5".
    if not (column.having(other) & column.misfits[other]).any():
        column.refuse_as_ambiguous(other)
    return mark


def _mark_of_the_file(column: _Numerals, decimal: DecimalMark) -> tuple[str, tuple[str, ...]]:
    """Return the mark of a column in which every mark has three digits after it, and so may group thousands."""
    has_whole_number = (np.asarray(column.cells.is_valid()) & ~column.having(".") & ~column.having(",")).any()
    suggests_comma = decimal.has_semicolons and (column.having(",").any() or has_whole_number)
    mark = decimal.seen or ("," if suggests_comma else ".")
    grouped = column.having(_OTHER[mark])
    if not grouped.any():
        return mark, ()
    if not decimal.seen or column.having(mark).any():
        column.refuse_as_ambiguous(_OTHER[mark])
    note = f"{column.first_of(grouped)} was read as thousands, since other columns have a decimal {_WORD[mark]}."
    return mark, (note,)


def _in_plain_spelling(cells: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    """Return numbers as Arrow reads them: without thousands, and with a point, an ASCII minus and an e."""
    cells = pc.replace_substring_regex(cells, rf"[^-+−\deEdD{mark}]", "")
    for old, new in ((",", "."), ("−", "-"), ("d", "e"), ("D", "e")):
        cells = pc.replace_substring(cells, old, new)
    return cells


def _floats(cells: pa.ChunkedArray) -> Floats:
    return np.asarray(cells.cast(pa.float64()), dtype=np.float64)


def _matches(cells: pa.ChunkedArray, pattern: str) -> Flags:
    """Return which cells match a pattern as a whole. An empty cell does not."""
    if len(cells) < _FEWEST_CELLS_FOR_ARROW:
        matches = re.compile(pattern, re.ASCII).fullmatch
        return np.array([cell is not None and bool(matches(cell)) for cell in cells.to_pylist()], dtype=bool)
    return np.asarray(pc.match_substring_regex(cells, f"^(?:{pattern})$").fill_null(False), dtype=bool)
