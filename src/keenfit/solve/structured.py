"""This module runs the loop on a structured curvature, one run at a time, by answering its requests in Python."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.blas import serial_algebra
from keenfit.engine.runtime.callbacks import callback
from keenfit.engine.runtime.jit import address
from keenfit.engine.runtime.progress import progress
from keenfit.engine.targets.native import native, packed
from keenfit.solve.curvature.curvature import Curvature, Factors
from keenfit.solve.curvature.jacobian import Jacobian
from keenfit.solve.loop import algebra
from keenfit.solve.loop.state import Batch, Run, Work, run_of, scratch_length, work_in
from keenfit.solve.loop.trust_region import WORST_NOISE, advance, noise_of
from keenfit.solve.minima import Minima
from keenfit.solve.objective import Objective
from keenfit.solve.problem import Problem, Tolerance
from keenfit.solve.runs import NEGLIGIBLE_DAMPING, batch_of, settings_of

CurvatureAt = Callable[[Array, Array], Curvature]
_LONG_VECTORS = 500  # parameters, from which the loop's own passes over them are worth optimised code


def run_on_arrows(problem: Problem, starts: Array, rows: Array, tolerance: Tolerance) -> Minima:
    """Return where the loop ends from each start, on the objective's arrows."""
    settings = settings_of(problem, tolerance, NEGLIGIBLE_DAMPING)
    minima = Minima.blank(len(starts), starts.shape[1], has_matrices=tolerance.errors)
    with serial_algebra():
        _run_each(problem, batch_of(problem, minima, starts, rows), settings, problem.objective.block_arrow, minima)
    return minima


def run_on_jacobians(problem: Problem, starts: Array, rows: Array, tolerance: Tolerance, resolution: float) -> Minima:
    """Return where the loop ends from each start, on the QR decompositions of a sum of squares.

    Directions that are weaker than ``resolution`` are left alone.
    """

    def jacobian_at(theta: Array, row: Array) -> Jacobian:
        triangles = problem.objective.triangles(theta, row)
        assert triangles is not None
        return Jacobian(triangles[0], resolution)

    # A weak direction needs a long step, and it has a curvature so small that no damping is negligible.
    settings = settings_of(problem, tolerance._replace(full_steps=True), 0.0)
    minima = Minima.blank(len(starts), starts.shape[1])
    with serial_algebra(with_scipy=False):
        _run_each(problem, batch_of(problem, minima, starts, rows), settings, jacobian_at, minima)
    return minima


@np.errstate(all="ignore")
def _run_each(problem: Problem, batch: Batch, settings: bytes, curvature_at: CurvatureAt, minima: Minima) -> None:
    scratch = np.zeros(scratch_length(batch.size, True))
    machine_code = native(advance, batch.size < _LONG_VECTORS).call
    batch = batch._replace(is_structured=True)
    server = _Server(problem.objective, curvature_at, work_in(scratch, batch.size), minima.has_matrices)
    # Python's view of the loop's memory needs it flat.
    flat = batch._replace(
        states=batch.states.ravel(), trials=batch.trials.ravel(), lower=batch.lower.ravel(), upper=batch.upper.ravel()
    )
    with progress("Fits", len(minima)) as count_done:
        for k in range(len(minima)):
            server.run = run_of(flat, server.work, k)
            with callback(server.answer) as python:
                machine_code(packed(batch._replace(python=python)), settings, address(scratch), k, k + 1)  # type: ignore[arg-type]
            count_done(1)


class _Server:
    """A server answers the requests of ``loop/algebra.py`` for the present ``run``, in the loop's own memory."""

    run: Run
    _at_trial: Curvature
    _kept: Curvature
    _factors: Factors

    def __init__(self, objective: Objective, curvature_at: CurvatureAt, work: Work, has_matrices: bool) -> None:
        self.work = work
        self._objective = objective
        self._curvature_at = curvature_at
        self._has_matrices = has_matrices
        self._handlers = {
            algebra.EVALUATE: self._evaluate,
            algebra.KEEP: self._keep,
            algebra.FACTORISE: self._factorise,
            algebra.SOLVE: self._solve,
            algebra.MULTIPLY: self._multiply,
            algebra.INVERT: self._invert,
        }

    def answer(self, request: int) -> int:
        return int(self._handlers[request]())

    def _evaluate(self) -> bool:
        """Write the answer at the trial. The derivatives cost most, so a trial that is plainly worse gets none."""
        run = self.run
        size = run.size
        trial = run.trial[None, :size]
        value = self._objective.values(trial, run.row[:1]).item()
        run.answer[0] = value
        run.answer[1 : 1 + 2 * size] = 0
        progress = run.progress
        if progress.evaluations == 0 or value < progress.value + WORST_NOISE * noise_of(progress.value, progress.unit):
            self._at_trial = self._curvature_at(trial, run.row[:1])
            run.answer[1 : 1 + size] = self._at_trial.gradient
            run.answer[1 + size : 1 + 2 * size] = self._at_trial.diagonal
        return True

    def _keep(self) -> bool:
        self._kept = self._at_trial
        return True

    def _moving(self) -> tuple[Array, Array]:
        """Return the places of the moving parameters, and their scales."""
        count = int(self.run.progress.moving)
        return self.work.places[:count], 1 / self.work.inverse_scale[:count]

    def _spread(self, places: Array, entries: Array) -> Array:
        """Return a vector of all the parameters, with these entries at their places and 0 elsewhere."""
        vector = np.zeros(self.run.size)
        vector[places] = entries
        return vector

    def _factorise(self) -> bool:
        factors = self._kept.factors(self._spread(*self._moving()), self.run.progress.damping)
        if factors is not None:
            self._factors = factors
        return factors is not None

    def _solve(self) -> bool:
        places, scales = self._moving()
        vector = self.work.other[: len(places)]
        vector[:] = self._factors.solve(self._spread(places, vector * scales))[places] * scales
        return True

    def _multiply(self) -> bool:
        size = self.run.size
        self.work.product[:size] = self._kept.times(self.work.step[:size])
        return True

    def _invert(self) -> bool:
        if not self._has_matrices:
            return False
        run = self.run
        cells = run.size * run.size
        run.hessian[:cells] = self._kept.dense().ravel()
        places, _ = self._moving()
        curvatures = self._kept.diagonal[places]
        if not (curvatures > 0).all():
            return False
        factors = self._kept.factors(self._spread(places, np.sqrt(curvatures)), 0.0)
        root = None if factors is None else factors.root()
        if root is not None:
            run.root[:cells] = np.sqrt(2 * run.progress.unit) * root.ravel()
        return root is not None
