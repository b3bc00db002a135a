"""A complex number is a pair of real graphs. Its functions have NumPy's and SciPy's names."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

from keenfit.engine.ir.graph import ONE, ZERO, Node, const, equal, held, where, wrap
from keenfit.engine.ir.operation import Op
from keenfit.engine.math import functions as real
from keenfit.engine.math.functions import ROOT_PI, call

_LONGEST_POWER = 16  # a whole one up to here is a product
_STIRLING_FROM = 8  # steps of the recurrence; from there the series of log Γ is exact


@dataclass(frozen=True)
class Complex:
    """This is a complex number, as the graphs of its two parts."""

    real: Node
    imag: Node

    @classmethod
    def of(cls, value: Complex | Node | complex) -> Complex:
        if isinstance(value, Complex):
            return value
        if isinstance(value, Node):
            return cls(value, ZERO)
        return cls(const(value.real), const(value.imag))

    def __add__(self, other: Any) -> Complex:
        other = Complex.of(other)
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Any) -> Complex:
        other = Complex.of(other)
        return Complex(self.real - other.real, self.imag - other.imag)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __mul__(self, other: Any) -> Complex:
        other = Complex.of(other)
        return Complex(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)

    def __truediv__(self, other: Any) -> Complex:
        other = Complex.of(other)
        if other.imag is ZERO:
            return Complex(self.real / other.real, self.imag / other.real)
        if other.real is ZERO:
            return Complex(self.imag / other.imag, -self.real / other.imag)
        return Complex.of(self * other.conjugate() / other.norm())

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def norm(self) -> Node:
        """Return the square of the absolute value."""
        return self.real * self.real + self.imag * self.imag

    def angle(self) -> Node:
        return call(Op.ARCTAN2, self.imag, self.real)

    def size(self) -> Node:
        """Return the absolute value."""
        return abs(self.real + self.imag) if ZERO in (self.real, self.imag) else real.sqrt(self.norm())


_ONE = Complex(ONE, ZERO)
_I = Complex(ZERO, ONE)


def choose(condition: Node, a: Any, b: Any) -> Complex:
    """Return ``a`` where the condition is not 0, and else ``b``."""
    a = Complex.of(a)
    b = Complex.of(b)
    return Complex(where(condition, a.real, b.real), where(condition, a.imag, b.imag))


def exp(z: Complex) -> Complex:
    return (_ONE if z.imag is ZERO else Complex(call(Op.COS, z.imag), call(Op.SIN, z.imag))) * real.exp(z.real)


def log(z: Complex) -> Complex:
    return Complex(real.log(z.size()), z.angle())


def sqrt(z: Complex) -> Complex:
    """Return the principal root. Its larger part is found first, since the smaller would cancel."""
    larger = real.sqrt(0.5 * (z.size() + abs(z.real)))
    smaller = where(larger, z.imag / (2 * larger), 0)
    return choose(z.real < 0, Complex(abs(smaller), where(z.imag < 0, -larger, larger)), Complex(larger, smaller))


def power(z: Complex, exponent: Complex) -> Complex:
    """Return the principal power, as a product or a root where the exponent allows."""
    if exponent.imag is ZERO and exponent.real.op is Op.CONST:
        number = exponent.real.number
        if abs(number) <= _LONGEST_POWER and (number.is_integer() or abs(number) == 0.5):
            whole = reduce(Complex.__mul__, [z] * int(abs(number)), _ONE) if number.is_integer() else sqrt(z)
            return _ONE / whole if number < 0 else whole
    at_zero = where(held(exponent.real) > 0, 0, where(held(exponent.size()), math.nan, 1))
    return choose(z.size(), exp(exponent * log(z)), at_zero)


def _hyperbolic(z: Complex, first: Op, second: Op) -> Complex:
    return Complex(call(first, z.real) * call(Op.COS, z.imag), call(second, z.real) * call(Op.SIN, z.imag))


def sinh(z: Complex) -> Complex:
    return _hyperbolic(z, Op.SINH, Op.COSH)


def cosh(z: Complex) -> Complex:
    return _hyperbolic(z, Op.COSH, Op.SINH)


def tanh(z: Complex) -> Complex:
    """Return tanh(z) in a form that stays finite where sinh and cosh overflow, as in a finite Warburg element."""
    along = call(Op.TANH, z.real)
    across = call(Op.TAN, z.imag)
    return Complex(along, across) / Complex(ONE, along * across)


def arctan(z: Complex) -> Complex:
    return (log(_ONE - _I * z) - log(_ONE + _I * z)) * 0.5j


def wofz(z: Complex) -> Complex:
    """Return Faddeeva's function: from the Voigt profile above the real axis, and by reflection below it."""
    from keenfit.engine.math.special import voigt_profile

    arguments = z.real, const(math.sqrt(0.5)), abs(z.imag)
    above = Complex(call(Op.VOIGT_PROFILE, *arguments), voigt_profile(*arguments, imaginary=True)) * ROOT_PI
    return choose(z.imag < 0, exp(-(z * z)) * 2 - above.conjugate(), above)


def erfc(z: Complex) -> Complex:
    right = choose(z.real < 0, -z, z)
    tail = exp(-(z * z)) * wofz(_I * right)
    return choose(z.real < 0, -tail + 2, tail)


def loggamma(z: Complex) -> Complex:
    """Return the principal branch of log Γ, which is reflected from 1 − z where the real part is not above 0."""
    is_right = held(z.real) > 0
    right = _loggamma_on_the_right(choose(is_right, z, _ONE - z))
    # The logarithm of the sine jumps by a whole turn at every other pole, and these turns undo that.
    turns = call(Op.FLOOR, held(z.real) / 2 + 0.25) * where(held(z.imag) < 0, -1, 1)
    sine = sinh(_I * z * math.pi) / _I
    left = Complex(const(math.log(math.pi)), 2 * math.pi * turns) - log(sine) - right
    return choose(is_right, right, left)


def _loggamma_on_the_right(z: Complex) -> Complex:
    """Return log Γ for a real part above 0, by Stirling's series and the recurrence."""
    far = z + _STIRLING_FROM
    steps = [log(z + k) for k in range(_STIRLING_FROM)]
    inverse = _ONE / far
    series = Complex.of(0j)
    for coefficient in (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12):
        series = series * inverse * inverse + coefficient
    whole = (far - 0.5) * log(far) - far + 0.5 * math.log(2 * math.pi) + series * inverse
    return reduce(Complex.__sub__, steps, whole)


def _polyval(coefficients: list[Any], z: Complex) -> Complex:
    return reduce(lambda value, coefficient: value * z + coefficient, coefficients, Complex.of(0j))


# These functions take a Complex for each number.
COMPLEX: dict[str, Callable[..., Complex | Node]] = {
    "add": Complex.__add__,
    "subtract": Complex.__sub__,
    "multiply": Complex.__mul__,
    "divide": Complex.__truediv__,
    "negative": Complex.__neg__,
    "positive": lambda z: z,
    "copy": lambda z: z,
    "power": power,
    "square": lambda z: z * z,
    "reciprocal": lambda z: _ONE / z,
    "absolute": Complex.size,
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "conjugate": Complex.conjugate,
    "angle": lambda z, deg=None: z.angle() * where(wrap(deg.real if deg else 0), 180 / math.pi, 1),
    "equal": lambda a, b: where(equal(a.real, b.real), equal(a.imag, b.imag), 0),
    "where": lambda condition, x, y: choose(condition.size(), x, y),
    "zeros_like": lambda z: Complex.of(0j),
    "ones_like": lambda z: _ONE,
    "full_like": lambda z, fill_value: fill_value,
    "polyval": _polyval,
    "exp": exp,
    "expm1": lambda z: exp(z / 2) * sinh(z / 2) * 2,
    "log": log,
    "log10": lambda z: log(z) / math.log(10),
    "sqrt": sqrt,
    "sinh": sinh,
    "cosh": cosh,
    "tanh": tanh,
    "sin": lambda z: sinh(_I * z) / _I,
    "cos": lambda z: cosh(_I * z),
    "tan": lambda z: tanh(_I * z) / _I,
    "arctan": arctan,
    "arctanh": lambda z: arctan(_I * z) / _I,
    "wofz": wofz,
    "erfcx": lambda z: wofz(_I * z),
    "erfc": erfc,
    "erf": lambda z: _ONE - erfc(z),
    "loggamma": loggamma,
}
COMPLEX |= {"abs": Complex.size, "conj": Complex.conjugate, "pow": power, "ln": log}
