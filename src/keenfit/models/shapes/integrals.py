"""Integrals that several shapes share, written to keep their precision in both tails."""

from __future__ import annotations

import math
from collections.abc import Callable

from keenfit.engine.ir.graph import ONE, ZERO, Node, const, table, total, where
from keenfit.engine.ir.operation import Op
from keenfit.engine.math.functions import call, exp, horner
from keenfit.models.normalisation.quadrature import unit_rule

ROOT_TWO_PI = math.sqrt(2 * math.pi)
_FAR = 10.0  # from here on the asymptotic series of erfc is exact to the last bit


def _scaled_tail(z: Node) -> Node:
    terms = [(-1) ** k * math.prod(range(1, 2 * k, 2)) for k in reversed(range(13))]
    return horner(terms, 0.5 / (z * z)) / (z * math.sqrt(math.pi))


def normal_mass(a: Node | None, b: Node | None) -> Node:
    """The standard normal distribution's mass from a to b. An infinite end is None."""
    if a is None:
        return ONE if b is None else normal_mass(-b, None)
    if b is None:
        near, distant = a * math.sqrt(0.5), None
    else:
        # Subtract upper tails, mirrored if need be: far above the mean, both CDFs round to 1.
        mirrored = a + b < 0
        near, distant = where(mirrored, -b, a) * math.sqrt(0.5), where(mirrored, -a, b) * math.sqrt(0.5)
    direct, series = call(Op.ERFC, near), _scaled_tail(near)
    if distant is not None:
        direct -= call(Op.ERFC, distant)
        series -= _scaled_tail(distant) * exp((near - distant) * (near + distant))
    return 0.5 * where(near > _FAR, series * exp(-(near * near)), direct)


def exponential_mass(a: Node | None, b: Node | None, rate: Node) -> Node:
    """The integral of exp(-rate x) from a to b, smooth through a rate of 0. One end may be infinite (None)."""
    if a is None or b is None:
        end, sign = (b, -1) if a is None else (a, 1)
        assert end is not None
        return exp(-rate * end) / (sign * rate)
    t = rate * (b - a)
    flat = abs(t) < 0.3
    series = horner([(-1) ** k / math.factorial(k + 1) for k in reversed(range(13))], t)
    rise = where(t <= -0.3, -t, ZERO)
    return (b - a) * where(flat, series, _one_minus_exp(abs(t)) / abs(t)) * exp(rise - rate * a)


def cauchy_angle(a: Node | None, b: Node | None, mu: Node, gamma: Node) -> Node:
    """arctan((x - mu)/gamma) from a to b. An infinite end is None."""
    if a is None:
        return const(math.pi) if b is None else call(Op.ARCTAN2, gamma, mu - b)
    if b is None:
        return call(Op.ARCTAN2, gamma, a - mu)
    # One angle in place of the difference of two, which would cancel in the tails.
    return call(Op.ARCTAN2, (b - a) / gamma, 1 + ((a - mu) / gamma) * ((b - mu) / gamma))


def gauss_legendre(function: Callable[[Node], Node], a: Node, b: Node, count: int, suffix: str = "") -> Node:
    """The integral from a to b by one rule of ``count`` nodes. Rules that are nested need different suffixes."""
    axis = f"{count} points{suffix}"
    nodes, weights = (table(values, axis) for values in unit_rule(1, count))
    return (b - a) * total(weights * function(a + (b - a) * nodes), axis)


def _one_minus_exp(t: Node) -> Node:
    return -call(Op.EXPM1, -t)
