"""The value of a cost may be approximate until its numerical integrals have been refined at some parameters."""

from __future__ import annotations

from collections.abc import Callable

from keenfit.costs.cost import Cost
from keenfit.costs.modelled import AnyTerm, ModelTerm
from keenfit.engine.ir.graph import Array
from keenfit.models.normalisation import refinement
from keenfit.models.prediction import Prediction


def refine(cost: Cost, values: Array) -> Cost:
    """Return the cost that is accurate at these parameters. It is this same object if it already is."""
    if cost.likelihood.exact:
        return cost
    return cost.map(ModelTerm, lambda term, places: term.refine(values[places]))


def stricter(cost: Cost) -> Cost | None:
    """Return the cost with finer numerical integrals, or None if it has none."""
    finer = cost.map(ModelTerm, lambda term, _: _with_rule(term, refinement.stricter))
    return None if finer is cost else finer


def with_other_nodes(cost: Cost) -> Cost | None:
    """Return the cost with other nodes that are as good, if its numerical integrals could not be refined to the end."""
    other = cost.map(ModelTerm, lambda term, _: _with_rule(term, refinement.with_other_nodes))
    return None if other is cost else other


def for_search(cost: Cost, example: Callable[[], Array]) -> Cost:
    """Return the cost with numerical integrals that suit parameters like the example, and that a search can afford."""

    def affordable(term: AnyTerm, places: Array) -> AnyTerm:
        return _with_rule(term, lambda prediction: refinement.for_search(prediction, lambda: example()[places]))

    return cost.map(ModelTerm, affordable)


def _with_rule(term: AnyTerm, rule: Callable[[Prediction], Prediction | None]) -> AnyTerm:
    return term.with_predictor(term.predictor.with_rule(rule))
