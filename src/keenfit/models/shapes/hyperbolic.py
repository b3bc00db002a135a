"""The Hypatia peak (Martínez Santos and Dupertuis, Nuclear Instruments and Methods A 764, 2014, 150)."""

from __future__ import annotations

import math
from typing import Any

from keenfit.engine.ir.graph import ZERO, Node, frozen, where
from keenfit.engine.ir.operation import Op
from keenfit.engine.math.functions import call, exp, log, log1p, sqrt
from keenfit.engine.math.special import log1p_ratio
from keenfit.engine.trace.tracing import Expression
from keenfit.models.shape import Feature, Role, Shape, Span, constructor, define, position, shape_node, width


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


def _core(z: Node, lam: Node, zeta: Node) -> tuple[Node, Node]:
    """Its logarithm, which is 0 at the peak, and the slope of that by z."""
    order = lam - 0.5
    plain = order * log1p(z * z), 2 * order * z / (1 + z * z)
    if zeta is ZERO:
        return plain
    ratio = call(Op.KVE, lam + 1, zeta) / call(Op.KVE, lam, zeta)
    u = sqrt(zeta * (zeta + ratio * z * z))
    bessel = call(Op.KVE, order, u)
    value = order * log(u / zeta) + log(bessel / call(Op.KVE, order, zeta)) - (u - zeta)
    slope = -call(Op.KVE, order - 1, u) / bessel * zeta * ratio * z / u
    return where(zeta > 0, value, plain[0]), where(zeta > 0, slope, plain[1])


def _hypatia(x: Node, span: Span, mu: Node, sigma: Node, lam: Node, zeta: Node, beta: Node, *tails: Node) -> Node:
    z, tilt = (x - mu) / sigma, beta * sigma
    exponent = _core(z, lam, zeta)[0] + tilt * z
    for side, a, n in zip((-1, 1), tails[::2], tails[1::2], strict=True):
        height, slope = _core(side * a, lam, zeta)
        fall = -(slope + tilt) * (z - side * a)
        exponent = where(side * z > a, height + tilt * side * a - fall * log1p_ratio(fall * (1 / n)), exponent)
    return exp(exponent)


_TAIL = [
    role
    for side in ("low", "high")
    for role in (
        Role(f"a_{side}", limits=(0, math.inf), guess=(0.5, 3)),
        Role(f"n_{side}", limits=(0, math.inf), guess=(1.5, 8), reciprocal=True),
    )
]
define(
    Shape(
        "hypatia",
        (
            position("mu"),
            width("sigma"),
            Role("lam", guess=(-5, -1)),
            Role("zeta", limits=(1e-8, math.inf), guess=(0.1, 3)),  # at 0 itself sigma has another meaning
            Role("beta", "rate"),
            *_TAIL,
        ),
        _hypatia,
        needs_range=True,
        features=lambda mu, sigma, *_: [Feature(frozen(mu), sigma)],
    )
)
