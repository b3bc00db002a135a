"""These integrals are shared by several shapes. They are written to keep their precision in both tails."""

from __future__ import annotations

import math
from collections.abc import Callable

from keenfit.engine.ir.graph import ONE, ZERO, Node, const, table, total, where
from keenfit.engine.ir.operation import Op
from keenfit.engine.math.functions import call, exp, horner
from keenfit.errors import InputError
from keenfit.models.normalisation.quadrature import unit_rule
from keenfit.models.shape import End, Span

ROOT_TWO_PI = math.sqrt(2 * math.pi)
ROOT_HALF = math.sqrt(0.5)
_SERIES_TERMS = 13  # with so many, each series below is exact to the last bit where it is used
_FAR_TAIL = 10.0  # from here on, erfc is taken from its asymptotic series, whose exponential can stand apart
_NEARLY_FLAT = 0.3  # below this fall of the exponent, the derivatives of (1 - exp(-t))/t would cancel


def if_finite(end: End, function: Callable[[Node], Node]) -> End:
    """Return the function of an end. An infinite end stays infinite."""
    return None if end is None else function(end)


def standardised(end: End, mu: Node, sigma: Node) -> End:
    return None if end is None else (end - mu) / sigma


def finite_span(span: Span, name: str) -> tuple[Node, Node]:
    """Return both ends of the span, or refuse the shape of this name if one is infinite."""
    if span.low is None or span.high is None:
        raise InputError(
            f"{name} cannot be normalised on an infinite range. Give the range in which the data was taken."
        )
    return span.low, span.high


def _scaled_tail(z: Node) -> Node:
    """Return exp(z²) erfc(z), by the asymptotic series."""
    terms = [(-1) ** k * math.prod(range(1, 2 * k, 2)) for k in reversed(range(_SERIES_TERMS))]
    return horner(terms, 0.5 / (z * z)) / (z * math.sqrt(math.pi))


def normal_mass(a: End, b: End) -> Node:
    """Return the standard normal distribution's mass from a to b."""
    if a is None:
        return ONE if b is None else normal_mass(-b, None)
    if b is None:
        near = a * ROOT_HALF
        direct = call(Op.ERFC, near)
        series = _scaled_tail(near)
    else:
        # Subtract upper tails, mirrored if need be: far above the mean, both CDFs round to 1.
        mirrored = a + b < 0
        near = where(mirrored, -b, a) * ROOT_HALF
        distant = where(mirrored, -a, b) * ROOT_HALF
        direct = call(Op.ERFC, near) - call(Op.ERFC, distant)
        series = _scaled_tail(near) - _scaled_tail(distant) * exp((near - distant) * (near + distant))
    return 0.5 * where(near > _FAR_TAIL, series * exp(-(near * near)), direct)


def exponential_mass(a: End, b: End, rate: Node) -> Node:
    """Return the integral of exp(-rate x) from a to b, smooth through a rate of 0. One end may be infinite."""
    if a is None:
        assert b is not None
        return exp(-rate * b) / -rate
    if b is None:
        return exp(-rate * a) / rate
    fall = rate * (b - a)
    series = horner([(-1) ** k / math.factorial(k + 1) for k in reversed(range(_SERIES_TERMS))], fall)
    direct = -call(Op.EXPM1, -abs(fall)) / abs(fall)
    mean_height = where(abs(fall) < _NEARLY_FLAT, series, direct)
    # The height is measured from the higher end, so that nothing overflows outside the exponential.
    rise = where(fall <= -_NEARLY_FLAT, -fall, ZERO)
    return (b - a) * mean_height * exp(rise - rate * a)


def cauchy_angle(a: End, b: End, mu: Node, gamma: Node) -> Node:
    """Return the change of arctan((x - mu)/gamma) from a to b."""
    if a is None:
        return const(math.pi) if b is None else call(Op.ARCTAN2, gamma, mu - b)
    if b is None:
        return call(Op.ARCTAN2, gamma, a - mu)
    # This is one angle in place of the difference of two, which would cancel in the tails.
    return call(Op.ARCTAN2, (b - a) / gamma, 1 + ((a - mu) / gamma) * ((b - mu) / gamma))


def gauss_legendre(function: Callable[[Node], Node], a: Node, b: Node, count: int, suffix: str = "") -> Node:
    """Return the integral from a to b by one rule of ``count`` nodes. Rules that are nested need different suffixes."""
    axis = f"{count} points{suffix}"
    nodes, weights = unit_rule(1, count)
    values = function(a + (b - a) * table(nodes, axis))
    return (b - a) * total(table(weights, axis) * values, axis)
