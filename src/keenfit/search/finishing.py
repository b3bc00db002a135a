"""A search works on a simpler cost, and often on a sample. These functions lead from there to the true minimum."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.goodness import IMPOSSIBLE
from keenfit.engine.ir.graph import Array
from keenfit.minima.descent import descend
from keenfit.minima.solution import Solution, Solutions
from keenfit.search.budget import THOROUGH
from keenfit.search.choice import best_among
from keenfit.search.landscape import ALL, Landscape, landscape_of
from keenfit.search.naming.labels import relabelled
from keenfit.search.penalties import SUSPECT
from keenfit.search.policy import Search
from keenfit.search.trials import SAME, compared, lowest_of_each
from keenfit.solve.minima import Minima
from keenfit.solve.objective import ONLY_ROW
from keenfit.solve.space import ParameterSpace

_STEPS_ON_ALL = 8  # from the minimum of a sample
_SHARE_ON_ALL = 0.25  # of a thorough search
_FINALISTS = 4
_WITHIN_REACH = 2 * SUSPECT  # in χ²: the true cost may prefer a minimum that the simpler one puts so much higher
_WELL_DETERMINED = 1e-12  # a conditioning
_NEARBY = 60  # points about a minimum at which the true cost has no value
_FARTHEST = 10.0  # errors
_NO_EVENTS = 1e-3


def carry_over(coarse: Search, fine: Search) -> None:
    """Have the search of all the data consider the best minimum of a sample. A peak may be too narrow for that."""
    minima = fine.land.descend(coarse.best.theta, ONLY_ROW, _STEPS_ON_ALL)
    fine.consider(compared(fine.land, fine.best, ONLY_ROW, minima, ONLY_ROW))


def on_all_data(coarse: Search) -> list[Search]:
    """Return the search that has gone on with all the data, if this one had a sample and features to move."""
    sample = coarse.land
    if not (sample.has_moves and sample.cost.extent.size < sample.whole.extent.size and coarse.best.started[0]):
        return []
    land = landscape_of(sample.whole, sample.space, ALL, sample.budget)
    if land.cost.extent.size <= sample.cost.extent.size:
        return []
    land.budget.renew(_SHARE_ON_ALL * THOROUGH.of(land.work))
    fine = Search(land, ONLY_ROW, coarse.errand, coarse.mandate)
    carry_over(coarse, fine)
    return [fine]


def _finalists(search: Search) -> Array:
    """Return the thetas of a single problem's minima that the true cost may prefer, the best first."""
    land = search.land
    best = search.best
    if not best.started[0]:
        return best.theta[:0]
    if land.cost is land.whole and best.converged[0] and best.conditioning[0] > _WELL_DETERMINED:
        return best.theta
    met = Minima.joined([best, *search.met])
    problems = ONLY_ROW.repeat(len(met))
    losses = -compared(land, best, ONLY_ROW, met, problems).gains
    # A run that has not ended may be collapsing, and may as well be stuck at an edge. Only the true cost can tell.
    is_within_reach = (losses < _WITHIN_REACH) | (met.converged & ~best.converged)
    chosen = lowest_of_each(
        problems, np.where(is_within_reach & (abs(losses) > SAME), losses, np.inf), _FINALISTS, SAME
    )
    return np.vstack([best.theta, met.theta[chosen[: _FINALISTS - 1]]])


def best_solution(searches: Sequence[Search], cost: Cost, space: ParameterSpace) -> Solution | None:
    """Return the best minimum of the true cost that these searches of one problem lead to. The last has most data."""
    last = searches[-1]
    land = last.land
    starts = _finalists(last)
    if not last.best.converged[0]:
        starts = np.vstack([starts, *(_finalists(search) for search in searches[:-1])])
    if not len(starts):
        return None
    starts = relabelled(searches[0].land, starts, ONLY_ROW.repeat(len(starts)), last.errand.given)
    return best_among([_finished(cost, space, land, start) for start in starts], land)


def _finished(cost: Cost, space: ParameterSpace, land: Landscape, start: Array) -> Solution:
    """Return the minimum of the true cost that this theta leads to.

    The simpler cost's minimum may lie just where the true one has no value, as with a chance below 0, or on a kink at
    which a descent stalls. A second descent then begins at the lowest of some points nearby.
    """
    solution = descend(cost, space, space.to_user(start))
    if solution.converged or (solution.started and cost.likelihood.smooth):
        return solution
    [root] = land.descend(start[None], ONLY_ROW, 1).root
    directions = np.random.default_rng(0).standard_normal((_NEARBY, len(start))) @ root.T
    points = space.clip(start + np.geomspace(1, _FARTHEST, _NEARBY)[:, None] * directions)
    values = cost.objective(space).values(points, ONLY_ROW.repeat(_NEARBY))
    if not np.isfinite(values).any():
        return solution
    other = descend(cost, space, space.to_user(points[np.where(np.isfinite(values), values, np.inf).argmin()]))
    return best_among([solution, other], land)


def drop_phantoms(found: Solutions) -> None:
    """Fit again, without its background, each row in which that has no events and an impossible shape.

    A polynomial background can gain by being negative where the data has no events: its yield falls to 0 as its
    coefficients run away. The fit without it is the true one.
    """
    cost = found.cost
    space = found.space
    for k in np.flatnonzero((found.misfit > IMPOSSIBLE / 2) & found.usable).tolist():
        is_yield = np.array([name in cost.structure.yields for name in cost.names])
        start = found[k].values.copy()
        start[(start < _NO_EVENTS) & is_yield & (space.lower == 0) & space.free] = 0
        is_idle = space.free
        for predictor, places in cost.predictors:
            is_idle[places] &= predictor.idle_parameters(start[places])
        if not is_idle.any():
            continue
        other = descend(cost.rows(k), space, np.where(is_idle, np.clip(0, *space.user_limits()), start))
        if other.sound and other.misfit < IMPOSSIBLE / 2:
            found[k] = other
