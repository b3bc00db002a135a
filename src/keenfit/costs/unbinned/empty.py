"""Samples without events, as parts of a sum or rows of a batch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from keenfit.containers.column import Column
from keenfit.containers.unwrapping import unwrap
from keenfit.costs.cost import Cost
from keenfit.costs.unbinned.term import EventsTerm


def with_weights_like_the_rest(cost: Cost) -> Cost:
    """Return the sum with each empty weighted sample on the scale of the weighted samples that have events.

    A weighted likelihood is divided by its typical weight. Without that, an empty sample would count for more or for
    less than the same sample with one event.
    """
    weighted = [term for term, _ in cost.having(EventsTerm) if term.weighted and term.size]
    if not weighted:
        return cost
    sum_of_weights = sum(np.sum(term.inputs.scalars["events"]) for term in weighted)
    sum_of_squares = sum(np.sum(term.inputs.scalars["squares"]) for term in weighted)

    def rescaled(term: EventsTerm, _: Any) -> EventsTerm:
        if not term.lacks_weights or term.size or term.data.batch is not None:
            return term
        return replace(term, data=term.data._replace(inputs=term.inputs.updated(gain=sum_of_weights / sum_of_squares)))

    return cost.map(EventsTerm, rescaled)


def with_empty_rows_marked(term: EventsTerm) -> EventsTerm:
    """Return a batch whose empty rows are bad, unless they measure something when they are fitted alone.

    No events measure a yield and nothing else. With weights, not even that has an error without the other rows.
    """
    bad_rows = term.data.bad_rows
    if bad_rows is None or (term.prediction.extended and not term.weighted):
        return term
    is_empty = term.inputs.scalars["events"] == 0
    marked = replace(term, data=term.data._replace(bad_rows=bad_rows | is_empty))
    return replace(marked, empty_weighted_rows=is_empty & ~bad_rows) if term.prediction.extended else marked


def with_empty_sets_admitted(cost: Cost) -> Cost:
    """Return the cost for a global fit, in which the other sets say how large the weights of an empty one would be."""

    def admitted(term: EventsTerm, _: Any) -> EventsTerm:
        if term.empty_weighted_rows is None or term.data.bad_rows is None or not term.size:
            return term
        return replace(term, data=term.data._replace(bad_rows=term.data.bad_rows & ~term.empty_weighted_rows))

    return cost.map(EventsTerm, admitted)


def with_unit_of_range(axis: Column, variable: str, ranges: Any) -> Column:
    """Return a column without events in the unit of its range, since an empty list has no value to carry a unit."""
    if axis.unit is not None:
        return axis
    own = ranges.get(variable) if isinstance(ranges, Mapping) else ranges
    return axis._replace(unit=_first_unit(own))


def _first_unit(ends: Any) -> Any:
    if isinstance(ends, list | tuple):
        return next((unit for unit in map(_first_unit, ends) if unit is not None), None)
    return None if ends is None else unwrap("range", ends).unit
