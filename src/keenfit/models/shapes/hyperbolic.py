"""This is the Hypatia peak (Martínez Santos and Dupertuis, Nuclear Instruments and Methods A 764, 2014, 150)."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from keenfit.engine.ir.graph import ZERO, Node, frozen, where
from keenfit.engine.ir.operation import Op
from keenfit.engine.math.functions import call, exp, log, log1p, sqrt
from keenfit.engine.math.special import log1p_ratio
from keenfit.engine.trace.tracing import Expression
from keenfit.models.shape import POSITIVE, Landmark, Role, Shape, Span, constructor, define, position, shape_node, width

_LEAST_ZETA = 1e-8  # at 0 itself sigma has another meaning, so a fitted zeta stays above it


@constructor
def hypatia(
    mu: Any,
    sigma: Any,
    lam: Any,
    zeta: Any,
    beta: Any,
    a_low: Any,
    n_low: Any,
    a_high: Any,
    n_high: Any,
    *,
    of: Any = None,
) -> Expression:
    """A generalised hyperbolic core with a power-law tail beyond ``a`` times ``sigma`` on each side, as ROOT's
    RooHypatia2.

    With ``zeta`` = 0, which is usual and far quicker, the core is (1 + (x − mu)²/sigma²)^(lam − ½) exp(beta (x − mu)).
    """
    return shape_node("hypatia", (mu, sigma, lam, zeta, beta, a_low, n_low, a_high, n_high), of)


class _Core(NamedTuple):
    """These are the logarithm of the core, which is 0 at the peak, and the slope of that by z."""

    logarithm: Node
    slope: Node


def _core(z: Node, lam: Node, zeta: Node) -> _Core:
    order = lam - 0.5
    plain = _Core(order * log1p(z * z), 2 * order * z / (1 + z * z))
    if zeta is ZERO:
        return plain
    ratio = call(Op.KVE, lam + 1, zeta) / call(Op.KVE, lam, zeta)
    u = sqrt(zeta * (zeta + ratio * z * z))
    bessel = call(Op.KVE, order, u)
    logarithm = order * log(u / zeta) + log(bessel / call(Op.KVE, order, zeta)) - (u - zeta)
    slope = -call(Op.KVE, order - 1, u) / bessel * zeta * ratio * z / u
    return _Core(where(zeta > 0, logarithm, plain.logarithm), where(zeta > 0, slope, plain.slope))


def _hypatia(x: Node, span: Span, mu: Node, sigma: Node, lam: Node, zeta: Node, beta: Node, *tails: Node) -> Node:
    """Return the density. Each tail takes over with the core's value and slope."""
    a_low, n_low, a_high, n_high = tails
    z = (x - mu) / sigma
    tilt = beta * sigma
    exponent = _core(z, lam, zeta).logarithm + tilt * z
    for side, a, n in ((-1, a_low, n_low), (1, a_high, n_high)):
        joint = _core(side * a, lam, zeta)
        fall = -(joint.slope + tilt) * (z - side * a)
        in_tail = joint.logarithm + tilt * side * a - fall * log1p_ratio(fall * (1 / n))
        exponent = where(side * z > a, in_tail, exponent)
    return exp(exponent)


def _tail_roles(side: str) -> tuple[Role, Role]:
    a = Role(f"a_{side}", limits=POSITIVE, guess=(0.5, 3))
    n = Role(f"n_{side}", limits=POSITIVE, guess=(1.5, 8), reciprocal=True)
    return a, n


define(
    Shape(
        "hypatia",
        (
            position("mu"),
            width("sigma"),
            Role("lam", guess=(-5, -1)),
            Role("zeta", limits=(_LEAST_ZETA, math.inf), guess=(0.1, 3)),
            Role("beta", "rate"),
            *_tail_roles("low"),
            *_tail_roles("high"),
        ),
        _hypatia,
        needs_range=True,
        landmarks=lambda mu, sigma, *_: [Landmark(frozen(mu), sigma)],
    )
)
