"""This is the curvature of one large problem, whose Hessian has the shape of an arrow.

Many small blocks lie along the diagonal, tied to a few shared parameters but not to each other. Each block is
eliminated by itself, which leaves Schur's complement in the corner. A dense Hessian is an arrow with no blocks.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy


@dataclass(frozen=True, eq=False)
class BlockArrow:
    """``own`` has a row with the places of each block's parameters, and ``shared`` has the places of the others.

    A short block is padded with the place one beyond the last. The parts of the Hessian are ``blocks``, of shape
    (blocks, own, own); ``border``, of shape (blocks, own, shared); and ``corner``.
    """

    gradient: Array
    own: Array
    shared: Array
    blocks: Array
    border: Array
    corner: Array

    @classmethod
    def without_blocks(cls, gradient: Array, hessian: Array) -> BlockArrow:
        size = len(gradient)
        own = np.zeros((0, 0), np.int64)
        return cls(gradient, own, np.arange(size), np.zeros((0, 0, 0)), np.zeros((0, 0, size)), hessian)

    @property
    def is_dense(self) -> bool:
        return not self.own.size and len(self.shared) == len(self.gradient)

    @lazy
    def diagonal(self) -> Array:
        padded = np.zeros(len(self.gradient) + 1)
        padded[self.own] = np.diagonal(self.blocks, axis1=1, axis2=2)
        padded[self.shared] = self.corner.diagonal()
        return padded[:-1]

    def times(self, vector: Array) -> Array:
        padded = np.append(vector, 0)
        own = padded[self.own]
        shared = padded[self.shared]
        product = np.zeros(len(padded))
        product[self.shared] = self.corner @ shared
        if own.size:
            product[self.shared] += own.ravel() @ self.border.reshape(own.size, -1)
            product[self.own] = (self.blocks @ own[..., None])[..., 0] + self.border @ shared
        return product[:-1]

    def dense(self) -> Array:
        if self.is_dense:
            return self.corner
        own = self.own
        shared = self.shared
        padded = np.zeros((len(self.gradient) + 1,) * 2)
        padded[own[..., None], own[:, None]] = self.blocks
        padded[own[..., None], shared] = self.border
        padded[shared, own[..., None]] = self.border
        padded[np.ix_(shared, shared)] = self.corner
        return padded[:-1, :-1]

    def factors(self, scales: Array, damping: float) -> ArrowFactors | None:
        """Return the damped factors. A parameter that takes no part gets a row of the identity."""
        from scipy.linalg import lapack

        moving = np.append(scales > 0, False)
        added = np.where(moving, damping * np.append(scales, 0) ** 2, 1)
        still = np.flatnonzero(~moving[self.shared])
        corner = self.corner.copy()
        corner[still] = 0
        corner[:, still] = 0
        corner.flat[:: len(corner) + 1] += added[self.shared]
        inverses = self.blocks
        ties = self.border.reshape(self.own.size, len(self.shared))
        if self.own.size:
            try:
                inverses = self._inverse_factors_of_blocks(moving, added)
            except np.linalg.LinAlgError:
                return None
            ties = (inverses @ self.border).reshape(ties.shape)
            ties[:, still] = 0
            corner -= ties.T @ ties
        if not len(corner):
            return ArrowFactors(self, moving, inverses, ties, corner)
        triangle, failure = lapack.dpotrf(corner.T, lower=False, overwrite_a=True)
        if failure or not np.isfinite(triangle.trace()):
            return None
        return ArrowFactors(self, moving, inverses, ties, triangle)

    def _inverse_factors_of_blocks(self, moving: Array, added: Array) -> Array:
        """Return the inverse of each block's lower Cholesky factor, with zeros for the parameters that do not move."""
        own = moving[self.own]
        blocks = np.where(own[..., None] & own[:, None], self.blocks, 0)
        np.einsum("bii->bi", blocks)[...] += added[self.own]
        return np.asarray(np.linalg.inv(np.linalg.cholesky(blocks)) * own[:, None])


class ArrowFactors(NamedTuple):
    """These are the Cholesky factors of an arrow.

    ``inverses`` are those of the blocks' lower factors, and ``ties`` are those times the border. ``triangle`` is the
    upper factor of Schur's complement. ``moving`` has one entry for the padding.
    """

    arrow: BlockArrow
    moving: Array
    inverses: Array
    ties: Array
    triangle: Array

    def solve(self, right: Array) -> Array:
        from scipy.linalg import lapack

        own = self.arrow.own
        shared = self.arrow.shared
        right = np.where(self.moving, np.append(right, 0), 0)
        in_corner = right[shared]
        in_blocks = right[own][..., None]
        if own.size:
            in_blocks = self.inverses @ in_blocks
            in_corner = in_corner - in_blocks.ravel() @ self.ties
        if len(shared):
            in_corner = lapack.dpotrs(self.triangle, in_corner)[0]
        answer = np.zeros(len(right))
        answer[shared] = in_corner
        if own.size:
            in_blocks -= (self.ties @ in_corner).reshape(in_blocks.shape)
            answer[own] = (self.inverses.swapaxes(1, 2) @ in_blocks)[..., 0]
        return answer[:-1]

    def root(self) -> Array:
        from scipy.linalg import lapack

        own = self.arrow.own
        shared = self.arrow.shared
        in_corner = lapack.dtrtri(self.triangle)[0] * self.moving[shared] if len(shared) else self.triangle
        if self.arrow.is_dense:
            return np.asarray(in_corner)
        in_blocks = self.inverses.swapaxes(1, 2)
        padded = np.zeros((len(self.moving),) * 2)
        padded[np.ix_(shared, shared)] = in_corner
        padded[own[..., None], shared] = -in_blocks @ (self.ties @ in_corner).reshape(self.arrow.border.shape)
        padded[own[..., None], own[:, None]] = in_blocks
        return padded[:-1, :-1]
