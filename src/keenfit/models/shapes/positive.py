"""These are shapes of a variable that is above 0, such as a time, an energy or a mass."""

from __future__ import annotations

import math
from typing import Any

from keenfit.engine.ir.graph import ONE, ZERO, Node, frozen, sum_of, table, total, where
from keenfit.engine.ir.operation import Op
from keenfit.engine.math.functions import call, exp, log, maximum, minimum, sqrt
from keenfit.engine.trace.tracing import Expression
from keenfit.models.shape import POSITIVE, End, Landmark, Role, Shape, Span, constructor, define, shape_node, width
from keenfit.models.shapes.basic import edge_at_zero, from_zero
from keenfit.models.shapes.integrals import (
    ROOT_TWO_PI,
    cauchy_angle,
    exponential_mass,
    gauss_legendre,
    if_finite,
    normal_mass,
)

_NEGLIGIBLE_FALL = 40.0  # once the logarithm of an integrand has fallen by this, nothing is left to integrate
_SHARP_ORIGIN = 1e-5  # of the peak's width: a density may have a root or a pole at 0, so nodes must crowd there
_SHARP_ENDPOINT = 1e-7  # of ARGUS's endpoint, for the same reason
_FAR_BELOW = -1e30  # this score takes the place of the logarithm of 0, with finite derivatives
_GAMMA_TERMS = 19  # the series of the incomplete gamma function is then exact to the last bit, up to 1
_GAMMA_NODES = 24  # on each side of the integrand's peak, which is enough for double precision
_ARGUS_NODES = 32  # enough for double precision across a negligible fall
_HIGHEST_LOG_HAZARD = 200  # nothing survives it, and its derivatives are still finite
_FAR_ABOVE_RESONANCE = 100  # in the squared distance of the poles; beyond it the closed form's terms cancel
_RESONANCE_TERMS = 9  # of the series that serves there, which falls a hundredfold with each


def _origin_and_peak(peak: Node, size: Node) -> list[Landmark]:
    return [Landmark(ZERO, _SHARP_ORIGIN * size), Landmark(frozen(peak), size)]


@constructor
def lognormal(median: Any, sigma: Any, *, of: Any = None) -> Expression:
    """log(x) is Gaussian, with mean log(``median``) and standard deviation ``sigma``."""
    return shape_node("lognormal", (median, sigma), of)


def _lognormal(x: Node, span: Span, median: Node, sigma: Node) -> Node:
    return where(x > 0, exp(-0.5 * (log(x / median) / sigma) ** 2) / x, 0) / (sigma * ROOT_TWO_PI)


def _lognormal_mass(a: End, b: End, span: Span, median: Node, sigma: Node) -> Node:
    def score(x: Node) -> Node:
        return where(x > 0, log(x / median) / sigma, _FAR_BELOW)

    return normal_mass(if_finite(a, score), if_finite(b, score))


define(
    Shape(
        "lognormal",
        (Role("median", "scale", POSITIVE), Role("sigma", limits=POSITIVE, guess=(0.05, 2))),
        _lognormal,
        _lognormal_mass,
        landmarks=lambda median, sigma: _origin_and_peak(median, median * minimum(sigma, 1)),
    )
)


@constructor
def gamma_dist(k: Any, theta: Any, *, of: Any = None) -> Expression:
    """The gamma distribution, x^(k−1) exp(−x/θ), with mean kθ."""
    return shape_node("gamma_dist", (k, theta), of)


def _gamma(x: Node, span: Span, k: Node, theta: Node) -> Node:
    return where(x > 0, exp((k - 1) * log(x / theta) - x / theta - call(Op.GAMMALN, k)), 0) / theta


def _gamma_mass(a: End, b: End, span: Span, k: Node, theta: Node) -> Node:
    """Return the mass from a to b, by a series up to x = theta and by quadrature beyond.

    The incomplete gamma function would not do, since it has no closed derivative by k.
    """
    a, b = from_zero(a, b)
    low = a / theta
    high = None if b is None else b / theta
    series_end = ONE if high is None else minimum(high, 1)
    up_to_one = _gamma_series(series_end, k) - _gamma_series(low, k)
    beyond_one = _gamma_mass_beyond_one(low, high, k)
    return where(low < 1, up_to_one + beyond_one, beyond_one)


def _gamma_series(x: Node, k: Node) -> Node:
    """Return the mass of the standard gamma distribution below x, which is at most 1."""
    axis = "gamma series"
    powers = table(range(_GAMMA_TERMS), axis) + k
    weights = table([(-1) ** j / math.factorial(j) for j in range(_GAMMA_TERMS)], axis)
    terms = weights / powers * exp(powers * log(x) - call(Op.GAMMALN, k))
    return where(x > 0, total(terms, axis), 0)


def _gamma_mass_beyond_one(low: Node, high: End, k: Node) -> Node:
    """Return the part of the standard gamma distribution's mass that lies above 1, by quadrature in s = √x."""
    begin = sqrt(where(low < 1, 1, low))
    end = if_finite(high, lambda x: sqrt(where(x < 1, 1, x)))

    def not_beyond_end(s: Node) -> Node:
        return s if end is None else minimum(s, end)

    peak = not_beyond_end(maximum(frozen(sqrt(k)), begin))
    log_at_peak = (2 * k - 1) * log(peak) - peak**2
    # At a distance d from its highest point, the logarithm of the integrand has fallen by at least slope·d + d².
    slope = abs((2 * k - 1) / peak - 2 * peak)
    reach = frozen(2 * _NEGLIGIBLE_FALL / (slope + sqrt(slope**2 + 4 * _NEGLIGIBLE_FALL)))

    def integrand(s: Node) -> Node:
        return exp((2 * k - 1) * log(s) - s * s - log_at_peak)

    first = maximum(begin, peak - reach)
    last = peak + reach if end is None else minimum(end, peak + reach)
    below = gauss_legendre(integrand, first, peak, _GAMMA_NODES)
    above = gauss_legendre(integrand, peak, last, _GAMMA_NODES)
    mass = 2 * (below + above) * exp(log_at_peak - call(Op.GAMMALN, k))
    return mass if high is None else where(high >= 1, mass, 0)


define(
    Shape(
        "gamma_dist",
        (Role("k", limits=POSITIVE, guess=(0.7, 10)), Role("theta", "scale", POSITIVE)),
        _gamma,
        _gamma_mass,
        edges=edge_at_zero,
        landmarks=lambda k, theta: _origin_and_peak(k * theta, sqrt(k) * theta),
    )
)


@constructor
def weibull(k: Any, scale: Any, *, of: Any = None) -> Expression:
    """Weibull's distribution, of which exp(−(x/scale)^k) lies above x."""
    return shape_node("weibull", (k, scale), of)


def _weibull(x: Node, span: Span, k: Node, scale: Node) -> Node:
    logarithm = log(x / scale)
    return where(x > 0, exp((k - 1) * logarithm - exp(k * logarithm)), 0) * (k / scale)


def _weibull_mass(a: End, b: End, span: Span, k: Node, scale: Node) -> Node:
    def hazard(x: Node) -> Node:
        return where(x > 0, exp(minimum(k * log(x / scale), _HIGHEST_LOG_HAZARD)), 0)

    at_a = ZERO if a is None else hazard(a)
    share_before_b = ONE if b is None else -call(Op.EXPM1, at_a - hazard(b))
    return exp(-at_a) * share_before_b


define(
    Shape(
        "weibull",
        (Role("k", limits=POSITIVE, guess=(0.7, 5)), Role("scale", "scale", POSITIVE)),
        _weibull,
        _weibull_mass,
        edges=edge_at_zero,
        landmarks=lambda k, scale: _origin_and_peak(scale, scale / maximum(k, 1)),
    )
)


@constructor
def power_law(index: Any, *, of: Any = None) -> Expression:
    """x^(−index) across the range. A range from 0 needs index < 1, and one to infinity index > 1."""
    return shape_node("power_law", (index,), of)


def _power_law(x: Node, span: Span, index: Node) -> Node:
    return where(x > 0, exp(-index * log(x)), 0)


def _power_law_mass(a: End, b: End, span: Span, index: Node) -> Node:
    """Return the mass from a to b. In log(x) the integrand is an exponential."""
    a, b = from_zero(a, b)
    rate = index - 1
    if b is None:
        return where(index > 1, exponential_mass(log(a), None, rate), math.inf)
    from_origin = where(index < 1, exponential_mass(None, log(b), rate), math.inf)
    return where(a > 0, exponential_mass(log(a), log(b), rate), where(b > 0, from_origin, 0))


define(
    Shape(
        "power_law",
        (Role("index", guess=(-1, 5)),),
        _power_law,
        _power_law_mass,
        edges=edge_at_zero,
        needs_range=True,
        limits=lambda span: [(1 if span.high is None else -math.inf, math.inf)],
    )
)


@constructor
def argus(endpoint: Any, c: Any, *, of: Any = None) -> Expression:
    """The ARGUS background, x √u exp(c u) with u = 1 − (x/endpoint)², from 0 to the endpoint. Usually c < 0."""
    return shape_node("argus", (endpoint, c), of)


def _argus_u(x: Node, endpoint: Node) -> Node:
    """Return 1 − (x/endpoint)², without its cancellation near the endpoint."""
    return (endpoint - x) * (endpoint + x) / endpoint**2


def _argus(x: Node, span: Span, endpoint: Node, c: Node) -> Node:
    u = _argus_u(x, endpoint)
    return where((x > 0) * (x < endpoint), x * sqrt(u) * exp(c * u), 0)


def _argus_mass(a: End, b: End, span: Span, endpoint: Node, c: Node) -> Node:
    """Return the mass from a to b, by quadrature in s = √u.

    The integrand is smooth in s for either sign of c, whereas the closed forms cancel as c goes to 0.
    """
    a, b = from_zero(a, b)
    least_u = ZERO if b is None else maximum(_argus_u(b, endpoint), 0)
    most_u = maximum(_argus_u(a, endpoint), 0)
    # The nodes cover only the window of u in which the exponential is not negligible.
    window = frozen(_NEGLIGIBLE_FALL / abs(c))
    low = where(c > 0, maximum(least_u, most_u - window), least_u)
    high = where(c < 0, minimum(most_u, least_u + window), most_u)
    highest_exponent = c * where(c > 0, high, low)

    def integrand(s: Node) -> Node:
        return s * s * exp(c * (s * s) - highest_exponent)

    begin, end = (where(u > 0, sqrt(u), 0) for u in (low, high))
    return endpoint**2 * gauss_legendre(integrand, begin, end, _ARGUS_NODES) * exp(highest_exponent)


define(
    Shape(
        "argus",
        (Role("endpoint", "endpoint", POSITIVE), Role("c", guess=(-20, 2))),
        _argus,
        _argus_mass,
        edges=lambda endpoint, c: [ZERO, endpoint],
        unit_area=False,
        landmarks=lambda endpoint, c: [Landmark(ZERO, endpoint), Landmark(endpoint, _SHARP_ENDPOINT * endpoint)],
    )
)


@constructor
def relativistic_breit_wigner(mass: Any, width: Any, *, of: Any = None) -> Expression:
    """A resonance, 1/((x² − mass²)² + mass²·width²) for x from 0 up. ``width`` is the full width Γ."""
    return shape_node("relativistic_breit_wigner", (mass, width), of)


def _resonance(x: Node, span: Span, mass: Node, full_width: Node) -> Node:
    return where(x < 0, 0, 1 / (((x - mass) * (x + mass) / (mass * full_width)) ** 2 + 1))


def _resonance_mass(a: End, b: End, span: Span, mass: Node, full_width: Node) -> Node:
    """Return the integral from a to b, by partial fractions. It is worked out in units of the resonance's mass."""
    a, b = from_zero(a, b)
    low = a / mass
    high = None if b is None else b / mass
    ratio = full_width / mass
    # The poles lie at ±centre ± i·half_width, and `modulus` is the square of their distance from 0.
    modulus = sqrt(1 + ratio**2)
    centre = sqrt((modulus + 1) / 2)
    half_width = ratio / (2 * centre)

    def logarithm(x: End) -> Node:
        return ZERO if x is None else call(Op.LOG1P, 4 * centre * x / ((x - centre) ** 2 + half_width**2))

    angles = cauchy_angle(low, high, centre, half_width) + cauchy_angle(low, high, -centre, half_width)
    closed = ((logarithm(high) - logarithm(low)) / (2 * centre) + angles / half_width) / (4 * modulus)
    by_series = _resonance_tail(low, modulus) - _resonance_tail(high, modulus)
    return mass * ratio**2 * where(low**2 > _FAR_ABOVE_RESONANCE * modulus, by_series, closed)


def _resonance_tail(x: End, modulus: Node) -> Node:
    """Return the integral of 1/(t⁴ − 2t² + modulus²) from x to infinity, by a series in 1/x."""
    if x is None:
        return ZERO
    terms = [ONE, 2 / x**2]
    while len(terms) < _RESONANCE_TERMS:
        terms.append((2 * terms[-1] - (modulus / x) ** 2 * terms[-2]) / x**2)
    return sum_of(term / (2 * j + 3) for j, term in enumerate(terms)) / x**3


define(
    Shape(
        "relativistic_breit_wigner",
        (Role("mass", "position", POSITIVE), width("width")),
        _resonance,
        _resonance_mass,
        edges=edge_at_zero,
        unit_area=False,
        landmarks=lambda mass, full_width: [Landmark(ZERO, mass), Landmark(frozen(mass), full_width / 2)],
    )
)
