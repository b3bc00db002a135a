"""The mean, the variance and the likelihood of a reading whose errors are more than one fixed number."""

from __future__ import annotations

import math
from typing import NamedTuple

from keenfit.costs.least_squares.standing_in import counted
from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import ONE, ZERO, Node, column, parameter, scalar, substitute, total, where
from keenfit.engine.ir.operation import Op
from keenfit.engine.math.functions import call, log, log1p, maximum, minimum, sqrt
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.solve.objectives.compiled import Form, outer_products

_LEAST_VARIANCE = 0.5  # of the smaller of two errors, squared; the straight line through both would reach 0


class Layout(NamedTuple):
    """Which inputs there are, and which of them are columns; and the numbers of the parameters that are errors."""

    inputs: frozenset[str]
    columns: frozenset[str]
    has_yerr: bool
    relative: int | None
    scatter: int | None
    is_complex: bool

    def read(self, name: str) -> Node:
        return ZERO if name not in self.inputs else column(name) if name in self.columns else scalar(name)


class Moments(NamedTuple):
    """``given`` is the variance that came with the reading, and ``added`` the one that the parameters move."""

    mean: Node
    given: Node
    added: Node


def _averaged(curve: Node, layout: Layout) -> tuple[Node, Node]:
    """The curve's mean and variance over each point's true x, by a rule of three nodes.

    The true values are taken to be spread like a Gaussian, as in regression calibration (Carroll and others,
    Measurement Error in Nonlinear Models, 2006, chapter 4). Profiling them would leave no scatter, and a flat prior
    would flatten the slope.
    """
    x, variance = column("x0"), layout.read("xerr") ** 2
    trust = scalar("x variance") / (scalar("x variance") + variance)
    middle, step = x + (1 - trust) * (scalar("x mean") - x), sqrt(3 * trust * variance)
    below, here, above = (substitute(curve, {x: place}) for place in (middle - step, middle, middle + step))
    # At the edge of the model's domain, the other side is mirrored.
    down, up = (where(abs(own) < math.inf, own - here, here - other) for own, other in ((below, above), (above, below)))
    shift = (down + up) / 6
    return here + shift, (down * down + up * up) / 6 - shift * shift


def _moments(curve: Node, layout: Layout) -> Moments:
    mean, added = _averaged(curve, layout) if "xerr" in layout.inputs else (curve, ZERO)
    parts = [substitute(curve, {column("x1"): part}) for part in (ZERO, ONE)] if layout.is_complex else [mean]
    relative = layout.read("relative") if layout.relative is None else parameter(layout.relative)
    for part in parts:
        added = added + (relative * part) ** 2
    added = added if layout.scatter is None else added + parameter(layout.scatter) ** 2
    if "up" not in layout.inputs:
        return Moments(mean, layout.read("yerr") ** 2 if layout.has_yerr else ZERO, added)
    # Linear in the curve, and exact at both ends of the bar (Barlow, arXiv:physics/0406120).
    down, up = layout.read("yerr"), layout.read("up")
    skew = (up - down) / (1 + added / (down * up))  # symmetric errors beside it keep the third cumulant
    linear, least = down * up + skew * (mean - column("y")), _LEAST_VARIANCE * minimum(down, up) ** 2
    # Beyond the least variance χ² goes on as a parabola with the slope that it had: a kink would make local minima.
    given, deficit, gap = maximum(linear, least), maximum(least - linear, 0), down * up - least
    steeper = deficit * (gap / (gap + deficit)) ** 2
    return Moments(mean, given - steeper * (given + added) / (given + added + steeper), added)


moments_of = cached(MODELS)(_moments)


def _loss(moments: Moments, layout: Layout) -> Node:
    """−2 ln L, with the constant that makes it χ² where nothing is added to the errors."""
    miss, variance = column("y") - moments.mean, moments.given + moments.added
    loss = (miss * miss + layout.read("spread")) / variance  # the data that a model expects has a spread, and no noise
    if moments.added is not ZERO:
        fixed = layout.read("yerr") * layout.read("up" if "up" in layout.inputs else "yerr")
        loss = loss + (log1p(moments.added / fixed) if layout.has_yerr else log(moments.added))
        if "up" in layout.inputs:  # a skewed curve has a larger area, to second order
            skew = 0.375 * (layout.read("up") - layout.read("yerr")) ** 2 / fixed
            loss = loss + 2 * (log1p(skew / (1 + moments.added / fixed) ** 3) - log1p(skew))
    if "side" in layout.inputs:  # the chance that a reading falls on that side of the limit
        loss = where(abs(column("side")) > 0, -2 * call(Op.LOG_NDTR, column("side") * miss / sqrt(variance)), loss)
    return counted(loss, layout.columns)


@cached(MODELS)
def gaussian_forms(curve: Node, layout: Layout) -> tuple[Form, Form]:
    """The likelihood, and the variance of its gradient."""
    loss = _loss(moments_of(curve, layout), layout)
    if layout.relative is not None or layout.scatter is not None or "xerr" in layout.inputs or layout.is_complex:
        return Form(loss, total(loss), ONE, ZERO), outer_products(loss, ONE)
    # Where the parameters act through the curve alone, the products of its derivatives are made once.
    derivatives, alone = Derivatives(careful=True), _loss(_moments(parameter(0), layout), layout)
    slope = derivatives.of(alone, 0)
    slope, curvature = (substitute(node, {parameter(0): curve}) for node in (slope, derivatives.of(slope, 0)))
    return Form(curve, total(loss), slope, curvature), outer_products(loss, ONE)
