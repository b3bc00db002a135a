"""The coordinate along the one axis of a FITS spectrum is computed here."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from keenfit.errors import InputError
from keenfit.files.fields import Field, Floats, ParsedColumn
from keenfit.files.formats.failures import reading_as

_QUANTITIES = {"WAVE": "wavelength", "AWAV": "wavelength", "FREQ": "frequency", "ENER": "energy", "WAVN": "wavenumber"}
# AIPS wrote the frame of a velocity where the standard has the name of an algorithm.
_FRAMES = ("LSR", "HEL", "OBS", "LSD", "GEO", "SOU", "GAL")
_is_spectral_algorithm = re.compile(r"[FWVA]2[FWVA]|GR[IA]|TAB").fullmatch


@dataclass(frozen=True)
class _Axis:
    """The axis with this number, from 1, in a header. `count` is its length."""

    header: Any
    number: int
    count: int
    source: str

    @property
    def kind(self) -> str:
        return str(self.header.get(f"CTYPE{self.number}", "")).upper()

    @property
    def algorithm(self) -> str:
        """The three letters that say how the axis bends, or nothing if it is linear."""
        match = re.fullmatch(r"(?P<quantity>.{4})-(?P<algorithm>\w{3})(-\w+)?", self.kind)
        # AIPS's FELO is a velocity that is linear in frequency, whatever follows it.
        if match is None or (match["algorithm"] in _FRAMES and match["quantity"] != "FELO"):
            return ""
        return match["algorithm"]

    @property
    def name(self) -> str:
        """The name of the column of coordinates."""
        for code, quantity in _QUANTITIES.items():
            if self.kind.startswith(code):
                return quantity
        return "x" if self.kind in ("", "LINEAR", "LOG-LINEAR") else self.kind.lower()

    @property
    def is_multispec(self) -> bool:
        return self.kind == "MULTISPE" or "multispec" in str(self.header.get("WAT0_001", ""))

    @property
    def is_calibrated(self) -> bool:
        """Whether the header gives the pixels any coordinate."""
        number = self.number
        return self.has(rf"(CRVAL|CDELT){number}|CD{number}_{number}") or bool(self.algorithm) or self.is_multispec

    @property
    def unit(self) -> str:
        """The unit by the standard, or else in IRAF's attributes."""
        by_iraf = re.search(r"units=(\S+)", str(self.header.get(f"WAT{self.number}_001", "")))
        return str(self.header.get(f"CUNIT{self.number}", by_iraf[1] if by_iraf else ""))

    def has(self, pattern: str) -> bool:
        """Return whether any of the header's keywords matches a pattern."""
        return any(re.fullmatch(pattern, key) for key in self.header)

    def value(self, key: str, default: float) -> float:
        """Return a keyword's number."""
        with reading_as("FITS", self.source):  # astropy parses a card on first use
            value = self.header.get(key, default)
        if not isinstance(value, int | float):
            raise InputError(f"{self.source}: {key} is {value!r}, which is not a number.")
        return value

    def refusal(self, cause: str) -> InputError:
        return InputError(f"{self.source} has a FITS axis that is not read: {cause}. Compute it with specutils.")


def axis_field(header: Any, hdus: Any, number: int, count: int, source: str) -> Field:
    """Return the coordinate of each pixel. A fault in it is reported on first use, so the values can still be read."""
    axis = _Axis(header, number, count, source)
    if not axis.is_calibrated:
        return Field("pixel", lambda: ParsedColumn(np.arange(1.0, count + 1), is_computed=True), aliases=("x",))
    if not _is_spectral_algorithm(axis.algorithm):
        return Field(axis.name, partial(_plain_coordinates, axis), axis.unit, ("x",))
    # A table of coordinates lies in another unit of the file, which must still be open.
    column = _bent_coordinates(axis, hdus)
    return Field(axis.name, lambda: column, axis.unit, ("x",))


def _plain_coordinates(axis: _Axis) -> ParsedColumn:
    """Return a linear or logarithmic axis in the file's unit, which astropy.wcs would convert.

    Nor does that know IRAF's DC-FLAG. IRAF keeps these keywords true for a section of an image, so LTV plays no part.
    """
    _refuse_unless_plain(axis)
    offsets = _offsets_from_reference(axis)
    reference = axis.value(f"CRVAL{axis.number}", 0)
    with np.errstate(all="ignore"):
        values = reference * np.exp(offsets / reference) if axis.algorithm == "LOG" else reference + offsets
        if axis.value("DC-FLAG", 0) == 1:
            values = 10**values
    return _finite(axis, values, _notes_on_defaults(axis))


def _refuse_unless_plain(axis: _Axis) -> None:
    """Refuse an axis that is neither linear nor logarithmic. IRAF's DC-FLAG is 1 for logarithms, and 2 for any bend."""
    flag = axis.value("DC-FLAG", 0)
    if axis.is_multispec:
        raise axis.refusal("it is IRAF's MULTISPEC")
    if axis.algorithm not in ("", "LOG") or flag > 1 or (axis.algorithm and flag == 1):
        raise axis.refusal(f"CTYPE{axis.number} is {axis.kind}, and DC-FLAG is {flag}")
    if axis.has(rf"(CPDIS|CQDIS|D2IMDIS){axis.number}"):
        raise axis.refusal("it has a distortion")


def _offsets_from_reference(axis: _Axis) -> Floats:
    """Return how far each pixel's coordinate is from the reference. The axes of length 1 may add to that."""
    offsets = np.zeros(axis.count)
    for other in range(1, axis.header["NAXIS"] + 1):
        pixels = np.arange(1.0, axis.count + 1) if other == axis.number else 1.0
        offsets += _step(axis, other) * (pixels - axis.value(f"CRPIX{other}", 0))
    if not _step(axis, axis.number):
        raise axis.refusal("its step is 0")
    return offsets


def _notes_on_defaults(axis: _Axis) -> tuple[str, ...]:
    """Return a note on each keyword that is absent, since the standard's default may not be what was meant."""
    number = axis.number
    notes = []
    if f"CRPIX{number}" not in axis.header:
        notes.append(f"the header has no CRPIX{number}, so pixel 0, one step before the first, is the reference.")
    if not axis.has(rf"CDELT{number}|(CD|PC){number}_{number}"):
        notes.append(f"the header has no CDELT{number}, so the step is 1.")
    return tuple(notes)


def _step(axis: _Axis, other: int) -> float:
    """Return how far the coordinate moves with a pixel along the axis `other`. PC outranks CD, as in wcslib."""
    element = f"{axis.number}_{other}"
    if axis.value(f"CD{axis.number}_{axis.number}", 0) and not axis.has(r"PC\d+_\d+"):
        return axis.value(f"CD{element}", 0)
    older = axis.value(f"PC{axis.number:03}{other:03}", float(other == axis.number))
    return axis.value(f"CDELT{axis.number}", 1) * axis.value(f"PC{element}", older)


def _bent_coordinates(axis: _Axis, hdus: Any) -> ParsedColumn:
    """Return an axis that is linear in another quantity, a grism's, or one from a table."""
    from astropy import units, wcs

    try:
        world = wcs.WCS(axis.header, hdus)
        pixels = np.ones((axis.count, world.naxis))
        pixels[:, axis.number - 1] = np.arange(1, axis.count + 1)
        values = world.all_pix2world(pixels, 1)[:, axis.number - 1]
        if axis.unit:
            values = units.Quantity(values, world.wcs.cunit[axis.number - 1]).to_value(axis.unit)
    except (ValueError, KeyError) as error:
        cause = str(error).strip().splitlines()[-1].rstrip(".")
        raise axis.refusal(f"for {axis.kind}, astropy.wcs says {cause!r}") from error
    return _finite(axis, values, ())


def _finite(axis: _Axis, values: Floats, notes: tuple[str, ...]) -> ParsedColumn:
    if not np.isfinite(values).all():
        raise axis.refusal(f"the coordinates of {axis.kind or 'its pixels'} are not finite")
    return ParsedColumn(values, notes=notes, is_computed=True)
