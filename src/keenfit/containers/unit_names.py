"""Units that are only named, as in xarray's attributes: what their spelling shows without a library of units."""

from __future__ import annotations

import re

DEGREES = re.compile(r"°|deg|degrees?(_?(north|east|N|E))?")  # those of netCDF's conventions, too
_FACTOR = re.compile(r"\s*(?P<slash>/)?\s*[*.]?\s*(?P<symbol>°?[^\W\d²]+)(?:\^|\*\*)?(?P<power>-?\d|²)?")
_SPELLINGS = {
    "s": "sec second seconds",
    "min": "minute minutes",
    "h": "hr hour hours",
    "d": "day days",
    "m": "meter meters metre metres",
    "K": "kelvin Kelvin degK",
    "°C": "degC deg_C celsius Celsius degree_Celsius degrees_Celsius",
}
_SYMBOLS = {spelling: symbol for symbol, spellings in _SPELLINGS.items() for spelling in spellings.split()}


def _powers(name: str) -> dict[str, int]:
    """Return the power of each symbol in a name such as m/s or m s-1. A name of another form is one symbol."""
    factors = list(_FACTOR.finditer(name))
    if "".join(factor[0] for factor in factors) != name:
        return {name: 1}
    powers: dict[str, int] = {}
    for factor in factors:
        power = int((factor["power"] or "1").replace("²", "2"))
        symbol = _SYMBOLS.get(factor["symbol"], factor["symbol"])
        powers[symbol] = powers.get(symbol, 0) + (-power if factor["slash"] else power)
    return powers


def are_one_unit(name: str, other: str) -> bool:
    """Return whether two names are spellings of one unit."""
    return _powers(name) == _powers(other)


def suits_errors(name: str, of_values: str) -> bool:
    """Return whether errors whose unit has this name are in the unit of their values.

    A step of 1 K is one of 1 °C. And xarray keeps the attributes through arithmetic, so the root of a variance or of an
    inverse variance still names the square of the unit, or its inverse.
    """
    own, wanted = (_powers(one) for one in (name, of_values))
    own, wanted = ({symbol.replace("°C", "K"): power for symbol, power in one.items()} for one in (own, wanted))
    return any(own == {symbol: left_over * power for symbol, power in wanted.items()} for left_over in (1, 2, -2))
