"""By their attributes, netCDF and the CF conventions mark missing values, pack numbers, and tie variables together."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keenfit.errors import InputError
from keenfit.files.fields import Flags, Floats
from keenfit.files.formats.named_arrays import NamedArray

Attributes = Mapping[str, Any]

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


def unit_of(attributes: Attributes) -> str:
    """Return a variable's unit. That of a time, such as "days since 1970-01-01", says what its numbers count."""
    return text_of(attributes.get("units", attributes.get("unit")))


def with_declarations(
    arrays: Mapping[str, NamedArray], attributes: Mapping[str, Attributes], source: str
) -> list[NamedArray]:
    """Return a group's variables with the errors and coordinates that they declare. Both mappings go by name.

    Variables that only hold the bounds of another's cells are left out.
    """
    bounds = {text_of(own.get(key)) for own in attributes.values() for key in ("bounds", "climatology")}
    coordinates = {name for own in attributes.values() for name in text_of(own.get("coordinates")).split()}
    return [
        replace(
            array,
            errors=_errors_among(attributes[name], attributes),
            to_standard_error=_to_standard_error(attributes[name], f"{source}: {array.path!r}"),
            is_auxiliary=name in coordinates,
        )
        for name, array in arrays.items()
        if name not in bounds
    ]


def _errors_among(attributes: Attributes, variables: Mapping[str, Attributes]) -> str:
    """Return the name of the variable that CF declares to be the standard error of this one, if there is one."""
    for name in text_of(attributes.get("ancillary_variables")).split():
        if text_of(variables.get(name, {}).get("standard_name")).endswith(" standard_error"):
            return name
    return ""


def _to_standard_error(attributes: Attributes, place: str) -> float:
    """Return the factor that makes standard errors of a variable that holds a multiple of them."""
    multiplier = _Numbers(attributes, place).single("standard_error_multiplier", 1)
    if multiplier <= 0:
        raise InputError(f"{place} has the attribute standard_error_multiplier = {multiplier:g}. It must be positive.")
    return 1 / multiplier


def decoded(stored: NDArray[Any], attributes: Attributes, is_netcdf: bool, place: str) -> NDArray[Any]:
    """Return the values that stored numbers stand for, masked where they are missing or not valid."""
    if stored.dtype.kind not in "iuf":
        return stored
    numbers = _Numbers(attributes, place)
    for name in _FOREIGN_FACTORS:
        if name in attributes and np.any(numbers.get(name) != 1):
            raise InputError(f"{place} is scaled by its attribute {name}, which is not netCDF's. Unpack it with h5py.")

    missing = np.zeros(stored.shape, bool)
    if is_netcdf and "_FillValue" not in attributes and stored.dtype.name in DEFAULT_FILLS:
        missing |= stored == stored.dtype.type(DEFAULT_FILLS[stored.dtype.name])
    variable = _unpacked(stored, attributes, numbers)
    for name in attributes.keys() & _MARKS:
        missing |= variable.equals_any(numbers.get(name))
    valid_range = numbers.get("valid_range")
    for lowest in (numbers.get("valid_min")[:1], valid_range[:1]):
        missing |= variable.is_beyond(np.less, lowest)
    for highest in (numbers.get("valid_max")[:1], valid_range[-1:]):
        missing |= variable.is_beyond(np.greater, highest)
    return np.ma.MaskedArray(variable.values, missing)


@dataclass(frozen=True)
class _Variable:
    """A variable as it is stored, and its values. `step` is the distance between those, if it is packed as integers.

    Marks and limits are meant in the stored numbers. Many archives give them unpacked, which then shows in their type.
    """

    stored: NDArray[Any]
    values: Floats
    step: float | None

    def equals_any(self, marks: NDArray[Any]) -> Flags:
        """Return which values are one of these marks."""
        found = np.isin(self.stored, self._as_stored(marks))
        if self.step is not None and marks.dtype.kind == "f":
            found |= (abs(self.values[..., None] - marks) < self.step / 2).any(axis=-1)
        return found

    def is_beyond(self, compare: np.ufunc, limit: NDArray[Any]) -> Any:
        """Return which values lie beyond a limit, which is an array of one number or of none."""
        if not limit.size:
            return False
        if self.step is not None and limit.dtype.kind == "f":
            return compare(self.values, limit[0]) & (abs(self.values - limit[0]) > self.step / 2)
        return compare(self.stored, self._as_stored(limit)[0])

    def _as_stored(self, numbers: NDArray[Any]) -> NDArray[Any]:
        """Return an attribute's numbers as the variable would hold them, so that they compare equal."""
        stored = self.stored.dtype
        if stored.kind == "f":
            with np.errstate(over="ignore"):
                return numbers.astype(stored)
        is_signed_twin = stored.kind == "u" and numbers.dtype.kind == "i" and numbers.itemsize == stored.itemsize
        return numbers.astype(stored) if is_signed_twin else numbers


def _unpacked(stored: NDArray[Any], attributes: Attributes, numbers: _Numbers) -> _Variable:
    if stored.dtype.kind == "i" and text_of(attributes.get("_Unsigned")).lower() == "true":
        stored = stored.view(stored.dtype.str.replace("i", "u"))
    scale = numbers.single("scale_factor", 1)
    offset = numbers.single("add_offset", 0)
    is_packed = stored.dtype.kind != "f" and (scale != 1 or offset != 0)
    return _Variable(stored, stored.astype(np.float64) * scale + offset, abs(scale) if is_packed else None)


class _Numbers:
    """A variable's attributes as numbers, which some programs write as text."""

    def __init__(self, attributes: Attributes, place: str) -> None:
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
        if name not in self._attributes:
            return default
        numbers = self.get(name)
        if numbers.size > 1 or not np.isfinite(numbers).all():
            raise InputError(f"{self._place} has the attribute {name} = {numbers}, which is not one finite number.")
        return float(numbers[0]) if numbers.size else default
