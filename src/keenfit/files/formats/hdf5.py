"""HDF5 files are read here, and the NeXus and netCDF-4 files that are built on them."""

from __future__ import annotations

import contextlib
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keenfit.errors import InputError, optional_module
from keenfit.files.choosing import Sheet
from keenfit.files.formats import conventions, nexus
from keenfit.files.formats.compressed import check_unpacked
from keenfit.files.formats.conventions import Attributes
from keenfit.files.formats.failures import reading_as
from keenfit.files.formats.named_arrays import NamedArray, longest_axis, table_among
from keenfit.files.formats.revisiting import Opener
from keenfit.files.table import Table

_NAMES = frozenset([*conventions.NAMES, *nexus.NAMES, "NAME"])
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
_ASTROPY_METADATA = ".__table_column_meta__"
_MOST_LINKS = 16  # in a chain, as in the HDF5 library


@dataclass
class _Datasets:
    """The datasets of one group and their attributes, both by name."""

    arrays: dict[str, NamedArray] = field(default_factory=dict)
    attributes: dict[str, Attributes] = field(default_factory=dict)


def read_hdf5(reopen: Opener, source: str, sheet: Sheet) -> Table:
    """Return the only table, the chosen one, or NeXus's default. Each dataset is loaded on first use."""
    groups, datasets = _directory(reopen, source)
    arrays = []
    for path, own in datasets.items():
        if nexus.is_data(groups.get(path, {})):
            arrays += nexus.arrays_of(nexus.DataGroup(f"{source} [{path}]", groups[path], own.arrays, own.attributes))
        else:
            variables = conventions.with_declarations(own.arrays, own.attributes, source)
            arrays += [array for array in variables if not array.name.endswith(_ASTROPY_METADATA)]
    default = nexus.default_group(groups)
    if default and sheet is None:
        signal = conventions.text_of(groups[default].get("signal"))
        if signal and signal not in datasets[default].arrays:
            problem = f"the signal {signal!r} of {default!r} is absent or in another file."
            raise InputError(f"{source}: {problem} Read that one.")
    return table_among([array for array in arrays if array.shape], source, sheet, default)


def _directory(reopen: Opener, source: str) -> tuple[dict[str, Attributes], dict[str, _Datasets]]:
    """Return the attributes of each group, and the datasets in it. Both go by the group's path."""
    datasets: dict[str, _Datasets] = defaultdict(_Datasets)
    with _opened(reopen, source) as (file, _):
        groups = {"": _attributes_of(file)}
        for path, item in _items(file):
            attributes = _attributes_of(item)
            if not hasattr(item, "shape"):
                groups[path] = attributes
            elif _holds_values(item, attributes):
                load = partial(_load, reopen, source, path, attributes)
                unit = conventions.unit_of(attributes)
                array = NamedArray(path, item.shape, bool(item.dtype.names), load, unit, _dimension_of(item))
                datasets[array.group].arrays[array.name] = array
                datasets[array.group].attributes[array.name] = attributes
    return groups, datasets


def _items(file: Any) -> Iterator[tuple[str, Any]]:
    """Yield groups, and datasets under each of their names, since NeXus gathers a table from links.

    Links to other files are not followed.
    """
    import h5py

    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    for path in links:
        target = _end_of_soft_links(path, links)
        if isinstance(links.get(target), h5py.HardLink):
            item = file[target]
            if isinstance(item, h5py.Dataset) or (isinstance(item, h5py.Group) and target == path):
                yield path, item


def _end_of_soft_links(path: str, links: Mapping[str, Any]) -> str:
    import h5py

    for _ in range(_MOST_LINKS):
        if not isinstance(links.get(path), h5py.SoftLink):
            break
        absolute = posixpath.join("/", posixpath.dirname(path), links[path].path)
        path = posixpath.normpath(absolute).strip("/")
    return path


def _holds_values(dataset: Any, attributes: Attributes) -> bool:
    """Return whether a dataset is more than netCDF's way to store a dimension, or a name letter by letter."""
    is_dimension = conventions.text_of(attributes.get("NAME")).startswith(_BARE_DIMENSION)
    return dataset.shape is not None and dataset.dtype != "S1" and not is_dimension


def _attributes_of(item: Any) -> Attributes:
    return {name: item.attrs[name] for name in item.attrs if name in _NAMES}


def _dimension_of(dataset: Any) -> str:
    """Return the path of the netCDF dimension along which a dataset is longest, if it has one."""
    if len(dataset.shape) == 1 and dataset.is_scale:
        return str(dataset.name).strip("/")
    if not dataset.shape or "DIMENSION_LIST" not in dataset.attrs:
        return ""
    scales = dataset.dims[longest_axis(dataset.shape)]
    return str(scales[0].name).strip("/") if len(scales) else ""


def _load(reopen: Opener, source: str, path: str, attributes: Attributes) -> NDArray[Any]:
    """Return the values of a dataset, masked where it has none."""
    place = f"{source}: {path!r}"
    with _opened(reopen, source) as (file, size):
        dataset = file[path]
        # HDF5 would give zeros for what it does not find.
        if dataset.is_virtual or dataset.external:
            raise InputError(f"{place} keeps its values in other files, which are not opened. Read those.")
        if not dataset.id.get_storage_size():
            raise InputError(f"{source}: no values were ever written to {path!r}.")
        check_unpacked(place, dataset.nbytes, size)
        stored = np.asarray(dataset[()])
        # Files from before 2016 do not name the netCDF library, but its fill value gives it away.
        default_fill = conventions.DEFAULT_FILLS.get(stored.dtype.name)
        is_netcdf = default_fill is not None and ("_NCProperties" in file.attrs or dataset.fillvalue == default_fill)
        values = conventions.decoded(stored, attributes, is_netcdf, place)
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
def _opened(reopen: Opener, source: str) -> Iterator[tuple[Any, int]]:
    """Open the file, and give it with its size in bytes."""
    h5py = optional_module("h5py", "Reading an HDF5 file", "keenfit[hdf5]")
    with reading_as("HDF5", source), reopen() as stream:
        size = stream.seek(0, os.SEEK_END)
        with h5py.File(stream, "r") as file:
            yield file, size
