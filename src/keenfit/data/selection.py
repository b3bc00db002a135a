"""Data that has passed its checks, with a record of what was left out."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from keenfit.data.guard import Guard
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.kernel import Inputs
from keenfit.errors import Finding

if TYPE_CHECKING:
    from keenfit.data.partitions import Partitions


class Selection(NamedTuple):
    """Of the ``offered`` points, those with the indices ``kept`` (None: all) are in ``inputs``.

    With ``partitions``, the data stays where it is and ``inputs`` holds only a sample of it. Rows of events lie
    end to end, and ``starts`` says where each began as it was given.
    """

    inputs: Inputs
    guard: Guard
    offered: int
    kept: Array | None = None
    masked: int = 0
    outside: int = 0
    batch: int | None = None
    bad_rows: Array | None = None
    partitions: Partitions | None = None
    starts: Array | None = None
    masked_in_rows: Array | None = None

    def with_inputs(self, inputs: Inputs, batch: int | None) -> Selection:
        """For data that was made up. It has the same points as this, unless they are events."""
        return Selection(
            inputs, self.guard, self.offered, None if inputs.offsets is not None else self.kept, batch=batch
        )

    def rows(self, which: slice | int) -> Selection:
        offsets = self.inputs.offsets
        if isinstance(which, slice):
            part = self.with_inputs(self.inputs.rows(which.start, which.stop), which.stop - which.start)
            if offsets is not None and self.kept is not None and self.starts is not None:
                kept = self.kept[offsets[which.start] : offsets[which.stop]]
                part = part._replace(
                    kept=kept,
                    starts=self.starts[which.start : which.stop + 1],
                    masked_in_rows=None if self.masked_in_rows is None else self.masked_in_rows[which],
                )
            # With its guard, the whole batch would travel to a worker with each part.
            return part._replace(guard=Guard(), bad_rows=None if self.bad_rows is None else self.bad_rows[which])
        # A copy needs no guard, which would read the whole batch each time that the row is used.
        row = self.inputs.row(which)
        inputs = row._replace(columns={name: values.copy() for name, values in row.columns.items()})
        if offsets is None:
            return self._replace(inputs=inputs, guard=Guard(), batch=None, bad_rows=None)
        if self.kept is None or self.starts is None:
            return Selection(inputs, Guard(), inputs.length)
        kept, offered = self.kept[offsets[which] : offsets[which + 1]], int(np.diff(self.starts[which : which + 2])[0])
        masked = 0 if self.masked_in_rows is None else int(self.masked_in_rows[which])
        return Selection(inputs, Guard(), offered, kept - self.starts[which], masked, offered - len(kept) - masked)

    def notes(self, what: str) -> tuple[Finding, ...]:
        if not (self.masked or self.outside):
            return ()
        masked = note_dropped(self.masked, self.offered, what, "masked or empty")
        return masked + note_dropped(self.outside, self.offered, what, "outside the range")


def note_dropped(count: int, whole: int, what: str, why: str) -> tuple[Finding, ...]:
    if not count:
        return ()
    verb = "were" if count > 1 else "was"
    message = f"{count:,} of the {whole:,} {what} {verb} left out ({why}). Check that this is meant."
    return (Finding("dropped", message),)
