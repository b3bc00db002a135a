"""From one start to one minimum, with everything that can be said about it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from keenfit.costs.base import Cost
from keenfit.engine.ir.graph import Array
from keenfit.objective.base import ONLY_ROW, Objective, ParameterSpace
from keenfit.solve.newton import step as newton
from keenfit.solve.newton.covariance import TRUSTED, Errors, analyse_singular, not_quadratic, root_of
from keenfit.solve.newton.logarithms import continue_in_logarithms
from keenfit.solve.newton.minimiser import Minima, Tolerance, Unit, minimise, of_problems, unit_of
from keenfit.solve.newton.polish import polish
from keenfit.solve.newton.secant import Secant

PRECISE = Tolerance(1e-13, most=1500)
PRECISE_SQUARES = Tolerance(1e-17, most=1500)  # Gauss-Newton gains digits slowly, and certified results have many
_APPROACH = Tolerance(1e-3, 0.1, 60)
_ONE_STEP = Tolerance(1e4, 100, 60)  # from the minimum of a smaller sample
_SMALLEST_SAMPLE, _LARGEST_SAMPLE = 1 << 11, 1 << 20


@dataclass(frozen=True)
class Solution:
    """``theta`` and ``covariance`` are in the solver's space. ``unbounded`` parameters have run to infinity."""

    cost: Cost
    space: ParameterSpace
    theta: Array
    fmin: float
    unit: float
    converged: bool
    started: bool
    covariance: Array
    undetermined: Array
    unbounded: Array
    precise_root: Array | None = None

    @cached_property
    def values(self) -> Array:
        return self.space.flipped(self.theta)

    @cached_property
    def root(self) -> Array:
        return root_of(self.covariance) if self.precise_root is None else self.precise_root

    @property
    def errors(self) -> Array:
        """From the curvature alone, in the user's terms."""
        errors = np.sqrt(abs(self.covariance.diagonal()))
        for k in self.space.inverted:
            errors[k] *= min(abs(self.values[k]), 1e100) ** 2
        return np.asarray(errors)

    @cached_property
    def sound(self) -> bool:
        return self.converged and not self.undetermined.any()

    @cached_property
    @np.errstate(all="ignore")
    def limited(self) -> Array:
        """On a limit, or as near to one as the cost lets it come."""
        distance = np.minimum(self.theta - self.space.lower, self.space.upper - self.theta)
        return np.asarray(
            (distance * distance <= 1e-8 * self.covariance.diagonal()) & self.space.free & ~self.unbounded
        )

    @cached_property
    def misfit(self) -> float:
        fitted = int(np.count_nonzero(self.space.free))
        return float(self.cost.misfit(self.values[None], np.array([self.fmin]), fitted)[0]) if self.started else np.inf

    @cached_property
    def collapse(self) -> tuple[Cost, int] | None:
        """The part and the event on which the density has shrunk to a spike, if it has."""
        for part, places in self.cost.parts if self.started and not self.sound else ():
            if (event := part.spike(self.values[places])) is not None:
                return part, event
        return None


def minimise_batch(
    cost: Cost,
    space: ParameterSpace,
    starts: Array,
    rows: Array,
    tolerance: Tolerance,
    base: ParameterSpace | None = None,
) -> tuple[Objective, Minima]:
    """Minimise a batch by the cheapest safe route. ``base`` is the common space, if each problem has its own limits."""
    unit, base = unit_of(cost, base or space), base or space
    if not cost.traced:
        nearly = (
            Tolerance(1e-7, 1e-3, 40, tolerance.full_steps)
            if cost.is_squares
            else Tolerance(5e-7, 2e-4, 40, tolerance.full_steps)
        )
        rough = cost.objective(base, rough=True)
        rough = Secant(rough) if len(starts) == 1 and not cost.is_squares else rough
        approach = minimise(rough, space, starts, rows, unit, nearly)
        starts = np.where(approach.started[:, None], approach.theta, starts)
        tolerance = tolerance._replace(goal=max(tolerance.goal, 1e-12), most=min(tolerance.most, 300))
        if not cost.is_squares:  # a Hessian takes p² calls, and one from 0.002σ away is right to a thousandth
            tolerance = tolerance._replace(goal=max(tolerance.goal, 1e-10), close=max(tolerance.close, 5e-6))
    objective = cost.objective(base)
    minima = minimise(objective, space, starts, rows, unit, tolerance)
    if minima.conditioning.min() < 1e-3:
        continue_in_logarithms(cost, objective, space, minima, rows, unit, tolerance)
        if objective.newton:
            # The Hessian belongs to the point before the last step. In a curved valley that hides a degeneracy.
            again = np.flatnonzero((minima.conditioning < 1e-3) & (minima.status == newton.CONVERGED))
            repeated = minimise(
                objective,
                of_problems(space, again),
                minima.theta[again],
                rows[again],
                unit,
                tolerance._replace(goal=1e-20, close=1e-12, most=20),
            )
            better = repeated.started & (repeated.status != newton.EXHAUSTED)
            minima.states[again[better]] = repeated.states[better]
        polish(objective, space, minima, rows, unit)
    return objective, minima


def suspects(cost: Cost, space: ParameterSpace) -> Array:
    """The free parameters whose curvature could mislead: not the linear ones, nor those for which 0 stands for
    infinity."""
    free = space.free
    free[[*cost.linear(tuple(np.flatnonzero(free).tolist())), *space.inverted]] = False
    return free


def descend(cost: Cost, space: ParameterSpace, start: Array, full_steps: bool = False) -> Solution:
    theta = space.flipped(start)[None]
    cost = cost.adapted(start)
    if cost.size > 8 * _SMALLEST_SAMPLE and not full_steps:
        theta = _approach(cost, space, theta)
    tolerance = (PRECISE_SQUARES if cost.is_squares and cost.size < 1 << 14 else PRECISE)._replace(
        full_steps=full_steps
    )
    for remaining in range(40 if cost.robust_scale else 4, -1, -1):
        objective, minimum = minimise_batch(cost, space, theta, ONLY_ROW, tolerance)
        if (
            not (remaining and minimum.status[0] != newton.NO_START)
            or (finer := cost.adapted(space.flipped(minimum.theta[0]))) is cost
        ):
            break
        # A run that failed may have fallen between the nodes of an integral; it then starts afresh.
        cost, theta = finer, minimum.theta if minimum.converged[0] or finer.robust_scale else theta
    if not minimum.conditioning[0] > 0 and (starts := _nudge(objective, space, minimum)) is not None:
        tries = minimise_batch(cost, space, starts, np.zeros(len(starts), dtype=np.int64), tolerance)[1]
        best = int(np.argmin(np.where(tries.converged, tries.reached, np.inf)))
        if tries.converged[best] and not tries.reached[best] > minimum.reached[0] - 1e-3 * tries.unit[best]:
            minimum = tries[[best]]
    return _examine(cost, space, objective, minimum, tolerance)


@np.errstate(all="ignore")
def _nudge(objective: Objective, space: ParameterSpace, minimum: Minima) -> Array | None:
    """Starts beside a point that has no way down: a saddle, or one where the value exists but its slope does not."""
    theta, free = minimum.theta[0], np.flatnonzero(space.free)
    if not free.size or not np.isfinite(minimum.value[0]):
        return None
    if not minimum.started[0]:
        steps = np.diag(1e-6 * np.where(theta != 0, abs(theta), 1))[free]
    elif minimum.converged[0] and objective.newton:
        hessian = minimum.hessian[0][np.ix_(free, free)]
        scale = np.sqrt(abs(hessian.diagonal()))
        scale[scale == 0] = 1
        values, vectors = np.linalg.eigh(np.nan_to_num(hessian / scale / scale[:, None], posinf=0, neginf=0))
        if not values[0] < -1e-3:
            return None
        steps = np.zeros((1, len(theta)))
        steps[0, free] = vectors[:, 0] / scale * np.sqrt(0.1 * minimum.unit[0] / -values[0])
    else:
        return None
    return np.vstack([theta + steps, theta - steps])


def _approach(cost: Cost, space: ParameterSpace, theta: Array) -> Array:
    """Converge on ever larger samples, so that the whole data needs two or three passes."""
    sizes = [
        size
        for size in (cost.size >> 8, cost.size >> 5, min(cost.size >> 2, _LARGEST_SAMPLE))
        if _SMALLEST_SAMPLE <= size <= _LARGEST_SAMPLE
    ]
    tolerance = _APPROACH
    for size in sizes:
        if (sample := cost.thinned(size)) is cost:
            break
        gain, unit = cost.size / size, unit_of(sample, space)
        objective = sample.objective(space, rough=not cost.traced)
        minimum = minimise(objective, space, theta, ONLY_ROW, Unit(unit.dof / gain, unit.floor * gain), tolerance)
        # A sample too small to show a weak signal would lead away from it.
        found = minimum.theta[0]
        with np.errstate(all="ignore"):
            errors = np.sqrt(minimum.covariance[0].diagonal() * minimum.unit[0])
        clear = ~space.free | (np.minimum(found - space.lower, space.upper - found) > 3 * errors)
        clear &= ~space.free | ~_amplitudes(cost, space) | (abs(found) > 3 * errors)
        if minimum.converged[0] and minimum.conditioning[0] > TRUSTED and clear.all():
            theta, tolerance = minimum.theta, _ONE_STEP
    return theta


def _amplitudes(cost: Cost, space: ParameterSpace) -> Array:
    chosen = np.zeros(len(cost.names), dtype=bool)
    chosen[list(cost.linear(tuple(np.flatnonzero(space.free).tolist())))] = True
    return chosen


@np.errstate(all="ignore")
def _examine(
    cost: Cost, space: ParameterSpace, objective: Objective, minimum: Minima, tolerance: Tolerance
) -> Solution:
    none = np.zeros(len(cost.names), dtype=bool)
    flat, unbounded, held = none, none, space
    converged, started = minimum.status[0] == newton.CONVERGED, minimum.status[0] != newton.NO_START
    theta = minimum.theta[0]
    if started and not (converged and (theta * theta * minimum.hessian[0].diagonal() > 0.02 * minimum.unit[0]).all()):
        doubtful = suspects(cost, space)
        flat = not_quadratic(objective, space, minimum, ONLY_ROW, doubtful)[0]
        if (far := _at_infinity(objective, space, minimum, flat if converged else doubtful)) is not None:
            candidate = space.holding(far != theta, far)
            other = minimise_batch(cost, candidate, far[None], ONLY_ROW, tolerance, space)[1]
            if other.converged[0] and other.value[0] < minimum.value[0] + _slack(minimum):
                minimum, held, unbounded = other, candidate, far != theta
                flat = not_quadratic(objective, held, minimum, ONLY_ROW, doubtful & ~unbounded)[0]
        if not minimum.converged[0] and not cost.smooth:
            minimum = _at_kink(cost, held, objective, minimum, tolerance)
        converged = minimum.converged[0]
    unit, errors = float(minimum.unit[0]), None
    covariance = minimum.covariance[0] * unit
    if started and (flat.any() or not minimum.conditioning[0] > TRUSTED):
        rest = held.holding(flat, minimum.theta[0])
        if flat.any() and not converged:
            minimum = minimise_batch(cost, rest, minimum.theta.copy(), ONLY_ROW, tolerance, space)[1]
            converged, unit = minimum.converged[0], float(minimum.unit[0])
        errors = analyse_singular(objective, rest, minimum, ONLY_ROW, not suspects(cost, space).any())
        covariance = errors.root @ errors.root.T
    errors = errors or Errors(covariance, none)
    return Solution(
        cost,
        space,
        minimum.theta[0].copy(),
        float(minimum.value[0]),
        unit,
        bool(converged and not errors.saddle),
        bool(started),
        covariance,
        errors.undetermined | flat,
        unbounded,
        None if errors.root is covariance else errors.root,
    )


def _slack(minimum: Minima) -> float:
    """How much of its value a run may owe to rounding. One that did not end may have run far enough to lose digits."""
    return float(minimum.unit[0]) * (0.01 if minimum.status[0] == newton.CONVERGED else 0.5)


def _at_infinity(objective: Objective, space: ParameterSpace, minimum: Minima, candidates: Array) -> Array | None:
    """The parameters, with those that the data bounds on one side only moved to where the cost has just ceased
    to change."""
    far, factors = minimum.theta[0].copy(), 10.0 ** np.arange(-40, 9)
    for k in np.flatnonzero(candidates):
        points = np.tile(far, (len(factors), 1))
        points[:, k] *= 3 * factors
        if not space.lower[k] <= points[-1, k] <= space.upper[k]:
            continue
        values = objective.values(np.clip(points, space.lower, space.upper), np.zeros(len(factors), dtype=np.int64))
        rises, steps = values - minimum.value[0], abs(np.diff(values)) < 1e-4 * minimum.unit[0]
        bounded = np.logical_or.accumulate(rises > minimum.unit[0])
        still = steps[:-1] & steps[1:] & (bounded & (rises < _slack(minimum)))[:-2]
        if still.any() and not (rises[still.argmax() : still.argmax() + 5] > _slack(minimum)).any():
            far = points[still.argmax()]
    return far if (far != minimum.theta[0]).any() else None


def _at_kink(cost: Cost, space: ParameterSpace, objective: Objective, minimum: Minima, tolerance: Tolerance) -> Minima:
    """A minimum on a kink has no zero gradient.

    It counts if the others converge with one parameter held, and moving that one either way makes the fit worse.
    """
    free = np.flatnonzero(space.free)
    with np.errstate(all="ignore"):
        nudges = np.nan_to_num(0.003 * np.sqrt(2 * minimum.unit[0] / abs(minimum.hessian[0].diagonal())), posinf=0)
    for _ in range(8):
        starts = np.tile(minimum.theta, (3 * len(free), 1))
        held = np.eye(len(cost.names), dtype=bool)[np.repeat(free, 3)]
        starts = np.clip(starts + held * np.tile([0, -1, 1], len(free))[:, None] * nudges, space.lower, space.upper)
        limits = ParameterSpace(
            np.where(held, starts, space.lower), np.where(held, starts, space.upper), space.inverted
        )
        tries = minimise(
            objective,
            limits,
            starts,
            np.zeros(len(starts), dtype=np.int64),
            unit_of(cost, space),
            tolerance._replace(most=100),
        )
        best = int(np.argmin(tries.reached - 1e-7 * tries.unit * (np.arange(len(starts)) % 3 == 0) * tries.converged))
        if best % 3 == 0 and tries.converged[best]:
            found = tries[[best]]
            found.conditioning[:] = 0  # its covariance left out the parameter that was held
            return found
        minimum = minimise(objective, space, tries.theta[[best]], ONLY_ROW, unit_of(cost, space), tolerance)
        if minimum.converged[0]:
            break
    return minimum
