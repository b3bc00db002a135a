"""These functions measure how the objective rises along straight lines from a minimum, with nothing minimised over."""

from __future__ import annotations

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.solve.minima import Minima
from keenfit.solve.problem import Problem

_DECADES = 10.0 ** np.arange(-20, 31)  # times a value, or times 1 for a value of 0
_NUDGES = 1 + np.finfo(float).eps * np.array([-7, -3, -1, 0, 2, 5, 11])


def straight_rises(problem: Problem, minima: Minima, rows: Array, runs: Array, moves: Array) -> Array:
    """Return the rise in χ² from the minimum of each of these runs to the end of its move, within the limits."""
    if not runs.size:
        return np.empty(0)
    space = problem.space.of_runs(runs)
    points = space.within_linear_limits(minima.theta[runs] + moves)
    values = problem.objective.values(np.ascontiguousarray(points), rows[runs])
    return np.asarray((values - minima.value[runs]) / minima.unit[runs])


def reaches_alone(problem: Problem, minima: Minima, rows: Array, runs: Array, places: Array, signs: Array) -> Array:
    """Return, to a decade, how far each of these parameters alone moves before χ² has risen by 1; or infinity.

    Each is the parameter at ``places`` in one of the ``runs``, and moves in the direction of its sign.
    """
    values = abs(minima.theta[runs, places])
    distances = np.where(values > 0, values, 1)[:, None] * _DECADES
    directions = signs[:, None] * np.eye(minima.size)[places]
    moves = (distances[..., None] * directions[:, None]).reshape(-1, minima.size)
    rises = straight_rises(problem, minima, rows, runs.repeat(len(_DECADES)), moves).reshape(distances.shape)
    return np.asarray(np.where(rises < 1, np.inf, distances / 2).min(axis=1))


def rounding_in(problem: Problem, theta: Array, rows: Array) -> Array:
    """Return by how much the objective scatters at each point when only the last bits of its parameters change."""
    points = problem.space.clip(theta * _NUDGES[:, None, None]).reshape(-1, theta.shape[1])
    values = problem.objective.values(points, np.tile(rows, len(_NUDGES))).reshape(len(_NUDGES), -1)
    values = np.where(np.isfinite(values), values, np.nan)  # a point behind a wall shows nothing
    return np.asarray(np.fmax.reduce(values) - np.fmin.reduce(values))
