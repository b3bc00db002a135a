"""This module makes a shape of the user's own density."""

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
    """Return the graph of a call of the function, with these nodes for its variables and for other arguments."""
    root = trace_function(Called(function, arguments_of(function), tuple(variables)), memory_of(function))
    replacements: dict[Node, Node] = {}
    if root.op is Op.CALL:
        trace, *arguments = root.args
        # An argument that the trace does not use is no parameter.
        replacements = dict.fromkeys(set(arguments).difference(walk([trace])), ONE)
    for name, node in {**others, **variables}.items():
        replacements[symbol(name)] = node
    return substitute(root, replacements)


def with_columns_passed(root: Node, columns: Sequence[str]) -> Node:
    """Return the graph in which each function in a ``density`` takes the data's columns as variables.

    Only the data shows which of a function's further arguments are variables.
    """
    calls = {}
    for node in walk([root]):
        if node.op in (Op.CALL, Op.OPAQUE) and node.payload:
            call = _call_with_columns(node, columns)
            if call is not None:
                calls[node] = call
    return substitute(root, calls)


def _call_with_columns(node: Node, columns: Sequence[str]) -> Node | None:
    """Return the same call traced anew with the columns among its arguments as variables, or None if it has none."""
    called = node.payload.function
    arguments = node.args[1:] if node.op is Op.CALL else node.args
    given = dict(zip(called.variables + called.parameters, arguments, strict=True))
    column_nodes = {symbol(name) for name in columns}
    further = [name for name in called.parameters if given[name] in column_nodes]
    first = called.variables[0]
    first_is_a_column = given[first] is THE_VARIABLE and first in columns and (bool(further) or "x" not in columns)
    if first_is_a_column:
        given[first] = symbol(first)
    elif not further:
        return None
    variables = {name: given[name] for name in (*called.variables, *further)}
    return _call_of(called.function, variables, given)
