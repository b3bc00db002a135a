"""For the search, events are put in fine cells, and those are joined into bins where they show no detail."""

from __future__ import annotations

import math

import numpy as np

from keenfit.costs.binned.integrals import BinIntegrals
from keenfit.costs.columns import Bins, counts_inputs, in_bins
from keenfit.costs.modelled import ModelTerm
from keenfit.costs.noise.counts import Poisson
from keenfit.costs.term import Term
from keenfit.costs.unbinned.density import Density, EventsTerm
from keenfit.costs.unbinned.events import Filled, grid_of
from keenfit.data.guard import Guard
from keenfit.data.selection import Selection
from keenfit.engine.ir.graph import Array
from keenfit.models.normalisation.quadrature import Panels

_EVENTS_IN_A_CELL = 4
_FEWEST_CELLS = 256
_FEWEST_FOR_WAVES = 1 << 12  # several for each of the most cycles that a density may have
# The more an integral over a cell costs, the fewer cells a search can afford.
_MOST_CELLS = 1 << 15
_MOST_NUMERICAL = 1 << 12
_MOST_CONVOLVED = 1 << 9
_COARSE_CELLS = 16  # equal ones, which are cut again at as many quantiles of the events
_WORTH_BINNING = 8  # events in a bin, whose integral takes about as long as they do
_DETAIL = 20.0  # in χ², between the halves of a bin
_QUARTERS = 4
_MOST_QUARTERED = 6  # rows or columns of an image, in each round
_UNEVEN = 60.0  # in χ², among the 16 parts of a cell
_LEAST_VARIANCE = 0.25  # of a part, so that one event in an empty cell is no detail


def cell_count(term: EventsTerm) -> int:
    """Return about how many fine cells a variable is to have."""
    prediction = term.prediction
    most = _MOST_NUMERICAL if prediction.panels else _MOST_CELLS
    if prediction.lowering.convolutions:
        most = _MOST_CONVOLVED
    fewest = _FEWEST_FOR_WAVES if term.predictor.features.waves else _FEWEST_CELLS
    return min(max(term.data.size // _EVENTS_IN_A_CELL, fewest), most)


def cells_along(density: Density, k: int, count: int) -> Panels:
    """Return at least half of ``count`` cells, in runs of equal ones. As many are spread like the events as evenly."""
    if k in density.prediction.lowering.categories:
        return density.bins(k, count)
    coarse = _coarse_cells(density, k)
    return _divided(coarse, _power_of_two_within(max(count // len(coarse.lows), 1)))


def _power_of_two_within(count: int) -> int:
    return 1 << (count.bit_length() - 1)


def _coarse_cells(density: Density, k: int) -> Panels:
    cells, _ = density.bins(k, _COARSE_CELLS).cut(density.prediction.anchors[k][1:-1])
    return cells


def _divided(coarse: Panels, parts: int) -> Panels:
    """Return each of the cells cut into so many equal parts."""
    steps = np.linspace(0, 1, parts + 1)
    edges = np.minimum(coarse.lows[:, None] + (coarse.highs - coarse.lows)[:, None] * steps, coarse.highs[:, None])
    edges[:, -1] = coarse.highs
    return Panels(edges[:, :-1].ravel(), edges[:, 1:].ravel())


def _joined(cells: Panels, firsts: Array) -> Panels:
    """Return the bins that begin with these cells."""
    return Panels(cells.lows[firsts], cells.highs[np.append(firsts[1:], len(cells.lows)) - 1])


def finest(term: EventsTerm, k: int) -> tuple[Panels, Filled]:
    """Return the fine cells of a variable, and the events in them. That takes a pass over the events, once."""
    count = cell_count(term)
    known = term.data.fine_histograms
    if (k, count) not in known:
        cells = cells_along(term.predictor, k, count)
        known[k, count] = cells, term.data.histogram(k, cells)
    return known[k, count]


def as_histogram(term: EventsTerm, bins: int) -> Term | None:
    """Return the events in about so many bins, and finer ones where they show more detail; or None.

    That is done if it is quicker to fit; or safer, as where a peak could slip between the nodes of the normalisation.
    """
    prediction = term.prediction
    data = term.data
    is_numerical = bool(prediction.panels) and not prediction.lowering.convolutions
    is_large = data.size > _WORTH_BINNING * min(bins, cell_count(term))
    if data.on_grid or prediction.lowering.categories or not (is_numerical or is_large):
        return None
    if len(data.x) == 1:
        return _in_one_variable(term, bins)
    is_plane = len(data.x) == 2 and not term.predictor.given
    return _as_image(term, bins) if is_plane and is_numerical and data.partitions is None else None


def _in_one_variable(term: EventsTerm, bins: int) -> Term:
    cells, filled = finest(term, 0)
    run = len(cells.lows) // max(bins, _FEWEST_CELLS)
    has_pulses = any(wave.is_distorted for wave in term.predictor.features.waves)  # their form needs all the cells
    if term.data.batch is None and not has_pulses and run > 1:
        run = math.gcd(_power_of_two_within(run), len(cells.lows))
        firsts = _first_cells(filled.counts[0], filled.squares[0], run)
        cells = _joined(cells, firsts)
        filled = Filled(*(np.add.reduceat(table, firsts, axis=1) for table in filled))
    return _binned(term, {0: cells}, filled, bins)


def _first_cells(counts: Array, squares: Array, run: int) -> Array:
    """Return where the bins begin, if each ``run`` of cells is halved until its halves are alike, and once more."""
    begins = np.zeros(len(counts), dtype=bool)
    begins[::run] = True
    is_split = np.zeros(len(counts), dtype=bool)
    length = 2
    while length <= run:
        first_halves, second_halves = counts.reshape(-1, 2).T
        squares = squares.reshape(-1, 2).sum(axis=1)
        differ = (first_halves - second_halves) ** 2 > _DETAIL * squares
        differ[1:] |= differ[:-1].copy()  # the other flank of a peak may lie next door
        differ[:-1] |= differ[1:].copy()
        counts = first_halves + second_halves
        is_split = differ | is_split.reshape(-1, 2).any(axis=1)
        begins[length // 2 :: length] |= is_split
        begins[:: max(length // _QUARTERS, 1)] |= differ.repeat(min(length, _QUARTERS))
        length *= 2
    return np.flatnonzero(begins)


def _as_image(term: EventsTerm, bins: int) -> Term:
    """Return the events in a grid whose rows and columns are quartered where a cell is uneven, and once more."""
    data = term.data
    fine = {k: _divided(_coarse_cells(term.predictor, k), _QUARTERS**2) for k in range(2)}
    counts = data.merged().grid_histogram(fine).reshape(len(fine[0].lows), -1)
    firsts = {k: np.arange(0, len(cells.lows), _QUARTERS**2) for k, cells in fine.items()}
    for run in (_QUARTERS, 1):
        unevenness = _unevenness(counts, run)
        for k in fine:
            worst = unevenness.max(axis=1 - k)
            chosen = np.argsort(-worst, kind="stable")[:_MOST_QUARTERED]
            chosen = chosen[worst[chosen] > _UNEVEN]
            firsts[k] = np.union1d(firsts[k], run * (_QUARTERS * chosen[:, None] + np.arange(_QUARTERS)))
    own = {k: _joined(fine[k], firsts[k]) for k in fine}
    sums = data.grid_histogram(own, data.weights)
    squares = sums if data.weights is None else data.grid_histogram(own, data.weights**2)
    return _binned(term, grid_of(own), Filled(sums, squares), bins)


def _unevenness(counts: Array, run: int) -> Array:
    """Return for each square of an image the χ² among its 4 × 4 parts, each of which has ``run`` cells a side."""
    parts = counts.reshape(len(counts) // (_QUARTERS * run), _QUARTERS, run, -1, _QUARTERS, run).sum(axis=(2, 5))
    means = parts.mean(axis=(1, 3), keepdims=True)
    return np.asarray(((parts - means) ** 2 / np.maximum(means, _LEAST_VARIANCE)).sum(axis=(1, 3)))


def _binned(term: EventsTerm, edges: dict[int, Panels], filled: Filled, bins: int) -> Term:
    """Return the term of the same model on this histogram of its events."""
    events = term.data
    counts, squares = filled if events.batch else (filled.counts[0], filled.squares[0])
    inputs = counts_inputs(in_bins(edges), counts, squares if events.weighted else None)
    data = Bins(Selection(inputs, Guard(), counts.shape[-1], batch=events.batch, bad_rows=events.selection.bad_rows))
    density = term.predictor
    integrals = BinIntegrals(density.prediction, density.axes, density.asked, density.undecided)
    return ModelTerm(data=data, predictor=integrals, noise=Poisson()).searchable.simplified(bins)
