"""A parameter space says where the solver may go: its limits, and the transform from the user's values."""

from __future__ import annotations

from itertools import compress, count
from operator import lt
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.solve.transform import Transform

_MOST_SWEEPS = 100  # over the linear limits; each leaves a share of what a point lacks, unless they exclude each other
_OVERSHOOT = 1.01  # a point is moved a little more than it lacks, so that rounding does not leave it outside

_ON_LINEAR_LIMIT = 1e-3  # of the combination's error


class LinearLimits(NamedTuple):
    """These are limits on linear combinations of theta: ``weights @ theta >= least``, with a row of weights for each.

    The arrays may have a leading axis of runs. ``statements`` say in the user's words what it means to be on each.
    """

    weights: Array
    least: Array
    statements: tuple[str, ...] = ()

    def distances(self, theta: Array) -> Array:
        """Return how far each vector lies within each limit. A negative distance lies beyond it."""
        finite = np.nan_to_num(theta)  # a parameter whose weight is 0 may be infinite
        return np.asarray((self.weights @ finite[..., None])[..., 0] - self.least)

    def reached(self, theta: Array, root: Array) -> Array:
        """Return on which of the limits a minimum lies, or each of a batch does. ``root`` is that of its covariance."""
        errors = np.linalg.norm(self.weights @ root, axis=-1)
        return np.asarray(self.distances(theta) < _ON_LINEAR_LIMIT * errors)

    def of(self, places: Array) -> LinearLimits | None:
        """Return the limits that involve no other parameters than these, if there are any."""
        weights = self.weights[:, places]
        kept = np.count_nonzero(weights, axis=1) == np.count_nonzero(self.weights, axis=1)
        if not kept.any():
            return None
        return LinearLimits(weights[kept], self.least[kept], tuple(compress(self.statements, kept)))


class _Limits(NamedTuple):
    """These are the fields of a space. A named tuple is quick to make, but only a subclass can remember anything."""

    lower: Array
    upper: Array
    transform: Transform = Transform()
    inferred: tuple[int, ...] = ()
    linear_limits: LinearLimits | None = None


class ParameterSpace(_Limits):
    """``lower`` and ``upper`` are the limits of theta. They never change, and are equal for a fixed parameter.

    They have one entry for each parameter, or a row of those for each run of a batch. The limits at the places in
    ``inferred`` come from the model's form, and not from the user.
    """

    @classmethod
    def unlimited(cls, size: int) -> ParameterSpace:
        return cls(np.full(size, -np.inf), np.full(size, np.inf))

    @property
    def free(self) -> Array:
        return self.lower < self.upper

    @lazy
    def free_places(self) -> tuple[int, ...]:
        return tuple(compress(count(), map(lt, self.lower.tolist(), self.upper.tolist())))

    @property
    def confined(self) -> Array:
        """The mask of the parameters that have a limit: one of their own, or one on a combination that they are in."""
        confined = np.isfinite(self.lower) | np.isfinite(self.upper)
        if self.linear_limits is not None:
            confined |= self.linear_limits.weights.any(axis=-2)
        return np.asarray(confined)

    @property
    def has_users_range(self) -> Array:
        """The mask of the free parameters that lie between two finite limits of the user's."""
        has_range = np.isfinite(self.upper - self.lower) & self.free
        has_range[..., list(self.inferred)] = False
        return np.asarray(has_range)

    def to_solver(self, values: Array) -> Array:
        """Return theta for the user's values."""
        return self.transform.to_solver(values)

    def to_user(self, theta: Array) -> Array:
        """Return the user's values for theta."""
        return self.transform.to_user(theta)

    def user_limits(self) -> Array:
        """Return the lower and the upper limits of the user's values, as two rows."""
        return np.array(self.transform.limits_to_user(self.lower, self.upper))

    def range_of(self, k: int, scales: Array) -> tuple[float, float]:
        """Return the least and the greatest value that all the limits together leave to parameter k.

        ``scales`` are typical changes of each theta, since a linear program has tolerances that know no units.
        """
        low, high = self.user_limits()[:, k].tolist()
        limits = self.linear_limits
        if limits is None or not limits.weights[:, k].any():
            return low, high
        from scipy.optimize import linprog

        weights = limits.weights * scales * self.free
        lacking = -limits.distances(np.where(self.free, 0, self.lower))
        sizes = abs(weights).max(axis=1)
        sizes[sizes == 0] = 1
        bounds = np.column_stack([self.lower, self.upper]) / scales[:, None]
        upwards = np.eye(len(scales))[k]

        def end(cost: Array, own_limit: float) -> float:
            found = linprog(cost, -weights / sizes[:, None], -lacking / sizes, bounds=bounds)
            return own_limit if found.x is None else float(np.clip(found.x[k] * scales[k], low, high))

        return end(upwards, low), end(-upwards, high)

    def exact_values(self, theta: Array, given: Array) -> Array:
        """Return the values, exactly within their limits and exactly as ``given`` where they are fixed.

        The way through the transform and back may change a last bit.
        """
        if not self.transform.places:
            return theta
        low, high = self.user_limits()
        return np.where(self.free, np.minimum(np.maximum(self.to_user(theta), low), high), given)

    def clip(self, theta: Array) -> Array:
        """Return theta moved within the limits of the single parameters."""
        return np.clip(theta, self.lower, self.upper)

    def allows(self, theta: Array) -> Array:
        """Return which vectors lie within the linear limits."""
        if self.linear_limits is None:
            return np.ones(theta.shape[:-1], dtype=bool)
        return np.asarray((self.linear_limits.distances(theta) >= 0).all(axis=-1))

    def contains(self, theta: Array) -> Array:
        """Return which vectors lie within all the limits."""
        return np.asarray(((theta >= self.lower) & (theta <= self.upper)).all(axis=-1) & self.allows(theta))

    def on_linear_limits(self, theta: Array, root: Array) -> Array:
        """Return which free parameters are in a combination that is on its limit, for one minimum or a batch."""
        limits = self.linear_limits
        if limits is None:
            return np.zeros(theta.shape, dtype=bool)
        return np.asarray((limits.reached(theta, root)[..., None] & (limits.weights != 0)).any(axis=-2) & self.free)

    def within_linear_limits(self, theta: Array) -> Array:
        """Return the vectors moved within all the limits, where the free parameters can bring that about.

        The parameters of a combination each make up an equal share of what it lacks, so no unit matters.
        """
        theta = self.clip(theta)
        limits = self.linear_limits
        for _ in range(_MOST_SWEEPS):
            if limits is None or self.allows(theta).all():
                break
            before = theta
            for k in range(limits.least.shape[-1]):
                weights = limits.weights[..., k, :]
                lack = _OVERSHOOT * np.maximum(-limits.distances(theta)[..., k, None], 0)
                can_help = np.where(weights > 0, theta < self.upper, theta > self.lower) & (weights != 0)
                helpers = can_help.sum(axis=-1, keepdims=True)
                moves = np.divide(lack, helpers * weights, out=np.zeros(theta.shape), where=can_help)
                theta = self.clip(theta + moves)
            if np.array_equal(theta, before):
                break
        return theta

    def with_limits(self, lower: Array, upper: Array) -> ParameterSpace:
        return ParameterSpace(lower, upper, self.transform, self.inferred, self.linear_limits)

    def of_runs(self, which: Array | slice | list[int] | int) -> ParameterSpace:
        """Return the space of some runs of a batch, if each has limits of its own."""
        return self if self.lower.ndim == 1 else self.with_limits(self.lower[which], self.upper[which])

    def of(self, places: Array) -> ParameterSpace:
        """Return the space of some of the parameters."""
        inferred = tuple(k for k, place in enumerate(places) if place in self.inferred) if self.inferred else ()
        linear_limits = self.linear_limits and self.linear_limits.of(places)
        return ParameterSpace(
            self.lower[places], self.upper[places], self.transform.of(places), inferred, linear_limits
        )

    def holding(self, which: Array | int | list[int], theta: Array) -> ParameterSpace:
        """Return the space with these parameters fixed where ``theta`` has them.

        A batch of vectors gives limits for each run. ``which`` may then be a mask with a row for each.
        """
        held = which
        if np.ndim(which) < 2:
            held = np.zeros(theta.shape[-1], dtype=bool)
            held[which] = True
        return self.with_limits(np.where(held, theta, self.lower), np.where(held, theta, self.upper))
