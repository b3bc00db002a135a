"""Telling several tables in one file from one table with a gap, a remark or settings in it."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from keenfit.errors import InputError
from keenfit.files.layout.cells import is_meant_as_value, is_value, quoted
from keenfit.files.layout.rows import Row
from keenfit.files.layout.start import Layout
from keenfit.files.table import BadCellError, Field, Floats

_COMPARED_COLUMNS = 4
_MANY_GAPS = 1000  # once so many gaps of a kind were no boundaries, a program has put them there to space the rows
# In units of the widest step within a block: beyond these, values do not simply go on across a gap.
_JUMP_IN_X, _JUMP_IN_Y = 10, 3

DOUBTFUL_GAP = "were read as one table."


class SeveralTablesError(InputError):
    """`finding` is what shows it, and `if_one` what to do if that misleads."""

    def __init__(self, finding: str, if_one: str = "", advice: str = "Save the one to fit by itself.") -> None:
        super().__init__(finding, if_one, advice)
        self.finding, self.if_one = finding, if_one

    def __str__(self) -> str:
        finding, if_one, advice = self.args
        return f"{finding} {advice} {if_one}"


def several_tables(source: str, sign: str, if_one: str) -> SeveralTablesError:
    return SeveralTablesError(f"{source} seems to hold several tables: {sign}.", f"If there is only one, {if_one}.")


def is_heading(row: Row, layout: Layout) -> bool:
    """Whether a row repeats the header, or has nothing but words in several columns of values."""
    cells = layout.shape.value_cells(row)
    if all(map(is_meant_as_value, cells)) or row.is_summary:
        return False
    names = [heading.name for heading in layout.headings]
    return row.cells[: len(names)] == names != [] or (len(cells) > 1 and not any(map(is_meant_as_value, cells)))


def refuse_table_among(skipped: Sequence[Row], layout: Layout, source: str, line_word: str) -> None:
    """Rows that were left out as settings or a footer must not be a table of their own."""
    labelled = not is_value(layout.example.lead)

    def value_columns(row: Row) -> tuple[int, ...]:
        # Another table may have another separator.
        cells = row.cells if row.cells[1:] or is_value(row.lead) else re.split(r"[\s,;|]+", row.lead)
        if row.comment or row.is_summary or not (labelled or is_value(next(filter(None, cells), ""))):
            return ()
        return tuple(index for index, cell in enumerate(cells) if is_value(cell))

    above: Row | None = None
    for columns, group in groupby(skipped, value_columns):
        rows = list(group)
        if columns and _is_table(rows, columns, above, layout):
            lines = f"{line_word}s {rows[0].line} to {rows[-1].line}" if rows[1:] else f"{line_word} {rows[0].line}"
            sign = f"one on {lines}, and one from {line_word} {layout.first_line}"
            raise several_tables(source, sign, f"delete the other {line_word}s")
        above = None if columns else rows[-1]


def _is_table(rows: Sequence[Row], columns: Sequence[int], above: Row | None, layout: Layout) -> bool:
    names = [cell for cell in above.cells if cell] if above else []
    headed = len(names) == sum(map(bool, rows[0].cells)) > 1 and not any(map(is_value, names))
    if headed and layout.headings and names[0] == layout.headings[0].name:
        return True
    if not is_meant_as_value(rows[0].lead):  # settings have a name and a value too
        return headed and len(rows) >= 3
    if len(columns) == len(names) == len(rows[0].cells) == 1 and layout.headings:
        return len(rows) >= 3
    if len(columns) == 1 and len(rows[0].cells) > 1 and not headed:  # numbered remarks
        return False
    return len(rows) >= (2 if headed else 3 if len(columns) > 1 else 5)


@dataclass(frozen=True)
class _Gap:
    """What stands between two data rows, the second of which has the index `row`."""

    row: int
    empty: int
    remarks: Sequence[Row]


def check_gaps(
    fields: Sequence[Field],
    lines: NDArray[np.int64],
    between: Sequence[Row],
    layout: Layout,
    source: str,
    line_word: str,
) -> list[str]:
    """Refuse if a gap among the data rows begins another table, and return a note if one might.

    `between` has the comments, the rows with only a label, and the further lines of quoted cells.
    """
    rows = np.flatnonzero(~np.isin(lines, [row.line for row in between])) if between else np.arange(len(lines))
    lines = lines[rows] if between else lines
    gaps = list(_gaps(lines, between))
    if not gaps:
        return []

    @cache
    def column(index: int) -> Floats:
        try:
            return fields[index].parse().values[rows]
        except BadCellError:
            return np.full(len(rows), np.nan)

    notes: list[str] = []
    ends = [0, *(gap.row for gap in gaps), len(rows)]
    passed: Counter[object] = Counter()
    for gap, begin, end in zip(gaps, ends, ends[2:], strict=False):
        falls = column(0)[gap.row] < column(0)[gap.row - 1]
        kind = (gap.empty, falls, *(re.sub(r"\d+", "0", row.shown) for row in gap.remarks))
        passed[kind] += 1
        if passed[kind] > _MANY_GAPS:
            continue
        blocks = _Blocks(column, len(fields), slice(begin, gap.row), slice(gap.row, end), layout)
        place = f"{line_word} {lines[gap.row]}"
        if sign := _sign_of_new_table(gap, blocks, layout, line_word):
            first, last = lines[gap.row - 1] + 1, lines[gap.row] - 1
            span = f"{line_word}s {first} to {last}" if last > first else f"{line_word} {first}"
            raise several_tables(source, f"another begins on {place}, {sign}", f"delete {span}")
        if not notes and blocks.smaller > 2 and (gap.empty > 1 or not blocks.go_on()):
            notes = [f"The rows before and after the gap above {place} {DOUBTFUL_GAP}"]
    return notes


def _gaps(lines: NDArray[np.int64], between: Sequence[Row]) -> Iterable[_Gap]:
    steps = np.diff(lines)
    if not len(steps) or steps.max() == 1:
        return
    numbers = [row.line for row in between]
    empty = steps - 1 - np.diff(np.searchsorted(numbers, lines))
    # Some files leave an empty line after every row.
    usual = int(np.sort(empty)[(len(empty) - 1) // 2])
    remarks = [row for row in between if row.cells and not is_meant_as_value(row.lead)]
    numbers = [row.line for row in remarks]
    for index in np.flatnonzero((empty > usual) | (np.diff(np.searchsorted(numbers, lines)) > 0)):
        inside = remarks[bisect_left(numbers, lines[index]) : bisect_left(numbers, lines[index + 1])]
        yield _Gap(int(index) + 1, int(empty[index]) - usual, inside)


@dataclass(frozen=True)
class _Blocks:
    """The rows on either side of a gap, as far as the gaps next to it."""

    column: Callable[[int], Floats]
    width: int
    before: slice
    after: slice
    layout: Layout

    @property
    def sizes(self) -> tuple[int, int]:
        return self.before.stop - self.before.start, self.after.stop - self.after.start

    @property
    def smaller(self) -> int:
        return min(self.sizes)

    def columns(self) -> Iterable[tuple[Floats, Floats]]:
        """The first few columns that hold numbers, without their empty cells."""
        for index in range(min(self.width, _COMPARED_COLUMNS)):
            before, after = (self.column(index)[rows] for rows in (self.before, self.after))
            before, after = before[~np.isnan(before)], after[~np.isnan(after)]
            if len(before) or len(after):
                yield before, after

    def go_on(self) -> bool:
        """Whether the first column keeps its order and its pace across the gap."""
        for before, after in self.columns():
            if not len(before) or not len(after):
                return True
            return bool(_direction(np.concatenate([before, after]))) and not _jumps(before, after, min, _JUMP_IN_X)
        return True

    def jump(self) -> bool:
        """Whether any column moves much further across the gap than between any two rows."""
        return self.smaller > 2 and any(
            _jumps(*pair, max, _JUMP_IN_Y) for pair in self.columns() if all(map(len, pair))
        )

    def are_separate_sweeps(self) -> bool:
        """Whether the first column is in order on both sides of the gap, but does not go on across it."""
        first = next(iter(self.columns()), ())
        return self.smaller > 3 and all(map(_direction, first)) and not self.go_on()

    def start_again(self) -> bool:
        """Whether the second block covers the ground of the first once more."""
        if self.smaller < 2 or self.go_on():
            return False
        # Short runs of measured values are in order by chance, so a lone column must show longer ones.
        enough = 3 if len(self.layout.shape.value_columns) > 1 else 6
        for position, (before, after) in enumerate(self.columns()):
            if len(before) > 2 and np.ptp(before) and np.array_equal(before, after):
                return True
            if position == 0 and (direction := _direction(before)) and _direction(after):
                falls_back = (direction * after).min() <= np.median(direction * before)
                if falls_back and (min(len(before), len(after)) >= enough or before[0] == after[0]):
                    return True
        return False

    def differ_in_width(self) -> bool:
        """Whether a column has values in every row of one block and in none of the other."""
        counts = [(len(before), len(after)) for before, after in self.columns()]
        return self.smaller > 1 and ((self.sizes[0], 0) in counts or (0, self.sizes[1]) in counts)


def _jumps(before: Floats, after: Floats, pick: Callable[[list[float]], float], factor: float) -> bool:
    """`pick` chooses between the widest steps of the two blocks."""
    widest = [step for block in (before, after) if (step := abs(np.diff(block)).max(initial=0))]
    return bool(widest and abs(after[0] - before[-1]) > factor * pick(widest))


def _direction(values: Floats) -> int:
    """1 for values that rise, -1 for values that fall, and 0 for any others."""
    steps = np.diff(values)
    return int((steps > 0).any()) - int((steps < 0).any())


def _sign_of_new_table(gap: _Gap, blocks: _Blocks, layout: Layout, line_word: str) -> str | None:
    comments = [row for row in gap.remarks if row.comment]
    if layout.header and not layout.header[0].comment:
        # To comment out a second header is how the user says that the table goes on.
        if any(is_heading(row, layout) and row.lead == layout.header[-1].lead for row in comments):
            return None
    elif header := next((row for row in comments if _is_like_header(row, layout)), None):
        return f"under the header {quoted(header.text.strip())}"
    names = next((row for row in comments if _could_be_header(row, layout)), None)
    if names and (gap.empty or blocks.jump() or blocks.are_separate_sweeps()):
        return f"under the header {quoted(names.text.strip())}"
    if blocks.start_again():
        return "where the values start again after a gap"
    title = next((row for row in comments if any(are_alike(row, other) for other in layout.comments)), None)
    if title and gap.empty:
        return f"under the title {quoted(title.text.strip())}"
    if gap.empty > 1 and comments:
        return f"under the title {quoted(comments[0].text.strip())}"
    wide, titled = gap.empty > 1, title or (gap.empty and comments and layout.comments)
    if not (wide or titled or blocks.smaller > 1) or (blocks.go_on() and not ((wide or titled) and blocks.jump())):
        return None
    if titled:
        return f"under the title {quoted((title or comments[0]).text.strip())}"
    if wide:
        return f"after {gap.empty} empty {line_word}s"
    return "with other columns, after a gap" if blocks.differ_in_width() else None


def _is_like_header(row: Row, layout: Layout) -> bool:
    """Whether a comment names the columns, and at least half of them as the header does."""
    if any(row.text.split() == each.text.split() for each in layout.header):
        return True
    names = layout.reader.names_in(row) or []
    shared = sum(name == heading.name for name, heading in zip(names, layout.headings, strict=False))
    return 2 * shared >= len(names) > 0


def _could_be_header(row: Row, layout: Layout) -> bool:
    """Whether a comment has a word for each column, and is written as the header is."""
    styled = layout.header and (layout.header[0].comment or layout.reader.delimited)
    return bool(styled) and len(row.cells) == layout.width > 1 and not any(map(is_meant_as_value, row.cells))


def are_alike(one: Row, other: Row) -> bool:
    """Titles like "run 1" and "run 2", or "sample A" and "sample B"."""
    words, others = (re.findall(r"#|[^\W\d]+", re.sub(r"\d[\d.]*", "#", row.shown)) for row in (one, other))
    # A long title may gain a word, as where a number in it takes a prefix.
    return (len(words) == len(others) > 0 and words[0] == others[0]) or (len(words) > 3 and words[:3] == others[:3])
