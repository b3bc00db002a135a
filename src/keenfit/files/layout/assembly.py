"""The steps that text and sheets share: from rows to a layout, and from columns to a table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from keenfit.errors import InputError
from keenfit.files.layout.body import Body
from keenfit.files.layout.boundaries import check_gaps, refuse_table_among
from keenfit.files.layout.cells import quoted
from keenfit.files.layout.rows import Row
from keenfit.files.layout.sideways import refuse_sideways
from keenfit.files.layout.start import Layout, find_layout
from keenfit.files.layout.time_axes import TimeAxis, may_be_axis, time_axis_in, without_time_axis
from keenfit.files.table import Field, Table


@dataclass(frozen=True)
class Plan:
    """What the top of a file, `head`, says about reading it."""

    head: Sequence[Row]
    layout: Layout
    time_axis: TimeAxis | None

    @classmethod
    def of(cls, head: Sequence[Row], line_word: str, delimited: bool = True) -> Plan | None:
        """None if the rows hold no values."""
        head, time_axis = without_time_axis(head)
        layout = find_layout(head, line_word, delimited)
        return cls(head, layout, time_axis or time_axis_in(layout.above)) if layout else None

    def body(self, source: str, line_word: str) -> Body:
        """What picks out the data rows, if the top of the file is that of one upright table."""
        layout = self.layout
        refuse_table_among(layout.above, layout, source, line_word)
        rows = [row for row in self.head[len(layout.above) :] if not row.comment and layout.shape.value_cells(row)]
        refuse_sideways(rows, layout, source)
        notes = _judged_first_row(rows, layout, source, line_word)
        return Body(source, layout, line_word, layout.reader.delimited, notes)

    def table(self, body: Body, fields: Sequence[Field], lines: range | NDArray[np.int64]) -> Table:
        """The table of the rows that `body` has picked out."""
        notes, lacks_times = self.layout.notes + body.notes, False
        if not isinstance(lines, range):
            notes += check_gaps(fields, lines, body.between, self.layout, body.source, body.line_word)
        is_ordered = True
        if self.time_axis and fields:
            fields, more, lacks_times = self.time_axis.completed(fields, len(lines), body.line_word)
            notes += more + self.time_axis.shortfall(len(lines))
            is_ordered = may_be_axis(fields[0])
        return Table(
            body.source,
            fields,
            lines,
            line_word=body.line_word,
            notes=notes,
            lacks_times=lacks_times,
            is_ordered=is_ordered,
        )


def _judged_first_row(rows: Sequence[Row], layout: Layout, source: str, line_word: str) -> list[str]:
    """Return a note if the first row is 0, 1 and so on, as pandas heads columns that have no names.

    It is refused if no row below has a whole number, since it is then written unlike the data.
    """
    if layout.headings or not layout.reader.delimited or len(rows) < 2:
        return []
    first = rows[0]
    if len(first.cells) < 2 or first.cells != [str(index) for index in range(len(first.cells))]:
        return []
    doubt = f"{quoted(first.shown)} may be a point, or the header that pandas gives to columns without names."
    if any(cell.lstrip("+-").isdecimal() for row in rows[1:] for cell in row.cells):
        return [f"{line_word.capitalize()} {first.line} was read as data, though {doubt}"]
    raise InputError(
        f"{source}, {line_word} {first.line}: {doubt} If it is a header, delete it or write names there. "
        "If it is a point, put names above it."
    )
