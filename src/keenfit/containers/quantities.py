"""These functions name, compare and convert single units, and hide how pint and astropy differ.

A unit is held as 1 of it, a quantity of pint or astropy. Where a container gives only a name, as xarray's attributes
do, the unit is that text. A name can be compared with another unit, but not converted.
"""

from __future__ import annotations

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from keenfit.containers.unit_names import DEGREES, are_one_unit
from keenfit.engine.ir.graph import Array

# pint and astropy raise these for units that do not convert.
UNCONVERTIBLE = (TypeError, ValueError, AttributeError)
SAME_SIZE = 1e-9  # the relative difference that rounding leaves between two ways to write one unit
_NAMES_OF_PERCENT = ("%", "percent")
_SOME_OTHER_SIZE = 10.0  # two names that differ may stand for any two scales, so any ratio but 1 will do


class Conversion(NamedTuple):
    """A conversion says where 0 of one unit lies in another unit, and how far a step of 1 goes there."""

    zero: float
    step: float


def is_pint(unit: Any) -> bool:
    return hasattr(unit, "magnitude")


def name_of_unit(unit: Any) -> str:
    """Return the unit's short name, such as mV, as labels and messages show it."""
    return f"{unit.units:~P}" if is_pint(unit) else full_name_of_unit(unit)


def full_name_of_unit(unit: Any) -> str:
    """Return the name from which the unit's library can make it again, such as millivolt for pint."""
    if isinstance(unit, str):
        return unit
    return f"{unit.units:D}" if is_pint(unit) else str(unit.unit)


def are_the_same(unit: Any, other: Any) -> bool:
    """Return whether two units are known to be one and the same."""
    if isinstance(other, str):
        return _is_called(unit, other)
    if isinstance(unit, str):
        return _is_called(other, unit)
    return is_pint(unit) == is_pint(other) and name_of_unit(unit) == name_of_unit(other)


def _is_called(unit: Any, name: str) -> bool:
    """Return whether this name stands for this unit."""
    if isinstance(unit, str):
        return are_one_unit(unit, name)
    ends = np.arange(2.0)
    try:
        return bool(np.allclose(converted(ends, _named(name, unit), unit), ends, rtol=0, atol=SAME_SIZE))
    except Exception:  # pint's parser raises errors of many kinds for text that is no unit
        return False


def _named(name: str, example: Any) -> Any:
    """Return the unit of this name, in the library of the example."""
    if is_pint(example):
        return type(example)(1.0, name)
    return 1.0 * sys.modules["astropy.units"].Unit(name)


def converted(values: Any, unit: Any, target: Any) -> Array:
    """Return values in another unit of the same library."""
    if is_pint(unit):
        return np.asarray(type(unit)(values, unit.units).to(target.units).magnitude)
    temperatures = sys.modules["astropy.units"].temperature()
    return np.asarray(unit.unit.to(target.unit, values, temperatures))


def conversion_between(unit: Any, other: Any) -> Conversion | None:
    """Return the conversion from one unit to another, which may be of another library; or None if there is none."""
    if isinstance(unit, str) or isinstance(other, str):
        return Conversion(0.0, 1.0 if are_the_same(unit, other) else _SOME_OTHER_SIZE)
    try:
        with np.errstate(all="ignore"):
            zero, one = _converted_across_libraries(np.arange(2.0), unit, other)
    except UNCONVERTIBLE:
        return None
    if not math.isfinite(zero):  # on a logarithmic scale 0 lies at infinity, and a step has no one size
        return Conversion(float(zero), 1.0)
    return Conversion(float(zero), float(abs(one - zero)))


def _converted_across_libraries(values: Array, unit: Any, target: Any) -> Array:
    """Return values in another unit. If either unit is pint's, pint converts them, since it reads astropy's names."""
    for example in (unit, target):
        if is_pint(example):
            quantity = type(example)(values, full_name_of_unit(unit))
            return np.asarray(quantity.to(full_name_of_unit(target)).magnitude)
    return converted(values, unit, target)


def step_ratio(unit: Any, target: Any) -> float:
    """Return the width in ``target`` of a difference of 1 in ``unit``. Neither scale's origin matters to it."""
    if not is_pint(unit):
        # A magnitude falls where a dex rises, but a width has no sign.
        return float(abs(_astropy_step(unit.unit).to(_astropy_step(target.unit))))
    step, is_logarithmic = _pint_step(unit)
    other_step, is_other_logarithmic = _pint_step(target)
    if is_logarithmic != is_other_logarithmic:
        raise ValueError("only one of them is logarithmic, as decibels are")
    return float(step.to(other_step.units).magnitude / other_step.magnitude)


def _astropy_step(unit: Any) -> Any:
    """Return the unit in which astropy measures differences: mag for AB magnitudes, and K for °C, also in °C/s."""
    units = sys.modules["astropy.units"]
    if hasattr(unit, "function_unit"):
        return unit.function_unit
    without_origin = {units.deg_C: units.K, units.imperial.deg_F: units.imperial.deg_R}
    bases = [without_origin.get(base, base) for base in unit.bases]
    return units.CompositeUnit(unit.scale, bases, unit.powers)


def _pint_step(unit: Any) -> tuple[Any, bool]:
    """Return what a step of 1 amounts to, and whether the scale is logarithmic, where that is a factor's logarithm."""
    quantity = type(unit)
    zero, one, two = (quantity(value, unit.units).to_root_units() for value in (0.0, 1.0, 2.0))
    if math.isclose(two.magnitude - one.magnitude, one.magnitude - zero.magnitude, rel_tol=SAME_SIZE):
        return one - zero, False
    return quantity(math.log(one.magnitude / zero.magnitude), ""), True


def size_as_a_number(unit: Any) -> float | None:
    """Return the pure number that a unit stands for, such as 0.01 for a percent; or None if it has a dimension."""
    if unit is None or isinstance(unit, str):
        return 0.01 if unit in _NAMES_OF_PERCENT else None
    try:
        return step_ratio(unit, _named("", unit))
    except UNCONVERTIBLE:
        return None


def is_plain_number(unit: Any) -> bool:
    """Return whether data with this unit, or with none, is nothing but its numbers."""
    return unit is None or size_as_a_number(unit) == 1


def radians_in(unit: Any) -> float | None:
    """Return how many radians a unit is, or None if it is no unit of angle."""
    if unit is None:
        return None
    if isinstance(unit, str):
        return math.radians(1) if DEGREES.fullmatch(unit) else None
    if is_pint(unit):
        base = unit.to_base_units()
        return float(base.magnitude) if full_name_of_unit(base) == "radian" else None
    return float(unit.to_value("rad")) if unit.unit.is_equivalent("rad") else None
