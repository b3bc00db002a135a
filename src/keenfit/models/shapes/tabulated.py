"""A histogram as a shape, so that simulated templates mix with analytic shapes."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from keenfit.engine.graph import ONE, ZERO, Array, Node, lookup, where
from keenfit.engine.printing import numbers
from keenfit.engine.tracing import Expression
from keenfit.errors import InputError
from keenfit.models.shape import FACTORIES, SPELLINGS, Shape, Span, constructor, shape_node, spelled_call

MOST_BINS = 10_000


@constructor
def histogram(counts: Any, edges: Any = None, *, of: Any = None) -> Expression:
    """A density that is flat in each bin and 0 outside them. The counts are taken as exact.

    Parameters
    ----------
    counts
        The contents of the bins; or, without ``edges``, the pair from ``np.histogram`` or a UHI histogram.
    edges
        One more than there are counts, increasing.
    """
    if edges is None:
        counts, edges = _unpacked(counts)
    contents, ends = _numbers("counts", counts), _numbers("edges", edges)
    if len(contents) > MOST_BINS:
        raise InputError(f"histogram takes at most {MOST_BINS:,} bins, not {len(contents):,}.")
    if len(ends) != len(contents) + 1:
        raise InputError(
            f"histogram has {len(contents)} counts, so it needs {len(contents) + 1} edges, not {len(ends)}."
        )
    if (falling := np.flatnonzero(np.diff(ends) <= 0)).size:
        raise InputError(f"The edges of histogram must increase, and do not at index {falling[0] + 1}.")
    if (negative := np.flatnonzero(contents < 0)).size:
        raise InputError(f"The counts of histogram are negative at index {negative[0]}. Merge bins until none is.")
    if not contents.any():
        raise InputError("The counts of histogram are all 0.")
    return shape_node("histogram", (), of, (tuple(contents.tolist()), tuple(ends.tolist())))


def _unpacked(source: Any) -> tuple[Any, Any]:
    if isinstance(source, tuple | list) and len(source) == 2 and np.ndim(source[0]):
        return source[0], source[1]
    if not (hasattr(source, "axes") and callable(getattr(source, "values", None))):
        raise InputError("histogram needs counts and edges, the pair from np.histogram, or a UHI histogram.")
    if len(source.axes) != 1:
        raise InputError(f"histogram takes one axis, not {len(source.axes)}. Project it first.")
    bins = list(source.axes[0])
    if not all(np.shape(pair) == (2,) for pair in bins):
        raise InputError("The axis of histogram must have numerical edges, not categories.")
    return source.values(), [bins[0][0], *(pair[1] for pair in bins)]


def _numbers(name: str, values: Any) -> Array:
    try:
        array = np.ma.filled(np.ma.asarray(values, dtype=np.float64), np.nan)
    except (TypeError, ValueError):
        raise InputError(f"The {name} of histogram must be numbers.") from None
    if array.ndim != 1:
        raise InputError(f"The {name} of histogram must be a flat list, not of shape {array.shape}.")
    if (bad := np.flatnonzero(~np.isfinite(array))).size:
        raise InputError(f"The {name} of histogram are masked or not finite at index {bad[0]}.")
    return np.asarray(array)


@lru_cache(maxsize=32)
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
SPELLINGS["histogram"] = lambda node, texts: spelled_call(node, [*map(numbers, node.payload[-2:])], texts[0])
