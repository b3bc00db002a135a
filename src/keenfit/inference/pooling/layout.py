"""A layout says which parameters of a global fit are shared, and where those of each data set lie among them all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.experiment import Prior
from keenfit.costs.term import Parameters, Term
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.errors import Finding, listed
from keenfit.minima.row_request import RowSpaces
from keenfit.solve.space import ParameterSpace

MOST_NAMED = 5  # data sets, in a message


class Member(NamedTuple):
    """A member is one cost of a global fit: a batch of data sets, or a single one.

    ``numbers`` are those of its sets in the whole fit. ``places`` has a row for each, with the places of the cost's
    parameters among all. The cost's ``outer`` parameters are shared, and ``where`` says which shared one each is.
    """

    cost: Cost
    each: RowSpaces
    numbers: Array
    places: Array
    outer: Array
    where: Array

    @classmethod
    def sharing(cls, shared: Sequence[str], cost: Cost, each: RowSpaces, numbers: Array, places: Array) -> Member:
        """Return the member in a fit whose shared parameters have these names."""
        outer = [k for k, name in enumerate(cost.names) if name in shared]
        where = [shared.index(cost.names[k]) for k in outer]
        return cls(cost, each, numbers, places, np.array(outer, np.int64), np.array(where, np.int64))

    def alone(self, k: int) -> Member:
        """Return the k-th data set as a member by itself."""
        each = RowSpaces.alike(*self.each.of(k), 1)
        return Member(self.cost.rows(k), each, self.numbers[[k]], self.places[[k]], self.outer, self.where)


@dataclass(frozen=True, eq=False)
class Layout:
    """``cost`` is the user's. It is a batch, which makes one member; or a sum, whose parts make one member each.

    The ``others`` are its terms of shared parameters alone. ``parameters``, ``space`` and ``given`` are those of the
    shared parameters, which have the places ``shared`` among all.
    """

    cost: Cost
    members: tuple[Member, ...]
    others: tuple[Term, ...]
    parameters: Parameters
    shared: Array
    space: ParameterSpace
    given: Array

    @property
    def is_batch(self) -> bool:
        return self.cost.extent.batch is not None

    @property
    def sets(self) -> int:
        """Return the number of data sets."""
        return self.cost.extent.batch or len(self.members)

    @property
    def size(self) -> int:
        """Return the number of all the parameters."""
        own = len(self.cost.names) - len(self.shared)
        return len(self.shared) + own * (self.cost.extent.batch or 1)

    @property
    def parts_in_a_set(self) -> int:
        return len(self.members[0].cost.data_terms)

    @lazy
    def names(self) -> tuple[str, ...]:
        """Return the names of all the parameters. In a batch, ``a[7]`` is the own parameter a of set 7."""
        if not self.is_batch:
            return self.cost.names
        entries = [f"[{k}]" for k in range(self.sets)]
        names = []
        for name in self.cost.names:
            names += [name] if name in self.parameters.names else [name + entry for entry in entries]
        return tuple(names)

    @lazy
    def labels(self) -> list[str]:
        """Return the name of each part, which may be empty."""
        if not self.is_batch:
            return [term.label for term, _ in self.cost.data_terms]
        in_a_set = [term.label for term, _ in self.members[0].cost.data_terms]
        of_sets = [label and f"{label}[{k}]" for k in range(self.sets) for label in in_a_set]
        return of_sets + [term.label for term in self._other_parts]

    @property
    def _other_parts(self) -> list[Term]:
        return [term for term in self.others if not isinstance(term, Prior)]

    def locate(self, number: int) -> tuple[int, int]:
        """Return the member that has this data set, and the set's row in it."""
        return (0, number) if self.is_batch else (number, 0)

    def alone(self, number: int) -> Member:
        """Return this data set as a member by itself."""
        return self.members[0].alone(number) if self.is_batch else self.members[number]

    def part(self, number: int) -> tuple[Term, Array]:
        """Return the term and the places of its parameters, for a part as users count them."""
        if not self.is_batch:
            return self.cost.data_terms[number]
        row, within = divmod(number, self.parts_in_a_set)
        if row >= self.sets:
            term = self._other_parts[number - self.sets * self.parts_in_a_set]
            return term, self.shared[[self.parameters.names.index(name) for name in term.parameters.names]]
        [member] = self.members
        term, places = member.cost.data_terms[within]
        return term.rows(row), member.places[row, places]

    def heading(self) -> str:
        """Return the lines that say what is fitted to what."""
        if not self.is_batch:
            return "\n".join(member.cost.title() for member in self.members)
        shared = listed(self.parameters.names)
        return f"Global fit of {self.sets:,} data sets, which share {shared}. In each:\n{self.members[0].cost.title()}"

    def called(self, numbers: Sequence[int]) -> str:
        """Return what a message calls these data sets."""
        noun = "data set" if self.is_batch else "part"
        return f"{noun}{'s' * (len(numbers) > 1)} {listed(numbers, MOST_NAMED)}"

    def in_sets(self, finding: Finding, numbers: Sequence[int]) -> Finding:
        """Return one finding for these data sets, from that of the first. It is in the names of that set's cost."""
        first, *rest = numbers
        member, row = self.locate(first)
        place_of = dict(zip(self.members[member].cost.names, self.members[member].places[row].tolist(), strict=True))
        message = f"In {self.called([first])}: {finding.message}"
        if rest:
            message += f" So it is in {listed(rest, MOST_NAMED)}."
        return Finding(finding.code, message, tuple(self.names[place_of[name]] for name in finding.parameters))


def shared_parameters(cost: Cost, names: Sequence[str]) -> Parameters:
    """Return what the cost knows of the ranges and the starts of these parameters."""
    whole = cost.parameters
    limits = {name: whole.limits[name] for name in names if name in whole.limits}
    hints = {name: whole.hints[name] for name in names if name in whole.hints}
    return Parameters(tuple(names), limits, hints)
