"""This module finds the gradient and the curvature of a user's cost function by finite differences."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from keenfit.engine.derivatives.steps import parabola, stencil
from keenfit.engine.ir.graph import Array
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.objective import DIFFERENCED_COST, Objective
from keenfit.solve.space import ParameterSpace


class Differences(Objective):
    """Each step is tuned to raise the function by a set small amount, so it is a set small part of the error."""

    precision = DIFFERENCED_COST

    def __init__(self, function: Callable[[Array], float], space: ParameterSpace) -> None:
        self._function, self._space = function, space
        self._steps: dict[int, float] = {}

    def values(self, theta: Array, rows: Array) -> Array:
        return np.array([self._function(point) for point in theta])

    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        with np.errstate(all="ignore"):
            return Quadratics(np.array([self._at(point) for point in theta]), theta.shape[1])

    def _at(self, point: Array) -> Array:
        count, centre = len(point), self._function(point)
        gradient, hessian, probes = np.zeros(count), np.zeros((count, count)), {}

        def rise(shifts: dict[int, float]) -> float:
            moved = point.copy()
            moved[list(shifts)] += list(shifts.values())
            return self._function(moved) - centre

        for i in np.flatnonzero(self._space.free).tolist() if math.isfinite(centre) else ():
            probes[i], (gradient[i], hessian[i, i]) = self._along(i, point[i], max(1e-5, 1e-8 * abs(centre)), rise)
            for j in (j for j in probes if j != i):
                corners = 2 if probes[i][0][0] * probes[i][1][0] < 0 and probes[j][0][0] * probes[j][1][0] < 0 else 1
                pairs = zip(probes[i][:corners], probes[j], strict=False)
                hessian[i, j] = hessian[j, i] = sum(
                    (rise({i: a, j: b}) - ra - rb) / (corners * a * b) for (a, ra), (b, rb) in pairs
                )
        return np.concatenate([[centre], gradient, hessian.ravel()])

    def _along(
        self, i: int, value: float, wanted: float, rise: Callable[[dict[int, float]], float]
    ) -> tuple[list[tuple[float, float]], tuple[float, float]]:
        step, ceiling = self._steps.get(i, 1e-4 * (abs(value) or 1.0)), math.inf
        for attempt in range(24):
            a, b = stencil(value, step, self._space.lower[i], self._space.upper[i])
            probes = [(a, rise({i: a})), (b, rise({i: b}))]
            first, second = parabola(*probes[0], *probes[1])
            step, bend, slope = abs(a), abs(second) * a * a / 2, abs(first * a)
            if not math.isfinite(bend + slope):
                better = ceiling = step / 100
            elif not bend + slope:
                better = step * 1e4 if attempt < (3 if value else 10) else step
            else:
                # Where the function is straight, its slope limits the step instead.
                better = step * min(
                    math.sqrt(wanted / bend) if bend else 100, 1e4 * wanted / slope if slope else 100, 100
                )
                ceiling = step if better < step / 3 else ceiling
            if 1 / 3 < min(better, ceiling) / step < 3:
                break
            step = min(better, ceiling / 2)
        if bend + slope:
            self._steps[i] = abs(a)
        return probes, (first, second)
