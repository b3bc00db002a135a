"""These functions lead from a start that is incomplete, or at which the cost has no value, to a first minimum."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.search_data import thin
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.progress import progress
from keenfit.minima.descent import descend
from keenfit.minima.problems import problem_of, unit_of
from keenfit.minima.solution import BAD_FIT, Solution, Solutions
from keenfit.models.features import places_of
from keenfit.search.budget import THOROUGH, Budget
from keenfit.search.choice import choose
from keenfit.search.drawing.candidates import Candidates, are_lost, fixed_values, tamed
from keenfit.search.evidence import arrivals_needed
from keenfit.search.features.placement import PeakPlacer, placers_of
from keenfit.search.features.staying import placed_by
from keenfit.search.finishing import best_solution, on_all_data
from keenfit.search.landscape import ALL, SAMPLE, Landscape, landscape_of, solve_linear
from keenfit.search.naming.labels import relabelled
from keenfit.search.policy import Mandate, Search
from keenfit.search.proposers.base import Errand
from keenfit.solve.minimiser import minimise
from keenfit.solve.objective import ONLY_ROW
from keenfit.solve.problem import VALUE_ONLY, Problem
from keenfit.solve.space import ParameterSpace

_GUESSES = 64
_MOST_TAMINGS = 4
_DECISIVE = 16.0  # in χ²: four standard deviations
_SURELY_THERE = 5.0  # errors


def with_hints(cost: Cost, given: Array) -> Array:
    """Return the user's start, with the starts that the cost itself suggests where that has none."""
    hints = cost.parameters.hints
    return np.where(np.isnan(given), [hints.get(name, math.nan) for name in cost.names], given) if hints else given


def guess_start(cost: Cost, space: ParameterSpace, given: Array) -> Array:
    """Return a whole start without a search: the best of a few draws."""
    given = with_hints(cost, given)
    is_open = np.isnan(given)
    if not is_open.any():
        return given
    if cost.likelihood.is_squares and cost.is_linear(space):
        return np.nan_to_num(given)
    sample = thin(cost, SAMPLE)
    problem = Problem(sample.objective(space), space, unit_of(sample, space))
    linear = cost.linear(tuple(np.flatnonzero(is_open).tolist()))
    rng = np.random.default_rng(0)
    drawn = Candidates(cost, space, rng).draw(_GUESSES, given)
    for _ in range(_MOST_TAMINGS):
        theta, values = solve_linear(sample, problem, space.to_solver(drawn), ONLY_ROW.repeat(_GUESSES), linear)
        if not are_lost(cost, values).all():
            break
        drawn = tamed(drawn, is_open, rng)
    return space.to_user(theta[np.argmin(values)])


def start_where_there_is_a_value(found: Solutions, given: Array) -> None:
    """Fit again the rows whose start has no value. That is all the search that a cost with one minimum needs."""
    space = found.space
    for k, one in list(found.examined.items()):
        if not one.started:
            found[k] = descend(one.cost, space, guess_start(one.cost, space, np.where(space.free, math.nan, given)))


def placed(cost: Cost, space: ParameterSpace, given: Array) -> list[int]:
    """Return the free parameters with which the start says where peaks are."""
    if np.isnan(given[space.free]).all():
        return []
    found: set[int] = set()
    for placer in placers_of(cost, space.free):
        if isinstance(placer, PeakPlacer):
            for movers, is_placed in zip(placer.movers, placed_by(placer, given), strict=True):
                found.update(placer.places[places_of(movers & placer.free)].tolist() if is_placed else ())
    return sorted(found)


def settled_in_place(cost: Cost, space: ParameterSpace, given: Array, starts: Array) -> Array:
    """Return the thetas of a guessed start, fitted with the peaks held where the user has put them.

    With widths and heights that are only guessed, the first steps would throw the peaks far from their places.
    """
    held = placed(cost, space, given)
    if not 0 < len(held) < len(space.free_places):
        return starts
    problem = problem_of(cost, space).holding(held, space.to_solver(given))
    return minimise(problem, starts, np.arange(len(starts)), VALUE_ONLY).theta.copy()


def _new_search(land: Landscape, rows: Array, given: Array, fellows: Array, always: bool = False) -> Search:
    """Return a search that has no minimum yet, and whose restarts keep what the user has given."""
    kept = np.where(land.space.free, given, fixed_values(land.space))
    errand = Errand(given, kept, fellows, np.random.default_rng(0))
    return Search(land, rows, errand, Mandate(math.inf if always else arrivals_needed(land)))


def rough_minimum(cost: Cost, space: ParameterSpace, given: Array, budget: Budget) -> Array:
    """Return the values of the best minimum that a search of a sample finds within this budget, or NaN."""
    search = _new_search(landscape_of(cost, space, SAMPLE, budget), ONLY_ROW, given, np.empty((0, len(given))))
    search.explore()
    return np.where(search.best.started[0], space.to_user(search.best.theta[0]), np.nan)


@np.errstate(all="ignore")
def _search_alone(
    cost: Cost, spaces: Sequence[ParameterSpace], whole: ParameterSpace, given: Array, seeds: Array, always: bool
) -> Solution | None:
    """Return the minimum in the ``whole`` space that lies downhill from the best in the most promising of ``spaces``.

    The ``seeds`` are tried first.
    """
    with progress("Search", 100) as advance:
        budget = Budget(advance=advance)
        searches = []
        for space in spaces:
            land = landscape_of(cost, space, SAMPLE, budget)
            budget.renew(THOROUGH.of(land.work))
            searches.append(_new_search(land, ONLY_ROW, given, seeds, always))
            if len(spaces) > 1:
                searches[-1].explore(until_started=True)
            if searches[-1].evidence.misfit[0] < BAD_FIT:
                break
        search = min(searches, key=lambda one: one.best.reached[0]) if len(searches) > 1 else searches[0]
        search.explore()
        return best_solution([search, *on_all_data(search)], cost, whole)


def _narrower_spaces(cost: Cost, space: ParameterSpace, given: Array) -> list[ParameterSpace]:
    """Return the spaces in which to search first, if there are any.

    Peaks that the user has placed are held there. Several peaks of which nothing says which way they point are given
    one sign: else a few that nearly cancel can imitate anything, and no move leads out of that.
    """
    held = placed(cost, space, given)
    inner = space.holding(held, space.to_solver(given)) if held else space
    amplitudes = {int(at[k]) for view, at in cost.searchable for peak in view.features.peaks for k in peak.amplitudes}
    unsigned = [k for k in sorted(amplitudes) if space.lower[k] < 0 < space.upper[k] and np.isnan(given[k])]
    if len(unsigned) < 2:
        return [inner] if held else []
    is_unsigned = np.isin(np.arange(len(given)), unsigned)
    upwards = inner.with_limits(np.where(is_unsigned, 0, inner.lower), inner.upper)
    downwards = inner.with_limits(inner.lower, np.where(is_unsigned, 0, inner.upper))
    return [upwards, downwards]


def _may_point_the_other_way(best: Solution | None, k: int) -> bool:
    """Return whether a fit shows the signs of a tail on the wrong side: it fits badly, or does without one."""
    if best is None or not best.sound or best.misfit > BAD_FIT:
        return True
    return bool(abs(best.values[k]) < _SURELY_THERE * best.errors[k] or best.unbounded.any())


def _with_tails_on_either_side(
    cost: Cost, space: ParameterSpace, given: Array, best: Solution | None
) -> Solution | None:
    """Return the best fit, with each shape that the user has not pointed turned round if that is decisively better."""
    for k in space.inferred:
        if cost.names[k] not in cost.parameters.sided or not np.isnan(given[k]):
            continue
        if not _may_point_the_other_way(best, k):
            continue
        present = space if best is None else best.space
        is_turned = np.arange(len(given)) == k
        lower = np.where(is_turned, -present.upper, present.lower)
        turned = space.with_limits(lower, np.where(is_turned, -present.lower, present.upper))
        other = _search_alone(cost, [turned], turned, given, np.empty((0, len(given))), always=False)
        if other is None or not other.sound:
            continue
        if best is None or not best.started or other.fmin < best.fmin - _DECISIVE * other.unit:
            best = other
    return best


def complete(cost: Cost, space: ParameterSpace, given: Array, always: bool) -> tuple[Solution, bool]:
    """Return the fit of one problem from the best way to complete its start; and whether its search was narrowed."""
    hinted = with_hints(cost, given)
    first = None if np.isnan(hinted).any() else descend(cost, space, hinted)
    seeds = first.values[None] if first is not None and first.started else np.empty((0, len(given)))
    narrower = _narrower_spaces(cost, space, given)
    best = _search_alone(cost, narrower or [space], space, given, seeds, always)
    best = _with_tails_on_either_side(cost, space, given, best)
    if first is not None:
        best = choose(first, best, fixed_values(space), landscape_of(cost, space, ALL, Budget()))
    return best or descend(cost, space, guess_start(cost, space, given)), bool(narrower)


@np.errstate(all="ignore")
def complete_rows(cost: Cost, space: ParameterSpace, given: Array, starts: Array) -> Array:
    """Return a theta for each row of a batch, from a search whose starts they share. ``starts`` are tried first."""
    is_bad = cost.extent.bad_rows
    rows = np.arange(len(starts)) if is_bad is None else np.flatnonzero(~is_bad)
    if not rows.size:
        return starts
    held = placed(cost, space, given)
    inner = space.holding(held, space.to_solver(given)) if 0 < len(held) < len(space.free_places) else space
    land = landscape_of(cost, inner, ALL, Budget())
    land.budget.renew(len(rows) * THOROUGH.of(land.work))
    search = _new_search(land, rows, given, space.to_user(starts[:1]))
    search.explore()
    starts = starts.copy()
    starts[rows] = np.where(
        search.best.started[:, None], relabelled(land, search.best.theta, rows, given), starts[rows]
    )
    return starts
