"""This module makes a shape of a histogram, so that simulated templates mix with analytic shapes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from keenfit.containers import uhi
from keenfit.containers.refusals import exact_column, refuse_masked
from keenfit.engine.ir.graph import ONE, ZERO, Array, Node, lookup, make, where
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.printing import numbers
from keenfit.engine.runtime.caches import LARGE, cached
from keenfit.engine.trace.tracing import Expression
from keenfit.errors import InputError
from keenfit.models.shape import (
    FACTORIES,
    SPELLINGS,
    THE_VARIABLE,
    WHOLE_LINE,
    End,
    Shape,
    Span,
    Steps,
    constructor,
    shape_node,
    spell_shape,
    variable_of,
)
from keenfit.models.shapes.inputs import checked_histogram
from keenfit.models.shapes.two_way import Histogram2D
from keenfit.models.tables import MOST_BINS, Table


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
    return shape_node("histogram", (), of, checked_histogram(counts, edges))


def _of_two_variables(counts: Any, edges: Any, of: Sequence[Any]) -> Expression:
    if uhi.is_uhi(counts):
        axes = uhi.axes_of("The argument of histogram", counts)
        counts = counts.values()
        if edges is None:
            edges = [axis.edges for axis in axes]
        if _is_reversed([axis.name for axis in axes], of):
            of = of[::-1]
    elif edges is None and _is_from_histogram2d(counts):
        counts, *edges = counts
    is_pair_of_arrays = isinstance(edges, tuple | list) and len(edges) == 2 and all(map(np.ndim, edges))
    if len(of) != 2 or not is_pair_of_arrays:
        raise InputError("A histogram of two variables needs two names in of=, and a pair of arrays of edges.")
    contents = _checked_table(counts, of)
    projections = [checked_histogram(contents.sum(axis=1 - k), edges[k]) for k in range(2)]
    payload = Histogram2D(tuple(map(tuple, contents.tolist())), tuple(one.edges for one in projections))
    return Expression(make(Op.DENSITY, tuple(variable_of(name, "histogram") for name in of), payload))


def _is_from_histogram2d(answer: Any) -> bool:
    """Return whether this is a table of counts followed by two arrays of edges."""
    return isinstance(answer, tuple | list) and len(answer) == 3 and np.ndim(answer[0]) == 2


def _is_reversed(names: Sequence[Any], of: Sequence[Any]) -> bool:
    return list(names) == [str(name) for name in reversed(of)]


def _checked_table(counts: Any, of: Sequence[Any]) -> Array:
    """Return the counts of a histogram of two variables as an array."""
    table = exact_column("The table of counts of histogram", counts)
    refuse_masked(table, "Give 0 for an empty bin.")
    if table.values.ndim != 2 or table.values.size > MOST_BINS:
        raise InputError(f"The counts of histogram must be a table of at most {MOST_BINS:,} bins.")
    if _is_reversed([axis.dimension for axis in table.labels], of):
        raise InputError("The dimensions of the counts of histogram are not in the order of of=. Transpose them.")
    negative = np.argwhere(table.values < 0)
    if negative.size:
        raise InputError(
            f"The counts of histogram are negative at index {tuple(negative[0].tolist())}. Merge bins until none is."
        )
    return table.values


@cached(LARGE)
def _shape(counts: tuple[float, ...], edges: tuple[float, ...]) -> Shape:
    """Return the shape of a histogram. Each lookup has a value for each bin, and one for each side beyond them."""
    shares = np.array(counts) / np.sum(counts)
    heights = shares / np.diff(edges)
    closed = [*edges[:-1], np.nextafter(edges[-1], np.inf)]  # the last bin holds its upper edge, as in np.histogram

    def density(x: Node, span: Span) -> Node:
        return lookup(x, closed, [0, *heights, 0])

    def below(x: End) -> Node:
        if x is None:
            return ZERO
        in_lower_bins = lookup(x, closed, [0, 0, *np.cumsum(shares)])
        return in_lower_bins + density(x, WHOLE_LINE) * (x - lookup(x, closed, [0, *edges]))

    def above(x: End) -> Node:
        if x is None:
            return ZERO
        in_higher_bins = lookup(x, closed, [*np.cumsum(shares[::-1])[::-1], 0, 0])
        return in_higher_bins + density(x, WHOLE_LINE) * (lookup(x, closed, [*edges, 0]) - x)

    def mass(a: End, b: End, span: Span) -> Node:
        if a is None and b is None:
            return ONE
        if a is None or b is None:
            return below(b) + above(a)
        # Count from the nearer end, so that the bins of both tails keep their precision.
        below_a = below(a)
        return where(below_a < 0.5, below(b) - below_a, above(a) - above(b))

    edge_table = Table(edges)
    steps = Steps(len(counts), edge_table.at, lambda j: edge_table.at(j + 1), Table(heights.tolist()).at)
    tables = (below(THE_VARIABLE), above(THE_VARIABLE), steps.low(ZERO), steps.height(ZERO))
    return Shape("histogram", (), density, mass, steps=steps, tables=tables)


def spell_with_two_lists(node: Node, texts: list[str]) -> str:
    """Return the text of a shape that is made from two lists of numbers."""
    return spell_shape(node, [*map(numbers, node.payload.settings[-2:])], texts[0])


FACTORIES["histogram"] = _shape
SPELLINGS["histogram"] = spell_with_two_lists
