"""These functions read and check the simulated events on which a density is to be normalised."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keenfit.costs.columns import at_places
from keenfit.costs.unbinned.events import Events
from keenfit.data import arrays
from keenfit.data.arrays import Column, column_of
from keenfit.data.events import checked_events
from keenfit.data.pairing import require_paired
from keenfit.data.ranges import inside, intervals_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, suggest
from keenfit.models.normalisation.quadrature import Intervals
from keenfit.models.normalisation.simulated import Simulation

_FEWEST = 10  # simulated events
# Data may lie beyond the simulation by a few events, and by a share that biases nothing. A simulation of a flat phase
# space may also be far sparser than the data near an edge, but not a hundred times.
_FEW_BEYOND = 10
_SHARE_BEYOND = 0.002
_SPARSEST = 100
_NARROWEST = 1e-9  # of the events' spread; an interval that holds none of them still has a length


def read_simulation(
    variables: Sequence[str], axes: Sequence[Column], events: Any, weights: Any, ranges: Any, apart: Sequence[str]
) -> tuple[Simulation, tuple[Intervals, ...]]:
    """Return the simulation; and the range of each variable, which by default just holds it and the data."""
    if apart:
        raise InputError(
            f"With normalise=, the simulation says how {apart[0]} is distributed. Leave out given= and categories=, and"
            " give the simulated events that column too."
        )
    given = _columns(variables, axes, events, weights)
    cuts = _cuts(variables, axes, ranges)
    kept = Events(checked_events(cuts, given))
    shares = kept.weights_or_ones
    if not shares.sum() > 0 or shares.sum() ** 2 < _FEWEST * (shares @ shares):
        raise InputError(
            f"normalise needs at least {_FEWEST} simulated events in the range, or weights that are worth so many."
        )
    x = [np.array(own) for own in kept.x]  # copies, since nothing guards the user's arrays
    return Simulation(at_places(x), shares / shares.sum()), tuple(map(_closed, variables, cuts, x, axes))


def _columns(variables: Sequence[str], axes: Sequence[Column], events: Any, weights: Any) -> dict[str, Column]:
    """Return the simulated variables in the units of the data's, and the weights if there are any."""
    names = arrays.column_names(events)
    is_bare_array = names is None and len(axes) == 1
    for name in () if is_bare_array else variables:
        if name not in (names or ()):
            raise InputError(f"The simulated events in normalise have no column {name}. {suggest(name, names or ())}")
    own_weights = _weights(events, weights, names or (), variables)
    pairs = zip(variables, axes, strict=True)
    given = Events.x.keyed(
        [column_of(f"the simulated {name}", events if is_bare_array else events[name], axis) for name, axis in pairs]
    )
    if own_weights is not None:
        given[Events.weights.key] = column_of("normalise_weights", own_weights)
    given = {key: arrays.flattened(column) for key, column in given.items()}
    require_paired(given.values())
    if any(column.values.ndim != 1 for column in given.values()):
        raise InputError("The simulated events must be flat arrays: one sample serves all rows.")
    return given


def _weights(events: Any, weights: Any, names: Sequence[str], variables: Sequence[str]) -> Any:
    """Return the weights as they were given or named, or those in a column with their usual name, or None."""
    if weights is None:
        weights = next((name for name in ("weights", "weight") if name in names and name not in variables), None)
    if not isinstance(weights, str):
        return weights
    if weights not in names:
        raise InputError(f"The simulated events have no column {weights}. {suggest(weights, names)}")
    return events[weights]


def _cuts(variables: Sequence[str], axes: Sequence[Column], ranges: Any) -> list[Intervals]:
    """Return the range of each variable as the user gave it. One that was not cut has the whole line."""
    if ranges is None:
        ranges = {}
    elif not isinstance(ranges, Mapping):
        if len(axes) > 1:
            raise InputError("With several variables, range maps the name of each that was cut to its range.")
        ranges = {variables[0]: ranges}
    for name in ranges:
        if name not in variables:
            raise InputError(f"range names {name!r}. {suggest(name, variables)}")
    pairs = zip(variables, axes, strict=True)
    return [intervals_of("range", ranges.get(name, (None, None)), axis) for name, axis in pairs]


def _closed(name: str, cut: Intervals, simulated: Array, axis: Column) -> Intervals:
    """Return the range of a variable with the ends of all the events in place of infinite ones."""
    if arrays.is_streamed(axis.values):
        return cut
    is_used = np.isfinite(axis.values) & inside(axis.values, cut)
    seen = axis.values[is_used if axis.mask is None else is_used & ~axis.mask]
    _refuse_data_beyond(name, seen, simulated)
    least = float(seen.min(initial=simulated.min()))
    most = float(seen.max(initial=simulated.max()))
    if not least < most:
        raise InputError(f"All events have the same {name}. Write that number in the model.")
    narrowest = (most - least) * _NARROWEST
    closed = []
    for low, high in cut:
        first = low if low > -math.inf else min(least, high - narrowest)
        last = high if high < math.inf else max(most, low + narrowest)
        closed.append((first, last))
    return tuple(closed)


def _refuse_data_beyond(name: str, seen: Array, simulated: Array) -> None:
    low = float(simulated.min())
    high = float(simulated.max())
    beyond = int(((seen < low) | (seen > high)).sum())
    if beyond > max(_FEW_BEYOND + _SPARSEST * len(seen) / len(simulated), _SHARE_BEYOND * len(seen)):
        raise InputError(
            f"{beyond:,} of the events lie beyond the simulated {name}, which runs from {low:g} to {high:g}. Apply the"
            " same selection to both, or cut both with range=."
        )
