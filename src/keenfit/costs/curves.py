"""These questions have an answer only for a term of points about a curve."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from keenfit.costs.cost import Cost
from keenfit.costs.least_squares.term import SquaresTerm
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array
from keenfit.solve.objective import Objective


class PlainSquares(NamedTuple):
    x: Array
    y: Array
    errors: Any
    whitening: Array | None
    kept: Array | None
    rounding: float
    objective_of: Callable[..., Objective] | None


def plain_squares(term: Term) -> PlainSquares | None:
    if type(term) is not SquaresTerm or term.is_robust or term.has_xerr:
        return None
    columns = term.inputs.columns
    whitening = term.correlations[1] if term.correlations else None
    objective_of = term.objective_of if term.is_plain_sum_of_squares else None
    return PlainSquares(
        columns["x0"], columns["y"], term.errors(), whitening, term.data.kept, term.rounding, objective_of
    )


def reading_variances(term: Term, values: Array, x: Array, y: Array) -> Array | None:
    if not isinstance(term, SquaresTerm) or term.model.is_complex:
        return None
    return term.reading_variances(values, x, y)


def errors_of_new_x(term: Term, x: Array) -> Array | None:
    if not (isinstance(term, SquaresTerm) and term.has_xerr):
        return None
    return term.like_the_data(term.inputs.named()["xerr"], x)


def span_of_points(term: Term) -> tuple[float, float] | None:
    if not isinstance(term, SquaresTerm):
        return None
    return float(term.inputs.columns["x0"].min()), float(term.inputs.columns["x0"].max())


def curve_at_points(term: Term, values: Array) -> Array:
    assert isinstance(term, SquaresTerm)
    return term.curve(values[None])[0]  # type: ignore[no-any-return]


def share_in_pattern(term: Term, values: Array) -> float:
    return term.share_in_pattern(values) if isinstance(term, SquaresTerm) else 0.0


def note_on_areas(term: Term) -> str:
    return str(getattr(term, "unit_of_areas", ""))


def gaussian_squares(cost: Cost, values: Array) -> float:
    whole = 0.0
    for term, places in cost.having(SquaresTerm):
        if term.likelihood.is_squares or term.likelihood.determinant:
            whole += float((term.residuals(values[None, places]) ** 2).sum() * term.extent.gain)
    return whole
