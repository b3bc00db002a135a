"""These operations are all that the loop asks of a curvature.

A dense one is handled here, in machine code. For a structured one, a Jacobian or an arrow, each operation is a request
to Python, where LAPACK does the work; ``solve/structured.py`` answers them.
"""

from __future__ import annotations

from math import isfinite, sqrt

from keenfit.engine.math.triangular import backward, cholesky, forward
from keenfit.engine.targets.native import Floats
from keenfit.solve.loop.state import Batch, Run, Work

# The requests.
EVALUATE = 0
KEEP = 1
FACTORISE = 2
SOLVE = 3
MULTIPLY = 4
INVERT = 5


def has_finite_answer(batch: Batch, run: Run) -> bool:
    """Return whether the value at the trial is finite, and so are the derivatives by the free parameters."""
    size = run.size
    gradient = run.answer[1:]
    curvature = gradient[size:]
    total = run.answer[0]
    for i in range(size):
        if run.lower[i] == run.upper[i]:
            continue
        total += gradient[i]
        if batch.is_structured:
            total += curvature[i]
            continue
        for j in range(i + 1):
            if run.lower[j] < run.upper[j]:
                total += curvature[i * size + j]
    return isfinite(total)


def keep_curvature(batch: Batch, run: Run) -> None:
    """Make the curvature at the trial the one that the next steps are solved with."""
    size = run.size
    curvature = run.answer[1 + size :]
    if batch.is_structured:
        batch.python(KEEP)
        for i in range(size):
            run.diagonal[i] = curvature[i]
        return
    for i in range(size * size):
        run.hessian[i] = curvature[i]
    for i in range(size):
        run.diagonal[i] = curvature[i * size + i]


def select_moving(batch: Batch, run: Run, work: Work, count: int) -> None:
    """Restrict the curvature to the first ``count`` of the listed parameters, in their scaled units."""
    run.progress.moving = count
    if batch.is_structured:
        return
    for a in range(count):
        row = run.hessian[work.places[a] * run.size :]
        for b in range(a + 1):
            work.matrix[a * count + b] = row[work.places[b]] * work.inverse_scale[a] * work.inverse_scale[b]


def factorise(batch: Batch, run: Run, work: Work, damping: float) -> bool:
    """Factorise the selected curvature with this added to its diagonal. Return whether it is positive definite."""
    run.progress.damping = damping
    if batch.is_structured:
        return batch.python(FACTORISE) > 0
    return cholesky(work.matrix, damping, work.factor, int(run.progress.moving))


def solve(batch: Batch, run: Run, work: Work, right: Floats) -> None:
    """Divide ``right`` by the factorised curvature, into ``work.other``."""
    count = int(run.progress.moving)
    if batch.is_structured:
        for a in range(count):
            work.other[a] = right[a]
        batch.python(SOLVE)
        return
    forward(work.factor, right, work.other, count)
    backward(work.factor, work.other, count)


def multiply(batch: Batch, run: Run, work: Work) -> None:
    """Multiply the step by the Hessian, into ``work.product``."""
    if batch.is_structured:
        batch.python(MULTIPLY)
        return
    size = run.size
    for i in range(size):
        total = 0.0
        for j in range(size):
            if work.step[j] != 0:  # the derivatives by a fixed parameter may not exist
                total += run.hessian[i * size + j] * work.step[j]
        work.product[i] = total


def invert(batch: Batch, run: Run, work: Work) -> bool:
    """Write a root of the free parameters' covariance. Return False if their curvature is not positive definite."""
    count = 0
    for i in range(run.size):
        if run.lower[i] < run.upper[i]:
            work.places[count] = i
            work.inverse_scale[count] = 1.0
            count += 1
    select_moving(batch, run, work, count)
    if batch.is_structured:
        return batch.python(INVERT) > 0
    if not cholesky(work.matrix, 0.0, work.factor, count):
        return False
    for a in range(count):
        for b in range(count):
            work.other[b] = sqrt(2 * run.progress.unit) if a == b else 0.0
        forward(work.factor, work.other, work.other, count)
        for b in range(a, count):
            run.root[work.places[a] * run.size + work.places[b]] = work.other[b]
    return True
