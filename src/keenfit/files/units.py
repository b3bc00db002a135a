"""Bringing the errors that a file declares into the unit of their values."""

from __future__ import annotations

import re

_POWERS = {"f": -15, "p": -12, "n": -9, "u": -6, "µ": -6, "μ": -6, "m": -3, "c": -2, "h": 2, "k": 3, "M": 6, "G": 9}
# Only plain symbols are taken apart: "min" is no thousandth of an inch, and in "km2" the prefix is squared too.
_PREFIXED = re.compile(rf"([{''.join(_POWERS)}]?)(m|s|g|A|K|V|W|J|N|T|F|H|C|Hz|Pa|eV|Jy|bar|mol|rad|[Oo]hm|Ω)")
_KELVIN_STEPS = re.compile(r"(?i)kelvin|celsius|°C|deg(?:rees?)?[ _]?(?:C|K|celsius)")


def error_factor(of_errors: str, of_values: str) -> float | None:
    """Return the factor from the first unit to the second, or None if it is unknown. No unit means the same one."""
    given = _of_differences(of_errors)
    wanted = _of_differences(of_values)
    if given == wanted or not given or not wanted:
        return 1.0
    old = _PREFIXED.fullmatch(given)
    new = _PREFIXED.fullmatch(wanted)
    if old is None or new is None or old[2] != new[2]:
        return None
    return 10.0 ** (_POWERS.get(old[1], 0) - _POWERS.get(new[1], 0))


def _of_differences(unit: str) -> str:
    """Return the unit of a difference, for which it does not matter where a scale of time or temperature begins."""
    step = unit.partition(" since ")[0].strip()
    return "K" if _KELVIN_STEPS.fullmatch(step) else step
