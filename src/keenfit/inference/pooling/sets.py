"""This module fits and judges each data set of a global fit as a row of a batch is, with the shared parameters held."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.errors import Finding
from keenfit.inference.assessment.batch import assess, needs_no_assessment
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.assessment.verdict import failures
from keenfit.inference.ensembles.batches import run_rows
from keenfit.inference.ensembles.studies import fit_rows
from keenfit.inference.pooling.groups import Group
from keenfit.inference.pooling.layout import Member
from keenfit.minima.request import Searching
from keenfit.minima.row_request import RowSpaces
from keenfit.minima.solution import Solution, Solutions
from keenfit.search.strategy import solve_again, solve_each, solve_rows
from keenfit.solve.objective import ONLY_ROW

# A set that fails in one of these ways makes the whole fit invalid. One without a point to spare does not.
_FAILURES = frozenset({"not-converged", "degenerate", "collapsed", "inexact-integral", "given-differs"})


class Sets(NamedTuple):
    """These are one member's data sets as they stand. ``each`` has their spaces, with the shared parameters held.

    ``examined`` has the solutions of the rows that did not end in a plain minimum. ``failed`` has the findings of those
    that have been judged and found wanting.
    """

    member: Member
    each: RowSpaces
    theta: Array
    examined: Mapping[int, Solution] = {}
    failed: Mapping[int, list[Finding]] = {}

    def groups(self) -> list[Group]:
        """Return the sets as groups. One with integrals, a scale or a side of its own is a group by itself."""
        member = self.member
        whole = Group(
            cost=member.cost,
            space=member.each.common,
            outer=member.outer,
            where=member.where,
            rows=np.arange(len(self.theta)),
            numbers=member.numbers,
            places=member.places,
            lower=self.each.lower,
            upper=self.each.upper,
            theta=self.theta,
        )
        apart = [k for k, one in self.examined.items() if one.started and self._has_its_own_cost(one)]
        if not apart:
            return [whole]
        rest = np.delete(np.arange(len(self.theta)), apart)
        groups = [whole.taken(rest)] if rest.size else []
        for k in apart:
            one = self.examined[k]
            alone = replace(whole.taken([k]), cost=one.cost, rows=ONLY_ROW)
            groups.append(replace(alone, lower=one.space.lower[None], upper=one.space.upper[None]))
        return groups

    def _has_its_own_cost(self, one: Solution) -> bool:
        is_refined = not one.cost.likelihood.exact
        return is_refined or self.member.cost.extent.apart is not None or bool(one.cost.parameters.sided)

    def cost_of(self, k: int) -> Cost:
        """Return the cost of the k-th set, with the integrals that it was fitted with."""
        return self.examined[k].cost if k in self.examined else self.member.cost.rows(k)

    def errors_of(self, k: int) -> Array:
        """Return the errors of the k-th set's parameters, with the shared ones held."""
        if k in self.examined:
            return self.examined[k].errors
        return solve_again(self.cost_of(k), *self.each.of(k), False, self.theta[[k]])[0].errors


def _holding(each: RowSpaces, member: Member, shared: Array) -> RowSpaces:
    """Return the spaces of a member's sets with its outer parameters fixed at the shared values."""
    outer = member.outer
    given = each.given.copy()
    given[:, outer] = shared[member.where]
    theta = each.common.to_solver(given[0])

    def held(limits: Array) -> Array:
        limits = limits.copy()
        limits[..., outer] = theta[outer]
        return limits

    common = each.common.with_limits(held(each.common.lower), held(each.common.upper))
    return RowSpaces(common, held(each.lower), held(each.upper), given)


def first_sets(member: Member, shared: Array, search: Searching) -> Sets:
    """Return the sets at starts from which a descent will find their minima, for these shared values."""
    each = _holding(member.each, member, shared)
    cost = member.cost
    if cost.likelihood.is_squares and cost.likelihood.exact and cost.is_linear(each.common):
        anywhere = each.common.to_solver(np.where(np.isnan(each.given), 0.0, each.given))
        return Sets(member, each, np.minimum(np.maximum(anywhere, each.lower), each.upper))
    if cost.extent.batch is None:
        one = solve_rows(cost, *each.of(0), search)[0]
        return Sets(member, each, one.theta[None].copy(), {0: one})
    rows = fit_rows(cost, each, search, None).rows
    assert rows is not None
    if rows.each is None:  # the first row may have shown that a shape points the other way
        each = RowSpaces.alike(rows.space, each.given[0], len(each.given))
    return Sets(member._replace(cost=rows.cost), each, rows.states.theta, _by_row(rows.states.examined))


def judged_sets(sets: Sets, theta: Array, shared: Array, search: Searching) -> Sets:
    """Return the sets with their verdicts, after a second look at those whose minimum ``theta`` is in doubt."""
    cost = sets.member.cost
    each = _holding(sets.each, sets.member, shared)
    if cost.extent.batch is None:
        verdicts = _verdicts(cost, each, theta, search, True)
    else:
        are_alike = each.are_alike

        def arguments(some: slice | Array) -> tuple[Any, ...]:
            return cost.rows(some), each.rows(some), theta[some], search, are_alike

        verdicts = _Verdicts(*run_rows(_verdicts, cost, len(theta), arguments, "Data sets", None))
    return Sets(sets.member, each, verdicts.theta, _by_row(verdicts.examined), _by_row(verdicts.failed))


def _by_row(entries: Array) -> dict[int, Any]:
    return {k: entry for k, entry in enumerate(entries.tolist()) if entry}


class _Verdicts(NamedTuple):
    """These arrays have an entry for each row: its theta, and what ``Sets`` keeps of it or else None."""

    theta: Array
    examined: Array
    failed: Array


def _verdicts(cost: Cost, each: RowSpaces, theta: Array, search: Searching, are_alike: bool) -> _Verdicts:
    """Return the verdicts on the rows of one chunk."""
    found, given = _fitted_again(cost, each, theta, search, are_alike)
    verdicts = _Verdicts(found.theta, np.empty(len(found), object), np.empty(len(found), object))
    for k, one in found.examined.items():
        verdicts.examined[k] = one
    if needs_no_assessment(found):
        return verdicts
    for k in np.flatnonzero(~assess(found, given, resampled=True).valid).tolist():
        fit = Fit.of(found[k], given[k] if given.ndim == 2 else given, resampled=True)
        verdicts.failed[k] = [finding for finding in failures(fit) if finding.code in _FAILURES]
    return verdicts


def _fitted_again(
    cost: Cost, each: RowSpaces, theta: Array, search: Searching, are_alike: bool
) -> tuple[Solutions, Array]:
    """Return the rows' solutions from their minima, and the values that count as given: for all rows or for each."""
    space, given = each.of(0)
    if are_alike and not cost.estimates_its_scale:
        return solve_again(cost, space, given, search, theta), given
    values = np.where(each.lower < each.upper, np.clip(space.to_user(theta), *each.common.user_limits()), each.given)
    if cost.extent.batch is None:
        return solve_rows(cost, space, values[0], search), values[0]
    return solve_each(cost, each._replace(given=values), search, values[0]), values
