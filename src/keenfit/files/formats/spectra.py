"""Spectra of multichannel analysers: Ortec's .Spe and .Chn, and Amptek's .mca."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from keenfit.errors import InputError
from keenfit.files.layout.cells import is_plain_number, quoted
from keenfit.files.table import Field, Floats, ParsedColumn, Table

is_spe = re.compile(rb"(?m)^[ \t]*\$(?:DATA|SPEC_ID):[ \t]*$").search
is_mca = re.compile(rb"(?m)^[ \t]*<<(?:DATA|PMCA SPECTRUM)>>[ \t]*$").search
# A tag of -1, and the start's seconds, date and time as text.
is_chn = re.compile(rb"(?s)\xff\xff.{4}[\d\0 ]{2}.{8}[\0 -~]{8}[\d\0 ]{4}").match

_CHN_HEADER = struct.Struct("<28xHH")  # the first channel, and the number of channels
_CHN_TRAILER = struct.Struct("<h2x3f")  # a tag, and the coefficients of the energy
_CHN_COEFFICIENTS = {-101: 2, -102: 3}

Lines = list[tuple[int, str]]
"""The lines of a section that are not empty, with their numbers."""


class _Calibration(NamedTuple):
    """Energy as a polynomial in the channel, from the constant up."""

    coefficients: Sequence[float]
    unit: str
    origin: str

    @property
    def is_set(self) -> bool:
        """Without a calibration, the programs write zeros, or the channel itself."""
        identity = np.arange(len(self.coefficients)) == 1
        return any(self.coefficients[1:]) and not np.allclose(self.coefficients, identity, rtol=0, atol=1e-12)


def read_spe(text: str, source: str) -> Table:
    """Ortec's and the IAEA's text format."""
    sections = _sections(text, r"\$(\w+):", source)
    if not sections.get("DATA"):
        raise InputError(f"{source} is an Ortec spectrum without counts under $DATA:. It may be cut short.")
    (line, span), *rows = sections["DATA"]
    if not (ends := re.fullmatch(r"(\d{1,9})\s+(\d{1,9})", span)):
        raise InputError(f"{source}, line {line}: {quoted(span)} is not the first and the last channel.")
    first, last = map(int, ends.groups())
    counts, lines = _counts(rows, source)
    # Some programs write the number of channels, a power of two, in place of the last one.
    if len(counts) != last - first + 1 and not (first == 0 and len(counts) == last and last.bit_count() == 1):
        raise _miscounted(source, len(counts), f"line {line} announces channels {first} to {last}")
    notes = []
    if not text.endswith("\n") and text[-1].isdigit() and list(sections)[-1] in ("DATA", "ENER_FIT", "MCA_CAL"):
        notes.append("The file stops without a line end, so its last number may be cut short.")
    return _spectrum(source, first, counts, partial(_spe_calibration, sections, source), lines, notes)


def _spe_calibration(sections: dict[str, Lines], source: str) -> _Calibration | None:
    """$MCA_CAL comes first, since $ENER_FIT repeats it with fewer digits and without the quadratic term."""
    for name in ("MCA_CAL", "ENER_FIT"):
        if not (rows := sections.get(name)):
            continue
        announced = rows[0][1] if name == "MCA_CAL" and rows[0][1].isdecimal() else None
        words = [word for _, row in rows[announced is not None :] for word in row.split()]
        unit = words.pop() if words and words[-1].isalpha() else "keV"
        if announced == "0":
            continue
        if len(words) < 2 or announced not in (None, str(len(words))) or not all(map(is_plain_number, words)):
            raise InputError(f"{source}, line {rows[-1][0]}: the calibration in ${name} is damaged or cut short.")
        if (calibration := _Calibration(list(map(_number, words)), unit, f"${name}")).is_set:
            return calibration
    return None


def read_mca(text: str, source: str) -> Table:
    """Amptek's text format."""
    sections = _sections(text, r"<<(.+)>>", source)
    if "DATA" not in sections or "END" not in sections:
        raise InputError(f"{source} is an Amptek spectrum that is cut short: it lacks <<DATA>> or <<END>>.")
    counts, lines = _counts(sections["DATA"], source)
    if (setting := re.search(r"(?m)^(?:MCAC=|MCA Channels: *)(\d{1,9})", text)) and int(setting[1]) != len(counts):
        raise _miscounted(source, len(counts), f"its settings say {setting[0]}")
    return _spectrum(source, 0, counts, partial(_mca_calibration, sections.get("CALIBRATION", []), source), lines)


def _mca_calibration(rows: Lines, source: str) -> _Calibration | None:
    """The file keeps only pairs of a channel and its energy."""
    unit, points = "", []
    for line, row in rows:
        if label := re.fullmatch(r"LABEL\s*-\s*(?:Channel|Energy ?[(\[](.*)[)\]]|(.*))", row):
            unit = label[1] or label[2] or ""
        elif len(words := row.split()) == 2 and all(map(is_plain_number, words)):
            points.append(list(map(_number, words)))
        else:
            raise InputError(f"{source}, line {line}: {quoted(row)} is not a channel and its energy.")
    if len({channel for channel, _ in points}) < 2 or not np.isfinite(points).all():
        return None
    channels, energies = np.transpose(points)
    line_through = np.asarray(polynomial.polyfit(channels, energies, deg=1), dtype=np.float64)
    calibration = _Calibration(line_through.tolist(), unit, f"a straight line through {len(points)} points")
    return calibration if calibration.is_set else None


def read_chn(data: bytes, source: str) -> Table:
    """Ortec's binary format: a header, four bytes a channel, and a trailer."""
    if len(data) < _CHN_HEADER.size:
        raise InputError(f"{source} is an Ortec spectrum that is cut short in its header.")
    first, channels = _CHN_HEADER.unpack_from(data)
    end = _CHN_HEADER.size + 4 * channels
    if len(data) < end:
        raise _miscounted(source, (len(data) - _CHN_HEADER.size) // 4, f"its header announces {channels}")
    calibration = None
    if len(data) > end:
        tag, *terms = _CHN_TRAILER.unpack_from(data, end) if len(data) >= end + _CHN_TRAILER.size else (0,)
        if tag not in _CHN_COEFFICIENTS:
            raise InputError(f"{source} is a damaged Ortec spectrum: no trailer follows its {channels} channels.")
        calibration = _Calibration(terms[: _CHN_COEFFICIENTS[tag]], "keV", "the file's trailer")
    counts = np.frombuffer(data, "<u4", channels, _CHN_HEADER.size).astype(np.float64)
    return _spectrum(source, first, counts, lambda: calibration if calibration and calibration.is_set else None)


def _sections(text: str, heading: str, source: str) -> dict[str, Lines]:
    sections: dict[str, Lines] = {}
    rows: Lines = []
    is_heading = re.compile(heading).fullmatch
    for line, row in enumerate(map(str.strip, text.split("\n")), 1):
        if match := is_heading(row):
            if match[1] == "DATA" and "DATA" in sections:
                raise InputError(f"{source}, line {line}: a second spectrum begins. Save each in a file of its own.")
            rows = sections[match[1]] = []
        elif row:
            rows.append((line, row))
    return sections


def _counts(rows: Lines, source: str) -> tuple[Floats, list[int]]:
    """The counts, of which a line may hold several, and the line of each."""
    words = [(line, word) for line, row in rows for word in row.split()]
    for line, word in words:
        if not is_plain_number(word) or "," in word or not np.isfinite(float(word)):
            raise InputError(f"{source}, line {line}: {quoted(word)} is not a count.")
    return np.array([float(word) for _, word in words]), [line for line, _ in words]


def _number(word: str) -> float:
    return float(word.replace(",", "."))


def _miscounted(source: str, found: int, expected: str) -> InputError:
    return InputError(f"{source} has counts for {found} channels, but {expected}. It is damaged or cut short.")


def _spectrum(
    source: str,
    first: int,
    counts: Floats,
    calibration: Callable[[], _Calibration | None],
    lines: list[int] | None = None,
    notes: Sequence[str] = (),
) -> Table:
    """The aliases make a command fit counts against channel. A bad calibration spoils only the energy."""
    channels = first + np.arange(len(counts), dtype=np.float64)
    fields = [
        Field("channel", lambda: ParsedColumn(channels, is_computed=True), aliases=("x",)),
        Field("counts", lambda: ParsedColumn(counts), aliases=("y",)),
    ]
    try:
        if found := calibration():
            fields.append(Field("energy", partial(_energy, channels, found, source)))
    except InputError as error:
        notes = [*notes, f"{error} The energy was left out."]
    if lines is None:
        return Table(source, fields, range(1, len(counts) + 1), notes=notes)
    return Table(source, fields, lines, line_word="line", notes=notes)


def _energy(channels: Floats, calibration: _Calibration, source: str) -> ParsedColumn:
    with np.errstate(all="ignore"):
        values = np.asarray(polynomial.polyval(channels, calibration.coefficients), dtype=np.float64)
    if not np.isfinite(values).all():
        raise InputError(f"{source}: the calibration from {calibration.origin} gives energies that are not finite.")
    note = f"its calibration is from {calibration.origin}."
    return ParsedColumn(values, unit=calibration.unit, notes=(note,), is_computed=True)
