"""This module finds the period of each parameter. Candidates come from anywhere cheap, and the cost's values decide.

So a period is found also in a function that is not compiled, in a remainder, and behind Kepler's equation.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from keenfit.costs.search_data import Searchable
from keenfit.engine.ir.graph import Array, Node
from keenfit.models.model import variable
from keenfit.search.features.equations import table_of
from keenfit.search.naming.hints import Hints, hints_of, may_repeat
from keenfit.search.naming.levels import EQUAL, Levels

_ANGLES = (math.tau, 360.0)
_CYCLE = 1.0  # the period of a phase that counts whole turns
_DIVISORS = (2, 3, 5)  # the primes of 360, and of the usual symmetries
_PROBES = 3  # problems; a period belongs to the model, so a few of them show it for all
_MOST_SOURCES = 12  # parameters whose values are tried as another's period; the nearest in the signature are taken
_REACH = 1e3  # times its size: a called function's argument moves no further, unless by one turn in radians
_UP_THE_SLOPE = 0.381966  # of a period: the golden section lies near no simple fraction, which might be a period too
_SAME_SLOPE = 1e-3  # of the rise there
# This share of a period gives a phase a two-hundredth of its rise on the slope, and a frequency most of it.
_SHORT_STEP = _UP_THE_SLOPE**4
_STEEP = 0.1


class Period(NamedTuple):
    """This is the period of one parameter, with its ``lengths`` in each problem.

    ``homes`` are where the parameter belongs if it has no start: an epoch in the middle of the data, and an angle at
    0. A frequency has a period only because the points are evenly spaced. It ``has_a_sign``, unlike the others.
    """

    lengths: Array
    homes: Array
    has_a_sign: bool


class _Candidate(NamedTuple):
    lengths: Array
    is_angle: bool


class _Appearance(NamedTuple):
    """A parameter appears in this term, whose own parameters have these ``places``."""

    term: Searchable
    places: Array
    hints: Hints


def periods_of(levels: Levels, is_linear: Array) -> dict[int, Period]:
    """Return the period of each free parameter that has one."""
    space = levels.space
    is_suspect = may_repeat(levels.cost) & space.free
    is_suspect[list(space.transform.places)] = False  # a reciprocal does not repeat evenly
    found = {k: _PeriodFinder(levels, k, is_linear).period() for k in np.flatnonzero(is_suspect).tolist()}
    return {k: period for k, period in found.items() if period is not None}


class _PeriodFinder:
    """This looks for the period of parameter k."""

    def __init__(self, levels: Levels, k: int, is_linear: Array) -> None:
        self._levels = levels
        self._k = k
        self._is_linear = is_linear
        self._values = levels.space.to_user(levels.theta)
        count = len(levels.theta)
        self._probes = np.arange(0, count, math.ceil(count / _PROBES))
        self._appearances = [
            _Appearance(term, places, hints_of(term.model.root, places.tolist().index(k)))
            for term, places in levels.cost.searchable
            if k in places
        ]

    def period(self) -> Period | None:
        found = self._first_that_repeats(self._candidates()) or self._angle_between_limits()
        if found is None:
            return None
        if found.is_angle:
            return Period(found.lengths, np.zeros(len(self._values)), self._is_steep(found.lengths))
        return Period(found.lengths, self._middles_of_the_data(), has_a_sign=False)

    # The candidates

    def _candidates(self) -> list[_Candidate]:
        """Return the candidates. Where two of them hold, the earlier says whether the parameter is an angle."""
        fitted: list[_Candidate] = []
        constant: list[_Candidate] = []
        for appearance in self._appearances:
            for period in appearance.hints.periods:
                of_its_kind = fitted if period.varies else constant
                of_its_kind.append(_Candidate(abs(self._evaluated(period, appearance, {})), is_angle=False))
        angles = [self._angle(length) for length in (*_ANGLES, _CYCLE)]
        return [*fitted, *angles, *constant, *self._guesses()]

    def _angle(self, length: float) -> _Candidate:
        return _Candidate(np.full(len(self._values), length), is_angle=True)

    def _guesses(self) -> list[_Candidate]:
        """Return the periods that the other arguments of a called function give, as periods or as frequencies."""
        if self._is_linear[self._k]:
            return []
        beside = {j for one in self._appearances if one.hints.is_in_a_call for j in one.places.tolist()}
        others = [j for j in sorted(beside) if j != self._k and not self._is_linear[j]]
        others.sort(key=lambda j: abs(j - self._k))
        guesses = []
        for j in others[:_MOST_SOURCES]:
            size = abs(self._values[:, j])
            guesses += [_Candidate(lengths, is_angle=False) for lengths in (size, 1 / size, math.tau / size)]
        return guesses

    def _angle_between_limits(self) -> _Candidate | None:
        """Return a whole turn on trust, if a called function's limits have room for half of it but not for its test.

        A mistake does little harm, since every move by a period is checked against the cost.
        """
        if self._levels.cost.likelihood.compiled:
            return None
        room = self._levels.space.upper[self._k] - self._levels.space.lower[self._k]
        return next((self._angle(length) for length in _ANGLES if length / 2 <= room < 2 * length), None)

    def _evaluated(self, node: Node, appearance: _Appearance, variables: dict[Node, Array]) -> Array:
        """Return the value in each problem of a part of a term's model."""
        values = self._values[:, appearance.places]
        return table_of([node], values, appearance.term.prediction.scalars, variables)[:, 0]

    # The tests

    def _first_that_repeats(self, candidates: list[_Candidate]) -> _Candidate | None:
        """Return the first candidate that is a period, divided down to the least one."""
        lengths = np.array([candidate.lengths[self._probes] for candidate in candidates])
        if not self._levels.cost.likelihood.compiled:
            # An ODE whose rate is a million times too large might never return.
            lengths[lengths > np.maximum(_REACH * abs(self._minima), math.tau)] = np.nan
        keeps_the_minimum = self._keeps_the_minimum(lengths).any(axis=1)
        for index in np.flatnonzero(keeps_the_minimum).tolist():
            candidate = candidates[index]
            if self._keeps_the_slope(lengths[index]).any():
                return candidate._replace(lengths=candidate.lengths / self._periods_in(lengths[index]))
        return None

    def _periods_in(self, lengths: Array) -> int:
        """Return how many of the least periods make up this one."""
        count = 1
        for divisor in _DIVISORS:
            while self._repeats(lengths / (count * divisor)):
                count *= divisor
        return count

    def _repeats(self, lengths: Array) -> bool:
        keeps_the_minimum = self._keeps_the_minimum(lengths)
        return bool(keeps_the_minimum.any() and (keeps_the_minimum & self._keeps_the_slope(lengths)).any())

    def _keeps_the_minimum(self, lengths: Array) -> Array:
        return np.asarray(abs(self._rises_at(self._stepped(self._minima, lengths))) < EQUAL)

    def _keeps_the_slope(self, lengths: Array) -> Array:
        """Return in which probes the cost repeats away from the minimum too, and is not just flat."""
        on_the_slope = self._stepped(self._minima, _UP_THE_SLOPE * lengths)
        first, second = self._rises_at(np.array([on_the_slope, self._stepped(on_the_slope, lengths)]))
        # A density may have no value far from its minimum, and then has none a period later either.
        are_both_infinite = np.isposinf(first) & np.isposinf(second)
        return np.asarray(((abs(first) > EQUAL) & (abs(second - first) < _SAME_SLOPE * abs(first))) | are_both_infinite)

    def _is_steep(self, lengths: Array) -> bool:
        """Return whether the minimum is as narrow beside its period as that of a frequency is."""
        steps = np.outer([_SHORT_STEP, _UP_THE_SLOPE], lengths[self._probes])
        near, far = self._rises_at(self._stepped(self._minima, steps))
        return bool((near > _STEEP * abs(far)).all())

    @property
    def _minima(self) -> Array:
        return np.asarray(self._levels.theta[self._probes, self._k])

    def _stepped(self, places: Array, steps: Array) -> Array:
        """Return the places moved up by the steps, or down where the upper limit is in the way."""
        return np.where(places + steps <= self._levels.space.upper[self._k], places + steps, places - steps)

    def _rises_at(self, places: Array) -> Array:
        return self._levels.rises_along(self._k, places, self._probes)

    # The home of an epoch

    def _middles_of_the_data(self) -> Array:
        """Return the value at which the parameter marks the middle of the data; or 0, if it marks no place."""
        places = []
        for appearance in self._appearances:
            offset = appearance.hints.offset
            if offset is None or not appearance.term.size:
                continue
            for end in _ends_of(appearance.term, self._levels.rows):
                places.append(self._values[:, self._k] + self._evaluated(offset, appearance, end))
        if not places:
            return np.zeros(len(self._values))
        return np.asarray((np.min(places, axis=0) + np.max(places, axis=0)) / 2)


def _ends_of(term: Searchable, rows: Array) -> tuple[dict[Node, Array], dict[Node, Array]]:
    """Return the least and the greatest value of each variable, in each of these rows."""
    least = {}
    greatest = {}
    for axis in range(len(term.axes)):
        x = term.x[axis] if term.prediction.kind == "curve" else term.coordinates(axis)
        own = x[rows] if x.ndim > 1 else x
        least[variable(axis)] = np.fmin.reduce(own, axis=-1, initial=np.nan)
        greatest[variable(axis)] = np.fmax.reduce(own, axis=-1, initial=np.nan)
    return least, greatest
