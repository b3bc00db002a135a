"""A model along one variable, finely enough to draw."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from keenfit.costs.modelled import ModelTerm
from keenfit.costs.panels.records import WHOLE, Line, View
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.models.components import components_of
from keenfit.models.roles import peaks
from keenfit.solve.estimate import Estimate

_MOST_COMPONENTS = 40


def label_of(term: ModelTerm, k: int) -> str:
    return term.axes[k].label or term.model.variables[k]


def spaced(low: float, high: float, count: int, logx: bool) -> Array:
    if logx and not low > 0:
        raise InputError(f"A logarithmic x axis needs values above 0, but these begin at {low:g}.")
    return np.asarray((np.geomspace if logx else np.linspace)(low, high, count))


def grid_for(term: ModelTerm, estimate: Estimate, k: int, even: Array) -> Array:
    """An even grid, with more points across each peak that it could miss."""
    found = peaks(term.prediction, estimate.values)
    across = [place + size * np.linspace(-6, 6, 73) for _, variable, place, size in found if variable == k]
    points = np.unique(np.concatenate([even, *across]))
    return np.asarray(points[(points >= even[0]) & (points <= even[-1])])


def along(term: ModelTerm, values: Array, k: int, x: Array, view: View) -> tuple[Array, dict[str, Array]]:
    """The model followed by its gradient, and its components."""
    prediction, given = term.prediction, view.given
    how, events = prediction.lowering.along(k, "point", view.slices), max(map(len, given.values()), default=1)
    points = {f"x{k}": np.tile(x, events)} | {name: np.repeat(own, len(x)) for name, own in given.items()}
    prediction, columns = prediction.locate(values, points)

    def averaged(rows: Array) -> Array:
        return np.asarray(view.share * rows.reshape(len(rows), events, len(x)).mean(axis=1))

    components = components_of(prediction, how)
    components = components if len(components) <= _MOST_COMPONENTS else {}
    with np.errstate(all="ignore"):
        whole = averaged(prediction.with_gradient(prediction.graph(*how), values, columns))
        terms = averaged(prediction.evaluate(list(components.values()), values, columns))
    return whole, dict(zip(components, terms, strict=True))


def line_of(estimate: Estimate, x: Array, jet: Array, components: Mapping[str, Array], scale: Any = 1.0) -> Line:
    with np.errstate(all="ignore"):
        return Line(
            x, scale * jet[0], estimate.error_of(scale * jet[1:]), {name: scale * y for name, y in components.items()}
        )


def trace_of(term: ModelTerm, estimate: Estimate, k: int, x: Array, scale: float = 1.0, view: View = WHOLE) -> Line:
    """Integrated over the other variables."""
    return line_of(estimate, x, *along(term, estimate.values, k, x, view), scale)
