"""This module finds the wall at which a run is stuck, from the objective's values alone.

Such an *edge* is a place where the objective jumps, bends sharply or ceases to exist: the end of a density meets an
event, a kink in a curve meets a point, or the argument of a root reaches 0. Close up it is a plane, and parallel rays
that cross it show how it lies.
"""

from __future__ import annotations

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.solve.loop.trust_region import noise_of
from keenfit.solve.minima import Minima
from keenfit.solve.problem import Problem
from keenfit.solve.rises import reaches_alone
from keenfit.solve.space import LinearLimits

_RAY = 1e-4  # of an error: the objective is straight over so short a way, and its curvature hides in its rounding
_SPACING = 1e-3  # between the rays, as a share of their length; a plane that they meet at a lesser angle is missed
_HALVINGS = 30  # they give the plane's direction to a millionth
_PARALLEL = 1e-4  # a smaller component of the plane's normal is taken to be rounding


class _Surroundings:
    """These are the points around some stuck runs, in units of a ray's length along each parameter."""

    def __init__(self, problem: Problem, stuck: Minima, rows: Array) -> None:
        self._problem = problem
        self._stuck = stuck
        self._rows = rows
        space = problem.space
        is_pressed = np.where(stuck.gradient > 0, stuck.theta <= space.lower, stuck.theta >= space.upper)
        reaches = _reaches_of(problem, stuck, rows)
        can_move = space.free & ~is_pressed & (reaches > 0)
        self.lengths = np.where(can_move, _RAY * reaches, 0)
        self.slopes = np.where(can_move, stuck.gradient * self.lengths, 0)

    def are_beyond(self, offsets: Array) -> Array:
        """Return which points lie behind an edge, where the objective exceeds what its slope predicts.

        ``offsets`` has the shape (points, runs, parameters).
        """
        stuck = self._stuck
        points = self._problem.space.clip(stuck.theta + offsets * self.lengths).reshape(-1, stuck.size)
        values = self._problem.objective.values(points, np.tile(self._rows, len(offsets))).reshape(len(offsets), -1)
        predicted = stuck.value + (offsets * self.slopes).sum(axis=2)
        return np.asarray(~(values <= predicted + noise_of(stuck.value, stuck.unit) * stuck.size))  # type: ignore[arg-type]

    def cross(self, middles: Array, direction: Array) -> Array:
        """Return which rays through these points begin inside and end behind an edge."""
        return np.asarray(self.are_beyond(middles + direction) & ~self.are_beyond(middles - direction))


def _reaches_of(problem: Problem, stuck: Minima, rows: Array) -> Array:
    """Return the scale of each parameter.

    One that moves nothing but edges has no derivatives to tell it by. Its scale is the room that it has once the
    others have stepped back, uphill.
    """
    reaches = stuck.reaches
    runs, places = np.nonzero(problem.space.free & ~np.isfinite(reaches))
    if runs.size:
        back = stuck.copy()
        back.theta[:] = problem.space.clip(stuck.theta + np.sign(stuck.gradient) * np.nan_to_num(reaches, posinf=0))
        back.value[:] = problem.objective.values(back.theta.copy(), rows)
        sides = [reaches_alone(problem, back, rows, runs, places, np.full(len(runs), sign)) for sign in (-1, 1)]
        reaches[runs, places] = np.where(np.isinf(sides), 0, sides).max(axis=0)
    return reaches


def edge_ahead(problem: Problem, minima: Minima, rows: Array) -> LinearLimits | None:
    """Return one linear limit for each run, blank unless it is stuck at an edge; or None if no run is."""
    which = np.flatnonzero(minima.stuck)
    if not which.size:
        return None
    stuck = minima[which]
    around = _Surroundings(problem.of_runs(which), stuck, rows[which])
    downhill = np.nan_to_num(-around.slopes / np.linalg.norm(around.slopes, axis=1, keepdims=True))
    # The first ray goes through the stuck point, and each other one is shifted along a parameter. In a corner, a ray
    # has room on one side only.
    shifts = _SPACING * np.vstack([np.zeros(stuck.size), np.eye(stuck.size)])[:, None]
    sides = np.where(around.cross(shifts, downhill), 1, -1)
    shifts = shifts * sides[..., None]
    all_cross = np.asarray(around.cross(shifts, downhill).all(axis=0))
    if not all_cross.any():
        return None
    before = np.full((len(shifts), len(stuck)), -1.0)
    for halving in range(_HALVINGS):
        middle = before + 0.5**halving
        before = np.where(around.are_beyond(shifts + middle[..., None] * downhill), before, middle)
    outwards = ((before[0] - before[1:]) * sides[1:]).T / _SPACING
    is_real = all_cross[:, None] & (abs(outwards) > _PARALLEL * abs(outwards).max(axis=1, keepdims=True))
    inwards = np.where(is_real, -outwards / around.lengths, 0)
    on_edge = np.nan_to_num(stuck.theta + before[0, :, None] * downhill * around.lengths)
    weights = np.zeros((len(minima), 1, stuck.size))
    least = np.full((len(minima), 1), -1.0)
    weights[which, 0] = inwards
    least[which, 0] = np.where(inwards.any(axis=1), (inwards * on_edge).sum(axis=1), -1.0)
    return LinearLimits(weights, least)
