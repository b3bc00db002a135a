"""Gauss-Legendre panels that find narrow peaks and are split until the integral stands still."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keenfit.engine.ir.graph import ONE, ZERO, Array, Node, substitute, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import keeps_affine
from keenfit.engine.math.functions import sqrt
from keenfit.engine.runtime.caches import LARGE, cached, read_only
from keenfit.engine.targets import twin

Intervals = tuple[tuple[float, float], ...]
ORDER = 8  # nodes in a panel, which is then exact up to degree 15
_PLENTY = 1000  # panels; with fewer allowed, they are rationed
_SLIGHT = 1e-3  # a share of an integral, or of the greatest doubt, that earns no panel of its own
_TAIL = 1e-10  # of an integral, in its outermost panel: the tolerance of refinement
_FADED = 1e-30  # of an integral: a formula that overflows beyond such a panel had died away
_FARTHEST = 1e90  # reaching out from further would overflow the square of x
_NARROWEST = 64  # roundings: in a narrower panel the outer nodes would fall on its ends, where a pole may lie
_RUNG = 4.0  # the ratio of neighbouring panels in a ladder that closes in on an end
_MOST_SPLITS = 50  # a panel halved so often is as narrow as rounding
# The growth and number of the panels that reach out towards an infinite end, and of those that a slow tail adds. An
# integral in more variables can afford fewer.
_REACH = {1: (2.0, 40), 2: (4.0, 14), 3: (8.0, 5)}
_FURTHER = {1: (4.0, 100), 2: (8.0, 8), 3: (16.0, 3)}


def is_discrete(ranges: Intervals) -> bool:
    """The intervals of a category are its single values."""
    return bool(ranges) and ranges[0][0] == ranges[0][1]


@cached(LARGE)
def unit_rule(panels: int = 1, order: int = ORDER) -> tuple[Array, Array]:
    """Nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    nodes = ((np.arange(panels)[:, None] + (nodes + 1) / 2) / panels).ravel()
    weights = np.tile(weights / (2 * panels), panels)
    nodes.flags.writeable = weights.flags.writeable = False
    return nodes, weights


class Panels(NamedTuple):
    lows: Array
    highs: Array

    def rule(self, order: int = ORDER) -> tuple[Array, Array]:
        nodes, weights = unit_rule(1, order)
        size = (self.highs - self.lows)[:, None]
        return (self.lows[:, None] + size * nodes).ravel(), (size * weights).ravel()

    def cut(self, points: Array) -> tuple[Panels, Array]:
        """These panels cut at the points, and for each new panel the old one that it lies in."""
        owner = np.maximum(np.searchsorted(self.lows, points, "right") - 1, 0)
        room = _NARROWEST * np.spacing(abs(points))
        is_inside = (points - room > self.lows[owner]) & (points + room < self.highs[owner])
        lows = np.union1d(self.lows, points[is_inside])
        parent = np.searchsorted(self.lows, lows, "right") - 1
        return Panels(lows, np.minimum(np.append(lows[1:], np.inf), self.highs[parent])), parent

    def halve(self) -> Panels:
        return self.cut((self.lows + self.highs) / 2)[0]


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
    """``count`` even panels, cut at ``anchors`` (where the data lies), and ever wider ones towards an infinite end."""
    known = np.append(anchors, [end for pair in intervals for end in pair if np.isfinite(end)])
    low, high = (known.min(), known.max()) if known.size else (0.0, 0.0)
    steps = ((high - low) or abs(high) or 1.0) / 8 * _REACH[joint][0] ** np.arange(_REACH[joint][1])
    lows, highs = np.array(intervals).T
    whole = Panels(np.where(np.isinf(lows), low - steps[-1], lows), np.where(np.isinf(highs), high + steps[-1], highs))
    return whole.cut(np.concatenate([np.linspace(low, high, count + 1), anchors, low - steps, high + steps]))[0]


def reach_out(panels: Panels, integrands: Callable[[Array], Array], intervals: Intervals, joint: int) -> Panels:
    """With more panels towards an infinite end, if a tail as slow as a power law's still counts in the last one."""
    open_ends = np.isinf([intervals[0][0], intervals[-1][1]])
    ends = np.array([panels.lows[0], panels.highs[-1]])
    if not open_ends.any() or abs(ends).max() > _FARTHEST:
        return panels
    nodes, weights = panels.rule()
    parts = abs(integrands(nodes) * weights)
    outermost = np.stack([parts[:, :ORDER].sum(axis=1), parts[:, -ORDER:].sum(axis=1)])
    wanted = open_ends & (outermost > _TAIL * parts.sum(axis=1)).any(axis=1)
    if not wanted.any():
        return panels
    further = np.outer(ends, _FURTHER[joint][0] ** np.arange(_FURTHER[joint][1]))
    lows, highs = panels.lows.copy(), panels.highs.copy()
    lows[0], highs[-1] = np.where(wanted, further[:, -1], ends)
    return Panels(lows, highs).cut(further.ravel())[0]


@np.errstate(all="ignore")
def refine_panels(
    panels: Panels, integrands: Callable[[Array], Array], landmarks: Array, tolerance: float, most: int
) -> Panels:
    """Split the panels on which any of the integrands (functions × points) is uncertain. Returns the same object if
    none is, to a hundred times the tolerance, so that a fit which has hardly moved is not repeated.

    It stops at ``most`` panels.
    """
    allowed = 100 * tolerance
    for _ in range(_MOST_SPLITS):
        # Not quite the middle: a step there would be integrated equally wrongly by the whole and by its halves.
        cuts = np.append(panels.lows + 0.47 * (panels.highs - panels.lows), landmarks)
        finer, parent = panels.cut(cuts)
        nodes, weights = (np.concatenate(pair) for pair in zip(panels.rule(), finer.rule(), strict=True))
        parts = (integrands(nodes) * weights).reshape(-1, len(nodes) // ORDER, ORDER).sum(axis=2)
        coarse, fine = parts[:, : len(panels.lows)], parts[:, len(panels.lows) :]
        broken = ~np.isfinite(coarse).all(axis=0)
        if broken.any():
            return _drop_far_ends(panels, coarse, broken)
        better = np.add.reduceat(fine, np.searchsorted(parent, np.arange(len(panels.lows))), axis=1)
        doubt = np.nan_to_num(abs(better - coarse) / (abs(better).sum(axis=1, keepdims=True) + 1e-300)).max(axis=0)
        if doubt.max() <= allowed or len(panels.lows) >= most:
            break
        allowed = tolerance
        inner = (doubt[parent] > tolerance) & (finer.lows > panels.lows[parent])
        if not inner.any():
            break
        # Of a landmark's ladder keep only the rungs next to a share of the integral that matters.
        matters = (abs(fine) > _SLIGHT * abs(better)[:, parent]).any(axis=0)
        wanted = np.flatnonzero(inner & (matters | np.roll(matters, 1)))
        worst = np.argsort(-doubt[parent[wanted]], kind="stable")
        if most < _PLENTY:  # few panels must go where they count most, so the worst are split first
            worst = worst[doubt[parent[wanted[worst]]] > _SLIGHT * doubt.max()]
        panels = panels.cut(finer.lows[wanted[worst[: most - len(panels.lows)]]])[0]
    return panels


def _drop_far_ends(panels: Panels, parts: Array, broken: Array) -> Panels:
    """Drop outer panels where a formula overflows (x^30 exp(-x) at 1e12), if it had died away before them."""
    sound = np.flatnonzero(~broken)
    if not sound.size or broken[sound[0] : sound[-1]].any():
        return panels
    sizes = abs(parts[:, sound])
    faded = (sizes <= _FADED * sizes.sum(axis=1, keepdims=True)).all(axis=0)
    if (broken[0] and not faded[0]) or (broken[-1] and not faded[-1]):
        return panels
    return Panels(panels.lows[sound], panels.highs[sound])


def straight_parts(roots: Sequence[Node], x: Node) -> tuple[list[Node], list[tuple[Node, Sequence[float]]]]:
    """What is linear in x and enters something that is not, such as (x - mu)/sigma; and the same with a table's edges.

    A formula's peaks, kinks and edges lie where these pass through 0.
    """
    moving, affine = {x}, {x}
    found: dict[Node, None] = {}
    # What is linear in the absolute value or the square of something linear, and that fold.
    folded: dict[Node, Node] = {}
    steps: list[tuple[Node, Sequence[float]]] = []
    for node in walk(roots):
        flags = [arg in moving for arg in node.args]
        if not any(flags):
            continue
        moving.add(node)
        linear = all(arg in affine for arg in node.args if arg in moving) and not node.axes
        folds = {folded.get(arg) for arg in node.args if arg in moving}
        if linear and node.op in (Op.ABS, Op.SQUARE):
            folded[node] = node
        elif len(folds) == 1 and (fold := folds.pop()) is not None:
            if node.op is not Op.WHERE and keeps_affine(node, flags):
                folded[node] = fold
            elif node.op in (Op.LT, Op.LE, Op.SQRT):
                found |= dict.fromkeys(_unfold(node, fold))
        if linear and node.op is not Op.WHERE and (node.op in (Op.FROZEN, Op.HELD) or keeps_affine(node, flags)):
            affine.add(node)
        elif linear and node.op in (Op.LT, Op.LE):
            found[node.args[0] - node.args[1]] = None
        elif linear and node.op is Op.LOOKUP:
            steps.append((node.args[0], node.payload.edges))
        else:
            found |= dict.fromkeys(arg for arg in node.args if arg in affine)
    return list(found), steps


def _unfold(edge: Node, fold: Node) -> list[Node]:
    """The two lines that pass through 0 at the edges of abs(u) < c, or of sqrt(c - u²)."""
    margin = edge.args[0] if edge.op is Op.SQRT else edge.args[0] - edge.args[1]
    at_zero, at_one = (substitute(margin, {fold: level}) for level in (ZERO, ONE))
    level = abs(at_zero / (at_zero - at_one))
    reach = level if fold.op is Op.ABS else sqrt(level)
    return [fold.args[0] - reach, fold.args[0] + reach]


def landmarks(
    roots: Sequence[Node], x: Node, around: tuple[float, float], theta: Array, inputs: Mapping[str, Any]
) -> Array:
    """Points that close in on each place where something linear in x passes through 0."""
    found, steps = straight_parts(roots, x)
    lines = [*found, *(line for line, _ in steps)]
    lines = [line if all(part.op is not Op.OPAQUE for part in walk([line])) else x for line in lines]
    points = [np.empty(0)]
    ladder = (around[1] - around[0]) * np.outer([-1, 1], 3.0 ** -np.arange(1, 26)).ravel()
    values = twin.evaluate(lines, theta, inputs, known={x: np.array(around)})
    with np.errstate(all="ignore"):
        for k, value in enumerate(values):
            at_low, at_high = np.broadcast_to(value, 2)
            levels = np.array(steps[k - len(found)][1] if k >= len(found) else [0.0])
            crossings = around[0] + (levels - at_low) / (at_high - at_low) * (around[1] - around[0])
            points += [crossings, crossings[0] + ladder] if k < len(found) else [crossings]
    merged = np.concatenate(points)
    return np.unique(merged[np.isfinite(merged)])
