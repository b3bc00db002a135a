"""These functions look at the residuals of a term as a whole."""

from __future__ import annotations

import numpy as np

from keenfit.costs.search_data import Leftover, Searchable
from keenfit.engine.ir.graph import Array


def leftover_of(view: Searchable, values: Array, rows: Array, axes: tuple[int, ...] = (0,)) -> Leftover:
    """Return the data minus the model at the term's own values, along these variables or else one that is fitted."""
    prediction = view.prediction
    if not all(prediction.intervals[k] for k in axes):
        axes = (min(prediction.lowering.fitted),)
    return view.leftovers(axes)(np.ascontiguousarray(values), rows)


def weights_of(leftover: Leftover) -> Array:
    """Return the weight of each point in χ², or 0. A count has 1 more variance, so that an empty cell weighs little."""
    weights = 1 / (leftover.variance + leftover.counts)
    return np.where(np.isfinite(weights * leftover.deviation) & (weights > 0), weights, 0)


def pulls_in_order(leftover: Leftover) -> Array:
    """Return each problem's residuals in units of their errors, made independent, in the order of the points."""
    deviation = np.where(np.isfinite(leftover.deviation), leftover.deviation, 0)
    if leftover.whitening is None:
        pulls = deviation * np.sqrt(weights_of(leftover))
    else:
        pulls = deviation @ leftover.whitening.T
    order = np.argsort(leftover.coordinates[0], kind="stable")
    return np.asarray(pulls[:, order] if order.ndim == 1 else np.take_along_axis(pulls, order, 1))
