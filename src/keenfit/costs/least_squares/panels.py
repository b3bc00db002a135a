"""The panels of a least-squares fit."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import numpy as np

from keenfit.costs.least_squares.term import SquaresTerm
from keenfit.costs.panels.records import Dots, Image, Line, Panel
from keenfit.costs.panels.traces import grid_for, label_of, spaced, trace_of
from keenfit.data.arrays import strided
from keenfit.engine.ir.graph import Array
from keenfit.errors import Finding, InputError
from keenfit.models.components import backgrounds_of
from keenfit.solve.estimate import Estimate

_GRID = 1000


def curve_panels(
    whole: SquaresTerm, estimate: Estimate, findings: Sequence[Finding], logx: bool
) -> list[Panel] | list[Image]:
    term = whole.sample()
    ylabel = whole.measured.label or ("data" if "y" in term.model.variables else "y")
    y = term.inputs.columns["y"]
    pulls = y - term.curve(estimate.values[None])[0] if term.scatter else term.pulls(estimate.values)
    assert pulls is not None
    pull_label = "residual" if term.scatter else "pull"
    if len(term.axes) == 2:
        return _images(term, estimate, ylabel, pulls, pull_label)
    if len(term.axes) == 1:
        x, xlabel = term.inputs.columns["x0"], label_of(term, 0)
        model = _model(term, estimate, logx)
    else:  # no picture holds more variables, so the data stands against the model
        x, xlabel = term.curve(estimate.values[None])[0], f"fitted {ylabel}"
        model = Line(ends := np.array([x.min(), x.max()]), ends)
    bars = [None if term.scatter else term.errors(), term.inputs.named().get("xerr")]
    given = np.arange(len(y)) if term.data.kept is None else term.data.kept
    return [
        Panel(
            xlabel,
            ylabel,
            term.model.names,
            Dots(x, y, *(None if bar is None else np.broadcast_to(bar, (2, len(y))) for bar in bars)),
            model,
            pulls,
            pull_label,
            data_label="data" if term is whole else f"{len(y):,} of {whole.size:,} points",
            trend=_trend(x, pulls) if any(finding.code == "curvature" for finding in findings) else None,
            marks={f.code: np.flatnonzero(np.isin(given, f.points)) for f in findings if f.points},
        )
    ]


def _model(term: SquaresTerm, estimate: Estimate, logx: bool) -> Line:
    x = term.inputs.columns["x0"]
    shown = x[x > 0] if logx and x.max() > 0 else x
    # The data's own places show whatever the data resolves.
    even = np.union1d(spaced(shown.min(), shown.max(), _GRID, logx), strided(shown, 4 * _GRID))
    if not term.model.functions:
        model, everything = (
            trace_of(term, estimate, 0, grid_for(term, estimate, 0, even)),
            tuple(range(len(term.model.names))),
        )
        # The terms of a polynomial are no features of the data.
        if term.linear(everything) == everything and not term.has_shapes:
            return model._replace(components={})
        if not (model.components and (flat := backgrounds_of(term.prediction))):
            return model
        floor = np.sum([model.components[name] for name in flat], axis=0)
        raised = {name: floor + y for name, y in model.components.items() if name not in flat}
        return model._replace(components={**raised, flat[0] if len(flat) == 1 else "baseline": floor})
    if len(x) <= _GRID:
        with contextlib.suppress(InputError):  # it may look along x, and have values on its own grid only
            return trace_of(term, estimate, 0, even)
    order = np.argsort(x, kind="stable")
    own = term.prediction.with_gradient(term.prediction.graph(), estimate.values, term.inputs.columns)[:, order]
    return Line(x[order], own[0], estimate.error_of(own[1:]))


def _trend(x: Array, pulls: Array) -> Line:
    """A running mean with Gaussian weights."""
    order = np.argsort(x, kind="stable")
    groups = np.array_split(order, min(len(x), 200))
    places, means = (np.array([values[group].mean() for group in groups]) for values in (x, pulls))
    ranks = np.linspace(0, 1, len(groups))
    weights = np.exp(-0.5 * ((ranks[:, None] - ranks) / 0.04) ** 2)
    return Line(places, weights @ means / weights.sum(axis=1))


def _images(term: SquaresTerm, estimate: Estimate, label: str, pulls: Array, pull_label: str) -> list[Image]:
    x, y, data = (term.inputs.columns[key] for key in ("x0", "x1", "y"))
    layers = [data, term.curve(estimate.values[None])[0], pulls]
    (xs, column), (ys, row) = (np.unique(values, return_inverse=True) for values in (x, y))
    if min(len(xs), len(ys)) > 1 and len(data) <= len(xs) * len(ys) <= 2 * len(data):
        grids = np.full((3, len(ys), len(xs)), np.nan)
        grids[:, row, column] = layers
        x, y, layers = xs, ys, list(grids)
    ends, reach = (float(data.min()), float(data.max())), float(np.nan_to_num(abs(pulls)).max()) or 1.0
    labels = label_of(term, 0), label_of(term, 1)
    return [
        Image(*labels, label, x, y, layers[0], ends),
        Image(*labels, f"fitted {label}", x, y, layers[1], ends, names=term.model.names),
        Image(*labels, pull_label, x, y, layers[2], (-reach, reach), signed=True),
    ]
