"""The function that fits the same events unbinned and in several binnings."""

from __future__ import annotations

from typing import Any

import numpy as np

from keenfit.analyses.fitting import Limits, Values, fit
from keenfit.containers.refusals import plain_numbers
from keenfit.containers.unwrapping import is_array
from keenfit.costs.binned.cost import Binned
from keenfit.costs.labels import with_axes
from keenfit.costs.unbinned.cost import Unbinned, events_in_range
from keenfit.data.arrays import Column
from keenfit.data.sizes import BINS, count_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.results.binnings import Binnings

_SAME_EDGE = 1e-9  # as a share of the range: how far rounding may put an outer edge from its end


def compare_binnings(
    model: Any, events: Any, bins: Any, *, range: Any, start: Values = None, limits: Limits = None, fixed: Values = None
) -> Binnings:
    """Fit events unbinned and in each binning, to see what binning costs.

    ``bins`` lists numbers of equal bins, or arrays of edges (whose key in the results is their number of bins). A
    binned fit that fails is kept, with ``valid`` False. The other arguments are those of ``Unbinned`` and ``fit``.

    Examples
    --------
    >>> events = np.random.default_rng(1).exponential(size=500)
    >>> list(compare_binnings("exponential(tau)", events, [20, 5], range=(0, 9)).results)
    ['unbinned', 20, 5]
    """
    cost = Unbinned(model, events, range=range)
    [(predictor, _)] = cost.predictors
    if len(predictor.axes) > 1 or len(predictor.prediction.intervals[0]) > 1:
        raise InputError("compare_binnings works on one interval of one variable.")
    [[ends]] = predictor.prediction.intervals
    edges_by_count: dict[int, Array] = {}
    for binning in bins if np.iterable(bins) else [bins]:
        edges = _edges(binning, ends, predictor.axes[0])
        count = len(edges) - 1
        if count in edges_by_count:
            raise InputError(f"Two of the binnings have {count} bins.")
        edges_by_count[count] = edges
    unbinned = fit(cost, start=start, limits=limits, fixed=fixed)
    start = {**unbinned.values, **(start or {})}
    results: dict[Any, Any] = {"unbinned": unbinned}
    for count, edges in edges_by_count.items():
        binned = with_axes(Binned(model, np.histogram(events_in_range(cost), edges)), predictor.axes)
        results[count] = fit(binned, start=start, limits=limits, fixed=fixed, check=False)
    return Binnings(results)


def _edges(binning: Any, ends: tuple[float, float], axis: Column) -> Array:
    """Return the edges that a user has given, or those of so many equal bins, once they are known to span the range."""
    if is_array(binning):
        edges = plain_numbers("bins", binning, axis)
    else:
        count = count_of("bins", binning, BINS)
        if not np.isfinite(ends).all():
            raise InputError("Equal bins need a finite range.")
        edges = np.linspace(*ends, count + 1)
    are_sorted = edges.ndim == 1 and len(edges) > 1 and (np.diff(edges) > 0).all()
    if not are_sorted or not np.allclose(edges[[0, -1]], ends, rtol=0, atol=_SAME_EDGE * np.ptp(edges)):
        raise InputError("The edges of a binning must be sorted and run from one end of the range to the other.")
    return edges
