"""This is how the search for starts sees events: as a sample of them, and as fine histograms."""

from __future__ import annotations

import numpy as np

from keenfit.costs.columns import at_places, in_bins
from keenfit.costs.predictor import MEDIAN_ANCHOR
from keenfit.costs.search_data import Leftover, Leftovers, Searchable, SearchData
from keenfit.costs.term import Term
from keenfit.costs.unbinned.cells import as_histogram, cell_count, cells_along, finest
from keenfit.costs.unbinned.density import EventsTerm
from keenfit.costs.unbinned.events import Events, grid_of
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.kernel import Inputs
from keenfit.models.model import variable
from keenfit.models.normalisation.quadrature import Panels

_SAMPLED = 2048  # events, from which starts are drawn
_BINS_OF_SURPLUS = 64
_LEAST_HEIGHT = 0.05  # so that starts are also drawn where nothing stands out
_EVENTS_FOR_A_BIN = 8  # the integral over a bin takes about as long as so many events do
_ALONG_EACH_OF_TWO = 64  # cells


class EventsSearch(Searchable):
    """Unlike a sample of the events, a fine histogram shows a narrow peak as all of them do."""

    term: EventsTerm

    def search_data(self, values: Array | None) -> SearchData | None:
        if not self.size:
            return None
        data = self.term.data
        sample = data.thinned(_SAMPLED)
        heights = np.ones(sample.size)
        for k in self.prediction.lowering.fitted:
            heights *= self._surplus(sample, k, values) + _LEAST_HEIGHT
        variables = {variable(k): x for k, x in enumerate(sample.x)}
        may_be_extended = self.prediction.extended or self.term.predictor.undecided
        size = float(data.total / data.share) if may_be_extended else 1.0
        return SearchData(self.model.root, self.prediction.scalars, variables, heights, size, True)

    def _surplus(self, sample: Events, k: int, values: Array | None) -> Array:
        """Return for each event how far its bin of one variable stands out from the model, or from the median bin."""
        density = self.term.predictor
        bins = density.bins(k, _BINS_OF_SURPLUS)
        counts = sample.histogram(k, bins).counts[0]
        means = np.median(counts) if values is None else density.projection(sample, values, k, bins).sum(axis=0)
        surplus = np.nan_to_num(np.maximum(counts - means, 0) / np.sqrt(abs(means) + 1) / np.sqrt(abs(counts) + 1))
        return np.asarray(surplus[np.searchsorted(bins.lows[1:], sample.x[k], "right")])

    def coordinates(self, axis: int) -> Array:
        if not self.prediction.intervals[axis]:
            return self.prediction.anchors[axis]
        return np.asarray(np.mean(cells_along(self.term.predictor, axis, cell_count(self.term)), axis=0))

    def leftovers(self, axes: tuple[int, ...]) -> Leftovers:
        data = self.term.data
        density = self.term.predictor
        cells, counts = self._histogram(axes)
        anchors = self.prediction.anchors
        typical = at_places({k: np.full(counts.shape[1], anchors[k][MEDIAN_ANCHOR]) for k in density.given})
        inputs = Inputs(in_bins(cells) | typical)
        graph = density.graph_in_bins_of(axes)
        middles = [(lows + highs) / 2 for lows, highs in cells.values()]
        gains = np.broadcast_to(data.gain, len(counts))[:, None]
        scales = np.broadcast_to(density.scale(data), len(counts))[:, None] * gains

        def leftover(values: Array, rows: Array) -> Leftover:
            rows = rows % len(counts)  # the rows of a sum may share this term
            means = density.evaluate(graph, values, inputs, 0 * rows) * scales[rows]
            return Leftover(middles, counts[rows] * gains[rows] - means, means, True)

        return leftover

    def _histogram(self, axes: tuple[int, ...]) -> tuple[dict[int, Panels], Array]:
        """Return the edges of each cell along each of these variables, and the counts of each row in the cells."""
        if len(axes) == 1:
            along, filled = finest(self.term, axes[0])
            return {axes[0]: along}, filled.counts
        data = self.term.data
        sample = data if data.partitions is None else data.thinned(data.length)
        bins = {k: cells_along(self.term.predictor, k, _ALONG_EACH_OF_TWO) for k in axes}
        return grid_of(bins), sample.grid_histogram(bins, sample.weights) * (data.share / sample.share)

    def simplified(self, size: int) -> Term:
        return as_histogram(self.term, size // _EVENTS_FOR_A_BIN) or self.term.thin(size)

    def merged(self) -> Term:
        return self.term.with_data(self.term.data.merged())
