"""Room in a panel: for the pulls below it, and for boxes in its corners that cover no data."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from keenfit.engine.ir.graph import Array

_PULL_SHARE = 0.22
_MARGIN = 0.04  # of the Axes, around a box
_MOST_STRETCH = 2.2


def panel_below(ax: Any) -> Any:
    """New Axes in the lowest part of these, with the same x axis."""
    if (cell := ax.get_subplotspec()) is not None:
        grid = cell.subgridspec(2, 1, height_ratios=[1 - _PULL_SHARE, _PULL_SHARE], hspace=0.0)
        ax.set_subplotspec(grid[0])
        below = ax.figure.add_subplot(grid[1], sharex=ax)
    else:
        left, bottom, width, height = ax.get_position().bounds
        ax.set_position([left, bottom + _PULL_SHARE * height, width, (1 - _PULL_SHARE) * height])
        below = ax.figure.add_axes([left, bottom, width, _PULL_SHARE * height], sharex=ax)
    ax.tick_params(labelbottom=False)
    ax.tick_params(which="minor", labelbottom=False)
    ax.xaxis.get_offset_text().set_visible(False)
    ax.figure.sca(ax)
    return below


def place_in_corners(
    ax: Any, boxes: Sequence[Any], x: Array, y: Array, grounded: bool, at_any_cost: bool
) -> list[str] | None:
    """Choose a corner for each box, and stretch the y axis as little as keeps the points (x, y) clear of them all.

    A ``grounded`` axis keeps its lower end. It gives None if that would squeeze the data too much.
    """
    if not boxes:
        return []
    ax.get_xlim(), ax.get_ylim()  # brings the automatic limits up to date
    to_shares = ax.transScale + ax.transLimits
    with np.errstate(all="ignore"):
        across, up = to_shares.transform(np.column_stack([x, y])).T
    seen = (up >= 0) & (up <= 1)
    extents = [box.get_window_extent() for box in boxes]
    sizes = [(one.width / ax.bbox.width + _MARGIN, one.height / ax.bbox.height + _MARGIN) for one in extents]
    corners = list(itertools.product(("upper",) if grounded else ("upper", "lower"), ("left", "right")))

    def limits(chosen: Sequence[tuple[str, str]]) -> tuple[float, float]:
        low, high = 0.0, 1.0
        under = [
            up[seen & (across < width if side == "left" else across > 1 - width)]
            for (_, side), (width, _) in zip(chosen, sizes, strict=True)
        ]
        for _ in range(8):
            for (level, _), (_, height), points in zip(chosen, sizes, under, strict=True):
                room = height * min(high - low, _MOST_STRETCH)
                if level == "upper":
                    high = max(high, points.max(initial=0) + room)
                else:
                    low = min(low, points.min(initial=1) - room)
        return low, high

    def cost(chosen: Sequence[tuple[str, str]]) -> float:
        crowded = len({level for level, _ in chosen}) < len(chosen) and sum(width for width, _ in sizes) > 1 + _MARGIN
        return float(np.ptp(limits(chosen))) + 10 * crowded

    best = min(itertools.permutations(corners, len(boxes)), key=cost)
    if cost(best) > _MOST_STRETCH and not at_any_cost:
        return None
    ax.set_ylim(to_shares.inverted().transform([(0.5, end) for end in limits(best)])[:, 1])
    return [" ".join(corner) for corner in best]
