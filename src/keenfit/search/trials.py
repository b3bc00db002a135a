"""Proposals are tried here: all are screened, the best are followed downhill, and the minima are ranked."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from keenfit.costs.experiment import Experiment
from keenfit.costs.goodness import impossible
from keenfit.costs.term import Family
from keenfit.engine.ir.graph import Array
from keenfit.search.landscape import Landscape
from keenfit.search.penalties import scores_of
from keenfit.search.proposers.base import Proposal, Standing
from keenfit.solve.minima import Minima

SAME = 1e-3  # in χ²: minima that are closer in value are taken to be one
_UNCHANGED = 1e-6  # in χ²
_ON_NOTHING = 1e9  # in χ²: the gain of a first minimum
_STEPS_FOR_A_START = 8  # what its screening and its share of the descents come to
_NUMBERS_AT_ONCE = 1 << 21  # in the states of the candidates that are screened together


class Pace(NamedTuple):
    """Every start gets so many ``first_steps``. Then a few ``stragglers`` of each problem get ``more_steps``.

    ``fewest`` starts are tried whatever the budget is. ``with_amplitudes``, screening fits those as if linear.
    """

    first_steps: int
    stragglers: int
    more_steps: int
    fewest: int
    with_amplitudes: bool


class Tries(NamedTuple):
    """These are the minima that some starts have led to, the problem of each, and their gains in χ² on its minimum."""

    minima: Minima
    problems: Array
    gains: Array

    def places_of_best(self, count: int = 1, above: float = -np.inf) -> Array:
        """Return the places of up to so many distinct minima of each problem, which gain most and more than this."""
        is_above = self.gains > above
        if not is_above.any():
            return np.empty(0, np.int64)
        return lowest_of_each(self.problems, np.where(is_above, -self.gains, np.inf), count, SAME)

    def best_above(self, gain: float) -> Tries:
        """Return the best minimum of each problem that has one with more than this gain."""
        return self.taken(self.places_of_best(above=gain))

    def taken(self, which: Array) -> Tries:
        return Tries(self.minima[which], self.problems[which], self.gains[which])


def _ranked(problems: Array, values: Array, same: Array | float) -> tuple[Array, Array]:
    """Return the places of the finite values that differ by more than ``same``, and the rank of each in its problem."""
    order = np.lexsort((values, problems))
    order = order[np.isfinite(values[order])]
    owners = problems[order]
    sorted_values = values[order]
    tolerances = same if isinstance(same, float) else same[order[1:]]
    is_distinct = np.ones(len(order), dtype=bool)
    is_distinct[1:] = (owners[1:] != owners[:-1]) | (sorted_values[1:] - sorted_values[:-1] > tolerances)
    owners = owners[is_distinct]
    return order[is_distinct], np.arange(len(owners)) - owners.searchsorted(owners)


def lowest_of_each(problems: Array, values: Array, count: int, same: Array | float) -> Array:
    """Return the places of the ``count`` lowest finite values of each problem that differ by more than ``same``."""
    places, ranks = _ranked(problems, values, same)
    return np.asarray(places[ranks < count])


def follow(standing: Standing, proposals: Iterable[Proposal], pace: Pace) -> Tries | None:
    """Return the minima that the most promising of these starts lead to, or None if there is no such start."""
    land = standing.land
    chosen = [_promising(standing, proposal, pace) for proposal in proposals]
    if not any(len(problems) for _, problems in chosen):
        return None
    starts = np.concatenate([theta for theta, _ in chosen])
    problems = np.concatenate([problems for _, problems in chosen])
    rows = standing.rows[problems]
    minima = land.descend(starts, rows, pace.first_steps)
    if minima.exhausted.any() and land.affordable:
        unfinished = np.where(minima.exhausted, minima.value, np.inf)
        again = lowest_of_each(problems, unfinished, pace.stragglers, SAME * land.unit(unfinished))
        minima[again] = land.descend(minima.theta[again], rows[again], pace.more_steps)
    return compared(land, standing.minima, standing.rows, minima, problems)


def compared(land: Landscape, present: Minima, rows: Array, minima: Minima, problems: Array) -> Tries:
    """Return these minima with their gains on the ``present`` ones of their problems, which have these ``rows``.

    Where a problem has no minimum yet, any gains more than a real gain can be.
    """
    lowest = present.reached
    reached = minima.reached
    if land.cost.likelihood.family is Family.EVENTS:
        unfinished = np.flatnonzero(present.started & ~present.converged)
        lowest[unfinished[_are_no_fits(land, present.theta[unfinished], rows[unfinished])]] = np.inf
        would_gain = np.flatnonzero((reached < lowest[problems]) & ~minima.regular)
        reached[would_gain[_are_no_fits(land, minima.theta[would_gain], rows[problems[would_gain]])]] = np.inf
    has_a_minimum = lowest < np.inf
    np.minimum.at(lowest, problems, reached)
    unit = land.unit(lowest)
    scores = np.where(reached < np.inf, scores_of(land, minima, unit[problems]), np.inf)
    present_scores = lowest / unit + _ON_NOTHING
    if has_a_minimum.any():
        present_scores = np.where(has_a_minimum, scores_of(land, present, unit), present_scores)
    return Tries(minima, problems, present_scores[problems] - scores)


def _are_no_fits(land: Landscape, theta: Array, rows: Array) -> Array:
    """Return where a density is negative or has collapsed onto an event. Its likelihood then gains without bound."""
    is_no_fit = np.zeros(len(rows), dtype=bool)
    for k, (values, row) in enumerate(zip(land.space.to_user(theta), rows.tolist(), strict=True)):
        cost = land.cost.rows(row)
        is_no_fit[k] = impossible(cost, values[None])[0] or any(
            term.collapse(values[places], land.space.free[places]) for term, places in cost.having(Experiment)
        )
    return is_no_fit


def _promising(standing: Standing, proposal: Proposal, pace: Pace) -> tuple[Array, Array]:
    """Return the thetas of those starts that are worth a descent, and their problems."""
    land = standing.land
    # What cannot be afforded is left from the end, where the starts are less likely.
    affordable = max(land.affordable // _STEPS_FOR_A_START, pace.fewest)
    usable = np.flatnonzero(np.isfinite(land.space.to_solver(proposal.values)).all(axis=1))[:affordable]
    problems = proposal.problems[usable]
    if not usable.size:
        return proposal.values[usable], problems
    theta, reached = _screened(land, proposal.values[usable], standing.rows[problems], pace)
    unit = land.unit(reached)
    # Peaks of one kind have changed places for nothing.
    reached[abs(reached - standing.minima.reached[problems]) < _UNCHANGED * unit] = np.inf
    places, ranks = _ranked(problems, reached, SAME * unit)
    is_chosen = ranks < proposal.keep
    if proposal.others:
        upper_half = len(places) / len(standing.rows) / 2
        stride = max(int(upper_half / proposal.others), 1)
        is_chosen |= (ranks < upper_half) & (ranks % stride == 0)
    places = places[is_chosen]
    return theta[places], problems[places]


def _screened(land: Landscape, values: Array, rows: Array, pace: Pace) -> tuple[Array, Array]:
    """Return the screened thetas and their costs. Many are screened in lots, since each has a Hessian in memory."""
    at_once = max(_NUMBERS_AT_ONCE // (8 + values.shape[1]) ** 2, 1)
    if len(values) <= at_once:
        return land.screen(values, rows, pace.with_amplitudes)
    theta = np.empty_like(values)
    reached = np.empty(len(values))
    for begin in range(0, len(values), at_once):
        lot = slice(begin, begin + at_once)
        theta[lot], reached[lot] = land.screen(values[lot], rows[lot], pace.with_amplitudes)
    return theta, reached
