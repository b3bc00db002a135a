"""The user's own density as a shape."""

from __future__ import annotations

from typing import Any

from keenfit.engine.graph import make, substituted, symbol
from keenfit.engine.tracing import Expression
from keenfit.models.functions import arguments_of, traced
from keenfit.models.shape import THE_VARIABLE, constructor, operand, variable_of


@constructor
def density(form: Any, *, of: Any = None) -> Expression:
    """Any function ``f(x, a, b, ...)`` or expression of the variables, as a shape: it is normalised on the fit range.

    In least squares it is normalised on the span of the data.
    """
    if not callable(form):
        renamed = {} if of is None else dict.fromkeys((symbol("x"), THE_VARIABLE), variable_of(of, "density"))
        return Expression(make("density", (substituted(operand(form, "density"), renamed),)))
    variable = arguments_of(form)[0][0]
    root = traced(form, [variable]).root
    return Expression(make("density", (substituted(root, {symbol(variable): variable_of(of, "density")}),)))
