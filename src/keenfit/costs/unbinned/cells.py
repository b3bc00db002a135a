"""Events in fine bins, for the search: unlike a sample of them, these show a narrow peak as all the events do."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from keenfit.costs.binned.term import BinsTerm, counts_inputs
from keenfit.costs.search_data import Leftover, Leftovers
from keenfit.data.guard import Guard
from keenfit.data.selection import Selection
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.kernel import Inputs
from keenfit.models.normalisation.quadrature import Panels

if TYPE_CHECKING:
    from keenfit.costs.unbinned.term import EventsTerm

_EVENTS_IN_A_CELL = 4
_FEWEST, _MOST, _MOST_NUMERICAL, _MOST_CONVOLVED = 256, 1 << 15, 1 << 12, 1 << 9
_FEWEST_FOR_WAVES = 1 << 12  # several for each of the most cycles that a density may have
_ALONG_EACH_OF_TWO, _MOST_QUARTERED = 64, 6
_UNEVEN = 60.0  # in χ², among the 16 parts of a cell
_WORTH_BINNING = 8  # events in a bin, whose integral takes about as long as they do
_DETAIL = 20.0  # in χ², between the halves of a bin


def cells_along(term: EventsTerm, k: int, count: int) -> Panels:
    """At least half of ``count``. As many are spread like the events as evenly, in runs of a power of 2 equal ones."""
    if k in term.prediction.lowering.categories:
        return Panels(*term.bins(k, count))
    coarse = _coarse_cells(term, k)
    return _divided(coarse, 1 << max(count // len(coarse.lows), 1).bit_length() - 1)


def _coarse_cells(term: EventsTerm, k: int) -> Panels:
    return Panels(*term.bins(k, 16)).cut(term.prediction.anchors[k][1:-1])[0]


def _divided(coarse: Panels, parts: int) -> Panels:
    steps = np.linspace(0, 1, parts + 1)
    edges = np.minimum(coarse.lows[:, None] + (coarse.highs - coarse.lows)[:, None] * steps, coarse.highs[:, None])
    edges[:, -1] = coarse.highs
    return Panels(edges[:, :-1].ravel(), edges[:, 1:].ravel())


def cell_count(term: EventsTerm) -> int:
    prediction = term.prediction
    most = _MOST_CONVOLVED if prediction.lowering.convolutions else _MOST_NUMERICAL if prediction.panels else _MOST
    return min(max(term.size // _EVENTS_IN_A_CELL, _FEWEST_FOR_WAVES if term.features.waves else _FEWEST), most)


def finest(term: EventsTerm, k: int) -> tuple[Panels, Array, Array]:
    """The cells, and (rows, cells) sums of weights and of their squares. It takes a pass over the events, once."""
    if k not in term.histograms:
        cells = cells_along(term, k, cell_count(term))
        term.histograms[k] = cells, *term.histogram(k, *cells)
    return term.histograms[k]


def _first_cells(counts: Array, squares: Array, run: int) -> Array:
    """Of bins of ``run`` cells, each halved down to where its halves no longer differ, and once more."""
    begins, is_split = np.zeros(len(counts), dtype=bool), np.zeros(len(counts), dtype=bool)
    begins[::run], length = True, 2
    while length <= run:
        halves, squares = counts.reshape(-1, 2), squares.reshape(-1, 2).sum(axis=1)
        differ = (halves[:, 0] - halves[:, 1]) ** 2 > _DETAIL * squares
        differ[1:] |= differ[:-1].copy()  # the other flank of a peak may lie next door
        differ[:-1] |= differ[1:].copy()
        counts, is_split = halves.sum(axis=1), differ | is_split.reshape(-1, 2).any(axis=1)
        begins[length // 2 :: length] |= is_split
        begins[:: max(length // 4, 1)] |= differ.repeat(min(length, 4))
        length *= 2
    return np.flatnonzero(begins)


def as_histogram(term: EventsTerm, bins: int) -> BinsTerm | None:
    """If that is quicker to fit; or safer, as it is where a peak could slip between the nodes of the normalisation.

    It has about so many bins, and finer ones where the events show more detail.
    """
    prediction = term.prediction
    is_numerical = bool(prediction.panels) and not prediction.lowering.convolutions
    is_large = term.size > _WORTH_BINNING * min(bins, cell_count(term))
    if term.on_grid or prediction.lowering.categories or not (is_numerical or is_large):
        return None
    if len(term.axes) > 1:
        is_plane = len(term.axes) == 2 and not term.given and prediction.simulation is None
        return _as_image(term, bins) if is_plane and is_numerical and term.data.partitions is None else None
    (lows, highs), counts, squares = finest(term, 0)
    has_pulses = any(wave.is_shaped for wave in term.features.waves)  # their form must be drawn where they show
    if term.data.batch is None and not has_pulses and (run := len(lows) // max(bins, _FEWEST)) > 1:
        firsts = _first_cells(counts[0], squares[0], math.gcd(1 << run.bit_length() - 1, len(lows)))
        counts, squares = (np.add.reduceat(table, firsts, axis=1) for table in (counts, squares))
        lows, highs = lows[firsts], highs[np.append(firsts[1:], 0) - 1]
    return _binned(term, {"low0": lows, "high0": highs}, counts, squares, bins)


def _as_image(term: EventsTerm, bins: int) -> BinsTerm:
    """A grid whose rows and columns are quartered where a cell of theirs is uneven, and once more."""
    fine = [_divided(_coarse_cells(term, k), 16) for k in range(2)]
    counts = np.bincount(_cells_of(term, (0, 1), fine), minlength=math.prod(len(one.lows) for one in fine))
    counts, firsts = counts.reshape(len(fine[0].lows), -1), [np.arange(0, len(one.lows), 16) for one in fine]
    for run in (4, 1):
        parts = counts.reshape(len(counts) // (4 * run), 4, run, -1, 4, run).sum(axis=(2, 5))
        means = parts.mean(axis=(1, 3), keepdims=True)
        uneven = ((parts - means) ** 2 / np.maximum(means, 0.25)).sum(axis=(1, 3))
        for k, worst in enumerate((uneven.max(axis=1), uneven.max(axis=0))):
            chosen = np.argsort(-worst, kind="stable")[:_MOST_QUARTERED]
            firsts[k] = np.union1d(firsts[k], run * (4 * chosen[worst[chosen] > _UNEVEN, None] + np.arange(4)))
    own = [Panels(one.lows[at], one.highs[np.append(at[1:], 0) - 1]) for one, at in zip(fine, firsts, strict=True)]
    cells, counts = _filled(term, (0, 1), own, weights := term.inputs.columns.get("weights"))
    edges = {f"{end}{k}": cells[k][j] for k in range(2) for j, end in enumerate(("low", "high"))}
    return _binned(term, edges, counts, counts if weights is None else _filled(term, (0, 1), own, weights**2)[1], bins)


def _binned(term: EventsTerm, edges: dict[str, Array], counts: Array, squares: Array, bins: int) -> BinsTerm:
    size = counts.shape[1]
    counts, squares = (table if term.data.batch else table[0] for table in (counts, squares))
    inputs = counts_inputs(edges, counts, squares if term.weighted else None)
    fields = {name: getattr(term, name) for name in ("prediction", "axes", "asked", "undecided")}
    data = Selection(inputs, Guard(), size, batch=term.data.batch, bad_rows=term.data.bad_rows)
    return BinsTerm(data=data, **fields).simplified(bins)


def leftovers(term: EventsTerm, axes: tuple[int, ...]) -> Leftovers:
    if len(axes) == 1:
        along, counts, _ = finest(term, axes[0])
        cells = [along]
    else:
        cells, counts = _joint_histogram(term, axes)
    prediction, columns = term.prediction, dict[str, Array]()
    for k, (lows, highs) in zip(axes, cells, strict=True):
        columns |= {f"low{k}": lows, f"high{k}": highs}
    columns |= {key: np.full(counts.shape[1], prediction.anchors[int(key[1:])][8]) for key in term.given}
    how = ["bin" if k in axes else other for k, other in enumerate(prediction.lowering.everywhere("range"))]
    graph, gain = prediction.graph(*how), np.broadcast_to(term.inputs.scalars["gain"], len(counts))
    events = np.broadcast_to(term.inputs.scalars["share" if prediction.extended else "events"], len(counts))

    def leftover(values: Array, rows: Array) -> Leftover:
        rows = rows % len(counts)  # a sum's rows may share this term
        means = term.at_points(graph, values, Inputs(columns), 0 * rows) * (events * gain)[rows, None]
        middles = [(lows + highs) / 2 for lows, highs in cells]
        return Leftover(middles, counts[rows] * gain[rows, None] - means, means, True)

    return leftover


def _joint_histogram(term: EventsTerm, axes: tuple[int, ...]) -> tuple[list[Panels], Array]:
    """The edges of each cell along each variable, and (rows, cells) counts."""
    if term.data.partitions is not None:
        sample = term.thin(term.inputs.length)
        cells, counts = _joint_histogram(sample, axes)
        return cells, counts / sample.inputs.scalars["share"]
    own = [cells_along(term, k, _ALONG_EACH_OF_TWO) for k in axes]
    return _filled(term, axes, own, term.inputs.columns.get("weights"))


def _cells_of(term: EventsTerm, axes: tuple[int, ...], own: list[Panels]) -> Array:
    cell = np.zeros(1, np.int64)
    for k, (lows, _) in zip(axes, own, strict=True):
        cell = cell * len(lows) + np.searchsorted(lows[1:], term.inputs.columns[f"x{k}"], "right")
    return cell


def _filled(
    term: EventsTerm, axes: tuple[int, ...], own: list[Panels], weights: Array | None
) -> tuple[list[Panels], Array]:
    inputs, places = term.inputs, np.indices([len(lows) for lows, _ in own]).reshape(len(axes), -1)
    sizes = np.diff(inputs.offsets) if inputs.offsets is not None else np.array([inputs.length])
    cell = np.repeat(np.arange(len(sizes)), sizes) * places.shape[1] + _cells_of(term, axes, own)
    counts = np.bincount(cell, weights, len(sizes) * places.shape[1]).reshape(len(sizes), -1)
    return [Panels(lows[at], highs[at]) for (lows, highs), at in zip(own, places, strict=True)], counts.astype(float)
