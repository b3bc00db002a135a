"""An objective is the function that the solver minimises. It is the seam between the costs and the solver."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.kernel import NativeCall
from keenfit.solve.curvature.arrow import BlockArrow
from keenfit.solve.curvature.quadratics import Gradients, Quadratics

ONLY_ROW = np.zeros(1, dtype=np.int64)

# These are the relative precisions of derivatives.
EXACT = 1e-15
DIFFERENCED_MODEL = 1e-8
DIFFERENCED_COST = 1e-6


class Objective(ABC):
    """An objective maps a batch of vectors, each with its row of the data, to the cost around each.

    ``theta`` is contiguous float64 with a row for each vector, and ``rows`` is contiguous int64. The cost is on the
    scale of χ², and is NaN or infinite where it does not exist. Only ``quadratics`` is needed. The other methods do
    less work for a lower order, or keep a structure.
    """

    newton = True  # the Hessian is the exact one, so convergence is quadratic
    precision = EXACT
    has_blocks = False  # it is large, and best solved through ``block_arrow``
    has_walls = False  # it may end at a place that it falls towards, and ``softened`` knows where
    has_false_edges = False  # it jumps where a minimisation inside it finds another solution, and no minimum lies there

    @abstractmethod
    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        """Return the values, the gradients and the Hessians."""

    def values(self, theta: Array, rows: Array) -> Array:
        return self.quadratics(theta, rows).value

    def gradients(self, theta: Array, rows: Array) -> Gradients:
        whole = self.quadratics(theta, rows)
        return Gradients(whole.value, whole.gradient)

    def triangles(self, theta: Array, rows: Array) -> Array | None:
        """Return R of the QR decomposition of [Jacobian, residuals] for each vector, if this is a sum of squares."""
        return None

    def is_sum_of_squares(self, theta: Array, rows: Array) -> bool:
        """Return whether there are ``triangles``. An objective that does not know tries them at these vectors."""
        return self.triangles(theta, rows) is not None

    def block_arrow(self, theta: Array, row: Array) -> BlockArrow:
        """Return the gradient and the Hessian at one vector, as an arrow."""
        whole = self.quadratics(theta, row)
        hessian = whole.hessian[0]
        # The derivatives by a fixed parameter may not exist, and must not spoil the others. The diagonal shows them.
        is_lost = ~np.isfinite(hessian)
        np.fill_diagonal(is_lost, False)
        hessian[is_lost] = 0
        return BlockArrow.without_blocks(whole.gradient[0], hessian)

    def softened(self, softness: float) -> Objective:
        """Return the objective with a barrier of ``-softness * log(distance)`` before each of its walls.

        A Poisson mean has a wall at 0 where nothing was counted. With a barrier the minimum lies just inside, where
        Newton's method can reach it. The objective that is returned has no walls, and has a value behind them too.
        """
        return self

    def folds(self, theta: Array, rows: Array) -> Array | None:
        """Return, for parameters that interpolate between variations, the curvature that this gives the cost at 0.

        It holds for the data's present pull on the bins. Where it is negative there may be a minimum on each side.
        """
        return None

    def gradient_variance(self, theta: Array, rows: Array) -> Array | None:
        """Return how the gradient scatters between experiments, as matrices, if first derivatives alone can tell."""
        return None if self.newton else 2 * self.quadratics(theta, rows).hessian

    def for_native_loop(self) -> NativeCall | None:
        """Return the kernel that writes ``quadratics``, if it needs no help from Python."""
        return None

    def careful_for_native_loop(self) -> NativeCall | None:
        """Return the kernel whose answer stands where that of the first has a value and lacks a derivative."""
        return None
