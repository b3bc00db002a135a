"""New readings: the band that they fall in, and the x that one of them stands for."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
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
from keenfit.errors import InputError, listed, warn
from keenfit.inference.records import Part, Record
from keenfit.inference.uncertainty import propagation
from keenfit.inference.uncertainty.shared_sources import errors_of_differences, shares_a_source

_GRID, _HALVINGS = 2001, 60
_BEYOND = np.geomspace(1e-3, 1e3, 400)  # spans of the data
_NOTICEABLY_BEYOND = 0.05
_ANYWHERE = np.geomspace(1e-30, 1e30, 6001)
_STEP = 1e-5  # of a span, for the slope


def _degrees_of_freedom(record: Record, part: Part) -> float:
    if not record.has_data or record.estimate.blocks is not None:
        is_estimated = any(finding.code == "errors-from-scatter" for finding in record.summary.findings)
        return record.summary.quality.ndof or math.inf if is_estimated else math.inf
    fit, places = record.fit("band", reads=False, calls=False), record.curve(part).places
    return float(fit.dofs[places].min())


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
    errors = column_of("yerr", errors.values) if arrays.is_streamed(errors.values) else errors
    if errors.unit is None:
        errors = in_unit_of(errors, readings, difference=True)
        errors = in_unit_of(errors._replace(unit=readings.unit), like, difference=True)
    arrays.refuse(errors, ~(errors.values >= 0), "; it must be 0 or more.")
    if errors.values.size not in (1, readings.values.size):
        raise InputError(f"yerr has {errors.values.size} values, for {readings.values.size} readings.")
    require_paired([readings, errors])
    return np.ravel(errors.values if errors.mask is None else np.where(errors.mask, np.nan, errors.values))


def _errors_like_the_data(record: Record, part: Part, x: Array, y: Array) -> Array:
    """Return the errors that new readings at these points would have."""
    summary = None if record.has_data and record.estimate.blocks is None else record.summary
    if summary and summary.statistic == "sum of squares" and summary.quality.ndof:
        return np.full(y.size, math.sqrt(summary.fmin / summary.quality.ndof))
    if not record.has_data:
        raise InputError("A saved result does not hold the errors of its data. Give yerr, that of the new reading.")
    term, places, _ = record.chosen_part(part)
    own = record.estimate.of(places)
    variances = reading_variances(term, own.values, x.ravel(), y.ravel())
    if variances is None:
        raise InputError("A new reading belongs to a fit of real points: LeastSquares or Counts.")
    if term.likelihood.has_free_scale:
        variances = variances * term.extent.count / max(term.extent.count - np.count_nonzero(own.errors), 1)
    return np.asarray(np.sqrt(variances))


def _rises(record: Record, part: Part, x: Array) -> Any:
    """Of the curve, within the error of a new point's x."""
    xerr = errors_of_new_x(record.chosen_part(part)[0], x.ravel()) if record.has_data else None
    if xerr is None:
        return 0.0
    step = 1e-3 * xerr.reshape(x.shape)
    above, below = (propagation.predict(record.curve(part), record.estimate, x + side * step) for side in (1, -1))
    return np.nan_to_num(above - below) / 2e-3


def band(record: Record, part: Part, x: Any, cl: float | None, prediction: bool, yerr: Any) -> Array:
    curve, estimate = record.curve(part), record.estimate
    width = propagation.band(curve, estimate, x)
    if prediction:
        y = np.ma.getdata(propagation.predict(curve, estimate, x))
        if np.iscomplexobj(y) or curve.prediction.kind != "curve":
            raise InputError("A new reading belongs to a fit of real points: LeastSquares or Counts.")
        is_plain = len(curve.prediction.intervals) == 1 and arrays.column_names(x) is None
        points = Column("x", np.full(y.shape, np.nan))
        if is_plain:
            points = column_of("x", x, propagation.like_variable(curve, 0))
        if yerr is None:
            noise = _errors_like_the_data(record, part, points.values, y)
        else:
            noise = _given_errors(record, part, yerr, points._replace(unit=None, steps=None))
        width = np.hypot(width, np.broadcast_to(noise, y.size).reshape(y.shape))
        width = np.hypot(width, _rises(record, part, points.values)) if is_plain and yerr is None else width
    elif yerr is not None:
        raise InputError("yerr is the error of a new reading, so it needs prediction=True.")
    if cl is None:
        return width
    from scipy.special import ndtri, stdtrit

    tail, dof = (1 - confidence(cl)) / 2, _degrees_of_freedom(record, part)
    return width * -(ndtri(tail) if math.isinf(dof) else stdtrit(dof, tail))


def _span(record: Record, part: Part, wanted: Any) -> tuple[float, float] | None:
    curve = record.curve(part)
    if wanted is not None:
        (low, high), *more = intervals_of("range", wanted, propagation.like_variable(curve, 0))
        if more or not math.isfinite(high - low):
            raise InputError("range must be one finite (low, high), in which to look for x.")
        return low, high
    span = span_of_points(record.chosen_part(part)[0]) if record.has_data else None
    if span is not None:
        return span
    low, high = curve.prediction.intervals[0][0]
    return (low, high) if math.isfinite(high - low) else None


def _branches(grid: Array, heights: Array) -> list[tuple[Array, Array]]:
    """The stretches on which the curve only rises or only falls, each with its heights in order."""
    steps = np.sign(np.diff(heights))
    flat = steps == 0  # such as where a decay has underflowed
    steps = steps[np.maximum.accumulate(np.where(flat, np.argmin(flat), np.arange(len(steps))))]
    cuts = [0, *(np.flatnonzero(steps[1:] != steps[:-1]) + 1).tolist(), len(steps)]
    return [
        (grid[a : b + 1][:: int(steps[a])], heights[a : b + 1][:: int(steps[a])])
        for a, b in itertools.pairwise(cuts)
        if abs(steps[a]) == 1
    ]


def _brackets(branches: list[tuple[Array, Array]], y: Array) -> list[Array]:
    """(2, readings) for each branch: the places below and above each reading, or NaN if it does not reach it."""
    found = []
    for grid, heights in branches:
        above = np.clip(np.searchsorted(heights, y), 1, len(grid) - 1)
        found.append(np.where((y >= heights[0]) & (y <= heights[-1]), [grid[above - 1], grid[above]], np.nan))
    return found


def _roots(curve: Callable[[Array], Array], y: Array, span: tuple[float, float] | None, extend: bool) -> Array:
    grid = np.linspace(*span, _GRID) if span else np.concatenate([-_ANYWHERE[::-1], _ANYWHERE])
    found = np.reshape(_brackets(_branches(grid, curve(grid)), y), (-1, 2, len(y)))
    if (several := np.flatnonzero((~np.isnan(found[:, 0])).sum(axis=0) > 1)).size:
        places = listed((f"{x:.4g}" for x in found[:, 0, several[0]] if x == x), 4)
        raise InputError(
            f"The curve is {y[several[0]]:g} at several x, near {places}. Choose one with range=(low, high)."
        )
    ends = np.fmax.reduce(found, axis=0, initial=np.nan)
    for side in (0, 1) if span and extend and np.isnan(ends).any() else ():
        assert span
        outwards = span[side] + (2 * side - 1) * (span[1] - span[0]) * np.append(0, _BEYOND)
        for other in _brackets(_branches(outwards, curve(outwards))[:1], y):
            beyond = np.fmax(span[0] - ends[0], ends[0] - span[1])
            ends = np.where(np.isnan(ends[0]) | (abs(other[0] - span[side]) < beyond), other, ends)
    if (lost := np.isnan(ends[0]) & ~np.isnan(y)).any():
        raise InputError(
            f"The curve does not reach {y[lost][0]:g}{f' near x from {span[0]:g} to {span[1]:g}' if span else ''}."
        )
    below, above = np.nan_to_num(ends, nan=grid[0])
    for _ in range(_HALVINGS):
        is_low = curve(middle := (below + above) / 2) < y
        below, above = np.where(is_low, middle, below), np.where(is_low, above, middle)
    return np.where(np.isnan(y), np.nan, (below + above) / 2)


@np.errstate(all="ignore")
def invert(record: Record, part: Part, y: Any, yerr: Any, within: Any) -> tuple[Array, Array]:
    own, estimate = record.curve(part), record.estimate
    if own.prediction.kind != "curve" or len(own.prediction.intervals) > 1:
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
    readings = np.ravel(given.values if given.mask is None else np.where(given.mask, np.nan, given.values))

    def curve(x: Array) -> Array:
        return propagation.predict(own, estimate, x)

    span = _span(record, part, within)
    x = _roots(curve, readings, span, within is None)
    if span and (beyond := np.fmax(span[0] - x, x - span[1]) > _NOTICEABLY_BEYOND * (span[1] - span[0])).any():
        message = (
            f"The reading {readings[beyond][0]:g} lies beyond the calibration, whose x runs from {span[0]:g} to"
            f" {span[1]:g}. Its error holds only if the model does so there."
        )
        warn(message)
    step = _STEP * (np.minimum(span[1] - span[0], np.maximum(abs(x), 1e-3 * (span[1] - span[0]))) if span else abs(x))
    slope = np.fmax(*(abs(curve(x + side * step) - readings) for side in (1, -1))) / step
    slope = np.where(np.isnan(both := abs(curve(x + step) - curve(x - step))), slope, both / (2 * step))
    if yerr is None:
        noise = _errors_like_the_data(record, part, x, readings)
    else:
        noise = _given_errors(record, part, yerr, as_written)
    if shares_a_source(record, given):
        spread = errors_of_differences(record, part, given, x)
    else:
        spread = np.hypot(propagation.band(own, estimate, x), noise)
    return x.reshape(given.values.shape), (spread / slope).reshape(given.values.shape)
