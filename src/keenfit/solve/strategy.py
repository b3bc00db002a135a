"""When to search: the one policy, for each row of a cost."""

from __future__ import annotations

import math

import numpy as np

from keenfit.costs import integrals
from keenfit.costs.cost import Cost
from keenfit.costs.search_data import Searchable
from keenfit.engine.ir.graph import Array
from keenfit.objective.space import ParameterSpace
from keenfit.solve.doubts import is_clear
from keenfit.solve.newton.descent import descend_rows
from keenfit.solve.request import Searching
from keenfit.solve.solution import Solutions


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
    searching = search is not False and bool(free) and bool(cost.having(Searchable))
    linear = searching and len(cost.linear(free)) == len(free)
    morphs, full_steps = bool(cost.parameters.morphs) and search is not False, linear and cost.likelihood.is_squares
    if cost.extent.batch is not None and cost.estimates_its_scale:
        return _one_by_one(cost, space, given, search, resampled)
    is_complete, is_narrowed = not any(map(math.isnan, numbers)), False
    if is_complete and cost.likelihood.compiled and not morphs:
        found = descend_rows(
            cost, space, space.flipped(given)[None].repeat(count, 0), full_steps, linear or not searching
        )
        # Most fits end here, and never load the search.
        if not searching or (found.regular and (linear or (search == "auto" and is_clear(found, given, resampled)))):
            return found
    else:
        from keenfit.solve.search.starts import first_minima

        found, is_narrowed = first_minima(cost, space, given, start, searching and not linear, morphs, full_steps)
    from keenfit.solve.search.morphs import mirror_morphs
    from keenfit.solve.search.policy import review
    from keenfit.solve.search.starts import restart
    from keenfit.solve.search.symmetries import tidy

    was_searched = not (is_complete or is_narrowed)
    if linear:
        restart(found, given)
    elif searching and not (was_searched and cost.extent.batch is None):
        review(found, given, search is True and not was_searched, resampled, moved=was_searched)
    if morphs:
        mirror_morphs(found, given)
    if searching and not linear:
        tidy(found, given, not is_complete)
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
    from keenfit.solve.search.starts import guess_start

    bad = cost.extent.bad_rows
    first = cost.rows(0 if bad is None else int(np.argmin(bad)))
    start, incomplete = guess_start(first, space, given), bool(np.isnan(given).any())
    if cost.having(Searchable) and (not cost.likelihood.exact or (incomplete and search is not False)):
        solution = solve_rows(first, space, given, search)[0]
        space, start = solution.space, solution.values if solution.sound and incomplete else start
        return integrals.refine(cost, solution.values if solution.sound else start), space, start
    return cost, space, start
