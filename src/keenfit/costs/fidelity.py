"""A cost is held to what the user asked for, which may show only once its parameters have values."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable
from functools import partial
from typing import Any

import numpy as np

from keenfit.costs import function_checks
from keenfit.costs.cost import Cost
from keenfit.costs.modelled import AnyTerm, ModelTerm
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array
from keenfit.models.functions.calls import compiled_versions, refuse_changed_settings

_MOST_VECTORS = 16  # of parameters, at which the functions of one batch are called


def check_at(cost: Cost, values: Array, errors: Callable[[], Array], row: int = 0) -> Cost:
    """Return the same cost if all is well at these parameters, or one that must be fitted in its place."""
    if len(cost.terms) == 1:
        [only] = cost.terms
        checked = _checked(only, values, errors, row, ()) if isinstance(only, ModelTerm) else only
        return cost if checked is only else Cost(checked)
    remembered = _code_with_several_versions(cost)
    return cost.map(
        ModelTerm, lambda term, places: _checked(term, values[places], lambda: errors()[places], row, remembered)
    )


def _checked(term: AnyTerm, values: Array, errors: Callable[[], Array], row: int, remembered: Container[Any]) -> Term:
    term.predictor.refuse_at(term, values, errors, row)
    return function_checks.checked(term, values, row, remembered)


def _code_with_several_versions(cost: Cost) -> set[Any]:
    """Return the code of functions that were changed between the terms, as in a loop. Each term keeps its own trace."""
    versions: dict[Any, set[Hashable]] = {}
    for predictor, _ in cost.predictors:
        for code, version in compiled_versions(predictor.model):
            versions.setdefault(code, set()).add(version)
    return {code for code, found in versions.items() if len(found) > 1}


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
        function_checks.check_early(term, values[places])


def refuse_rebound_functions(cost: Cost) -> None:
    """Refuse a cost that calls a function whose settings have changed since the cost was made."""
    for predictor, _ in cost.predictors:
        for function in predictor.model.functions:
            refuse_changed_settings(function)


def fingerprint(cost: Cost, values: Array) -> Array:
    """Return numbers that change if one of the user's functions does, which the cost calls."""
    return np.concatenate([term.fingerprint(values[places]) for term, places in cost.having(Term)])
