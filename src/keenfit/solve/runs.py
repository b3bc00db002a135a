"""This module hands a batch of runs to the loop, with the curvature that suits their problem."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import PARTS, cached
from keenfit.engine.runtime.jit import address
from keenfit.engine.runtime.kernel import NativeCall
from keenfit.engine.runtime.threads import in_parallel
from keenfit.engine.targets.native import native, packed
from keenfit.solve.loop.state import NO_START, RUNNING, Batch, Settings, scratch_length
from keenfit.solve.loop.trust_region import advance
from keenfit.solve.minima import Minima
from keenfit.solve.objective import ONLY_ROW, Objective
from keenfit.solve.problem import Problem, Tolerance, Unit

NEGLIGIBLE_DAMPING = 1e-10  # so much only makes a singular Hessian solvable
_MOST_BLOCKED = 6  # steps; a wild start loses a few to the walls, and a minimum on one loses every other
_LEAST_GAIN = 1e-11  # in χ², of a damped step
_LEAST_GAIN_AT_A_JUMP = 1e-4  # no minimum lies at a false edge, so creeping up to one is wasted
_LARGE = 80  # parameters, from which LAPACK's quicker algebra outweighs the calls of Python
_ALGEBRA_AT_ONCE = 20_000_000  # runs times p³; Ctrl-C is seen between the calls
_WORK_AT_ONCE = 1_000_000  # operations in one step of all the runs of a native call, which is about 0.1 ms
_LITTLE_ALGEBRA = 600  # runs times p³; below it, optimising the loop's code would take longer than it saves
_NOTHING = np.zeros(1)
_NO_FUNCTION: Any = 0  # machine code takes a function as its address
_NO_KERNEL = NativeCall(_NO_FUNCTION, 0, 0)


def run_loop(problem: Problem, starts: Array, rows: Array, tolerance: Tolerance) -> Minima:
    """Return where the loop ends from each start. ``rows`` says which row of the data each run fits."""
    count, size = starts.shape
    objective = problem.objective
    if objective.has_blocks or size >= _LARGE:
        from keenfit.solve.structured import run_on_arrows

        return run_on_arrows(problem, starts, rows, tolerance)
    minima = Minima.blank(count, size)
    settings = settings_of(problem, tolerance, NEGLIGIBLE_DAMPING)
    machine_code = native(advance, count * size**3 < _LITTLE_ALGEBRA).call
    kernel = objective.for_native_loop()
    at_once = 0 if kernel is None else _WORK_AT_ONCE // (kernel.work + size**3)
    if kernel is None or not at_once:
        _feed(machine_code, settings, objective, batch_of(problem, minima, starts, rows), minima)
        return minima
    batch = batch_of(problem, minima, starts, rows, kernel)
    if not _advance_all(machine_code, settings, batch, at_once):
        return minima
    # The kernel has met a derivative that needs its careful version, which is compiled only now.
    careful = objective.careful_for_native_loop()
    if careful is None:
        _feed(machine_code, settings, objective, batch._replace(table=0), minima)
    else:
        function: Any = careful.function
        batch = batch._replace(careful_kernel=function, careful_table=careful.table)
        _advance_all(machine_code, settings, batch, at_once)
    return minima


def _advance_all(machine_code: Any, settings: bytes, batch: Batch, at_once: int) -> int:
    """Advance all the runs of a batch that has a kernel, so many in each call. Return how many of them go on."""
    count = len(batch.numbers)
    if count <= at_once:
        return _advance(machine_code, settings, batch, count, 0)
    return sum(in_parallel(partial(_advance, machine_code, settings, batch, at_once), range(0, count, at_once)))


def _advance(machine_code: Any, settings: bytes, batch: Batch, count: int, first: int) -> int:
    """Advance up to ``count`` runs of the batch, from the ``first``. Return how many of them go on."""
    scratch = np.empty(scratch_length(batch.size, False))
    last = min(first + count, len(batch.numbers))
    running: int = machine_code(packed(batch), settings, address(scratch), first, last)
    return running


def _feed(machine_code: Any, settings: bytes, objective: Objective, batch: Batch, minima: Minima) -> None:
    """Take the runs to their ends step by step, with Python evaluating the trials of all at once."""
    np.clip(batch.trials, batch.lower, batch.upper, out=batch.trials)
    at_once = max(_ALGEBRA_AT_ONCE // batch.size**3, 1)
    statuses = minima.progress.status
    running = int(np.count_nonzero(statuses == RUNNING))
    while running:
        if running < len(batch.numbers):
            goes_on = statuses[batch.numbers] == RUNNING
            batch = batch._replace(
                numbers=batch.numbers[goes_on], rows=batch.rows[goes_on], trials=batch.trials[goes_on]
            )
        batch = batch._replace(answers=objective.quadratics(batch.trials, batch.rows).packed)
        running = sum([_advance(machine_code, settings, batch, at_once, first) for first in range(0, running, at_once)])


def batch_of(problem: Problem, minima: Minima, starts: Array, rows: Array, kernel: NativeCall = _NO_KERNEL) -> Batch:
    """Return the loop's memory for runs from these starts. One that cannot meet the linear limits has ended already."""
    count, size = starts.shape
    space = problem.space
    trials = np.array(starts, np.float64, order="C")
    linear_limits = _NOTHING
    if space.linear_limits is not None:
        linear_limits = np.column_stack([space.linear_limits.weights, space.linear_limits.least])
        trials = np.ascontiguousarray(space.within_linear_limits(trials))
        is_beyond = ~space.allows(trials)
        minima.theta[is_beyond] = trials[is_beyond]
        minima.value[is_beyond] = np.inf
        minima.progress.status[is_beyond] = NO_START
    function: Any = kernel.function
    return Batch(
        size=size,
        width=minima.states.shape[1],
        states=minima.states,
        numbers=ONLY_ROW if count == 1 else np.arange(count),
        rows=rows if rows is ONLY_ROW else np.ascontiguousarray(rows, np.int64),
        trials=trials,
        answers=_NOTHING,
        lower=np.ascontiguousarray(space.lower),
        upper=np.ascontiguousarray(space.upper),
        limits_stride=0 if space.lower.ndim == 1 else size,
        linear_count=0 if space.linear_limits is None else len(linear_limits),
        linear_limits=linear_limits,
        kernel=function,
        table=kernel.table,
        careful_kernel=_NO_FUNCTION,
        careful_table=0,
        is_structured=False,
        python=_NO_FUNCTION,
    )


def settings_of(problem: Problem, tolerance: Tolerance, negligible_damping: float) -> bytes:
    """Return the loop's settings, packed."""
    objective = problem.objective
    has_walls = objective.has_walls or problem.space.linear_limits is not None
    least_gain = _LEAST_GAIN_AT_A_JUMP if objective.has_false_edges else _LEAST_GAIN
    return _packed_settings(tolerance, problem.unit, objective.newton, has_walls, negligible_damping, least_gain)


@cached(PARTS)
def _packed_settings(
    tolerance: Tolerance, unit: Unit, is_newton: bool, has_walls: bool, negligible_damping: float, least_gain: float
) -> bytes:
    settings = Settings(
        goal=tolerance.goal,
        close=tolerance.close,
        least_gain=least_gain,
        most_evaluations=tolerance.most,
        most_blocked=_MOST_BLOCKED if has_walls else sys.maxsize,
        full_steps=tolerance.full_steps,
        is_newton=is_newton,
        negligible_damping=negligible_damping,
        dof=unit.dof,
        least_unit=unit.least,
    )
    return packed(settings)
