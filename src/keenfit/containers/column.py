"""The one form that every container is brought to."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from keenfit.containers.labels import Labels
from keenfit.engine.ir.graph import Array


class Uncertainty(NamedTuple):
    """The standard deviations that came with some values. They have the values' shape, and are NaN where there is none.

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
    """Plain numbers, with all that their container said about them.

    ``mask`` is None if nothing is masked. ``label`` is for plots. ``unit`` is 1 of the data's unit as a pint or astropy
    quantity, or the unit's name if the container had no more than that. ``labels`` has an entry for each axis that the
    container had, or none. If the rows differ in length, they lie end to end in ``values``, and ``lengths`` has the
    length of each. If its items came in units of different sizes, ``steps`` says for each value how much a step of 1 in
    its own unit is in ``unit``.
    """

    name: str
    values: Array
    mask: Array | None = None
    label: str = ""
    unit: Any = None
    labels: tuple[Labels, ...] = ()
    uncertainty: Uncertainty | None = None
    lengths: Array | None = None
    steps: Array | None = None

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


def library_of(value: Any) -> str:
    """Return the name of the package that defines the value's class."""
    return type(value).__module__.partition(".")[0]
