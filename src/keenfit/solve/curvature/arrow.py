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

# An eigenvalue of a block, in units of its diagonal, that is no more than the rounding of its entries.
_FLAT = 1e-13


class Elimination(NamedTuple):
    """This is what is kept of the blocks of an arrow once they are eliminated. It may have a leading axis of arrows.

    ``roots @ roots.T`` is the inverse of each block, with zeros for the parameters that do not move. ``ties`` are the
    transposed roots times the border.
    """

    roots: Array
    ties: Array

    @classmethod
    def of(cls, roots: Array, border: Array) -> Elimination:
        return cls(roots, roots.swapaxes(-1, -2) @ border)

    @property
    def stacked_ties(self) -> Array:
        """Return the ties of all the blocks as one matrix, with a column for each shared parameter."""
        *arrows, blocks, own, shared = self.ties.shape
        return self.ties.reshape(*arrows, blocks * own, shared)

    def complement(self, corner: Array) -> Array:
        """Return Schur's complement: the curvature in the shared parameters when those of the blocks follow them."""
        ties = self.stacked_ties
        return np.asarray(corner - ties.swapaxes(-1, -2) @ ties)

    def responses(self) -> Array:
        """Return the derivatives of the minimum of each block by the shared parameters."""
        return np.asarray(-(self.roots @ self.ties))


def roots_where_curved(blocks: Array, moving: Array) -> Array:
    """Return roots of the inverses of the blocks' moving parts, without the directions that do not curve upwards."""
    blocks = np.where(moving[:, None] & moving[..., None] & np.isfinite(blocks), blocks, 0)
    scales = np.sqrt(abs(np.einsum("bii->bi", blocks)))
    scales[scales == 0] = 1
    curvatures, directions = np.linalg.eigh(blocks / scales[:, None] / scales[..., None])
    lengths = (curvatures > _FLAT) / np.sqrt(np.maximum(curvatures, _FLAT))
    return np.asarray(directions * (moving / scales)[..., None] * lengths[:, None])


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
        """Return the Hessian times the vector."""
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
        """Return the Hessian as a plain matrix."""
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
        try:
            elimination = Elimination.of(self._roots_of_blocks(moving, added), self.border)
        except np.linalg.LinAlgError:
            return None
        elimination.ties[..., still] = 0
        if self.own.size:
            corner = elimination.complement(corner)
        if not len(corner):
            return ArrowFactors(self, moving, elimination, corner)
        triangle, failure = lapack.dpotrf(corner.T, lower=False, overwrite_a=True)
        if failure or not np.isfinite(triangle.trace()):
            return None
        return ArrowFactors(self, moving, elimination, triangle)

    def _roots_of_blocks(self, moving: Array, added: Array) -> Array:
        """Return a root of the inverse of each damped block, with zeros for the parameters that do not move."""
        if not self.own.size:
            return self.blocks
        own = moving[self.own]
        blocks = np.where(own[..., None] & own[:, None], self.blocks, 0)
        np.einsum("bii->bi", blocks)[...] += added[self.own]
        return np.asarray(np.linalg.inv(np.linalg.cholesky(blocks)).swapaxes(1, 2) * own[..., None])


class ArrowFactors(NamedTuple):
    """These are the Cholesky factors of an arrow.

    ``triangle`` is the upper factor of Schur's complement. ``moving`` has one more entry, for the padding.
    """

    arrow: BlockArrow
    moving: Array
    elimination: Elimination
    triangle: Array

    def solve(self, right: Array) -> Array:
        """Return the vector divided by the arrow."""
        from scipy.linalg import lapack

        own = self.arrow.own
        shared = self.arrow.shared
        roots = self.elimination.roots
        ties = self.elimination.stacked_ties
        right = np.where(self.moving, np.append(right, 0), 0)
        in_corner = right[shared]
        in_blocks = right[own][..., None]
        if own.size:
            in_blocks = roots.swapaxes(1, 2) @ in_blocks
            in_corner = in_corner - in_blocks.ravel() @ ties
        if len(shared):
            in_corner = lapack.dpotrs(self.triangle, in_corner)[0]
        answer = np.zeros(len(right))
        answer[shared] = in_corner
        if own.size:
            in_blocks -= (ties @ in_corner).reshape(in_blocks.shape)
            answer[own] = (roots @ in_blocks)[..., 0]
        return answer[:-1]

    def root(self) -> Array:
        """Return a root of the arrow's inverse, as a plain matrix."""
        from scipy.linalg import lapack

        own = self.arrow.own
        shared = self.arrow.shared
        in_corner = lapack.dtrtri(self.triangle)[0] * self.moving[shared] if len(shared) else self.triangle
        if self.arrow.is_dense:
            return np.asarray(in_corner)
        padded = np.zeros((len(self.moving),) * 2)
        padded[np.ix_(shared, shared)] = in_corner
        padded[own[..., None], shared] = np.tensordot(self.elimination.responses(), in_corner, 1)
        padded[own[..., None], own[:, None]] = self.elimination.roots
        return padded[:-1, :-1]
