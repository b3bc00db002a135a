"""Starts that the rows of a batch share."""

from __future__ import annotations

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.search.drawing.candidates import Candidates
from keenfit.search.landscape import Landscape
from keenfit.solve.minima import Minima
from keenfit.solve.space import ParameterSpace

_DESCENTS, _STEPS = 3, 60  # for each row
_NUMBERS_AT_ONCE = 1 << 21
_ROWS_DRAWN_FOR, _DRAWS, _DRAWS_CALLED = 8, 192, 16


def best_of(land: Landscape, rows: Array, bank: Array) -> Minima:
    """For each of these rows, the best minimum that is reached from a bank of candidates."""
    step, found = max(1, _NUMBERS_AT_ONCE // (len(bank) * (8 + bank.shape[1]) ** 2)), []
    for part in (rows[begin : begin + step] for begin in range(0, len(rows), step)):
        each = np.arange(len(part))
        theta, reached = land.screen(np.tile(bank, (len(part), 1)), np.repeat(part, len(bank)))
        best = (
            np.argsort(reached.reshape(len(part), -1), axis=1, kind="stable")[:, :_DESCENTS] + len(bank) * each[:, None]
        )
        minima = land.descend(theta[best.ravel()], np.repeat(part, best.shape[1]), _STEPS)
        unit = land.unit(minima.reached.reshape(best.shape).min(axis=1)).repeat(best.shape[1])
        scores = np.nan_to_num(land.scores(minima, unit), nan=np.inf, posinf=np.inf).reshape(best.shape)
        # A run that has not ended may be collapsing, and counts only where no other has.
        unfinished = ~minima.converged.reshape(best.shape) & (not land.cost.likelihood.is_squares)
        found.append(minima[np.lexsort((scores, unfinished))[:, 0] + best.shape[1] * each])
    return Minima.joined(found)


def spread_over(rows: Array, count: int) -> Array:
    return np.asarray(rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)])


def draw_bank(cost: Cost, space: ParameterSpace, given: Array, known: Array, rows: Array) -> Array:
    """The ``known`` values (k, p), and candidates drawn for a few of these rows."""
    rng, some = np.random.default_rng(0), spread_over(rows, _ROWS_DRAWN_FOR).tolist()
    each = (_DRAWS if cost.likelihood.compiled else _DRAWS_CALLED) // len(some)
    return np.vstack([known, *(Candidates(cost.rows(k), space, rng).draw(each, given) for k in some)])
