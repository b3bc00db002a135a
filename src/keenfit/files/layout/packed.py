"""Lines of numbers that are not points: a series packed several values a line, a wrapped row, or a count."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np

from keenfit.errors import InputError
from keenfit.files.layout.rows import HEAD_ROWS, Row
from keenfit.files.layout.start import Layout

_NARROWEST = 4  # no program packs fewer values into a line
_NUMBER = re.compile(r"(?<![\w.])[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_FEWEST_COUNTED = 5  # fewer rows than this match a number or are in order by chance
_SHORTEST_SERIES = 50  # a smaller number above a table is more likely a day or a setting
_FOOTER_LINES = 10
_LONGEST_COUNT = 12  # in digits
_STEP = re.compile(r"(?i)^\W*_?step[ _]?(?:size|width)?\s*[:=]\s*[.\d]")
_STEP_TOLERANCE = 0.05  # in steps, since the ends of a scan are written with few digits


def refuse_packed(head: Sequence[Row], text: bytes, layout: Layout, source: str) -> None:
    """Refuse a table without names or an axis, if what stands above it shows that its lines are not its points.

    `head` is the top of `text`.
    """
    width = layout.shape.width
    typical = [row for row in head if layout.shape.is_typical(row)]
    if layout.headings and layout.first_line == typical[0].line:
        return
    if len(layout.shape.value_columns) < width or _begins_with_an_axis(typical):
        return
    first_line = typical[0].line
    above = [row for row in head if row.line < first_line]
    lines_per_row, rest = divmod(len(above[-1].cells) if above else 0, width)
    if lines_per_row > 1 and not rest and _are_in_step(typical, lines_per_row):
        raise InputError(
            f"{source} seems to wrap each row over {lines_per_row} lines, since line {above[-1].line} has that many "
            "more names. Export it with one point a line."
        )
    if width >= _NARROWEST and _is_series(above, head, text, layout):
        raise InputError(
            f"{source} seems to be one series that is packed {width} values a line, whose x is given above line "
            f"{first_line}. Export it with one point a line. If each line is a point already, give the columns names."
        )


def counting_line(head: Sequence[Row], text: bytes, layout: Layout) -> Row | None:
    """Return the first line of a table without names, if its whole numbers only count the fractions under it."""
    data = [row for row in head if row.line >= layout.first_line and not row.comment]
    if layout.headings or len(data) <= _FEWEST_COUNTED or not all(cell.isdecimal() for cell in data[0].cells):
        return None
    if len(data[0].lead) > _LONGEST_COUNT or any(cell.isdecimal() for row in data[1:] for cell in row.cells):
        return None
    count = int(data[0].lead)
    if count < _FEWEST_COUNTED or (len(data[0].cells) > 1 and str(layout.shape.width) not in data[0].cells[1:]):
        return None
    return data[0] if count in _lines_in_block(data[1:], head, text, layout) else None


def _is_series(above: Sequence[Row], head: Sequence[Row], text: bytes, layout: Layout) -> bool:
    """Return whether the lines above the data announce as many points as it has values, or else give a step."""
    counts = set(_announced_counts(above))
    has_step = any(_STEP.search(row.shown) for row in above)
    if not counts and not has_step:
        return False
    lines = _lines_in_block([row for row in head[len(above) :] if not row.comment], head, text, layout)
    # Errors or monitor counts may double the values, and the last line need not be full.
    sizes = [multiple * count for count in counts if count >= _SHORTEST_SERIES for multiple in (1, 2)]
    if any(math.ceil(size / layout.shape.width) in lines for size in sizes):
        return True
    return has_step and not any(count in lines for count in counts)


def _are_in_step(rows: Sequence[Row], period: int) -> bool:
    """Return whether every so many rows begin with an axis, over too many rows for that to be chance."""
    return len(rows) >= _FEWEST_COUNTED * period and _begins_with_an_axis(rows[::period])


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


def _lines_in_block(rows: Sequence[Row], head: Sequence[Row], text: bytes, layout: Layout) -> range:
    """Return how many lines of numbers there may be from the first of `rows`, down to the first that is not full.

    A block that runs beyond the head is taken to reach the footer, which spares a large file a pass row by row.
    """
    for count, row in enumerate(rows):
        if not layout.shape.is_typical(row):
            is_rest = len(row.cells) < layout.shape.width and all(map(_NUMBER.fullmatch, filter(None, row.cells)))
            return range(count + is_rest, count + is_rest + 1)
    if sum(not row.comment for row in head) < HEAD_ROWS:
        return range(len(rows), len(rows) + 1)
    most = text.count(b"\n") + 2 - rows[0].line
    return range(most - _FOOTER_LINES, most + 1)
