"""These functions decide which of several minima of the true cost stands."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from keenfit.costs import integrals
from keenfit.costs.cost import Cost
from keenfit.costs.goodness import impossible
from keenfit.costs.search_data import for_comparing
from keenfit.engine.ir.graph import Array
from keenfit.minima.solution import BAD_FIT, OtherMinimum, Solution
from keenfit.search.features.staying import kept_share
from keenfit.search.landscape import Landscape
from keenfit.search.objections import CLEARLY, Misfit, misfit_of, objection, objection_without_a_start
from keenfit.search.penalties import UNSOUND, penalties_of
from keenfit.solve.objective import ONLY_ROW

_BARELY = 0.01  # in χ²: what a rival must gain on a fit without a start


def _trusted_value(one: Solution) -> float:
    """Return a solution's minimum. One that is not sound may owe it to coarse integrals, so finer ones check it."""
    finer = None if one.sound or not one.started else integrals.stricter(one.cost)
    if finer is None:
        return one.fmin
    return float(np.maximum(one.fmin, finer.objective(one.space).values(one.theta[None], ONLY_ROW)[0]))


def _robust_scale(cost: Cost) -> float:
    """Return the product of the scales that the robust losses of a cost have estimated."""
    return math.prod(view.robust_scale for view, _ in cost.searchable if view.robust_scale is not None)


@np.errstate(all="ignore")
def _on_one_scale(solutions: Sequence[Solution]) -> Array:
    """Return the minima in one unit of χ², with infinity for those that are no fit at all."""
    started = [one for one in solutions if one.started]
    if not started:
        return np.full(len(solutions), np.inf)
    values = np.array([_trusted_value(one) for one in solutions])
    if started[0].cost.likelihood.robust:  # each may have a scale of its own, in which it would seem as good as any
        finest = min(started, key=lambda one: _robust_scale(one.cost))
        thetas = np.array([one.theta for one in solutions])
        values = for_comparing(finest.cost).objective(finest.space).values(thetas, ONLY_ROW.repeat(len(thetas)))
    values = values / min(one.unit for one in started)
    for k, one in enumerate(solutions):
        if not one.started or one.collapse or impossible(one.cost, one.values[None])[0]:
            values[k] = np.inf
        else:
            values[k] += sum(view.handicap(one.values[places]) for view, places in one.cost.searchable)
    return np.asarray(np.nan_to_num(values, nan=np.inf, posinf=np.inf))


@np.errstate(all="ignore")
def _penalties(solutions: Sequence[Solution], land: Landscape) -> Array:
    """Return in χ² how suspect each solution is."""
    thetas = np.array([one.theta for one in solutions])
    is_unsound = np.array([not one.sound for one in solutions])
    curvatures = np.array([2 / one.variances for one in solutions])
    return np.asarray(penalties_of(land, thetas, curvatures, is_unsound) + UNSOUND * is_unsound)


def best_among(solutions: Sequence[Solution], land: Landscape) -> Solution:
    """Return the solution that is lowest with its penalty, where no start speaks for any."""
    if len(solutions) == 1:
        return solutions[0]
    return solutions[int(np.argmin(_on_one_scale(solutions) + _penalties(solutions, land)))]


def choose(first: Solution, rival: Solution | None, given: Array, land: Landscape) -> Solution:
    """Return the solution that stands, with a note of the other if the user should know of it.

    ``first`` is the fit from the user's start, or the best so far.
    """
    if rival is None or not rival.started:
        return first
    own_value, rivals_value = _on_one_scale([first, rival])
    own_penalty, rivals_penalty = _penalties([first, rival], land)
    if not (first.sound and own_value < np.inf):
        margin = 0 if rival.sound else CLEARLY
        is_better = rivals_value + rivals_penalty < own_value + own_penalty - margin
        # A likelihood that has not converged may have no bound at all.
        runs_away = not (first.converged or first.cost.likelihood.is_squares)
        gives_way = is_better or not first.started or (runs_away and rival.sound and rivals_value < np.inf)
        return _in_place_of(first, rival, given, math.inf) if gives_way else first
    gap = own_value - rivals_value
    has_start = bool((first.space.free & ~np.isnan(given)).any())
    is_from_the_start = has_start and not first.abandoned
    # An alias or a spike that the user has asked for is not suspect, and only a lower minimum is ever a rival to it.
    if is_from_the_start and (gap > _BARELY or kept_share(land.placers, first.values[None], given)[0] == 1):
        own_penalty = min(own_penalty, rivals_penalty)
    gain = gap + own_penalty - rivals_penalty
    if not gain > _BARELY:
        return first
    shared = misfit_of(rival) if has_start or first.misfit > BAD_FIT else Misfit()
    if not has_start:
        why = objection_without_a_start(first, rival, gain, shared)
    elif rival.sound and (first.abandoned or _only_leaves_a_limit(first, gain)):
        why = ""
    else:
        why = objection(land.placers, first, rival, given, gain, shared)
    if not why:
        return _in_place_of(first, rival, given, gap)
    known_gap = _BARELY if first.rival is None else max(first.rival.gap, _BARELY)
    is_news = gain > CLEARLY * shared.noise and gap > known_gap
    return replace(first, rival=OtherMinimum(rival.values, gap, why)) if is_news else first


def _only_leaves_a_limit(first: Solution, gain: float) -> bool:
    """Return whether a rival with this gain is merely the same fit a little way off its limit."""
    return bool(gain < CLEARLY and (first.limited | first.unbounded).any())


def _in_place_of(first: Solution, rival: Solution, given: Array, gap: float) -> Solution:
    """Return the rival, with a note of where the fit from the user's whole start had ended."""
    if np.isnan(given).any():
        return rival
    earliest = first.abandoned or OtherMinimum(first.values, 0.0)
    return replace(rival, abandoned=OtherMinimum(earliest.values, earliest.gap + gap))
