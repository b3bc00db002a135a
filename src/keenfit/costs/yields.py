"""A yield is a fraction of the events of all the parts of a cost that it is in."""

from __future__ import annotations

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.experiment import Experiment
from keenfit.engine.ir.graph import Array


def yield_fractions(cost: Cost, values: Array) -> dict[str, Array]:
    """Return each yield's fraction, followed by its gradient in all the cost's parameters.

    A parameter has none if some part uses it as something other than a yield, if it is never more than one factor of
    a yield, as an efficiency is, or if its parts expect no events.
    """
    own: dict[str, Array] = {}
    totals: dict[str, Array] = {}
    whole_yields: set[str] = set()
    used_otherwise: set[str] = set()
    for term, places in cost.data_terms:
        events = term.expected_events(values[places]) if isinstance(term, Experiment) else None
        if events is None:
            used_otherwise.update(term.parameters.names)
            continue
        used_otherwise.update(name for name in term.parameters.names if name not in events.by_yield)
        whole_yields.update(name for name in events.by_yield if name not in events.factors)
        entries = np.append(0, 1 + places)
        for name, jet in events.by_yield.items():
            own.setdefault(name, np.zeros(1 + len(values)))[entries] += jet
            totals.setdefault(name, np.zeros(1 + len(values)))[entries] += events.total
    names = [name for name in own if name in whole_yields and name not in used_otherwise]
    return {name: _ratio(own[name], totals[name]) for name in names if abs(totals[name][0]) > 0}


def _ratio(part: Array, whole: Array) -> Array:
    """Return the ratio of two values that are each followed by their gradient, in the same form."""
    ratio = part[0] / whole[0]
    return np.append(ratio, (part[1:] - ratio * whole[1:]) / whole[0])
