"""The lowest minima of toys, for a test statistic: a peak that is free to move finds the largest bump in each."""

from __future__ import annotations

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.minima.problems import problem_of
from keenfit.search.doubts import hidden_gain
from keenfit.search.drawing.candidates import Candidates
from keenfit.search.exploration import ALL, landscape_of
from keenfit.search.features.placement import placers_of
from keenfit.search.landscape import THOROUGH, Budget
from keenfit.search.proposers.base import Need
from keenfit.search.relocation import relocate
from keenfit.search.rows import best_of
from keenfit.solve.minima import Minima
from keenfit.solve.minimiser import minimise
from keenfit.solve.problem import VALUE_ONLY
from keenfit.solve.space import ParameterSpace

_DRAWS = 48  # for each parameter that is to be drawn


def blind_bank(cost: Cost, space: ParameterSpace, given: Array) -> Array:
    """Candidates for the entries of ``given`` that are NaN; none if a scan will place them better."""
    count = 0 if placers_of(cost, np.isnan(given)) else _DRAWS * int(np.isnan(given).sum())
    return (
        Candidates(cost, space, np.random.default_rng(0), blind=True).draw(count, given)
        if count
        else np.empty((0, len(given)))
    )


def _movable_peaks(cost: Cost, space: ParameterSpace) -> list[tuple[frozenset[int], list[int]]]:
    """The free parameters that move each, and its witnesses."""
    peaks: dict[tuple[int, frozenset[int]], list[int]] = {}
    for number, (predictor, places) in enumerate(cost.predictors):
        for k, movers in predictor.structure.witnesses:
            if free := frozenset(places[list(movers)].tolist()).intersection(space.free_places):
                peaks.setdefault((number, free), []).append(int(places[k]))
    return [(movers, witnesses) for (_, movers), witnesses in peaks.items()]


@np.errstate(all="ignore")
def improve_toys(toys: Cost, space: ParameterSpace, minima: Minima, bank: Array | None) -> None:
    """In place. ``bank`` is None unless some parameters mean nothing where the toys were drawn."""
    peaks = _movable_peaks(toys, space)
    if bank is None and not peaks:
        return
    land, rows = landscape_of(toys, space, ALL, Budget()), np.arange(len(minima.value))
    land.budget.grant(len(rows) * THOROUGH.of(land.work))
    if bank is None:
        strengths = land.strengths(minima)
        is_plain = np.array([strengths[:, witnesses].min(axis=1) > hidden_gain(toys) for _, witnesses in peaks])
        # A faint peak stays where a plain one in another part holds it, as a normalisation channel does.
        holds = np.array([[movers <= others for others, _ in peaks] for movers, _ in peaks])
        rows = rows[~(holds @ is_plain).all(axis=0)]
    if not rows.size:
        return
    best = land.descend(minima.theta[rows], rows, 1) if bank is None or not len(bank) else best_of(land, rows, bank)
    relocate(land, best, rows, Need.USUAL)
    again = minimise(problem_of(toys, space), best.theta.copy(), rows, VALUE_ONLY)
    better = again.converged & ~(minima.converged[rows] & (minima.reached[rows] <= again.reached))
    minima[rows[better]] = again[better]
