"""Arrow and Awkward arrays, which NumPy would convert without their nulls. They are recognised without an import."""

from __future__ import annotations

from typing import Any

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError


def _library(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def is_columnar(value: Any) -> bool:
    """Whether this is an array of either library, as opposed to an Arrow table or a single value."""
    library, kind = _library(value), type(value)
    return (library == "pyarrow" and hasattr(kind, "null_count")) or (library == "awkward" and hasattr(kind, "ndim"))


def field_names(data: Any) -> list[str] | None:
    """The columns of an Arrow table or batch, or the fields of Awkward records."""
    if _library(data) == "pyarrow":
        return getattr(data, "column_names", None)
    return (getattr(data, "fields", None) or None) if _library(data) == "awkward" else None


def flattened(value: Any) -> tuple[Any, Array | None]:
    """An array of lists as one array and the lists' lengths; a null list is empty. Any other has no lengths."""
    if _library(value) == "awkward":
        import awkward as ak

        if value.ndim < 2:
            return value, None
        return ak.flatten(value, axis=1), ak.to_numpy(ak.fill_none(ak.num(value, axis=1), 0))
    if not hasattr(value.type, "value_field"):
        return value, None
    import pyarrow.compute as pc

    return pc.list_flatten(value), np.asarray(pc.list_value_length(value).fill_null(0), dtype=np.int64)


def as_masked(name: str, value: Any) -> Any:
    """A NumPy array, masked where there are nulls."""
    if fields := field_names(value):
        raise InputError(f"{name} holds records. Give one of their fields, such as {name}[{fields[0]!r}].")
    flat, lengths = flattened(value)
    if lengths is not None:
        if len(set(lengths.tolist())) > 1:
            raise InputError(f"The rows of {name} differ in length. Fill them up with nulls, or add their costs.")
        values = as_masked(name, flat)
        return values.reshape(len(lengths), lengths.max(initial=0), *values.shape[1:])
    if _library(value) == "pyarrow":
        return np.ma.MaskedArray(np.asarray(value), np.asarray(value.is_null()))
    try:
        return value.to_numpy(allow_missing=True)
    except ValueError:
        raise InputError(f"{name} must be numbers, not {value.type}.") from None
