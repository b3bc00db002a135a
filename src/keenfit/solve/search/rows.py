"""Starts that the rows of a batch share."""

from __future__ import annotations

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.objective.space import ParameterSpace
from keenfit.solve.newton.minimiser import Tolerance, minimise, unit_of
from keenfit.solve.search.exploration import draw_starts, solve_linear


def best_of(cost: Cost, space: ParameterSpace, rows: Array, bank: Array, keep: int = 3) -> tuple[Array, Array]:
    """For each of these rows, the best minimum reached from a bank of candidates that all share, and its value."""
    objective, unit = cost.objective(space, rough=not cost.likelihood.compiled), unit_of(cost, space)
    linear, step = (
        cost.linear(space.free_places),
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
        scores = np.where(
            minima.converged, minima.reached, 1e300 if not cost.likelihood.is_squares else minima.reached
        ).reshape(best.shape)
        chosen = np.argmin(scores, axis=1) + best.shape[1] * np.arange(len(part))
        thetas.append(minima.theta[chosen])
        values.append(np.where(scores.min(axis=1) < 1e300, minima.reached[chosen], np.inf))
    return np.concatenate(thetas), np.concatenate(values)


def spread_over(rows: Array, count: int) -> Array:
    return np.asarray(rows[np.linspace(0, len(rows) - 1, count).astype(int)])


def draw_bank(cost: Cost, space: ParameterSpace, given: Array, known: Array, rows: Array) -> Array:
    """The ``known`` solutions (k, p), and candidates drawn for a few of these rows."""
    rng, each = np.random.default_rng(0), 24 if cost.likelihood.compiled else 2
    drawn = [draw_starts(cost.rows(k), space, each, given, rng) for k in spread_over(rows, 8).tolist()]
    return np.vstack([known, *map(space.flipped, drawn)])
