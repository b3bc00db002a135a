"""These functions read numbers of the uncertainties package, and keep the sources of their errors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from keenfit.containers.column import Column, Uncertainty
from keenfit.engine.ir.graph import Array

# A shift below this share of the largest one that its source causes is the rounding that a cancellation has left.
_CANCELLED = 1e-11


def has_uncertainty(kind: type) -> bool:
    """Return whether this is a class of numbers of the uncertainties package."""
    return hasattr(kind, "std_dev") and hasattr(kind, "derivatives")


def of_uncertain_numbers(items: Sequence[Any], name: str) -> Column:
    """Return numbers of the uncertainties package as a column that keeps their sources of error."""
    shifts = np.empty(len(items), dtype=object)
    for k, item in enumerate(items):
        # A source without an error may have a slope that is not finite.
        uncertain = [(source, slope) for source, slope in item.derivatives.items() if slope and source.std_dev]
        shifts[k] = {source: slope * source.std_dev for source, slope in uncertain}
    _clear_cancelled(shifts)
    errors = np.array([math.hypot(*own.values()) for own in shifts])
    values = np.array([item.nominal_value for item in items], dtype=np.float64)
    return Column(name, values, uncertainty=Uncertainty(errors, shifts))


def _clear_cancelled(shifts: Array) -> None:
    """Take all shifts from a value whose errors cancel but for rounding, as those of the first in v/v[0] do.

    Taken for an error, that rounding would have the correlations of a true measurement of its sources.
    """
    largest: dict[Any, float] = {}
    for own in shifts:
        for source, shift in own.items():
            largest[source] = max(largest.get(source, 0.0), abs(shift))
    for own in shifts:
        if all(abs(shift) < _CANCELLED * largest[source] for source, shift in own.items()):
            own.clear()
