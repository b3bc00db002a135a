"""In a sweep, each point looks along the curve for another stretch that may be closer than the one that it has found.

The curve is taken as straight between the places of the sweep, so that a steep stretch cannot slip through them.
"""

from __future__ import annotations

from math import isfinite
from typing import NamedTuple

from keenfit.costs.noise.gaussian.projection.state import Projected, Samples, chi2_of, miss_of, place_at
from keenfit.engine.targets.native import Floats

_PLAINLY_LESS = 0.9  # of the known χ²: a segment beside the known place that gives so little hides a kink
_TURNS = 6
SEGMENTS = 3 * _TURNS - 1


class Sweep(NamedTuple):
    """This is the state of all the points in a sweep."""

    samples: Samples
    known: Projected
    first: Floats  # the shift at which its sweep begins
    step: Floats
    last_miss: Floats  # at the last place
    is_falling: Floats  # 1 if the last segment came closest at its end
    start: Floats  # the shift of the closest other stretch so far
    chi2: Floats  # and the χ² there


def sweep_on(sweep: Sweep, count: int, turn: int) -> int:
    """Look at the last three places of each point, and place the next. Return 1 if there are any. It is compiled."""
    samples = sweep.samples
    for k in range(count):
        step = sweep.step[k]
        middle = sweep.first[k] + (3 * turn + 1) * step
        if turn == 1:
            sweep.last_miss[k] = miss_of(samples, samples.curve.below, k)
        if turn > 1:
            _look_at_segment(sweep, k, middle - 5 * step, step, miss_of(samples, samples.curve.below, k))
        if turn > 0:
            _look_at_segment(sweep, k, middle - 4 * step, step, miss_of(samples, samples.curve.at, k))
            _look_at_segment(sweep, k, middle - 3 * step, step, miss_of(samples, samples.curve.above, k))
        place_at(samples, k, middle, step)
    return 1 if turn < _TURNS else 0


def _look_at_segment(sweep: Sweep, k: int, begin: float, step: float, next_miss: float) -> None:
    """Note where χ² has a minimum on the segment from this shift, if it is the lowest but for the known one."""
    miss = sweep.last_miss[k]
    change = next_miss - miss
    share = -(begin * step + miss * change) / (step * step + change * change)
    # Where the curve begins or ends, χ² counts as falling towards it and as rising beyond it.
    if not isfinite(miss):
        share = 1.0
    elif not isfinite(next_miss):
        share = 0.0
        change = 0.0
    is_a_minimum = share < 1 and (share > 0 or sweep.is_falling[k] > 0)
    sweep.last_miss[k] = next_miss
    sweep.is_falling[k] = 1.0 if share >= 1 else 0.0
    if not is_a_minimum:
        return
    shift = begin + max(share, 0.0) * step
    miss += max(share, 0.0) * change
    chi2 = shift * shift + miss * miss
    is_the_known = abs(shift - sweep.known.shift[k]) <= step and chi2 >= _PLAINLY_LESS * chi2_of(sweep.known, k)
    if not is_the_known and chi2 < sweep.chi2[k]:
        sweep.start[k] = shift
        sweep.chi2[k] = chi2
