"""This predictor integrates a density over each bin of a histogram."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from keenfit.costs.columns import Bins
from keenfit.costs.modelled import ModelTerm
from keenfit.costs.predictor import Predictor
from keenfit.costs.search_data import Leftover, Leftovers, Searchable, SearchData
from keenfit.engine.ir.graph import Array, Node
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.engine.runtime.unchanging import unchanging
from keenfit.errors import Finding
from keenfit.models.model import variable
from keenfit.models.normalisation.quadrature import Panels
from keenfit.models.prediction import NODES_IN_A_BIN, Prediction
from keenfit.models.roles import peaks

if TYPE_CHECKING:
    from keenfit.costs.panels.records import Panel
    from keenfit.solve.estimate import Estimate

_MOST_NODES = 1 << 22  # in all bins together
_MOST_PANELS = 4096  # in one bin
_PANELS_WITH_LADDER = 8  # a bin that needs this many even panels may have a pole at its edge
_MOST_RUNGS = 16  # with more, the outermost nodes would be rounded onto the edge
_DOUBT_TO_REFINE = 1e-7  # in χ²: how far finer integrals over the bins may differ before they are refined
_DOUBT_TO_STOP = 1e-8  # and once they have been, so that the next check does not refine them again
_NODES_IN_A_SEARCH = 1 << 14  # in two variables, unless the bins are many
_ORDERS_IN_A_SEARCH = 2, 4  # the fewest and the most nodes along each of two variables in a bin
_COARSE = 2.5  # widths of a peak in one bin, from which that width can hardly be measured


@unchanging()
class BinIntegrals(Predictor):
    """The mean of a bin is the model's integral over it: scaled to the data's total, unless the fit is extended."""

    def graph(self) -> Node:
        return self.prediction.in_bins()

    def mean(self) -> Node:
        return self.graph() if self.prediction.extended else _times_events(self.graph())

    def bin_means(self, term: BinsTerm, values: Array) -> Array:
        return term.means(values)

    def refine(self, data: Bins, values: Array) -> Self:
        refined = super().refine(data, values)
        prediction = refined.prediction
        if not prediction.panels or prediction.kind == "cdf":
            return refined
        panels = refined._panels_needed(data if data.batch is None else data.rows(0), values)
        if panels == prediction.bin_panels:
            return refined
        return replace(refined, prediction=_with_bins_split(prediction, panels))

    def _panels_needed(self, data: Bins, values: Array) -> int:
        """Return into how many panels each bin must be split for its integral to stand still.

        All of them must also add up to the integral over the range, which has looked for narrow peaks. The scale is
        the statistical error.
        """
        events = max(float(data.events * data.gain), 1.0)
        variables = len(self.prediction.panels)

        def shares(panels: int) -> Array:
            split = replace(self, prediction=replace(_with_bins_split(self.prediction, panels), extended=False))
            return split.evaluate(split.graph(), values[None], data.inputs).ravel()

        panels = self.prediction.bin_panels
        present = shares(panels)
        tolerance = _DOUBT_TO_REFINE
        while (2 * panels * NODES_IN_A_BIN) ** variables * data.size <= _MOST_NODES and panels < _MOST_PANELS:
            finer = shares(2 * panels)
            doubt = np.sum((finer - present) ** 2 / (abs(finer) + 1 / events)) + (present.sum() - 1) ** 2
            if not events * doubt > tolerance:
                break
            panels *= 2
            present = finer
            tolerance = _DOUBT_TO_STOP
        return panels

    def remarks(self, term: BinsTerm, values: Array, free: Array, valid: bool) -> list[Finding]:
        """Return a finding for each peak that is far narrower than its bin."""
        findings = []
        for name, k, place, width in peaks(self.prediction, values):
            lows, highs = term.data.places_along(k)
            bin_widths = (highs - lows)[(lows <= place) & (place <= highs)]
            if bin_widths.size and bin_widths.max() > _COARSE * width:
                message = (
                    f"The peak at {place:.6g} has {name} = {width:.3g}, but the bins there are {bin_widths.max():.3g}"
                    " wide, so they can hardly measure it. Use bins no wider than that, or fit the events unbinned."
                )
                findings.append(Finding("coarse-bins", message, (name,) if name in self.model.names else ()))
        return findings

    def searchable(self, term: BinsTerm) -> Searchable:
        return _BinsSearch(term)

    def panels(
        self, term: BinsTerm, estimate: Estimate, findings: Sequence[Finding], bins: Any, logx: bool
    ) -> Sequence[Panel]:
        from keenfit.costs.panels.counts import density_panel, sum_over_others

        data = term.data
        [means] = term.means(estimate.values[None])
        panels = []
        for k in range(len(self.axes)):
            shown, _ = sum_over_others(data.lows[k], data.highs[k], data.y, data.variances, means)
            panels.append(density_panel(term, estimate, k, shown, data.events, logx))
        return panels


BinsTerm = ModelTerm[Bins, BinIntegrals, Any]


@cached(MODELS)
def _times_events(shares: Node) -> Node:
    return Bins.events.node * shares


def _with_bins_split(prediction: Prediction, panels: int) -> Prediction:
    """Return the prediction with this many panels in each bin, and a ladder to its edges that deepens with them."""
    has_ladder = panels >= _PANELS_WITH_LADDER and len(prediction.panels) == 1
    rungs = min(2 * panels.bit_length(), _MOST_RUNGS) if has_ladder else 0
    return replace(prediction, bin_panels=panels, bin_rungs=rungs)


class _BinsSearch(Searchable):
    """The search takes each bin for a point at its middle."""

    term: BinsTerm

    def search_data(self, values: Array | None) -> SearchData:
        data = self.term.data
        sizes = np.prod(np.subtract(data.highs, data.lows), axis=0)
        means = np.median(data.y / sizes) * sizes if values is None else self.term.means(values[None])[0]
        middles = {variable(k): data.middles(k) for k in range(len(self.axes))}
        heights = np.nan_to_num(np.maximum(data.y - means, 0) / np.sqrt(abs(means) + 1))
        may_be_extended = self.prediction.extended or self.term.predictor.undecided
        size = max(float(data.events), 1.0) if may_be_extended else 1.0
        return SearchData(self.model.root, self.prediction.scalars, middles, heights, size, True)

    def coordinates(self, axis: int) -> Array:
        return self.term.data.middles(axis)

    def leftovers(self, axes: tuple[int, ...]) -> Leftovers:
        counts = np.atleast_2d(self.term.data.y)
        gains = np.broadcast_to(self.term.data.gain, len(counts))[:, None]
        middles = [self.coordinates(k) for k in axes]

        def leftover(values: Array, rows: Array) -> Leftover:
            means = self.term.means(values, rows)
            own = rows % len(counts)  # the rows of a sum may share this term
            return Leftover(middles, gains[own] * (counts[own] - means), gains[own] * means, True)

        return leftover

    def simplified(self, size: int) -> BinsTerm:
        """Return the term normalised on the nodes of its bins, so that no peak can hide from one of the integrals."""
        prediction = self.prediction
        data = self.term.data
        if len(self.axes) > 2 or not prediction.panels or prediction.lowering.convolutions:
            return self.term
        along = [Panels(np.unique(lows), np.unique(highs)) for lows, highs in zip(data.lows, data.highs, strict=True)]
        is_grid = math.prod(len(own.lows) for own in along) == self.size
        if not is_grid:
            return self.term
        panels = {k: along[k] for k in prediction.panels}
        affordable = int(np.clip(math.isqrt(_NODES_IN_A_SEARCH // self.size), *_ORDERS_IN_A_SEARCH))
        order = NODES_IN_A_BIN if len(panels) == 1 else affordable
        on_the_bins = replace(prediction, panels=panels, order=order, bin_panels=1, bin_rungs=0)
        return self.term.with_predictor(replace(self.term.predictor, prediction=on_the_bins))

    def merged(self) -> BinsTerm:
        def summed(table: Array) -> Array:
            return np.asarray(np.atleast_2d(table).sum(axis=0))

        data = self.term.data
        variances = None if data.variances is None else summed(data.variances)
        return self.term.with_data(data.with_readings(summed(data.y), variances))
