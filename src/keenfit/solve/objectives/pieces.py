"""The objective of data that stays in pieces, of which only sums come back."""

from __future__ import annotations

from collections.abc import Callable
from operator import methodcaller
from typing import Any

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.solve.curvature.quadratics import Quadratics, triangle_of
from keenfit.solve.objective import Objective


class InPieces(Objective):
    """``ask`` puts a question to the objective of each piece. ``example`` is that of a sample."""

    def __init__(self, ask: Callable[[Callable[[Objective], Any]], list[Any]], example: Objective) -> None:
        self._ask, self._example, self.newton, self.precision = ask, example, example.newton, example.precision

    def _answers(self, method: str, theta: Array, rows: Array) -> list[Any]:
        return self._ask(methodcaller(method, np.array(theta), np.array(rows)))

    @np.errstate(all="ignore")
    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        return Quadratics(
            np.sum([one.packed for one in self._answers("quadratics", theta, rows)], axis=0), theta.shape[1]
        )

    @np.errstate(all="ignore")
    def values(self, theta: Array, rows: Array) -> Array:
        return np.asarray(np.sum(self._answers("values", theta, rows), axis=0))

    @np.errstate(all="ignore")
    def gradient_variance(self, theta: Array, rows: Array) -> Array:
        return np.asarray(np.sum(self._answers("gradient_variance", theta, rows), axis=0))

    def triangles(self, theta: Array, rows: Array) -> Array | None:
        if self._example.triangles(theta, rows) is None:
            return None
        return triangle_of(np.concatenate(self._answers("triangles", theta, rows), axis=1))
