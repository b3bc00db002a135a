"""This is least squares as users ask for it. It checks their arguments, and chooses the noise model."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from keenfit.costs.columns import Points
from keenfit.costs.cost import Cost
from keenfit.costs.noise.base import Noise
from keenfit.costs.noise.gaussian.known import Gaussian
from keenfit.costs.noise.gaussian.robust import LOSSES, Robust
from keenfit.costs.points.curve import CurveTerm
from keenfit.costs.points.making import CheckedPoints, Given, checked, term_of_points
from keenfit.costs.reading import is_tuple, model_and_columns, named_variables, refuse_columns_as_parameters
from keenfit.data.arrays import Column, as_given, flat_beside, pure_numbers, variable_beside
from keenfit.data.covariances import cholesky_of
from keenfit.data.own_errors import Errors, sources_of, with_own_errors
from keenfit.data.readings import errors_of, errors_of_y, is_pair, sides_of
from keenfit.errors import InputError, suggest
from keenfit.models.model import Model

if TYPE_CHECKING:
    from keenfit.costs.noise.gaussian.covariance import Covariance

_KNOWN_ERRORS = Gaussian()
_ESTIMATED_ERRORS = Gaussian(estimated=True)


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
        if loss != "linear" and loss not in LOSSES:
            raise InputError(f"There is no loss {loss!r}. {suggest(loss, ['linear', *LOSSES])}")
        parsed, axes, measured = _model_and_points(model, x, y, is_grid=xerr is None)
        errors = Errors(yerr, xerr, covariance)
        uncertain = [column for column in (*axes, measured) if column.uncertainty is not None]
        shifts_of_y = None if measured.uncertainty is None else measured.uncertainty.shifts
        if uncertain:
            errors = with_own_errors(errors, axes, measured)
            measured = measured._replace(uncertainty=None)
            axes = [axis._replace(uncertainty=None) for axis in axes]
        limits = None if upper_limits is None and lower_limits is None else (upper_limits, lower_limits)
        is_added = relative is not None or scatter is not None
        _refuse_conflicts(errors, loss, is_added, limits is not None)
        axes, readings = _columns(parsed, axes, measured, errors, relative, limits)
        if is_added or limits or Points.up.key in readings:
            term = _with_modelled_errors(parsed, axes, readings, errors, loss, relative, scatter)
        else:
            points = checked(parsed, axes, readings)
            term = term_of_points(parsed, points, _fixed_noise(points, errors, loss))
        if uncertain:
            sources = sources_of(uncertain)
            sources.shifts_of_y = shifts_of_y
            term = replace(term, sources=sources, common_to_rows=_repeated_in_rows(uncertain, term.data))
        super().__init__(term)


def _model_and_points(model: Any, x: Any, y: Any, is_grid: bool) -> tuple[Model, list[Column], Column]:
    """Return the model, the columns of its variables, and the readings."""
    measured = as_given("y", y)
    if is_tuple(x):
        model, x = named_variables(model, x, measured)
    is_complex = measured.values.dtype.kind == "c"
    read_variable = partial(variable_beside, measured, uncertain=not is_complex)
    parsed, axes = model_and_columns(
        model, x, "x", read_variable, is_grid=is_grid, is_complex=is_complex, measured_unit=measured.unit
    )
    return parsed, axes, flat_beside(measured, axes[0])


def _refuse_conflicts(errors: Errors, loss: str, is_added: bool, has_limits: bool) -> None:
    """Refuse what a covariance does not go with, and what needs errors in y where there are none."""
    if errors.covariance is not None:
        if errors.yerr is not None or loss != "linear":
            raise InputError("covariance takes no yerr and no loss. Add the squares of yerr to its diagonal.")
    elif errors.yerr is None and not is_added:
        if has_limits:
            raise InputError("Limits need yerr: the noise that they were set against.")
        if errors.xerr is not None:
            raise InputError(
                "xerr needs yerr: only their ratio says how much of the scatter belongs to x. If y is exact, fit x as a"
                " function of y, and use invert()."
            )


def _columns(
    model: Model, axes: list[Column], y: Column, errors: Errors, relative: Any, limits: tuple[Any, Any] | None
) -> tuple[list[Column], Given]:
    """Return the variables, and the readings with a column for each kind of error that they have."""
    readings = {Points.y.key: y}
    if y.values.dtype.kind == "c":
        from keenfit.costs.points.complex_data import complex_columns

        if errors.xerr is not None or errors.covariance is not None or limits:
            raise InputError("Complex data takes yerr, relative and scatter; but no xerr, covariance or limits.")
        return complex_columns(axes[0], readings | _shares(relative, y), errors.yerr)
    refuse_columns_as_parameters(model)
    if errors.yerr is not None:
        readings.update(zip((Points.yerr.key, Points.up.key), errors_of_y(errors.yerr, y), strict=False))
    if relative is not None:
        readings |= _shares(relative, y)
    if limits:
        if errors.covariance is not None:
            raise InputError("Limits cannot have a covariance. Put them in a cost of their own, and add that.")
        readings[Points.side.key] = sides_of(*limits, y, readings.get(Points.yerr.key))
    if errors.xerr is not None:
        readings[Points.xerr.key] = _errors_of_x(errors.xerr, axes, y)
    return axes, readings


def _shares(relative: Any, y: Column) -> Given:
    """Return the column of relative errors, if they are given as numbers and not fitted."""
    if relative is None or isinstance(relative, str):
        return {}
    shares = flat_beside(pure_numbers("relative", relative), y)
    if not shares.values.ndim and shares.values >= 1:
        share = float(shares.values)
        raise InputError(f"relative is {share:g}, which is {share:.0%}. For {share:g}%, give {share / 100:g}.")
    return {Points.relative.key: shares}


def _errors_of_x(xerr: Any, axes: list[Column], y: Column) -> Column:
    if len(axes) > 1:
        raise InputError("xerr works with one variable only.")
    if is_pair(xerr, y):
        raise InputError("xerr cannot be asymmetric. Give the mean of its two sides.")
    return errors_of("xerr", xerr, axes[0])


def _fixed_noise(points: CheckedPoints, errors: Errors, loss: str) -> Noise:
    """Return the noise model for errors that do not depend on the parameters."""
    if errors.covariance is not None:
        from keenfit.costs.noise.gaussian.correlated import Correlated

        return Correlated(covariance=_covariance(points, errors))
    if loss != "linear":
        return Robust(estimated=errors.yerr is None, loss_name=loss)
    return _ESTIMATED_ERRORS if errors.yerr is None else _KNOWN_ERRORS


def _with_modelled_errors(
    model: Model, axes: list[Column], readings: Given, errors: Errors, loss: str, relative: Any, scatter: Any
) -> CurveTerm:
    """Return the term of points whose errors depend on the parameters, or some of which are limits."""
    from keenfit.costs.noise.gaussian.modelled import ModelledErrors, with_spread_of_x
    from keenfit.costs.noise.gaussian.modelled_covariance import ModelledCovariance
    from keenfit.costs.noise.gaussian.variances import ErrorSources

    if loss != "linear":
        raise InputError("A robust loss takes no relative or asymmetric errors, no scatter and no limits.")
    if not (scatter is None or (isinstance(scatter, str) and scatter.isidentifier())):
        raise InputError(f"scatter takes a name for it, such as 's'; not {scatter!r}. Add one that is known to yerr.")
    fitted_share = relative if isinstance(relative, str) else ""
    if isinstance(relative, str) and not relative.isidentifier():
        raise InputError(f"relative takes a number, such as 0.02 for 2%, or a name to fit it by; not {relative!r}.")
    sources = ErrorSources(errors.yerr is not None, str(fitted_share), str(scatter or ""), model.is_complex)
    points = checked(model, axes, readings)
    noise = ModelledErrors(sources)
    if errors.covariance is not None:
        noise = ModelledCovariance(sources, covariance=_covariance(points, errors))
    term = term_of_points(model, points, noise)
    return term.with_data(with_spread_of_x(term.data)) if term.data.has_xerr else term


def _covariance(points: CheckedPoints, errors: Errors) -> Covariance:
    """Return the checked covariance of the points that are kept."""
    from keenfit.costs.noise.gaussian.covariance import Covariance

    points.data.require_memory("A covariance matrix", advice="")
    labelled = points.y._replace(labels=points.y.labels or points.axes[0].labels)
    covariance = Covariance.of(cholesky_of("covariance", errors.covariance, labelled, points.data.selection.kept))
    return covariance if errors.growth is None else covariance.growing(errors.growth, points.data)


def _repeated_in_rows(columns: list[Column], data: Points) -> str:
    """Return the name of the first column whose values each stand in several rows of a batch, or nothing."""
    if data.batch is None:
        return ""
    cells = data.batch * data.length
    return next((column.name for column in columns if column.values.size < cells), "")
