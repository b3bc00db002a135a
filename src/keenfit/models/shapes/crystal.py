"""Crystal Ball shapes are Gaussian cores with power-law tails.

They are written in 1/n, so that n = ∞, which is an exponential tail, is an ordinary point.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from keenfit.engine.ir.graph import ONE, ZERO, Node, where
from keenfit.engine.math.functions import exp
from keenfit.engine.math.special import log1p_ratio
from keenfit.engine.trace.tracing import Expression
from keenfit.models.shape import (
    POSITIVE,
    UNLIMITED,
    End,
    Landmark,
    Role,
    Shape,
    Span,
    constructor,
    define,
    position,
    shape_node,
    width,
)
from keenfit.models.shapes.integrals import ROOT_TWO_PI, exponential_mass, normal_mass, standardised


@constructor
def crystal_ball(mu: Any, sigma: Any, alpha: Any, n: Any, *, of: Any = None) -> Expression:
    """A Gaussian that goes over into a power law of index ``n``, ``alpha`` standard deviations below ``mu``.

    With ``alpha`` below 0 the tail is on the high side, as in ROOT.
    """
    return shape_node("crystal_ball", (mu, sigma, alpha, n), of)


@constructor
def double_crystal_ball(
    mu: Any, sigma: Any, alpha_low: Any, n_low: Any, alpha_high: Any, n_high: Any, *, of: Any = None
) -> Expression:
    """A Gaussian with a tail like that of `crystal_ball` on each side. The signs of the alphas do not matter."""
    return shape_node("double_crystal_ball", (mu, sigma, alpha_low, n_low, alpha_high, n_high), of)


class _Tail(NamedTuple):
    """A tail begins ``alpha`` standard deviations from the peak. Its methods take distances in the same unit."""

    alpha: Node
    n: Node

    def fall(self, distance: Node) -> Node:
        """Return how far the logarithm of the density has fallen since the tail began."""
        if_exponential = self.alpha * (distance - self.alpha)
        return if_exponential * log1p_ratio((1 / self.n) * if_exponential)

    def exponent(self, distance: Node, elsewhere: Node) -> Node:
        """Return the logarithm of the density within the tail, and ``elsewhere`` outside it."""
        return where(distance > self.alpha, -0.5 * self.alpha**2 - self.fall(distance), elsewhere)

    def mass(self, near: End, far: End) -> Node:
        """Return the tail's part of the mass between two distances. As a function of its fall, it is an exponential."""
        begin = ZERO if near is None else where(near > self.alpha, self.fall(near), 0)
        end = None if far is None else self.fall(far)
        mass = exponential_mass(begin, end, 1 - 1 / self.n) * exp(-0.5 * self.alpha**2) / self.alpha
        if far is None:
            return where(self.n > 1, mass, math.nan)
        return where(far > self.alpha, mass, 0)


def _negated(end: End) -> End:
    return None if end is None else -end


def _density(x: Node, mu: Node, sigma: Node, low_tail: _Tail, high_tail: _Tail | None = None) -> Node:
    z = (x - mu) * (1 / sigma)
    exponent = low_tail.exponent(-z, -0.5 * z**2)
    if high_tail is not None:
        exponent = high_tail.exponent(z, exponent)
    return exp(exponent)


def _mass(a: End, b: End, mu: Node, sigma: Node, low_tail: _Tail, high_tail: _Tail | None = None) -> Node:
    """Return the mass from a to b, as that of the tails plus that of the core between them."""
    low = standardised(a, mu, sigma)
    high = standardised(b, mu, sigma)
    in_tails = low_tail.mass(_negated(high), _negated(low))
    has_core = ONE if high is None else -high <= low_tail.alpha
    core_begin = -low_tail.alpha if low is None else where(-low > low_tail.alpha, -low_tail.alpha, low)
    core_end = high
    if high_tail is not None:
        in_tails += high_tail.mass(low, high)
        has_core *= ONE if low is None else low <= high_tail.alpha
        core_end = high_tail.alpha if high is None else where(high > high_tail.alpha, high_tail.alpha, high)
    in_core = where(has_core, ROOT_TWO_PI * normal_mass(core_begin, core_end), 0)
    return sigma * (in_tails + in_core)


def _tail_roles(suffix: str, sided: bool = False) -> tuple[Role, Role]:
    alpha = Role(f"alpha{suffix}", limits=POSITIVE, guess=(0.5, 2), sided=sided)
    n = Role(f"n{suffix}", limits=POSITIVE, guess=(1.5, 10), reciprocal=True)
    return alpha, n


def _tail_limits(end: End) -> list[tuple[float, float]]:
    """Return the limits of alpha and n. A tail that runs to infinity has an integral only for n > 1."""
    least_n = 1 if end is None else 0
    return [POSITIVE, (least_n, math.inf)]


def _single_density(x: Node, span: Span, mu: Node, sigma: Node, alpha: Node, n: Node) -> Node:
    side = where(alpha < 0, -1, 1)
    return _density(x, mu, side * sigma, _Tail(abs(alpha), n))


def _single_mass(a: End, b: End, span: Span, mu: Node, sigma: Node, alpha: Node, n: Node) -> Node:
    """Return the mass from a to b. For a tail on the high side the interval is mirrored about the peak."""

    def with_low_tail(low: End, high: End) -> Node:
        return _mass(low, high, ZERO, sigma, _Tail(abs(alpha), n))

    low = standardised(a, mu, ONE)
    high = standardised(b, mu, ONE)
    is_mirrored = alpha < 0
    if low is not None and high is not None:
        return with_low_tail(where(is_mirrored, -high, low), where(is_mirrored, -low, high))
    return where(is_mirrored, with_low_tail(_negated(high), _negated(low)), with_low_tail(low, high))


define(
    Shape(
        "crystal_ball",
        (position("mu"), width("sigma"), *_tail_roles("", sided=True)),
        _single_density,
        _single_mass,
        unit_area=False,
        limits=lambda span: [UNLIMITED, POSITIVE, *_tail_limits(span.low)],
        landmarks=lambda mu, sigma, alpha, n: [Landmark(mu - alpha * sigma, sigma), Landmark(mu, sigma)],
    )
)


def _both_tails(alpha_low: Node, n_low: Node, alpha_high: Node, n_high: Node) -> tuple[_Tail, _Tail]:
    return _Tail(abs(alpha_low), n_low), _Tail(abs(alpha_high), n_high)


def _double_landmarks(mu: Node, sigma: Node, *tails: Node) -> list[Landmark]:
    low_tail, high_tail = _both_tails(*tails)
    return [Landmark(mu - low_tail.alpha * sigma, sigma), Landmark(mu + high_tail.alpha * sigma, sigma)]


define(
    Shape(
        "double_crystal_ball",
        (position("mu"), width("sigma"), *_tail_roles("_low"), *_tail_roles("_high")),
        lambda x, span, mu, sigma, *tails: _density(x, mu, sigma, *_both_tails(*tails)),
        lambda a, b, span, mu, sigma, *tails: _mass(a, b, mu, sigma, *_both_tails(*tails)),
        unit_area=False,
        limits=lambda span: [UNLIMITED, POSITIVE, *_tail_limits(span.low), *_tail_limits(span.high)],
        landmarks=_double_landmarks,
    )
)
