"""Models are compared on the same data. These functions tell whether two costs have it, and lend one's to another."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.columns import Points
from keenfit.costs.cost import Cost
from keenfit.costs.experiment import Prior, Stacked
from keenfit.costs.modelled import AnyTerm, ModelTerm
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError


class _Measurement(NamedTuple):
    """This is what a term has measured, under keys that do not depend on its model."""

    facts: dict[Any, Any]
    places: Mapping[str, Any] = {}  # of each variable; a curve may leave a variable out
    size: int | None = None
    extended: bool | None = None

    def is_same_as(self, other: _Measurement) -> bool:
        common = self.places.keys() & other.places.keys()
        return (
            self.size == other.size
            and self.facts.keys() == other.facts.keys()
            and all(np.array_equal(fact, other.facts[key]) for key, fact in self.facts.items())
            and all(np.array_equal(self.places[name], other.places[name]) for name in common)
        )


def _measurement_of(term: Term) -> _Measurement:
    if not isinstance(term, ModelTerm):
        return _Measurement({"kind": type(term), "counts": getattr(term, "counts", id(term))})
    prediction = term.prediction
    facts: dict[Any, Any] = {**term.data.measured(), "distribution": term.noise.compared_as}
    if term.noise.covariance is not None:
        facts["covariance"] = term.noise.covariance.given_root
    # A lone variable may have any name, and a density may take several in any order.
    names = term.model.variables if len(term.model.variables) > 1 else ("",)
    places = {name: term.data.places_along(k) for k, name in enumerate(names)}
    if prediction.kind != "curve":
        facts |= {("range", name): ranges for name, ranges in zip(names, prediction.intervals, strict=True)}
    elif len(names) > 1:
        places = {}
    return _Measurement(facts, places, term.data.size, prediction.extended)


def refuse_other_data(first: Cost, other: Cost) -> None:
    """Refuse two costs whose minima cannot be compared, because they have not measured the same."""
    ours = [_measurement_of(term) for term, _ in first.data_terms]
    theirs = [_measurement_of(term) for term, _ in other.data_terms]
    for own, rival in zip(ours, theirs, strict=False):
        if own.extended != rival.extended and own.size == rival.size:
            raise InputError("One of these fits is extended and another is not, so their minima cannot be compared.")
    if len(ours) != len(theirs) or not all(map(_Measurement.is_same_as, ours, theirs)):
        raise InputError("These fits differ in their data, its errors or its range, so they cannot be compared.")
    if first.measurements() != other.measurements():
        raise InputError("These fits differ in their constraints, which are data too, so they cannot be compared.")
    for term, counterpart in zip(_of_points(first), _of_points(other), strict=True):
        if term.data.has_xerr and term.likelihood.determinant != counterpart.likelihood.determinant:
            raise InputError(
                "With xerr, one of these fits profiles the true x and another averages over it. To test a scatter, fit"
                " with it twice, once with it fixed at 0."
            )


def _of_points(cost: Cost) -> list[AnyTerm]:
    return [term for term, _ in cost.having(ModelTerm) if isinstance(term.data, Points)]


def holds_relative_errors(rich: Cost, simple: Cost) -> bool:
    """Return whether a cost can have the relative errors that were given to a simpler one: as the same, or fitted."""

    def shares(term: AnyTerm) -> Any:
        return 0 if term.data.relative is None else term.data.relative

    pairs = zip(_of_points(rich), _of_points(simple), strict=True)
    return all(own.noise.fits_relative_error or np.array_equal(shares(own), shares(other)) for own, other in pairs)


def with_data_of(cost: Cost, other: Cost) -> Cost:
    """Return these models on that data. A constraint that both have is the other's, which goes with its data."""
    given = [term for term, _ in other.data_terms]
    if not len(cost.predictors) == len(cost.data_terms) == len(given):
        raise InputError(
            "The costs must have as many parts, in the same order, and each a function or a formula as its model."
        )
    priors: dict[Any, Term] = {(type(term), term.parameters.names): term for term, _ in other.having(Prior)}
    data = iter(given)
    terms: list[Term] = []
    for term in cost.terms:
        if isinstance(term, ModelTerm):
            terms.append(term.with_data_of(next(data)))
        else:
            terms.append(priors.get((type(term), term.parameters.names), term))
    return Cost(*terms)


def has_same_columns(cost: Cost, other: Cost) -> bool:
    """Return whether the models of a cost would get the same arrays from another's data as they have."""
    for (own, _), (taken, _) in zip(cost.having(ModelTerm), with_data_of(cost, other).having(ModelTerm), strict=True):
        theirs = taken.data.columns
        is_same = all(np.array_equal(array, theirs.get(key, array)) for key, array in own.data.columns.items())
        if own.data.size != taken.data.size or not is_same:
            return False
    return True


def has_only_templates(cost: Cost) -> bool:
    """Return whether every part of a cost is a template fit."""
    return len(cost.templates) == len(cost.data_terms)


def with_counts_of(cost: Cost, other: Cost) -> Cost:
    """Return template fits with the counts of other template fits."""
    others: Any = (term for term, _ in other.templates)

    def with_counts(term: Any, _: Array) -> Any:
        return replace(term, counts=next(others).counts)

    return cost.map(Stacked, with_counts)


def with_errors_held(cost: Cost, values: Array) -> Cost:
    """Return the cost with a χ² for each term whose errors depend on the parameters, as they stand at these."""
    return _held_where(cost, values, lambda term: term.likelihood.determinant)


def with_errors_held_like(cost: Cost, values: Array, other: Cost) -> Cost:
    """Return ``with_errors_held``, with a χ² also for each term whose counterpart in the other cost gets one."""
    pairs = zip(_of_points(cost), _of_points(other), strict=True)
    matched = {id(term) for term, counterpart in pairs if counterpart.likelihood.determinant}
    return _held_where(cost, values, lambda term: term.likelihood.determinant or id(term) in matched)


def with_covariances_held(cost: Cost, values: Array) -> Cost:
    """Return ``with_errors_held`` for the correlated terms alone, whose expected data is such a χ²."""
    return _held_where(cost, values, lambda term: term.noise.covariance is not None)


def _held_where(cost: Cost, values: Array, is_held: Callable[[AnyTerm], bool]) -> Cost:
    return cost.map(ModelTerm, lambda term, places: term.noise.held(term, values[places]) if is_held(term) else term)
