"""This is the binned likelihood as users ask for it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np

from keenfit.costs.binned.integrals import BinIntegrals
from keenfit.costs.columns import Bins, counts_inputs, in_bins
from keenfit.costs.cost import Cost
from keenfit.costs.modelled import ModelTerm
from keenfit.costs.noise.counts import Poisson
from keenfit.costs.predictor import MEDIAN_ANCHOR
from keenfit.costs.reading import Asked
from keenfit.data.arrays import Column
from keenfit.data.axis_variables import model_and_axes
from keenfit.data.guard import Guard
from keenfit.data.histograms import Histogram, histogram_of
from keenfit.data.ranges import bins_inside, intervals_of
from keenfit.data.selection import Selection, note_dropped
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, suggest
from keenfit.models.normalisation.quadrature import Intervals
from keenfit.models.prediction import Prediction

_ANCHOR_NUMBERS = np.arange(2.0 * MEDIAN_ANCHOR + 1)


class Binned(Cost):
    """The likelihood of a histogram: multinomial, or Poisson if the fit is extended.

    Parameters
    ----------
    model
        A density, as a NumPy function, a formula or an expression. It is integrated over each bin.
    counts
        The bins' contents; or a UHI histogram, or what ``np.histogram`` returns.
    edges
        The bin edges. In several dimensions, a mapping from each variable to its edges (or a list, for x, y and z).
    variances
        The sums of squared weights, if the counts are weighted or scaled. The errors are then sandwich errors.
    cdf
        True if the model is a cumulative distribution.
    range
        Fit only the bins that lie inside this interval, or list of intervals.
    extended
        Whether the model gives numbers of events. By default it does if some change of its parameters rescales it.

    Examples
    --------
    >>> cost = Binned("n*normal(mu, sigma)", [3, 14, 25, 11, 2], [0, 1, 2, 3, 4, 5])
    """

    def __init__(
        self,
        model: Any,
        counts: Any,
        edges: Any = None,
        *,
        variances: Any = None,
        cdf: bool = False,
        range: Any = None,
        extended: bool | None = None,
    ) -> None:
        histogram, binning = histogram_of("counts", counts, edges, variances)
        bin_edges = binning.edges(numeric=True)
        if not bin_edges:
            raise InputError("Binned needs the bin edges: pass edges, a UHI histogram, or the pair from np.histogram.")
        if len(bin_edges) > 1 and cdf:
            raise InputError("cdf=True works in one dimension only.")
        parsed, axes = model_and_axes(model, binning.axes, bin_edges, isinstance(edges, Mapping))
        chosen = _chosen_bins(axes, range, histogram.counts.mask)
        data = _bins(histogram, axes, chosen, parsed.variables)
        intervals = tuple(_joined(axes[key].values, chosen[key]) for key in parsed.variables)
        anchors = tuple(map(_anchors, intervals))
        asked = Asked(Prediction(parsed, "cdf" if cdf else "density", intervals, anchors=anchors), extended)
        integrals = BinIntegrals.of(asked, [axes[key] for key in parsed.variables])
        notes = note_dropped(data.selection.outside, data.selection.offered, "bins", "outside the range, or masked")
        # An empty histogram still measures a yield, unless it has weights whose size it does not show.
        is_unusable = ~(data.events > 0) & (data.weighted or integrals.fixes_total)
        if data.selection.bad_rows is not None:
            data = data.with_bad_rows(is_unusable)
        elif is_unusable:
            raise InputError(f"The counts add up to {data.events:g}, so there is nothing to fit.")
        super().__init__(
            ModelTerm(data=data, predictor=integrals, noise=Poisson(), notes=notes, sources=histogram.sources)
        )


def _chosen_bins(axes: dict[str, Column], ranges: Any, mask: Array | None) -> dict[str, Array]:
    """Return which bins are in the fit, along each axis."""
    first = next(iter(axes))
    if not isinstance(ranges, Mapping):
        if len(axes) > 1 and ranges is not None:
            raise InputError(f"With several variables, range is a mapping: {{{first!r}: (low, high)}}.")
        ranges = {first: ranges}
    for key in ranges:
        if key not in axes:
            raise InputError(f"range names {key!r}, which is no variable. {suggest(key, axes)}")
    chosen = {key: _wanted_bins(axis, ranges.get(key)) for key, axis in axes.items()}
    if mask is not None:
        if len(axes) > 1:
            raise InputError("Masked bins work in one dimension only. Leave bins out with range=.")
        chosen[first] &= ~mask
    if not all(inside.any() for inside in chosen.values()):
        raise InputError("No bin lies wholly inside the range.")
    return chosen


def _bins(histogram: Histogram, axes: dict[str, Column], chosen: dict[str, Array], variables: tuple[str, ...]) -> Bins:
    """Return the chosen bins as a flat list, each with its low and high edge in every variable."""
    is_kept = reduce(np.logical_and.outer, chosen.values())
    places = dict(zip(axes, is_kept.nonzero(), strict=True))
    [kept] = is_kept.ravel().nonzero()
    counts = histogram.counts.values
    variances = histogram.variances
    offered = counts.shape[-1]
    batch = len(counts) if counts.ndim == 2 else None
    guard = Guard()
    if len(kept) < offered:
        counts = counts.take(kept, axis=-1)
        variances = None if variances is None else variances.take(kept, axis=-1)
    elif batch is not None:
        guard.watch("counts", counts)
        guard.watch("variances", variances)
    edges = {k: _edges_of(axes[key], places[key]) for k, key in enumerate(variables)}
    inputs = counts_inputs(in_bins(edges), counts, variances)
    outside = offered - len(kept)
    return Bins(Selection(inputs, guard, offered, kept, outside=outside, batch=batch, bad_rows=histogram.bad_rows))


def _edges_of(axis: Column, bins: Array) -> tuple[Array, Array]:
    """Return the low and the high edges of these bins."""
    return axis.values[bins], axis.values[1:][bins]


def _wanted_bins(axis: Column, wanted: Any) -> Array:
    edges = axis.values
    if wanted is None:
        return np.ones(len(edges) - 1, dtype=bool)
    return bins_inside(edges, intervals_of("range", wanted, axis))


def _joined(edges: Array, chosen: Array) -> Intervals:
    """Return the intervals that runs of chosen bins cover."""
    padded = np.zeros(len(chosen) + 2, dtype=bool)
    padded[1:-1] = chosen
    ends = edges[padded[1:] != padded[:-1]].tolist()
    return tuple(zip(ends[::2], ends[1::2], strict=True))


def _anchors(intervals: Intervals) -> Array:
    """Return typical values of a variable, which are evenly spaced from the first edge to the last."""
    low = intervals[0][0]
    high = intervals[-1][1]
    anchors = low + _ANCHOR_NUMBERS * ((high - low) / _ANCHOR_NUMBERS[-1])
    anchors[-1] = high  # rounding must not put it outside
    return np.asarray(anchors)
