"""These records are what the turns of a projection read and write. Each array has a row for each problem."""

from __future__ import annotations

from typing import NamedTuple

from keenfit.engine.targets.native import Floats


class Uncertain(NamedTuple):
    """These are points with errors in both coordinates."""

    x: Floats
    y: Floats
    xerr: Floats
    yerr: Floats


class Around(NamedTuple):
    """These are numbers at the three places of each point, from left to right."""

    below: Floats
    at: Floats
    above: Floats


class Samples(NamedTuple):
    """The points ask for the ``curve`` at some ``places``. ``rounding`` is that of their x."""

    points: Uncertain
    rounding: Floats
    places: Around
    curve: Around


class Projected(NamedTuple):
    """Each point has moved by its ``shift``, to where it has this ``miss`` and the curve has this ``slope``.

    ``is_cornered`` is 1 where it may rest on a kink, a step or an end of the curve, which has no slope there.
    """

    shift: Floats
    miss: Floats
    slope: Floats
    is_cornered: Floats


def chi2_of(found: Projected, k: int) -> float:
    """Return the χ² of one point."""
    return float(found.shift[k] * found.shift[k] + found.miss[k] * found.miss[k])


def miss_of(samples: Samples, curve: Floats, k: int) -> float:
    """Return how far a point lies above the curve at one of its places."""
    return float((samples.points.y[k] - curve[k]) / samples.points.yerr[k])


def place_at(samples: Samples, k: int, middle: float, step: float) -> None:
    """Ask for the curve at this shift of a point, and at a step to either side."""
    x = samples.points.x[k]
    xerr = samples.points.xerr[k]
    samples.places.below[k] = x + (middle - step) * xerr
    samples.places.at[k] = x + middle * xerr
    samples.places.above[k] = x + (middle + step) * xerr
