"""The data of an unbinned fit is a list of events."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from keenfit.costs.columns import Columns, Data, PerPoint, PerRow
from keenfit.costs.term import Extent
from keenfit.data.events import events_inputs
from keenfit.data.filling import fill
from keenfit.data.guard import Guard
from keenfit.data.selection import Selection
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.engine.runtime.kernel import Inputs
from keenfit.engine.runtime.unchanging import unchanging
from keenfit.models.normalisation.quadrature import Panels


class Filled(NamedTuple):
    """These are the sums of the weights and of their squares in some bins, each with the shape (rows, bins)."""

    counts: Array
    squares: Array


@unchanging()
class Events(Data):
    """Events have a value of each variable, and perhaps a weight. The rows of a batch lie end to end."""

    on_grid: bool = False  # they are the weighted nodes of a quadrature rule, and not a sample
    lacks_weights: bool = False  # weights were given, but there is no event to show how large they are
    empty_weighted_rows: Array | None = None  # they are among the bad rows, but can be sets of a global fit

    noun = "events"
    weights = PerPoint[Array | None]("weights")
    total = PerRow[Any]("events")  # the sum of the weights
    squares = PerRow[Any]("squares")  # the sum of their squares
    share = PerRow[Any]("share")  # of all events, if these are a piece or a sample of them

    @property
    def offsets(self) -> Array | None:
        """Return where each row of a batch begins, and where the last ends."""
        return self.selection.inputs.offsets

    @property
    def extent(self) -> Extent:
        selection = self.selection
        offsets = selection.inputs.offsets
        return Extent(
            self.size, selection.batch, selection.bad_rows, lengths=None if offsets is None else np.diff(offsets)
        )

    @property
    def weighted(self) -> bool:
        return self.weights is not None and not self.on_grid

    @property
    def weights_or_ones(self) -> Array:
        return np.ones(self.length) if self.weights is None else self.weights

    def with_events(self, columns: Columns, offsets: Array, weights: Array | None = None) -> Self:
        """Return a batch of events that are made up, whose rows begin at these offsets."""
        if weights is not None:
            columns = {**columns, Events.weights.key: weights}
        return self.selecting(self.selection.with_inputs(events_inputs(columns, offsets), len(offsets) - 1))

    def on_nodes(self, columns: Columns, weights: Array, total: float) -> Events:
        """Return the weighted nodes of a quadrature rule, which stand for the events that a model expects."""
        nodes = Events(self.selection.with_inputs(Inputs(columns), None), on_grid=True)
        return nodes.changed(weights=weights, total=total, gain=1.0, share=1.0)

    def merged(self) -> Self:
        """Return the rows of a batch as one sample."""
        return self.selecting(Selection(events_inputs(dict(self.columns), None), Guard(), 0))

    def piece(self, inputs: Inputs) -> Self:
        part = super().piece(inputs)
        return part.changed(gain=self.gain, share=part.total / self.total)

    def thinned(self, size: int) -> Self:
        """Return an estimate of one sample from about so many of its events."""
        if self.batch is not None or self.on_grid or (self.size < 2 * size and self.partitions is None):
            return self
        step = max(self.length // size, 1)
        part = self.only(slice(step // 2, None, step))
        total = part.length if part.weights is None else part.weights.sum()
        share = total / self.total
        if not share > 0:
            return self
        return part.changed(total=total, share=self.share * share, gain=self.gain / share)

    def histogram(self, variable: int, bins: Panels) -> Filled:
        """Return the events in bins of one variable."""
        if self.partitions is None:
            return _filled(variable, bins, self.inputs)
        return Filled(*np.sum(self.partitions.map(partial(_filled, variable, bins)), axis=0))

    def grid_histogram(self, bins: Mapping[int, Panels], weights: Array | None = None) -> Array:
        """Return the number of events in memory, or the sum of these weights, with the shape (rows, cells).

        The cells are those of the grid that these bins of several variables form.
        """
        sizes = np.array([self.length]) if self.offsets is None else np.diff(self.offsets)
        count = int(np.prod([len(own.lows) for own in bins.values()]))
        cells = np.repeat(np.arange(len(sizes)), sizes) * count + cell_numbers(self.columns, bins)
        return np.bincount(cells, weights, len(sizes) * count).reshape(len(sizes), count).astype(np.float64)

    @lazy
    def fine_histograms(self) -> dict[tuple[int, int], tuple[Panels, Filled]]:
        """Return the histograms that a search has filled, by their variable and their number of cells."""
        return {}

    def measured(self) -> dict[str, Any]:
        return {"weights": self.weights, "total": self.total}


def _filled(variable: int, bins: Panels, inputs: Inputs) -> Filled:
    return Filled(*fill(Events.x.read(inputs)[variable], Events.weights.read(inputs), inputs.offsets, *bins))


def cell_numbers(columns: Columns, bins: Mapping[int, Panels]) -> Array:
    """Return the cell in which each event lies, in the grid of these bins."""
    x = Events.x.among(columns)
    cells = np.zeros(1, np.int64)
    for k, (lows, _) in bins.items():
        cells = cells * len(lows) + np.searchsorted(lows[1:], x[k], "right")
    return cells


def grid_of(bins: Mapping[int, Panels]) -> dict[int, Panels]:
    """Return the edges that each cell of the grid of these bins has, along each of its variables."""
    places = np.indices([len(own.lows) for own in bins.values()]).reshape(len(bins), -1)
    return {k: Panels(own.lows[at], own.highs[at]) for (k, own), at in zip(bins.items(), places, strict=True)}
