"""These are exp, log, sin and cos on whole vectors: within 2 ulp, and as IEEE has them at 0, ∞, NaN and subnormals."""

from __future__ import annotations

import math
from collections.abc import Sequence

from keenfit.engine.math import coefficients
from keenfit.engine.targets.assembly import Writer

_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest whole number in the low bits
# A double has 52 bits of mantissa, and above them an exponent to which 1023 is added.
_MANTISSA = 2**52 - 1
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD  # the bits of √½
_UNDERFLOW = -746.0  # exp is 0 from here down
_OVERFLOW = 710.0  # and infinite from here up
TRIGONOMETRIC_REACH = 1e5  # beyond it three pieces of pi/2 are too few, and the C library takes over

Value = str | float


class VectorMath:
    """This writes the code of a function into a writer, and returns the name of its result."""

    def __init__(self, writer: Writer) -> None:
        self.out = writer

    def _operand(self, value: Value) -> str:
        return value if isinstance(value, str) else self.out.splat(value)

    def _float(self, op: str, a: Value, b: Value) -> str:
        return self.out.value(f"{op} {self.out.vector} {self._operand(a)}, {self._operand(b)}")

    def _fma(self, a: Value, b: Value, c: Value) -> str:
        return self.out.intrinsic("fmuladd", self.out.vector, *map(self._operand, (a, b, c)))

    def _int(self, op: str, a: str, b: str | int) -> str:
        second = b if isinstance(b, str) else f"splat (i64 {b})"
        return self.out.value(f"{op} {self.out.integers} {a}, {second}")

    def _bits(self, a: str) -> str:
        return self.out.value(f"bitcast {self.out.vector} {a} to {self.out.integers}")

    def _from_bits(self, a: str) -> str:
        return self.out.value(f"bitcast {self.out.integers} {a} to {self.out.vector}")

    def _select(self, condition: str, a: Value, b: Value) -> str:
        vector = self.out.vector
        return self.out.value(
            f"select {self.out.mask} {condition}, {vector} {self._operand(a)}, {vector} {self._operand(b)}"
        )

    def _polynomial(self, terms: Sequence[float], x: str, square: str) -> str:
        """Sum a polynomial, lowest power first. Even and odd powers run as two chains, which halves the latency."""
        chains: list[Value] = []
        for half in (terms[::2], terms[1::2]):
            value: Value = half[-1]
            for term in half[-2::-1]:
                value = self._fma(value, square, term)
            chains.append(value)
        return self._fma(chains[1], x, chains[0])

    def exp(self, x: str) -> str:
        """Write exp(x) as 2^k exp(r), where k is the whole number that leaves r nearest to 0."""
        x = self._select(self._float("fcmp olt", x, _UNDERFLOW), _UNDERFLOW, x)
        x = self._select(self._float("fcmp ogt", x, _OVERFLOW), _OVERFLOW, x)
        # The low bits get k plus twice the bias of an exponent, once for each of the two factors below.
        biased = self._fma(x, 1 / math.log(2), _ROUNDER + 2046)
        k = self._float("fsub", biased, _ROUNDER + 2046)
        r = self._fma(k, -coefficients.LN2[1], self._fma(k, -coefficients.LN2[0], x))
        square = self._float("fmul", r, r)
        series = self._polynomial(coefficients.EXP, r, square)
        value = self._float("fadd", self._fma(series, square, r), 1.0)
        # 2**k as two factors, so that subnormal and infinite results round as they should.
        bits = self._bits(biased)
        half = self._int("shl", self._int("lshr", bits, 1), 52)
        rest = self._int("sub", self._int("shl", bits, 52), half)
        return self._float("fmul", self._float("fmul", value, self._from_bits(half)), self._from_bits(rest))

    def log(self, x: str) -> str:
        """Write log(x) as k log(2) + log(1 + f)."""
        k, f = self._exponent_and_fraction(x)
        # log(1 + f) = 2 artanh(s) = f - s (f - s^2 P(s^2)), with s = f/(2 + f)
        s = self._float("fdiv", f, self._float("fadd", f, 2.0))
        z = self._float("fmul", s, s)
        polynomial = self._polynomial(coefficients.LOG, z, self._float("fmul", z, z))
        series = self._fma(polynomial, z, self._float("fsub", -0.0, f))
        small = self._fma(s, series, self._float("fmul", k, coefficients.LN2[1]))
        value = self._fma(k, coefficients.LN2[0], self._float("fadd", f, small))
        value = self._select(self._float("fcmp olt", x, math.inf), value, x)
        edge = self._select(self._float("fcmp oeq", x, 0.0), -math.inf, math.nan)
        return self._select(self._float("fcmp ole", x, 0.0), edge, value)

    def _exponent_and_fraction(self, x: str) -> tuple[str, str]:
        """Return k and f for which x = 2^k (1 + f), with 1 + f between √½ and √2."""
        is_subnormal = self._float("fcmp olt", x, 2.0**-1022)
        bits = self._bits(self._float("fmul", x, self._select(is_subnormal, 2.0**54, 1.0)))
        shifted = self._int("add", bits, (1023 << 52) - _ROOT_HALF_BITS)
        # In the low bits of 2^52, the exponent's field is read as a double without a conversion.
        exponent = self._from_bits(self._int("or", self._int("lshr", shifted, 52), (1023 + 52) << 52))
        k = self._float("fsub", exponent, self._select(is_subnormal, 2.0**52 + 1023 + 54, 2.0**52 + 1023))
        mantissa = self._from_bits(self._int("add", self._int("and", shifted, _MANTISSA), _ROOT_HALF_BITS))
        return k, self._float("fsub", mantissa, 1.0)

    def log1p(self, x: str) -> str:
        """Write log(1 + x), with a correction for what rounding took from 1 + x."""
        u = self._float("fadd", x, 1.0)
        lost = self._float("fdiv", self._float("fsub", x, self._float("fsub", u, 1.0)), u)
        value = self._float("fadd", self.log(u), self._select(self._float("fcmp ord", lost, lost), lost, 0.0))
        return self._select(self._float("fcmp oeq", x, 0.0), x, value)

    def cos(self, x: str) -> str:
        return self.sin(x, 1)

    def sin(self, x: str, quarter_turns: int = 0) -> str:
        """Write sin(x + quarter_turns π/2), for |x| within TRIGONOMETRIC_REACH."""
        rounded = self._fma(x, 2 / math.pi, _ROUNDER)
        k = self._float("fsub", rounded, _ROUNDER)
        r = x
        for piece in coefficients.HALF_PI:
            r = self._fma(k, -piece, r)
        z = self._float("fmul", r, r)
        square = self._float("fmul", z, z)
        sine = self._fma(self._float("fmul", r, z), self._polynomial(coefficients.SIN, z, square), r)
        sine = self._select(self._float("fcmp oeq", x, 0.0), x, sine)
        cosine = self._fma(z, self._fma(z, self._polynomial(coefficients.COS, z, square), -0.5), 1.0)
        quadrant = self._int("add", self._bits(rounded), quarter_turns)
        value = self._select(self._int("icmp eq", self._int("and", quadrant, 1), 0), sine, cosine)
        bits = self._bits(value)
        sign = self._int("shl", self._int("and", quadrant, 2), 62)  # the second half of a turn is negative
        return self._from_bits(self._int("xor", bits, sign))
