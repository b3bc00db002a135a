"""The labels of a cost's columns appear in summaries and plots. These functions change them, in a cost of one term."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from keenfit.costs.cost import Cost
from keenfit.data.arrays import Column


def with_axes(cost: Cost, axes: Sequence[Column]) -> Cost:
    """Return the cost with the labels and units of these columns for its variables."""
    [(predictor, _)] = cost.predictors
    return cost.changed(predictor=replace(predictor, axes=axes))


def with_labels(cost: Cost, x: str, y: str | None = None) -> Cost:
    """Return the cost with this label for its one variable, and perhaps one for its readings."""
    [(predictor, _)] = cost.predictors
    asked = predictor.asked
    if y is not None and asked.y is not None:
        asked = asked._replace(y=asked.y._replace(label=y))
    return cost.changed(predictor=replace(predictor, axes=[predictor.axes[0]._replace(label=x)], asked=asked))
