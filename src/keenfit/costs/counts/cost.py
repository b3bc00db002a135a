"""This is the cost of counts at points, as users ask for it."""

from __future__ import annotations

import math
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from keenfit.costs.columns import Points
from keenfit.costs.cost import Cost
from keenfit.costs.noise.base import Noise
from keenfit.costs.noise.counts import Poisson
from keenfit.costs.noise.negative_binomial import NegativeBinomial
from keenfit.costs.points.making import Given, checked, term_of_points
from keenfit.costs.reading import is_tuple, model_and_columns, named_variables, refuse_columns_as_parameters
from keenfit.data.arrays import flat_beside, refuse, variable_beside
from keenfit.data.counts import counts_of
from keenfit.data.points import checked_points
from keenfit.data.selection import Selection
from keenfit.errors import InputError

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
    dispersion
        For counts that scatter more than Poisson numbers. They are then negative binomial, with the variance
        mean + dispersion × mean². A name fits it as a further parameter, from 0 up. A number is a known dispersion,
        and 0 gives the Poisson fit.

    Examples
    --------
    >>> cost = Counts("a*exp(-x/tau) + c", [0, 1, 2, 3, 4], [81, 42, 19, 13, 7])
    >>> cost = Counts("a*exp(-x/tau)", [0, 1, 2, 3, 4], [95, 28, 31, 6, 7], dispersion="alpha")
    """

    def __init__(self, model: Any, x: Any, counts: Any, *, dispersion: float | str | None = None) -> None:
        noise = _noise_of(dispersion)
        measured = counts_of("counts", counts)
        if is_tuple(x):
            model, x = named_variables(model, x, measured)
        parsed, axes = model_and_columns(model, x, "x", partial(variable_beside, measured), is_grid=True)
        refuse_columns_as_parameters(parsed)
        points = checked(parsed, axes, {Points.y.key: flat_beside(measured, axes[0])}, _checked_counts)
        super().__init__(term_of_points(parsed, points, noise))


def _noise_of(dispersion: Any) -> Noise:
    """Return the noise model for the dispersion that the user gave."""
    if dispersion is None:
        return Poisson()
    if isinstance(dispersion, str) and dispersion.isidentifier():
        return NegativeBinomial(str(dispersion))
    if isinstance(dispersion, bool) or not isinstance(dispersion, Real):
        raise InputError(
            f"dispersion takes one number, such as 0.1, or a name to fit it by, such as 'alpha'; not {dispersion!r}."
        )
    known = float(dispersion)
    if not 0 <= known < math.inf:
        raise InputError(
            f"dispersion is {known:g}; it must be a finite number from 0 up. For counts that scatter less than Poisson"
            " numbers, use LeastSquares."
        )
    return NegativeBinomial(known) if known else Poisson()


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
