"""The distributions of scipy.stats as graphs, from keenfit's own shape wherever it has one.

Each takes the distance d from its location, its scale, and its shape parameters in SciPy's order. Edges are conditions
on d, so that a fitted scale does not seem to move them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from keenfit.engine.ir.graph import ONE, ZERO, Node, const, equal, terms_of, where
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import seamless
from keenfit.engine.math.functions import call, exp, log, log1p, log_beta, maximum, sqrt
from keenfit.engine.trace.vocabulary import VOCABULARY
from keenfit.models import shapes as _shapes  # noqa: F401  (importing them fills FACTORIES)
from keenfit.models.shape import FACTORIES, Span
from keenfit.models.shapes.integrals import ROOT_TWO_PI, normal_mass

Graph = Callable[..., Node]
_WHOLE_LINE = Span(None, None)


class Distribution(NamedTuple):
    """``positive`` has those of its ``shapes`` that must be above 0. A ``discrete`` one has no scale."""

    shapes: str
    pdf: Graph
    cdf: Graph | None = None
    sf: Graph | None = None
    positive: str = ""
    discrete: bool = False


def _of_shape(name: str, shapes: str, arguments: Callable[..., tuple[Node, ...]], positive: str = "") -> Distribution:
    """``arguments`` gives the shape's from the scale and SciPy's shape parameters."""
    shape = FACTORIES[name]()

    def scaled(value: Node, args: tuple[Node, ...]) -> Node:
        return value if shape.unit_area or not shape.mass else value / shape.mass(None, None, _WHOLE_LINE, *args)

    def pdf(d: Node, *given: Node) -> Node:
        return scaled(shape.density(d, _WHOLE_LINE, *(args := arguments(*given))), args)

    def tail(below: bool) -> Graph | None:
        def mass(d: Node, *given: Node) -> Node:
            assert shape.mass
            return scaled(
                shape.mass(*((None, d) if below else (d, None)), _WHOLE_LINE, *(args := arguments(*given))), args
            )

        return seamless(mass) if shape.mass else None

    return Distribution(shapes, seamless(pdf), tail(True), tail(False), positive)


def _above_zero(
    shapes: str, pdf: Graph, cdf: Graph | None, sf: Graph | None, positive: str | None = None
) -> Distribution:
    """From functions of z = d/scale that hold above 0."""

    def beyond(function: Graph | None, below: float) -> Any:
        return function and (lambda d, scale, *args: where(d > 0, function(d / scale, *args), below))

    density = beyond(pdf, 0)
    return Distribution(
        shapes,
        lambda d, scale, *args: density(d, scale, *args) / scale,
        beyond(cdf, 0),
        beyond(sf, 1),
        shapes if positive is None else positive,
    )


def _on_line(shapes: str, pdf: Graph, cdf: Graph | None, sf: Graph | None = None, positive: str = "") -> Distribution:
    """From functions of z = d/scale. Without ``sf`` it is symmetric."""

    def of_distance(function: Graph | None, side: int = 1) -> Any:
        return function and (lambda d, scale, *args: function(side * (d / scale), *args))

    tails = of_distance(cdf), of_distance(sf) if sf else of_distance(cdf, -1)
    return Distribution(shapes, lambda d, scale, *args: pdf(d / scale, *args) / scale, *tails, positive)


def _gamma_like(shapes: str, order: Graph, variable: Graph, slope: Graph) -> Distribution:
    """Of a ``variable`` of z that rises with this ``slope`` and has a gamma distribution."""
    gamma = FACTORIES["gamma_dist"]()
    return _above_zero(
        shapes,
        lambda z, *args: gamma.density(variable(z, *args), _WHOLE_LINE, order(*args), ONE) * slope(z, *args),
        lambda z, *args: call(Op.GAMMAINC, order(*args), variable(z, *args)),
        lambda z, *args: call(Op.GAMMAINCC, order(*args), variable(z, *args)),
    )


def _edge(standardised: Node, scale: Node) -> Node:
    """As a distance from the location. Users get it from a fixed end, (low - mu)/sigma, and that is undone."""
    return standardised.args[0] if standardised.op is Op.DIV and standardised.args[1] is scale else standardised * scale


def _unshifted(d: Node, edge: Node) -> tuple[Node, Node]:
    """Without a location that both share."""
    if d.op is Op.SUB and edge.op in (Op.SUB, Op.NEG) and d.args[1] is edge.args[-1]:
        return d.args[0], edge.args[0] if edge.op is Op.SUB else ZERO
    return d, edge


def truncated(
    whole: Distribution, mass: Graph, d: Node, low: Node, high: Node, *args: Node, is_closed: bool = True
) -> dict[str, Graph]:
    """Between two distances from the location. ``mass`` is the whole distribution's between any two."""
    total, is_above, is_below = (
        mass(low, high, *args),
        Node.__ge__(*_unshifted(d, low)),
        (Node.__le__ if is_closed else Node.__lt__)(*_unshifted(d, high)),
    )
    return {
        "pdf": lambda: where(is_above, where(is_below, whole.pdf(d, *args), 0), 0) / total,
        "cdf": lambda: where(is_above, where(is_below, mass(low, d, *args) / total, 1), 0),
        "sf": lambda: where(is_above, where(is_below, mass(d, high, *args) / total, 0), 1),
    }


def _finite(end: Node) -> Node | None:
    return None if any(term.op is Op.CONST and math.isinf(term.payload) for _, term in terms_of(end)) else end


_normal_mass = seamless(normal_mass)


def normal_between(low: Node, high: Node, scale: Node) -> Node:
    a, b = (None if end is None else end / scale for end in (_finite(low), _finite(high)))
    return normal_mass(a, b) if a is None or b is None else _normal_mass(a, b)


def exponential_between(low: Node, high: Node, scale: Node) -> Node:
    begin = maximum(low, 0)
    return exp(-begin / scale) * (
        ONE if _finite(high) is None else -call(Op.EXPM1, (begin - maximum(high, begin)) / scale)
    )


def _cut(shapes: str, name: str, mass: Graph, ends: Callable[..., tuple[Node, Node]]) -> Distribution:
    def method(which: str) -> Graph:
        def graph(d: Node, scale: Node, *args: Node) -> Node:
            low, high = (end if _finite(end) is None else _edge(end, scale) for end in ends(*args))
            return truncated(DISTRIBUTIONS[name], mass, d, low, high, scale)[which]()

        return graph

    return Distribution(shapes, method("pdf"), method("cdf"), method("sf"))


def _within_unit(shapes: str, pdf: Graph, cdf: Graph, sf: Graph, positive: str | None = None) -> Distribution:
    """From functions of z that hold between 0 and 1."""

    def inside(function: Graph, below: float, above: float) -> Graph:
        return lambda d, scale, *args: where(d < 0, below, where(d > scale, above, function(d / scale, *args)))

    density = inside(pdf, 0, 0)
    tails = inside(cdf, 0, 1), inside(sf, 1, 0)
    return Distribution(
        shapes,
        lambda d, scale, *args: density(d, scale, *args) / scale,
        *tails,
        shapes if positive is None else positive,
    )


def _counting(shapes: str, log_pmf: Graph, cdf: Graph, sf: Graph, first: int = 0) -> Distribution:
    def at_most(function: Graph, below: float) -> Graph:
        return lambda k, scale, *args: where(k < first, below, function(call(Op.FLOOR, k), *args))

    def pmf(k: Node, scale: Node, *args: Node) -> Node:
        return where(where(k < first, 0, equal(call(Op.FLOOR, k), k)), exp(log_pmf(k, *args)), 0)

    return Distribution(shapes, pmf, at_most(cdf, 0), at_most(sf, 1), discrete=True)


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
    """The logarithm of −log of the distribution function."""
    from keenfit.engine.math.special import log1p_ratio

    return -z * log1p_ratio(-c * z)


def _inverse_gaussian_parts(z: Node, mu: Node) -> tuple[Node, Node]:
    return (z / mu - 1) / sqrt(z), exp(2 / mu + call(Op.LOG_NDTR, -(z / mu + 1) / sqrt(z)))


def _skew_cdf(z: Node, a: Node) -> Node:
    return _ndtr(z) - 2 * call(Op.OWENS_T, z, a)


def _power_tail(z: Node, beta: Node) -> Node:
    tail = 0.5 * call(Op.GAMMAINCC, 1 / beta, abs(z) ** beta)
    return where(z < 0, tail, 1 - tail)


def _triangle(z: Node, c: Node) -> Node:
    return where(z < c, z * z / c, 1 - (1 - z) ** 2 / (1 - c))


_HALF_PI = math.pi / 2
_student = _of_shape("student_t", "df", lambda scale, df: (ZERO, scale, df), "df")
_gamma = _gamma_like("a", lambda a: a, lambda z, a: z, lambda z, a: ONE)
DISTRIBUTIONS = {
    "norm": _of_shape("normal", "", lambda scale: (ZERO, scale)),
    "expon": _of_shape("decay", "", lambda scale: (scale,)),
    "cauchy": _of_shape("cauchy", "", lambda scale: (ZERO, scale)),
    "lognorm": _of_shape("lognormal", "s", lambda scale, s: (scale, s), "s"),
    "weibull_min": _of_shape("weibull", "c", lambda scale, c: (c, scale), "c"),
    "exponnorm": _of_shape("exponnorm", "K", lambda scale, k: (ZERO, scale, k * scale), "K"),
    "johnsonsu": _of_shape("johnson_su", "a b", lambda scale, a, b: (ZERO, scale, a, b), "b"),
    "crystalball": _of_shape("crystal_ball", "beta m", lambda scale, beta, m: (ZERO, scale, beta, m), "beta m"),
    "rel_breitwigner": _of_shape("relativistic_breit_wigner", "rho", lambda scale, rho: (rho * scale, scale), "rho"),
    "landau": _of_shape("landau", "", lambda scale: (-scale * (math.log(_HALF_PI) / _HALF_PI), scale / _HALF_PI)),
    "t": _student._replace(
        cdf=lambda d, scale, df: VOCABULARY["stdtr"](df, d / scale),
        sf=lambda d, scale, df: VOCABULARY["stdtr"](df, -d / scale),
    ),
    "gamma": _gamma,
    "erlang": _gamma,
    "chi2": _gamma_like("df", lambda df: df / 2, lambda z, df: z / 2, lambda z, df: const(0.5)),
    "chi": _gamma_like("df", lambda df: df / 2, lambda z, df: z * z / 2, lambda z, df: z),
    "maxwell": _gamma_like("", lambda: const(1.5), lambda z: z * z / 2, lambda z: z),
    "nakagami": _gamma_like("nu", lambda nu: nu, lambda z, nu: nu * z * z, lambda z, nu: 2 * nu * z),
    "truncnorm": _cut("a b", "norm", normal_between, lambda a, b: (a, b)),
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
        lambda z, mu: _normal((z / mu - 1) / sqrt(z)) / z**1.5,
        lambda z, mu: _ndtr((parts := _inverse_gaussian_parts(z, mu))[0]) + parts[1],
        lambda z, mu: _ndtr(-(parts := _inverse_gaussian_parts(z, mu))[0]) - parts[1],
    ),
    "rice": _above_zero(
        "b",
        lambda z, b: z * exp(-0.5 * (z - b) ** 2) * call(Op.IVE, 0, z * b),
        lambda z, b: call(Op.CHNDTR, z * z, 2, b * b),
        lambda z, b: 1 - call(Op.CHNDTR, z * z, 2, b * b),
        "",
    ),
    "f": _above_zero(
        "dfn dfd",
        lambda z, n, m: exp(n / 2 * log(n * z / m) - (n + m) / 2 * log1p(n * z / m) - log_beta(n / 2, m / 2)) / z,
        lambda z, n, m: call(Op.BETAINC, n / 2, m / 2, n * z / (n * z + m)),
        lambda z, n, m: call(Op.BETAINC, m / 2, n / 2, m / (n * z + m)),
    ),
    "pareto": Distribution(
        "b",
        lambda d, scale, b: where(d < scale, 0, exp(-(b + 1) * log(d / scale))) * b / scale,
        lambda d, scale, b: where(d < scale, 0, -call(Op.EXPM1, -b * log(d / scale))),
        lambda d, scale, b: where(d < scale, 1, exp(-b * log(d / scale))),
        "b",
    ),
    "uniform": _within_unit("", lambda z: ONE, lambda z: z, lambda z: 1 - z),
    "powerlaw": _within_unit(
        "a", lambda z, a: a * z ** (a - 1), lambda z, a: z**a, lambda z, a: -call(Op.EXPM1, a * log(z))
    ),
    "beta": _within_unit(
        "a b",
        lambda z, a, b: exp(_times_log(a - 1, z) + _times_log(b - 1, 1 - z) - log_beta(a, b)),
        lambda z, a, b: call(Op.BETAINC, a, b, z),
        lambda z, a, b: call(Op.BETAINC, b, a, 1 - z),
    ),
    "argus": _within_unit("chi", _argus, lambda z, chi: 1 - _argus_tail(z, chi), _argus_tail),
    "triang": _within_unit(
        "c",
        lambda z, c: 2 * where(z < c, z / c, (1 - z) / (1 - c)),
        _triangle,
        lambda z, c: _triangle(1 - z, 1 - c),
        "",
    ),
    "laplace": _on_line("", lambda z: 0.5 * exp(-abs(z)), lambda z: where(z < 0, 0.5 * exp(z), 1 - 0.5 * exp(-z))),
    "logistic": _on_line(
        "", lambda z: exp(-abs(z)) / (1 + exp(-abs(z))) ** 2, lambda z: exp(VOCABULARY["log_expit"](z))
    ),
    "hypsecant": _on_line("", lambda z: 1 / (math.pi * call(Op.COSH, z)), lambda z: call(Op.ARCTAN, exp(z)) / _HALF_PI),
    "gennorm": _on_line(
        "beta", lambda z, beta: exp(-(abs(z) ** beta) - _lgamma(1 / beta)) * (beta / 2), _power_tail, None, "beta"
    ),
    "gumbel_r": _on_line("", lambda z: exp(-z - exp(-z)), lambda z: exp(-exp(-z)), lambda z: -call(Op.EXPM1, -exp(-z))),
    "gumbel_l": _on_line("", lambda z: exp(z - exp(z)), lambda z: -call(Op.EXPM1, -exp(z)), lambda z: exp(-exp(z))),
    "genextreme": _on_line(
        "c",
        lambda z, c: where(c * z < 1, exp((1 - c) * _extreme(z, c) - exp(_extreme(z, c))), 0),
        lambda z, c: where(c * z < 1, exp(-exp(_extreme(z, c))), c > 0),
        lambda z, c: where(c * z < 1, -call(Op.EXPM1, -exp(_extreme(z, c))), c < 0),
    ),
    "moyal": _on_line(
        "",
        lambda z: exp(-0.5 * (z + exp(-z))) / ROOT_TWO_PI,
        lambda z: call(Op.ERFC, exp(-0.5 * z) * math.sqrt(0.5)),
        lambda z: call(Op.ERF, exp(-0.5 * z) * math.sqrt(0.5)),
    ),
    "skewnorm": _on_line("a", lambda z, a: 2 * _normal(z) * _ndtr(a * z), _skew_cdf, lambda z, a: _skew_cdf(-z, -a)),
    "vonmises": _on_line(
        "kappa", lambda z, kappa: exp(kappa * (call(Op.COS, z) - 1)) / (2 * math.pi * call(Op.IVE, 0, kappa)), None
    ),
    "poisson": _counting(
        "mu",
        lambda k, mu: _times_log(k, mu) - mu - _lgamma(k + 1),
        lambda k, mu: call(Op.GAMMAINCC, k + 1, mu),
        lambda k, mu: call(Op.GAMMAINC, k + 1, mu),
    ),
    "binom": _counting(
        "n p",
        lambda k, n, p: where(
            k > n, -math.inf, _times_log(k, p) + _times_log(n - k, 1 - p) - log_beta(k + 1, n - k + 1) - log(n + 1)
        ),
        lambda k, n, p: where(k < n, call(Op.BETAINC, n - k, k + 1, 1 - p), 1),
        lambda k, n, p: where(k < n, call(Op.BETAINC, k + 1, n - k, p), 0),
    ),
    "nbinom": _counting(
        "n p",
        lambda k, n, p: n * log(p) + _times_log(k, 1 - p) - log_beta(k + 1, n) - log(n + k),
        lambda k, n, p: call(Op.BETAINC, n, k + 1, p),
        lambda k, n, p: call(Op.BETAINC, k + 1, n, 1 - p),
    ),
    "geom": _counting(
        "p",
        lambda k, p: _times_log(k - 1, 1 - p) + log(p),
        lambda k, p: -call(Op.EXPM1, k * log1p(-p)),
        lambda k, p: exp(k * log1p(-p)),
        first=1,
    ),
}
