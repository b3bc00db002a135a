"""The transform turns the user's *values* into the solver's *theta*, and back. No other module knows its form.

A parameter whose infinity is an ordinary point of the model is fitted as its reciprocal. The lifetime of an exponential
is one: a flat distribution is then theta = 0, and a fit can pass through it to a rising one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array, Node, parameter, transform

AS_GOOD_AS_INFINITE = 1e150  # its square is still a double


def _reciprocal(number: float) -> float:
    return 1 / number if number else math.copysign(math.inf, number)


class Transform(NamedTuple):
    """``places`` are those of the parameters that it changes. The default changes none."""

    places: tuple[int, ...] = ()

    @staticmethod
    def can_change(low: float, high: float) -> bool:
        """Return whether a parameter with these limits still has one unbroken range after the transform."""
        if low == high == 0:
            return False
        return low >= 0 or high <= 0 or (low == -math.inf and high == math.inf)

    def of(self, places: Sequence[int] | Array) -> Transform:
        """Return the transform of some of the parameters."""
        return Transform(tuple(k for k, place in enumerate(places) if place in self.places))

    def followed_by(self, other: Transform, size: int) -> Transform:
        """Return the transform of these ``size`` parameters and then those of the other one."""
        return Transform((*self.places, *(size + k for k in other.places)))

    def can_be_zero(self, k: int) -> bool:
        """Return whether a value of 0 has a finite theta, for the parameter at this place."""
        return k not in self.places

    def can_be_infinite(self, k: int) -> bool:
        """Return whether an infinite value has a finite theta, for the parameter at this place."""
        return k in self.places

    def keeps_fixed_values(self, lower: Array, upper: Array) -> bool:
        """Return whether what these limits fix comes back from theta to the last bit."""
        for k in self.places:  # noqa: SIM110, since every fit asks this and a generator is slower
            if lower.item(k) == upper.item(k):
                return False
        return True

    def to_solver(self, values: Array) -> Array:
        """Return theta for the values, which lie along the last axis."""
        if not self.places:
            return values
        theta = values.astype(np.float64)
        if values.size == values.shape[-1]:  # for one vector, Python's division is quicker than silencing NumPy's
            vector = theta.ravel()
            for k in self.places:
                vector[k] = _reciprocal(vector.item(k))
            return theta
        with np.errstate(divide="ignore", over="ignore"):
            for k in self.places:
                theta[..., k] = 1 / theta[..., k]
        return theta

    def to_user(self, theta: Array) -> Array:
        """Return the values for theta. A reciprocal is its own inverse."""
        return self.to_solver(theta) if self.places else theta

    def limits_to_solver(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Return the lower and upper limits of theta. A range that holds both signs is the whole line."""
        if not self.places:
            return lower, upper
        new_lower = lower.copy()
        new_upper = upper.copy()
        if lower.ndim == 1:
            for k in self.places:
                new_lower[k], new_upper[k] = _reciprocal_range(lower.item(k), upper.item(k))
        else:
            for k in self.places:
                new_lower[:, k], new_upper[:, k] = np.vectorize(_reciprocal_range)(lower[:, k], upper[:, k])
        return new_lower, new_upper

    def limits_to_user(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Return the lower and upper limits of the values."""
        return self.limits_to_solver(lower, upper)

    def interval_to_user(self, k: int, centre: float, low: float, high: float) -> tuple[float, float]:
        """Return the values at the ends of an interval of theta. It is open where theta has passed through 0."""
        if k not in self.places:
            return low, high
        if centre >= 0 and high > 0:
            return 1 / high, 1 / low if low > 0 else math.inf
        return 1 / high if high < 0 else -math.inf, 1 / low

    def outline_to_user(self, centre: Array, outline: Array) -> Array:
        """Return the values on the outline of a region of theta. It is open where theta has passed through 0."""
        outline = outline.copy()
        for k in self.places:
            has_passed = ~(outline[:, k] * centre[k] > 0)
            outline[has_passed, k] = math.copysign(0, centre[k])
        return self.to_user(outline)

    def slopes(self, values: Array) -> Array:
        """Return the derivative of each value by its theta; or 1 where the value is as good as infinite."""
        slopes = np.ones(values.shape)
        for k in self.places:
            is_finite = abs(values[..., k]) < AS_GOOD_AS_INFINITE
            finite = np.where(is_finite, values[..., k], 0)
            slopes[..., k] = np.where(is_finite, -finite * finite, 1)
        return slopes

    def roots_to_user(self, roots: Array, values: Array) -> Array:
        """Return the roots of the values' covariances, from those of theta."""
        if not self.places:
            return roots
        if roots.ndim > 2:
            return np.asarray(roots * self.slopes(values)[..., None])
        roots = roots.copy()
        for k in self.places:  # for one matrix, plain Python is quicker
            value = values.item(k)
            slope = -value * value if abs(value) < AS_GOOD_AS_INFINITE else 1
            roots[k] = [slope * entry for entry in roots[k].tolist()]
        return roots

    def are_infinite(self, values: Array) -> Array:
        """Return which values have reached infinity, where theta has an error but they have none."""
        infinite = np.zeros(values.shape, dtype=bool)
        for k in self.places:
            infinite[..., k] = ~(abs(values[..., k]) < AS_GOOD_AS_INFINITE)
        return infinite

    def in_graphs(self, graphs: Sequence[Node]) -> Sequence[Node]:
        """Return graphs of theta for graphs of the values, so that a kernel has its derivatives by theta."""
        replacements = {parameter(k): 1 / parameter(k) for k in self.places}
        return transform(graphs, lambda node: node, replacements)


def _reciprocal_range(low: float, high: float) -> tuple[float, float]:
    """Return the ends of the range of 1/x, for x between these limits."""
    if low < 0 < high:
        return -math.inf, math.inf
    return 1 / high if high else -math.inf, 1 / low if low else math.inf
