"""This predictor reads a model as the density of individual events, normalised on their range."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from keenfit.costs.columns import Columns, at_places, in_bins
from keenfit.costs.modelled import ModelTerm
from keenfit.costs.panels.records import View
from keenfit.costs.predictor import Predictor
from keenfit.costs.unbinned import objections
from keenfit.costs.unbinned.check_bins import CHECK_BINS, CheckBins, check_bins
from keenfit.costs.unbinned.events import Events, grid_of
from keenfit.costs.unbinned.given import typical_values
from keenfit.data.filling import even_bins
from keenfit.data.ranges import cells_around
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.kernel import Inputs
from keenfit.engine.runtime.unchanging import unchanging
from keenfit.errors import Finding
from keenfit.models.normalisation.projection import project
from keenfit.models.normalisation.quadrature import Intervals, Panels, is_discrete

if TYPE_CHECKING:
    from keenfit.costs.panels.records import Panel
    from keenfit.costs.search_data import Searchable
    from keenfit.solve.estimate import Estimate

_MARGIN = 0.05  # of the events' spread, by which an open range reaches beyond them in a histogram


@unchanging()
class Density(Predictor):
    """Beside the density at each event, it gives the events that the model expects in any bins."""

    @property
    def given(self) -> list[int]:
        """Return the variables that are known for each event, and not modelled. They have no range."""
        return [k for k, ranges in enumerate(self.prediction.intervals) if not ranges]

    def typical_given(self, data: Events) -> Columns:
        """Return some events, over whose given variables the model is averaged."""
        return typical_values(data, self.given)

    def span(self, k: int) -> Intervals:
        """Return the range of a variable, with the data's own ends in place of infinite ones."""
        ranges = self.prediction.intervals[k]
        if is_discrete(ranges):
            lows, highs = cells_around(ranges)
            return ((lows[0], highs[-1]),)
        if math.isfinite(ranges[-1][1] - ranges[0][0]):
            return ranges
        least, most = self.prediction.anchors[k][[0, -1]]
        margin = _MARGIN * (most - least) or 1.0
        closed = []
        for low, high in ranges:
            first = low if low > -math.inf else min(least, high) - margin
            last = high if high < math.inf else max(most, low) + margin
            closed.append((first, last))
        return tuple(closed)

    def bins(self, k: int, count: int) -> Panels:
        """Return about ``count`` equal bins across the span of a variable, or one for each of its categories."""
        ranges = self.prediction.intervals[k]
        return Panels(*(cells_around(ranges) if is_discrete(ranges) else even_bins(self.span(k), count)))

    # What it expects

    def scale(self, data: Events) -> Any:
        """Return what turns the model's integrals into the sum of weights that it expects, in each row."""
        return data.share if self.prediction.extended else data.total

    def in_events(self, data: Events, integrals: Array) -> Array:
        """Return the sums of weights for integrals of the model, which have a leading axis of rows."""
        scale = self.scale(data)
        return np.asarray(integrals * (scale[:, None] if isinstance(scale, np.ndarray) else scale))

    def mean_count(self, data: Events, values: Array) -> float:
        """Return the sum of weights that the model expects in all."""
        if not self.prediction.extended:
            return float(data.total)
        return float(self.prediction.evaluate([self.prediction.total()], values, self.typical_given(data)).mean())

    def projection(self, data: Events, values: Array, k: int, bins: Panels, view: View | None = None) -> Array:
        """Return the sum of weights that each component expects in bins of one variable, for one sample."""
        view = view or View(given=self.typical_given(data))
        integrals = view.share * project(self.prediction, values, k, *bins, view.given, view.slices)
        return np.asarray(integrals * self.scale(data))

    def means(self, data: Events, values: Array, k: int, bins: Panels, roughly: bool = False) -> Array:
        """Return the sum of weights that the model expects in bins of one variable, with the shape (rows, bins).

        ``roughly`` is quicker with numerical integrals, but is blind to peaks that are far narrower than a bin.
        """
        prediction = self.prediction
        if self.given or (prediction.panels and not roughly):
            samples = (data if data.batch is None else data.rows(row) for row in range(len(values)))
            pairs = zip(samples, values, strict=True)
            return np.array([self.projection(sample, own, k, bins).sum(axis=0) for sample, own in pairs])
        categories = self._one_category_in_each(k, bins)
        if categories is None:
            graph = prediction.graph(*prediction.lowering.along(k, "bin"))
            columns = in_bins({k: bins})
        else:  # then no bin needs a sum over all the categories
            graph = prediction.graph(*prediction.lowering.along(k, "point"))
            columns = at_places({k: categories})
        return self.in_events(data, self.evaluate(graph, values, Inputs(columns)))

    def _one_category_in_each(self, k: int, bins: Panels) -> Array | None:
        """Return the values of a variable with many categories, if each of these bins holds its own one of them."""
        categories = self.prediction.lowering.categories.get(k)
        if categories is None or categories.written_out or len(categories.values) != len(bins.lows):
            return None
        own = np.array(categories.values)
        return own if ((bins.lows <= own) & (own < bins.highs)).all() else None

    def joint_means(self, data: Events, values: Array, bins: Mapping[int, Panels]) -> Array:
        """Return what is in proportion to the events that the model expects in the grid of these bins, in each row."""
        return self.evaluate(self.graph_in_bins_of(list(bins)), values, Inputs(in_bins(grid_of(bins))))

    def graph_in_bins_of(self, variables: Sequence[int]) -> Any:
        """Return the graph of the model's integral over bins of these variables, and over the range of the others."""
        everywhere = self.prediction.lowering.everywhere("range")
        return self.prediction.graph(*["bin" if k in variables else whole for k, whole in enumerate(everywhere)])

    def check_bins(self, k: int) -> CheckBins | None:
        """Return the compiled coarse bins of a variable, if what they expect depends on the parameters alone."""
        prediction = self.prediction
        if () in prediction.intervals or prediction.model.functions or not self.is_exact:
            return None
        if k in prediction.lowering.categories:
            return None
        how = prediction.lowering.along(k, "bin") if len(prediction.intervals) > 1 else ("bin",)
        node = prediction.stable(prediction.graph(*how))
        scalars = tuple(prediction.scalars.items())
        return check_bins(node, k, self.span(k), scalars, prediction.lowering.contents, len(prediction.model.names))

    def means_in_check_bins(self, data: Events, values: Array, k: int, roughly: bool) -> Array:
        """Return the ``means`` in the coarse bins by which every fit is checked."""
        compiled = self.check_bins(k)
        if compiled is None:
            return self.means(data, values, k, self.bins(k, CHECK_BINS), roughly)
        return self.in_events(data, compiled.integrals(values))

    # The search and the plots

    def thinned(self, term: EventsTerm, size: int) -> Events:
        return term.data.thinned(size)

    def searchable(self, term: EventsTerm) -> Searchable:
        from keenfit.costs.unbinned.searching import EventsSearch

        return EventsSearch(term)

    def panels(
        self, term: EventsTerm, estimate: Estimate, findings: Sequence[Finding], bins: Any, logx: bool
    ) -> Sequence[Panel]:
        return self.sliced_panels(term, estimate, bins, logx, {}, None)

    def sliced_panels(
        self,
        term: EventsTerm,
        estimate: Estimate,
        bins: Any,
        logx: bool,
        where: Mapping[str, Any],
        asymmetry: str | None,
    ) -> Sequence[Panel]:
        from keenfit.costs.unbinned.panels import event_panels

        return event_panels(term, estimate, bins, logx, where, asymmetry)

    # What to say of a fit

    def refuse_at(self, term: EventsTerm, values: Array, errors: Callable[[], Array], row: int) -> None:
        if () in self.prediction.intervals:
            objections.refuse_at(term.one_row(row), values, errors())

    def impossible(self, term: EventsTerm, values: Array) -> Array:
        return objections.impossible(term, values)

    def rows_in_doubt(self, rows: Array, misfit: Callable[[], Array]) -> Array:
        if () in self.prediction.intervals:  # a mixture may be biased by a given variable, however well it fits
            return rows
        return objections.rows_that_may_be_negative(rows, misfit())

    def objections(
        self, term: EventsTerm, values: Array, free: Array, rows: Array, misfit: Array
    ) -> list[tuple[int, Finding]]:
        found = []
        for row in rows.tolist():
            found += [(row, one) for one in objections.of_sample(term.one_row(row), values[row], free, misfit[row])]
        return found

    def collapse(self, term: EventsTerm, values: Array, free: Array) -> Finding | None:
        return objections.collapse(term, values, free)

    def remarks(self, term: EventsTerm, values: Array, free: Array, valid: bool) -> list[Finding]:
        from keenfit.costs.unbinned.discrete import whole_numbers, yields_in_each_category

        return whole_numbers(term) + yields_in_each_category(term)


EventsTerm = ModelTerm[Events, Density, Any]
