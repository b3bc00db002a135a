"""A layer is what one container adds to the thing inside it. No library is imported to recognise its containers.

To support another kind, write a function that returns its ``Layer``, or None for anything else, and list it in
``_READERS``. Nesting, conversion and refusals then follow.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from keenfit.containers import columnar, uhi
from keenfit.containers.column import Column, library_of
from keenfit.containers.labels import Labels, labels_of
from keenfit.containers.units import in_square_unit_of, in_unit_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError

DATES = "holds dates or durations. Choose an origin and a unit"
# A mean of one entry has no spread. Weights make the effective number of entries a little inexact.
_ONE_ENTRY = 1 + 1e-9
# If an object that no reader knows has one of these, NumPy would drop something that changes what its numbers mean.
_MARKS_OF_MEANING = ("unit", "units", "uncertainty", "variances", "sdev", "std_dev", "mask")


class Layer(NamedTuple):
    """A layer holds what one container says about its contents, ``inner``.

    If ``is_table``, ``inner`` is a list of columns that stand side by side. With ``lengths``, it is to be cut into rows
    of those lengths.
    """

    inner: Any
    mask: Any = None
    unit: Any = None
    labels: tuple[Labels, ...] = ()
    errors: Array | None = None
    title: Any = None
    is_table: bool = False
    lengths: Array | None = None


def _is_a(value: Any, *names: str) -> bool:
    """Return whether the value's class, or one of its bases, has one of these names."""
    return any(kind.__name__ in names for kind in type(value).__mro__)


def _named_unit(value: Any) -> str | None:
    """Return the unit that a container names in its attributes, as netCDF's conventions have it."""
    attributes = getattr(value, "attrs", None)
    name = attributes.get("units", attributes.get("unit")) if isinstance(attributes, Mapping) else None
    if not isinstance(name, str):
        return None
    return name.strip() or None


def _astropy_unit(name: str, unit: Any) -> Any:
    if _is_a(unit, "UnrecognizedUnit"):
        raise InputError(f"{name} has the unit '{unit}', which astropy does not know. Correct it, or pass .data.")
    return None if unit is None else 1.0 * unit


def _pandas(name: str, value: Any) -> Layer | None:
    """Read a Series, a data frame, an Index or an extension array of pandas."""
    if not _is_a(value, "NDFrame", "Index", "ExtensionArray"):
        return None
    if _is_a(value, "ExtensionArray"):
        return _extension_array(value)
    labels = labels_of(value)
    if value.ndim == 1:
        return Layer(_array_in(value), unit=_named_unit(value), labels=labels, title=value.name)
    if all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in value.dtypes):
        return Layer(value.to_numpy(dtype=np.float64), unit=_named_unit(value), labels=labels)
    columns = [_array_in(column) for _, column in value.items()]
    return Layer(columns, unit=_named_unit(value), labels=labels, is_table=True)


def _array_in(series: Any) -> Any:
    # Only .values keeps a subclass of NumPy's array, such as a quantity; only .array keeps pandas' own types.
    return series.values if isinstance(series.dtype, np.dtype) else series.array


def _extension_array(array: Any) -> Layer:
    """Read one of pandas' own array types, whose missing values are masked."""
    if hasattr(array.dtype, "units"):  # pint-pandas
        return Layer(array.quantity)
    if hasattr(array.dtype, "pyarrow_dtype"):
        return Layer(array.__arrow_array__())
    if is_missing(array.dtype.na_value) and array.dtype.kind in "fiub":
        return Layer(array.to_numpy(dtype=np.float64, na_value=np.nan), mask=array.isna())
    return Layer(np.asarray(array))


def is_missing(item: Any) -> bool:
    """Return whether this is the mark of a value that is absent: NumPy's ``masked`` or pandas' ``NA``."""
    return item is np.ma.masked or type(item).__name__ == "NAType"


def _polars(name: str, value: Any) -> Layer | None:
    """Read a Series or a data frame of polars, whose nulls are masked."""
    if library_of(value) != "polars":
        return None
    if hasattr(value, "get_columns"):
        return Layer(value.get_columns(), is_table=True)
    if not _is_a(value, "Series"):
        raise InputError(f"{name} is a {type(value).__name__} of polars, which holds no data yet. Call .collect().")
    if hasattr(value.dtype, "fields"):
        raise columnar.holds_records(name, value.dtype.fields[0].name)
    if value.dtype.is_nested():
        return Layer([[] if row is None else row for row in value], title=value.name)
    return Layer(value.to_numpy(), mask=value.is_null().to_numpy(), title=value.name)


def _xarray(name: str, value: Any) -> Layer | None:
    if not _is_a(value, "DataArray", "Variable") or library_of(value) != "xarray":
        return None
    return Layer(value.data, unit=_named_unit(value), labels=labels_of(value), title=getattr(value, "name", None))


def _pint(name: str, value: Any) -> Layer | None:
    if not _is_a(value, "PlainQuantity"):
        return None
    # A Measurement is a quantity whose magnitude has an uncertainty, but its class takes other arguments.
    example = value.value if _is_a(value, "Measurement") else value
    return Layer(value.magnitude, unit=type(example)(1.0, value.units))


def _astropy(name: str, value: Any) -> Layer | None:
    """Read a quantity, column, table, masked array or NDData of astropy, and refuse its other containers."""
    if _is_a(value, "Distribution"):
        raise InputError(
            f"{name} is a distribution of samples. Give its .pdf_mean(), and as its errors .pdf_std() or the covariance"
            " of the samples."
        )
    if _is_a(value, "TimeBase"):
        raise InputError(f"{name} {DATES}: (t - t[0]).to('s').")
    if _is_a(value, "NDUncertainty"):
        raise InputError(f"{name} is the uncertainty of an NDData. Give the NDData itself, which brings it along.")
    if _is_a(value, "NDDataBase"):
        return _nddata(name, value)
    if _is_a(value, "Table") and hasattr(value, "itercols"):
        return Layer(list(value.itercols()), is_table=True)
    return _astropy_array(name, value) if _is_a(value, "ndarray") else None


def _astropy_array(name: str, value: Any) -> Layer | None:
    """Read one of astropy's subclasses of NumPy's array."""
    if _is_a(value, "Masked"):
        return Layer(value.unmasked, mask=value.mask)
    if _is_a(value, "BaseColumn"):
        return Layer(value.data, unit=_astropy_unit(name, value.unit), title=value.name)
    if hasattr(value, "to_value") and _is_a(value, "Quantity"):
        return Layer(value.view(np.ndarray), unit=_astropy_unit(name, value.unit))
    return None


def _nddata(name: str, value: Any) -> Layer:
    """Read an NDData with its mask, unit and uncertainty."""
    unit = _astropy_unit(name, value.unit)
    # Its mask may hold flags, any of which makes a value bad.
    mask = np.asarray(False if value.mask is None else value.mask) != 0
    if value.uncertainty is None:
        return Layer(value.data, mask, unit)
    errors = deviations_of(f"the uncertainty of {name}", value.uncertainty, Column(name, np.empty(0), unit=unit))
    if errors.mask is not None:
        mask = mask | errors.mask
    return Layer(value.data, mask, unit, errors=errors.values)


def deviations_of(name: str, uncertainty: Any, like: Column) -> Column:
    """Return an uncertainty of astropy's NDData as standard deviations in the unit of ``like``.

    An inverse variance of 0 is how surveys mark a point without data, so that point is masked.
    """
    kind = uncertainty.uncertainty_type
    if kind not in ("std", "var", "ivar"):
        raise InputError(
            f"It is not known what {name} means, since its type is {kind!r}. Make it a StdDevUncertainty, a"
            " VarianceUncertainty or an InverseVariance."
        )
    numbers = np.ma.filled(np.ma.asarray(uncertainty.array, dtype=np.float64), np.nan)
    has_unit = uncertainty.unit is not None and str(uncertainty.unit) != ""
    given = Column(name, numbers, unit=1.0 * uncertainty.unit if has_unit else None)
    if kind == "std":
        return in_unit_of(given, like, difference=True)
    with np.errstate(all="ignore"):
        variances = in_square_unit_of(_inverse_of(given) if kind == "ivar" else given, like)
        return Column(name, np.asarray(np.sqrt(variances.values)), variances.mask)


def _inverse_of(data: Column) -> Column:
    """Return one over the data, masked where the data is 0."""
    mask = None if data.values.all() else data.values == 0
    unit = None if data.unit is None else 1 / data.unit
    return Column(data.name, 1 / data.values, mask, unit=unit)


def _masked_array(name: str, value: Any) -> Layer | None:
    if isinstance(value, np.ma.MaskedArray):
        return Layer(value.data, mask=np.ma.getmask(value))
    return Layer(np.nan, mask=True) if is_missing(value) else None


def _histogram(name: str, value: Any) -> Layer | None:
    """Read a histogram as its contents, with their errors if it keeps any of its own."""
    if not uhi.is_uhi(value):
        uhi.refuse_part_of_histogram(name, value)
        return None
    labels = uhi.labels_of_bins(value)
    with np.errstate(all="ignore"):
        if uhi.is_profile(value):
            has_spread = value.counts() > _ONE_ENTRY
            return Layer(value.values(), ~has_spread, labels=labels, errors=np.sqrt(uhi.variances_of_means(value)))
        errors = np.sqrt(value.variances()) if uhi.keeps_squares(value) else None
    return Layer(value.values(), labels=labels, errors=errors)


def is_branch(value: Any) -> bool:
    """Return whether this is one column of a ROOT file. To uproot that is a mapping too, of the columns within it."""
    return library_of(value) == "uproot" and hasattr(value, "array") and not len(value)


def _uproot(name: str, value: Any) -> Layer | None:
    """Read a branch of a ROOT file, and refuse a graph, which is more than one column."""
    if library_of(value) != "uproot":
        return None
    if is_branch(value):
        return Layer(value.array(), title=value.name)
    if str(getattr(value, "classname", "")).startswith(("TGraph", "TEfficiency", "RooHist", "RooCurve")):
        raise InputError(
            f"{name} is a {value.classname}, which holds x, y and their errors together. Read it as a table, with"
            " kf.read('file.root:name'), and give its columns."
        )
    return None


def _arrow_or_awkward(name: str, value: Any) -> Layer | None:
    """Read a table, an array or a scalar of Arrow, or an array of Awkward."""
    if library_of(value) == "pyarrow" and hasattr(value, "column_names"):
        return Layer(value.columns, is_table=True)
    if library_of(value) == "pyarrow" and hasattr(value, "as_py"):
        return Layer(value.as_py() if value.is_valid else np.ma.masked)
    if not columnar.is_columnar(value):
        return None
    inner, lengths = columnar.contents_of(name, value)
    return Layer(inner, lengths=lengths)


def _unevaluated(name: str, value: Any) -> Layer | None:
    """Read an iterator or a collection of Dask, by computing all its values."""
    if isinstance(value, Iterator):
        return Layer(list(value))
    return Layer(value.compute()) if hasattr(type(value), "__dask_graph__") else None


def _other_array(name: str, value: Any) -> Layer | None:
    """Read an array of any other library, such as a dataset of h5py, as long as nothing is lost by that."""
    if not hasattr(type(value), "__array__"):
        return None
    for mark in _MARKS_OF_MEANING:
        carried = getattr(value, mark, None)
        is_masking_method = mark == "mask" and callable(carried)
        if not isinstance(carried, str | bool | None) and not is_masking_method:
            raise InputError(
                f"{name} is a {type(value).__name__} of {library_of(value)}, whose {mark} keenfit cannot read. Give its"
                " plain numbers, or a container of NumPy, pint or astropy."
            )
    own_name = getattr(value, "units", None)
    inner = value.view(np.ndarray) if isinstance(value, np.ndarray) else np.asanyarray(value)
    return Layer(inner, unit=own_name or _named_unit(value), title=getattr(value, "name", None))


# The more specific come first: a column of astropy is a masked array too, and a DataArray looks like a Dask array.
_READERS: tuple[Callable[[str, Any], Layer | None], ...] = (
    _pandas,
    _polars,
    _xarray,
    _pint,
    _astropy,
    _masked_array,
    _histogram,
    _uproot,
    _arrow_or_awkward,
    _unevaluated,
    _other_array,
)


def outer_layer(name: str, value: Any) -> Layer | None:
    """Return the outermost container of a value, or None if it is no container that any reader knows."""
    for reader in _READERS:
        layer = reader(name, value)
        if layer is not None:
            return layer
    return None
