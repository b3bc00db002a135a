"""This is the unbinned likelihood as users ask for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from keenfit.containers.units import without_scale
from keenfit.costs.columns import at_places
from keenfit.costs.cost import Cost
from keenfit.costs.modelled import ModelTerm
from keenfit.costs.noise.events.process import PointProcess
from keenfit.costs.reading import Asked, model_and_columns
from keenfit.costs.unbinned.density import Density
from keenfit.costs.unbinned.empty import with_empty_rows_marked, with_unit_of_range
from keenfit.costs.unbinned.events import Events
from keenfit.data import arrays
from keenfit.data.arrays import Column
from keenfit.data.events import (
    as_one_table,
    checked_events,
    checked_samples,
    events_inputs,
    events_of,
    has_rows,
    with_columns_flat,
)
from keenfit.data.partitions import select
from keenfit.data.ranges import describe, intervals_of, places_across, ranges_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, listed
from keenfit.models.normalisation.quadrature import Intervals
from keenfit.models.prediction import Prediction

_POINT_PROCESS = PointProcess()


class Unbinned(Cost):
    """The likelihood of individual events.

    Parameters
    ----------
    model
        A density, as a NumPy function, a formula or an expression. It is normalised on the range.
    events
        An array; or a mapping or data frame whose keys name several variables. For ``fit_many``, a list of them.
        Dask columns and large memory maps are read in pieces. In a sum of costs, a sample may be empty.
    range
        Where the sample was cut: ``(low, high)``, whose ends may be infinite, or a list of intervals for sidebands.
        With several variables, a mapping from each to its range. Events outside are left out and counted.
    weights
        One for each event, of either sign. The errors are then sandwich errors.
    extended
        Whether the model gives numbers of events. By default it does if some change of its parameters rescales it.
    given
        Columns that are known for each event and not modelled, such as its resolution.
    categories
        ``{name: values}`` for discrete variables, such as a charge or a count. They are summed over.
    normalise
        Simulated events, with the same columns, that have passed the same selection. The model is normalised by its
        mean over them, so it needs neither the acceptance nor a range.
    normalise_weights
        Their weights, or the name of their column. By default it is the one called ``weights`` or ``weight``, if any.

    Examples
    --------
    >>> cost = Unbinned("exponential(tau)", [0.2, 1.7, 0.6, 0.1, 2.9], range=(0, 5))
    """

    def __init__(
        self,
        model: Any,
        events: Any,
        *,
        range: Any = None,
        weights: Any = None,
        extended: bool | None = None,
        given: Sequence[str] | str = (),
        categories: Any = None,
        normalise: Any = None,
        normalise_weights: Any = None,
    ) -> None:
        if isinstance(events, list | tuple):
            events = as_one_table(events)
        known = [given] if isinstance(given, str) else list(given)
        columns = arrays.column_names(events) or ()
        fitted = _fitted_columns(columns, range if normalise is None else None, known, categories) if columns else ()
        parsed, axes = model_and_columns(model, events, "events", events_of, fitted=fitted)
        if type(axes[0].values) is np.ndarray and not axes[0].values.size:
            axes = [with_unit_of_range(axis, name, range) for name, axis in zip(parsed.variables, axes, strict=True)]
        simulation = None
        if normalise is not None:
            from keenfit.costs.unbinned.simulation_input import read_simulation

            apart = [*known, *(categories or ())]
            simulation, intervals = read_simulation(parsed.variables, axes, normalise, normalise_weights, range, apart)
        elif normalise_weights is not None:
            raise InputError("normalise_weights needs the simulated events that they belong to, in normalise.")
        elif len(axes) == 1 and not known and type(range) is tuple and categories is None:
            intervals = (intervals_of("range", range, axes[0]),)
        else:
            intervals = ranges_of(parsed.variables, axes, range, known, columns, categories)
        data = _events(intervals, axes, weights)
        why_empty = "" if data.length else _none_inside(axes[0], intervals)
        if why_empty and known:
            raise InputError(
                f"{why_empty} Without events nothing says which values {listed(known)} has, so write a typical number"
                " in its place in this part's model, and leave out given=."
            )
        prediction = Prediction(parsed, "density", intervals, anchors=_anchors(data, intervals), simulation=simulation)
        density, noise = _parts(Asked(prediction, extended, _extents(data, intervals) if known else {}), axes)
        if data.selection.bad_rows is not None:
            data = with_empty_rows_marked(data, density.prediction.extended)
        super().__init__(ModelTerm(data=data, predictor=density, noise=noise, notes=data.notes(), why_empty=why_empty))


def _fitted_columns(columns: Sequence[str], ranges: Any, given: list[str], categories: Any) -> tuple[str, ...]:
    """Return the columns of a table that may be the continuous variables of its density."""
    apart = [*given, *categories] if isinstance(categories, Mapping) else given
    ranged = ranges if isinstance(ranges, Mapping) else columns
    return tuple(name for name in columns if name in ranged and name not in apart)


def _events(intervals: tuple[Intervals, ...], axes: list[Column], weights: Any) -> Events:
    """Return the events that lie in the range: of one sample, which may be empty, or of a batch."""
    given = Events.x.keyed(axes)
    if weights is not None:
        given[Events.weights.key] = without_scale(events_of("weights", weights))
    if has_rows(given):
        given = with_columns_flat(given)
        if has_rows(given):
            return Events(checked_samples(intervals, given))
    data = Events(select(given, partial(checked_events, intervals)))
    if not data.length:
        nothing = data.selection._replace(inputs=events_inputs(at_places(data.x), None))
        return Events(nothing, lacks_weights=weights is not None)
    if weights is not None and not data.total > 0:
        raise InputError(f"The weights add up to {data.total:g}; their sum must be above 0.")
    return data if data.selection.partitions is None else data.changed(gain=data.total / data.squares)


def _anchors(data: Events, intervals: tuple[Intervals, ...]) -> tuple[Array, ...]:
    """Return some typical values of each variable: of the events, or across the range if there are none."""
    return tuple(map(arrays.quantiles, data.x)) if data.length else tuple(map(places_across, intervals))


def _extents(data: Events, intervals: tuple[Intervals, ...]) -> dict[int, tuple[float, float]]:
    """Return the least and the greatest value of each given variable, if all the events are in memory."""
    if data.partitions is not None:
        return {}
    return {k: (float(x.min()), float(x.max())) for k, x in enumerate(data.x) if not intervals[k]}


def _parts(asked: Asked, axes: list[Column]) -> tuple[Density, PointProcess]:
    """Return the predictor and the noise model, which depend on how the density is normalised."""
    if asked.prediction.simulation is None:
        return Density.of(asked, axes), _POINT_PROCESS
    from keenfit.costs.noise.events.simulated import ProcessOnSimulation
    from keenfit.costs.unbinned.simulated import SimulatedDensity

    return SimulatedDensity.of(asked, axes), ProcessOnSimulation()


def _none_inside(axis: Column, intervals: tuple[Intervals, ...]) -> str:
    """Return the message for a sample that has no event in its range."""
    if not arrays.is_streamed(axis.values) and not axis.values.size:
        return (
            f"{axis.name} is empty. Such a sample may be a part of a sum. Alone, fit Binned(model, [0], (low, high))."
        )
    message = f"No event lies in the range {' × '.join(describe(ranges) for ranges in intervals if ranges)}"
    if arrays.is_streamed(axis.values) or not np.isfinite(axis.values).any():
        return message + "."
    return f"{message}; {axis.label or 'they'} run from {np.nanmin(axis.values):g} to {np.nanmax(axis.values):g}."


def events_in_range(cost: Cost) -> Array:
    """Return the first variable of the events that an unbinned cost has kept."""
    [(term, _)] = cost.having(ModelTerm)
    data: Events = term.data
    return data.x[0]


def in_equal_bins(cost: Cost, count: int) -> tuple[Array, Array, Array, Array | None]:
    """Return the low and high edges of equal bins across an unbinned cost's range, their counts, and any variances."""
    [(term, _)] = cost.having(ModelTerm)
    bins = term.predictor.bins(0, count)
    [counts], [squares] = term.data.histogram(0, bins)
    return bins.lows, bins.highs, counts, squares if term.data.weighted else None
