"""NeXus's NXdata groups: the signal, its axis and errors, and the corrections that lie beside them."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keenfit.errors import InputError
from keenfit.files.formats.conventions import text_of
from keenfit.files.formats.named_arrays import NamedArray

Attributes = Mapping[str, Any]

NAMES = (
    *("NX_class", "default", "signal", "axes", "axis", "primary", "uncertainties", "first_good", "last_good"),
    *("I_axes", "mask"),  # NXcanSAS's
)
"""The attributes that are read."""

_CORRECTIONS = ("scaling_factor", "offset", "mask")


@dataclass(frozen=True)
class DataGroup:
    """An NXdata group. `fields` and `field_attributes` go by the fields' names, and include single values."""

    place: str
    attributes: Attributes
    fields: Mapping[str, NamedArray]
    field_attributes: Mapping[str, Attributes]

    @cached_property
    def signal(self) -> str:
        """The name of the measured field. Older files mark that field with signal=1."""
        marked = [name for name, own in self.field_attributes.items() if _integer(own.get("signal")) == 1]
        return text_of(self.attributes.get("signal")) or next(iter(marked), "")

    @cached_property
    def axis(self) -> str:
        """The name of the axis along which a signal of one dimension runs, or nothing."""
        if self.signal not in self.fields or not self.fields[self.signal].shape:
            return ""
        shape = self.fields[self.signal].shape
        of_signal = self.attributes.get("I_axes", self.field_attributes[self.signal].get("axes", []))
        declared = self.attributes.get("axes", of_signal)
        names = [name for entry in np.ravel(declared).tolist() for name in re.split(r"\s*[:,]\s*", text_of(entry))]
        if names:
            name = names[shape.index(max(shape))] if len(names) == len(shape) else names[0]
            return name if name in self.fields else ""
        marked = [name for name, own in self.field_attributes.items() if _integer(own.get("axis")) == 1]
        return max(marked, key=lambda name: _integer(self.field_attributes[name].get("primary")) == 1, default="")

    def errors_of(self, name: str) -> str:
        """Return the name of the field that holds the errors of this one, in any of NeXus's spellings."""
        candidates = [f"{name}_errors", text_of(self.field_attributes[name].get("uncertainties"))]
        if name == self.signal:
            candidates.append("errors")
        return next((each for each in candidates if each in self.fields), "")

    def correction(self, name: str, kind: str) -> NamedArray | None:
        """Return a field's scaling factor, offset or mask. Older files have the signal's without its name."""
        found = self.fields.get(f"{name}_{kind}")
        plain = self.fields.get(kind)
        if found is None and plain and plain.size == 1 and name == self.signal and kind != "mask":
            found = plain
        if found is None and kind == "mask" and name == self.signal:
            found = self.fields.get(text_of(self.attributes.get("mask")))
        # What was scanned or measured may itself be an offset.
        return None if found and found.name in (self.signal, self.axis) else found


def arrays_of(group: DataGroup) -> list[NamedArray]:
    """Return a group's fields with their corrections, roles and errors, and the axis and the signal first."""
    signal = group.signal
    found = (group.correction(name, kind) for name in group.fields for kind in _CORRECTIONS)
    corrections = {field.name for field in found if field}
    measured = {group.errors_of(name): name for name in group.fields}
    arrays = {}
    for name, field in group.fields.items():
        if name not in corrections:
            load = partial(_corrected, group, name, measured.get(name))
            arrays[name] = replace(field, load=load, dimension="", errors=group.errors_of(name))
    if signal in arrays and arrays[signal].is_table:
        # Its columns are one quantity, which runs along the axis or else along nothing but its own rows.
        arrays[signal] = replace(arrays[signal], dimension=arrays.get(group.axis, arrays[signal]).path)
    if signal not in arrays or not arrays[signal].is_column:
        return list(arrays.values())

    axis = arrays.pop(group.axis, None)
    values = replace(arrays.pop(signal), role="y")
    if axis is None:
        return [values, *arrays.values()]
    if axis.size == values.size:
        return [replace(axis, role="x"), values, *arrays.values()]
    if axis.size != values.size + 1:
        raise InputError(
            f"{group.place}: the axis {axis.name!r} has {axis.size} values, which are neither the points nor the "
            f"edges of the {values.size} in {signal!r}."
        )
    centres, low, high = (_from_edges(axis, role) for role in ("x", "low", "high"))
    return [centres, values, *arrays.values(), low, high]


def default_group(groups: Mapping[str, Attributes]) -> str:
    """Return the path of the NXdata group that the file names as its default, or that is its only one.

    Several entries are several runs, among which the user chooses, whatever the file would plot first.
    """
    entries = [path for path, own in groups.items() if text_of(own.get("NX_class")) == "NXentry"]
    if len(entries) > 1:
        return ""
    data = [path for path, own in groups.items() if is_data(own)]
    path = entries[0] if entries else ""
    for _ in groups:  # the chain of defaults cannot be longer than this
        step = text_of(groups.get(path, {}).get("default"))
        if not step or path in data:
            break
        path = posixpath.join(path, step).strip("/")
    if path in data:
        return path
    return data[0] if len(data) == 1 else ""


def is_data(attributes: Attributes) -> bool:
    """Return whether a group with these attributes is an NXdata."""
    return text_of(attributes.get("NX_class")) == "NXdata"


def _corrected(group: DataGroup, name: str, measured: str | None) -> NDArray[Any]:
    """Return (field + offset) * scaling factor, without what is masked.

    If the field holds the errors of the field `measured`, and has no factor of its own, it takes that one's.
    """
    values = group.fields[name].load()
    if values.dtype.kind not in "iuf":
        return values

    def loaded(correction: NamedArray | None, default: float) -> Any:
        if correction is None:
            return default
        if correction.size != 1 and correction.shape != values.shape:
            raise InputError(f"{group.place}: {correction.name!r} does not have the shape of {name!r}.")
        return correction.load().reshape(() if correction.size == 1 else values.shape)

    factor = loaded(group.correction(name, "scaling_factor"), 1)
    if measured and not group.correction(name, "scaling_factor"):
        factor = abs(loaded(group.correction(measured, "scaling_factor"), 1))
    values = (values + loaded(group.correction(name, "offset"), 0)) * factor
    left_out = np.broadcast_to(loaded(group.correction(name, "mask"), 0) != 0, values.shape)
    return np.ma.masked_where(left_out | _outside_the_good(group.field_attributes[name], values.shape), values)


def _outside_the_good(attributes: Attributes, shape: Sequence[int]) -> NDArray[np.bool_]:
    """Return which values of an axis lie before its first_good or after its last_good."""
    indices = np.arange(shape[-1])
    first = _integer(attributes.get("first_good"))
    last = _integer(attributes.get("last_good"))
    return (indices < (first or 0)) | (indices > (len(indices) if last is None else last))


def _from_edges(edges: NamedArray, role: str) -> NamedArray:
    """Return the centres of a histogram's bins under the name of its axis, or their low or their high edges."""

    def load() -> NDArray[Any]:
        values = edges.load().reshape(-1)
        column: NDArray[Any] = {"low": values[:-1], "high": values[1:], "x": (values[:-1] + values[1:]) / 2}[role]
        return column

    path = edges.path if role == "x" else f"{edges.path}_{role}"
    return replace(edges, path=path, shape=(edges.size - 1,), load=load, role=role, errors="")


def _integer(attribute: Any) -> int | None:
    """Return an attribute that is one whole number, which may be written as text."""
    entries = np.ravel(attribute).tolist()
    word = (text_of(entries[0]) or str(entries[0])) if len(entries) == 1 else ""
    return int(word) if word.isdecimal() else None
