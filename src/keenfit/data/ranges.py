"""A fit range is one interval, several for sidebands, or the categories of a discrete variable."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from keenfit.containers.refusals import plain_numbers
from keenfit.data.arrays import TYPICAL_VALUES, Column, number_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, suggest
from keenfit.models.normalisation.categories import MOST_CATEGORIES
from keenfit.models.normalisation.quadrature import Intervals, is_discrete

_SLACK = 1e-6  # an edge from linspace may miss a round number by this share of its bin's width
_CATEGORIES_SHOWN = 6  # a message abridges a longer list


def intervals_of(name: str, value: Any, like: Column | None = None) -> Intervals:
    """Return (low, high), or a list of such pairs, as sorted intervals in the unit of ``like``."""
    if type(value) is tuple and len(value) == 2 and {*map(type, value)} <= {int, float} and value[0] < value[1]:
        return ((float(value[0]), float(value[1])),)  # the usual case, in few steps
    intervals = sorted(_pairs_in(name, value, like))
    for low, high in intervals:
        if not low < high:
            raise InputError(f"{name} runs from {low:g} to {high:g}; its low end must be below its high end.")
    for (_, high), (low, _) in itertools.pairwise(intervals):
        if low < high:
            raise InputError(f"The intervals of {name} overlap between {low:g} and {high:g}.")
    return tuple(intervals)


def _pairs_in(name: str, value: Any, like: Column | None) -> list[tuple[float, float]]:
    """Return one pair of ends, or a list of them, as pairs of floats. An end that is None is infinite."""

    def end(item: Any, if_open: float) -> float:
        if item is None:
            return if_open
        if type(item) not in (int, float) and not isinstance(item, str):
            item = plain_numbers(name, item, like)[()]
        return number_of(name, item)

    try:
        has_several = isinstance(value[0], list | tuple) or getattr(value[0], "ndim", 0) > 0
        pairs = value if has_several else [value]
        return [(end(low, -math.inf), end(high, math.inf)) for low, high in pairs]
    except InputError:
        raise
    except (TypeError, ValueError, LookupError):
        raise InputError(f"{name} must be (low, high) or a list of such pairs, not {value!r}.") from None


def categories_of(name: str, values: Any) -> Intervals:
    """Return the values of a discrete variable as sorted intervals without width."""
    if isinstance(values, range):
        values = values[: MOST_CATEGORIES + 1]  # that is enough to refuse a huge one
    if isinstance(values, range | set | frozenset):
        values = list(values)
    numbers = plain_numbers(f"The list of categories of {name}", values)
    is_list = numbers.ndim == 1 and 0 < len(numbers) <= MOST_CATEGORIES
    if not is_list or not np.isfinite(numbers).all() or len(np.unique(numbers)) < len(numbers):
        raise InputError(
            f"The categories of {name} must be a list of up to {MOST_CATEGORIES:,} different numbers, such as [-1, 1]."
        )
    return tuple((value, value) for value in np.sort(numbers).tolist())


def cells_around(categories: Intervals) -> tuple[Array, Array]:
    """Return the low and high edges of a bin around each category."""
    values = np.array(categories)[:, 0]
    halves = np.diff(values) / 2 if len(values) > 1 else np.array([0.5])
    edges = np.concatenate([[values[0] - halves[0]], (values[1:] + values[:-1]) / 2, [values[-1] + halves[-1]]])
    return edges[:-1], edges[1:]


def places_across(intervals: Intervals) -> Array:
    """Return typical values for a sample that has no events to show any. An open end lies 1 from the other."""
    low = intervals[0][0]
    high = intervals[-1][1]
    if math.isinf(low):
        low = min(intervals[0][1], 0.0) - 1 if math.isinf(high) else high - 1
    if math.isinf(high):
        high = max(intervals[-1][0], low) + 1
    return np.linspace(low, high, TYPICAL_VALUES)


def inside(values: Array, intervals: Intervals) -> Array:
    """Return which values lie in one of the intervals, with both ends included."""
    if is_discrete(intervals):
        return np.isin(values, np.array(intervals)[:, 0])
    return np.asarray(np.logical_or.reduce([(values >= low) & (values <= high) for low, high in intervals]))


def bins_inside(edges: Array, intervals: Intervals | Array) -> Array:
    """Return which bins lie wholly inside one of the intervals."""
    slack = _SLACK * np.diff(edges)
    within = [(edges[:-1] + slack >= low) & (edges[1:] - slack <= high) for low, high in intervals]
    return np.asarray(np.logical_or.reduce(within))


def describe(intervals: Intervals) -> str:
    """Return the intervals as messages show them: [0, 1] and [2, 3], or {-1, 1} for categories."""
    if not is_discrete(intervals):
        return " and ".join(f"[{low:g}, {high:g}]" for low, high in intervals)
    words = [f"{value:g}" for value, _ in intervals]
    if len(words) > _CATEGORIES_SHOWN:
        words = [*words[:2], "...", words[-1]]
    return "{" + ", ".join(words) + "}"


def ranges_of(
    variables: Sequence[str],
    axes: Sequence[Column | None],
    ranges: Any,
    given: Sequence[str],
    columns: Sequence[str],
    categories: Any = None,
) -> tuple[Intervals, ...]:
    """Return the intervals of each variable of an unbinned fit. A variable that is given has none.

    ``ranges``, ``given`` and ``categories`` are the user's arguments, and ``columns`` are the names in the data.
    """
    categories = _categories_by_name(categories, variables)
    _refuse_unknown("given", given, variables, columns)
    _refuse_unknown("categories", categories, variables, columns)
    for name in categories:
        if name in given or (isinstance(ranges, Mapping) and name in ranges):
            raise InputError(f"{name} is in categories, so it can have no range and cannot be given. Leave out one.")
    not_given = [name for name in variables if name not in given]
    if not not_given:
        raise InputError("Every variable is given, so nothing is left to fit.")
    continuous = [name for name in not_given if name not in categories]
    ranges = _ranges_by_name(ranges, continuous)
    _require_one_range_each(ranges, continuous, columns)
    found: list[Intervals] = []
    for name, axis in zip(variables, axes, strict=True):
        if name in given:
            found.append(())
        elif name in categories:
            found.append(categories_of(name, categories[name]))
        else:
            found.append(intervals_of("range", ranges[name], axis))
    return tuple(found)


def _categories_by_name(categories: Any, variables: Sequence[str]) -> Mapping[str, Any]:
    """Return the argument ``categories`` as a mapping. A plain list belongs to the only variable."""
    if categories is None:
        return {}
    if isinstance(categories, Mapping):
        return categories
    if len(variables) > 1:
        raise InputError("categories maps the name of each discrete variable to its values, such as {'q': [-1, 1]}.")
    return {variables[0]: categories}


def _refuse_unknown(argument: str, names: Iterable[str], variables: Sequence[str], columns: Sequence[str]) -> None:
    for name in names:
        if name not in variables:
            cause = "The model does not use it." if name in columns else suggest(name, columns or variables)
            raise InputError(f"{argument} names {name!r}. {cause}")


def _ranges_by_name(ranges: Any, continuous: Sequence[str]) -> Mapping[str, Any]:
    """Return the argument ``range`` as a mapping. A plain range belongs to x, or else to the first variable."""
    if ranges is None:
        if len(continuous) == 1:
            raise InputError(
                f"range is missing. Say where {continuous[0]} was cut: range=(low, high), with None for an open end."
            )
        return {}
    if isinstance(ranges, Mapping):
        return ranges
    if not continuous:
        raise InputError("Every variable is a category, so there is none for range. Leave it out.")
    name = "x" if "x" in continuous else continuous[0]
    return {name: ranges}


def _require_one_range_each(ranges: Mapping[str, Any], continuous: Sequence[str], columns: Sequence[str]) -> None:
    """Refuse a range of anything but a continuous variable, and such a variable without a range."""
    for name in ranges:
        if name not in continuous:
            cause = "The model is not fitted in it." if name in columns else suggest(name, continuous)
            raise InputError(f"range names {name!r}. {cause}")
    for name in reversed(continuous):
        if name not in ranges:
            raise InputError(
                f"{name} is a column of the data, and the model uses it. If it is fitted, give range a mapping with an "
                f"entry for each variable; if it is discrete, pass categories={{{name!r}: [its values]}}; if it is "
                f"known for each event, pass given=[{name!r}]; if it is meant as a parameter, rename it."
            )
