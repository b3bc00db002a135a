"""This module gives the predictions and the integrals of a fitted model, with their errors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from keenfit.costs.experiment import Stacked
from keenfit.costs.term import Term
from keenfit.data import arrays
from keenfit.data.arrays import Column, column_of
from keenfit.data.blind_numbers import refuse_blind
from keenfit.data.pairing import require_paired
from keenfit.data.ranges import intervals_of
from keenfit.engine.ir.graph import Array, Node, parameter, walk
from keenfit.errors import InputError, suggest
from keenfit.inference.estimate import Curve
from keenfit.inference.uncertainty.derived import by_differences
from keenfit.models.components import components_of
from keenfit.models.normalisation.projection import project
from keenfit.models.prediction import Prediction
from keenfit.solve.estimate import Estimate

_CHECKED_IN_A_REGION = 64  # points at which a trace is compared with its function, before it is integrated there
_STEP = 1e-5  # of an error, for the one-sided derivatives of the templates' totals


def like_variable(curve: Curve, k: int) -> Column:
    """Return the column whose unit the points of variable k are converted to."""
    name = "the fit's " + curve.prediction.model.variables[k]
    return Column(name, np.empty(0), unit=curve.units[k] if curve.units else None)


def _columns_of(curve: Curve, x: Any) -> list[Column]:
    """Return a column for each variable, from an array, a tuple of arrays, or a table."""
    refuse_blind("x", x)
    model = curve.prediction.model
    variables = model.variables[:-1] if model.is_complex else model.variables
    if type(x) is tuple and len(x) == len(variables) > 1:
        x = dict(zip(variables, x, strict=True))
    keys = arrays.column_names(x)
    if len(variables) == 1 and (keys is None or len(keys) == 1):
        return [column_of(variables[0], x if keys is None else x[keys[0]], like_variable(curve, 0))]
    for name in variables:
        if name not in (keys or ()):
            raise InputError(f"The model needs a value of {name}: pass a mapping with the keys {', '.join(variables)}.")
    columns = [column_of(name, x[name], like_variable(curve, k)) for k, name in enumerate(variables)]
    require_paired(columns)
    return columns


def _at_points(curve: Curve, x: Any, values: Array, job: Callable[[Prediction, Mapping[str, Array]], Array]) -> Array:
    """Return the job's answer for each point, in the shape of ``x`` and with its mask."""
    columns = _columns_of(curve, x)
    coordinates = np.broadcast_arrays(*[column.values for column in columns])
    shape = coordinates[0].shape
    points = {f"x{k}": array.ravel() for k, array in enumerate(coordinates)}
    if curve.prediction.model.is_complex:
        # A complex model has a last variable, which is 0 for its real part and 1 for its imaginary part.
        points = {"x0": np.tile(points["x0"], 2), "x1": np.repeat([0.0, 1.0], coordinates[0].size)}
        real, imaginary = job(*curve.prediction.locate(values, points)).reshape(2, *shape)
        answer = np.asarray(real + 1j * imaginary)
    else:
        answer = job(*curve.prediction.locate(values, points)).reshape(shape)
    masks = [np.broadcast_to(column.mask, shape) for column in columns if column.mask is not None]
    return np.ma.array(answer, mask=np.logical_or.reduce(masks)) if masks else answer


def predict(curve: Curve, estimate: Estimate, x: Any) -> Array:
    """Return the fitted model at x."""
    values = estimate.values[curve.places]
    return _at_points(curve, x, values, lambda one, points: one.evaluate([one.graph()], values, points)[0])


def components(curve: Curve, estimate: Estimate, x: Any) -> dict[str, Any]:
    """Return each component of the fitted model at x; or the whole, as "model", if it has none."""
    values = estimate.values[curve.places]
    graphs = {} if curve.prediction.model.is_complex else components_of(curve.prediction)
    if not graphs:
        return {"model": predict(curve, estimate, x)[()]}

    def job(graph: Node, prediction: Prediction, points: Mapping[str, Array]) -> Array:
        if prediction.model.root is not curve.prediction.model.root:
            raise InputError("At these points the function has to be called, and has no components. Use predict.")
        return np.asarray(prediction.evaluate([graph], values, points)[0])

    return {name: _at_points(curve, x, values, partial(job, graph))[()] for name, graph in graphs.items()}


def band(curve: Curve, estimate: Estimate, x: Any) -> Array:
    """Return the error of the fitted model at x."""
    own = estimate.of(curve.places)

    def job(prediction: Prediction, points: Mapping[str, Array]) -> Array:
        return own.error_of(prediction.with_gradient(prediction.graph(), own.values, points)[1:])

    return _at_points(curve, x, own.values, job)


def slopes(curve: Curve, estimate: Estimate, x: Array) -> Array:
    """Return the derivatives of a real curve in one variable, as (its parameters, points)."""
    values = estimate.values[curve.places]
    prediction, points = curve.prediction.locate(values, {"x0": x})
    return np.asarray(prediction.with_gradient(prediction.graph(), values, points)[1:])


def integrate(curve: Curve, estimate: Estimate, region: Any, component: str | None) -> tuple[float, float]:
    """Return what a density expects in a region of one variable, which may lie outside the fit range; and its error."""
    refuse_blind("The region", region)
    prediction = curve.prediction
    own = estimate.of(curve.places)
    variables = prediction.model.variables
    if prediction.kind != "density":
        raise InputError(
            "integral is for the densities of Unbinned and Binned. In a curve, the coefficient of a shape is its area;"
            " for any other integral, give derive a function of the parameters that works it out."
        )
    if len(prediction.lowering.fitted) < len(variables):
        raise InputError("integral needs a density with no given columns.")
    k, lows, highs = _region_of(curve, region)
    if len(variables) == 1:
        across = np.linspace(lows, highs, _CHECKED_IN_A_REGION).ravel()
        prediction, _ = prediction.locate(own.values, {"x0": across})
    chosen = _terms_of(prediction, own, component)
    return by_differences(own, lambda values: float(project(prediction, values, k, lows, highs)[chosen].sum()))


def _region_of(curve: Curve, region: Any) -> tuple[int, Array, Array]:
    """Return the number of the variable that the user's region is in, and the low and high ends of its intervals."""
    variables = curve.prediction.model.variables
    if not isinstance(region, Mapping):
        region = {variables[0]: region} if len(variables) == 1 else {}
    name = next(iter(region), "")
    if len(region) != 1 or name not in variables:
        raise InputError(
            f"Name one variable and its interval, such as {{{variables[0]!r}: (low, high)}}. {suggest(name, variables)}"
        )
    k = variables.index(name)
    lows, highs = np.array(intervals_of("the region", region[name], like_variable(curve, k))).T
    if not np.isfinite(highs - lows).all():
        raise InputError("The region must have finite ends.")
    return k, lows, highs


def _terms_of(prediction: Prediction, estimate: Estimate, component: str | None) -> list[int]:
    """Return the numbers of the density's terms that this yield or fraction multiplies; or of all, if there is none."""
    terms = prediction.lowering.terms
    if component is None:
        return list(range(len(terms)))
    factor = parameter(estimate.index(component))
    chosen = [j for j, term in enumerate(terms) if factor in walk([term.coefficient])]
    if not chosen:
        raise InputError(f"{component} multiplies no term of the model. Name a yield or a fraction.")
    return chosen


def sample_yields(term: Term, estimate: Estimate) -> dict[str, tuple[float, float]]:
    """Return the number of events that each template or sample has after the fit, and its error."""
    if not isinstance(term, Stacked):
        raise InputError("yields() is for templates and workspaces. Use integral(region, of=name).")
    steps = _STEP * np.where(np.isfinite(estimate.errors) & (estimate.errors > 0), estimate.errors, 1)
    totals = term.sample_totals(estimate.values + np.vstack([0 * steps, np.diag(steps)]))
    return {name: (float(own[0]), float(estimate.error_of((own[1:] - own[0]) / steps))) for name, own in totals.items()}
