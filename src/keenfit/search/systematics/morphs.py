"""A morph is a nuisance parameter that changes the shape of a template, and so may have more than one minimum.

This module gives a fit with morphs its start, and afterwards moves it to the lowest of those minima.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.minima.descent import descend
from keenfit.minima.problems import problem_of
from keenfit.minima.solution import OtherMinimum, Solution, Solutions
from keenfit.search.systematics.fits import Fits, Lower
from keenfit.search.systematics.folds import across_folds
from keenfit.search.systematics.scales import beyond_scales, errors_of_scales
from keenfit.solve.minimiser import minimise
from keenfit.solve.problem import VALUE_ONLY
from keenfit.solve.space import ParameterSpace


def start_morphs(cost: Cost, space: ParameterSpace, starts: Array) -> Array:
    """Return the starts with all parameters but the morphs fitted.

    Otherwise a change of shape would be used to make up for the wrong starts of the others.
    """
    if cost.likelihood.constants:  # a workspace starts at its nominal prediction
        return starts
    morphs = [k for k in space.free_places if cost.names[k] in cost.parameters.morphs]
    held = space.holding(morphs, space.clip(starts))
    minima = minimise(problem_of(cost, space).within(held), starts, np.arange(len(starts)), VALUE_ONLY)
    return np.where(minima.converged[:, None], minima.theta, starts)


def mirror_morphs(found: Solutions, given: Array) -> None:
    """Replace each solution by a lower one, if there is one across a fold or at a larger scale.

    ``given`` is the user's start, with NaN for the parameters that it leaves out.
    """
    rows = np.flatnonzero(found.usable)
    _cross_folds(found, given, rows)
    errors = errors_of_scales(found.cost, found.root)[rows]
    raised = beyond_scales(_fits_of(found, rows), found.theta[rows], found.fmin[rows], errors)
    if raised is not None:
        _adopt(found, given, rows, raised)
        _cross_folds(found, given, rows[raised.problems])


def _fits_of(found: Solutions, rows: Array) -> Fits:
    return Fits(found.cost, found.space, rows, base=found.space)


def _cross_folds(found: Solutions, given: Array, rows: Array) -> None:
    """Replace the solution of each of these rows by a lower one across a fold, if there is one."""
    lower = across_folds(_fits_of(found, rows), found.theta[rows], found.fmin[rows])
    if lower is not None:
        _adopt(found, given, rows, lower)


def _adopt(found: Solutions, given: Array, rows: Array, lower: Lower) -> None:
    """Fit again from the lower minima of some of these rows, and put each sound result in the place of its row's."""
    space = found.space
    is_start_complete = not np.isnan(given).any()
    for row, theta in zip(rows[lower.problems].tolist(), lower.minima.theta, strict=True):
        better = descend(found.cost.rows(row), space, space.to_user(theta))
        if not better.sound:
            continue
        if is_start_complete:  # the user is told that the fit has left the minimum of that start
            better = replace(better, abandoned=_abandoned(found[row], better))
        found[row] = better


def _abandoned(first: Solution, better: Solution) -> OtherMinimum:
    """Return the minimum that the user's start led to, with its gap above the better solution."""
    gap = first.fmin - better.fmin if first.sound else np.inf
    earlier = first.abandoned
    if earlier is None:
        return OtherMinimum(first.values, gap)
    return earlier._replace(gap=earlier.gap + gap)
