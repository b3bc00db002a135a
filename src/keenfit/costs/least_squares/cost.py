"""Least squares as users ask for it."""

from __future__ import annotations

from typing import Any

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.least_squares.error_models import LOSSES
from keenfit.costs.least_squares.term import SquaresTerm
from keenfit.costs.modelled import (
    model_and_columns,
    refuse_columns_as_parameters,
    without_data,
)
from keenfit.data.arrays import column_or_stream
from keenfit.data.covariances import cholesky_of
from keenfit.data.partitions import select
from keenfit.data.points import checked_points, grid_of, reshape
from keenfit.errors import InputError, suggest


class LeastSquares(Cost):
    """χ² between points and a curve.

    Parameters
    ----------
    model
        A NumPy function ``f(x, a, b, ...)``, a formula or an expression.
    x
        An array; or a mapping or data frame whose keys name several variables.
    y
        The measurements. Masked points are left out. Dask columns and large memory maps are read in pieces.
    yerr
        Their standard deviations, a number or an array. They are absolute, and never rescaled. Without them the errors
        are estimated from the scatter, and there is no p-value.
    xerr
        Standard deviations of x. Each point's true x is then profiled, which for a line is York's fit.
    covariance
        The full covariance matrix of y, in place of ``yerr``.
    loss
        ``"soft_l1"``, ``"huber"`` or ``"cauchy"`` take weight from points beyond one standard deviation.

    Examples
    --------
    >>> cost = LeastSquares("a*exp(-x/tau)", [0, 1, 2, 3], [8.1, 3.9, 2.1, 1.0], 0.1)
    """

    def __init__(
        self,
        model: Any,
        x: Any,
        y: Any,
        yerr: Any = None,
        *,
        xerr: Any = None,
        covariance: Any = None,
        loss: str = "linear",
    ) -> None:
        if loss not in LOSSES:
            raise InputError(f"There is no loss {loss!r}. {suggest(loss, LOSSES)}")
        if covariance is not None and (yerr is not None or xerr is not None or loss != "linear"):
            raise InputError(
                "covariance stands alone: add the squares of yerr to its diagonal, and leave out xerr and loss."
            )
        if xerr is not None and yerr is None:
            raise InputError("xerr needs yerr: only their ratio says how much of the scatter belongs to x.")
        parsed, axes = model_and_columns(model, x, "x")
        refuse_columns_as_parameters(parsed)
        measured = column_or_stream("y", y)
        data = {f"x{k}": axis for k, axis in enumerate(axes)}
        data["y"] = measured
        if yerr is not None:
            data["yerr"] = column_or_stream("yerr", yerr, measured, difference=True)
        if xerr is not None:
            if len(axes) > 1:
                raise InputError("xerr works with one variable only.")
            data["xerr"] = column_or_stream("xerr", xerr, axes[0], difference=True)
        # One image could also be a batch of rows. fit and fit_many each read it their own way.
        grid, whole = grid_of(data, len(axes)) if len(axes) > 1 else (), data
        is_image = bool(grid) and measured.values.ndim == 2
        data = reshape(data, grid, grid if is_image else (-1,)) if grid else data
        selection, correlations = select(data, checked_points), None
        if covariance is not None:
            if selection.partitions:
                raise InputError("A covariance matrix needs the data in memory, and this data is read in pieces.")
            labelled = measured._replace(labels=measured.labels or axes[0].labels)
            root = cholesky_of("covariance", covariance, labelled, selection.kept)
            correlations = root, np.linalg.inv(root)
        term = SquaresTerm.of_points(
            parsed,
            selection,
            axes,
            () if is_image else grid,
            loss=loss,
            measured=without_data(measured),
            scatter=yerr is None and covariance is None,
            correlations=correlations,
            image=whole if is_image else None,
        )
        super().__init__(term)
