"""This module finishes the runs whose minimum lies on a wall.

A *wall* is a boundary that is not the limit of one parameter: a limit on a linear combination, a Poisson mean of 0, or
an edge of the model that rests on an event. Newton's steps run into it and get stuck. So a logarithmic barrier is put
before each wall, which makes the minimum an ordinary one just inside, and the barrier is then lowered to nothing
(Fiacco and McCormick, Nonlinear Programming, 1968).
"""

from __future__ import annotations

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.edges import edge_ahead
from keenfit.solve.loop.state import CONVERGED
from keenfit.solve.minima import Minima
from keenfit.solve.objective import Objective
from keenfit.solve.problem import Problem, Tolerance
from keenfit.solve.runs import run_loop
from keenfit.solve.space import LinearLimits
from keenfit.solve.transform import AS_GOOD_AS_INFINITE

# The height of the barrier in each stage, in χ², which is also what a wall keeps the run from gaining. A stage starts
# on the line through the last two minima, which misses by the product of their heights; so that is less than its own.
_SOFTNESSES = (1e-2, 1e-3, 1e-4, 1e-6, 1e-8)
_SOFTEST_THAT_COUNTS = 1e-3  # a lower stage may fail through rounding, and the last that converged then stands
# A stage ends within these shares of its barrier's height, so that the line through two minima is precise.
_GOAL = 1e-8
_CLOSE = 1e-3
_LEAST_EVALUATIONS = 60  # of a stage; leaving a wall takes a step for each factor of 2
_MARGINS = (1e-2, 1e-5, 0.0)  # in errors: how far inside its linear walls a run begins; the first with a value counts
_SPARE_EDGES = 8  # a corner has an edge for each parameter at most, and a stage may pass so many others on its way
_MOST_CROSSINGS = 4  # of kinks that turn out to have lower ground behind them
_REAL_GAIN = 1e-3  # in χ²


class _Barrier(Objective):
    """This is an objective with a barrier before linear walls. Its rows are runs, each with walls of its own."""

    def __init__(self, inner: Objective, rows: Array, walls: LinearLimits, heights: Array) -> None:
        self._inner = inner
        self._rows = rows
        self._walls = walls
        self._heights = heights
        self.newton = inner.newton
        self.precision = inner.precision

    def _distances(self, theta: Array, runs: Array) -> Array:
        return LinearLimits(self._walls.weights[runs], self._walls.least[runs]).distances(theta)

    def values(self, theta: Array, rows: Array) -> Array:
        distances = self._distances(theta, rows)
        inside = (distances > 0).all(axis=1)
        values = np.full(len(theta), np.inf)
        if inside.any():
            runs = rows[inside]
            barrier = -self._heights[runs] * np.log(distances[inside]).sum(axis=1)
            values[inside] = self._inner.values(theta[inside], self._rows[runs]) + barrier
        return values

    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        distances = self._distances(theta, rows)
        inside = (distances > 0).all(axis=1)
        whole = Quadratics.zeros(*theta.shape)
        whole.value[:] = np.inf
        if inside.any():
            runs = rows[inside]
            heights = self._heights[runs]
            slopes = self._walls.weights[runs] / distances[inside, :, None]  # of each logarithm
            part = self._inner.quadratics(theta[inside], self._rows[runs])
            part.value[:] -= heights * np.log(distances[inside]).sum(axis=1)
            part.gradient[:] -= heights[:, None] * slopes.sum(axis=1)
            part.hessian[:] += heights[:, None, None] * (slopes.swapaxes(1, 2) @ slopes)
            whole.packed[inside] = part.packed
        return whole


class _Stage:
    """A stage is the problem of some runs with a barrier of one height, before all the walls that are known so far."""

    def __init__(self, problem: Problem, rows: Array, walls: LinearLimits, softness: float, unit: Array) -> None:
        objective = problem.objective.softened(softness)
        self.rows = rows
        if walls.least.size:
            objective = _Barrier(objective, rows, walls, softness * unit)
            self.rows = np.arange(len(rows))
        self.problem = Problem(objective, problem.space._replace(linear_limits=None), problem.unit)
        self._softness = softness

    def first_with_a_value(self, candidates: list[Array]) -> Array:
        """Return for each run the first of these starts at which the objective exists, or else the last."""
        starts = candidates[0].copy()
        for candidate in candidates[1:]:
            is_lost = ~np.isfinite(self.problem.objective.values(starts, self.rows))
            if not is_lost.any():
                break
            starts[is_lost] = candidate[is_lost]
        return starts

    def descend(self, starts: Array, tolerance: Tolerance) -> Minima:
        most = max(tolerance.most, _LEAST_EVALUATIONS)
        centred = Tolerance(_GOAL * self._softness, _CLOSE * self._softness, most, errors=tolerance.errors)
        return run_loop(self.problem, starts, self.rows, centred)


@np.errstate(all="ignore")
def finish_along_walls(problem: Problem, minima: Minima, rows: Array, tolerance: Tolerance, is_thorough: bool) -> None:
    """Finish, in place, the runs that are stuck.

    If this ``is_thorough``, runs that start behind a wall are led in, and walls that nobody has declared count too.
    """
    finds_edges = is_thorough and not problem.objective.has_false_edges
    # The end of the floats is no wall: a run that has got there is running away.
    is_in_range = (abs(minima.theta) < AS_GOOD_AS_INFINITE).all(axis=1, where=problem.space.free)
    is_behind = ~minima.started & (is_thorough and problem.objective.has_walls)
    is_at_a_wall = minima.stuck if finds_edges else minima.blocked
    stuck = np.flatnonzero((is_at_a_wall | is_behind) & is_in_range)
    for _ in range(_MOST_CROSSINGS):
        if not stuck.size:
            return
        part = problem.of_runs(stuck)
        before = minima[stuck]
        after, met_edge = _lower_barrier(part, before, rows[stuck], tolerance, finds_edges)
        is_better = after.reached < before.reached + _REAL_GAIN * before.unit
        minima[stuck[is_better]] = after[is_better]
        # An edge that was found is only a guess at a wall. The plain objective may go on falling behind it.
        tested = stuck[is_better & met_edge]
        if not tested.size:
            return
        plain = run_loop(problem.of_runs(tested), minima.theta[tested], rows[tested], tolerance)
        has_crossed = plain.reached < minima.value[tested] - _REAL_GAIN * plain.unit
        minima[tested[has_crossed]] = plain[has_crossed]
        stuck = tested[has_crossed & plain.stuck]


def _lower_barrier(
    problem: Problem, stuck: Minima, rows: Array, tolerance: Tolerance, finds_edges: bool
) -> tuple[Minima, Array]:
    """Return the minima on the walls, with the objective's own values; and which runs have met an edge."""
    walls = _declared_walls(problem, len(stuck))
    declared = walls.least.shape[1]
    best = stuck.copy()
    evaluations = stuck.progress.evaluations.copy()
    path: list[tuple[float, Array]] = []
    for softness in _SOFTNESSES:
        has_barrier = problem.objective.has_walls or walls.least.size
        if path and not has_barrier and softness > max(tolerance.goal, _SOFTNESSES[-1]):
            continue  # the stages would differ only in their tolerance, and that of the last is the finest
        stage = _Stage(problem, rows, walls, softness, stuck.unit)
        starts = _onwards(problem, path, softness) if path else _inside(problem, stuck, walls)
        reached = stage.descend(stage.first_with_a_value(starts), tolerance)
        for _ in range(stuck.size + _SPARE_EDGES if finds_edges else 0):
            edge = edge_ahead(stage.problem, reached, stage.rows)
            if edge is None:
                break
            walls = LinearLimits(np.hstack([walls.weights, edge.weights]), np.hstack([walls.least, edge.least]))
            stage = _Stage(problem, rows, walls, softness, stuck.unit)
            reached = stage.descend(stage.first_with_a_value(_inside(problem, reached, edge)), tolerance)
        evaluations += reached.progress.evaluations
        # From here on a run has the objective's own value, and so has none while it is still behind a wall.
        reached.value[:] = problem.objective.values(reached.theta.copy(), rows)
        is_inside = reached.started & np.isfinite(reached.value)
        counts = is_inside & reached.converged & (softness <= _SOFTEST_THAT_COUNTS)
        reached.progress.status[counts] = CONVERGED
        is_kept = counts | (is_inside & ~best.converged)
        best[is_kept] = reached[is_kept]
        path.append((softness, reached.theta))
        if not reached.converged.any() or softness <= min(tolerance.goal, _SOFTEST_THAT_COUNTS):
            break
    best.progress.evaluations[:] = evaluations
    best.progress.is_regular[:] = 0
    best.progress.met_wall[:] = 1
    return best, np.asarray(walls.weights[:, declared:].any(axis=(1, 2)))


def _declared_walls(problem: Problem, count: int) -> LinearLimits:
    """Return the problem's linear limits for each run. One that no free parameter can approach is left blank."""
    space = problem.space
    if space.linear_limits is None:
        return LinearLimits(np.zeros((count, 0, space.lower.shape[-1])), np.zeros((count, 0)))
    weights = np.tile(space.linear_limits.weights, (count, 1, 1))
    is_live = (weights * space.free[..., None, :]).any(axis=2)
    return LinearLimits(weights * is_live[..., None], np.where(is_live, space.linear_limits.least, -1.0))


def _inside(problem: Problem, stuck: Minima, walls: LinearLimits) -> list[Array]:
    """Return starts near these points that keep ever less distance from the walls."""
    if not walls.least.size:
        return [stuck.theta]
    reaches = np.nan_to_num(stuck.reaches, posinf=0) * problem.space.free
    widths = np.linalg.norm(walls.weights * reaches[:, None], axis=2)
    narrower = (walls._replace(least=walls.least + margin * widths) for margin in _MARGINS)
    return [problem.space._replace(linear_limits=one).within_linear_limits(stuck.theta) for one in narrower]


def _onwards(problem: Problem, path: list[tuple[float, Array]], softness: float) -> list[Array]:
    """Return the start that the last two stages point to, if there are two, and then the last one's minimum."""
    last_softness, last = path[-1]
    if len(path) == 1:
        return [last]
    earlier_softness, earlier = path[-2]
    share = (softness - last_softness) / (last_softness - earlier_softness)
    return [problem.space.clip(last + share * np.nan_to_num(last - earlier)), last]
