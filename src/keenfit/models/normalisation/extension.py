"""Whether a model counts events: whether some change of its parameters rescales it and leaves its form alone."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import (
    DATA,
    ZERO,
    Array,
    Node,
    column,
    const,
    parameter,
    product_of,
    substitute,
    sum_of,
    walk,
)
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.scaling import split_exponent
from keenfit.engine.ir.structure import linear_parameters
from keenfit.engine.runtime.caches import LARGE, MODELS, cached
from keenfit.engine.targets import twin
from keenfit.errors import InputError
from keenfit.models.model import Model, variable
from keenfit.models.normalisation.categories import FEW
from keenfit.models.normalisation.lowering import Lowering
from keenfit.models.normalisation.pieces import Summand, at_columns
from keenfit.models.normalisation.quadrature import Intervals
from keenfit.models.prediction import Prediction

_POINTS = 96  # of each kind; well over the parameters of a density, so that no combination fits by chance
_TRIALS_WITH_BRANCHES = 48  # enough that each branch is taken in some, even if most have invalid parameters
_EXACT, _DIFFERENCED = 1e-9, 1e-5  # the error that rounding leaves in exact derivatives, and in differences


def is_extended(prediction: Prediction, theta: Array | None = None) -> bool | None:
    """None where only parameters that suit the data (``theta``) can tell, as with a function that cannot be traced."""
    model, lowering = prediction.model, prediction.lowering
    if (
        prediction.kind == "density"
        and (answer := _of_shapes(lowering, len(model.names), tuple(model.constants.items()))) is not None
    ):
        if isinstance(answer, str):
            raise InputError(
                f"The coefficients of the shapes in {model.text} do not add up to 1 or any other constant, and no"
                " parameter scales them all. Write fractions (z and 1-z) or yields, or say what is meant: extended=True"
                " if the coefficients are numbers of events, extended=False to divide by their sum."
            )
        return answer
    if (
        not model.functions
        and len(ranges := prediction.intervals) == 1
        and lowering.continuous
        and prediction.simulation is None
        and math.isfinite(ranges[0][-1][1] - ranges[0][0][0])
    ):
        answer = _on_range(model.root, model.names, tuple(model.constants.items()), prediction.kind, ranges)
        if answer is not None:
            return answer
    return _by_slopes(prediction, theta)


@cached(MODELS)
def _on_range(
    root: Node,
    names: tuple[str, ...],
    constants: tuple[tuple[str, float], ...],
    kind: Any,
    ranges: tuple[Intervals, ...],
) -> bool | None:
    """Every cost asks, and most models show it on their range without the data."""
    anchors = (np.linspace(ranges[0][0][0], ranges[0][-1][1], 17),)
    return _by_slopes(
        Prediction(Model(root, names, ("x",), dict(constants), (), ""), kind, ranges, False, anchors), None
    )


def _by_slopes(prediction: Prediction, theta: Array | None) -> bool | None:
    model, lowering = prediction.model, prediction.lowering
    count, rng = len(model.names), np.random.default_rng(0)
    form = replace(prediction, extended=True).graph("bin") if prediction.kind == "cdf" else _with_free_shapes(lowering)
    if _is_homogeneous(form, count):
        return True
    if model.functions and theta is None:
        return None
    columns = {
        node.payload.name: rng.uniform(0.5, 2, 2 * _POINTS)
        for node in walk([form])
        if node.op is Op.COLUMN and DATA in node.axes
    }
    for k, anchors in enumerate(prediction.anchors):
        # Far from 0 a narrow range makes all smooth functions look alike, so ordinary points join those of the data.
        real = np.interp(rng.uniform(size=2 * _POINTS), np.linspace(0, 1, len(anchors)), anchors)
        columns[f"x{k}"] = real if model.functions else np.append(real[:_POINTS], rng.uniform(0.2, 2, _POINTS))
    for k, one in lowering.categories.items():
        columns[f"x{k}"] = rng.choice(one.values, 2 * _POINTS)
    if prediction.kind == "cdf":
        edges = np.sort(columns["x0"])
        columns = {"low0": edges[:-8], "high0": edges[8:]}
    prediction = prediction.with_panels()

    def can_rescale(trial: Array) -> bool | None:
        slopes = prediction.evaluate(_log_gradient(form, count), trial, columns).T
        slopes = slopes[np.isfinite(slopes).all(axis=1)]
        if len(slopes) <= 2 * count + 2:
            return None  # the model has too few values at these parameters
        return _spans_one(slopes, _DIFFERENCED if model.functions else _EXACT)

    if theta is not None:
        return can_rescale(theta)
    answers = map(can_rescale, rng.uniform(0.3, 0.9, (4, count)) * [[1], [10], [0.1], [1000]])
    answer = next((one for one in answers if one is not None), None)
    if answer and any(node.op is Op.WHERE for node in walk([form])):
        # The parameters of a branch that no point takes may seem to do nothing but rescale the rest.
        trials = np.exp(rng.uniform(math.log(0.3), math.log(4), (_TRIALS_WITH_BRANCHES, count)))
        return all(can_rescale(trial) is not False for trial in trials)
    return answer


@cached(MODELS)
def _of_shapes(lowering: Lowering, count: int, constants: tuple[tuple[str, float], ...]) -> bool | str | None:
    """For a sum of normalised shapes the coefficients alone decide."""
    if not all(term.normalised for term in lowering.terms):
        return None
    coefficients = [one for term in lowering.terms for one in _in_each_category(lowering, term)]
    rng = np.random.default_rng(0)
    inputs = {f"x{k}": 0.7 for k in range(len(lowering.layout))} | dict(constants)
    for scale in (1, 10, 1000):
        theta = scale * rng.uniform(0.3, 0.9, count)
        values = np.array(twin.evaluate(coefficients, theta, inputs))
        if np.isfinite(values).all():
            break
    # Fractions keep their sum, which may be any constant.
    others = np.array(twin.evaluate(coefficients, theta * rng.uniform(0.8, 1, count), inputs))
    if abs(values.sum() - others.sum()) < _EXACT * abs(values).sum():
        return False
    present = list(itertools.compress(coefficients, values != 0))
    slopes = np.array([twin.evaluate(_log_gradient(coefficient, count), theta, inputs) for coefficient in present])
    return _spans_one(slopes.reshape(len(present), count), _EXACT) or "refused"


def _in_each_category(lowering: Lowering, term: Summand) -> list[Node]:
    """The term's coefficient in each category that it is not normalised over; of many, their sum."""
    coefficients = [term.coefficient]
    for k, one in lowering.categories.items():
        if any(k in piece.variables for piece in term.pieces):
            continue
        if len(one.values) > FEW:
            coefficients = list(map(one.total, coefficients))
        else:
            coefficients = [substitute(c, {variable(k): const(value)}) for c in coefficients for value in one.values]
    return coefficients


def _with_free_shapes(lowering: Lowering) -> Node:
    """The model with an arbitrary function in place of each normalised term: none of its parameters can rescale it."""
    forms = [
        term.coefficient * (column(f"shape{k}") if term.normalised else product_of(piece.form for piece in term.pieces))
        for k, term in enumerate(lowering.terms)
    ]
    return at_columns(sum_of(forms), len(lowering.layout))


@cached(MODELS)
def _is_homogeneous(form: Node, count: int) -> bool:
    return substitute(form, {parameter(k): ZERO for k in linear_parameters(form, tuple(range(count)))}) is ZERO


@cached(LARGE)
def _log_gradient(form: Node, count: int) -> tuple[Node, ...]:
    return tuple(Derivatives(careful=True).gradient(split_exponent(form if form.axes else abs(form)).log(), count))


def _spans_one(slopes: Array, tolerance: float) -> bool:
    """Whether some combination of the columns is 1 in every row."""
    columns = slopes / (abs(slopes).max(axis=0) + 1e-300)
    miss = columns @ np.linalg.lstsq(columns, np.ones(len(slopes)), rcond=tolerance)[0] - 1
    return bool(abs(miss).max() < tolerance)
