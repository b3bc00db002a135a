"""Holding a cost to what the user asked for, which may show only once its parameters have values."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Container, Hashable
from functools import partial
from typing import Any

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array
from keenfit.models.functions.calls import compiled_versions, refuse_changed_settings
from keenfit.models.model import Model

_MOST_VECTORS = 16  # of parameters, at which the functions of one batch are called


class HasModel:
    @property
    @abstractmethod
    def model(self) -> Model: ...

    @abstractmethod
    def check(self, values: Array, errors: Callable[[], Array], row: int, remembered: Container[Any]) -> Term:
        """Refuses parameters at which the term is not what was asked for; or returns one that is, or else itself.

        ``remembered`` has the code of functions whose version at the time of tracing is the one that is meant.
        """

    @abstractmethod
    def check_early(self, values: Array) -> None:
        """What ``check`` would refuse at the minimum, but without the long search that it would send astray."""


class Calls:
    """A term that may call a function of the user's."""

    @abstractmethod
    def fingerprint(self, values: Array) -> Array:
        """Values that change if that function does."""


def check_at(cost: Cost, values: Array, errors: Callable[[], Array], row: int = 0) -> Cost:
    """The same cost if all is well, or one that must be fitted in its place."""
    if len(cost.terms) == 1:
        [one] = cost.terms
        checked = one.check(values, errors, row, ()) if isinstance(one, HasModel) else one
        return cost if checked is one else Cost(checked)
    # One definition with several traces was changed between the costs, as in a loop. Each keeps its own.
    versions: dict[Any, set[Hashable]] = {}
    for term, _ in cost.having(HasModel):
        for code, version in compiled_versions(term.model):
            versions.setdefault(code, set()).add(version)
    remembered = {code for code, found in versions.items() if len(found) > 1}
    return cost.map(
        HasModel, lambda term, places: term.check(values[places], lambda: errors()[places], row, remembered)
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


def refuse_rebound_functions(cost: Cost) -> None:
    """Refuse a cost that calls a function whose settings have changed since the cost was made."""
    for term, _ in cost.having(HasModel):
        for function in term.model.functions:
            refuse_changed_settings(function)


def fingerprint(cost: Cost, values: Array) -> Array:
    return np.concatenate([np.empty(0), *(term.fingerprint(values[places]) for term, places in cost.having(Calls))])
