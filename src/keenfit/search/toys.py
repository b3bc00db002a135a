"""The lowest minima of toys, for a test statistic: a peak that is free to move finds the largest bump in each."""

from __future__ import annotations

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.minima.problems import problem_of
from keenfit.search.budget import THOROUGH, Budget
from keenfit.search.doubts import hidden_gain
from keenfit.search.drawing.candidates import Candidates, fixed_values
from keenfit.search.features.placement import placers_of
from keenfit.search.landscape import ALL, Landscape, landscape_of
from keenfit.search.policy import climb
from keenfit.search.proposers.base import Errand, Need, Standing, for_every_problem
from keenfit.search.trials import Pace, follow
from keenfit.solve.minima import Minima
from keenfit.solve.minimiser import minimise
from keenfit.solve.problem import VALUE_ONLY
from keenfit.solve.space import ParameterSpace

_DRAWS = 48  # for each parameter that is to be drawn
_STEPS_TO_SETTLE = 3  # from the true minimum to that of the simpler cost
_FOLLOWED = 3  # for each toy
_PACE = Pace(first_steps=60, stragglers=0, more_steps=0, fewest=0, with_amplitudes=False)


def blind_bank(cost: Cost, space: ParameterSpace, given: Array) -> Array:
    """Return candidates for the entries of ``given`` that are NaN; or none, if a scan will place them better."""
    is_open = np.isnan(given)
    if not is_open.any() or placers_of(cost, is_open):
        return np.empty((0, len(given)))
    return Candidates(cost, space, np.random.default_rng(0), blind=True).draw(_DRAWS * int(is_open.sum()), given)


def _movable_peaks(cost: Cost, space: ParameterSpace) -> list[tuple[frozenset[int], list[int]]]:
    """Return for each peak that can move the free parameters that move it, and its witnesses."""
    peaks: dict[tuple[int, frozenset[int]], list[int]] = {}
    for number, (predictor, places) in enumerate(cost.predictors):
        for k, movers in predictor.structure.witnesses:
            free_movers = frozenset(places[list(movers)].tolist()).intersection(space.free_places)
            if free_movers:
                peaks.setdefault((number, free_movers), []).append(int(places[k]))
    return [(movers, witnesses) for (_, movers), witnesses in peaks.items()]


def _with_a_faint_peak(land: Landscape, minima: Minima) -> Array:
    """Return the toys in which a peak is faint enough to have a better place."""
    peaks = _movable_peaks(land.whole, land.space)
    strengths = land.strengths(minima)
    is_plain = np.array([strengths[:, witnesses].min(axis=1) > hidden_gain(land.whole) for _, witnesses in peaks])
    # A faint peak stays where a plain one in another part holds it, as a normalisation channel does.
    holds = np.array([[movers <= others for others, _ in peaks] for movers, _ in peaks])
    return np.flatnonzero(~(holds @ is_plain).all(axis=0))


@np.errstate(all="ignore")
def improve_toys(toys: Cost, space: ParameterSpace, minima: Minima, bank: Array | None) -> None:
    """Put a lower minimum in the place of each toy's, where a search finds one.

    ``bank`` is None unless some parameters mean nothing at the point where the toys were drawn.
    """
    if bank is None and not _movable_peaks(toys, space):
        return
    land = landscape_of(toys, space, ALL, Budget())
    rows = _with_a_faint_peak(land, minima) if bank is None else np.arange(len(minima))
    if not rows.size:
        return
    land.budget.renew(len(rows) * THOROUGH.of(land.work))
    fixed = fixed_values(space)
    errand = Errand(
        np.zeros(len(fixed)), fixed, np.empty((0, len(fixed))), np.random.default_rng(0)
    )  # no sign is wanted
    best = land.descend(minima.theta[rows], rows, _STEPS_TO_SETTLE)
    standing = Standing(land, best, rows, np.full(len(rows), Need.USUAL), errand)
    tries = None if bank is None else follow(standing, [for_every_problem(standing, bank, _FOLLOWED)], _PACE)
    if tries is not None:
        lowest = tries.best_above(-np.inf)
        best[lowest.problems] = lowest.minima
    climb(standing)
    again = minimise(problem_of(toys, space), best.theta.copy(), rows, VALUE_ONLY)
    is_better = again.converged & ~(minima.converged[rows] & (minima.reached[rows] <= again.reached))
    minima[rows[is_better]] = again[is_better]
