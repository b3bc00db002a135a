"""The spectra of multichannel analysers are read here: Ortec's .Spe and .Chn, and Amptek's .mca."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from keenfit.errors import InputError
from keenfit.files.fields import Field, Floats, ParsedColumn
from keenfit.files.formats.text_lines import Line, filled_lines
from keenfit.files.layout.cells import plain_number, quoted
from keenfit.files.table import Table

is_spe = re.compile(rb"(?m)^[ \t]*\$(?:DATA|SPEC_ID):[ \t]*$").search
is_mca = re.compile(rb"(?m)^[ \t]*<<(?:DATA|PMCA SPECTRUM)>>[ \t]*$").search
# A tag of -1, and the start's seconds, date and time as text.
is_chn = re.compile(rb"(?s)\xff\xff.{4}[\d\0 ]{2}.{8}[\0 -~]{8}[\d\0 ]{4}").match

# $MCA_CAL comes first, since $ENER_FIT repeats it with fewer digits and without the quadratic term.
_SPE_CALIBRATIONS = ("MCA_CAL", "ENER_FIT")
_match_mca_label = re.compile(r"LABEL\s*-\s*(?:Channel|Energy ?[(\[](?P<unit>.*)[)\]]|(?P<bare_unit>.*))").fullmatch

_CHN_HEADER = struct.Struct("<28xHH")  # the first channel, and the number of channels
_CHN_COUNT = np.dtype("<u4")
_CHN_TRAILER = struct.Struct("<h2x3f")  # a tag, and the coefficients of the energy
_CHN_COEFFICIENTS = {-101: 2, -102: 3}  # how many of those each tag has

_ROUNDING_OF_A_FIT = 1e-12  # a straight line through points on the diagonal is the identity only to this


class _Calibration(NamedTuple):
    """A calibration gives energy as a polynomial in the channel, from the constant up. `origin` is its place."""

    coefficients: Sequence[float]
    unit: str
    origin: str

    @property
    def is_set(self) -> bool:
        """Whether this is a calibration at all. Without one, the programs write zeros, or the channel itself."""
        identity = np.arange(len(self.coefficients)) == 1
        is_identity = np.allclose(self.coefficients, identity, rtol=0, atol=_ROUNDING_OF_A_FIT)
        return any(self.coefficients[1:]) and not is_identity


class _Counts(NamedTuple):
    """The counts in the channels from `first` on, and the line of each if the file is text."""

    first: int
    values: Floats
    lines: list[int] | None = None


def read_spe(text: str, source: str) -> Table:
    """Return a spectrum in Ortec's and the IAEA's text format."""
    sections = _sections(text, r"\$(\w+):", source)
    if not sections.get("DATA"):
        raise InputError(f"{source} is an Ortec spectrum without counts under $DATA:. It may be cut short.")
    counts = _spe_counts(sections["DATA"], source)
    notes = []
    if text[-1].isdigit() and list(sections)[-1] in ("DATA", *_SPE_CALIBRATIONS):
        notes.append("The file stops without a line end, so its last number may be cut short.")
    return _spectrum(source, counts, partial(_spe_calibration, sections, source), notes)


def _spe_counts(lines: list[Line], source: str) -> _Counts:
    """Return the counts under $DATA:, whose first line has the first and the last channel."""
    span, *rows = lines
    ends = re.fullmatch(r"(\d{1,9})\s+(\d{1,9})", span.text)
    if ends is None:
        raise InputError(f"{source}, line {span.number}: {quoted(span.text)} is not the first and the last channel.")
    first, last = map(int, ends.groups())
    counts = _counts(first, rows, source)
    found = len(counts.values)
    # Some programs write the number of channels, a power of two, in place of the last one.
    gives_number = first == 0 and found == last and last.bit_count() == 1
    if found != last - first + 1 and not gives_number:
        raise _miscounted(source, found, f"line {span.number} announces channels {first} to {last}")
    return counts


def _spe_calibration(sections: dict[str, list[Line]], source: str) -> _Calibration | None:
    for name in _SPE_CALIBRATIONS:
        calibration = _spe_polynomial(name, sections[name], source) if sections.get(name) else None
        if calibration and calibration.is_set:
            return calibration
    return None


def _spe_polynomial(name: str, lines: list[Line], source: str) -> _Calibration | None:
    """Return the calibration in one section. $MCA_CAL may open with the number of coefficients, and end in a unit."""
    words = [word for line in lines for word in line.text.split()]
    announced = words.pop(0) if name == "MCA_CAL" and lines[0].text.isdecimal() else None
    if announced == "0":
        return None
    unit = words.pop() if words and words[-1].isalpha() else "keV"
    coefficients = _numbers(words)
    if len(coefficients) < 2 or announced not in (None, str(len(coefficients))):
        raise InputError(f"{source}, line {lines[-1].number}: the calibration in ${name} is damaged or cut short.")
    return _Calibration(coefficients, unit, f"${name}")


def read_mca(text: str, source: str) -> Table:
    """Return a spectrum in Amptek's text format."""
    sections = _sections(text, r"<<(.+)>>", source)
    if "DATA" not in sections or "END" not in sections:
        raise InputError(f"{source} is an Amptek spectrum that is cut short: it lacks <<DATA>> or <<END>>.")
    counts = _counts(0, sections["DATA"], source)
    setting = re.search(r"(?m)^(?:MCAC=|MCA Channels: *)(?P<channels>\d{1,9})", text)
    if setting and int(setting["channels"]) != len(counts.values):
        raise _miscounted(source, len(counts.values), f"its settings say {setting[0]}")
    return _spectrum(source, counts, partial(_mca_calibration, sections.get("CALIBRATION", []), source))


def _mca_calibration(lines: list[Line], source: str) -> _Calibration | None:
    """Return the straight line through the pairs of a channel and its energy, which are all that the file keeps."""
    unit = ""
    points = []
    for line in lines:
        label = _match_mca_label(line.text)
        if label:
            unit = label["unit"] or label["bare_unit"] or ""
            continue
        point = _numbers(line.text.split())
        if len(point) != 2:
            raise InputError(f"{source}, line {line.number}: {quoted(line.text)} is not a channel and its energy.")
        points.append(point)
    if len({channel for channel, _ in points}) < 2 or not np.isfinite(points).all():
        return None
    channels, energies = np.transpose(points)
    coefficients = np.asarray(polynomial.polyfit(channels, energies, deg=1), dtype=np.float64)
    return _Calibration(coefficients.tolist(), unit, f"a straight line through {len(points)} points")


def read_chn(data: bytes, source: str) -> Table:
    """Return a spectrum in Ortec's binary format, which has a header, the counts, and perhaps a trailer."""
    if len(data) < _CHN_HEADER.size:
        raise InputError(f"{source} is an Ortec spectrum that is cut short in its header.")
    first, channels = _CHN_HEADER.unpack_from(data)
    body = data[_CHN_HEADER.size :]
    room = len(body) // _CHN_COUNT.itemsize
    if room < channels:
        raise _miscounted(source, room, f"its header announces {channels}")
    counts = np.frombuffer(body, _CHN_COUNT, channels)
    trailer = body[counts.nbytes :]
    calibration = _chn_calibration(trailer, channels, source) if trailer else None
    return _spectrum(source, _Counts(first, counts.astype(np.float64)), lambda: calibration)


def _chn_calibration(trailer: bytes, channels: int, source: str) -> _Calibration:
    if len(trailer) >= _CHN_TRAILER.size:
        tag, *coefficients = _CHN_TRAILER.unpack_from(trailer)
        if tag in _CHN_COEFFICIENTS:
            return _Calibration(coefficients[: _CHN_COEFFICIENTS[tag]], "keV", "the file's trailer")
    raise InputError(f"{source} is a damaged Ortec spectrum: no trailer follows its {channels} channels.")


def _sections(text: str, heading: str, source: str) -> dict[str, list[Line]]:
    """Return the lines under each heading, by the name that is the one group in the pattern `heading`."""
    match_heading = re.compile(heading).fullmatch
    sections: dict[str, list[Line]] = {}
    lines: list[Line] = []
    for line in filled_lines(text):
        match = match_heading(line.text)
        if match is None:
            lines.append(line)
            continue
        name = match[1]
        if name == "DATA" and name in sections:
            raise InputError(f"{source}, line {line.number}: a second spectrum begins. Save each in a file of its own.")
        lines = []
        sections[name] = lines
    return sections


def _counts(first: int, lines: list[Line], source: str) -> _Counts:
    """Return the counts on these lines, each of which may hold several."""
    values = []
    numbers = []
    for line in lines:
        for word in line.text.split():
            count = plain_number(word)
            # A comma may be decimal, group thousands, or separate two counts.
            if count is None or "," in word or not math.isfinite(count):
                raise InputError(f"{source}, line {line.number}: {quoted(word)} is not a count.")
            values.append(count)
            numbers.append(line.number)
    return _Counts(first, np.array(values), numbers)


def _numbers(words: Sequence[str]) -> list[float]:
    """Return these words as numbers, or no numbers if any word is none."""
    numbers = [number for number in map(plain_number, words) if number is not None]
    return numbers if len(numbers) == len(words) else []


def _miscounted(source: str, found: int, expected: str) -> InputError:
    return InputError(f"{source} has counts for {found} channels, but {expected}. It is damaged or cut short.")


def _spectrum(
    source: str, counts: _Counts, read_calibration: Callable[[], _Calibration | None], notes: Sequence[str] = ()
) -> Table:
    """Return the table of a spectrum. A bad calibration spoils only the energy."""
    channels = counts.first + np.arange(len(counts.values), dtype=np.float64)
    # The aliases make a command fit counts against channel.
    fields = [
        Field("channel", lambda: ParsedColumn(channels, is_computed=True), aliases=("x",)),
        Field("counts", lambda: ParsedColumn(counts.values), aliases=("y",)),
    ]
    try:
        calibration = read_calibration()
    except InputError as error:
        calibration = None
        notes = [*notes, f"{error} The energy was left out."]
    if calibration and calibration.is_set:
        fields.append(Field("energy", partial(_energy, channels, calibration, source)))
    if counts.lines is None:
        return Table(source, fields, range(1, len(channels) + 1), notes=notes)
    return Table(source, fields, counts.lines, line_word="line", notes=notes)


def _energy(channels: Floats, calibration: _Calibration, source: str) -> ParsedColumn:
    with np.errstate(all="ignore"):
        values = np.asarray(polynomial.polyval(channels, calibration.coefficients), dtype=np.float64)
    if not np.isfinite(values).all():
        raise InputError(f"{source}: the calibration from {calibration.origin} gives energies that are not finite.")
    note = f"its calibration is from {calibration.origin}."
    return ParsedColumn(values, unit=calibration.unit, notes=(note,), is_computed=True)
