"""A sheet's extent says how far its cells reach and which rows are hidden, and is checked before the sheet is loaded.

The library that loads a sheet fills the whole rectangle around its cells, so one stray cell can cost gigabytes.
Nor does it tell which rows are hidden.
"""

from __future__ import annotations

import string
import sys
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from keenfit.errors import InputError

MAX_CELLS = 20_000_000
"""The most cells that a sheet may span. Each takes about a hundred bytes while it is read."""

MAX_SPARSE_CELLS = 2_000_000
"""The most cells that sheets may span if fewer than one in `SPARSENESS` holds anything."""
SPARSENESS = 20

_LETTERS = string.ascii_uppercase
_MOST_LETTERS = 8  # in the name of a column; any longer one is far beyond the limits already


class Cell(NamedTuple):
    """The place of a cell. Rows and columns count from 0."""

    row: int
    column: int

    @property
    def name(self) -> str:
        """The cell's name in a spreadsheet, such as AB12."""
        letters = ""
        number = self.column + 1
        while number > 0:
            number, letter = divmod(number - 1, len(_LETTERS))
            letters = _LETTERS[letter] + letters
        return f"{letters}{self.row + 1}"


_NOWHERE = Cell(-1, -1)


def column_index(letters: str) -> int:
    """Return the index of the column that a spreadsheet calls by these letters."""
    number = 0
    for letter in letters[:_MOST_LETTERS].upper():
        number = number * len(_LETTERS) + ord(letter) - ord("A") + 1
    return number - 1


@dataclass
class SheetExtent:
    """A tally of the cells of one sheet that hold anything.

    `formulas` has those with a formula, if the file says that they have yet to be calculated.
    `hidden` has the rows that are hidden by hand, by a filter or in a collapsed group, in order.
    """

    sheet: str
    filled: int = 0
    first_row: int = sys.maxsize
    first_column: int = sys.maxsize
    lowest: Cell = _NOWHERE
    rightmost: Cell = _NOWHERE
    formulas: list[Cell] = field(default_factory=list)
    hidden: list[range] = field(default_factory=list)

    def add(self, row: int, column: int, height: int = 1, width: int = 1) -> None:
        """Count a block of filled cells."""
        self.filled += height * width
        self.first_row = min(self.first_row, row)
        self.first_column = min(self.first_column, column)
        corner = Cell(row + height - 1, column + width - 1)
        if corner.row >= self.lowest.row:
            self.lowest = corner
        if corner.column >= self.rightmost.column:
            self.rightmost = corner
        if self.filled > MAX_CELLS:
            raise _TooManyCellsError(self)

    def hide(self, row: int, height: int = 1) -> None:
        self.hidden.append(range(row, row + height))

    def is_hidden(self, row: int) -> bool:
        """Return whether the row with this index is hidden."""
        before = bisect_right(self.hidden, row, key=lambda rows: rows.start)
        return before > 0 and row in self.hidden[before - 1]

    @property
    def spanned(self) -> int:
        """The number of cells in the rectangle around the filled ones."""
        if not self.filled:
            return 0
        height = self.lowest.row - self.first_row + 1
        width = self.rightmost.column - self.first_column + 1
        return height * width


class _TooManyCellsError(Exception):
    """The end of the scan of a sheet whose extent, its argument, is over the limit already."""


def checked_extents(scan: Iterable[SheetExtent], source: str) -> dict[str, SheetExtent]:
    """Return the extents of sheets that are to be loaded together, by name, unless loading would cost too much."""
    try:
        extents = list(scan)
    except _TooManyCellsError as error:
        extents = list(error.args)
    _refuse_stray_cells(extents, source)
    for extent in extents:
        if extent.spanned > MAX_CELLS:
            raise InputError(
                f"Sheet {extent.sheet!r} of {source} spans over {MAX_CELLS:,} cells, which is the limit. "
                "Save it as CSV."
            )
        extent.hidden.sort(key=lambda rows: rows.start)
    return {extent.sheet: extent for extent in extents}


def _refuse_stray_cells(extents: list[SheetExtent], source: str) -> None:
    """Refuse sheets that span many cells and fill few of them, and name the cells that lie furthest out."""
    spanned = sum(each.spanned for each in extents)
    filled = sum(each.filled for each in extents)
    if spanned <= max(MAX_SPARSE_CELLS, SPARSENESS * filled):
        return
    emptiest = max(extents, key=lambda each: each.spanned - SPARSENESS * each.filled)
    corners = " and ".join(dict.fromkeys([emptiest.lowest.name, emptiest.rightmost.name]))
    raise InputError(
        f"Sheet {emptiest.sheet!r} of {source} has only {emptiest.filled:,} filled cells but reaches {corners}. "
        f"The limit for sheets that are mostly empty is {MAX_SPARSE_CELLS:,} cells. "
        "Delete the stray cells far from the table."
    )
