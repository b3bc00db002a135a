"""Names and units from the rows above the data."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from keenfit.files.layout.cells import is_clock, is_date, is_value
from keenfit.files.layout.rows import Row, RowShape

_UNIT = (
    r"(?:[fpnuµμmckMGT]?(?:s|m|g|A|V|W|J|N|K|T|F|H|C|Hz|Pa|eV|Ω|Ω|[Oo]hms?|bar|mol|rad|[lL]|Bq|Gy|Sv|S)"
    r"|°[CF]?|℃|%|-|1|Å|h|min|secs?|dB[mV]?|rpm|ppm|psi|Torr|cps|a\.? ?u\.?|arb\.?(?: units?)?|deg ?[CF]?"
    r"|(?i:(?:milli|micro|kilo)?(?:seconds?|minutes?|hours?|volts?|amps?|amperes?|met(?:er|re)s?|grams?)"
    r"|degrees?|kelvin|celsius|counts?|sekunden?|hh:mm(?::ss)?|mm:ss))(?:\^?[-⁻]?[\d²³¹])?"
)
_is_unit = re.compile(rf"[(\[].*[)\]]|(?:in )?{_UNIT}(?:[/*· ]{_UNIT}){{0,4}}").fullmatch
_INTRODUCTION = re.compile(r'^(?:(?i:columns?|fields|names|labels)\s*[:=]|\w+\s*=\s*(?="))')
_NAME_WITH_UNIT = re.compile(r'"[^"]*"|\S+(?:\s+/\s+\S+|\s+in\s+\S+)?(?:\s*\([^()]*\)|\s*\[[^][]*\])?')
_SPLITS = [re.compile(pattern) for pattern in (r"\t+", r";", r",(?![^()[\]]{0,40}[)\]])", r"\|", r"\s{2,}")]


@dataclass(frozen=True)
class Heading:
    """What stands above a column. The aliases are its cells in all rows of a header, any of which may select it."""

    name: str = ""
    unit: str = ""
    aliases: tuple[str, ...] = ()


@dataclass(frozen=True)
class HeadingReader:
    """Matches rows of text to the columns of a table. `example` is a data row."""

    shape: RowShape
    example: Row
    widest: int
    delimited: bool

    def names_in(self, row: Row) -> list[str] | None:
        """A row's cells if they can head the columns, else None. Headers are often split unlike their data."""
        shape = self.shape
        if self.delimited and self._names_most_values(row):
            return [_INTRODUCTION.sub("", row.cells[0]).strip(), *row.cells[1:]]
        for cells in self._splits(row):
            if all(map(is_value, filter(None, cells))):
                continue
            if shape.needed <= len(cells) <= self.widest:
                return cells
            if len(cells) == shape.width - 1 and (clock := self._clock_after_date()):
                return [*cells[:clock], "", *cells[clock:]]
        return None

    def headings(self, above: Sequence[Row]) -> tuple[list[Heading], list[Row]]:
        """The columns' headings, and the rows that gave them. `above` ends just before the data."""
        found = self._header_rows(above)
        if not found:
            return [], []
        names, units, used = found[0][1], [], found[:1]
        for index in range(min(2, len(found) - 1)):
            lower, upper = found[index][1], found[index + 1][1]
            if _are_units(lower) and self._names_all_values(upper):
                names, units, used = upper, lower, found[: index + 2]
                break
        columns = range(max(len(cells) for _, cells in used))
        headings = [
            Heading(_at(names, i), _bare_unit(_at(units, i)), tuple(_at(cells, i) for _, cells in found))
            for i in columns
        ]
        return headings, [row for row, _ in used]

    def _header_rows(self, above: Sequence[Row]) -> list[tuple[Row, list[str]]]:
        """Up to three rows that fit the columns, the nearest to the data first."""
        found: list[tuple[Row, list[str]]] = []
        for row in reversed(above[-5:]):
            cells = self.names_in(row)
            if cells and len(cells) == 2 and is_value(cells[1]) and not found:  # a setting and its value
                cells = None
            if cells is None and not found and self.delimited and _are_units(row.cells):
                cells = row.cells
            if cells is None and not row.comment:
                break
            if cells is not None:
                found.append((row, cells))
        # A remark with the right number of words does not outrank a real header.
        if any(not row.comment for row, _ in found):
            found = [(row, cells) for row, cells in found if not row.comment or _are_units(cells)] + [
                (row, cells) for row, cells in found if row.comment and not _are_units(cells)
            ]
        return found[:3]

    def _names_most_values(self, row: Row) -> bool:
        named = self.shape.value_cells(row)
        lone_title = self.shape.needed > 1 and not any(row.cells[1:])
        if lone_title or len(row.cells) < self.shape.needed or all(map(is_value, filter(None, row.cells))):
            return False
        return 2 * len(named) >= len(self.shape.value_columns)

    def _names_all_values(self, cells: list[str]) -> bool:
        named = sum(bool(_at(cells, index)) for index in self.shape.value_columns)
        # A first column may be a nameless index.
        return named >= len(self.shape.value_columns) - (not cells[0]) and not cells[0].endswith((":", "="))

    def _splits(self, row: Row) -> Iterator[list[str]]:
        text = _INTRODUCTION.sub("", row.text.strip()).strip()
        if text.count('"') == 2 and text[0] == text[-1] == '"':
            text = text[1:-1].strip()
        if not text:
            return
        for split in _SPLITS:
            yield [cell.strip().strip('"') for cell in split.split(text)]
        if row.comment or not self.delimited or "\t" in self.example.text:
            yield [cell.strip('"') for cell in _NAME_WITH_UNIT.findall(text)]
            yield text.split()
            yield re.split(r"(?<!\s)\s++(?!\d+\b)", text)  # Channel 1 Channel 2

    def _clock_after_date(self) -> int | None:
        cells = self.example.cells
        return next((i for i in range(1, len(cells)) if is_date(cells[i - 1]) and is_clock(cells[i])), None)


def _are_units(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if cell]
    return 2 * sum(bool(_is_unit(cell)) for cell in filled) > len(filled)


def _bare_unit(cell: str) -> str:
    unit = cell[1:-1].strip() if re.fullmatch(r"\([^()]*\)|\[.*\]", cell) else cell.removeprefix("in ")
    return "" if unit in ("-", "1") else unit


def _at(cells: Sequence[str], index: int) -> str:
    return cells[index] if index < len(cells) else ""
