"""Stage 7 adds the times of a recording that gives them only as a start and a step above the data."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from keenfit.files.fields import BadCellError, Field, ParsedColumn
from keenfit.files.layout.cells import is_plain_number, plain_number
from keenfit.files.layout.rows import Origin, Row

_speaks_of_a_step = re.compile(
    r"(?i)(?:^\W*|[,;\t]\W{0,4})"  # a cell like "Sample interval: 0.1"
    r"(?:(?:sampl(?:e|ing)|time|[xt]|horizontal)[ _]?(?:interval|period|rate|freq(?:uency)?|step|inc(?:r|rement)?)"
    r"|delta[ _]?[xt]|dt|increment|interval)\b\D{0,40}(?<![a-z])\d"
    r"|(?:^\W*f_?s\b|\bf_?s ?[=:])\W*\d"  # fs = 1000
    r"|\d ?[kmg]?sa?/s\b"  # 2 MSa/s
).search
_is_name_of_time = re.compile(r"(?i)(?:t|x|x_value|time\w*|zeit)\b").match

# An axis is even but for rounding and the turns of a sweep. A smooth signal is not as even as this.
_EVEN_TO = 0.01
_EVEN_SHARE = 0.8

_RIGOL_ROWS = 20  # its header opens the file, below a few titles at most
_LABVIEW_TIMES = "X_Value"


class TimedFields(NamedTuple):
    """The fields of a table after its times were sought, and what the user is told of that."""

    fields: Sequence[Field]
    notes: list[str]
    lacks_times: bool = False


@dataclass(frozen=True)
class TimeAxis:
    """A header gives a time axis on this `line`. Without `start` and `step`, it only says that there is a step.

    `samples` is the number of rows that it announces.
    """

    line: int
    start: float | None = None
    step: float | None = None
    samples: float | None = None

    def notes_on_length(self, rows: int) -> list[str]:
        """Return a note if there are fewer rows than announced. A file of several segments has more."""
        if self.samples is None or rows >= self.samples:
            return []
        return [f"The header announces {self.samples:,.0f} samples, but there are {rows:,}. The file may be cut short."]

    def applied_to(self, fields: Sequence[Field], rows: int, origin: Origin) -> TimedFields:
        """Return the fields with the times among them, if those can be computed and are not written out."""
        place = origin.place(self.line)
        if self.start is None or self.step is None:
            if any(map(may_be_axis, fields)):
                return TimedFields(fields, [])
            note = f"{place.capitalize()} gives a step, but no column has times or runs in even steps."
            return TimedFields(fields, [note], lacks_times=True)

        times = ParsedColumn(self.start + self.step * np.arange(rows), is_computed=True)
        first, *rest = fields
        if first.name != _LABVIEW_TIMES:
            computed = Field("time", lambda: times, "s", ("x",), role="x")
            fields = [*fields, computed]
        elif _is_empty(first):
            computed = replace(first, parse=lambda: times, aliases=("x",))
            fields = [computed, *rest]
        else:
            return TimedFields(fields, [])
        return TimedFields(fields, [f"Column {computed.name!r} was computed from the start and the step on {place}."])


def without_time_axis(head: Sequence[Row]) -> tuple[Sequence[Row], TimeAxis | None]:
    """Return the head without the start and the step that a Rigol scope writes as two last columns, and those two."""
    for index, (names, units) in enumerate(pairwise(head[:_RIGOL_ROWS])):
        filled = names.filled
        has_both = len(filled) > 2 and [name.lower() for name in filled[-2:]] == ["start", "increment"]
        if not has_both or is_plain_number(units.lead):
            continue
        width = [name.lower() for name in names.cells].index("start")
        numbers = [plain_number(cell) for cell in units.cells[width : width + 2]]
        if len(numbers) == 2 and None not in numbers:
            header = _rigol_header(names, units, width)
            return [*head[:index], *header, *head[index + 2 :]], TimeAxis(units.line, *numbers)
    return head, None


def _rigol_header(names: Row, units: Row, width: int) -> list[Row]:
    """Return the two rows of a Rigol header, cut to the columns that hold data."""
    kept_names = names.cells[:width]
    kept_units = units.cells[:width]
    if kept_units[:1] == ["Sequence"]:  # its "X" only counts the rows
        kept_names[0] = "Sequence"
        kept_units[0] = "-"
    return [replace(names, cells=kept_names), replace(units, cells=kept_units)]


def time_axis_in(above: Sequence[Row]) -> TimeAxis | None:
    """Return what the settings above a table say: LabVIEW's X0 and Delta_X, or just that there is a step."""
    settings = {row.lead: row for row in above}
    if {"X0", "Delta_X", _LABVIEW_TIMES} <= settings.keys():
        step = settings["Delta_X"]
        samples = _shared_number(settings["Samples"]) if "Samples" in settings else None
        return TimeAxis(step.line, _shared_number(settings["X0"]), _shared_number(step), samples)
    return next((TimeAxis(row.line) for row in above if _speaks_of_a_step(row.shown)), None)


def _shared_number(setting: Row) -> float | None:
    """Return the number that a setting gives to each channel, or None if they differ."""
    numbers = {plain_number(cell) for cell in setting.cells[1:] if cell}
    return numbers.pop() if len(numbers) == 1 else None


def _is_empty(field: Field) -> bool:
    try:
        return bool(np.isnan(field.parse().values).all())
    except BadCellError:
        return False


def may_be_axis(field: Field) -> bool:
    """Return whether a column is called a time, holds dates, or runs in even steps."""
    try:
        column = field.parse()
    except BadCellError:
        return False
    if _is_name_of_time(field.name) or column.unit.startswith("s since"):
        return not np.isnan(column.values).all()
    steps = abs(np.diff(column.values[np.isfinite(column.values)]))
    usual = np.median(steps) if len(steps) else 0
    return bool(usual and np.mean(abs(steps - usual) <= _EVEN_TO * usual) >= _EVEN_SHARE)
