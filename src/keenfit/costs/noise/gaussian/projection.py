"""This module moves independent points with errors in x to their most likely true x, by Newton's method for each.

Shifts in x are in units of its error, and the curve's slope, bend and distance are in units of the error of y.
"""

from __future__ import annotations

from functools import partial
from math import isfinite, sqrt
from typing import NamedTuple

import numpy as np

from keenfit.costs.columns import at_places
from keenfit.costs.predictor import Predictor
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.kernel import Inputs
from keenfit.engine.targets.native import Floats, native, packed

TANGENT = 1e-3  # the shift over which a slope is taken
SETTLED = 1e-7  # a step that is no longer worth taking, in standard deviations
NO_WORSE = 1e-9  # in χ²; a step that loses less is rounding
BACKING_OFF = 4.0  # the factor by which a step is shortened when it has failed
_MOST_STEPS = 60
_LEAST_STEP = 4  # roundings of x, so that a difference is not 0
_ROUNDINGS_IN_A_STEP = 1e3  # of x; a smaller step is lost in the noise of the slope
_LEAST_CURVATURE = 0.3  # of Gauss and Newton's; the true one may be negative, far inside a bend
_SHORT_MOVE = 0.5  # a shift that is always allowed, however sharply the curve bends
_FEW_POINTS = 1 << 14  # for which optimising the code would take longer than it saves


class Projected(NamedTuple):
    """Each point has moved by its ``shift``, to where it has this ``chi2`` and the curve has this ``slope``."""

    shift: Floats
    slope: Floats
    chi2: Floats


class Uncertain(NamedTuple):
    """These are points with errors in both coordinates. Each array is contiguous, with a row for each problem."""

    x: Floats
    y: Floats
    xerr: Floats
    yerr: Floats


class _Around(NamedTuple):
    """These are numbers at the trial of each point, and at a small step to either side of it."""

    below: Floats
    at: Floats
    above: Floats


class _Walk(NamedTuple):
    """This is the state of all the points."""

    points: Uncertain
    rounding: Floats  # of x
    earlier: Projected  # where an earlier walk has ended
    now: Projected
    newton: Floats  # the move that Newton's method asks for
    reach: Floats  # the share of it to take, which is 0 once the point has settled
    places: _Around
    curve: _Around


def project(predictor: Predictor, values: Array, points: Uncertain) -> Projected:
    """Return where each point comes closest to the curve of its problem's values, on whichever side of it that is.

    Downhill from the measured x is not enough: χ² would jump whenever a crest of the curve passed that x.
    """
    problems, size = points.x.shape
    # Each side is a problem of its own, since a user's function may take no other number of points than the data's.
    places = np.empty((3, problems, size))
    curve = np.empty(places.shape)
    run = predictor.run_of(predictor.graph(), Inputs(at_places([places.reshape(-1, size)])))
    curve_at_places = partial(run, np.tile(values, (3, 1)), np.arange(3 * problems))
    rounding = np.spacing(abs(points.x))
    advance = native(_advance, points.x.size < _FEW_POINTS).call

    def walk_opposite(earlier: Projected) -> Projected:
        """Return where the points get to from the opposite of their earlier shifts."""
        now = Projected(*np.zeros((3, problems, size)))
        reach = np.ones((problems, size))
        walk = _Walk(points, rounding, earlier, now, -earlier.shift, reach, _Around(*places), _Around(*curve))
        memory = packed(walk)
        for turn in range(_MOST_STEPS):
            if not advance(memory, points.x.size, turn):
                break
            answers, _ = curve_at_places()
            curve[:] = answers.reshape(curve.shape)
        return now

    downhill = walk_opposite(Projected(*np.zeros((3, problems, size))))
    other = walk_opposite(downhill)
    is_closer = other.chi2 < downhill.chi2 - NO_WORSE
    return Projected(*np.where(is_closer, other, downhill)) if is_closer.any() else downhill


def _advance(walk: _Walk, count: int, turn: int) -> int:
    """Judge the last trial of each point, and write the places of the next. Return how many points go on.

    This function is compiled. In turn 0 there is no trial to judge, and in turn 1 nothing to compare it with.
    """
    moving = 0
    for k in range(count):
        if turn > 0 and walk.reach[k] > 0:
            _judge_trial(walk, k, turn == 1)
        if walk.reach[k] > 0:
            _place_trial(walk, k)
            moving += 1
    return moving


def _place_trial(walk: _Walk, k: int) -> None:
    trial = walk.points.x[k] + (walk.now.shift[k] + walk.reach[k] * walk.newton[k]) * walk.points.xerr[k]
    step = max(TANGENT * walk.points.xerr[k], _LEAST_STEP * walk.rounding[k]) if walk.points.xerr[k] > 0 else 0.0
    walk.places.below[k] = trial - step
    walk.places.at[k] = trial
    walk.places.above[k] = trial + step


def _judge_trial(walk: _Walk, k: int, is_first: bool) -> None:
    """Move a point to its trial if that is no worse, or else shorten its next step.

    It stops when it has settled, or when it only heads back to the side on which an earlier walk has ended.
    """
    shift = walk.now.shift[k] + walk.reach[k] * walk.newton[k]
    miss = (walk.points.y[k] - walk.curve.at[k]) / walk.points.yerr[k]
    chi2 = miss * miss + shift * shift
    slope = _slope_at_trial(walk, k)
    # On the way out, χ² rises where the curve turns. So a step across a turn has skipped a minimum that is nearer.
    has_skipped = slope * walk.now.slope[k] < 0 and abs(shift) > abs(walk.now.shift[k])
    if is_first or (chi2 <= walk.now.chi2[k] + NO_WORSE and not has_skipped):
        walk.now.shift[k] = shift
        walk.now.slope[k] = slope
        walk.now.chi2[k] = chi2
        walk.reach[k] = min(2 * walk.reach[k], 1.0)
        walk.newton[k] = _newton_move(walk, k, miss)
    else:
        walk.reach[k] /= BACKING_OFF
    distance = abs(walk.reach[k] * walk.newton[k]) * sqrt(1 + walk.now.slope[k] * walk.now.slope[k])
    has_settled = not distance > SETTLED + _ROUNDINGS_IN_A_STEP * walk.rounding[k] / walk.points.xerr[k]
    heads_back = (walk.now.shift[k] + walk.newton[k]) * walk.earlier.shift[k] > 0
    if has_settled or (heads_back and walk.now.chi2[k] >= walk.earlier.chi2[k]):
        walk.reach[k] = 0.0


def _slope_at_trial(walk: _Walk, k: int) -> float:
    """Return the slope of the curve at a point's trial. Where the curve ends, it is that of one side."""
    places = walk.places
    curve = walk.curve
    rise = 0.0
    width = 0.0
    if isfinite(curve.below[k]):
        rise += curve.at[k] - curve.below[k]
        width += places.at[k] - places.below[k]
    if isfinite(curve.above[k]):
        rise += curve.above[k] - curve.at[k]
        width += places.above[k] - places.at[k]
    return _finite(rise / width * walk.points.xerr[k] / walk.points.yerr[k])


def _newton_move(walk: _Walk, k: int, miss: float) -> float:
    """Return the next move of a point that has just reached its trial."""
    curve = walk.curve
    step = (walk.places.above[k] - walk.places.below[k]) / (2 * walk.points.xerr[k])
    bend = _finite((curve.above[k] - 2 * curve.at[k] + curve.below[k]) / (step * step * walk.points.yerr[k]))
    slope = walk.now.slope[k]
    without_bend = 1 + slope * slope
    curvature = max(without_bend - miss * bend, _LEAST_CURVATURE * without_bend)
    move = _finite((miss * slope - walk.now.shift[k]) / curvature)
    # A move beyond where the tangent holds could land on any other stretch of a wave, and χ² would then be erratic.
    longest = max(sqrt(without_bend) / abs(bend), _SHORT_MOVE)
    return float(min(max(move, -longest), longest))


def _finite(number: float) -> float:
    return number if isfinite(number) else 0.0
