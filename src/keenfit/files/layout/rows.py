"""A file is seen as rows of cells. Its first rows, the head, show the shape that the data rows share."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, count
from typing import NamedTuple

from keenfit.files.layout.cells import is_meant_as_value, is_value, quoted, split_at_any_separator

HEAD_ROWS = 2000
"""The data must begin within this many rows, not counting comments and empty rows."""

# A long row of data counts as several in the head, which is examined cell by cell and would be all of a wide file.
_CHARACTERS_IN_A_ROW = 500
_CELLS_IN_A_ROW = 60  # of a sheet, which has no characters to count
_FEWEST_HEAD_ROWS = 60  # enough for a header, and for the rows that show the decimal mark

_SURE_ROWS = 5  # so many rows of nothing but values are a table, however many settings stand above them
_WEIGHT_OF_A_LABELLED_ROW = 0.1  # since an instrument's "setting, value" lines can outnumber its data

_is_summary = re.compile(
    r"(?i)((grand |sub)?totals?|totale|sum|summe|somme|suma|gesamt|Σ|mean|average|avg|mittelwert|moyenne|median"
    r"|std|stdev|std\.? ?dev|standard deviation|min|max|minimum|maximum|end|eof)\W*"
).fullmatch
_opens_with_number = re.compile(r'"?[-+−]?[.,]?\d').match
_has_word = re.compile(r"[^\W\d]{3}").search


@dataclass
class Row:
    """A line of text or a row of a sheet that is not empty. It is never changed once it is made.

    Attributes
    ----------
    text
        The line as written, less any comment mark. The rows of a sheet have none.
    height
        The lines that the row covers. A quoted cell may span several, and a sheet's row covers hidden ones under it.
    cells_with_mark
        The cells of a comment with its mark, if that mark is a cell by itself and so may be a unit.
    """

    line: int
    cells: list[str]
    text: str = ""
    is_comment: bool = False
    height: int = 1
    cells_with_mark: tuple[str, ...] = ()

    @cached_property
    def value_columns(self) -> tuple[int, ...]:
        """The indices of the cells that are values."""
        return tuple(compress(count(), map(is_value, self.cells)))

    @property
    def filled(self) -> list[str]:
        """The cells that hold anything."""
        return [cell for cell in self.cells if cell]

    @property
    def lead(self) -> str:
        """The first cell that holds anything."""
        return next(filter(None, self.cells), "")

    @property
    def last_line(self) -> int:
        return self.line + self.height - 1

    @property
    def shown(self) -> str:
        """The row as a message shows it."""
        return self.text.strip() or ", ".join(self.filled)

    @property
    def is_summary(self) -> bool:
        """Whether the row calls itself a total, a mean, the end or the like."""
        return bool(_is_summary(self.lead))

    @property
    def is_all_values(self) -> bool:
        return len(self.value_columns) == len(self.cells)

    @property
    def is_all_counts(self) -> bool:
        """Whether each cell is a whole number without a sign."""
        return all(map(str.isdecimal, self.cells))

    @property
    def has_count(self) -> bool:
        """Whether any cell is a whole number without a sign."""
        return any(map(str.isdecimal, self.cells))

    @property
    def has_only_first_cell(self) -> bool:
        return not any(self.cells[1:])

    def cells_by_any_separator(self) -> list[str]:
        """Return the cells, split anew if the file's separator left the row whole: another table may have another."""
        if len(self.cells) > 1 or is_value(self.lead):
            return self.cells
        return split_at_any_separator(self.lead)


def without_comments(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if not row.is_comment]


def head_of(rows: Iterable[Row]) -> list[Row]:
    """Return the first rows of a file, from which its layout is worked out."""
    head = []
    size = 0
    for row in rows:
        head.append(row)
        size += _size_in_head(row)
        if size >= HEAD_ROWS:
            break
    return head


def is_whole_file(head: Sequence[Row]) -> bool:
    """Return whether the file ended before its head was full."""
    return sum(map(_size_in_head, head)) < HEAD_ROWS


def _size_in_head(row: Row) -> int:
    """Return as how many ordinary rows this one counts. Settings count as one however long, to leave room for data."""
    if row.is_comment:
        return 0
    size = len(row.text) // _CHARACTERS_IN_A_ROW if row.text else len(row.cells) // _CELLS_IN_A_ROW
    if size <= 1 or not _opens_with_number(row.lead):
        return 1
    return min(size, HEAD_ROWS // _FEWEST_HEAD_ROWS)


class RowShape(NamedTuple):
    """A shape says how many cells the data rows have, and which of those hold values."""

    width: int
    value_columns: tuple[int, ...]

    @property
    def needed(self) -> int:
        """The number of cells up to the last value."""
        return self.value_columns[-1] + 1

    def value_cells(self, row: Row) -> list[str]:
        """Return what a row holds in the columns of values, without empty cells."""
        cells = row.cells
        length = len(cells)
        return [cells[index] for index in self.value_columns if index < length and cells[index]]

    def fills_value_columns(self, row: Row) -> bool:
        """Return whether a row holds something in each column of values."""
        return len(self.value_cells(row)) == len(self.value_columns)

    def is_typical(self, row: Row) -> bool:
        """Return whether a row is data beyond doubt: it has this width, and a value wherever one belongs."""
        if row.is_comment or len(row.cells) != self.width:
            return False
        return row.value_columns == self.value_columns or set(row.value_columns).issuperset(self.value_columns)

    def is_prose(self, row: Row) -> bool:
        """Return whether a row is a sentence that may open with a number, such as "12 March 2024" or "40 points"."""
        if len(row.cells) == self.width or not any(map(_has_word, row.cells)):
            return False
        return not (self.fills_value_columns(row) and all(map(is_meant_as_value, self.value_cells(row))))

    def looks_like_data(self, row: Row) -> bool:
        """Return whether a row could be data with cells missing or mistyped, and opens with no label."""
        cells = self.value_cells(row)
        if not cells:
            return bool(is_value(row.lead))
        if is_value(cells[0]):
            return True
        return is_meant_as_value(cells[0]) and (any(map(is_value, cells)) or all(map(is_meant_as_value, cells)))


def shape_of(head: Sequence[Row]) -> RowShape | None:
    """Return the shape that accounts for most of the values in these rows, or None if there are no values."""
    rows = without_comments(head)
    weights: dict[RowShape, float] = defaultdict(float)
    for row in rows:
        if row.value_columns:
            weight = 1 if is_value(row.lead) else _WEIGHT_OF_A_LABELLED_ROW
            weights[RowShape(len(row.cells), row.value_columns)] += weight * len(row.value_columns)
    if not weights:
        return None
    # Of equal shapes the later one wins, since settings stand above the data.
    best = max(reversed(weights), key=weights.__getitem__)
    is_list_of_settings = len(best.value_columns) == 1 and best.value_columns[0] > 0
    if is_list_of_settings:
        return _shape_of_last_rows(rows) or best
    return best


def _shape_of_last_rows(rows: Sequence[Row]) -> RowShape | None:
    """Return the shape of the last rows, if those are several values each and nothing else."""
    last = rows[-_SURE_ROWS:]
    width = len(last[0].cells)
    if len(last) < _SURE_ROWS or width < 2:
        return None
    if all(len(row.cells) == width and row.is_all_values for row in last):
        return RowShape(width, tuple(range(width)))
    return None


class Origin(NamedTuple):
    """An origin says how messages speak of a file: by its name, and of its rows as "line" or as "row"."""

    source: str
    line_word: str

    def place(self, line: int) -> str:
        """Return "line 7"."""
        return f"{self.line_word} {line}"

    def span(self, first: int, last: int) -> str:
        """Return "lines 3 to 9", or "line 3" if that is the only one."""
        return f"{self.line_word}s {first} to {last}" if last > first else self.place(first)

    def skipped_note(self, rows: Sequence[Row], why: str) -> list[str]:
        """Return a note that these rows were not read as data, or no note if there are none."""
        if not rows:
            return []
        first = quoted(rows[0].shown)
        if len(rows) == 1:
            return [f"{self.place(rows[0].line).capitalize()}, {why}, was not read as data: {first}."]
        span = f"{len(rows)} {self.line_word}s from {rows[0].line} to {rows[-1].line}"
        return [f"{span}, {why}, were not read as data. The first is {first}."]
