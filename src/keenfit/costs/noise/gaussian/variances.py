"""These graphs give the mean, the variance and the loss of a reading whose error is more than one fixed number."""

from __future__ import annotations

import math
from typing import NamedTuple

from keenfit.costs.columns import Layout, Points
from keenfit.costs.noise.distribution import Reading
from keenfit.engine.ir.graph import ONE, ZERO, Node, substitute, where
from keenfit.engine.ir.operation import Op
from keenfit.engine.math.functions import call, log, log1p, maximum, minimum, sqrt
from keenfit.engine.runtime.caches import MODELS, cached

_LEAST_VARIANCE = 0.5  # of the smaller of two errors, squared; the straight line through both would reach 0


class ErrorSources(NamedTuple):
    """This says where the errors of some readings come from, beside the fields of their data."""

    given: bool  # the readings came with errors
    relative: str = ""  # the name of a fitted error that is a share of the model's value
    scatter: str = ""  # the name of a fitted error that is the same for all
    is_complex: bool = False  # a relative error is then a share of the modulus


class Moments(NamedTuple):
    """These are the mean of a reading, the variance that came with it, and the one that the parameters move."""

    mean: Node
    given: Node
    added: Node


@cached(MODELS)
def moments_of(reading: Reading, sources: ErrorSources) -> Moments:
    """Return the moments of a reading about the curve."""
    layout = reading.layout
    mean, added = _averaged_over_x(reading.mean, layout) if layout.has(Points.xerr) else (reading.mean, ZERO)
    relative = reading.own[0] if sources.relative else layout.node(Points.relative)
    for size in _real_and_imaginary(reading.mean) if sources.is_complex else [mean]:
        added = added + (relative * size) ** 2
    if sources.scatter:
        added = added + reading.own[-1] ** 2
    if layout.has(Points.up):
        return Moments(mean, _asymmetric_variance(mean, added, layout), added)
    return Moments(mean, layout.node(Points.yerr) ** 2 if sources.given else ZERO, added)


def _real_and_imaginary(curve: Node) -> list[Node]:
    """Return the two parts of a complex curve, whose second variable says which is meant."""
    return [substitute(curve, {Points.x.node(1): part}) for part in (ZERO, ONE)]


def _averaged_over_x(curve: Node, layout: Layout) -> tuple[Node, Node]:
    """Return the curve's mean and variance over a point's true x, by Gauss and Hermite's rule of three nodes.

    The true values are taken to be spread like a Gaussian, as in regression calibration (Carroll and others,
    Measurement Error in Nonlinear Models, 2006, chapter 4). Profiling them would leave no scatter, and a flat prior
    would flatten the slope.
    """
    x = Points.x.node(0)
    variance = layout.node(Points.xerr) ** 2
    trust = Points.x_variance.node / (Points.x_variance.node + variance)
    middle = x + (1 - trust) * (Points.x_mean.node - x)
    step = sqrt(3 * trust * variance)
    below, here, above = (substitute(curve, {x: place}) for place in (middle - step, middle, middle + step))
    # At the edge of the model's domain, the other side is mirrored.
    down = where(abs(below) < math.inf, below - here, here - above)
    up = where(abs(above) < math.inf, above - here, here - below)
    shift = (down + up) / 6
    return here + shift, (down * down + up * up) / 6 - shift * shift


def _asymmetric_variance(mean: Node, added: Node, layout: Layout) -> Node:
    """Return a variance that is linear in the curve, and exact at both ends of the bar (Barlow, physics/0406120)."""
    down = layout.node(Points.yerr)
    up = layout.node(Points.up)
    skew = (up - down) / (1 + added / (down * up))  # symmetric errors beside it keep the third cumulant
    linear = down * up + skew * (mean - layout.y)
    least = _LEAST_VARIANCE * minimum(down, up) ** 2
    # Beyond the least variance χ² goes on as a parabola with the slope that it had: a kink would make local minima.
    variance = maximum(linear, least)
    deficit = maximum(least - linear, 0)
    gap = down * up - least
    steeper = deficit * (gap / (gap + deficit)) ** 2
    return variance - steeper * (variance + added) / (variance + added + steeper)


def loss_of(reading: Reading, sources: ErrorSources) -> Node:
    """Return −2 ln L of a reading, with the constant that makes it χ² where nothing is added to its error."""
    layout = reading.layout
    moments = moments_of(reading, sources)
    miss = reading.y - moments.mean
    variance = moments.given + moments.added
    loss = (miss * miss + layout.node(Points.spread)) / variance
    if moments.added is not ZERO:
        loss = _with_normalisation(loss, moments.added, layout) if sources.given else loss + log(moments.added)
    if layout.has(Points.side):
        side = Points.side.node
        of_a_limit = -2 * call(Op.LOG_NDTR, side * miss / sqrt(variance))  # the chance to fall on that side of it
        loss = where(abs(side) > 0, of_a_limit, loss)
    return loss


def _with_normalisation(loss: Node, added: Node, layout: Layout) -> Node:
    """Return the loss plus twice the logarithm of how much the added variance widens the likelihood."""
    down = layout.node(Points.yerr)
    if not layout.has(Points.up):
        return loss + log1p(added / (down * down))
    up = layout.node(Points.up)
    widening = added / (down * up)
    skew = 3 / 8 * (up - down) ** 2 / (down * up)  # by this a skewed curve has a larger area, to second order
    return loss + log1p(widening) + 2 * (log1p(skew / (1 + widening) ** 3) - log1p(skew))
