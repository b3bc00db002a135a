"""The Hessian of one large problem, in the shape of an arrow, and its Cholesky factors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy


@dataclass(frozen=True, eq=False)
class BlockArrow:
    """Some ``shared`` parameters, and many blocks that are tied to those but not to each other.

    ``own`` (blocks, m) has each block's parameters, padded with the place one beyond the last. ``diagonal`` (blocks, m,
    m), ``border`` (blocks, m, shared) and ``corner`` are the parts of the Hessian. The cost has a pole where one of the
    ``positive`` parameters is 0.
    """

    gradient: Array
    own: Array
    shared: Array
    diagonal: Array
    border: Array
    corner: Array
    positive: Array | None = None

    @classmethod
    def without_blocks(cls, gradient: Array, hessian: Array) -> BlockArrow:
        size = len(gradient)
        return cls(
            gradient, np.zeros((0, 0), np.int64), np.arange(size), np.zeros((0, 0, 0)), np.zeros((0, 0, size)), hessian
        )

    @lazy
    def curvatures(self) -> Array:
        sizes = np.zeros(len(self.gradient) + 1)
        sizes[self.own], sizes[self.shared] = np.diagonal(self.diagonal, axis1=1, axis2=2), self.corner.diagonal()
        return sizes[:-1]

    def times(self, vector: Array) -> Array:
        padded = np.append(vector, 0)
        own, shared, product = padded[self.own], padded[self.shared], np.zeros(len(padded))
        product[self.shared] = self.corner @ shared
        if own.size:
            product[self.shared] += own.ravel() @ self.border.reshape(own.size, -1)
            product[self.own] = (self.diagonal @ own[..., None])[..., 0] + self.border @ shared
        return product[:-1]

    def dense(self) -> Array:
        if not self.own.size and len(self.shared) == len(self.gradient):
            return self.corner
        own, shared, matrix = self.own, self.shared, np.zeros((len(self.gradient) + 1,) * 2)
        matrix[own[..., None], own[:, None]], matrix[np.ix_(shared, shared)] = self.diagonal, self.corner
        matrix[own[..., None], shared] = matrix[shared, own[..., None]] = self.border
        return matrix[:-1, :-1]

    def factors(self, movable: Array, added: Array) -> Factors | None:
        """Of the part that is ``movable``, with this ``added`` to its diagonal. None unless it is positive definite."""
        from scipy.linalg import lapack

        used, added = np.append(movable, False), np.append(np.where(movable, added, 1), 1)
        own, shared = used[self.own], used[self.shared]
        corner, still = self.corner.copy(), np.flatnonzero(~shared)
        corner[still] = corner[:, still] = 0
        corner.flat[:: len(corner) + 1] += added[self.shared]
        inverses, ties = self.diagonal, self.border.reshape(own.size, len(shared))
        if own.size:
            blocks = np.where(own[..., None] & own[:, None], self.diagonal, 0)
            np.einsum("bii->bi", blocks)[...] += added[self.own]
            try:
                inverses = np.linalg.inv(np.linalg.cholesky(blocks)) * own[:, None]
            except np.linalg.LinAlgError:
                return None
            ties = (inverses @ self.border).reshape(own.size, -1)
            ties[:, still] = 0
            corner -= ties.T @ ties
        triangle, failure = lapack.dpotrf(corner.T, lower=False, overwrite_a=True) if len(corner) else (corner, 0)
        return None if failure or not np.isfinite(triangle.trace()) else Factors(self, used, inverses, ties, triangle)


class Factors(NamedTuple):
    """The ``inverses`` of the blocks' lower factors, those times the border, and the upper factor of what is left of
    the corner (Schur's complement)."""

    arrow: BlockArrow
    used: Array
    inverses: Array
    ties: Array
    triangle: Array

    def solve(self, right: Array) -> Array:
        from scipy.linalg import lapack

        own, shared = self.arrow.own, self.arrow.shared
        right, answer = np.where(self.used, np.append(right, 0), 0), np.zeros(len(self.used))
        rest, inner = right[shared], right[own][..., None]
        if own.size:
            inner = self.inverses @ inner
            rest = rest - inner.ravel() @ self.ties
        answer[shared] = rest = lapack.dpotrs(self.triangle, rest)[0] if len(rest) else rest
        if own.size:
            answer[own] = (self.inverses.swapaxes(1, 2) @ (inner - (self.ties @ rest).reshape(inner.shape)))[..., 0]
        return answer[:-1]

    def root(self) -> Array:
        """Of the inverse: that is ``root @ root.T``."""
        from scipy.linalg import lapack

        own, shared, root = self.arrow.own, self.arrow.shared, np.zeros((len(self.used),) * 2)
        upper = lapack.dtrtri(self.triangle)[0] * self.used[shared] if len(shared) else self.triangle
        if not own.size and len(shared) == len(root) - 1:
            return np.asarray(upper)
        root[np.ix_(shared, shared)], transposed = upper, self.inverses.swapaxes(1, 2)
        root[own[..., None], shared] = -transposed @ (self.ties @ upper).reshape(self.arrow.border.shape)
        root[own[..., None], own[:, None]] = transposed
        return root[:-1, :-1]
