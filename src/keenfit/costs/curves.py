"""These questions have an answer only for a term of points about a curve. Any term may be asked them."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.columns import Points
from keenfit.costs.cost import Cost
from keenfit.costs.modelled import ModelTerm
from keenfit.costs.noise.gaussian.known import rounding_of, square, squares_form
from keenfit.costs.points.curve import Curve, CurveTerm
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array, Node
from keenfit.solve.objective import Objective
from keenfit.solve.objectives.compiled import CompiledObjective
from keenfit.solve.space import ParameterSpace


def _as_curve(term: Term) -> CurveTerm | None:
    return term if isinstance(term, ModelTerm) and isinstance(term.predictor, Curve) else None


class PlainSquares(NamedTuple):
    """These are the points of least squares with fixed errors in y alone, which may be correlated."""

    x: Array
    y: Array
    errors: Any
    whitening: Array | None  # of correlated errors
    kept: Array | None  # the indices that the points had in the user's arrays, unless they are all there
    # If the term is nothing but a sum of ((y − curve)/yerr)², this gives that sum for another graph of the curve.
    objective_of: Callable[..., Objective] | None

    @property
    def rounding(self) -> float:
        """Return the square of a residual that is nothing but rounding."""
        return rounding_of(self.y)


def plain_squares(term: Term) -> PlainSquares | None:
    """Return the points of a term that is a plain χ², or None for any other term."""
    curve = _as_curve(term)
    if curve is None or not curve.likelihood.quadratic:
        return None
    data = curve.data
    covariance = curve.noise.covariance
    # This lists what may be there, so that a new kind of field is not taken for plain.
    is_bare = covariance is None and data.has_only(Points.y, Points.yerr, Points.gain, Points.count)
    return PlainSquares(
        x=data.x[0],
        y=data.y,
        errors=curve.noise.errors(data),
        whitening=None if covariance is None else covariance.whitening,
        kept=data.selection.kept,
        objective_of=partial(_objective_of, curve) if is_bare else None,
    )


def _objective_of(term: CurveTerm, graph: Node, space: ParameterSpace, **numbers: Any) -> Objective:
    data = term.data
    if data.partitions is not None:
        return term.objective_in_pieces(partial(_objective_of, graph=graph, space=space, **numbers))
    form = squares_form(graph, square, data.each_yerr is not None)
    return CompiledObjective(form, data.inputs.updated(None, **numbers), space)


def reading_variances(term: Term, values: Array, x: Array, y: Array) -> Array | None:
    """Return the variances of new real readings y at these values of the first variable, if they are like the data."""
    curve = _as_curve(term)
    if curve is None or curve.model.is_complex:
        return None
    return np.asarray(curve.noise.reading_variances(curve, values, x, y))


def errors_of_new_x(term: Term, x: Array) -> Array | None:
    """Return the errors that new points would have in x, or None if the data has none."""
    curve = _as_curve(term)
    if curve is None or not curve.data.has_xerr:
        return None
    return curve.data.like_its_own(curve.data.xerr, x)


def span_of_points(term: Term) -> tuple[float, float] | None:
    """Return the least and the greatest value of the first variable."""
    curve = _as_curve(term)
    if curve is None:
        return None
    x = curve.data.x[0]
    return float(x.min()), float(x.max())


def curve_at_points(term: Term, values: Array) -> Array:
    """Return the curve at the points of a term that has one."""
    curve = _as_curve(term)
    assert curve is not None
    return np.asarray(curve.means(values[None])[0])


def share_in_pattern(term: Term, values: Array) -> float:
    """Return how much of the data's variance neighbouring residuals have in common, if noise cannot have done that."""
    from keenfit.costs.points.diagnostics import pattern_share

    curve = _as_curve(term)
    return 0.0 if curve is None else pattern_share(curve, values)


def note_on_areas(term: Term) -> str:
    """Return how to turn the area of a peak into its counts, if the term has counts whose step in x is not 1."""
    curve = _as_curve(term)
    if curve is None or not curve.noise.is_counting or curve.data.size == 1:
        return ""
    step = float(np.median(abs(np.diff(curve.data.x[0]))))
    return "" if math.isclose(step, 1) else f"For the counts in a peak, divide its area by the step in x, {step:.6g}."


def gaussian_squares(cost: Cost, values: Array) -> float:
    """Return the sum of the squared residuals of the terms that are curves and have no Poisson ``expectations``."""
    whole = 0.0
    for term, places in cost.having(Term):
        curve = _as_curve(term)
        if curve is not None and (curve.likelihood.is_squares or curve.likelihood.determinant):
            whole += float((curve.noise.residuals(curve, values[None, places]) ** 2).sum() * curve.data.gain)
    return whole
