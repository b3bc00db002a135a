"""Fitting and judging each data set of a global fit, with the shared parameters held."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.ensembles.batches import run_rows
from keenfit.inference.ensembles.outcomes import record
from keenfit.inference.ensembles.studies import fit_rows, split
from keenfit.inference.pooling.groups import Group
from keenfit.inference.pooling.layout import Member
from keenfit.minima.request import Searching
from keenfit.minima.row_request import RowSpaces
from keenfit.minima.solution import Solution
from keenfit.search.strategy import solve_again, solve_each, solve_rows


class Sets(NamedTuple):
    """One member's data sets as they stand. ``examined`` are those that did not end in a plain minimum, and ``codes``
    has the findings of each, once they have been judged."""

    member: Member
    each: RowSpaces
    theta: Array
    examined: dict[int, Solution]
    codes: Sequence[tuple[str, ...]] = ()

    def groups(self) -> list[Group]:
        """A set with integrals or a scale of its own is a group by itself."""
        member, each = self.member, self.each
        arrays = member.places, member.outer, member.where, each.lower, each.upper, self.theta
        whole = Group(member.cost, member.each.common, np.arange(len(self.theta)), *arrays)
        apart = {k: one for k, one in self.examined.items() if one.started and _is_its_own(one, member)}
        rest = np.delete(np.arange(len(self.theta)), [*apart])
        groups = [whole.taken(rest) if apart else whole] * bool(rest.size)
        for k, one in apart.items():
            arrays = (
                member.places[[k]],
                member.outer,
                member.where,
                one.space.lower[None],
                one.space.upper[None],
                self.theta[[k]],
            )
            groups.append(Group(one.cost, member.each.common, np.zeros(1, np.int64), *arrays))
        return groups

    def fit(self, k: int) -> Fit:
        space, given = self.each.of(k)
        one = self.examined.get(k) or solve_again(self.member.cost.rows(k), space, given, False, self.theta[[k]])[0]
        return Fit.of(one, given, resampled=True)


def _is_its_own(one: Solution, member: Member) -> bool:
    apart = member.cost.extent.apart
    return not one.cost.likelihood.exact or apart is not None or bool(one.cost.parameters.sided)


def _held(member: Member, values: Array) -> RowSpaces:
    common, outer, own = member.each.common, member.outer, values[member.where]
    lower, upper, given = (np.array(one) for one in member.each[1:])
    given[:, outer] = own
    theta = common.to_solver(np.nan_to_num(given[0], nan=1))
    lower[:, outer] = upper[:, outer] = theta[outer]
    return RowSpaces(common.holding(outer, theta)._replace(inferred=common.inferred), lower, upper, given)


def first_sets(member: Member, values: Array, search: Searching) -> Sets:
    each, cost = _held(member, values), member.cost
    if cost.likelihood.is_squares and cost.likelihood.exact and cost.is_linear(each.common):
        return Sets(member, each, np.clip(each.common.to_solver(np.nan_to_num(each.given)), each.lower, each.upper), {})
    if cost.extent.batch is None:
        one = solve_rows(cost, *each.of(0), search)[0]
        return Sets(member, each, one.theta[None].copy(), {0: one})
    rows = fit_rows(cost, each, search, None).rows
    assert rows is not None
    each = (
        each._replace(
            common=rows.space,
            lower=np.tile(rows.space.lower, (len(each.given), 1)),
            upper=np.tile(rows.space.upper, (len(each.given), 1)),
        )
        if rows.each is None
        else each
    )
    return Sets(member._replace(cost=rows.cost), each, rows.states.theta, _examined(rows.states.examined))


def _examined(solutions: Array) -> dict[int, Solution]:
    return {k: one for k, one in enumerate(solutions.tolist()) if one is not None}


def _again(cost: Cost, each: RowSpaces, theta: Array, search: Searching, are_alike: bool) -> tuple[Array, ...]:
    space, given = each.of(0)
    if are_alike and not cost.estimates_its_scale:
        return record(solve_again(cost, space, given, search, theta), given, resampled=True)
    values = np.where(each.lower < each.upper, np.clip(space.to_user(theta), *each.common.user_limits()), each.given)
    if cost.extent.batch is None:
        return record(solve_rows(cost, space, values[0], search), values[0], resampled=True)
    return record(solve_each(cost, each._replace(given=values), search, values[0]), values, resampled=True)


def judged_sets(sets: Sets, theta: Array, values: Array, search: Searching) -> Sets:
    """From their minima ``theta`` for these shared values: with a second look at those that are in doubt."""
    member = sets.member
    each = _held(member._replace(each=sets.each), values)
    cost, are_alike = member.cost, each.are_alike

    def arguments(some: slice | Array) -> tuple[Any, ...]:
        return cost.rows(some), each.rows(some), theta[some], search, are_alike

    outcomes, states = split(run_rows(_again, cost, len(theta), arguments, "Data sets", None))
    return Sets(member, each, states.theta, _examined(states.examined), outcomes.codes.tolist())
