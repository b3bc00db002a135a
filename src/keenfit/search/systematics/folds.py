"""A variation that differs from the nominal in the same direction on both sides may give a minimum on each side,
or two on one."""

from __future__ import annotations

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.minima.problems import problem_of
from keenfit.search.systematics.scales import beyond_scales
from keenfit.solve.minima import Minima
from keenfit.solve.minimiser import minimise
from keenfit.solve.problem import ROUGH, VALUE_ONLY
from keenfit.solve.space import ParameterSpace

# The odd part of the cost balances its even part at a minimum, so the other side can be lower only if the even part
# falls outwards there. A unit constraint gives it a slope of 2α; the margin is for what other parameters add.
_FOLDED = -1.5
# Near α = ±0.8 the even part curves the other way, by a third as much as at 0. If that outweighs the constraint's
# curvature of 2, one side has two minima.
_BENT, _BEND = 5.0, 0.8
_MIDDLE = 0.2  # a minimum this near 0 is on neither side
_MOST_AT_ONCE, _PAIRED, _MOST_ROUNDS = 6, 4, 4
_BARELY, _SAME = 1e-3, 1e-6  # in χ²


def across_folds(
    cost: Cost, space: ParameterSpace, theta: Array, values: Array, rows: Array, base: ParameterSpace
) -> tuple[Array, Minima | None]:
    """The problems that have a lower minimum with some such parameter on its other side, and those minima."""
    objective, lower, theta, values = cost.objective(base), dict[int, Minima](), theta.copy(), values.copy()
    open_, free = np.flatnonzero(np.isfinite(values)), np.broadcast_to(space.free, theta.shape)
    tried = np.zeros(theta.shape, dtype=bool)
    for _ in range(_MOST_ROUNDS):
        if not open_.size or (folds := objective.folds(theta[open_], rows[open_])) is None:
            break
        size = abs(theta[open_])
        is_bent = (folds > _BENT) & (abs(size - _BEND) < _BEND)
        # From the interpolation's curvature at 0 to its slope here, over α.
        folds *= np.where(size < 1, 1 - size**2 * (4 / 3 - 0.6 * size**2), 1 / (3.75 * np.maximum(size, 1)))
        folds = np.where(free[open_] & ~tried[open_], np.where(is_bent, 2 * _FOLDED, folds), 0)
        worst = np.argsort(folds, axis=1)[:, :_MOST_AT_ONCE]
        among, rank = np.nonzero(np.take_along_axis(folds, worst, axis=1) < _FOLDED)
        if not among.size:
            break
        which = worst[among, rank]
        own = theta[open_[among], which]
        beyond = np.where(is_bent[among, which], np.where(abs(own) < _BEND, 1.2, 0.4), -np.clip(abs(own), 0.5, 1))
        beyond *= np.copysign(1, own)
        # From the middle both sides are tried; and from far out, the inner minimum that the other side may have too.
        twice = (abs(own) < _MIDDLE) | ((abs(own) > _BEND) & ~is_bent[among, which])
        other = np.where(abs(own) < _MIDDLE, -beyond, beyond / 2)[twice]
        # Two variations that make up for each other can only change sides together.
        second, back = np.nonzero((rank[:, None] > np.arange(_PAIRED)) & (rank[:, None] < _PAIRED))
        first, moved = second - 1 - back, np.concatenate([np.arange(len(own)), np.flatnonzero(twice), second])
        starts = theta[problems := open_[among[moved]]]
        starts[np.arange(len(moved) - len(first), len(moved)), which[first]] = beyond[first]
        which = which[moved]
        starts[np.arange(len(moved)), which] = np.concatenate([beyond, other, beyond[second]])
        minima = minimise(problem_of(cost, base).within(space.of_runs(problems)), starts, rows[problems], ROUGH)
        if (hopeful := np.flatnonzero(minima.reached < values[problems] - _BARELY)).size:
            some, ends = problems[hopeful], minima.theta[hopeful]
            finished = minimise(problem_of(cost, base).within(space.of_runs(some)), ends, rows[some], VALUE_ONLY)
            minima[hopeful] = finished
        reached, gainers = np.where(minima.converged, minima.reached, np.inf), dict[int, None]()
        for k in np.argsort(reached).tolist():
            if reached[k] < values[problem := problems[k]] - _BARELY:
                theta[problem], values[problem], lower[problem] = minima.theta[k], reached[k], minima[[k]]
                gainers[problem], tried[problem, which[k]] = None, True
        open_ = np.array([*gainers], np.int64)
    return np.array([*lower], np.int64), Minima.joined([*lower.values()]) if lower else None


def unfold(
    cost: Cost,
    space: ParameterSpace,
    minima: Minima,
    rows: Array,
    base: ParameterSpace,
    known: Array | None = None,
    errors: Array | None = None,
) -> None:
    """In place, for minima without errors. One with the ``known`` value has been unfolded before. With their
    ``errors``, scales are raised too."""
    if not cost.parameters.morphs:
        return
    is_new = known is None or ~np.isclose(minima.reached, known, rtol=0, atol=_SAME)
    problems, lower = across_folds(cost, space, minima.theta, np.where(is_new, minima.reached, np.inf), rows, base)
    if lower is not None:
        minima[problems] = lower
    if errors is not None:
        values = np.where(is_new, minima.reached, np.inf)
        problems, lower = beyond_scales(cost, space, minima.theta, values, errors, rows, base)
        if lower is not None:
            unfold(cost, space.of_runs(problems), lower, rows[problems], base)
            minima[problems] = lower
