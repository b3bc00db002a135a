"""Fit ranges: one interval, or several for sidebands."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from keenfit.containers.refusals import plain_numbers
from keenfit.data.arrays import Column, number_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.models.normalisation.categories import MOST_CATEGORIES
from keenfit.models.normalisation.quadrature import Intervals, is_discrete


def intervals_of(name: str, value: Any, like: Column | None = None) -> Intervals:
    if type(value) is tuple and len(value) == 2 and {*map(type, value)} <= {int, float} and value[0] < value[1]:
        return ((float(value[0]), float(value[1])),)

    def end(item: Any, missing: float) -> float:
        if type(item) in (int, float) and item == item:
            return float(item)
        if item is None:
            return missing
        return number_of(name, item if isinstance(item, str) else plain_numbers(name, item, like)[()])

    try:
        pairs = value if isinstance(value[0], list | tuple) or getattr(value[0], "ndim", 0) > 0 else [value]
        intervals = sorted((end(low, -math.inf), end(high, math.inf)) for low, high in pairs)
    except InputError:
        raise
    except (TypeError, ValueError, LookupError):
        raise InputError(f"{name} must be (low, high) or a list of such pairs, not {value!r}.") from None
    for low, high in intervals:
        if not low < high:
            raise InputError(f"{name} runs from {low:g} to {high:g}; its low end must be below its high end.")
    for (_, high), (low, _) in itertools.pairwise(intervals):
        if low < high:
            raise InputError(f"The intervals of {name} overlap between {low:g} and {high:g}.")
    return tuple(intervals)


def categories_of(name: str, values: Any) -> Intervals:
    if isinstance(values, range) and len(values) > MOST_CATEGORIES:
        values = values[: MOST_CATEGORIES + 1]
    listed = plain_numbers(
        f"The list of categories of {name}", [*values] if isinstance(values, range | set | frozenset) else values
    )
    if (
        listed.ndim != 1
        or not np.isfinite(listed).all()
        or not 0 < len(np.unique(listed)) == len(listed) <= MOST_CATEGORIES
    ):
        raise InputError(
            f"The categories of {name} must be a list of up to {MOST_CATEGORIES:,} different numbers, such as [-1, 1]."
        )
    return tuple((value, value) for value in np.sort(listed).tolist())


def cells_around(categories: Intervals) -> tuple[Array, Array]:
    """The low and high edges of a bin around each."""
    values = np.array(categories)[:, 0]
    halves = np.diff(values) / 2 if len(values) > 1 else np.array([0.5])
    edges = np.concatenate([[values[0] - halves[0]], (values[1:] + values[:-1]) / 2, [values[-1] + halves[-1]]])
    return edges[:-1], edges[1:]


def places_across(intervals: Intervals) -> Array:
    """Return 17 typical values for a sample that has no events to show any. An open end lies 1 from the other."""
    low = intervals[0][0]
    high = intervals[-1][1]
    if math.isinf(low):
        low = min(intervals[0][1], 0.0) - 1 if math.isinf(high) else high - 1
    if math.isinf(high):
        high = max(intervals[-1][0], low) + 1
    return np.linspace(low, high, 17)


def inside(values: Array, intervals: Intervals) -> Array:
    if is_discrete(intervals):
        return np.isin(values, np.array(intervals)[:, 0])
    return np.asarray(np.logical_or.reduce([(values >= low) & (values <= high) for low, high in intervals]))


def bins_inside(edges: Array, intervals: Intervals | Array) -> Array:
    """Which bins lie wholly inside one of the intervals."""
    slack = 1e-6 * np.diff(edges)  # an edge from linspace may miss a round number by its last bit
    within = [(edges[:-1] + slack >= low) & (edges[1:] - slack <= high) for low, high in intervals]
    return np.asarray(np.logical_or.reduce(within))


def describe(intervals: Intervals) -> str:
    if is_discrete(intervals):
        words = [f"{value:g}" for value, _ in intervals]
        return "{" + ", ".join(words if len(words) <= 6 else [*words[:2], "...", words[-1]]) + "}"
    return " and ".join(f"[{low:g}, {high:g}]" for low, high in intervals)
