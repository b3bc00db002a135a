"""This module lays out a sum of costs as a global fit, in which each part is a data set."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.experiment import Prior
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array
from keenfit.inference.pooling.layout import Layout, Member, shared_parameters
from keenfit.minima.row_request import RowSpaces
from keenfit.solve.space import LinearLimits, ParameterSpace
from keenfit.solve.transform import Transform

_MOST_SHARED = 0.25  # of the parameters; with more, the corner of the arrow is most of the work anyway


def layout_of_sum(cost: Cost, space: ParameterSpace, given: Array) -> Layout | None:
    """Return the layout, or None unless all parts have errors and most parameters belong to one part each."""
    if any(term.likelihood.scatter or term.likelihood.noisy for term in cost.terms):
        return None
    parts = _Parts(space)
    owners = _owners(cost, parts.limited)
    names = [name for name in cost.names if name not in owners]
    if not 0 < len(names) < _MOST_SHARED * len(cost.names):
        return None
    terms_of_sets, others = _sorted_terms(cost, owners)
    place_of = {name: k for k, name in enumerate(cost.names)}
    members = []
    for number, terms in enumerate(terms_of_sets):
        of_a_set = Cost(*terms)
        places = np.array([place_of[name] for name in of_a_set.names], np.int64)
        own = parts.space_of(places)
        each = RowSpaces(own, own.lower[None], own.upper[None], given[None, places])
        members.append(Member.sharing(names, of_a_set, each, np.array([number]), places[None]))
    shared = np.array([place_of[name] for name in names])
    return Layout(
        cost, tuple(members), others, shared_parameters(cost, names), shared, parts.space_of(shared), given[shared]
    )


def _owners(cost: Cost, limited: Sequence[frozenset[int]]) -> dict[str, int]:
    """Return the part to which each own parameter belongs. ``limited`` has the places in each linear limit.

    A parameter is shared if several parts have it, or if a constraint or a limit ties it to another part.
    """
    parts = [term.parameters.names for term, _ in cost.data_terms]
    uses = Counter(name for names in parts for name in names)
    owners = {name: k for k, names in enumerate(parts) for name in names if uses[name] == 1}

    def share(names: Sequence[str]) -> None:
        for name in names:
            owners.pop(name, None)

    for prior, _ in cost.having(Prior):
        names = prior.parameters.names
        if len({owners[name] for name in names if name in owners}) > 1:
            share(names)
    for places in limited:
        tied = [cost.names[place] for place in places]
        if not all(set(tied).issubset(parts[owners[name]]) for name in tied if name in owners):
            share(tied)
    return owners


def _sorted_terms(cost: Cost, owners: dict[str, int]) -> tuple[list[list[Term]], tuple[Term, ...]]:
    """Return each part with the constraints on its own parameters; and the constraints on shared ones alone."""
    terms_of_sets = [[term] for term, _ in cost.data_terms]
    others = []
    for term in cost.terms:
        if not isinstance(term, Prior):
            continue
        constrained = [owners[name] for name in term.parameters.names if name in owners]
        if constrained:
            terms_of_sets[constrained[0]].append(term)
        else:
            others.append(term)
    return terms_of_sets, tuple(others)


class _Parts:
    """This gives what ``space.of`` would for each part of a sum, in a time that does not grow with the whole."""

    def __init__(self, space: ParameterSpace) -> None:
        self._space = space
        self._inferred = frozenset(space.inferred)
        self._transformed = frozenset(space.transform.places)
        weights = () if space.linear_limits is None else space.linear_limits.weights
        self.limited = [frozenset(np.flatnonzero(row).tolist()) for row in weights]
        # The last parameter of a limit is seldom a shared one, so these lists are short.
        self._limits_ending_at = defaultdict[int, list[int]](list)
        for k, places in enumerate(self.limited):
            self._limits_ending_at[max(places)].append(k)

    def space_of(self, places: Array) -> ParameterSpace:
        """Return the space of these parameters."""
        listed = places.tolist()
        return ParameterSpace(
            self._space.lower[places],
            self._space.upper[places],
            Transform(tuple(k for k, place in enumerate(listed) if place in self._transformed)),
            tuple(k for k, place in enumerate(listed) if place in self._inferred),
            self._limits_among(listed),
        )

    def _limits_among(self, places: list[int]) -> LinearLimits | None:
        limits = self._space.linear_limits
        if limits is None:
            return None
        kept = [k for place in places for k in self._limits_ending_at[place] if self.limited[k].issubset(places)]
        if not kept:
            return None
        statements = tuple(limits.statements[k] for k in kept)
        return LinearLimits(limits.weights[np.ix_(kept, places)], limits.least[kept], statements)
