"""Numbers rounded to their errors."""

from __future__ import annotations

import math
from decimal import ROUND_HALF_EVEN, Context, Decimal
from typing import NamedTuple

_EXACT = Context(prec=800, rounding=ROUND_HALF_EVEN)  # enough for any two floats
_DIGITS_OF_A_FLOAT = 17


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


def number(value: float, digits: int = 4) -> Rounded:
    """To so many significant digits."""
    return Rounded(f"{value + 0.0:.{digits}g}")


def decimals(value: float, places: int = 2, *, signed: bool = False) -> Rounded:
    """For pulls, correlations and the like, which have a natural scale."""
    if not abs(value) < 1e7:
        return number(value)
    return Rounded(f"{value:{'+' * signed}z.{places}f}")


def percent(share: float) -> Rounded:
    return Rounded(f"{100 * share:.1f}%" if math.isfinite(share) else "nan")


def measured(value: float, error: float) -> Rounded:
    """The error to two significant digits, and the value to the same decimal place.

    Examples
    --------
    >>> print(measured(1.23456, 0.0996), measured(6.62607e-34, 2e-38), sep="; ")
    1.23 ± 0.10; (6.62607 ± 0.00020)e-34
    """
    value, error = float(value), float(error)
    if not (math.isfinite(value) and 0 < error < math.inf):
        return Rounded(number(value, 6 if error else 12).value, number(error, 2).value)
    short_error = Decimal(f"{error:.1e}")
    place = short_error.adjusted() - 1
    short_value = _EXACT.quantize(Decimal(value), Decimal(1).scaleb(place))
    leading = max(short_value.adjusted() if short_value else place, short_error.adjusted())
    if leading - place >= _DIGITS_OF_A_FLOAT:
        return Rounded(repr(value), number(error, 2).value)
    exponent = 0 if leading >= -4 and place <= 3 and (leading < 7 or place <= 0) else leading
    shown, doubt = (f"{part.scaleb(-exponent, _EXACT):zf}" for part in (short_value, short_error))
    return Rounded(shown, doubt, exponent)


def to_error(value: float, error: float) -> Rounded:
    """The value alone, rounded as if it had this error."""
    return measured(value, error)._replace(error="")


def error_alone(error: float) -> Rounded:
    return to_error(error, error)
