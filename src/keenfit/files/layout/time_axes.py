"""Recordings whose times are not written out, but given as a start and a step above the data."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from keenfit.files.layout.cells import is_plain_number
from keenfit.files.layout.rows import Row
from keenfit.files.table import BadCellError, Field, Floats, ParsedColumn

_STEP = re.compile(
    r"(?i)(?:^\W*|[,;\t]\W{0,4})"
    r"(?:(?:sampl(?:e|ing)|time|[xt]|horizontal)[ _]?(?:interval|period|rate|freq(?:uency)?|step|inc(?:r|rement)?)"
    r"|delta[ _]?[xt]|dt|increment|interval)\b\D{0,40}(?<![a-z])\d"
    r"|(?:^\W*f_?s\b|\bf_?s ?[=:])\W*\d|\d ?[kmg]?sa?/s\b"
)
# An axis is even but for rounding and the turns of a sweep. A smooth signal is not as even as this.
_EVEN_TO = 0.01
_EVEN_SHARE = 0.8


@dataclass(frozen=True)
class TimeAxis:
    """What a header says of the times. Without `start` and `step`, it only speaks of a step.

    `samples` is the number of rows that it announces.
    """

    line: int
    start: float | None = None
    step: float | None = None
    samples: float | None = None

    def shortfall(self, rows: int) -> list[str]:
        """Return a note if there are fewer rows than announced. A file of several segments has more."""
        if self.samples is None or rows >= self.samples:
            return []
        return [f"The header announces {self.samples:,.0f} samples, but there are {rows:,}. The file may be cut short."]

    def completed(self, fields: Sequence[Field], rows: int, line_word: str) -> tuple[list[Field], list[str], bool]:
        """The fields with the times among them, notes, and whether the times are still lacking."""
        if self.start is None or self.step is None:
            if any(map(may_be_axis, fields)):
                return list(fields), [], False
            note = f"{line_word.capitalize()} {self.line} gives a step, but no column has times or runs in even steps."
            return list(fields), [note], True
        times = ParsedColumn(self.start + self.step * np.arange(rows), is_computed=True)
        first, *rest = fields
        if first.name == "X_Value":
            if not np.isnan(_values(first)).all():
                return list(fields), [], False
            name, fields = first.name, [replace(first, parse=lambda: times, aliases=("x",)), *rest]
        else:
            name, fields = "time", [*fields, Field("time", lambda: times, "s", ("x",), role="x")]
        return fields, [f"Column {name!r} was computed from the start and the step on {line_word} {self.line}."], False


def without_time_axis(head: Sequence[Row]) -> tuple[Sequence[Row], TimeAxis | None]:
    """Take a start and a step out of the header, where a Rigol scope writes them as two columns without data."""
    for index, (names, units) in enumerate(pairwise(head[:20])):
        filled = [cell.lower() for cell in names.cells if cell]
        if filled[-2:] != ["start", "increment"] or len(filled) < 3 or is_plain_number(units.lead):
            continue
        width = [cell.lower() for cell in names.cells].index("start")
        numbers = [_number([cell]) for cell in units.cells[width : width + 2]]
        if len(numbers) == 2 and None not in numbers:
            names, units = (row._replace(cells=row.cells[:width]) for row in (names, units))
            if units.cells[0] == "Sequence":  # its "X" only counts the rows
                names.cells[0], units.cells[0] = "Sequence", "-"
            return [*head[:index], names, units, *head[index + 2 :]], TimeAxis(units.line, *numbers)
    return head, None


def time_axis_in(above: Sequence[Row]) -> TimeAxis | None:
    """What the settings above a table say: LabVIEW's X0 and Delta_X, or just that there is a step."""
    by_name = {row.lead: row for row in above}
    if {"X0", "Delta_X", "X_Value"} <= by_name.keys():
        numbers = [
            _number(by_name[name].cells[1:]) if name in by_name else None for name in ("X0", "Delta_X", "Samples")
        ]
        return TimeAxis(by_name["Delta_X"].line, *numbers)
    return next((TimeAxis(row.line) for row in above if _STEP.search(row.shown)), None)


def _number(cells: Sequence[str]) -> float | None:
    """The one number that all channels share."""
    numbers = {float(cell.replace(",", ".")) if is_plain_number(cell) else None for cell in cells if cell}
    return numbers.pop() if len(numbers) == 1 else None


def _values(field: Field) -> Floats:
    try:
        return field.parse().values
    except BadCellError:
        return np.zeros(1)


def may_be_axis(field: Field) -> bool:
    """Return whether a column is called a time, holds dates, or runs in even steps."""
    try:
        column = field.parse()
    except BadCellError:
        return False
    if re.match(r"(?i)(?:t|x|x_value|time\w*|zeit)\b", field.name) or column.unit.startswith("s since"):
        return not np.isnan(column.values).all()
    steps = abs(np.diff(column.values[np.isfinite(column.values)]))
    usual = np.median(steps) if len(steps) else 0
    return bool(usual and np.mean(abs(steps - usual) <= _EVEN_TO * usual) >= _EVEN_SHARE)
