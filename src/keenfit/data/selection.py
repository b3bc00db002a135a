"""Data that has passed its checks, with a record of what was left out."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from keenfit.data.guard import Guard
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.kernel import Inputs
from keenfit.errors import Finding

if TYPE_CHECKING:
    from keenfit.data.partitions import Partitions


class Selection(NamedTuple):
    """Of the ``offered`` points, those with the indices ``kept`` (None: all) are in ``inputs``.

    With ``partitions``, the data stays where it is and ``inputs`` holds only a sample of it.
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

    def notes(self, what: str) -> tuple[Finding, ...]:
        masked = note_dropped(self.masked, self.offered, what, "masked or empty")
        return masked + note_dropped(self.outside, self.offered, what, "outside the range")


def note_dropped(count: int, whole: int, what: str, why: str) -> tuple[Finding, ...]:
    if not count:
        return ()
    verb = "were" if count > 1 else "was"
    message = f"{count:,} of the {whole:,} {what} {verb} left out ({why}). Check that this is meant."
    return (Finding("dropped", message),)
