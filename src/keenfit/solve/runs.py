"""This module hands a batch of runs to the loop, with the curvature that suits their problem."""

from __future__ import annotations

import sys
from functools import partial

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import PARTS, cached
from keenfit.engine.runtime.jit import address
from keenfit.engine.runtime.threads import in_parallel
from keenfit.engine.targets.native import native, packed
from keenfit.solve.loop.state import NO_START, RUNNING, Batch, Settings, scratch_length
from keenfit.solve.loop.trust_region import advance
from keenfit.solve.minima import Minima
from keenfit.solve.objective import ONLY_ROW
from keenfit.solve.problem import Problem, Tolerance, Unit

NEGLIGIBLE_DAMPING = 1e-10  # so much only makes a singular Hessian solvable
_MOST_BLOCKED = 6  # steps; a wild start loses a few to the walls, and a minimum on one loses every other
_LARGE = 80  # parameters, from which LAPACK's quicker algebra outweighs the calls of Python
_ALGEBRA_AT_ONCE = 20_000_000  # runs times p³; Ctrl-C is seen between the calls
_WORK_AT_ONCE = 1_000_000  # operations in one step of all the runs of a native call, which is about 0.1 ms
_LITTLE_ALGEBRA = 600  # runs times p³; below it, optimising the loop's code would take longer than it saves
_NOTHING = np.zeros(1)


def run_loop(problem: Problem, starts: Array, rows: Array, tolerance: Tolerance) -> Minima:
    """Return where the loop ends from each start. ``rows`` says which row of the data each run fits."""
    count, size = starts.shape
    objective = problem.objective
    if objective.has_blocks or size >= _LARGE:
        from keenfit.solve.structured import run_on_arrows

        return run_on_arrows(problem, starts, rows, tolerance)
    minima = Minima.blank(count, size)
    batch = batch_of(problem, minima, starts, rows)
    settings = settings_of(problem, tolerance, NEGLIGIBLE_DAMPING)
    machine_code = native(advance, count * size**3 < _LITTLE_ALGEBRA).call

    def advance_some(batch: Batch, step: int, first: int) -> int:
        scratch = np.empty(scratch_length(size, False))
        return int(machine_code(packed(batch), settings, address(scratch), first, min(first + step, len(batch.trials))))

    kernel = objective.for_native_loop()
    step = 0 if kernel is None else _WORK_AT_ONCE // (kernel.work + size**3)
    if kernel is not None and step:
        with_kernel = batch._replace(kernel=kernel.function, table=kernel.table)  # type: ignore[arg-type]
        if count <= step:
            running = advance_some(with_kernel, step, 0)
        else:
            running = sum(in_parallel(partial(advance_some, with_kernel, step), range(0, count, step)))
    else:
        np.clip(batch.trials, batch.lower, batch.upper, out=batch.trials)
        running = int(np.count_nonzero(minima.progress.status == RUNNING))
    # What the loop cannot evaluate by itself, Python does for all the runs at once.
    step = max(_ALGEBRA_AT_ONCE // size**3, 1)
    while running:
        if running < len(batch.numbers):
            goes_on = minima.progress.status[batch.numbers] == RUNNING
            batch = batch._replace(
                numbers=batch.numbers[goes_on], rows=batch.rows[goes_on], trials=batch.trials[goes_on]
            )
        batch = batch._replace(answers=objective.quadratics(batch.trials, batch.rows).packed)
        running = sum([advance_some(batch, step, first) for first in range(0, running, step)])
    return minima


def batch_of(problem: Problem, minima: Minima, starts: Array, rows: Array) -> Batch:
    """Return the loop's memory for runs from these starts, with no source of answers yet."""
    count, size = starts.shape
    space = problem.space
    trials = np.array(starts, np.float64, order="C")
    linear_limits = _NOTHING
    if space.linear_limits is not None:
        linear_limits = np.column_stack([space.linear_limits.weights, space.linear_limits.least])
        trials = space.within_linear_limits(trials)
        is_beyond = ~space.allows(trials)
        minima.theta[is_beyond] = trials[is_beyond]
        minima.value[is_beyond] = np.inf
        minima.progress.status[is_beyond] = NO_START
    return Batch(
        size,
        minima.states.shape[1],
        minima.states,
        ONLY_ROW if count == 1 else np.arange(count),
        rows if rows is ONLY_ROW else np.ascontiguousarray(rows, np.int64),
        trials,
        _NOTHING,
        np.ascontiguousarray(space.lower),
        np.ascontiguousarray(space.upper),
        0 if space.lower.ndim == 1 else size,
        0 if space.linear_limits is None else len(linear_limits),
        linear_limits,
        0,  # type: ignore[arg-type]
        0,
        False,
        0,  # type: ignore[arg-type]
    )


def settings_of(problem: Problem, tolerance: Tolerance, negligible_damping: float) -> bytes:
    """Return the loop's settings, packed."""
    objective = problem.objective
    has_walls = objective.has_walls or problem.space.linear_limits is not None
    return _packed_settings(tolerance, problem.unit, objective.newton, has_walls, negligible_damping)


@cached(PARTS)
def _packed_settings(
    tolerance: Tolerance, unit: Unit, is_newton: bool, has_walls: bool, negligible_damping: float
) -> bytes:
    settings = Settings(
        goal=tolerance.goal,
        close=tolerance.close,
        most_evaluations=tolerance.most,
        most_blocked=_MOST_BLOCKED if has_walls else sys.maxsize,
        full_steps=tolerance.full_steps,
        is_newton=is_newton,
        negligible_damping=negligible_damping,
        dof=unit.dof,
        least_unit=unit.least,
    )
    return packed(settings)
