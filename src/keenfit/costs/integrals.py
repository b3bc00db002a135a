"""Terms whose value is approximate until it has been refined at some parameters."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable

from keenfit.costs.cost import Cost
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array
from keenfit.models.normalisation import refinement
from keenfit.models.prediction import Prediction


class Refines:
    @abstractmethod
    def refine(self, values: Array) -> Term:
        """Accurate at these parameters. It is this same object if it already is."""

    @abstractmethod
    def with_rule(self, rule: Callable[[Prediction], Prediction | None]) -> Term:
        """With the numerical integrals that the rule makes of its own; or itself if that gives None."""


def refine(cost: Cost, values: Array) -> Cost:
    return cost if cost.likelihood.exact else cost.map(Refines, lambda term, places: term.refine(values[places]))


def stricter(cost: Cost) -> Cost | None:
    """With finer numerical integrals, if it has any."""
    return None if (finer := cost.map(Refines, lambda term, _: term.with_rule(refinement.stricter))) is cost else finer


def with_other_nodes(cost: Cost) -> Cost | None:
    """If its numerical integrals could not be refined to the end: with others that are as good."""
    other = cost.map(Refines, lambda term, _: term.with_rule(refinement.with_other_nodes))
    return None if other is cost else other


def for_search(cost: Cost, example: Callable[[], Array]) -> Cost:
    """With numerical integrals that serve for parameters like the example, and that a search can afford."""
    return cost.map(
        Refines, lambda term, at: term.with_rule(lambda one: refinement.for_search(one, lambda: example()[at]))
    )
