"""Classic netCDF files are read here, by SciPy. Those of netCDF-4 are HDF5."""

from __future__ import annotations

from functools import partial
from typing import BinaryIO

from scipy.io import netcdf_file

from keenfit.files.choosing import Sheet
from keenfit.files.formats import conventions
from keenfit.files.formats.failures import reading_as
from keenfit.files.formats.named_arrays import NamedArray, longest_axis, table_among
from keenfit.files.table import Table

_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, MemoryError, OverflowError)


def read_netcdf(file: BinaryIO, source: str, sheet: Sheet) -> Table:
    """Return the variables along one dimension as a table."""
    with reading_as("netCDF", source, _DAMAGE), netcdf_file(file, mmap=False) as dataset:
        variables = dict(dataset.variables)

    attributes = {}
    arrays = {}
    for name, variable in variables.items():
        own = {key: getattr(variable, key) for key in conventions.NAMES if hasattr(variable, key)}
        attributes[name] = own
        stored = variable.data
        if stored.dtype.kind == "S" or not stored.shape:
            continue
        load = partial(conventions.decoded, stored, own, is_netcdf=True, place=f"{source}: {name!r}")
        dimension = variable.dimensions[longest_axis(stored.shape)]
        arrays[name] = NamedArray(name, stored.shape, False, load, conventions.unit_of(own), dimension)
    return table_among(conventions.with_declarations(arrays, attributes, source), source, sheet)
