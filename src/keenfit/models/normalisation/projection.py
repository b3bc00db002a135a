"""This module integrates a density over bins of one variable, to full precision however narrow its peaks are."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from keenfit.engine.ir.graph import ONE, Array
from keenfit.engine.runtime.caches import FrozenDict
from keenfit.models.normalisation.numerical import axes_of
from keenfit.models.normalisation.pieces import Slice, Summand, Treatment
from keenfit.models.normalisation.quadrature import ORDER, Panels
from keenfit.models.prediction import Prediction

_PANELS_IN_A_GAP = 64  # for bins outside the range, where refinement has made no panels


def project(
    prediction: Prediction,
    theta: Array,
    k: int,
    lows: Array,
    highs: Array,
    given: Mapping[str, Array] | None = None,
    slices: Mapping[int, Slice] = FrozenDict(),
) -> Array:
    """Return the integral of each summand of a model over bins of its k-th variable, as (summands, bins).

    This is what a plot draws over a histogram: counts if the model is extended, and otherwise probabilities. Each
    other variable is integrated over its range, or over its entry in ``slices``. ``given`` has the events' values of
    the variables on which the model is conditional, and the integrals are averaged over those events.

    The bins must ascend without overlap. The prediction must come from ``refine`` at ``theta``, or the quadrature may
    miss a narrow peak.
    """
    projector = _Projector(prediction, theta, k, given or {}, slices)
    return np.array([projector.over_bins(summand, Panels(lows, highs)) for summand in prediction.lowering.terms])


class _Projector:
    def __init__(
        self, prediction: Prediction, theta: Array, k: int, given: Mapping[str, Array], slices: Mapping[int, Slice]
    ) -> None:
        self._prediction = prediction
        self._theta = theta
        self._k = k
        self._given = given
        self._slices = slices

    def over_bins(self, summand: Summand, bins: Panels) -> Array:
        """Return a summand's integral over each bin. A numerical one follows the panels of the range within a bin."""
        k = self._k
        lowering = self._prediction.lowering
        axes = axes_of(lowering.term(summand, lowering.along(k, "bin"))) if k in self._prediction.panels else set()
        if f"bin{k}" not in axes and f"bin{k}-at-edges" not in axes:
            return self._average(summand, "bin", {f"low{k}": bins.lows, f"high{k}": bins.highs})
        panels, owner = bins.cut(self._cuts(bins))
        if f"bin{k}-at-edges" in axes:
            # An error is found from small changes of the parameters, which move an edge away from its cut.
            parts = self._average(summand, "bin", {f"low{k}": panels.lows, f"high{k}": panels.highs})
            return np.bincount(owner, parts, len(bins.lows))
        nodes, weights = panels.rule(ORDER, self._prediction.singular_ends(k))
        parts = self._average(summand, "point", {f"x{k}": nodes}) * weights
        return np.bincount(np.repeat(owner, ORDER), parts, len(bins.lows))

    def _cuts(self, bins: Panels) -> Array:
        (low, high), *other_intervals = self._prediction.intervals[self._k]
        is_covered = not other_intervals and low <= bins.lows[0] and bins.highs[-1] <= high
        count = 1 if is_covered else _PANELS_IN_A_GAP
        return np.concatenate([*self._prediction.panels[self._k], np.linspace(bins.lows[0], bins.highs[-1], count + 1)])

    def _average(self, summand: Summand, treatment: Treatment, columns: Mapping[str, Array]) -> Array:
        """Return the summand at these points or in these bins, averaged over the given events."""
        prediction = self._prediction
        graph = prediction.lowering.term(summand, prediction.lowering.along(self._k, treatment, self._slices))
        graph /= ONE if prediction.extended else prediction.total()
        events = max(map(len, self._given.values()), default=1)
        length = len(next(iter(columns.values())))
        pairs = {name: np.tile(values, events) for name, values in columns.items()}
        pairs |= {name: np.repeat(values, length) for name, values in self._given.items()}
        # A slice is part of its graph, so a kernel for it would seldom be used again.
        often = not self._slices and bool(self._given or prediction.meshes)
        values = prediction.evaluate([graph], self._theta, pairs, often)
        return np.asarray(values.reshape(events, length).mean(axis=0))
