"""The vocabulary builds the graph of each function that a model may use, under NumPy's or SciPy's name for it."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from keenfit.engine.ir.graph import (
    MINUS_ONE,
    ONE,
    ZERO,
    Array,
    Node,
    Operand,
    add,
    const,
    div,
    equal,
    held,
    lookup,
    make,
    mul,
    neg,
    power,
    sub,
    where,
)
from keenfit.engine.ir.operation import OPERATIONS, Op
from keenfit.engine.math.complexes import COMPLEX, Complex
from keenfit.engine.math.functions import call, exp, horner, log, log1p, log_beta, maximum, minimum, sqrt

# Below these sizes of its argument, a function is summed as a power series, because its closed form would cancel or
# have no slope at 0. Each series is long enough to be exact there.
_SINC_SERIES_BELOW = 0.2
_EXPREL_SERIES_BELOW = 0.01
_STUDENT_SERIES_BELOW = 1e-3
_NEAR_BRANCH_POINT = -0.25  # below this, Lambert's W is first guessed from its series about -1/e
_STEPS_WITHOUT_SLOPE = 4  # so many of Newton's steps bring either guess of W within a few digits of a double's
_HIGHEST_DEGREE = 100  # of an orthogonal polynomial, whose graph grows with its degree


class Untraceable(TypeError):
    """The model does something that a graph cannot hold."""


def _call_checked(op: Op, *args: Node) -> Node:
    arity = OPERATIONS[op].arity
    if len(args) != arity:
        noun = "argument" if arity == 1 else "arguments"
        raise Untraceable(f"{op} takes {arity} {noun}, not {len(args)}")
    return make(op, args)


def _truth(a: Node) -> Node:
    return a if a.op in (Op.LT, Op.LE, Op.EQ) else where(a, 1, 0)


def _clip(a: Node, a_min: Node | None = None, a_max: Node | None = None, **ends: Node | None) -> Node:
    low = ends.pop("min", a_min)
    high = ends.pop("max", a_max)
    if ends:
        raise Untraceable(f"clip takes no {next(iter(ends))}")
    a = a if low is None else maximum(a, low)
    return a if high is None else minimum(a, high)


def _remainder(a: Node, b: Node) -> Node:
    """Return the exact remainder with the sign of b. a - b*floor(a/b) is off by b where the quotient rounds up."""
    rest = call(Op.FMOD, a, b)
    return where(where(b < 0, rest > 0, rest < 0), rest + b, rest)


def _sinc(x: Node) -> Node:
    y = math.pi * x
    series = horner([(-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(7))], y * y)
    return where(abs(held(y)) < _SINC_SERIES_BELOW, series, call(Op.SIN, y) / y)


def _logaddexp(a: Node, b: Node) -> Node:
    value = where(held(a) > held(b), a + log1p(exp(b - a)), b + log1p(exp(a - b)))
    return where(equal(held(a), -math.inf), b, value)  # two logarithms of 0 have no difference


def _select(condlist: Sequence[Node], choicelist: Sequence[Node], default: Node = ZERO) -> Node:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = where(condition, choice, default)
    return default


def _numbers(nodes: Sequence[Node]) -> Array:
    if any(node.op is not Op.CONST for node in nodes):
        raise Untraceable("a table must hold numbers")
    return np.array([node.payload for node in nodes])


def _table(points: Sequence[Node], values: Sequence[Node], extra: int) -> tuple[Array, Array]:
    """Return the points and the values as numbers. There must be ``extra`` more values than points."""
    knots = _numbers(points)
    heights = _numbers(values)
    if not len(knots) or len(knots) + extra != len(heights) or not (np.diff(knots) > 0).all():
        raise Untraceable(f"a table needs increasing points, and {'one more value' if extra else 'as many values'}")
    return knots, heights


def _lookup(x: Node, edges: Sequence[Node], values: Sequence[Node]) -> Node:
    return lookup(x, *_table(edges, values, 1))


def _interp(
    x: Node,
    xp: Sequence[Node],
    fp: Sequence[Node],
    left: Node | None = None,
    right: Node | None = None,
    period: Node | None = None,
) -> Node:
    if period is not None:
        return _periodic_line(x, xp, fp, period)
    is_table = all(node.op is Op.CONST for node in (*xp, *fp))
    line = _tabulated_line(x, xp, fp) if is_table else _line_with_fitted_corners(x, xp, fp)
    if left is not None:
        line = where(x < xp[0], left, line)
    if right is not None:
        line = where(x > xp[-1], right, line)
    return line


def _tabulated_line(x: Node, xp: Sequence[Node], fp: Sequence[Node]) -> Node:
    knots, heights = _table(xp, fp, 0)
    slope = lookup(x, knots, [0, *np.diff(heights) / np.diff(knots), 0])
    return lookup(x, knots, [heights[0], *heights]) + slope * (x - lookup(x, knots, [knots[0], *knots]))


def _line_with_fitted_corners(x: Node, xp: Sequence[Node], fp: Sequence[Node]) -> Node:
    line = fp[-1]
    pieces = list(zip(pairwise(xp), pairwise(fp), strict=True))
    for (a, b), (at_a, at_b) in reversed(pieces):
        line = where(x < b, at_a + (at_b - at_a) / (b - a) * (x - a), line)
    return _unless_nan(x, where(x < xp[0], fp[0], line))


def _periodic_line(x: Node, xp: Sequence[Node], fp: Sequence[Node], period: Node) -> Node:
    """Return the line through a table that is folded into one period, and continued by one point on each side."""
    [length] = abs(_numbers([period]))
    knots, order = np.unique(_numbers(xp) % length, return_index=True)
    heights = _numbers(fp)[order]
    continued_knots = [knots[-1] - length, *knots, knots[0] + length]
    continued_heights = [heights[-1], *heights, heights[0]]
    return _tabulated_line(_remainder(x, abs(period)), [*map(const, continued_knots)], [*map(const, continued_heights)])


def _lambertw(x: Node, k: Node = ZERO) -> Node:
    """Return Lambert's W on one of its real branches, 0 and -1. It is NaN where the branch is not real."""
    if k not in (ZERO, MINUS_ONE):
        raise Untraceable("it takes a complex branch of lambertw")
    known = held(x)
    distance = sqrt(2 * (1 + math.e * known))  # from where the branches meet
    if k is ZERO:
        large = log1p(known)
        far = large * (1 - log1p(large) / (2 + large))
    else:
        distance = -distance
        large = log(-known)
        far = large - log(-large) * (1 - 1 / large)
    w = where(known < _NEAR_BRANCH_POINT, horner([11 / 72, -1 / 3, 1, -1], distance), far)
    # Newton's steps find the value, and the last two also carry its derivatives.
    for target in [known] * _STEPS_WITHOUT_SLOPE + [x, x]:
        w = w - (w - target * exp(-w)) / (1 + w)
    return w


def _unless_nan(argument: Node, value: Node) -> Node:
    """Return the value, or NaN where the argument is NaN.

    A comparison with NaN is false, so a function that is built from comparisons would otherwise hide it.
    """
    if argument.op is Op.CONST:
        return argument if math.isnan(argument.payload) else value
    known = held(argument)  # without its derivatives, so that the test is not taken for a step in the model
    return where(equal(known, known), value, math.nan)


def _truncated(a: Node) -> Node:
    """Return the number without its fraction, which is how SciPy takes an order that must be whole."""
    if a.op is Op.CONST:
        return const(np.trunc(a.payload))
    return where(a < 0, call(Op.CEIL, a), call(Op.FLOOR, a))


def _spherical(op: Op, n: Node, z: Node) -> Node:
    """Return the spherical form of a Bessel function, for z above 0."""
    value = sqrt(math.pi / 2 / z) * call(op, _truncated(n) + 0.5, z)
    return where(held(n) <= -1, math.nan, value)


def _alternating(n: Node) -> Node:
    """Return 1 for an even order and −1 for an odd one."""
    return 1 - 2 * call(Op.FMOD, _truncated(n), 2)


def _size(z: Node) -> Node:
    """Return |z| in a form that is not taken for a kink."""
    return where(held(z) < 0, -z, z)


def _regular_spherical(op: Op, n: Node, z: Node) -> Node:
    """Return one of the two spherical Bessel functions that are finite at 0 and have the parity of their order."""
    value = where(held(z) < 0, _alternating(n), 1) * _spherical(op, n, _size(z))
    at_zero = where(held(n) > -1, equal(_truncated(n), 0), math.nan)
    return where(z, value, at_zero)


def _spherical_y(n: Node, z: Node) -> Node:
    return where(held(z) < 0, -_alternating(n), 1) * _spherical(Op.YV, n, _size(z))


def _spherical_k(n: Node, z: Node) -> Node:
    decaying = _spherical(Op.KV, n, _size(z))
    reflected = -math.pi * _spherical(Op.IV, n, _size(z)) - _alternating(n) * decaying
    return where(held(z) < 0, reflected, decaying)


def _spherical_j(n: Node, z: Node) -> Node:
    """Return jₙ. The lowest orders are in sines and cosines, which are quicker and show the search a wave."""
    if n.op is not Op.CONST or n.payload not in (0, 1, 2):
        return _regular_spherical(Op.JV, n, z)
    order = int(n.payload)
    sine = call(Op.SIN, z)
    cosine = call(Op.COS, z)
    closed_forms = [sine / z, (sine - z * cosine) / z**2, ((3 - z**2) * sine - 3 * z * cosine) / z**3]
    # Near 0 they cancel, so the power series takes over: jₙ = zⁿ Σ (−z²/2)ᵏ / (k! (2n + 2k + 1)!!).
    terms = [(-0.5) ** k / math.factorial(k) / math.prod(range(1, 2 * (order + k) + 2, 2)) for k in reversed(range(9))]
    return where(abs(held(z)) < 1, z**order * horner(terms, z**2), closed_forms[order])


def _orthogonal(family: str) -> Callable[..., Node]:
    def polynomial(n: Node, x: Node) -> Node:
        if n.op is not Op.CONST or not n.payload.is_integer() or not 0 <= n.payload <= _HIGHEST_DEGREE:
            raise Untraceable(f"the degree of a polynomial must be a whole number up to {_HIGHEST_DEGREE}")
        return series(family, x, [ZERO] * int(n.payload) + [ONE])  # type: ignore[no-any-return]

    return polynomial


def series(family: str, x: Any, coefficients: Sequence[Any]) -> Any:
    """Return the sum of each coefficient times the family's polynomial of that degree."""
    whole = coefficients[0] + 0 * x
    before = 0
    present = 1
    for k, coefficient in enumerate(coefficients[1:]):
        following = RECURRENCES[family](k, x, present, before)
        before = present
        present = following
        whole = whole + coefficient * present
    return whole


# Each gives the polynomial of degree k + 1, from that of degree k and the one before.
RECURRENCES: dict[str, Callable[..., Any]] = {
    "polynomial": lambda k, x, p, before: x * p,
    "chebyshev": lambda k, x, p, before: 2 * x * p - before if k else x,
    "chebyshev u": lambda k, x, p, before: 2 * x * p - before,
    "legendre": lambda k, x, p, before: ((2 * k + 1) * x * p - k * before) / (k + 1),
    "laguerre": lambda k, x, p, before: ((2 * k + 1 - x) * p - k * before) / (k + 1),
    "hermite": lambda k, x, p, before: 2 * x * p - 2 * k * before,
    "hermite_e": lambda k, x, p, before: x * p - k * before,
}


def _is_finite(a: Node) -> Node:
    return abs(a) < math.inf


def _is_close(a: Node, b: Node, rtol: Operand = 1e-5, atol: Operand = 1e-8) -> Node:
    return where(_is_finite(b), abs(a - b) <= atol + rtol * abs(b), equal(a, b))


def _nan_to_num(x: Node, *, nan: Node = ZERO, posinf: Node | None = None, neginf: Node | None = None) -> Node:
    high = const(sys.float_info.max) if posinf is None else posinf
    low = const(-sys.float_info.max) if neginf is None else neginf
    return where(_is_finite(x), x, where(x > 0, high, where(x < 0, low, nan)))


def _exprel(x: Node) -> Node:
    near_zero = horner([1 / math.factorial(k + 1) for k in reversed(range(8))], x)
    return where(abs(held(x)) < _EXPREL_SERIES_BELOW, near_zero, call(Op.EXPM1, x) / x)


def _student_cdf(df: Node, t: Node) -> Node:
    tail = 0.5 * call(Op.BETAINC, df / 2, 0.5, df / (df + t * t))
    # Next to 0 the incomplete beta function has an infinite slope.
    middle = 0.5 + t * (1 - (df + 1) / df * t * t / 6) / sqrt(df) * exp(-log_beta(df / 2, const(0.5)))
    value = where(abs(held(t)) < _STUDENT_SERIES_BELOW, middle, where(held(t) < 0, tail, 1 - tail))
    return where(df > 0, value, math.nan)


def _combinations(n: Node, k: Node) -> Node:
    """Return SciPy's ``comb``, which unlike ``binom`` is 0 wherever k does not lie between 0 and n."""
    return where(where(k >= 0, k <= n, 0), call(Op.BINOM, n, k), 0)


def _times_logarithm(a: Node, b: Node, logarithm: Node) -> Node:
    """Return ``a`` times a logarithm of ``b``. It is 0 where ``a`` is, whatever number ``b`` may be."""
    return _unless_nan(a, _unless_nan(b, call(Op.ABSORB, a, logarithm)))


VOCABULARY: dict[str, Callable[..., Node]] = {
    **{op.value: partial(_call_checked, op) for op, operation in OPERATIONS.items() if operation.is_named},
    "add": add,
    "subtract": sub,
    "multiply": mul,
    "divide": div,
    "power": power,
    "negative": neg,
    "positive": lambda a: a,
    "absolute": lambda a: abs(a),
    "square": lambda a: a * a,
    "reciprocal": lambda a: 1 / a,
    "floor_divide": lambda a, b: call(Op.RINT, (a - _remainder(a, b)) / b),
    "remainder": _remainder,
    "less": lambda a, b: a < b,
    "less_equal": lambda a, b: a <= b,
    "greater": lambda a, b: a > b,
    "greater_equal": lambda a, b: a >= b,
    "equal": equal,
    "not_equal": lambda a, b: equal(equal(a, b), 0),
    "logical_and": lambda a, b: where(a, _truth(b), 0),
    "logical_or": lambda a, b: where(a, 1, _truth(b)),
    "logical_not": lambda a: equal(a, 0),
    "where": lambda condition, x, y: where(condition, x, y),
    "select": _select,
    "minimum": minimum,
    "maximum": maximum,
    "clip": _clip,
    "sign": lambda a: where(a > 0, 1, where(a < 0, -1, a)),
    "heaviside": lambda a, middle: where(a > 0, 1, where(a < 0, 0, _unless_nan(a, middle))),
    "polyval": lambda p, x: horner(p, x),
    "interp": _interp,
    "lookup": _lookup,
    "sinc": _sinc,
    "exp2": lambda a: const(2) ** a,
    "exp10": lambda a: const(10) ** a,
    "log2": lambda a: log(a) / math.log(2),
    "log10": lambda a: log(a) / math.log(10),
    "logaddexp": _logaddexp,
    "deg2rad": lambda a: a * (math.pi / 180),
    "rad2deg": lambda a: a * (180 / math.pi),
    "expit": lambda a: 1 / (1 + exp(-a)),
    "logit": lambda a: log(a / (1 - a)),
    "ndtr": lambda a: 0.5 * call(Op.ERFC, a * -math.sqrt(0.5)),
    "xlogy": lambda a, b: _times_logarithm(a, b, log(b)),
    "empty_like": lambda a: const(math.nan),
    "ones_like": lambda a: ONE,
    "zeros_like": lambda a: ZERO,
    "full_like": lambda a, fill_value: fill_value,
    **{f"{op[0]}{order}": partial(call, op, order) for op in (Op.JV, Op.YV, Op.IV, Op.KV) for order in (0, 1)},
    **{f"{op[0]}{order}e": partial(call, op, order) for op in (Op.IVE, Op.KVE) for order in (0, 1)},
    "spherical_jn": _spherical_j,
    "spherical_yn": _spherical_y,
    "spherical_in": partial(_regular_spherical, Op.IV),
    "spherical_kn": _spherical_k,
    "yn": lambda n, x: call(Op.YV, _truncated(n), x),
    "kn": lambda n, x: call(Op.KV, _truncated(n), x),
    "lambertw": _lambertw,
    "erfcinv": lambda a: call(Op.NDTRI, 0.5 * a) * -math.sqrt(0.5),
    "erfi": lambda a: call(Op.DAWSN, a) * exp(a * a) * (2 / math.sqrt(math.pi)),
    "stdtr": _student_cdf,
    "comb": _combinations,
    "loggamma": lambda a: where(held(a) < 0, math.nan, call(Op.GAMMALN, a)),
    "factorial": lambda n: where(n < 0, 0, call(Op.GAMMA, n + 1)),
    "xlog1py": lambda a, b: _times_logarithm(a, b, log1p(b)),
    "exprel": _exprel,
    "log_expit": lambda a: -_logaddexp(ZERO, -a),
    "eval_legendre": _orthogonal("legendre"),
    "eval_chebyt": _orthogonal("chebyshev"),
    "eval_chebyu": _orthogonal("chebyshev u"),
    "eval_laguerre": _orthogonal("laguerre"),
    "eval_hermite": _orthogonal("hermite"),
    "eval_hermitenorm": _orthogonal("hermite_e"),
    "copysign": lambda a, b: where(b < 0, -abs(a), abs(a)),
    "trunc": _truncated,
    "fmax": lambda a, b: where(equal(b, b), where(a > b, a, b), a),
    "fmin": lambda a, b: where(equal(b, b), where(a < b, a, b), a),
    "isnan": lambda a: equal(equal(a, a), 0),
    "isfinite": _is_finite,
    "isinf": lambda a: equal(abs(a), math.inf),
    "isclose": _is_close,
    "nan_to_num": _nan_to_num,
    "logical_xor": lambda a, b: equal(equal(_truth(a), _truth(b)), 0),
    "imag": lambda a: ZERO,
}
_SYNONYMS = {
    "absolute": "abs fabs",
    "power": "pow float_power",
    "positive": "real conjugate conj copy",
    "remainder": "mod",
    "logical_and": "bitwise_and",
    "logical_or": "bitwise_or",
    "logical_not": "invert",
    "deg2rad": "radians",
    "rad2deg": "degrees",
    "log": "ln",
    "psi": "digamma",
    "gammaln": "lgamma",
    "jv": "jn",
    "logical_xor": "bitwise_xor",
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}
VOCABULARY.update({other: VOCABULARY[name] for name, others in _SYNONYMS.items() for other in others.split()})
NAMES = frozenset([*VOCABULARY, *COMPLEX])


def _has_complex(operands: list[Any]) -> bool:
    kinds = set(map(type, operands))
    if list not in kinds:
        return Complex in kinds
    return Complex in kinds or any(Complex in map(type, one) for one in operands if type(one) is list)


def apply(name: str, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Apply the function of this name to nodes, complex pairs of them, and lists of those."""
    if name in VOCABULARY and not _has_complex([*args, *options.values()]):
        return VOCABULARY[name](*args, **options)
    if name not in COMPLEX:
        raise Untraceable(f"it calls {name} on complex numbers")
    pairs = [arg if isinstance(arg, list) else Complex.of(arg) for arg in args]
    return COMPLEX[name](*pairs, **{key: Complex.of(value) for key, value in options.items()})
