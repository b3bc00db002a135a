"""The user's own density as a shape."""

from __future__ import annotations

from typing import Any

from keenfit.engine.ir.graph import ONE, make, substitute, symbol, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.trace.tracing import Expression
from keenfit.models.functions.called import Called, arguments_of
from keenfit.models.functions.traces import trace_function
from keenfit.models.shape import THE_VARIABLE, constructor, operand, variable_of


@constructor
def density(form: Any, *, of: Any = None) -> Expression:
    """Any function ``f(x, a, b, ...)`` or expression of the variables, as a shape: it is normalised on the fit range.

    In least squares it is normalised on the span of the data.
    """
    if not callable(form):
        renamed = {} if of is None else dict.fromkeys((symbol("x"), THE_VARIABLE), variable_of(of, "density"))
        return Expression(make(Op.DENSITY, (substitute(operand(form, "density"), renamed),)))
    arguments = arguments_of(form)
    variable = arguments.names[0]
    root = trace_function(Called(form, arguments, (variable,)))
    # An argument that the trace does not use is no parameter.
    unused = dict.fromkeys(set(root.args[1:]).difference(walk(root.args[:1])), ONE) if root.op is Op.CALL else {}
    return Expression(make(Op.DENSITY, (substitute(root, unused | {symbol(variable): variable_of(of, "density")}),)))
