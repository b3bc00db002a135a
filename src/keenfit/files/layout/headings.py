"""Stage 3 also takes the names and units of the columns from the rows above the data."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile, zip_longest
from typing import NamedTuple

from keenfit.files.layout.cells import is_clock, is_date, is_value
from keenfit.files.layout.rows import Row, RowShape

SEARCHED_ROWS = 5
"""A header is sought in this many rows above the data. Further up, a line that fits the columns does so by chance."""

_MOST_HEADER_ROWS = 3  # names, units, and one more such as the channel

_UNIT = (
    r"(?:[fpnuµμmckMGT]?(?:s|m|g|A|V|W|J|N|K|T|F|H|C|Hz|Pa|eV|\u2126|\u03a9|[Oo]hms?|bar|mol|rad|[lL]|Bq|Gy|Sv|S)"
    r"|°[CF]?|℃|%|#|-|1|Å|h|min|secs?|dB[mV]?|rpm|ppm|psi|Torr|cps|a\.? ?u\.?|arb\.?(?: units?)?|[Dd]eg ?[CF]?"
    r"|(?i:(?:milli|micro|kilo)?(?:seconds?|minutes?|hours?|volts?|amps?|amperes?|met(?:er|re)s?|grams?)"
    r"|degrees?|kelvin|celsius|counts?|sekunden?|hh:mm(?::ss)?|mm:ss))(?:\^?[-⁻]?[\d²³¹])?"
)
_is_unit = re.compile(rf"[(\[].*[)\]]|(?:in )?{_UNIT}(?:[/*· ]{_UNIT}){{0,4}}").fullmatch
_is_bracketed = re.compile(r"\([^()]*\)|\[.*\]").fullmatch
_NO_UNIT = ("-", "1", "#")

# Words by which a row says that the names of the columns follow.
_ANNOUNCEMENT = re.compile(r"(?i:columns?|cols|fields|names|labels|variables)\s*[:=]|FIELDS\s")
# What may stand before the first name. CASSY writes DEF="Time".
_INTRODUCTION = re.compile(rf'^(?:{_ANNOUNCEMENT.pattern}|\w+\s*=\s*(?="))')
# A label that is set off from the names as they are from each other, as in "Data:   y   x".
_LABEL = re.compile(r"[^\W\d]+:\s{2,}(?=\S+(?:\s{2,}\S+)+$)")
# Marks that open a comment in some programs, though in others they separate cells.
_OTHER_MARK = re.compile(r"[;*]+\s*|~A\w*\s+")
# A comment such as "Column 1: time".
_NUMBERED = re.compile(r"(?i)\s*(?:col(?:umn)?[\s._]*)?(?P<position>\d{1,4})(?:\s*[-:=)]\s*|\.?\s+)(?P<name>[^\W\d].*)")
# Words that join a sentence together, and are not what columns are called.
_is_joining_word = re.compile(
    r"the|of|and|or|for|from|with(out)?|by|in|at|is|are|was|were|vs\.?|versus|against"
).fullmatch
# A name that no sentence has, such as dy, flux_err or "time (s)".
_is_symbol = re.compile(r"[xyzt]\w{0,3}|\w{1,2}|(?=.*(_|err))\w+|[^([]+(\(.+\)|\[.+\]| / \S+)").fullmatch

_WIDE_SPACE = re.compile(r"\s{2,}")
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^()[\]]{0,40}[)\]])")
_SEPARATORS = (re.compile(r"\t+"), re.compile(";"), _COMMA_OUTSIDE_BRACKETS, re.compile(r"\|"), _WIDE_SPACE)
_NAME_WITH_UNIT = re.compile(r'"[^"]*"|\S+(?:\s+/\s+\S+|\s+in\s+\S+)?(?:\s*\([^()]*\)|\s*\[[^][]*\])?')
_SPACE_NOT_BEFORE_A_NUMBER = re.compile(r"(?<=\d)\s++|(?<!\s)\s++(?!\d+\b)")  # for "Channel 1 Channel 2"


class Heading(NamedTuple):
    """A heading stands above a column. Its aliases are its cells in all rows of the header, and each selects it."""

    name: str = ""
    unit: str = ""
    aliases: tuple[str, ...] = ()


class _HeaderRow(NamedTuple):
    """A row above the data, with its text cut into one cell for each column."""

    row: Row
    cells: list[str]

    @property
    def is_remark(self) -> bool:
        """Whether the row may be just a comment that happens to have a word for each column."""
        return self.row.is_comment and not _are_units(self.cells)


@dataclass(frozen=True)
class HeadingReader:
    """A reader that matches rows of text to the columns of one table.

    `example` is a typical data row, and `widest` the most cells that any data row has.
    """

    shape: RowShape
    example: Row
    widest: int
    is_delimited: bool

    def headings(self, above: Sequence[Row]) -> tuple[list[Heading], list[Row]]:
        """Return the columns' headings, and the rows that gave them. `above` ends just before the data."""
        found = self._header_rows(_with_marked_units(above))
        if not found:
            return self._numbered_headings(above), []
        used = found[: self._index_of_names(found) + 1]
        names = used[-1].cells
        units = _units_under(used[-2], names) if len(used) > 1 else []
        if used[-1].row.is_comment:
            names = [name.lstrip("# ") or name for name in names]  # some programs mark each name
        width = max(len(each.cells) for each in used)
        columns = zip_longest(names, units, *(each.cells for each in found), fillvalue="")
        headings = [Heading(name, _bare_unit(unit), tuple(aliases)) for name, unit, *aliases in columns]
        return headings[:width], [each.row for each in used]

    def names_in(self, row: Row) -> list[str] | None:
        """Return a row's cells if they can head the columns, else None. Headers are often split unlike their data."""
        if self.is_delimited and self._names_most_values(row):
            return [_INTRODUCTION.sub("", row.cells[0]).strip(), *row.cells[1:]]
        candidates = filter(None, map(self._fitted, self._ways_to_split(row)))
        fitting = [cells for cells in candidates if not _is_setting(cells)]
        if not self.is_delimited:
            fitting.sort(key=lambda cells: len(cells) < self.shape.width)  # best is a name for every column
        if fitting:
            return fitting[0]
        return ["", *row.cells] if self._lacks_heading_for_row_names(row) else None

    def _header_rows(self, above: Sequence[Row]) -> list[_HeaderRow]:
        """Return the few rows that fit the columns best, and otherwise the nearest to the data first."""
        found = self._fitting_rows(self._without_run_title(above)[-SEARCHED_ROWS:])
        if any(not each.row.is_comment for each in found):
            # A remark with the right number of words does not outrank a real header.
            return sorted(found, key=lambda each: each.is_remark)[:_MOST_HEADER_ROWS]
        # A comment that says that it names the columns outranks the others, wherever it stands.
        announced = self._announced_names(above)
        if announced is None:
            return found[:_MOST_HEADER_ROWS]
        has_units = found and not found[0].is_remark and found[0].row is not announced.row
        return [found[0], announced] if has_units else [announced]

    def _announced_names(self, above: Sequence[Row]) -> _HeaderRow | None:
        """Return the lowest of the comments above the data that says that it names the columns, and does."""
        for row in takewhile(lambda row: row.is_comment, reversed(above)):
            cells = self.names_in(row) if _announces_names(row) else None
            if cells:
                return _HeaderRow(row, cells)
        return None

    def _index_of_names(self, found: Sequence[_HeaderRow]) -> int:
        """Return which row has the names: the one above a row of units, or else the first."""
        for index, (lower, upper) in enumerate(pairwise(found), 1):
            if _are_units(lower.cells) and self._names_all_values(upper.cells):
                return index
        return 0

    def _numbered_headings(self, above: Sequence[Row]) -> list[Heading]:
        """Return the headings from comments such as "Column 1: time", if there is one for each column."""
        comments = (row.text for row in above if row.is_comment)
        matches = list(filter(None, map(_NUMBERED.fullmatch, comments)))
        positions = [int(match["position"]) for match in matches]
        width = self.shape.width
        if positions not in (list(range(width)), list(range(1, width + 1))):
            return []
        return [Heading(match["name"].strip()) for match in matches]

    def _fitting_rows(self, above: Sequence[Row]) -> list[_HeaderRow]:
        """Return the rows that could be a header, from the data up to the first other row that is no comment."""
        found: list[_HeaderRow] = []
        is_next_to_data = True  # nothing stands between but the rest of the header, and data that is commented out
        for row in reversed(above):
            cells = self.names_in(row) if found else self._lowest_names_in(row)
            if cells and (not row.is_comment or self._is_surely_header(row, cells, is_next_to_data)):
                found.append(_HeaderRow(row, cells))
            elif not row.is_comment:
                break
            elif not self.shape.is_typical(replace(row, is_comment=False)):
                is_next_to_data = False
        return found

    def _lowest_names_in(self, row: Row) -> list[str] | None:
        """Return the cells of a header's lowest row, which may give units to only some of the columns."""
        cells = self.names_in(row)
        if cells is not None:
            is_name_and_value = len(cells) == 2 and is_value(cells[1])
            if not is_name_and_value:
                return cells
        return row.cells if self.is_delimited and _are_units(row.cells) else None

    def _without_run_title(self, above: Sequence[Row]) -> Sequence[Row]:
        """Return the rows without a title such as "Step 1 of 3", if only that stands under the file's first row."""
        if len(above) != 2 or not self.is_delimited or self.shape.needed < 2:
            return above
        header, title = above
        is_title = not title.is_comment and title.has_only_first_cell and re.search(r"\d", title.lead)
        return [header] if is_title and self.names_in(title) is None else above

    def _is_surely_header(self, comment: Row, cells: Sequence[str], is_next_to_data: bool) -> bool:
        """Return whether a comment that has a word for each column names them, and is no remark or setting."""
        if _announces_names(comment):
            return True
        if _is_setting(cells) or re.match(r"\s*\w+\s*=", comment.text) or is_value(cells[0]):
            return False
        if _are_units(cells):
            return True
        is_sentence = any(cells[self.widest :]) or any(map(_is_joining_word, cells[1:-1]))
        if is_sentence:
            return False
        is_split_as_data = self.is_delimited and len(cells) > 1 and cells[1:] == comment.cells[1:]
        return is_next_to_data or is_split_as_data or all(map(_is_symbol, cells))

    def _names_most_values(self, row: Row) -> bool:
        """Return whether a row, split as the data is, has words above at least half of the columns of values."""
        is_title = self.shape.needed > 1 and row.has_only_first_cell
        if is_title or len(row.cells) < self.shape.needed or _has_only_values(row.cells):
            return False
        return 2 * len(self.shape.value_cells(row)) >= len(self.shape.value_columns)

    def _names_all_values(self, cells: list[str]) -> bool:
        """Return whether each column of values has a name. A first column may be a nameless index."""
        if cells[0].endswith((":", "=")):
            return False
        nameless = sum(index >= len(cells) or not cells[index] for index in self.shape.value_columns)
        return nameless <= (0 if cells[0] else 1)

    def _lacks_heading_for_row_names(self, row: Row) -> bool:
        """Return whether a row is R's header. R quotes the name of each row, and gives that column no heading."""
        are_quoted = row.text.startswith('"') and self.example.text.startswith('"')
        return are_quoted and not row.is_comment and len(row.cells) == self.shape.width - 1 > 1

    def _ways_to_split(self, row: Row) -> Iterator[list[str]]:
        """Yield the words of a row as each kind of header would separate them, the plainest way first."""
        text = _INTRODUCTION.sub("", row.text.strip()).strip()
        if text.count('"') == 2 and text[0] == text[-1] == '"':
            text = text[1:-1].strip()
        if not text:
            return
        if _is_spec_labels(row):
            yield _WIDE_SPACE.split(text[1:].strip())
        text = self._without_prefix(text)
        for separator in _SEPARATORS:
            yield [cell.strip().strip('"') for cell in separator.split(text)]
        # Above commas or semicolons, words between single spaces are a title.
        if row.is_comment or not self.is_delimited or "\t" in self.example.text:
            yield [cell.strip('"') for cell in _NAME_WITH_UNIT.findall(text)]
            yield text.split()
            yield _SPACE_NOT_BEFORE_A_NUMBER.split(text)

    def _without_prefix(self, text: str) -> str:
        """Return a header's text without a label or another program's comment mark before its names."""
        prefix = _LABEL.match(text)
        if prefix is None and not self.is_delimited:
            prefix = _OTHER_MARK.match(text)
        return text[prefix.end() :] if prefix else text

    def _fitted(self, cells: list[str]) -> list[str] | None:
        """Return words as a heading for each column, or None if they are too few, too many or only numbers."""
        if _has_only_values(cells):
            return None
        if self.shape.needed <= len(cells) <= self.widest:
            return cells
        if len(cells) == self.shape.width - 1:
            # A date and its time may be two cells under one name.
            for index, (left, right) in enumerate(pairwise(self.example.cells), 1):
                if is_date(left) and is_clock(right):
                    return [*cells[:index], "", *cells[index:]]
        return None


def _with_marked_units(above: Sequence[Row]) -> Sequence[Row]:
    """Return the rows with the last one as no comment, if its "#" or "%" is the first of a unit for each name."""
    if len(above) < 2:
        return above
    *others, names, last = above
    cells = list(last.cells_with_mark)
    if names.is_comment or len(cells) != len(names.cells) or len(cells) < 2 or not _are_units(cells):
        return above
    return [*others, names, replace(last, cells=cells, text="\t".join(cells), is_comment=False)]


def _units_under(units: _HeaderRow, names: Sequence[str]) -> list[str]:
    """Return the units in the order of their names, or none if a comment's mark has shifted them beyond repair."""
    if not units.row.is_comment or len(units.cells) == len(names):
        return units.cells
    filled = [unit for unit in units.cells if unit]
    if len(filled) != sum(map(bool, names)):
        return []
    remaining = iter(filled)
    return [next(remaining) if name else "" for name in names]


def _announces_names(row: Row) -> bool:
    """Return whether a row says that what follows are the columns' names."""
    return bool(_ANNOUNCEMENT.match(row.text.strip())) or _is_spec_labels(row)


def _is_spec_labels(row: Row) -> bool:
    """Return whether a row is SPEC's line of labels, which has one space after #L and two between its names."""
    return row.is_comment and bool(re.match(r"L \S.*\S  \S|L \S  \S", row.text))


def _is_setting(cells: Sequence[str]) -> bool:
    """Return whether words are a setting or a plotting program's command, though there is one for each column."""
    is_command = cells[0].startswith("@")
    is_equation = any(cell.startswith("=") for cell in cells)
    # Names may each have a label of their own, as in "1: time  2: flux".
    is_labelled = ": " in " ".join(cells) and not all(re.match(r"\w+:", cell) for cell in cells)
    # Columns may all be called by their temperatures, say, but numbers among several words are values.
    numbers = sum(bool(is_value(cell)) for cell in cells)
    return is_command or is_equation or is_labelled or 0 < numbers < len(cells) - 1


def _has_only_values(cells: Sequence[str]) -> bool:
    return all(map(is_value, filter(None, cells)))


def _are_units(cells: Sequence[str]) -> bool:
    """Return whether most of the filled cells are units. The list of units cannot be complete."""
    filled = [cell for cell in cells if cell]
    return 2 * sum(bool(_is_unit(cell)) for cell in filled) > len(filled)


def _bare_unit(cell: str) -> str:
    """Return a unit without its brackets or its "in"."""
    if not cell:
        return ""
    unit = cell[1:-1].strip() if _is_bracketed(cell) else cell.removeprefix("in ")
    return "" if unit in _NO_UNIT else unit
