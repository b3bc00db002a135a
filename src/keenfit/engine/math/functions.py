"""The special functions that a graph can hold: where each is computed, and its derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from keenfit.engine.ir.graph import ONE, ZERO, Node, Operand, const, equal, make, where, wrap

ROOT_PI = math.sqrt(math.pi)


class Function(NamedTuple):
    """``libm`` is the C library's name, or None for a function of SciPy's.

    Each partial derivative takes the function's value and then its arguments. None means that there is no closed
    form, so that argument must be constant. A ``carried`` function has its own value as its first argument.
    """

    libm: str | None
    partials: tuple[Callable[..., Node] | None, ...]
    carried: bool = False


def call(name: str, *args: Operand) -> Node:
    return make(name, tuple(map(wrap, args)))


def exp(x: Operand) -> Node:
    return ONE if wrap(x) is ZERO else call("exp", x)


def log(x: Operand) -> Node:
    return ZERO if wrap(x) is ONE else call("log", x)


def log1p(x: Operand) -> Node:
    return call("log1p", x)


def sqrt(x: Operand) -> Node:
    return call("sqrt", x)


def minimum(a: Operand, b: Operand) -> Node:
    a = wrap(a)
    return where(a < b, a, where(equal(a, a), b, a))


def maximum(a: Operand, b: Operand) -> Node:
    a = wrap(a)
    return where(a > b, a, where(equal(a, a), b, a))


def horner(coefficients: Any, x: Node) -> Node:
    """A polynomial, highest power first."""
    value = ZERO
    for coefficient in coefficients:
        value = value * x + coefficient
    return value


def _trigamma(x: Node) -> Node:
    # Ten steps of the recurrence reach the range of the Bernoulli series; below 0, reflect.
    y = where(x < 0, 1 - x, x)
    r = 1 / (y + 10)
    series = r + r * r * (0.5 + r * horner([7 / 6, -691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6], r * r))
    value = sum(((1 / (y + k)) ** 2 for k in range(10)), series)
    return where(x < 0, (math.pi / call("sin", math.pi * x)) ** 2 - value, value)


def _erfcx_slope(f: Node, x: Node) -> Node:
    # Far out, 2 x f and 2/sqrt(pi) cancel; their difference has its own series.
    r = 1 / (2 * x * x)
    series = r * horner([2027025, -135135, 10395, -945, 105, -15, 3, -1], r)
    return where(x > 25, 2 / ROOT_PI * series, 2 * x * f - 2 / ROOT_PI)


def _neighbours(name: str, sign: float, factor: float) -> Callable[..., Node]:
    return lambda f, order, x: factor * (call(name, order - 1, x) + sign * call(name, order + 1, x))


def _gamma_density(a: Node, x: Node) -> Node:
    return x ** (a - 1) * exp(-x - call("gammaln", a))


def _flat(f: Node, *args: Node) -> Node:
    return const(0)


FUNCTIONS: dict[str, Function] = {
    "exp": Function("exp", (lambda f, x: f,)),
    "expm1": Function("expm1", (lambda f, x: exp(x),)),
    "log": Function("log", (lambda f, x: 1 / x,)),
    "log1p": Function("log1p", (lambda f, x: 1 / (1 + x),)),
    "sqrt": Function("sqrt", (lambda f, x: 0.5 * (1 / f),)),
    "cbrt": Function("cbrt", (lambda f, x: 1 / (3 * f * f),)),
    "power": Function(
        "pow", (lambda f, a, b: call("absorb", b, a ** (b - 1)), lambda f, a, b: call("absorb", f, log(a)))
    ),
    "sin": Function("sin", (lambda f, x: call("cos", x),)),
    "cos": Function("cos", (lambda f, x: -call("sin", x),)),
    "tan": Function("tan", (lambda f, x: 1 + f * f,)),
    "arcsin": Function("asin", (lambda f, x: 1 / sqrt((1 - x) * (1 + x)),)),
    "arccos": Function("acos", (lambda f, x: -1 / sqrt((1 - x) * (1 + x)),)),
    "arctan": Function("atan", (lambda f, x: 1 / (1 + x * x),)),
    "arctan2": Function("atan2", (lambda f, y, x: x / (x * x + y * y), lambda f, y, x: -y / (x * x + y * y))),
    "hypot": Function("hypot", (lambda f, a, b: a / f, lambda f, a, b: b / f)),
    "sinh": Function("sinh", (lambda f, x: call("cosh", x),)),
    "cosh": Function("cosh", (lambda f, x: call("sinh", x),)),
    "tanh": Function("tanh", (lambda f, x: (1 / call("cosh", x)) ** 2,)),
    "arcsinh": Function("asinh", (lambda f, x: 1 / sqrt(x * x + 1),)),
    "arccosh": Function("acosh", (lambda f, x: 1 / sqrt((x - 1) * (x + 1)),)),
    "arctanh": Function("atanh", (lambda f, x: 1 / ((1 - x) * (1 + x)),)),
    "fmod": Function("fmod", (lambda f, a, b: ONE, lambda f, a, b: call("rint", (f - a) / b))),
    "floor": Function("floor", (_flat,)),
    "ceil": Function("ceil", (_flat,)),
    "rint": Function("rint", (_flat,)),
    "erf": Function("erf", (lambda f, x: 2 / ROOT_PI * exp(-(x * x)),)),
    "erfc": Function("erfc", (lambda f, x: -2 / ROOT_PI * exp(-(x * x)),)),
    "erfcx": Function(None, (_erfcx_slope,)),
    "dawsn": Function(None, (lambda f, x: 1 - 2 * x * f,)),
    "wrightomega": Function(None, (lambda f, x: f / (1 + f),)),
    "gamma": Function(None, (lambda f, x: f * call("psi", x),)),
    "gammaln": Function(None, (lambda f, x: call("psi", x),)),
    "psi": Function(None, (lambda f, x: _trigamma(x),)),
    "gammainc": Function(None, (None, lambda f, a, x: _gamma_density(a, x))),
    "gammaincc": Function(None, (None, lambda f, a, x: -_gamma_density(a, x))),
    "jv": Function(None, (None, _neighbours("jv", -1, 0.5))),
    "yv": Function(None, (None, _neighbours("yv", -1, 0.5))),
    "iv": Function(None, (None, _neighbours("iv", 1, 0.5))),
    "kv": Function(None, (None, _neighbours("kv", 1, -0.5))),
}


# The operations that jump, so that the last bit of an argument can change the value by a whole step.
STEPS = frozenset(("lt", "le", "eq", "lookup", "floor", "ceil", "rint", "fmod"))


def array_function(name: str) -> Any:
    """NumPy's function of this name, or else SciPy's."""
    if name in FUNCTIONS and FUNCTIONS[name].carried:
        return lambda value, *args: value
    if hasattr(np, name):
        return getattr(np, name)
    from scipy import special

    return getattr(special, name)
