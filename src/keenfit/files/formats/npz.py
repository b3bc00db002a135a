"""NumPy's archives of arrays are read here."""

from __future__ import annotations

import contextlib
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from typing import Any

from numpy.lib import format as npy
from numpy.typing import NDArray

from keenfit.files.choosing import Sheet
from keenfit.files.formats.arrays import load_npy
from keenfit.files.formats.compressed import check_unpacked
from keenfit.files.formats.failures import reading_as
from keenfit.files.formats.named_arrays import NamedArray, table_among
from keenfit.files.formats.revisiting import Opener, Revisited
from keenfit.files.table import Table

_DAMAGE = (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, RuntimeError)


def is_npz(start: bytes) -> bool:
    """Return whether a file is a zip archive whose first member is an array. Even one that is cut short shows that."""
    # In zip's local header, the length of the member's name is at byte 26, and the name at byte 30.
    length = int.from_bytes(start[26:28], "little")
    return start.startswith(b"PK\x03\x04") and start[30 : 30 + length].endswith(b".npy")


def read_npz(reopen: Opener, source: str, sheet: Sheet) -> Table:
    """Return the only table or the chosen one. Each array is loaded on first use."""
    file = Revisited(reopen, source, zipfile.ZipFile)
    with _opened(file) as archive:
        check_unpacked(source, sum(member.file_size for member in archive.infolist()), file.size)
        arrays = [_described(file, archive, name) for name in archive.namelist() if name.endswith(".npy")]
    return table_among(arrays, source, sheet, keeps_order=True)


def _described(file: Revisited, archive: zipfile.ZipFile, name: str) -> NamedArray:
    """Return an array as its header describes it."""
    with archive.open(name) as member:
        major_version, _ = npy.read_magic(member)
        read_header = npy.read_array_header_1_0 if major_version == 1 else npy.read_array_header_2_0
        shape, _, dtype = read_header(member)
    return NamedArray(name.removesuffix(".npy"), shape, bool(dtype.names), partial(_load, file, name))


def _load(file: Revisited, name: str) -> NDArray[Any]:
    with _opened(file) as archive, archive.open(name) as member:
        return load_npy(member, f"{file.source} [{name.removesuffix('.npy')}]")


@contextlib.contextmanager
def _opened(file: Revisited) -> Iterator[zipfile.ZipFile]:
    with reading_as("npz", file.source, _DAMAGE), file.visit() as archive:
        yield archive
