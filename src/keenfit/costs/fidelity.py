"""Holding a cost to what the user asked for, which may show only once its parameters have values."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Container
from typing import Any

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array, Node
from keenfit.models.functions.calls import code_of, refuse_rebound, traces_in
from keenfit.models.model import Model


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
    roots: dict[Any, set[Node]] = {}
    for term, _ in cost.having(HasModel):
        for trace in traces_in(term.model):
            roots.setdefault(code_of(trace), set()).add(trace.root)
    remembered = {code for code, found in roots.items() if len(found) > 1}
    return cost.map(
        HasModel, lambda term, places: term.check(values[places], lambda: errors()[places], row, remembered)
    )


def refuse_rebound_functions(cost: Cost) -> None:
    for term, _ in cost.having(HasModel):
        for function in term.model.functions:
            refuse_rebound(function)


def fingerprint(cost: Cost, values: Array) -> Array:
    return np.concatenate([np.empty(0), *(term.fingerprint(values[places]) for term, places in cost.having(Calls))])
