"""When to search: the one policy, for each row of a cost."""

from __future__ import annotations

import math
from operator import mul

import numpy as np

from keenfit.costs import integrals
from keenfit.costs.cost import Cost
from keenfit.costs.fidelity import HasModel
from keenfit.costs.search_data import Searchable
from keenfit.engine.ir.graph import Array
from keenfit.objective.space import ParameterSpace
from keenfit.solve.newton.descent import descend, descend_rows
from keenfit.solve.request import Searching
from keenfit.solve.solution import BAD_FIT, Solutions

_WORST_BY_CHANCE = 4.5  # standard deviations of misfit, among thousands of sound rows


def solve_rows(
    cost: Cost, space: ParameterSpace, given: Array, search: Searching, start: Array | None = None
) -> Solutions:
    """``given`` has the user's values, with NaN for those left out. A batch needs the ``start`` from ``pilot``."""
    count, numbers, free = cost.extent.batch or 1, given.tolist(), space.free_places
    complete = not any(map(math.isnan, numbers))
    searching = search is not False and bool(free) and bool(cost.having(Searchable))
    linear = searching and len(cost.linear(free)) == len(free)
    from_scratch = searching and not linear and (search is True or not complete)
    found, morphs = None, bool(cost.parameters.morphs) and search is not False
    if cost.extent.batch is not None and cost.estimates_its_scale:
        return _one_by_one(cost, space, given, search)
    if complete and cost.likelihood.compiled and not (from_scratch or morphs):
        found = descend_rows(
            cost, space, space.flipped(given)[None].repeat(count, 0), linear and cost.likelihood.is_squares
        )
        # Most fits end here, and never load the search.
        if not searching or (found.regular and (linear or _as_expected(found, numbers))):
            return found
    from keenfit.solve.search import policy

    if start is None and found is None and not (from_scratch and cost.likelihood.compiled):
        start = policy.guess_start(cost, space, given)
        for term, places in cost.having(HasModel):
            term.check_early(start[places])
    if from_scratch and cost.extent.batch is None:
        hinted = policy.with_hints(cost, given)
        first = None if np.isnan(hinted).any() else descend(cost, space, hinted)
        found = Solutions.of(policy.search_row(cost, space, given, first, policy.BARELY))
    else:
        if found is None:
            starts = np.tile(space.flipped(given if start is None else start), (count, 1))
            if from_scratch:
                starts = policy.starts_from_bank(cost, space, np.where(space.free & complete, np.nan, given), starts)
            starts = policy.start_morphs(cost, space, starts) if morphs else starts
            found = descend_rows(cost, space, starts, linear and cost.likelihood.is_squares)
        if linear:
            policy.restart(found, given)
        elif searching:
            policy.rescue(found, given, policy.BARELY if from_scratch else policy.CLEARLY, _bad_fit(count))
    if morphs:
        policy.mirror_morphs(found, given)
    if searching and not linear:
        policy.tidy(found, given, from_scratch)
    return found


def _one_by_one(cost: Cost, space: ParameterSpace, given: Array, search: Searching) -> Solutions:
    """Each row has a cost of its own, so none can learn from another."""
    count, size = cost.extent.batch or 1, len(given)
    arrays = np.zeros((count, size)), np.zeros(count), np.ones(count), np.zeros((count, size, size))
    found = Solutions(cost, space, *arrays, regular=False)
    for k in np.flatnonzero(found.usable).tolist():
        found[k] = solve_rows(cost.rows(k), space, given, search)[0]
    return found


def _bad_fit(rows: int) -> float:
    """The misfit that is as rare among so many rows as ``BAD_FIT`` is for one."""
    return BAD_FIT if rows == 1 else min(math.sqrt(BAD_FIT**2 + 2 * math.log(rows)), _WORST_BY_CHANCE)


def _as_expected(found: Solutions, start: list[float]) -> bool:
    """Whether every row fits well, with the signs that it started with."""
    misfit, rows = found.misfit, found.theta.tolist()
    return float(misfit.item(misfit.argmax())) < BAD_FIT and min([min(map(mul, row, start)) for row in rows]) >= 0


def pilot(cost: Cost, space: ParameterSpace, given: Array, search: Searching) -> tuple[Cost, ParameterSpace, Array]:
    """A batch as its first row shows it should be fitted: with integrals that suit it, with its shapes pointing the
    right way, and from a whole start."""
    from keenfit.solve.search.policy import guess_start

    bad = cost.extent.bad_rows
    first = cost.rows(0 if bad is None else int(np.argmin(bad)))
    start, incomplete = guess_start(first, space, given), bool(np.isnan(given).any())
    if cost.having(Searchable) and (integrals.stricter(cost) or (incomplete and search is not False)):
        solution = solve_rows(first, space, given, search)[0]
        space, start = solution.space, solution.values if solution.sound and incomplete else start
        return integrals.refine(cost, solution.values if solution.sound else start), space, start
    return cost, space, start
