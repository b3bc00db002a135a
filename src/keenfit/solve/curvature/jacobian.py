"""This is the curvature of a sum of squares, held as the triangle of a QR decomposition.

Normal equations square the condition number of the Jacobian, and so lose half the digits that the triangle keeps.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy


def triangle_of(matrices: Array) -> Array:
    """Return R of each matrix's QR decomposition, as a square. It is NaN where the matrix is not finite."""
    size = matrices.shape[-1]
    triangles = np.zeros((len(matrices), size, size))
    is_finite = np.isfinite(matrices).all(axis=(1, 2))
    triangles[is_finite, : min(size, matrices.shape[1])] = np.linalg.qr(matrices[is_finite], mode="r")
    triangles[~is_finite] = np.nan
    return triangles


class SingularFactors(NamedTuple):
    """The Hessian's inverse is ``directions @ directions.T / curvatures``, over the directions that are resolved."""

    directions: Array
    curvatures: Array
    moving: Array

    def solve(self, right: Array) -> Array:
        return np.asarray(self.directions @ (right @ self.directions / self.curvatures))

    def root(self) -> Array | None:
        if len(self.curvatures) < self.moving.sum():
            return None
        root = np.zeros((len(self.moving),) * 2)
        root[:, self.moving] = self.directions / np.sqrt(self.curvatures)
        return root


class Jacobian:
    """``triangle`` is R of the Jacobian with the residuals as a last column.

    Directions whose singular value is below ``resolution``, with the columns scaled to 1, are left alone.
    """

    def __init__(self, triangle: Array, resolution: float) -> None:
        self._factor = triangle[:-1, :-1]
        self._resolution = resolution
        self._last: tuple[bytes, SingularFactors] | None = None
        self.gradient: Array = 2 * triangle[:-1, -1] @ self._factor

    @lazy
    def diagonal(self) -> Array:
        return np.asarray(2 * (self._factor**2).sum(axis=0))

    def times(self, vector: Array) -> Array:
        return np.asarray(2 * (self._factor @ vector) @ self._factor)

    def dense(self) -> Array:
        return np.asarray(2 * self._factor.T @ self._factor)

    def factors(self, scales: Array, damping: float) -> SingularFactors:
        """Return the damped factors. One decomposition serves every damping."""
        if self._last is None or self._last[0] != scales.tobytes():
            self._last = scales.tobytes(), self._decomposed(scales)
        undamped = self._last[1]
        return undamped._replace(curvatures=undamped.curvatures + damping)

    def _decomposed(self, scales: Array) -> SingularFactors:
        moving = scales > 0
        scaled = np.sqrt(2) * self._factor[:, moving] / scales[moving]
        _, singular, vectors = np.linalg.svd(scaled, full_matrices=False)
        is_resolved = singular > self._resolution
        directions = np.zeros((len(scales), np.count_nonzero(is_resolved)))
        directions[moving] = vectors[is_resolved].T / scales[moving, None]
        return SingularFactors(directions, singular[is_resolved] ** 2, moving)
