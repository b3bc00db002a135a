"""This module decides what a sum of many costs gains from being treated as a global fit."""

from __future__ import annotations

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.inference.pooling.of_sum import layout_of_sum
from keenfit.inference.pooling.record import PooledRecord
from keenfit.minima.request import Searching
from keenfit.minima.solution import Solutions
from keenfit.search.naming.symmetries import tidy
from keenfit.search.strategy import solve_again
from keenfit.solve.space import ParameterSpace

_SAME_MINIMUM = 1e-3  # in χ²


def pooled_record(cost: Cost, space: ParameterSpace, given: Array, search: Searching) -> PooledRecord | None:
    """Return the record of the sum as a global fit, if it has the form of one."""
    layout = layout_of_sum(cost, space, given)
    return None if layout is None else PooledRecord(layout, layout.given, search)


def searched_as_sets(cost: Cost, space: ParameterSpace, given: Array, search: Searching) -> Solutions | None:
    """Return the minimum of a sum whose start is incomplete, as found by searching all its parts in one batch.

    The time of that grows only in proportion to the parts. Return None if the sum has to be searched as a whole.
    """
    needs_search = search is not False and np.isnan(given).any() and not cost.is_linear(space)
    if not needs_search or cost.templates or not cost.predictors:
        return None
    pooled = pooled_record(cost, space, given, search)
    if pooled is None or not pooled.valid:
        return None
    found = solve_again(cost, space, given, search, space.to_solver(pooled.estimate.values)[None])
    # A part may have turned the tail of a shape to its other side, which the space of the whole does not allow.
    is_as_low = found.fmin[0] < pooled.fmin + _SAME_MINIMUM
    if not (is_as_low and found[0].sound):
        return None
    tidy(found, given, True)
    return found
