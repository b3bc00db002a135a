"""These functions bring a column to the unit of another: its values, its errors or its variances."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from keenfit.containers.column import Column
from keenfit.containers.quantities import (
    SAME_SIZE,
    UNCONVERTIBLE,
    are_the_same,
    converted,
    is_pint,
    name_of_unit,
    size_as_a_number,
    step_ratio,
)
from keenfit.containers.unit_names import suits_errors
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError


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
        uncertainty = uncertainty.scaled(_width_in(data, like))
    values = np.asarray(data.values * _width_in(data, like)) if difference else _values_in(data, like)
    return data._replace(values=values, unit=like.unit, uncertainty=uncertainty, steps=None)


def in_square_unit_of(variances: Column, like: Column) -> Column:
    """Return variances or covariances in the square of the unit of ``like``."""
    if variances.unit is None:
        if like.steps is not None:
            raise _in_which_unit(variances, like)
        return variances
    unit_of_errors = _square_root_of(variances.unit)
    if not _needs_conversion(variances._replace(unit=unit_of_errors), like):
        return variances
    try:
        width = step_ratio(unit_of_errors, like.unit)
    except UNCONVERTIBLE as error:
        raise _unconvertible(variances, like._replace(name=f"{like.name}²"), error) from None
    return variances._replace(values=np.asarray(variances.values * width**2), unit=None)


def without_scale(data: Column) -> Column:
    """Return data in a unit such as percent as pure numbers. Data in any other unit stays as it is."""
    size = size_as_a_number(data.unit)
    if size is None:
        return data
    uncertainty = None if data.uncertainty is None else data.uncertainty.scaled(size)
    return data._replace(values=np.asarray(data.values * size), unit=None, uncertainty=uncertainty)


def steps_of(parts: Sequence[Column], unit: Any) -> list[Array] | None:
    """Return the ``steps`` that the parts of one argument have in this unit, or None if all have the same."""
    # Errors that came with the values have been converted with them, and no others may stand beside those.
    if unit is None or isinstance(unit, str) or any(part.uncertainty is not None for part in parts):
        return None
    units = [unit if part.unit is None else part.unit for part in parts]
    names = [name_of_unit(one) for one in units]
    distinct = dict(zip(names, units, strict=True))  # a conversion is slow, so each is made only once
    sizes = {name: _step_or_nan(one, unit) for name, one in distinct.items()}
    is_uniform = len(sizes) == 1 or np.allclose(list(sizes.values()), sizes[names[0]], rtol=SAME_SIZE, atol=0)
    if is_uniform and all(part.steps is None for part in parts):
        return None
    own = [np.ones(part.values.shape) if part.steps is None else part.steps for part in parts]
    return [steps * sizes[name] for steps, name in zip(own, names, strict=True)]


def _step_or_nan(unit: Any, target: Any) -> float:
    if are_the_same(unit, target):
        return 1.0
    try:
        return step_ratio(unit, target)
    except UNCONVERTIBLE:
        return math.nan


def _square_root_of(unit: Any) -> Any:
    if isinstance(unit, str):
        return re.sub(r"^\(?(.*?)\)?(\^2|\*\*2|²|2)$", r"\1", unit)
    return unit**0.5


def _plain_errors_beside(errors: Column, data: Column, steps: Array) -> Column:
    """Return plain errors, each of which is in the unit that its own value came in, in the one unit of the data."""
    own = steps
    for axis in range(-steps.ndim, 0):
        if errors.values.ndim < -axis or errors.values.shape[axis] != steps.shape[axis]:
            own = own.take([0], axis)  # one error stands for all the values along this axis
    if not np.allclose(own, steps, rtol=SAME_SIZE, atol=0):
        raise _in_which_unit(errors, data)
    return errors._replace(values=np.asarray(errors.values * own), unit=data.unit)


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
    if is_pint(data.unit) != is_pint(like.unit):
        raise InputError(
            f"{data.name} and {like.name} have units of different libraries. Use astropy or pint for both."
        )
    return True


def _values_in(data: Column, like: Column) -> Array:
    """Return the data's values in the unit of ``like``, or refuse the data."""
    try:
        return converted(data.values, data.unit, like.unit)
    except UNCONVERTIBLE as error:
        raise _unconvertible(data, like, error) from None


def _width_in(data: Column, like: Column) -> float:
    """Return how wide a difference of 1 in the data's unit is in the unit of ``like``, or refuse the data."""
    try:
        return step_ratio(data.unit, like.unit)
    except UNCONVERTIBLE as error:
        advice = (
            f"An error is a difference of two values of {like.name}, so give it on that scale. In magnitudes it is"
            " 1.086 times the relative error of the flux, and in decibels 4.343 times that of the power."
        )
        raise _unconvertible(data, like, error, advice) from None


def _unconvertible(data: Column, like: Column, cause: Exception, advice: str = "") -> InputError:
    return InputError(
        f"{data.name} cannot be converted to the unit of {like.name}: {str(cause).rstrip('.')}. {advice}".rstrip()
    )


def _in_which_unit(errors: Column, data: Column) -> InputError:
    return InputError(
        f"The values of {data.name} are in different units, so a plain number in {errors.name} could be in any of"
        f" them. Give {errors.name} its units too, or convert {data.name} to one unit."
    )
