"""The labels of readings may say where each was taken. An x that has no labels must not contradict them."""

from __future__ import annotations

from typing import Any

import numpy as np

from keenfit.containers.labels import Labels, agree, are_intervals
from keenfit.data.arrays import Column
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError

_TALLIES = ("count", "proportion")  # what pandas calls the Series that value_counts returns


def require_in_their_places(x: Column, readings: Column) -> None:
    """Refuse readings whose index holds the values or the bins of x, but in another order than x has."""
    if not readings.labels or not isinstance(x.values, np.ndarray) or x.values.ndim != 1:
        return
    labels = readings.labels[-1]
    if not hasattr(labels.index, "dtype") or len(labels.index) != len(x.values) or _has_these_labels(x, labels):
        return
    if _bins_contradict(labels.index, x.values) or _values_contradict(labels.index, x.values, readings):
        raise InputError(
            f"The index of {readings.name} has the values or the bins of {x.name} in another order, as after"
            f" value_counts() or sort_values(). Bring them to one order, with .sort_index(); to pair them by position,"
            f" pass {readings.name}.to_numpy()."
        )


def _has_these_labels(x: Column, labels: Labels) -> bool:
    return bool(x.labels) and x.labels[-1].index is not None and agree(x.labels[-1], labels)


def _values_contradict(index: Any, x: Array, readings: Column) -> bool:
    """Return whether the index is x in another order."""
    if index.dtype.name == "category":
        index = index.categories.take(index.codes)
    if index.dtype.kind not in "fiu" or index.hasnans:
        return False
    places = index.to_numpy(dtype=np.float64)
    if np.array_equal(places, x) or not np.array_equal(np.sort(places), np.sort(x)):
        return False
    return readings.label in _TALLIES or not _only_numbers_the_rows(index, places)


def _only_numbers_the_rows(index: Any, places: Array) -> bool:
    """Return whether an index, whose values are ``places``, may be no more than the numbers of a table's rows."""
    from_zero = np.arange(len(places))
    if np.array_equal(places, from_zero + 1):
        return True
    # A sorted table keeps its old row numbers, and is rightly fitted against the rank 0, 1, 2, ...
    return index.dtype.kind != "f" and index.name is None and np.array_equal(np.sort(places), from_zero)


def _bins_contradict(index: Any, x: Array) -> bool:
    """Return whether the index lists intervals, as pd.cut makes them, whose order is not that of x."""
    if not are_intervals(index):
        return False
    lows = np.array([label.left for label in index])
    highs = np.array([label.right for label in index])
    if ((lows <= x) & (x <= highs)).all():
        return False
    rising = np.argsort(lows)
    ordered = np.sort(x)
    has_a_value_in_each_bin = ((lows[rising] <= ordered) & (ordered <= highs[rising])).all()
    # x may be in another unit than the bins, or count them off.
    return bool(has_a_value_in_each_bin or (_is_in_order(x) and not _is_in_order(lows)))


def _is_in_order(values: Array) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())
