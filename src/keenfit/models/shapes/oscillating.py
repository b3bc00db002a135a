"""The decay of a neutral meson that oscillates, by itself and as it is seen with a Gaussian resolution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from keenfit.engine.ir.graph import ONE, ZERO, Node, const, sum_of, where
from keenfit.engine.ir.operation import Op
from keenfit.engine.math.functions import ROOT_PI, call, exp, maximum
from keenfit.engine.math.special import voigt_profile
from keenfit.engine.trace.tracing import Expression
from keenfit.models.shape import FACTORIES, Feature, Role, Shape, Span, constructor, shape_node, width
from keenfit.models.shapes.bells import smeared_exponential
from keenfit.models.shapes.integrals import normal_mass

NAME = "oscillating_decay"
_ROOT_HALF = math.sqrt(0.5)


@constructor
def oscillating_decay(
    tau: Any, dm: Any, c: Any, s: Any, dgamma: Any = None, d: Any = None, *, of: Any = None
) -> Expression:
    """exp(−t/τ)/τ · (1 + c cos Δm t + s sin Δm t) from t = 0 on, and 0 before.

    With ``dgamma``, cosh(ΔΓ t/2) + d sinh(ΔΓ t/2) stands in place of the 1.
    """
    widths = () if dgamma is None and d is None else tuple(0 if one is None else one for one in (dgamma, d))
    return shape_node(NAME, (tau, dm, c, s, *widths), of, (bool(widths),))


class _Mode(NamedTuple):
    """exp(−rate t) (c cos ωt + s sin ωt), which is the real part of (c − is) exp(−κt) with κ = rate − iω."""

    rate: Node
    omega: Node
    c: Node
    s: Node = ZERO

    def integrated(self) -> _Mode:
        """Its integral from t to infinity."""
        size = self.rate**2 + self.omega**2
        c, s = self.c * self.rate + self.s * self.omega, self.s * self.rate - self.c * self.omega
        return self._replace(c=c / size, s=s / size)

    def at(self, t: Node) -> Node:
        if self.omega is ZERO:
            return self.c * exp(-(self.rate * t))
        return (self.c * call(Op.COS, self.omega * t) + self.s * call(Op.SIN, self.omega * t)) * exp(-(self.rate * t))

    def smeared(self, t: Node, sigma: Node) -> Node:
        z, ratio = t / sigma, self.rate * sigma
        if self.omega is ZERO:
            return self.c * smeared_exponential(z, ratio)
        # Faddeeva's function is taken in the upper half plane, and reflected where the decay has outrun the Gaussian.
        across, up = self.omega * sigma * _ROOT_HALF, (ratio - z) * _ROOT_HALF
        real, imaginary = (
            0.5 * ROOT_PI * voigt_profile(across, const(_ROOT_HALF), abs(up), 0, part) for part in (False, True)
        )
        phase, damping, fall = self.omega * (t - ratio * sigma), exp(-(across**2)), exp(-(up**2))
        cosine = where(up < 0, damping * call(Op.COS, phase) - fall * real, real)
        sine = where(up < 0, damping * call(Op.SIN, phase) + fall * imaginary, imaginary)
        return (self.c * cosine + self.s * sine) * exp(where(up < 0, ratio * (0.5 * ratio - z), -0.5 * z**2))


def _modes(tau: Node, dm: Node, c: Node, s: Node, *widths: Node) -> list[_Mode]:
    rate = 1 / tau
    if not widths:
        return [_Mode(rate, ZERO, ONE), _Mode(rate, dm, c, s)]
    dgamma, d = widths
    return [*(_Mode(rate - sign * 0.5 * dgamma, ZERO, 0.5 * (1 + sign * d)) for sign in (1, -1)), _Mode(rate, dm, c, s)]


def _density(x: Node, span: Span, *args: Node) -> Node:
    return where(x < 0, 0, ONE) * sum_of(mode.at(maximum(x, 0)) for mode in _modes(*args)) / args[0]


def _mass(a: Node | None, b: Node | None, span: Span, *args: Node) -> Node:
    def beyond(t: Node) -> Node:
        return sum_of(mode.integrated().at(t) for mode in _modes(*args))

    return (beyond(ZERO if a is None else maximum(a, 0)) - (ZERO if b is None else beyond(maximum(b, 0)))) / args[0]


def smeared_density(args: Sequence[Node], offset: Node, sigma: Node, x: Node) -> Node:
    return sum_of(mode.smeared(x - offset, sigma) for mode in _modes(*args)) / args[0]


def smeared_mass(args: Sequence[Node], offset: Node, sigma: Node, a: Node | None, b: Node | None) -> Node:
    modes, (low, high) = (
        [mode.integrated() for mode in _modes(*args)],
        (None if end is None else end - offset for end in (a, b)),
    )
    at_low, at_high = (sum_of(mode.smeared(end, sigma) for mode in modes if end is not None) for end in (low, high))
    prompt = normal_mass(*(None if end is None else end / sigma for end in (low, high)))
    return (sum_of(mode.c for mode in modes) * prompt + at_low - at_high) / args[0]


def _shape(with_widths: bool) -> Shape:
    roles = (
        width("tau"),
        Role("dm", "frequency", (0, math.inf)),
        Role("c", guess=(-0.7, 0.7)),
        Role("s", guess=(-0.7, 0.7)),
    )
    more = (Role("dgamma", "rate"), Role("d")) * with_widths
    return Shape(NAME, roles + more, _density, _mass, features=lambda tau, *_: [Feature(ZERO, tau)], is_rate=True)


FACTORIES[NAME] = _shape
