"""Room in a panel: for the pulls below it, and for boxes in its corners that cover no data.

Lengths here are shares of the Axes, so that 0 and 1 are the ends of an axis before it is stretched.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.report.plots.style import BOX_MARGIN, MOST_STRETCH, PULL_SHARE

_ROUNDS = 8  # a box covers more as the axis is stretched, so the stretch is found by repetition
_PENALTY_FOR_OVERLAP = 10  # it outweighs any stretch


class _Place(NamedTuple):
    """A box in one corner, with the heights of the lowest and the highest point in the strip that it stands in."""

    level: str
    side: str
    width: float
    height: float
    lowest: float
    highest: float


def panel_below(ax: Any) -> Any:
    """Return new Axes in the lowest part of these, with the same x axis."""
    cell = ax.get_subplotspec()
    if cell is not None:
        grid = cell.subgridspec(2, 1, height_ratios=[1 - PULL_SHARE, PULL_SHARE], hspace=0.0)
        ax.set_subplotspec(grid[0])
        below = ax.figure.add_subplot(grid[1], sharex=ax)
    else:
        left, bottom, width, height = ax.get_position().bounds
        ax.set_position([left, bottom + PULL_SHARE * height, width, (1 - PULL_SHARE) * height])
        below = ax.figure.add_axes([left, bottom, width, PULL_SHARE * height], sharex=ax)
    ax.tick_params(which="both", labelbottom=False)
    ax.xaxis.get_offset_text().set_visible(False)
    ax.figure.sca(ax)
    return below


def place_in_corners(
    ax: Any, boxes: Sequence[Any], x: Array, y: Array, *, is_grounded: bool, at_any_cost: bool
) -> list[str] | None:
    """Return a corner for each box, and stretch the y axis as little as keeps the points (x, y) clear of them all.

    An axis that ``is_grounded`` keeps its lower end. The answer is None if the data would be squeezed too much.
    """
    if not boxes:
        return []
    # Asking for the limits brings the automatic ones up to date.
    ax.get_xlim()
    ax.get_ylim()
    to_shares = ax.transScale + ax.transLimits
    with np.errstate(all="ignore"):
        across, up = to_shares.transform(np.column_stack([x, y])).T
    is_seen = (up >= 0) & (up <= 1)
    levels = ["upper"] if is_grounded else ["upper", "lower"]
    choices = [_places(ax, box, levels, across[is_seen], up[is_seen]) for box in boxes]
    best = min(filter(_are_apart, itertools.product(*choices)), key=_stretch)
    if _stretch(best) > MOST_STRETCH and not at_any_cost:
        return None
    ends = to_shares.inverted().transform([(0.5, end) for end in _ends_of_axis(best)])
    ax.set_ylim(ends[:, 1])
    return [f"{place.level} {place.side}" for place in best]


def _places(ax: Any, box: Any, levels: Sequence[str], across: Array, up: Array) -> list[_Place]:
    """Return the places that a box may have."""
    extent = box.get_window_extent()
    width = extent.width / ax.bbox.width + BOX_MARGIN
    height = extent.height / ax.bbox.height + BOX_MARGIN
    strips = {"left": up[across < width], "right": up[across > 1 - width]}
    return [
        _Place(level, side, width, height, strips[side].min(initial=1), strips[side].max(initial=0))
        for level, side in itertools.product(levels, strips)
    ]


def _are_apart(places: Sequence[_Place]) -> bool:
    return len({(place.level, place.side) for place in places}) == len(places)


def _ends_of_axis(places: Sequence[_Place]) -> tuple[float, float]:
    """Return the ends of the y axis that keep the points clear of boxes in these places."""
    low = 0.0
    high = 1.0
    for _ in range(_ROUNDS):
        for place in places:
            room = place.height * min(high - low, MOST_STRETCH)
            if place.level == "upper":
                high = max(high, place.highest + room)
            else:
                low = min(low, place.lowest - room)
    return low, high


def _stretch(places: Sequence[_Place]) -> float:
    """Return how much these places stretch the y axis, with a penalty if their boxes overlap."""
    low, high = _ends_of_axis(places)
    share_a_level = len({place.level for place in places}) < len(places)
    are_too_wide = sum(place.width for place in places) > 1 + BOX_MARGIN
    return high - low + (_PENALTY_FOR_OVERLAP if share_a_level and are_too_wide else 0)
