"""This module lays out the global fit of a batch whose shared parameters the user names, or says why there is none."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import compress
from typing import Any

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.experiment import Prior
from keenfit.costs.preparation import prepare
from keenfit.costs.term import Term
from keenfit.costs.unbinned.empty import with_empty_sets_admitted
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, listed, suggest
from keenfit.inference.pooling.layout import Layout, Member, shared_parameters
from keenfit.minima.row_request import RowSpaces, row_spaces
from keenfit.solve.space import ParameterSpace

_POINTS_FOR_A_SCALE = 12  # in a set, for each of its own parameters and for the scale


def layout_of_batch(cost: Any, shared: Any, start: Any, limits: Any, fixed: Any, search: Any) -> Layout:
    """Return the layout in which each row is a data set, with its own of all the parameters that are not shared."""
    wanted = _names_in(shared)
    cost = _prepared(cost, wanted)
    in_rows = {name for term in cost.terms if term.extent.batch is not None for name in term.parameters.names}
    own = in_rows.difference(wanted)
    inner = [term for term in cost.terms if term.extent.batch is not None or not own.isdisjoint(term.parameters.names)]
    _require_separate_sets(inner, own, cost.extent.batch)
    _require_known_errors(cost, inner, own)
    each = row_spaces(cost, start, limits, fixed, search)
    of_a_set = Cost(*inner)
    is_own = np.array([name in own for name in cost.names])
    shared_columns = np.flatnonzero(~is_own)
    columns = np.array([cost.names.index(name) for name in of_a_set.names])
    _require_single_numbers(cost.names, each, shared_columns)
    _require_limits_within_a_set(cost.names, each.common, is_own, columns)

    # Among all the parameters, the entries of an own one follow each other.
    numbers = np.arange(cost.extent.batch)
    firsts = np.cumsum([0, *np.where(is_own, len(numbers), 1)])
    places = firsts[columns] + numbers[:, None] * is_own[columns]
    names = list(compress(cost.names, ~is_own))
    return Layout(
        cost=cost,
        members=(Member.sharing(names, of_a_set, _of_columns(each, columns), numbers, places),),
        others=tuple(term for term in cost.terms if term not in inner),
        parameters=shared_parameters(cost, names),
        shared=firsts[shared_columns],
        space=each.common.of(shared_columns),
        given=each.given[0, shared_columns].copy(),
    )


def _of_columns(each: RowSpaces, columns: Array) -> RowSpaces:
    return RowSpaces(each.common.of(columns), each.lower[:, columns], each.upper[:, columns], each.given[:, columns])


def _names_in(shared: Any) -> list[str]:
    """Return the names that the user has listed, or has written as one text."""
    if isinstance(shared, str):
        shared = shared.replace(",", " ").split()
    names = list(shared) if np.iterable(shared) else []
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(
            "shared lists the names of the parameters that all data sets have in common. For none, use fit_many."
        )
    return names


def _prepared(cost: Any, shared: Sequence[str]) -> Any:
    """Return the cost ready to be fitted, once it is seen to have these parameters and sound data in every set."""
    if isinstance(cost, Cost) and cost.extent.batch is None:
        raise InputError(
            "shared= needs data with a leading axis of data sets, as fit_many takes it. In a sum of costs, equal names"
            " are one parameter already."
        )
    cost = with_empty_sets_admitted(prepare(cost, True, shared))
    for name in shared:
        if name not in cost.names:
            raise InputError(f"shared names {name!r}, which is not a parameter. {suggest(name, cost.names)}")
    is_bad = cost.extent.bad_rows
    if is_bad is not None and is_bad.any():
        raise InputError(
            f"The data of set{'s' * bool(is_bad.sum() > 1)} {listed(np.flatnonzero(is_bad))} cannot be fitted:"
            " it is empty, or has a value that is not allowed, such as NaN or an error of 0. Mask those values, or"
            " leave those sets out."
        )
    return cost


def _require_separate_sets(terms: Sequence[Term], own: Collection[str], sets: int) -> None:
    """Refuse data or errors that enter every set, since a global fit would count them as if each had its own."""
    for term in terms:
        if term.extent.batch is None and not isinstance(term, Prior):
            raise InputError(
                f"{term.title()} has no axis of data sets, so it can depend only on shared parameters, and not on"
                f" {listed(name for name in term.parameters.names if name in own)}."
            )
    if sets == 1:
        return
    for term in terms:
        if term.common_to_rows:
            raise InputError(
                f"All the data sets share the uncertainties of {term.common_to_rows}, but a global fit takes its sets"
                " to be independent. Average the sets, or make what they share a parameter. If each set does have"
                " errors of its own, give plain values and their errors."
            )
        if term.sources and term.extent.batch is None:
            raise InputError(
                f"One uncertain number constrains {listed(term.parameters.names)} in every data set, but a global fit"
                " takes its sets to be independent. List that parameter in shared; or, if each set was measured by"
                " itself, give the Constraint a plain value and error."
            )


def _require_known_errors(cost: Cost, inner: Sequence[Term], own: Collection[str]) -> None:
    """Refuse the errors that a global fit has no way to estimate."""
    if len(inner) > 1 and any(term.likelihood.scatter for term in inner):
        raise InputError("In a global fit, data sets that are sums of costs need their yerr.")
    if cost.likelihood.noisy:
        raise InputError("A global fit cannot count the errors of a simulation. Add the data sets as separate costs.")
    if cost.estimates_its_scale and cost.extent.size < _POINTS_FOR_A_SCALE * (len(own) + 1):
        raise InputError(
            "In a global fit a robust loss needs yerr, since sets this small say too little of their scales. One number"
            " will do, such as the scatter of a fit without the loss."
        )


def _require_single_numbers(names: Sequence[str], each: RowSpaces, shared: Array) -> None:
    """Refuse a shared parameter whose start, limits or fixed value differ from set to set."""
    for k in shared.tolist():
        if not _of_columns(each, np.array([k])).are_alike:
            raise InputError(f"{names[k]} is shared, so its start, limits or fixed value must be one number.")


def _require_limits_within_a_set(names: Sequence[str], space: ParameterSpace, is_own: Array, columns: Array) -> None:
    """Refuse a limit that ties an own parameter to one that is not among the ``columns`` of a set's cost."""
    if space.linear_limits is None:
        return
    is_outside = ~np.isin(np.arange(len(names)), columns)
    for is_involved in space.linear_limits.weights != 0:
        if (is_involved & is_own).any() and (is_involved & is_outside).any():
            raise InputError(
                f"A limit ties {listed(compress(names, is_involved & is_own))}, of which each data set has its own, to"
                f" {listed(compress(names, is_involved & is_outside))}, which the model of the sets does not have. A"
                " global fit cannot keep such a limit. Add the data sets as separate costs."
            )
