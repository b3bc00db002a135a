"""Fit every row of a batch: together where that is plain, and one by one where a row needs care."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from keenfit.costs.base import Cost
from keenfit.engine.ir.graph import Array
from keenfit.objective.base import ParameterSpace
from keenfit.solve.newton.covariance import TRUSTED, not_quadratic
from keenfit.solve.newton.descent import Solution, descend, minimise_batch, suspects
from keenfit.solve.newton.minimiser import Tolerance, minimise, unit_of
from keenfit.solve.search.exploration import draw_starts, search_minimum, solve_linear
from keenfit.solve.search.symmetries import canonicalise
from keenfit.solve.strategy import is_convex

_IN_BATCH = Tolerance(1e-10, 1e-5, 200)
_BAD_FIT = 4.5  # standard deviations; among thousands of sound rows, fewer would be met by chance
_MOST_IN_VAIN = 3


@dataclass
class Rows:
    """In the solver's space. ``unknown`` marks the parameters that have run to infinity."""

    theta: Array
    covariance: Array
    fmin: Array
    unit: Array
    valid: Array
    unknown: Array

    def take(self, k: int, solution: Solution) -> None:
        self.theta[k], self.covariance[k], self.unit[k] = solution.theta, solution.covariance, solution.unit
        self.fmin[k], self.valid[k] = solution.fmin if solution.started else np.inf, solution.sound
        self.unknown[k] = solution.unbounded


def solved_rows(cost: Cost, space: ParameterSpace, starts: Array) -> Rows:
    """``starts`` is (rows, p), in the solver's space."""
    rows, usable = np.arange(len(starts)), np.ones(len(starts), dtype=bool) if cost.bad_rows is None else ~cost.bad_rows
    full_steps = cost.is_squares and is_convex(cost, space)
    objective, minima = minimise_batch(cost, space, starts, rows, _IN_BATCH._replace(full_steps=full_steps))
    plain = minima.converged & (minima.conditioning > TRUSTED) & (not cost.robust_scale) & usable
    if (doubtful := suspects(cost, space)).any():
        plain &= ~not_quadratic(objective, space, minima, rows, doubtful).any(axis=1)
    if stricter := cost.stricter():
        theta = minima.theta.copy()
        plain &= abs(stricter.objective(space).values(theta, rows) - objective.values(theta, rows)) < 1e-4 * minima.unit
    covariance = minima.covariance * minima.unit[:, None, None]
    found = Rows(
        minima.theta.copy(),
        covariance,
        np.where(usable, minima.reached, np.inf),
        minima.unit.copy(),
        plain,
        np.zeros(starts.shape, dtype=bool),
    )
    for k in np.flatnonzero(~plain & usable & minima.started).tolist():
        found.take(k, descend(cost.row(k), space, space.flipped(minima.theta[k] if minima.converged[k] else starts[k])))
    return found


def best_of(cost: Cost, space: ParameterSpace, rows: Array, bank: Array, keep: int = 3) -> tuple[Array, Array]:
    """For each of these rows, the best minimum reached from a bank of candidates that all share, and its value."""
    objective, unit = cost.objective(space, rough=not cost.traced), unit_of(cost, space)
    linear, step = (
        cost.linear(tuple(np.flatnonzero(space.free).tolist())),
        max(1, (1 << 21) // (len(bank) * (8 + bank.shape[1]) ** 2)),
    )
    thetas, values = [], []
    for part in (rows[begin : begin + step] for begin in range(0, len(rows), step)):
        theta, reached = solve_linear(
            cost, space, objective, np.tile(bank, (len(part), 1)), np.repeat(part, len(bank)), linear
        )
        best = (
            np.argsort(reached.reshape(len(part), -1), axis=1, kind="stable")[:, :keep]
            + len(bank) * np.arange(len(part))[:, None]
        )
        minima = minimise(
            objective, space, theta[best.ravel()], np.repeat(part, best.shape[1]), unit, Tolerance(1e-6, 1e-3, 60)
        )
        # A run that has not ended may be collapsing, and counts only where no other has.
        scores = np.where(minima.converged, minima.reached, 1e300 if not cost.is_squares else minima.reached).reshape(
            best.shape
        )
        chosen = np.argmin(scores, axis=1) + best.shape[1] * np.arange(len(part))
        thetas.append(minima.theta[chosen])
        values.append(np.where(scores.min(axis=1) < 1e300, minima.reached[chosen], np.inf))
    return np.concatenate(thetas), np.concatenate(values)


def searched_starts(cost: Cost, space: ParameterSpace, given: Array, known: Array) -> Array:
    """A start for each row, from candidates drawn for a few of them, and from the ``known`` solutions (k, p)."""
    count = cost.batch or 1
    usable = np.arange(count) if cost.bad_rows is None else np.flatnonzero(~cost.bad_rows)
    if not usable.size:
        return np.tile(known[0], (count, 1))
    return best_of(cost, space, np.arange(count), _bank(cost, space, given, known, usable))[0]


def _some(rows: Array, count: int) -> Array:
    return np.asarray(rows[np.linspace(0, len(rows) - 1, count).astype(int)])


def _bank(cost: Cost, space: ParameterSpace, given: Array, known: Array, rows: Array) -> Array:
    rng, each = np.random.default_rng(0), 24 if cost.traced else 2
    return np.vstack(
        [known, *(space.flipped(draw_starts(cost.row(k), space, each, given, rng)) for k in _some(rows, 8))]
    )


def rescue(cost: Cost, space: ParameterSpace, given: Array, found: Rows) -> None:
    """Search for the rows that failed, ended on a limit or fit badly. What helps one is tried on the others."""
    fitted, count = int(np.count_nonzero(space.free)), len(found.fmin)
    usable = np.ones(count, dtype=bool) if cost.bad_rows is None else ~cost.bad_rows

    def badness() -> Array:
        misfit = np.nan_to_num(cost.misfit(space.flipped(found.theta), found.fmin, fitted), nan=np.inf)
        limited = (((found.theta <= space.lower) | (found.theta >= space.upper)) & space.free).any(axis=1)
        return np.where(usable, np.where(found.valid, np.maximum(misfit, (_BAD_FIT + 1) * limited), np.inf), 0)

    def offer(k: int, solution: Solution | None) -> bool:
        better = (
            solution is not None
            and solution.sound
            and solution.fmin < found.fmin[k] + solution.unit * (-0.1 if found.valid[k] else 4)
        )
        if solution is not None and (better or (solution.sound and not found.valid[k] and not cost.is_squares)):
            found.take(k, solution)
            return True
        return False

    def try_on(rows: Array, bank: Array) -> bool:
        thetas, values = best_of(cost, space, rows, bank)
        hopeful = (values < found.fmin[rows] - 0.1 * found.unit[rows]) | (np.isfinite(values) & ~found.valid[rows])
        taken = [
            offer(k, descend(cost.row(k), space, space.flipped(theta)))
            for k, theta in zip(rows[hopeful], thetas[hopeful], strict=True)
        ]
        return any(taken)

    scores, tried, in_vain = badness(), np.zeros(count, dtype=bool), 0
    if (bad := np.flatnonzero(scores > _BAD_FIT)).size > _MOST_IN_VAIN:
        good = found.theta[(scores <= _BAD_FIT) & usable][:32]
        bank = _bank(cost, space, np.where(space.free, np.nan, given), np.vstack([good, found.theta[bad[:1]]]), bad)
        # Where errors are understated every row fits badly, and nothing helps: a sample with the worst rows shows that.
        sample = np.union1d(_some(bad, 12), bad[np.argsort(-scores[bad], kind="stable")[:12]])
        if not try_on(sample, bank):
            in_vain = _MOST_IN_VAIN - 1
        elif (rest := np.setdiff1d(bad, sample)).size:
            try_on(rest, bank)
        scores = badness()
    while in_vain < _MOST_IN_VAIN and (bad := np.flatnonzero((scores > _BAD_FIT) & ~tried)).size:
        k = bad[np.argmax(scores[bad])]
        tried[k] = True
        if not offer(k, search_minimum(cost.row(k), space, given, None)):
            in_vain += bool(found.valid[k]) or bad.size > 20
            continue
        in_vain = 0
        if (others := bad[bad != k]).size:
            try_on(others, found.theta[k : k + 1])
        scores = badness()


def tidy_rows(cost: Cost, space: ParameterSpace, given: Array, found: Rows, searched_for: Array) -> None:
    """Give the rows in the mask ``searched_for`` the signs and phases that a single fit would have."""
    if not (rows := np.flatnonzero(searched_for & found.valid)).size:
        return
    starts = found.theta.copy()
    starts[rows] = canonicalise(cost, space, starts[rows], rows, found.unit[rows], given)
    if (moved := (starts != found.theta).any(axis=1) & found.valid).any():
        again = solved_rows(cost.changed(bad_rows=~moved), space, starts)
        for name, array in vars(found).items():
            array[again.valid] = getattr(again, name)[again.valid]
