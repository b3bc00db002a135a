"""What an objective knows about the cost around a point: its value, its gradient, and a curvature of one of three
kinds.

A dense Hessian is solved by the native Newton step. The other two keep a structure that it would lose, and solve
themselves.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array

_LEAST_DAMPING = 1e-6  # of a scaled Hessian whose diagonal is 1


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
    """``at(damping)`` is the step to the minimum, or None if that much damping does not give one.

    ``gain`` is what the undamped step is expected to gain, and ``damping`` the least that would shorten it.
    """

    at: Callable[[float], Array | None]
    gain: float
    damping: float


class Curvature(ABC):
    """Of one problem. Damping is in units of each parameter's own curvature."""

    gradient: Array

    @abstractmethod
    def solve(self, movable: Array) -> Steps: ...

    @abstractmethod
    def dense(self) -> Array: ...

    def covariance(self, free: Array) -> Array | None:
        """Twice the inverse, if this structure is a safe way to it."""
        return None


def triangle_of(matrices: Array) -> Array:
    """R of each (rows, columns) matrix, as a square; NaN where the matrix is not finite."""
    size = matrices.shape[-1]
    triangles = np.zeros((len(matrices), size, size))
    sound = np.isfinite(matrices).all(axis=(1, 2))
    triangles[sound, : min(size, matrices.shape[1])] = np.linalg.qr(matrices[sound], mode="r")
    triangles[~sound] = np.nan
    return triangles


class Jacobian(Curvature):
    """A sum of squares, by R of the QR decomposition of [Jacobian, residuals]: normal equations would square the
    condition number. Directions that are weaker than the derivatives' ``precision`` are left alone."""

    def __init__(self, triangle: Array, precision: float) -> None:
        self.factor, self._residuals, self._precision = triangle[:-1, :-1], triangle[:-1, -1], precision
        self.gradient = 2 * self._residuals @ self.factor

    def solve(self, movable: Array) -> Steps:
        norms = np.linalg.norm(self.factor, axis=0)
        movable = movable & (norms > 0) & np.isfinite(norms)
        left, singular, right = np.linalg.svd(self.factor[:, movable] / norms[movable], full_matrices=False)
        along = np.where(singular > 100 * self._precision, self._residuals @ left, 0)

        def at(damping: float) -> Array:
            step = np.zeros(len(movable))
            step[movable] = -(along * singular / (singular**2 + damping + 1e-300)) @ right / norms[movable]
            return step

        return Steps(at, float(along @ along), float(singular[along != 0].min(initial=1.0)) ** 2)

    def dense(self) -> Array:
        return np.asarray(2 * self.factor.T @ self.factor)


class BlockArrow(Curvature):
    """A few ``shared`` parameters, and many blocks that are tied to those but not to each other.

    ``own`` (blocks, m) has each block's parameters, padded with the place one beyond the last. ``diagonal`` (blocks, m,
    m), ``border`` (blocks, m, shared) and ``corner`` are the parts of the Hessian.
    """

    def __init__(
        self, gradient: Array, own: Array, shared: Array, diagonal: Array, border: Array, corner: Array
    ) -> None:
        self.gradient, self._own, self._shared = gradient, own, shared
        self._diagonal, self._border, self._corner = diagonal, border, corner

    def _eliminate(self, movable: Array, damping: float) -> tuple[Array, Array, Array, Array] | None:
        """Each parameter's scale, the blocks' inverses, how they follow the shared parameters, and the inverse of
        Schur's complement. None unless the whole is positive definite."""
        sizes = np.zeros(len(movable) + 1)
        sizes[self._own], sizes[self._shared] = np.diagonal(self._diagonal, axis1=1, axis2=2), self._corner.diagonal()
        used = np.append(movable, False) & (sizes != 0)
        scale = used / np.sqrt(np.where(used, abs(sizes), 1))
        own, shared = scale[self._own], scale[self._shared]
        blocks = np.nan_to_num(self._diagonal) * own[..., None] * own[:, None]
        blocks += np.where(own > 0, damping, 1)[..., None] * np.eye(own.shape[1])
        border = np.nan_to_num(self._border) * own[..., None] * shared
        corner = np.nan_to_num(self._corner) * shared[:, None] * shared + np.diag(np.where(shared > 0, damping, 1))
        try:
            inverses = _inverse(blocks)
            response = inverses @ border
            return scale, inverses, response, _inverse(corner - np.tensordot(border, response, ((0, 1), (0, 1))))
        except np.linalg.LinAlgError:
            return None

    def solve(self, movable: Array) -> Steps:
        def at(damping: float) -> Array | None:
            if (parts := self._eliminate(movable, damping)) is None:
                return None
            scale, inverses, response, complement = parts
            right, step = -np.nan_to_num(np.append(self.gradient, 0)) * scale, np.zeros(len(scale))
            step[self._shared] = complement @ (right[self._shared] - np.tensordot(right[self._own], response, 2))
            step[self._own] = (inverses @ right[self._own][..., None])[..., 0] - response @ step[self._shared]
            return np.asarray(step * scale)[:-1]

        whole = at(0.0)
        return Steps(at, np.inf if whole is None else float(-np.nan_to_num(self.gradient) @ whole / 2), _LEAST_DAMPING)

    def dense(self) -> Array:
        own, shared, matrix = self._own, self._shared, np.zeros((len(self.gradient) + 1,) * 2)
        matrix[own[..., None], own[:, None]], matrix[np.ix_(shared, shared)] = self._diagonal, self._corner
        matrix[own[..., None], shared] = matrix[shared, own[..., None]] = self._border
        return matrix[:-1, :-1]

    def covariance(self, free: Array) -> Array | None:
        if (parts := self._eliminate(free, 0.0)) is None or not parts[0][:-1][free].all():
            return None
        scale, inverses, response, complement = parts
        following = np.zeros((len(scale), len(self._shared)))
        following[self._own], following[self._shared] = -response, np.eye(len(self._shared))
        matrix = following @ complement @ following.T
        matrix[self._own[..., None], self._own[:, None]] += inverses
        return np.asarray(2 * matrix * scale * scale[:, None])[:-1, :-1]


def _inverse(matrices: Array) -> Array:
    inverse_root = np.linalg.inv(np.linalg.cholesky(matrices))
    return np.asarray(inverse_root.swapaxes(-1, -2) @ inverse_root)
