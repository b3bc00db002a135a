"""FITS files: tables, and spectra stored as an image with one axis."""

from __future__ import annotations

import math
import re
import warnings
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from keenfit.errors import InputError, listed, optional_module
from keenfit.files.choosing import Choice, Sheet, chosen, source_of
from keenfit.files.formats.arrays import numeric_column
from keenfit.files.formats.compressed import check_unpacked
from keenfit.files.table import Field, ParsedColumn, Table

_QUANTITIES = {"WAVE": "wavelength", "AWAV": "wavelength", "FREQ": "frequency", "ENER": "energy", "WAVN": "wavenumber"}


def read_fits(file: BinaryIO, size: int, source: str, sheet: Sheet) -> Table:
    """The only table or spectrum, or the chosen one."""
    fits = optional_module("astropy.io.fits", "Reading a FITS file", "keenfit[fits]")
    try:
        # astropy warns of untidy headers and of a file cut short alike, so the length is checked here.
        with warnings.catch_warnings(action="ignore"), fits.open(file, memmap=False, lazy_load_hdus=False) as hdus:
            _check_length(hdus[-1], size, source)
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
            if hdu.verify_datasum() == 0:
                raise InputError(f"{source} fails its FITS checksum, DATASUM: it is damaged, or was changed since.")
            return _spectrum(hdu, source) if hdu.is_image else _table(hdu, source)
    except InputError:
        raise
    except Exception as error:  # astropy has no base class for a damaged file
        raise InputError(f"{source} cannot be read as FITS: {error}") from error


def _check_length(last: Any, size: int, source: str) -> None:
    """Only the padding at the very end may be missing."""
    place = last.fileinfo()
    start, padded = place["datLoc"], place["datSpan"]
    place["file"].seek(min(size, start + padded))
    if size < start + min(last.size, padded) or place["file"].read(8) == b"XTENSION":
        raise InputError(f"{source} is a FITS file that is cut short, after {size:,} bytes.")


def _rows(hdu: Any) -> int:
    """0 for what is neither a table nor a spectrum."""
    if hdu.is_image:
        return int(math.prod(hdu.shape)) if math.prod(hdu.shape) in hdu.shape else 0
    return int(hdu.header["NAXIS2"]) if hdu.header.get("XTENSION") in ("BINTABLE", "TABLE") else 0


def _table(hdu: Any, source: str) -> Table:
    stored, columns = hdu.data.view(np.ndarray), []
    for index, column in enumerate(hdu.columns):
        raw = stored[stored.dtype.names[index]]
        null: Any
        # astropy turns the nulls of a table of text into 0.
        if hdu.header["XTENSION"] == "TABLE":
            null = np.isin(np.char.strip(raw), [b"", str(column.null or "").strip().encode()])
        else:
            null = raw == column.null if isinstance(column.null, int) and raw.dtype.kind in "iu" else False
        values = hdu.data.field(index)
        columns.append((column, values, np.broadcast_to(null if values.dtype.kind != "O" else False, values.shape)))
    # Archives often keep a whole spectrum in a single row, with an array in each cell.
    if len(stored) == 1 and (length := max(np.size(values[0]) for _, values, _ in columns)) > 1:
        columns = [
            (column, np.ravel(values[0]), np.ravel(null[0]))
            for column, values, null in columns
            if np.size(values[0]) == length
        ]
    fields = [
        Field(column.name or "", partial(_column, values, null), column.unit or "") for column, values, null in columns
    ]
    return Table(source, fields, range(1, len(columns[0][1]) + 1))


def _column(values: NDArray[Any], null: Any = False) -> ParsedColumn:
    """NaN is the standard's mark for a missing value."""
    values = np.asarray(values)
    return numeric_column(
        values, null | np.isnan(values) if values.dtype.kind == "f" else np.broadcast_to(null, values.shape)
    )


def _spectrum(hdu: Any, source: str) -> Table:
    header, count = hdu.header.copy(), _rows(hdu)
    axis = len(hdu.shape) - hdu.shape.index(count)
    values = hdu.data.reshape(-1)
    # astropy leaves BLANK in place among unsigned integers.
    blank = values.dtype.kind == "u" and "BLANK" in header and values == header["BLANK"] + header.get("BZERO", 0)
    measured = Field("value", partial(_column, values, blank), str(header.get("BUNIT", "")), ("y", "flux"))
    pixels = np.arange(1.0, count + 1)
    kind = str(header.get(f"CTYPE{axis}", "")).upper()
    if f"CRVAL{axis}" not in header and kind != "MULTISPE":
        return Table(
            source, [Field("pixel", lambda: ParsedColumn(pixels), aliases=("x",)), measured], range(1, count + 1)
        )
    name = _QUANTITIES.get(kind[:4], "x" if kind in ("", "LINEAR", "LOG-LINEAR") else kind.lower())
    unit = str(header.get(f"CUNIT{axis}", ""))
    along = Field(name, partial(_coordinates, header, axis, kind, pixels, source), unit, ("x",))
    return Table(source, [along, measured], range(1, count + 1))


def _coordinates(header: Any, axis: int, kind: str, pixels: NDArray[np.float64], source: str) -> ParsedColumn:
    """In the file's unit, which astropy.wcs would convert; nor does that know IRAF's DC-FLAG."""

    def number(key: str, default: float) -> float:
        if not isinstance(value := header.get(key, default), int | float):
            raise InputError(f"{source}: {key} is {value!r}, which is not a number.")
        return value

    code = match[1] if (match := re.fullmatch(r".{4}-(\w{3})", kind)) else ""
    flag, matrix = number("DC-FLAG", 0), f"CD{axis}_{axis}"
    if code not in ("", "LOG") or kind == "MULTISPE" or flag > 1 or (code and flag == 1):
        raise InputError(
            f"{source} has a FITS axis that is not plainly linear or logarithmic (CTYPE{axis} = {kind}, "
            f"DC-FLAG = {flag}). Compute it with astropy.wcs or specutils."
        )
    if matrix not in header and f"CDELT{axis}" not in header:
        raise InputError(f"{source} gives its FITS axis no step, in CDELT{axis} or {matrix}.")
    step = number(matrix, 0) or number(f"CDELT{axis}", 0) * number(f"PC{axis}_{axis}", 1)
    reference, offsets = number(f"CRVAL{axis}", 0), step * (pixels - number(f"CRPIX{axis}", 0))
    with np.errstate(all="ignore"):
        values = reference * np.exp(offsets / reference) if code else reference + offsets
        values = numeric_column(10**values if flag == 1 else values).values
    unplaced = f"the header has no CRPIX{axis}, so CRVAL{axis} was taken for pixel 0, one step before the first."
    return ParsedColumn(values, notes=() if f"CRPIX{axis}" in header else (unplaced,))
