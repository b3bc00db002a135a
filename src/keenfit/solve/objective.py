"""The seam between costs and the solver."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.kernel import NativeCall
from keenfit.solve.curvature.arrow import BlockArrow
from keenfit.solve.curvature.quadratics import Gradients, Jacobian, Quadratics

ONLY_ROW = np.zeros(1, dtype=np.int64)
# The relative precision of derivatives: exact ones, differences of a model, and differences of a whole cost.
EXACT, DIFFERENCED_MODEL, DIFFERENCED_COST = 1e-15, 1e-8, 1e-6


class Objective(ABC):
    """Maps a batch of parameter vectors, each with the row of the data that it belongs to, to the cost around it.

    ``theta`` is contiguous float64, (problems, p), and ``rows`` contiguous int64. The cost is on the scale of χ². Only
    ``quadratics`` is needed; the others are there to do less work for a lower order, or to keep a structure.
    """

    newton = True  # the Hessian is the exact one, so convergence is quadratic
    precision = EXACT
    has_blocks = False  # it is large, and best solved through ``block_arrow``

    @abstractmethod
    def quadratics(self, theta: Array, rows: Array) -> Quadratics: ...

    def values(self, theta: Array, rows: Array) -> Array:
        return self.quadratics(theta, rows).value

    def gradients(self, theta: Array, rows: Array) -> Gradients:
        whole = self.quadratics(theta, rows)
        return Gradients(whole.value, whole.gradient)

    def triangles(self, theta: Array, rows: Array) -> Array | None:
        """For a sum of squares, (problems, p + 1, p + 1): R of the QR decomposition of [Jacobian, residuals]."""
        return None

    def jacobian(self, theta: Array, row: Array) -> Jacobian | None:
        """Of one problem, if it is a sum of squares and has one there."""
        triangles = self.triangles(theta, row)
        return None if triangles is None or not np.isfinite(triangles).all() else Jacobian(triangles[0], self.precision)

    def block_arrow(self, theta: Array, row: Array, convex: bool = False) -> BlockArrow:
        """Of one problem. With ``convex``, a stand-in for the Hessian that has no negative curvature, if it knows
        one."""
        whole = self.quadratics(theta, row)
        return BlockArrow.without_blocks(whole.gradient[0], whole.hessian[0])

    def before_walls(self, theta: Array, row: Array, move: Array, convex: bool, again: bool) -> BlockArrow | None:
        """If this move runs into walls that cannot be felt from here: the quadratic that has them. A move that meets
        them ``again`` shows how they curve."""
        return None

    def folds(self, theta: Array, rows: Array) -> Array | None:
        """(problems, p), if some parameters interpolate between variations: the curvature that this gives the cost
        where they are 0, for the data's present pull on the bins. Where it is negative there may be a minimum on each
        side."""
        return None

    def gradient_variance(self, theta: Array, rows: Array) -> Array | None:
        """(problems, p, p): how the gradient scatters between experiments, if first derivatives alone can tell."""
        return None if self.newton else 2 * self.quadratics(theta, rows).hessian

    def for_native_loop(self) -> NativeCall | None:
        """The kernel that writes ``quadratics``, if it needs no help from Python."""
        return None
