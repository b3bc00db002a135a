"""Some words and numbers stand for no reading, in every file or because the user says so."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from keenfit.errors import InputError
from keenfit.files.layout.cells import is_value, plain_number

NO_READING = ("nan", "-nan", "+nan", "nan+/-nan", "na", "n/a", "null")
"""What means no reading in every file, in lower case. C writes a sign, and the uncertainties package an error."""

_is_infinity = re.compile(r"(?i)[-+]?inf(inity)?").fullmatch
_CELL_ENDS = r'\s,;|"'
# Unpacking a stored integer rounds twice, so it may miss the number that was meant by a few bits.
_ROUNDING = 1e-15


@dataclass(frozen=True)
class Missing:
    """The user says that these words and numbers stand for no reading, beyond those in `NO_READING`."""

    words: tuple[str, ...] = ()
    numbers: tuple[float, ...] = ()

    @classmethod
    def of(cls, given: object) -> Missing:
        """Return the marks that `missing=` names: none, a word, a number, or several of these."""
        if given is None:
            return cls()
        marks = given if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
        words = []
        numbers = []
        for mark in marks:
            if isinstance(mark, bool) or not isinstance(mark, str | Real):
                raise InputError(f'missing (--missing) holds {mark!r}. Give a word or a number, such as "-99.99".')
            word = str(mark).strip()
            spelling = word.replace("−", "-")
            number = plain_number(spelling)
            if number is not None:
                numbers.append(number)
            elif word:
                words.append(word)
            if _is_infinity(spelling):  # which is a word in a text, and a number in an array
                numbers.append(float(spelling))
        return cls(tuple(words), tuple(numbers))

    def among(self, values: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Return which values are one of the numbers, also where the file keeps them in single precision."""
        found = np.zeros(len(values), bool)
        with np.errstate(all="ignore"):
            for number in self.numbers:
                found |= np.isclose(values, number, rtol=_ROUNDING, atol=0)
                if math.isfinite(np.float32(number)):
                    found |= values == float(np.float32(number))
        return found

    def respelled_cells(self, cells: list[object]) -> list[object]:
        """Return a row of a sheet with NaN for each of the words, unless the row is a header."""
        texts = [str(getattr(cell, "value", cell)).strip() for cell in cells]  # an error such as #N/A has a value
        if not _are_readings([text for text in texts if text not in self.words]):
            return cells
        return ["NaN" if text in self.words else cell for cell, text in zip(cells, texts, strict=True)]

    def respelled_text(self, text: bytes) -> bytes:
        """Return UTF-8 text with NaN for each of the words, except in a header.

        That is done before the layout is sought, which would take a row of such words for a heading.
        """
        if not self.words:
            return text
        choices = "|".join(re.escape(word) for word in sorted(self.words, key=len, reverse=True))
        as_cell = re.compile(f"(?<![^{_CELL_ENDS}])(?:{choices})(?![^{_CELL_ENDS}])")
        lines = text.decode().split("\n")
        for index, line in enumerate(lines):
            if as_cell.search(line) and _are_readings(re.split(f"[{_CELL_ENDS}]+", as_cell.sub("", line))):
                lines[index] = as_cell.sub("NaN", line)
        return "\n".join(lines).encode()


def _are_readings(other_cells: list[str]) -> bool:
    """Return whether a row is data, from its cells that are no marks. A column may well be called T or M."""
    filled = [cell for cell in other_cells if cell and cell.lower() not in NO_READING]
    return not filled or any(map(is_value, filled))


def emptied_notes(count: int, reason: str) -> tuple[str, ...]:
    """Return a column's note on how many of its cells were read as empty, or no note if none was."""
    if not count:
        return ()
    cells = "1 cell was" if count == 1 else f"{count:,} cells were"
    return (f"{cells} read as empty ({reason}).",)
