"""Stage 5 picks the data from the rows under the header, and checks that their cells line up."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from keenfit.errors import InputError
from keenfit.files.layout.cells import is_meant_as_value, is_value, quoted
from keenfit.files.layout.rows import Row
from keenfit.files.layout.several import SeveralTablesError, are_alike, is_heading, refuse_table_among, several_tables
from keenfit.files.layout.start import Layout

_WORD = re.compile(r"\S+")
_has_separator_between_numbers = re.compile(r"\d[\s,;]+[-+]?\d").search
_NEAR_TITLES = 2  # the title of a run stands right above its data, or above its header


@dataclass
class Body:
    """A filter that lets the data rows through. Every other row is either refused or mentioned in `notes`.

    `between` gathers what else fills lines among the data, so that the empty lines can be counted.
    """

    layout: Layout
    notes: list[str] = field(default_factory=list)
    between: list[Row] = field(default_factory=list)
    _width_changes: set[int] = field(default_factory=set)  # lines beside a gap across which the width changes

    def data_rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yield the data among `rows`, which begin at the first data row and end with the file."""
        return self._lined_up(self._before_footer(self._without_comments(rows)))

    def _without_comments(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yield the rows that are no comments, and gather `between`."""
        for row in rows:
            if row.is_comment or not (is_value(row.lead) or self.layout.shape.value_cells(row)):
                self.between.append(row)
            if row.height > 1:
                self.between += [Row(line, []) for line in range(row.line + 1, row.last_line + 1)]
            if not row.is_comment:
                yield row

    def _before_footer(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yield the rows down to the last that looks like data. Text among them is data with bad cells."""
        held: list[Row] = []  # a footer, unless more data follows
        last_line = 0
        for row in rows:
            if last_line and not self._is_data(row, is_under_text=bool(held)):
                held.append(row)
                continue
            if held:
                has_empty_line = row.line - last_line - 1 > sum(each.height for each in held)
                self._refuse_heading_among(held, has_empty_line)
                yield from held
                held.clear()
            yield row
            last_line = row.last_line
        refuse_table_among(held, self.layout)
        follows_at_once = bool(held) and held[0].line == last_line + 1
        if follows_at_once and self._may_be_mistyped(held):
            mistyped = held.pop(0)
            self._note_mistyped(mistyped)
            yield mistyped
        self._note_skipped(held)

    def _note_mistyped(self, row: Row) -> None:
        """Note that the last row was read as data, although it does not look like data."""
        cells = self.layout.shape.value_cells(row)
        word = next((cell for cell in cells if not is_value(cell)), cells[0])
        where = self.layout.origin.place(row.line).capitalize()
        self.notes.append(f"{where} was read as data, though it holds {quoted(word)}.")

    def _note_skipped(self, footer: list[Row]) -> None:
        """Note the data that was commented out anywhere in the table, and the rows below it."""
        origin = self.layout.origin
        commented_out = [row for row in self.between if row.is_comment and row.cells and is_value(row.cells[0])]
        self.notes += origin.skipped_note(commented_out, "commented out")
        self.notes += origin.skipped_note(footer, "below the table")

    def _is_data(self, row: Row, is_under_text: bool) -> bool:
        shape = self.layout.shape
        if row.is_summary or not shape.looks_like_data(row) or shape.is_prose(row):
            return False
        # A footer may hold a count or a date of its own.
        return not is_under_text or shape.fills_value_columns(row)

    def _refuse_heading_among(self, rows: list[Row], has_empty_line: bool) -> None:
        """Refuse a title or a header among the data.

        A bad cell is an error only in its column, but rows under another heading are wrong in all.
        """
        layout = self.layout
        origin = layout.origin
        titles = [title for title in layout.titles[-_NEAR_TITLES:] if title.has_only_first_cell]
        for row in rows:
            has_word = not all(map(is_meant_as_value, layout.shape.value_cells(row)))
            is_set_off = has_empty_line and has_word and not row.is_summary
            if is_set_off or any(are_alike(row, title) for title in titles) or is_heading(row, layout):
                sign = f"{origin.place(row.line)}, {quoted(row.shown)}, stands between rows of data"
                remedy = f"start that {origin.line_word} with #" if row.text else f"delete that {origin.line_word}"
                raise several_tables(origin.source, sign, remedy)

    def _may_be_mistyped(self, footer: list[Row]) -> bool:
        """Return whether a footer opens with a row in the shape of the data, whose label may as well be a bad value."""
        shape = self.layout.shape
        row, *others = footer
        if row.is_summary or row.lead.endswith((":", "=")):
            return False
        if any(len(shape.value_cells(other)) > 1 for other in others):
            return False  # several such rows are statistics of the columns
        if len(row.cells) != shape.width or not shape.fills_value_columns(row):
            return False
        cells = shape.value_cells(row)
        return len(cells) == 1 or any(map(is_value, cells))

    def _lined_up(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yield the rows whose cells can be given to their columns, and refuse any other.

        Rows may get shorter towards the end, as where columns differ in length, but never longer again.
        """
        needed = self.layout.shape.needed
        width = self.layout.width
        short: list[Row] = []
        first_remark = 0  # the first line with text beyond the last column
        for row in self._with_gaps_placed(rows, short):
            if short and len(row.cells) > len(short[-1].cells):
                raise self._ragged(short[0])
            if len(row.cells) < needed:
                short.append(row)
                continue
            if len(row.cells) > width:
                if is_meant_as_value(row.cells[needed]):
                    raise self._ragged(row)
                if not first_remark and any(row.cells[width:]):
                    first_remark = row.line
            yield row
        yield from self._kept_of_short_rows(short)
        if first_remark:
            place = self.layout.origin.place(first_remark)
            self.notes.append(f"Remarks beyond the last column were ignored, first on {place}.")

    def _with_gaps_placed(self, rows: Iterable[Row], short: list[Row]) -> Iterator[Row]:
        """Yield the rows, with an empty cell wherever aligned columns show one, and gather `_width_changes`.

        `short` holds the short rows that the caller has met so far.
        """
        needed = self.layout.shape.needed
        is_aligned = not self.layout.is_delimited
        full = self.layout.example
        previous: Row | None = None
        for row in rows:
            if previous and len(row.cells) != len(previous.cells) and row.line > previous.last_line + 1:
                self._width_changes.update([short[0].line] if short else [previous.line, row.line])
            previous = row
            if is_aligned and len(row.cells) < needed:
                row = _placed_under(full, row)
            elif len(row.cells) == len(full.cells):
                full = row
            yield row

    def _kept_of_short_rows(self, short: list[Row]) -> list[Row]:
        """Return the short rows at the end that are data. A single one was cut short as it was written."""
        if not short:
            return []
        origin = self.layout.origin
        if len(short) > 1 and not self.layout.is_delimited:
            raise self._ragged(short[0])
        last = short[-1]
        if _has_separator_between_numbers(last.lead) and not is_value(last.lead):
            raise self._ragged(last)  # it has the wrong separator
        if len(short) == 1:
            self.notes += origin.skipped_note(short, "which is cut short")
            return []
        self.notes.append(f"From {origin.place(short[0].line)} on, rows are shorter; their last cells count as empty.")
        return short

    def _ragged(self, row: Row) -> InputError:
        """Return the error for a row that has too many cells or too few."""
        origin = self.layout.origin
        count = len(row.cells)
        width = self.layout.shape.width
        if count > width:
            cause = "Look for a stray separator, or a decimal comma in a file separated by commas."
        else:
            cause = "Which is missing cannot be told: fill it in, or keep its place with a separator such as a comma."
        cells = "1 cell" if count == 1 else f"{count} cells"
        finding = (
            f"{origin.source}, {origin.place(row.line)}: {quoted(row.text.strip())} has {cells} "
            f"where the other rows have {width}."
        )
        remedy = f"{cause} If the line is not data, start it with #."
        if row.line in self._width_changes:
            return SeveralTablesError(f"{finding} The file may hold several tables.", remedy)
        return InputError(f"{finding} {remedy}")


def _placed_under(full: Row, row: Row) -> Row:
    """Return a short row with its gaps as empty cells, if its words stand right under those of a full row."""
    columns = list(_WORD.finditer(full.text.expandtabs()))
    if len(columns) != len(full.cells):
        return row
    by_start = {column.start(): index for index, column in enumerate(columns)}
    by_end = {column.end(): index for index, column in enumerate(columns)}
    text = row.text.expandtabs()
    cells = [""] * len(columns)
    for word in _WORD.finditer(text):
        matches = {by_start.get(word.start()), by_end.get(word.end())} - {None}
        index = matches.pop() if len(matches) == 1 else None
        if index is None or cells[index]:
            return row
        cells[index] = word[0]
    # Deleting a cell pulls the later ones left, which looks like a missing last cell unless its blanks remain.
    if not cells[-1] and len(text) < columns[-1].end():
        return row
    return replace(row, cells=cells)
