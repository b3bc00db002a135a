"""HDF5 files, and the NeXus and netCDF-4 files built on them."""

from __future__ import annotations

import contextlib
import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from keenfit.errors import InputError, optional_module
from keenfit.files.choosing import Sheet
from keenfit.files.formats import conventions, nexus
from keenfit.files.formats.compressed import check_unpacked
from keenfit.files.formats.named_arrays import NamedArray, table_among
from keenfit.files.table import Table

_NAMES = frozenset([*conventions.NAMES, *nexus.NAMES, "NAME"])
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
_ASTROPY_METADATA = ".__table_column_meta__"
_MOST_LINKS = 16  # in a chain, as in the HDF5 library


def read_hdf5(reopen: Callable[[], BinaryIO], source: str, sheet: Sheet) -> Table:
    """Return the only table, the chosen one, or NeXus's default. Each dataset is loaded on first use."""
    groups: dict[str, dict[str, Any]] = {}
    arrays: dict[str, dict[str, NamedArray]] = defaultdict(dict)
    attributes: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)
    with _opened(reopen, source) as (file, _):
        groups[""] = _attributes_of(file)
        for path, item in _items(file):
            own = _attributes_of(item)
            folder, name = posixpath.split(path)
            if not hasattr(item, "shape"):
                groups[path] = own
            elif _holds_values(item, own):
                load = partial(_load, reopen, source, path)
                unit = conventions.unit_of(own)
                arrays[folder][name] = NamedArray(path, item.shape, bool(item.dtype.names), load, unit, _along(item))
                attributes[folder][name] = own

    found = []
    for folder, fields in arrays.items():
        if nexus.is_data(groups.get(folder, {})):
            found += nexus.arrays_of(
                nexus.DataGroup(f"{source} [{folder}]", groups[folder], fields, attributes[folder])
            )
        else:
            found += _variables(fields, attributes[folder], source)
    default = nexus.default_group(groups)
    signal = conventions.text_of(groups[default].get("signal")) if default else ""
    if sheet is None and signal and signal not in arrays[default]:
        raise InputError(f"{source}: the signal {signal!r} of {default!r} is absent or in another file. Read that one.")
    return table_among([array for array in found if array.shape], source, sheet, default)


def _variables(
    fields: Mapping[str, NamedArray], attributes: Mapping[str, Mapping[str, Any]], source: str
) -> list[NamedArray]:
    """Return a plain group's datasets, with the errors and coordinates that the CF conventions declare."""
    helpers = conventions.helpers_among(attributes)
    coordinates = conventions.coordinates_among(attributes)
    return [
        replace(
            array,
            errors=conventions.errors_among(attributes[name], attributes),
            to_standard_error=conventions.to_standard_error(attributes[name], f"{source}: {array.path!r}"),
            is_auxiliary=name in coordinates,
        )
        for name, array in fields.items()
        if name not in helpers and not name.endswith(_ASTROPY_METADATA)
    ]


def _items(file: Any) -> Iterator[tuple[str, Any]]:
    """Yield groups and datasets under each of their names, since NeXus gathers a table from links.

    Links to other files are not followed.
    """
    import h5py

    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    for path in links:
        target = path
        for _ in range(_MOST_LINKS):
            if not isinstance(links.get(target), h5py.SoftLink):
                break
            target = posixpath.normpath(posixpath.join("/", posixpath.dirname(target), links[target].path)).strip("/")
        if isinstance(links.get(target), h5py.HardLink):
            item = file[target]
            if isinstance(item, h5py.Dataset) or (isinstance(item, h5py.Group) and target == path):
                yield path, item


def _holds_values(dataset: Any, attributes: Mapping[str, Any]) -> bool:
    """Return whether a dataset is more than netCDF's way to store a dimension, or a name letter by letter."""
    is_dimension = conventions.text_of(attributes.get("NAME")).startswith(_BARE_DIMENSION)
    return dataset.shape is not None and dataset.dtype != "S1" and not is_dimension


def _attributes_of(item: Any) -> dict[str, Any]:
    return {name: item.attrs[name] for name in item.attrs if name in _NAMES}


def _along(dataset: Any) -> str:
    """Return the path of the netCDF dimension along which a dataset is longest, if it has one."""
    if len(dataset.shape) == 1 and dataset.is_scale:
        return str(dataset.name).strip("/")
    if not dataset.shape or "DIMENSION_LIST" not in dataset.attrs:
        return ""
    scales = dataset.dims[dataset.shape.index(max(dataset.shape))]
    return str(scales[0].name).strip("/") if len(scales) else ""


def _load(reopen: Callable[[], BinaryIO], source: str, path: str) -> NDArray[Any]:
    with _opened(reopen, source) as (file, size):
        dataset = file[path]
        # HDF5 would give zeros for what it does not find.
        if dataset.is_virtual or dataset.external:
            raise InputError(f"{source}: {path!r} keeps its values in other files, which are not opened. Read those.")
        if not dataset.id.get_storage_size():
            raise InputError(f"{source}: no values were ever written to {path!r}.")
        check_unpacked(f"{source}: {path!r}", dataset.nbytes, size)
        stored = np.asarray(dataset[()])
        # Files from before 2016 do not name the netCDF library, but its fill value gives it away.
        default_fill = conventions.DEFAULT_FILLS.get(stored.dtype.name)
        is_netcdf = default_fill is not None and ("_NCProperties" in file.attrs or dataset.fillvalue == default_fill)
        values = conventions.decoded(stored, _attributes_of(dataset), is_netcdf, f"{source}: {path!r}")
        if dataset.chunks and values.shape == dataset.shape and values.dtype.kind in "biufV":
            return np.ma.masked_where(_never_written(dataset), values)
        return values


def _never_written(dataset: Any) -> NDArray[np.bool_]:
    """Return where a chunked dataset has no values, as after a run that was stopped. HDF5 gives its fill there."""
    absent = np.ones(dataset.shape, bool)

    def mark(chunk: Any) -> None:
        spans = zip(chunk.chunk_offset, dataset.chunks, strict=True)
        absent[tuple(slice(start, start + length) for start, length in spans)] = False

    dataset.id.chunk_iter(mark)
    return absent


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
        raise InputError(f"{source} cannot be read as HDF5, and may be damaged or cut short: {error}") from error
