"""Samples without events, as parts of a sum."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from keenfit.costs.cost import Cost
from keenfit.costs.unbinned.term import EventsTerm


def with_weights_like_the_rest(cost: Cost) -> Cost:
    """Return the sum with each empty weighted sample on the scale of the weighted samples that have events.

    A weighted likelihood is divided by its typical weight. Without that, an empty sample would count for more or for
    less than the same sample with one event.
    """
    weighted = [term for term, _ in cost.having(EventsTerm) if term.weighted and term.data.batch is None]
    if not weighted:
        return cost
    sum_of_weights = sum(term.inputs.scalars["events"] for term in weighted)
    sum_of_squares = sum(term.inputs.scalars["squares"] for term in weighted)

    def rescaled(term: EventsTerm, _: Any) -> EventsTerm:
        if not term.lacks_weights or term.size or term.data.batch is not None:
            return term
        return replace(term, data=term.data._replace(inputs=term.inputs.updated(gain=sum_of_weights / sum_of_squares)))

    return cost.map(EventsTerm, rescaled)
