"""The user's options about a file's cells are passed to its reader as one record."""

from __future__ import annotations

from dataclasses import dataclass, field

from keenfit.files.missing import Missing

OF_CELLS = ("decimal", "dayfirst")
"""The options that bear on any format whose cells may hold text."""

OF_TEXT = ("separator", *OF_CELLS)
"""The options that bear on text whose layout is found from its rows."""


@dataclass(frozen=True)
class CellOptions:
    """The options of `read` that say how cells are separated and what they mean."""

    separator: str | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    missing: Missing = field(default_factory=Missing)
