"""Columns of one model that measure the same kind of thing in different units. The model gets their plain numbers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from keenfit.containers.units import is_plain_number, name_of_unit, zero_and_step
from keenfit.costs.units.angles import radians_in
from keenfit.costs.units.factors import linear_terms, whole_sums
from keenfit.costs.units.scales import AbsorbingScales
from keenfit.data.arrays import Column
from keenfit.engine.ir.graph import ONE, Array, walk
from keenfit.errors import InputError
from keenfit.models.model import Model, variable

_ROUNDING = 1e-9
# The last two coefficients of a scale: its change when both units change alike, and when only the second does.
_TOGETHER = -2
_APART = -1


def refuse_mixed_variables(model: Model, axes: Sequence[Column], y: Column | None) -> None:
    """Refuse a model that combines columns in different units as they are, with nothing to make up for it."""
    columns = [*axes] if y is None else [*axes, y]
    examples: dict[str, Column] = {}
    for column in columns:
        if column.unit is not None:
            examples.setdefault(name_of_unit(column.unit), column)
    for first, second in itertools.combinations(examples.values(), 2):
        conversion = zero_and_step(second.unit, first.unit)
        if conversion is None:
            continue
        zero, step = conversion
        differs_in_size = not math.isclose(step, 1, rel_tol=_ROUNDING)
        if differs_in_size and _needs_one_unit(model, axes, y, (first, second), math.log(step)):
            raise _mixed(first, second)
        if zero and _are_subtracted(model, axes, first, second):
            raise _mixed(first, second)


def _mixed(first: Column, second: Column) -> InputError:
    ours, theirs = (name_of_unit(column.unit) or "pure numbers" for column in (first, second))
    return InputError(
        f"{first.name} is in {ours} and {second.name} is in {theirs}, but the model combines their plain numbers, and"
        " no parameter can make up for that. Convert one to the unit of the other, or write the conversion into the"
        " model."
    )


def _has_unit_of(column: Column, other: Column) -> bool:
    return column.unit is not None and name_of_unit(column.unit) == name_of_unit(other.unit)


def _needs_one_unit(
    model: Model, axes: Sequence[Column], y: Column | None, pair: tuple[Column, Column], log_ratio: float
) -> bool:
    """Return whether the model keeps its form when both units of the pair change alike, but not when one does."""
    first, second = pair
    columns = [*axes] if y is None else [*axes, y]
    own = range(len(model.names), len(model.names) + len(columns))
    spare = range(own.stop, own.stop + len(walk([model.root])))
    changes = np.zeros((len(columns), spare.stop + 2))
    for change, place, column in zip(changes, own, columns, strict=True):
        if _has_unit_of(column, first):
            change[_TOGETHER] = 1
        elif _has_unit_of(column, second):
            change[[_TOGETHER, _APART]] = 1
        elif not is_plain_number(column.unit):
            change[place] = 1  # its unit may be made of these two
    angles = [variable(k) for k, axis in enumerate(axes) if radians_in(axis.unit)]
    scales = AbsorbingScales(model, list(changes[: len(axes)]), angles, spare, log_ratio)
    # Two names may stand for different kinds of thing, so only a sum shows that they should be the same.
    if isinstance(first.unit, str) or isinstance(second.unit, str):
        return _holds_only_together(scales.of_sums)
    of_y = [] if y is None else [scales.of(model.root) - changes[-1]]
    return _holds_only_together([*scales.of_sums, *scales.of_arguments, *of_y])


def _holds_only_together(equations: Sequence[Array]) -> bool:
    """Return whether some equation can be met when both units change alike, but not when one does.

    One that cannot be met either way, as that of exp(-p), has a constant in the units of the data, and is left out.
    """
    solved: list[tuple[int, Array]] = []
    for equation in equations:
        rest = equation
        for place, known in solved:
            if rest[place]:
                rest = rest - rest[place] * known
        largest = int(np.argmax(abs(rest[:_TOGETHER])))
        if abs(rest[largest]) > _ROUNDING:
            solved.append((largest, rest / rest[largest]))
        elif abs(rest[_TOGETHER]) < _ROUNDING < abs(rest[_APART]):
            return True
    return False


def _are_subtracted(model: Model, axes: Sequence[Column], first: Column, second: Column) -> bool:
    """Return whether values on scales with different origins, as °C and K, are subtracted with no number beside them.

    Their sum is no such case, since one of them must then be a difference.
    """
    ones, others = (
        {variable(k) for k, axis in enumerate(axes) if _has_unit_of(axis, example)} for example in (first, second)
    )
    for whole in whole_sums(model.root):
        terms = linear_terms(whole, model.constants)
        if any(rest is ONE for _, rest in terms):
            continue
        for (number, rest), (other_number, other) in itertools.product(terms, terms):
            if rest in ones and other in others and number == -other_number:
                return True
    return False
