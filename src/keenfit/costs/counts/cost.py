"""The cost of Poisson counts at points."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from keenfit.containers.uhi import is_tuple_of_axes
from keenfit.costs.cost import Cost
from keenfit.costs.counts.term import CountsTerm
from keenfit.costs.least_squares.cost import term_of_points
from keenfit.costs.reading import model_and_columns, named_variables, refuse_columns_as_parameters
from keenfit.data.arrays import Column, flat_beside, refuse, variable_beside
from keenfit.data.counts import counts_of
from keenfit.data.points import checked_points
from keenfit.data.selection import Selection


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
        if type(x) is tuple or is_tuple_of_axes(x):
            model, x = named_variables(model, x, measured)
        parsed, axes = model_and_columns(model, x, "x", partial(variable_beside, measured), is_grid=True)
        refuse_columns_as_parameters(parsed)
        readings = {"y": flat_beside(measured, axes[0])}
        super().__init__(term_of_points(CountsTerm, parsed, axes, readings, check=_checked_counts, scatter=False))


def _checked_counts(data: dict[str, Column]) -> Selection:
    selection, counts = checked_points(data), data["y"]
    is_wrong = np.isfinite(counts.values) & ((counts.values < 0) | (counts.values != np.rint(counts.values)))
    is_wrong &= True if counts.mask is None else ~counts.mask
    if selection.bad_rows is not None and is_wrong.ndim == 2 and not is_wrong.any(axis=1).all():
        return selection._replace(bad_rows=selection.bad_rows | is_wrong.any(axis=1))
    advice = (
        "; it must be a whole number from 0 up. Give what was counted, and put the time and the background in the"
        " model; or use LeastSquares."
    )
    refuse(counts, is_wrong, advice)
    return selection
