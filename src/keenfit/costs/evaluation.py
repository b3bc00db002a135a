"""A cost's value at parameters that the user gives."""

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
from keenfit.data.arrays import column_of, refuse
from keenfit.data.blind_numbers import refuse_blind
from keenfit.data.pairing import require_paired
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, listed, suggest
from keenfit.solve.space import ParameterSpace

_TOLERANCE = 1e-6  # in χ²; a point where finer integrals differ by more gets its own


def evaluate(cost: Cost, values: Mapping[str, Any]) -> Any:
    cost = prepare(cost, None)
    theta, rows, shape = _points(cost, values)
    if not len(theta):
        return np.empty(shape)
    if cost.estimates_its_scale:
        raise InputError("A robust loss without yerr has no scale until it is fitted. Give yerr.")
    unknown = np.zeros(len(cost.names))
    while (checked := check_at_extremes(cost, theta, lambda k: unknown.copy(), rows)) is not cost:
        cost = checked
    answers = _values(refined := integrals.refine(cost, theta[0]), theta, rows)
    if len(theta) > 1 and (finer := integrals.stricter(refined)) is not None:
        for k in np.flatnonzero(abs(_values(finer, theta, rows) - answers) > _TOLERANCE).tolist():
            answers[k] = _values(integrals.refine(cost, theta[k]), theta[k : k + 1], rows[k : k + 1])[0]
    answers[impossible(refined, theta)] = np.inf
    answers = np.where(np.isnan(answers), np.inf, answers).reshape(shape)
    return answers if shape else float(answers)


def _values(cost: Cost, theta: Array, rows: Array) -> Array:
    return np.array(cost.objective(ParameterSpace.unlimited(len(cost.names))).values(theta, rows))


def _points(cost: Cost, values: Mapping[str, Any]) -> tuple[Array, Array, tuple[int, ...]]:
    """The flat parameter vectors, the row of the data for each, and the shape of the answer."""
    if not isinstance(values, Mapping):
        raise InputError(f"A cost is called with a mapping from each parameter to its value: {listed(cost.names)}.")
    if unknown := [name for name in values if name not in cost.names]:
        raise InputError(f"{unknown[0]!r} is not a parameter. {suggest(unknown[0], cost.names)}")
    if missing := [name for name in cost.names if name not in values]:
        raise InputError(f"The cost needs a value of {listed(missing)}.")
    for name in cost.names:
        refuse_blind(f"The value of {name}", values[name])
    columns = [column_of(name, values[name]) for name in cost.names]
    require_paired(columns)
    for column in columns:
        refuse_unit(column)
        refuse_masked(column, "Give a number.")
        refuse(column, np.isnan(column.values), "; a parameter must be a number.")
    rows = 0 if cost.extent.batch is None else np.arange(cost.extent.batch)
    try:
        *arrays, row = np.broadcast_arrays(*[column.values for column in columns], rows)
    except ValueError:
        shapes = listed(f"{column.name} has {column.values.shape}" for column in columns if column.values.ndim)
        also = f", and the data has {cost.extent.batch} rows" * (cost.extent.batch is not None)
        raise InputError(f"The shapes of the values do not go together: {shapes}{also}.") from None
    return np.stack([array.ravel() for array in arrays], axis=1), np.array(row, np.int64).ravel(), row.shape
