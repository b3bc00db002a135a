"""This module has what the placers of peaks and of waves share.

A mask is a set of parameters as an integer, like a node's ``varies``: bit k stands for the term's parameter k.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array, Node, symbol


def mask_of(is_chosen: Array) -> int:
    """Return the mask of the parameters for which this array is True."""
    return sum(1 << k for k in np.flatnonzero(is_chosen).tolist())


def union_of(masks: Iterable[int]) -> int:
    """Return the mask of the parameters that are in any of these masks."""
    union = 0
    for mask in masks:
        union |= mask
    return union


def end_of(variable: Node) -> Node:
    """Return the symbol for the greatest value that a variable has in the data. A placer supplies its value."""
    return symbol(f"end of {variable.name}")


class Placer:
    """A placer handles some features of one term, which has this ``number`` in ``cost.searchable``.

    Its methods take ``values`` of the term's own parameters, as (problems, parameters). They move only the free ones.
    """

    # These have an entry for each feature.
    amplitudes: list[tuple[int, ...]]  # the parameters that make it vanish at 0
    witnesses: list[tuple[int, ...]]  # those that show it to be there, if they are well known
    movers: list[int]  # the mask of those that move it

    def __init__(self, cost: Cost, number: int, free: Array) -> None:
        term, places = cost.searchable[number]
        self.number = number
        self.term = term
        self.places = places  # of the term's parameters among the cost's
        self.free = mask_of(free[places])
        self.coordinates = [term.coordinates(axis) for axis in range(len(term.axes))]
        self.ends = np.array([(np.nanmin(x), np.nanmax(x)) for x in self.coordinates])
        # A feature may depend on a variable that it does not lie along. That one is taken in the middle of its range.
        self._inputs = dict(term.prediction.scalars)
        for axis, (low, high) in enumerate(self.ends):
            self._inputs[f"x{axis}"] = (low + high) / 2
            self._inputs[f"end of x{axis}"] = high
