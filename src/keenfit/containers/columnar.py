"""These functions read Arrow and Awkward arrays, which NumPy would convert without their nulls."""

from __future__ import annotations

from typing import Any

import numpy as np

from keenfit.containers.column import library_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError


def is_columnar(value: Any) -> bool:
    """Return whether this is an array of Arrow or Awkward, as opposed to an Arrow table or a single value."""
    if library_of(value) == "pyarrow":
        return hasattr(type(value), "null_count")
    return library_of(value) == "awkward" and hasattr(type(value), "ndim")


def field_names(data: Any) -> list[str] | None:
    """Return the columns of an Arrow table or batch, or the fields of Awkward records; or None for anything else."""
    if library_of(data) == "pyarrow":
        return getattr(data, "column_names", None)
    if library_of(data) == "awkward":
        return getattr(data, "fields", None) or None
    return None


def _flattened(value: Any) -> tuple[Any, Array | None]:
    """Return an array of lists as one array, with the lists' lengths. A null list is empty."""
    if library_of(value) == "awkward":
        import awkward as ak

        if value.ndim < 2:
            return value, None
        return ak.flatten(value, axis=1), ak.to_numpy(ak.fill_none(ak.num(value, axis=1), 0))
    if not hasattr(value.type, "value_field"):
        return value, None
    import pyarrow.compute as pc

    return pc.list_flatten(value), np.asarray(pc.list_value_length(value).fill_null(0), dtype=np.int64)


def holds_records(name: str, field: str) -> InputError:
    """Return the error for an array of records, where numbers are wanted."""
    return InputError(f"{name} holds records. Give one of their fields, such as {name}[{field!r}].")


def contents_of(name: str, value: Any) -> tuple[Any, Array | None]:
    """Return what an Arrow or Awkward array holds, with the length of each row if it is an array of lists.

    The rows lie end to end. Any other array becomes a NumPy array that is masked where it had nulls.
    """
    fields = field_names(value)
    if fields:
        raise holds_records(name, fields[0])
    flat, lengths = _flattened(value)
    if lengths is not None:
        return flat, lengths
    if library_of(value) == "pyarrow":
        return np.ma.MaskedArray(np.asarray(value), np.asarray(value.is_null())), None
    try:
        return value.to_numpy(allow_missing=True), None
    except ValueError:
        raise InputError(f"{name} must be numbers, not {value.type}.") from None
