"""FITS files: tables, and spectra stored as an image with one axis."""

from __future__ import annotations

import math
import warnings
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from keenfit.errors import InputError, listed, optional_module
from keenfit.files.choosing import Choice, Sheet, chosen, source_of
from keenfit.files.formats.arrays import numeric_column
from keenfit.files.formats.compressed import check_unpacked
from keenfit.files.formats.fits_axes import axis_field
from keenfit.files.formats.masks import with_masks_applied
from keenfit.files.table import Field, ParsedColumn, Table

_ALL_ONES = 0xFFFFFFFF


def read_fits(file: BinaryIO, size: int, source: str, sheet: Sheet) -> Table:
    """The only table or spectrum, or the chosen one."""
    fits = optional_module("astropy.io.fits", "Reading a FITS file", "keenfit[fits]")
    try:
        # astropy warns of untidy headers and of a file cut short alike, so the length is checked here.
        options = {"memmap": False, "lazy_load_hdus": False, "do_not_scale_image_data": True}
        with warnings.catch_warnings(action="ignore"), fits.open(file, **options) as hdus:
            _check_length(hdus[-1], file, size, source)
            usable = [hdu for hdu in hdus if _rows(hdu)]
            if not usable:
                held = listed(f"an image of shape {hdu.shape}" for hdu in hdus if hdu.is_image and hdu.shape)
                raise InputError(
                    f"{source} is a FITS file without a table or a 1-D spectrum: it holds {held or 'no data'}."
                )
            choices = [Choice(hdu.name, f"{_rows(hdu)} rows") for hdu in usable]
            index = chosen(choices, sheet, source)
            hdu, source = usable[index], source_of(choices, index, source)
            check_unpacked(source, hdu.size, size)
            notes = _check_sums(hdu, file, source)
            fields, rows = _spectrum(hdu, hdus, source) if hdu.is_image else _table(hdu, source)
            return Table(source, fields, range(1, rows + 1), notes=notes)
    except InputError:
        raise
    except Exception as error:  # astropy has no base class for a damaged file
        raise InputError(f"{source} cannot be read as FITS, and may be damaged or cut short: {error}") from error


def _check_length(last: Any, file: BinaryIO, size: int, source: str) -> None:
    """Refuse a file that lacks more than the padding at its end, or that goes on beyond what astropy could read."""
    place = last.fileinfo()
    end = place["datLoc"] + place["datSpan"]
    file.seek(min(size, end))
    rest = file.read()
    if size < place["datLoc"] + min(last.size, place["datSpan"]) or (rest and b"XTENSION".startswith(rest[:8])):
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
    if not has_checksum or not (found + _sum_of(header_bytes)) % _ALL_ONES:
        return []
    if not data_sum:
        raise InputError(f"{source} fails its FITS CHECKSUM: it is damaged, or was changed since.")
    return ["The header fails its FITS CHECKSUM, so it was changed after the data was written. Check axes and units."]


def _sum_of(data: bytes) -> int:
    """Return the sum of 32-bit words. Their sum in ones' complement is its remainder by `_ALL_ONES`."""
    padded = data + bytes(-len(data) % 4)
    return int(np.frombuffer(padded, ">u4").sum(dtype=np.uint64))


def _rows(hdu: Any) -> int:
    """0 for what is neither a table nor a spectrum."""
    if hdu.is_image:
        return int(math.prod(hdu.shape)) if math.prod(hdu.shape) in hdu.shape else 0
    return int(hdu.header["NAXIS2"]) if hdu.header.get("XTENSION") in ("BINTABLE", "TABLE") else 0


def _table(hdu: Any, source: str) -> tuple[list[Field], int]:
    """Return the fields of a table, and its number of rows."""
    columns = [(column, *_values_and_nulls(hdu, index)) for index, column in enumerate(hdu.columns)]
    # Archives often keep a whole spectrum in a single row, with an array in each cell.
    length = max(np.size(values[0]) for _, values, _ in columns)
    if len(hdu.data) == 1 and length > 1:
        columns = [
            (column, np.ravel(values[0]), np.ravel(null[0]))
            for column, values, null in columns
            if np.size(values[0]) == length
        ]
    fields = [
        Field(column.name or "", partial(_column, column, values, null, source), column.unit or "")
        for column, values, null in columns
    ]
    return with_masks_applied(fields), len(columns[0][1])


def _values_and_nulls(hdu: Any, index: int) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Return a column's scaled values, and which of its stored ones are null. astropy would turn those into 0."""
    column = hdu.columns[index]
    stored = hdu.data.view(np.ndarray)
    raw = stored[stored.dtype.names[index]]
    values = hdu.data.field(index)
    null: Any = False
    if hdu.header["XTENSION"] == "TABLE":
        null = np.isin(np.char.strip(raw), [b"", str(column.null or "").strip().encode()])
        if values.dtype.kind == "f":
            # Fortran's formats put the point before the last digits of a number that is written without one.
            shift = np.where(np.char.find(raw, b".") < 0, 10.0 ** -(column.format.precision or 0), 1)
            zero = column.bzero or 0
            values = np.where(shift == 1, values, (values - zero) * shift + zero)
    elif column.format.format == "L":
        null = raw == 0
    elif isinstance(column.null, int) and raw.dtype.kind in "iu" and values.dtype.kind != "O":
        null = raw == column.null
    return values, np.broadcast_to(null, values.shape)


def _column(column: Any, values: NDArray[Any], null: NDArray[np.bool_], source: str) -> ParsedColumn:
    is_coded = column.null is not None or column.bscale not in (None, 1) or column.bzero not in (None, 0)
    if is_coded and getattr(column.format, "p_format", None):
        raise InputError(
            f"{source}: {column.name!r} is an array of varying length with TSCAL, TZERO or TNULL, which is not read."
        )
    return numeric_column(np.asarray(values), np.broadcast_to(null, values.shape))


def _spectrum(hdu: Any, hdus: Any, source: str) -> tuple[list[Field], int]:
    """Return the coordinate and the values of an image with one axis, and its length."""
    header = hdu.header.copy()
    count = _rows(hdu)
    stored = hdu.data.reshape(-1)
    blank = stored == header["BLANK"] if stored.dtype.kind in "iu" and "BLANK" in header else None
    # astropy would scale short integers in single precision.
    values = stored.astype(np.float64) * header.get("BSCALE", 1) + header.get("BZERO", 0)
    measured = Field("value", partial(numeric_column, values, blank), str(header.get("BUNIT", "")), ("y", "flux"))
    axis = len(hdu.shape) - hdu.shape.index(count)
    return [axis_field(header, hdus, axis, count, source), measured], count
