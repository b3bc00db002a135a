"""This module defines the functions of the C library and of SciPy that a graph can hold."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from keenfit.engine.derivatives.forward import chain_rule
from keenfit.engine.ir.graph import ONE, ZERO, Node, Operand, equal, frozen, make, power, where, wrap
from keenfit.engine.ir.operation import OPERATIONS, Op, define
from keenfit.engine.ir.printing import Rank, Text, infix, spell_call
from keenfit.engine.math import arithmetic as _arithmetic  # noqa: F401  (it defines some of the STEPS)
from keenfit.engine.targets.library import SCIPY, libm
from keenfit.engine.targets.vector_math import TRIGONOMETRIC_REACH, VectorMath

ROOT_PI = math.sqrt(math.pi)
_TRIGAMMA_STEPS = 10  # so many steps of the recurrence reach the range of the Bernoulli series
_ERFCX_SERIES_FROM = 25  # from here on the asymptotic series of the slope is exact
_RELATIVE_STEP = 0.002  # of a difference of the fourth order, whose rounding and truncation then balance


def call(op: Op | str, *args: Operand) -> Node:
    """Return the node of a function on these arguments."""
    return make(Op(op), tuple(map(wrap, args)))


def exp(x: Operand) -> Node:
    return ONE if wrap(x) is ZERO else call(Op.EXP, x)


def log(x: Operand) -> Node:
    return ZERO if wrap(x) is ONE else call(Op.LOG, x)


def log1p(x: Operand) -> Node:
    return call(Op.LOG1P, x)


def sqrt(x: Operand) -> Node:
    return call(Op.SQRT, x)


def minimum(a: Operand, b: Operand) -> Node:
    """Return the smaller value, or NaN if either is NaN, as NumPy does."""
    a = wrap(a)
    return where(a < b, a, where(equal(a, a), b, a))


def maximum(a: Operand, b: Operand) -> Node:
    """Return the larger value, or NaN if either is NaN, as NumPy does."""
    a = wrap(a)
    return where(a > b, a, where(equal(a, a), b, a))


def horner(coefficients: Any, x: Node) -> Node:
    """Return the polynomial with these coefficients, highest power first."""
    value = ZERO
    for coefficient in coefficients:
        value = value * x + coefficient
    return value


def _trigamma(x: Node) -> Node:
    """Return the slope of psi, by the recurrence and the Bernoulli series. Below 0 it is reflected."""
    y = where(x < 0, 1 - x, x)
    r = 1 / (y + _TRIGAMMA_STEPS)
    series = r + r * r * (0.5 + r * horner([7 / 6, -691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6], r * r))
    value = sum(((1 / (y + k)) ** 2 for k in range(_TRIGAMMA_STEPS)), series)
    return where(x < 0, (math.pi / call(Op.SIN, math.pi * x)) ** 2 - value, value)


def _erfcx_slope(f: Node, x: Node) -> Node:
    # Far out, 2 x f and 2/sqrt(pi) cancel; their difference has its own series.
    r = 1 / (2 * x * x)
    series = r * horner([2027025, -135135, 10395, -945, 105, -15, 3, -1], r)
    return where(x > _ERFCX_SERIES_FROM, 2 / ROOT_PI * series, 2 * x * f - 2 / ROOT_PI)


def _bessel_slope(sign: float, factor: float) -> Callable[..., Node]:
    """Return the slope of a Bessel function, from those of the two neighbouring orders."""
    return lambda f, order, x: factor * (call(f.op, order - 1, x) + sign * call(f.op, order + 1, x))


def _scaled_bessel_slope(factor: float, rate: Callable[[Node], Operand]) -> Callable[..., Node]:
    return lambda f, order, x: _bessel_slope(1, factor)(f, order, x) + rate(x) * f


def _by_differences(k: int, reach: Callable[[Node], Operand]) -> Callable[..., Node]:
    """Return the slope by argument k, an order or a shape for which none is closed. It is good to about 1e-11.

    ``reach`` is the distance over which the function changes with that argument.
    """

    def slope(f: Node, *args: Node) -> Node:
        step = frozen(wrap(reach(args[k])) * _RELATIVE_STEP)

        def shifted(steps: int) -> Node:
            return call(f.op, *args[:k], args[k] + steps * step, *args[k + 1 :])

        near = shifted(1) - shifted(-1)
        far = shifted(2) - shifted(-2)
        return (8 * near - far) / (12 * step)

    return slope


def _by_shape(k: int) -> Callable[..., Node]:
    return _by_differences(k, lambda a: minimum(a, sqrt(a)))


_BY_ORDER = _by_differences(0, lambda order: 1.0)


def log_beta(a: Node, b: Node) -> Node:
    return call(Op.GAMMALN, a) + call(Op.GAMMALN, b) - call(Op.GAMMALN, a + b)


def _log_beta_slope(a: Node, b: Node) -> Node:
    """Return the derivative of the beta function's logarithm by ``a``."""
    return call(Op.PSI, a) - call(Op.PSI, a + b)


def _normal(x: Node) -> Node:
    return exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


def _noncentral_density(x: Node, df: Node, nc: Node) -> Node:
    """Return the density of the noncentral χ² distribution."""
    return (
        0.5
        * exp(-0.5 * (sqrt(x) - sqrt(nc)) ** 2)
        * (x / nc) ** (df / 4 - 0.5)
        * call(Op.IVE, df / 2 - 1, sqrt(nc * x))
    )


def _gamma_density(a: Node, x: Node) -> Node:
    return x ** (a - 1) * exp(-x - call(Op.GAMMALN, a))


def _call_scipy(name: str, *args: Any) -> Any:
    return getattr(importlib.import_module("scipy.special"), name)(*args)


def define_function(op: Op, code: Any, *partials: Callable[..., Node], **properties: Any) -> None:
    """Define a function with the name that NumPy, or else SciPy, has for it.

    ``code`` may be the C library's name, or None for SciPy's C function. Each partial derivative takes the function's
    value and then its arguments.
    """
    if code is None:
        code = SCIPY
    elif isinstance(code, str):
        code = libm(code)
    define(
        op,
        arity=len(partials),
        value=vars(np).get(op) or partial(_call_scipy, op),
        derivative=chain_rule(*partials),
        code=code,
        is_named=True,
        **properties,
    )


def _spell_power(node: Node, args: Sequence[Text]) -> Text:
    if args[0].words == "e":  # the parser takes e^x for a slip
        return spell_call(node, args)
    return infix("^", Rank.POWER)(node, args)


define_function(Op.EXP, libm("exp", VectorMath.exp), lambda f, x: f)
define_function(Op.EXPM1, "expm1", lambda f, x: exp(x))
define_function(Op.LOG, libm("log", VectorMath.log), lambda f, x: 1 / x, has_edge=True)
define_function(Op.LOG1P, libm("log1p", VectorMath.log1p), lambda f, x: 1 / (1 + x))
define_function(Op.SQRT, lambda at: at.intrinsic("sqrt"), lambda f, x: 0.5 * (1 / f), has_edge=True)
define_function(Op.CBRT, "cbrt", lambda f, x: 1 / (3 * f * f))
define_function(
    Op.POWER,
    "pow",
    lambda f, a, b: call(Op.ABSORB, b, a ** (b - 1)),
    lambda f, a, b: call(Op.ABSORB, f, log(a)),
    text=_spell_power,
    simplify=power,
    has_edge=True,
)
define_function(Op.SIN, libm("sin", VectorMath.sin, TRIGONOMETRIC_REACH), lambda f, x: call(Op.COS, x))
define_function(Op.COS, libm("cos", VectorMath.cos, TRIGONOMETRIC_REACH), lambda f, x: -call(Op.SIN, x))
define_function(Op.TAN, "tan", lambda f, x: 1 + f * f)
define_function(Op.ARCSIN, "asin", lambda f, x: 1 / sqrt((1 - x) * (1 + x)), has_edge=True)
define_function(Op.ARCCOS, "acos", lambda f, x: -1 / sqrt((1 - x) * (1 + x)), has_edge=True)
define_function(Op.ARCTAN, "atan", lambda f, x: 1 / (1 + x * x))
define_function(Op.ARCTAN2, "atan2", lambda f, y, x: x / (x * x + y * y), lambda f, y, x: -y / (x * x + y * y))
define_function(Op.HYPOT, "hypot", lambda f, a, b: a / f, lambda f, a, b: b / f)
define_function(Op.SINH, "sinh", lambda f, x: call(Op.COSH, x))
define_function(Op.COSH, "cosh", lambda f, x: call(Op.SINH, x))
define_function(Op.TANH, "tanh", lambda f, x: (1 / call(Op.COSH, x)) ** 2)
define_function(Op.ARCSINH, "asinh", lambda f, x: 1 / sqrt(x * x + 1))
define_function(Op.ARCCOSH, "acosh", lambda f, x: 1 / sqrt((x - 1) * (x + 1)), has_edge=True)
define_function(Op.ARCTANH, "atanh", lambda f, x: 1 / ((1 - x) * (1 + x)))
define_function(Op.FMOD, "fmod", lambda f, a, b: ONE, lambda f, a, b: call(Op.RINT, (f - a) / b), is_step=True)
define_function(Op.FLOOR, lambda at: at.intrinsic("floor"), lambda f, x: ZERO, is_step=True)
define_function(Op.CEIL, lambda at: at.intrinsic("ceil"), lambda f, x: ZERO, is_step=True)
define_function(Op.RINT, lambda at: at.intrinsic("rint"), lambda f, x: ZERO, is_step=True)
define_function(Op.ERF, "erf", lambda f, x: 2 / ROOT_PI * exp(-(x * x)))
define_function(Op.ERFC, "erfc", lambda f, x: -2 / ROOT_PI * exp(-(x * x)))
define_function(Op.ERFINV, None, lambda f, x: ROOT_PI / 2 * exp(f * f))
define_function(Op.ERFCX, None, _erfcx_slope)
define_function(Op.DAWSN, None, lambda f, x: 1 - 2 * x * f)
define_function(Op.WRIGHTOMEGA, None, lambda f, x: f / (1 + f))
define_function(Op.GAMMA, None, lambda f, x: f * call(Op.PSI, x))
define_function(Op.GAMMALN, None, lambda f, x: call(Op.PSI, x))
define_function(Op.PSI, None, lambda f, x: _trigamma(x))
define_function(Op.RGAMMA, None, lambda f, x: -f * call(Op.PSI, x))
define_function(Op.BETA, None, lambda f, a, b: f * _log_beta_slope(a, b), lambda f, a, b: f * _log_beta_slope(b, a))
define_function(Op.BETALN, None, lambda f, a, b: _log_beta_slope(a, b), lambda f, a, b: _log_beta_slope(b, a))
define_function(
    Op.BINOM,
    None,
    lambda f, n, k: call(Op.ABSORB, f, call(Op.PSI, n + 1) - call(Op.PSI, n - k + 1)),
    lambda f, n, k: call(Op.ABSORB, f, call(Op.PSI, n - k + 1) - call(Op.PSI, k + 1)),
)
define_function(Op.GAMMAINC, None, _by_shape(0), lambda f, a, x: _gamma_density(a, x))
define_function(Op.GAMMAINCC, None, _by_shape(0), lambda f, a, x: -_gamma_density(a, x))
define_function(
    Op.BETAINC,
    None,
    _by_shape(0),
    _by_shape(1),
    lambda f, a, b, x: x ** (a - 1) * (1 - x) ** (b - 1) * exp(-log_beta(a, b)),
)
define_function(Op.GAMMAINCINV, None, _by_shape(0), lambda f, a, p: 1 / _gamma_density(a, f))
define_function(Op.JV, None, _BY_ORDER, _bessel_slope(-1, 0.5))
define_function(Op.YV, None, _BY_ORDER, _bessel_slope(-1, 0.5))
define_function(Op.IV, None, _BY_ORDER, _bessel_slope(1, 0.5))
define_function(Op.KV, None, _BY_ORDER, _bessel_slope(1, -0.5))
define_function(Op.IVE, None, _BY_ORDER, _scaled_bessel_slope(0.5, lambda x: where(x < 0, 1, -1)))
define_function(Op.KVE, None, _BY_ORDER, _scaled_bessel_slope(-0.5, lambda x: 1.0))
define_function(Op.EXPI, None, lambda f, x: exp(x) / x)
define_function(Op.EXP1, None, lambda f, x: -exp(-x) / x)
define_function(Op.NDTRI, None, lambda f, p: 1 / _normal(f))
define_function(Op.LOG_NDTR, None, lambda f, x: math.sqrt(2 / math.pi) / call(Op.ERFCX, x * -math.sqrt(0.5)))
define_function(
    Op.OWENS_T,
    None,
    lambda f, h, a: -0.5 * _normal(h) * call(Op.ERF, a * h * math.sqrt(0.5)),
    lambda f, h, a: exp(-0.5 * h * h * (1 + a * a)) / (2 * math.pi * (1 + a * a)),
)
define_function(Op.ELLIPK, None, lambda f, m: (call(Op.ELLIPE, m) - (1 - m) * f) / (2 * m * (1 - m)))
define_function(Op.ELLIPE, None, lambda f, m: (f - call(Op.ELLIPK, m)) / (2 * m))
define_function(
    Op.CHNDTR,
    None,
    lambda f, x, df, nc: _noncentral_density(x, df, nc),
    _by_shape(1),
    lambda f, x, df, nc: -_noncentral_density(x, df + 2, nc),
)

STEPS = frozenset(op for op, operation in OPERATIONS.items() if operation.is_step)
