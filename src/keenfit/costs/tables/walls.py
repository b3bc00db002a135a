"""An empty bin pulls its mean down, and the likelihood ends where that reaches 0. The solver calls this a wall."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.solve.objectives.barriers import barrier


def add_barriers(losses: Sequence[Array], counts: Array, means: Array, softness: float) -> None:
    """Add a barrier to the loss of each empty bin, and to its two derivatives by the mean. ``losses`` has all three."""
    is_empty = np.broadcast_to(counts == 0, means.shape)
    for array, addition in zip(losses, barrier(means[is_empty], softness, np.log), strict=True):
        array[is_empty] += addition
