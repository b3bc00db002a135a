"""`read` opens a file, and hands it to the reader of its format."""

from __future__ import annotations

import io
import os
import re
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import BinaryIO

from keenfit.errors import InputError
from keenfit.files.choosing import Sheet, require_only_table
from keenfit.files.formats.arrays import read_npy
from keenfit.files.formats.compressed import GZIP_SIGNATURE, gunzipped
from keenfit.files.formats.fits import read_fits
from keenfit.files.formats.foreign import SIGNATURE_BYTES, refuse_by_signature
from keenfit.files.formats.hdf5 import read_hdf5
from keenfit.files.formats.npz import is_npz, read_npz
from keenfit.files.formats.parquet import read_parquet
from keenfit.files.formats.parquet_folders import read_parquet_folder
from keenfit.files.formats.revisiting import Opener
from keenfit.files.formats.root import RootHistogram, read_root
from keenfit.files.formats.spectra import is_chn, read_chn
from keenfit.files.missing import Missing
from keenfit.files.options import OF_CELLS, CellOptions
from keenfit.files.table import Table, with_missing, with_options

# Text and workbooks are held in memory whole, and a workbook takes about twenty times its size.
MAX_TEXT_BYTES = 4 << 30
MAX_WORKBOOK_BYTES = 200 << 20

_STANDARD_INPUT = "-"
_CHUNK_BYTES = 1 << 20

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # a zip archive, or the compound file of xls
_is_hdf5 = re.compile(rb"(?s)(?:.{512})?\x89HDF").match  # a block of the user's own may come first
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
    given, name = file_and_object(os.fspath(path))
    source = "standard input" if given == _STANDARD_INPUT else given
    contents: Table | RootHistogram
    try:
        if os.path.isdir(os.path.expanduser(given)):
            require_only_table(sheet, source)
            contents = with_options(read_parquet_folder(given, options), *OF_CELLS)
        else:
            contents = _read_by_contents(_unpacked(_opener(given, source), source), source, name, sheet, options)
    except OSError as error:
        raise InputError(f"{source} cannot be read: {error.strerror or error}.") from error
    if isinstance(contents, Table):
        return with_missing(contents, options.missing)
    if options.missing != Missing():
        raise InputError(f"{os.fspath(path)} is a histogram, which has no cells for missing= (--missing) to empty.")
    return contents


def _read_by_contents(
    reopen: Opener, source: str, name: str | None, sheet: Sheet, options: CellOptions
) -> Table | RootHistogram:
    """Return what a file holds. Its contents decide, since instruments give text files any extension, .xls included.

    The readers that need a large library as they are imported are imported on first use.
    """
    with reopen() as file:
        start = file.read(SIGNATURE_BYTES)
        size = file.seek(0, os.SEEK_END)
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
            require_only_table(sheet, source)
            return with_options(read_parquet(reopen, source, options), *OF_CELLS)
        if start.startswith(b"\x93NUMPY"):
            require_only_table(sheet, source)
            return read_npy(file, source)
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
            require_only_table(sheet, source)
            return read_chn(file.read(), source)

        from keenfit.files.formats.text import read_text

        return read_text(file.read(), source, sheet, options)


def file_and_object(path: str) -> tuple[str, str | None]:
    """Return the two parts of "file.root:name", or any other path with None."""
    match = re.fullmatch(r"(?i)(?P<file>.*\.root(?:\.gz)?):(?P<name>.*)", path)
    if match is None or os.path.exists(path):
        return path, None
    return match["file"], match["name"]


def _opener(given: str, source: str) -> Opener:
    """Return a way to open a file more than once, for the formats that load a column at a time."""
    if given == _STANDARD_INPUT:
        return partial(io.BytesIO, _drained(sys.stdin.buffer, source))
    path = Path(os.path.expanduser(given)).absolute()
    if path.is_file():
        return lambda: path.open("rb")
    with path.open("rb") as pipe:
        return partial(io.BytesIO, _drained(pipe, source))


def _unpacked(reopen: Opener, source: str) -> Opener:
    """Return a way to open the contents of a file that is packed with gzip, and any other file as it is."""
    with reopen() as file:
        if file.read(len(GZIP_SIGNATURE)) != GZIP_SIGNATURE:
            return reopen
        file.seek(0)
        return partial(io.BytesIO, gunzipped(file, source))


def _drained(stream: BinaryIO, source: str) -> bytes:
    """Return all that a pipe gives, unless that is too much."""
    contents = io.BytesIO()
    while contents.write(stream.read(_CHUNK_BYTES)):
        _check_size(source, contents.tell(), MAX_TEXT_BYTES)
    return contents.getvalue()


def _check_size(source: str, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{source} is larger than {limit >> 20} MiB, the limit for its kind. Save it as Parquet.")
