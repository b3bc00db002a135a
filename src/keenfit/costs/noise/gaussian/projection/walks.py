"""In a walk, each point goes downhill from its start by Newton's method."""

from __future__ import annotations

from math import isfinite, sqrt
from typing import NamedTuple

from keenfit.costs.noise.gaussian.projection.state import Projected, Samples, chi2_of, miss_of, place_at
from keenfit.engine.targets.native import Floats

TANGENT = 1e-3  # the shift over which a slope is taken
SETTLED = 1e-7  # a step that is no longer worth taking, in standard deviations
NO_WORSE = 1e-9  # in χ²; a step that loses less is rounding
BACKING_OFF = 4.0  # the factor by which a step is shortened when it has failed
_LEAST_STEP = 4  # roundings of x, so that a difference is not 0
_ROUNDINGS_IN_A_STEP = 1e3  # of x; a smaller step is lost in the noise of the slope
_LEAST_CURVATURE = 0.3  # of Gauss and Newton's; the true one may be negative, far inside a bend
_SHORT_MOVE = 0.5  # a shift that is always allowed, however sharply the curve bends
# A point may be cornered if the curve turns by this angle within its tangent, or if it ends with such a move left.
_SHARP_TURN = 1e-3
_UNSETTLED = 1e-4


class Walk(NamedTuple):
    """This is the state of all the points in a walk. It begins with the move to each one's start in ``newton``."""

    samples: Samples
    now: Projected
    newton: Floats  # the move that Newton's method asks for
    reach: Floats  # the share of it to take, which is 0 once the point has stopped
    earlier: Projected  # a point stops if it heads for the side of this shift without being closer


def walk_on(walk: Walk, count: int, turn: int) -> int:
    """Judge the last trial of each point, and place the next. Return how many points go on.

    This function is compiled. In turn 0 there is no trial to judge, and in turn 1 nothing to compare it with.
    """
    moving = 0
    for k in range(count):
        if turn > 0 and walk.reach[k] > 0:
            _judge_trial(walk, k, turn == 1)
        if walk.reach[k] > 0:
            place_at(walk.samples, k, walk.now.shift[k] + walk.reach[k] * walk.newton[k], _tangent_of(walk.samples, k))
            moving += 1
    return moving


def _tangent_of(samples: Samples, k: int) -> float:
    """Return the shift over which the slope at a point is taken."""
    return max(TANGENT, _LEAST_STEP * _finite(samples.rounding[k] / samples.points.xerr[k]))


def _judge_trial(walk: Walk, k: int, is_first: bool) -> None:
    """Move a point to its trial if that is no worse, or else shorten its next step. Stop it if it has settled."""
    samples = walk.samples
    now = walk.now
    shift = now.shift[k] + walk.reach[k] * walk.newton[k]
    miss = miss_of(samples, samples.curve.at, k)
    slope = _slope_at_trial(samples, k)
    # On the way out, χ² rises where the curve turns. So a step across a turn has skipped a minimum that is nearer.
    has_skipped = slope * now.slope[k] < 0 and abs(shift) > abs(now.shift[k])
    noise = _ROUNDINGS_IN_A_STEP * samples.rounding[k] / samples.points.xerr[k]
    if is_first or (miss * miss + shift * shift <= chi2_of(now, k) + NO_WORSE and not has_skipped):
        now.shift[k] = shift
        now.miss[k] = miss
        now.slope[k] = slope
        walk.reach[k] = min(2 * walk.reach[k], 1.0)
        _aim(walk, k, noise)
    else:
        walk.reach[k] /= BACKING_OFF
    distance = abs(walk.reach[k] * walk.newton[k]) * sqrt(1 + now.slope[k] * now.slope[k])
    heads_back = (now.shift[k] + walk.newton[k]) * walk.earlier.shift[k] > 0
    if not distance > SETTLED + noise or (heads_back and chi2_of(now, k) >= chi2_of(walk.earlier, k)):
        walk.reach[k] = 0.0


def _slope_at_trial(samples: Samples, k: int) -> float:
    """Return the slope of the curve at a point's trial. Where the curve ends, it is that of one side."""
    places = samples.places
    curve = samples.curve
    rise = 0.0
    width = 0.0
    if isfinite(curve.below[k]):
        rise += curve.at[k] - curve.below[k]
        width += places.at[k] - places.below[k]
    if isfinite(curve.above[k]):
        rise += curve.above[k] - curve.at[k]
        width += places.above[k] - places.at[k]
    return _finite(rise / width * samples.points.xerr[k] / samples.points.yerr[k])


def _aim(walk: Walk, k: int, noise: float) -> None:
    """Write the next move of a point that has just reached its trial, and whether it would be cornered there."""
    now = walk.now
    curve = walk.samples.curve
    step = _tangent_of(walk.samples, k)
    second_difference = curve.above[k] - 2 * curve.at[k] + curve.below[k]
    bend = _finite(second_difference / (step * step * walk.samples.points.yerr[k]))
    without_bend = 1 + now.slope[k] * now.slope[k]
    curvature = max(without_bend - now.miss[k] * bend, _LEAST_CURVATURE * without_bend)
    move = _finite((now.miss[k] * now.slope[k] - now.shift[k]) / curvature)
    # A move beyond where the tangent holds could land on any other stretch of a wave, and χ² would then be erratic.
    longest = max(sqrt(without_bend) / abs(bend), _SHORT_MOVE)
    walk.newton[k] = min(max(move, -longest), longest)
    is_sharp = abs(bend) * step > _SHARP_TURN * sqrt(without_bend)
    is_unsettled = abs(move) * sqrt(without_bend) > _UNSETTLED + noise
    now.is_cornered[k] = 1.0 if is_sharp or is_unsettled else 0.0


def _finite(number: float) -> float:
    return number if isfinite(number) else 0.0
