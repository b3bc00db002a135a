"""Predictions and integrals, with their errors from exact derivatives."""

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


def like_variable(curve: Curve, k: int) -> Column:
    return Column(
        "the fit's " + curve.prediction.model.variables[k], np.empty(0), unit=curve.units[k] if curve.units else None
    )


def _at_points(curve: Curve, x: Any, theta: Array, job: Callable[[Prediction, Mapping[str, Array]], Array]) -> Array:
    """The job's answer for each point, in the shape of ``x`` and with its mask."""
    refuse_blind("x", x)
    model = curve.prediction.model
    variables = model.variables[: -1 if model.is_complex else None]
    if type(x) is tuple and len(x) == len(variables) > 1:
        x = dict(zip(variables, x, strict=True))
    keys = arrays.column_names(x)
    if keys is not None and len(variables) == len(keys) == 1:
        x, keys = x[keys[0]], None
    if missing := (
        [name for name in variables if name not in (keys or ())] if keys is not None or len(variables) > 1 else []
    ):
        raise InputError(
            f"The model needs a value of {missing[0]}: pass a mapping with the keys {', '.join(variables)}."
        )
    given = [
        column_of(name, x if keys is None else x[name], like_variable(curve, k)) for k, name in enumerate(variables)
    ]
    require_paired(given)
    values = np.broadcast_arrays(*[column.values for column in given])
    points = {f"x{k}": array.ravel() for k, array in enumerate(values)}
    if model.is_complex:
        points = {"x0": np.tile(points["x0"], 2), "x1": np.repeat([0.0, 1.0], values[0].size)}
    answer = job(*curve.prediction.locate(theta, points)).reshape(1 + model.is_complex, *values[0].shape)
    answer = np.asarray(answer[0] + 1j * answer[1] if model.is_complex else answer[0])
    masks = [np.broadcast_to(column.mask, answer.shape) for column in given if column.mask is not None]
    return np.ma.array(answer, mask=np.logical_or.reduce(masks)) if masks else answer


def predict(curve: Curve, estimate: Estimate, x: Any) -> Array:
    theta = estimate.values[curve.places]
    return _at_points(curve, x, theta, lambda one, columns: one.evaluate([one.graph()], theta, columns)[0])


def components(curve: Curve, estimate: Estimate, x: Any) -> dict[str, Any]:
    theta = estimate.values[curve.places]
    if curve.prediction.model.is_complex or not (graphs := components_of(curve.prediction)):
        return {"model": predict(curve, estimate, x)[()]}

    def job(graph: Node, prediction: Prediction, columns: Mapping[str, Array]) -> Array:
        if prediction.model.root is not curve.prediction.model.root:
            raise InputError("At these points the function has to be called, and has no components. Use predict.")
        return np.asarray(prediction.evaluate([graph], theta, columns)[0])

    return {name: _at_points(curve, x, theta, partial(job, graph))[()] for name, graph in graphs.items()}


def band(curve: Curve, estimate: Estimate, x: Any) -> Array:
    own = estimate.of(curve.places)
    return _at_points(
        curve, x, own.values, lambda one, at: own.error_of(one.with_gradient(one.graph(), own.values, at)[1:])
    )


def slopes(curve: Curve, estimate: Estimate, x: Array) -> Array:
    """Return the derivatives of a real curve in one variable, as (its parameters, points)."""
    theta = estimate.values[curve.places]
    prediction, columns = curve.prediction.locate(theta, {"x0": x})
    return np.asarray(prediction.with_gradient(prediction.graph(), theta, columns)[1:])


def integrate(curve: Curve, estimate: Estimate, region: Any, component: str | None) -> tuple[float, float]:
    """What a density expects in a region of one variable, which may lie outside the fit range."""
    refuse_blind("The region", region)
    prediction, estimate = curve.prediction, estimate.of(curve.places)
    variables = prediction.model.variables
    if prediction.kind != "density":
        raise InputError(
            "integral is for the densities of Unbinned and Binned. In a curve, the coefficient of a shape is its area;"
            " for any other integral, give derive a function of the parameters that works it out."
        )
    if len(prediction.lowering.fitted) < len(variables):
        raise InputError("integral needs a density with no given columns.")
    region = region if isinstance(region, Mapping) else {variables[0]: region} if len(variables) == 1 else {}
    if len(region) != 1 or next(iter(region)) not in variables:
        raise InputError(
            f"Name one variable and its interval, such as {{{variables[0]!r}: (low, high)}}."
            f" {suggest(next(iter(region), ''), variables)}"
        )
    [(name, ends)] = region.items()
    k = variables.index(name)
    lows, highs = np.array(intervals_of("the region", ends, like_variable(curve, k))).T
    if not np.isfinite(highs - lows).all():
        raise InputError("The region must have finite ends.")
    if len(variables) == 1:
        across = np.linspace(lows, highs, _CHECKED_IN_A_REGION).ravel()
        prediction, _ = prediction.locate(estimate.values, {"x0": across})
    terms = prediction.lowering.terms
    chosen = [
        j
        for j, term in enumerate(terms)
        if component is None or parameter(estimate.index(component)) in walk([term.coefficient])
    ]
    if not chosen:
        raise InputError(f"{component} multiplies no term of the model. Name a yield or a fraction.")
    return by_differences(estimate, lambda values: float(project(prediction, values, k, lows, highs)[chosen].sum()))


def sample_yields(term: Term, estimate: Estimate) -> dict[str, tuple[float, float]]:
    if not isinstance(term, Stacked):
        raise InputError("yields() is for templates and workspaces. Use integral(region, of=name).")
    steps = 1e-5 * np.where(np.isfinite(estimate.errors) & (estimate.errors > 0), estimate.errors, 1)
    totals = term.sample_totals(estimate.values + np.vstack([0 * steps, np.diag(steps)]))
    return {name: (float(own[0]), float(estimate.error_of((own[1:] - own[0]) / steps))) for name, own in totals.items()}
