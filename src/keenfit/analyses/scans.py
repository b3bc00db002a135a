"""A search along a mass, or any parameter that a signal depends on: limits and local significances."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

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
from keenfit.errors import FitError, FitWarning, InputError, listed, optional_module, suggest
from keenfit.inference.ensembles.batches import run_chunks, seeds_of
from keenfit.models.roles import peaks
from keenfit.report.shown import Shown

if TYPE_CHECKING:
    from keenfit.report.document import Document

_FAR_OUTSIDE = 5.0  # widths


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Shown):
    """The tests of the parameter ``name`` at each of the ``points``, which map what was scanned to its values.

    Each array has an entry for each point, and NaN where its fit failed: the fitted ``values`` and ``errors``, the
    ``observed`` upper limit at the level ``cl``, the five ``expected`` ones, and the local ``significance``.
    """

    name: str
    points: Mapping[str, Array]
    values: Array
    errors: Array
    observed: Array
    expected: Array
    significance: Array
    cl: float

    def __len__(self) -> int:
        return len(self.values)

    @property
    def pvalue(self) -> Array:
        """The local p-values. The chance of such an excess anywhere is larger: see ``Result.significance``."""
        return np.array([math.erfc(score / math.sqrt(2)) / 2 for score in self.significance])

    def _document(self) -> Document:
        from keenfit.report.searches import scan_document

        return scan_document(self.name, self.points, np.column_stack(self._columns()), self.cl)

    def _columns(self) -> list[Array]:
        return [self.values, self.errors, self.significance, self.observed, *self.expected.T]

    def to_frame(self) -> Any:
        """A pandas data frame with a row for each point."""
        names = [
            self.name,
            f"{self.name}_error",
            "significance",
            "observed",
            *(f"expected{k:+d}" for k in range(-2, 3)),
        ]
        columns = {**self.points, **dict(zip(names, self._columns(), strict=True))}
        return optional_module("pandas", "to_frame", "pandas").DataFrame(columns)

    def plot(self, ax: Any = None) -> Any:
        """Draw the limits with their bands, and the local p-value; return the two Axes."""
        from keenfit.report.plots.canvas import Canvas
        from keenfit.report.plots.searches import draw_scan

        label, x = next(iter(self.points.items()))
        return draw_scan(
            Canvas(ax),
            label,
            x,
            f"upper limit on {self.name}, {100 * self.cl:g}% CL",
            np.vstack([self.observed, self.expected.T]),
            self.pvalue,
        )


def _test(cost: Cost, name: str, choices: dict[str, Any], options: dict[str, Any]) -> tuple[Array, Array]:
    row, note = np.full((1, 9), np.nan), np.array([""], dtype=object)
    with warnings.catch_warnings(record=True, action="always", category=FitWarning) as caught:
        try:
            result = fit(cost, **choices)
            limit = result.upper_limit(name, **options)
            row[0] = (
                result.values[name],
                result.errors[name],
                result.significance(name),
                limit.observed,
                *limit.expected,
            )
        except FitError as error:
            note[0] = str(error)
    note[0] = note[0] or next((str(one.message) for one in caught if one.category is FitWarning), "")
    return row, note


def _refuse_peaks_outside(cost: Cost, values: dict[str, float], points: Mapping[str, Array]) -> None:
    """Normalised on the range, the far tail of a peak would pass for a signal at its edge."""
    for predictor, _ in cost.predictors:
        names, key = predictor.model.names, next(iter(points))
        for k in (
            {points[key].argmin(), points[key].argmax()}
            if key in names and predictor.prediction.kind != "curve"
            else ()
        ):
            at = values | {name: own[k] for name, own in points.items()}
            for _, axis, place, width in peaks(
                predictor.prediction, np.array([at[name] for name in names]), names.index(key)
            ):
                ranges = predictor.prediction.intervals[axis]
                if ranges and max(ranges[0][0] - place, place - ranges[-1][1]) > _FAR_OUTSIDE * width:
                    raise InputError(f"At {key} = {at[key]:g} the peak lies far outside the range, {describe(ranges)}.")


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
    names = prepare(cost, batch=False).names
    if not isinstance(over, Mapping) or not over:
        raise InputError("over maps the parameter to scan to its values, such as {'m': np.linspace(110, 150, 41)}.")
    for one in (name, *over):
        if one not in names:
            raise InputError(f"{one!r} is not a parameter. {suggest(one, names)}")
    if name in over:
        raise InputError(f"{name} is the signal, so it cannot be scanned over too. For its own scan, use profile().")
    refuse_blind("A value in over", list(over.values()))
    points = {key: read_only(plain_numbers(key, values)) for key, values in over.items()}
    if len({values.shape for values in points.values()}) > 1 or not all(
        values.ndim == 1 and values.size and np.isfinite(values).all() for values in points.values()
    ):
        raise InputError("over needs a flat list of numbers for each parameter, all of one length.")
    count = count_of("The number of points", len(next(iter(points.values()))), POINTS)
    toys = None if toys is None else count_of("toys", toys, TOYS, 0)
    options = {"cl": confidence(cl), "toys": toys, "rng": None if rng is None else seeds_of(rng, 1)[0]}

    def choices(k: int) -> dict[str, Any]:
        return {
            "start": start,
            "limits": limits,
            "fixed": {**(fixed or {}), **{key: float(own[k]) for key, own in points.items()}},
        }

    with warnings.catch_warnings(action="ignore", category=FitWarning):
        if (first := fit(cost, **choices(count // 2), check=False)).valid:
            start = {**first.values, **(start or {})}
            _refuse_peaks_outside(cost, {**first.values}, points)
    spans = [(k, k + 1) for k in range(count)]
    table, notes = run_chunks(_test, spans, lambda k: (cost, name, choices(k), options), "Points", executor, False)
    if (noted := np.flatnonzero(notes != "")).size:
        key, failed = next(iter(points)), np.isnan(table[:, 0])
        where, count_failed = listed((f"{value:g}" for value in points[key][noted]), 4), f" ({failed.sum()} failed)"
        first_note = notes[np.argmax(failed) if failed.any() else noted[0]]
        message = f"At {key} = {where}{count_failed * bool(failed.any())}: {first_note}"
        if failed.all():
            raise FitError(message)
        warnings.warn(message, FitWarning, stacklevel=2)
    read_only(table)
    return Scan(name, points, table[:, 0], table[:, 1], table[:, 3], table[:, 4:], table[:, 2], confidence(cl))
