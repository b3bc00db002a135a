"""Rows of cells, and the shape that a table's data rows share."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from keenfit.files.layout.cells import is_meant_as_value, is_value, quoted

HEAD_ROWS = 2000
"""The data must begin within this many rows, not counting comments and empty rows."""

_SURE_ROWS = 5  # so many rows of nothing but values are a table, however many settings stand above them
_is_summary = re.compile(
    r"(?i)((grand |sub)?totals?|totale|sum|summe|somme|suma|gesamt|Σ|mean|average|avg|mittelwert|moyenne|median"
    r"|std|stdev|std\.? ?dev|standard deviation|min|max|minimum|maximum|end|eof)\W*"
).fullmatch
_has_word = re.compile(r"[^\W\d]{3}").search


class Row(NamedTuple):
    """A row that is not empty. `text` is the line as written, less any comment mark; a sheet's rows have none."""

    line: int
    cells: list[str]
    text: str = ""
    comment: bool = False
    height: int = 1  # in lines: a quoted cell may span several, and a sheet's row covers the hidden ones under it
    with_mark: tuple[str, ...] = ()  # a comment's cells, if its mark is a cell by itself and so may be a unit

    @property
    def lead(self) -> str:
        """The first cell that holds anything."""
        return next((cell for cell in self.cells if cell), "")

    @property
    def shown(self) -> str:
        """The row for a message."""
        return self.text.strip() or ", ".join(filter(None, self.cells))

    @property
    def is_summary(self) -> bool:
        """Whether the row calls itself a total, a mean, the end or the like."""
        return bool(_is_summary(self.lead))


@dataclass(frozen=True)
class RowShape:
    """How many cells the data rows have, and which of those hold values."""

    width: int
    value_columns: tuple[int, ...]

    @classmethod
    def of(cls, rows: Sequence[Row]) -> RowShape | None:
        """The shape that accounts for most values, or None if there are none."""
        weights: dict[RowShape, float] = defaultdict(float)
        for row in rows:
            columns = tuple(index for index, cell in enumerate(row.cells) if is_value(cell))
            if columns and not row.comment:
                # An instrument's "setting, value" lines can outnumber its data.
                weights[cls(len(row.cells), columns)] += len(columns) * (1 if is_value(row.lead) else 0.1)
        best = max(reversed(weights), key=weights.__getitem__, default=None)
        last = cls._of_last_rows(rows)
        is_list_of_settings = best is not None and len(best.value_columns) == 1 and best.value_columns[0] > 0
        return last if last and is_list_of_settings else best

    @classmethod
    def _of_last_rows(cls, rows: Sequence[Row]) -> RowShape | None:
        """Return the shape of the last rows, if those are several values each and nothing else."""
        last = [row for row in rows if not row.comment][-_SURE_ROWS:]
        width = len(last[0].cells) if len(last) == _SURE_ROWS else 0
        if width > 1 and all(len(row.cells) == width and all(map(is_value, row.cells)) for row in last):
            return cls(width, tuple(range(width)))
        return None

    @property
    def needed(self) -> int:
        """The number of cells up to the last value."""
        return self.value_columns[-1] + 1

    def value_cells(self, row: Row) -> list[str]:
        """What a row holds in the columns of values."""
        return [row.cells[index] for index in self.value_columns if index < len(row.cells) and row.cells[index]]

    def is_typical(self, row: Row) -> bool:
        """Whether a row is beyond doubt data."""
        values = sum(bool(is_value(cell)) for cell in self.value_cells(row))
        return not row.comment and len(row.cells) == self.width and values == len(self.value_columns)

    def is_prose(self, row: Row) -> bool:
        """Whether a row is a sentence that may open with a number, such as "12 March 2024" or "40 points"."""
        cells = self.value_cells(row)
        complete = len(cells) == len(self.value_columns) and all(map(is_meant_as_value, cells))
        return len(row.cells) != self.width and not complete and any(map(_has_word, row.cells))

    def looks_like_data(self, row: Row) -> bool:
        """Whether a row could be data with cells missing or mistyped, and opens with no label."""
        cells = self.value_cells(row)
        if not cells:
            return bool(is_value(row.lead))
        if is_value(cells[0]):
            return True
        return is_meant_as_value(cells[0]) and (any(map(is_value, cells)) or all(map(is_meant_as_value, cells)))


def skipped_note(rows: Sequence[Row], line_word: str, why: str) -> list[str]:
    """A note that these rows were not read as data, or no note if there are none."""
    if not rows:
        return []
    first = quoted(rows[0].shown)
    if len(rows) == 1:
        return [f"{line_word.capitalize()} {rows[0].line}, {why}, was not read as data: {first}."]
    span = f"{len(rows)} {line_word}s from {rows[0].line} to {rows[-1].line}"
    return [f"{span}, {why}, were not read as data. The first is {first}."]
