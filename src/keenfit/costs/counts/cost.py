"""This is the cost of counts at points, as users ask for it."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from keenfit.costs.columns import Points
from keenfit.costs.cost import Cost
from keenfit.costs.noise.counts import Poisson
from keenfit.costs.points.making import Given, checked, term_of_points
from keenfit.costs.reading import is_tuple, model_and_columns, named_variables, refuse_columns_as_parameters
from keenfit.data.arrays import flat_beside, refuse, variable_beside
from keenfit.data.counts import counts_of
from keenfit.data.points import checked_points
from keenfit.data.selection import Selection

_NOT_A_COUNT = (
    "; it must be a whole number from 0 up. Give what was counted, and put the time and the background in the model;"
    " or use LeastSquares."
)


class Counts(Cost):
    """The Poisson likelihood of counts whose mean is the model at x, such as a spectrum or a decay in channels.

    Unlike ``Binned``, it takes the model at each point, with no integral over a bin and no normalisation. So the
    function may look along x, as one does that convolves with a measured response.

    Parameters
    ----------
    model, x
        As for ``LeastSquares``.
    counts
        Whole numbers, as they were counted: not rates, and with no background taken off. Masked ones are left out.

    Examples
    --------
    >>> cost = Counts("a*exp(-x/tau) + c", [0, 1, 2, 3, 4], [81, 42, 19, 13, 7])
    """

    def __init__(self, model: Any, x: Any, counts: Any) -> None:
        measured = counts_of("counts", counts)
        if is_tuple(x):
            model, x = named_variables(model, x, measured)
        parsed, axes = model_and_columns(model, x, "x", partial(variable_beside, measured), is_grid=True)
        refuse_columns_as_parameters(parsed)
        points = checked(parsed, axes, {Points.y.key: flat_beside(measured, axes[0])}, _checked_counts)
        super().__init__(term_of_points(parsed, points, Poisson()))


def _checked_counts(given: Given) -> Selection:
    """Return the checked points, whose readings must be counts. In a batch a bad row fails alone."""
    selection = checked_points(given)
    counts = given[Points.y.key]
    is_wrong = np.isfinite(counts.values) & ((counts.values < 0) | (counts.values != np.rint(counts.values)))
    if counts.mask is not None:
        is_wrong &= ~counts.mask
    if selection.bad_rows is not None and is_wrong.ndim == 2 and not is_wrong.any(axis=1).all():
        return selection._replace(bad_rows=selection.bad_rows | is_wrong.any(axis=1))
    refuse(counts, is_wrong, _NOT_A_COUNT)
    return selection
