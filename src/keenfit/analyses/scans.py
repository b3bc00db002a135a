"""The function that searches for a signal along a mass, or along any parameter that the signal depends on."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keenfit.analyses.fitting import fit
from keenfit.containers.refusals import plain_numbers
from keenfit.costs.cost import Cost
from keenfit.costs.intervals import confidence
from keenfit.costs.preparation import prepare
from keenfit.data.blind_numbers import refuse_blind
from keenfit.data.ranges import describe
from keenfit.data.sizes import POINTS, TOYS, count_of
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import read_only
from keenfit.errors import FitError, FitWarning, InputError, listed, suggest, warn
from keenfit.inference.ensembles.batches import run_chunks, seeds_of
from keenfit.models.prediction import Prediction
from keenfit.models.roles import peaks
from keenfit.results.scan import Scan

_FAR_OUTSIDE = 5.0  # widths of a peak, beyond which only its far tail is in the range
_MOST_POINTS_NAMED = 4  # in a warning


class _Tests(NamedTuple):
    """The outcome at one point, or with a leading axis at all of them. The ``note`` is a failure or a warning."""

    value: Any = math.nan
    error: Any = math.nan
    observed: Any = math.nan
    expected: Any = (math.nan,) * 5
    significance: Any = math.nan
    note: Any = ""


def scan(
    cost: Cost,
    name: str,
    *,
    over: Mapping[str, Any],
    cl: float = 0.95,
    toys: int | None = None,
    rng: Any = None,
    executor: Any = None,
    start: Any = None,
    limits: Any = None,
    fixed: Any = None,
) -> Scan:
    """Fit with a parameter held at each of many values, and test a signal at each.

    Parameters
    ----------
    name
        The signal's yield or strength.
    over
        ``{parameter: values}``, such as the mass. Several, such as a mass and its resolution, change together.
    cl, toys, rng
        As for ``Result.upper_limit``.
    executor
        A ``concurrent.futures`` executor or a Dask client to spread the points over.
    start, limits, fixed
        For each fit.

    Examples
    --------
    >>> events = sample("uniform()", 2000, {}, range=(0, 10), rng=1)
    >>> cost = Unbinned("ns*normal(m, 0.3) + nb*uniform()", events, range=(0, 10))
    >>> scan(cost, "ns", over={"m": [3, 5, 7]}).expected.shape
    (3, 5)
    """
    points = _checked_points(over, name, prepare(cost, batch=False).names)
    count = count_of("The number of points", len(next(iter(points.values()))), POINTS)
    toys = None if toys is None else count_of("toys", toys, TOYS, 0)
    options = {"cl": confidence(cl), "toys": toys, "rng": None if rng is None else seeds_of(rng, 1)[0]}

    def held_at(point: int) -> dict[str, Any]:
        return {**(fixed or {}), **_values_at(points, point)}

    # The fit in the middle gives the start of all the others.
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        middle = fit(cost, start=start, limits=limits, fixed=held_at(count // 2), check=False)
    if middle.valid:
        start = {**middle.values, **(start or {})}
        _refuse_peaks_outside(cost, middle.values, points)

    def arguments(point: int) -> tuple[Any, ...]:
        return cost, name, {"start": start, "limits": limits, "fixed": held_at(point)}, options

    spans = [(point, point + 1) for point in range(count)]
    tests = _Tests(*map(read_only, run_chunks(_test_point, spans, arguments, "Points", executor, threaded=False)))
    _report_notes(points, tests)
    return Scan(
        name, points, tests.value, tests.error, tests.observed, tests.expected, tests.significance, confidence(cl)
    )


def _checked_points(over: Any, signal: str, names: Sequence[str]) -> dict[str, Array]:
    """Return the values of each parameter that is scanned, as arrays of one length."""
    if not isinstance(over, Mapping) or not over:
        raise InputError("over maps the parameter to scan to its values, such as {'m': np.linspace(110, 150, 41)}.")
    for name in (signal, *over):
        if name not in names:
            raise InputError(f"{name!r} is not a parameter. {suggest(name, names)}")
    if signal in over:
        raise InputError(f"{signal} is the signal, so it cannot be scanned over too. For its own scan, use profile().")
    refuse_blind("A value in over", list(over.values()))
    points = {name: read_only(plain_numbers(name, values)) for name, values in over.items()}
    are_lists = all(values.ndim == 1 and values.size and np.isfinite(values).all() for values in points.values())
    if not are_lists or len({values.size for values in points.values()}) > 1:
        raise InputError("over needs a flat list of numbers for each parameter, all of one length.")
    return points


def _values_at(points: Mapping[str, Array], point: int) -> dict[str, float]:
    return {name: float(values[point]) for name, values in points.items()}


def _refuse_peaks_outside(cost: Cost, values: Mapping[str, float], points: Mapping[str, Array]) -> None:
    """Refuse a scan at whose ends a peak has left the range. Normalised there, its far tail would pass for a signal."""
    scanned, along = next(iter(points.items()))
    for predictor, _ in cost.predictors:
        if scanned in predictor.model.names and predictor.prediction.kind != "curve":
            for end in (along.argmin(), along.argmax()):
                _refuse_peak_outside(predictor.prediction, {**values, **_values_at(points, int(end))}, scanned)


def _refuse_peak_outside(prediction: Prediction, values: Mapping[str, float], scanned: str) -> None:
    names = prediction.model.names
    for _, axis, position, width in peaks(prediction, np.array([values[name] for name in names]), names.index(scanned)):
        ranges = prediction.intervals[axis]
        if ranges and max(np.min(ranges) - position, position - np.max(ranges)) > _FAR_OUTSIDE * width:
            raise InputError(
                f"At {scanned} = {values[scanned]:g} the peak lies far outside the range, {describe(ranges)}."
            )


def _test_point(cost: Cost, name: str, choices: dict[str, Any], options: dict[str, Any]) -> tuple[Array, ...]:
    """Return the fields of ``_Tests`` at one point, as a chunk of one row."""
    with warnings.catch_warnings(record=True, action="always", category=FitWarning) as caught:
        try:
            result = fit(cost, **choices)
            limit = result.upper_limit(name, **options)
            significance = result.significance(name)
            tests = _Tests(result.values[name], result.errors[name], limit.observed, limit.expected, significance)
        except FitError as error:
            tests = _Tests(note=str(error))
    warned = (str(warning.message) for warning in caught if warning.category is FitWarning)
    *numbers, note = tests
    return *(np.array([number], float) for number in numbers), np.array([note or next(warned, "")], dtype=object)


def _report_notes(points: Mapping[str, Array], tests: _Tests) -> None:
    """Warn of the points that have a note, with that of the first failure if there is one; or raise, if all failed."""
    noted = np.flatnonzero(tests.note != "")
    if not noted.size:
        return
    scanned, along = next(iter(points.items()))
    where = listed((f"{value:g}" for value in along[noted]), _MOST_POINTS_NAMED)
    failed = np.flatnonzero(np.isnan(tests.value))
    if not failed.size:
        warn(f"At {scanned} = {where}: {tests.note[noted[0]]}")
        return
    message = f"At {scanned} = {where} ({failed.size} failed): {tests.note[failed[0]]}"
    if failed.size == len(along):
        raise FitError(message)
    warn(message)
