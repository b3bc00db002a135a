"""This module holds the rules of numerical integration: rows of panels with Gauss-Legendre nodes in each."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import LARGE, cached, read_only

Intervals = tuple[tuple[float, float], ...]
ORDER = 8  # nodes in a panel, which is then exact up to degree 15
_NARROWEST = 64  # roundings: in a narrower panel the outer nodes would fall on its ends, where a pole may lie
_NARROWEST_BENT = 1 << 16  # the same for a bent rule, whose outer node lies far nearer to the end
_RUNG = 4.0  # the ratio of neighbouring panels in a ladder that closes in on an end
_FIRST_STEP_OUT = 1 / 8  # of the data's spread: the width of the first panel beyond it


class Ladder(NamedTuple):
    """A ladder has this many panels, each wider than the one before by a ratio."""

    ratio: float
    rungs: int

    def steps(self) -> Array:
        return self.ratio ** np.arange(self.rungs)


# These reach out towards an infinite end, by the number of variables in an integral. More can afford fewer rungs.
_TOWARDS_INFINITY = {1: Ladder(2.0, 40), 2: Ladder(4.0, 14), 3: Ladder(8.0, 5)}


def is_discrete(ranges: Intervals) -> bool:
    """Return whether a variable is a category, whose intervals are its single values."""
    return bool(ranges) and ranges[0][0] == ranges[0][1]


@cached(LARGE)
def unit_rule(panels: int = 1, order: int = ORDER) -> tuple[Array, Array]:
    """Return the nodes and weights of even panels on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    all_nodes = (np.arange(panels)[:, None] + (nodes + 1) / 2) / panels
    all_weights = np.tile(weights / (2 * panels), panels)
    return read_only(all_nodes.ravel()), read_only(all_weights)


def lean_towards(gap: Any, size: Any) -> Any:
    """Return the lean of a panel of this size that begins ``gap`` above a singular point, for arrays or for graphs.

    It runs from 1 in a panel that touches the point to 0 in one that is far from it.
    """
    return size / (gap**0.5 + (gap + size) ** 0.5) ** 2


def bend(nodes: Any, weights: Any, lean: Any) -> tuple[Any, Any]:
    """Return a rule on [0, 1] whose nodes crowd towards 0, or towards 1 if the lean is negative.

    With the lean from ``lean_towards`` this is the substitution x = s², measured from the singular point. A square root
    there and its reciprocal become smooth, and other powers and logarithms become much milder.
    """
    return nodes * (1 - lean + lean * nodes), weights * (1 - lean + 2 * lean * nodes)


class Panels(NamedTuple):
    """Panels are intervals in increasing order. There may be gaps between them."""

    lows: Array
    highs: Array

    def rule(self, order: int = ORDER, singular_ends: tuple[float, float] | None = None) -> tuple[Array, Array]:
        """Return the nodes and the weights of all panels. With ``singular_ends``, each is bent towards the nearer."""
        nodes, weights = unit_rule(1, order)
        if singular_ends is not None:
            nodes, weights = bend(nodes, weights, self._leans(*singular_ends)[:, None])
        sizes = (self.highs - self.lows)[:, None]
        return (self.lows[:, None] + sizes * nodes).ravel(), (sizes * weights).ravel()

    @np.errstate(all="ignore")
    def _leans(self, low: float, high: float) -> Array:
        sizes = self.highs - self.lows
        above_low = abs(self.lows - low)
        below_high = abs(high - self.highs)
        leans = np.where(above_low <= below_high, lean_towards(above_low, sizes), -lean_towards(below_high, sizes))
        return np.where(sizes > _NARROWEST_BENT * np.spacing(abs(self.lows)), leans, 0)

    def cut(self, points: Array) -> tuple[Panels, Array]:
        """Return these panels cut at the points, and for each new panel the index of the old one that it lies in."""
        owner = np.maximum(np.searchsorted(self.lows, points, "right") - 1, 0)
        room = _NARROWEST * np.spacing(abs(points))
        is_inside = (points - room > self.lows[owner]) & (points + room < self.highs[owner])
        lows = np.union1d(self.lows, points[is_inside])
        parent = np.searchsorted(self.lows, lows, "right") - 1
        highs = np.minimum(np.append(lows[1:], np.inf), self.highs[parent])
        return Panels(lows, highs), parent

    def cut_at(self, points: Array) -> Panels:
        """Return these panels cut at the points."""
        return self.cut(points)[0]

    def across(self, shares: Array) -> Array:
        """Return (panels, shares): the points that lie these shares of the way across each panel."""
        return np.asarray(self.lows[:, None] + (self.highs - self.lows)[:, None] * shares)

    def halve(self) -> Panels:
        return self.cut_at((self.lows + self.highs) / 2)

    def joined(self) -> Panels:
        """Return one panel for each run of panels that touch."""
        gaps = np.flatnonzero(self.lows[1:] > self.highs[:-1])
        return Panels(np.append(self.lows[0], self.lows[gaps + 1]), np.append(self.highs[gaps], self.highs[-1]))


@cached(LARGE)
def graded_rule(panels: int, order: int, rungs: int) -> tuple[Array, Array]:
    """Return nodes and weights on [0, 1], with a ladder of ever narrower panels towards each end.

    Even panels converge very slowly on a pole or a root at an end, and a ladder does so quickly.
    """
    if not rungs:
        return unit_rule(panels, order)
    ladder = _RUNG ** -np.arange(1.0, rungs + 1) / panels
    edges = np.unique(np.concatenate([np.linspace(0, 1, panels + 1), ladder, 1 - ladder]))
    nodes, weights = Panels(edges[:-1], edges[1:]).rule(order)
    return read_only(nodes), read_only(weights)


def first_panels(intervals: Intervals, anchors: Array, count: int, joint: int = 1) -> Panels:
    """Return ``count`` even panels, cut at the ``anchors`` of the data, and ever wider ones towards an infinite end."""
    known = np.append(anchors, [end for pair in intervals for end in pair if np.isfinite(end)])
    low = known.min() if known.size else 0.0
    high = known.max() if known.size else 0.0
    spread = (high - low) or abs(high) or 1.0
    steps = spread * _FIRST_STEP_OUT * _TOWARDS_INFINITY[joint].steps()
    lows, highs = np.array(intervals).T
    whole = Panels(np.where(np.isinf(lows), low - steps[-1], lows), np.where(np.isinf(highs), high + steps[-1], highs))
    return whole.cut_at(np.concatenate([np.linspace(low, high, count + 1), anchors, low - steps, high + steps]))
