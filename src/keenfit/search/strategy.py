"""When to search: the one policy, for each row of a cost."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from keenfit.costs import integrals
from keenfit.costs.cost import Cost
from keenfit.costs.term import Family
from keenfit.engine.ir.graph import Array
from keenfit.minima.descent import descend_rows, inexact_rows
from keenfit.minima.origins import HasSets
from keenfit.minima.problems import problem_of
from keenfit.minima.request import Searching
from keenfit.minima.solution import Solutions
from keenfit.search.doubts import doubtful_rows, is_clear
from keenfit.solve.minimiser import minimise
from keenfit.solve.problem import Tolerance
from keenfit.solve.space import ParameterSpace

if TYPE_CHECKING:
    from keenfit.minima.row_request import RowSpaces

_LITTLE_DATA = 32  # points


def solve_rows(
    cost: Cost,
    space: ParameterSpace,
    given: Array,
    search: Searching,
    start: Array | None = None,
    resampled: bool = False,
) -> Solutions:
    """``given`` has the user's values, with NaN for those left out. A batch needs the ``start`` from ``pilot``."""
    count, numbers, free = cost.extent.batch or 1, given.tolist(), space.free_places
    searching = search is not False and bool(free) and cost.has_a_model
    linear = searching and len(cost.linear(free)) == len(free)
    has_formulas = search is not False and not searching and _is_curved_without_a_model(cost, free)
    morphs, full_steps = bool(cost.parameters.morphs) and search is not False, linear and cost.likelihood.is_squares
    if cost.extent.batch is not None and cost.estimates_its_scale:
        return _one_by_one(cost, space, given, search, resampled)
    is_complete, is_narrowed = not any(map(math.isnan, numbers)), False
    if is_complete and cost.likelihood.compiled and not morphs:
        theta = space.to_solver(given)
        starts = np.tile(theta, (count, 1)) if count > 1 else theta[None]
        found = descend_rows(cost, space, starts, full_steps, linear or not searching)
        # Most fits end here, and never load the search.
        if not (searching or has_formulas) or (found.regular and linear):
            return found
        if searching and found.regular and search == "auto" and is_clear(found, given, theta, resampled):
            return found
    else:
        from keenfit.search.starts import first_minima

        found, is_narrowed = first_minima(cost, space, given, start, searching and not linear, morphs, full_steps)
    from keenfit.search.naming.symmetries import tidy
    from keenfit.search.policy import Review, review
    from keenfit.search.starts import drop_phantoms, restart
    from keenfit.search.systematics.morphs import mirror_morphs

    was_searched = not (is_complete or is_narrowed)
    if linear:
        restart(found, given)
    elif searching and not (was_searched and cost.extent.batch is None):
        review(found, given, search is True and not was_searched, resampled, moved=was_searched)
    # Little data shows the other proposers little, and makes a scan cheap.
    is_small = cost.extent.batch is None and cost.extent.size < _LITTLE_DATA and cost.likelihood.compiled
    if has_formulas or (searching and not linear and is_small and (search is True or not is_complete)):
        Review(found, given, resampled).scan_lines()
    if morphs:
        mirror_morphs(found, given)
    if searching and not linear:
        tidy(found, given, not is_complete)
    if searching and cost.likelihood.family is Family.EVENTS and not resampled:
        drop_phantoms(found)
    return found


def _is_curved_without_a_model(cost: Cost, free: tuple[int, ...]) -> bool:
    """Return whether scales or constraints are formulas that may have several minima. Global fits search otherwise."""
    return len(cost.linear(free)) < len(free) and not cost.having(HasSets)


def open_phases(cost: Cost, space: ParameterSpace) -> Array:
    """Return for each parameter whether it is a phase without limits, which may be moved by whole turns."""
    is_phase = [name in cost.parameters.phases for name in cost.names]
    return np.asarray(~space.confined & is_phase)


def with_phases_wrapped(found: Solutions) -> Solutions:
    """Into (−π, π], unless they have limits. Toys do without this, since their pulls would leap by a turn."""
    if not found.cost.parameters.phases:
        return found
    space = found.space
    is_open = open_phases(found.cost, space)

    def wrapped(theta: Array) -> Array:
        turns = np.ceil(np.nan_to_num(theta, posinf=0, neginf=0) / math.tau - 0.5)
        return np.asarray(theta - math.tau * turns * is_open)

    found.theta[:] = wrapped(found.theta)
    for k, one in found.examined.items():
        found.examined[k] = (
            one if (theta := wrapped(one.theta)).tobytes() == one.theta.tobytes() else replace(one, theta=theta)
        )
    return found


def solve_each(cost: Cost, each: RowSpaces, search: Searching, start: Array) -> Solutions:
    """For rows with their own starts or limits. Those that do not end in a clear minimum are fitted as if alone."""
    space, rows = each.common, np.arange(len(each.given))
    starts = space.to_solver(np.where(np.isnan(each.given), start, each.given))
    limits = space.with_limits(each.lower, each.upper)
    problem = problem_of(cost, space).within(limits)
    minima = minimise(problem, starts, rows, Tolerance(most=200))
    found = Solutions(cost, space, *minima.estimates(), regular=False)
    is_done = minima.regular & (limits.free == space.free).all(axis=1)
    is_done &= not (search is True or cost.parameters.morphs or cost.estimates_its_scale) and cost.extent.apart is None
    is_done &= ~inexact_rows(found, problem.objective)
    if search is not False and not cost.is_linear(space):
        is_done &= ~doubtful_rows(found, each.given, found.misfit) & ~(found.theta * each.given < 0).any(axis=1)
    for k in np.flatnonzero(found.usable & ~is_done).tolist():
        found[k] = solve_rows(cost.rows(k), *each.of(k), search)[0]
    return found


def solve_again(cost: Cost, space: ParameterSpace, given: Array, search: Searching, theta: Array) -> Solutions:
    """From minima that were searched for under other fixed values."""
    found = descend_rows(cost, space, theta)
    if search is not False and space.free.any() and cost.predictors and not cost.is_linear(space):
        from keenfit.search.policy import review

        review(found, given, False, False, moved=False)
    return found


def _one_by_one(cost: Cost, space: ParameterSpace, given: Array, search: Searching, resampled: bool) -> Solutions:
    """Each row has a cost of its own, so none can learn from another."""
    count, size = cost.extent.batch or 1, len(given)
    arrays = np.zeros((count, size)), np.zeros(count), np.ones(count), np.zeros((count, size, size))
    found = Solutions(cost, space, *arrays, regular=False)
    for k in np.flatnonzero(found.usable).tolist():
        found[k] = solve_rows(cost.rows(k), space, given, search, resampled=resampled)[0]
    return found


def pilot(cost: Cost, space: ParameterSpace, given: Array, search: Searching) -> tuple[Cost, ParameterSpace, Array]:
    """A batch as its first row shows it should be fitted: with integrals that suit it, with its shapes pointing the
    right way, and from a whole start."""
    from keenfit.search.starts import guess_start

    bad = cost.extent.bad_rows
    first = cost.rows(0 if bad is None else int(np.argmin(bad)))
    start, incomplete = guess_start(first, space, given), bool(np.isnan(given).any())
    if cost.predictors and (not cost.likelihood.exact or (incomplete and search is not False)):
        solution = solve_rows(first, space, given, search)[0]
        space, start = solution.space, solution.values if solution.sound and incomplete else start
        return integrals.refine(cost, solution.values if solution.sound else start), space, start
    return cost, space, start
