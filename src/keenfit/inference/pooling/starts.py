"""This module searches for the shared parameters of a global fit.

Single sets propose starts, a sample of the sets ranks them, and the best go on with all the data. So does the start
from all the sets merged into one, since a sample cannot judge a feature that shows only there.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.inference.pooling.layout import Layout, Member
from keenfit.inference.pooling.rounds import Outcome, Rank, first_round, settled
from keenfit.minima.request import Searching
from keenfit.minima.row_request import RowSpaces
from keenfit.minima.solution import Solution
from keenfit.search.naming.labels import with_waves_swapped
from keenfit.search.strategy import solve_rows

SAMPLED = 12  # data sets that rank the starts
_FITTED_ALONE = 4  # data sets that propose them; each takes a whole search
_MOST_RANKED = 3  # starts that go on with all the data
_ERRORS_FROM_A_WALL = 3.0
_SAME = 0.02  # in χ²: outcomes that are closer count as one minimum


def searched(layout: Layout, given: Array, search: Searching) -> Outcome:
    """Return the best outcome that a search finds for the shared values that are NaN in ``given``."""
    proposed = starts_from_single_sets(layout, given, search)
    sample = _sample(layout, SAMPLED)
    ranked = _best_distinct([first_round(layout, sample, start, search) for start in proposed]) or proposed[-1:]
    outcomes: list[Outcome] = []
    for start in starts_from_merged_sets(layout, given, search) + ranked:
        outcomes.append(first_round(layout, layout.members, start, search))
        if _repeats_the_best(outcomes):
            break
    return settled(layout, _last_of_the_best(outcomes), search)


def starts_from_single_sets(layout: Layout, given: Array, search: Searching) -> list[Array]:
    """Return the shared values that a few sets come to by themselves. The last start is the middle of those."""
    return _proposed_by(_sample(layout, _FITTED_ALONE), layout, given, search)


def starts_from_merged_sets(layout: Layout, given: Array, search: Searching) -> list[Array]:
    """Return the shared values that all the sets come to as one, if they can be merged; or else no start."""
    if not layout.is_batch:
        return []
    [member] = layout.members
    terms = [term.searchable.merged() if term.searchable else None for term, _ in member.cost.data_terms]
    if None in terms:
        return []
    cost = Cost(*filter(None, terms))
    if cost.names != member.cost.names:
        return []
    common = member.each.common
    typical = np.where(common.free, np.nan, np.median(member.each.given, axis=0))
    merged = member._replace(cost=cost, each=RowSpaces.alike(common, typical, 1))
    return _proposed_by([merged], layout, given, search)


def _sample(layout: Layout, count: int) -> list[Member]:
    """Return up to so many data sets, from all over."""
    numbers = np.unique(np.linspace(0, layout.sets - 1, count).round().astype(int))
    return [layout.alone(number) for number in numbers.tolist()]


def _proposed_by(members: Sequence[Member], layout: Layout, given: Array, search: Searching) -> list[Array]:
    """Return the shared values that each of these single sets comes to; and, unless that makes one, their middle."""

    def shared_in(member: Member, values: Array) -> Array:
        shared = np.full(len(given), np.nan)
        shared[member.where] = values[member.outer]
        return shared

    found = []
    variants = []
    for member in members:
        space, own = member.each.of(0)
        own[member.outer] = given[member.where]
        solution = solve_rows(member.cost, space, own, search)[0]
        if not solution.started:
            continue
        found.append(shared_in(member, solution.values))
        if len(members) > 1:
            variants += [shared_in(member, values) for values in _beside_its_walls(solution, member.outer)]
            # One set cannot tell which of two like waves is the shared one.
            variants += [shared_in(member, values) for values in with_waves_swapped(solution)]
    middle = _middle(layout, given, found)
    starts = [np.where(np.isfinite(shared), shared, middle) for shared in found + variants]
    if len(found) != 1:
        starts.append(middle)
    return [np.where(layout.space.free, np.clip(start, *layout.space.user_limits()), given) for start in starts]


def _beside_its_walls(solution: Solution, shared: Array) -> list[Array]:
    """Return values to both sides of a set's minimum, if a wall holds a shared parameter. Other sets need room."""
    is_pressed = np.zeros(len(solution.theta), dtype=bool)
    is_pressed[shared] = solution.pressed[shared]
    moves = np.where(is_pressed, _ERRORS_FROM_A_WALL * np.nan_to_num(solution.errors, posinf=0), 0)
    return [solution.values + side * moves for side in (1, -1)] if moves.any() else []


def _middle(layout: Layout, given: Array, found: Sequence[Array]) -> Array:
    """Return the median of what was found for each shared parameter; or else what was given, its hint, or 1."""
    hints = [layout.parameters.hints.get(name, 1.0) for name in layout.parameters.names]
    middle = np.where(np.isnan(given), hints, given)
    for k, values in enumerate(np.reshape(found, (-1, len(given))).T):
        if np.isfinite(values).any():
            middle[k] = np.median(values[np.isfinite(values)])
    return middle


def _best_distinct(outcomes: Sequence[Outcome]) -> list[Array]:
    """Return the shared values at the best few minima among these outcomes."""
    kept: list[Solution] = []
    for solution, _ in sorted(outcomes, key=attrgetter("rank")):
        if solution.started and all(abs(solution.fmin - other.fmin) > _SAME * solution.unit for other in kept):
            kept.append(solution)
    return [solution.values for solution in kept[:_MOST_RANKED]]


def _repeats_the_best(outcomes: Sequence[Outcome]) -> bool:
    """Return whether the last outcome has the minimum of the best one before it."""
    *earlier, last = outcomes
    if not earlier:
        return False
    best = min(outcome.rank for outcome in earlier)
    return abs(last.rank.fmin - best.fmin) < _SAME * last.solution.unit


def _last_of_the_best(outcomes: Sequence[Outcome]) -> Outcome:
    """Return the best outcome, or the last of equal ones.

    That comes from single sets, and so has their signs. With the signs of the merged one they may have taken aliases.
    """
    outcomes = [outcome for outcome in outcomes if not any(other.discredits(outcome) for other in outcomes)]
    best = min(outcome.rank for outcome in outcomes)
    return next(
        outcome
        for outcome in reversed(outcomes)
        if not outcome.rank > Rank(best.is_invalid, best.fmin + _SAME * outcome.solution.unit)
    )
