"""This module chooses the steps of finite differences, from how the function responds to them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array

# A "change" is how much a step changes the function, relative to the function's size.
_CHANGE = 1e-4  # the change that a step aims at
_CHANGE_TOLERANCE = 30  # a change within this factor of the aim will do for a rough slope
_BEND = 2e-3  # the most that the second difference may be of the first
_NO_BEND = 1e-100  # a smaller bend counts as this one, whose square can still be divided by
_ROUNDING_SHOWS = 1e-9  # below this change, a double's rounding shows in differences
_EPSILON = 2e-16  # the rounding of a double
_COARSEST = 1e-3  # the most rounding that a function is taken to have
_ABOVE_NOISE = 1e3  # the least change whose size can be trusted, in roundings
_NOISE_MARGIN = 10  # the step of a coarsely rounded function aims so far above that least change
_FEWEST_ROUNDINGS = 4  # a step is at least so many roundings of the argument
_STEPS_IN_RANGE = 4  # so many steps must fit between the limits, to leave room for two on one side

_ATTEMPTS = 12  # to tune a step; each may change it by three or four orders of magnitude
_RETREAT = 100  # a step that leads to no value is divided by this
_BLIND_GROWTH = 1e4  # a step that changes nothing is multiplied by this
_BLIND_ATTEMPTS = 3  # and that so many times, before the function is taken not to depend on the argument
_BLIND_ATTEMPTS_AT_ZERO = 9  # an argument of 0 gives no hint of its scale
_MOST_GROWTH = 1e3  # for a step whose change is lost in the noise
_MOST_SHRINKING = 1e-3  # for a step over which the function bends
# A step is kept if the best one lies between these multiples of it. Less is forgiven where rounding shows.
_SHORTEST_BETTER = 0.2
_LONGEST_BETTER = 20
_LONGEST_BETTER_IN_NOISE = 3

# A step is tuned anew after a move of _LEAP steps, or to a value that is _SHRINKAGE times smaller.
_LEAP = 1e7
_SHRINKAGE = 1e6
_CLEAR_OF_ZERO = 100  # steps; a value nearer to 0 says nothing of the argument's scale

_EXAMINED = 1024  # so many of the function's values are examined for their rounding
_SAME_VALUE = 1e-15  # relative
_MOST_DECIMALS = 16
_FINEST_DECIMAL = 1e-11  # of the values' size; rounding to finer decimals would seem to fit any doubles


class Probe(NamedTuple):
    """The function rises by ``rise`` when one argument moves by ``offset``."""

    offset: float
    rise: Array


class Slopes(NamedTuple):
    """These are the first and second derivative by one argument, and the probes that gave them."""

    probes: tuple[Probe, ...]
    first: Array
    second: Array


def stencil(value: float, step: float, low: float, high: float) -> tuple[float, float]:
    """Return two exactly representable offsets from ``value`` within the limits, centred where there is room."""
    shortest = _FEWEST_ROUNDINGS * float(np.spacing(abs(value)))
    step = min(max(step, shortest), (high - low) / _STEPS_IN_RANGE)
    if value - step > low and value + step < high:
        near = step
        far = -step
    else:
        near = step if high - value > value - low else -step
        far = 2 * near
    return (value + near) - value, (value + far) - value


def parabola(a: float, rise_a: Any, b: float, rise_b: Any) -> tuple[Any, Any]:
    """Return the first and second derivative at 0 of the parabola that rises by these amounts at a and b."""
    slope_a = rise_a / a
    second = (slope_a - rise_b / b) * (2 / (a - b))
    return slope_a - second * (a / 2), second


def norm(values: Array) -> float:
    """Return the sum of the values' sizes."""
    return float(np.abs(values).sum())


class _Aims(NamedTuple):
    """These are the changes that matter for a function whose relative rounding is ``epsilon``."""

    epsilon: float
    wanted: float
    rounding_shows: float
    trusted: float

    @classmethod
    def at(cls, epsilon: float) -> _Aims:
        wanted = max(_CHANGE, epsilon ** (1 / 3))  # the cube root balances the errors of a central difference
        trusted = min(_ABOVE_NOISE * epsilon, wanted / _CHANGE_TOLERANCE)
        return cls(epsilon, wanted, _ROUNDING_SHOWS * epsilon / _EPSILON, trusted)

    def allow_rough_slope(self, change: float, is_tuned: bool) -> bool:
        least = self.rounding_shows if is_tuned else self.wanted / _CHANGE_TOLERANCE
        return least < change < _CHANGE_TOLERANCE * self.wanted

    def allow_keeping(self, change: float, better_by: float) -> bool:
        longest = _LONGEST_BETTER if change > self.rounding_shows else _LONGEST_BETTER_IN_NOISE
        return _SHORTEST_BETTER < better_by < longest

    def better_step(self, step: float, change: float, bend: float, may_grow_blindly: bool) -> tuple[float, bool]:
        """Return a better step than the one that gave this change and bend, and whether no longer one may be tried."""
        if not np.isfinite(change + bend):
            return step / _RETREAT, True
        if change == 0:
            return step * _BLIND_GROWTH if may_grow_blindly else step, False
        if change < self.trusted:
            growth = _NOISE_MARGIN * self.trusted / change if self.epsilon > _EPSILON else _MOST_GROWTH
            return step * min(_MOST_GROWTH, growth), False
        bend = max(bend, _NO_BEND)
        # On a large offset rounding asks for a longer step than the bend would like; their errors then balance.
        balanced = (self.epsilon / change / bend**2) ** (1 / 3)
        straight = max(_SHORTEST_BETTER * _BEND / bend, balanced, _MOST_SHRINKING)
        return step * min(straight, self.wanted / change), straight < _SHORTEST_BETTER


class StepTuner:
    """A tuner finds a good step for each argument of one function, and keeps it for the next call."""

    def __init__(self) -> None:
        self._epsilon: float | None = None  # the relative rounding of the function's values, once a step has shown it
        self._steps: dict[int, tuple[float, float]] = {}  # each with the value that it was tuned at

    def slopes(
        self,
        k: int,
        value: float,
        limits: tuple[float, float],
        centre: Array,
        rise: Callable[[Mapping[int, float]], Array],
        is_rough: bool,
    ) -> Slopes:
        """Return the derivatives by argument k at this value, where the function is ``centre``.

        ``rise`` gives the function's rise for shifts of its arguments. A rough second derivative is 0.
        """
        tuned = self._tuned_step(k, value)
        step = tuned or _CHANGE * (abs(value) or 1.0)
        ceiling = np.inf
        size = norm(centre)
        blind_attempts = _BLIND_ATTEMPTS if value else _BLIND_ATTEMPTS_AT_ZERO
        for attempt in range(_ATTEMPTS):
            a, b = stencil(value, step, *limits)
            near = Probe(a, rise({k: a}))
            change = norm(near.rise) / size if size else _CHANGE * np.sign(norm(near.rise))  # from 0, any is exact
            aims = _Aims.at(self._rounding(centre, near.rise))
            if is_rough and attempt == 0 and aims.allow_rough_slope(change, bool(tuned)):
                return Slopes((), near.rise / a, np.zeros_like(near.rise))
            far = Probe(b, rise({k: b}))
            first, second = parabola(*near, *far)
            step = abs(a)
            bend = step * norm(second) / (norm(first) or np.inf)
            better, is_longest = aims.better_step(step, change, bend, attempt < blind_attempts)
            ceiling = better if is_longest else ceiling
            better = min(better, ceiling)
            if aims.allow_keeping(change, better / step):
                if change >= aims.trusted:  # a step that found nothing would only mislead the next point
                    self._steps[k] = step, value
                break
            step = better
        return Slopes((near, far), first, np.zeros_like(second) if is_rough else second)

    def _tuned_step(self, k: int, value: float) -> float | None:
        """Return the step that was kept, unless a search has since leapt to a value of quite another size."""
        step, before = self._steps.get(k, (0.0, np.inf))
        has_shrunk = 0 < _SHRINKAGE * abs(value) < abs(before) and abs(before) > _CLEAR_OF_ZERO * step
        return step if abs(value - before) < _LEAP * step and not has_shrunk else None

    def _rounding(self, centre: Array, rise: Array) -> float:
        """Return the function's relative rounding, which the first rise with several distinct values settles."""
        if self._epsilon is None and centre.any() and len(np.unique(rise[:_EXAMINED])) > 2:
            self._epsilon = _rounding_of(np.append(centre[:_EXAMINED], (centre + rise)[:_EXAMINED]))
        return self._epsilon or _EPSILON


@np.errstate(all="ignore")
def _rounding_of(values: Array) -> float:
    """Return the relative rounding of values: more than a double's, if they are single or have so many decimals."""
    if np.allclose(values.astype(np.float32), values, _SAME_VALUE, 0):
        return float(np.finfo(np.float32).eps) / 2
    size = abs(values).mean()
    for decimals in range(_MOST_DECIMALS):
        last_place = 10.0**-decimals
        if last_place > _FINEST_DECIMAL * size and np.allclose(values.round(decimals), values, _SAME_VALUE, 0):
            return float(min(last_place / 2 / size, _COARSEST))
    return _EPSILON
