"""This module makes the cost that ``minimize`` fits."""

from __future__ import annotations

from keenfit.costs.cost import Cost
from keenfit.costs.function.calls import Call
from keenfit.costs.function.term import FunctionTerm


def function_cost(call: Call, errordef: float, ndata: int | None) -> Cost:
    """Return the cost that is this function of the user's, divided by ``errordef``."""
    return Cost(FunctionTerm(call=call, errordef=errordef, ndata=ndata))
