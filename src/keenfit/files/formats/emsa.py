"""Spectra from electron microscopes and X-ray detectors are read here, in the EMSA/MAS format (ISO 22029)."""

from __future__ import annotations

import re
from functools import partial
from typing import NamedTuple

import numpy as np

from keenfit.errors import InputError
from keenfit.files.fields import Field, Floats, ParsedColumn
from keenfit.files.formats.text_lines import filled_lines
from keenfit.files.layout.cells import plain_number, quoted
from keenfit.files.table import Table

is_emsa = re.compile(rb"(?im)^#(?:FORMAT *: *EMSA|DATATYPE *: *X?Y *$)").search

_KEYWORD = re.compile(r"#(?P<name>\w+)[^:]*(?::(?P<value>.*))?")  # a unit may follow the name, as in #BEAMKV-kV


class _Contents(NamedTuple):
    """The settings of a file by their keywords, the numbers of its spectrum, and the line of each number."""

    settings: dict[str, str]
    numbers: list[float]
    lines: list[int]


def read_emsa(text: str, source: str) -> Table:
    """Return x and y, from pairs or from the counts and the calibration of their channels."""
    settings, numbers, lines = _contents_of(text, source)
    if "ENDOFDATA" not in settings:
        raise _damaged(source, "it has no #ENDOFDATA, so it is cut short")
    has_x = settings.get("DATATYPE", "").upper() == "XY"
    per_point = 2 if has_x else 1
    points, rest = divmod(len(numbers), per_point)
    if rest or ("NPOINTS" in settings and _number(settings["NPOINTS"], "#NPOINTS", source) != points):
        raise _damaged(source, f"it has {len(numbers) / per_point:g} points, but #NPOINTS is {settings.get('NPOINTS')}")
    x = np.array(numbers[::2]) if has_x else _calibrated(settings, points, source)
    y = np.array(numbers[1::2] if has_x else numbers)
    fields = [
        Field("x", partial(ParsedColumn, x, is_computed=not has_x), settings.get("XUNITS", "")),
        Field("y", partial(ParsedColumn, y), settings.get("YUNITS", ""), ("counts",)),
    ]
    return Table(source, fields, lines[::per_point], line_word="line")


def _contents_of(text: str, source: str) -> _Contents:
    """Return the settings and the numbers of a file that holds one spectrum."""
    contents = _Contents({}, [], [])
    for line, row in filled_lines(text):
        keyword = _KEYWORD.match(row)
        if keyword:
            name = keyword["name"].upper()
            if name == "SPECTRUM" and contents.numbers:
                raise _damaged(source, f"a second spectrum begins on line {line}")
            contents.settings[name] = (keyword["value"] or "").strip()
        elif "SPECTRUM" in contents.settings and "ENDOFDATA" not in contents.settings:
            for word in row.replace(",", " ").split():
                contents.numbers.append(_number(word, f"line {line}", source))
                contents.lines.append(line)
    return contents


def _calibrated(settings: dict[str, str], points: int, source: str) -> Floats:
    """Return the x of each channel. #OFFSET is that of the first."""
    offset = _number(settings.get("OFFSET", ""), "#OFFSET", source)
    step = _number(settings.get("XPERCHAN", ""), "#XPERCHAN", source)
    return offset + step * np.arange(points, dtype=np.float64)


def _number(word: str, place: str, source: str) -> float:
    number = plain_number(word)
    if number is None:
        raise _damaged(source, f"{place} has {quoted(word)}, which is not a number")
    return number


def _damaged(source: str, cause: str) -> InputError:
    return InputError(f"{source} cannot be read as an EMSA spectrum: {cause}.")
