"""Curvature learnt from the steps, for one problem whose true Hessian is dear."""

from __future__ import annotations

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.objective import Objective

_NEAR = 6.0  # in χ²; over a longer step the curvature changes too much to be learnt


class Secant(Objective):
    """Products of first derivatives lead close to the minimum, and then only creep. There BFGS updates take over."""

    newton = False

    def __init__(self, inner: Objective) -> None:
        self._inner, self.precision = inner, inner.precision
        self._last: tuple[Array, Array, Array] | None = None

    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        answers = self._inner.quadratics(theta, rows)
        [gradient], [hessian] = answers.gradient, answers.hessian
        if not np.isfinite(answers.packed).all():
            return answers
        if self._last is not None:
            step, change, learnt = theta[0] - self._last[0], gradient - self._last[1], self._last[2]
            expected = learnt @ step
            if 0 < step @ expected < _NEAR and 0.1 < (step @ change) / (step @ expected) < 10:
                hessian[:] = learnt + np.outer(change, change) / (step @ change)
                hessian -= np.outer(expected, expected) / (step @ expected)
        self._last = theta[0].copy(), gradient.copy(), hessian.copy()
        return answers
