"""Statistics that test the fit of events, for toys to calibrate."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from keenfit.costs.noise import poisson
from keenfit.engine.ir.graph import Array
from keenfit.models.normalisation.categories import FEW
from keenfit.models.normalisation.quadrature import Panels

if TYPE_CHECKING:
    from keenfit.costs.unbinned.term import EventsTerm

_FINE = 128  # bins along each variable
_JOINT, _IN_A_CATEGORY = 4, 32  # and in the grid of all of them, or of one with a category


def equally_filled_bins(term: EventsTerm, toys: EventsTerm) -> dict[int, Panels]:
    bins = {}
    for k in sorted(term.prediction.lowering.fitted):
        if k in term.prediction.lowering.categories:
            bins[k] = Panels(*term.bins(k, _FINE))
            continue
        x = toys.inputs.columns[f"x{k}"]
        both = np.append(x, term.inputs.columns[f"x{k}"])
        if not both.size:  # neither an empty part of a sum nor its toys have an event to go by
            bins[k] = Panels(*term.bins(k, _FINE))
            continue
        lows, highs = np.clip(
            np.array(term.prediction.intervals[k]).T, both.min() - np.ptp(both), both.max() + np.ptp(both)
        )
        bins[k] = Panels(lows, highs).cut(np.quantile(x if len(x) else both, np.arange(1, _FINE) / _FINE))[0]
    return bins


def distances(bins: dict[int, Panels], term: EventsTerm, values: Array) -> list[Array]:
    columns = []
    for k, panels in bins.items():
        columns += _along(term.histogram(k, *panels)[0], term.means(values, k, *panels))
    if len(bins) < 2 or term.given:
        return columns
    lowering = term.prediction.lowering
    pairs = [(k, j) for j, one in lowering.categories.items() if len(one.values) <= FEW for k in lowering.continuous]
    grids = [dict.fromkeys(bins, _JOINT), *({k: _IN_A_CATEGORY, j: FEW} for k, j in pairs)]
    return columns + [
        _joint_deviance(term, values, {k: _merged(bins[k], count) for k, count in grid.items()}) for grid in grids
    ]


def _merged(bins: Panels, count: int) -> Panels:
    """Into about so many, but not across a gap."""
    lows, highs = bins
    starts = np.union1d(np.arange(0, len(lows), -(-len(lows) // count)), np.flatnonzero(lows[1:] > highs[:-1]) + 1)
    return Panels(lows[starts], highs[np.append(starts[1:], len(lows)) - 1])


def _along(counts: Array, means: Array) -> list[Array]:
    """Anderson and Darling's, which sees broad differences and the tails; and deviances, which see narrow ones."""
    with np.errstate(all="ignore"):
        events = counts.sum(axis=1, keepdims=True)
        seen, expected = (np.cumsum(v, axis=1)[:, :-1] / v.sum(axis=1, keepdims=True) for v in (counts, means))
        anderson = np.nansum(events * (seen - expected) ** 2 / np.maximum(expected * (1 - expected), 1e-12), axis=1)
    merged = [[np.add.reduceat(v, np.arange(0, v.shape[1], step), axis=1) for v in (counts, means)] for step in (2, 8)]
    return [anderson, *(np.nan_to_num(poisson.deviances(*pair).sum(axis=1), nan=np.inf) for pair in merged)]


def _joint_deviance(term: EventsTerm, values: Array, bins: dict[int, Panels]) -> Array:
    """In a grid of several variables, since no projection shows a wrong correlation."""
    offsets = np.array([0, term.size]) if term.inputs.offsets is None else term.inputs.offsets
    cell = cell_numbers(term.inputs.columns, bins, np.repeat(np.arange(len(values)), np.diff(offsets)))
    means = term.joint_means(values, bins)
    counts = np.bincount(cell, minlength=means.size).reshape(means.shape)
    seen = counts.sum(axis=1, keepdims=True)
    scale = np.divide(seen, means.sum(axis=1, keepdims=True), out=np.zeros(seen.shape), where=seen > 0)
    return np.asarray(poisson.deviances(counts, means * scale).sum(axis=1))


def cell_numbers(columns: Mapping[str, Array], bins: Mapping[int, Panels], rows: Any = 0) -> Array:
    """Of each event in the grid of these bins, counted on from row to row."""
    for k, (lows, _) in bins.items():
        rows = rows * len(lows) + np.searchsorted(lows[1:], columns[f"x{k}"], "right")
    return np.asarray(rows)
