"""A point that rests on a corner of the curve is placed by comparing values alone, since no slope leads there."""

from __future__ import annotations

from typing import NamedTuple

from keenfit.costs.noise.gaussian.projection.state import Projected, Samples, chi2_of, miss_of, place_at
from keenfit.engine.targets.native import Floats

_CLOSE_ENOUGH = 1e-11  # in errors of x; the derivatives of a cornered point's χ² are differences


class Closing(NamedTuple):
    """Each point tries a ``step`` to either side. That is halved when neither is better, and 0 when it has ended."""

    samples: Samples
    now: Projected
    step: Floats


def close_in(closing: Closing, count: int, turn: int) -> int:
    """Judge the last places of each point, and ask for the next. Return how many points go on. It is compiled."""
    samples = closing.samples
    moving = 0
    for k in range(count):
        step = closing.step[k]
        if turn > 0 and step > 0:
            middle = closing.now.shift[k]
            went_down = _move_if_closer(closing, k, middle - step, miss_of(samples, samples.curve.below, k))
            went_up = _move_if_closer(closing, k, middle + step, miss_of(samples, samples.curve.above, k))
            if not (went_down or went_up):
                closing.step[k] = step / 2 if step > _CLOSE_ENOUGH else 0.0
        if closing.step[k] > 0:
            place_at(samples, k, closing.now.shift[k], closing.step[k])
            moving += 1
    return moving


def _move_if_closer(closing: Closing, k: int, shift: float, miss: float) -> bool:
    if not shift * shift + miss * miss < chi2_of(closing.now, k):
        return False
    closing.now.shift[k] = shift
    closing.now.miss[k] = miss
    return True
