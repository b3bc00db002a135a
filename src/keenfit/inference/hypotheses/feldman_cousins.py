"""This module finds the intervals of Feldman and Cousins (Physical Review D 57, 1998, 3873)."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from keenfit.costs.intervals import confidence
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.ensembles.batches import SEED_WORDS, seeds_of
from keenfit.inference.estimate import Interval
from keenfit.inference.hypotheses.statistic import Test, last_crossing
from keenfit.inference.hypotheses.toys import TIE, ToyMaker
from keenfit.inference.regions.pieces import whole_intervals

# The scan goes to a first guess in ten equal steps, and then on by equal factors to some sixty times as far.
_MULTIPLES_OF_THE_GUESS = np.append(np.arange(1, 11) / 10, 1.15 ** np.arange(1, 30))
_HALVINGS = 3  # of the step in which the interval ends, which leaves less than the noise of the toys


def feldman_cousins(fit: Fit, name: str, cl: float | None, toys: Any, rng: Any, executor: Any) -> Interval:
    """Return the range of values at which the data's likelihood ratio is not among the worst 1 − cl of their toys.

    The other parameters are profiled at each value.
    """
    from scipy.special import ndtri

    test = Test(fit, name)
    level = confidence(cl)
    # Every value has the same seed, so that the margin changes smoothly from one to the next.
    seed = seeds_of(rng, 1)[0].generate_state(SEED_WORDS).tolist()
    reach = float(ndtri((1 + level) / 2))

    def margin(point: float) -> float:
        """Return by how many standard deviations this value is within the interval."""
        minimum = test.at(point)
        if not minimum.started[0]:
            return -1.0  # the likelihood is 0 here, so the value is excluded
        found = ToyMaker(test, toys, seed, executor, test.floating(minimum)).at(test.values_of(minimum), point)
        critical = np.quantile(found.rises[:, 0], level, method="higher")
        return math.sqrt(critical + TIE) - math.sqrt(test.rise(minimum)[0])

    # The scan's first guess is the profile interval at one standard deviation more than was asked for.
    [guess] = whole_intervals(fit, [test.k], reach + 1)
    minima = np.append(test.best, fit.space.to_user(fit.others_within(np.inf).theta)[:, test.k])
    pieces = []
    for low, high in guess.pieces:
        # Each piece is scanned from its lowest minimum. No toys are needed to accept the best fit.
        start = float(minima[np.argmin(abs(minima - np.clip(minima, low, high)))])
        at_start = reach if start == test.best else margin(start)
        if at_start >= 0:
            scan = partial(_end_of_interval, test, margin, start, at_start)
            pieces.append((scan(low, test.lowest), scan(high, test.highest)))
    return Interval.of(pieces)


def _end_of_interval(
    test: Test, margin: Callable[[float], float], start: float, margin_at_start: float, guess: float, limit: float
) -> float:
    """Return the farthest value that the toys accept, on the way from an accepted start to a limit.

    A value is accepted if its margin is not below 0, and the end is interpolated between two points of a scan.
    ``limit`` is the end of the parameter's range, and is returned if the margin never falls below 0.
    """
    # A profile that never rises so far leaves this side open, and a start on its limit leaves nothing to scan.
    if math.isinf(guess) or guess == start:
        return guess
    points = [start]
    margins = [margin_at_start]
    for multiple in _MULTIPLES_OF_THE_GUESS:
        # With counts the margin is a sawtooth, so up to the guess the scan goes on past a failure.
        if points[-1] == limit or (multiple > 1 and margins[-1] < 0):
            break
        points.append(float(np.clip(start + multiple * (guess - start), test.lowest, test.highest)))
        margins.append(margin(points[-1]))
    if margins[-1] < 0:
        for _ in range(_HALVINGS):
            last = int(np.flatnonzero(np.array(margins) >= 0)[-1])
            middle = (points[last] + points[last + 1]) / 2
            points.insert(last + 1, middle)
            margins.insert(last + 1, margin(middle))
    return last_crossing(np.array(points), np.array(margins), limit)
