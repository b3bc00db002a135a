"""By these signs stages 4, 5 and 7 see that a file holds several tables, and this is the error that they raise."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import groupby

from keenfit.errors import InputError
from keenfit.files.layout.cells import is_meant_as_value, is_value
from keenfit.files.layout.rows import Row
from keenfit.files.layout.start import Layout

# So many rows of numbers in a run are a table. The less else shows it, the more rows it takes.
_ROWS_UNDER_A_HEADER = 2
_ROWS_OF_A_TABLE = 3
_ROWS_OF_A_BARE_COLUMN = 5

_WORDS_OF_A_LONG_TITLE = 3  # titles that open with so many equal words are alike, whatever follows


class SeveralTablesError(InputError):
    """The error for several tables. `finding` is what shows them, and `if_one` what to do if that misleads."""

    def __init__(self, finding: str, if_one: str = "", advice: str = "Save the one to fit by itself.") -> None:
        super().__init__(finding, if_one, advice)
        self.finding = finding
        self.if_one = if_one

    def __str__(self) -> str:
        finding, if_one, advice = self.args
        return f"{finding} {advice} {if_one}"


def several_tables(source: str, sign: str, if_one: str) -> SeveralTablesError:
    """Return the error from the clauses that say what shows a second table, and what to do if there is none."""
    return SeveralTablesError(f"{source} seems to hold several tables: {sign}.", f"If there is only one, {if_one}.")


def is_heading(row: Row, layout: Layout) -> bool:
    """Return whether a row repeats the header, or has nothing but words in several columns of values."""
    cells = layout.shape.value_cells(row)
    if all(map(is_meant_as_value, cells)) or row.is_summary:
        return False
    names = [heading.name for heading in layout.headings]
    if names and row.cells[: len(names)] == names:
        return True
    return len(cells) > 1 and not any(map(is_meant_as_value, cells))


def are_alike(one: Row, other: Row) -> bool:
    """Return whether two rows are titles of a series, like "run 1" and "run 2", or "sample A" and "sample B"."""
    words = _words_of(one)
    others = _words_of(other)
    if len(words) == len(others) > 0 and words[0] == others[0]:
        return True
    # A long title may gain a word, as where a number in it takes a prefix.
    opening = slice(_WORDS_OF_A_LONG_TITLE)
    return len(words) > _WORDS_OF_A_LONG_TITLE and words[opening] == others[opening]


def _words_of(row: Row) -> list[str]:
    """Return the words of a row, with "#" for each number."""
    return re.findall(r"#|[^\W\d]+", re.sub(r"\d[\d.]*", "#", row.shown))


def refuse_table_among(skipped: Sequence[Row], layout: Layout) -> None:
    """Refuse a file if the rows that were left out as settings or as a footer hold a table of their own."""
    origin = layout.origin
    above: Row | None = None
    for columns, group in groupby(skipped, lambda row: _columns_of_data(row, layout)):
        rows = list(group)
        if columns and _is_table(rows, len(columns), above, layout):
            sign = f"one on {origin.span(rows[0].line, rows[-1].line)}, and one from {origin.place(layout.first_line)}"
            raise several_tables(origin.source, sign, f"delete the other {origin.line_word}s")
        above = None if columns else rows[-1]


def _columns_of_data(row: Row, layout: Layout) -> tuple[int, ...]:
    """Return where a row has values, unless it cannot be data. Rows with labels can be only if the table's are."""
    if row.is_comment or row.is_summary:
        return ()
    cells = row.cells_by_any_separator()
    if not layout.has_labels and not is_value(next(filter(None, cells), "")):
        return ()
    return tuple(index for index, cell in enumerate(cells) if is_value(cell))


def _is_table(rows: Sequence[Row], values: int, above: Row | None, layout: Layout) -> bool:
    """Return whether a run of rows, each with so many values in the same places, is a table."""
    names = above.filled if above else []
    first = rows[0]
    is_headed = len(names) == len(first.filled) > 1 and not any(map(is_value, names))
    if is_headed and layout.headings and names[0] == layout.headings[0].name:
        return True
    if not is_meant_as_value(first.lead):  # settings have a name and a value too
        return is_headed and len(rows) >= _ROWS_OF_A_TABLE
    if is_headed:
        return len(rows) >= _ROWS_UNDER_A_HEADER
    if values > 1:
        return len(rows) >= _ROWS_OF_A_TABLE
    if len(first.cells) > 1:  # numbered remarks
        return False
    is_named = len(names) == 1 and layout.headings
    return len(rows) >= (_ROWS_OF_A_TABLE if is_named else _ROWS_OF_A_BARE_COLUMN)
