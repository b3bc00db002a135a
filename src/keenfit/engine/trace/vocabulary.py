"""The functions that a model may use, under NumPy's and SciPy's names, as builders of graphs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from keenfit.engine.ir.graph import (
    ONE,
    ZERO,
    Array,
    Node,
    add,
    const,
    div,
    equal,
    lookup,
    make,
    mul,
    neg,
    power,
    sub,
    where,
)
from keenfit.engine.ir.operation import OPERATIONS, Op
from keenfit.engine.math.functions import call, exp, horner, log, log1p, maximum, minimum


class Untraceable(TypeError):
    """The model does something that a graph cannot hold."""


def _call_checked(op: Op, *args: Node) -> Node:
    arity, constants = OPERATIONS[op].arity, OPERATIONS[op].constant_arguments
    if len(args) != arity:
        raise Untraceable(f"{op} takes {arity} argument{'s' * (arity != 1)}, not {len(args)}")
    if constants and any(arg.op is not Op.CONST for arg in args[:constants]):
        raise Untraceable(f"the first argument of {op} must be a number")
    return make(op, args)


def _truth(a: Node) -> Node:
    return a if a.op in (Op.LT, Op.LE, Op.EQ) else where(a, 1, 0)


def _clip(a: Node, a_min: Node | None = None, a_max: Node | None = None) -> Node:
    a = a if a_min is None else maximum(a, a_min)
    return a if a_max is None else minimum(a, a_max)


def _remainder(a: Node, b: Node) -> Node:
    """With the sign of b, and exact: a - b*floor(a/b) is off by a whole b where the quotient rounds up."""
    rest = call(Op.FMOD, a, b)
    return where(where(b < 0, rest > 0, rest < 0), rest + b, rest)


def _sinc(x: Node) -> Node:
    y = math.pi * x
    series = horner([(-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(7))], y * y)
    return where(abs(y) < 0.2, series, call(Op.SIN, y) / y)


def _logaddexp(a: Node, b: Node) -> Node:
    return where(a > b, a + log1p(exp(b - a)), b + log1p(exp(a - b)))


def _select(condlist: Sequence[Node], choicelist: Sequence[Node], default: Node = ZERO) -> Node:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = where(condition, choice, default)
    return default


def _table(points: Sequence[Node], values: Sequence[Node], extra: int) -> tuple[Array, Array]:
    if any(node.op is not Op.CONST for node in (*points, *values)):
        raise Untraceable("a table must hold numbers")
    knots, heights = (np.array([node.payload for node in nodes]) for nodes in (points, values))
    if not len(knots) or len(knots) + extra != len(heights) or not (np.diff(knots) > 0).all():
        raise Untraceable(f"a table needs increasing points, and {'one more value' if extra else 'as many values'}")
    return knots, heights


def _lookup(x: Node, edges: Sequence[Node], values: Sequence[Node]) -> Node:
    return lookup(x, *_table(edges, values, 1))


def _interp(x: Node, xp: Sequence[Node], fp: Sequence[Node]) -> Node:
    knots, heights = _table(xp, fp, 0)
    slope = lookup(x, knots, [0, *np.diff(heights) / np.diff(knots), 0])
    return lookup(x, knots, [heights[0], *heights]) + slope * (x - lookup(x, knots, [knots[0], *knots]))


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
    "heaviside": lambda a, middle: where(a > 0, 1, where(a < 0, 0, middle)),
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
    "xlogy": lambda a, b: call(Op.ABSORB, a, log(b)),
    "ones_like": lambda a: ONE,
    "zeros_like": lambda a: ZERO,
    "full_like": lambda a, fill_value: fill_value,
    **{f"{op[0]}{order}": partial(call, op, order) for op in (Op.JV, Op.YV, Op.IV, Op.KV) for order in (0, 1)},
}
_SYNONYMS = {
    "absolute": "abs fabs",
    "power": "pow float_power",
    "positive": "real conjugate copy",
    "remainder": "mod",
    "logical_and": "bitwise_and",
    "logical_or": "bitwise_or",
    "logical_not": "invert",
    "deg2rad": "radians",
    "rad2deg": "degrees",
    "log": "ln",
    "psi": "digamma",
    "gammaln": "lgamma",
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}
VOCABULARY.update({other: VOCABULARY[name] for name, others in _SYNONYMS.items() for other in others.split()})
