"""Large arrays are used where they lie. A checksum tells if one of them changes."""

from __future__ import annotations

import math
from collections.abc import Container
from typing import NamedTuple

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.checksum import checksum_of, scan
from keenfit.errors import InputError

LARGEST_COPIED = 1 << 18  # an array of up to so many values (2 MB) is copied, which costs less than watching it


class _Watched(NamedTuple):
    name: str
    values: Array
    checksum: int


class Guard:
    """A guard remembers a checksum of each array that was too large to copy."""

    def __init__(self) -> None:
        self._watched: list[_Watched] = []

    def watch(self, name: str, values: Array | None) -> None:
        """Remember the checksum of an array, if it is too large to have been copied."""
        if values is not None and values.size > LARGEST_COPIED:
            self.inspect(name, values)

    def inspect(self, name: str, values: Array, low: float = -math.inf, high: float = math.inf) -> tuple[bool, bool]:
        """Watch an array, and return whether all its values are finite and whether they all lie in [low, high]."""
        if values.size <= LARGEST_COPIED:
            # On a small array this is quicker than min and max.
            least = values.item(values.argmin())
            most = values.item(values.argmax())
            return math.isfinite(least) and math.isfinite(most), low <= least and most <= high
        found = scan(values, low, high)
        self._watched.append(_Watched(name, values, found.checksum))
        return found.finite, found.inside

    def only(self, names: Container[str]) -> Guard:
        """Return a guard of the arrays with these names alone."""
        other = Guard()
        other._watched = [array for array in self._watched if array.name in names]
        return other

    def verify(self) -> None:
        """Refuse to go on if an array has changed."""
        for name, values, checksum in self._watched:
            if checksum_of(values) != checksum:
                raise InputError(
                    f"{name} has been changed since the cost was made. An array this large is not copied: "
                    "leave it alone, or pass a copy."
                )
