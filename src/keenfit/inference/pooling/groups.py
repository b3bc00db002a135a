"""These records hold the data sets of a global fit: those of one cost, and those that are minimised as one batch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.minima.problems import unit_of
from keenfit.solve.objective import Objective
from keenfit.solve.objectives.sums import ByRow
from keenfit.solve.problem import Unit
from keenfit.solve.space import ParameterSpace


@dataclass(frozen=True, eq=False, kw_only=True)
class Stack:
    """A stack is some data sets whose parameters correspond. Its arrays have a row for each set.

    ``numbers``, ``places``, ``outer`` and ``where`` are as in a ``Member``. The outer parameters are held at the shared
    values while the others are minimised over, from ``theta`` and within ``lower`` and ``upper``. The ``space`` holds
    the limits of all the sets.

    ``rows`` are the sets' rows in their objective. In toys there is one set, the objective has a row for each
    *experiment*, and ``rows`` is None. Otherwise there is one experiment.
    """

    space: ParameterSpace
    outer: Array
    where: Array
    rows: Array | None
    numbers: Array
    places: Array
    lower: Array
    upper: Array
    theta: Array

    @lazy
    def free(self) -> Array:
        """Return which of each set's own parameters are free."""
        free = self.lower < self.upper
        free[:, self.outer] = False
        return np.asarray(free)

    def rows_in(self, experiments: Array) -> Array:
        """Return the objective's row for each set, in one of these experiments after the other."""
        return experiments if self.rows is None else np.tile(self.rows, len(experiments))

    def limits_at(self, theta: Array) -> ParameterSpace:
        """Return the limits of each set, with the outer parameters held where its row of ``theta`` has them."""
        return self.space.with_limits(self.lower, self.upper).holding(self.outer, theta)


@dataclass(frozen=True, eq=False, kw_only=True)
class Group(Stack):
    """A group is a stack of data sets that are rows of one cost."""

    cost: Cost

    def taken(self, which: Array | list[int]) -> Group:
        """Return the group of some of the sets."""
        assert self.rows is not None
        return replace(
            self,
            rows=self.rows[which],
            numbers=self.numbers[which],
            places=self.places[which],
            lower=self.lower[which],
            upper=self.upper[which],
            theta=self.theta[which],
        )

    def alone(self, k: int) -> Cost:
        """Return the cost of the k-th set, or in toys that of the k-th experiment."""
        return self.cost.rows(k if self.rows is None else int(self.rows[k]))

    @lazy
    def own_space(self) -> ParameterSpace:
        """Return the space in which the outer parameters are held, at whatever values."""
        lower = self.space.lower.copy()
        lower[self.outer] = self.space.upper[self.outer]
        return self.space.with_limits(lower, self.space.upper)

    @lazy
    def unit(self) -> Unit:
        return unit_of(self.cost, self.own_space)

    @lazy
    def is_linear(self) -> bool:
        """Return whether each set is a linear least-squares problem in its own parameters."""
        return self.cost.likelihood.is_squares and self.cost.is_linear(self.own_space)


@dataclass(frozen=True, eq=False, kw_only=True)
class Bundle(Stack):
    """A bundle is a stack that the loop takes as one batch. It is one group, or several like ones of a set each."""

    groups: tuple[Group, ...]

    @classmethod
    def of(cls, groups: Sequence[Group]) -> Bundle:
        first = groups[0]

        def joined(name: str) -> Array:
            arrays = [getattr(group, name) for group in groups]
            return np.asarray(arrays[0]) if len(arrays) == 1 else np.concatenate(arrays)

        return cls(
            groups=tuple(groups),
            space=first.space,
            outer=first.outer,
            where=first.where,
            rows=first.rows if len(groups) == 1 else np.arange(len(groups)),
            numbers=joined("numbers"),
            places=joined("places"),
            lower=joined("lower"),
            upper=joined("upper"),
            theta=joined("theta"),
        )

    def objective(self) -> Objective:
        """Return the objective whose rows are the sets."""
        objectives = [group.cost.objective(group.space) for group in self.groups]
        return objectives[0] if len(objectives) == 1 else ByRow(objectives)

    def spans(self) -> Iterator[tuple[Group, slice]]:
        """Yield each group, with the place of its sets among those of the bundle."""
        begin = 0
        for group in self.groups:
            end = begin + len(group.theta)
            yield group, slice(begin, end)
            begin = end


def bundles_of(groups: Sequence[Group]) -> list[Bundle]:
    """Return the groups in as few bundles as can be. A call of the loop takes far longer than a small set does."""
    alike = defaultdict[Hashable, list[Group]](list)
    for group in groups:
        alike[_form_of(group)].append(group)
    return [Bundle.of(some) for some in alike.values()]


def _form_of(group: Group) -> Hashable:
    """Return all that the runs of one batch have in common. A group whose cost has rows is like no other."""
    if group.cost.extent.batch is not None:
        return group
    limits = group.space.linear_limits
    return (
        len(group.cost.names),
        group.outer.tobytes(),
        group.where.tobytes(),
        group.space.transform,
        None if limits is None else (limits.weights.tobytes(), limits.least.tobytes()),
        group.cost.likelihood,
        group.unit,
        group.is_linear,
    )
