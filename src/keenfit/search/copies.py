"""Relabellings, mirrored signs and whole periods of a minimum are copies of it, as the cost's values show."""

from __future__ import annotations

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.minima.solution import Solution
from keenfit.solve.objective import ONLY_ROW

_SAME_PLACE = 0.05  # in errors
_EQUAL = 1e-4  # in χ²: what two runs leave between minima that a symmetry makes equal
_LEAST_RIDGE = 0.05  # in χ²: two points with no more than this between them lie in one valley
_ON_THE_WAY = np.array([[0.25], [0.5], [0.75]])


class Copies:
    """This tells which minima are new beside that of a solution. ``errors`` are typical changes of its theta."""

    def __init__(self, solution: Solution, errors: Array) -> None:
        self._solution = solution
        self._errors = errors
        self._objective = solution.cost.objective(solution.space)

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
        between = self._gaps_at(theta + _ON_THE_WAY * (others[nearest] - theta))
        return bool((between < max(gap, their_gaps[nearest]) + _LEAST_RIDGE).all())

    def _is_a_copy(self, first: Array, second: Array, gap: float) -> bool:
        """Return whether a parameter of two equal minima has turned its sign, changed places or gone round a period.

        A reflection about another point than 0, as between the two octants of a mixing angle, makes a new minimum.
        """
        tolerances = _SAME_PLACE * self._errors
        changed = np.flatnonzero(abs(second - first) > tolerances)
        has_the_size_of = abs(abs(second[changed, None]) - abs(first[changed])) < tolerances[changed]
        if has_the_size_of.any():
            return True
        # One more period leads to the same minimum again. So does a period that comes with a turn of the sign; but a
        # user whose limits hold both has asked for both.
        mirrored = changed[~self._solution.space.has_users_range[changed]]
        places = np.concatenate([changed, mirrored])
        shifted = np.tile(first, (len(places), 1))
        periods = np.concatenate([2 * (second - first)[changed], (second + first)[mirrored]])
        shifted[np.arange(len(places)), places] += periods
        return not places.size or bool((abs(self._gaps_at(shifted) - gap) < _EQUAL).any())
