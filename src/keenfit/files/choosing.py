"""A file may hold several tables. The option `sheet` chooses among them here, in the same way for each format."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from keenfit.errors import InputError, listed
from keenfit.files.layout.cells import quoted

Sheet = str | int | None

_OFFERED_TABLES = 30
_LONGEST_SHOWN_NAME = 60  # characters; the name stands in every message about its table


class Choice(NamedTuple):
    """A choice is one table of a file. `extent` helps to recognise it in a list: "12 rows", or "lines 3 to 9"."""

    name: str = ""
    extent: str = ""


def chosen(choices: Sequence[Choice], sheet: Sheet, source: str) -> tuple[int, str]:
    """Return the index of the table that `sheet` means, and the file's name with that table's if it has several."""
    if sheet is None:
        if len(choices) > 1:
            raise InputError(f"{source} holds several tables. {offer(choices)}")
        return 0, source
    matches = _matches([choice.name for choice in choices], sheet)
    if len(matches) == 1:
        return matches[0], _source_with_table(choices, matches[0], source)
    if len(choices) == 1:
        raise InputError(f"{source} holds one table, which is not {sheet!r}. Leave out sheet= (--sheet).")
    problem = "several tables called" if matches else "no table"
    raise InputError(f"{source} has {problem} {sheet!r}. {offer(choices)}")


def require_only_table(sheet: Sheet, source: str) -> None:
    """Refuse a choice of any table but the first, in a format that holds only one."""
    chosen([Choice()], sheet, source)


def offer(choices: Sequence[Choice]) -> str:
    """Return the sentence that lists the tables."""
    entries = []
    for position, choice in enumerate(choices, 1):
        name = f" {quoted(choice.name)}" if choice.name else ""
        extent = f" ({choice.extent})" if choice.extent else ""
        entries.append(f"{position}{name}{extent}")
    return f"Choose one with sheet= (--sheet), by number or name: {listed(entries, most=_OFFERED_TABLES)}."


def _matches(names: list[str], sheet: str | int) -> list[int]:
    """Return the tables with this very name; or else with this position, this name in any case, or these words."""
    words = str(sheet).strip()
    at_position = [index for index in range(len(names)) if str(index + 1) == words]
    if not isinstance(sheet, str):
        return at_position
    if words and names.count(words) == 1:
        return [names.index(words)]
    in_any_case = [index for index, name in enumerate(names) if name.casefold() == words.casefold()]
    # A point belongs to its number, so that "T = 4" does not find "T = 4.2".
    pattern = re.compile(rf"(?i)(?<![\w.]){re.escape(words)}(?!\w|\.\d)")
    with_the_words = [index for index, name in enumerate(names) if pattern.search(name)]
    return at_position or in_any_case or with_the_words


def _source_with_table(choices: Sequence[Choice], index: int, source: str) -> str:
    if len(choices) == 1:
        return source
    name = choices[index].name
    is_unique = sum(choice.name == name for choice in choices) == 1
    is_presentable = name.isprintable() and 0 < len(name) <= _LONGEST_SHOWN_NAME
    return f"{source} [{name}]" if is_unique and is_presentable else f"{source} [table {index + 1}]"
