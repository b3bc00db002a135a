"""Least squares as users ask for it."""

from __future__ import annotations

from typing import Any

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.least_squares.error_models import LOSSES
from keenfit.costs.least_squares.term import SquaresTerm
from keenfit.costs.modelled import (
    model_and_columns,
    named_variables,
    refuse_columns_as_parameters,
    without_data,
)
from keenfit.data.arrays import column_or_stream
from keenfit.data.covariances import cholesky_of
from keenfit.data.partitions import select
from keenfit.data.points import checked_points, grid_of, reshape
from keenfit.errors import InputError, suggest


def _is_complex(y: Any) -> bool:
    if isinstance(y, list | tuple):
        return any(map(_is_complex, y if len(y) and np.ndim(y[0]) else ())) or not {complex, np.complex128}.isdisjoint(
            map(type, y)
        )
    return getattr(getattr(y, "dtype", None), "kind", "") == "c"


class LeastSquares(Cost):
    """χ² between points and a curve.

    Parameters
    ----------
    model
        A NumPy function ``f(x, a, b, ...)``, a formula or an expression.
    x
        An array; or for several variables a mapping or data frame whose keys name them, or a tuple.
    y
        The measurements, real or complex. Masked points are left out. Dask columns and large memory maps are read in
        pieces.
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
        if type(x) is tuple:
            model, x = named_variables(model, x, y)
        is_complex = _is_complex(y)
        parsed, axes = model_and_columns(model, x, "x", is_grid=xerr is None, is_complex=is_complex)
        if is_complex:
            from keenfit.costs.least_squares.complex_data import complex_columns

            if xerr is not None or covariance is not None:
                raise InputError("Complex data takes yerr, but no xerr or covariance.")
            axes, readings = complex_columns(axes[0], y, yerr)
        else:
            refuse_columns_as_parameters(parsed)
            readings = {"y": column_or_stream("y", y)}
            if yerr is not None:
                readings["yerr"] = column_or_stream("yerr", yerr, readings["y"], difference=True)
        data, measured = {f"x{k}": axis for k, axis in enumerate(axes)} | readings, readings["y"]
        if xerr is not None:
            if len(axes) > 1:
                raise InputError("xerr works with one variable only.")
            data["xerr"] = column_or_stream("xerr", xerr, axes[0], difference=True)
        # One image could also be a batch of rows. fit and fit_many each read it their own way.
        grid, whole = grid_of(data, len(axes)) if len(axes) > 1 + is_complex else (), data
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
