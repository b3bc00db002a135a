"""A run that did not end in a clear minimum: saddles, flat directions, parameters at infinity, and kinks."""

from __future__ import annotations

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.minima.newton import step as newton
from keenfit.minima.newton.covariance import TRUSTED, Errors, analyse_singular, not_quadratic
from keenfit.minima.newton.minimiser import Minima, Tolerance, minimise, unit_of
from keenfit.minima.newton.routes import minimise_batch
from keenfit.minima.newton.structured import solve_in_all_digits
from keenfit.minima.origins import far_origin
from keenfit.minima.solution import Solution
from keenfit.solve.objective import ONLY_ROW, Objective
from keenfit.solve.space import ParameterSpace

_PROBES, _MOST_PROBINGS = 60, 30  # for each parameter; and rounds of them


def suspects(cost: Cost, space: ParameterSpace) -> Array:
    """The free parameters whose curvature could mislead: not the linear ones, nor those for which 0 stands for
    infinity."""
    free = space.free
    free[[*cost.linear(tuple(np.flatnonzero(free).tolist())), *space.transform.places]] = False
    return free


@np.errstate(all="ignore")
def starts_beside(objective: Objective, space: ParameterSpace, minimum: Minima) -> Array | None:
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


@np.errstate(all="ignore")
def examine(cost: Cost, space: ParameterSpace, objective: Objective, minimum: Minima, tolerance: Tolerance) -> Solution:
    none = np.zeros(len(cost.names), dtype=bool)
    flat, unbounded, held = none, none, space
    converged, started = minimum.status[0] == newton.CONVERGED, minimum.status[0] != newton.NO_START
    theta = minimum.theta[0]
    faint = ~(theta * theta * minimum.hessian[0].diagonal() > newton.FAINT * minimum.unit[0])
    if started and (faint.any() or not converged):
        doubtful = suspects(cost, space)
        flat = not_quadratic(objective, space, minimum, ONLY_ROW, doubtful)[0]
        absent = space.free & ~doubtful & faint
        absent[list(space.transform.places)] = False
        if (far := _at_infinity(objective, space, minimum, flat if converged else doubtful, absent)) is not None:
            candidate = space.holding(far != theta, far)
            other = minimise_batch(cost, candidate, far[None], ONLY_ROW, tolerance, space)[1]
            if other.converged[0] and other.value[0] < minimum.value[0] + _slack(minimum):
                minimum, held, unbounded = other, candidate, far != theta
                flat = not_quadratic(objective, held, minimum, ONLY_ROW, doubtful & ~unbounded)[0]
        if not minimum.converged[0] and not cost.likelihood.smooth:
            minimum = _at_kink(cost, held, objective, minimum, tolerance)
        converged = minimum.converged[0]
    errors = Errors(minimum.root[0].copy(), none)
    if started and (flat.any() or not minimum.conditioning[0] > TRUSTED):
        rest = held.holding(flat, minimum.theta[0])
        if flat.any() and not converged:
            minimum = minimise_batch(cost, rest, minimum.theta.copy(), ONLY_ROW, tolerance, space)[1]
            converged = minimum.converged[0]
        errors = analyse_singular(objective, rest, minimum, ONLY_ROW, not suspects(cost, space).any())
        is_lost = errors.undetermined.any() or not converged
        if is_lost and cost.is_linear(space) and far_origin(cost, minimum.theta[0], space.free):
            finer = solve_in_all_digits(objective, space, minimum, unit_of(cost, space))
            if finer is not None:
                return Solution.clear(cost, space, *finer)
    return Solution(
        cost,
        space,
        minimum.theta[0].copy(),
        float(minimum.value[0]),
        float(minimum.unit[0]),
        errors.root,
        bool(converged and not errors.saddle),
        bool(started),
        errors.undetermined | flat,
        unbounded,
    )


def _slack(minimum: Minima) -> float:
    """How much of its value a run may owe to rounding. One that did not end may have run far enough to lose digits."""
    return float(minimum.unit[0]) * (0.01 if minimum.status[0] == newton.CONVERGED else 0.5)


def _at_infinity(
    objective: Objective, space: ParameterSpace, minimum: Minima, candidates: Array, absent: Array
) -> Array | None:
    """The parameters, with those that the data bounds on one side only moved to where the cost has just ceased
    to change. A bound does not count if it rests on an amplitude that is as good as ``absent``."""
    far, factors = minimum.theta[0].copy(), 10.0 ** np.arange(-40, 9)
    for k in np.flatnonzero(candidates):
        points = np.tile(far, (len(factors), 1))
        points[:, k] *= 3 * factors
        if not space.lower[k] <= points[-1, k] <= space.upper[k]:
            continue
        inside, rows = np.clip(points, space.lower, space.upper), np.zeros(len(factors), dtype=np.int64)
        values = objective.values(inside, rows)
        if absent.any() and not (objective.values(inside * ~absent, rows) > minimum.value[0] + minimum.unit[0]).any():
            continue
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
            np.where(held, starts, space.lower), np.where(held, starts, space.upper), space.transform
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
            return minimum
    # With errors in x alone, a run that stalls like this has a curve that oscillates through the bars.
    has_kinks = not all(predictor.smooth for predictor, _ in cost.predictors)
    return _among_kinks(cost, space, objective, minimum, tolerance) if has_kinks else minimum


def _among_kinks(
    cost: Cost, space: ParameterSpace, objective: Objective, minimum: Minima, tolerance: Tolerance
) -> Minima:
    """Where several meet, no single parameter can be held. It counts if no probe in the errors' ellipsoid is lower."""
    rng, size = np.random.default_rng(0), len(cost.names)
    lengths = np.geomspace(0.003, 1, _PROBES * len(space.free_places))[:, None]
    for _ in range(_MOST_PROBINGS):
        if minimum.converged[0] or not (minimum.conditioning[0] > TRUSTED and minimum.edm[0] < minimum.unit[0]):
            break
        ways = rng.standard_normal((len(lengths), size)) * space.free
        steps = lengths * ways / np.linalg.norm(ways, axis=1, keepdims=True) @ minimum.root[0].T
        points = np.clip(minimum.theta + steps, space.lower, space.upper)
        values = np.nan_to_num(objective.values(points, ONLY_ROW.repeat(len(points))), nan=np.inf)
        if values.min() > minimum.value[0] - 1e-4 * minimum.unit[0]:
            minimum.status[:] = newton.CONVERGED
        else:
            minimum = minimise(objective, space, points[[values.argmin()]], ONLY_ROW, unit_of(cost, space), tolerance)
    return minimum
