"""Minimise a batch of problems."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import PARTS, cached, read_only
from keenfit.engine.runtime.jit import address
from keenfit.engine.runtime.threads import in_parallel
from keenfit.engine.targets.native import native
from keenfit.minima.newton import step as newton
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.objective import ONLY_ROW, Objective
from keenfit.solve.space import ParameterSpace


class Tolerance(NamedTuple):
    """A run ends when less than ``goal`` of χ² will be left to gain after a step that gains less than ``close``.

    ``full_steps`` trusts the quadratic model from the first step, as it can be trusted for linear parameters. Without
    ``errors`` a large problem keeps no matrices.
    """

    goal: float = 1e-13
    close: float = 1e-6
    most: int = 400
    full_steps: bool = False
    errors: bool = True


VALUE_ONLY = Tolerance(1e-8, 1e-3, 200, errors=False)
ROUGH = Tolerance(1e-3, 0.03, 200, errors=False)  # enough to tell whether a start leads to something lower
_STEPS_AT_ONCE = 20_000_000  # problems times p³; Ctrl-C is seen between the calls
_WORK_AT_ONCE = 1_000_000  # operations in one step of the problems of a native call, which is about 0.1 ms
_LITTLE_ALGEBRA = 600  # problems times p³; below it, optimising the solver's code would take longer than it saves
_ROUNDING = 1e-3  # in χ²: what a run that has stalled may have left, if only rounding stopped it


class Unit(NamedTuple):
    """What counts as 1 in χ²: ``floor``; or, with ``dof`` above 0, the value divided by that, if it is more."""

    dof: float = 0.0
    floor: float = 1.0

    def at(self, value: Array) -> Array:
        return np.maximum(value / self.dof, self.floor) if self.dof else np.full(np.shape(value), self.floor)


_ONE = Unit()


def unit_of(cost: Cost, space: ParameterSpace) -> Unit:
    if not cost.likelihood.has_free_scale:
        return _ONE
    count = float(np.max(cost.extent.count * cost.extent.gain))
    return Unit(max(count - float(space.free.sum(axis=-1).max()), 1.0), cost.likelihood.rounding)


def _column(place: int) -> Any:
    return property(lambda minima: minima.states[:, place])


class Minima:
    """Where each problem's run ended. The arrays are views of the solver's own state."""

    status: Array = _column(newton.STATUS)
    conditioning: Array = _column(newton.CONDITIONING)
    unit: Array = _column(newton.UNIT)
    edm: Array = _column(newton.EDM)
    last_gain: Array = _column(newton.PREDICTED)

    def __init__(self, states: Array, size: int) -> None:
        self.states, self._size, self._answers = states, size, newton.HEADER + size

    @classmethod
    def blank(cls, count: int, size: int, matrices: bool = True) -> Minima:
        return cls(np.zeros((count, newton.HEADER + 3 * size + 1 + 2 * size * size * matrices)), size)

    def copies(self) -> tuple[Array, Array, Array, Array]:
        """Of ``theta``, ``value``, ``unit`` and ``root``; those of one problem are contiguous as they are."""
        states, size, at = self.states, self._size, self._answers
        root = states[:, at + 1 + size + size * size : -size].reshape(-1, size, size)
        views = states[:, newton.HEADER : at], states[:, at], states[:, newton.UNIT], root
        return views if len(states) == 1 else (views[0].copy(), views[1].copy(), views[2].copy(), root.copy())

    @property
    def theta(self) -> Array:
        return self.states[:, newton.HEADER : self._answers]

    @property
    def value(self) -> Array:
        return self.states[:, self._answers]

    @property
    def gradient(self) -> Array:
        return Quadratics(self.states[:, self._answers :], self._size).gradient

    @property
    def hessian(self) -> Array:
        return self._matrices(0)

    @property
    def curvatures(self) -> Array:
        """The diagonal of the Hessian, which is all that is kept of it where there are no matrices."""
        has_matrices = self.states.shape[1] > newton.HEADER + 3 * self._size + 1
        return np.einsum("rii->ri", self.hessian) if has_matrices else self.states[:, -self._size :]

    @property
    def root(self) -> Array:
        """Of the covariance. It is 0 where the Hessian is not positive definite."""
        return self._matrices(1)

    def _matrices(self, which: int) -> Array:
        size = self._size
        begin = self._answers + 1 + size + which * size * size
        return self.states[:, begin : begin + size * size].reshape(-1, size, size)

    @property
    def all_regular(self) -> bool:
        states = self.states
        return bool(states.item(newton.REGULAR) if len(states) == 1 else states[:, newton.REGULAR].all())

    @property
    def converged(self) -> Array:
        """A run that stalls next to the minimum has met the limits of rounding."""
        stalled = (self.status == newton.STALLED) & (self.edm < _ROUNDING * self.unit)
        return np.asarray((self.status == newton.CONVERGED) | stalled)

    @property
    def started(self) -> Array:
        return np.asarray(self.status != newton.NO_START)

    @property
    def reached(self) -> Array:
        """The values, with infinity where there is none."""
        return np.where(self.started, self.value, np.inf)

    def __getitem__(self, which: Array | slice | list[int]) -> Minima:
        return Minima(self.states[which], self._size)


def minimise(
    objective: Objective, space: ParameterSpace, starts: Array, rows: Array, unit: Unit, tolerance: Tolerance
) -> Minima:
    """``starts`` is (problems, p), and ``rows`` says which row of the data each problem fits."""
    count, size = starts.shape
    trials = np.array(starts, np.float64, order="C")
    minima, rows = Minima.blank(count, size), rows if rows is ONLY_ROW else np.ascontiguousarray(rows, np.int64)
    problems, settings = ONLY_ROW if count == 1 else np.arange(count), _settings(tolerance, unit, objective.newton)
    lower, upper = np.ascontiguousarray(space.lower), np.ascontiguousarray(space.upper)
    fixed = address(minima.states), address(lower), address(upper), size * (lower.ndim - 1), address(settings), size
    advance = native(newton.advance, count * size**3 < _LITTLE_ALGEBRA).call

    def run(function: int, table: int, answers: int, step: int, first: int) -> int:
        work = np.empty(7 * size + 3 * size * size + 1)
        arrays = address(problems), address(rows), address(trials), answers, address(work)
        return int(advance(function, table, *arrays, *fixed, first, min(first + step, len(trials))))

    running = count
    if (kernel := objective.for_native_loop()) is not None and (step := _WORK_AT_ONCE // (kernel.work + size**3)):
        if count <= step:
            running = run(kernel.function, kernel.table, 0, step, 0)
        else:
            running = sum(in_parallel(partial(run, kernel.function, kernel.table, 0, step), range(0, count, step)))
    else:
        np.clip(trials, lower, upper, out=trials)  # the native loop does this itself
    while running:
        if running < len(problems):
            alive = minima.states[problems, newton.STATUS] == newton.RUNNING
            problems, rows, trials = problems[alive], rows[alive], trials[alive]
        answers, step = objective.quadratics(trials, rows).packed, max(_STEPS_AT_ONCE // size**3, 1)
        running = sum([run(0, 0, address(answers), step, first) for first in range(0, running, step)])
    return minima


@cached(PARTS)
def _settings(tolerance: Tolerance, unit: Unit, quadratic: bool) -> Array:
    radius = newton.HUGE if tolerance.full_steps else 2.0
    return read_only(np.array([tolerance.goal, tolerance.close, *unit, tolerance.most, quadratic, radius]))
