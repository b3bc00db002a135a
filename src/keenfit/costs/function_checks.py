"""These checks hold one term to the user's function: where it was traced, and where it is called as it stands."""

from __future__ import annotations

from collections.abc import Container
from typing import TYPE_CHECKING, Any

import numpy as np

from keenfit.costs.columns import Columns, Data, at_places
from keenfit.costs.units.angles import refuse_periodic_in_radians
from keenfit.data.arrays import spread_indices
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import LARGE, PARTS, cached, read_only
from keenfit.errors import InputError
from keenfit.models.functions.called import name_of
from keenfit.models.functions.calls import MOST_CHECKED, Call, calls_at, faithful, refuse_changed_formula

if TYPE_CHECKING:
    from keenfit.costs.modelled import AnyTerm

_NODES_CHECKED = 256  # of a density's integrals, beside its data
_NUDGE = 1e-8  # relative; far above rounding, and far below any error


def checked(term: AnyTerm, values: Array, row: int, remembered: Container[Any]) -> AnyTerm:
    """Return the term if it is what was asked for at these parameters, or one that is. Refuse it if none can be.

    ``remembered`` has the code of functions whose version at the time of tracing is the one that is meant.
    """
    model = term.predictor.prediction.model
    if model.source is None:
        if model.read_as_formula:
            refuse_changed_formula(model.read_as_formula, remembered)
        return term
    single = term.one_row(row)
    calls = _calls_at(single, values)
    other = faithful(model, calls, remembered)
    if other is not model:
        return term.with_model(other)
    for function in model.functions:
        if function.surroundings:
            function.surroundings.forget_scratch()
        _raise_if_a_mistake(function.last_error, single, values)
    if model.functions:
        _refuse_misread(term, calls)
    return term


def check_early(term: AnyTerm, values: Array) -> None:
    """Refuse at the start a function that would be refused at the minimum, after it has sent a search astray."""
    if term.model.functions and not term.model.grid:
        _refuse_misread(term, _calls_at(term, values))


def fingerprint(term: AnyTerm, values: Array) -> Array:
    """Return values of the model that change if one of the functions does that it calls."""
    prediction = term.prediction
    if not prediction.model.functions:
        return np.empty(0)
    most = MOST_CHECKED if prediction.kind == "curve" else _NODES_CHECKED
    return np.asarray(prediction.evaluate([prediction.graph()], values, _places_to_check(term, most))[0])


def _raise_if_a_mistake(error: BaseException | None, term: AnyTerm, values: Array) -> None:
    """Raise an error that comes from the function itself, and not from its numbers: the traceback says most of it."""
    is_of_numbers = isinstance(error, ArithmeticError | ValueError) and not isinstance(error, InputError)
    if error is None or is_of_numbers or _has_values_around(term, values):
        return
    if isinstance(error, IndexError | TypeError):
        error.add_note("keenfit gives the function its variable as floats. For whole numbers: x.astype(int).")
    raise error


def _has_values_around(term: AnyTerm, values: Array) -> bool:
    """Return whether the model has values here and nearby. A complex one is real where a parameter is exactly 0."""
    step = _NUDGE * np.where(values == 0, 1, abs(values))
    here, below, above = (not np.isnan(fingerprint(term, values + side * step)).any() for side in (0, -1, 1))
    return here and (below or above)


def _calls_at(term: AnyTerm, values: Array) -> list[Call]:
    return calls_at(term.model, values, list(Data.x.among(_places_to_check(term, MOST_CHECKED))))


def _refuse_misread(term: AnyTerm, calls: list[Call]) -> None:
    """Refuse a function that was not traced, if it takes degrees for radians or needs a grid that it cannot have."""
    predictor = term.predictor
    for call in calls:
        if call.trace is not None:
            continue
        refuse_periodic_in_radians(call, predictor.axes, predictor.asked.phases)
        whole = None if term.model.grid else call.function.attempt(*call.points, *call.numbers)
        cause = "" if whole is None else predictor.why_not_pointwise(term, call, whole)
        if cause:
            raise InputError(
                f"{name_of(call.function.function)} looks along its variable: its value at a point depends on the"
                f" other points that it is given. {cause}"
            )


def _places_to_check(term: AnyTerm, most: int) -> Columns:
    """Return the places of the data, or of a sample of it; and for a density, places where it is integrated."""
    data = term.data
    prediction = term.predictor.prediction
    if data.length > most:
        data = data.only(_checked_indices(data.length, most))
    if prediction.kind == "curve":
        return data.columns  # type: ignore[no-any-return]
    places = []
    for k, anchors in enumerate(prediction.anchors):
        nodes = prediction.panels[k].rule()[0] if k in prediction.panels else anchors
        places.append(np.concatenate([data.places_along(k)[0].ravel(), nodes.take(_checked_nodes(len(nodes), k))]))
    return at_places(places)


@cached(PARTS)
def _checked_nodes(count: int, variable: int) -> Array:
    return read_only(np.random.default_rng(variable).integers(count, size=_NODES_CHECKED))


_checked_indices = cached(LARGE)(spread_indices)
