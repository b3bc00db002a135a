"""The plot of an exclusion scan.

A *table* here has six rows: the observed values, and the expected ones from −2σ to +2σ. It has a column for each point.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.tri import Triangulation
from scipy.special import ndtri

from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.inference.hypotheses.exclusion import SignalTest
from keenfit.report.exclusions import ALPHA, coordinates_of
from keenfit.report.plots import style
from keenfit.report.plots.canvas import Canvas, Entries, add_legend, label_axes, name_ticks, thinned

# A signal that is excluded beyond doubt must not drag the contour to its neighbour. So CLs counts up to so many
# standard deviations from the threshold, and a limit up to this factor from 1.
_MOST_SIGMAS = 5.0
_GREATEST_FACTOR = 100.0
_ABOVE_ANY_MARGIN = 1e9
# Points that leave a line by less than this, in units of their spread, lie on it.
_ON_ONE_LINE = 1e-6


def draw_exclusion(canvas: Canvas, labels: Sequence[str], rows: Sequence[SignalTest]) -> Any:
    """Draw contours if the signals fill a plane, and otherwise curves; return the Axes."""
    kind = "cls" if any(row.cls for row in rows) else "limit"
    rows = [row for row in rows if getattr(row, kind)]
    if not rows:
        raise InputError("No signal has a CLs or a limit, so there is nothing to draw.")
    axes = _numeric_axes(labels, rows)
    [ax] = canvas.axes(1, style.EXCLUSION_PANEL)
    dimensions = _dimensions(axes)
    if dimensions == 2:
        x, y = axes.values()
        _draw_contours(ax, x, y, _margins(_table(rows, kind), kind))
        label_axes(ax, *axes)
        return ax
    if all(row.limit for row in rows):
        kind = "limit"  # as a curve it says more than CLs
    if dimensions == 1:
        label, x = next(iter(axes.items()))
        _draw_curves(ax, np.sort(x), _table(rows, kind)[:, np.argsort(x)], kind)
        label_axes(ax, label)
    else:
        _draw_curves(ax, np.arange(len(rows), dtype=float), _table(rows, kind), kind)
        name_ticks(ax.xaxis, thinned([row.name for row in rows]), rotation=style.UPRIGHT)
    return ax


def _numeric_axes(labels: Sequence[str], rows: Sequence[SignalTest]) -> dict[str, Array]:
    """Return the coordinates in which the signals differ; or none, if one of those is not a number."""
    columns = zip(*(coordinates_of(labels, row) for row in rows), strict=True)
    varied = {label: column for label, column in zip(labels, columns, strict=True) if len(set(column)) > 1}
    if any(str in map(type, column) for column in varied.values()):
        return {}
    return {label: np.array(column, float) for label, column in varied.items()}


def _dimensions(axes: Mapping[str, Array]) -> int:
    """Return the number of coordinates, with two counted as one if the points lie on a line."""
    if len(axes) != 2:
        return len(axes)
    standardised = [(values - values.mean()) / values.std() for values in axes.values()]
    return int(np.linalg.matrix_rank(standardised, _ON_ONE_LINE))


def _table(rows: Sequence[SignalTest], kind: str) -> Array:
    tests = [getattr(row, kind) for row in rows]
    return np.array([(test.observed, *test.expected) for test in tests]).T


def _margins(table: Array, kind: str) -> Array:
    """Return a table of numbers that are above 0 where a signal is excluded, and change smoothly between signals."""
    if kind == "cls":
        return np.asarray(np.clip(ndtri(ALPHA) - ndtri(table), -_MOST_SIGMAS, _MOST_SIGMAS))
    return np.asarray(-np.log(np.clip(table, 1 / _GREATEST_FACTOR, _GREATEST_FACTOR)))


def _draw_contours(ax: Any, x: Array, y: Array, margins: Array) -> None:
    """Draw where a table of margins is 0, as interpolated linearly between neighbours."""
    mesh = Triangulation(x, y, Triangulation(x / np.ptp(x), y / np.ptp(y)).triangles)
    observed, _, widest, median, narrowest, _ = margins
    ax.tricontourf(mesh, widest, [0, _ABOVE_ANY_MARGIN], colors=[style.YELLOW])
    ax.tricontourf(mesh, narrowest, [0, _ABOVE_ANY_MARGIN], colors=[ax.get_facecolor()])
    if median.min() < 0 < median.max():
        ax.tricontour(mesh, median, [0], colors=[style.ink()], linestyles="--")
    if observed.min() < 0 < observed.max():
        ax.tricontour(mesh, observed, [0], colors=[style.VERMILION], linewidths=style.OBSERVED_WIDTH)
    is_excluded = observed > 0
    [excluded] = ax.plot(x[is_excluded], y[is_excluded], **style.SIGNAL_POINTS)
    [allowed] = ax.plot(x[~is_excluded], y[~is_excluded], mfc="none", **style.SIGNAL_POINTS)
    entries = [
        (Line2D([], [], color=style.VERMILION, lw=style.OBSERVED_WIDTH), "observed, 95% CL"),
        ((Patch(color=style.YELLOW), Line2D([], [], color=style.ink(), ls="--")), "expected ± 1σ"),
        (excluded, "excluded"),
        (allowed, "not excluded"),
    ]
    ax.set_xlim(x.min() - style.EXCLUSION_MARGIN * np.ptp(x), x.max() + style.EXCLUSION_MARGIN * np.ptp(x))
    ax.set_ylim(y.min() - style.EXCLUSION_MARGIN * np.ptp(y), y.max() + style.ROOM_FOR_THE_LEGEND * np.ptp(y))
    add_legend(ax, entries, loc="upper left", ncols=2)


def draw_bands(ax: Any, x: Array, table: Array) -> Entries:
    """Draw a table as the observed curve over the expected bands, and return the entries of the legend."""
    observed, low2, low1, median, high1, high2 = table
    band_x = x if len(x) > 1 else x + style.HALF_WIDTH_OF_A_LONE_BAND * np.array([-1, 1])
    outer = ax.fill_between(band_x, low2, high2, **style.TWO_SIGMA_BAND)
    inner = ax.fill_between(band_x, low1, high1, **style.ONE_SIGMA_BAND)
    [observed_line] = ax.plot(x, observed, color=style.ink(), **style.JOINED_DOTS)
    [median_line] = ax.plot(band_x, np.resize(median, len(band_x)), "--", color=style.ink())
    return [(observed_line, "observed"), ((inner, median_line), "expected ± 1σ"), (outer, "expected ± 2σ")]


def _draw_curves(ax: Any, x: Array, table: Array, kind: str) -> None:
    """Draw a table along one axis, with the threshold below which a signal is excluded."""
    if kind == "cls":
        entries = draw_bands(ax, x, np.maximum(table, style.LEAST_CLS))
        ax.axhline(ALPHA, **style.THRESHOLD)
        label_axes(ax, y="CLs")
    else:
        entries = draw_bands(ax, x, table)
        ax.axhline(1, **style.THRESHOLD)
        label_axes(ax, y="upper limit on the strength, 95% CL")
    ax.set_yscale("log")
    add_legend(ax, entries)
