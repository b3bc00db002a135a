"""Least squares as users ask for it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from keenfit.containers.uhi import is_tuple_of_axes
from keenfit.costs.cost import Cost
from keenfit.costs.least_squares.error_models import LOSSES
from keenfit.costs.least_squares.term import SquaresTerm
from keenfit.costs.reading import model_and_columns, named_variables, refuse_columns_as_parameters, without_data
from keenfit.data.arrays import Column, as_given, flat_beside, pure_numbers, variable_beside
from keenfit.data.covariances import cholesky_of
from keenfit.data.cubes import Cube, in_rows
from keenfit.data.dimensions import matched_by_name, named_image, with_grids_like_y
from keenfit.data.own_errors import Errors, sources_of, with_own_errors
from keenfit.data.pairing import require_paired
from keenfit.data.partitions import select
from keenfit.data.places import require_in_their_places
from keenfit.data.points import checked_points, grid_of, reshape
from keenfit.data.readings import errors_of, errors_of_y, is_pair, sides_of
from keenfit.data.selection import Selection
from keenfit.errors import InputError, suggest
from keenfit.models.model import Model

T = TypeVar("T", bound=SquaresTerm)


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
        pieces. Leading axes, any number of them, hold the rows for ``fit_many``.
    yerr
        Their standard deviations, a number or an array; or ``(down, up)``, if they are asymmetric. They are absolute,
        and never rescaled. Without any errors they are estimated from the scatter, and there is no p-value. Arrays of
        the uncertainties package, NDData and profile histograms bring their own, in x or in y.
    xerr
        Standard deviations of x. Each point's true x is then profiled, which for a line is York's fit.
    covariance
        The full covariance matrix of y, in place of ``yerr``.
    relative
        A further error, as a share of the model's value and not of the reading: 0.02 for 2%. A name fits it.
    scatter
        The name of a further parameter: an intrinsic scatter, which is added to the errors in quadrature.
    upper_limits, lower_limits
        True for each point that is only known to lie below y, or above it. Its ``yerr`` is the noise there.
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
        relative: Any = None,
        scatter: str | None = None,
        upper_limits: Any = None,
        lower_limits: Any = None,
        loss: str = "linear",
    ) -> None:
        if loss not in LOSSES:
            raise InputError(f"There is no loss {loss!r}. {suggest(loss, LOSSES)}")
        measured = as_given("y", y)
        if type(x) is tuple or is_tuple_of_axes(x):
            model, x = named_variables(model, x, measured)
        is_complex = measured.values.dtype.kind == "c"
        read_variable = partial(variable_beside, measured, uncertain=not is_complex)
        parsed, axes = model_and_columns(
            model, x, "x", read_variable, is_grid=xerr is None, is_complex=is_complex, measured_unit=measured.unit
        )
        measured = flat_beside(measured, axes[0])
        growth = None
        uncertain = [column for column in (*axes, measured) if column.uncertainty is not None]
        shifts_of_y = None if measured.uncertainty is None else measured.uncertainty.shifts
        if uncertain:
            yerr, xerr, covariance, growth = with_own_errors(Errors(yerr, xerr, covariance), axes, measured)
            measured = measured._replace(uncertainty=None)
            axes = [axis._replace(uncertainty=None) for axis in axes]
        has_errors = yerr is not None or covariance is not None
        is_added = relative is not None or scatter is not None
        has_limits = upper_limits is not None or lower_limits is not None
        if covariance is not None and (yerr is not None or loss != "linear"):
            raise InputError("covariance takes no yerr and no loss. Add the squares of yerr to its diagonal.")
        if not (has_errors or is_added):
            _refuse_what_needs_yerr(xerr, has_limits)
        readings = {"y": measured}
        if is_complex:
            from keenfit.costs.least_squares.complex_data import complex_columns

            if xerr is not None or covariance is not None or has_limits:
                raise InputError("Complex data takes yerr, relative and scatter; but no xerr, covariance or limits.")
            axes, readings = complex_columns(axes[0], readings | _shares(relative, measured), yerr)
        else:
            refuse_columns_as_parameters(parsed)
            if yerr is not None:
                readings.update(zip(("yerr", "up"), errors_of_y(yerr, measured), strict=False))
            if relative is not None:
                readings |= _shares(relative, measured)
        if has_limits:
            if covariance is not None:
                raise InputError("Limits cannot have a covariance. Put them in a cost of their own, and add that.")
            readings["side"] = sides_of(upper_limits, lower_limits, measured, readings.get("yerr"))
        if xerr is not None:
            readings["xerr"] = _errors_of_x(xerr, axes, measured)
        if not (is_added or has_limits or "up" in readings):
            term = term_of_points(SquaresTerm, parsed, axes, readings, covariance, loss=loss, scatter=not has_errors)
        elif loss != "linear":
            raise InputError("A robust loss takes no relative or asymmetric errors, no scatter and no limits.")
        else:
            term = _gaussian_term(parsed, axes, readings, covariance, relative, scatter)
        if uncertain:
            sources = sources_of(uncertain)
            sources.shifts_of_y = shifts_of_y
            term = replace(term, sources=sources, common_to_rows=_repeated_in_rows(uncertain, term))
        super().__init__(term if growth is None else term.with_growth(growth))


def _repeated_in_rows(columns: list[Column], term: SquaresTerm) -> str:
    """Return the name of the first column whose values each stand in several rows of a batch, or nothing."""
    if term.data.batch is None:
        return ""
    cells = term.data.batch * term.inputs.length
    return next((column.name for column in columns if column.values.size < cells), "")


def _refuse_what_needs_yerr(xerr: Any, has_limits: bool) -> None:
    """Refuse limits and errors in x for data that has no errors in y."""
    if has_limits:
        raise InputError("Limits need yerr: the noise that they were set against.")
    if xerr is not None:
        raise InputError(
            "xerr needs yerr: only their ratio says how much of the scatter belongs to x. If y is exact, fit x as a"
            " function of y, and use invert()."
        )


def _shares(relative: Any, y: Column) -> dict[str, Column]:
    """Return the column of relative errors, if they are given as numbers and not fitted."""
    if relative is None or isinstance(relative, str):
        return {}
    shares = flat_beside(pure_numbers("relative", relative), y)
    if not shares.values.ndim and shares.values >= 1:
        share = float(shares.values)
        raise InputError(f"relative is {share:g}, which is {share:.0%}. For {share:g}%, give {share / 100:g}.")
    return {"relative": shares}


def _errors_of_x(xerr: Any, axes: list[Column], y: Column) -> Column:
    if len(axes) > 1:
        raise InputError("xerr works with one variable only.")
    if is_pair(xerr, y):
        raise InputError("xerr cannot be asymmetric. Give the mean of its two sides.")
    return errors_of("xerr", xerr, axes[0])


def _gaussian_term(
    model: Model, axes: list[Column], readings: dict[str, Column], covariance: Any, relative: Any, scatter: Any
) -> SquaresTerm:
    from keenfit.costs.least_squares.correlated import CorrelatedTerm
    from keenfit.costs.least_squares.gaussian import ErrorsOf, GaussianTerm

    if not (scatter is None or (isinstance(scatter, str) and scatter.isidentifier())):
        raise InputError(f"scatter takes a name for it, such as 's'; not {scatter!r}. Add one that is known to yerr.")
    if isinstance(relative, str) and not relative.isidentifier():
        raise InputError(f"relative takes a number, such as 0.02 for 2%, or a name to fit it by; not {relative!r}.")
    own = ErrorsOf("yerr" in readings, relative if isinstance(relative, str) else "", scatter or "")
    for name in filter(None, own[1:]):
        if name in model.names + model.variables:
            raise InputError(f"{name} is in the model already. Give the fitted error another name.")
        model = replace(model, names=(*model.names, str(name)))
    kind = GaussianTerm if covariance is None else CorrelatedTerm
    term = term_of_points(kind, model, axes, readings, covariance, scatter=False, errors_of=own)
    return term.with_spread_of_x() if term.has_xerr else term


class _Layout(NamedTuple):
    """The columns of a cost, as one flat data set or as rows of them."""

    data: dict[str, Column]
    axes: list[Column]
    mesh: tuple[int, ...]  # the shape of each data set's grid, where that has been flattened
    image: dict[str, Column] | None  # the columns as they were given, if they could be one image
    cube: Cube | None  # the shape and the labels of the rows


def _laid_out(axes: list[Column], readings: dict[str, Column], has_several_variables: bool) -> _Layout:
    """Return the columns with their points along the last axis, and their rows, if any, along the first."""
    measured = readings["y"]
    data = {f"x{k}": axis for k, axis in enumerate(axes)} | readings
    # One image could also be a batch of rows. fit and fit_many each read it their own way.
    grid: tuple[int, ...] = ()
    image = None
    if has_several_variables:
        image = named_image(data, len(axes))
        data = with_grids_like_y(data)
        grid = grid_of(data, len(axes))
    is_image = bool(grid) and measured.values.ndim == 2
    if grid:
        data = matched_by_name(data)
        require_paired(data.values())
        axes = [data[f"x{k}"] for k in range(len(axes))]
        image = data if is_image else None
        data = reshape(data, grid, grid if is_image else (-1,))
    cube = None
    if measured.values.ndim > 1:
        data, cube = in_rows(data)
        if not grid:
            axes = [data[f"x{k}"] for k in range(len(axes))]
        elif cube and not is_image:
            cube = cube._replace(labels=measured.labels[: len(cube.shape)])
    return _Layout(data, axes, () if is_image else grid, image, cube)


def term_of_points(
    kind: type[T],
    model: Model,
    axes: list[Column],
    readings: dict[str, Column],
    covariance: Any = None,
    check: Callable[[dict[str, Column]], Selection] = checked_points,
    loss: str = "linear",
    **fields: Any,
) -> T:
    """Return a term of this kind for the points, once their columns are paired, checked and laid out in rows."""
    measured = readings["y"]
    if measured.labels and len(axes) == 1:
        require_in_their_places(axes[0], measured)
    data, axes, mesh, image, cube = _laid_out(axes, readings, has_several_variables=len(axes) > 1 + model.is_complex)
    selection = select(data, check)
    correlations = None
    if covariance is not None:
        if selection.partitions:
            raise InputError("A covariance matrix needs the data in memory, and this data is read in pieces.")
        labelled = data["y"]._replace(labels=data["y"].labels or axes[0].labels)
        root = cholesky_of("covariance", covariance, labelled, selection.kept)
        correlations = root, np.linalg.inv(root)
    return kind.of_points(
        model,
        selection,
        axes,
        mesh,
        loss=loss,
        measured=without_data(measured),
        correlations=correlations,
        image=image,
        cube=cube,
        **fields,
    )
