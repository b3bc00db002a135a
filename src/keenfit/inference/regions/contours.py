"""A contour is the outline of all that the data allows of two parameters: one loop, or several, with any holes."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.intervals import confidence
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.ensembles.batches import SEED_WORDS, seeds_of
from keenfit.inference.estimate import Interval
from keenfit.inference.hypotheses.statistic import Test
from keenfit.inference.hypotheses.toys import TIE, ToyMaker
from keenfit.inference.regions.grid import Grid, grid_over, loops_on, profile_at
from keenfit.inference.regions.pieces import pieces_around_minima
from keenfit.inference.regions.polygons import encloses
from keenfit.inference.uncertainty.contours import Level, level_of, outline_along_rays
from keenfit.inference.uncertainty.held import free_index, scales_of
from keenfit.inference.uncertainty.intervals import ends_of_rays

_SHORTFALL = 0.1  # of an interval: what a loop may fall short of it between two rays, or by the errors' correction
_BEYOND_THE_FORMULA = 1.0  # standard deviations: toys seldom allow more than the large-sample formula does by so much
_LINES_WITH_TOYS = 9  # for each parameter; what toys allow changes slowly, and is interpolated between them


class ToyRequest(NamedTuple):
    """This is how many toys to fit at each point, with the user's ``rng`` and ``executor``."""

    number: Any
    rng: Any
    executor: Any


def contour(fit: Fit, a: str, b: str, cl: float | None, points: int, toys: ToyRequest | None) -> list[Array]:
    """Return the closed loops of the region that holds both true values with this chance, that around the fit first."""
    pair = [free_index(fit, a), free_index(fit, b)]
    if a == b:
        raise InputError("A contour needs two different parameters.")
    level = level_of(fit, pair, cl)
    centre = fit.solution.theta[pair]
    loops = _by_formula(fit, pair, level, points) if toys is None else _by_toys(fit, pair, level, confidence(cl), toys)
    if len(loops) > 1:
        loops.sort(key=lambda loop: (not encloses([loop], centre[None])[0], -len(loop)))
    return [fit.space.transform.of(pair).outline_to_user(centre, loop) for loop in loops]


def _by_formula(fit: Fit, pair: list[int], level: Level, points: int) -> list[Array]:
    """Return the loop along rays from the minimum, if it reaches as far as each parameter's interval; else a grid's."""
    outline = outline_along_rays(fit, pair, level, points)
    if not fit.searches:
        return [outline]
    pieces = [_pieces(fit, k, level.rise * fit.units[k] / fit.solution.unit) for k in pair]
    rises = partial(level.rises_towards, fit, pair)
    highest = float(rises(outline[np.isfinite(outline).all(axis=1)]).max(initial=level.rise))
    others = fit.others_within(highest)
    if encloses([outline], others.theta[:, pair]).all() and all(map(_spans, outline.T, pieces)):
        return [outline]
    return loops_on(grid_over(fit, pair, pieces, highest), rises) or [outline]


def _pieces(fit: Fit, k: int, rise: float) -> Array:
    """Return the ranges of one theta in which its profile is below this rise, as (pieces, 2)."""
    if len(fit.others_within(rise).gaps):
        ranges = pieces_around_minima(fit, k, rise).ends
    else:
        steps = np.array([-1, 1]) * scales_of(fit)[k] * math.sqrt(rise / fit.units[k])
        ranges = ends_of_rays(fit, np.array([k, k]), steps, np.array([rise, rise]))[None]
    return np.array(Interval.of(map(tuple, ranges.tolist())).pieces)


def _spans(outline: Array, pieces: Array) -> bool:
    """Return whether one parameter's values on an outline reach both ends of its interval, which is in one piece."""
    if len(pieces) > 1:
        return False
    [[low, high]] = pieces.tolist()
    finite = outline[np.isfinite(outline)]
    slack = _SHORTFALL * (np.ptp(finite) if finite.size else 0)
    return bool(outline.min() <= low + slack and outline.max() >= high - slack)


def _by_toys(fit: Fit, pair: list[int], level: Level, cl: float, toys: ToyRequest) -> list[Array]:
    """Return Feldman and Cousins's region: where the data's rise is not among the highest 1 − cl of its toys'."""
    from scipy.interpolate import RegularGridInterpolator

    unit = fit.solution.unit
    highest = unit * (math.sqrt(level.rise / unit) + _BEYOND_THE_FORMULA) ** 2
    grid = grid_over(fit, pair, [_pieces(fit, k, highest) for k in pair], highest)
    lines = [_lines_with_toys(grid, j, highest) for j in range(2)]
    nodes = np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1)
    thetas, rises = profile_at(fit, pair, nodes.reshape(-1, 2), highest)
    # Every node has the same seed, so that what is allowed changes smoothly from one to the next.
    toys = toys._replace(rng=seeds_of(toys.rng, 1)[0].generate_state(SEED_WORDS).tolist())
    allowed = np.full(len(rises), level.rise)
    for node in np.flatnonzero(np.isfinite(rises)).tolist():
        allowed[node] = _allowed_by_toys(fit, pair, thetas[node], cl, toys)
    between = RegularGridInterpolator(lines, allowed.reshape(nodes.shape[:2]))
    lowest, farthest = np.array([own[[0, -1]] for own in lines]).T
    return loops_on(grid, lambda points: np.asarray(between(np.clip(points, lowest, farthest))))


def _lines_with_toys(grid: Grid, j: int, highest: float) -> Array:
    """Return a few of one parameter's lines, from across all of the region that toys could allow."""
    inside = np.flatnonzero((grid.rises < highest).any(axis=1 - j))
    last = len(grid.lines[j]) - 1
    places = np.linspace(max(inside[0] - 1, 0), min(inside[-1] + 1, last), _LINES_WITH_TOYS)
    return np.asarray(grid.lines[j][np.unique(places.round().astype(int))])


def _allowed_by_toys(fit: Fit, pair: list[int], theta: Array, cl: float, toys: ToyRequest) -> float:
    """Return the rise that this share of the toys stays below, if they are drawn at ``theta`` and held there."""
    first, second = pair
    test = Test(fit, fit.cost.names[first])
    truth = fit.space.to_user(theta)
    # Where the data has minima in several places, so may each toy.
    is_searched = np.zeros(len(truth), dtype=bool)
    if len(fit.others.gaps) or fit.solution.undetermined.any():
        is_searched[pair] = True
        is_searched[list(fit.cost.linear(fit.space.free_places))] = False
    maker = ToyMaker(test, toys.number, toys.rng, toys.executor, is_searched, also_held=(second,))
    rises = maker.at(truth, truth[first]).rises[:, 0]
    return float(np.quantile(rises, cl, method="higher") + TIE) * test.unit
