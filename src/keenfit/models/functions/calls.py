"""The calls of a user's functions in a model, and holding their traces to them."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array, Node, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.targets import twin
from keenfit.errors import InputError
from keenfit.models.functions.called import Called, name_of
from keenfit.models.functions.traces import Trace
from keenfit.models.model import Model
from keenfit.models.shape import THE_VARIABLE


class Call(NamedTuple):
    """What a function is called with. ``trace`` is None if it was not traced."""

    node: Node
    function: Called
    trace: Trace | None
    points: list[Array]
    numbers: list[float]


def _call_nodes(model: Model) -> list[Node]:
    if model.source is None:
        return []
    whole = model.source.op in (Op.OPAQUE, Op.CALL)
    nodes = [model.source] if whole else [node for node in walk([model.source]) if node.op in (Op.OPAQUE, Op.CALL)]
    return [node for node in nodes if node.payload]  # a trace that has been pickled has lost its function


def traces_in(model: Model) -> list[Trace]:
    return [node.payload for node in _call_nodes(model) if node.op is Op.CALL]


def calls_at(model: Model, theta: Array, points: Sequence[Array]) -> list[Call]:
    """``points`` has a flat array for each variable."""
    if (whole := model.source) is not None and whole.op is Op.CALL and whole.payload:
        # The model is one function, whose arguments are its variables and its parameters.
        arrays, numbers = list(points), theta.tolist()[: len(whole.payload.function.parameters)]
        return [Call(whole, whole.payload.function, whole.payload, arrays, numbers)]
    named = dict(zip((*model.names, *model.symbols), (*theta, *points), strict=True))
    named[THE_VARIABLE.payload] = named["x"] if "x" in model.symbols else points[0]
    calls = []
    for node in _call_nodes(model):
        trace = node.payload if node.op is Op.CALL else None
        function, arguments = (trace.function, node.args[1:]) if trace else (node.payload.function, node.args)
        values = [
            named[arg.payload] if arg.op is Op.SYMBOL else twin.evaluate([arg], (), named)[0] for arg in arguments
        ]
        count = len(function.variables)
        calls.append(Call(node, function, trace, [*map(np.atleast_1d, values[:count])], [*map(float, values[count:])]))
    return calls


def code_of(trace: Trace) -> Any:
    """What the closures that one definition makes have in common."""
    function = trace.function.function
    return getattr(function, "__code__", id(function))


def faithful(model: Model, calls: Sequence[Call], remembered: Container[Any] = ()) -> Model:
    """The same model, or one that calls the functions whose traces differ from them.

    A function that has changed since it was traced is refused: either version could be meant. If its code is in
    ``remembered``, the traced one is.
    """
    wrong = []
    for call in calls:
        if call.trace is None or call.trace.agrees(call.points, call.numbers):
            continue
        if not call.trace.is_stale():
            wrong.append(call.node)
        elif code_of(call.trace) not in remembered:
            raise _stale_error(call.function, "a global or outer variable")
    return model.untraced(set(wrong)) if wrong else model


def refuse_rebound(function: Called) -> None:
    """A function that is called would use the new value; but costs that are made in a loop each mean their own."""
    if name := function.bindings.rebound():
        raise _stale_error(function, name)


def _stale_error(function: Called, what: str) -> InputError:
    return InputError(
        f"{name_of(function.function)} has changed since the cost was made: it reads {what}, which now has another"
        " value. For the new value make the cost again; for the old one, bind it to the function:"
        " lambda x, a, *, offset=offset: ..."
    )
