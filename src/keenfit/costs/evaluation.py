"""A cost can be called, for its value at parameters that the user gives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from keenfit.containers.refusals import refuse_masked, refuse_unit
from keenfit.costs import integrals
from keenfit.costs.cost import Cost
from keenfit.costs.fidelity import check_at_extremes
from keenfit.costs.goodness import impossible
from keenfit.costs.preparation import prepare
from keenfit.data.arrays import Column, column_of, refuse
from keenfit.data.blind_numbers import refuse_blind
from keenfit.data.pairing import require_paired
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, listed, suggest
from keenfit.solve.space import ParameterSpace

_TOLERANCE = 1e-6  # in χ²; a point where finer integrals differ by more gets its own


def evaluate(cost: Cost, values: Mapping[str, Any]) -> Any:
    """Return the cost at these values, which may be arrays. It is infinite where the model does not exist."""
    cost = prepare(cost, None)
    vectors, rows, shape = _points(cost, values)
    if not len(vectors):
        return np.empty(shape)
    if cost.estimates_its_scale:
        raise InputError("A robust loss without yerr has no scale until it is fitted. Give yerr.")
    cost = _faithful(cost, vectors, rows)
    refined = integrals.refine(cost, vectors[0])
    answers = _values(refined, vectors, rows)
    finer = integrals.stricter(refined) if len(vectors) > 1 else None
    if finer is not None:
        for k in np.flatnonzero(abs(_values(finer, vectors, rows) - answers) > _TOLERANCE).tolist():
            [answers[k]] = _values(integrals.refine(cost, vectors[k]), vectors[k : k + 1], rows[k : k + 1])
    answers[impossible(refined, vectors) | np.isnan(answers)] = np.inf
    return answers.reshape(shape) if shape else float(answers[0])


def _faithful(cost: Cost, vectors: Array, rows: Array) -> Cost:
    """Return the cost that is what was asked for at these parameters, which are given and so have no errors."""
    while True:
        checked = check_at_extremes(cost, vectors, lambda _: np.zeros(vectors.shape[1]), rows)
        if checked is cost:
            return cost
        cost = checked


def _values(cost: Cost, vectors: Array, rows: Array) -> Array:
    return np.array(cost.objective(ParameterSpace.unlimited(len(cost.names))).values(vectors, rows))


def _points(cost: Cost, values: Mapping[str, Any]) -> tuple[Array, Array, tuple[int, ...]]:
    """Return the flat parameter vectors, the row of the data for each, and the shape of the answer."""
    columns = _columns(cost.names, values)
    batch = cost.extent.batch
    try:
        *arrays, row = np.broadcast_arrays(*[one.values for one in columns], 0 if batch is None else np.arange(batch))
    except ValueError:
        shapes = listed(f"{column.name} has {column.values.shape}" for column in columns if column.values.ndim)
        also = "" if batch is None else f", and the data has {batch} rows"
        raise InputError(f"The shapes of the values do not go together: {shapes}{also}.") from None
    return np.stack([array.ravel() for array in arrays], axis=1), np.array(row, np.int64).ravel(), row.shape


def _columns(names: tuple[str, ...], values: Mapping[str, Any]) -> list[Column]:
    """Return the checked values of each parameter."""
    if not isinstance(values, Mapping):
        raise InputError(f"A cost is called with a mapping from each parameter to its value: {listed(names)}.")
    for name in values:
        if name not in names:
            raise InputError(f"{name!r} is not a parameter. {suggest(name, names)}")
    missing = [name for name in names if name not in values]
    if missing:
        raise InputError(f"The cost needs a value of {listed(missing)}.")
    for name in names:
        refuse_blind(f"The value of {name}", values[name])
    columns = [column_of(name, values[name]) for name in names]
    require_paired(columns)
    for column in columns:
        refuse_unit(column)
        refuse_masked(column, "Give a number.")
        refuse(column, np.isnan(column.values), "; a parameter must be a number.")
    return columns
