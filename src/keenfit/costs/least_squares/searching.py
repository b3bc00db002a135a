"""Least squares as the search needs it: what a curve leaves over, and simpler errors."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from keenfit.costs.goodness import DEVIATIONS_IN_A_MEDIAN
from keenfit.costs.least_squares.error_models import LOSSES, project_onto_curve
from keenfit.costs.search_data import Leftover
from keenfit.engine.ir.graph import Array, parameter
from keenfit.engine.targets import twin

if TYPE_CHECKING:
    from keenfit.costs.least_squares.term import SquaresTerm

_CELLS = 1 << 16


@np.errstate(all="ignore")
def leftover(term: SquaresTerm, axes: tuple[int, ...], values: Array, rows: Array) -> Leftover:
    def of_rows(array: Array) -> Array:
        return array[rows] if np.ndim(array) == 2 else array

    columns = term.inputs.columns
    deviation = of_rows(columns["y"]) - term.curve(values, None, rows)
    variance = np.broadcast_to(of_rows(term.errors()) ** 2, deviation.shape)
    if term.likelihood.has_free_scale:
        variance = variance * np.nanmean(deviation**2 / variance, axis=1, keepdims=True)
    elif term.is_robust:  # an outlier is no feature
        variance = variance / twin.evaluate([LOSSES[term.loss](parameter(0))[1]], [deviation / np.sqrt(variance)])[0]
    return Leftover(
        [of_rows(columns[f"x{k}"]) for k in axes],
        deviation,
        variance,
        False,
        None if term.is_projected and np.ndim(term.count) else term.correlations and term.correlations[1],
    )


@np.errstate(all="ignore")
def with_plain_errors(term: SquaresTerm) -> SquaresTerm:
    """With errors that the data alone sets. Where they depend on the curve, a wild one can make them as large as it
    needs: by its slope if x has errors, or by its residuals if they set the scale of a robust loss."""
    inputs = term.inputs
    if not (term.has_xerr or (term.scatter and term.is_robust and term.data.batch is None)) or term.size < 3:
        return term
    if not term.has_xerr:
        y = inputs.columns["y"][np.argsort(inputs.columns["x0"], kind="stable")]
        scale = DEVIATIONS_IN_A_MEDIAN * float(np.median(abs(np.diff(y, 2)))) / np.sqrt(6)
        return term.with_scale(max(scale, 1e-6 * float(np.std(y)), np.sqrt(term.rounding)))
    rows = np.broadcast_arrays(*(np.atleast_2d(inputs.named()[key]) for key in ("x0", "y", "xerr")))
    rises = np.array([_rises(*row) for row in zip(*rows, strict=True)])
    columns = {key: column for key, column in inputs.columns.items() if key != "xerr"}
    if term.correlations:
        root = np.linalg.cholesky(
            term.correlations[0] @ term.correlations[0].T + np.diag(np.nan_to_num(rises**2).mean(axis=0))
        )
        term = replace(term, correlations=(root, np.linalg.inv(root)))
    else:
        columns["yerr"] = np.hypot(term.errors(), rises[0] if term.data.batch is None else rises)
    scalars = {key: number for key, number in inputs.scalars.items() if key != "xerr"}
    return replace(term, data=term.data._replace(inputs=inputs._replace(columns=columns, scalars=scalars)))


def averaged(term: SquaresTerm, size: int) -> SquaresTerm | None:
    """Of data that is read in pieces: its means in fine cells, which show a narrow peak that its sample has missed."""
    partitions = term.data.partitions
    is_plain = len(term.axes) == 1 and not (term.has_xerr or term.is_robust or term.features.waves)
    if partitions is None or size < term.size or not is_plain or not np.ptp(ends := partitions.extremes["x0"]):
        return None
    weight, x, y = np.sum(term.in_pieces(partial(_sums_in_cells, *ends)), axis=0)
    weight, x, y = (sums[weight > 0] for sums in (weight, x, y))
    columns = {"x0": ends[0] + x / weight, "y": y / weight, "yerr": weight**-0.5}
    return term.with_inputs(term.inputs._replace(columns=columns).updated(count=len(weight), gain=1.0), None)


def _sums_in_cells(low: float, high: float, term: SquaresTerm) -> Array:
    x, y = term.inputs.columns["x0"] - low, term.inputs.columns["y"]
    cells = np.minimum((x * (_CELLS / (high - low))).astype(np.int64), _CELLS - 1)
    weights = np.broadcast_to(term.errors() ** -2.0, x.shape)
    return np.array([np.bincount(cells, weights * factor, _CELLS) for factor in (1, x, y)])


def _rises(x: Array, y: Array, xerr: Array) -> Array:
    """How much the data changes within each point's error in x."""
    order = np.argsort(x, kind="stable")
    return np.asarray(np.max([abs(np.interp(x + side * xerr, x[order], y[order]) - y) for side in (-1, 1)], axis=0))


@np.errstate(all="ignore")
def log_variances(term: SquaresTerm, values: Array) -> float:
    """The sum of the logarithms of the variances that errors in x give the points about this curve."""
    effective = project_onto_curve(term, values[None], np.zeros(1, dtype=np.int64)).columns["yerr"]
    return float(2 * term.inputs.scalars["gain"] * np.log(effective / term.errors()).sum())
