"""A histogram as a shape, so that simulated templates mix with analytic shapes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from keenfit.containers import uhi
from keenfit.containers.column import Column
from keenfit.containers.labels import conflict, other_index
from keenfit.containers.refusals import exact_column, refuse_masked
from keenfit.containers.unwrapping import is_array
from keenfit.engine.ir.graph import ONE, ZERO, Array, Node, lookup, make, where
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.printing import numbers
from keenfit.engine.runtime.caches import LARGE, cached
from keenfit.engine.trace.tracing import Expression
from keenfit.errors import InputError
from keenfit.models.shape import FACTORIES, SPELLINGS, Shape, Span, constructor, shape_node, spell_shape, variable_of
from keenfit.models.shapes.two_way import Histogram2D

MOST_BINS = 10_000  # each is written into the kernel's text


@constructor
def histogram(counts: Any, edges: Any = None, *, of: Any = None) -> Expression:
    """A density that is flat in each bin and 0 outside them. The counts are taken as exact.

    Parameters
    ----------
    counts
        The contents of the bins; or, without ``edges``, the pair from ``np.histogram`` or a UHI histogram.
    edges
        One more than there are counts, increasing. They are plain numbers, in the unit of the data.
    of
        For a histogram of two variables, both their names. Its ``edges`` are then a pair, and ``counts`` may be what
        ``np.histogram2d`` returns.
    """
    if isinstance(of, tuple | list):
        return _of_two_variables(counts, edges, of)
    return shape_node("histogram", (), of, tuple(tuple(one.tolist()) for one in checked_histogram(counts, edges)))


def _of_two_variables(counts: Any, edges: Any, of: Sequence[Any]) -> Expression:
    if uhi.is_uhi(counts):
        axes = uhi.axes_of("The argument of histogram", counts)
        counts, edges = counts.values(), [axis.edges for axis in axes] if edges is None else edges
        of = of[::-1] if [axis.name for axis in axes] == list(map(str, of))[::-1] else of
    elif edges is None and isinstance(counts, tuple | list) and len(counts) == 3 and np.ndim(counts[0]) == 2:
        counts, *edges = counts
    if len(of) != 2 or not isinstance(edges, tuple | list) or len(edges) != 2 or not all(map(np.ndim, edges)):
        raise InputError("A histogram of two variables needs two names in of=, and a pair of arrays of edges.")
    table = exact_column("The table of counts of histogram", counts)
    refuse_masked(table, "Give 0 for an empty bin.")
    contents = table.values
    if contents.ndim != 2 or contents.size > MOST_BINS:
        raise InputError(f"The counts of histogram must be a table of at most {MOST_BINS:,} bins.")
    if [axis.dimension for axis in table.labels] == list(map(str, of))[::-1]:
        raise InputError("The dimensions of the counts of histogram are not in the order of of=. Transpose them.")
    if (negative := np.argwhere(contents < 0)).size:
        raise InputError(
            f"The counts of histogram are negative at index {tuple(negative[0].tolist())}. Merge bins until none is."
        )
    ends = [checked_histogram(contents.sum(axis=1 - k), edges[k])[1] for k in range(2)]
    payload = Histogram2D(tuple(map(tuple, contents.tolist())), tuple(tuple(one.tolist()) for one in ends))
    return Expression(make(Op.DENSITY, tuple(variable_of(name, "histogram") for name in of), payload))


def checked_histogram(counts: Any, edges: Any = None) -> tuple[Array, Array]:
    if uhi.is_uhi(counts):
        counts, edges = _from_uhi(counts, edges)
    elif edges is None:
        if not (isinstance(counts, tuple | list) and len(counts) == 2 and is_array(counts[0])):
            raise InputError("histogram needs counts and edges, the pair from np.histogram, or a UHI histogram.")
        counts, edges = counts
    ends = flat_numbers("edges", edges)
    heights = flat_column("counts", counts, "histogram", any_unit=True)
    contents = heights.values
    if len(contents) > MOST_BINS:
        raise InputError(f"histogram takes at most {MOST_BINS:,} bins, not {len(contents):,}.")
    if len(ends) != len(contents) + 1:
        raise InputError(
            f"histogram has {len(contents)} counts, so it needs {len(contents) + 1} edges, not {len(ends)}."
        )
    if (falling := np.flatnonzero(np.diff(ends) <= 0)).size:
        raise InputError(f"The edges of histogram must increase, and do not at index {falling[0] + 1}.")
    refuse_shuffled("the counts of histogram", heights.labels[0].index if heights.labels else None, ends)
    if (negative := np.flatnonzero(contents < 0)).size:
        raise InputError(f"The counts of histogram are negative at index {negative[0]}. Merge bins until none is.")
    if not contents.any():
        raise InputError("The counts of histogram are all 0.")
    return contents, ends


def _from_uhi(source: Any, edges: Any) -> tuple[Any, Any]:
    axes, counts = uhi.axes_of("The argument of histogram", source), source.values()
    if len(axes) != 1:
        raise InputError(f"histogram takes one axis, not {len(axes)}. Project it first, or name two with of=.")
    own, categories = axes[0].edges, axes[0].categories
    if categories is not None:
        if uhi.are_whole_numbers(categories):
            counts, categories = np.asarray(counts)[np.argsort(categories)], tuple(sorted(categories))
        if edges is None and (edges := uhi.unit_edges(categories)) is None:
            raise uhi.not_numeric("The argument of histogram", categories)
    elif own is not None and edges is not None:
        given = flat_numbers("edges", edges)
        if given.shape != own.shape or not np.allclose(given, own, 0, 1e-6 * abs(np.diff(own)).min()):
            raise InputError(
                "The argument of histogram has other bin edges than those given. Leave them out, or pass its values()."
            )
    return counts, own if edges is None else edges


def refuse_shuffled(name: str, index: Any, edges: Array) -> None:
    """value_counts orders a Series by frequency. But its index may also be the row numbers of a sorted table."""
    if getattr(index, "is_monotonic_increasing", True) or len(index) != len(edges) - 1:
        return
    places = [getattr(label, "mid", label) for label in index]  # pd.cut labels by intervals
    if not all(isinstance(place, int | float) for place in places):
        return
    ordered = np.sort(places)
    if (ordered != places).any() and ((edges[:-1] <= ordered) & (ordered <= edges[1:])).all():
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
    is_bad = ~np.isfinite(data.values) if data.mask is None else ~np.isfinite(data.values) | data.mask
    if is_bad.any():
        raise InputError(f"The {name} of {owner} are masked or not finite at index {np.argmax(is_bad)}.")
    return data


def paired_numbers(first: Column, other: Column) -> tuple[Array, Array]:
    """Return the values of two flat columns, unless their indexes say that they do not belong together."""
    if any(map(conflict, first.labels, other.labels)):
        raise other_index(first.name, other.name[0].lower() + other.name[1:])
    return first.values, other.values


@cached(LARGE)
def _shape(counts: tuple[float, ...], edges: tuple[float, ...]) -> Shape:
    shares = np.array(counts) / np.sum(counts)
    heights = shares / np.diff(edges)
    closed = [*edges[:-1], np.nextafter(edges[-1], np.inf)]  # the last bin holds its upper edge, as in np.histogram

    def density(x: Node, span: Span) -> Node:
        return lookup(x, closed, [0, *heights, 0])

    def below(x: Node | None) -> Node:
        if x is None:
            return ZERO
        return lookup(x, closed, [0, 0, *np.cumsum(shares)]) + height(x) * (x - lookup(x, closed, [0, *edges]))

    def above(x: Node | None) -> Node:
        if x is None:
            return ZERO
        rest = np.cumsum(shares[::-1])[::-1]
        return lookup(x, closed, [*rest, 0, 0]) + height(x) * (lookup(x, closed, [*edges, 0]) - x)

    def height(x: Node) -> Node:
        return density(x, Span(None, None))

    def mass(a: Node | None, b: Node | None, span: Span) -> Node:
        if a is None or b is None:
            return ONE if a is b else below(b) + above(a)
        # Count from the nearer end, so that the bins of both tails keep their precision.
        return where(below(a) < 0.5, below(b) - below(a), above(a) - above(b))

    return Shape("histogram", (), density, mass, steps=(edges, tuple(heights.tolist())))


FACTORIES["histogram"] = _shape
SPELLINGS["histogram"] = lambda node, texts: spell_shape(node, [*map(numbers, node.payload.settings[-2:])], texts[0])
