"""The seam between costs and the solver."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array

ONLY_ROW = np.zeros(1, dtype=np.int64)


class ParameterSpace(NamedTuple):
    """The parameters as the solver sees them: those in ``inverted`` as reciprocals, a fixed one with equal limits.

    The limits of those in ``inferred`` come from the model's form, not from the user.
    """

    lower: Array
    upper: Array
    inverted: tuple[int, ...] = ()
    inferred: tuple[int, ...] = ()

    @property
    def free(self) -> Array:
        return self.lower < self.upper

    def flipped(self, values: Array) -> Array:
        """From the user's values to the solver's, or back."""
        if not self.inverted:
            return values
        flipped = np.array(values)
        with np.errstate(divide="ignore", over="ignore"):
            for k in self.inverted:
                flipped[..., k] = 1 / flipped[..., k]
        return flipped

    def outer_limits(self) -> Array:
        """(2, p): the limits in the user's terms."""
        ends = np.array([self.lower, self.upper])
        for k in self.inverted:
            low, high = ends[:, k]
            if not low < 0 < high:
                ends[:, k] = 1 / high if high else -np.inf, 1 / low if low else np.inf
        return ends

    def of(self, places: Array) -> ParameterSpace:
        inverted = tuple(k for k, place in enumerate(places) if place in self.inverted)
        return ParameterSpace(self.lower[places], self.upper[places], inverted)

    def holding(self, which: Array | int | list[int], theta: Array) -> ParameterSpace:
        """With these parameters fixed where ``theta`` has them. A batch of vectors gives limits for each problem."""
        lower, upper = (np.array(np.broadcast_to(ends, theta.shape)) for ends in (self.lower, self.upper))
        lower[..., which] = upper[..., which] = theta[..., which]
        return ParameterSpace(lower, upper, self.inverted)


class Objective(ABC):
    """Maps a batch of parameter vectors, each with the row of the data that it belongs to, to the cost around it.

    ``theta`` is contiguous float64, (problems, p), and ``rows`` contiguous int64. The cost is on the scale of χ².
    """

    newton = True  # the Hessian is the exact one, so convergence is quadratic
    precision = 1e-15  # of the derivatives

    @property
    def has_information(self) -> bool:
        """Whether ``gradient_variance`` comes from first derivatives, and is not just the Hessian again."""
        return not self.newton

    @abstractmethod
    def evaluate(self, theta: Array, rows: Array) -> Array:
        """(problems, 1 + p + p²): the value, the gradient and the Hessian."""

    def values(self, theta: Array, rows: Array) -> Array:
        return self.evaluate(theta, rows)[:, 0]

    def gradient_variance(self, theta: Array, rows: Array) -> Array:
        """(problems, p, p): how the gradient scatters between experiments, from first derivatives alone."""
        return 2 * unpack(self.evaluate(theta, rows), theta.shape[1])[2]

    def triangle(self, theta: Array, rows: Array) -> Array | None:
        """For a sum of squares, (problems, p + 1, p + 1): R of the QR decomposition of [Jacobian, residuals]."""
        return None


def unpack(answers: Array, count: int) -> tuple[Array, Array, Array]:
    return answers[:, 0], answers[:, 1 : 1 + count], answers[:, 1 + count :].reshape(len(answers), count, count)


def pack(value: Array, gradient: Array, hessian: Array) -> Array:
    return np.concatenate([value[:, None], gradient, hessian.reshape(len(value), -1)], axis=1)


def triangle_of(matrices: Array) -> Array:
    """R of each (rows, columns) matrix, as a square; NaN where the matrix is not finite."""
    size = matrices.shape[-1]
    triangles = np.zeros((len(matrices), size, size))
    sound = np.isfinite(matrices).all(axis=(1, 2))
    triangles[sound, : min(size, matrices.shape[1])] = np.linalg.qr(matrices[sound], mode="r")
    triangles[~sound] = np.nan
    return triangles
