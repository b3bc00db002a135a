"""How finely numerical convolutions are integrated, and the narrow peaks in their factors that the nodes follow."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array, Node, frozen, parameter, scalar, sum_of, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import depending_on
from keenfit.models.convolution.profiles import NODES
from keenfit.models.shape import Feature

Evaluate = Callable[[Sequence[Node], Array], Array]  # (nodes, points) at the present parameters
_MOST_PEAKS = 6  # of one factor; more are an oscillation, which needs more nodes everywhere
_MOST_CANDIDATES = 64  # turning points or zeros that are looked into, which bounds the search
_FLAT = 1e-9  # a relative rise, or share of the area, that may be rounding
_NARROW = 0.05  # of the range
_LADDER = 2.0 ** np.arange(-40, 1)


class Peak(NamedTuple):
    """It lies at ``offset + slopes @ theta``, so that the nodes move with it while the parameters change."""

    offset: float
    slopes: Array
    width: float


class ConvolutionRule(NamedTuple):
    """What the graph depends on: the nodes of each stretch, and how many peaks each hand-written factor has."""

    nodes: int = NODES
    peaks: tuple[tuple[Node, int], ...] = ()

    def features(self, factor: Node) -> list[Feature]:
        j, count = next(((j, count) for j, (node, count) in enumerate(self.peaks) if node is factor), (0, 0))
        moving = [k for k in range(factor.varies.bit_length()) if factor.varies >> k & 1]
        return [
            Feature(
                scalar(f"peak {j} {i}") + sum_of(scalar(f"peak {j} {i} by {k}") * parameter(k) for k in moving),
                frozen(scalar(f"peak {j} {i} width")),
            )
            for i in range(count)
        ]


def peak_scalars(peaks: Mapping[Node, Sequence[Peak]]) -> dict[str, float]:
    scalars: dict[str, float] = {}
    for j, own in enumerate(peaks.values()):
        for i, peak in enumerate(own):
            scalars |= {f"peak {j} {i}": peak.offset, f"peak {j} {i} width": peak.width}
            scalars |= {f"peak {j} {i} by {k}": slope for k, slope in enumerate(peak.slopes.tolist())}
    return scalars


@np.errstate(all="ignore")
def narrow_peaks(
    form: Node, x: Node, ends: tuple[float, float], theta: Array, evaluate: Evaluate, jet: Callable[[Array], Array]
) -> list[Peak]:
    """Those near the range, or near 0 as a resolution's are. ``jet`` gives the value and its gradient at points."""
    span = ends[1] - ends[0]
    grid = np.union1d(np.linspace(ends[0] - span, ends[1] + span, 3072), np.linspace(-span, span, 1024))
    zeros = np.append(_zeros(form, x, grid, evaluate), 0)
    grid = np.union1d(grid, zeros[:, None] + span / 512 * np.append(-_LADDER[10:], _LADDER[10:]))

    def heights(points: Array) -> Array:
        return np.asarray(np.nan_to_num(evaluate([form], points.ravel())[0], posinf=0).reshape(points.shape))

    values = heights(grid)
    rises = np.diff(values)
    moving = np.flatnonzero(abs(rises) > _FLAT * abs(values[1:]))
    turns = np.flatnonzero(rises[moving[:-1]] * np.sign(rises[moving[1:]]) < 0)
    turns = turns[np.argsort(-abs(values[moving[turns] + 1]), kind="stable")[:_MOST_CANDIDATES]]
    if not turns.size:
        return []
    lows, highs, signs = grid[moving[turns]], grid[moving[turns + 1] + 1], np.sign(rises[moving[turns]])
    places = _zoom_in(lows, highs, lambda points: signs[:, None] * heights(points))
    # A peak is as wide as the distance at which it ceases to fall like a parabola.
    reach, tops = span * _LADDER, heights(places)[:, None]
    falls = abs(tops - (heights(places[:, None] + reach) + heights(places[:, None] - reach)) / 2)
    ended = (falls[:, :-1] > 1e-6 * abs(tops)) & (falls[:, 1:] < 2.8 * falls[:, :-1])
    at = ended.argmax(axis=1)
    widths, areas = reach[at], (falls * reach)[np.arange(len(at)), at]
    chosen = [k for k in np.argsort(-areas, kind="stable") if ended[k].any() and widths[k] < _NARROW * span]
    return [_follow(places[k], widths[k], theta, jet) for k in chosen[:_MOST_PEAKS] if areas[k] > _FLAT * areas.max()]


def _zeros(form: Node, x: Node, grid: Array, evaluate: Evaluate) -> Array:
    """Where a part of the formula passes through 0. A peak too narrow for any grid lies at such a place."""
    moving = depending_on(form, [x])
    parts = [node for node in walk([form]) if node in moving and node.op in (Op.ADD, Op.SUB, Op.LOG) and not node.axes]
    if not (parts := parts[:_MOST_CANDIDATES]):
        return np.empty(0)
    signs = np.sign(evaluate(parts, grid))
    which, at = (found[:_MOST_CANDIDATES] for found in np.nonzero(signs[:, :-1] * signs[:, 1:] < 0))

    def nearness(points: Array) -> Array:
        values = evaluate(parts, points.ravel()).reshape(len(parts), *points.shape)
        return np.asarray(-np.nan_to_num(abs(values[which, np.arange(len(which))]), nan=np.inf))

    return _zoom_in(grid[at], grid[at + 1], nearness) if at.size else np.empty(0)


def _zoom_in(lows: Array, highs: Array, score: Callable[[Array], Array]) -> Array:
    """In each interval, where the score is greatest."""
    rows = np.arange(len(lows))
    for _ in range(9):
        points = np.linspace(lows, highs, 33, axis=1)
        best = score(points).argmax(axis=1)
        lows, highs = points[rows, np.maximum(best - 1, 0)], points[rows, np.minimum(best + 1, 32)]
    return np.asarray((lows + highs) / 2)


def _follow(place: float, width: float, theta: Array, jet: Callable[[Array], Array]) -> Peak:
    """The peak moves so that its two sides stay level."""
    step = width / 64
    below, middle, above = jet(place + np.array([-step, 0, step])).T
    slopes = -(above - below)[1:] / (2 * step) / ((above - 2 * middle + below)[0] / step**2)
    slopes = np.nan_to_num(np.where(np.isfinite(theta), slopes, 0), posinf=0, neginf=0)
    return Peak(float(place - np.nansum(slopes * theta)), slopes, float(width / 2))
