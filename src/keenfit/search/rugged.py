"""A kink that moves across the points, or a point that can slide along x, makes the floor of a valley rugged.

A descent then ends in any of several minima that lie within a few errors of each other. They are one solution, of
which the lowest is reported. The search cannot see them, since it works on a smoother cost and looks far away.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.minima.descent import descend
from keenfit.minima.problems import problem_of
from keenfit.minima.solution import Solutions
from keenfit.models.features import places_of
from keenfit.models.seams import kinks_of
from keenfit.solve.minimiser import go_downhill
from keenfit.solve.problem import Tolerance

_HOPS = np.array([-2.5, -1.0, 1.0, 2.5])  # in errors
_FARTHEST = 6.0  # errors; a minimum beyond is another solution, and is for the search to judge
_LEAST_GAIN = 0.01  # in χ²
_MOST_ROUNDS = 4
_ROUGHLY = Tolerance(goal=1e-4, close=1e-2, most=20)


def _rugged_parameters(cost: Cost) -> list[int]:
    """Return the parameters that move a kink, and those that move a feature among points with errors in x."""
    found: set[int] = set()
    for view, places in cost.searchable:
        kinks = () if view.term.predictor.smooth else kinks_of(view.model.root, len(view.axes))
        own = {k for kink in kinks for k in places_of(kink.varies)}
        if view.has_xerr:
            own.update(k for _, movers in view.features.witnesses() for k in movers)
        found.update(places[sorted(own)].tolist())
    return sorted(found)


@np.errstate(all="ignore")
def settle_in_the_lowest(found: Solutions) -> None:
    """Move each sound row to the lowest of the minima that lie within a few errors of its own, in place."""
    places = [k for k in _rugged_parameters(found.cost) if found.space.free[k]]
    if not places:
        return
    # A hop is measured in errors, which mean little where they come from a profile or a limit.
    has_plain_errors = found.sound & ~found.limited
    has_plain_errors[[row for row, one in found.examined.items() if one.profiled.any()]] = False
    rows = np.flatnonzero(has_plain_errors)
    for _ in range(_MOST_ROUNDS):
        if not rows.size:
            return
        have_moved = [row for row, theta in _lower_neighbours(found, rows, places) if _move(found, row, theta)]
        rows = np.array(have_moved, np.int64)


def _lower_neighbours(found: Solutions, rows: Array, places: list[int]) -> list[tuple[int, Array]]:
    """Return each row in which a hop along one of these parameters leads to a lower minimum, with its theta."""
    roots = found.root[rows]
    errors = np.sqrt(np.einsum("rij,rij->ri", roots, roots))
    # The other parameters follow as their correlations with the one that hops say.
    paths = roots[:, places] @ roots.swapaxes(1, 2) / errors[:, places, None]
    steps = (_HOPS[:, None, None] * paths[:, None]).reshape(len(rows), -1, roots.shape[1])
    starts = found.theta[rows, None] + np.where(np.isfinite(steps), steps, 0)
    problem = problem_of(found.cost, found.space)
    minima = go_downhill(problem, starts.reshape(-1, starts.shape[2]), rows.repeat(starts.shape[1]), _ROUGHLY)
    ends = minima.theta.reshape(starts.shape)
    is_near = (abs(ends - found.theta[rows, None]) <= _FARTHEST * errors[:, None]).all(axis=2)
    gains = (found.fmin[rows, None] - minima.reached.reshape(is_near.shape)) / found.unit[rows, None]
    gains = np.where(is_near, gains, 0)
    return [(rows.item(k), ends[k, gains[k].argmax()]) for k in np.flatnonzero(gains.max(axis=1) > _LEAST_GAIN)]


def _move(found: Solutions, row: int, theta: Array) -> bool:
    """Put the minimum that this theta leads to in the place of the row's, if it is sound and lower. Return if so."""
    before = found[row]
    other = descend(before.cost, before.space, before.space.to_user(theta))
    is_better = other.sound and other.fmin < before.fmin - _LEAST_GAIN * before.unit
    if is_better:
        found[row] = replace(other, abandoned=before.abandoned, rival=before.rival)
    return bool(is_better)
