"""A sample without events can be a part of a sum, or a row of a batch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from keenfit.containers.column import Column
from keenfit.containers.unwrapping import unwrap
from keenfit.costs.cost import Cost
from keenfit.costs.modelled import AnyTerm, ModelTerm
from keenfit.costs.unbinned.events import Events


def _with_events_changed(cost: Cost, change: Callable[[Events], Events]) -> Cost:
    def changed(term: AnyTerm, _: Any) -> AnyTerm:
        return term.with_data(change(term.data)) if isinstance(term.data, Events) else term

    return cost.map(ModelTerm, changed)


def with_weights_like_the_rest(cost: Cost) -> Cost:
    """Return the sum with each empty weighted sample on the scale of the weighted samples that have events.

    A weighted likelihood is divided by its typical weight. Without that, an empty sample would count for more or for
    less than the same sample with one event.
    """
    samples = [term.data for term, _ in cost.having(ModelTerm) if isinstance(term.data, Events)]
    weighted = [data for data in samples if data.weighted and data.size]
    if not weighted:
        return cost
    gain = sum(np.sum(data.total) for data in weighted) / sum(np.sum(data.squares) for data in weighted)

    def rescaled(data: Events) -> Events:
        return data.changed(gain=gain) if data.lacks_weights and not data.size and data.batch is None else data

    return _with_events_changed(cost, rescaled)


def with_empty_rows_marked(data: Events, extended: bool) -> Events:
    """Return a batch whose empty rows are bad, unless they measure something when they are fitted alone.

    No events measure a yield and nothing else. With weights, not even that has an error without the other rows.
    """
    bad_rows = data.selection.bad_rows
    if bad_rows is None or (extended and not data.weighted):
        return data
    is_empty = data.total == 0
    marked = data.with_bad_rows(is_empty)
    return replace(marked, empty_weighted_rows=is_empty & ~bad_rows) if extended else marked


def with_empty_sets_admitted(cost: Cost) -> Cost:
    """Return the cost for a global fit, in which the other sets say how large the weights of an empty one would be."""

    def admitted(data: Events) -> Events:
        bad_rows = data.selection.bad_rows
        if data.empty_weighted_rows is None or bad_rows is None or not data.size:
            return data
        return data.selecting(data.selection._replace(bad_rows=bad_rows & ~data.empty_weighted_rows))

    return _with_events_changed(cost, admitted)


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
