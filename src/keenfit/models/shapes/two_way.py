"""This module makes a density of a histogram of two variables, with its integrals in closed form."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import ONE, ZERO, Node, const, lookup, sum_of
from keenfit.engine.ir.printing import numbers
from keenfit.engine.math.functions import maximum, minimum
from keenfit.models.shape import THE_VARIABLE, End, Ends
from keenfit.models.tables import Table


class _Reading(NamedTuple):
    """A reading takes the entries at one place along an axis of a table, times a weight."""

    weight: Node
    place: Node


class _Axis:
    """An axis says which entries of a table make up the value at a point, or the integral over intervals."""

    def __init__(self, edges: Sequence[float]) -> None:
        self._edges = edges
        self._table = Table(edges)
        self._bins = len(edges) - 1

    def _bin_of(self, x: Node) -> Node:
        """Return the index of the bin that holds x, or of the nearest one."""
        return lookup(x, self._edges[1:-1], range(self._bins)) if self._bins > 1 else ZERO

    def at_point(self, x: Node) -> list[_Reading]:
        """Return the readings of a table of heights."""
        is_inside = (x >= self._table.at(0)) * (x <= self._table.at(self._bins))
        return [_Reading(is_inside, self._bin_of(x))]

    def over(self, intervals: Ends) -> list[_Reading]:
        """Return the readings of a table of running sums."""
        readings = []
        for low, high in intervals:
            readings += self._up_to(high)
            if low is not None:
                readings += [_Reading(-weight, index) for weight, index in self._up_to(low)]
        return readings

    def _up_to(self, x: End) -> list[_Reading]:
        if x is None:
            return [_Reading(ONE, const(self._bins))]
        index = self._bin_of(x)
        low = self._table.at(index)
        share = (x - low) / (self._table.at(index + 1) - low)
        share = minimum(maximum(share, 0), 1)
        return [_Reading(1 - share, index), _Reading(share, index + 1)]


@dataclass(frozen=True)
class Histogram2D:
    """This is the payload of a density node whose arguments are the two variables."""

    counts: tuple[tuple[float, ...], ...]
    edges: tuple[tuple[float, ...], ...]

    def spelt(self, variables: Sequence[str]) -> str:
        counts = ", ".join(map(numbers, self.counts))
        edges = ", ".join(map(numbers, self.edges))
        return f"histogram([{counts}], [{edges}], of=[{', '.join(variables)}])"

    def mass(self, places: Sequence[Node | Ends]) -> Node:
        """Return the density at a point, or its integral over intervals, in each of the two variables."""
        shares = np.array(self.counts) / np.sum(self.counts)
        readings = []
        for k, (place, edges) in enumerate(zip(places, self.edges, strict=True)):
            if isinstance(place, Node):
                shares = shares / np.expand_dims(np.diff(edges), 1 - k)
                readings.append(_Axis(edges).at_point(place))
            else:
                shares = np.insert(np.cumsum(shares, k), 0, 0, k)
                readings.append(_Axis(edges).over(place))
        entries = Table(shares.ravel().tolist())
        return sum_of(
            first.weight * second.weight * entries.at(first.place * shares.shape[1] + second.place)
            for first, second in itertools.product(*readings)
        )

    @property
    def tables(self) -> tuple[Node, ...]:
        """Return graphs that together read all the tables of this histogram."""
        places: list[Node | Ends] = [THE_VARIABLE, [(None, THE_VARIABLE)]]
        return tuple(map(self.mass, itertools.product(places, repeat=2)))
