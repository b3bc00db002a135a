"""This module refuses a sum whose parts would give one parameter two units.

A parameter is a plain number, in the units of its part's data.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from keenfit.containers.quantities import conversion_between, full_name_of_unit, radians_in
from keenfit.costs.modelled import AnyTerm, ModelTerm
from keenfit.costs.term import Term
from keenfit.costs.units.scales import Scales
from keenfit.data.arrays import Column
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, listed
from keenfit.models.model import variable

_DIGITS = 12  # logarithms of ratios of units are rounded, so that two spellings of one unit give exactly 0
_NO_CHANGE = 1e-9  # in a logarithm, above the rounding of a small linear system


def refuse_mixed_units(parts: Sequence[Term]) -> None:
    """Raise an error if parts share a parameter whose value depends on units in which their data differs."""
    with_units = {number: part for number, part in enumerate(parts) if isinstance(part, ModelTerm) and _has_units(part)}
    first_part_with: dict[str, int] = {}
    for number, part in with_units.items():
        shared_with: dict[int, list[str]] = {}
        for name in part.model.names:
            first = first_part_with.setdefault(name, number)
            if first != number:
                shared_with.setdefault(first, []).append(name)
        for first, shared in shared_with.items():
            _refuse_pair(first, with_units[first], number, part, shared)


def _columns(part: AnyTerm) -> list[Column]:
    """Return the columns of a part's variables, followed by that of y if it has one."""
    y_axis = part.predictor.y_axis
    return [*part.predictor.axes, *([] if y_axis is None else [y_axis])]


def _has_units(part: AnyTerm) -> bool:
    return any(column.unit is not None for column in _columns(part))


def _refuse_pair(first_number: int, first: AnyTerm, number: int, part: AnyTerm, shared: list[str]) -> None:
    """Raise an error if converting a part to the units of the first would change a parameter that the two share."""
    first_columns = _columns(first)
    changes = []
    differences = []
    for place, column in enumerate(_columns(part)):
        is_y = place == len(part.predictor.axes)
        in_same_role = first_columns[-1:] if is_y else first_columns[place : place + 1]
        other, change = _counterpart(column, [*in_same_role, *first_columns])
        changes.append(change)
        if change:
            differences.append(
                f"{other.name} is in {full_name_of_unit(other.unit)} in part {first_number}, but {column.name} is in"
                f" {full_name_of_unit(column.unit)} in part {number}"
            )
    if not differences:
        return
    changed = [name for name in _rescaled(part, changes) if name in shared]
    if changed:
        raise InputError(
            f"{'; '.join(differences)}. They share {listed(changed)}, which can have one unit only. Convert the data of"
            " one part to the units of the other."
        )


def _counterpart(column: Column, candidates: Sequence[Column]) -> tuple[Column, float]:
    """Return the first candidate that measures the same kind of thing, and the logarithm of the ratio of their units.

    A column without such a candidate is its own counterpart.
    """
    for candidate in candidates:
        change = _log_ratio(column.unit, candidate.unit)
        if change is not None:
            return candidate, change
    return column, 0.0


def _log_ratio(unit: Any, other: Any) -> float | None:
    """Return the logarithm of the ratio of two units, or None if one cannot be converted to the other.

    Another origin, as of °C and K, counts as some other scale.
    """
    conversion = None if unit is None or other is None else conversion_between(unit, other)
    if conversion is None:
        return None
    zero, step = conversion
    return 1.0 if zero else round(math.log(step), _DIGITS)


def _rescaled(part: AnyTerm, changes: Sequence[float]) -> list[str]:
    """Return the parameters that may have to change when the logarithms of the columns change by so much.

    That is all of them if the model hides its structure, or if no rescaling of them makes up for the change.
    """
    names = part.model.names
    if part.model.functions:
        return list(names)
    equations = np.array(_equations(part, changes))
    coefficients = equations[:, :-1]
    right_side = -equations[:, -1]
    solution = np.linalg.lstsq(coefficients, right_side)[0]
    if not np.allclose(coefficients @ solution, right_side, rtol=0, atol=_NO_CHANGE):
        return list(names)
    return [name for name, change in zip(names, solution, strict=True) if abs(change) > _NO_CHANGE]


def _equations(part: AnyTerm, changes: Sequence[float]) -> list[Array]:
    """Return the linear equations that the changes in the parameters' logarithms must meet.

    Each has a coefficient for every parameter and then a constant, and says that their sum is 0.
    """
    model = part.model
    axes = part.predictor.axes
    basis = np.eye(len(model.names) + 1)
    constant = basis[-1]
    angles = [variable(place) for place, axis in enumerate(axes) if radians_in(axis.unit)]
    scales = Scales(model, [change * constant for change in changes[: len(axes)]], angles)
    always_met = 0 * constant  # so that the list is never empty
    equations = [always_met, *scales.of_sums, *scales.of_arguments]
    if part.predictor.y_axis is not None:
        change_of_y = changes[-1] * constant
        equations.append(scales.of(model.root) - change_of_y)
        for name in part.noise.in_units_of_y:
            equations.append(basis[model.names.index(name)] - change_of_y)
    elif part.prediction.extended:
        # The number of events stays the same, so a density changes against the volume.
        is_density = part.prediction.kind == "density"
        change_of_volume = sum(changes[place] for place in part.prediction.lowering.fitted) if is_density else 0.0
        equations.append(scales.of(model.root) + change_of_volume * constant)
    return equations
