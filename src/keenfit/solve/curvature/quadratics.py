"""What an objective knows about the cost around a point: its value, its gradient, and its curvature.

A dense Hessian is solved by the native Newton step. A Jacobian keeps a precision that it would lose, and solves itself;
so does a block arrow (``arrow.py``).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array


class Gradients(NamedTuple):
    value: Array
    gradient: Array


class Quadratics(NamedTuple):
    """For each problem the value, the gradient and the dense Hessian, side by side as kernels write them."""

    packed: Array
    size: int

    @classmethod
    def of(cls, value: Array, gradient: Array, hessian: Array) -> Quadratics:
        return cls(
            np.concatenate([value[:, None], gradient, hessian.reshape(len(value), -1)], axis=1), gradient.shape[1]
        )

    @classmethod
    def zeros(cls, problems: int, size: int) -> Quadratics:
        return cls(np.zeros((problems, 1 + size + size * size)), size)

    @property
    def value(self) -> Array:
        return self.packed[:, 0]

    @property
    def gradient(self) -> Array:
        return self.packed[:, 1 : 1 + self.size]

    @property
    def hessian(self) -> Array:
        return self.packed[:, 1 + self.size :].reshape(len(self.packed), self.size, self.size)


class Steps(NamedTuple):
    """``at(damping)`` is the step to the minimum. Damping is in units of each parameter's own curvature.

    ``gain`` is what the undamped step is expected to gain, and ``damping`` the least that would shorten it.
    """

    at: Callable[[float], Array]
    gain: float
    damping: float


def triangle_of(matrices: Array) -> Array:
    """R of each (rows, columns) matrix, as a square; NaN where the matrix is not finite."""
    size = matrices.shape[-1]
    triangles = np.zeros((len(matrices), size, size))
    sound = np.isfinite(matrices).all(axis=(1, 2))
    triangles[sound, : min(size, matrices.shape[1])] = np.linalg.qr(matrices[sound], mode="r")
    triangles[~sound] = np.nan
    return triangles


class Jacobian:
    """A sum of squares, by R of the QR decomposition of [Jacobian, residuals]: normal equations would square the
    condition number. Directions that are weaker than the derivatives' ``precision`` are left alone."""

    def __init__(self, triangle: Array, precision: float) -> None:
        self.factor, self.residuals, self._precision = triangle[:-1, :-1], triangle[:-1, -1], precision
        self.gradient = 2 * self.residuals @ self.factor

    def solve(self, movable: Array) -> Steps:
        norms = np.linalg.norm(self.factor, axis=0)
        movable = movable & (norms > 0) & np.isfinite(norms)
        left, singular, right = np.linalg.svd(self.factor[:, movable] / norms[movable], full_matrices=False)
        along = np.where(singular > 100 * self._precision, self.residuals @ left, 0)

        def at(damping: float) -> Array:
            step = np.zeros(len(movable))
            step[movable] = -(along * singular / (singular**2 + damping + 1e-300)) @ right / norms[movable]
            return step

        return Steps(at, float(along @ along), float(singular[along != 0].min(initial=1.0)) ** 2)

    def dense(self) -> Array:
        return np.asarray(2 * self.factor.T @ self.factor)
