"""Where the curvature of a term does not give the errors of a fit, its noise model says how to correct them."""

from __future__ import annotations

from keenfit.costs.modelled import ModelTerm
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array
from keenfit.solve.space import ParameterSpace


def robust_factors(
    term: Term, space: ParameterSpace, theta: Array, rows: Array, count: Array, fitted: Array
) -> tuple[Array, Array]:
    """Return a ``robust`` term's true curvature and the variance of its gradient, over the solver's curvature.

    Each problem has ``count`` points, to which so many parameters were ``fitted``.
    """
    assert isinstance(term, ModelTerm)
    stiffness, spread = term.noise.robust_factors(term, space.to_user(theta), rows, count, fitted)
    return stiffness, spread


def gradient_noise(term: Term, space: ParameterSpace, theta: Array, rows: Array) -> Array:
    """Return how the gradient of a ``noisy`` term would scatter between simulations, as a matrix for each problem."""
    assert isinstance(term, ModelTerm)
    variances: Array = term.noise.gradient_noise(term, space, theta, rows)
    return variances
