"""The errors of a fit are corrected with these answers, where the curvature of a term alone does not give them."""

from __future__ import annotations

from keenfit.costs.least_squares.error_models import Robust
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array
from keenfit.solve.space import ParameterSpace


def robust_factors(
    term: Term, space: ParameterSpace, theta: Array, rows: Array, count: Array, fitted: Array
) -> tuple[Array, Array]:
    objective = term.objective(space)
    assert isinstance(objective, Robust)
    return objective.factors(theta, rows, count, fitted)


def gradient_noise(term: Term, space: ParameterSpace, theta: Array, rows: Array) -> Array:
    return term.gradient_noise(space, theta, rows)  # type: ignore[attr-defined, no-any-return]
