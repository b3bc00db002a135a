"""Cutting a text that holds several tables into the lines of each."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise, takewhile

from keenfit.files.choosing import Choice
from keenfit.files.layout.cells import is_meant_as_value, is_moment, is_value
from keenfit.files.layout.rows import Row
from keenfit.files.layout.start import Layout

_CONTEXT_LINES = 6
_MANY_GAPS = 200  # trying each of so many is slow, and a program has then put them there


@dataclass
class Section:
    """Data rows from the line `first` to `last`, and what stands `above` them from the line `start` on."""

    start: int
    first: int
    last: int
    width: int
    above: list[Row] = field(default_factory=list)
    empty: int = 0  # lines above it, beyond those that follow every row


def sections_of(rows: Iterable[Row], layout: Layout, are_one: Callable[[int, int, bool], bool]) -> list[Section]:
    """The tables, each of which reaches to the `start` of the next.

    `are_one` says whether a span of lines is one table, and is told whether the gap in it has an empty line.
    """
    runs = _runs(rows, layout)
    tables = [replace(run) for run in runs[:1]]
    members = runs[:1]  # the runs of the last table
    for run in runs[1:]:
        is_cut = len(runs) > _MANY_GAPS or _opens_table(run)
        if is_cut or not are_one(_context(members), run.last, run.empty > 0):
            tables.append(replace(run))
            members = [run]
        else:
            tables[-1].last = run.last
            members.append(run)
    return tables


def _context(runs: Sequence[Section]) -> int:
    """Return the line from which enough of these runs is seen. One of a line or two shows too little by itself."""
    lines = 0
    for run in reversed(runs):
        lines += run.last - run.first + 1
        if lines > _CONTEXT_LINES:
            return run.start
    return runs[0].start


def _opens_table(run: Section) -> bool:
    """Two empty lines, as gnuplot writes, or a header."""
    names = run.above[-1].cells if run.above and not run.above[-1].comment else []
    return run.empty > 1 or (len(names) == run.width > 1 and all(names) and not any(map(is_meant_as_value, names)))


def _runs(rows: Iterable[Row], layout: Layout) -> list[Section]:
    """Data rows with nothing between them."""
    gaps: list[tuple[int, list[Row], Row]] = []  # the last line of data, the other rows, and the next row of data
    between: list[Row] = []
    last, spacings = 0, Counter[int]()
    for row, is_data in _marked(rows, layout):
        if not is_data:
            between.append(row)
            continue
        if last and not between:
            spacings[row.line - last] += 1
        if between or not last or row.line > last + 1:
            gaps.append((last, between, row))
        last, between = row.line + row.height - 1, []
    # Some files leave an empty line after every row.
    spacing = min(spacings, default=1) if spacings.total() > 2 else 1
    gaps = [(end, others, row) for end, others, row in gaps if others or not end or row.line - end > spacing]
    ends = [*(end for end, _, _ in gaps[1:]), last]
    return [_run(*gap, end, spacing) for gap, end in zip(gaps, ends, strict=False)]


def _run(previous: int, between: list[Row], first: Row, last: int, spacing: int) -> Section:
    width = len(_cells(first))
    if not previous:
        return Section(1, first.line, last, width, between)
    lines = [previous, *(row.line for row in between), first.line]
    empty = [after - before - spacing for before, after in pairwise(lines)]
    # What hangs on the table above is its footer, unless it can only be the title of this one.
    footer = between[: next((index for index, count in enumerate(empty) if count > 0), 0)]
    if not footer or (footer == between and all(row.comment or not any(map(is_value, row.cells)) for row in footer)):
        footer = list(takewhile(lambda row: row.is_summary, between))
    start = (footer[-1].line + footer[-1].height) if footer else previous + 1
    return Section(start, first.line, last, width, between[len(footer) :], max(0, *empty))


def _cells(row: Row) -> list[str]:
    """Another table may have another separator."""
    cells = row.cells if row.cells[1:] or is_value(row.lead) else re.split(r"[\s,;|]+", row.lead)
    return [cell for cell in cells if cell]


def _marked(rows: Iterable[Row], layout: Layout) -> Iterator[tuple[Row, bool]]:
    """Each row, and whether it is data. One value, as in "300 K", is a title unless more such rows adjoin it."""
    for count, group in groupby(rows, lambda row: _values_in(row, layout)):
        if count == 1:
            alike = list(group)
            yield from ((row, len(alike) > 1) for row in alike)
        else:
            yield from ((row, count > 1) for row in group)


def _values_in(row: Row, layout: Layout) -> int:
    """0 for a row that is no data, 1 for a lone value, and 2 for a row that is data beyond doubt."""
    if row.comment or not (cells := _cells(row)):
        return 0
    if not is_meant_as_value(cells[0]):
        # Settings have a label and a value too, so such rows count only in a file whose data has labels.
        return 2 * (not is_value(layout.example.lead) and not row.is_summary and layout.shape.is_typical(row))
    if layout.shape.is_typical(row):
        return 2
    values = [cell for cell in cells if is_value(cell)]
    is_prose = layout.shape.is_prose(row) and 2 * len(values) <= len(cells)
    return 0 if is_prose or all(map(is_moment, values)) else min(len(values), 2)


def choices_of(sections: Sequence[Section]) -> list[Choice]:
    """A table's name is a line above it alone, and at best one that begins as a line above another does."""
    titles = [[title for row in section.above if (title := row.shown.strip(' \t:,;"'))] for section in sections]
    uses = Counter(title for own in titles for title in set(own))
    openings = Counter(opening for own in titles for opening in set(map(_opening, own)))
    choices = []
    for section, own in zip(sections, titles, strict=True):
        distinct = [title for title in own if uses[title] == 1]
        # The file's own header stands above the first table too, and may repeat an opening such as that of a date.
        repeats = Counter(map(_opening, own))
        ranks = {title: (openings[_opening(title)] == 1, repeats[_opening(title)] > 1) for title in distinct}
        name = min(ranks, key=ranks.__getitem__, default="")
        lines = f"lines {section.first} to {section.last}" if section.last > section.first else f"line {section.first}"
        choices.append(Choice(name, lines))
    return choices


def title_lines(sections: Sequence[Section], index: int) -> list[int]:
    """The lines above a table that begin as one above another does. By itself, "Run 2" would pass for bad data."""
    others = {_opening(row.shown) for k, section in enumerate(sections) if k != index for row in section.above}
    return [row.line for row in sections[index].above if not row.comment and _opening(row.shown) in others - {""}]


def _opening(title: str) -> str:
    return re.split(r"[\s\d,;:=]", title, maxsplit=1)[0]
