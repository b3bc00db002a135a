"""Relabellings, mirrored signs and whole periods of a minimum are copies of it, as the cost's values show."""

from __future__ import annotations

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.minima.solution import Solution
from keenfit.solve.objective import ONLY_ROW

_SAME_PLACE = 0.05  # in errors
_EQUAL = 1e-4  # in χ²: what two runs leave between minima that a symmetry makes equal
_LEAST_RIDGE = 0.05  # in χ²: two points with no more than this between them lie in one valley
_UP_THE_SLOPE = 2.0  # errors
_SAME_SLOPE = 0.05  # of the rise there; a period is known only as well as the two minima are
_ON_THE_WAY = (0.25, 0.5, 0.75)
_NEAR_THE_OTHER = 8  # points


class Copies:
    """This tells which minima are new beside that of a solution. ``errors`` are typical changes of its theta."""

    def __init__(self, solution: Solution, errors: Array) -> None:
        self._solution = solution
        self._errors = errors
        self._objective = solution.cost.objective(solution.space)
        space = solution.space
        self._is_a_fraction = (space.lower == 0) & (space.upper == 1) & ~space.has_users_range

    def _gaps_at(self, theta: Array) -> Array:
        values = self._objective.values(np.ascontiguousarray(theta), ONLY_ROW.repeat(len(theta)))
        return np.asarray((values - self._solution.fmin) / self._solution.unit)

    def without_repeats(self, theta: Array) -> Array:
        """Return these points, but for those that lie where the solution or an earlier one does."""
        kept = self._solution.theta[None]
        for point in theta:
            if not (abs(kept - point) < _SAME_PLACE * self._errors).all(axis=1).any():
                kept = np.vstack([kept, point])
        return kept[1:]

    def originals(self, theta: Array, gaps: Array) -> Array:
        """Return which of these minima are distinct, the lowest first. Of copies, the nearest to the solution stays."""
        distances = np.linalg.norm((theta - self._solution.theta) / self._errors, axis=1)
        kept_theta = self._solution.theta[None]
        kept_gaps = np.zeros(1)
        chosen = []
        for k in np.argsort(distances, kind="stable").tolist():
            equals = kept_theta[abs(kept_gaps - gaps[k]) < _EQUAL]
            if any(self._is_a_copy(equal, theta[k], gaps[k]) for equal in equals):
                continue
            if self._shares_a_valley(kept_theta, kept_gaps, theta[k], gaps[k]):
                continue
            kept_theta = np.vstack([kept_theta, theta[k]])
            kept_gaps = np.append(kept_gaps, gaps[k])
            chosen.append(k)
        return np.array(sorted(chosen, key=gaps.item), np.int64)

    def _shares_a_valley(self, others: Array, their_gaps: Array, theta: Array, gap: float) -> bool:
        """Return whether no ridge lies between a minimum and the nearest of the others."""
        nearest = np.linalg.norm((others - theta) / self._errors, axis=1).argmin()
        way = theta - others[nearest]
        # From a minimum far out on a plateau, the ridge is only the last few errors of the way.
        first_share = min(_UP_THE_SLOPE / max(np.abs(way / self._errors).max(), 1), _ON_THE_WAY[0])
        shares = np.append(np.geomspace(first_share, _ON_THE_WAY[0], _NEAR_THE_OTHER), _ON_THE_WAY)
        between = self._gaps_at(others[nearest] + shares[:, None] * way)
        return bool((between < max(gap, their_gaps[nearest]) + _LEAST_RIDGE).all())

    def _is_a_copy(self, first: Array, second: Array, gap: float) -> bool:
        """Return whether a parameter of two equal minima has turned its sign, changed places or gone round a period.

        The fraction of a mixture whose components have changed places is what the other one was. Any other
        reflection about a point that is not 0, as between the two octants of a mixing angle, makes a new minimum.
        """
        tolerances = _SAME_PLACE * self._errors
        changed = np.flatnonzero(abs(second - first) > tolerances)
        has_the_size_of = abs(abs(second[changed, None]) - abs(first[changed])) < tolerances[changed]
        is_the_rest = self._is_a_fraction & (abs(first + second - 1) < tolerances)
        if has_the_size_of.any() or is_the_rest[changed].any():
            return True
        # One more period leads to the same minimum again. So does a period that comes with a turn of the sign; but a
        # user whose limits hold both has asked for both.
        mirrored = changed[~self._solution.space.has_users_range[changed]]
        places = np.concatenate([changed, mirrored])
        periods = np.concatenate([2 * (second - first)[changed], (second + first)[mirrored]])
        if not places.size:
            return True
        # It must also leave the cost as it is on the slope, or a plateau would pass for a period.
        along = np.eye(len(first))[places]
        on_the_slope = first + along * _UP_THE_SLOPE * self._errors
        later = along * periods[:, None]
        keeps_the_minimum = abs(self._gaps_at(first + later) - gap) < _EQUAL
        keeps_the_slope = np.isclose(self._gaps_at(on_the_slope + later), self._gaps_at(on_the_slope), rtol=_SAME_SLOPE)
        return bool((keeps_the_minimum & keeps_the_slope).any())
