"""This module tells whether a model counts events: whether its parameters can rescale it and keep its form."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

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
_EXACT = 1e-9  # the error that rounding leaves in exact derivatives
_DIFFERENCED = 1e-5  # the same in differences
_TINY = 1e-300  # this keeps a column of zeros at 0
_ANCHORS = 17  # as many as data would give
_POINTS_IN_A_BIN = 8  # a distribution is tried on bins that span so many points, so that its differences are not tiny
_ORDINARY_X = (0.2, 2)  # most formulas have values here
_ANY_VALUE = (0.5, 2)  # of the arbitrary functions that take the place of shapes
_ANY_CATEGORY = 0.7  # for a variable that is left in a coefficient; it is not 0 or 1, which could hide a factor
_ORDINARY_THETA = (0.3, 0.9)  # these are valid as fractions and as widths
_THETA_SCALES = (1, 10, 0.1, 1000)  # they are tried in turn, until the model has values
_COEFFICIENT_SCALES = (1, 10, 1000)  # the same, for the coefficients of shapes
_SHRUNK = (0.8, 1)  # factors that change each parameter, and keep a fraction valid
_THETA_FOR_BRANCHES = (0.3, 4)  # on both sides of the ordinary x, so that conditions go both ways
_TRIALS_WITH_BRANCHES = 48  # enough that each branch is taken in some, even if most have invalid parameters

Constants = tuple[tuple[str, float], ...]


def is_extended(prediction: Prediction, theta: Array | None = None) -> bool | None:
    """Return whether the model counts events, or None if only parameters that suit the data (``theta``) can tell.

    That is so for a function that cannot be traced.
    """
    model = prediction.model
    constants = tuple(model.constants.items())
    answer = _of_shapes(prediction.lowering, len(model.names), constants) if prediction.kind == "density" else None
    if answer == "neither":
        raise InputError(
            f"The coefficients of the shapes in {model.text} do not add up to 1 or any other constant, and no"
            " parameter scales them all. Write fractions (z and 1-z) or yields, or say what is meant: extended=True"
            " if the coefficients are numbers of events, extended=False to divide by their sum."
        )
    if answer is None and _needs_no_data(prediction):
        answer = _on_range(model.root, model.names, constants, prediction.kind, prediction.intervals)
    return _by_slopes(prediction, theta) if answer is None else answer


def _needs_no_data(prediction: Prediction) -> bool:
    """Return whether the prediction is a formula on a finite range of one continuous variable."""
    if prediction.model.functions or prediction.simulation is not None or len(prediction.intervals) > 1:
        return False
    return bool(prediction.lowering.continuous) and all(map(math.isfinite, prediction.ends(0)))


@cached(MODELS)
def _on_range(
    root: Node, names: tuple[str, ...], constants: Constants, kind: Any, ranges: tuple[Intervals, ...]
) -> bool | None:
    """Return the answer for even points across the range, which is kept since every cost asks."""
    prediction = Prediction(Model(root, names, ("x",), dict(constants), (), ""), kind, ranges)
    anchors = np.linspace(*prediction.ends(0), _ANCHORS)
    return _by_slopes(replace(prediction, anchors=(anchors,)), None)


def _by_slopes(prediction: Prediction, theta: Array | None) -> bool | None:
    """Return whether some change of the parameters changes the model's logarithm equally at all points."""
    model = prediction.model
    count = len(model.names)
    if prediction.kind == "cdf":
        form = replace(prediction, extended=True).graph("bin")
    else:
        form = _with_free_shapes(prediction.lowering)
    if _is_homogeneous(form, count):
        return True
    if model.functions and theta is None:
        return None
    rng = np.random.default_rng(0)
    can_rescale = partial(_can_rescale, prediction.with_panels(), form, _trial_points(prediction, form, rng))
    if theta is not None:
        return can_rescale(theta)
    trials = rng.uniform(*_ORDINARY_THETA, (len(_THETA_SCALES), count)) * np.array(_THETA_SCALES)[:, None]
    answer = next((one for one in map(can_rescale, trials) if one is not None), None)
    if answer and any(node.op is Op.WHERE for node in walk([form])):
        # The parameters of a branch that no point takes may seem to do nothing but rescale the rest.
        low, high = map(math.log, _THETA_FOR_BRANCHES)
        trials = np.exp(rng.uniform(low, high, (_TRIALS_WITH_BRANCHES, count)))
        return all(can_rescale(trial) is not False for trial in trials)
    return answer


def _trial_points(prediction: Prediction, form: Node, rng: np.random.Generator) -> dict[str, Array]:
    """Return random values for each column of the form."""
    names = [node.payload.name for node in walk([form]) if node.op is Op.COLUMN and DATA in node.axes]
    columns = {name: rng.uniform(*_ANY_VALUE, 2 * _POINTS) for name in names}
    for k, anchors in enumerate(prediction.anchors):
        points = np.interp(rng.uniform(size=2 * _POINTS), np.linspace(0, 1, len(anchors)), anchors)
        if not prediction.model.functions:
            # Far from 0 a narrow range makes all smooth functions look alike, so ordinary points join the data's.
            points[_POINTS:] = rng.uniform(*_ORDINARY_X, _POINTS)
        columns[f"x{k}"] = points
    for k, categories in prediction.lowering.categories.items():
        columns[f"x{k}"] = rng.choice(categories.values, 2 * _POINTS)
    if prediction.kind != "cdf":
        return columns
    edges = np.sort(columns["x0"])
    return {"low0": edges[:-_POINTS_IN_A_BIN], "high0": edges[_POINTS_IN_A_BIN:]}


def _can_rescale(prediction: Prediction, form: Node, columns: Mapping[str, Array], theta: Array) -> bool | None:
    """Return whether the form can be rescaled at these parameters, or None if it has too few values there."""
    count = len(prediction.model.names)
    slopes = prediction.evaluate(_log_gradient(form, count), theta, columns).T
    slopes = slopes[np.isfinite(slopes).all(axis=1)]
    if len(slopes) <= 2 * count + 2:
        return None
    return _spans_one(slopes, _DIFFERENCED if prediction.model.functions else _EXACT)


@cached(MODELS)
def _of_shapes(lowering: Lowering, count: int, constants: Constants) -> bool | Literal["neither"] | None:
    """Return whether the coefficients of normalised shapes are yields, fractions (False) or neither.

    The answer is None if the model is no sum of such shapes.
    """
    if not all(summand.normalised for summand in lowering.terms):
        return None
    coefficients = [one for summand in lowering.terms for one in _in_each_category(lowering, summand)]
    inputs = {f"x{k}": _ANY_CATEGORY for k in range(len(lowering.layout))} | dict(constants)
    rng = np.random.default_rng(0)
    for scale in _COEFFICIENT_SCALES:
        theta = scale * rng.uniform(*_ORDINARY_THETA, count)
        values = np.array(twin.evaluate(coefficients, theta, inputs))
        if np.isfinite(values).all():
            break
    # Fractions keep their sum, which may be any constant.
    elsewhere = np.array(twin.evaluate(coefficients, theta * rng.uniform(*_SHRUNK, count), inputs))
    if abs(values.sum() - elsewhere.sum()) < _EXACT * abs(values).sum():
        return False
    present = list(itertools.compress(coefficients, values != 0))
    slopes = np.array([twin.evaluate(_log_gradient(coefficient, count), theta, inputs) for coefficient in present])
    return _spans_one(slopes.reshape(len(present), count), _EXACT) or "neither"


def _in_each_category(lowering: Lowering, summand: Summand) -> list[Node]:
    """Return the summand's coefficient in each category that it is not normalised over; of many, their sum."""
    coefficients = [summand.coefficient]
    for k, categories in lowering.categories.items():
        if any(k in piece.variables for piece in summand.pieces):
            continue
        if len(categories.values) > FEW:
            coefficients = list(map(categories.total, coefficients))
        else:
            pairs = itertools.product(coefficients, categories.values)
            coefficients = [substitute(coefficient, {variable(k): const(value)}) for coefficient, value in pairs]
    return coefficients


def _with_free_shapes(lowering: Lowering) -> Node:
    """Return the model with an arbitrary function for each normalised summand, which no parameter can rescale."""
    whole = ZERO
    for k, summand in enumerate(lowering.terms):
        form = column(f"shape{k}") if summand.normalised else product_of(piece.form for piece in summand.pieces)
        whole += summand.coefficient * form
    return at_columns(whole, len(lowering.layout))


@cached(MODELS)
def _is_homogeneous(form: Node, count: int) -> bool:
    """Return whether the form is linear in some parameters and vanishes with them, so that they scale it."""
    return substitute(form, {parameter(k): ZERO for k in linear_parameters(form, tuple(range(count)))}) is ZERO


@cached(LARGE)
def _log_gradient(form: Node, count: int) -> tuple[Node, ...]:
    logarithm = split_exponent(form if form.axes else abs(form)).log()
    return tuple(Derivatives(careful=True).gradient(logarithm, count))


def _spans_one(slopes: Array, tolerance: float) -> bool:
    """Return whether some combination of the columns is 1 at every point."""
    columns = slopes / (abs(slopes).max(axis=0) + _TINY)
    combination = np.linalg.lstsq(columns, np.ones(len(slopes)), rcond=tolerance)[0]
    return bool(abs(columns @ combination - 1).max() < tolerance)
