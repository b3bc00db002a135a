"""Names and units from the rows above the data."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from keenfit.files.layout.cells import is_clock, is_date, is_value
from keenfit.files.layout.rows import Row, RowShape

_UNIT = (
    r"(?:[fpnuµμmckMGT]?(?:s|m|g|A|V|W|J|N|K|T|F|H|C|Hz|Pa|eV|Ω|Ω|[Oo]hms?|bar|mol|rad|[lL]|Bq|Gy|Sv|S)"
    r"|°[CF]?|℃|%|#|-|1|Å|h|min|secs?|dB[mV]?|rpm|ppm|psi|Torr|cps|a\.? ?u\.?|arb\.?(?: units?)?|[Dd]eg ?[CF]?"
    r"|(?i:(?:milli|micro|kilo)?(?:seconds?|minutes?|hours?|volts?|amps?|amperes?|met(?:er|re)s?|grams?)"
    r"|degrees?|kelvin|celsius|counts?|sekunden?|hh:mm(?::ss)?|mm:ss))(?:\^?[-⁻]?[\d²³¹])?"
)
_is_unit = re.compile(rf"[(\[].*[)\]]|(?:in )?{_UNIT}(?:[/*· ]{_UNIT}){{0,4}}").fullmatch
_ANNOUNCEMENT = re.compile(r"(?i:columns?|cols|fields|names|labels|variables)\s*[:=]|FIELDS\s")
# What may stand before the first name. CASSY writes DEF="Time".
_INTRODUCTION = re.compile(rf'^(?:{_ANNOUNCEMENT.pattern}|\w+\s*=\s*(?="))')
# A label that is set off from the names as they are from each other, as in "Data:   y   x".
_LABEL = re.compile(r"[^\W\d]+:\s{2,}(?=\S+(?:\s{2,}\S+)+$)")
# Marks that open a comment in some programs, though in others they separate cells.
_OTHER_MARK = re.compile(r"[;*]+\s*|~A\w*\s+")
_NUMBERED = re.compile(r"(?i)\s*(?:col(?:umn)?[\s._]*)?(\d{1,4})(?:\s*[-:=)]\s*|\.?\s+)([^\W\d].*)")
# Words that join a sentence together, and are not what columns are called.
_is_prose = re.compile(r"the|of|and|or|for|from|with(out)?|by|in|at|is|are|was|were|vs\.?|versus|against").fullmatch
# A name that no sentence has, such as dy, flux_err or "time (s)".
_is_symbol = re.compile(r"[xyzt]\w{0,3}|\w{1,2}|(?=.*(_|err))\w+|[^([]+(\(.+\)|\[.+\]| / \S+)").fullmatch
_SEARCHED_ROWS = 5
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
        """Return a row's cells if they can head the columns, else None. Headers are often split unlike their data."""
        shape = self.shape
        if self.delimited and self._names_most_values(row):
            return [_INTRODUCTION.sub("", row.cells[0]).strip(), *row.cells[1:]]
        fitting = [cells for cells in map(self._fitted, self._splits(row)) if cells and not _is_setting(cells)]
        if not self.delimited:
            fitting.sort(key=lambda cells: len(cells) < shape.width)
        if fitting:
            return fitting[0]
        # R quotes the name of each row, and gives that column no heading.
        has_row_names = row.text.startswith('"') and self.example.text.startswith('"') and not row.comment
        return ["", *row.cells] if has_row_names and len(row.cells) == shape.width - 1 > 1 else None

    def _fitted(self, cells: list[str]) -> list[str] | None:
        """Return words as a heading for each column, or None if they are too few, too many or only numbers."""
        if all(map(is_value, filter(None, cells))):
            return None
        if self.shape.needed <= len(cells) <= self.widest:
            return cells
        clock = self._clock_after_date() if len(cells) == self.shape.width - 1 else None
        return [*cells[:clock], "", *cells[clock:]] if clock else None

    def headings(self, above: Sequence[Row]) -> tuple[list[Heading], list[Row]]:
        """The columns' headings, and the rows that gave them. `above` ends just before the data."""
        found = self._header_rows(_with_marked_units(above))
        if not found:
            return self._numbered_headings(above), []
        names, units, used = found[0][1], [], found[:1]
        for index in range(min(2, len(found) - 1)):
            lower, upper = found[index][1], found[index + 1][1]
            if _are_units(lower) and self._names_all_values(upper):
                names, units, used = upper, lower, found[: index + 2]
                if found[index][0].comment:
                    units = _lined_up(units, names)
                break
        if used[-1][0].comment:
            names = [name.lstrip("# ") or name for name in names]  # some programs mark each name
        columns = range(max(len(cells) for _, cells in used))
        headings = [
            Heading(_at(names, i), _bare_unit(_at(units, i)), tuple(_at(cells, i) for _, cells in found))
            for i in columns
        ]
        return headings, [row for row, _ in used]

    def _numbered_headings(self, above: Sequence[Row]) -> list[Heading]:
        """Return the headings from comments such as "Column 1: time", if there is one for each column."""
        matches = [_NUMBERED.fullmatch(row.text) for row in above if row.comment]
        numbered = [(int(match[1]), match[2].strip()) for match in matches if match]
        positions = [position for position, _ in numbered]
        if positions not in (list(range(first, first + self.shape.width)) for first in (0, 1)):
            return []
        return [Heading(name) for _, name in numbered]

    def _header_rows(self, above: Sequence[Row]) -> list[tuple[Row, list[str]]]:
        """Return up to three rows that fit the columns, each with its names, the nearest to the data first."""
        found = self._fitting_rows(self._without_run_title(above)[-_SEARCHED_ROWS:])
        remarks = [(row, cells) for row, cells in found if row.comment and not _are_units(cells)]
        if any(not row.comment for row, _ in found):
            # A remark with the right number of words does not outrank a real header.
            return ([each for each in found if each not in remarks] + remarks)[:3]
        # A comment that says that it names the columns outranks the others, wherever it stands.
        for row in takewhile(lambda row: row.comment, reversed(above)):
            cells = self.names_in(row) if _is_introduced(row) else None
            if cells:
                units = [each for each in found[:1] if each not in remarks and each[0] is not row]
                return [*units, (row, cells)]
        return found[:3]

    def _fitting_rows(self, above: Sequence[Row]) -> list[tuple[Row, list[str]]]:
        """Return the rows that could be a header, from the data up to the first other row that is no comment."""
        found: list[tuple[Row, list[str]]] = []
        is_next_to_data = True  # nothing stands between but the rest of the header, and data that is commented out
        for row in reversed(above):
            cells = self.names_in(row) if found else self._lowest_names_in(row)
            if cells and (not row.comment or self._is_surely_header(row, cells, is_next_to_data)):
                found.append((row, cells))
            elif not row.comment:
                break
            elif not self.shape.is_typical(row._replace(comment=False)):
                is_next_to_data = False
        return found

    def _lowest_names_in(self, row: Row) -> list[str] | None:
        """Return the cells of a header's lowest row, which may give units to only some of the columns."""
        cells = self.names_in(row)
        is_setting = cells is not None and len(cells) == 2 and is_value(cells[1])
        if cells is not None and not is_setting:
            return cells
        return row.cells if self.delimited and _are_units(row.cells) else None

    def _without_run_title(self, above: Sequence[Row]) -> Sequence[Row]:
        """Return the rows without a title such as "Step 1 of 3", if only that stands under the file's first row."""
        if len(above) != 2 or not self.delimited or self.shape.needed < 2:
            return above
        title = above[1]
        is_title = not title.comment and not any(title.cells[1:]) and re.search(r"\d", title.lead)
        return above[:1] if is_title and self.names_in(title) is None else above

    def _is_surely_header(self, row: Row, cells: Sequence[str], is_next_to_data: bool) -> bool:
        """Return whether a comment that has a word for each column names them, and is no remark or setting."""
        if _is_introduced(row):
            return True
        if _is_setting(cells) or re.match(r"\s*\w+\s*=", row.text) or is_value(cells[0]):
            return False
        if _are_units(cells):
            return True
        if any(cells[self.widest :]) or any(map(_is_prose, cells[1:-1])):
            return False
        is_split_as_data = self.delimited and len(cells) > 1 and cells[1:] == row.cells[1:]
        return is_next_to_data or is_split_as_data or all(map(_is_symbol, cells))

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
        if _is_spec_labels(row):
            yield re.split(r"\s{2,}", text[1:].strip())
        prefix = _LABEL.match(text) or (None if self.delimited else _OTHER_MARK.match(text))
        text = text[prefix.end() :] if prefix else text
        for split in _SPLITS:
            yield [cell.strip().strip('"') for cell in split.split(text)]
        if row.comment or not self.delimited or "\t" in self.example.text:
            yield [cell.strip('"') for cell in _NAME_WITH_UNIT.findall(text)]
            yield text.split()
            yield re.split(r"(?<=\d)\s++|(?<!\s)\s++(?!\d+\b)", text)  # Channel 1 Channel 2

    def _clock_after_date(self) -> int | None:
        cells = self.example.cells
        return next((i for i in range(1, len(cells)) if is_date(cells[i - 1]) and is_clock(cells[i])), None)


def _with_marked_units(above: Sequence[Row]) -> Sequence[Row]:
    """Return the rows with the last one as no comment, if its "#" or "%" is the first of a unit for each name."""
    if len(above) < 2 or above[-2].comment:
        return above
    cells = list(above[-1].with_mark)
    if len(cells) != len(above[-2].cells) or len(cells) < 2 or not _are_units(cells):
        return above
    return [*above[:-1], above[-1]._replace(cells=cells, text="\t".join(cells), comment=False)]


def _lined_up(units: list[str], names: Sequence[str]) -> list[str]:
    """Return a comment's units under their names, or none if its mark has shifted them by an unknown amount."""
    if len(units) == len(names):
        return units
    filled = [unit for unit in units if unit]
    if len(filled) != sum(map(bool, names)):
        return []
    remaining = iter(filled)
    return [next(remaining) if name else "" for name in names]


def _is_introduced(row: Row) -> bool:
    """Return whether a row says that what follows are the columns' names."""
    return bool(_ANNOUNCEMENT.match(row.text.strip())) or _is_spec_labels(row)


def _is_setting(cells: Sequence[str]) -> bool:
    """Return whether words are a setting or a plotting program's command, though there is one for each column.

    Columns may be called by their temperatures, say, but numbers among several words are values.
    """
    numbers = sum(bool(is_value(cell)) for cell in cells)
    # Names may each have a label of their own, as in "1: time  2: flux".
    is_labelled = ": " in " ".join(cells) and not all(re.match(r"\w+:", cell) for cell in cells)
    is_equation = any(cell.startswith("=") for cell in cells)
    return is_equation or cells[0].startswith("@") or is_labelled or 0 < numbers < len(cells) - 1


def _is_spec_labels(row: Row) -> bool:
    """Return whether a row is SPEC's line of labels, which has one space after #L and two between its names."""
    return row.comment and bool(re.match(r"L \S.*\S  \S|L \S  \S", row.text))


def _are_units(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if cell]
    return 2 * sum(bool(_is_unit(cell)) for cell in filled) > len(filled)


def _bare_unit(cell: str) -> str:
    unit = cell[1:-1].strip() if re.fullmatch(r"\([^()]*\)|\[.*\]", cell) else cell.removeprefix("in ")
    return "" if unit in ("-", "1", "#") else unit


def _at(cells: Sequence[str], index: int) -> str:
    return cells[index] if index < len(cells) else ""
