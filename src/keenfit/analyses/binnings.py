"""The same events fitted unbinned and in several binnings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from keenfit.analyses.fitting import Limits, Values, fit
from keenfit.containers.refusals import plain_numbers
from keenfit.containers.unwrapping import is_array
from keenfit.costs.binned.cost import Binned
from keenfit.costs.labels import with_axes
from keenfit.costs.unbinned.cost import Unbinned, events_in_range
from keenfit.data.sizes import BINS, count_of
from keenfit.errors import InputError
from keenfit.inference.estimate import ByName
from keenfit.report.shown import Shown
from keenfit.report.statistics import Comparison, comparisons_of
from keenfit.results.result import Result, record_of

if TYPE_CHECKING:
    from keenfit.report.document import Document


@dataclass(frozen=True, repr=False)
class Binnings(Shown):
    """``results["unbinned"]``, and ``results[20]`` for 20 bins. It prints as a table, and plots."""

    results: Mapping[Any, Result]

    @property
    def shifts(self) -> Mapping[Any, Mapping[str, float]]:
        """For each binning, how far each parameter lies from the unbinned fit, in that fit's errors."""
        base = self.results["unbinned"]
        free = [name for name in base.names if base.errors[name]]
        return {
            key: ByName({name: (result.values[name] - base.values[name]) / base.errors[name] for name in free})
            for key, result in self.results.items()
            if result is not base
        }

    def _comparisons(self) -> list[Comparison]:
        return comparisons_of(
            {
                key if key == "unbinned" else f"{key} bins": record_of(result).summary
                for key, result in self.results.items()
            }
        )

    def _document(self) -> Document:
        from keenfit.report.studies import binnings_document

        return binnings_document(record_of(self.results["unbinned"]).summary.title, self._comparisons())

    def plot(self, ax: Any = None) -> Any:
        """Draw each parameter in each binning, over the unbinned fit's error band, and return the Axes."""
        from keenfit.report.plots.canvas import Canvas
        from keenfit.report.plots.studies import draw_binnings

        return draw_binnings(Canvas(ax), self._comparisons())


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
    [(unbinned, _)] = cost.predictors
    if len(unbinned.axes) > 1 or len(intervals := unbinned.prediction.intervals[0]) > 1:
        raise InputError("compare_binnings works on one interval of one variable.")
    bins = list(bins) if np.iterable(bins) else [bins]
    bins = [binning if is_array(binning) else count_of("bins", binning, BINS) for binning in bins]
    results: dict[Any, Result] = {"unbinned": fit(cost, start=start, limits=limits, fixed=fixed)}
    for binning in bins:
        if not is_array(binning) and not np.isfinite(intervals).all():
            raise InputError("Equal bins need a finite range.")
        edges = (
            plain_numbers("bins", binning, unbinned.axes[0])
            if is_array(binning)
            else np.linspace(*intervals[0], binning + 1)
        )
        if (
            edges.ndim != 1
            or len(edges) < 2
            or not (np.diff(edges) > 0).all()
            or not np.allclose(edges[[0, -1]], intervals[0], 0, 1e-9 * np.ptp(edges))
        ):
            raise InputError("The edges of a binning must be sorted and run from one end of the range to the other.")
        if len(edges) - 1 in results:
            raise InputError(f"Two of the binnings have {len(edges) - 1} bins.")
        binned = with_axes(Binned(model, np.histogram(events_in_range(cost), edges)), unbinned.axes)
        begin = {**results["unbinned"].values, **(start or {})}
        results[len(edges) - 1] = fit(binned, start=begin, limits=limits, fixed=fixed, check=False)
    return Binnings(results)
