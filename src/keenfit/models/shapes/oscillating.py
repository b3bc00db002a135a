"""This shape is the decay of a neutral meson that oscillates, by itself or seen with a Gaussian resolution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from keenfit.engine.ir.graph import ONE, ZERO, Node, const, sum_of, where
from keenfit.engine.ir.operation import Op
from keenfit.engine.math.functions import ROOT_PI, call, exp, maximum
from keenfit.engine.math.special import voigt_profile
from keenfit.engine.trace.tracing import Expression
from keenfit.models.shape import FACTORIES, POSITIVE, End, Landmark, Role, Shape, Span, constructor, shape_node, width
from keenfit.models.shapes.basic import edge_at_zero, from_zero
from keenfit.models.shapes.bells import smeared_exponential
from keenfit.models.shapes.integrals import ROOT_HALF, normal_mass, standardised

NAME = "oscillating_decay"
_ROLES = (
    width("tau"),
    Role("dm", "frequency", POSITIVE),
    Role("c", guess=(-0.7, 0.7)),
    Role("s", guess=(-0.7, 0.7)),
)
_ROLES_OF_TWO_WIDTHS = (Role("dgamma", "rate"), Role("d"))


@constructor
def oscillating_decay(
    tau: Any, dm: Any, c: Any, s: Any, dgamma: Any = None, d: Any = None, *, of: Any = None
) -> Expression:
    """exp(−t/τ)/τ · (1 + c cos Δm t + s sin Δm t) from t = 0 on, and 0 before.

    With ``dgamma``, cosh(ΔΓ t/2) + d sinh(ΔΓ t/2) stands in place of the 1.
    """
    arguments = [tau, dm, c, s]
    has_two_widths = dgamma is not None or d is not None
    if has_two_widths:
        arguments += [0 if value is None else value for value in (dgamma, d)]
    return shape_node(NAME, arguments, of, (has_two_widths,))


class _Mode(NamedTuple):
    """A mode is exp(−rate t) (c cos ωt + s sin ωt): the real part of (c − is) exp(−κt), with κ = rate − iω."""

    rate: Node
    omega: Node
    c: Node
    s: Node = ZERO

    def integrated(self) -> _Mode:
        """Return the mode that is this one's integral from t to infinity."""
        squared_kappa = self.rate**2 + self.omega**2
        c = self.c * self.rate + self.s * self.omega
        s = self.s * self.rate - self.c * self.omega
        return self._replace(c=c / squared_kappa, s=s / squared_kappa)

    def at(self, t: Node) -> Node:
        if self.omega is ZERO:
            return self.c * exp(-(self.rate * t))
        return (self.c * call(Op.COS, self.omega * t) + self.s * call(Op.SIN, self.omega * t)) * exp(-(self.rate * t))

    def smeared(self, t: Node, sigma: Node) -> Node:
        """Return the mode from t = 0 on, convolved with a Gaussian."""
        z = t / sigma
        ratio = self.rate * sigma
        if self.omega is ZERO:
            return self.c * smeared_exponential(z, ratio)
        # Faddeeva's function is taken in the upper half plane, and reflected where the decay has outrun the Gaussian.
        across = self.omega * sigma * ROOT_HALF
        up = (ratio - z) * ROOT_HALF
        real = 0.5 * ROOT_PI * voigt_profile(across, const(ROOT_HALF), abs(up), 0, False)
        imaginary = 0.5 * ROOT_PI * voigt_profile(across, const(ROOT_HALF), abs(up), 0, True)
        phase = self.omega * (t - ratio * sigma)
        damping = exp(-(across**2))
        fall = exp(-(up**2))
        is_reflected = up < 0
        cosine = where(is_reflected, damping * call(Op.COS, phase) - fall * real, real)
        sine = where(is_reflected, damping * call(Op.SIN, phase) + fall * imaginary, imaginary)
        exponent = where(is_reflected, ratio * (0.5 * ratio - z), -0.5 * z**2)
        return (self.c * cosine + self.s * sine) * exp(exponent)


def _modes(tau: Node, dm: Node, c: Node, s: Node, *two_widths: Node) -> list[_Mode]:
    """Return the modes whose sum is tau times the density."""
    rate = 1 / tau
    oscillating = _Mode(rate, dm, c, s)
    if not two_widths:
        return [_Mode(rate, ZERO, ONE), oscillating]
    dgamma, d = two_widths
    decaying = [_Mode(rate - sign * 0.5 * dgamma, ZERO, 0.5 * (1 + sign * d)) for sign in (1, -1)]
    return [*decaying, oscillating]


def _density(x: Node, span: Span, tau: Node, *others: Node) -> Node:
    return where(x < 0, 0, ONE) * sum_of(mode.at(maximum(x, 0)) for mode in _modes(tau, *others)) / tau


def _mass(a: End, b: End, span: Span, tau: Node, *others: Node) -> Node:
    def beyond(t: End) -> Node:
        return ZERO if t is None else sum_of(mode.integrated().at(t) for mode in _modes(tau, *others))

    low, high = from_zero(a, b)
    return (beyond(low) - beyond(high)) / tau


def smeared_density(args: Sequence[Node], offset: Node, sigma: Node, x: Node) -> Node:
    """Return the density with these arguments, convolved with normal(offset, sigma)."""
    tau = args[0]
    return sum_of(mode.smeared(x - offset, sigma) for mode in _modes(*args)) / tau


def smeared_mass(args: Sequence[Node], offset: Node, sigma: Node, a: End, b: End) -> Node:
    """Return the integral of ``smeared_density`` from a to b."""
    tau = args[0]
    modes = [mode.integrated() for mode in _modes(*args)]

    def at(end: End) -> Node:
        return ZERO if end is None else sum_of(mode.smeared(end - offset, sigma) for mode in modes)

    gaussian_mass = normal_mass(standardised(a, offset, sigma), standardised(b, offset, sigma))
    return (sum_of(mode.c for mode in modes) * gaussian_mass + at(a) - at(b)) / tau


def _shape(has_two_widths: bool) -> Shape:
    roles = _ROLES + _ROLES_OF_TWO_WIDTHS if has_two_widths else _ROLES
    return Shape(
        NAME, roles, _density, _mass, landmarks=lambda tau, *_: [Landmark(ZERO, tau)], edges=edge_at_zero, is_rate=True
    )


FACTORIES[NAME] = _shape
