"""HDF5 files, and the NeXus and netCDF-4 files built on them."""

from __future__ import annotations

import contextlib
import os
import posixpath
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from keenfit.errors import InputError, optional_module
from keenfit.files.choosing import Sheet
from keenfit.files.formats.compressed import check_unpacked
from keenfit.files.formats.named_arrays import NamedArray, table_among
from keenfit.files.table import Table


def read_hdf5(reopen: Callable[[], BinaryIO], source: str, sheet: Sheet) -> Table:
    """Each dataset is loaded on first use."""
    with _opened(reopen, source) as (file, _):
        arrays = [
            NamedArray(path, data.shape, bool(data.dtype.names), partial(_load, reopen, source, path), _unit(data))
            for path, data in _datasets(file)
        ]
    return table_among(arrays, source, sheet)


def _datasets(file: Any) -> Iterator[tuple[str, Any]]:
    """Under each of their names, since NeXus gathers a table from links. Links to other files are not followed."""
    import h5py

    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    own = {f"/{path}" for path, link in links.items() if isinstance(link, h5py.HardLink)}
    for path, link in links.items():
        is_soft = isinstance(link, h5py.SoftLink)
        target = posixpath.join("/", posixpath.dirname(path), link.path) if is_soft else f"/{path}"
        if target in own and isinstance(dataset := file[target], h5py.Dataset) and dataset.shape:
            yield path, dataset


def _unit(dataset: Any) -> str:
    unit = dataset.attrs.get("units", dataset.attrs.get("unit"))
    return unit.decode(errors="replace") if isinstance(unit, bytes) else unit if isinstance(unit, str) else ""


def _load(reopen: Callable[[], BinaryIO], source: str, path: str) -> NDArray[Any]:
    with _opened(reopen, source) as (file, size):
        dataset = file[path]
        # HDF5 would give zeros for what it does not find.
        if dataset.is_virtual or dataset.external:
            raise InputError(f"{source}: {path!r} keeps its values in other files, which are not opened. Read those.")
        if not dataset.id.get_storage_size():
            raise InputError(f"{source}: no values were ever written to {path!r}.")
        check_unpacked(f"{source}: {path!r}", dataset.nbytes, size)
        values: NDArray[Any] = dataset[()]
        return _unpacked(values, dataset.attrs) if values.dtype.kind in "iuf" else values


def _unpacked(stored: NDArray[Any], attributes: Any) -> NDArray[Any]:
    """By netCDF's conventions for missing and for scaled values."""
    missing = np.zeros(stored.shape, bool)
    for name in {"_FillValue", "missing_value"}.intersection(attributes):
        marks = np.asarray(attributes[name])
        missing |= np.isin(stored, marks) | (np.isnan(stored) & np.isnan(marks).any())
    scale, offset = (np.asarray(attributes.get(*each)).item() for each in (("scale_factor", 1), ("add_offset", 0)))
    return np.ma.MaskedArray(stored.astype(np.float64) * scale + offset, missing)


@contextlib.contextmanager
def _opened(reopen: Callable[[], BinaryIO], source: str) -> Iterator[tuple[Any, int]]:
    h5py = optional_module("h5py", "Reading an HDF5 file", "keenfit[hdf5]")
    try:
        with reopen() as stream:
            size = stream.seek(0, os.SEEK_END)
            with h5py.File(stream, "r") as file:
                yield file, size
    except InputError:
        raise
    except Exception as error:  # h5py maps the library's errors to many built-in kinds
        raise InputError(f"{source} cannot be read as HDF5: {error}") from error
