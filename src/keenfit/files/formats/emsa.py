"""Spectra in the EMSA/MAS format (ISO 22029), from electron microscopes and X-ray detectors."""

from __future__ import annotations

import re
from functools import partial

import numpy as np

from keenfit.errors import InputError
from keenfit.files.layout.cells import is_plain_number, quoted
from keenfit.files.table import Field, Floats, ParsedColumn, Table

is_emsa = re.compile(rb"(?im)^#(?:FORMAT *: *EMSA|DATATYPE *: *X?Y *$)").search

_KEYWORD = re.compile(r"#(\w+)[^:]*(?::(.*))?")  # a unit may follow the keyword, as in #BEAMKV-kV


def read_emsa(text: str, source: str) -> Table:
    """Return x and y, from pairs or from the counts and the calibration of their channels."""
    settings: dict[str, str] = {}
    numbers: list[float] = []
    lines: list[int] = []
    for line, row in enumerate(map(str.strip, text.split("\n")), 1):
        keyword = _KEYWORD.match(row)
        if keyword:
            if keyword[1].upper() == "SPECTRUM" and numbers:
                raise _damaged(source, f"a second spectrum begins on line {line}")
            settings[keyword[1].upper()] = (keyword[2] or "").strip()
        elif "SPECTRUM" in settings and "ENDOFDATA" not in settings:
            for word in row.replace(",", " ").split():
                numbers.append(_number(word, f"line {line}", source))
                lines.append(line)

    per_point = 2 if settings.get("DATATYPE", "").upper() == "XY" else 1
    points, rest = divmod(len(numbers), per_point)
    if "ENDOFDATA" not in settings:
        raise _damaged(source, "it has no #ENDOFDATA, so it is cut short")
    if rest or ("NPOINTS" in settings and _number(settings["NPOINTS"], "#NPOINTS", source) != points):
        raise _damaged(source, f"it has {len(numbers) / per_point:g} points, but #NPOINTS is {settings.get('NPOINTS')}")
    columns = np.reshape(numbers, (points, per_point)).T.copy()
    x = columns[0] if per_point == 2 else _calibrated(settings, points, source)
    fields = [
        Field("x", partial(ParsedColumn, x, is_computed=per_point == 1), settings.get("XUNITS", "")),
        Field("y", partial(ParsedColumn, columns[-1]), settings.get("YUNITS", ""), ("counts",)),
    ]
    return Table(source, fields, lines[::per_point], line_word="line")


def _calibrated(settings: dict[str, str], points: int, source: str) -> Floats:
    """Return the x of each channel. #OFFSET is that of the first."""
    offset = _number(settings.get("OFFSET", ""), "#OFFSET", source)
    step = _number(settings.get("XPERCHAN", ""), "#XPERCHAN", source)
    return offset + step * np.arange(points, dtype=np.float64)


def _number(word: str, place: str, source: str) -> float:
    if not is_plain_number(word):
        raise _damaged(source, f"{place} has {quoted(word)}, which is not a number")
    return float(word.replace(",", "."))


def _damaged(source: str, cause: str) -> InputError:
    return InputError(f"{source} cannot be read as an EMSA spectrum: {cause}.")
