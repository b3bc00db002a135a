"""JCAMP-DX spectra are read here: their blocks and pages, and the settings that scale and check each table."""

# The package jcamp is not used: it only prints when a check fails, and skips lines that it cannot read.

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from keenfit.errors import InputError
from keenfit.files.choosing import Choice, Sheet, chosen
from keenfit.files.fields import Field, Floats, ParsedColumn
from keenfit.files.formats.jcamp_lines import DamagedLineError, Ordinates, ordinates, points
from keenfit.files.formats.text_lines import Line, filled_lines
from keenfit.files.layout.cells import plain_number, quoted
from keenfit.files.table import Table

is_jcamp = re.compile(rb"(?im)^[ \t]*##(?:JCAMP[- ]?DX|XY ?DATA|XY ?POINTS|PEAK ?TABLE|DATA ?TABLE) *=").search

_TABLES = ("XYDATA", "XYPOINTS", "PEAKTABLE", "DATATABLE", "RADATA")
_EVEN_FORM = re.compile(r"\((\w+)\+\+\((\w+)\.\.\2\)")
_POINTS_FORM = re.compile(r"\(([A-Z]{2,})(?:\.\.\1)?\)")
# In steps of x. Programs differ by one in the point that a line's x belongs to.
_X_TOLERANCE = 1.5
_LOOSENESS_OF_FIRST = 0.01  # of a column's range; programs state its first value with few digits
_MOST_DECIMALS = 12  # beyond these, the rounding of the file is that of the arithmetic


@dataclass
class _Record:
    """A line ``##LABEL=value``, and the lines that continue it."""

    line: int
    label: str
    value: str
    rows: list[Line] = field(default_factory=list)

    @property
    def text(self) -> str:
        return " ".join([self.value, *(row.text for row in self.rows)]).strip()


Settings = dict[str, _Record]


class _Variable(NamedTuple):
    """A column of a table, with the symbol by which the file calls it."""

    symbol: str
    values: Floats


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
        """Return a variable's setting, which has `label` in a simple block and `listed_label` in NTUPLES."""
        if self.table.label != "DATATABLE":
            return self.settings[label].value if label in self.settings else ""
        symbols = self._entries("SYMBOL")
        entries = self._entries(listed_label)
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
        """Return the value of a variable that is stated to be its "FIRST" or its "LAST"."""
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
        number = plain_number(text)
        if number is None or not math.isfinite(number):
            raise DamagedLineError(self.table.line, f"the table has the setting {quoted(text)}, which is not a number")
        return number

    def _entries(self, label: str) -> list[str]:
        return [entry.strip() for entry in self.settings[label].text.split(",")] if label in self.settings else []


def read_jcamp(text: str, source: str, sheet: Sheet) -> Table:
    """Return the only table, or the chosen block of a LINK file or page of NTUPLES."""
    try:
        spectra = _spectra(text)
        if not spectra:
            raise InputError(f"{source} is JCAMP-DX without a table of XYDATA, XYPOINTS, PEAK TABLE or NTUPLES.")
        index, own_source = chosen([spectrum.choice for spectrum in spectra], sheet, source)
        with np.errstate(all="ignore"):  # an overflow is reported by its column
            return _table(spectra[index], own_source)
    except DamagedLineError as error:
        raise InputError(f"{source} cannot be read as JCAMP-DX: {error}.") from None


def _records(text: str) -> Iterator[_Record]:
    """Yield the records of a file without its comments. A label's case, spaces and dashes do not count."""
    record = _Record(0, "", "")
    for line in filled_lines(text):
        content = line.text.partition("$$")[0].strip()
        if content.startswith("##"):
            yield record
            label, _, value = content.removeprefix("##").partition("=")
            record = _Record(line.number, re.sub(r"[\s/_-]", "", label).upper(), value.strip())
        elif content:
            record.rows.append(Line(line.number, content))
    yield record


def _spectra(text: str) -> list[_Spectrum]:
    """Return the tables of a file. ##TITLE opens a block, which may hold others, and ##END closes it."""
    spectra = []
    blocks: list[Settings] = [{}]  # those that are open, after one for what stands outside all
    closed = 0
    for record in _records(text):
        if record.label == "END":
            blocks = blocks[:-1] or [{}]
            closed += 1
            continue
        if record.label == "TITLE":
            blocks.append({})
        elif record.label == "PAGE":
            blocks[-1] = _without_count(blocks[-1])
        elif record.label in _TABLES:
            spectra.append(_Spectrum(record, blocks[-1]))
            if record.label != "DATATABLE":
                blocks[-1] = _without_count(blocks[-1])
        if not record.label.startswith(("$", ".")):  # a maker's own settings are many, and every page would copy them
            blocks[-1][record.label] = record
    _refuse_open_blocks(blocks[1:], closed)
    return spectra


def _refuse_open_blocks(blocks: list[Settings], closed: int) -> None:
    for block in blocks:
        # A LINK file that lacks only its own ##END has lost nothing.
        if "BLOCKS" not in block or block["BLOCKS"].value != str(closed):
            raise DamagedLineError(block["TITLE"].line, "this block has no ##END, so the file is cut short")


def _without_count(settings: Settings) -> Settings:
    """Return what a further table or page of a block shares with the one before it."""
    return {label: record for label, record in settings.items() if label != "NPOINTS"}


def _table(spectrum: _Spectrum, source: str) -> Table:
    """Return a spectrum as a table. Its first two variables are called x and y, and multiplicities are left out."""
    variables, lines = _variables(spectrum)
    names = ["x", "y", *(variable.symbol.lower() for variable in variables[2:])]
    fields = [
        Field(name, partial(ParsedColumn, values), spectrum.text(f"{symbol}UNITS", "UNITS", symbol))
        for name, (symbol, values) in zip(names, variables, strict=True)
        if name != "m"
    ]
    notes = [note for variable in variables[:2] for note in _doubts(spectrum, variable)]
    return Table(source, fields, lines, line_word="line", notes=notes)


def _variables(spectrum: _Spectrum) -> tuple[list[_Variable], list[int]]:
    """Return the variables of a table, scaled by their factors, and the line of each point."""
    table = spectrum.table
    form = table.value.replace(" ", "").upper()
    even = _EVEN_FORM.match(form)
    if even:
        x, y = even.groups()
        found = ordinates(table.rows)
        spectrum.check_count(len(found.y), x, is_even=True)
        return [_Variable(x, _abscissae(spectrum, x, found)), _Variable(y, found.y * spectrum.factor(y))], found.lines
    listed = _POINTS_FORM.match(form)
    if listed is None:
        raise DamagedLineError(table.line, f"tables of the form {quoted(table.value)} are not read")
    symbols = listed[1]
    values, lines = points(table.rows, symbols)
    spectrum.check_count(len(values), symbols[0], is_even=False)
    columns = zip(symbols, values.T, strict=True)
    return [_Variable(symbol, column * spectrum.factor(symbol)) for symbol, column in columns], lines


def _abscissae(spectrum: _Spectrum, symbol: str, found: Ordinates) -> Floats:
    """Return even steps from the first x to the last, which are exact. Those that open the lines are only a check."""
    factor = spectrum.factor(symbol)
    count = len(found.y)
    written = found.x * factor
    has_all_x = found.at == list(range(count))
    first, last = _stated_ends(spectrum, symbol, count)
    if first is None or last is None:
        if has_all_x:
            return written
        raise DamagedLineError(spectrum.table.line, "the table has no ##FIRSTX and ##LASTX to give its points their x")

    even = np.linspace(first, last, count)
    rounding = abs(factor) * _last_place(found.x)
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
        raise DamagedLineError(spectrum.table.rows[row].number, f"it opens with x = {written[row]:.8g}, but {steps}")
    return even


def _stated_ends(spectrum: _Spectrum, symbol: str, count: int) -> tuple[float | None, float | None]:
    """Return the first and the last x that the settings give. A step may stand for the last."""
    first = spectrum.end("FIRST", symbol)
    last = spectrum.end("LAST", symbol)
    step = spectrum.number(f"DELTA{symbol}", "", symbol)
    if first is not None and last is None and step:
        last = first + step * (count - 1)
    return first, last


def _last_place(values: Floats) -> float:
    """Return the worth of the last digit that was written."""
    decimals = 0
    while decimals < _MOST_DECIMALS and not np.array_equal(values, values.round(decimals)):
        decimals += 1
    return 10.0**-decimals


def _doubts(spectrum: _Spectrum, variable: _Variable) -> list[str]:
    """Return a note if a first value is not the stated one, as after a wrong factor. Many sound files miss it too."""
    symbol, values = variable
    stated = plain_number(spectrum.text(f"FIRST{symbol}", "FIRST", symbol))
    known = values[np.isfinite(values)]
    if "PAGE" in spectrum.settings or stated is None or not len(known):
        return []
    if abs(values[0] - stated) > _LOOSENESS_OF_FIRST * max(np.ptp(known), abs(stated)):
        return [f"The table begins with {symbol.lower()} = {values[0]:.8g}, but ##FIRST{symbol} is {stated:.8g}."]
    return []
