"""This module says which of two copies of a minimum is the more natural.

Signs come first: those of the start, or else positive ones, and those of nonlinear parameters before those of
amplitudes. Then each periodic parameter lies as near as it can to its start, or without one to its home.
"""

from __future__ import annotations

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.search.naming.levels import Levels
from keenfit.search.naming.periods import periods_of

_NUDGE = 1e-6  # of a period: a home lies so much higher, so that of two angles ±q the positive one is nearer
_SHRUNK = np.array([0.75, 0.5, 0.25])  # with 1 these are even steps, and none of them changes a sign
_PARABOLIC = 1e-9  # a third difference beside the rise, which is rounding alone


def natural_signs(given: Array) -> Array:
    """Return the sign that each parameter should have: that of its start, or else +1."""
    return np.where(given < 0, -1.0, 1.0)


class Preferences:
    """These judge points of the problems of ``levels``. ``given`` is the user's start, with NaN where there is none.

    ``periods`` has a row for each problem, with 0 for a parameter that has no period.
    """

    def __init__(self, levels: Levels, given: Array) -> None:
        self._space = levels.space
        self._signs = natural_signs(given)
        self.is_linear = _linear_parameters(levels)
        self.is_amplitude = self.is_linear.copy()
        self.is_amplitude[list(levels.cost.structure.amplitudes)] = True
        self.is_periodic = np.zeros(len(given), dtype=bool)
        self.has_a_sign = levels.space.free
        self.periods = np.zeros(levels.theta.shape)
        self._homes = np.zeros(levels.theta.shape)
        for k, period in periods_of(levels, self.is_linear).items():
            self.is_periodic[k] = True
            self.has_a_sign[k] = period.has_a_sign
            self.periods[:, k] = period.lengths
            self._homes[:, k] = period.homes if np.isnan(given[k]) else given[k]
        self._homes += _NUDGE * self.periods
        # One wrong sign of a nonlinear parameter outweighs those of all the amplitudes.
        self._weights = np.where(self.is_amplitude, 1, len(given))

    def wrong_signs(self, points: Array) -> Array:
        """Return the mask of the entries that have an unnatural sign."""
        return np.asarray((points * self._signs < 0) & self.has_a_sign)

    def faults(self, points: Array) -> Array:
        """Return the weight of the wrong signs of each point."""
        return np.asarray(self.wrong_signs(points) @ self._weights)

    def distances(self, points: Array, problems: Array) -> Array:
        """Return how many periods each entry lies from its home. That is 0 for a parameter without a period."""
        return np.where(self.is_periodic, abs(points - self._homes[problems]) / self.periods[problems], 0)

    def are_better(self, points: Array, others: Array, problems: Array) -> Array:
        """Return which of the points are more natural than the others."""
        more_faults = self.faults(points) - self.faults(others)
        further = (self.distances(points, problems) ** 2 - self.distances(others, problems) ** 2).sum(axis=1)
        return np.where(more_faults == 0, further < 0, more_faults < 0)

    def brought_home(self, points: Array, problems: Array) -> Array:
        """Return the points moved by whole periods, as near to their homes as the limits allow."""
        periods = self.periods[problems]
        wanted = np.rint((self._homes[problems] - points) / periods)
        fewest = np.ceil((self._space.lower - points) / periods)
        most = np.floor((self._space.upper - points) / periods)
        return np.where(self.is_periodic, points + periods * np.clip(wanted, fewest, most), points)


def _linear_parameters(levels: Levels) -> Array:
    """Return the mask of the parameters that are linear, each by itself."""
    cost = levels.cost
    free = levels.space.free_places
    is_linear = np.zeros(len(cost.names), dtype=bool)
    is_linear[list(cost.linear(free))] = True
    if not cost.likelihood.compiled:
        for k in free:
            is_linear[k] = is_linear[k] or _is_a_parabola_along(levels, k)
    return is_linear


def _is_a_parabola_along(levels: Levels, k: int) -> bool:
    """Return whether the cost has no third difference along a parameter, which shows it to be linear even in a call."""
    largest = abs(levels.theta[:, k]).argmax(axis=0, keepdims=True)
    rises = levels.rises_along(k, _SHRUNK[:, None] * levels.theta[largest, k], largest)[:, 0]
    [third_difference] = np.diff([0, *rises], 3)
    return bool(abs(third_difference) < _PARABOLIC * rises[-1])
