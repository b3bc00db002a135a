"""Peaks on the whole line."""

from __future__ import annotations

import math
from typing import Any

from keenfit.engine.ir.graph import ONE, ZERO, Node, frozen, where
from keenfit.engine.ir.operation import Op
from keenfit.engine.math import special
from keenfit.engine.math.functions import call, exp, horner, log, maximum, minimum, sqrt
from keenfit.engine.trace.tracing import Expression
from keenfit.models.shape import Feature, Role, Shape, Span, constructor, define, position, shape_node, width
from keenfit.models.shapes import series
from keenfit.models.shapes.basic import finite_span, standardised
from keenfit.models.shapes.integrals import ROOT_TWO_PI, cauchy_angle, normal_mass


@constructor
def voigt(mu: Any, sigma: Any, gamma: Any, *, of: Any = None) -> Expression:
    """A Cauchy peak at ``mu`` with half width ``gamma``, seen with a Gaussian resolution ``sigma``."""
    return shape_node("voigt", (mu, sigma, gamma), of)


define(
    Shape(
        "voigt",
        (position("mu"), width("sigma"), width("gamma")),
        lambda x, span, mu, sigma, gamma: special.voigt_profile(x - mu, sigma, gamma),
        features=lambda mu, sigma, gamma: [Feature(frozen(mu), sigma + gamma)],
    )
)


@constructor
def bifurcated_normal(mu: Any, sigma_low: Any, sigma_high: Any, *, of: Any = None) -> Expression:
    """A Gaussian with one width below its peak at ``mu`` and another above."""
    return shape_node("bifurcated_normal", (mu, sigma_low, sigma_high), of)


def _bifurcated(x: Node, span: Span, mu: Node, low: Node, high: Node) -> Node:
    return exp(-0.5 * ((x - mu) * where(x < mu, 1 / low, 1 / high)) ** 2) * (2 / ROOT_TWO_PI / (low + high))


def _bifurcated_mass(a: Node | None, b: Node | None, span: Span, mu: Node, low: Node, high: Node) -> Node:
    # An end exactly at the peak counts as above it, so that its derivative is taken once.
    below = normal_mass(
        None if a is None else minimum((a - mu) / low, 0), ZERO if b is None else minimum((b - mu) / low, 0)
    )
    above = normal_mass(
        ZERO if a is None else where(a < mu, 0, (a - mu) / high),
        None if b is None else where(b < mu, 0, (b - mu) / high),
    )
    below, above = where(ONE if a is None else a < mu, below, 0), where(ZERO if b is None else b < mu, 0, above)
    return (low * below + high * above) * (2 / (low + high))


define(
    Shape(
        "bifurcated_normal",
        (position("mu"), width("sigma_low"), width("sigma_high")),
        _bifurcated,
        _bifurcated_mass,
        features=lambda mu, low, high: [Feature(mu, minimum(low, high))],
    )
)


@constructor
def exponnorm(mu: Any, sigma: Any, tau: Any, *, of: Any = None) -> Expression:
    """The exponentially modified normal: a decay with lifetime ``tau`` that starts at a Gaussian time."""
    return shape_node("exponnorm", (mu, sigma, tau), of)


def _erfcx(x: Node) -> Node:
    """exp(x²) erfc(x), for x from 0 up."""
    return special.chebyshev_series(series.ERFCX, 1 - 2 * series.ERFCX_MIDDLE / (x + series.ERFCX_MIDDLE)) / (1 + 2 * x)


def smeared_exponential(z: Node, ratio: Node) -> Node:
    """exp(−ratio·z) from z = 0 on, convolved with the standard normal distribution."""
    w = (ratio - z) * math.sqrt(0.5)
    tail = _erfcx(abs(w))
    exponent = where(w < 0, ratio * (0.5 * ratio - z), -0.5 * z**2)
    return where(w < 0, 2 - tail * exp(-(w**2)), tail) * exp(exponent) * 0.5


def _exponnorm(x: Node, span: Span, mu: Node, sigma: Node, tau: Node) -> Node:
    return smeared_exponential((x - mu) / sigma, sigma / tau) * (1 / tau)


def _exponnorm_mass(a: Node | None, b: Node | None, span: Span, mu: Node, sigma: Node, tau: Node) -> Node:
    at_a, at_b = (ZERO if end is None else _exponnorm(end, span, mu, sigma, tau) for end in (a, b))
    return normal_mass(standardised(a, mu, sigma), standardised(b, mu, sigma)) + tau * (at_a - at_b)


define(Shape("exponnorm", (position("mu"), width("sigma"), width("tau")), _exponnorm, _exponnorm_mass))


@constructor
def student_t(mu: Any, sigma: Any, nu: Any, *, of: Any = None) -> Expression:
    """Student's t with ``nu`` degrees of freedom, at ``mu`` with scale ``sigma``. At nu = ∞ it is the Gaussian."""
    return shape_node("student_t", (mu, sigma, nu), of)


def _student_t(x: Node, span: Span, mu: Node, sigma: Node, nu: Node) -> Node:
    r, square = 1 / nu, ((x - mu) / sigma) ** 2
    stirling = r * horner([691 / 88, -31 / 36, 17 / 112, -1 / 20, 1 / 24, -1 / 4], r * r)
    height = where(r < 0.04, stirling, call(Op.GAMMALN, (nu + 1) / 2) - call(Op.GAMMALN, nu / 2) - 0.5 * log(nu / 2))
    return exp(-0.5 * (1 + r) * (square * special.log1p_ratio(r * square))) * (exp(height) / (sigma * ROOT_TWO_PI))


define(
    Shape(
        "student_t",
        (position("mu"), width("sigma"), Role("nu", limits=(0, math.inf), guess=(1.5, 20), reciprocal=True)),
        _student_t,
    )
)


@constructor
def johnson_su(mu: Any, sigma: Any, gamma: Any, delta: Any, *, of: Any = None) -> Expression:
    """Johnson's SU: gamma + delta·arcsinh((x − mu)/sigma) is a standard normal variable."""
    return shape_node("johnson_su", (mu, sigma, gamma, delta), of)


def _johnson_score(x: Node, mu: Node, sigma: Node, gamma: Node, delta: Node) -> Node:
    return gamma + delta * call(Op.ARCSINH, (x - mu) / sigma)


def _johnson(x: Node, span: Span, mu: Node, sigma: Node, gamma: Node, delta: Node) -> Node:
    z = (x - mu) / sigma
    return exp(-0.5 * _johnson_score(x, mu, sigma, gamma, delta) ** 2) / sqrt(z * z + 1) * (delta / sigma / ROOT_TWO_PI)


define(
    Shape(
        "johnson_su",
        (position("mu"), width("sigma"), Role("gamma"), Role("delta", limits=(0, math.inf), guess=(0.7, 3))),
        _johnson,
        lambda a, b, span, *args: normal_mass(*(None if end is None else _johnson_score(end, *args) for end in (a, b))),
        features=lambda mu, sigma, gamma, delta: [
            Feature(frozen(mu - sigma * call(Op.SINH, gamma / delta)), sigma / maximum(delta, 1))
        ],
    )
)


@constructor
def landau(mu: Any, sigma: Any, *, of: Any = None) -> Expression:
    """Landau's distribution of energy loss in (x − mu)/sigma, as in ROOT. Its peak is at mu − 0.22278 sigma."""
    return shape_node("landau", (mu, sigma), of)


def _landau_parts(z: Node, coefficients: tuple[float, ...]) -> tuple[Node, Node, Node]:
    """Wright's omega, in which the tails have no logarithms; the exponent of the low side; and the smooth rest."""
    omega = call(Op.WRIGHTOMEGA, maximum(z, -100))
    rest = special.chebyshev_series(coefficients, 1 - 2 * series.LANDAU_MIDDLE / (omega + series.LANDAU_MIDDLE))
    return omega, -exp(-1 - maximum(z, -100)), rest


def _landau(x: Node, span: Span, mu: Node, sigma: Node) -> Node:
    omega, fall, rest = _landau_parts((x - mu) / sigma, series.LANDAU_DENSITY)
    return exp(fall + rest - 0.5 * log(omega) - 1.5 * log(1 + omega)) / sigma


def _landau_log_distribution(z: Node) -> Node:
    omega, fall, rest = _landau_parts(z, series.LANDAU_DISTRIBUTION)
    return fall + rest / (1 + omega) - 0.5 * call(Op.LOG1P, 1 / omega)


def _landau_mass(a: Node | None, b: Node | None, span: Span, mu: Node, sigma: Node) -> Node:
    top = ZERO if b is None else _landau_log_distribution((b - mu) / sigma)
    return exp(top) * (ONE if a is None else -call(Op.EXPM1, _landau_log_distribution((a - mu) / sigma) - top))


define(Shape("landau", (position("mu"), width("sigma")), _landau, _landau_mass))


@constructor
def pseudo_voigt(mu: Any, fwhm: Any, eta: Any, *, of: Any = None) -> Expression:
    """A Cauchy peak with the share ``eta`` of the area and a Gaussian with the rest, both with the full width
    ``fwhm``."""
    return shape_node("pseudo_voigt", (mu, fwhm, eta), of)


_FWHM_IN_SIGMAS = math.sqrt(8 * math.log(2))


def _pseudo_voigt(x: Node, span: Span, mu: Node, fwhm: Node, eta: Node) -> Node:
    z = (x - mu) / fwhm
    gaussian = exp(-0.5 * (z * _FWHM_IN_SIGMAS) ** 2) * (_FWHM_IN_SIGMAS / ROOT_TWO_PI)
    return (eta * (2 / math.pi) / (1 + 4 * z * z) + (1 - eta) * gaussian) / fwhm


def _pseudo_voigt_mass(a: Node | None, b: Node | None, span: Span, mu: Node, fwhm: Node, eta: Node) -> Node:
    gaussian = normal_mass(*(standardised(end, mu, fwhm / _FWHM_IN_SIGMAS) for end in (a, b)))
    return eta * cauchy_angle(a, b, mu, fwhm / 2) / math.pi + (1 - eta) * gaussian


define(
    Shape(
        "pseudo_voigt",
        (position("mu"), width("fwhm"), Role("eta", limits=(0, 1), guess=(0.1, 0.9))),
        _pseudo_voigt,
        _pseudo_voigt_mass,
        features=lambda mu, fwhm, eta: [Feature(frozen(mu), fwhm / 2)],
    )
)


@constructor
def doniach_sunjic(mu: Any, gamma: Any, alpha: Any, *, of: Any = None) -> Expression:
    """The photoemission line of a metal, with the half width ``gamma``; at ``alpha`` = 0 it is Cauchy's.

    Its tail lies below ``mu``, as in kinetic energy; or above, as in binding energy, if ``alpha`` is negative. It has
    no finite area, so it is normalised on the range.
    """
    return shape_node("doniach_sunjic", (mu, gamma, alpha), of)


def _doniach_parts(x: Node, mu: Node, gamma: Node, alpha: Node) -> tuple[Node, Node, Node]:
    """The side of its tail; the angle from the far end of the other side; and the logarithm of the distance."""
    side = where(alpha < 0, -1, 1)
    u = side * (x - mu) / gamma
    return side, call(Op.ARCTAN2, ONE, u), 0.5 * call(Op.LOG1P, u * u)


def _doniach(x: Node, span: Span, mu: Node, gamma: Node, alpha: Node) -> Node:
    side, angle, distance = _doniach_parts(x, mu, gamma, alpha)
    return call(Op.SIN, (1 - side * alpha) * angle) * exp((side * alpha - 1) * distance) / gamma


def _doniach_mass(a: Node | None, b: Node | None, span: Span, mu: Node, gamma: Node, alpha: Node) -> Node:
    def up_to(end: Node) -> Node:
        side, angle, distance = _doniach_parts(end, mu, gamma, alpha)
        t = side * alpha * angle
        ratio = where(abs(t) < 1e-3, 1 - t * t / 6, call(Op.SIN, t) / t)
        return -side * angle * ratio * exp(side * alpha * distance)

    low, high = finite_span(Span(a, b), "doniach_sunjic")
    return up_to(high) - up_to(low)


define(
    Shape(
        "doniach_sunjic",
        (position("mu"), width("gamma"), Role("alpha", limits=(0, 0.9), guess=(0.02, 0.3), sided=True)),
        _doniach,
        _doniach_mass,
        needs_range=True,
    )
)
