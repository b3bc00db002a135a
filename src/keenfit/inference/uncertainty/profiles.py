"""A profile is the rise of the cost along one parameter, with the others refitted at each point."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.estimate import Interval
from keenfit.inference.regions.pieces import whole_intervals
from keenfit.inference.uncertainty.held import (
    BetterMinimum,
    better_among,
    each_alone,
    free_index,
    held_minima,
    predicted_minima,
)
from keenfit.solve.minima import Minima

_WIDEST = 1e3  # times the value: a larger error says only that the profile is flat, and gives no scale for a scan
_MOST_VALLEYS = 8  # of other minima, in which each point is tried too
_LOWER = 1e-4  # in χ²: a second minimum that is lower by less is the first one, found again


class ProfilePoints(NamedTuple):
    """These are the points of a profile. ``rise`` is in squared standard deviations, and ``values`` holds all the
    parameters at each point."""

    name: str
    points: Array
    rise: Array
    values: Array
    best: float
    error: float
    names: tuple[str, ...]


def profile(fit: Fit, name: str, points: Array | int, reach: float) -> tuple[ProfilePoints, BetterMinimum | None]:
    """Return the profile at these points, or at so many within ``reach`` errors; and any better minimum on the way."""
    k = free_index(fit, name)
    better = None
    if isinstance(points, int):
        try:
            [ends] = whole_intervals(fit, [k], reach, student=False)
        except BetterMinimum as found:
            ends = Interval(-np.inf, np.inf)
            better = found
        points = _grid(fit, k, ends, reach, points)
    minima = _minima_along(fit, k, points)
    rise = (minima.reached - fit.solution.fmin) / fit.units[k]
    values = fit.space.to_user(minima.theta)
    best = float(fit.values[k])
    error = float(fit.estimate.errors[k])
    return ProfilePoints(name, points, rise, values, best, error, fit.cost.names), better_among(fit, minima) or better


def _grid(fit: Fit, k: int, ends: Interval, reach: float, count: int) -> Array:
    """Return points across an interval, with the best value among them. An open end lies at twice the reach."""
    value = fit.values[k]
    error = min(fit.estimate.errors[k], _WIDEST * abs(value) or np.inf)
    if not np.isfinite(error):
        error = abs(value) or 1.0
    far_ends = value + 2 * reach * error * np.array([-1, 1])
    low, high = np.clip(np.where(np.isfinite(ends), ends, far_ends), *fit.space.user_limits()[:, k])
    pieces = np.clip(ends.pieces, low, high)
    if len(pieces) == 1:
        return np.union1d(np.linspace(low, high, count - 1), [value])
    # Even points could all fall between the pieces, so each of those has as many of its own.
    lows, highs = np.vstack([pieces, [low, high]]).T
    return np.union1d(np.linspace(lows, highs, count - 1), [value])


def _minima_along(fit: Fit, k: int, points: Array) -> Minima:
    """Return the lowest minimum that is found with parameter k at each of these values."""
    held = each_alone(fit, np.full(len(points), k))
    targets = fit.space.to_solver(np.where(held, points[:, None], fit.values))
    minima = held_minima(fit, held, np.where(held, targets, predicted_minima(fit, held, targets)))
    for theta in fit.others_within(np.inf).theta[:_MOST_VALLEYS]:
        other = held_minima(fit, held, np.where(held, targets, theta))
        is_lower = other.reached < minima.reached - _LOWER * fit.solution.unit
        minima[is_lower] = other[is_lower]
    if len(points) <= 2:
        return minima
    # A neighbour's answer may lead into a lower valley than the straight path did.
    for shift in (1, -1):
        neighbours = np.roll(minima.theta, shift, axis=0)
        other = held_minima(fit, held, np.where(held, targets, neighbours))
        is_lower = other.reached < minima.reached - _LOWER * fit.solution.unit
        minima[is_lower] = other[is_lower]
    return minima
