"""Stage 4 also finds lines of numbers that are not points: a packed series, a wrapped row, or a count of the rows."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np

from keenfit.errors import InputError
from keenfit.files.layout.assembly import Plan
from keenfit.files.layout.rows import Row, is_whole_file, without_comments

_NARROWEST = 4  # no program packs fewer values into a line
_FEWEST_COUNTED = 5  # fewer rows than this match a number or are in order by chance
_SHORTEST_SERIES = 50  # a smaller number above a table is more likely a day or a setting
_FOOTER_LINES = 10  # that may follow a series
_LONGEST_COUNT = 12  # in digits
_STEP_TOLERANCE = 0.05  # in steps, since the ends of a scan are written with few digits

_NUMBER = re.compile(r"(?<![\w.])[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_STEP = re.compile(r"(?i)^\W*_?step[ _]?(?:size|width)?\s*[:=]\s*[.\d]")


def refuse_packed(plan: Plan, text: bytes) -> None:
    """Refuse a table without names or an axis, if what stands above it shows that its lines are not its points."""
    layout = plan.layout
    source = layout.origin.source
    width = layout.shape.width
    typical = [row for row in plan.head if layout.shape.is_typical(row)]
    first_line = typical[0].line
    is_named = layout.headings and layout.first_line == first_line
    if is_named or len(layout.shape.value_columns) < width or _begins_with_an_axis(typical):
        return
    above = [row for row in plan.head if row.line < first_line]
    if above and _is_wrapped(above[-1], typical):
        raise InputError(
            f"{source} seems to wrap each row over {len(above[-1].cells) // width} lines, since line {above[-1].line} "
            "has that many more names. Export it with one point a line."
        )
    if width >= _NARROWEST and _is_series(above, plan, text):
        raise InputError(
            f"{source} seems to be one series that is packed {width} values a line, whose x is given above line "
            f"{first_line}. Export it with one point a line. If each line is a point already, give the columns names."
        )


def counting_line(plan: Plan, text: bytes) -> Row | None:
    """Return the first line of a table without names, if its whole numbers only count the fractions under it."""
    first, *below = plan.data_in_head
    if plan.layout.headings or len(below) < _FEWEST_COUNTED or not first.is_all_counts:
        return None
    if len(first.lead) > _LONGEST_COUNT or any(row.has_count for row in below):
        return None
    # After the number of rows may come that of the columns.
    others = first.cells[1:]
    if others and str(plan.layout.shape.width) not in others:
        return None
    count = int(first.lead)
    return first if count >= _FEWEST_COUNTED and count in _lines_in_block(below, plan, text) else None


def _is_wrapped(header: Row, rows: Sequence[Row]) -> bool:
    """Return whether a header has names for several lines, and every so many lines begin with an axis."""
    lines_per_row, rest = divmod(len(header.cells), len(rows[0].cells))
    if lines_per_row < 2 or rest or len(rows) < _FEWEST_COUNTED * lines_per_row:
        return False
    return _begins_with_an_axis(rows[::lines_per_row])


def _is_series(above: Sequence[Row], plan: Plan, text: bytes) -> bool:
    """Return whether the lines above the data announce as many points as it has values, or else give a step."""
    counts = set(_announced_counts(above))
    has_step = any(_STEP.search(row.shown) for row in above)
    if not counts and not has_step:
        return False
    lines = _lines_in_block(without_comments(plan.head[len(above) :]), plan, text)
    long_counts = [count for count in counts if count >= _SHORTEST_SERIES]
    # Errors or monitor counts may double the values, and the last line need not be full.
    sizes = long_counts + [2 * count for count in long_counts]
    if any(math.ceil(size / plan.layout.shape.width) in lines for size in sizes):
        return True
    return has_step and not any(count in lines for count in counts)


def _begins_with_an_axis(rows: Sequence[Row]) -> bool:
    """Return whether the first column is in order."""
    leads = [_NUMBER.match(row.lead.replace(",", ".")) for row in rows]
    steps = np.diff([float(lead[0]) if lead else math.nan for lead in leads])
    return bool(np.all(steps >= 0) or np.all(steps <= 0))


def _announced_counts(above: Sequence[Row]) -> Iterator[int]:
    """Yield each whole number above the data, and the length of each scan that three numbers in a run describe."""
    numbers = [float(word) for row in above for word in _NUMBER.findall(row.shown)]
    yield from (int(number) for number in numbers if number.is_integer())
    for first, second, third in zip(numbers, numbers[1:], numbers[2:], strict=False):
        for step, last in ((second, third), (third, second)):
            steps = (last - first) / step if step else math.nan
            if math.isfinite(steps) and steps > 0 and abs(steps - round(steps)) < _STEP_TOLERANCE:
                yield round(steps) + 1


def _lines_in_block(rows: Sequence[Row], plan: Plan, text: bytes) -> Sequence[int]:
    """Return how many lines of numbers there may be from the first of `rows`, down to the first that is not full.

    A block that runs beyond the head is taken to reach the footer, which spares a large file a pass row by row.
    """
    shape = plan.layout.shape
    for count, row in enumerate(rows):
        if not shape.is_typical(row):
            holds_the_rest = len(row.cells) < shape.width and all(map(_NUMBER.fullmatch, row.filled))
            return [count + 1] if holds_the_rest else [count]
    if is_whole_file(plan.head):
        return [len(rows)]
    last_line = text.count(b"\n") + 1
    most = last_line - rows[0].line + 1
    return range(most - _FOOTER_LINES, most + 1)
