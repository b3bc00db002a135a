"""A survey finds the other minima beside that of a fit, which intervals, contours and posteriors must hold too.

It starts from the fit's minimum and not from what its search has met, so the answer does not depend on the start.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from keenfit.costs.goodness import impossible
from keenfit.costs.search_data import thin
from keenfit.engine.ir.graph import Array
from keenfit.minima.problems import problem_of
from keenfit.minima.solution import Solution, Solutions
from keenfit.models.features import places_of
from keenfit.search.budget import Budget
from keenfit.search.doubts import doubts_of
from keenfit.search.drawing.candidates import fixed_values
from keenfit.search.landscape import ALL, SAMPLE, Landscape, landscape_of
from keenfit.search.naming.copies import Copies
from keenfit.search.penalties import penalties_of
from keenfit.search.proposers.base import Errand, Need, Proposal, Standing
from keenfit.search.proposers.features import any_feature
from keenfit.search.proposers.lines import dips_along_lines
from keenfit.search.proposers.scatter import SCATTER, SWAPS
from keenfit.search.strategy import may_have_several_minima, open_phases
from keenfit.solve.errors.suspects import TRUSTED, on_limits
from keenfit.solve.minima import Minima
from keenfit.solve.minimiser import go_downhill
from keenfit.solve.objective import ONLY_ROW
from keenfit.solve.problem import Tolerance

WIDEST_GAP = 25.0  # in χ²: a minimum that is higher by more is excluded at five standard deviations
_WORK = 1e9  # operations for the descents of one survey, which is about 0.1 s
_WORK_OF_LINES = 1e10  # they keep to bounds of their own
_FEW_POINTS = 128  # enough to show the broad valleys that a ladder can meet
_STEPS = 40  # of a descent
_USUAL_STEPS = 8
_FEWEST_DESCENTS = 3
_SLACK = 2.0  # times the widest gap: a simpler cost, or a sample, judges a minimum only roughly
_SAME_PLACE = 1.0  # of the error that a parameter would have alone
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
    if not may_have_several_minima(cost, space):
        return Others.none(len(errors))
    thinned = thin(cost, SAMPLE if space.has_users_range.any() else _FEW_POINTS)
    sample = landscape_of(thinned, space, SAMPLE, Budget(_WORK_OF_LINES))
    sample.gain *= cost.extent.size / max(thinned.extent.size, 1)
    centre = solution.theta[None]
    starts = [space.to_solver(met.values)[None] for met in (solution.abandoned, solution.rival) if met is not None]
    dips, _ = dips_along_lines(sample, centre, errors[None], ONLY_ROW)
    sample.budget = Budget(_WORK)
    standing = _standing(sample, Minima.at(centre, np.diag(errors)[None]))
    blind = [one for one in (SWAPS, SCATTER) if one.applies(sample, standing.errand)]
    guesses = [_best_of(sample, proposal) for proposer in blind for proposal in proposer.propose(standing)]
    starts.append(_promising(sample, centre, [dips, *guesses]))
    if _may_have_a_feature_elsewhere(solution, sample):
        whole = landscape_of(cost, space, ALL, sample.budget)
        here = whole.descend(centre, ONLY_ROW, _USUAL_STEPS)
        moves = any_feature(_standing(whole, here)) if here.started[0] else ()
        starts.append(_promising(whole, centre, [move.values for move in moves]))
    return _distinct_minima(solution, errors, np.vstack(starts))


def _standing(land: Landscape, here: Minima) -> Standing:
    """Return the standing of the one problem, as if it fitted badly, so that proposers hold nothing back."""
    fixed = fixed_values(land.space)
    errand = Errand(fixed, fixed, np.empty((0, len(fixed))), np.random.default_rng(0))
    return Standing(land, here, ONLY_ROW, np.array([Need.GREAT]), errand)


def _best_of(land: Landscape, guesses: Proposal) -> Array:
    """Return those of these blind guesses that are lowest once their linear parameters have followed."""
    values = guesses.values[: int(_WORK_OF_SCREENING / land.work)]
    if not len(values):
        return values
    theta, reached = land.screen(values, ONLY_ROW.repeat(len(values)))
    order = np.argsort(reached, kind="stable")[: guesses.keep]
    return land.space.to_user(theta[order[np.isfinite(reached[order])]])


def _may_have_a_feature_elsewhere(solution: Solution, land: Landscape) -> bool:
    """Return whether a move is worth trying. A strong peak in a good fit has no other place, but a wave has aliases."""
    if not (solution.cost.likelihood.compiled and land.has_moves):
        return False
    return bool(land.wave_placers or doubts_of(Solutions.of(solution), solution.values).any[0])


def _promising(land: Landscape, centre: Array, starts: list[Array]) -> Array:
    """Return the minima of the simpler cost that these values lead to, and that may be low enough to matter."""
    values = np.vstack([centre[:0], *starts])
    values = values[np.isfinite(land.space.to_solver(values)).all(axis=1)]
    values = values[: max(int(_WORK / (_USUAL_STEPS * land.work)), _FEWEST_DESCENTS)]
    if not len(values):
        return values
    theta, reached = land.screen(values, ONLY_ROW.repeat(len(values)), with_amplitudes=True)
    affordable = max(land.affordable // _USUAL_STEPS, _FEWEST_DESCENTS)
    theta = np.vstack([centre, theta[np.argsort(reached, kind="stable")[:affordable]]])
    minima = land.descend(theta, ONLY_ROW.repeat(len(theta)), _STEPS)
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
    waves = land.wave_placers
    frequencies = [int(wave.places[k]) for wave in waves for mask in wave.movers for k in places_of(mask)]
    doubts_speed = not solution.space.has_users_range[frequencies].any()
    penalties = penalties_of(land, minima.theta, minima.diagonal / solution.unit, ~minima.regular, doubts_speed)
    for k, values in enumerate(solution.space.to_user(minima.theta)):
        penalties[k] += sum(view.handicap(values[places]) for view, places in cost.searchable)
    return np.asarray(np.maximum(penalties - penalties[0], 0))
