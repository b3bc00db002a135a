"""These functions take each row of a cost from the user's request to its minimum, with a search where it needs one."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from keenfit.costs import integrals
from keenfit.costs.cost import Cost
from keenfit.costs.fidelity import check_early
from keenfit.costs.term import Family
from keenfit.engine.ir.graph import Array
from keenfit.minima.descent import descend_rows, inexact_rows
from keenfit.minima.origins import HasSets
from keenfit.minima.problems import problem_of
from keenfit.minima.request import Searching
from keenfit.minima.solution import Solution, Solutions
from keenfit.search.doubts import UNEASY, doubts_of, is_clear
from keenfit.solve.minimiser import minimise
from keenfit.solve.problem import Tolerance
from keenfit.solve.space import ParameterSpace

if TYPE_CHECKING:
    from keenfit.minima.row_request import RowSpaces

_MOST_RUGGED = 2048  # points

# Most fits never search, so the modules that do are imported where they are needed.


def solve_rows(
    cost: Cost,
    space: ParameterSpace,
    given: Array,
    search: Searching,
    start: Array | None = None,
    resampled: bool = False,
) -> Solutions:
    """Return the best minimum of each row.

    ``given`` has the user's values, with NaN for those left out. A batch needs the ``start`` from ``pilot``.
    """
    if cost.extent.batch is not None and cost.estimates_its_scale:
        return _one_by_one(cost, space, given, search, resampled)
    if search is False:
        return descend_rows(cost, space, _starts(cost, space, given, start))
    if not may_have_several_minima(cost, space):
        is_a_parabola = cost.likelihood.is_squares and cost.has_a_model
        found = _descend(cost, space, _starts(cost, space, given, start), full_steps=is_a_parabola)
    elif cost.has_a_model and _is_incomplete(given):
        found = _without_a_start(cost, space, given, start, search, resampled)
        _give_natural_names(found, given)
    else:
        starts = _starts(cost, space, given, start)
        found = _descend(cost, space, starts, is_last_word=not cost.has_a_model)
        is_plain = found.regular and search == "auto" and cost.likelihood.compiled
        if not (is_plain and is_clear(found, starts[0], resampled)):
            _give_natural_names(found, given)  # a sign that a symmetry turns back is no cause for doubt
            if _look_again(found, given, search, resampled, always=search is True):
                _give_natural_names(found, given)
    if not (found.regular and cost.likelihood.smooth) or cost.parameters.morphs:
        _mend(found, given, resampled)
    return found


def _is_incomplete(given: Array) -> bool:
    return any(map(math.isnan, given.tolist()))


def may_have_several_minima(cost: Cost, space: ParameterSpace) -> bool:
    """Return whether the cost is one that is searched. A global fit searches its sets in its own way."""
    return not cost.is_linear(space) and (cost.has_a_model or not cost.having(HasSets))


def _starts(cost: Cost, space: ParameterSpace, given: Array, start: Array | None) -> Array:
    """Return a theta for each row: the user's start, which is guessed where it is left out."""
    is_incomplete = _is_incomplete(given)
    if start is None and (is_incomplete or not cost.likelihood.compiled):
        from keenfit.search.starts import guess_start

        start = guess_start(cost, space, given)
        check_early(cost, start)
    theta = space.to_solver(start if start is not None and is_incomplete else given)
    starts = theta[None] if cost.extent.batch is None else np.tile(theta, (cost.extent.batch, 1))
    if not is_incomplete:
        return starts
    from keenfit.search.starts import settled_in_place

    return settled_in_place(cost, space, given, starts)


def _descend(
    cost: Cost, space: ParameterSpace, starts: Array, full_steps: bool = False, is_last_word: bool = True
) -> Solutions:
    """Return where each row goes downhill from its theta. The shapes of templates are the last to change."""
    if cost.parameters.morphs:
        from keenfit.search.systematics.morphs import start_morphs

        starts = start_morphs(cost, space, starts)
    return descend_rows(cost, space, starts, full_steps, is_last_word)


def _without_a_start(
    cost: Cost, space: ParameterSpace, given: Array, start: Array | None, search: Searching, resampled: bool
) -> Solutions:
    """Return the best minimum of each row, from the best way to complete the user's start."""
    from keenfit.search.agreement import agreed_minimum

    agreed = agreed_minimum(cost, space, given) if search == "auto" else None
    if agreed is not None:
        found = descend_rows(cost, space, agreed.theta)
        if found.regular and is_clear(found, agreed.theta[0], resampled) and found.misfit[0] < UNEASY:
            return found
    from keenfit.search.starts import complete, complete_rows, guess_start

    if cost.extent.batch is not None:
        assert start is not None
        starts = complete_rows(cost, space, given, np.tile(space.to_solver(start), (cost.extent.batch, 1)))
        found = _descend(cost, space, starts)
        _look_again(found, given, search, resampled, always=False)
        return found
    if not cost.likelihood.compiled:
        check_early(cost, guess_start(cost, space, given))
    solution, was_narrowed = complete(cost, space, given, always=search is True)
    found = Solutions.of(solution)
    if was_narrowed:  # no move has been tried yet in the whole space
        _look_again(found, given, search, resampled, always=False, must_move=True)
    return found


def _look_again(
    found: Solutions, given: Array, search: Searching, resampled: bool, always: bool, must_move: bool = False
) -> bool:
    """Search the rows that are in doubt, in place. Return whether any has moved.

    With ``always`` every row is searched thoroughly, and with ``must_move`` each at least tries its moves.
    """
    doubts = doubts_of(found, given, resampled)
    if must_move:
        doubts = doubts._replace(is_faint=found.usable)
    if not (always or doubts.any.any()):
        return False
    from keenfit.search.agreement import is_agreed_on

    if not always and doubts.are_only_of_misfit and found.sound.all() and is_agreed_on(found):
        return False
    from keenfit.search.review import review

    def fit_alone(k: int) -> Solution:
        return solve_rows(found.cost.rows(k), found.space, given, search, resampled=resampled)[0]

    before = found.theta.copy()
    review(found, given, doubts, always, resampled, fit_alone)
    return not np.array_equal(found.theta, before, equal_nan=True)


def _give_natural_names(found: Solutions, given: Array) -> None:
    """Move each minimum to the most natural of its copies, in place."""
    if found.cost.has_a_model or found.cost.likelihood.compiled:
        from keenfit.search.naming.symmetries import meet_constraints, put_in_order, tidy

        is_incomplete = _is_incomplete(given)
        tidy(found, given, is_incomplete)
        if is_incomplete:
            put_in_order(found, given)
        if len(found.cost.terms) > 1:
            meet_constraints(found, given)


def _mend(found: Solutions, given: Array, resampled: bool) -> None:
    """Lead on, in place, from the false ends that need no search of the model to be known."""
    cost = found.cost
    if found.examined and cost.has_a_model and cost.is_linear(found.space):
        from keenfit.search.starts import start_where_there_is_a_value

        start_where_there_is_a_value(found, given)
    # With more points, each makes too small a step in the cost to matter.
    if not cost.likelihood.smooth and cost.likelihood.compiled and cost.extent.size <= _MOST_RUGGED:
        from keenfit.search.rugged import settle_in_the_lowest

        settle_in_the_lowest(found)
    if cost.parameters.morphs:
        from keenfit.search.systematics.morphs import mirror_morphs

        mirror_morphs(found, given)
    if not found.regular and cost.likelihood.family is Family.EVENTS and cost.has_a_model and not resampled:
        from keenfit.search.finishing import drop_phantoms

        drop_phantoms(found)


def open_phases(cost: Cost, space: ParameterSpace) -> Array:
    """Return for each parameter whether it is a phase without limits, which may be moved by whole turns."""
    is_phase = [name in cost.parameters.phases for name in cost.names]
    return np.asarray(~space.confined & is_phase)


def with_phases_wrapped(found: Solutions) -> Solutions:
    """Return the minima with their open phases in (−π, π]. Toys do without, or their pulls would leap by a turn."""
    if not found.cost.parameters.phases:
        return found
    is_open = open_phases(found.cost, found.space)

    def wrapped(theta: Array) -> Array:
        turns = np.ceil(np.where(np.isfinite(theta), theta, 0) / math.tau - 0.5)
        return np.asarray(theta - math.tau * turns * is_open)

    found.theta[:] = wrapped(found.theta)
    for k, one in found.examined.items():
        theta = wrapped(one.theta)
        if not np.array_equal(theta, one.theta, equal_nan=True):
            found.examined[k] = replace(one, theta=theta)
    return found


def solve_each(cost: Cost, each: RowSpaces, search: Searching, start: Array) -> Solutions:
    """Return the minima of rows that have their own starts or limits. One that is not clear is fitted as if alone."""
    space = each.common
    starts = space.to_solver(np.where(np.isnan(each.given), start, each.given))
    limits = space.with_limits(each.lower, each.upper)
    problem = problem_of(cost, space).within(limits)
    minima = minimise(problem, starts, np.arange(len(starts)), Tolerance(most=200))
    found = Solutions(cost, space, *minima.estimates(), regular=False)
    all_need_care = (
        search is True or cost.parameters.morphs or cost.estimates_its_scale or cost.extent.apart is not None
    )
    is_done = minima.regular & (limits.free == space.free).all(axis=1) & (not all_need_care)
    is_done &= ~inexact_rows(found, problem.objective)
    if search is not False and not cost.is_linear(space):
        is_done &= ~doubts_of(found, each.given).any & ~(found.theta * each.given < 0).any(axis=1)
    for k in np.flatnonzero(found.usable & ~is_done).tolist():
        found[k] = solve_rows(cost.rows(k), *each.of(k), search)[0]
    return found


def solve_again(cost: Cost, space: ParameterSpace, given: Array, search: Searching, theta: Array) -> Solutions:
    """Return the best minimum of each row, from minima that were searched for under other fixed values."""
    found = descend_rows(cost, space, theta)
    if search is not False and cost.has_a_model and not cost.is_linear(space):
        _look_again(found, given, "auto", resampled=False, always=False)
    return found


def _one_by_one(cost: Cost, space: ParameterSpace, given: Array, search: Searching, resampled: bool) -> Solutions:
    """Return the minima of rows that each have a cost of their own, so that none can learn from another."""
    count = cost.extent.batch or 1
    size = len(given)
    theta = np.zeros((count, size))
    roots = np.zeros((count, size, size))
    found = Solutions(cost, space, theta, np.zeros(count), np.ones(count), roots, regular=False)
    for k in np.flatnonzero(found.usable).tolist():
        found[k] = solve_rows(cost.rows(k), space, given, search, resampled=resampled)[0]
    return found


def pilot(cost: Cost, space: ParameterSpace, given: Array, search: Searching) -> tuple[Cost, ParameterSpace, Array]:
    """Return a batch as its first row shows it should be fitted.

    The cost has integrals that suit it, the space has its shapes pointing the right way, and the start is whole.
    """
    from keenfit.search.starts import guess_start

    is_bad = cost.extent.bad_rows
    first = cost.rows(0 if is_bad is None else int(np.argmin(is_bad)))
    start = guess_start(first, space, given)
    is_incomplete = bool(np.isnan(given).any())
    needs_a_search = is_incomplete and search is not False
    if not cost.predictors or (cost.likelihood.exact and not needs_a_search):
        return cost, space, start
    solution = solve_rows(first, space, given, search)[0]
    best = solution.values if solution.sound else start
    return integrals.refine(cost, best), solution.space, best if is_incomplete else start
