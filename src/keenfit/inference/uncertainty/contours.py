"""A contour is found along rays that leave the minimum through the points of the error ellipse."""

from __future__ import annotations

import math

import numpy as np

from keenfit.costs.intervals import confidence
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.uncertainty.held import crossings, free_index, scales_of

# A ray that moves a parameter by less than this share of the most that any does leaves it alone. Otherwise it would
# creep along a limit of the other parameter.
_NO_MOVE = 1e-6


def contour(fit: Fit, a: str, b: str, cl: float | None, points: int) -> Array:
    """Return the closed outline, as (points + 1, 2), of the region that holds both true values with this chance."""
    pair = [free_index(fit, a), free_index(fit, b)]
    if a == b:
        raise InputError("A contour needs two different parameters.")
    # The squared radius follows χ², or F where the errors come from the scatter.
    chi2 = -2 * math.log(1 - confidence(cl))
    dof = float(fit.dofs[pair].min())
    squared_radius = chi2 if math.isinf(dof) else dof * math.expm1(chi2 / dof)
    rise = fit.solution.unit * (chi2 if fit.logarithmic & set(pair) else squared_radius)
    ellipse = _points_of_ellipse(fit, pair, points)
    held = np.zeros((points, len(fit.values)), dtype=bool)
    held[:, pair] = True
    moves = np.zeros(held.shape)
    moves[:, pair] = math.sqrt(squared_radius) * ellipse.T
    ends = crossings(fit, held, moves, rise * _corrections(fit, pair, ellipse)).ends
    outline = fit.space.transform.outline_to_user(fit.solution.theta, ends)[:, pair]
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


def _corrections(fit: Fit, pair: list[int], ellipse: Array) -> Array:
    """Return the rise of χ² at each point of the error ellipse. It is 1, unless the errors are not the curvature's."""
    if not (fit.valid and (fit.units[pair] != fit.solution.unit).any()):
        return np.ones(ellipse.shape[1])
    roots = fit.curvature_root[pair]
    of_curvature = _circle_to_ellipse(roots, np.linalg.norm(roots, axis=1))
    return np.asarray((np.linalg.solve(of_curvature, ellipse) ** 2).sum(axis=0))
