"""Shapes of a variable that is above 0: times, energies, masses."""

from __future__ import annotations

import math
from typing import Any

from keenfit.engine.ir.graph import ONE, ZERO, Node, frozen, sum_of, table, total, where
from keenfit.engine.ir.operation import Op
from keenfit.engine.math.functions import call, exp, log, maximum, minimum, sqrt
from keenfit.engine.trace.tracing import Expression
from keenfit.models.shape import Feature, Role, Shape, Span, constructor, define, shape_node, width
from keenfit.models.shapes.integrals import ROOT_TWO_PI, cauchy_angle, exponential_mass, gauss_legendre, normal_mass

_POSITIVE = (0, math.inf)
_NEGLIGIBLE = 40.0  # a fall of the logarithm after which nothing is left to integrate


def _from_zero(a: Node | None, b: Node | None) -> tuple[Node, Node | None]:
    return ZERO if a is None else maximum(a, 0), None if b is None else maximum(b, 0)


def _edge_and_peak(peak: Node, size: Node) -> list[Feature]:
    return [Feature(ZERO, 1e-5 * size), Feature(frozen(peak), size)]


@constructor
def lognormal(median: Any, sigma: Any, *, of: Any = None) -> Expression:
    """log(x) is Gaussian, with mean log(``median``) and standard deviation ``sigma``."""
    return shape_node("lognormal", (median, sigma), of)


def _lognormal(x: Node, span: Span, median: Node, sigma: Node) -> Node:
    return where(x > 0, exp(-0.5 * (log(x / median) / sigma) ** 2) / x, 0) / (sigma * ROOT_TWO_PI)


def _lognormal_mass(a: Node | None, b: Node | None, span: Span, median: Node, sigma: Node) -> Node:
    return normal_mass(*(None if end is None else where(end > 0, log(end / median) / sigma, -1e30) for end in (a, b)))


define(
    Shape(
        "lognormal",
        (Role("median", "scale", _POSITIVE), Role("sigma", limits=_POSITIVE, guess=(0.05, 2))),
        _lognormal,
        _lognormal_mass,
        features=lambda median, sigma: _edge_and_peak(median, median * minimum(sigma, 1)),
    )
)


@constructor
def gamma_dist(k: Any, theta: Any, *, of: Any = None) -> Expression:
    """The gamma distribution, x^(k−1) exp(−x/θ), with mean kθ."""
    return shape_node("gamma_dist", (k, theta), of)


def _gamma(x: Node, span: Span, k: Node, theta: Node) -> Node:
    return where(x > 0, exp((k - 1) * log(x / theta) - x / theta - call(Op.GAMMALN, k)), 0) / theta


def _gamma_mass(a: Node | None, b: Node | None, span: Span, k: Node, theta: Node) -> Node:
    """The incomplete gamma function has no closed derivative by k: a series up to 1, and quadrature in √x beyond."""
    a, b = _from_zero(a, b)
    low, high, height = a / theta, None if b is None else b / theta, call(Op.GAMMALN, k)

    def up_to(x: Node) -> Node:
        powers = table(range(19), "gamma series") + k
        weights = table([(-1) ** j / math.factorial(j) for j in range(19)], "gamma series")
        return where(x > 0, total(weights / powers * exp(powers * log(x) - height), "gamma series"), 0)

    head = up_to(ONE if high is None else minimum(high, 1)) - up_to(low)
    begin = sqrt(where(low < 1, 1, low))
    end = None if high is None else sqrt(where(high < 1, 1, high))
    peak = maximum(frozen(sqrt(k)), begin)
    peak = peak if end is None else minimum(peak, end)
    # The logarithm of the integrand falls at least as fast as slope·d + d², at a distance d from its highest point.
    slope = abs((2 * k - 1) / peak - 2 * peak)
    reach = frozen(2 * _NEGLIGIBLE / (slope + sqrt(slope**2 + 4 * _NEGLIGIBLE)))
    top = (2 * k - 1) * log(peak) - peak**2
    sides = (maximum(begin, peak - reach), peak), (peak, peak + reach if end is None else minimum(end, peak + reach))
    rest = sum_of(gauss_legendre(lambda s: exp((2 * k - 1) * log(s) - s * s - top), *side, 24) for side in sides)
    rest = where(ONE if high is None else high >= 1, 2 * rest * exp(top - height), 0)
    return where(low < 1, head + rest, rest)


define(
    Shape(
        "gamma_dist",
        (Role("k", limits=_POSITIVE, guess=(0.7, 10)), Role("theta", "scale", _POSITIVE)),
        _gamma,
        _gamma_mass,
        features=lambda k, theta: _edge_and_peak(k * theta, sqrt(k) * theta),
    )
)


@constructor
def weibull(k: Any, scale: Any, *, of: Any = None) -> Expression:
    """Weibull's distribution, of which exp(−(x/scale)^k) lies above x."""
    return shape_node("weibull", (k, scale), of)


def _weibull(x: Node, span: Span, k: Node, scale: Node) -> Node:
    logarithm = log(x / scale)
    return where(x > 0, exp((k - 1) * logarithm - exp(k * logarithm)), 0) * (k / scale)


def _weibull_mass(a: Node | None, b: Node | None, span: Span, k: Node, scale: Node) -> Node:
    def hazard(x: Node) -> Node:
        return where(x > 0, exp(minimum(k * log(x / scale), 200)), 0)

    low = ZERO if a is None else hazard(a)
    return exp(-low) * (ONE if b is None else -call(Op.EXPM1, low - hazard(b)))


define(
    Shape(
        "weibull",
        (Role("k", limits=_POSITIVE, guess=(0.7, 5)), Role("scale", "scale", _POSITIVE)),
        _weibull,
        _weibull_mass,
        features=lambda k, scale: _edge_and_peak(scale, scale / maximum(k, 1)),
    )
)


@constructor
def power_law(index: Any, *, of: Any = None) -> Expression:
    """x^(−index) across the range. A range from 0 needs index < 1, and one to infinity index > 1."""
    return shape_node("power_law", (index,), of)


def _power_law_mass(a: Node | None, b: Node | None, span: Span, index: Node) -> Node:
    a, b = _from_zero(a, b)
    if b is None:
        return where(index > 1, exponential_mass(log(a), None, index - 1), math.inf)
    from_zero = where(index < 1, exponential_mass(None, log(b), index - 1), math.inf)
    return where(a > 0, exponential_mass(log(a), log(b), index - 1), where(b > 0, from_zero, 0))


define(
    Shape(
        "power_law",
        (Role("index", guess=(-1, 5)),),
        lambda x, span, index: where(x > 0, exp(-index * log(x)), 0),
        _power_law_mass,
        needs_range=True,
        limits=lambda span: [(1 if span.high is None else -math.inf, math.inf)],
    )
)


@constructor
def argus(endpoint: Any, c: Any, *, of: Any = None) -> Expression:
    """The ARGUS background, x √u exp(c u) with u = 1 − (x/endpoint)², from 0 to the endpoint. Usually c < 0."""
    return shape_node("argus", (endpoint, c), of)


def _room(x: Node, endpoint: Node) -> Node:
    return (endpoint - x) * (endpoint + x) / endpoint**2


def _argus(x: Node, span: Span, endpoint: Node, c: Node) -> Node:
    u = _room(x, endpoint)
    return where((x > 0) * (x < endpoint), x * sqrt(u) * exp(c * u), 0)


def _argus_mass(a: Node | None, b: Node | None, span: Span, endpoint: Node, c: Node) -> Node:
    a, b = _from_zero(a, b)
    low, high = ZERO if b is None else maximum(_room(b, endpoint), 0), maximum(_room(a, endpoint), 0)
    # In √u the integrand is smooth for either sign of c, where the closed forms cancel as c goes to 0.
    window = frozen(_NEGLIGIBLE / abs(c))
    low, high = where(c > 0, maximum(low, high - window), low), where(c < 0, minimum(high, low + window), high)
    top = c * where(c > 0, high, low)
    begin, end = (where(u > 0, sqrt(u), 0) for u in (low, high))
    return endpoint**2 * gauss_legendre(lambda s: s * s * exp(c * (s * s) - top), begin, end, 32) * exp(top)


define(
    Shape(
        "argus",
        (Role("endpoint", "endpoint", _POSITIVE), Role("c", guess=(-20, 2))),
        _argus,
        _argus_mass,
        unit_area=False,
        features=lambda endpoint, c: [Feature(ZERO, endpoint), Feature(endpoint, 1e-7 * endpoint)],
    )
)


@constructor
def relativistic_breit_wigner(mass: Any, width: Any, *, of: Any = None) -> Expression:
    """A resonance, 1/((x² − mass²)² + mass²·width²) for x from 0 up. ``width`` is the full width Γ."""
    return shape_node("relativistic_breit_wigner", (mass, width), of)


def _resonance(x: Node, span: Span, mass: Node, full: Node) -> Node:
    return where(x < 0, 0, 1 / (((x - mass) * (x + mass) / (mass * full)) ** 2 + 1))


def _resonance_mass(a: Node | None, b: Node | None, span: Span, mass: Node, full: Node) -> Node:
    # In units of the mass the poles lie at ±centre ± i·half, and `modulus` is the square of their distance from 0.
    a, b = _from_zero(a, b)
    low, high, ratio = a / mass, None if b is None else b / mass, full / mass
    modulus = sqrt(1 + ratio**2)
    centre = sqrt((modulus + 1) / 2)
    half = ratio / (2 * centre)

    def logarithm(x: Node | None) -> Node:
        return ZERO if x is None else call(Op.LOG1P, 4 * centre * x / ((x - centre) ** 2 + half**2))

    def beyond(x: Node | None) -> Node:
        """Far above the peak the closed form's terms cancel, so the integral to infinity has its own series."""
        if x is None:
            return ZERO
        terms = [ONE, 2 / x**2]
        while len(terms) < 9:
            terms.append((2 * terms[-1] - (modulus / x) ** 2 * terms[-2]) / x**2)
        return sum_of(term / (2 * j + 3) for j, term in enumerate(terms)) / x**3

    angles = cauchy_angle(low, high, centre, half) + cauchy_angle(low, high, -centre, half)
    closed = ((logarithm(high) - logarithm(low)) / (2 * centre) + angles / half) / (4 * modulus)
    return mass * ratio**2 * where(low**2 > 100 * modulus, beyond(low) - beyond(high), closed)


define(
    Shape(
        "relativistic_breit_wigner",
        (Role("mass", "position", _POSITIVE), width("width")),
        _resonance,
        _resonance_mass,
        unit_area=False,
        features=lambda mass, full: [Feature(ZERO, mass), Feature(frozen(mass), full / 2)],
    )
)
