"""Stage 7 judges each gap among the data rows: whether the table goes on after it, or another table begins."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from keenfit.files.fields import BadCellError, Field, Floats
from keenfit.files.layout.cells import is_meant_as_value, quoted
from keenfit.files.layout.rows import Row
from keenfit.files.layout.several import are_alike, is_heading, several_tables
from keenfit.files.layout.start import Layout

DOUBTFUL_GAP = "were read as one table."
"""The note on a gap that may begin another table ends with these words."""

_COMPARED_COLUMNS = 4  # x and y are nearly always among the first, and the others need not be parsed for this
_MANY_GAPS = 1000  # once so many gaps of a kind were no boundaries, a program has put them there to space the rows

# Values do not simply go on across a gap if they move by this many of the widest steps within a block.
_JUMP_IN_X = 10  # a scan may skip a stretch
_JUMP_IN_Y = 3

# Short runs of measured values are in order by chance. These are the rows that a block needs to show something.
_ROWS_FOR_A_TREND = 3
_ROWS_FOR_A_SWEEP = 4
_ROWS_FOR_A_TREND_IN_A_LONE_COLUMN = 6


class _Gap(NamedTuple):
    """A gap between two data rows has remarks, or more empty lines than is usual in the file.

    `row` is the index of the data row under it.
    """

    row: int
    empty_lines: int
    remarks: Sequence[Row]

    @property
    def comments(self) -> list[Row]:
        return [row for row in self.remarks if row.is_comment]

    @property
    def is_wide(self) -> bool:
        """Whether the gap has two empty lines, which is how gnuplot separates data sets."""
        return self.empty_lines > 1


class _Sides(NamedTuple):
    """The numbers of one column before and after a gap, without its empty cells."""

    before: Floats
    after: Floats

    @property
    def are_filled(self) -> bool:
        return len(self.before) > 0 and len(self.after) > 0

    def jumps(self, factor: float, pick: Callable[[list[float]], float]) -> bool:
        """Return whether the step across the gap is `factor` times the widest step on the side that `pick` chooses."""
        widest = [abs(np.diff(side)).max(initial=0) for side in (self.before, self.after)]
        steps = [step for step in widest if step]
        return bool(steps and abs(self.after[0] - self.before[-1]) > factor * float(pick(steps)))


@dataclass
class _Blocks:
    """The data rows on either side of a gap, as far as the gaps next to it."""

    column: Callable[[int], Floats]
    width: int
    before: range
    after: range

    @property
    def fewest_rows(self) -> int:
        return min(len(self.before), len(self.after))

    @cached_property
    def columns(self) -> list[_Sides]:
        """The first few columns, without those that hold no numbers in either block."""
        columns = []
        for index in range(min(self.width, _COMPARED_COLUMNS)):
            values = self.column(index)
            sides = _Sides(_numbers_in(values, self.before), _numbers_in(values, self.after))
            if len(sides.before) or len(sides.after):
                columns.append(sides)
        return columns

    def go_on(self) -> bool:
        """Return whether the first column keeps its order and its pace across the gap."""
        if not self.columns or not self.columns[0].are_filled:
            return True
        x = self.columns[0]
        return bool(_direction(np.concatenate([x.before, x.after]))) and not x.jumps(_JUMP_IN_X, min)

    def jump(self) -> bool:
        """Return whether any column moves much further across the gap than between any two rows."""
        if self.fewest_rows < _ROWS_FOR_A_TREND:
            return False
        return any(sides.are_filled and sides.jumps(_JUMP_IN_Y, max) for sides in self.columns)

    def are_separate_sweeps(self) -> bool:
        """Return whether the first column is in order on both sides of the gap, but does not go on across it."""
        if self.fewest_rows < _ROWS_FOR_A_SWEEP or self.go_on():
            return False
        x = self.columns[0]
        return bool(_direction(x.before) and _direction(x.after))

    def start_again(self, is_lone_column: bool) -> bool:
        """Return whether the second block covers the ground of the first once more."""
        if self.fewest_rows < 2 or self.go_on():
            return False
        enough = _ROWS_FOR_A_TREND_IN_A_LONE_COLUMN if is_lone_column else _ROWS_FOR_A_TREND
        return any(map(_repeats, self.columns)) or _falls_back(self.columns[0], enough)

    def differ_in_width(self) -> bool:
        """Return whether a column has values in every row of one block and in none of the other."""
        counts = {(len(sides.before), len(sides.after)) for sides in self.columns}
        return self.fewest_rows > 1 and not counts.isdisjoint([(len(self.before), 0), (0, len(self.after))])


def _numbers_in(values: Floats, rows: range) -> Floats:
    block = values[rows.start : rows.stop]
    return block[~np.isnan(block)]


def _direction(values: Floats) -> int:
    """Return 1 for values that rise, -1 for values that fall, and 0 for any others."""
    steps = np.diff(values)
    return int((steps > 0).any()) - int((steps < 0).any())


def _repeats(sides: _Sides) -> bool:
    """Return whether a column that is not constant has the same numbers on both sides."""
    return bool(len(sides.before) >= _ROWS_FOR_A_TREND and np.ptp(sides.before) and np.array_equal(*sides))


def _falls_back(x: _Sides, enough: int) -> bool:
    """Return whether a column is in order on both sides, and returns to the first half of its earlier range."""
    direction = _direction(x.before)
    if not direction or not _direction(x.after):
        return False
    is_no_chance = min(len(x.before), len(x.after)) >= enough or x.before[0] == x.after[0]
    return bool(is_no_chance and (direction * x.after).min() <= np.median(direction * x.before))


def check_gaps(fields: Sequence[Field], lines: NDArray[np.int64], between: Sequence[Row], layout: Layout) -> list[str]:
    """Refuse a table if a gap among its data rows begins another one, and return a note if a gap might.

    `lines` has the line of each data row. `between` has the comments, the rows with only a label, and the further
    lines of quoted cells.
    """
    rows = np.arange(len(lines))
    if between:
        rows = np.flatnonzero(~np.isin(lines, [row.line for row in between]))
        lines = lines[rows]
    gaps = list(_gaps(lines, between))

    @cache
    def column(index: int) -> Floats:
        try:
            return fields[index].parse().values[rows]
        except BadCellError:
            return np.full(len(rows), np.nan)

    origin = layout.origin
    notes: list[str] = []
    ends = [0, *(gap.row for gap in gaps), len(rows)]
    seen: Counter[object] = Counter()
    for index, gap in enumerate(gaps):
        kind = _kind_of(gap, column(0))
        seen[kind] += 1
        if seen[kind] > _MANY_GAPS:
            continue
        blocks = _Blocks(column, len(fields), range(ends[index], gap.row), range(gap.row, ends[index + 2]))
        place = origin.place(lines[gap.row])
        sign = _sign_of_new_table(gap, blocks, layout)
        if sign:
            span = origin.span(lines[gap.row - 1] + 1, lines[gap.row] - 1)
            raise several_tables(origin.source, f"another begins on {place}, {sign}", f"delete {span}")
        if not notes and blocks.fewest_rows >= _ROWS_FOR_A_TREND and (gap.is_wide or not blocks.go_on()):
            notes = [f"The rows before and after the gap above {place} {DOUBTFUL_GAP}"]
    return notes


def _gaps(lines: NDArray[np.int64], between: Sequence[Row]) -> Iterator[_Gap]:
    """Yield the gaps among the data rows that lie on these lines."""
    steps = np.diff(lines)
    if not len(steps) or steps.max() == 1:
        return
    empty = steps - 1 - np.diff(np.searchsorted([row.line for row in between], lines))
    # Some files leave an empty line after every row.
    usual = int(np.quantile(empty, 0.5, method="lower"))
    remarks = [row for row in between if row.cells and not is_meant_as_value(row.lead)]
    remark_lines = [row.line for row in remarks]
    has_remark = np.diff(np.searchsorted(remark_lines, lines)) > 0
    for index in np.flatnonzero((empty > usual) | has_remark):
        first = bisect_left(remark_lines, lines[index])
        end = bisect_left(remark_lines, lines[index + 1])
        yield _Gap(int(index) + 1, int(empty[index]) - usual, remarks[first:end])


def _kind_of(gap: _Gap, first_column: Floats) -> object:
    """Return a key that is equal for gaps that differ only in the numbers in their remarks."""
    falls = first_column[gap.row] < first_column[gap.row - 1]
    return gap.empty_lines, falls, tuple(re.sub(r"\d+", "0", row.shown) for row in gap.remarks)


def _sign_of_new_table(gap: _Gap, blocks: _Blocks, layout: Layout) -> str | None:
    """Return the words for what shows that another table begins after a gap, or None if nothing does."""
    if _has_header_commented_out(gap, layout):
        return None
    header = _header_in(gap, blocks, layout)
    if header:
        return f"under the header {quoted(header.text.strip())}"
    if blocks.start_again(is_lone_column=len(layout.shape.value_columns) == 1):
        return "where the values start again after a gap"
    title = _title_in(gap, blocks, layout)
    if title:
        return f"under the title {quoted(title.text.strip())}"
    if gap.is_wide:
        return f"after {gap.empty_lines} empty {layout.origin.line_word}s" if _break_off(blocks) else None
    if not blocks.go_on() and blocks.differ_in_width():
        return "with other columns, after a gap"
    return None


def _break_off(blocks: _Blocks) -> bool:
    return not blocks.go_on() or blocks.jump()


def _has_plain_header(layout: Layout) -> bool:
    return bool(layout.header) and not layout.header[0].is_comment


def _has_header_commented_out(gap: _Gap, layout: Layout) -> bool:
    """Return whether the user has commented out a second header, which is the way to say that the table goes on."""
    if not _has_plain_header(layout):
        return False
    return any(is_heading(row, layout) and row.lead == layout.header[-1].lead for row in gap.comments)


def _header_in(gap: _Gap, blocks: _Blocks, layout: Layout) -> Row | None:
    """Return the comment in a gap that is the header of another table, if there is one."""
    if not _has_plain_header(layout):
        for row in gap.comments:
            if _is_like_header(row, layout):
                return row
    # A remark may have a word for each column by chance, so other names need a second sign.
    for row in gap.comments:
        if _could_be_header(row, layout):
            return row if gap.empty_lines or blocks.jump() or blocks.are_separate_sweeps() else None
    return None


def _title_in(gap: _Gap, blocks: _Blocks, layout: Layout) -> Row | None:
    """Return the comment in a gap that is the title of another table, if there is one.

    It takes two signs of these: a comment like one above the first table, an empty line (two count twice), and
    values that break off.
    """
    if not gap.comments:
        return None
    for row in gap.comments:
        if any(are_alike(row, other) for other in layout.comments):
            return row if gap.empty_lines or _break_off(blocks) else None
    if gap.is_wide or (gap.empty_lines and layout.comments and _break_off(blocks)):
        return gap.comments[0]
    return None


def _is_like_header(row: Row, layout: Layout) -> bool:
    """Return whether a comment names the columns, and at least half of them as the header does."""
    if any(row.text.split() == each.text.split() for each in layout.header):
        return True
    names = layout.reader.names_in(row) or []
    shared = sum(name == heading.name for name, heading in zip(names, layout.headings, strict=False))
    return 2 * shared >= len(names) > 0


def _could_be_header(row: Row, layout: Layout) -> bool:
    """Return whether a comment has a word for each column, and is written as the header is."""
    if not layout.header or (_has_plain_header(layout) and not layout.is_delimited):
        return False
    return len(row.cells) == layout.width > 1 and not any(map(is_meant_as_value, row.cells))
