"""Gaussian cores with power-law tails. They are written in 1/n, so that n = ∞, an exponential tail, is ordinary."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from keenfit.engine.ir.graph import ONE, ZERO, Node, where
from keenfit.engine.math.functions import exp
from keenfit.engine.math.special import log1p_ratio
from keenfit.engine.trace.tracing import Expression
from keenfit.models.shape import Feature, Role, Shape, Span, constructor, define, position, shape_node, width
from keenfit.models.shapes.basic import standardised
from keenfit.models.shapes.integrals import ROOT_TWO_PI, exponential_mass, normal_mass

_ANY, _POSITIVE = (-math.inf, math.inf), (0, math.inf)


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


def _fall(distance: Node, alpha: Node, n: Node) -> Node:
    """How far the logarithm has fallen, this many standard deviations into a tail."""
    straight = alpha * distance
    return straight * log1p_ratio((1 / n) * straight)


def _density(x: Node, span: Span, mu: Node, sigma: Node, *tails: Node) -> Node:
    z = (x - mu) * (1 / sigma)
    exponent = -0.5 * z**2
    for outward, alpha, n in zip((-z, z), tails[::2], tails[1::2], strict=False):
        exponent = where(outward > alpha, -0.5 * alpha**2 - _fall(outward - alpha, alpha, n), exponent)
    return exp(exponent)


def _tail_mass(near: Node | None, far: Node | None, alpha: Node, n: Node) -> Node:
    """The part of a tail between two distances from the peak. As a function of its fall, it is an exponential."""
    begin = ZERO if near is None else where(near > alpha, _fall(near - alpha, alpha, n), 0)
    end = None if far is None else _fall(far - alpha, alpha, n)
    mass = exponential_mass(begin, end, 1 - 1 / n) * exp(-0.5 * alpha**2) / alpha
    return where(n > 1, mass, math.nan) if far is None else where(far > alpha, mass, 0)


def _mass(a: Node | None, b: Node | None, span: Span, mu: Node, sigma: Node, *tails: Node) -> Node:
    low, high = standardised(a, mu, sigma), standardised(b, mu, sigma)
    mass = _tail_mass(None if high is None else -high, None if low is None else -low, tails[0], tails[1])
    has_core = ONE if high is None else -high <= tails[0]
    begin, end = -tails[0] if low is None else where(-low > tails[0], -tails[0], low), high
    if tails[2:]:
        mass += _tail_mass(low, high, tails[2], tails[3])
        has_core *= ONE if low is None else low <= tails[2]
        end = tails[2] if high is None else where(high > tails[2], tails[2], high)
    return sigma * (mass + where(has_core, ROOT_TWO_PI * normal_mass(begin, end), 0))


def _side(alpha: Node) -> Node:
    return where(alpha < 0, -1, 1)


def _single_density(x: Node, span: Span, mu: Node, sigma: Node, alpha: Node, n: Node) -> Node:
    return _density(x, span, mu, _side(alpha) * sigma, abs(alpha), n)


def _single_mass(a: Node | None, b: Node | None, span: Span, mu: Node, sigma: Node, alpha: Node, n: Node) -> Node:
    def between(low: Node | None, high: Node | None) -> Node:
        return _mass(low, high, span, ZERO, sigma, abs(alpha), n)

    low, high = (None if end is None else end - mu for end in (a, b))
    if low is not None and high is not None:
        return between(where(alpha < 0, -high, low), where(alpha < 0, -low, high))
    return where(alpha < 0, between(*(None if end is None else -end for end in (high, low))), between(low, high))


def _single_features(mu: Node, sigma: Node, alpha: Node, n: Node) -> list[Feature]:
    return [Feature(mu - alpha * sigma, sigma), Feature(mu, sigma)]


def _double_features(mu: Node, sigma: Node, *tails: Node) -> list[Feature]:
    return [Feature(mu - abs(tails[0]) * sigma, sigma), Feature(mu + abs(tails[2]) * sigma, sigma)]


def _unsigned(function: Callable[..., Node]) -> Callable[..., Node]:
    """For the arguments that end in alpha_low, n_low, alpha_high and n_high."""
    return lambda *args: function(*args[:-4], abs(args[-4]), args[-3], abs(args[-2]), args[-1])


def _define(name: str, suffixes: tuple[str, ...], density: Any, mass: Any, features: Any) -> None:
    roles = [position("mu"), width("sigma")]
    for suffix in suffixes:
        roles.append(Role(f"alpha{suffix}", limits=_POSITIVE, guess=(0.5, 2), sided=len(suffixes) == 1))
        roles.append(Role(f"n{suffix}", limits=_POSITIVE, guess=(1.5, 10), reciprocal=True))

    def limits(span: Span) -> list[tuple[float, float]]:
        # A tail that runs to infinity has an integral only for n > 1.
        tails = [ends for end in span[: len(suffixes)] for ends in (_POSITIVE, (1 if end is None else 0, math.inf))]
        return [_ANY, _POSITIVE, *tails]

    define(Shape(name, tuple(roles), density, mass, unit_area=False, limits=limits, features=features))


_define("crystal_ball", ("",), _single_density, _single_mass, _single_features)
_define("double_crystal_ball", ("_low", "_high"), _unsigned(_density), _unsigned(_mass), _double_features)
