"""This module gives the density of a fit's posterior, in coordinates in which no parameter has a limit of its own."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keenfit.costs.cost import in_a_sum
from keenfit.costs.experiment import Experiment
from keenfit.engine.ir.graph import Array
from keenfit.inference.assessment.fit import Fit
from keenfit.solve.space import ParameterSpace

LogDensity = Callable[[Array], Array]  # of points in the coordinates, as (points, free parameters)


class Coordinates(NamedTuple):
    """A coordinate is the logarithm of the distance from a limit, or of the ratio of the distances from two.

    ``low`` and ``high`` are the limits of the free parameters. One that has none is its own coordinate.
    """

    low: Array
    high: Array

    @np.errstate(all="ignore")
    def points_of(self, values: Array) -> Array:
        """Return the coordinates of these values."""
        above = np.where(np.isfinite(self.low), np.log(values - self.low), 0)
        below = np.where(np.isfinite(self.high), np.log(self.high - values), 0)
        return np.where(np.isinf(self.low) & np.isinf(self.high), values, above - below)

    @np.errstate(all="ignore")
    def values_of(self, points: Array) -> tuple[Array, Array]:
        """Return the values at these points, and the logarithm of the volume of values that each stands for."""
        values = points.copy()
        volume = np.zeros(len(points))
        for k, (low, high) in enumerate(zip(self.low.tolist(), self.high.tolist(), strict=True)):
            u = points[:, k]
            if math.isfinite(high - low):
                values[:, k] = low + (high - low) / (1 + np.exp(-u))
                volume -= np.logaddexp(0, u) + np.logaddexp(0, -u)
            elif math.isfinite(low):
                values[:, k] = low + np.exp(u)
                volume += u
            elif math.isfinite(high):
                values[:, k] = high - np.exp(-u)
                volume -= u
        return values, volume


def with_fixed(fit: Fit, free_values: Array) -> Array:
    """Return the values of all the parameters, for each row of those of the free ones."""
    values = np.tile(fit.values, (len(free_values), 1))
    values[:, fit.space.free] = free_values
    return values


def log_posterior(fit: Fit, coordinates: Coordinates, tried: Array) -> LogDensity:
    """Return the logarithm of the posterior, as a function of points.

    To look for a negative density takes time, so only those terms are watched that have one at the values ``tried``.
    """
    cost = fit.cost
    space = ParameterSpace.unlimited(len(fit.values))
    objective = in_a_sum(cost.terms[0], space) if len(cost.terms) == 1 else cost.objective(space)
    tried = with_fixed(fit, tried)
    experiments = cost.having(Experiment)
    watched = [(term, places) for term, places in experiments if term.impossible(tried.take(places, axis=1)).any()]

    def log_density(points: Array) -> Array:
        free_values, volume = coordinates.values_of(points)
        values = with_fixed(fit, free_values)
        logs = volume - objective.values(values, np.zeros(len(points), np.int64)) / 2
        logs[~fit.space.allows(values)] = -np.inf  # no parameter of a combination is transformed
        for term, places in watched:
            logs[term.impossible(values.take(places, axis=1))] = -np.inf
        return np.where(np.isfinite(logs), logs, -np.inf)

    return log_density
