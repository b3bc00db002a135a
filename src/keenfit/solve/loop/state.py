"""These records hold what the loop is told, and what it remembers of each run.

A *run* is one descent from one start. A batch has many, each on its own row of the data or within its own limits.
"""

from __future__ import annotations

from typing import NamedTuple

from keenfit.engine.targets.native import Callback, Floats, Ints, KernelCode, Overlay, integers

# The status of a run.
RUNNING = 0
CONVERGED = 1
STALLED = 2  # no step, however short, gains anything
EXHAUSTED = 3  # it has used all its evaluations
NO_START = 4  # the objective has no value at its start
BLOCKED = 5  # its steps keep running into a wall

HUGE = 1e300


class Progress(Overlay):
    """These are the single numbers of a run. Gains are in the objective's own units, and lengths in scaled ones."""

    status: float
    value: float
    unit: float  # what counts as 1 in χ² at this value
    evaluations: float
    blocked: float  # how many steps have run into a wall
    was_rejected: float  # 1 if the last trial was
    radius: float  # of the trust region
    moving: float  # how many parameters the step is being solved for
    damping: float  # of the last step, in units of each parameter's own curvature
    length: float  # of the last step
    predicted: float  # what the last step should gain
    newton_gain: float  # the same if that was a whole Newton step, and otherwise 0
    edm: float  # the estimated distance to the minimum: what is left to gain
    conditioning: float  # the least share of any parameter's curvature that the others cannot make up for
    is_regular: float  # 1 if the curvature alone gives the errors, beyond doubt
    is_stale: float  # 1 if the last step, which was not looked at, may have changed the curvature in a way that matters
    met_wall: float  # 1 if the run was finished along a wall, whose barrier is then part of its derivatives
    is_by_qr: float  # 1 if the root and the conditioning come from the Jacobian itself, and so have all its digits


HEADER = Progress.count()
VECTORS = 4  # theta, gradient, diagonal and scale follow the header. The Hessian and a root may follow those.


class Settings(NamedTuple):
    """A run ends when less than ``goal`` of χ² will be left to gain after a step that gains less than ``close``."""

    goal: float
    close: float
    least_gain: float  # in χ²: a damped step that promises less is not worth trying
    most_evaluations: int
    most_blocked: int
    full_steps: bool  # the quadratic model is trusted from the first step
    is_newton: bool  # the Hessian is exact, so convergence is quadratic
    negligible_damping: float  # so much only makes a singular curvature solvable
    dof: float  # if it is above 0, the unit of χ² is the value divided by it
    least_unit: float


class Batch(NamedTuple):
    """This is the memory of all the runs, and the source of their objective's answers.

    The answers come from the ``kernel`` if there is a ``table``, or from ``python`` if the curvature is structured.
    Otherwise they have been written to ``answers``, and the loop returns after one step.
    """

    size: int  # the number of parameters
    width: int  # the length of one run's state
    states: Floats
    numbers: Ints  # which runs go on; the next three have an entry for each of those
    rows: Ints
    trials: Floats
    answers: Floats
    lower: Floats
    upper: Floats
    limits_stride: int  # 0 if all runs have the same limits
    linear_count: int
    linear_limits: Floats  # for each, a weight for every parameter and then the least value
    kernel: KernelCode
    table: int
    careful_kernel: KernelCode  # it is asked where the first lacks a derivative, if there is a ``careful_table``
    careful_table: int
    is_structured: bool
    python: Callback


class Work(NamedTuple):
    """This is scratch memory for one step. The vectors from ``places`` to ``other`` are of the moving parameters."""

    step: Floats
    product: Floats  # the Hessian times the step
    places: Ints
    inverse_scale: Floats
    downhill: Floats  # the negative gradient, scaled
    solution: Floats
    other: Floats
    answer: Floats  # a sum of kernels uses what follows it, ``matrix`` included, as scratch for each part's answer
    matrix: Floats  # these two exist for a dense curvature only
    factor: Floats


def scratch_length(size: int, is_structured: bool) -> int:
    """Return how many numbers ``work_in`` needs."""
    return 9 * size + 1 if is_structured else 10 * size + 2 + 3 * size * size


def work_in(scratch: Floats, size: int) -> Work:
    answer = scratch[7 * size :]
    matrix = answer[1 + size + size * size :]
    return Work(
        step=scratch,
        product=scratch[size:],
        places=integers(scratch[2 * size :]),
        inverse_scale=scratch[3 * size :],
        downhill=scratch[4 * size :],
        solution=scratch[5 * size :],
        other=scratch[6 * size :],
        answer=answer,
        matrix=matrix,
        factor=matrix[size * size :],
    )


class Run(NamedTuple):
    """This is one run. ``theta`` is the best point so far, and the derivatives belong to it."""

    size: int
    progress: Progress
    theta: Floats
    gradient: Floats
    diagonal: Floats  # of the Hessian
    scale: Floats  # the root of each parameter's recent curvature
    hessian: Floats
    root: Floats  # of the covariance
    lower: Floats
    upper: Floats
    row: Ints
    trial: Floats
    answer: Floats  # at the trial: the value, the gradient, and the Hessian or else its diagonal


def run_of(batch: Batch, work: Work, k: int) -> Run:
    """Return the k-th of the runs that go on."""
    size = batch.size
    number = batch.numbers[k]
    state = batch.states[number * batch.width :]
    vectors = state[HEADER:]
    matrices = vectors[VECTORS * size :]
    is_asked = batch.table != 0 or batch.is_structured
    return Run(
        size=size,
        progress=Progress(state),
        theta=vectors,
        gradient=vectors[size:],
        diagonal=vectors[2 * size :],
        scale=vectors[3 * size :],
        hessian=matrices,
        root=matrices[size * size :],
        lower=batch.lower[number * batch.limits_stride :],
        upper=batch.upper[number * batch.limits_stride :],
        row=batch.rows[k:],
        trial=batch.trials[k * size :],
        answer=work.answer if is_asked else batch.answers[k * (1 + size + size * size) :],
    )
