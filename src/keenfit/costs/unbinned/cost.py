"""The unbinned likelihood as users ask for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from keenfit.containers.units import without_scale
from keenfit.costs.cost import Cost
from keenfit.costs.reading import Reading, model_and_columns
from keenfit.costs.unbinned.empty import with_empty_rows_marked, with_unit_of_range
from keenfit.costs.unbinned.term import EventsTerm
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
from keenfit.data.selection import Selection
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, listed
from keenfit.models.normalisation.quadrature import Intervals
from keenfit.models.prediction import Prediction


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
        fitted: tuple[str, ...] = ()
        if columns:
            apart = [*known, *(categories if isinstance(categories, Mapping) else ())]
            ranged = range if isinstance(range, Mapping) and normalise is None else columns
            fitted = tuple([name for name in columns if name in ranged and name not in apart])
        parsed, axes = model_and_columns(model, events, "events", events_of, fitted=fitted)
        if type(axes[0].values) is np.ndarray and not axes[0].values.size:
            axes = [with_unit_of_range(axis, name, range) for name, axis in zip(parsed.variables, axes, strict=True)]
        kind, simulation = EventsTerm, None
        if normalise is not None:
            from keenfit.costs.unbinned.simulated import SimulatedTerm, read_simulation

            kind = SimulatedTerm
            simulation, intervals = read_simulation(
                parsed.variables, axes, normalise, normalise_weights, range, [*known, *(categories or ())]
            )
        elif normalise_weights is not None:
            raise InputError("normalise_weights needs the simulated events that they belong to, in normalise.")
        elif len(axes) == 1 and not known and type(range) is tuple and categories is None:
            intervals = (intervals_of("range", range, axes[0]),)
        else:
            intervals = ranges_of(parsed.variables, axes, range, known, columns, categories)
        data = {f"x{k}": axis for k, axis in enumerate(axes)}
        if weights is not None:
            data["weights"] = without_scale(events_of("weights", weights))
        selection = _selection(intervals, data)
        inputs = selection.inputs
        why_empty = "" if inputs.length else _none_inside(axes[0], intervals)
        if why_empty and known:
            raise InputError(
                f"{why_empty} Without events nothing says which values {listed(known)} has, so write a typical number"
                " in its place in this part's model, and leave out given=."
            )
        anchors: tuple[Array, ...] = ()
        extents = {}
        for k, ranges in enumerate(intervals):
            x = inputs.columns[f"x{k}"]
            anchors += (arrays.quantiles(x) if x.size else places_across(ranges),)
            if not (ranges or selection.partitions):
                extents[k] = float(x.min()), float(x.max())
        asked = Reading(
            Prediction(parsed, "density", intervals, anchors=anchors, simulation=simulation), extended, extents
        )
        term = kind.of(asked, selection, axes, notes=selection.notes("events"), why_empty=why_empty)
        if why_empty and weights is not None:
            term = replace(term, lacks_weights=True)
        if selection.bad_rows is not None:
            term = with_empty_rows_marked(term)
        super().__init__(term)


def _selection(intervals: tuple[Intervals, ...], data: dict[str, Column]) -> Selection:
    """Return the events that lie in the range: of one sample, which may be empty, or of a batch."""
    if has_rows(data):
        data = with_columns_flat(data)
        if has_rows(data):
            return checked_samples(intervals, data)
    selection = select(data, partial(checked_events, intervals))
    inputs = selection.inputs
    if not inputs.length:
        nothing = {key: inputs.columns[key] for key in data if key != "weights"}
        return selection._replace(inputs=events_inputs(nothing, None))
    if not inputs.scalars["events"] > 0:
        raise InputError(f"The weights add up to {inputs.scalars['events']:g}; their sum must be above 0.")
    if selection.partitions:
        return selection._replace(inputs=inputs.updated(gain=inputs.scalars["events"] / inputs.scalars["squares"]))
    return selection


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
    [(term, _)] = cost.having(EventsTerm)
    return term.x[0]


def in_equal_bins(cost: Cost, count: int) -> tuple[Array, Array, Array, Array | None]:
    [(term, _)] = cost.having(EventsTerm)
    lows, highs = term.bins(0, count)
    (counts,), (squares,) = term.histogram(0, lows, highs)
    return lows, highs, counts, squares if term.weighted else None
