"""Stage 3 finds where a table's data begins, by telling titles and headers from data that has a slip in it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from keenfit.files.layout.cells import is_meant_as_value, is_moment, is_value
from keenfit.files.layout.headings import SEARCHED_ROWS, Heading, HeadingReader
from keenfit.files.layout.rows import Origin, Row, RowShape, shape_of, without_comments

_NEAR_ROWS = 8  # comments further above the data describe the file, and are no title of this table
_UNITS_IN_A_NOTE = 20
_MOST_ROWS_LIKE_DATA = 2  # more rows like the data than this are data, and no settings
_CELLS_OF_A_SETTING = 3  # as in "gain = 10"
_LONGEST_COLUMN_NUMBER = 9  # in digits; longer numbers are times or serial numbers


@dataclass(frozen=True)
class Layout:
    """A layout holds what the head of a file says about its table.

    Attributes
    ----------
    above
        Every row before the data.
    header
        Those of them that gave the headings, the lowest first.
    titles
        The others that are no comments.
    """

    origin: Origin
    reader: HeadingReader
    headings: list[Heading]
    first_line: int
    above: Sequence[Row]
    header: list[Row]
    titles: list[Row]
    notes: list[str]

    @property
    def shape(self) -> RowShape:
        """The shape that the data rows share."""
        return self.reader.shape

    @property
    def example(self) -> Row:
        """A typical data row."""
        return self.reader.example

    @property
    def is_delimited(self) -> bool:
        """Whether an empty cell keeps its place, as it does not between runs of blanks."""
        return self.reader.is_delimited

    @property
    def has_labels(self) -> bool:
        """Whether the data rows open with a label, as settings do."""
        return not is_value(self.example.lead)

    @property
    def comments(self) -> list[Row]:
        """The comments nearest above the data."""
        return [row for row in self.above[-_NEAR_ROWS:] if row.is_comment]

    @property
    def width(self) -> int:
        """The number of columns."""
        return max(self.shape.width, len(self.headings))

    @property
    def columns(self) -> list[Heading]:
        """A heading, which may be blank, for every column."""
        return self.headings + [Heading()] * (self.width - len(self.headings))


def find_layout(head: Sequence[Row], origin: Origin, is_delimited: bool) -> Layout | None:
    """Return the layout of the table in these rows, or None if they hold no values."""
    shape = shape_of(head)
    if shape is None:
        return None
    typical = [index for index, row in enumerate(head) if shape.is_typical(row)]
    widest = max(len(row.cells) for row in without_comments(head[typical[0] :]))
    reader = HeadingReader(shape, head[typical[-1]], widest, is_delimited)
    start = _first_data_row(head, _first_sure_row(head, typical, reader), reader)
    above = head[:start]
    headings, header = reader.headings(above)
    titles = [row for row in without_comments(above) if row not in header]
    notes = origin.skipped_note(titles, "above the table") + _notes_on_header(header, headings, shape, origin)
    return Layout(origin, reader, headings, head[start].line, above, header, titles, notes)


def _notes_on_header(header: Sequence[Row], headings: Sequence[Heading], shape: RowShape, origin: Origin) -> list[str]:
    """Return a note if a row of the header could also have been data."""
    if not header:
        return []
    lowest = header[0]
    place = origin.place(lowest.line)
    if len(without_comments(header)) > 1:
        units = ", ".join(heading.unit or "-" for heading in headings[:_UNITS_IN_A_NOTE])
        return [f"The header, down to {place}, was read as names and units ({units})."]
    if not lowest.is_comment and any(map(is_value, shape.value_cells(lowest))):
        return [f"{place.capitalize()} holds numbers, but was read as the columns' names."]
    return []


def _first_sure_row(head: Sequence[Row], typical: Sequence[int], reader: HeadingReader) -> int:
    """Return the index of the first typical row, passing over a line or two of settings that look like data.

    Those show by a header under them, and by more data under that.
    """
    for passed, (before, after) in enumerate(pairwise(typical[: _MOST_ROWS_LIKE_DATA + 1]), 1):
        texts = [row for row in without_comments(head[before + 1 : after]) if not _holds_values(row, reader.shape)]
        if not texts or len(typical) <= 2 * passed:
            continue
        is_header = len(texts) > 1 or (reader.shape.width > 1 and reader.names_in(texts[-1]))
        if is_header and (_has_empty_line(head, before, after) or not _is_under_header(head, typical[0], reader)):
            return after
    return typical[0]


def _first_data_row(head: Sequence[Row], sure: int, reader: HeadingReader) -> int:
    """Return the index of the first data row, by walking up from the row `sure`.

    In doubt a row is data, since a bad cell is then reported, whereas a title is passed over.
    """
    shape = reader.shape
    doubtful = _rows_with_values_above(head, sure, shape)
    if not doubtful:
        return sure
    is_headed = _is_under_header(head, doubtful[-1], reader)
    top = next(index for index, row in enumerate(head) if not row.is_comment)
    is_titled = top < doubtful[-1] and not is_headed
    if _are_numeric_settings([head[index] for index in doubtful], reader, is_titled):
        return sure

    # One row that opens with a label may be a slip, but several are a list of settings.
    allows_label = sum(not shape.looks_like_data(head[index]) for index in doubtful) <= 1
    start = sure
    for index in doubtful:
        row = head[index]
        if _is_units_row(row, shape) or (index == top and _is_numbered_header(row, reader)):
            break
        if shape.looks_like_data(row):
            is_data = is_headed or not _is_title_with_value(row, shape)
        else:
            opens_the_file = index == top and not _has_empty_line(head, index, start)
            is_data = allows_label and _may_have_bad_first_cell(row, shape, is_headed, opens_the_file)
        if not is_data:
            break
        start = index
    return start


def _rows_with_values_above(head: Sequence[Row], sure: int, shape: RowShape) -> list[int]:
    """Return the indices of the rows from `sure` up to the first without values, passing over comments."""
    indices = []
    for index in reversed(range(sure)):
        if head[index].is_comment:
            continue
        if not _holds_values(head[index], shape):
            break
        indices.append(index)
    return indices


def _are_numeric_settings(rows: Sequence[Row], reader: HeadingReader, is_titled: bool) -> bool:
    """Return whether these rows, just above the data, are an instrument's settings and not data with slips in it."""
    width = reader.shape.width
    if any(len(row.cells) == width for row in rows):
        return False
    # A slip makes a single row too wide, and a missing cell makes none so.
    if len(rows) > 1 and any(len(row.value_columns) > width for row in rows):
        return True
    return is_titled and all(row.is_all_counts for row in rows) and not reader.example.has_count


def _may_have_bad_first_cell(row: Row, shape: RowShape, is_headed: bool, opens_the_file: bool) -> bool:
    """Return whether a row that opens with a label stands where data would, and has the cells for it."""
    if _is_setting(row):
        return False
    if len(row.cells) == shape.width:
        return is_headed or opens_the_file
    return is_headed and len(row.value_columns) >= len(shape.value_columns)


def _holds_values(row: Row, shape: RowShape) -> bool:
    return shape.looks_like_data(row) or any(map(is_value, shape.value_cells(row)))


def _has_empty_line(head: Sequence[Row], upper: int, lower: int) -> bool:
    """Return whether there are more lines than rows between the rows with these indices."""
    return head[lower].line - head[upper].line > lower - upper


def _is_under_header(head: Sequence[Row], index: int, reader: HeadingReader) -> bool:
    headings, _ = reader.headings(head[max(0, index - SEARCHED_ROWS) : index])
    return bool(headings)


def _is_title_with_value(row: Row, shape: RowShape) -> bool:
    """Return whether a row is the date of the measurement, a count of the rows, or a sentence."""
    is_alone = len(row.filled) == 1 and len(shape.value_columns) > 1
    is_count = is_value(row.lead) and len(row.cells) != shape.width
    return bool(is_alone and (is_moment(row.lead) or is_count)) or shape.is_prose(row)


def _is_setting(row: Row) -> bool:
    """Return whether a row opens like "gain: 10" or "gain = 10"."""
    return any(not is_value(cell) and (":" in cell or "=" in cell) for cell in row.cells[:_CELLS_OF_A_SETTING])


def _is_units_row(row: Row, shape: RowShape) -> bool:
    """Return whether a row is like "s, 1, V", where 1 stands for no unit."""
    cells = shape.value_cells(row)
    if is_meant_as_value(row.lead) or len(cells) <= 2:
        return False
    return all(cell == "1" or not is_value(cell) for cell in cells)


def _is_numbered_header(row: Row, reader: HeadingReader) -> bool:
    """Return whether a row is like "wavelength, 10, 20, 30" or a data frame's ", 0, 1, 2", above fractions."""
    first, *rest = row.cells
    if len(row.cells) != reader.shape.width or len(rest) < 2 or is_meant_as_value(first):
        return False
    if not all(cell.isdecimal() and len(cell) <= _LONGEST_COLUMN_NUMBER for cell in rest):
        return False
    steps = {int(after) - int(before) for before, after in pairwise(rest)}
    rises_evenly = len(steps) == 1 and min(steps) > 0
    return rises_evenly and not all(map(str.isdecimal, reader.example.cells[1:]))
