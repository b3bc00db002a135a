"""Text and sheets share these steps: from the head to a plan, and from the data rows to a table."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from keenfit.errors import InputError
from keenfit.files.fields import Field
from keenfit.files.layout.body import Body
from keenfit.files.layout.cells import quoted
from keenfit.files.layout.gaps import check_gaps
from keenfit.files.layout.rows import Origin, Row, head_of, without_comments
from keenfit.files.layout.several import refuse_table_among
from keenfit.files.layout.sideways import refuse_sideways
from keenfit.files.layout.start import Layout, find_layout
from keenfit.files.layout.time_axes import TimeAxis, may_be_axis, time_axis_in, without_time_axis
from keenfit.files.table import Table


@dataclass(frozen=True)
class Plan:
    """The head of a file, and what it says about reading the rest."""

    head: Sequence[Row]
    layout: Layout
    time_axis: TimeAxis | None

    @property
    def data_in_head(self) -> list[Row]:
        """The rows of the head from the first data row on, without comments."""
        return without_comments(self.head[len(self.layout.above) :])

    def body(self) -> Body:
        """Return the filter for the data rows, or refuse a head that is not that of one upright table (stage 4)."""
        layout = self.layout
        refuse_table_among(layout.above, layout)
        rows = [row for row in self.data_in_head if layout.shape.value_cells(row)]
        refuse_sideways(rows, layout)
        return Body(layout, _judged_first_row(rows, layout))

    def table(self, body: Body, fields: Sequence[Field], lines: range | NDArray[np.int64]) -> Table:
        """Return the table of the rows that have passed `body`, and that lie on these lines (stage 7)."""
        source, line_word = self.layout.origin
        notes = self.layout.notes + body.notes
        if not isinstance(lines, range):
            notes += check_gaps(fields, lines, body.between, self.layout)
        if self.time_axis is None or not fields:
            return Table(source, fields, lines, line_word=line_word, notes=notes)
        timed = self.time_axis.applied_to(fields, len(lines), self.layout.origin)
        return Table(
            source,
            timed.fields,
            lines,
            line_word=line_word,
            notes=notes + timed.notes + self.time_axis.notes_on_length(len(lines)),
            lacks_times=timed.lacks_times,
            is_ordered=may_be_axis(timed.fields[0]),
        )


def plan_for(rows: Iterable[Row], origin: Origin, is_delimited: bool = True) -> Plan | None:
    """Return the plan for a file with these rows, or None if its head holds no values (stage 3)."""
    head, time_axis = without_time_axis(head_of(rows))
    layout = find_layout(head, origin, is_delimited)
    if layout is None:
        return None
    return Plan(head, layout, time_axis or time_axis_in(layout.above))


def _judged_first_row(rows: Sequence[Row], layout: Layout) -> list[str]:
    """Return a note if the first row is 0, 1 and so on, as pandas heads columns that have no names.

    It is refused if no row below has a whole number, since it is then written unlike the data.
    """
    if layout.headings or not layout.is_delimited or len(rows) < 2:
        return []
    first, *below = rows
    if len(first.cells) < 2 or first.cells != [str(index) for index in range(len(first.cells))]:
        return []
    place = layout.origin.place(first.line)
    doubt = f"{quoted(first.shown)} may be a point, or the header that pandas gives to columns without names."
    if any(cell.lstrip("+-").isdecimal() for row in below for cell in row.cells):
        return [f"{place.capitalize()} was read as data, though {doubt}"]
    raise InputError(
        f"{layout.origin.source}, {place}: {doubt} If it is a header, delete it or write names there. "
        "If it is a point, put names above it."
    )
