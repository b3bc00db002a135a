"""Minimise a batch of problems."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from keenfit.costs.base import Cost
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.jit import address
from keenfit.engine.targets.native import native
from keenfit.objective.base import Objective, ParameterSpace, unpack
from keenfit.solve.newton import step as newton


class Tolerance(NamedTuple):
    """A run ends when less than ``goal`` of χ² will be left to gain after a step that gains less than ``close``.

    ``full_steps`` trusts the quadratic model from the first step, as it can be trusted for linear parameters.
    """

    goal: float = 1e-13
    close: float = 1e-6
    most: int = 400
    full_steps: bool = False


VALUE_ONLY = Tolerance(1e-8, 1e-3, 200)
_STEPS_AT_ONCE = 20_000_000  # problems times p³; Ctrl-C is seen between the calls
_small_runs = itertools.count()
_FEW = 5  # a script with so few small runs would spend longer on optimising the solver than on fitting


class Unit(NamedTuple):
    """What counts as 1 in χ²: ``floor``; or, with ``dof`` above 0, the value divided by that, if it is more."""

    dof: float = 0.0
    floor: float = 1.0

    def at(self, value: Array) -> Array:
        return np.maximum(value / self.dof, self.floor) if self.dof else np.full(np.shape(value), self.floor)


def unit_of(cost: Cost, space: ParameterSpace) -> Unit:
    if not cost.has_free_scale:
        return Unit()
    return Unit(max(cost.effective_count - float(space.free.sum(axis=-1).max()), 1.0), cost.rounding)


class Minima:
    """Where each problem's run ended. The arrays are views of the solver's own state."""

    def __init__(self, states: Array, size: int) -> None:
        self.states, begin = states, newton.HEADER + size
        end = begin + 1 + size + size * size
        self.theta = states[:, newton.HEADER : begin]
        self.value, self.gradient, self.hessian = unpack(states[:, begin:end], size)
        self.covariance = states[:, end : end + size * size].reshape(len(states), size, size)
        self.status, self.conditioning, self.unit = (
            states[:, newton.STATUS],
            states[:, newton.CONDITIONING],
            states[:, newton.UNIT],
        )

    @property
    def converged(self) -> Array:
        """A run that stalls next to the minimum has met the limits of rounding."""
        stalled = (self.status == newton.STALLED) & (self.states[:, newton.EDM] < 1e-3 * self.unit)
        return np.asarray((self.status == newton.CONVERGED) | stalled)

    @property
    def last_gain(self) -> Array:
        return self.states[:, newton.PREDICTED]

    @property
    def started(self) -> Array:
        return np.asarray(self.status != newton.NO_START)

    @property
    def reached(self) -> Array:
        """The values, with infinity where there is none."""
        return np.where(self.started, self.value, np.inf)

    def __getitem__(self, which: Array | slice | list[int]) -> Minima:
        return Minima(self.states[which], self.theta.shape[1])


def minimise(
    objective: Objective,
    space: ParameterSpace,
    starts: Array,
    rows: Array,
    unit: Unit,
    tolerance: Tolerance,
) -> Minima:
    """``starts`` is (problems, p), and ``rows`` says which row of the data each problem fits."""
    count, size = starts.shape
    trials = np.ascontiguousarray(np.minimum(np.maximum(starts, space.lower), space.upper))
    states = np.zeros((count, newton.HEADER + 3 * size + 1 + 2 * size * size))
    problems, rows = np.arange(count), np.array(rows, dtype=np.int64)
    settings = np.array(
        [
            tolerance.goal,
            tolerance.close,
            *unit,
            tolerance.most,
            objective.newton,
            newton.HUGE if tolerance.full_steps else 2.0,
        ]
    )
    work, index = np.empty(5 * size + 2 * size * size), np.empty(size, dtype=np.int64)
    lower, upper = np.ascontiguousarray(space.lower), np.ascontiguousarray(space.upper)
    fixed = (
        *map(address, (problems, rows, trials, states, lower, upper, settings, work, index)),
        size * (lower.ndim - 1),
        size,
    )
    hasty = count * size < 20 and next(_small_runs) < _FEW
    advance, evaluate = native(newton.advance, hasty).call, objective.evaluate
    step = max(_STEPS_AT_ONCE // size**3, 1)
    while count:
        answers, count = evaluate(trials, rows), 0
        for first in range(0, len(trials), step):
            count = advance(*fixed, address(answers), first, min(first + step, len(trials)), count)
        if count < len(trials):
            trials, rows = trials[:count], rows[:count]
    return Minima(states, size)


def of_problems(space: ParameterSpace, which: Array | slice | list[int] | int) -> ParameterSpace:
    """The space of some of the problems, if each has its own limits."""
    return space if space.lower.ndim == 1 else ParameterSpace(space.lower[which], space.upper[which], space.inverted)
