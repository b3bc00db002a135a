"""Every reader describes its columns as fields, each of which can parse its column when that is first used."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from keenfit.files.missing import Missing, emptied_notes
from keenfit.files.patterns import likely_mark_in

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class ParsedColumn:
    """The numbers of a column, in which an empty cell is NaN.

    `is_computed` says that the file does not hold these very numbers, as with dates, so none is a mark for no reading.
    """

    values: Floats
    errors: Floats | None = None
    unit: str = ""
    notes: tuple[str, ...] = ()
    is_computed: bool = False

    def with_notes(self, *notes: str) -> ParsedColumn:
        return replace(self, notes=self.notes + notes) if notes else self

    def emptied(self, rows: Flags, reason: str) -> ParsedColumn:
        """Return the column with these rows empty, and with a note that counts them."""
        values = np.where(rows, np.nan, self.values)
        errors = None if self.errors is None else np.where(rows, np.nan, self.errors)
        return replace(self, values=values, errors=errors).with_notes(*emptied_notes(int(rows.sum()), reason))


@dataclass(frozen=True)
class Field:
    """A column as the file describes it, with the means to parse it.

    Attributes
    ----------
    aliases
        Other words by which the user may ask for it.
    errors
        The name of the column that holds its errors, or of the two that hold the lower and the upper ones.
    role
        What the file declares it to be in a fit, such as "x" or "y".
    to_standard_error
        The factor that makes standard errors of it, if it holds another column's errors.
    """

    name: str
    parse: Callable[[], ParsedColumn]
    unit: str = ""
    aliases: Sequence[str] = ()
    errors: tuple[str, ...] = ()
    role: str = ""
    to_standard_error: float = 1.0

    def checked(self, missing: Missing) -> ParsedColumn:
        """Return the parsed column with the user's marks as empty cells. An infinite value is a bad cell."""
        column = self.parse()
        if missing.numbers and not column.is_computed:
            column = column.emptied(missing.among(column.values), "named as missing")
        infinite = np.isinf(column.values)
        if infinite.any():
            row = int(infinite.argmax())
            raise BadCellError(row, f"{column.values[row]} is not a finite number.")
        mark = None if column.is_computed else likely_mark_in(column.values)
        if mark is None:
            return column
        return column.with_notes(
            f"{mark} lies far from the other values. If it stands for no reading, name it with missing= (--missing)."
        )


class BadCellError(Exception):
    """A parser's complaint about the data row with the index `row`. The table adds the line and the column."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row
