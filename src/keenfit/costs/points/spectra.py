"""Numbered peaks on a curve have limits: they lie within the data, and all point one way."""

from __future__ import annotations

import math

import numpy as np

from keenfit.costs.columns import Points
from keenfit.engine.ir.graph import Array
from keenfit.engine.ir.operation import Op
from keenfit.models.model import variable
from keenfit.models.prediction import Prediction
from keenfit.models.shape import shape_of
from keenfit.models.shapes.spectra import numbered_peaks

_ROWS_LOOKED_AT = 64
_MOST_POINTS = 4096  # more are averaged from the start
_FEWEST_WINDOWS = 6  # across the data; a bend takes three
_WIDENING = 1.5  # from one scale to the next


def limits_of_peaks(prediction: Prediction, data: Points) -> dict[str, tuple[float, float]]:
    """Return the limits of the areas and of the positions of a model's numbered peaks."""
    names = prediction.model.names
    limits = {}
    sign_in_data = 0
    for area, shape in numbered_peaks(prediction.model.root):
        sign = shape.payload.settings[1]
        if not sign:
            sign_in_data = sign_in_data or _sign_of(data.x[0], data.y)
            sign = sign_in_data
        limits[names[area.payload]] = (0.0, math.inf) if sign > 0 else (-math.inf, 0.0)
        for role, arg in zip(shape_of(shape).roles, shape.args[1:], strict=True):
            if role.kind == "position" and arg.op is Op.PARAMETER and shape.args[0] is variable(0):
                limits[names[arg.payload]] = prediction.intervals[0][0]
    return limits


def _sign_of(x: Array, y: Array) -> int:
    """Return 1 if the data has peaks, and −1 if it has dips.

    A peak bends more sharply at its top than at its feet, on whatever scale it shows and whatever it stands on.
    """
    x, y = np.broadcast_arrays(np.atleast_2d(x), np.atleast_2d(y))
    rows = np.flatnonzero(np.isfinite(y).all(axis=1))
    rows = rows[:: max(len(rows) // _ROWS_LOOKED_AT, 1)]
    y = np.take_along_axis(y[rows], np.argsort(x[rows], axis=1, kind="stable"), axis=1)
    running = np.cumsum(y - y[:, :1], axis=1)
    count = y.shape[1]
    evidence = 0.0
    width = max(count // _MOST_POINTS, 1)
    while _FEWEST_WINDOWS * width <= count and len(rows):
        # Noise gives about the same on each scale, so each has a vote that grows with its skew.
        evidence += float(_skew_of_bends(running, width) * math.sqrt(count / width)) ** 3
        width = math.ceil(width * _WIDENING)
    return -1 if evidence < 0 else 1


def _skew_of_bends(running: Array, width: int) -> float:
    """Return the skewness of the second differences of the means of so many points, from the running sums."""
    means = (running[:, width:] - running[:, :-width]) / width
    bends = 2 * means[:, width:-width] - means[:, : -2 * width] - means[:, 2 * width :]
    bends = bends - np.median(bends, axis=1, keepdims=True)
    variance = np.mean(bends**2)
    return float(np.mean(bends**3) / variance**1.5) if variance else 0.0
