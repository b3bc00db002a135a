"""The plot of points shows them with their curve: as a line, as images, or against the fitted values."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from keenfit.costs.panels.records import Dots, Image, Line, Panel
from keenfit.costs.panels.traces import grid_for, label_of, shown_part, spaced, trace_of
from keenfit.costs.points.complex_panels import complex_panels
from keenfit.costs.points.curve import CurveTerm
from keenfit.costs.reading import has_shapes
from keenfit.data.arrays import strided
from keenfit.engine.ir.graph import Array
from keenfit.errors import Finding, InputError
from keenfit.models.components import backgrounds_of
from keenfit.solve.estimate import Estimate

_GRID = 1000  # points of the curve
_MOST_OF_THE_DATA = 4000  # of its own places, at which the curve is drawn too
_GROUPS_OF_A_TREND = 200
_SMOOTHING = 0.04  # of the points, over which a trend is averaged to each side


def curve_panels(
    whole: CurveTerm, estimate: Estimate, findings: Sequence[Finding], logx: bool
) -> Sequence[Panel | Image]:
    """Return the panels of the χ² that the noise model has at the minimum, with its own pulls and bars."""
    term = whole.sample()
    squares = term.noise.held(term, estimate.values)
    if term.model.is_complex:
        return complex_panels(squares, estimate, logx)
    if len(term.predictor.axes) == 2:
        return _images(squares, estimate)
    panel = _panel(squares, estimate, findings, logx)
    if term is not whole:
        panel = replace(panel, data_label=f"{term.data.size:,} of {whole.data.size:,} points")
    if squares is not term:
        panel = replace(panel, pulls=term.noise.pulls(term, estimate.values))
    if term.noise.is_counting:
        panel = replace(panel, ylabel=_own_label(term) or "counts")
    return [term.noise.shown(term, panel)]


def _own_label(term: CurveTerm) -> str:
    y_axis = term.predictor.y_axis
    return "" if y_axis is None else y_axis.label


def _ylabel(term: CurveTerm) -> str:
    return _own_label(term) or ("data" if "y" in term.model.variables else "y")


def _pulls(term: CurveTerm, values: Array) -> tuple[Array, str]:
    """Return what is drawn below the data, and its name. Without errors there are no pulls."""
    if term.likelihood.scatter:
        return term.noise.misses(term, values), "residual"
    return term.noise.pulls(term, values), "pull"


def _panel(term: CurveTerm, estimate: Estimate, findings: Sequence[Finding], logx: bool) -> Panel:
    data = term.data
    ylabel = _ylabel(term)
    pulls, pull_label = _pulls(term, estimate.values)
    if len(data.x) == 1:
        [x] = data.x
        xlabel = label_of(term, 0)
        model = _line(term, estimate, logx)
    else:  # no picture holds more variables, so the data stands against the model
        [x] = term.means(estimate.values[None])
        xlabel = f"fitted {ylabel}"
        ends = np.array([x.min(), x.max()])
        model = Line(ends, ends)
    ybars = None if term.likelihood.scatter else np.broadcast_to(term.noise.errors(data), (2, data.length))
    xbars = np.broadcast_to(data.xerr, (2, data.length)) if data.has_xerr else None
    given = data.given_indices(np.arange(data.length))
    is_curved = any(finding.code == "curvature" for finding in findings)
    return Panel(
        xlabel,
        ylabel,
        term.model.names,
        Dots(x, data.y, ybars, xbars),
        model,
        pulls,
        pull_label,
        trend=_trend(x, pulls) if is_curved else None,
        marks={one.code: np.flatnonzero(np.isin(given, one.points)) for one in findings if one.points},
    )


def _line(term: CurveTerm, estimate: Estimate, logx: bool) -> Line:
    """Return the curve in one variable, with its error band."""
    [x] = term.data.x
    shown = shown_part(x, logx)
    # The data's own places show whatever the data resolves.
    even = np.union1d(spaced(shown.min(), shown.max(), _GRID, logx), strided(shown, _MOST_OF_THE_DATA))
    if not term.model.functions:
        return _with_telling_components(term, trace_of(term, estimate, 0, grid_for(term, estimate, 0, even)))
    if len(x) <= _GRID:
        with contextlib.suppress(InputError):  # it may look along x, and have values on its own grid only
            return trace_of(term, estimate, 0, even)
    order = np.argsort(x, kind="stable")
    jet = term.prediction.with_gradient(term.prediction.graph(), estimate.values, term.data.columns)[:, order]
    return Line(x[order], jet[0], estimate.error_of(jet[1:]))


def _with_telling_components(term: CurveTerm, line: Line) -> Line:
    """Return the line with its peaks standing on their background, and without the components of a polynomial."""
    everything = tuple(range(len(term.model.names)))
    if term.linear(everything) == everything and not has_shapes(term.model.root):
        return line._replace(components={})
    backgrounds = backgrounds_of(term.prediction) if line.components else []
    if not backgrounds:
        return line
    floor = np.sum([line.components[name] for name in backgrounds], axis=0)
    raised = {name: floor + y for name, y in line.components.items() if name not in backgrounds}
    name_of_floor = backgrounds[0] if len(backgrounds) == 1 else "baseline"
    return line._replace(components={**raised, name_of_floor: floor})


def _trend(x: Array, pulls: Array) -> Line:
    """Return a running mean of the pulls, with Gaussian weights."""
    groups = np.array_split(np.argsort(x, kind="stable"), min(len(x), _GROUPS_OF_A_TREND))
    places = np.array([x[group].mean() for group in groups])
    means = np.array([pulls[group].mean() for group in groups])
    ranks = np.linspace(0, 1, len(groups))
    weights = np.exp(-0.5 * ((ranks[:, None] - ranks) / _SMOOTHING) ** 2)
    return Line(places, weights @ means / weights.sum(axis=1))


def _images(term: CurveTerm, estimate: Estimate) -> list[Image]:
    """Return the data, the fit and the pulls in two variables."""
    readings = term.data.y
    pulls, pull_label = _pulls(term, estimate.values)
    x, y = term.data.x
    layers = np.array([readings, term.means(estimate.values[None])[0], pulls])
    x, y, (shown, fitted, shown_pulls) = _on_their_grid(x, y, layers)
    ends = float(readings.min()), float(readings.max())
    reach = float(np.nan_to_num(abs(pulls)).max()) or 1.0
    xlabel = label_of(term, 0)
    ylabel = label_of(term, 1)
    label = _ylabel(term)
    return [
        Image(xlabel, ylabel, label, x, y, shown, ends),
        Image(xlabel, ylabel, f"fitted {label}", x, y, fitted, ends, names=term.model.names),
        Image(xlabel, ylabel, pull_label, x, y, shown_pulls, (-reach, reach), signed=True),
    ]


def _on_their_grid(x: Array, y: Array, layers: Array) -> tuple[Array, Array, Array]:
    """Return the points as they are; or as a grid with its two axes, if they fill at least half of one."""
    xs, column = np.unique(x, return_inverse=True)
    ys, row = np.unique(y, return_inverse=True)
    if min(len(xs), len(ys)) == 1 or not len(x) <= len(xs) * len(ys) <= 2 * len(x):
        return x, y, layers
    grids = np.full((len(layers), len(ys), len(xs)), np.nan)
    grids[:, row, column] = layers
    return xs, ys, grids
