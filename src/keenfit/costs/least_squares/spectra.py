"""The limits of numbered peaks on a curve: they lie within the data, and all point one way."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.ir.operation import Op
from keenfit.models.model import variable
from keenfit.models.prediction import Prediction
from keenfit.models.shape import shape_of
from keenfit.models.shapes.spectra import numbered_peaks

_ROWS_LOOKED_AT, _MOST_POINTS = 64, 4096


def limits_of_peaks(prediction: Prediction, columns: Mapping[str, Array]) -> dict[str, tuple[float, float]]:
    names, limits, found = prediction.model.names, {}, 0
    for area, shape in numbered_peaks(prediction.model.root):
        if not (sign := shape.payload.settings[1]):
            sign = found = found or _sign_of(columns["x0"], columns["y"])
        limits[names[area.payload]] = (0.0, math.inf) if sign > 0 else (-math.inf, 0.0)
        for role, arg in zip(shape_of(shape).roles, shape.args[1:], strict=True):
            if role.kind == "position" and arg.op is Op.PARAMETER and shape.args[0] is variable(0):
                limits[names[arg.payload]] = prediction.intervals[0][0]
    return limits


def _sign_of(x: Array, y: Array) -> int:
    """A peak bends more sharply at its top than at its feet, on whatever scale it shows and whatever it stands on."""
    x, y = np.broadcast_arrays(np.atleast_2d(x), np.atleast_2d(y))
    rows = np.flatnonzero(np.isfinite(y).all(axis=1))
    rows = rows[:: max(len(rows) // _ROWS_LOOKED_AT, 1)]
    y = np.take_along_axis(y[rows], np.argsort(x[rows], axis=1, kind="stable"), axis=1)
    running, count, evidence = np.cumsum(y - y[:, :1], axis=1), y.shape[1], 0.0
    width = max(count // _MOST_POINTS, 1)
    while 6 * width <= count and len(rows):
        means = (running[:, width:] - running[:, :-width]) / width
        bends = 2 * means[:, width:-width] - means[:, : -2 * width] - means[:, 2 * width :]
        bends = bends - np.median(bends, axis=1, keepdims=True)
        if size := np.mean(bends**2):
            # Noise gives about the same on each scale, so each has a vote that grows with its skew.
            evidence += float(np.mean(bends**3) / size**1.5 * math.sqrt(count / width)) ** 3
        width = math.ceil(width * 1.5)
    return -1 if evidence < 0 else 1
