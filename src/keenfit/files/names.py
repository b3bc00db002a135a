"""Each column gets a name of its own here, and can be found by the other ways in which a user may spell it."""

from __future__ import annotations

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

from keenfit.files.fields import Field


def tidy(name: str) -> str:
    """Return a name with single spaces, and with one encoding for each accented letter."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def distinct_names(headings: Sequence[str]) -> tuple[str, ...]:
    """Return a name for each heading that clashes neither with another name nor with another column's position."""
    headings = [tidy(_printable(heading)) for heading in headings]
    positions = {str(position) for position in range(1, len(headings) + 1)}
    repeated = {heading for heading, count in Counter(headings).items() if heading and count > 1}
    # Of tables side by side, the first has no better claim to the plain names than the others.
    are_side_by_side = len(repeated) > 1 or "" in headings[1:-1]
    names: dict[str, None] = {}
    for position, heading in enumerate(headings, 1):
        name = heading or f"column {position}"
        if are_side_by_side and heading in repeated:
            name = f"{name} (column {position})"
        while name in names or (name in positions and name != str(position)):
            name = f"{name} (column {position})"
        names[name] = None
    return tuple(names)


def _printable(heading: str) -> str:
    if heading.isprintable():
        return heading
    return "".join(char if char.isprintable() else " " for char in heading)


class NameIndex:
    """An index of a table's columns, built on first use, so that a look-up does not take longer in a wider table."""

    def __init__(self, fields: Mapping[str, Field]) -> None:
        self._fields = fields

    def spelled(self, words: str) -> str | None:
        """Return the one column that these words may stand for, with their letter case or else without it."""
        matches = self._by_spelling.get(words, [])
        if len(matches) != 1:
            matches = self._by_folded_spelling.get(words.casefold(), [])
        return matches[0] if len(matches) == 1 else None

    def headed(self, heading: str) -> list[str]:
        """Return the columns that have this heading in the file."""
        return list(self._by_heading.get(tidy(heading), []))

    @cached_property
    def _spellings(self) -> dict[str, set[str]]:
        """The spellings of each column, which are its name, that without a unit, and its aliases."""
        spellings = {}
        for name, field in self._fields.items():
            without_unit = name.replace("[", "(").replace(" /", "(").partition("(")[0]
            spellings[name] = {tidy(each) for each in {name, without_unit, *field.aliases} if each}
        return spellings

    @cached_property
    def _by_spelling(self) -> dict[str, list[str]]:
        return self._names_by(lambda name: self._spellings[name])

    @cached_property
    def _by_folded_spelling(self) -> dict[str, list[str]]:
        return self._names_by(lambda name: set(map(str.casefold, self._spellings[name])))

    @cached_property
    def _by_heading(self) -> dict[str, list[str]]:
        return self._names_by(lambda name: [tidy(self._fields[name].name)])

    def _names_by(self, keys_of: Callable[[str], Iterable[str]]) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in self._fields:
            for key in keys_of(name):
                names[key].append(name)
        return names
