"""This module states a cost as a problem for the solver."""

from __future__ import annotations

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.solve.problem import Problem, Unit
from keenfit.solve.space import ParameterSpace

_KNOWN_UNIT = Unit()


def unit_of(cost: Cost, space: ParameterSpace) -> Unit:
    """Return what counts as 1 in χ². Without errors, that is the variance that the fit leaves."""
    if not cost.likelihood.has_free_scale:
        return _KNOWN_UNIT
    points = float(np.asarray(cost.extent.count * cost.extent.gain).max())
    fitted = len(space.free_places) if space.lower.ndim == 1 else int(space.free.sum(axis=-1).max())
    return Unit(max(points - fitted, 1.0), cost.likelihood.rounding)


def problem_of(cost: Cost, space: ParameterSpace) -> Problem:
    """Return the problem of minimising the cost in this space. ``within`` gives its runs limits of their own."""
    rough = None if cost.likelihood.compiled else cost.objective(space, rough=True)
    return Problem(cost.objective(space), space, unit_of(cost, space), cost.linear, rough)


def rough_problem_of(cost: Cost, space: ParameterSpace) -> Problem:
    """Return the cheapest problem that leads to nearly the same minimum."""
    objective = cost.objective(space, rough=not cost.likelihood.compiled)
    return Problem(objective, space, unit_of(cost, space), cost.linear)
