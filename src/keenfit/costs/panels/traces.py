"""These functions give a model along one variable, finely enough to draw."""

from __future__ import annotations

import numpy as np

from keenfit.costs.columns import at_places
from keenfit.costs.modelled import AnyTerm
from keenfit.costs.panels.records import WHOLE, Line, View
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.models.components import components_of
from keenfit.models.roles import peaks
from keenfit.solve.estimate import Estimate

_MOST_COMPONENTS = 40  # more could not be told apart
_ACROSS_A_PEAK = np.linspace(-6, 6, 73)  # in widths


def label_of(term: AnyTerm, k: int) -> str:
    """Return the label of a variable's axis."""
    return term.predictor.axes[k].label or term.model.variables[k]


def shown_part(x: Array, logx: bool) -> Array:
    """Return those of the values that the axis can show."""
    return x[x > 0] if logx and x.max() > 0 else x


def spaced(low: float, high: float, count: int, logx: bool) -> Array:
    """Return values that are evenly spaced on the axis."""
    if logx and not low > 0:
        raise InputError(f"A logarithmic x axis needs values above 0, but these begin at {low:g}.")
    return np.geomspace(low, high, count) if logx else np.linspace(low, high, count)


def grid_for(term: AnyTerm, estimate: Estimate, k: int, even: Array) -> Array:
    """Return an even grid, with more points across each peak that it could miss."""
    found = peaks(term.prediction, estimate.values)
    across = [place + size * _ACROSS_A_PEAK for _, variable, place, size in found if variable == k]
    points = np.unique(np.concatenate([even, *across]))
    return np.asarray(points[(points >= even[0]) & (points <= even[-1])])


def along(term: AnyTerm, values: Array, k: int, x: Array, view: View) -> tuple[Array, dict[str, Array]]:
    """Return the model along one variable followed by its gradient, and its components."""
    how = term.prediction.lowering.along(k, "point", view.slices)
    events = max(map(len, view.given.values()), default=1)
    points = at_places({k: np.tile(x, events)}) | {key: np.repeat(own, len(x)) for key, own in view.given.items()}
    prediction, columns = term.prediction.locate(values, points)

    def averaged(rows: Array) -> Array:
        return np.asarray(view.share * rows.reshape(len(rows), events, len(x)).mean(axis=1))

    components = components_of(prediction, how)
    components = components if len(components) <= _MOST_COMPONENTS else {}
    with np.errstate(all="ignore"):
        whole = averaged(prediction.with_gradient(prediction.graph(*how), values, columns))
        parts = averaged(prediction.evaluate(list(components.values()), values, columns))
    return whole, dict(zip(components, parts, strict=True))


def trace_of(term: AnyTerm, estimate: Estimate, k: int, x: Array, scale: float = 1.0, view: View = WHOLE) -> Line:
    """Return the model's line along one variable, integrated over the others."""
    jet, components = along(term, estimate.values, k, x, view)
    with np.errstate(all="ignore"):
        scaled = {name: scale * y for name, y in components.items()}
        return Line(x, scale * jet[0], estimate.error_of(scale * jet[1:]), scaled)
