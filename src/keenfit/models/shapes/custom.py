"""The user's own density as a shape."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from keenfit.engine.ir.graph import ONE, Node, make, substitute, symbol, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.trace.tracing import Expression
from keenfit.errors import InputError
from keenfit.models.functions.called import Called, arguments_of
from keenfit.models.functions.signatures import is_astropy_model
from keenfit.models.functions.snapshots import memory_of
from keenfit.models.functions.traces import trace_function
from keenfit.models.shape import THE_VARIABLE, constructor, operand, variable_of


@constructor
def density(form: Any, *, of: Any = None) -> Expression:
    """Any function ``f(x, a, b, ...)`` or expression of the variables, as a shape: it is normalised on the fit range.

    In least squares it is normalised on the span of the data. Arguments that are named after columns are variables.
    """
    if not callable(form):
        renamed = {} if of is None else dict.fromkeys((symbol("x"), THE_VARIABLE), variable_of(of, "density"))
        return Expression(make(Op.DENSITY, (substitute(operand(form, "density"), renamed),)))
    if is_astropy_model(form):
        raise InputError(
            "density cannot keep an astropy model's bounds and fixed values. Give it the model's evaluate."
        )
    variable = arguments_of(form).names[0]
    return Expression(make(Op.DENSITY, (_call_of(form, {variable: variable_of(of, "density")}),)))


def _call_of(function: Any, variables: Mapping[str, Node], others: Mapping[str, Node] = {}) -> Node:
    root = trace_function(Called(function, arguments_of(function), tuple(variables)), memory_of(function))
    # An argument that the trace does not use is no parameter.
    unused = dict.fromkeys(set(root.args[1:]).difference(walk(root.args[:1])), ONE) if root.op is Op.CALL else {}
    return substitute(root, unused | {symbol(name): node for name, node in {**others, **variables}.items()})


def with_columns_passed(root: Node, columns: Sequence[str]) -> Node:
    """Only the data shows which further arguments of a function in ``density`` are variables."""
    known, calls = {symbol(name) for name in columns}, {}
    for node in (node for node in walk([root]) if node.op in (Op.CALL, Op.OPAQUE) and node.payload):
        called = node.payload.function
        given = dict(zip(called.variables + called.parameters, node.args[node.op is Op.CALL :], strict=True))
        further, first = [name for name in called.parameters if given[name] in known], called.variables[0]
        is_named = given[first] is THE_VARIABLE and first in columns and bool(further or "x" not in columns)
        if further or is_named:
            given |= {first: symbol(first)} if is_named else {}
            calls[node] = _call_of(
                called.function, {name: given[name] for name in (*called.variables, *further)}, given
            )
    return substitute(root, calls) if calls else root
