"""Conversions between units: of values, of their errors, and of their variances.

A unit is held as 1 of it, a quantity of pint or astropy. Where a container gives only a name, as xarray's attributes
do, the unit is that text. A name can be compared with another unit, but not converted.
"""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from keenfit.containers.column import Column
from keenfit.containers.unit_names import are_one_unit, suits_errors
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError

# What pint and astropy raise for units that do not convert.
_UNCONVERTIBLE = (TypeError, ValueError, AttributeError)
_SAME_SIZE = 1e-9  # the relative difference that rounding leaves between two ways to write one unit
_NAMES_OF_PERCENT = ("%", "percent")


def _is_pint(unit: Any) -> bool:
    return hasattr(unit, "magnitude")


def name_of_unit(unit: Any) -> str:
    """Return the unit's short name, as labels and messages show it."""
    if isinstance(unit, str):
        return unit
    return f"{unit.units:~P}" if _is_pint(unit) else str(unit.unit)


def _converted(values: Any, unit: Any, target: Any) -> Array:
    if _is_pint(unit):
        return np.asarray(type(unit)(values, unit.units).to(target.units).magnitude)
    temperatures = sys.modules["astropy.units"].temperature()
    return np.asarray(unit.unit.to(target.unit, values, temperatures))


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
    if math.isclose(two.magnitude - one.magnitude, one.magnitude - zero.magnitude, rel_tol=_SAME_SIZE):
        return one - zero, False
    return quantity(math.log(one.magnitude / zero.magnitude), ""), True


def _step_ratio(unit: Any, target: Any) -> float:
    """Return the width in ``target`` of a difference of 1 in ``unit``. Neither scale's origin matters to it."""
    if not _is_pint(unit):
        # A magnitude falls where a dex rises, but a width has no sign.
        return float(abs(_astropy_step(unit.unit).to(_astropy_step(target.unit))))
    step, is_logarithmic = _pint_step(unit)
    other_step, is_other_logarithmic = _pint_step(target)
    if is_logarithmic != is_other_logarithmic:
        raise ValueError("only one of them is logarithmic, as decibels are")
    return float(step.to(other_step.units).magnitude / other_step.magnitude)


def _is_called(unit: Any, name: str) -> bool:
    """Return whether this name stands for this unit."""
    if isinstance(unit, str):
        return are_one_unit(unit, name)
    try:
        named = type(unit)(1.0, name) if _is_pint(unit) else 1.0 * sys.modules["astropy.units"].Unit(name)
        return bool(np.allclose(_converted(np.arange(2.0), named, unit), np.arange(2.0), 0, _SAME_SIZE))
    except Exception:  # pint's parser raises errors of many kinds for text that is no unit
        return False


def are_the_same(unit: Any, other: Any) -> bool:
    """Return whether two units are known to be one and the same."""
    if isinstance(other, str):
        return _is_called(unit, other)
    if isinstance(unit, str):
        return _is_called(other, unit)
    return _is_pint(unit) == _is_pint(other) and name_of_unit(unit) == name_of_unit(other)


def zero_and_step(unit: Any, other: Any) -> tuple[float, float] | None:
    """Return where 0 of a unit lies in the other, and how far a step of 1 goes; or None if they cannot be converted.

    They may be of different libraries. Two names that differ may stand for any two scales, and get a step of 10.
    """
    if isinstance(unit, str) or isinstance(other, str):
        return 0.0, 1.0 if are_the_same(unit, other) else 10.0
    names = [f"{one.units:D}" if _is_pint(one) else str(one.unit) for one in (unit, other)]
    of_pint = [type(one) for one in (unit, other) if _is_pint(one)]  # it reads astropy's names too
    ends = np.arange(2.0)
    try:
        with np.errstate(all="ignore"):
            zero, one = of_pint[0](ends, names[0]).to(names[1]).magnitude if of_pint else _converted(ends, unit, other)
    except _UNCONVERTIBLE:
        return None
    # On a logarithmic scale the other's 0 lies at infinity, and a step has no one size.
    return float(zero), float(abs(one - zero)) if math.isfinite(zero) else 1.0


def is_plain_number(unit: Any) -> bool:
    """Return whether data with this unit, or with none, is nothing but its numbers."""
    return unit is None or size_as_a_number(unit) == 1


def steps_of(parts: Sequence[Column], unit: Any) -> list[Array] | None:
    """Return the ``steps`` that the parts of one argument have in this unit, or None if all have the same."""
    # Errors that came with the values have been converted with them, and no others may stand beside those.
    if unit is None or isinstance(unit, str) or any(part.uncertainty is not None for part in parts):
        return None
    names = [name_of_unit(unit if part.unit is None else part.unit) for part in parts]
    sizes = {name: _step_or_nan(part.unit, unit) for name, part in dict(zip(names, parts, strict=True)).items()}
    is_uniform = len(sizes) == 1 or np.allclose([*sizes.values()], sizes[names[0]], _SAME_SIZE, 0)
    if is_uniform and all(part.steps is None for part in parts):
        return None
    own = [np.ones(part.values.shape) if part.steps is None else part.steps for part in parts]
    return [steps * sizes[name] for steps, name in zip(own, names, strict=True)]


def _step_or_nan(unit: Any, target: Any) -> float:
    if unit is None or are_the_same(unit, target):
        return 1.0
    try:
        return _step_ratio(unit, target)
    except _UNCONVERTIBLE:
        return math.nan


def _plain_errors_beside(errors: Column, data: Column, steps: Array) -> Column:
    """Return plain errors, each of which is in the unit that its own value came in, in the one unit of the data."""
    own = steps
    for axis in range(-steps.ndim, 0):
        if errors.values.ndim < -axis or errors.values.shape[axis] != steps.shape[axis]:
            own = own.take([0], axis)  # one error stands for all the values along this axis
    if not np.allclose(own, steps, _SAME_SIZE, 0):
        raise _in_which_unit(errors, data)
    return errors._replace(values=np.asarray(errors.values * own), unit=data.unit)


def _in_which_unit(errors: Column, data: Column) -> InputError:
    return InputError(
        f"The values of {data.name} are in different units, so a plain number in {errors.name} could be in any of"
        f" them. Give {errors.name} its units too, or convert {data.name} to one unit."
    )


def _needs_conversion(data: Column, like: Column) -> bool:
    """Return whether the data must be converted to the unit of ``like``, and refuse it if that cannot be done."""
    if data.unit is None or (isinstance(data.unit, str) and like.unit is None):
        return False
    if like.unit is None:
        raise InputError(f"{data.name} has a unit but {like.name} has none. Give both a unit, or neither.")
    if are_the_same(data.unit, like.unit):
        return False
    if isinstance(data.unit, str) or isinstance(like.unit, str):
        raise InputError(
            f"{data.name} has the unit '{name_of_unit(data.unit)}' and {like.name} has '{name_of_unit(like.unit)}',"
            " but a unit that is only named in attrs cannot be converted. Give both in one unit with one name, or as"
            " quantities of pint or astropy."
        )
    if _is_pint(data.unit) != _is_pint(like.unit):
        raise InputError(
            f"{data.name} and {like.name} have units of different libraries. Use astropy or pint for both."
        )
    return True


def _unconvertible(data: Column, like: Column, cause: Exception, advice: str = "") -> InputError:
    return InputError(
        f"{data.name} cannot be converted to the unit of {like.name}: {str(cause).rstrip('.')}. {advice}".rstrip()
    )


def _width_in(data: Column, unit: Any, like: Column) -> float:
    """Return how wide a difference of 1 in ``unit`` is in the unit of ``like``, or refuse the data that has it."""
    try:
        return _step_ratio(unit, like.unit)
    except _UNCONVERTIBLE as error:
        advice = (
            f"An error is a difference of two values of {like.name}, so give it on that scale. In magnitudes it is"
            " 1.086 times the relative error of the flux, and in decibels 4.343 times that of the power."
        )
        raise _unconvertible(data, like, error, advice) from None


def in_unit_of(data: Column, like: Column, *, difference: bool = False) -> Column:
    """Return the data in the unit of ``like``. Plain numbers are taken to be in that unit already.

    With ``difference`` the values are widths, such as errors: 1 K is then 1 °C, and not −272 °C.
    """
    if difference and data.unit is None and like.steps is not None:
        return _plain_errors_beside(data, like, like.steps)
    are_named = isinstance(data.unit, str) and isinstance(like.unit, str)
    if difference and are_named and suits_errors(data.unit, like.unit):
        return data
    if not _needs_conversion(data, like):
        return data
    uncertainty = data.uncertainty
    if uncertainty is not None:
        uncertainty = uncertainty.scaled(_width_in(data, data.unit, like))
    if difference:
        values = np.asarray(data.values * _width_in(data, data.unit, like))
    else:
        try:
            values = _converted(data.values, data.unit, like.unit)
        except _UNCONVERTIBLE as error:
            raise _unconvertible(data, like, error) from None
    return data._replace(values=values, unit=like.unit, uncertainty=uncertainty, steps=None)


def in_square_unit_of(variances: Column, like: Column) -> Column:
    """Return variances or covariances in the square of the unit of ``like``."""
    if variances.unit is None:
        if like.steps is not None:
            raise _in_which_unit(variances, like)
        return variances
    if isinstance(variances.unit, str):
        root = re.sub(r"^\(?(.*?)\)?(\^2|\*\*2|²|2)$", r"\1", variances.unit)
    else:
        root = variances.unit**0.5
    if not _needs_conversion(variances._replace(unit=root), like):
        return variances
    try:
        width = _step_ratio(root, like.unit)
    except _UNCONVERTIBLE as error:
        raise _unconvertible(variances, like._replace(name=f"{like.name}²"), error) from None
    return variances._replace(values=np.asarray(variances.values * width**2), unit=None)


def size_as_a_number(unit: Any) -> float | None:
    """Return the pure number that a unit stands for, such as 0.01 for a percent; or None if it has a dimension."""
    if unit is None or isinstance(unit, str):
        return 0.01 if unit in _NAMES_OF_PERCENT else None
    try:
        return _step_ratio(unit, type(unit)(1.0, "") if _is_pint(unit) else 1.0 * sys.modules["astropy.units"].one)
    except _UNCONVERTIBLE:
        return None


def without_scale(data: Column) -> Column:
    """Return data in a unit such as percent as pure numbers. Data in any other unit stays as it is."""
    size = size_as_a_number(data.unit)
    if size is None:
        return data
    uncertainty = None if data.uncertainty is None else data.uncertainty.scaled(size)
    return data._replace(values=np.asarray(data.values * size), unit=None, uncertainty=uncertainty)
