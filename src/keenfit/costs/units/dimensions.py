"""Parts of a sum whose data is in different units. Parameters are plain numbers in the units of their part's data."""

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
from keenfit.errors import InputError, listed
from keenfit.models.model import variable


def refuse_mixed_units(parts: Sequence[Term]) -> None:
    """A shared parameter must have one unit. One that the differing units do not touch may be shared."""
    modelled = [(k, part) for k, part in enumerate(parts) if isinstance(part, ModelTerm)]
    owners: dict[str, int] = {}
    with_units = {k: part for k, part in modelled if any(column.unit is not None for column in _columns(part))}
    for k, part in with_units.items():
        for owner in dict.fromkeys(owners.setdefault(name, k) for name in part.model.names):
            if owner != k:
                _compare(
                    owner, with_units[owner], k, part, [name for name in part.model.names if owners.get(name) == owner]
                )


def _columns(part: AnyTerm) -> list[Column]:
    return [*part.predictor.axes, *([] if part.predictor.y_axis is None else [part.predictor.y_axis])]


def _compare(first_number: int, first: AnyTerm, number: int, part: AnyTerm, shared: list[str]) -> None:
    theirs, changes, differing = _columns(first), [], []
    for k, column in enumerate(_columns(part)):
        # Its counterpart is the column in the same role, or else any that measures the same kind of thing.
        same_role = theirs[-1:] if k == len(part.predictor.axes) else theirs[k : k + 1]
        pairs = ((other, _log_ratio(column.unit, other.unit)) for other in (*same_role, *theirs))
        other, change = next(((other, ratio) for other, ratio in pairs if ratio is not None), (column, 0.0))
        changes.append(change)
        if change:
            differing.append(
                f"{other.name} is in {full_name_of_unit(other.unit)} in part {first_number}, but {column.name} is in"
                f" {full_name_of_unit(column.unit)} in part {number}"
            )
    if differing and (touched := [name for name in _rescaled(part, changes) if name in shared]):
        raise InputError(
            f"{'; '.join(differing)}. They share {listed(touched)}, which can have one unit only. Convert the data of"
            " one part to the units of the other."
        )


def _log_ratio(unit: Any, other: Any) -> float | None:
    """Return the logarithm of the ratio of two units, or None if one cannot be converted to the other.

    Another origin, as of °C and K, counts as some other scale.
    """
    conversion = None if unit is None or other is None else conversion_between(unit, other)
    if conversion is None:
        return None
    zero, step = conversion
    return 1.0 if zero else round(math.log(step), 12)


def _rescaled(part: AnyTerm, changes: Sequence[float]) -> list[str]:
    """Return the parameters that are not known to stay as they are when the columns' logarithms change by so much."""
    model = part.model
    if model.functions:
        return list(model.names)
    basis = np.eye(len(model.names) + 1)
    angles = [variable(k) for k, axis in enumerate(part.predictor.axes) if radians_in(axis.unit)]
    scales = Scales(model, [change * basis[-1] for change in changes[: len(part.predictor.axes)]], angles)
    equations = [0 * basis[-1], *scales.of_sums, *scales.of_arguments]
    if part.predictor.y_axis is not None:
        equations.append(scales.of(model.root) - changes[-1] * basis[-1])
        for name in part.noise.in_units_of_y:
            equations.append(basis[part.model.names.index(name)] - changes[-1] * basis[-1])
    elif part.prediction.extended:
        per_unit = sum(changes[k] for k in part.prediction.lowering.fitted) * (part.prediction.kind == "density")
        equations.append(scales.of(model.root) + per_unit * basis[-1])
    matrix, right = np.array(equations)[:, :-1], -np.array(equations)[:, -1]
    solution = np.linalg.lstsq(matrix, right)[0]
    if not np.allclose(matrix @ solution, right, 0, 1e-9):
        return list(part.model.names)
    return [name for name, change in zip(part.model.names, solution, strict=True) if abs(change) > 1e-9]
