"""This module gives the band that new readings fall in, and the x that a new reading stands for."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from keenfit.containers.refusals import refuse_complex, refuse_ragged
from keenfit.containers.units import in_unit_of
from keenfit.containers.unwrapping import unwrap
from keenfit.costs.curves import errors_of_new_x, reading_variances, span_of_points
from keenfit.costs.intervals import confidence
from keenfit.data import arrays
from keenfit.data.arrays import Column, column_of
from keenfit.data.own_errors import own_errors
from keenfit.data.pairing import require_paired
from keenfit.data.ranges import intervals_of
from keenfit.data.readings import errors_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, warn
from keenfit.inference.records.record import Part, Record
from keenfit.inference.uncertainty import propagation
from keenfit.inference.uncertainty.inversion import Span, solutions, steepness
from keenfit.inference.uncertainty.shared_sources import errors_of_differences, shares_a_source

_NOTICEABLY_BEYOND = 0.05  # of the data's span; the scatter of readings at its very ends stays within this
_STEP_IN_XERR = 1e-3  # of the error of x: the step for the slope of the curve
_NEEDS_REAL_POINTS = "A new reading belongs to a fit of real points: LeastSquares or Counts."


def _has_its_own_points(record: Record) -> bool:
    """Return whether the fit behind a record has the points themselves, as a saved or a global one has not."""
    return record.has_data and record.estimate.blocks is None


def _degrees_of_freedom(record: Record, part: Part) -> float:
    """Return the degrees of freedom of a part's errors, which are infinite unless those come from the scatter."""
    if _has_its_own_points(record):
        fit = record.fit("band", reads=False, calls=False)
        return float(fit.dofs[record.curve(part).places].min())
    summary = record.summary
    if any(finding.code == "errors-from-scatter" for finding in summary.findings):
        return summary.quality.ndof or math.inf
    return math.inf


def _with_nan_where_masked(column: Column) -> Array:
    return np.ravel(column.values if column.mask is None else np.where(column.mask, np.nan, column.values))


def _like_y(record: Record, part: Part) -> Column:
    """Return the column whose unit a new reading is converted to."""
    name = "the fit's y" if record.has_data else "the saved result's y"
    return Column(name, np.empty(0), unit=record.curve(part).y_unit)


def _given_errors(record: Record, part: Part, yerr: Any, readings: Column) -> Array:
    """Return the errors of new readings in the unit of the fit, one for all or one for each. A masked one is NaN.

    Plain numbers are in the unit that the readings came in.
    """
    like = _like_y(record, part)
    errors = errors_of("yerr", yerr, like._replace(values=readings.values))
    if arrays.is_streamed(errors.values):
        errors = column_of("yerr", errors.values)
    if errors.unit is None:
        errors = in_unit_of(errors, readings, difference=True)
        errors = in_unit_of(errors._replace(unit=readings.unit), like, difference=True)
    arrays.refuse(errors, ~(errors.values >= 0), "; it must be 0 or more.")
    if errors.values.size not in (1, readings.values.size):
        raise InputError(f"yerr has {errors.values.size} values, for {readings.values.size} readings.")
    require_paired([readings, errors])
    return _with_nan_where_masked(errors)


def _errors_like_the_data(record: Record, part: Part, x: Array, y: Array) -> Array:
    """Return the errors that new readings at these points would have."""
    summary = None if _has_its_own_points(record) else record.summary
    if summary and summary.statistic == "sum of squares" and summary.quality.ndof:
        return np.full(y.size, math.sqrt(summary.fmin / summary.quality.ndof))
    if not record.has_data:
        raise InputError("A saved result does not hold the errors of its data. Give yerr, that of the new reading.")
    term, places, _ = record.chosen_part(part)
    own = record.estimate.of(places)
    variances = reading_variances(term, own.values, x.ravel(), y.ravel())
    if variances is None:
        raise InputError(_NEEDS_REAL_POINTS)
    if term.likelihood.has_free_scale:
        variances = variances * term.extent.count / max(term.extent.count - np.count_nonzero(own.errors), 1)
    return np.asarray(np.sqrt(variances))


def _errors_through_x(record: Record, part: Part, x: Array) -> Any:
    """Return how far the curve rises within the error that the x of a new point would have."""
    xerr = errors_of_new_x(record.chosen_part(part).term, x.ravel()) if record.has_data else None
    if xerr is None:
        return 0.0
    step = _STEP_IN_XERR * xerr.reshape(x.shape)
    above = propagation.predict(record.curve(part), record.estimate, x + step)
    below = propagation.predict(record.curve(part), record.estimate, x - step)
    return np.nan_to_num(above - below) / (2 * _STEP_IN_XERR)


def band(record: Record, part: Part, x: Any, cl: float | None, prediction: bool, yerr: Any) -> Array:
    """Return the half width of the curve's band at x; or, with ``prediction``, of that in which a new reading falls."""
    width = propagation.band(record.curve(part), record.estimate, x)
    if prediction:
        width = _with_errors_of_readings(record, part, x, yerr, width)
    elif yerr is not None:
        raise InputError("yerr is the error of a new reading, so it needs prediction=True.")
    if cl is None:
        return width
    from scipy.special import ndtri, stdtrit

    tail = (1 - confidence(cl)) / 2
    dof = _degrees_of_freedom(record, part)
    return width * -(ndtri(tail) if math.isinf(dof) else stdtrit(dof, tail))


def _with_errors_of_readings(record: Record, part: Part, x: Any, yerr: Any, width: Array) -> Array:
    """Return the width of the curve's band at x, widened by the errors of new readings there."""
    curve = record.curve(part)
    y = np.ma.getdata(propagation.predict(curve, record.estimate, x))
    if np.iscomplexobj(y) or curve.prediction.kind != "curve":
        raise InputError(_NEEDS_REAL_POINTS)
    has_plain_x = len(curve.prediction.intervals) == 1 and arrays.column_names(x) is None
    if has_plain_x:
        points = column_of("x", x, propagation.like_variable(curve, 0))
    else:
        points = Column("x", np.full(y.shape, np.nan))
    if yerr is None:
        noise = _errors_like_the_data(record, part, points.values, y)
    else:
        noise = _given_errors(record, part, yerr, points._replace(unit=None, steps=None))
    width = np.hypot(width, np.broadcast_to(noise, y.size).reshape(y.shape))
    if has_plain_x and yerr is None:
        width = np.hypot(width, _errors_through_x(record, part, points.values))
    return np.asarray(width)


def _span(record: Record, part: Part, wanted: Any) -> Span | None:
    """Return the stretch of x that the user wants; or else that of the data, or of the model, if it has ends."""
    curve = record.curve(part)
    if wanted is not None:
        (low, high), *more = intervals_of("range", wanted, propagation.like_variable(curve, 0))
        if more or not math.isfinite(high - low):
            raise InputError("range must be one finite (low, high), in which to look for x.")
        return Span(low, high)
    of_data = span_of_points(record.chosen_part(part).term) if record.has_data else None
    if of_data is not None:
        return Span(*of_data)
    of_model = Span(*curve.prediction.intervals[0][0])
    return of_model if math.isfinite(of_model.width) else None


def _warn_if_beyond(span: Span, x: Array, readings: Array) -> None:
    is_beyond = span.distances(x) > _NOTICEABLY_BEYOND * span.width
    if is_beyond.any():
        warn(
            f"The reading {readings[is_beyond][0]:g} lies beyond the calibration, whose x runs from {span.low:g} to"
            f" {span.high:g}. Its error holds only if the model does so there."
        )


@np.errstate(all="ignore")
def invert(record: Record, part: Part, y: Any, yerr: Any, within: Any) -> tuple[Array, Array]:
    """Return the x that each new reading stands for, and its error. ``within`` is the user's range of x, if any."""
    curve = record.curve(part)
    if curve.prediction.kind != "curve" or len(curve.prediction.intervals) > 1:
        raise InputError("invert needs a real curve in one variable.")
    as_written = unwrap("y", y)
    given = in_unit_of(as_written, _like_y(record, part))
    refuse_ragged(given)
    refuse_complex(given)
    if given.uncertainty is not None:
        if yerr is not None:
            raise InputError("y has uncertainties of its own. Leave out yerr.")
        yerr = own_errors(given, "yerr")
        as_written = given  # its errors were converted with it
    readings = _with_nan_where_masked(given)
    heights = partial(propagation.predict, curve, record.estimate)
    span = _span(record, part, within)
    x = solutions(heights, readings, span, may_leave=within is None)
    if span:
        _warn_if_beyond(span, x, readings)
    if yerr is None:
        noise = _errors_like_the_data(record, part, x, readings)
    else:
        noise = _given_errors(record, part, yerr, as_written)
    if shares_a_source(record, given):
        errors_in_y = errors_of_differences(record, part, given, x)
    else:
        errors_in_y = np.hypot(propagation.band(curve, record.estimate, x), noise)
    errors = errors_in_y / steepness(heights, x, readings, span)
    return x.reshape(given.values.shape), errors.reshape(given.values.shape)
