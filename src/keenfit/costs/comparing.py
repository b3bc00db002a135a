"""Models are compared on the same data. These functions tell whether two costs have it, and lend one's to another."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.experiment import Prior
from keenfit.costs.least_squares.correlated import CorrelatedTerm
from keenfit.costs.least_squares.gaussian import GaussianTerm
from keenfit.costs.least_squares.term import SquaresTerm
from keenfit.costs.modelled import ModelTerm
from keenfit.costs.templates.term import TemplatesTerm
from keenfit.costs.term import Family, Term
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.models.functions.grids import PLACE

_MODEL_OF_ERRORS = ("x mean", "x variance", "relative", "gain", "share")


def _data_of(term: Term) -> dict[Any, Any]:
    """What was measured, under keys that do not depend on the model."""
    if not isinstance(term, ModelTerm):
        return {"kind": type(term), "counts": getattr(term, "counts", id(term))}
    named: dict[Any, Any] = {
        key: one for key, one in term.inputs.named().items() if key not in _MODEL_OF_ERRORS and key != PLACE
    }
    is_curve, names = term.prediction.kind == "curve", term.model.variables
    for k in range(len(names)):  # a curve may leave a variable out, and a density may take them in any order
        for side in ("x", "low", "high"):
            if (own := named.pop(f"{side}{k}", None)) is not None and not (is_curve and len(names) > 1):
                named[side, names[k] if len(names) > 1 else ""] = own
        named |= {} if is_curve else {("range", names[k] if len(names) > 1 else ""): term.prediction.intervals[k]}
    if isinstance(term, SquaresTerm):
        named |= {
            "covariance": term.given_root if term.growth else term.correlations[0] if term.correlations else 0,
            "kind": term.likelihood.family is Family.COUNTS and not term.likelihood.determinant,
        }
    return named | {"size": term.size, "extended": term.prediction.extended}


def refuse_other_data(first: Cost, other: Cost) -> None:
    ours, theirs = ([_data_of(term) for term, _ in cost.data_terms] for cost in (first, other))
    for a, b in zip(ours, theirs, strict=False):
        if a.get("extended") != b.get("extended") and a.get("size") == b.get("size"):
            raise InputError("One of these fits is extended and another is not, so their minima cannot be compared.")
    is_same = len(ours) == len(theirs) and all(
        np.array_equal(a.get(key, ()), b.get(key, ()))
        for a, b in zip(ours, theirs, strict=False)
        for key in a.keys() | b.keys()
        if key[0] != "x" or key == "xerr" or (key in a and key in b)
    )
    if not is_same:
        raise InputError("These fits differ in their data, its errors or its range, so they cannot be compared.")
    if first.measurements() != other.measurements():
        raise InputError("These fits differ in their constraints, which are data too, so they cannot be compared.")
    for (own, _), (rival, _) in zip(first.data_terms, other.data_terms, strict=True):
        if isinstance(own, SquaresTerm) and own.has_xerr and own.likelihood.determinant != rival.likelihood.determinant:
            raise InputError(
                "With xerr, one of these fits profiles the true x and another averages over it. To test a scatter, fit"
                " with it twice, once with it fixed at 0."
            )


def with_data_of(cost: Cost, other: Cost) -> Cost:
    """These models on that data. A constraint that both have is the other's, since it was measured with its data."""
    own, given = ([term for term, _ in one.data_terms] for one in (cost, other))
    if len(own) != len(given) or not all(isinstance(term, ModelTerm) for term in own):
        raise InputError(
            "The costs must have as many parts, in the same order, and each a function or a formula as its model."
        )
    priors: dict[Any, Term] = {
        (type(term), term.parameters.names): term for term in other.terms if isinstance(term, Prior)
    }
    data = iter(given)
    terms: list[Term] = [
        term.with_data_of(next(data))
        if isinstance(term, ModelTerm)
        else priors.get((type(term), term.parameters.names), term)
        for term in cost.terms
    ]
    return Cost(*terms)


def with_errors_held(cost: Cost, values: Array) -> Cost:
    return cost.map(GaussianTerm, lambda term, places: term.at(values[places]))


def with_covariances_held(cost: Cost, values: Array) -> Cost:
    return cost.map(CorrelatedTerm, lambda term, places: term.at(values[places]))


def has_only_templates(cost: Cost) -> bool:
    return len(cost.templates) == len(cost.data_terms)


def with_counts_of(cost: Cost, other: Cost) -> Cost:
    drawn = iter(other.having(TemplatesTerm))
    return cost.map(TemplatesTerm, lambda term, _: replace(term, counts=next(drawn)[0].counts))


def has_same_columns(cost: Cost, other: Cost) -> bool:
    pairs = zip(cost.having(ModelTerm), with_data_of(cost, other).having(ModelTerm), strict=True)
    return all(
        own.size == taken.size
        and all(np.array_equal(x, taken.inputs.columns.get(key, x)) for key, x in own.inputs.columns.items())
        for (own, _), (taken, _) in pairs
    )


def holds_relative_errors(rich: Cost, simple: Cost) -> bool:
    pairs = zip(simple.having(SquaresTerm), rich.having(SquaresTerm), strict=True)
    return all(
        np.array_equal(a.inputs.named().get("relative", 0), b.inputs.named().get("relative", 0))
        or (isinstance(b, GaussianTerm) and b.errors_of.relative)
        for (a, _), (b, _) in pairs
    )
