"""A survey finds the other minima beside that of a fit, which intervals, contours and posteriors must hold too.

It starts from the fit's minimum and not from what its search has met, so the answer does not depend on the start.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keenfit.costs.goodness import impossible
from keenfit.costs.search_data import thin
from keenfit.engine.ir.graph import Array
from keenfit.minima.problems import problem_of
from keenfit.minima.solution import Solution, Solutions
from keenfit.search.copies import Copies
from keenfit.search.doubts import doubtful_rows
from keenfit.search.exploration import ALL, SAMPLE, landscape_of
from keenfit.search.landscape import Budget, Landscape
from keenfit.search.lines import dips_along_lines
from keenfit.search.moves import Need, Proposal
from keenfit.search.placement import WavePlacer
from keenfit.search.relocation import moves_from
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
    if cost.is_linear(space) or not (cost.has_a_model or cost.templates):
        return Others.none(len(errors))
    budget = Budget()
    budget.grant(_WORK)
    size = SAMPLE if space.has_users_range.any() else _FEW_POINTS
    thinned = thin(cost, size)
    sample = landscape_of(thinned, space, SAMPLE, budget)
    sample.gain *= cost.extent.size / max(thinned.extent.size, 1)
    centre = solution.theta[None]
    starts = [space.to_solver(met.values)[None] for met in (solution.abandoned, solution.rival) if met is not None]
    starts.append(_promising(sample, centre, list(dips_along_lines(sample, centre, errors[None], ONLY_ROW))))
    if _may_have_a_feature_elsewhere(solution, sample):
        whole = landscape_of(cost, space, ALL, budget)
        here = whole.descend(centre, ONLY_ROW, _USUAL_STEPS)
        starts.append(_promising(whole, centre, list(_moves(whole, here))))
    return _distinct_minima(solution, errors, np.vstack(starts))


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
    order = np.argsort(gaps, kind="stable")
    return np.asarray(minima.theta[order[((gaps < _SLACK * WIDEST_GAP) & ~is_own)[order]]])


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
    is_wanted = minima.converged & (gaps < WIDEST_GAP) & has_curvature & ~impossible(solution.cost, values)
    is_wanted[0] = False
    if is_wanted.any():
        is_wanted &= gaps + _penalties_beside_the_first(solution, minima) < WIDEST_GAP
    found = Others(minima.theta, minima.root, gaps).taken(np.flatnonzero(is_wanted))
    return found.taken(copies.originals(found.theta, found.gaps))


def _penalties_beside_the_first(solution: Solution, minima: Minima) -> Array:
    """Return by how much more than the first the search would suspect each minimum, as it does a spike or an alias."""
    cost = solution.cost
    land = landscape_of(cost, solution.space, ALL, Budget())
    penalties = land.penalties(minima.theta, minima.diagonal / solution.unit, ~minima.regular)
    for k, values in enumerate(solution.space.to_user(minima.theta)):
        penalties[k] += sum(view.handicap(values[places]) for view, places in cost.searchable)
    return np.asarray(np.maximum(penalties - penalties[0], 0))
