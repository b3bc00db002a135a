"""From a start that is incomplete, or at which the cost has no value."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.fidelity import check_early
from keenfit.costs.goodness import IMPOSSIBLE
from keenfit.costs.search_data import thin
from keenfit.engine.ir.graph import Array
from keenfit.minima.descent import descend, descend_rows
from keenfit.minima.problems import problem_of
from keenfit.minima.solution import BAD_FIT, Solution, Solutions
from keenfit.models.features import places_of
from keenfit.search.choice import choose, placed_by
from keenfit.search.drawing.candidates import Candidates, are_lost, fixed_values, tamed
from keenfit.search.exploration import ALL, SAMPLE, landscape_of, search_minimum
from keenfit.search.features.placement import PeakPlacer, placers_of
from keenfit.search.landscape import THOROUGH, Budget, Effort, solve_linear
from keenfit.search.naming.labels import relabelled
from keenfit.search.proposers.base import Need
from keenfit.search.relocation import relocate
from keenfit.search.rows import best_of, draw_bank
from keenfit.search.systematics.morphs import start_morphs
from keenfit.solve.minimiser import minimise
from keenfit.solve.objective import ONLY_ROW
from keenfit.solve.problem import VALUE_ONLY
from keenfit.solve.space import ParameterSpace

_GUESSES = 64
_DECISIVE = 16.0  # in χ²: four standard deviations
_NO_EVENTS = 1e-3


def with_hints(cost: Cost, given: Array) -> Array:
    return np.where(np.isnan(given), [cost.parameters.hints.get(name, math.nan) for name in cost.names], given)


def guess_start(cost: Cost, space: ParameterSpace, given: Array) -> Array:
    """A whole start, without a search: the best of a few draws."""
    given = with_hints(cost, given)
    if not np.isnan(given).any():
        return given
    if cost.likelihood.is_squares and cost.is_linear(space):
        return np.nan_to_num(given)
    sample, linear = thin(cost, SAMPLE), cost.linear(tuple(np.flatnonzero(np.isnan(given)).tolist()))
    rng, objective = np.random.default_rng(0), sample.objective(space)
    drawn = Candidates(cost, space, rng).draw(_GUESSES, given)
    for _ in range(4):
        theta, values = solve_linear(
            sample, space, objective, space.to_solver(drawn), ONLY_ROW.repeat(_GUESSES), linear
        )
        if not are_lost(cost, values).all():
            break
        drawn = tamed(drawn, np.isnan(given), rng)
    return space.to_user(theta[np.argmin(values)])


def restart(found: Solutions, given: Array) -> None:
    """A cost with one minimum needs only a start at which it exists."""
    space = found.space
    for k, one in [pair for pair in found.examined.items() if not pair[1].started]:
        found[k] = descend(one.cost, space, guess_start(one.cost, space, np.where(space.free, math.nan, given)))


def search_row(
    cost: Cost,
    space: ParameterSpace,
    given: Array,
    seed: Solution | None,
    effort: Effort,
    narrower: Sequence[ParameterSpace] = (),
) -> Solution | None:
    """Where the user has not said which way a shape points, the other way is taken if it is decisively better."""
    best = search_minimum(cost, space, given, [seed.values] if seed and seed.started else [], effort, narrower)
    for k in [k for k in space.inferred if cost.names[k] in cost.parameters.sided and np.isnan(given[k])]:
        # With its tail on the wrong side, a shape fits badly or does without one.
        if (
            not best
            or not best.sound
            or best.misfit > BAD_FIT
            or 5 * best.errors[k] > abs(best.values[k])
            or best.unbounded.any()
        ):
            lower, upper = (ends.copy() for ends in (best.space if best else space)[:2])
            lower[k], upper[k] = -upper[k], -lower[k]
            other = search_minimum(cost, space._replace(lower=lower, upper=upper), given, [], effort)
            if (
                other
                and other.sound
                and not (best and best.started and other.fmin > best.fmin - _DECISIVE * other.unit)
            ):
                best = other
    return best


def placed(cost: Cost, space: ParameterSpace, given: Array) -> list[int]:
    """The free parameters with which the start says where peaks are."""
    if np.isnan(given[space.free]).all():
        return []
    placers = [placer for placer in placers_of(cost, space.free) if isinstance(placer, PeakPlacer)]
    masks = [
        (one, mask) for one in placers for mask, known in zip(one.movers, placed_by(one, given), strict=True) if known
    ]
    return sorted({int(one.places[k]) for one, mask in masks for k in places_of(mask & one.free)})


def _unsigned_amplitudes(cost: Cost, space: ParameterSpace, given: Array) -> list[int]:
    """Those of peaks, if there are several of which nothing says which way they point."""
    peaks = [(peak, places) for term, places in cost.searchable for peak in term.features.peaks]
    amplitudes = sorted({int(places[k]) for peak, places in peaks for k in peak.amplitudes})
    unsigned = [k for k in amplitudes if space.lower[k] < 0 < space.upper[k] and np.isnan(given[k])]
    return unsigned if len(unsigned) > 1 else []


def _with_sign(space: ParameterSpace, amplitudes: list[int], sign: int) -> ParameterSpace:
    lower, upper = space.lower.copy(), space.upper.copy()
    (lower if sign > 0 else upper)[amplitudes] = 0
    return space._replace(lower=lower, upper=upper)


def complete(cost: Cost, space: ParameterSpace, given: Array, held: list[int]) -> tuple[Solution, bool]:
    """The fit of one problem from the best way to complete its start; and whether the search was a narrowed one.

    The ``held`` parameters are the last to move. Peaks are first given one sign: else a few that nearly cancel can
    imitate anything, and no move leads out of that.
    """
    hinted, amplitudes = with_hints(cost, given), _unsigned_amplitudes(cost, space, given)
    inner = space.holding(held, space.to_solver(given)) if held else space
    first = None if np.isnan(hinted).any() else descend(cost, space, hinted)
    narrower = [_with_sign(inner, amplitudes, sign) for sign in (1, -1)] if amplitudes else [inner] * bool(held)
    best = search_row(cost, space, given, first, THOROUGH, narrower)
    if first and best:
        best = choose(first, best, fixed_values(space), landscape_of(cost, space, ALL, Budget()))
    return best or first or descend(cost, space, guess_start(cost, space, given)), bool(narrower)


@np.errstate(all="ignore")
def complete_rows(cost: Cost, space: ParameterSpace, given: Array, starts: Array, held: list[int]) -> Array:
    """The same for a batch, with candidates that its rows share: (rows, p) starts in the solver's space."""
    bad = cost.extent.bad_rows
    if not (rows := np.arange(len(starts)) if bad is None else np.flatnonzero(~bad)).size:
        return starts
    inner = space.holding(held, space.to_solver(given)) if 0 < len(held) < len(space.free_places) else space
    land, starts = landscape_of(cost, inner, ALL, Budget()), starts.copy()
    land.budget.grant(len(rows) * THOROUGH.of(land.work))
    minima = best_of(land, rows, draw_bank(cost, space, given, space.to_user(starts[:1]), rows))
    relocate(land, minima, rows, Need.GREAT)
    starts[rows] = np.where(minima.started[:, None], relabelled(land, minima.theta, rows, given), starts[rows])
    return starts


def first_minima(
    cost: Cost,
    space: ParameterSpace,
    given: Array,
    start: Array | None,
    searching: bool,
    morphs: bool,
    full_steps: bool,
) -> tuple[Solutions, bool]:
    """Of each row; and whether the search that completed the start was a narrowed one."""
    searching &= bool(np.isnan(given).any())
    if start is None and not (searching and cost.likelihood.compiled):
        start = guess_start(cost, space, given)
        check_early(cost, start)
    held = placed(cost, space, given) if searching else []
    if searching and cost.extent.batch is None:
        one, is_narrowed = complete(cost, space, given, held)
        return Solutions.of(one), is_narrowed
    starts = np.tile(space.to_solver(given if start is None else start), (cost.extent.batch or 1, 1))
    if searching:
        starts = complete_rows(cost, space, given, starts, held)
    elif np.isnan(given).any() and 0 < len(stay := placed(cost, space, given)) < len(space.free_places):
        # With widths and heights that are only guessed, the first steps would throw the peaks far from their places.
        inner, rows = space.holding(stay, space.to_solver(given)), np.arange(len(starts))
        starts = minimise(problem_of(cost, space).within(inner), starts, rows, VALUE_ONLY).theta.copy()
    return descend_rows(cost, space, start_morphs(cost, space, starts) if morphs else starts, full_steps), bool(held)


def drop_phantoms(found: Solutions) -> None:
    """A polynomial background with no events can still gain by being negative where the data has none: its yield falls
    to 0 as its coefficients run away. The fit without it is the true one."""
    cost, space = found.cost, found.space
    is_yield = np.array([name in cost.structure.yields for name in cost.names])
    for k in np.flatnonzero((found.misfit > IMPOSSIBLE / 2) & found.usable).tolist():
        start = found[k].values.copy()
        start[(start < _NO_EVENTS) & is_yield & (space.lower == 0) & space.free] = 0
        idle = np.ones(len(start), dtype=bool)
        for predictor, at in cost.predictors:
            idle[at] &= predictor.idle_parameters(start[at])
        if (idle := idle & space.free).any():
            other = descend(cost.rows(k), space, np.where(idle, np.clip(0, *space.user_limits()), start))
            if other.sound and other.misfit < IMPOSSIBLE / 2:
                found[k] = other
