"""These are the distributions of scipy.stats as graphs, from keenfit's own shape wherever it has one.

Each takes the distance d from its location, its scale, and its shape parameters in SciPy's order. Edges are conditions
on d, so that a fitted scale does not seem to move them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from keenfit.engine.ir.graph import ONE, ZERO, Node, const, equal, held, terms_of, where
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import seamless
from keenfit.engine.math.functions import call, exp, log, log1p, log_beta, maximum, sqrt
from keenfit.engine.trace.vocabulary import VOCABULARY
from keenfit.models import shapes as _shapes  # noqa: F401  (importing them fills FACTORIES)
from keenfit.models.shape import FACTORIES, Span
from keenfit.models.shapes.integrals import ROOT_TWO_PI, normal_mass

Graph = Callable[..., Node]
Conditions = Callable[..., list[Node]]
_WHOLE_LINE = Span(None, None)


def _all_positive(*shapes: Node) -> list[Node]:
    return [shape > 0 for shape in shapes]


def _any_shapes(*shapes: Node) -> list[Node]:
    return []


class Distribution(NamedTuple):
    """These are the graphs of one distribution.

    ``shapes`` names its shape parameters. ``requires`` takes them, and returns the conditions without which SciPy gives
    NaN. A ``discrete`` distribution has no scale. One that ``cancels_in_tails`` has a ``cdf`` and ``sf`` that are good
    to 1e-16 of the whole only, which is too little for their logarithms.
    """

    shapes: str
    pdf: Graph
    cdf: Graph | None = None
    sf: Graph | None = None
    requires: Conditions = _all_positive
    discrete: bool = False
    cancels_in_tails: bool = False


def _of_shape(
    name: str, shapes: str, arguments: Callable[..., tuple[Node, ...]], requires: Conditions = _all_positive
) -> Distribution:
    """Return the distribution of one of keenfit's shapes.

    ``arguments`` gives the shape's arguments from the scale and SciPy's shape parameters.
    """
    shape = FACTORIES[name]()

    def scaled(value: Node, args: tuple[Node, ...]) -> Node:
        return value if shape.unit_area or not shape.mass else value / shape.mass(None, None, _WHOLE_LINE, *args)

    def pdf(d: Node, *given: Node) -> Node:
        args = arguments(*given)
        return scaled(shape.density(d, _WHOLE_LINE, *args), args)

    def tail(below: bool) -> Graph | None:
        def mass(d: Node, *given: Node) -> Node:
            assert shape.mass
            args = arguments(*given)
            ends = (None, d) if below else (d, None)
            return scaled(shape.mass(*ends, _WHOLE_LINE, *args), args)

        return seamless(mass) if shape.mass else None

    return Distribution(shapes, seamless(pdf), tail(True), tail(False), requires)


def _above_zero(shapes: str, pdf: Graph, cdf: Graph, sf: Graph, requires: Conditions = _all_positive) -> Distribution:
    """Return a distribution from functions of z = d/scale that hold above 0."""

    def from_zero(function: Graph, below: float) -> Graph:
        return lambda d, scale, *args: where(d > 0, function(d / scale, *args), below)

    def density(d: Node, scale: Node, *args: Node) -> Node:
        return from_zero(pdf, 0)(d, scale, *args) / scale

    return Distribution(shapes, density, from_zero(cdf, 0), from_zero(sf, 1), requires)


def _with_value_at_zero(distribution: Distribution, power: Graph, height: Graph) -> Distribution:
    """Return the distribution with SciPy's density at the very start of its support.

    Near 0 the density goes as z to a ``power``. So at 0 it is 0 or infinite, or has this ``height`` if the power is 0.
    """

    def density(d: Node, scale: Node, *args: Node) -> Node:
        known = [held(arg) for arg in args]
        at_zero = where(power(*known) > 0, 0, where(power(*known) < 0, math.inf, height(*known))) / scale
        return where(equal(held(d), 0), at_zero, distribution.pdf(d, scale, *args))

    return distribution._replace(pdf=density)


def _on_line(
    shapes: str, pdf: Graph, cdf: Graph | None, sf: Graph | None = None, requires: Conditions = _all_positive
) -> Distribution:
    """Return a distribution from functions of z = d/scale. Without ``sf`` it is symmetric."""

    def of_distance(function: Graph | None, side: int = 1) -> Any:
        return function and (lambda d, scale, *args: function(side * (d / scale), *args))

    tails = of_distance(cdf), of_distance(sf) if sf else of_distance(cdf, -1)
    return Distribution(shapes, lambda d, scale, *args: pdf(d / scale, *args) / scale, *tails, requires)


def _gamma_like(shapes: str, order: Graph, factor: Graph, exponent: int) -> Distribution:
    """Return the distribution of z if factor × z^exponent has a gamma distribution of this order."""
    gamma = FACTORIES["gamma_dist"]()

    def variable(z: Node, *args: Node) -> Node:
        return factor(*args) * z**exponent

    def pdf(z: Node, *args: Node) -> Node:
        slope = exponent * factor(*args) * z ** (exponent - 1)
        return gamma.density(variable(z, *args), _WHOLE_LINE, order(*args), ONE) * slope

    distribution = _above_zero(
        shapes,
        pdf,
        lambda z, *args: call(Op.GAMMAINC, order(*args), variable(z, *args)),
        lambda z, *args: call(Op.GAMMAINCC, order(*args), variable(z, *args)),
    )
    return _with_value_at_zero(
        distribution,
        power=lambda *args: exponent * order(*args) - 1,
        height=lambda *args: exponent * factor(*args) ** (1 / exponent) / math.gamma(1 / exponent),
    )


def _edge(standardised: Node, scale: Node) -> Node:
    """Return an edge as a distance from the location. Users get it as (low - mu)/sigma, and that division is undone."""
    return standardised.args[0] if standardised.op is Op.DIV and standardised.args[1] is scale else standardised * scale


def _unshifted(d: Node, edge: Node) -> tuple[Node, Node]:
    """Return a distance and an edge without a location that both share."""
    if d.op is Op.SUB and edge.op in (Op.SUB, Op.NEG) and d.args[1] is edge.args[-1]:
        return d.args[0], edge.args[0] if edge.op is Op.SUB else ZERO
    return d, edge


def truncated(
    whole: Distribution, mass: Graph, d: Node, low: Node, high: Node, *args: Node, is_closed: bool = True
) -> dict[str, Graph]:
    """Return the builders of a distribution's pdf, cdf and sf, cut off at two distances from its location.

    ``mass`` gives the whole distribution's probability between any two distances.
    """
    total = mass(low, high, *args)
    x, lower_end = _unshifted(d, low)
    is_above = x >= lower_end
    x, upper_end = _unshifted(d, high)
    is_below = x <= upper_end if is_closed else x < upper_end
    return {
        "pdf": lambda: where(is_above, where(is_below, whole.pdf(d, *args), 0), 0) / total,
        "cdf": lambda: where(is_above, where(is_below, mass(low, d, *args) / total, 1), 0),
        "sf": lambda: where(is_above, where(is_below, mass(d, high, *args) / total, 0), 1),
    }


def _finite(end: Node) -> Node | None:
    """Return the end, or None if it is infinite."""
    return None if any(part.op is Op.CONST and math.isinf(part.number) for _, part in terms_of(end)) else end


_normal_mass = seamless(normal_mass)


def normal_between(low: Node, high: Node, scale: Node) -> Node:
    """Return the probability between two distances from the mean of a normal distribution."""
    a, b = (None if end is None else end / scale for end in (_finite(low), _finite(high)))
    return normal_mass(a, b) if a is None or b is None else _normal_mass(a, b)


def exponential_between(low: Node, high: Node, scale: Node) -> Node:
    """Return the probability between two distances from the start of an exponential distribution."""
    begin = maximum(low, 0)
    share_below_high = ONE if _finite(high) is None else -call(Op.EXPM1, (begin - maximum(high, begin)) / scale)
    return exp(-begin / scale) * share_below_high


def _cut(
    shapes: str, name: str, mass: Graph, ends: Callable[..., tuple[Node, Node]], requires: Conditions = _all_positive
) -> Distribution:
    """Return the distribution of this name, cut off at ``ends`` that are given in units of its scale."""

    def method(which: str) -> Graph:
        def graph(d: Node, scale: Node, *args: Node) -> Node:
            low, high = (end if _finite(end) is None else _edge(end, scale) for end in ends(*args))
            return truncated(DISTRIBUTIONS[name], mass, d, low, high, scale)[which]()

        return graph

    return Distribution(shapes, method("pdf"), method("cdf"), method("sf"), requires)


def _within_unit(shapes: str, pdf: Graph, cdf: Graph, sf: Graph, requires: Conditions = _all_positive) -> Distribution:
    """Return a distribution from functions of z = d/scale that hold between 0 and 1."""

    def inside(function: Graph, below: float, above: float) -> Graph:
        return lambda d, scale, *args: where(d < 0, below, where(d > scale, above, function(d / scale, *args)))

    def density(d: Node, scale: Node, *args: Node) -> Node:
        return inside(pdf, 0, 0)(d, scale, *args) / scale

    return Distribution(shapes, density, inside(cdf, 0, 1), inside(sf, 1, 0), requires)


def _is_whole(number: Node) -> Node:
    return equal(call(Op.FLOOR, number), number)


def _counting(shapes: str, log_pmf: Graph, cdf: Graph, sf: Graph, requires: Conditions, first: int = 0) -> Distribution:
    """Return a distribution of the whole numbers from ``first`` on."""

    def at_most(function: Graph, below: float) -> Graph:
        return lambda k, scale, *args: where(k < first, below, function(call(Op.FLOOR, k), *args))

    def pmf(k: Node, scale: Node, *args: Node) -> Node:
        return where(where(k < first, 0, _is_whole(k)), exp(log_pmf(k, *args)), 0)

    return Distribution(shapes, pmf, at_most(cdf, 0), at_most(sf, 1), requires, discrete=True)


_ndtr = seamless(partial(normal_mass, None))


def _normal(z: Node) -> Node:
    return exp(-0.5 * z**2) / ROOT_TWO_PI


def _times_log(a: Node, b: Node) -> Node:
    return call(Op.ABSORB, a, log(b))


def _lgamma(a: Node) -> Node:
    return call(Op.GAMMALN, a)


def _argus_tail(z: Node, chi: Node) -> Node:
    return call(Op.GAMMAINC, 1.5, 0.5 * chi**2 * (1 - z) * (1 + z)) / call(Op.GAMMAINC, 1.5, 0.5 * chi**2)


def _argus(z: Node, chi: Node) -> Node:
    shape = FACTORIES["argus"]().density(z, _WHOLE_LINE, ONE, -0.5 * chi**2)
    return shape * (2 * chi**3 / ROOT_TWO_PI / call(Op.GAMMAINC, 1.5, 0.5 * chi**2))


def _extreme(z: Node, c: Node) -> Node:
    """Return the logarithm of −log of the distribution function of extreme values."""
    from keenfit.engine.math.special import log1p_ratio

    return -z * log1p_ratio(-c * z)


def _inverse_gaussian_distance(z: Node, mu: Node) -> Node:
    return (z / mu - 1) / sqrt(z)


def _inverse_gaussian_excess(z: Node, mu: Node) -> Node:
    """Return what the distribution function has beyond the normal one of that distance."""
    return exp(2 / mu + call(Op.LOG_NDTR, -(z / mu + 1) / sqrt(z)))


def _skew_cdf(z: Node, a: Node) -> Node:
    return _ndtr(z) - 2 * call(Op.OWENS_T, z, a)


def _power_tail(z: Node, beta: Node) -> Node:
    tail = 0.5 * call(Op.GAMMAINCC, 1 / beta, abs(z) ** beta)
    return where(z < 0, tail, 1 - tail)


def _triangle_density(z: Node, c: Node) -> Node:
    is_at_peak = equal(held(z), held(c))  # where the peak is at an end, one side has no width
    return 2 * where(is_at_peak, 1, where(z < c, z / c, (1 - z) / (1 - c)))


def _triangle_cdf(z: Node, c: Node) -> Node:
    falling = where(held(c) < 1, 1 - (1 - z) ** 2 / (1 - c), 1)
    return where(z < c, z * z / c, falling)


def _power_law_density(z: Node, a: Node) -> Node:
    is_open_end = where(held(a) < 1, equal(held(z), 0), 0)  # SciPy leaves out the point where it is infinite
    return where(is_open_end, 0, a * z ** (a - 1))


def _extreme_density(z: Node, c: Node) -> Node:
    at_end = equal(held(c * z), 1) * equal(held(c), 1)
    return where(c * z < 1, exp((1 - c) * _extreme(z, c) - exp(_extreme(z, c))), at_end)


_HALF_PI = math.pi / 2
_student = _of_shape("student_t", "df", lambda scale, df: (ZERO, scale, df))
_gamma = _gamma_like("a", order=lambda a: a, factor=lambda a: ONE, exponent=1)
_fisher = _above_zero(
    "dfn dfd",
    lambda z, n, m: exp(n / 2 * log(n * z / m) - (n + m) / 2 * log1p(n * z / m) - log_beta(n / 2, m / 2)) / z,
    lambda z, n, m: call(Op.BETAINC, n / 2, m / 2, n * z / (n * z + m)),
    lambda z, n, m: call(Op.BETAINC, m / 2, n / 2, m / (n * z + m)),
)
DISTRIBUTIONS = {
    "norm": _of_shape("normal", "", lambda scale: (ZERO, scale)),
    "expon": _of_shape("decay", "", lambda scale: (scale,)),
    "cauchy": _of_shape("cauchy", "", lambda scale: (ZERO, scale)),
    "lognorm": _of_shape("lognormal", "s", lambda scale, s: (scale, s))._replace(
        cdf=lambda d, scale, s: where(d > 0, _ndtr(log(d / scale) / s), 0)
    ),
    "weibull_min": _with_value_at_zero(
        _of_shape("weibull", "c", lambda scale, c: (c, scale)), power=lambda c: c - 1, height=lambda c: ONE
    ),
    "exponnorm": _of_shape("exponnorm", "K", lambda scale, k: (ZERO, scale, k * scale)),
    "johnsonsu": _of_shape("johnson_su", "a b", lambda scale, a, b: (ZERO, scale, a, b), lambda a, b: [b > 0]),
    "crystalball": _of_shape(
        "crystal_ball", "beta m", lambda scale, beta, m: (ZERO, scale, beta, m), lambda beta, m: [beta > 0, m > 1]
    ),
    "rel_breitwigner": _of_shape("relativistic_breit_wigner", "rho", lambda scale, rho: (rho * scale, scale)),
    "landau": _of_shape("landau", "", lambda scale: (-scale * (math.log(_HALF_PI) / _HALF_PI), scale / _HALF_PI)),
    "t": _student._replace(
        cdf=lambda d, scale, df: VOCABULARY["stdtr"](df, d / scale),
        sf=lambda d, scale, df: VOCABULARY["stdtr"](df, -d / scale),
    ),
    "gamma": _gamma,
    "erlang": _gamma,
    "chi2": _gamma_like("df", order=lambda df: df / 2, factor=lambda df: const(0.5), exponent=1),
    "chi": _gamma_like("df", order=lambda df: df / 2, factor=lambda df: const(0.5), exponent=2),
    "maxwell": _gamma_like("", order=lambda: const(1.5), factor=lambda: const(0.5), exponent=2),
    "nakagami": _gamma_like("nu", order=lambda nu: nu, factor=lambda nu: nu, exponent=2),
    "truncnorm": _cut("a b", "norm", normal_between, lambda a, b: (a, b), lambda a, b: [a < b]),
    "truncexpon": _cut("b", "expon", exponential_between, lambda b: (ZERO, b)),
    "halfnorm": _cut("", "norm", normal_between, lambda: (ZERO, const(math.inf))),
    "rayleigh": _above_zero(
        "", lambda z: z * exp(-0.5 * z**2), lambda z: -call(Op.EXPM1, -0.5 * z**2), lambda z: exp(-0.5 * z**2)
    ),
    "invgamma": _above_zero(
        "a",
        lambda z, a: exp(-(a + 1) * log(z) - 1 / z - _lgamma(a)),
        lambda z, a: call(Op.GAMMAINCC, a, 1 / z),
        lambda z, a: call(Op.GAMMAINC, a, 1 / z),
    ),
    "invgauss": _above_zero(
        "mu",
        lambda z, mu: _normal(_inverse_gaussian_distance(z, mu)) / z**1.5,
        lambda z, mu: _ndtr(_inverse_gaussian_distance(z, mu)) + _inverse_gaussian_excess(z, mu),
        lambda z, mu: _ndtr(-_inverse_gaussian_distance(z, mu)) - _inverse_gaussian_excess(z, mu),
    ),
    "rice": _above_zero(
        "b",
        lambda z, b: z * exp(-0.5 * (z - b) ** 2) * call(Op.IVE, 0, z * b),
        lambda z, b: call(Op.CHNDTR, z * z, 2, b * b),
        lambda z, b: 1 - call(Op.CHNDTR, z * z, 2, b * b),
        lambda b: [b >= 0],
    ),
    "f": _with_value_at_zero(_fisher, power=lambda n, m: n / 2 - 1, height=lambda n, m: ONE),
    "pareto": Distribution(
        "b",
        lambda d, scale, b: where(d < scale, 0, exp(-(b + 1) * log(d / scale))) * b / scale,
        lambda d, scale, b: where(d < scale, 0, -call(Op.EXPM1, -b * log(d / scale))),
        lambda d, scale, b: where(d < scale, 1, exp(-b * log(d / scale))),
    ),
    "uniform": _within_unit("", lambda z: ONE, lambda z: z, lambda z: 1 - z),
    "powerlaw": _within_unit("a", _power_law_density, lambda z, a: z**a, lambda z, a: -call(Op.EXPM1, a * log(z))),
    "beta": _within_unit(
        "a b",
        lambda z, a, b: exp(_times_log(a - 1, z) + _times_log(b - 1, 1 - z) - log_beta(a, b)),
        lambda z, a, b: call(Op.BETAINC, a, b, z),
        lambda z, a, b: call(Op.BETAINC, b, a, 1 - z),
    ),
    "argus": _within_unit("chi", _argus, lambda z, chi: 1 - _argus_tail(z, chi), _argus_tail),
    "triang": _within_unit(
        "c", _triangle_density, _triangle_cdf, lambda z, c: _triangle_cdf(1 - z, 1 - c), lambda c: [c >= 0, c <= 1]
    ),
    "laplace": _on_line("", lambda z: 0.5 * exp(-abs(z)), lambda z: where(z < 0, 0.5 * exp(z), 1 - 0.5 * exp(-z))),
    "logistic": _on_line(
        "", lambda z: exp(-abs(z)) / (1 + exp(-abs(z))) ** 2, lambda z: exp(VOCABULARY["log_expit"](z))
    ),
    "hypsecant": _on_line("", lambda z: 1 / (math.pi * call(Op.COSH, z)), lambda z: call(Op.ARCTAN, exp(z)) / _HALF_PI),
    "gennorm": _on_line("beta", lambda z, beta: exp(-(abs(z) ** beta) - _lgamma(1 / beta)) * (beta / 2), _power_tail),
    "gumbel_r": _on_line("", lambda z: exp(-z - exp(-z)), lambda z: exp(-exp(-z)), lambda z: -call(Op.EXPM1, -exp(-z))),
    "gumbel_l": _on_line("", lambda z: exp(z - exp(z)), lambda z: -call(Op.EXPM1, -exp(z)), lambda z: exp(-exp(z))),
    "genextreme": _on_line(
        "c",
        _extreme_density,
        lambda z, c: where(c * z < 1, exp(-exp(_extreme(z, c))), c > 0),
        lambda z, c: where(c * z < 1, -call(Op.EXPM1, -exp(_extreme(z, c))), c < 0),
        _any_shapes,
    ),
    "moyal": _on_line(
        "",
        lambda z: exp(-0.5 * (z + exp(-z))) / ROOT_TWO_PI,
        lambda z: call(Op.ERFC, exp(-0.5 * z) * math.sqrt(0.5)),
        lambda z: call(Op.ERF, exp(-0.5 * z) * math.sqrt(0.5)),
    ),
    "skewnorm": _on_line(
        "a", lambda z, a: 2 * _normal(z) * _ndtr(a * z), _skew_cdf, lambda z, a: _skew_cdf(-z, -a), _any_shapes
    )._replace(cancels_in_tails=True),
    "vonmises": _on_line(
        "kappa",
        lambda z, kappa: exp(kappa * (call(Op.COS, z) - 1)) / (2 * math.pi * call(Op.IVE, 0, kappa)),
        None,
        requires=lambda kappa: [kappa >= 0],
    ),
    "poisson": _counting(
        "mu",
        lambda k, mu: _times_log(k, mu) - mu - _lgamma(k + 1),
        lambda k, mu: call(Op.GAMMAINCC, k + 1, mu),
        lambda k, mu: call(Op.GAMMAINC, k + 1, mu),
        lambda mu: [mu >= 0],
    ),
    "binom": _counting(
        "n p",
        lambda k, n, p: where(
            k > n, -math.inf, _times_log(k, p) + _times_log(n - k, 1 - p) - log_beta(k + 1, n - k + 1) - log(n + 1)
        ),
        lambda k, n, p: where(k < n, call(Op.BETAINC, n - k, k + 1, 1 - p), 1),
        lambda k, n, p: where(k < n, call(Op.BETAINC, k + 1, n - k, p), 0),
        lambda n, p: [n >= 0, _is_whole(n), p >= 0, p <= 1],
    ),
    "nbinom": _counting(
        "n p",
        lambda k, n, p: n * log(p) + _times_log(k, 1 - p) - log_beta(k + 1, n) - log(n + k),
        lambda k, n, p: call(Op.BETAINC, n, k + 1, p),
        lambda k, n, p: call(Op.BETAINC, k + 1, n, 1 - p),
        lambda n, p: [n > 0, p > 0, p <= 1],
    ),
    "geom": _counting(
        "p",
        lambda k, p: _times_log(k - 1, 1 - p) + log(p),
        lambda k, p: -call(Op.EXPM1, k * log1p(-p)),
        lambda k, p: exp(k * log1p(-p)),
        lambda p: [p > 0, p <= 1],
        first=1,
    ),
}
