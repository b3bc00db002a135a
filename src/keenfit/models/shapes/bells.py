"""These shapes are peaks on the whole line."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from keenfit.engine.ir.graph import ONE, ZERO, Node, frozen, where
from keenfit.engine.ir.operation import Op
from keenfit.engine.math import special
from keenfit.engine.math.functions import call, exp, horner, log, maximum, minimum, sqrt
from keenfit.engine.trace.tracing import Expression
from keenfit.models.shape import (
    POSITIVE,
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
from keenfit.models.shapes import series
from keenfit.models.shapes.integrals import (
    ROOT_HALF,
    ROOT_TWO_PI,
    cauchy_angle,
    finite_span,
    if_finite,
    normal_mass,
    standardised,
)

_FWHM_IN_SIGMAS = math.sqrt(8 * math.log(2))
# Stirling's series gives the logarithm of the height of Student's t, as 1/nu times this polynomial in 1/nu².
_STIRLING = [691 / 88, -31 / 36, 17 / 112, -1 / 20, 1 / 24, -1 / 4]
_NEARLY_NORMAL = 0.04  # below this 1/nu the series is exact, while the logarithms of the gamma functions cancel
_LOWEST_LANDAU = -100  # the density has long been 0 there, and further out its exponent would overflow
_SMALL_ANGLE = 1e-3  # below this, two terms of the series of sin(t)/t are enough


@constructor
def voigt(mu: Any, sigma: Any, gamma: Any, *, of: Any = None) -> Expression:
    """A Cauchy peak at ``mu`` with half width ``gamma``, seen with a Gaussian resolution ``sigma``."""
    return shape_node("voigt", (mu, sigma, gamma), of)


define(
    Shape(
        "voigt",
        (position("mu"), width("sigma"), width("gamma")),
        lambda x, span, mu, sigma, gamma: special.voigt_profile(x - mu, sigma, gamma),
        landmarks=lambda mu, sigma, gamma: [Landmark(frozen(mu), sigma + gamma)],
    )
)


@constructor
def bifurcated_normal(mu: Any, sigma_low: Any, sigma_high: Any, *, of: Any = None) -> Expression:
    """A Gaussian with one width below its peak at ``mu`` and another above."""
    return shape_node("bifurcated_normal", (mu, sigma_low, sigma_high), of)


def _bifurcated(x: Node, span: Span, mu: Node, sigma_low: Node, sigma_high: Node) -> Node:
    z = (x - mu) * where(x < mu, 1 / sigma_low, 1 / sigma_high)
    return exp(-0.5 * z**2) * (2 / ROOT_TWO_PI / (sigma_low + sigma_high))


def _normal_mass_below_mean(a: End, b: End, mu: Node, sigma: Node) -> Node:
    low = if_finite(a, lambda x: minimum((x - mu) / sigma, 0))
    high = ZERO if b is None else minimum((b - mu) / sigma, 0)
    mass = normal_mass(low, high)
    return mass if a is None else where(a < mu, mass, 0)


def _normal_mass_above_mean(a: End, b: End, mu: Node, sigma: Node) -> Node:
    # An end exactly at the mean counts as above it, so that its derivative is taken once.
    low = ZERO if a is None else where(a < mu, 0, (a - mu) / sigma)
    high = if_finite(b, lambda x: where(x < mu, 0, (x - mu) / sigma))
    mass = normal_mass(low, high)
    return mass if b is None else where(b < mu, 0, mass)


def _bifurcated_mass(a: End, b: End, span: Span, mu: Node, sigma_low: Node, sigma_high: Node) -> Node:
    below = _normal_mass_below_mean(a, b, mu, sigma_low)
    above = _normal_mass_above_mean(a, b, mu, sigma_high)
    return (sigma_low * below + sigma_high * above) * (2 / (sigma_low + sigma_high))


define(
    Shape(
        "bifurcated_normal",
        (position("mu"), width("sigma_low"), width("sigma_high")),
        _bifurcated,
        _bifurcated_mass,
        landmarks=lambda mu, sigma_low, sigma_high: [Landmark(mu, minimum(sigma_low, sigma_high))],
    )
)


@constructor
def exponnorm(mu: Any, sigma: Any, tau: Any, *, of: Any = None) -> Expression:
    """The exponentially modified normal: a decay with lifetime ``tau`` that starts at a Gaussian time."""
    return shape_node("exponnorm", (mu, sigma, tau), of)


def _series_on_half_line(coefficients: tuple[float, ...], middle: float, x: Node) -> Node:
    """Return a Chebyshev series in a variable that runs from -1 to 1 as x runs from 0 to infinity."""
    return special.chebyshev_series(coefficients, 1 - 2 * middle / (x + middle))


def _erfcx(x: Node) -> Node:
    """Return exp(x²) erfc(x), for x from 0 up."""
    return _series_on_half_line(series.ERFCX, series.ERFCX_MIDDLE, x) / (1 + 2 * x)


def smeared_exponential(z: Node, ratio: Node) -> Node:
    """Return exp(−ratio·z) from z = 0 on, convolved with the standard normal distribution."""
    w = (ratio - z) * ROOT_HALF
    tail = _erfcx(abs(w))
    factor = where(w < 0, 2 - tail * exp(-(w**2)), tail)
    exponent = where(w < 0, ratio * (0.5 * ratio - z), -0.5 * z**2)
    return factor * exp(exponent) * 0.5


def _exponnorm(x: Node, span: Span, mu: Node, sigma: Node, tau: Node) -> Node:
    return smeared_exponential((x - mu) / sigma, sigma / tau) * (1 / tau)


def _exponnorm_mass(a: End, b: End, span: Span, mu: Node, sigma: Node, tau: Node) -> Node:
    at_a = ZERO if a is None else _exponnorm(a, span, mu, sigma, tau)
    at_b = ZERO if b is None else _exponnorm(b, span, mu, sigma, tau)
    return normal_mass(standardised(a, mu, sigma), standardised(b, mu, sigma)) + tau * (at_a - at_b)


define(Shape("exponnorm", (position("mu"), width("sigma"), width("tau")), _exponnorm, _exponnorm_mass))


@constructor
def student_t(mu: Any, sigma: Any, nu: Any, *, of: Any = None) -> Expression:
    """Student's t with ``nu`` degrees of freedom, at ``mu`` with scale ``sigma``. At nu = ∞ it is the Gaussian."""
    return shape_node("student_t", (mu, sigma, nu), of)


def _student_t(x: Node, span: Span, mu: Node, sigma: Node, nu: Node) -> Node:
    """Return the density as a function of 1/nu, so that nu = ∞ is an ordinary point."""
    inverse = 1 / nu
    by_series = inverse * horner(_STIRLING, inverse * inverse)
    by_gammas = call(Op.GAMMALN, (nu + 1) / 2) - call(Op.GAMMALN, nu / 2) - 0.5 * log(nu / 2)
    log_height = where(inverse < _NEARLY_NORMAL, by_series, by_gammas)
    square = ((x - mu) / sigma) ** 2
    exponent = -0.5 * (1 + inverse) * (square * special.log1p_ratio(inverse * square))
    return exp(exponent) * (exp(log_height) / (sigma * ROOT_TWO_PI))


define(
    Shape(
        "student_t",
        (position("mu"), width("sigma"), Role("nu", limits=POSITIVE, guess=(1.5, 20), reciprocal=True)),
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
    score = _johnson_score(x, mu, sigma, gamma, delta)
    return exp(-0.5 * score**2) / sqrt(z * z + 1) * (delta / sigma / ROOT_TWO_PI)


def _johnson_mass(a: End, b: End, span: Span, *args: Node) -> Node:
    low, high = (if_finite(end, lambda x: _johnson_score(x, *args)) for end in (a, b))
    return normal_mass(low, high)


def _johnson_landmarks(mu: Node, sigma: Node, gamma: Node, delta: Node) -> list[Landmark]:
    median = mu - sigma * call(Op.SINH, gamma / delta)
    return [Landmark(frozen(median), sigma / maximum(delta, 1))]


define(
    Shape(
        "johnson_su",
        (position("mu"), width("sigma"), Role("gamma"), Role("delta", limits=POSITIVE, guess=(0.7, 3))),
        _johnson,
        _johnson_mass,
        landmarks=_johnson_landmarks,
    )
)


@constructor
def landau(mu: Any, sigma: Any, *, of: Any = None) -> Expression:
    """Landau's distribution of energy loss in (x − mu)/sigma, as in ROOT. Its peak is at mu − 0.22278 sigma."""
    return shape_node("landau", (mu, sigma), of)


class _LandauParts(NamedTuple):
    """The logarithms of Landau's density and distribution are put together from these."""

    omega: Node  # Wright's omega of z, in which the tails have no logarithms
    fall: Node  # the exponent of the low side
    rest: Node  # what remains, which is smooth enough for a series


def _landau_parts(z: Node, coefficients: tuple[float, ...]) -> _LandauParts:
    z = maximum(z, _LOWEST_LANDAU)
    omega = call(Op.WRIGHTOMEGA, z)
    return _LandauParts(omega, -exp(-1 - z), _series_on_half_line(coefficients, series.LANDAU_MIDDLE, omega))


def _landau(x: Node, span: Span, mu: Node, sigma: Node) -> Node:
    omega, fall, rest = _landau_parts((x - mu) / sigma, series.LANDAU_DENSITY)
    return exp(fall + rest - 0.5 * log(omega) - 1.5 * log(1 + omega)) / sigma


def _landau_log_distribution(z: Node) -> Node:
    omega, fall, rest = _landau_parts(z, series.LANDAU_DISTRIBUTION)
    return fall + rest / (1 + omega) - 0.5 * call(Op.LOG1P, 1 / omega)


def _landau_mass(a: End, b: End, span: Span, mu: Node, sigma: Node) -> Node:
    log_below_b = ZERO if b is None else _landau_log_distribution((b - mu) / sigma)
    if a is None:
        return exp(log_below_b)
    log_below_a = _landau_log_distribution((a - mu) / sigma)
    return exp(log_below_b) * -call(Op.EXPM1, log_below_a - log_below_b)


define(Shape("landau", (position("mu"), width("sigma")), _landau, _landau_mass))


@constructor
def pseudo_voigt(mu: Any, fwhm: Any, eta: Any, *, of: Any = None) -> Expression:
    """A Cauchy peak with the share ``eta`` of the area and a Gaussian with the rest, both with the full width
    ``fwhm``."""
    return shape_node("pseudo_voigt", (mu, fwhm, eta), of)


def _pseudo_voigt(x: Node, span: Span, mu: Node, fwhm: Node, eta: Node) -> Node:
    z = (x - mu) / fwhm
    gaussian = exp(-0.5 * (z * _FWHM_IN_SIGMAS) ** 2) * (_FWHM_IN_SIGMAS / ROOT_TWO_PI)
    return (eta * (2 / math.pi) / (1 + 4 * z * z) + (1 - eta) * gaussian) / fwhm


def _pseudo_voigt_mass(a: End, b: End, span: Span, mu: Node, fwhm: Node, eta: Node) -> Node:
    sigma = fwhm / _FWHM_IN_SIGMAS
    gaussian = normal_mass(standardised(a, mu, sigma), standardised(b, mu, sigma))
    return eta * cauchy_angle(a, b, mu, fwhm / 2) / math.pi + (1 - eta) * gaussian


define(
    Shape(
        "pseudo_voigt",
        (position("mu"), width("fwhm"), Role("eta", limits=(0, 1), guess=(0.1, 0.9))),
        _pseudo_voigt,
        _pseudo_voigt_mass,
        landmarks=lambda mu, fwhm, eta: [Landmark(frozen(mu), fwhm / 2)],
    )
)


@constructor
def doniach_sunjic(mu: Any, gamma: Any, alpha: Any, *, of: Any = None) -> Expression:
    """The photoemission line of a metal, with the half width ``gamma``; at ``alpha`` = 0 it is Cauchy's.

    Its tail lies below ``mu``, as in kinetic energy; or above, as in binding energy, if ``alpha`` is negative. It has
    no finite area, so it is normalised on the range.
    """
    return shape_node("doniach_sunjic", (mu, gamma, alpha), of)


class _DoniachParts(NamedTuple):
    """These are the polar coordinates of a point, as seen from the line's pole."""

    side: Node  # 1 if the tail lies below the peak, and -1 if above
    angle: Node  # it is 0 at the far end of the side without a tail
    log_distance: Node


def _doniach_parts(x: Node, mu: Node, gamma: Node, alpha: Node) -> _DoniachParts:
    side = where(alpha < 0, -1, 1)
    u = side * (x - mu) / gamma
    return _DoniachParts(side, call(Op.ARCTAN2, ONE, u), 0.5 * call(Op.LOG1P, u * u))


def _doniach(x: Node, span: Span, mu: Node, gamma: Node, alpha: Node) -> Node:
    side, angle, log_distance = _doniach_parts(x, mu, gamma, alpha)
    return call(Op.SIN, (1 - side * alpha) * angle) * exp((side * alpha - 1) * log_distance) / gamma


def _doniach_mass(a: End, b: End, span: Span, mu: Node, gamma: Node, alpha: Node) -> Node:
    def antiderivative(x: Node) -> Node:
        side, angle, log_distance = _doniach_parts(x, mu, gamma, alpha)
        t = side * alpha * angle
        sinc = where(abs(t) < _SMALL_ANGLE, 1 - t * t / 6, call(Op.SIN, t) / t)
        return -side * angle * sinc * exp(side * alpha * log_distance)

    low, high = finite_span(Span(a, b), "doniach_sunjic")
    return antiderivative(high) - antiderivative(low)


define(
    Shape(
        "doniach_sunjic",
        (position("mu"), width("gamma"), Role("alpha", limits=(0, 0.9), guess=(0.02, 0.3), sided=True)),
        _doniach,
        _doniach_mass,
        needs_range=True,
    )
)
