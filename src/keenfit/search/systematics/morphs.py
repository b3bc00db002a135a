"""Nuisances that change the shape of a template, and so may have more than one minimum."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.minima.descent import descend
from keenfit.minima.problems import problem_of
from keenfit.minima.solution import OtherMinimum, Solutions
from keenfit.search.systematics.folds import across_folds
from keenfit.search.systematics.scales import beyond_scales, errors_of_scales
from keenfit.solve.minima import Minima
from keenfit.solve.minimiser import minimise
from keenfit.solve.problem import VALUE_ONLY
from keenfit.solve.space import ParameterSpace


def _morphs(cost: Cost, space: ParameterSpace) -> list[int]:
    return [k for k in space.free_places if cost.names[k] in cost.parameters.morphs]


def start_morphs(cost: Cost, space: ParameterSpace, starts: Array) -> Array:
    """With the others fitted first, or a change of shape would be used to make up for their wrong starts."""
    if cost.likelihood.constants:  # a workspace starts at its nominal prediction
        return starts
    held = space.holding(_morphs(cost, space), np.clip(starts, space.lower, space.upper))
    minima = minimise(problem_of(cost, space).within(held), starts, np.arange(len(starts)), VALUE_ONLY)
    return np.where(minima.converged[:, None], minima.theta, starts)


def mirror_morphs(found: Solutions, given: Array) -> None:
    cost, space, rows = found.cost, found.space, np.flatnonzero(found.usable)
    _take(found, given, rows, across_folds(cost, space, found.theta[rows], found.fmin[rows], rows, space))
    errors = errors_of_scales(cost, found.root)[rows]
    raised = beyond_scales(cost, space, found.theta[rows], found.fmin[rows], errors, rows, space)
    if (rows := _take(found, given, rows, raised)).size:
        _take(found, given, rows, across_folds(cost, space, found.theta[rows], found.fmin[rows], rows, space))


def _take(found: Solutions, given: Array, rows: Array, better: tuple[Array, Minima | None]) -> Array:
    """Returns the rows that were offered a lower minimum."""
    cost, space, (problems, lower) = found.cost, found.space, better
    for row, theta in zip(rows[problems].tolist(), () if lower is None else lower.theta, strict=True):
        if (other := descend(cost.rows(row), space, space.to_user(theta))).sound:
            first = found[row]
            gap = first.fmin - other.fmin if first.sound else np.inf
            if earlier := first.abandoned:
                left = earlier._replace(gap=earlier.gap + gap)
            else:
                left = OtherMinimum(first.values, gap)
            found[row] = other if np.isnan(given).any() else replace(other, abandoned=left)
    return np.asarray(rows[problems])
