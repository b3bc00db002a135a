"""Profile likelihoods: intervals, scans and contours, each as one batch of fits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.goodness import impossible
from keenfit.costs.intervals import confidence
from keenfit.engine.ir.graph import Array
from keenfit.errors import Finding, InputError, stated
from keenfit.inference.assessment.fit import Fit
from keenfit.minima.problems import problem_of
from keenfit.search.folds import unfold
from keenfit.search.scales import errors_of_scales
from keenfit.solve import profiles
from keenfit.solve.minima import Minima
from keenfit.solve.objective import ONLY_ROW

_MOST_PROFILED = 30
_ROUNDING = 1e-14  # of a value; a step this small is resolved to a per cent at best
_SURELY_PRESENT = 200.0  # ten standard deviations from 0, if the other parameters are held


class BetterMinimum(Exception):
    def __init__(self, values: Array, gain: float) -> None:
        self.values, self.gain = values, gain


class ProfilePoints(NamedTuple):
    """``rise`` is in squared standard deviations; ``values`` holds all the parameters at each point."""

    name: str
    points: Array
    rise: Array
    values: Array
    best: float
    error: float
    names: tuple[str, ...]


def held_minima(
    fit: Fit,
    held: Array,
    starts: Array,
    cost: Cost | None = None,
    fallback: Array | None = None,
    known: Array | None = None,
    stays_near: bool = False,
) -> Minima:
    """Minimise with the parameters in the mask ``held`` (problems, p) kept as in ``starts``. Where the cost does not
    exist at a start, the free parameters begin at ``fallback`` (by default, the fit's) instead. ``known`` are the
    values that other starts have led to. One that ``stays_near`` does not raise loose scales."""
    space, cost = fit.space, cost or fit.cost
    pinned = held | fit.solution.unbounded
    rows = np.arange(len(starts)) if cost.extent.batch else np.zeros(len(starts), dtype=np.int64)

    problem = problem_of(cost, space)
    safe = np.broadcast_to(fit.solution.theta if fallback is None else fallback, starts.shape)
    escapes = _inwards(fit)

    def run(which: Array | slice, theta: Array) -> Minima:
        limited = problem.holding(pinned[which], theta)
        minima = profiles.held_minima(limited, theta, rows[which], safe[which], escapes)
        if fit.searches and cost.parameters.morphs:
            errors = errors_of_scales(cost, fit.solution.root) if cost is fit.cost and not stays_near else None
            unfold(cost, limited.space, minima, rows[which], space, None if known is None else known[which], errors)
        return minima

    minima = run(slice(None), starts)
    # The shape of a background with no events would run away, to gain by being negative where the data has none.
    if fit.solution.has_lost_a_background and (phantoms := impossible(cost, space.to_user(minima.theta))).any():
        pinned = pinned | fit.solution.undetermined
        minima[phantoms] = run(phantoms, np.where(pinned & ~held, fit.solution.theta, starts)[phantoms])
    return minima


def _scales(fit: Fit) -> Array:
    errors, theta = np.sqrt((fit.root**2).sum(axis=1)), fit.solution.theta
    return np.where((errors > 0) & ~fit.solution.undetermined, errors, np.where(theta != 0, 0.5 * abs(theta), 1.0))


def _inwards(fit: Fit) -> Array:
    """Return a step of about one error off its limit for each parameter that is on one, and 0 for the others."""
    theta, space = fit.solution.theta, fit.space
    steps = np.minimum(_scales(fit), (space.upper - space.lower) / 2) * fit.solution.limited
    return np.asarray(np.where(theta - space.lower <= space.upper - theta, steps, -steps))


def following(fit: Fit, held: Array, moves: Array) -> Array:
    """The moves of the held parameters, with those of the others that follow from their correlations."""
    root, moves = fit.solution.root, moves.copy()
    sizes = np.sqrt((root**2).sum(axis=1))
    for move, mask in zip(moves, held, strict=True):
        if (sizes[mask] > 0).all():
            move[~mask] = root[~mask] @ np.linalg.lstsq(root[mask] / sizes[mask, None], move[mask] / sizes[mask])[0]
    return moves


def _refuse_better(fit: Fit, minima: Minima) -> None:
    best = int(np.argmin(np.where(minima.converged, minima.reached, np.inf)))
    gain = (fit.solution.fmin - minima.reached[best]) / fit.solution.unit
    if minima.converged[best] and gain > 0.02:
        values = fit.space.to_user(minima.theta[best])
        if not impossible(fit.cost, values[None])[0]:
            raise BetterMinimum(values, float(gain))


def crossings(fit: Fit, held: Array, moves: Array, rises: Array, logarithmic: bool = False) -> Array:
    """(rays, p): where the profile reaches ``rises`` along each ray of held parameters.

    ``moves`` is the first guess of the way there. A ray ends on a limit, or at infinity, if it does not; but
    first it slides along that limit. A ``logarithmic`` one sets out in the same way but goes on by equal factors,
    and is NaN if it does not cross.
    """
    centres = np.tile(fit.solution.theta, (len(held), 1))
    rays = profiles.Rays(centres, np.full(len(held), fit.solution.fmin), held, following(fit, held, moves), rises)

    def profile(which: Array, starts: Array, inside: Array) -> Minima:
        minima = held_minima(fit, held[which], starts, fallback=inside)
        _refuse_better(fit, minima)
        return minima

    found = profiles.crossings(fit.space, rays, profile, is_geometric=logarithmic)
    return np.where((logarithmic & ~found.has_crossed)[:, None], np.nan, found.ends)


def deviations(fit: Fit, cl: float | None) -> float:
    """How many Gaussian standard deviations a central interval reaches."""
    if cl is None:
        return 1.0
    from scipy.special import ndtri

    return float(-ndtri((1 - confidence(cl)) / 2))


def free_index(fit: Fit, name: str) -> int:
    k = fit.estimate.index(name)
    if not fit.space.free[k]:
        raise InputError(f"{name} is fixed, so it has no profile.")
    return k


def intervals(fit: Fit, which: Sequence[int], reach: float, student: bool = True) -> list[tuple[float, float]]:
    """The profile intervals of these parameters at ``reach`` standard deviations, which Student's t widens where the
    errors come from the scatter."""
    rays = np.repeat(which, 2)
    reaches = np.repeat([fit.student(k, reach) if student else reach for k in which], 2)
    held = np.eye(len(fit.values), dtype=bool)[rays]
    moves = held * (np.tile([-1, 1], len(which)) * reaches * _scales(fit)[rays])[:, None]
    unlimited = not np.isfinite([fit.space.lower[fit.space.free], fit.space.upper[fit.space.free]]).any()
    if unlimited and fit.valid and fit.cost.is_parabola(fit.space):
        ends = fit.solution.theta + moves
    else:
        rises = np.array([fit.rise_at(k, far) for k, far in zip(rays, reaches, strict=True)])
        ends, finite = np.zeros(held.shape), ~fit.solution.unbounded[rays]
        if (wide := finite & _spans_decades(fit)[rays]).any():
            ends[wide] = crossings(fit, held[wide], moves[wide], rises[wide], logarithmic=True)
        straight = finite & (~wide | np.isnan(ends).any(axis=1))
        ends[straight] = crossings(fit, held[straight], moves[straight], rises[straight])
        for ray in np.flatnonzero(~finite):
            outwards = (ray % 2 == 1) == (fit.solution.theta[rays[ray]] > 0)
            share = math.inf if outwards else _share_from_infinity(fit, held[ray], rises[ray])
            ends[ray, rays[ray]] = share * fit.solution.theta[rays[ray]]
        ends = np.clip(ends, fit.space.lower, fit.space.upper)
    pairs = ends[np.arange(len(rays)), rays].reshape(-1, 2).tolist()
    return [
        fit.space.transform.interval_to_user(k, fit.solution.theta[k], *pair)
        for k, pair in zip(which, pairs, strict=True)
    ]


def _spans_decades(fit: Fit) -> Array:
    """The amplitudes whose error exceeds them only because others can make up for a change of their size."""
    theta, wide = fit.solution.theta, np.zeros(len(fit.values), dtype=bool)
    if large := [
        k for k in np.flatnonzero((_scales(fit) > abs(theta)) & (theta != 0)).tolist() if fit.cost.linear((k,))
    ]:
        hessian = fit.cost.objective(fit.space).quadratics(theta[None], ONLY_ROW).hessian[0]
        wide[large] = (theta**2 * hessian.diagonal() > _SURELY_PRESENT * fit.solution.unit)[large]
    return wide & (not fit.cost.is_linear(fit.space))


def _share_from_infinity(fit: Fit, held: Array, rise: float) -> float:
    """At what share of its value the profile of a parameter that has run to infinity crosses, decade by decade."""
    inside, outside, theta = 0.0, -32.0, fit.solution.theta
    for count in (32, 8, 8, 8, 8, 8, 8):
        powers = np.linspace(inside, outside, count + 1)
        starts = np.clip(np.where(held, theta * 10 ** powers[1:, None], theta), fit.space.lower, fit.space.upper)
        minima = held_minima(fit, np.tile(held, (count, 1)), starts)
        _refuse_better(fit, minima)
        if not (crossed := minima.reached > fit.solution.fmin + rise).any():
            return 0.0 if count == 32 else float(10**outside)
        inside, outside = powers[crossed.argmax() :][:2]
    return float(10 ** ((inside + outside) / 2))


def profile(fit: Fit, name: str, points: Array | int, reach: float) -> tuple[ProfilePoints, BetterMinimum | None]:
    k, space, better = free_index(fit, name), fit.space, None
    if isinstance(points, int):
        value, error = fit.values[k], min(fit.estimate.errors[k], 1e3 * abs(fit.values[k]) or np.inf)
        error = error if np.isfinite(error) else abs(value) or 1.0
        try:
            [ends] = intervals(fit, [k], reach, student=False)
        except BetterMinimum as found:
            ends, better = (-np.inf, np.inf), found
        low, high = np.clip(
            np.where(np.isfinite(ends), ends, value + 2 * reach * error * np.array([-1, 1])),
            *space.user_limits()[:, k],
        )
        points = np.union1d(np.linspace(low, high, points - 1), [value])
    held = np.tile(np.arange(len(fit.values)) == k, (len(points), 1))
    targets = np.tile(fit.values, (len(points), 1))
    targets[:, k] = points
    moves = space.to_solver(targets) - fit.solution.theta
    starts = np.where(
        held,
        space.to_solver(targets),
        np.clip(
            fit.solution.theta + following(fit, held, np.nan_to_num(moves * held, posinf=0, neginf=0)),
            space.lower,
            space.upper,
        ),
    )
    minima = held_minima(fit, held, starts)
    # A neighbour's answer may lead into a lower valley than the straight path did.
    for shift in (1, -1) if len(points) > 2 else ():
        other = held_minima(fit, held, np.where(held, starts, np.roll(minima.theta, shift, axis=0)))
        lower = other.reached < minima.reached - 1e-4 * fit.solution.unit
        minima[lower] = other[lower]
    try:
        _refuse_better(fit, minima)
    except BetterMinimum as found:
        better = found
    rise, best = (minima.reached - fit.solution.fmin) / fit.units[k], (fit.values[k], fit.estimate.errors[k])
    return ProfilePoints(
        name, points, rise, space.to_user(minima.theta), float(best[0]), float(best[1]), fit.cost.names
    ), better


def _ellipse(roots: Array, scales: Array) -> Array:
    """The triangular matrix that takes the unit circle to the error ellipse of two parameters."""
    first, second = roots / scales[:, None]
    along = first @ second
    across = np.linalg.norm(second - along * first) or 1.0  # precise however strong the correlation
    return np.asarray(scales[:, None] * np.array([[1, 0], [along, across]]))


def contour(fit: Fit, a: str, b: str, cl: float | None, points: int) -> Array:
    """(points + 1, 2), closed: the region that holds both true values with this probability."""
    pair = [free_index(fit, a), free_index(fit, b)]
    if a == b:
        raise InputError("A contour needs two different parameters.")
    # The squared radius follows χ², or F where the errors come from the scatter.
    rarity, dof = -2 * math.log(1 - confidence(cl)), float(fit.dofs[pair].min())
    squared = rarity if math.isinf(dof) else dof * math.expm1(rarity / dof)
    angles = np.linspace(0, 2 * math.pi, points, endpoint=False)
    held, moves = np.zeros((points, len(fit.values)), dtype=bool), np.zeros((points, len(fit.values)))
    held[:, pair] = True
    ellipse = _ellipse(fit.root[pair], _scales(fit)[pair]) @ [np.cos(angles), np.sin(angles)]
    ellipse[abs(ellipse) < 1e-6 * abs(ellipse).max(axis=1, keepdims=True)] = 0  # or it would creep along a limit
    moves[:, pair] = math.sqrt(squared) * ellipse.T
    rises = np.full(points, fit.solution.unit * (rarity if fit.profiled & set(pair) else squared))
    if (
        fit.units[pair] != fit.solution.unit
    ).any() and fit.valid:  # one standard deviation's rise then depends on the direction
        own = _ellipse(fit.curvature_root[pair], np.linalg.norm(fit.curvature_root[pair], axis=1))
        rises *= (np.linalg.solve(own, ellipse) ** 2).sum(axis=0)
    ends = crossings(fit, held, moves, rises)
    outline = fit.space.transform.outline_to_user(fit.solution.theta, ends)[:, pair]
    return np.vstack([outline, outline[:1]])


def asymmetry(fit: Fit) -> list[Finding]:
    """A finding if a one-sigma interval differs from the symmetric error by more than a fifth."""
    solution, space = fit.solution, fit.space
    which = np.flatnonzero(space.free & ~solution.limited & ~solution.unbounded & ~solution.undetermined)
    if len(which) > _MOST_PROFILED:  # the errors of so many nuisances are seldom quoted
        which = np.array([k for k in which.tolist() if fit.cost.names[k] not in fit.priors], np.int64)
    # The errors of exact data are those of rounding, and so is the shape of its profiles.
    which = which[fit.estimate.errors[which] > _ROUNDING * abs(fit.values[which])]
    is_exact = solution.fmin <= fit.cost.likelihood.rounding * fit.cost.extent.size and fit.cost.likelihood.scatter
    if not which.size or is_exact or fit.cost.is_parabola(space):
        return []
    # Along the straight line that the correlations predict, one value on each side clears most parameters.
    rays, errors = np.repeat(which, 2), fit.estimate.errors
    held = np.eye(len(fit.values), dtype=bool)[rays]
    ends = space.to_solver(
        fit.values + held * np.nan_to_num(np.tile([-1, 1], len(which)) * errors[rays], posinf=0, neginf=0)[:, None]
    )
    points = np.clip(
        solution.theta + following(fit, held, np.nan_to_num(ends - solution.theta, posinf=0, neginf=0) * held),
        space.lower,
        space.upper,
    )
    rises = (fit.cost.objective(space).values(points, np.zeros(len(rays), dtype=np.int64)) - solution.fmin) / fit.units[
        rays
    ]
    doubtful = which[~((rises > 0.8) & (rises < 1.3)).reshape(-1, 2).all(axis=1) & (errors[which] > 0)][
        : _MOST_PROFILED if fit.cost.likelihood.compiled else 6
    ].tolist()
    try:
        found = intervals(fit, doubtful, 1.0, student=False) if doubtful else []
    except BetterMinimum as better:
        where = stated(fit.cost.names, better.values)
        return [
            Finding(
                "better-minimum",
                f"A profile met a minimum that is lower by {better.gain:.3g}, at {where}. Fit again from there.",
                fit.cost.names,
            )
        ]
    skewed = {}
    for k, (low, high) in zip(doubtful, found, strict=True):
        name, reaches = fit.cost.names[k], np.array([fit.values[k] - low, high - fit.values[k]])
        if math.isinf(errors[k]) or not (abs(reaches - errors[k]) <= 0.2 * errors[k]).all():
            down, up, error = (f"{float(f'{size:.2g}'):g}" for size in (*reaches, errors[k]))
            skewed[name] = f"{name} is −{down}/+{up}, not ±{error}"
            fit.skewed_intervals[k] = low, high
    message = f"The symmetric error misleads: by its profile, {'; '.join(skewed.values())}. Quote interval() instead."
    return [Finding("asymmetric", message, tuple(skewed))] if skewed else []
