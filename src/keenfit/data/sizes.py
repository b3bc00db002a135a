"""Each count that a user gives, such as that of toys, has a greatest value for its kind."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from keenfit.errors import InputError

MOST_NUMBERS = 10**9  # one call may hold so many floats, which take 8 GB


class Counted(NamedTuple):
    """A kind of count has a greatest value, and advice on what to do if that seems too few."""

    most: int
    advice: str


FITS = Counted(10**7, "For more, make several calls with different seeds.")
TOYS = Counted(10**8, "That is enough to test at five standard deviations.")  # a test keeps one number of each
DRAWS = Counted(10**7, "For more, make several calls with different seeds.")
EVENTS = Counted(10**8, "For more, make several calls with one generator.")
POINTS = Counted(10**5, "Each is a fit of its own; take fewer, and interpolate between them.")
BINS = Counted(10**7, "With so many, fit the events unbinned.")
DRAWN = Counted(10**5, "A plot cannot show more.")
DATA = Counted(10**12, "Give the number of points in the data.")


def count_of(name: str, value: Any, kind: Counted, least: int = 1, numbers_each: int = 1) -> int:
    """Return the value as a whole number, or refuse it before any work is done.

    The job holds ``numbers_each`` floats for each item, which may lower the limit of its kind.
    """
    is_number = isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)
    most = min(kind.most, MOST_NUMBERS // numbers_each) if numbers_each > 1 else kind.most
    if is_number and value > most:
        cause = "" if most == kind.most else ", which is what 8 GB hold for a model of this size"
        raise InputError(f"{name} is more than the limit of {most:,}{cause}. {kind.advice}")
    if not is_number or not least <= value or value != int(value):
        raise InputError(f"{name} must be a whole number from {least} up, not {value!r}.")
    return int(value)
