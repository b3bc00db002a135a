"""This module tells whether a model's branches join smoothly, as a Crystal Ball's do.

If they do, the Hessian has no hidden part that lies between the points.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from keenfit.engine.ir.graph import Array, Node
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import depending_on
from keenfit.engine.math.functions import STEPS
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.models.model import variable
from keenfit.models.normalisation.pieces import at_columns
from keenfit.models.normalisation.quadrature import Panels
from keenfit.models.prediction import Prediction

_KINKS = (STEPS - {Op.EQ}) | {Op.ABS}
_POINTS = 1024  # across the range and as far again on each side, between which seams are looked for
_CUTS = 256  # of the interval around a seam, in each round
_ROUNDS = 3  # they place a seam to 2e-10 of the range
_MOST_SEAMS = 32  # more are a staircase or a wave, and are not looked into
_POINTS_FOR_SCALE = 64  # across the range, which show how large each derivative gets
_LEAST_JUMP = 1e-4  # of the largest derivative by that parameter


@cached(MODELS)
def kinks_of(root: Node, variables: int) -> tuple[Node, ...]:
    """Return what changes where a parameter may move a kink or a step across the data.

    Shapes are not looked into, since they see to their own smoothness.
    """
    along_x = depending_on(root, map(variable, range(variables)))
    kinks = [node for node in along_x if node.op in _KINKS and node.varies]
    return tuple(at_columns(node.args[0] < 0 if node.op is Op.ABS else node, variables) for node in kinks)


@np.errstate(all="ignore")
def joins_smoothly(prediction: Prediction, theta: Array) -> bool:
    """Return whether the derivatives by the parameters agree on both sides of each seam, also beyond the range."""
    if len(prediction.intervals) > 1 or prediction.lowering.convolutions or prediction.model.functions:
        return False
    ends = np.array(prediction.ends(0))
    low, high = np.where(np.isfinite(ends), ends, prediction.anchors[0][[0, -1]])
    kinks = kinks_of(prediction.model.root, 1)

    def changes(points: Array) -> Array:
        sides = prediction.as_they_are(kinks, theta, {"x0": points.ravel()}).reshape(-1, *points.shape)
        return np.asarray((np.diff(np.nan_to_num(sides)) != 0).any(axis=0))

    seams = _seams(changes, np.linspace(2 * low - high, 2 * high - low, _POINTS))
    if seams is None:
        return False
    if prediction.kind == "density":
        graph = prediction.graph()
    else:
        graph = at_columns(prediction.lowering.plain(prediction.model.root), 1)
    points = np.concatenate([seams.lows, seams.highs, np.linspace(low, high, _POINTS_FOR_SCALE)])
    jets = prediction.with_gradient(graph, theta, {"x0": points})
    before, after, _ = np.split(jets, [len(seams.lows), 2 * len(seams.lows)], axis=1)
    sizes = np.nan_to_num(abs(jets), posinf=0).max(axis=1, keepdims=True)
    return bool((abs(after - before) <= _LEAST_JUMP * sizes).all())


def _seams(changes: Callable[[Array], Array], grid: Array) -> Panels | None:
    """Return a tiny interval around each seam, or None if the grid shows none or too many.

    ``changes`` says whether a branch changes from each point to the next.
    """
    found = np.flatnonzero(changes(grid))
    if not 0 < len(found) <= _MOST_SEAMS:
        return None
    seams = Panels(grid[found], grid[found + 1])
    each = np.arange(len(found))
    for _ in range(_ROUNDS):
        cuts = np.linspace(seams.lows, seams.highs, _CUTS, axis=1)
        first = changes(cuts).argmax(axis=1)
        seams = Panels(cuts[each, first], cuts[each, first + 1])
    return seams
