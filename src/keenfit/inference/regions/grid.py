"""A region of two parameters that is not one simple loop is found on a grid, with the others refitted at each node."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.uncertainty.held import scales_of
from keenfit.minima.problems import problem_of
from keenfit.search.budget import work_of
from keenfit.solve.minimiser import go_downhill
from keenfit.solve.objective import ONLY_ROW
from keenfit.solve.problem import Tolerance

_WORK = 4e9  # operations for one grid, which is about half a second
_STEPS_AT_A_NODE = 10  # of its two descents
_FEWEST_LINES = 48
_MOST_LINES = 600
_FEWEST_IN_A_PIECE = 9  # lines
_MARGIN = 0.15  # of a piece's length, by which the grid reaches beyond it
_OPEN_END = 1e3  # errors: a region that reaches so far counts as open
_GROWTH = 4.0  # of the grid, on a side on which it proves too small
_MOST_GROWTHS = 5
_CELLS_AT_ONCE = 1 << 22  # of the descents' Hessians
_ROUGHLY = Tolerance(goal=1e-5, close=1e-2, most=60, errors=False)
_FAR_OUTSIDE = -10.0  # in standard deviations: the margin where the cost has no value


class Grid(NamedTuple):
    """``lines`` are the thetas of each of the two parameters, and ``rises`` has the profile at each node.

    For each parameter, ``is_open`` says whether the region goes on for ever below and above its lines.
    """

    lines: tuple[Array, Array]
    rises: Array
    is_open: Array


def grid_over(fit: Fit, pair: list[int], pieces: Sequence[Array], highest_rise: float) -> Grid:
    """Return a grid that holds all of the region below this rise. ``pieces`` are the ranges known of each theta."""
    centre = fit.solution.theta[pair, None]
    limits = np.column_stack([fit.space.lower, fit.space.upper])[pair]
    farthest = centre + _OPEN_END * scales_of(fit)[pair, None] * [-1, 1]
    bounds = np.where(np.isfinite(limits), limits, farthest)
    pieces = [np.clip(_widened(own, ends), *ends) for own, ends in zip(pieces, bounds, strict=True)]
    box = np.array([[own.min(), own.max()] for own in pieces])
    has_users_range = fit.space.has_users_range[pair]
    box[has_users_range] = limits[has_users_range]
    count = _count_of_lines(fit)
    for _ in range(_MOST_GROWTHS):
        first, second = (_lines(fit, k, box[j], pieces[j], count) for j, k in enumerate(pair))
        nodes = np.stack(np.meshgrid(first, second, indexing="ij"), axis=-1)
        rises = profile_at(fit, pair, nodes.reshape(-1, 2), highest_rise)[1].reshape(nodes.shape[:2])
        is_allowed = rises < highest_rise
        touches = np.array([is_allowed[[0, -1]].any(axis=1), is_allowed[:, [0, -1]].any(axis=0)])
        must_grow = touches & (box != bounds)
        if not must_grow.any():
            break
        grown = np.clip(centre + _GROWTH * (box - centre), bounds[:, :1], bounds[:, 1:])
        box = np.where(must_grow, grown, box)
    return Grid((first, second), rises, touches & np.isinf(limits))


def _widened(pieces: Array, bounds: Array) -> Array:
    within = np.clip(pieces, *bounds)
    return np.asarray(within + _MARGIN * np.diff(within) * [-1, 1])


def _count_of_lines(fit: Fit) -> int:
    steps = 1 if fit.fitted == 2 else _STEPS_AT_A_NODE
    return int(np.clip(math.sqrt(_WORK / (steps * work_of(fit.cost))), _FEWEST_LINES, _MOST_LINES))


def _lines(fit: Fit, k: int, ends: Array, pieces: Array, count: int) -> Array:
    """Return about so many thetas between the ends: evenly, more closely near the minimum, and across each piece."""
    low, high = ends
    centre = fit.solution.theta[k]
    error = scales_of(fit)[k]
    even = np.linspace(low, high, count // 3)
    below, above = np.arcsinh((ends - centre) / error)
    near = centre + error * np.sinh(np.linspace(below, above, count // 3))
    across = np.linspace(pieces[:, 0], pieces[:, 1], max(count // (3 * len(pieces)), _FEWEST_IN_A_PIECE))
    return np.unique(np.clip(np.concatenate([even, near, across.ravel(), [centre]]), *ends))


@np.errstate(all="ignore")
def profile_at(fit: Fit, pair: list[int], nodes: Array, highest_rise: float) -> tuple[Array, Array]:
    """Return all the thetas, and the rise of the cost, with a pair of parameters held at each of these nodes."""
    size = len(fit.values)
    at_once = max(_CELLS_AT_ONCE // size**2, 1)
    found = [
        _profile_at(fit, pair, nodes[begin : begin + at_once], highest_rise) for begin in range(0, len(nodes), at_once)
    ]
    theta, values = map(np.concatenate, zip(*found, strict=True))
    return theta, np.nan_to_num(values - fit.solution.fmin, nan=np.inf, posinf=np.inf)


def _profile_at(fit: Fit, pair: list[int], nodes: Array, highest_rise: float) -> tuple[Array, Array]:
    """Return the thetas and the costs. The others set out from the nearest minimum, and from where that one leads."""
    others = fit.others_within(highest_rise)
    centres = np.vstack([fit.solution.theta, others.theta])
    roots = np.concatenate([fit.solution.root[None], others.roots])
    distances = np.linalg.norm((nodes[:, None] - centres[:, pair]) / scales_of(fit)[pair], axis=2)
    nearest = distances.argmin(axis=1)
    unmoved = centres[nearest]
    unmoved[:, pair] = nodes
    problem = problem_of(fit.cost, fit.space)
    rows = ONLY_ROW.repeat(len(nodes))
    if fit.fitted == 2:
        return unmoved, np.where(fit.space.allows(unmoved), problem.objective.values(unmoved, rows), np.inf)
    scaled = np.nan_to_num(roots[:, pair] / scales_of(fit)[pair, None])
    responses = roots @ np.linalg.pinv(scaled) / scales_of(fit)[pair]
    followed = centres[nearest] + (responses[nearest] @ (nodes - centres[nearest][:, pair])[..., None])[..., 0]
    followed[:, pair] = nodes
    held = problem.holding(pair, unmoved)
    minima = go_downhill(held, fit.space.clip(followed), rows, _ROUGHLY)
    outside = np.flatnonzero(~(minima.reached < fit.solution.fmin + highest_rise / 2))
    if outside.size:
        minima.keep_lower(outside, go_downhill(held.of_runs(outside), unmoved[outside], rows[outside], _ROUGHLY))
    return minima.theta, minima.reached


def loops_on(grid: Grid, highest_rises: Callable[[Array], Array]) -> list[Array]:
    """Return the closed outlines, in theta, of where the profile is below the rise that a function allows each node."""
    from contourpy import contour_generator

    nodes = np.stack(np.meshgrid(*grid.lines, indexing="ij"), axis=-1)
    allowed = highest_rises(nodes.reshape(-1, 2)).reshape(grid.rises.shape)
    # The root of a rise is nearly linear between the nodes. A frame that lies outside closes every outline.
    margins = np.maximum(1 - np.sqrt(np.maximum(grid.rises, 0) / allowed), _FAR_OUTSIDE)
    framed = np.pad(margins, 1, constant_values=_FAR_OUTSIDE)
    loops = []
    for outline in contour_generator(z=framed.T, line_type="Separate").lines(0.0):
        places = np.asarray(outline) - 1
        loops.append(np.column_stack([_thetas_at(grid, j, places[:, j]) for j in range(2)]))
    return loops


def _thetas_at(grid: Grid, j: int, places: Array) -> Array:
    """Return the thetas of one of the two parameters at these places between its lines, or beyond them."""
    lines = grid.lines[j]
    below, above = np.where(grid.is_open[j], [-np.inf, np.inf], lines[[0, -1]])
    return np.asarray(np.interp(places, np.arange(len(lines)), lines, left=below, right=above))
