"""This objective learns its curvature from the steps, for one run whose true Hessian is dear."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.objective import Objective

_NEAR = 6.0  # in χ²; over a longer step the curvature changes too much to be learnt
_PLAUSIBLE = 10.0  # the curvature along a step must be within this factor of the expected one


class _Visit(NamedTuple):
    theta: Array
    gradient: Array
    hessian: Array


class Secant(Objective):
    """Products of first derivatives lead close to the minimum, and then only creep. There BFGS updates take over."""

    newton = False

    def __init__(self, inner: Objective) -> None:
        self._inner = inner
        self._last: _Visit | None = None
        self.precision = inner.precision

    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        answers = self._inner.quadratics(theta, rows)
        if not np.isfinite(answers.packed).all():
            return answers
        [gradient] = answers.gradient
        [hessian] = answers.hessian
        last = self._last
        if last is not None:
            step = theta[0] - last.theta
            change = gradient - last.gradient
            expected = last.hessian @ step
            if 0 < step @ expected < _NEAR and 1 / _PLAUSIBLE < (step @ change) / (step @ expected) < _PLAUSIBLE:
                hessian[:] = last.hessian + np.outer(change, change) / (step @ change)
                hessian -= np.outer(expected, expected) / (step @ expected)
        self._last = _Visit(theta[0].copy(), gradient.copy(), hessian.copy())
        return answers
