"""A histogram of two variables as a density, with its integrals in closed form."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from keenfit.engine.ir.graph import ONE, ZERO, Array, Node, const, lookup, pick, store, sum_of, table
from keenfit.engine.ir.printing import numbers
from keenfit.engine.math.functions import maximum, minimum

Ends = list[tuple[Node | None, Node | None]]


def entry(values: Array, index: Node) -> Node:
    """Of a constant array."""
    axis = f"{values.size} entries"
    return pick(store(table(values.ravel(), axis), axis), index)


def bin_index(x: Node, edges: Sequence[float]) -> Node:
    """Of the bin that holds x, or of the nearest one."""
    return lookup(x, edges[1:-1], range(len(edges) - 1)) if len(edges) > 2 else ZERO


@dataclass(frozen=True)
class Histogram2D:
    """The payload of a density node whose arguments are the two variables."""

    counts: tuple[tuple[float, ...], ...]
    edges: tuple[tuple[float, ...], ...]

    def spelt(self, variables: Sequence[str]) -> str:
        counts, edges = (", ".join(map(numbers, rows)) for rows in (self.counts, self.edges))
        return f"histogram([{counts}], [{edges}], of=[{', '.join(variables)}])"

    def mass(self, places: Sequence[Node | Ends]) -> Node:
        """For each variable, a point or the intervals to integrate over. In those it uses running sums."""
        shares, weighted = np.array(self.counts) / np.sum(self.counts), []
        for axis, (place, edges) in enumerate(zip(places, self.edges, strict=True)):
            if isinstance(place, Node):
                shares = shares / np.expand_dims(np.diff(edges), 1 - axis)
                weighted.append([((place >= edges[0]) * (place <= edges[-1]), bin_index(place, edges))])
            else:
                shares = np.insert(np.cumsum(shares, axis), 0, 0, axis)
                weighted.append([pair for a, b in place for pair in (*_below(b, edges, 1), *_below(a, edges, -1))])
        return sum_of(u * v * entry(shares, i * shares.shape[1] + j) for u, i in weighted[0] for v, j in weighted[1])


def _below(x: Node | None, edges: Sequence[float], sign: int) -> list[tuple[Node, Node]]:
    """The weights and places of the running sums that give the mass below x."""
    if x is None:
        return [(ONE, const(len(edges) - 1))] if sign > 0 else []
    index = bin_index(x, edges)
    share = minimum(maximum((x - entry(np.array(edges), index)) / entry(np.diff(edges), index), 0), 1)
    return [(sign * (1 - share), index), (sign * share, index + 1)]
