"""Holding a cost to what the user asked for, which may show only once its parameters have values."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.modelled import ModelTerm
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array
from keenfit.models.functions.calls import compiled_versions, refuse_changed_settings

_MOST_VECTORS = 16  # of parameters, at which the functions of one batch are called


def check_at(cost: Cost, values: Array, errors: Callable[[], Array], row: int = 0) -> Cost:
    """The same cost if all is well, or one that must be fitted in its place."""
    if len(cost.terms) == 1:
        [one] = cost.terms
        checked = one.check(values, errors, row, ()) if isinstance(one, ModelTerm) else one
        return cost if checked is one else Cost(checked)
    # One definition with several traces was changed between the costs, as in a loop. Each keeps its own.
    versions: dict[Any, set[Hashable]] = {}
    for term, _ in cost.having(ModelTerm):
        for code, version in compiled_versions(term.model):
            versions.setdefault(code, set()).add(version)
    remembered = {code for code, found in versions.items() if len(found) > 1}
    return cost.map(
        ModelTerm, lambda term, places: term.check(values[places], lambda: errors()[places], row, remembered)
    )


def faithful_at(cost: Cost, values: Array) -> Cost:
    """Return the cost that is what was asked for at parameters that are given, and so have no errors."""
    while True:
        checked = check_at(cost, values, partial(np.zeros, len(values)))
        if checked is cost:
            return cost
        cost = checked


def check_at_extremes(cost: Cost, values: Array, errors: Callable[[int], Array], rows: Array) -> Cost:
    """Return ``check_at`` for many vectors of parameters, each of which belongs to one of the data's ``rows``.

    It checks those in which some parameter is least or greatest, where a fault would show first.
    """
    if not len(values):
        return cost
    extremes = np.union1d(values.argmin(axis=0), values.argmax(axis=0))
    for k in extremes[:_MOST_VECTORS].tolist():
        checked = check_at(cost, values[k], partial(errors, k), int(rows[k]))
        if checked is not cost:
            return checked
    return cost


def check_early(cost: Cost, values: Array) -> None:
    """Refuse at the start what ``check_at`` would at the minimum, but without the search that it would send astray."""
    for term, places in cost.having(ModelTerm):
        term.check_early(values[places])


def refuse_rebound_functions(cost: Cost) -> None:
    """Refuse a cost that calls a function whose settings have changed since the cost was made."""
    for term, _ in cost.having(ModelTerm):
        for function in term.model.functions:
            refuse_changed_settings(function)


def fingerprint(cost: Cost, values: Array) -> Array:
    return np.concatenate([np.empty(0), *(term.fingerprint(values[places]) for term, places in cost.having(Term))])
