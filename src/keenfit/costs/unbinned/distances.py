"""Statistics that test the fit of events, for toys to calibrate."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from keenfit.costs.binned import poisson
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.kernel import Inputs
from keenfit.models.normalisation.quadrature import Panels

if TYPE_CHECKING:
    from keenfit.costs.unbinned.term import EventsTerm

_FINE = 128  # bins along each variable
_JOINT = 4  # and in the grid of all of them


def equally_filled_bins(term: EventsTerm, toys: EventsTerm) -> dict[int, Panels]:
    bins = {}
    for k in sorted(term.prediction.lowering.fitted):
        x = toys.inputs.columns[f"x{k}"]
        both = np.append(x, term.inputs.columns[f"x{k}"])
        lows, highs = np.clip(
            np.array(term.prediction.intervals[k]).T, both.min() - np.ptp(both), both.max() + np.ptp(both)
        )
        bins[k] = Panels(lows, highs).cut(np.quantile(x if len(x) else both, np.arange(1, _FINE) / _FINE))[0]
    return bins


def distances(bins: dict[int, Panels], term: EventsTerm, values: Array) -> list[Array]:
    columns = []
    for k, panels in bins.items():
        columns += _along(term.histogram(k, *panels)[0], term.means(values, k, *panels))
    return [*columns, _joint_deviance(term, values, bins)] if len(bins) > 1 and not term.given else columns


def _along(counts: Array, means: Array) -> list[Array]:
    """Anderson and Darling's, which sees broad differences and the tails; and deviances, which see narrow ones."""
    with np.errstate(all="ignore"):
        events = counts.sum(axis=1, keepdims=True)
        seen, expected = (np.cumsum(v, axis=1)[:, :-1] / v.sum(axis=1, keepdims=True) for v in (counts, means))
        anderson = np.nansum(events * (seen - expected) ** 2 / np.maximum(expected * (1 - expected), 1e-12), axis=1)
    merged = [[np.add.reduceat(v, np.arange(0, v.shape[1], step), axis=1) for v in (counts, means)] for step in (2, 8)]
    return [anderson, *(np.nan_to_num(poisson.deviances(*pair).sum(axis=1), nan=np.inf) for pair in merged)]


def _joint_deviance(term: EventsTerm, values: Array, bins: dict[int, Panels]) -> Array:
    """In a coarse grid of all the variables, since no projection shows a wrong correlation."""
    offsets = np.array([0, term.size]) if term.inputs.offsets is None else term.inputs.offsets
    cell, edges = np.repeat(np.arange(len(values)), np.diff(offsets)), {}
    for k, (lows, highs) in bins.items():
        starts = np.union1d(np.arange(0, len(lows), _FINE // _JOINT), np.flatnonzero(lows[1:] > highs[:-1]) + 1)
        edges[k] = lows[starts], highs[np.append(starts[1:], len(lows)) - 1]
        cell = cell * len(starts) + np.clip(
            np.searchsorted(edges[k][0], term.inputs.columns[f"x{k}"], "right") - 1, 0, None
        )
    places = np.meshgrid(*[np.arange(len(lows)) for lows, _ in edges.values()], indexing="ij")
    columns = {
        f"{side}{k}": ends[at.ravel()]
        for (k, pair), at in zip(edges.items(), places, strict=True)
        for side, ends in zip(("low", "high"), pair, strict=True)
    }
    means = term.at_points(term.prediction.in_bins(), values, Inputs(columns))
    counts = np.bincount(cell, minlength=means.size).reshape(means.shape)
    return np.asarray(
        poisson.deviances(counts, means * counts.sum(axis=1, keepdims=True) / means.sum(axis=1, keepdims=True)).sum(
            axis=1
        )
    )
