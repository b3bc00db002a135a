"""FITS files are read here: their tables, and spectra that are stored as an image with one axis."""

from __future__ import annotations

import math
import warnings
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keenfit.errors import InputError, listed, optional_module
from keenfit.files.choosing import Choice, Sheet, chosen
from keenfit.files.fields import Field, Flags, ParsedColumn
from keenfit.files.formats.arrays import numeric_column
from keenfit.files.formats.compressed import check_unpacked
from keenfit.files.formats.failures import reading_as
from keenfit.files.formats.fits_axes import axis_field
from keenfit.files.formats.masks import with_masks_applied
from keenfit.files.table import Table

_ALL_ONES = 0xFFFFFFFF
_EXTENSION = b"XTENSION"  # opens the header of every unit but the first


class _Column(NamedTuple):
    """A column of a table: astropy's description of it, its scaled values, and which of those are null."""

    description: Any
    values: NDArray[Any]
    nulls: Flags


def read_fits(file: BinaryIO, size: int, source: str, sheet: Sheet) -> Table:
    """Return the only table or spectrum, or the chosen one."""
    fits = optional_module("astropy.io.fits", "Reading a FITS file", "keenfit[fits]")
    with (
        reading_as("FITS", source),
        # astropy warns of untidy headers and of a file cut short alike, so the length is checked here.
        warnings.catch_warnings(action="ignore"),
        fits.open(file, memmap=False, lazy_load_hdus=False, do_not_scale_image_data=True) as hdus,
    ):
        _check_length(hdus[-1], file, size, source)
        usable = _tables_and_spectra(hdus, source)
        index, source = chosen([Choice(hdu.name, f"{_rows(hdu)} rows") for hdu in usable], sheet, source)
        hdu = usable[index]
        check_unpacked(source, hdu.size, size)
        notes = _check_sums(hdu, file, source)
        fields, rows = _spectrum(hdu, hdus, source) if hdu.is_image else _table(hdu, source)
        return Table(source, fields, range(1, rows + 1), notes=notes)


def _tables_and_spectra(hdus: Any, source: str) -> list[Any]:
    usable = [hdu for hdu in hdus if _rows(hdu)]
    if not usable:
        held = listed(f"an image of shape {hdu.shape}" for hdu in hdus if hdu.is_image and hdu.shape)
        raise InputError(f"{source} is a FITS file without a table or a 1-D spectrum: it holds {held or 'no data'}.")
    return usable


def _check_length(last: Any, file: BinaryIO, size: int, source: str) -> None:
    """Refuse a file that lacks more than the padding at its end, or that goes on beyond what astropy could read."""
    place = last.fileinfo()
    end = place["datLoc"] + place["datSpan"]
    file.seek(min(size, end))
    rest = file.read()
    lacks_data = size < place["datLoc"] + min(last.size, place["datSpan"])
    has_half_a_header = rest and _EXTENSION.startswith(rest[: len(_EXTENSION)])
    if lacks_data or has_half_a_header:
        raise InputError(f"{source} is a FITS file that is cut short, after {size:,} bytes.")
    if rest.startswith(b"\0") and rest.strip(b"\0"):
        raise InputError(f"{source} is a damaged FITS file: at byte {end:,} it has zeros in place of a header.")


def _check_sums(hdu: Any, file: BinaryIO, source: str) -> list[str]:
    """Refuse a unit that fails its checksums, and return a note if only its header does.

    The sums are taken of the file's own bytes. astropy takes them of what it would write, which may differ.
    """
    from astropy.io.fits import Header

    place = hdu.fileinfo()
    file.seek(place["hdrLoc"])
    header_bytes = file.read(place["datLoc"] - place["hdrLoc"])
    header = Header.fromstring(header_bytes)
    data_sum = str(header.get("DATASUM", "")).strip()
    has_checksum = bool(str(header.get("CHECKSUM", "")).strip())
    if not data_sum and not has_checksum:
        return []
    found = _sum_of(file.read(place["datSpan"]))
    if data_sum and (int(data_sum) - found) % _ALL_ONES:
        raise InputError(f"{source} fails its FITS checksum, DATASUM: it is damaged, or was changed since.")
    if not has_checksum or (found + _sum_of(header_bytes)) % _ALL_ONES == 0:
        return []
    if not data_sum:
        raise InputError(f"{source} fails its FITS CHECKSUM: it is damaged, or was changed since.")
    return ["The header fails its FITS CHECKSUM, so it was changed after the data was written. Check axes and units."]


def _sum_of(data: bytes) -> int:
    """Return the sum of 32-bit words. Their sum in ones' complement is its remainder by `_ALL_ONES`."""
    padded = data + bytes(-len(data) % 4)
    return int(np.frombuffer(padded, ">u4").sum(dtype=np.uint64))


def _rows(hdu: Any) -> int:
    """Return the length of a table or a spectrum, and 0 for any other unit."""
    if hdu.is_image:
        pixels = int(math.prod(hdu.shape))
        return pixels if pixels in hdu.shape else 0
    return int(hdu.header["NAXIS2"]) if hdu.header.get("XTENSION") in ("BINTABLE", "TABLE") else 0


def _table(hdu: Any, source: str) -> tuple[list[Field], int]:
    """Return the fields of a table, and its number of rows."""
    stored = hdu.data.view(np.ndarray)
    read_column = _text_column if hdu.header["XTENSION"] == "TABLE" else _binary_column
    columns = [
        read_column(hdu.columns[index], stored[name], hdu.data.field(index))
        for index, name in enumerate(stored.dtype.names)
    ]
    if len(stored) == 1:
        columns = _arrays_in_only_row(columns)
    fields = [
        Field(column.description.name or "", partial(_parsed, column, source), column.description.unit or "")
        for column in columns
    ]
    return with_masks_applied(fields), len(columns[0].values)


def _binary_column(description: Any, stored: NDArray[Any], values: NDArray[Any]) -> _Column:
    """Return a column of a binary table. Its nulls show only in the stored numbers, since astropy makes them 0."""
    nulls: Any = False
    if description.format.format == "L":
        nulls = stored == 0
    elif isinstance(description.null, int) and stored.dtype.kind in "iu" and values.dtype.kind != "O":
        nulls = stored == description.null
    return _Column(description, values, np.broadcast_to(nulls, values.shape))


def _text_column(description: Any, stored: NDArray[Any], values: NDArray[Any]) -> _Column:
    """Return a column of a table that is stored as text."""
    nulls = np.isin(np.char.strip(stored), [b"", str(description.null or "").strip().encode()])
    if values.dtype.kind == "f":
        # Fortran's formats put the point before the last digits of a number that is written without one.
        shift = np.where(np.char.find(stored, b".") < 0, 10.0 ** -(description.format.precision or 0), 1)
        zero = description.bzero or 0
        values = np.where(shift == 1, values, (values - zero) * shift + zero)
    return _Column(description, values, np.broadcast_to(nulls, values.shape))


def _arrays_in_only_row(columns: list[_Column]) -> list[_Column]:
    """Return the longest arrays in a table of one row as its columns. Archives often keep a whole spectrum so."""
    length = max(np.size(column.values[0]) for column in columns)
    if length <= 1:
        return columns
    return [
        _Column(column.description, np.ravel(column.values[0]), np.ravel(column.nulls[0]))
        for column in columns
        if np.size(column.values[0]) == length
    ]


def _parsed(column: _Column, source: str) -> ParsedColumn:
    description, values, nulls = column
    is_scaled = description.bscale not in (None, 1) or description.bzero not in (None, 0)
    varies_in_length = getattr(description.format, "p_format", None)
    if varies_in_length and (is_scaled or description.null is not None):
        problem = "is an array of varying length with TSCAL, TZERO or TNULL, which is not read."
        raise InputError(f"{source}: {description.name!r} {problem}")
    return numeric_column(np.asarray(values), np.broadcast_to(nulls, values.shape))


def _spectrum(hdu: Any, hdus: Any, source: str) -> tuple[list[Field], int]:
    """Return the coordinate and the values of an image with one axis, and its length."""
    header = hdu.header.copy()
    count = _rows(hdu)
    stored = hdu.data.reshape(-1)
    blank = stored == header["BLANK"] if stored.dtype.kind in "iu" and "BLANK" in header else None
    # astropy would scale short integers in single precision.
    values = stored.astype(np.float64) * header.get("BSCALE", 1) + header.get("BZERO", 0)
    measured = Field("value", partial(numeric_column, values, blank), str(header.get("BUNIT", "")), ("y", "flux"))
    axis = len(hdu.shape) - hdu.shape.index(count)  # FITS numbers its axes from NumPy's last
    return [axis_field(header, hdus, axis, count, source), measured], count
