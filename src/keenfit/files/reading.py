"""`read`: from a path to a table or a histogram."""

from __future__ import annotations

import io
import os
import re
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import BinaryIO

from keenfit.errors import InputError
from keenfit.files.choosing import Choice, Sheet, chosen
from keenfit.files.formats.arrays import array_table, load_npy, read_parquet
from keenfit.files.formats.compressed import gunzipped
from keenfit.files.formats.fits import read_fits
from keenfit.files.formats.foreign import SIGNATURE_BYTES, refuse_by_signature
from keenfit.files.formats.hdf5 import read_hdf5
from keenfit.files.formats.npz import is_npz, read_npz
from keenfit.files.formats.parquet_folders import read_parquet_folder
from keenfit.files.formats.root import RootHistogram, read_root
from keenfit.files.formats.spectra import is_chn, read_chn
from keenfit.files.missing import Missing
from keenfit.files.options import OF_CELLS, CellOptions
from keenfit.files.table import Table, with_missing, with_options

MAX_TEXT_BYTES = 4 << 30
MAX_WORKBOOK_BYTES = 200 << 20

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_is_hdf5 = re.compile(rb"(?s)(?:.{512})?\x89HDF").match
_is_fits = re.compile(rb"SIMPLE  = {20}[TF]").match


def read(
    path: str | os.PathLike[str],
    *,
    sheet: str | int | None = None,
    decimal: str | None = None,
    separator: str | None = None,
    dayfirst: bool | None = None,
    missing: str | float | Iterable[str | float] | None = None,
) -> Table | RootHistogram:
    """Read a data file as it was saved: text, a spreadsheet, an instrument's spectrum, or a file of arrays.

    The spectra are Ortec's, Amptek's and JCAMP-DX; the arrays Parquet, npy, npz, ROOT, HDF5, netCDF and FITS.
    Any of them may be packed with gzip.
    The format, the separator, the decimal mark and the header are found from the contents.
    The options are needed only where a file is ambiguous, and the error then names the one to give.

    Parameters
    ----------
    path : str or path
        The file; ``"-"`` for standard input; ``"file.root:name"`` for an object in a ROOT file;
        or a folder of Parquet files.
    sheet : str or int, optional
        A spreadsheet's sheet, or one of the tables in any other file, by name or by position from 1.
    decimal : {".", ","}, optional
        The decimal mark. The other mark may then group thousands.
    separator : str, optional
        The character between the cells of a text file, ``"tab"``, or ``"space"`` for any run of white space.
    dayfirst : bool, optional
        Whether 01/02/2024 is the first of February.
    missing : str, number or several of these, optional
        What stands for no reading, such as ``"-99.99"`` or ``"BDL"``. Those cells are empty, as are ``NaN``,
        ``NA``, ``N/A`` and ``null``. A number matches however it is written.

    Returns
    -------
    Table or histogram
        A histogram, which follows the UHI protocol, only where a ROOT histogram is read. ROOT's graphs,
        profiles and efficiencies are tables.

    Raises
    ------
    InputError
        If the file is unreadable, damaged or ambiguous, or holds several tables of which none is chosen.
        A bad cell is reported when its column is first used.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "decay.csv")
    ...     _ = path.write_text("t;counts\\n0,5;189+-13\\n1,5;150+-12\\n")
    ...     table = read(path)
    >>> table["t"], table.errors("counts")
    (array([0.5, 1.5]), array([13., 12.]))
    """
    if decimal not in (None, ".", ","):
        raise InputError(f'decimal (--decimal) is {decimal!r}. Give "." or ",".')
    options = CellOptions(separator, decimal, dayfirst, Missing.of(missing))
    source, name = file_and_object(os.fspath(path))
    try:
        if os.path.isdir(os.path.expanduser(source)):
            chosen([Choice()], sheet, source)
            return with_missing(with_options(read_parquet_folder(source, options), *OF_CELLS), options.missing)
        reopen = _opener(source)
        source = "standard input" if source == "-" else source
        with reopen() as file:
            if file.read(2) == b"\x1f\x8b":
                file.seek(0)
                reopen = partial(io.BytesIO, gunzipped(file, source))
        contents = _read_by_contents(reopen, source, name, sheet, options)
    except OSError as error:
        raise InputError(f"{source} cannot be read: {error.strerror or error}.") from error
    if isinstance(contents, Table):
        return with_missing(contents, options.missing)
    if options.missing != Missing():
        raise InputError(f"{os.fspath(path)} is a histogram, which has no cells for missing= (--missing) to empty.")
    return contents


def _read_by_contents(
    reopen: Callable[[], BinaryIO], source: str, name: str | None, sheet: Sheet, options: CellOptions
) -> Table | RootHistogram:
    """The contents decide, since instruments give text files any extension, .xls included."""
    with reopen() as file:
        start, size = file.read(SIGNATURE_BYTES), file.seek(0, os.SEEK_END)
        file.seek(0)
        if start.startswith(b"root\0") or name is not None:
            return read_root(reopen, source, name, sheet)
        if is_npz(start):
            return read_npz(reopen, source, sheet)
        if start.startswith(_WORKBOOKS):
            from keenfit.files.formats.sheets import read_workbook

            _check_size(source, size, MAX_WORKBOOK_BYTES)
            return with_options(read_workbook(file, source, sheet, options), *OF_CELLS)
        if start.startswith(b"PAR1\x15"):
            chosen([Choice()], sheet, source)
            return with_options(read_parquet(reopen, source, options), *OF_CELLS)
        if start.startswith(b"\x93NUMPY"):
            chosen([Choice()], sheet, source)
            return array_table(load_npy(file, source), source)
        if _is_fits(start):
            return read_fits(file, size, source, sheet)
        if start.startswith((b"CDF\x01", b"CDF\x02")):
            from keenfit.files.formats.netcdf import read_netcdf

            return read_netcdf(file, source, sheet)
        refuse_by_signature(start, source)  # before HDF5, on which MATLAB's newer files are built
        if _is_hdf5(start):
            return read_hdf5(reopen, source, sheet)
        _check_size(source, size, MAX_TEXT_BYTES)
        if is_chn(start):
            chosen([Choice()], sheet, source)
            return read_chn(file.read(), source)

        from keenfit.files.formats.text import read_text

        return read_text(file.read(), source, sheet, options)


def file_and_object(path: str) -> tuple[str, str | None]:
    match = re.fullmatch(r"(?i)(.*\.root(?:\.gz)?):(.*)", path)
    return (match[1], match[2]) if match and not os.path.exists(path) else (path, None)


def _opener(source: str) -> Callable[[], BinaryIO]:
    """A way to open the file more than once, for the formats that load a column at a time."""
    path = Path(os.path.expanduser(source)).absolute()
    if source != "-" and path.is_file():
        return lambda: path.open("rb")
    if source == "-":
        data = _drained(sys.stdin.buffer, "standard input")
    else:
        with path.open("rb") as pipe:
            data = _drained(pipe, source)
    return partial(io.BytesIO, data)


def _drained(stream: BinaryIO, source: str) -> bytes:
    buffer = io.BytesIO()
    while chunk := stream.read(1 << 20):
        buffer.write(chunk)
        _check_size(source, buffer.tell(), MAX_TEXT_BYTES)
    return buffer.getvalue()


def _check_size(source: str, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{source} is larger than {limit >> 20} MiB, the limit for its kind. Save it as Parquet.")
