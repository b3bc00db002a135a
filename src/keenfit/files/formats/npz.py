"""NumPy's archives of arrays."""

from __future__ import annotations

import contextlib
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO

from numpy.lib import format as npy
from numpy.typing import NDArray

from keenfit.errors import InputError
from keenfit.files.choosing import Sheet
from keenfit.files.formats.arrays import load_npy
from keenfit.files.formats.compressed import check_unpacked
from keenfit.files.formats.named_arrays import NamedArray, table_among
from keenfit.files.formats.revisiting import Revisited
from keenfit.files.table import Table


def is_npz(start: bytes) -> bool:
    """By the name of the first member, which even a file that is cut short has."""
    length = int.from_bytes(start[26:28], "little")
    return start.startswith(b"PK\x03\x04") and start[30 : 30 + length].endswith(b".npy")


def read_npz(reopen: Callable[[], BinaryIO], source: str, sheet: Sheet) -> Table:
    """Each array is loaded on first use."""
    arrays = []
    file = Revisited(reopen, source, zipfile.ZipFile)
    with _opened(file) as archive:
        check_unpacked(source, sum(each.file_size for each in archive.infolist()), file.size or 0)
        for name in (name for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(name) as member:
                read_header = npy.read_array_header_1_0 if npy.read_magic(member)[0] == 1 else npy.read_array_header_2_0
                shape, _, dtype = read_header(member)
            load = partial(_load, file, name)
            arrays.append(NamedArray(name.removesuffix(".npy"), shape, bool(dtype.names), load))
    return table_among(arrays, source, sheet, keeps_order=True)


def _load(file: Revisited, name: str) -> NDArray[Any]:
    with _opened(file) as archive, archive.open(name) as member:
        return load_npy(member, f"{file.source} [{name.removesuffix('.npy')}]")


@contextlib.contextmanager
def _opened(file: Revisited) -> Iterator[zipfile.ZipFile]:
    try:
        with file.visit() as archive:
            yield archive
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, RuntimeError) as error:
        raise InputError(f"{file.source} cannot be read as npz, and may be damaged or cut short: {error}") from error
