"""JCAMP-DX spectra: their blocks and pages, and the settings that scale and check each table."""

# The package jcamp is not used: it only prints when a check fails, and skips lines that it cannot read.

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from keenfit.errors import InputError
from keenfit.files.choosing import Choice, Sheet, chosen, source_of
from keenfit.files.formats.jcamp_lines import DamagedLineError, Ordinates, ordinates, points
from keenfit.files.layout.cells import is_plain_number, quoted
from keenfit.files.table import Field, Floats, ParsedColumn, Table

is_jcamp = re.compile(rb"(?im)^[ \t]*##(?:JCAMP[- ]?DX|XY ?DATA|XY ?POINTS|PEAK ?TABLE|DATA ?TABLE) *=").search

_TABLES = ("XYDATA", "XYPOINTS", "PEAKTABLE", "DATATABLE", "RADATA")
_EVEN_FORM = re.compile(r"\((\w+)\+\+\((\w+)\.\.\2\)")
_POINTS_FORM = re.compile(r"\(([A-Z]{2,})(?:\.\.\1)?\)")
# In steps of x. Programs differ by one in the point that a line's x belongs to.
_X_TOLERANCE = 1.5


@dataclass
class _Record:
    """``##LABEL=value``, and the lines that continue it."""

    line: int
    label: str
    value: str
    rows: list[tuple[int, str]] = field(default_factory=list)

    @property
    def text(self) -> str:
        return " ".join([self.value, *(text for _, text in self.rows)]).strip()


Settings = dict[str, _Record]


@dataclass(frozen=True)
class _Spectrum:
    """A table with the settings of its block. On a page of NTUPLES, settings are lists with an entry a variable."""

    table: _Record
    settings: Settings

    @property
    def choice(self) -> Choice:
        name = " ".join(self.settings[label].value for label in ("TITLE", "PAGE") if label in self.settings)
        return Choice(name.strip(), f"{self.table.value} on line {self.table.line}")

    def text(self, label: str, listed_label: str, symbol: str) -> str:
        """A setting, by its label in a simple block or in NTUPLES."""
        if self.table.label != "DATATABLE":
            return self.settings[label].value if label in self.settings else ""
        symbols, entries = (self._entries(each) for each in ("SYMBOL", listed_label))
        if symbol not in symbols:
            raise DamagedLineError(self.table.line, f"the variable {symbol} is not listed in ##SYMBOL")
        return dict(zip(symbols, entries, strict=False)).get(symbol, "")

    def number(self, label: str, listed_label: str, symbol: str) -> float | None:
        return self._parsed(self.text(label, listed_label, symbol))

    def factor(self, symbol: str) -> float:
        factor = self.number(f"{symbol}FACTOR", "FACTOR", symbol)
        if factor == 0:
            raise DamagedLineError(self.table.line, f"the table's factor for {symbol} is 0")
        return factor or 1.0

    def end(self, which: str, symbol: str) -> float | None:
        return self.number(f"{which}{symbol}", which, symbol)

    def announced_count(self, symbol: str, is_even: bool) -> float | None:
        """Return the stated number of points. The pages of a table of peaks differ, so only their own count holds."""
        own = self._parsed(self.settings["NPOINTS"].value) if "NPOINTS" in self.settings else None
        return self.number("NPOINTS", "VARDIM", symbol) if own is None and is_even else own

    def check_count(self, found: int, symbol: str, is_even: bool) -> None:
        expected = self.announced_count(symbol, is_even)
        if expected not in (None, found):
            raise DamagedLineError(self.table.line, f"the table has {found} points, but {expected:.0f} are announced")

    def _parsed(self, text: str) -> float | None:
        if not text:
            return None
        if not is_plain_number(text) or not math.isfinite(number := float(text.replace(",", "."))):
            raise DamagedLineError(self.table.line, f"the table has the setting {quoted(text)}, which is not a number")
        return number

    def _entries(self, label: str) -> list[str]:
        return [entry.strip() for entry in self.settings[label].text.split(",")] if label in self.settings else []


def read_jcamp(text: str, source: str, sheet: Sheet) -> Table:
    """The only table, or the chosen block of a LINK file or page of NTUPLES."""
    try:
        spectra = _spectra(text)
        if not spectra:
            raise InputError(f"{source} is JCAMP-DX without a table of XYDATA, XYPOINTS, PEAK TABLE or NTUPLES.")
        choices = [spectrum.choice for spectrum in spectra]
        index = chosen(choices, sheet, source)
        with np.errstate(all="ignore"):  # an overflow is reported by its column
            return _table(spectra[index], source_of(choices, index, source))
    except DamagedLineError as error:
        raise InputError(f"{source} cannot be read as JCAMP-DX: {error}.") from None


def _records(text: str) -> Iterator[_Record]:
    record = _Record(0, "", "")
    for line, written in enumerate(text.split("\n"), 1):
        content = written.partition("$$")[0].strip()
        if content.startswith("##"):
            yield record
            label, _, value = content[2:].partition("=")
            record = _Record(line, re.sub(r"[\s/_-]", "", label).upper(), value.strip())
        elif content:
            record.rows.append((line, content))
    yield record


def _spectra(text: str) -> list[_Spectrum]:
    """##TITLE opens a block, which may hold others, and ##END closes it."""
    spectra, blocks, closed = [], list[Settings]([{}]), 0
    for record in _records(text):
        if record.label == "TITLE":
            blocks.append({})
        elif record.label == "END":
            blocks, closed = blocks[:-1] or [{}], closed + 1
            continue
        elif record.label == "PAGE":
            blocks[-1] = _without_count(blocks[-1])
        elif record.label in _TABLES:
            spectra.append(_Spectrum(record, blocks[-1]))
            if record.label != "DATATABLE":
                blocks[-1] = _without_count(blocks[-1])
        if not record.label.startswith(("$", ".")):  # a maker's own settings are many, and every page would copy them
            blocks[-1][record.label] = record
    for block in blocks[1:]:
        # A LINK file that lacks only its own ##END has lost nothing.
        if "BLOCKS" not in block or block["BLOCKS"].value != str(closed):
            raise DamagedLineError(block["TITLE"].line, "this block has no ##END, so the file is cut short")
    return spectra


def _without_count(settings: Settings) -> Settings:
    """What a further table or page of a block shares with the one before it."""
    return {label: record for label, record in settings.items() if label != "NPOINTS"}


def _table(spectrum: _Spectrum, source: str) -> Table:
    form, rows = spectrum.table.value.replace(" ", "").upper(), spectrum.table.rows
    if even := _EVEN_FORM.match(form):
        symbols, found = list(even.groups()), ordinates(rows)
        spectrum.check_count(len(found.y), symbols[0], is_even=True)
        columns, lines = [_abscissae(spectrum, symbols[0], found), found.y * spectrum.factor(symbols[1])], found.lines
    elif listed := _POINTS_FORM.match(form):
        symbols, (values, lines) = list(listed[1]), points(rows, listed[1])
        spectrum.check_count(len(values), symbols[0], is_even=False)
        columns = [column * spectrum.factor(symbol) for symbol, column in zip(symbols, values.T, strict=True)]
    else:
        raise DamagedLineError(spectrum.table.line, f"tables of the form {quoted(spectrum.table.value)} are not read")
    names = ["x", "y", *(symbol.lower() for symbol in symbols[2:])]
    fields = [
        Field(name, partial(ParsedColumn, column), spectrum.text(f"{symbol}UNITS", "UNITS", symbol))
        for name, symbol, column in zip(names, symbols, columns, strict=True)
        if name != "m"
    ]
    notes = [
        note for symbol, column in zip(symbols, columns[:2], strict=False) for note in _doubts(spectrum, symbol, column)
    ]
    return Table(source, fields, lines, line_word="line", notes=notes)


def _abscissae(spectrum: _Spectrum, symbol: str, found: Ordinates) -> Floats:
    """Return even steps from the first x to the last, which are exact. Those that open the lines are only a check."""
    factor = spectrum.factor(symbol)
    count = len(found.y)
    written = found.x * factor
    rounding = abs(factor) * _last_place(found.x)
    first = spectrum.end("FIRST", symbol)
    last = spectrum.end("LAST", symbol)
    stated_step = spectrum.number(f"DELTA{symbol}", "", symbol)
    if first is not None and last is None and stated_step:
        last = first + stated_step * (count - 1)
    has_all_x = found.at == list(range(count))
    if first is None or last is None:
        if has_all_x:
            return written
        raise DamagedLineError(spectrum.table.line, "the table has no ##FIRSTX and ##LASTX to give its points their x")

    even = np.linspace(first, last, count)
    tolerance = _X_TOLERANCE * abs(last - first) / max(count - 1, 1) + rounding
    if has_all_x and abs(written[0] - first) <= tolerance and abs(written[-1] - last) <= tolerance:
        # With one point a line, some spectrometers write uneven steps.
        return even if np.all(abs(even - written) < rounding) else written
    if has_all_x and np.all(abs(even - found.x) < min(tolerance, _last_place(found.x))):
        return even  # the lines have the true x, to which the factor was not meant to apply

    # NMR programs move the ends to a reference, and leave the lines as they were. That is safe to follow where the
    # count of the points shows that no line was lost.
    shift = written[0] - first if spectrum.announced_count(symbol, is_even=True) else 0.0
    expected = even[found.at]
    astray = ~(abs(expected - written) <= tolerance)
    if astray.any() and not np.all(abs(expected + shift - written) <= tolerance):
        row = int(astray.argmax())
        steps = f"even steps from FIRST = {first:.8g} to LAST = {last:.8g} lead to {expected[row]:.8g}"
        raise DamagedLineError(spectrum.table.rows[row][0], f"it opens with x = {written[row]:.8g}, but {steps}")
    return even


def _last_place(values: Floats) -> float:
    """The worth of the last digit that was written."""
    return 10.0 ** -next((digits for digits in range(12) if np.array_equal(values, values.round(digits))), 12)


def _doubts(spectrum: _Spectrum, symbol: str, values: Floats) -> list[str]:
    """A wrong factor shows in the first value. Too many sound files state that loosely to refuse them."""
    text, known = spectrum.text(f"FIRST{symbol}", "FIRST", symbol), values[np.isfinite(values)]
    if "PAGE" in spectrum.settings or not is_plain_number(text) or not len(known):
        return []
    stated = float(text.replace(",", "."))
    if not abs(values[0] - stated) > 0.01 * max(np.ptp(known), abs(stated)):
        return []
    return [f"The table begins with {symbol.lower()} = {values[0]:.8g}, but ##FIRST{symbol} is {stated:.8g}."]
