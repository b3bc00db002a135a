"""The rounding of numbers for display. ``Quoted`` has the one rule for the digits of a value."""

from __future__ import annotations

import math
from decimal import ROUND_HALF_EVEN, Context, Decimal
from typing import NamedTuple

# Significant digits of numbers that have no error to round them to.
DIGITS_OF_A_LIMIT = 3
DIGITS_OF_A_RATIO = 3
DIGITS_WITHOUT_ERROR = 6
DIGITS_OF_A_FIXED_VALUE = 7
DIGITS_OF_A_MINIMUM = 8
_DIGITS_OF_AN_EXACT_VALUE = 12
_DIGITS_OF_A_FLOAT = 17
_DIGITS_OF_AN_ERROR = 2

_EXACT = Context(prec=800, rounding=ROUND_HALF_EVEN)  # enough for any two floats
# A side of an interval that is so small a share of the value is the rounding of a side of length 0.
_ROUNDING = 1e-15
# For a value on a limit, a side below this share of the other says only how near the solver came. A longer side is
# real, as along a limit on a combination.
_SLIVER = 0.01
# A number is written without a power of ten unless it is below 10⁻⁴, or needs more than three zeros to fill its
# places, or needs any such zeros and reaches 10⁷.
_LEAST_PLAIN_POWER = -4
_MOST_FILLING_ZEROS = 3
_LEAST_LARGE_POWER = 7


class Rounded(NamedTuple):
    """A number as it is shown, with its error if it has one. Both are in units of 10 to the ``exponent``."""

    value: str
    error: str = ""
    exponent: int = 0

    def __str__(self) -> str:
        power = f"e{self.exponent:+03d}" if self.exponent else ""
        if not self.error:
            return self.value + power
        return f"({self.value} ± {self.error}){power}" if power else f"{self.value} ± {self.error}"


class Quoted(NamedTuple):
    """A value with what is known of its uncertainty, which decides the digits to which it is shown.

    The value and both ends of its interval are rounded to two digits of the interval's finer side. The symmetric error
    decides only if there is no such side, since it may be far larger or smaller than the interval.

    Examples
    --------
    >>> half = Quoted(44.0412, 210, interval=(43.9531, 44.1322))
    >>> print(half.with_error(), *half.ends(), sep="; ")
    44.041 ± 210; 43.953; 44.132
    """

    value: float
    error: float
    interval: tuple[float, float] | None = None
    is_on_a_limit: bool = False

    @property
    def precision(self) -> float:
        """The length to whose first two digits the value is shown."""
        if self.interval is None:
            return self.error
        low, high = self.interval
        shorter, longer = sorted([self.value - low, high - self.value])
        ends_on_the_limit = self.is_on_a_limit and shorter < _SLIVER * longer
        sides = [longer] if ends_on_the_limit else [shorter, longer]
        usable = [side for side in sides if _ROUNDING * abs(self.value) < side < math.inf]
        return min(usable, default=self.error)

    def with_error(self) -> Rounded:
        """Return the value with its symmetric error."""
        return self.with_error_of(self.value, self.error)

    def with_error_of(self, value: float, error: float) -> Rounded:
        """Return another estimate of the same quantity, such as a mean beside a median, to the same digits."""
        return _rounded(float(value), float(error), float(self.precision))

    def alone(self) -> Rounded:
        """Return the value without its error."""
        return to_error(self.value, self.precision)

    def ends(self) -> tuple[Rounded, Rounded]:
        """Return the ends of the interval."""
        assert self.interval is not None
        low, high = self.interval
        return to_error(low, self.precision), to_error(high, self.precision)


def measured(value: float, error: float) -> Rounded:
    """Return the error to two significant digits, and the value to the same decimal place.

    Examples
    --------
    >>> print(measured(1.23456, 0.0996), measured(6.62607e-34, 2e-38), sep="; ")
    1.23 ± 0.10; (6.62607 ± 0.00020)e-34
    """
    return Quoted(value, error).with_error()


def to_error(value: float, error: float) -> Rounded:
    """Return the value alone, rounded as if it had this error."""
    return measured(value, error)._replace(error="")


def error_alone(error: float) -> Rounded:
    """Return an error to two significant digits."""
    return to_error(error, error)


def _rounded(value: float, error: float, precision: float) -> Rounded:
    """Return the value and its error, to the decimal place of the second digit of ``precision``."""
    if not (math.isfinite(value) and 0 < precision < math.inf):
        digits = DIGITS_WITHOUT_ERROR if precision else _DIGITS_OF_AN_EXACT_VALUE
        return Rounded(number(value, digits).value, number(error, _DIGITS_OF_AN_ERROR).value)
    last_power = _two_digits(precision).adjusted() - 1
    short_value = _to_power(value, last_power)
    first_power = max(short_value.adjusted(), last_power + 1)
    if first_power - last_power >= _DIGITS_OF_A_FLOAT:
        return Rounded(repr(value), number(error, _DIGITS_OF_AN_ERROR).value)
    exponent = _exponent(first_power, last_power)
    return Rounded(_in_units(short_value, exponent), _error_beside_value(error, last_power, exponent), exponent)


def _error_beside_value(error: float, last_power: int, exponent: int) -> str:
    """Return an error to the value's last place; or, if it is of quite another size, to two digits of its own."""
    if not 0 < error < math.inf:
        return number(error).value
    short_error = _to_power(error, last_power)
    if short_error and short_error.adjusted() - last_power <= _DIGITS_OF_AN_ERROR:
        return _in_units(short_error, exponent)
    return f"{float(_two_digits(error).scaleb(-exponent, _EXACT)):g}"


def _exponent(first_power: int, last_power: int) -> int:
    """Return the power of ten to write after a number whose first and last digits have these powers."""
    is_small = first_power < _LEAST_PLAIN_POWER
    is_large = last_power > _MOST_FILLING_ZEROS or (last_power > 0 and first_power >= _LEAST_LARGE_POWER)
    return first_power if is_small or is_large else 0


def _two_digits(size: float) -> Decimal:
    return Decimal(f"{size:.1e}")


def _to_power(value: float, power: int) -> Decimal:
    return _EXACT.quantize(Decimal(value), Decimal(1).scaleb(power))


def _in_units(value: Decimal, exponent: int) -> str:
    return f"{value.scaleb(-exponent, _EXACT):zf}"


def number(value: float, digits: int = 4) -> Rounded:
    """Return a number to so many significant digits."""
    return Rounded(f"{value + 0.0:.{digits}g}")  # the sum turns −0 into 0


def roughly(value: float) -> Rounded:
    """Return a large count to two significant digits, with its zeros written out."""
    return number(float(_two_digits(value)), DIGITS_OF_A_MINIMUM)


def chance(pvalue: float) -> Rounded:
    """Return a p-value to two significant digits."""
    return number(pvalue, 2)


def decimals(value: float, places: int = 2, *, signed: bool = False) -> Rounded:
    """Return a number that has a natural scale, such as a pull or a correlation, to so many decimal places."""
    if not abs(value) < 10**_LEAST_LARGE_POWER:
        return number(value)
    sign = "+" if signed else ""
    return Rounded(f"{value:{sign}z.{places}f}")


def percent(share: float) -> Rounded:
    """Return a share in per cent, to one decimal place."""
    return Rounded(f"{share:.1%}" if math.isfinite(share) else "nan")
