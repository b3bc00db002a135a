"""The rows under the header: which are data, which are a footer, and whether their cells line up."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from keenfit.errors import InputError
from keenfit.files.layout.boundaries import (
    SeveralTablesError,
    are_alike,
    is_heading,
    refuse_table_among,
    several_tables,
)
from keenfit.files.layout.cells import is_meant_as_value, is_value, quoted
from keenfit.files.layout.rows import Row, skipped_note
from keenfit.files.layout.start import Layout

_WORD = re.compile(r"\S+")


@dataclass
class Body:
    """Picks out the data rows. Every other row is either refused or mentioned in `notes`.

    `between` gathers what else fills lines among the data, so that the empty ones can be counted.
    """

    source: str
    layout: Layout
    line_word: str
    delimited: bool = True
    notes: list[str] = field(default_factory=list)
    between: list[Row] = field(default_factory=list)
    _width_changes: set[int] = field(default_factory=set)  # lines beside a gap across which the width changes

    def data_rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        """The data among `rows`, which begin at the first data row and end with the file."""
        return self._lined_up(self._before_footer(rows))

    def _before_footer(self, rows: Iterable[Row]) -> Iterator[Row]:
        shape = self.layout.shape
        held: list[Row] = []  # a footer, unless more data follows
        comments: list[Row] = []
        last_line = None
        for row in rows:
            if row.comment or not (shape.value_cells(row) or is_value(row.lead)):
                self.between.append(row)
            if row.height > 1:
                self.between += [Row(row.line + further, []) for further in range(1, row.height)]
            if row.comment:
                comments += [row] if any(map(is_value, row.cells[:1])) else []
            elif last_line is None or self._is_data(row, after_text=bool(held)):
                if held and last_line is not None:
                    self._refuse_heading_among(held, spaced=row.line - last_line > sum(one.height for one in held) + 1)
                    yield from held
                    held.clear()
                yield row
                last_line = row.line + row.height - 1
            else:
                held.append(row)
        refuse_table_among(held, self.layout, self.source, self.line_word)
        if held and held[0].line - 1 == last_line and self._may_be_mistyped(held):
            word = quoted(shape.value_cells(held[0])[0])
            self.notes.append(f"{self._place(held[0]).capitalize()} was read as data, though it holds {word}.")
            yield held.pop(0)
        self.notes += skipped_note(comments, self.line_word, "commented out")
        self.notes += skipped_note(held, self.line_word, "below the table")

    def _refuse_heading_among(self, rows: list[Row], spaced: bool) -> None:
        """A bad cell is an error only in its column, but rows under another heading are wrong in all."""
        for row in rows:
            cells = self.layout.shape.value_cells(row)
            titled = spaced and not row.is_summary and not all(map(is_meant_as_value, cells))
            titled = titled or any(
                are_alike(row, title) for title in self.layout.titles[-2:] if not any(title.cells[1:])
            )
            if titled or is_heading(row, self.layout):
                sign = f"{self._place(row)}, {quoted(row.shown)}, stands between rows of data"
                remedy = f"start that {self.line_word} with #" if row.text else f"delete that {self.line_word}"
                raise several_tables(self.source, sign, remedy)

    def _may_be_mistyped(self, footer: list[Row]) -> bool:
        """Whether the label of one row, directly under the data and in its shape, may as well be a bad value."""
        shape, row = self.layout.shape, footer[0]
        cells = shape.value_cells(row)
        if row.is_summary or row.lead.endswith((":", "=")) or any(shape.value_cells(each)[1:] for each in footer[1:]):
            return False
        complete = len(row.cells) == shape.width and len(cells) == len(shape.value_columns)
        return complete and (len(cells) == 1 or any(map(is_value, cells)))

    def _is_data(self, row: Row, after_text: bool) -> bool:
        shape = self.layout.shape
        if row.is_summary or not shape.looks_like_data(row) or shape.is_prose(row):
            return False
        # A footer may hold a count or a date of its own.
        return not after_text or len(shape.value_cells(row)) == len(shape.value_columns)

    def _lined_up(self, rows: Iterable[Row]) -> Iterator[Row]:
        needed, width = self.layout.shape.needed, self.layout.width
        full = self.layout.example
        short: list[Row] = []
        surplus: list[int] = []
        previous: Row | None = None
        for row in rows:
            if previous and row.line > previous.line + previous.height and len(row.cells) != len(previous.cells):
                self._width_changes.update((previous.line, row.line) if not short else (short[0].line,))
            previous = row
            if len(row.cells) < needed and not self.delimited:
                row = _placed_under(full, row)
            elif len(row.cells) == len(full.cells):
                full = row
            if short and len(row.cells) > len(short[-1].cells):
                raise self._ragged(short[0])
            if len(row.cells) < needed:
                short.append(row)
                continue
            if len(row.cells) > width:
                if is_meant_as_value(row.cells[needed]):
                    raise self._ragged(row)
                surplus += [row.line] if any(row.cells[width:]) else []
            yield row
        if len(short) > 1 and not self.delimited:
            raise self._ragged(short[0])
        if short and re.search(r"\d[\s,;]+[-+]?\d", short[-1].lead) and not is_value(short[-1].lead):
            raise self._ragged(short[-1])  # the wrong separator, not a row cut short
        if len(short) == 1:
            self.notes += skipped_note(short, self.line_word, "which is cut short")
        elif short:
            self.notes.append(f"From {self._place(short[0])} on, rows are shorter; their last cells count as empty.")
            yield from short
        if surplus:
            self.notes.append(f"Remarks beyond the last column were ignored, first on {self.line_word} {surplus[0]}.")

    def _ragged(self, row: Row) -> InputError:
        count, width = len(row.cells), self.layout.shape.width
        if count > width:
            cause = "Look for a stray separator, or a decimal comma in a file separated by commas."
        else:
            cause = "Which is missing cannot be told: fill it in, or keep its place with a separator such as a comma."
        finding = (
            f"{self.source}, {self._place(row)}: {quoted(row.text.strip())} has {count} cell{'s' * (count != 1)} "
            f"where the other rows have {width}."
        )
        remedy = f"{cause} If the line is not data, start it with #."
        if row.line in self._width_changes:
            return SeveralTablesError(f"{finding} The file may hold several tables.", remedy)
        return InputError(f"{finding} {remedy}")

    def _place(self, row: Row) -> str:
        return f"{self.line_word} {row.line}"


def _placed_under(full: Row, row: Row) -> Row:
    """A short row with its gaps as empty cells, if its words stand right under those of a full row."""
    above, below = full.text.expandtabs(), row.text.expandtabs()
    columns = [word.span() for word in _WORD.finditer(above)]
    if len(columns) != len(full.cells):
        return row
    starts = {start: index for index, (start, _) in enumerate(columns)}
    ends = {end: index for index, (_, end) in enumerate(columns)}
    cells = [""] * len(columns)
    for word in _WORD.finditer(below):
        matches = {starts.get(word.start()), ends.get(word.end())} - {None}
        index = matches.pop() if len(matches) == 1 else None
        if index is None or cells[index]:
            return row
        cells[index] = word[0]
    # Deleting a cell pulls the later ones left, which looks like a missing last cell unless its blanks remain.
    return row._replace(cells=cells) if cells[-1] or len(below) >= columns[-1][1] else row
