"""A structured curvature is a Hessian in a form that keeps what a dense matrix would lose: precision, or sparsity."""

from __future__ import annotations

from typing import Protocol

from keenfit.engine.ir.graph import Array


class Factors(Protocol):
    """These are the factors of a positive definite part of a curvature. Other parameters have zeros in the answers."""

    def solve(self, right: Array) -> Array:
        """Return the vector divided by the curvature."""

    def root(self) -> Array | None:
        """Return a square root of the inverse, which is ``root @ root.T``; or None if rounding hides a part of it."""


class Curvature(Protocol):
    """This is the gradient and the Hessian of one run at one point."""

    @property
    def gradient(self) -> Array: ...

    @property
    def diagonal(self) -> Array: ...

    def times(self, vector: Array) -> Array:
        """Return the Hessian times the vector."""

    def dense(self) -> Array:
        """Return the Hessian as a plain matrix."""

    def factors(self, scales: Array, damping: float) -> Factors | None:
        """Return the factors of the Hessian plus ``damping * scales**2`` on its diagonal, or None if it has none.

        Only the parameters whose scale is above 0 take part.
        """
