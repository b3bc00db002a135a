"""The plot of an exclusion scan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.tri import Triangulation
from scipy.special import ndtri

from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.inference.hypotheses.exclusion import SignalTest
from keenfit.report.exclusions import ALPHA
from keenfit.report.plots.canvas import GREY, VERMILION, Canvas, add_legend, label_axes, name_ticks

_GREEN, _YELLOW = "#607641", "#f5bb54"
_FARTHEST = (
    5.0  # standard deviations; a signal that is excluded beyond doubt must not drag the contour to its neighbour
)


def draw_exclusion(canvas: Canvas, labels: Sequence[str], rows: Sequence[SignalTest]) -> Any:
    kind = "cls" if any(row.cls for row in rows) else "limit"
    if not (rows := [row for row in rows if getattr(row, kind)]):
        raise InputError("No signal has a CLs or a limit, so there is nothing to draw.")
    columns = {label: [(*row.coordinates, *[""] * len(labels))[k] for row in rows] for k, label in enumerate(labels)}
    varied = {label: column for label, column in columns.items() if len(set(column)) > 1}
    axes = {label: np.array(column, float) for label, column in varied.items() if str not in map(type, column)}
    [ax] = canvas.axes(1, (6.8, 5.0))
    is_flat = (
        len(axes) == 2 and np.linalg.matrix_rank([(one - one.mean()) / one.std() for one in axes.values()], 1e-6) < 2
    )
    kind = "limit" if (len(axes) != 2 or is_flat) and all(row.limit for row in rows) else kind
    table = np.array([(getattr(row, kind).observed, *getattr(row, kind).expected) for row in rows]).T
    if len(axes) == len(varied) == 2 and not is_flat:
        margins = (
            np.clip(ndtri(ALPHA) - ndtri(table), -_FARTHEST, _FARTHEST)
            if kind == "cls"
            else -np.log(np.clip(table, 1e-2, 1e2))
        )
        x, y = axes.values()
        _draw_contours(ax, x, y, margins)
        label_axes(ax, *axes)
    elif len(axes) == len(varied) and (len(axes) == 1 or is_flat):
        label, x = next(iter(axes.items()))
        _draw_curves(ax, np.sort(x), table[:, np.argsort(x)], kind)
        label_axes(ax, label)
    else:
        _draw_curves(ax, np.arange(len(rows), dtype=float), table, kind)
        name_ticks(ax.xaxis, [row.name * (not k % -(-len(rows) // 40)) for k, row in enumerate(rows)], rotation=90)
    return ax


def _draw_contours(ax: Any, x: Array, y: Array, margins: Array) -> None:
    """``margins`` are above 0 where a signal is excluded. They are interpolated linearly between neighbours."""
    mesh = Triangulation(x, y, Triangulation(x / np.ptp(x), y / np.ptp(y)).triangles)
    observed, _, widest, median, narrowest, _ = margins
    ink, is_out = rcParams["text.color"], observed > 0
    for margin, colour in ((widest, _YELLOW), (narrowest, ax.get_facecolor())):
        ax.tricontourf(mesh, margin, [0, 1e9], colors=[colour])
    for margin, style in (
        (median, {"colors": [ink], "linestyles": "--"}),
        (observed, {"colors": [VERMILION], "linewidths": 2}),
    ):
        if margin.min() < 0 < margin.max():
            ax.tricontour(mesh, margin, [0], **style)
    entries = [
        (Line2D([], [], color=VERMILION, lw=2), "observed, 95% CL"),
        ((Patch(color=_YELLOW), Line2D([], [], color=ink, ls="--")), "expected ± 1σ"),
        (ax.plot(x[is_out], y[is_out], "o", color=GREY, ms=3)[0], "excluded"),
        (ax.plot(x[~is_out], y[~is_out], "o", color=GREY, mfc="none", ms=3)[0], "not excluded"),
    ]
    ax.set_xlim(x.min() - 0.03 * np.ptp(x), x.max() + 0.03 * np.ptp(x))
    ax.set_ylim(y.min() - 0.03 * np.ptp(y), y.max() + 0.2 * np.ptp(y))
    add_legend(ax, entries, loc="upper left", ncols=2)


def draw_bands(ax: Any, x: Array, table: Array) -> list[tuple[Any, str]]:
    """The observed values and the five expected ones. It returns the entries of the legend."""
    observed, low2, low1, median, high1, high2 = table
    wide = x if len(x) > 1 else x + np.array([-0.4, 0.4])
    outer, inner = (
        ax.fill_between(wide, low2, high2, color=_YELLOW, lw=0),
        ax.fill_between(wide, low1, high1, color=_GREEN, alpha=0.8, lw=0),
    )
    ink = rcParams["text.color"]
    return [
        (ax.plot(x, observed, "o-", color=ink, ms=3)[0], "observed"),
        ((inner, ax.plot(wide, np.resize(median, len(wide)), "--", color=ink)[0]), "expected ± 1σ"),
        (outer, "expected ± 2σ"),
    ]


def _draw_curves(ax: Any, x: Array, table: Array, kind: str) -> None:
    entries = draw_bands(ax, x, np.maximum(table, 1e-6) if kind == "cls" else table)
    ax.axhline(ALPHA if kind == "cls" else 1, color=VERMILION, lw=1)
    ax.set_yscale("log")
    label_axes(ax, y="CLs" if kind == "cls" else "upper limit on the strength, 95% CL")
    add_legend(ax, entries)
