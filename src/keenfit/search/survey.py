"""A survey finds the other minima beside that of a fit, which intervals, contours and posteriors must hold too.

It starts from the fit's minimum and not from what its search has met, so the answer does not depend on the start.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from keenfit.costs.goodness import impossible
from keenfit.costs.search_data import thin
from keenfit.engine.ir.graph import Array
from keenfit.minima.origins import HasSets
from keenfit.minima.problems import problem_of
from keenfit.minima.solution import Solution, Solutions
from keenfit.models.features import places_of
from keenfit.search.doubts import doubtful_rows
from keenfit.search.exploration import ALL, SAMPLE, landscape_of
from keenfit.search.features.placement import WavePlacer
from keenfit.search.landscape import Budget, Landscape
from keenfit.search.naming.copies import Copies
from keenfit.search.proposers.base import Need, Proposal
from keenfit.search.proposers.lines import dips_along_lines, scanned_parameters
from keenfit.search.relocation import moves_from
from keenfit.search.strategy import open_phases
from keenfit.solve.errors.suspects import TRUSTED, on_limits
from keenfit.solve.minima import Minima
from keenfit.solve.minimiser import go_downhill
from keenfit.solve.objective import ONLY_ROW
from keenfit.solve.problem import Tolerance

WIDEST_GAP = 25.0  # in χ²: a minimum that is higher by more is excluded at five standard deviations
_WORK = 1e9  # operations for the descents of one survey, which is about 0.1 s
_FEW_POINTS = 128  # enough to show the broad valleys that a ladder can meet
_STEPS = 40  # of a descent
_USUAL_STEPS = 8
_FEWEST_DESCENTS = 3
_SLACK = 2.0  # times the widest gap: a simpler cost, or a sample, judges a minimum only roughly
_SAME_PLACE = 1.0  # of the error that a parameter would have alone
_MOST_SWAPS = 28  # all the pairs of eight parameters
_SCATTERED = 48  # points
_WIDEST_FACTOR = 8.0  # by which a scattered parameter differs from its value
_WORK_OF_GUESSES = 3e5  # operations for one step of all those that are followed downhill
_WORK_OF_SCREENING = 2e7  # operations for one evaluation of all the guesses of one kind
_FAR_WORSE = 1e-3  # times the conditioning of the fit itself
_PRECISELY = Tolerance(most=100)


class Others(NamedTuple):
    """These are minima beside a fit's own, the lowest first. Their ``gaps`` above it are in χ², and may be below 0.

    ``roots`` are those of the covariances of ``theta``. They are 0 where the curvature gives none.
    """

    theta: Array
    roots: Array
    gaps: Array

    @classmethod
    def none(cls, size: int) -> Others:
        return cls(np.empty((0, size)), np.empty((0, size, size)), np.empty(0))

    def taken(self, which: Array) -> Others:
        return Others(self.theta[which], self.roots[which], self.gaps[which])


@np.errstate(all="ignore")
def survey(solution: Solution, errors: Array) -> Others:
    """Return the distinct minima that are not much higher than this one, whose thetas have about these errors."""
    cost = solution.cost
    space = solution.space
    if cost.is_linear(space) or cost.having(HasSets):
        return Others.none(len(errors))
    budget = Budget()
    budget.grant(_WORK)
    size = SAMPLE if space.has_users_range.any() else _FEW_POINTS
    thinned = thin(cost, size)
    sample = landscape_of(thinned, space, SAMPLE, budget)
    sample.gain *= cost.extent.size / max(thinned.extent.size, 1)
    centre = solution.theta[None]
    starts = [space.to_solver(met.values)[None] for met in (solution.abandoned, solution.rival) if met is not None]
    proposals = list(dips_along_lines(sample, centre, errors[None], ONLY_ROW))
    if cost.likelihood.compiled:
        proposals += [_swaps(sample, centre), _scattered(sample, centre, errors)]
    starts.append(_promising(sample, centre, proposals))
    if _may_have_a_feature_elsewhere(solution, sample):
        whole = landscape_of(cost, space, ALL, budget)
        here = whole.descend(centre, ONLY_ROW, _USUAL_STEPS)
        starts.append(_promising(whole, centre, list(_moves(whole, here))))
    return _distinct_minima(solution, errors, np.vstack(starts))


def _swaps(land: Landscape, centre: Array) -> Proposal:
    """Return the minimum with each two of its parameters exchanged, as the two rates of a decay chain can be."""
    pairs = list(islice(combinations(scanned_parameters(land), 2), _MOST_SWAPS))
    values = np.tile(land.space.to_user(centre), (len(pairs), 1))
    for own, (first, second) in zip(values, pairs, strict=True):
        own[[first, second]] = own[[second, first]]
    return _best_of(land, values)


def _scattered(land: Landscape, centre: Array, errors: Array) -> Proposal:
    """Return points at which all the parameters have moved at once, by about their own size or across their range."""
    space = land.space
    scanned = scanned_parameters(land)
    rng = np.random.default_rng(0)
    shape = _SCATTERED * (len(scanned) > 1), len(errors)
    sizes = np.maximum(abs(centre), errors) * _WIDEST_FACTOR ** rng.uniform(-1, 1, shape)
    signs = np.where(space.lower >= 0, 1, np.where(space.upper <= 0, -1, rng.choice([-1, 1], shape)))
    in_the_range = space.lower + (space.upper - space.lower) * rng.random(shape)
    anywhere = np.where(space.has_users_range, in_the_range, signs * sizes)
    theta = np.tile(centre, (shape[0], 1))
    theta[:, scanned] = anywhere[:, scanned]
    return _best_of(land, space.to_user(space.clip(theta)))


def _best_of(land: Landscape, values: Array) -> Proposal:
    """Return those of these blind guesses that are lowest once their linear parameters have followed."""
    values = values[: int(_WORK_OF_SCREENING / land.work)]
    if len(values):
        theta, reached = land.screen(values, ONLY_ROW.repeat(len(values)))
        order = np.argsort(reached, kind="stable")[: max(int(_WORK_OF_GUESSES / land.work), _FEWEST_DESCENTS)]
        values = land.space.to_user(theta[order[np.isfinite(reached[order])]])
    return Proposal(values, ONLY_ROW.repeat(len(values)), len(values))


def _may_have_a_feature_elsewhere(solution: Solution, land: Landscape) -> bool:
    """Return whether a move is worth trying. A strong peak in a good fit has no other place, but a wave has aliases."""
    if not (solution.cost.likelihood.compiled and land.has_moves):
        return False
    if any(isinstance(placer, WavePlacer) for placer in land.placers):
        return True
    found = Solutions.of(solution)
    return bool(doubtful_rows(found, solution.values, found.misfit)[0])


def _moves(land: Landscape, here: Minima) -> Iterator[Proposal]:
    if here.started[0]:
        yield from moves_from(land, here, ONLY_ROW, np.array([Need.GREAT]))


def _promising(land: Landscape, centre: Array, proposals: list[Proposal]) -> Array:
    """Return the minima of the simpler cost that these proposals lead to, and that may be low enough to matter."""
    values = np.vstack([centre[:0], *(proposal.values for proposal in proposals)])
    values = values[np.isfinite(land.space.to_solver(values)).all(axis=1)]
    values = values[: max(int(_WORK / (_USUAL_STEPS * land.work)), _FEWEST_DESCENTS)]
    if not len(values):
        return values
    theta, reached = land.screen(values, ONLY_ROW.repeat(len(values)), amplitudes=True)
    affordable = max(land.affordable // _USUAL_STEPS, _FEWEST_DESCENTS)
    starts = np.vstack([centre, theta[np.argsort(reached, kind="stable")[:affordable]]])
    minima = land.descend(starts, ONLY_ROW.repeat(len(starts)), _STEPS)
    own = minima.reached[:1]
    gaps = (minima.reached - own) / land.unit(own)
    # The simpler cost has the fit's own minimum in a slightly different place, and most proposals lead back there.
    is_own = (abs(minima.theta - minima.theta[0]) <= _SAME_PLACE * minima.reaches[0]).all(axis=1)
    is_own[0] = True
    # Two minima that all the data can hardly tell apart are closer still in a sample, by the root of its share.
    widest = _SLACK * WIDEST_GAP / math.sqrt(land.gain)
    is_near = (gaps < widest) & ((gaps > -widest) | (land.gain == 1))
    order = np.argsort(gaps, kind="stable")
    return np.asarray(minima.theta[order[(is_near & ~is_own)[order]]])


def _distinct_minima(solution: Solution, errors: Array, starts: Array) -> Others:
    """Return the minima of the true cost that these starts lead to, each once and without copies."""
    copies = Copies(solution, errors)
    starts = copies.without_repeats(starts)
    if not len(starts):
        return Others.none(len(errors))
    problem = problem_of(solution.cost, solution.space)
    starts = np.vstack([solution.theta, starts])
    minima = go_downhill(problem, starts, ONLY_ROW.repeat(len(starts)), _PRECISELY)
    gaps = (minima.reached - solution.fmin) / solution.unit
    values = solution.space.to_user(minima.theta)
    # Where a feature has vanished, its place has no effect. That is a plateau, which any profile finds by itself.
    has_curvature = ((minima.diagonal != 0) | ~solution.space.free | solution.undetermined).all(axis=1)
    # A run that follows a level valley to infinity stops anywhere. It is told by a far worse conditioning.
    is_isolated = minima.conditioning >= min(TRUSTED, _FAR_WORSE * minima.conditioning[0])
    is_isolated |= on_limits(solution.space, minima.theta, minima.root).any(axis=1)
    is_wanted = minima.converged & (gaps < WIDEST_GAP) & has_curvature & is_isolated
    is_wanted &= ~impossible(solution.cost, values)
    is_wanted[0] = False
    if is_wanted.any():
        is_wanted &= gaps + _penalties_beside_the_first(solution, minima) < WIDEST_GAP
    found = Others(_with_nearest_phases(solution, minima.theta), minima.root, gaps).taken(np.flatnonzero(is_wanted))
    return found.taken(copies.originals(found.theta, found.gaps))


def _with_nearest_phases(solution: Solution, theta: Array) -> Array:
    """Return these thetas with each phase that has no limits within half a turn of the solution's."""
    is_open = open_phases(solution.cost, solution.space)
    turns = np.round((theta - solution.theta) / math.tau)
    return np.where(is_open, theta - math.tau * turns, theta)


def _penalties_beside_the_first(solution: Solution, minima: Minima) -> Array:
    """Return by how much more than the first the search would suspect each minimum, as it does a spike or an alias."""
    cost = solution.cost
    land = landscape_of(cost, solution.space, ALL, Budget())
    # A user who has given a range has said which frequencies are to be believed.
    waves = [placer for placer in land.placers if isinstance(placer, WavePlacer)]
    frequencies = [int(wave.places[k]) for wave in waves for mask in wave.movers for k in places_of(mask)]
    doubts_speed = not solution.space.has_users_range[frequencies].any()
    penalties = land.penalties(minima.theta, minima.diagonal / solution.unit, ~minima.regular, doubts_speed)
    for k, values in enumerate(solution.space.to_user(minima.theta)):
        penalties[k] += sum(view.handicap(values[places]) for view, places in cost.searchable)
    return np.asarray(np.maximum(penalties - penalties[0], 0))
