"""The plots of a scan over a mass, and of an envelope of models."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import rcParams

from keenfit.engine.ir.graph import Array
from keenfit.report.plots.canvas import GREY, PALETTE, VERMILION, Canvas, add_legend, label_axes, returned
from keenfit.report.plots.exclusions import draw_bands


def draw_scan(canvas: Canvas, label: str, x: Array, limit_label: str, limits: Array, pvalues: Array) -> Any:
    axes, order = canvas.axes(2), np.argsort(x)
    entries = draw_bands(axes[0], x[order], limits[:, order])
    finite = limits[np.isfinite(limits) & (limits > 0)]
    if finite.size and finite.max() > 100 * finite.min():
        axes[0].set(yscale="log", ylim=(finite.min() / 2, finite.max() * 10))
    else:
        axes[0].set_ylim(0, 1.35 * finite.max(initial=1e-300))
    label_axes(axes[0], label, limit_label)
    add_legend(axes[0], entries, loc="upper right")
    shown = np.maximum(pvalues[order], 1e-300)
    axes[1].plot(x[order], shown, "o-", color=rcParams["text.color"], ms=3)
    axes[1].set(yscale="log", ylim=(lowest := min(np.nanmin(shown) / 5, 5e-4), 1))
    lines = [(sigmas, chance) for sigmas in range(38) if (chance := math.erfc(sigmas / math.sqrt(2)) / 2) > lowest]
    for sigmas, chance in lines[:: -(-len(lines) // 8)]:
        axes[1].axhline(chance, color=VERMILION, lw=0.6, ls=":")
        axes[1].text(1.01, chance, f"{sigmas}σ", transform=axes[1].get_yaxis_transform(), va="center", usetex=False)
    label_axes(axes[1], label, "local p-value")
    return returned(axes)


def draw_envelope(canvas: Canvas, name: str, points: Array, rises: Mapping[str, Array]) -> Any:
    [ax], lowest = canvas.axes(1), np.min(list(rises.values()), axis=0)
    entries = [(ax.plot(points, lowest, color=rcParams["text.color"], lw=4, alpha=0.35)[0], "envelope")]
    entries += [
        (ax.plot(points, rise, color=PALETTE[k % len(PALETTE)], lw=1.2)[0], label)
        for k, (label, rise) in enumerate(rises.items())
    ]
    for sigmas in (1, 2):
        ax.axhline(sigmas**2, color=GREY, lw=0.6, ls=":")
        ax.text(1.01, sigmas**2, f"{sigmas}σ", transform=ax.get_yaxis_transform(), va="center", usetex=False)
    ax.set(ylim=(0, 1.4 * lowest[np.isfinite(lowest)].max(initial=4)), xlim=(points.min(), points.max()))
    label_axes(ax, name, "−2 Δln L, with the penalties")
    add_legend(ax, entries, loc="upper center").set(frame_on=True)
    return ax
