"""A model gets plain numbers, so it must not combine columns that hold one kind of quantity in different units."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from keenfit.containers.column import Column
from keenfit.containers.quantities import conversion_between, is_plain_number, name_of_unit, radians_in
from keenfit.costs.units.factors import ROUNDING, summands_of, whole_sums
from keenfit.costs.units.scales import AbsorbingScales
from keenfit.engine.ir.graph import ONE, Array, Node, walk
from keenfit.errors import InputError
from keenfit.models.model import Model, variable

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
        conversion = conversion_between(second.unit, first.unit)
        if conversion is None:
            continue
        differs_in_size = not math.isclose(conversion.step, 1, rel_tol=ROUNDING)
        if differs_in_size and _needs_one_unit(model, axes, y, (first, second), math.log(conversion.step)):
            raise _mixed(first, second)
        if conversion.zero and _are_subtracted(model, axes, first, second):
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
    columns = [*axes] if y is None else [*axes, y]
    # The coefficients are those of the parameters, of the columns, the spare ones, and _TOGETHER and _APART.
    of_columns = range(len(model.names), len(model.names) + len(columns))
    spare = range(of_columns.stop, of_columns.stop + len(walk([model.root])))
    changes = _changes_of(columns, pair, of_columns, spare.stop + 2)
    angles = [variable(k) for k, axis in enumerate(axes) if radians_in(axis.unit)]
    scales = AbsorbingScales(model, list(changes[: len(axes)]), angles, spare, log_ratio)
    # Two names may stand for different kinds of thing, so only a sum shows that they should be the same.
    if any(isinstance(column.unit, str) for column in pair):
        return _holds_only_together(scales.of_sums)
    of_y = [] if y is None else [scales.of(model.root) - changes[-1]]
    return _holds_only_together([*scales.of_sums, *scales.of_arguments, *of_y])


def _changes_of(columns: Sequence[Column], pair: tuple[Column, Column], places: range, size: int) -> Array:
    """Return the scale of each column when the units of the pair change. ``places`` are their own coefficients."""
    first, second = pair
    changes = np.zeros((len(columns), size))
    for change, place, column in zip(changes, places, columns, strict=True):
        if _has_unit_of(column, first):
            change[_TOGETHER] = 1
        elif _has_unit_of(column, second):
            change[[_TOGETHER, _APART]] = 1
        elif not is_plain_number(column.unit):
            change[place] = 1  # its unit may be made of these two
    return changes


def _holds_only_together(equations: Sequence[Array]) -> bool:
    """Return whether some equation can be met when both units change alike, but not when one does.

    One that cannot be met either way, as that of exp(-p), has a constant in the units of the data, and is left out.
    """
    # This is Gaussian elimination: each solved equation removes one coefficient from all the later ones.
    solved: list[tuple[int, Array]] = []
    for equation in equations:
        rest = equation
        for place, known in solved:
            if rest[place]:
                rest = rest - rest[place] * known
        largest = int(np.argmax(abs(rest[:_TOGETHER])))
        if abs(rest[largest]) > ROUNDING:
            solved.append((largest, rest / rest[largest]))
        elif abs(rest[_TOGETHER]) < ROUNDING < abs(rest[_APART]):
            return True
    return False


def _are_subtracted(model: Model, axes: Sequence[Column], first: Column, second: Column) -> bool:
    """Return whether values on scales with different origins, as °C and K, are subtracted with no number beside them.

    Their sum is no such case, since one of them must then be a difference.
    """
    ones = _variables_in_unit_of(first, axes)
    others = _variables_in_unit_of(second, axes)
    for whole in whole_sums(model.root):
        summands = summands_of(whole, model.constants)
        if any(summand.rest is ONE for summand in summands):
            continue
        for one, other in itertools.permutations(summands, 2):
            if one.rest in ones and other.rest in others and one.number == -other.number:
                return True
    return False


def _variables_in_unit_of(example: Column, axes: Sequence[Column]) -> set[Node]:
    return {variable(k) for k, axis in enumerate(axes) if _has_unit_of(axis, example)}
