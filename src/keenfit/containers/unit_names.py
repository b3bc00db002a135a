"""Some units are only named, in xarray's attributes or in a file's headings. These functions read their spelling."""

from __future__ import annotations

import re

DEGREES = re.compile(r"°|deg|degrees?(_?(north|east|N|E))?")  # netCDF's conventions add the direction

# The spellings are compared in lower case, and without spaces and underscores.
_SPELLINGS = {
    "s": "sec second seconds",
    "min": "minute minutes",
    "h": "hr hour hours",
    "d": "day days",
    "m": "meter meters metre metres",
    "K": "kelvin degk degreek degreesk",
    "°C": "°c celsius degc degreec degreesc degcelsius degreecelsius degreescelsius",
}
_SYMBOLS = {spelling: symbol for symbol, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_FACTOR = re.compile(r"\s*(?P<slash>/)?\s*[*.]?\s*(?P<symbol>°?[^\W\d²]+)(?:\^|\*\*)?(?P<power>-?\d|²)?")

_DECADES = {"f": -15, "p": -12, "n": -9, "u": -6, "µ": -6, "μ": -6, "m": -3, "c": -2, "h": 2, "k": 3, "M": 6, "G": 9}
# Only plain symbols are taken apart: "min" is no thousandth of an inch, and in "km2" the prefix is squared too.
_PREFIXED = re.compile(
    rf"(?P<prefix>[{''.join(_DECADES)}]?)(?P<symbol>m|s|g|A|K|V|W|J|N|T|F|H|C|Hz|Pa|eV|Jy|bar|mol|rad|[Oo]hm|Ω)"
)

# xarray keeps attributes through arithmetic, so errors that were computed from a variance or an inverse variance
# still name the square of the unit, or its inverse.
_LEFTOVER_POWERS = (1, 2, -2)


def are_one_unit(name: str, other: str) -> bool:
    """Return whether two names are spellings of one unit."""
    return _powers(name) == _powers(other)


def suits_errors(name: str, of_values: str) -> bool:
    """Return whether errors whose attributes name this unit are in the unit of their values."""
    own = _powers_of_step(name)
    wanted = _powers_of_step(of_values)
    return any(own == _raised(wanted, exponent) for exponent in _LEFTOVER_POWERS)


def error_factor(of_errors: str, of_values: str) -> float | None:
    """Return the factor that brings errors to the unit of their values, or None if it is unknown.

    An empty name means that both have the same unit.
    """
    given = _without_origin(of_errors)
    wanted = _without_origin(of_values)
    if not given or not wanted or _powers_of_step(given) == _powers_of_step(wanted):
        return 1.0
    old = _PREFIXED.fullmatch(given)
    new = _PREFIXED.fullmatch(wanted)
    if old is None or new is None or old["symbol"] != new["symbol"]:
        return None
    return 10.0 ** (_DECADES.get(old["prefix"], 0) - _DECADES.get(new["prefix"], 0))


def _symbol(spelling: str) -> str:
    """Return the usual symbol for a spelling, such as s for seconds. Any other text stays as it is."""
    return _SYMBOLS.get(re.sub("[ _]", "", spelling.lower()), spelling)


def _without_origin(name: str) -> str:
    """Return the unit of a difference, for which it does not matter where a scale of time or temperature begins."""
    symbol = _symbol(name.partition(" since ")[0].strip())
    return "K" if symbol == "°C" else symbol


def _powers(name: str) -> dict[str, int]:
    """Return the power of each symbol in a name such as m/s or m s-1. A name of another form is one symbol."""
    name = _symbol(name)
    factors = list(_FACTOR.finditer(name))
    if "".join(factor[0] for factor in factors) != name:
        return {name: 1}
    powers: dict[str, int] = {}
    for factor in factors:
        power = int((factor["power"] or "1").replace("²", "2"))
        if factor["slash"]:
            power = -power
        symbol = _symbol(factor["symbol"])
        powers[symbol] = powers.get(symbol, 0) + power
    return powers


def _powers_of_step(name: str) -> dict[str, int]:
    """Return the powers in the unit of a difference, where a step of 1 °C is one of 1 K."""
    return {_without_origin(symbol): power for symbol, power in _powers(name).items()}


def _raised(powers: dict[str, int], exponent: int) -> dict[str, int]:
    return {symbol: exponent * power for symbol, power in powers.items()}
