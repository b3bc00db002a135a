"""An empty bin pulls its mean down, and the likelihood ends where that reaches 0. The solver calls this a wall."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.solve.objectives.barriers import barrier


def add_barriers(losses: Sequence[Array], counts: Array, means: Array, softness: float) -> None:
    """Add a barrier to the loss of each empty bin, and to its two derivatives by the mean.

    ``losses`` begins with those three. Behind its wall a bin has no loss, nor any derivative, but the barrier's.
    """
    is_empty = np.broadcast_to(counts == 0, means.shape)
    is_behind = is_empty & (means < 0)
    for array in losses:
        array[is_behind] = 0
    for array, addition in zip(losses, barrier(means[is_empty], softness, np.log, np.maximum), strict=False):
        array[is_empty] += addition
