"""These records hold what an objective knows around a batch of points, with the Hessians as dense matrices."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array


class Gradients(NamedTuple):
    value: Array
    gradient: Array


class Quadratics(NamedTuple):
    """Each row of ``packed`` has a value, a gradient and a Hessian side by side, as kernels write them."""

    packed: Array
    size: int

    @classmethod
    def of(cls, value: Array, gradient: Array, hessian: Array) -> Quadratics:
        packed = np.concatenate([value[:, None], gradient, hessian.reshape(len(value), -1)], axis=1)
        return cls(packed, gradient.shape[1])

    @classmethod
    def zeros(cls, count: int, size: int) -> Quadratics:
        return cls(np.zeros((count, 1 + size + size * size)), size)

    @property
    def value(self) -> Array:
        return self.packed[:, 0]

    @property
    def gradient(self) -> Array:
        return self.packed[:, 1 : 1 + self.size]

    @property
    def hessian(self) -> Array:
        return self.packed[:, 1 + self.size :].reshape(len(self.packed), self.size, self.size)
