"""A copy of a minimum is a point at which the cost has the same level. This module compares points with that level."""

from __future__ import annotations

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.solve.objective import Objective
from keenfit.solve.space import ParameterSpace

EQUAL = 1e-4  # in χ²: it leaves room for the rounding of a Julian date, and for a solver inside the model
_ROUNDED_VALUE = 1e-12  # of the cost
_ROUNDED_PLACE = 1e-13  # of a parameter, after it has moved by some periods


class Levels:
    """These are the cost's values at the minima of some problems. Nothing is evaluated before it is needed.

    Each problem has a row of ``theta``, one of the cost's ``rows``, and a ``unit`` that counts as 1 in χ². In the
    methods, ``problems`` says to which problem each of the ``points`` belongs.
    """

    def __init__(self, cost: Cost, space: ParameterSpace, theta: Array, rows: Array, unit: Array) -> None:
        self.cost = cost
        self.space = space
        self.theta = theta
        self.rows = rows
        self._unit = unit

    @lazy
    def _objective(self) -> Objective:
        return self.cost.objective(self.space)

    @lazy
    def _at_minima(self) -> Array:
        return self._values_at(self.theta, self.rows)

    @lazy
    def _scales(self) -> Array:
        """Return the units, made so much larger that rounding stays below ``EQUAL`` even for data without noise."""
        beside = self._values_at(self.space.clip(self.theta * (1 + _ROUNDED_PLACE)), self.rows)
        rounding = _ROUNDED_VALUE * abs(self._at_minima) + abs(beside - self._at_minima)
        return np.asarray(self._unit + np.where(np.isfinite(rounding), rounding, 0) / EQUAL)

    def _values_at(self, points: Array, rows: Array) -> Array:
        return self._objective.values(np.ascontiguousarray(points), np.ascontiguousarray(rows))

    def rises(self, points: Array, problems: Array) -> Array:
        """Return how far each point lies above its problem's minimum in χ², or NaN where the cost has no value."""
        has_value = np.isfinite(points).all(axis=1)
        if not self.cost.likelihood.compiled:
            # Limits promise the user that the function is never called beyond them.
            has_value &= self.space.contains(points)
        rises = np.full(len(points), np.nan)
        if has_value.any():
            own = problems[has_value]
            values = self._values_at(points[has_value], self.rows[own])
            rises[has_value] = (values - self._at_minima[own]) / self._scales[own]
        return rises

    def are_kept(self, points: Array, problems: Array) -> Array:
        """Return at which points the cost is as it is at the minimum."""
        return np.asarray(abs(self.rises(points, problems)) < EQUAL)

    def rises_along(self, k: int, places: Array, problems: Array) -> Array:
        """Return the rises if parameter k alone moves to these places, whose last axis runs over the problems."""
        own = np.broadcast_to(problems, places.shape).ravel()
        points = self.theta[own]
        points[:, k] = places.ravel()
        return self.rises(points, own).reshape(places.shape)
