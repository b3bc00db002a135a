"""Data sets whose own parameters are minimised over, for each value of those that they share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.blas import serial_algebra
from keenfit.engine.runtime.caches import lazy
from keenfit.engine.runtime.jit import address
from keenfit.engine.targets.native import Floats, Ints, native
from keenfit.minima.problems import unit_of
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.errors.suspects import TRUSTED
from keenfit.solve.loop.state import HEADER, VECTORS, Progress
from keenfit.solve.minima import Minima
from keenfit.solve.minimiser import go_downhill
from keenfit.solve.objective import Objective
from keenfit.solve.problem import Problem, Tolerance
from keenfit.solve.space import ParameterSpace

_INNER = Tolerance(1e-14, 1e-7, 100)
_CELLS_AT_ONCE = 1 << 22
_REFINEMENTS = 3  # of a response; an inverse that is nearly singular gives it to three digits each time
_ABSORBED = 1e-10  # of a shared parameter's curvature: what rounding leaves when the sets' own take it all up


@dataclass(frozen=True, eq=False)
class Group:
    """Some ``rows`` of one cost, each a data set. In toys it is one set, and the cost has a row for each toy.

    ``places`` (sets, p) says where each parameter lies among all of the fit. The ``outer`` ones are held, at the values
    that the shared parameters numbered ``where`` have. ``lower``, ``upper`` and ``theta`` are in the ``space``.
    """

    cost: Cost
    space: ParameterSpace
    rows: Array | None
    places: Array
    outer: Array
    where: Array
    lower: Array
    upper: Array
    theta: Array

    def taken(self, which: Array | list[int]) -> Group:
        arrays = {name: getattr(self, name)[which] for name in ("rows", "places", "lower", "upper", "theta")}
        return replace(self, **arrays)

    def alone(self, k: int) -> Cost:
        assert self.rows is not None
        return self.cost.rows(int(self.rows[k]))

    @lazy
    def free(self) -> Array:
        """(sets, p): their own free parameters."""
        free = self.lower < self.upper
        free[:, self.outer] = False
        return np.asarray(free)


class Inner(NamedTuple):
    """At the sets' minima, for (problems, sets). ``response`` (..., p, outer) says how the parameters follow the outer
    ones, and ``inverse`` is that of the Hessian in the parameters that are free to follow."""

    theta: Array
    value: Array
    gradient: Array
    hessian: Array
    inverse: Array
    response: Array
    is_unfinished: Array


def inverses(hessians: Array, movable: Array) -> Array:
    """Of the movable part of each, leaving out the directions in which it does not curve upwards."""
    both = movable[:, None] & movable[..., None]
    hessians = np.where(both, np.nan_to_num(hessians, posinf=0, neginf=0), 0)
    scale = np.sqrt(abs(np.einsum("rii->ri", hessians)))
    scale[scale == 0] = 1
    values, vectors = np.linalg.eigh(hessians / scale[:, None] / scale[..., None])
    vectors = vectors / scale[..., None] * np.where(values > 1e-13, 1 / np.sqrt(np.maximum(values, 1e-13)), 0)[:, None]
    return np.where(both, vectors @ vectors.swapaxes(1, 2), 0)


class Solver:
    """It starts each run from the lowest one so far of that experiment, moved as its curvature predicts."""

    def __init__(self, group: Group) -> None:
        self.group, self.objective = group, group.cost.objective(group.space)
        held = group.space.holding(group.outer, group.theta[0])
        self._unit, self._tolerance = unit_of(group.cost, held), _INNER
        if group.cost.likelihood.is_squares and group.cost.is_linear(held):
            self._tolerance = _INNER._replace(full_steps=True)
        experiments = 1 if group.rows is not None else group.cost.extent.batch or 1
        self._theta, self._best = np.repeat(group.theta[None], experiments, 0), np.full(experiments, np.inf)
        self._response = np.zeros((*self._theta.shape, len(group.outer)))

    def _minimise(self, starts: Array, lower: Array, upper: Array, rows: Array) -> Minima:
        limits = self.group.space.with_limits(lower, upper)
        return go_downhill(Problem(self.objective, limits, self._unit), starts, rows, self._tolerance)

    @np.errstate(all="ignore")
    def solve(self, held: Array, experiments: Array) -> Inner:
        """``held`` is (problems, outer), in the group's space."""
        group, (sets, size), outer = self.group, self.group.theta.shape, self.group.outer
        experiments = experiments * (group.rows is None)
        rows = experiments if group.rows is None else np.tile(group.rows, len(held))
        known, values = self._theta[experiments], np.repeat(held, sets, 0)
        moves = np.nan_to_num(held - known[:, 0, outer], posinf=0, neginf=0)
        slopes = self._response[experiments].reshape(len(held), sets * size, len(outer))
        starts = (known + (slopes @ moves[..., None]).reshape(known.shape)).reshape(-1, size)
        lower, upper = np.tile(group.lower, (len(held), 1)), np.tile(group.upper, (len(held), 1))
        # A start on a limit that the set did not have may be one where its cost does not exist.
        starts = np.where((starts <= lower) | (starts >= upper), known.reshape(-1, size), starts)
        lower[:, outer] = upper[:, outer] = values
        minima = self._minimise(starts, lower, upper, rows)
        if not minima.all_regular and (again := np.flatnonzero(~minima.converged)).size:
            other = self._minimise(group.theta[again % sets], lower[again], upper[again], rows[again])
            better = other.reached < minima.reached[again]
            minima[again[better]] = other[better]
        # A background that a set has done without may be needed once the shared signal is gone.
        if not minima.all_regular and (again := np.flatnonzero(~minima.started)).size:
            low, high, own = lower[again], upper[again], group.theta[again % sets]
            inwards = np.minimum((high - low) / 2, 1) * ((own <= low) * 1 - (own >= high))
            other = self._minimise(own + np.nan_to_num(inwards), low, high, rows[again])
            minima.keep_lower(again, other)
        inner = self._at(minima, lower, upper, len(held))
        totals = inner.value.sum(axis=1)
        for k in (
            np.flatnonzero(totals < self._best[experiments]).tolist() if group.rows is None or len(held) == 1 else ()
        ):
            self._theta[row := experiments[k]], self._response[row], self._best[row] = (
                inner.theta[k],
                inner.response[k],
                totals[k],
            )
        return inner

    def _at(self, minima: Minima, lower: Array, upper: Array, problems: int) -> Inner:
        outer, theta, (count, size) = self.group.outer, minima.theta, minima.theta.shape
        (hessian, inverse), response = np.empty((2, count, size, size)), np.empty((count, size, len(outer)))
        arrays = map(address, (minima.states, outer, hessian, inverse, response))
        native(_follow).call(*arrays, count, minima.states.shape[1], size, len(outer))
        if not minima.all_regular:
            movable = (theta > lower) & (theta < upper)
            odd = np.flatnonzero((movable != (lower < upper)).any(axis=1) | ~(minima.conditioning > TRUSTED))
            inverse[odd] = inverses(hessian[odd], movable[odd])
            response[odd] = np.eye(size)[:, outer]
            for _ in range(_REFINEMENTS):
                response[odd] -= inverse[odd] @ (hessian[odd] @ response[odd])
        parts = theta, minima.reached, minima.gradient[:, outer], hessian, inverse, response, ~minima.converged
        return Inner(*(one.reshape(problems, count // problems, *one.shape[1:]) for one in parts))


def _follow(
    states: Floats,
    outer: Ints,
    hessians: Floats,
    inverses: Floats,
    responses: Floats,
    count: int,
    width: int,
    size: int,
    held: int,
) -> int:
    """NumPy takes longer over so many small matrices than the fits do."""
    for k in range(count):
        given = states[k * width + HEADER + VECTORS * size :]
        root = given[size * size :]
        hessian = hessians[k * size * size :]
        inverse = inverses[k * size * size :]
        for i in range(size):
            for j in range(size):
                hessian[i * size + j] = given[i * size + j] if math.isfinite(given[i * size + j]) else 0.0
                entry = 0.0
                for n in range(size):
                    entry += root[i * size + n] * root[j * size + n]
                inverse[i * size + j] = entry / (2 * Progress(states[k * width :]).unit) if entry != 0 else 0.0
        for i in range(size):
            for j in range(held):
                entry = 1.0 if i == outer[j] else 0.0
                for n in range(size):
                    entry -= inverse[i * size + n] * hessian[n * size + outer[j]]
                responses[(k * size + i) * held + j] = entry
    return 0


class Pooled(Objective):
    """The sum of the sets' minima. Its gradient is theirs with their own parameters held, and its Hessian the Schur
    complement. With ``robustness``, the variance of a gradient is that many times what its curvature implies."""

    def __init__(self, groups: Sequence[Group], space: ParameterSpace, robustness: float | None) -> None:
        self.solvers, self._space, self._robustness = [Solver(group) for group in groups], space, robustness
        self.newton = all(solver.objective.newton for solver in self.solvers)
        self.precision = max(solver.objective.precision for solver in self.solvers)

    @np.errstate(all="ignore")
    def inner(self, solver: Solver, theta: Array, rows: Array) -> tuple[Inner, Array]:
        """With the derivatives of its outer parameters by the shared ones, where only one of them is a reciprocal."""
        group, own = solver.group, theta[:, solver.group.where]
        differs = [
            (k in self._space.transform.places) != (j in group.space.transform.places)
            for k, j in zip(group.where, group.outer, strict=True)
        ]
        if not any(differs):
            return solver.solve(own, rows), np.ones(own.shape)
        return solver.solve(np.where(differs, 1 / own, own), rows), np.where(differs, -1 / own**2, 1)

    def values(self, theta: Array, rows: Array) -> Array:
        """Return the profile, or NaN where a set is still on its way down, since that would pass for a rise."""
        values = np.zeros(len(theta))
        for solver in self.solvers:
            step = max(_CELLS_AT_ONCE // (solver.group.theta.size * solver.group.theta.shape[1]), 1)
            for some in (slice(begin, begin + step) for begin in range(0, len(theta), step)):
                inner, _ = self.inner(solver, theta[some], rows[some])
                values[some] += np.where(inner.is_unfinished, np.nan, inner.value).sum(axis=1)
        return values

    @np.errstate(all="ignore")
    @serial_algebra()
    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        whole, curvatures = Quadratics.zeros(*theta.shape), np.zeros(theta.shape)
        value, gradient, hessian = whole.value, whole.gradient, whole.hessian
        for solver in self.solvers:
            where, outer = solver.group.where, solver.group.outer
            step = max(_CELLS_AT_ONCE // (solver.group.theta.size * solver.group.theta.shape[1]), 1)
            for some in (slice(begin, begin + step) for begin in range(0, len(theta), step)):
                inner, slopes = self.inner(solver, theta[some], rows[some])
                # With the response on both sides, its own rounding counts only in the second order.
                columns = (inner.hessian @ inner.response).reshape(len(inner.value), inner.theta[0].size, len(outer))
                left = columns.swapaxes(1, 2) @ inner.response.reshape(columns.shape)
                value[some] += inner.value.sum(axis=1)
                gradient[some, where] += inner.gradient.sum(axis=1) * slopes
                hessian[some, where[:, None], where] += (
                    (left + left.swapaxes(1, 2)) / 2 * slopes[:, None] * slopes[..., None]
                )
                curvatures[some, where] += abs(inner.hessian[:, :, outer, outer].sum(axis=1)) * slopes**2
        is_left = ~(abs(np.einsum("rii->ri", hessian)) < max(_ABSORBED, 10 * self.precision) * curvatures)
        gradient *= is_left
        hessian *= is_left[:, None] & is_left[..., None]
        return whole

    def gradient_variance(self, theta: Array, rows: Array) -> Array:
        whole = np.zeros((*theta.shape, theta.shape[1]))
        for solver in self.solvers:
            inner, slopes = self.inner(solver, theta, rows)
            response, where = inner.response * slopes[:, None, None], solver.group.where
            whole[:, where[:, None], where] += (
                response.swapaxes(2, 3) @ variances(solver, inner, rows, self._robustness) @ response
            ).sum(axis=1)
        return whole


def variances(solver: Solver, inner: Inner, rows: Array, robustness: float | None) -> Array:
    """(problems, sets, p, p): that of each set's gradient."""
    if robustness is not None:
        return np.asarray(2 * robustness * inner.hessian)
    group, theta = solver.group, np.ascontiguousarray(inner.theta.reshape(-1, inner.theta.shape[2]))
    own = solver.objective.gradient_variance(theta, rows if group.rows is None else np.tile(group.rows, len(rows)))
    is_weighted = own is not None and group.cost.likelihood.weighted
    return np.nan_to_num(own, posinf=0, neginf=0).reshape(inner.hessian.shape) if is_weighted else 2 * inner.hessian  # type: ignore[arg-type]
