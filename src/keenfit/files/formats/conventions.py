"""The attributes by which netCDF and the CF conventions mark missing values and pack numbers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keenfit.errors import InputError

# What the netCDF library leaves where nothing was written. Its guide says to assume none for single bytes.
DEFAULT_FILLS: dict[str, float] = {
    "int16": -32767,
    "uint16": 65535,
    "int32": -2147483647,
    "uint32": 4294967295,
    "int64": -9223372036854775806,
    "uint64": 18446744073709551614,
    "float32": 9.969209968386869e36,
    "float64": 9.969209968386869e36,
}
_MARKS = ("_FillValue", "missing_value", "FillValue", "MissingValue", "FILLVAL")
# Other communities' names for a factor. They differ in whether their offset is added before it or after.
_FOREIGN_FACTORS = ("ScaleFactor", "SCALE_FACTOR", "scaling_factor")
NAMES = (
    *_MARKS,
    *_FOREIGN_FACTORS,
    *("scale_factor", "add_offset", "_Unsigned", "valid_range", "valid_min", "valid_max"),
    *("units", "unit", "bounds", "climatology", "standard_name", "ancillary_variables"),
    *("coordinates", "standard_error_multiplier"),
)
"""The attributes that are read."""


def text_of(attribute: Any) -> str:
    """Return an attribute's text, which may be bytes or the one entry of an array; or nothing if it is no text."""
    if isinstance(attribute, np.ndarray) and attribute.size == 1:
        attribute = attribute.item()
    if isinstance(attribute, bytes):
        attribute = attribute.decode(errors="replace")
    return attribute.strip() if isinstance(attribute, str) else ""


def unit_of(attributes: Mapping[str, Any]) -> str:
    """Return a variable's unit. That of a time, such as "days since 1970-01-01", says what its numbers count."""
    return text_of(attributes.get("units", attributes.get("unit")))


def decoded(stored: NDArray[Any], attributes: Mapping[str, Any], is_netcdf: bool, place: str) -> NDArray[Any]:
    """Return the values that stored numbers stand for, masked where they are missing or not valid."""
    if stored.dtype.kind not in "iuf":
        return stored
    numbers = _Attributes(attributes, place)
    for name in _FOREIGN_FACTORS:
        if name in attributes and np.any(numbers.get(name) != 1):
            raise InputError(f"{place} is scaled by its attribute {name}, which is not netCDF's. Unpack it with h5py.")

    missing = np.zeros(stored.shape, bool)
    if is_netcdf and "_FillValue" not in attributes and stored.dtype.name in DEFAULT_FILLS:
        missing |= stored == stored.dtype.type(DEFAULT_FILLS[stored.dtype.name])
    if stored.dtype.kind == "i" and text_of(attributes.get("_Unsigned")).lower() == "true":
        stored = stored.view(stored.dtype.str.replace("i", "u"))
    scale = numbers.single("scale_factor", 1)
    offset = numbers.single("add_offset", 0)
    values = stored.astype(np.float64) * scale + offset
    is_packed = stored.dtype.kind != "f" and (scale, offset) != (1, 0)

    for name in _MARKS:
        marks = numbers.get(name)
        missing |= np.isin(stored, _as_stored(marks, stored.dtype))
        if is_packed and marks.dtype.kind == "f":  # it may have been given unpacked
            missing |= (abs(values[..., None] - marks) < abs(scale) / 2).any(axis=-1)
    for name, is_beyond, index in (
        ("valid_min", np.less, 0),
        ("valid_max", np.greater, 0),
        ("valid_range", np.less, 0),
        ("valid_range", np.greater, -1),
    ):
        limits = numbers.get(name)
        if not limits.size:
            continue
        # A limit is in the stored numbers. Many archives give it unpacked, which then shows in its type.
        if is_packed and limits.dtype.kind == "f":
            missing |= is_beyond(values, limits[index]) & (abs(values - limits[index]) > abs(scale) / 2)
        else:
            missing |= is_beyond(stored, _as_stored(limits, stored.dtype)[index])
    return np.ma.MaskedArray(values, missing)


class _Attributes:
    """A variable's attributes as numbers, which some programs write as text."""

    def __init__(self, attributes: Mapping[str, Any], place: str) -> None:
        self._attributes = attributes
        self._place = place

    def get(self, name: str) -> NDArray[Any]:
        """Return the numbers of an attribute, and none if it is absent."""
        numbers = np.ravel(self._attributes.get(name, []))
        if numbers.dtype.kind in "iuf":
            return numbers
        words = " ".join(map(text_of, numbers.tolist())).replace(",", " ").split()
        try:
            return np.array([int(word) if word.lstrip("+-").isdecimal() else float(word) for word in words])
        except ValueError:
            raise InputError(f"{self._place} has the attribute {name} = {words[0]!r}, which is no number.") from None

    def single(self, name: str, default: float) -> float:
        """Return an attribute that must be one finite number."""
        numbers = self.get(name)
        if numbers.size > 1 or not np.isfinite(numbers).all():
            raise InputError(f"{self._place} has the attribute {name} = {numbers}, which is not one finite number.")
        return float(numbers[0]) if numbers.size else default


def _as_stored(numbers: NDArray[Any], stored: np.dtype[Any]) -> NDArray[Any]:
    """Return an attribute's numbers as the variable would hold them, so that they compare equal."""
    if stored.kind == "f":
        with np.errstate(over="ignore"):
            return numbers.astype(stored)
    is_signed_twin = stored.kind == "u" and numbers.dtype.kind == "i" and numbers.itemsize == stored.itemsize
    return numbers.astype(stored) if is_signed_twin else numbers


def helpers_among(variables: Mapping[str, Mapping[str, Any]]) -> set[str]:
    """Return the names of the variables that only hold the bounds of another's cells."""
    return {text_of(attributes.get(key)) for attributes in variables.values() for key in ("bounds", "climatology")}


def coordinates_among(variables: Mapping[str, Mapping[str, Any]]) -> set[str]:
    """Return the names of the variables that another declares to be its auxiliary coordinates."""
    return {name for attributes in variables.values() for name in text_of(attributes.get("coordinates")).split()}


def to_standard_error(attributes: Mapping[str, Any], place: str) -> float:
    """Return the factor that makes standard errors of a variable that holds a multiple of them."""
    multiplier = _Attributes(attributes, place).single("standard_error_multiplier", 1)
    if multiplier <= 0:
        raise InputError(f"{place} has the attribute standard_error_multiplier = {multiplier:g}. It must be positive.")
    return 1 / multiplier


def errors_among(attributes: Mapping[str, Any], variables: Mapping[str, Mapping[str, Any]]) -> str:
    """Return the name of the variable that CF declares to be the standard error of this one, if there is one."""
    for name in text_of(attributes.get("ancillary_variables")).split():
        if text_of(variables.get(name, {}).get("standard_name")).endswith(" standard_error"):
            return name
    return ""
