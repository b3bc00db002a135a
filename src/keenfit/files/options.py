"""What the user says about a file's cells."""

from __future__ import annotations

from dataclasses import dataclass, field

from keenfit.files.missing import Missing


@dataclass(frozen=True)
class CellOptions:
    """The options of `read` that say how cells are separated and what they mean."""

    separator: str | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    missing: Missing = field(default_factory=Missing)
