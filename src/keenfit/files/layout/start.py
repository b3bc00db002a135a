"""Where a table's data begins: telling titles and headers from data with a slip in it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from keenfit.files.layout.cells import is_meant_as_value, is_moment, is_value
from keenfit.files.layout.headings import Heading, HeadingReader
from keenfit.files.layout.rows import HEAD_ROWS, Row, RowShape, skipped_note


@dataclass(frozen=True)
class Layout:
    """What the top of a file says about its table. `above` is every row before the data, and `header` those
    of them that gave the headings, the lowest first."""

    reader: HeadingReader
    headings: list[Heading]
    first_line: int
    above: Sequence[Row]
    header: list[Row]
    titles: list[Row]
    notes: list[str]

    @property
    def shape(self) -> RowShape:
        """What the data rows share."""
        return self.reader.shape

    @property
    def example(self) -> Row:
        """A typical data row."""
        return self.reader.example

    @property
    def comments(self) -> list[Row]:
        """The comments nearest above the data."""
        return [row for row in self.above[-8:] if row.comment]

    @property
    def width(self) -> int:
        """The number of columns."""
        return max(self.shape.width, len(self.headings))

    @property
    def columns(self) -> list[Heading]:
        """A heading, which may be blank, for every column."""
        return self.headings + [Heading()] * (self.width - len(self.headings))


def head_of(rows: Iterable[Row]) -> list[Row]:
    """The rows from which the layout is worked out."""
    head, count = [], 0
    for row in rows:
        head.append(row)
        count += not row.comment
        if count == HEAD_ROWS:
            break
    return head


def find_layout(head: Sequence[Row], line_word: str, delimited: bool = True) -> Layout | None:
    """The layout of the table in these rows, or None if they hold no values."""
    shape = RowShape.of(head)
    if shape is None:
        return None
    typical = [index for index, row in enumerate(head) if shape.is_typical(row)]
    example = head[typical[-1]]
    widest = max(len(row.cells) for row in head[typical[0] :] if not row.comment)
    reader = HeadingReader(shape, example, widest, delimited)
    start = _first_data_row(head, _anchor(head, typical, reader), reader)
    headings, header = reader.headings(head[:start])
    titles = [row for row in head[:start] if not row.comment and row not in header]
    notes = skipped_note(titles, line_word, "above the table")
    if sum(not row.comment for row in header) > 1:
        units = ", ".join(heading.unit or "-" for heading in headings[:20])
        notes.append(f"The header, down to {line_word} {header[0].line}, was read as names and units ({units}).")
    elif header and not header[0].comment and any(map(is_value, shape.value_cells(header[0]))):
        notes.append(f"{line_word.capitalize()} {header[0].line} holds numbers, but was read as the columns' names.")
    return Layout(reader, headings, head[start].line, head[:start], header, titles, notes)


def _anchor(head: Sequence[Row], typical: Sequence[int], reader: HeadingReader) -> int:
    """The first typical row, passing over a line or two of settings that only happen to look like data."""
    for count, (before, after) in enumerate(pairwise(typical[:3]), 1):
        between = [row for row in head[before + 1 : after] if not row.comment and not _holds_values(row, reader.shape)]
        if not between or len(typical) <= 2 * count:
            continue
        spaced = head[after].line - head[before].line > after - before
        headed = _is_under_header(head, typical[0], reader)
        new_header = len(between) > 1 or (reader.shape.width > 1 and reader.names_in(between[-1]))
        if new_header and (spaced or not headed):
            return after
    return typical[0]


def _first_data_row(head: Sequence[Row], anchor: int, reader: HeadingReader) -> int:
    """Walk up from a typical row. In doubt a row is data, since a bad cell is then reported and a title is not."""
    shape = reader.shape
    doubtful: list[int] = []
    for index in range(anchor - 1, -1, -1):
        if not head[index].comment:
            if not _holds_values(head[index], shape):
                break
            doubtful.append(index)
    if not doubtful:
        return anchor

    headed = _is_under_header(head, doubtful[-1], reader)
    is_titled = any(not row.comment for row in head[: doubtful[-1]])
    if _are_numeric_settings([head[index] for index in doubtful], reader, is_titled and not headed):
        return anchor
    labelled = sum(not shape.looks_like_data(head[index]) for index in doubtful)
    top = next(index for index, row in enumerate(head) if not row.comment)
    start = anchor
    for index in doubtful:
        row = head[index]
        adjacent = head[start].line - row.line == start - index
        if _is_units_row(row, shape) or (index == top and _is_numbered_header(row, reader)):
            break
        if shape.looks_like_data(row):
            if not headed and (_is_lone_value(row, shape) or shape.is_prose(row)):
                break
        elif _is_setting(row) or labelled > 1 or not (headed or (index == top and adjacent)):
            break
        elif len(row.cells) != shape.width:
            values = sum(bool(is_value(cell)) for cell in row.cells)
            if not headed or values < len(shape.value_columns):
                break
        start = index
    return start


def _are_numeric_settings(rows: Sequence[Row], reader: HeadingReader, is_titled: bool) -> bool:
    """Return whether these rows, just above the data, are an instrument's settings and not data with slips in it.

    None has the width of the table. A slip makes a single row too wide, and a gap makes none so.
    """
    width = reader.shape.width
    if any(len(row.cells) == width for row in rows):
        return False
    too_wide = any(sum(bool(is_value(cell)) for cell in row.cells) > width for row in rows)
    are_counts = all(cell.isdecimal() for row in rows for cell in row.cells)
    has_fractions = not any(cell.isdecimal() for cell in reader.example.cells)
    return (too_wide and len(rows) > 1) or (is_titled and are_counts and has_fractions)


def _holds_values(row: Row, shape: RowShape) -> bool:
    return shape.looks_like_data(row) or any(map(is_value, shape.value_cells(row)))


def _is_under_header(head: Sequence[Row], index: int, reader: HeadingReader) -> bool:
    return bool(reader.headings(head[max(0, index - 5) : index])[0])


def _is_lone_value(row: Row, shape: RowShape) -> bool:
    """A count of the rows, or the date of the measurement."""
    alone = sum(map(bool, row.cells)) == 1 < len(shape.value_columns)
    return alone and bool(is_moment(row.lead) or (is_value(row.lead) and len(row.cells) != shape.width))


def _is_setting(row: Row) -> bool:
    return any(not is_value(cell) and (":" in cell or "=" in cell) for cell in row.cells[:3])


def _is_units_row(row: Row, shape: RowShape) -> bool:
    """A row like "s, 1, V", where 1 stands for no unit."""
    cells = shape.value_cells(row)
    return not is_meant_as_value(row.lead) and len(cells) > 2 and all(c == "1" or not is_value(c) for c in cells)


def _is_numbered_header(row: Row, reader: HeadingReader) -> bool:
    """A row like "wavelength, 10, 20, 30", or the ", 0, 1, 2" of a data frame, with only comments above it."""
    first, *rest = row.cells
    if len(row.cells) != reader.shape.width or len(rest) < 2 or is_meant_as_value(first):
        return False
    if not all(cell.isdecimal() and len(cell) < 10 for cell in rest):
        return False
    steps = {int(after) - int(before) for before, after in pairwise(rest)}
    return len(steps) == 1 and min(steps) > 0 and not all(cell.isdecimal() for cell in reader.example.cells[1:])
