"""Whether the branches of a model join smoothly, as those of a Crystal Ball do, so that its Hessian has no hidden
part."""

from __future__ import annotations

import numpy as np

from keenfit.engine.ir.graph import Array, Node
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import depending_on
from keenfit.engine.math.functions import STEPS
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.models.model import variable
from keenfit.models.normalisation.pieces import at_columns
from keenfit.models.prediction import Prediction

_KINKS = (STEPS - {"eq"}) | {"abs"}
_POINTS, _CUTS, _ROUNDS, _MOST_SEAMS = 1024, 256, 3, 32  # the rounds place a seam to 2e-10 of the range
_LEAST_JUMP = 1e-4  # of the largest derivative by that parameter


@cached(MODELS)
def kinks_of(root: Node, variables: int) -> tuple[Node, ...]:
    """What changes where a parameter may move a kink or a step across the data. Shapes see to their own smoothness."""
    moving = [node for node in depending_on(root, map(variable, range(variables))) if node.op in _KINKS and node.varies]
    return tuple(at_columns(node.args[0] < 0 if node.op is Op.ABS else node, variables) for node in moving)


@np.errstate(all="ignore")
def joins_smoothly(prediction: Prediction, theta: Array) -> bool:
    """Whether its derivatives by the parameters are the same on both sides of each seam, also of one beyond the
    range."""
    if len(prediction.intervals) > 1 or prediction.lowering.convolutions or prediction.model.functions:
        return False
    ends = np.array([prediction.intervals[0][0][0], prediction.intervals[0][-1][1]])
    low, high = np.where(np.isfinite(ends), ends, prediction.anchors[0][[0, -1]])
    kinks, x = kinks_of(prediction.model.root, 1), np.linspace(2 * low - high, 2 * high - low, _POINTS)

    def changes(points: Array) -> Array:
        sides = prediction.as_they_are(kinks, theta, {"x0": points.ravel()}).reshape(-1, *points.shape)
        return np.asarray((np.diff(np.nan_to_num(sides)) != 0).any(axis=0))

    if not 0 < len(found := np.flatnonzero(changes(x))) <= _MOST_SEAMS:
        return False
    left, right, seams = x[found], x[found + 1], np.arange(len(found))
    for _ in range(_ROUNDS):
        cuts = np.linspace(left, right, _CUTS, axis=1)
        first = changes(cuts).argmax(axis=1)
        left, right = cuts[seams, first], cuts[seams, first + 1]
    graph = (
        prediction.graph()
        if prediction.kind == "density"
        else at_columns(prediction.lowering.plain(prediction.model.root), 1)
    )
    jets = prediction.with_gradient(graph, theta, {"x0": np.concatenate([left, right, np.linspace(low, high, 64)])})
    before, after, _ = np.split(jets, [len(found), 2 * len(found)], axis=1)
    sizes = np.nan_to_num(abs(jets), posinf=0).max(axis=1, keepdims=True)
    return bool((abs(after - before) <= _LEAST_JUMP * sizes).all())
