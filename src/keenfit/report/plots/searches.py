"""The plots of a scan over a mass, and of an envelope of models."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtr

from keenfit.engine.ir.graph import Array
from keenfit.report.document import stride
from keenfit.report.plots import style
from keenfit.report.plots.canvas import Canvas, add_legend, draw_sigma_line, label_axes, returned
from keenfit.report.plots.exclusions import draw_bands

if TYPE_CHECKING:
    from keenfit.results.scan import Scan

# A logarithmic axis can show a number this small, which as a p-value lies just beyond so many standard deviations.
_TINY = 1e-300
_MOST_SIGMAS = 37


def draw_scan(canvas: Canvas, scan: Scan) -> Any:
    """Draw the upper limits and the local p-values along the first parameter of a scan, and return the two Axes."""
    left, right = canvas.axes(2)
    label, x = next(iter(scan.points.items()))
    order = np.argsort(x)
    _draw_limits(left, x[order], np.vstack([scan.observed, scan.expected.T])[:, order])
    label_axes(left, label, f"upper limit on {scan.name}, {100 * scan.cl:g}% CL")
    _draw_pvalues(right, x[order], scan.pvalue[order])
    label_axes(right, label, "local p-value")
    return returned([left, right])


def _draw_limits(ax: Any, x: Array, limits: Array) -> None:
    entries = draw_bands(ax, x, limits)
    finite = limits[np.isfinite(limits) & (limits > 0)]
    if finite.size and finite.max() > style.WIDEST_LINEAR_SPAN * finite.min():
        ax.set(yscale="log", ylim=(finite.min() / 2, finite.max() * style.LOGARITHMIC_HEADROOM))
    else:
        ax.set_ylim(0, style.LINEAR_HEADROOM * finite.max(initial=_TINY))
    add_legend(ax, entries, loc="upper right")


def _draw_pvalues(ax: Any, x: Array, pvalues: Array) -> None:
    shown = np.maximum(pvalues, _TINY)
    ax.plot(x, shown, color=style.ink(), **style.JOINED_DOTS)
    lowest = min(np.nanmin(shown) / style.BELOW_THE_PVALUES, style.HIGHEST_END_OF_PVALUES)
    ax.set(yscale="log", ylim=(lowest, 1))
    in_view = [sigmas for sigmas in range(_MOST_SIGMAS + 1) if ndtr(-sigmas) > lowest]
    for sigmas in in_view[:: stride(len(in_view), style.MOST_SIGMA_LINES)]:
        draw_sigma_line(ax, ndtr(-sigmas), sigmas, style.VERMILION)


def draw_envelope(canvas: Canvas, name: str, points: Array, rises: Mapping[str, Array]) -> Any:
    """Draw each model's profile over the lowest of them, and return the Axes."""
    [ax] = canvas.axes(1)
    lowest = np.min(list(rises.values()), axis=0)
    [envelope] = ax.plot(points, lowest, color=style.ink(), **style.ENVELOPE)
    entries = [(envelope, "envelope")]
    for number, (label, rise) in enumerate(rises.items()):
        [line] = ax.plot(points, rise, color=style.in_turn(style.PALETTE, number), **style.PROFILE_IN_AN_ENVELOPE)
        entries.append((line, label))
    for sigmas in (1, 2):
        draw_sigma_line(ax, sigmas**2, sigmas)
    top = style.ENVELOPE_HEADROOM * lowest[np.isfinite(lowest)].max(initial=2**2)
    ax.set(ylim=(0, top), xlim=(points.min(), points.max()))
    label_axes(ax, name, "−2 Δln L, with the penalties")
    add_legend(ax, entries, loc="upper center").set(frame_on=True)
    return ax
