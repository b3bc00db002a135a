"""This module checks the numbers from which a user makes a tabulated shape."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from keenfit.containers import uhi
from keenfit.containers.column import Column
from keenfit.containers.labels import conflict, other_index
from keenfit.containers.refusals import exact_column
from keenfit.containers.unwrapping import is_array
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.models.tables import MOST_BINS

_SAME_EDGE = 1e-6  # of the narrowest bin: edges that were written out as text still agree so well


class Histogram(NamedTuple):
    """A histogram is kept in tuples, so that it can be the settings of a shape."""

    counts: tuple[float, ...]
    edges: tuple[float, ...]


def checked_histogram(counts: Any, edges: Any = None) -> Histogram:
    """Return a histogram of one variable from counts and edges, the pair from ``np.histogram``, or a UHI histogram."""
    if uhi.is_uhi(counts):
        counts, edges = _from_uhi(counts, edges)
    elif edges is None:
        if not (isinstance(counts, tuple | list) and len(counts) == 2 and is_array(counts[0])):
            raise InputError("histogram needs counts and edges, the pair from np.histogram, or a UHI histogram.")
        counts, edges = counts
    ends = flat_numbers("edges", edges)
    contents = flat_column("counts", counts, "histogram", any_unit=True)
    _refuse_bad_edges(ends, len(contents.values))
    refuse_shuffled("the counts of histogram", contents.labels[0].index if contents.labels else None, ends)
    negative = np.flatnonzero(contents.values < 0)
    if negative.size:
        raise InputError(f"The counts of histogram are negative at index {negative[0]}. Merge bins until none is.")
    if not contents.values.any():
        raise InputError("The counts of histogram are all 0.")
    return Histogram(tuple(contents.values.tolist()), tuple(ends.tolist()))


def _refuse_bad_edges(edges: Array, bins: int) -> None:
    if bins > MOST_BINS:
        raise InputError(f"histogram takes at most {MOST_BINS:,} bins, not {bins:,}.")
    if len(edges) != bins + 1:
        raise InputError(f"histogram has {bins} counts, so it needs {bins + 1} edges, not {len(edges)}.")
    falling = np.flatnonzero(np.diff(edges) <= 0)
    if falling.size:
        raise InputError(f"The edges of histogram must increase, and do not at index {falling[0] + 1}.")


def _from_uhi(source: Any, edges: Any) -> tuple[Any, Any]:
    """Return the counts and the edges of a UHI histogram. Edges that were given beside it must agree with its own."""
    axes = uhi.axes_of("The argument of histogram", source)
    if len(axes) != 1:
        raise InputError(f"histogram takes one axis, not {len(axes)}. Project it first, or name two with of=.")
    [axis] = axes
    if axis.categories is not None:
        return _from_categories(source.values(), axis.categories, edges)
    if edges is None:
        return source.values(), axis.edges
    if axis.edges is not None:
        given = flat_numbers("edges", edges)
        tolerance = _SAME_EDGE * abs(np.diff(axis.edges)).min()
        if given.shape != axis.edges.shape or not np.allclose(given, axis.edges, 0, tolerance):
            raise InputError(
                "The argument of histogram has other bin edges than those given. Leave them out, or pass its values()."
            )
    return source.values(), edges


def _from_categories(counts: Any, categories: tuple[Any, ...], edges: Any) -> tuple[Any, Any]:
    """Return the counts and the edges of a histogram of categories. Whole numbers are put in order."""
    if uhi.are_whole_numbers(categories):
        counts = np.asarray(counts)[np.argsort(categories)]
        categories = tuple(sorted(categories))
    if edges is None:
        edges = uhi.unit_edges(categories)
    if edges is None:
        raise uhi.not_numeric("The argument of histogram", categories)
    return counts, edges


def refuse_shuffled(name: str, index: Any, edges: Array) -> None:
    """Refuse counts whose index has a value in each bin, but in another order, as that of ``value_counts`` has.

    Any other index passes, since it may be the row numbers of a sorted table.
    """
    if getattr(index, "is_monotonic_increasing", True) or len(index) != len(edges) - 1:
        return
    places = [getattr(label, "mid", label) for label in index]  # pd.cut labels by intervals
    if not all(isinstance(place, int | float) for place in places):
        return
    ordered = np.sort(places)
    is_in_its_bin = (edges[:-1] <= ordered) & (ordered <= edges[1:])
    if (ordered != places).any() and is_in_its_bin.all():
        raise InputError(
            f"The index of {name} has a value in each bin, but not in their order. Use .sort_index(); or, if the"
            " counts are in the order of the bins, pass .to_numpy()."
        )


def flat_numbers(name: str, values: Any, owner: str = "histogram") -> Array:
    """Return plain numbers that define a shape."""
    return flat_column(name, values, owner).values


def flat_column(name: str, values: Any, owner: str, *, any_unit: bool = False) -> Column:
    """Return numbers that define a shape, with their index. Heights may have ``any_unit``, since it is normalised."""
    data = exact_column(f"The list of {name} of {owner}", values)
    if not any_unit and not isinstance(data.unit, str | None):
        raise InputError(f"The {name} of {owner} have a unit. Give plain numbers, in the unit of the data.")
    if data.values.ndim != 1:
        raise InputError(
            f"The {name} of {owner} must be a flat list, not of shape {data.values.shape}. Use np.ravel()."
        )
    is_bad = ~np.isfinite(data.values)
    if data.mask is not None:
        is_bad |= data.mask
    if is_bad.any():
        raise InputError(f"The {name} of {owner} are masked or not finite at index {np.argmax(is_bad)}.")
    return data


def paired_numbers(first: Column, other: Column) -> tuple[Array, Array]:
    """Return the values of two flat columns, unless their indexes say that they do not belong together."""
    if any(map(conflict, first.labels, other.labels)):
        raise other_index(first.name, other.name[0].lower() + other.name[1:])
    return first.values, other.values
