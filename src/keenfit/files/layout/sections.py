"""A text that holds several tables is cut here into the lines of each, and each gets a name to choose it by."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import groupby, pairwise, takewhile
from typing import NamedTuple

from keenfit.files.choosing import Choice
from keenfit.files.layout.cells import is_meant_as_value, is_moment, is_value
from keenfit.files.layout.rows import Origin, Row
from keenfit.files.layout.start import Layout

_CONTEXT_LINES = 6  # of data above a gap; a line or two show too little by themselves
_MANY_GAPS = 200  # trying each of so many is slow, and a program has then put them there


@dataclass(frozen=True)
class Section:
    """A section has data rows from the line `first` to `last`, and other rows `above` them from the line `start` on.

    `empty_lines` counts those above it, beyond any that follow every row.
    """

    start: int
    first: int
    last: int
    width: int
    above: list[Row]
    empty_lines: int = 0


class _Opening(NamedTuple):
    """A data row that does not directly follow another, the last line of data before it, and the rows between."""

    row: Row
    previous_line: int
    between: list[Row]


class _Kind(Enum):
    TEXT = auto()
    LONE_VALUE = auto()
    DATA = auto()


def sections_of(rows: Iterable[Row], layout: Layout, are_one: Callable[[int, int, bool], bool]) -> list[Section]:
    """Return the tables, each of which reaches to the `start` of the next.

    `are_one` says whether a span of lines is one table, and is told whether the gap in it has an empty line.
    """
    runs = _runs(rows, layout)
    tables: list[list[Section]] = []  # the runs of each
    for run in runs:
        is_cut = not tables or len(runs) > _MANY_GAPS or _opens_table(run)
        if is_cut or not are_one(_start_of_context(tables[-1]), run.last, run.empty_lines > 0):
            tables.append([run])
        else:
            tables[-1].append(run)
    return [replace(own[0], last=own[-1].last) for own in tables]


def _start_of_context(runs: Sequence[Section]) -> int:
    """Return the line from which enough of these runs is seen to judge the gap under them."""
    lines = 0
    for run in reversed(runs):
        lines += run.last - run.first + 1
        if lines > _CONTEXT_LINES:
            return run.start
    return runs[0].start


def _opens_table(run: Section) -> bool:
    """Return whether a run stands under two empty lines, as gnuplot writes, or under a header."""
    if run.empty_lines > 1:
        return True
    if not run.above or run.above[-1].is_comment:
        return False
    names = run.above[-1].cells
    return len(names) == run.width > 1 and all(names) and not any(map(is_meant_as_value, names))


def _runs(rows: Iterable[Row], layout: Layout) -> list[Section]:
    """Return the runs of data rows that have nothing between them."""
    openings: list[_Opening] = []
    between: list[Row] = []
    spacings: Counter[int] = Counter()
    last_line = 0
    for row, is_data in _marked(rows, layout):
        if not is_data:
            between.append(row)
            continue
        if last_line and not between:
            spacings[row.line - last_line] += 1
        if between or not last_line or row.line > last_line + 1:
            openings.append(_Opening(row, last_line, between))
        last_line = row.last_line
        between = []
    if not openings:
        return []
    # Some files leave an empty line after every row. Two rows are too few to show that.
    spacing = min(spacings) if spacings.total() > 2 else 1
    first, *later = openings
    later = [each for each in later if each.between or each.row.line - each.previous_line > spacing]
    ends = [*(each.previous_line for each in later), last_line]
    return [_run(opening, end, spacing) for opening, end in zip([first, *later], ends, strict=True)]


def _run(opening: _Opening, last: int, spacing: int) -> Section:
    """Return the run from an opening down to the line `last`, without the footer of the table above."""
    first, previous_line, between = opening
    width = len(_filled_cells(first))
    if not previous_line:
        return Section(1, first.line, last, width, between)
    lines = [previous_line, *(row.line for row in between), first.line]
    empty_lines = [after - before - spacing for before, after in pairwise(lines)]
    footer = _footer_among(between, empty_lines)
    start = 1 + (footer[-1].last_line if footer else previous_line)
    return Section(start, first.line, last, width, between[len(footer) :], max(0, *empty_lines))


def _footer_among(between: list[Row], empty_lines: Sequence[int]) -> list[Row]:
    """Return the rows that hang on the table above, unless they can only be the title of the table below.

    `empty_lines` has those above each row, and those under the last.
    """
    hanging = next((index for index, count in enumerate(empty_lines) if count > 0), 0)
    footer = between[:hanging]
    has_values = any(not row.is_comment and row.value_columns for row in footer)
    if footer and (hanging < len(between) or has_values):
        return footer
    return list(takewhile(lambda row: row.is_summary, between))


def _filled_cells(row: Row) -> list[str]:
    return [cell for cell in row.cells_by_any_separator() if cell]


def _marked(rows: Iterable[Row], layout: Layout) -> Iterator[tuple[Row, bool]]:
    """Yield each row, and whether it is data. One value, as in "300 K", is a title unless more such rows adjoin it."""
    for kind, group in groupby(rows, lambda row: _kind_of(row, layout)):
        if kind is _Kind.LONE_VALUE:
            alike = list(group)
            yield from ((row, len(alike) > 1) for row in alike)
        else:
            yield from ((row, kind is _Kind.DATA) for row in group)


def _kind_of(row: Row, layout: Layout) -> _Kind:
    """Return what a row is by itself. It may belong to a table of another shape than the layout's."""
    shape = layout.shape
    cells = _filled_cells(row)
    if row.is_comment or not cells:
        return _Kind.TEXT
    if not is_meant_as_value(cells[0]):
        # Settings have a label and a value too, so such rows count only in a file whose data has labels.
        return _Kind.DATA if layout.has_labels and not row.is_summary and shape.is_typical(row) else _Kind.TEXT
    if shape.is_typical(row):
        return _Kind.DATA
    values = [cell for cell in cells if is_value(cell)]
    is_prose = shape.is_prose(row) and 2 * len(values) <= len(cells)
    if is_prose or all(map(is_moment, values)):
        return _Kind.TEXT
    return _Kind.DATA if len(values) > 1 else _Kind.LONE_VALUE


def choices_of(sections: Sequence[Section], origin: Origin) -> list[Choice]:
    """Return each table with its name: a line above it alone, and at best one that begins as one above another does."""
    titles = [_titles_of(section) for section in sections]
    tables_with_title = Counter(title for own in titles for title in set(own))
    tables_with_word = Counter(word for own in titles for word in set(map(_first_word, own)))

    def name_among(own: list[str]) -> str:
        distinct = [title for title in own if tables_with_title[title] == 1]
        in_a_series = [title for title in distinct if tables_with_word[_first_word(title)] > 1]
        # The file's own header stands above the first table too, and may repeat a first word such as that of a date.
        uses = Counter(map(_first_word, own))
        return min(in_a_series or distinct, key=lambda title: uses[_first_word(title)] > 1, default="")

    return [
        Choice(name_among(own), origin.span(section.first, section.last))
        for section, own in zip(sections, titles, strict=True)
    ]


def title_lines(sections: Sequence[Section], index: int) -> list[int]:
    """Return the lines above a table that begin as one above another does. Alone, "Run 2" would pass for bad data."""
    others = [*sections[:index], *sections[index + 1 :]]
    words = {_first_word(row.shown) for section in others for row in section.above} - {""}
    return [row.line for row in sections[index].above if not row.is_comment and _first_word(row.shown) in words]


def _titles_of(section: Section) -> list[str]:
    titles = (row.shown.strip(' \t:,;"') for row in section.above)
    return [title for title in titles if title]


def _first_word(title: str) -> str:
    return re.split(r"[\s\d,;:=]", title, maxsplit=1)[0]
