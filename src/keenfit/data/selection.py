"""A selection is data that has passed its checks, with a record of what was left out."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, TypeGuard

import numpy as np

from keenfit.data.guard import Guard
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.kernel import Inputs, offsets_of_rows
from keenfit.errors import Finding

if TYPE_CHECKING:
    from keenfit.data.partitions import Partitions


Rows = slice | np.ndarray | int  # some rows of a batch, which make a smaller batch; or one row, as a single data set


def is_one_row(which: Rows) -> TypeGuard[int]:
    """Return whether these rows are one that is to be a single data set."""
    return not isinstance(which, slice | np.ndarray)


class Selection(NamedTuple):
    """A selection holds the points that are fitted, and says how they relate to those that the user offered."""

    inputs: Inputs
    guard: Guard
    offered: int  # the number of points that the user gave
    kept: Array | None = None  # the indices of those that are in ``inputs``; None if all are
    masked: int = 0  # the number that were left out for a mask
    outside: int = 0  # the number that were left out for lying outside the range
    batch: int | None = None  # the number of rows; None for a single data set
    bad_rows: Array | None = None  # true for each row that cannot be fitted
    partitions: Partitions | None = None  # with these the data stays where it is, and ``inputs`` is only a sample
    starts: Array | None = None  # rows of events lie end to end, and this says where each began as it was given
    masked_in_rows: Array | None = None  # the number of masked events in each row

    def with_inputs(self, inputs: Inputs, batch: int | None) -> Selection:
        """Return a selection of data that was made up. It has the same points as this one, unless they are events."""
        kept = self.kept if inputs.offsets is None else None
        return Selection(inputs, self.guard, self.offered, kept, batch=batch)

    def rows(self, which: Rows) -> Selection:
        """Return some rows of a batch as a smaller batch, or one row as a single data set."""
        return self._some_rows(which) if isinstance(which, slice | np.ndarray) else self._one_row(which)

    def _some_rows(self, rows: slice | Array) -> Selection:
        count = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        part = self.with_inputs(self.inputs.rows(rows), count)
        # With its guard, the whole batch would travel to a worker with each part.
        part = part._replace(guard=Guard(), bad_rows=None if self.bad_rows is None else self.bad_rows[rows])
        offsets = self.inputs.offsets
        if offsets is None or self.kept is None or self.starts is None:
            return part
        # ``kept`` counts along all the rows as they were given, and now along these alone.
        starts = offsets_of_rows(self.starts, rows)
        moves = np.repeat(starts[:-1] - self.starts[:-1][rows], np.diff(offsets_of_rows(offsets, rows)))
        return part._replace(
            kept=self.kept[self.inputs.places_of(rows)] + moves,
            starts=starts,
            masked_in_rows=None if self.masked_in_rows is None else self.masked_in_rows[rows],
        )

    def _one_row(self, row: int) -> Selection:
        # A copy needs no guard, which would read the whole batch each time that the row is used.
        view = self.inputs.row(row)
        inputs = view._replace(columns={name: values.copy() for name, values in view.columns.items()})
        offsets = self.inputs.offsets
        if offsets is None:
            return self._replace(inputs=inputs, guard=Guard(), batch=None, bad_rows=None)
        if self.kept is None or self.starts is None:
            return Selection(inputs, Guard(), inputs.length)
        kept = self.kept[offsets[row] : offsets[row + 1]] - self.starts[row]
        offered = int(self.starts[row + 1] - self.starts[row])
        masked = 0 if self.masked_in_rows is None else int(self.masked_in_rows[row])
        return Selection(inputs, Guard(), offered, kept, masked=masked, outside=offered - len(kept) - masked)

    def notes(self, what: str) -> tuple[Finding, ...]:
        """Return the findings that count what was left out. ``what`` is the word for it, such as "events"."""
        if not (self.masked or self.outside):
            return ()
        masked = note_dropped(self.masked, self.offered, what, "masked or empty")
        return masked + note_dropped(self.outside, self.offered, what, "outside the range")


def note_dropped(count: int, whole: int, what: str, why: str) -> tuple[Finding, ...]:
    """Return the finding that so many points were left out, or no finding if none was."""
    if not count:
        return ()
    verb = "were" if count > 1 else "was"
    message = f"{count:,} of the {whole:,} {what} {verb} left out ({why}). Check that this is meant."
    return (Finding("dropped", message),)
