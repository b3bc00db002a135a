"""Nuisances that change the shape of a template, and so may have more than one minimum."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.objective.space import ParameterSpace
from keenfit.solve.newton.descent import descend
from keenfit.solve.newton.minimiser import VALUE_ONLY
from keenfit.solve.newton.routes import minimise_batch
from keenfit.solve.solution import OtherMinimum, Solutions

_BARELY = 0.01  # in χ²


def _morphs(cost: Cost, space: ParameterSpace) -> list[int]:
    return [k for k in space.free_places if cost.names[k] in cost.parameters.morphs]


def start_morphs(cost: Cost, space: ParameterSpace, starts: Array) -> Array:
    """With the others fitted first, or a change of shape would be used to make up for their wrong starts."""
    held = space.holding(_morphs(cost, space), np.clip(starts, space.lower, space.upper))
    minima = minimise_batch(cost, held, starts, np.arange(len(starts)), VALUE_ONLY, space)[1]
    return np.where(minima.converged[:, None], minima.theta, starts)


def mirror_morphs(found: Solutions, given: Array) -> None:
    """Variations that differ from the nominal in the same direction give a minimum on each side of it."""
    cost, space = found.cost, found.space
    objective, rows = cost.objective(space), np.flatnonzero(found.usable)
    for k in _morphs(cost, space):
        mirrored, middle = found.theta[rows], found.theta[rows]
        mirrored[:, k], middle[:, k] = -np.copysign(np.clip(abs(mirrored[:, k]), 0.5, 1), mirrored[:, k]), 0
        mirrored = np.clip(mirrored, space.lower, space.upper)
        there, between = objective.values(mirrored, rows), objective.values(middle, rows)
        # In one parabolic valley, the far side rises by more than the square of the distance that the middle shows.
        with np.errstate(all="ignore"):
            parabola = (between - found.fmin[rows]) * (1 + abs(mirrored[:, k] / found.theta[rows, k])) ** 2
        if not (some := np.flatnonzero(~(there - found.fmin[rows] > 0.7 * parabola) | ~found.sound[rows])).size:
            continue
        minima = minimise_batch(cost, space, mirrored[some], rows[some], VALUE_ONLY)[1]
        better = minima.converged & (minima.reached < np.where(found.sound, found.fmin - _BARELY, np.inf)[rows[some]])
        for row, theta in zip(rows[some][better].tolist(), minima.theta[better], strict=True):
            if (other := descend(cost.rows(row), space, space.flipped(theta))).sound:
                first = found[row]
                gap = first.fmin - other.fmin if first.sound else np.inf
                found[row] = (
                    other if np.isnan(given).any() else replace(other, abandoned=OtherMinimum(first.values, gap))
                )
