"""Large arrays are used where they lie. A checksum tells if one of them changes."""

from __future__ import annotations

import math
from collections.abc import Container

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.checksum import checksum_of, scan
from keenfit.errors import InputError

LARGEST_COPIED = 1 << 18  # values


class Guard:
    """Remembers a checksum of each array that was too large to copy."""

    def __init__(self) -> None:
        self._checksums: list[tuple[str, Array, int]] = []

    def watch(self, name: str, values: Array | None) -> None:
        if values is not None and values.size > LARGEST_COPIED:
            self.inspect(name, values)

    def inspect(self, name: str, values: Array, low: float = -math.inf, high: float = math.inf) -> tuple[bool, bool]:
        """As ``watch``. The same pass tells whether all values are finite, and whether they all lie in [low, high]."""
        if values.size <= LARGEST_COPIED:
            least, most = values.item(values.argmin()), values.item(values.argmax())  # quicker than min and max
            return math.isfinite(least) and math.isfinite(most), low <= least and most <= high
        found = scan(values, low, high)
        self._checksums.append((name, values, found.checksum))
        return found.finite, found.inside

    def only(self, names: Container[str]) -> Guard:
        other = Guard()
        other._checksums = [entry for entry in self._checksums if entry[0] in names]
        return other

    def verify(self) -> None:
        for name, values, checksum in self._checksums:
            if checksum_of(values) != checksum:
                raise InputError(
                    f"{name} has been changed since the cost was made. An array this large is not copied: "
                    "leave it alone, or pass a copy."
                )
