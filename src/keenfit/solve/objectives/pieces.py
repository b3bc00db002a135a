"""This is the objective of data that stays in pieces, of which only sums come back."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.solve.curvature.jacobian import triangle_of
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.objective import Objective

Ask = Callable[[Callable[[Objective], Any]], list[Any]]


def _answer(method: str, theta: Array, rows: Array, softness: float, objective: Objective) -> Any:
    """Return the answer of one piece. This is a plain function, so that it can be sent to where the piece lies."""
    return getattr(objective.softened(softness) if softness else objective, method)(theta, rows)


class InPieces(Objective):
    """``ask`` puts a question to the objective of each piece. ``example`` is the objective of a sample."""

    def __init__(self, ask: Ask, example: Objective, softness: float = 0.0) -> None:
        self._ask = ask
        self._example = example
        self._softness = softness
        self.newton = example.newton
        self.precision = example.precision
        self.has_walls = example.has_walls and not softness
        self.has_false_edges = example.has_false_edges

    def softened(self, softness: float) -> Objective:
        return InPieces(self._ask, self._example, softness)

    def _answers(self, method: str, theta: Array, rows: Array) -> list[Any]:
        return self._ask(partial(_answer, method, np.array(theta), np.array(rows), self._softness))

    @np.errstate(all="ignore")
    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        packed = [piece.packed for piece in self._answers("quadratics", theta, rows)]
        return Quadratics(np.sum(packed, axis=0), theta.shape[1])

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
