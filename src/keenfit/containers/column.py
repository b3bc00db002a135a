"""A column is the one form to which every container is brought."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from keenfit.containers.labels import Labels
from keenfit.engine.ir.graph import Array


class Uncertainty(NamedTuple):
    """An uncertainty holds the standard deviations that came with some values, and NaN where a value has none.

    ``shifts`` is given by the uncertainties package, which tracks correlations. For each value it holds a mapping from
    each independent source of error to the shift that one standard deviation of that source causes.
    """

    errors: Array
    shifts: Array | None = None

    def scaled(self, factor: float) -> Uncertainty:
        """Return the uncertainty of the values after they were multiplied by a factor above 0."""
        if self.shifts is None:
            return Uncertainty(np.asarray(self.errors * factor))
        shifts = np.empty(self.shifts.shape, dtype=object)
        for index, own in np.ndenumerate(self.shifts):
            shifts[index] = {source: shift * factor for source, shift in own.items()}
        return Uncertainty(np.asarray(self.errors * factor), shifts)


class Column(NamedTuple):
    """A column holds plain numbers, with all that their container said about them."""

    name: str  # what messages call the argument
    values: Array
    mask: Array | None = None  # true where a value is to be left out; None if none is
    label: str = ""  # the title of its axis in a plot
    unit: Any = None  # 1 of the unit as a pint or astropy quantity, or the unit's name if the container had only that
    labels: tuple[Labels, ...] = ()  # the index of each axis, if the container had any
    uncertainty: Uncertainty | None = None
    # Rows that differ in length lie end to end in the values, and this has the length of each.
    lengths: Array | None = None
    # If the items came in units of different sizes, this says for each value what 1 of its own unit is in ``unit``.
    steps: Array | None = None

    def as_masked_array(self) -> Array:
        """Return the values as a masked array."""
        return np.ma.array(self.values, mask=False if self.mask is None else self.mask)

    def rearranged(self, change: Callable[[Array], Array]) -> Column:
        """Return the column after a change of shape or order, which is made to its mask and uncertainty too."""
        mask = None if self.mask is None else change(self.mask)
        uncertainty = self.uncertainty
        if uncertainty is not None:
            shifts = None if uncertainty.shifts is None else change(uncertainty.shifts)
            uncertainty = Uncertainty(change(uncertainty.errors), shifts)
        steps = None if self.steps is None else change(self.steps)
        return self._replace(values=change(self.values), mask=mask, uncertainty=uncertainty, steps=steps)


def shown_index(index: tuple[Any, ...]) -> str:
    """Return an index as users would write it: 3, or (0, 3)."""
    return str(int(index[0])) if len(index) == 1 else str(tuple(map(int, index)))


def first_true(flags: Array) -> tuple[Any, ...]:
    """Return the index of the first true entry."""
    return np.unravel_index(np.argmax(flags), flags.shape)


def at_index(index: tuple[Any, ...]) -> str:
    """Return the words that say in a message where a value is. A single number needs none."""
    return f" at index {shown_index(index)}" if index else ""


def library_of(value: Any) -> str:
    """Return the name of the package that defines the value's class."""
    return type(value).__module__.partition(".")[0]
