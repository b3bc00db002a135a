"""Which parameters of a global fit are shared, and where those of each data set lie among them all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.experiment import Prior
from keenfit.costs.preparation import prepare
from keenfit.costs.term import Parameters, Term
from keenfit.costs.unbinned.empty import with_empty_sets_admitted
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.errors import InputError, listed, suggest
from keenfit.minima.request import parameter_space
from keenfit.minima.row_request import RowSpaces, row_spaces
from keenfit.solve.space import ParameterSpace

_POINTS_FOR_A_SCALE = 12  # in a set, for each of its own parameters and for the scale


class Member(NamedTuple):
    """A batch of data sets, or one. ``places`` is (sets, p); its ``outer`` parameters are the shared ones ``where``."""

    cost: Cost
    each: RowSpaces
    places: Array
    outer: Array
    where: Array

    def alone(self, k: int) -> Member:
        space, given = self.each.of(k)
        return self._replace(
            cost=self.cost.rows(k), each=RowSpaces.alike(space, given, 1), places=self.places[k : k + 1]
        )


@dataclass(frozen=True, eq=False)
class Layout:
    """``cost`` is the user's: a batch of ``sets``, or a plain sum. The ``others`` are its terms of shared parameters
    alone.

    ``space`` and ``given`` are those of the shared parameters, which have the places ``shared`` among all.
    """

    cost: Cost
    sets: int | None
    members: tuple[Member, ...]
    others: tuple[Term, ...]
    parameters: Parameters
    shared: Array
    space: ParameterSpace
    given: Array

    @lazy
    def names(self) -> tuple[str, ...]:
        if self.sets is None:
            return self.cost.names
        entries = [f"[{k}]" for k in range(self.sets)]
        return tuple(
            name + entry for name in self.cost.names for entry in ([""] if name in self.parameters.names else entries)
        )

    def parts(self, number: int) -> tuple[Term, Array]:
        """The term and the places of its parameters, for a part as users count them."""
        if self.sets is None:
            return self.cost.data_terms[number]
        [member], own = self.members, self.members[0].cost.data_terms
        if (beyond := number - self.sets * len(own)) >= 0:
            term = [term for term in self.others if not isinstance(term, Prior)][beyond]
            return term, self.shared[[self.parameters.names.index(name) for name in term.parameters.names]]
        row, (term, places) = number // len(own), own[number % len(own)]
        return term.rows(row), member.places[row, places]

    @lazy
    def labels(self) -> list[str]:
        if self.sets is None:
            return [term.label for term, _ in self.cost.data_terms]
        own = [term.label for term, _ in self.members[0].cost.data_terms]
        rest = [term.label for term in self.others if not isinstance(term, Prior)]
        return [label and f"{label}[{k}]" for k in range(self.sets) for label in own] + rest


def _shared_parameters(cost: Cost, names: Sequence[str]) -> Parameters:
    whole = cost.parameters
    return Parameters(
        tuple(names),
        {name: whole.limits[name] for name in names if name in whole.limits},
        {name: whole.hints[name] for name in names if name in whole.hints},
    )


def _narrowed(space: ParameterSpace, places: Array) -> ParameterSpace:
    inferred = frozenset(space.inferred)
    return space.of(places)._replace(inferred=tuple(k for k, place in enumerate(places.tolist()) if place in inferred))


def _member(cost: Cost, each: RowSpaces, places: Array, shared: Sequence[str]) -> Member:
    outer = [k for k, name in enumerate(cost.names) if name in shared]
    return Member(
        cost, each, places, np.array(outer, np.int64), np.array([shared.index(cost.names[k]) for k in outer], np.int64)
    )


def _require_independent_sets(terms: Sequence[Term]) -> None:
    """Refuse an error that enters every data set, since a global fit would average it away as if each had its own."""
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


def layout_of_batch(cost: Any, shared: Any, start: Any, limits: Any, fixed: Any, search: Any) -> Layout:
    wanted = (
        shared.replace(",", " ").split() if isinstance(shared, str) else list(shared) if np.iterable(shared) else []
    )
    if not wanted or not all(isinstance(name, str) for name in wanted):
        raise InputError(
            "shared lists the names of the parameters that all data sets have in common. For none, use fit_many."
        )
    if isinstance(cost, Cost) and cost.extent.batch is None:
        raise InputError(
            "shared= needs data with a leading axis of data sets, as fit_many takes it. In a sum of costs, equal names"
            " are one parameter already."
        )
    cost = with_empty_sets_admitted(prepare(cost, True, wanted))
    if unknown := [name for name in wanted if name not in cost.names]:
        raise InputError(f"shared names {unknown[0]!r}, which is not a parameter. {suggest(unknown[0], cost.names)}")
    sets, bad = cost.extent.batch, cost.extent.bad_rows
    if bad is not None and bad.any():
        raise InputError(
            f"The data of set{'s' * bool(bad.sum() > 1)} {listed(np.flatnonzero(bad))} cannot be fitted:"
            " it is empty, or has a value that is not allowed, such as NaN or an error of 0. Mask those values, or"
            " leave those sets out."
        )
    own = {name for term in cost.terms if term.extent.batch is not None for name in term.parameters.names} - {*wanted}
    inner = [term for term in cost.terms if term.extent.batch is not None or own & {*term.parameters.names}]
    for term in inner:
        if term.extent.batch is None and not isinstance(term, Prior):
            raise InputError(
                f"{term.title()} has no axis of data sets, so it can depend only on shared parameters, and not on"
                f" {listed(name for name in term.parameters.names if name in own)}."
            )
    if sets > 1:
        _require_independent_sets(inner)
    if len(inner) > 1 and any(term.likelihood.scatter for term in inner):
        raise InputError("In a global fit, data sets that are sums of costs need their yerr.")
    if cost.likelihood.noisy:
        raise InputError("A global fit cannot count the errors of a simulation. Add the data sets as separate costs.")
    if cost.estimates_its_scale and cost.extent.size < _POINTS_FOR_A_SCALE * (len(own) + 1):
        raise InputError(
            "In a global fit a robust loss needs yerr, since sets this small say too little of their scales. One number"
            " will do, such as the scatter of a fit without the loss."
        )
    names, each = [name for name in cost.names if name not in own], row_spaces(cost, start, limits, fixed, search)
    index = {name: k for k, name in enumerate(cost.names)}
    at = np.array([index[name] for name in names])
    for k in at.tolist():
        if not RowSpaces(each.common, *(one[:, [k]] for one in each[1:])).are_alike:
            raise InputError(f"{cost.names[k]} is shared, so its start, limits or fixed value must be one number.")
    is_own = np.array([name in own for name in cost.names])
    firsts, member = np.cumsum([0, *np.where(is_own, sets, 1)])[:-1], Cost(*inner)
    columns = np.array([index[name] for name in member.names])
    places = firsts[columns] + np.arange(sets)[:, None] * is_own[columns]
    inside = RowSpaces(_narrowed(each.common, columns), *(one[:, columns] for one in each[1:]))
    others = tuple(term for term in cost.terms if term not in inner)
    members = (_member(member, inside, places, names),)
    return Layout(
        cost,
        sets,
        members,
        others,
        _shared_parameters(cost, names),
        firsts[at],
        _narrowed(each.common, at),
        each.given[0, at].copy(),
    )


def layout_of_sum(cost: Cost, start: Any, limits: Any, fixed: Any, search: Any) -> Layout | None:
    """None unless nearly all its parameters belong to one part each."""
    uses = Counter(name for term, _ in cost.data_terms for name in term.parameters.names)
    owner = {
        name: k for k, (term, _) in enumerate(cost.data_terms) for name in term.parameters.names if uses[name] == 1
    }
    priors = [term for term in cost.terms if isinstance(term, Prior)]
    for term in priors:
        if len({owner[name] for name in term.parameters.names if name in owner}) > 1:
            owner = {name: k for name, k in owner.items() if name not in term.parameters.names}
    names = [name for name in cost.names if name not in owner]
    if not 0 < 4 * len(names) < len(cost.names) or any(
        term.likelihood.scatter or term.likelihood.noisy for term in cost.terms
    ):
        return None
    terms, others = [[term] for term, _ in cost.data_terms], list[Term]()
    for prior in priors:
        next((terms[owner[name]] for name in prior.parameters.names if name in owner), others).append(prior)
    space, given = parameter_space(cost, start, limits, fixed, search)
    index, members = {name: k for k, name in enumerate(cost.names)}, []
    for member in (Cost(*some) for some in terms):
        places = np.array([index[name] for name in member.names], np.int64)
        members.append(_member(member, RowSpaces.alike(space.of(places), given[places], 1), places[None], names))
    at = np.array([index[name] for name in names])
    return Layout(
        cost, None, tuple(members), tuple(others), _shared_parameters(cost, names), at, space.of(at), given[at]
    )
