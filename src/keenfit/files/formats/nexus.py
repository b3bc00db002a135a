"""An NXdata group of NeXus declares a signal, its axis and errors, and corrections. They are applied here."""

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
from keenfit.files.formats.conventions import Attributes, text_of
from keenfit.files.formats.named_arrays import NamedArray, longest_axis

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
        return text_of(self.attributes.get("signal")) or next(iter(self._marked("signal")), "")

    @cached_property
    def axis(self) -> str:
        """The name of the axis along which a signal of one dimension runs, or nothing."""
        if self.signal not in self.fields or not self.fields[self.signal].shape:
            return ""
        shape = self.fields[self.signal].shape
        names = self._declared_axes()
        if names:
            name = names[longest_axis(shape)] if len(names) == len(shape) else names[0]
            return name if name in self.fields else ""
        # Older files mark each axis of the first dimension with axis=1, and the main one with primary=1.
        primary = self._marked("primary")
        return max(self._marked("axis"), key=lambda name: name in primary, default="")

    def _declared_axes(self) -> list[str]:
        """Return the names of the signal's axes, which the group lists, or in older files the signal itself."""
        of_signal = self.attributes.get("I_axes", self.field_attributes[self.signal].get("axes", []))
        entries = np.ravel(self.attributes.get("axes", of_signal)).tolist()
        return [name for entry in entries for name in re.split(r"\s*[:,]\s*", text_of(entry))]

    def _marked(self, attribute: str) -> list[str]:
        """Return the names of the fields in which this attribute is 1."""
        return [name for name, own in self.field_attributes.items() if _integer(own.get(attribute)) == 1]

    def errors_of(self, name: str) -> str:
        """Return the name of the field that holds the errors of this one, in any of NeXus's spellings."""
        candidates = [f"{name}_errors", text_of(self.field_attributes[name].get("uncertainties"))]
        if name == self.signal:
            candidates.append("errors")
        return next((each for each in candidates if each in self.fields), "")

    def correction(self, name: str, kind: str) -> NamedArray | None:
        """Return a field's scaling factor, offset or mask."""
        found = self.fields.get(f"{name}_{kind}")
        if found is None and name == self.signal:
            found = self._correction_of_signal(kind)
        # What was scanned or measured may itself be an offset.
        return None if found and found.name in (self.signal, self.axis) else found

    def _correction_of_signal(self, kind: str) -> NamedArray | None:
        """Return the mask that NXcanSAS names, or the single number that older files call just by its kind."""
        if kind == "mask":
            return self.fields.get(text_of(self.attributes.get("mask")))
        plain = self.fields.get(kind)
        return plain if plain and plain.size == 1 else None


def arrays_of(group: DataGroup) -> list[NamedArray]:
    """Return a group's fields with their corrections, roles and errors, and the axis and the signal first."""
    arrays = _corrected_fields(group)
    signal = arrays.get(group.signal)
    if signal and signal.is_table:
        # Its columns are one quantity, which runs along the axis or else along nothing but its own rows.
        arrays[group.signal] = replace(signal, dimension=arrays.get(group.axis, signal).path)
    if signal is None or not signal.is_column:
        return list(arrays.values())

    axis = arrays.get(group.axis)
    signal = replace(signal, role="y")
    others = [array for name, array in arrays.items() if name not in (group.axis, group.signal)]
    if axis is None:
        return [signal, *others]
    if axis.size == signal.size:
        return [replace(axis, role="x"), signal, *others]
    if axis.size != signal.size + 1:
        raise InputError(
            f"{group.place}: the axis {axis.name!r} has {axis.size} values, which are neither the points nor the "
            f"edges of the {signal.size} in {group.signal!r}."
        )
    return [_from_edges(axis, "x"), signal, *others, _from_edges(axis, "low"), _from_edges(axis, "high")]


def _corrected_fields(group: DataGroup) -> dict[str, NamedArray]:
    """Return the fields that are no corrections, each with its own applied and with the name of its errors."""
    found = (group.correction(name, kind) for name in group.fields for kind in _CORRECTIONS)
    corrections = {field.name for field in found if field}
    measured_by_errors = {group.errors_of(name): name for name in group.fields}
    arrays = {}
    for name, field in group.fields.items():
        if name not in corrections:
            load = partial(_corrected, group, name, measured_by_errors.get(name))
            arrays[name] = replace(field, load=load, dimension="", errors=group.errors_of(name))
    return arrays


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
    is_before = indices < (first or 0)
    return is_before if last is None else is_before | (indices > last)


def _from_edges(edges: NamedArray, role: str) -> NamedArray:
    """Return the centres of a histogram's bins under the name of its axis, or their low or their high edges."""

    def load() -> NDArray[Any]:
        values = edges.load().reshape(-1)
        if role == "x":
            centres: NDArray[Any] = (values[:-1] + values[1:]) / 2
            return centres
        return values[:-1] if role == "low" else values[1:]

    path = edges.path if role == "x" else f"{edges.path}_{role}"
    return replace(edges, path=path, shape=(edges.size - 1,), load=load, role=role, errors="")


def _integer(attribute: Any) -> int | None:
    """Return an attribute that is one whole number, which may be written as text."""
    entries = np.ravel(attribute).tolist()
    if len(entries) != 1:
        return None
    word = text_of(entries[0]) or str(entries[0])
    return int(word) if word.isdecimal() else None
