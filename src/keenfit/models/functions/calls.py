"""This module finds the calls of a user's functions in a model, and holds their traces to them."""

from __future__ import annotations

from collections.abc import Container, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array, Node, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.targets import twin
from keenfit.errors import InputError
from keenfit.models.functions.called import Called, name_of
from keenfit.models.functions.snapshots import ReadAsFormula
from keenfit.models.functions.traces import Trace
from keenfit.models.model import Model
from keenfit.models.shape import THE_VARIABLE

# A trace is compared with its function on this many points at most, since one call on all can take longer than the fit.
MOST_CHECKED = 1 << 14
_CALLS = (Op.OPAQUE, Op.CALL)
_SOME_VARIABLE = "a global or outer variable"


class Call(NamedTuple):
    """This is what a function is called with. ``trace`` is None if it was not traced."""

    node: Node
    function: Called
    trace: Trace | None
    points: list[Array]
    numbers: list[float]


def _call_nodes(model: Model) -> list[Node]:
    if model.source is None:
        return []
    is_one_call = model.source.op in _CALLS
    nodes = [model.source] if is_one_call else [node for node in walk([model.source]) if node.op in _CALLS]
    return [node for node in nodes if node.payload]  # a trace that has been pickled has lost its function


def compiled_versions(model: Model) -> list[tuple[Any, Hashable]]:
    """Return, for each compiled function in the model, its code and what tells this version of it from others."""
    if model.read_as_formula:
        snapshot = model.read_as_formula.snapshot
        return [(snapshot.code, snapshot.globals)]
    traces = [node.payload for node in _call_nodes(model) if node.op is Op.CALL]
    return [(_code_of(trace), trace.root) for trace in traces]


def calls_at(model: Model, theta: Array, points: Sequence[Array]) -> list[Call]:
    """Return each call of a user's function that the model makes. ``points`` has a flat array for each variable."""
    whole = model.source
    if whole is None:
        return []
    if whole.op is Op.CALL and whole.payload:
        # The model is one function, whose arguments are its variables and its parameters.
        trace = whole.payload
        numbers = theta.tolist()[: len(trace.function.parameters)]
        return [Call(whole, trace.function, trace, list(points), numbers)]
    named = dict(zip((*model.names, *model.symbols), (*theta, *points), strict=True))
    named[THE_VARIABLE.name] = named["x"] if "x" in model.symbols else points[0]
    return [_call_at(node, named) for node in _call_nodes(model)]


def _call_at(node: Node, named: dict[str, Any]) -> Call:
    """Return the call of one node, given the value of each symbol."""
    trace = node.payload if node.op is Op.CALL else None
    function = node.payload.function
    arguments = node.args[1:] if trace else node.args
    values = [named[arg.name] if arg.op is Op.SYMBOL else twin.evaluate([arg], (), named)[0] for arg in arguments]
    count = len(function.variables)
    return Call(node, function, trace, [*map(np.atleast_1d, values[:count])], [*map(float, values[count:])])


def _code_of(trace: Trace) -> Any:
    """Return what the closures that one definition makes have in common."""
    function = trace.function.function
    return getattr(function, "__code__", id(function))


def faithful(model: Model, calls: Sequence[Call], remembered: Container[Any] = ()) -> Model:
    """Return the same model, or one that calls the functions whose traces differ from them.

    A function that has changed since it was traced is refused: either version could be meant. If its code is in
    ``remembered``, the traced one is.
    """
    wrong = set()
    for call in calls:
        if call.trace is None or call.trace.agrees(call.points, call.numbers):
            continue
        if not call.trace.is_stale():
            wrong.add(call.node)
        elif _code_of(call.trace) not in remembered:
            raise _stale_error(call.function.function, _SOME_VARIABLE)
    return model.untraced(wrong) if wrong else model


def faithful_away_from_data(model: Model, theta: Array, points: Sequence[Array]) -> Model:
    """Return the model that gives the fitted function at these points: the same, or one that calls the function.

    The trace of a function that has changed since the fit stays, since the trace is what was fitted.
    """
    wrong = set()
    for call in calls_at(model, theta, _some_of(points)):
        # A graph keeps the numbers that it took from the data, which a call at other points would not.
        if call.trace is None or call.function.has_read_grid:
            continue
        if not call.trace.agrees(call.points, call.numbers) and not call.trace.is_stale():
            wrong.add(call.node)
    if wrong and model.converts_angles:
        raise InputError(
            f"At these points {model.text} differs from its compiled form, and a call of it would not convert the"
            " angles. Call it yourself with result.values, in radians."
        )
    return model.untraced(wrong) if wrong else model


def _some_of(points: Sequence[Array]) -> Sequence[Array]:
    """Return the points, or if there are too many to check, an even sample with the ends of each variable."""
    count = len(points[0])
    if count <= MOST_CHECKED:
        return points
    ends = [pick(x) for x in points for pick in (np.argmin, np.argmax)]
    chosen = np.union1d(np.linspace(0, count - 1, MOST_CHECKED).astype(int), ends)
    return [x[chosen] for x in points]


def refuse_changed_formula(origin: ReadAsFormula, remembered: Container[Any]) -> None:
    """Refuse a function that has changed since it was read as a formula."""
    if origin.has_changed() and origin.snapshot.code not in remembered:
        raise _stale_error(origin.function, _SOME_VARIABLE)


def refuse_changed_settings(function: Called) -> None:
    """Refuse a called function whose settings have changed, since costs that are made in a loop each mean their own."""
    name = function.surroundings.first_change() if function.surroundings else None
    if name:
        raise _stale_error(function.function, name)


def _stale_error(function: Any, what: str) -> InputError:
    return InputError(
        f"{name_of(function)} has changed since the cost was made: it reads {what}, which now has another"
        " value. For the new value make the cost again; for the old one, bind it to the function:"
        " lambda x, a, *, offset=offset: ..."
    )
