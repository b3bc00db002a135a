"""The parameters as the solver sees them."""

from __future__ import annotations

import math
from itertools import compress, count
from operator import lt
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array

AS_GOOD_AS_INFINITE = 1e150  # its square is still a double


class ParameterSpace(NamedTuple):
    """The parameters as the solver sees them: those in ``inverted`` as reciprocals, a fixed one with equal limits.

    The limits of those in ``inferred`` come from the model's form, not from the user.
    """

    lower: Array
    upper: Array
    inverted: tuple[int, ...] = ()
    inferred: tuple[int, ...] = ()

    @classmethod
    def unlimited(cls, size: int) -> ParameterSpace:
        return cls(np.full(size, -np.inf), np.full(size, np.inf))

    @property
    def free(self) -> Array:
        return self.lower < self.upper

    @property
    def free_places(self) -> tuple[int, ...]:
        return tuple(compress(count(), map(lt, self.lower.tolist(), self.upper.tolist())))

    def flipped(self, values: Array) -> Array:
        """From the user's values to the solver's, or back."""
        if not self.inverted:
            return values
        if values.size == values.shape[-1]:  # one vector: Python's own division is quicker than silencing NumPy's
            numbers = values.ravel().tolist()
            for k in self.inverted:
                numbers[k] = 1 / value if (value := numbers[k]) else math.copysign(math.inf, value)
            return np.array(numbers, np.float64, ndmin=values.ndim)
        flipped = values.astype(np.float64)
        with np.errstate(divide="ignore", over="ignore"):
            for k in self.inverted:
                flipped[..., k] = 1 / flipped[..., k]
        return flipped

    def user_values(self, theta: Array, given: Array) -> Array:
        """Exactly within the user's limits: a reciprocal of a reciprocal may differ in its last bit."""
        if not self.inverted:
            return theta
        low, high = self.outer_limits()
        return np.where(self.free, np.minimum(np.maximum(self.flipped(theta), low), high), given)

    def user_roots(self, roots: Array, values: Array) -> Array:
        """Roots of covariances in the user's terms, but for the rows of values that are as good as infinite."""
        if not self.inverted:
            return roots
        roots = roots.copy()
        for k in self.inverted:
            if roots.ndim == 2:
                factor = -(value * value) if abs(value := values.item(k)) < AS_GOOD_AS_INFINITE else 1
                roots[k] = [factor * one for one in roots[k].tolist()]
            else:
                own = values[..., k, None]
                roots[:, k] *= -(np.where(abs(own) < AS_GOOD_AS_INFINITE, own, 1) ** 2)
        return roots

    def of_problems(self, which: Array | slice | list[int] | int) -> ParameterSpace:
        """For some of the problems, if each has its own limits."""
        return self if self.lower.ndim == 1 else ParameterSpace(self.lower[which], self.upper[which], self.inverted)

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
