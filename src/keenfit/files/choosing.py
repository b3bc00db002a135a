"""Which of a file's tables `sheet` means."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from keenfit.errors import InputError, listed
from keenfit.files.layout.cells import quoted

Sheet = str | int | None


class Choice(NamedTuple):
    """One table of a file. `extent` helps to recognise it in a list: "12 rows", or "lines 3 to 9"."""

    name: str = ""
    extent: str = ""


def chosen(choices: Sequence[Choice], sheet: Sheet, source: str) -> int:
    """The index of the table with this name or position, or whose name alone holds these words."""
    if sheet is None:
        if len(choices) > 1:
            raise InputError(f"{source} holds several tables. {offer(choices)}")
        return 0
    words, names = str(sheet).strip(), [choice.name for choice in choices]
    if isinstance(sheet, str) and words and names.count(words) == 1:
        return names.index(words)
    matches = [index for index in range(len(names)) if str(index + 1) == words]
    if isinstance(sheet, str) and not matches:
        # A point belongs to its number, so that "T = 4" does not find "T = 4.2".
        within = re.compile(rf"(?i)(?<![\w.]){re.escape(words)}(?!\w|\.\d)")
        matches = [index for index, name in enumerate(names) if name.casefold() == words.casefold()]
        matches = matches or [index for index, name in enumerate(names) if within.search(name)]
    if len(matches) == 1:
        return matches[0]
    if len(choices) == 1:
        raise InputError(f"{source} holds one table, which is not {sheet!r}. Leave out sheet= (--sheet).")
    raise InputError(f"{source} has {'several tables called' if matches else 'no table'} {sheet!r}. {offer(choices)}")


def offer(choices: Sequence[Choice]) -> str:
    """The sentence that lists the tables."""
    entries = (
        " ".join(filter(None, [str(position), name and quoted(name), extent and f"({extent})"]))
        for position, (name, extent) in enumerate(choices, 1)
    )
    return f"Choose one with sheet= (--sheet), by number or name: {listed(entries, most=30)}."


def source_of(choices: Sequence[Choice], index: int, source: str) -> str:
    """The file with its table, if it has several."""
    name = choices[index].name
    unique = name and sum(choice.name == name for choice in choices) == 1
    shown = name if unique and name.isprintable() and len(name) <= 60 else f"table {index + 1}"
    return f"{source} [{shown}]" if len(choices) > 1 else source
