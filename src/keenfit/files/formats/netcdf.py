"""Classic netCDF files, which SciPy reads. Those of netCDF-4 are HDF5."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import BinaryIO

from scipy.io import netcdf_file

from keenfit.errors import InputError
from keenfit.files.choosing import Sheet
from keenfit.files.formats import conventions
from keenfit.files.formats.named_arrays import NamedArray, table_among
from keenfit.files.table import Table


def read_netcdf(file: BinaryIO, source: str, sheet: Sheet) -> Table:
    """Return the variables along one dimension as a table."""
    try:
        with netcdf_file(file, mmap=False) as dataset:
            variables = dict(dataset.variables)
    except (ValueError, TypeError, LookupError, AttributeError, MemoryError, OverflowError) as error:
        raise InputError(f"{source} cannot be read as netCDF, and may be damaged or cut short: {error}") from error

    attributes = {
        name: {key: getattr(variable, key) for key in conventions.NAMES if hasattr(variable, key)}
        for name, variable in variables.items()
    }
    helpers = conventions.helpers_among(attributes)
    coordinates = conventions.coordinates_among(attributes)
    arrays = []
    for name, variable in variables.items():
        stored = variable.data
        if name in helpers or stored.dtype.kind == "S" or not stored.shape:
            continue
        own = attributes[name]
        place = f"{source}: {name!r}"
        load = partial(conventions.decoded, stored, own, True, place)
        dimension = variable.dimensions[stored.shape.index(max(stored.shape))]
        errors = conventions.errors_among(own, attributes)
        array = NamedArray(name, stored.shape, False, load, conventions.unit_of(own), dimension, errors)
        factor = conventions.to_standard_error(own, place)
        arrays.append(replace(array, to_standard_error=factor, is_auxiliary=name in coordinates))
    return table_among(arrays, source, sheet)
