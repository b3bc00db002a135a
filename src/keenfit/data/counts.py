"""These functions tell plain counts from weighted ones, in whatever container they come."""

from __future__ import annotations

from typing import Any

import numpy as np

from keenfit.containers import uhi
from keenfit.containers.refusals import refuse_complex, without_uncertainty
from keenfit.containers.units import without_scale
from keenfit.data.arrays import Column, as_given
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError

# An error that was stored with three digits leaves its square so far off. Weights that truly gave a variance as close
# to the count would change an error by half a percent.
_ROUNDED_VARIANCE = 0.01
_ROUNDED_COUNT = 1e-6  # a few roundings in single precision


def are_plain_counts(counts: Column, variances: Array) -> bool:
    """Return whether the counts are whole numbers that are their own variances, but for rounding."""
    whole = np.rint(counts.values)
    with np.errstate(invalid="ignore"):
        is_whole = abs(counts.values - whole) <= _ROUNDED_COUNT * whole
        is_plain = is_whole & (abs(variances - whole) <= _ROUNDED_VARIANCE * whole)
    return bool((is_plain if counts.mask is None else is_plain | counts.mask).all())


def counts_of(name: str, value: Any) -> Column:
    """Return counts for a likelihood that takes no weights. They may have no other errors than Poisson's."""
    uhi.refuse_profile(name, value)
    if uhi.is_uhi(value) and value.variances() is None:
        raise InputError(
            f"{name} was filled with weights, scaled, added or subtracted, so it may not hold plain counts. If it does,"
            " give its .values()."
        )
    counts = without_scale(as_given(name, value))
    refuse_complex(counts)
    if counts.uncertainty is not None and are_plain_counts(counts, counts.uncertainty.errors**2):
        return counts._replace(values=np.asarray(np.rint(counts.values)), uncertainty=None)
    return without_uncertainty(counts, " They are not those of plain counts, so LeastSquares or Binned may suit it.")
