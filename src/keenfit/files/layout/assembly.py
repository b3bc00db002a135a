"""The steps that text and sheets share: from rows to a layout, and from columns to a table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from keenfit.files.layout.body import Body
from keenfit.files.layout.boundaries import check_gaps, refuse_table_among
from keenfit.files.layout.rows import Row
from keenfit.files.layout.sideways import refuse_sideways
from keenfit.files.layout.start import Layout, find_layout
from keenfit.files.layout.time_axes import TimeAxis, time_axis_in, without_time_axis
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
        return Body(source, layout, line_word, layout.reader.delimited)

    def table(self, body: Body, fields: Sequence[Field], lines: range | NDArray[np.int64]) -> Table:
        """The table of the rows that `body` has picked out."""
        notes, lacks_times = self.layout.notes + body.notes, False
        if not isinstance(lines, range):
            notes += check_gaps(fields, lines, body.between, self.layout, body.source, body.line_word)
        if self.time_axis and fields:
            fields, more, lacks_times = self.time_axis.completed(fields, len(lines), body.line_word)
            notes += more
        return Table(body.source, fields, lines, line_word=body.line_word, notes=notes, lacks_times=lacks_times)
