"""Whatever a container carries is used or refused. These functions refuse what an argument cannot use."""

from __future__ import annotations

from typing import Any

import numpy as np

from keenfit.containers.column import Column, at_index, first_true
from keenfit.containers.unwrapping import rows_differ, unwrap
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError

IN_UNITS_OF_THE_DATA = "Give plain numbers, in the units of the data."


def refuse_ragged(data: Column) -> None:
    """Refuse rows of different lengths."""
    if data.lengths is not None:
        raise rows_differ(data.name)


def refuse_complex(data: Column) -> None:
    """Refuse complex values."""
    if data.values.dtype.kind == "c":
        raise InputError(f"{data.name} is complex. Only LeastSquares takes complex numbers, as y and yerr.")


def refuse_masked(data: Column, advice: str) -> None:
    """Refuse a mask on values that cannot be left out."""
    if data.mask is not None and data.mask.any():
        raise InputError(f"{data.name} is masked{at_index(first_true(data.mask))}. {advice}")


def refuse_unit(data: Column, advice: str = IN_UNITS_OF_THE_DATA) -> None:
    """Refuse a quantity where there is no unit to convert it to. A unit that is only named labels plain numbers."""
    if data.unit is not None and not isinstance(data.unit, str):
        raise InputError(f"{data.name} has a unit. {advice}")


def without_uncertainty(data: Column, advice: str = "") -> Column:
    """Return values that are to be taken as exact, and refuse them if they are not."""
    if data.uncertainty is None:
        return data
    if (data.uncertainty.errors > 0).any():
        raise InputError(
            f"{data.name} has uncertainties, which cannot be used here.{advice} To take it as exact, give its values"
            " alone: unumpy.nominal_values(), the .data of an NDData, or the .values() of a histogram."
        )
    return data._replace(uncertainty=None)


def exact_column(name: str, value: Any, like: Column | None = None, *, difference: bool = False) -> Column:
    """Return an array of real numbers without uncertainties. The caller sees to its mask, unit and index."""
    data = unwrap(name, value, like, difference=difference)
    refuse_ragged(data)
    refuse_complex(data)
    return without_uncertainty(data)


def plain_numbers(name: str, value: Any, like: Column | None = None) -> Array:
    """Return a copy of numbers that may carry nothing else, but for a unit that converts to that of ``like``."""
    data = exact_column(name, value, like)
    refuse_masked(data, "Give a number there, or leave that entry out.")
    if like is None:
        refuse_unit(data)
    return np.array(data.values)
