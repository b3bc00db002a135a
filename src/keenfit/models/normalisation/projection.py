"""A density integrated over bins of one variable, to full precision however narrow its peaks."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from keenfit.engine.ir.graph import ONE, Array, Node
from keenfit.engine.runtime.caches import FrozenDict
from keenfit.models.normalisation.pieces import Slice
from keenfit.models.normalisation.quadrature import ORDER, Panels
from keenfit.models.prediction import Prediction


def project(
    prediction: Prediction,
    theta: Array,
    k: int,
    lows: Array,
    highs: Array,
    given: Mapping[str, Array] | None = None,
    slices: Mapping[int, Slice] = FrozenDict(),
) -> Array:
    """(terms, bins): each term's integral over bins that do not overlap, and over the range or slice of the others.

    It is averaged over the events in ``given``. The prediction must have been refined at ``theta``.
    """
    lowering, given = prediction.lowering, given or {}
    scale = ONE if prediction.extended else prediction.total()
    events = max(map(len, given.values()), default=1)

    def average(graph: Node, columns: dict[str, Array]) -> Array:
        length = len(next(iter(columns.values())))
        tiled = {name: np.tile(values, events) for name, values in columns.items()}
        tiled |= {name: np.repeat(values, length) for name, values in given.items()}
        return np.asarray(
            prediction.evaluate([graph], theta, tiled, often=not slices and bool(given or prediction.meshes))
            .reshape(events, length)
            .mean(axis=0)
        )

    rows = []
    for term in lowering.terms:
        closed = k in lowering.categories or not any(
            piece.form in prediction.integrands for piece in term.pieces if k in piece.variables
        )
        graph = lowering.term(term, lowering.along(k, "bin" if closed else "point", slices)) / scale
        if closed:
            rows.append(average(graph, {f"low{k}": lows, f"high{k}": highs}))
            continue
        # The bins may lie in a gap of the range, where there are no panels yet.
        (low, high), *others = prediction.intervals[k]
        is_covered = not others and low <= lows[0] and highs[-1] <= high
        cuts = np.concatenate([*prediction.panels[k], np.linspace(lows[0], highs[-1], 2 if is_covered else 65)])
        panels, owner = Panels(lows, highs).cut(cuts)
        nodes, weights = panels.rule()
        rows.append(np.bincount(np.repeat(owner, ORDER), average(graph, {f"x{k}": nodes}) * weights, len(lows)))
    return np.array(rows)
