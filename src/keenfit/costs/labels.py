"""The labels of a cost's columns appear in summaries and plots."""

from __future__ import annotations

from collections.abc import Sequence

from keenfit.costs.cost import Cost
from keenfit.data.arrays import Column


def with_axes(cost: Cost, axes: Sequence[Column]) -> Cost:
    return cost.changed(axes=axes)


def with_labels(cost: Cost, x: str, y: str | None = None) -> Cost:
    [(predictor, _)] = cost.predictors
    cost = with_axes(cost, [predictor.axes[0]._replace(label=x)])
    return cost if y is None or predictor.y_axis is None else cost.changed(measured=predictor.y_axis._replace(label=y))
