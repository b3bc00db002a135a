"""The loop around one minimum is found along rays that leave it through the points of the error ellipse."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from keenfit.costs.intervals import confidence
from keenfit.engine.ir.graph import Array
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.uncertainty.held import crossings, scales_of

# A ray that moves a parameter by less than this share of the most that any does leaves it alone. Otherwise it would
# creep along a limit of the other parameter.
_NO_MOVE = 1e-6


class Level(NamedTuple):
    """A contour lies at this ``rise`` of the cost, which for a linear model is ``radius`` errors from the minimum."""

    radius: float
    rise: float

    def rises_towards(self, fit: Fit, pair: list[int], theta: Array) -> Array:
        """Return the rise that is allowed at each of these points. It differs if the errors are not the curvature's."""
        if not (fit.valid and (fit.units[pair] != fit.solution.unit).any()):
            return np.full(len(theta), self.rise)
        moves = (theta - fit.solution.theta[pair]).T
        by_curvature = _squared_errors(fit.curvature_root[pair], moves)
        by_errors = _squared_errors(fit.root[pair], moves)
        return self.rise * np.divide(by_curvature, by_errors, out=np.ones(len(theta)), where=by_errors > 0)


def level_of(fit: Fit, pair: list[int], cl: float | None) -> Level:
    """Return the level of the region that holds the true values of two parameters with this chance."""
    # The squared radius follows χ², or F where the errors come from the scatter.
    chi2 = -2 * math.log(1 - confidence(cl))
    dof = float(fit.dofs[pair].min())
    squared_radius = chi2 if math.isinf(dof) else dof * math.expm1(chi2 / dof)
    rise = fit.solution.unit * (chi2 if fit.logarithmic & set(pair) else squared_radius)
    return Level(math.sqrt(squared_radius), rise)


def outline_along_rays(fit: Fit, pair: list[int], level: Level, points: int) -> Array:
    """Return the closed loop of two thetas, as (points + 1, 2), where rays from the minimum reach the level."""
    ellipse = _points_of_ellipse(fit, pair, points)
    held = np.zeros((points, len(fit.values)), dtype=bool)
    held[:, pair] = True
    moves = np.zeros(held.shape)
    moves[:, pair] = level.radius * ellipse.T
    rises = level.rises_towards(fit, pair, fit.solution.theta[pair] + ellipse.T)
    outline = crossings(fit, held, moves, rises).ends[:, pair]
    return np.vstack([outline, outline[:1]])


def _points_of_ellipse(fit: Fit, pair: list[int], count: int) -> Array:
    """Return the moves of two parameters to points around their error ellipse, as (2, count)."""
    angles = np.linspace(0, 2 * math.pi, count, endpoint=False)
    ellipse = _circle_to_ellipse(fit.root[pair], scales_of(fit)[pair]) @ [np.cos(angles), np.sin(angles)]
    ellipse[abs(ellipse) < _NO_MOVE * abs(ellipse).max(axis=1, keepdims=True)] = 0
    return np.asarray(ellipse)


def _circle_to_ellipse(roots: Array, scales: Array) -> Array:
    """Return the triangular matrix that takes the unit circle to the error ellipse of two parameters."""
    first, second = roots / scales[:, None]
    along = first @ second
    across = np.linalg.norm(second - along * first) or 1.0  # precise however strong the correlation
    return np.asarray(scales[:, None] * np.array([[1, 0], [along, across]]))


def _squared_errors(roots: Array, moves: Array) -> Array:
    """Return how many errors long each move of two parameters is, squared. The moves are the columns."""
    to_ellipse = _circle_to_ellipse(roots, np.linalg.norm(roots, axis=1))
    return np.asarray((np.linalg.solve(to_ellipse, moves) ** 2).sum(axis=0))
