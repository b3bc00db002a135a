"""The binned likelihood: a model integrated over the bins of a histogram."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from keenfit.costs.base import Agreement, Cost, Resample, SearchData
from keenfit.costs.binned import poisson
from keenfit.costs.modelled import ModelCost
from keenfit.data.arrays import Column
from keenfit.data.axis_variables import model_and_axes
from keenfit.data.guard import Guard
from keenfit.data.histograms import Histogram, histogram_of
from keenfit.data.ranges import bins_inside, describe, intervals_of
from keenfit.data.selection import Selection, note_dropped
from keenfit.engine.ir.graph import Array, Node, scalar
from keenfit.engine.runtime.kernel import Inputs
from keenfit.errors import Finding, InputError, suggest
from keenfit.models.model import variable
from keenfit.models.normalisation.quadrature import Intervals
from keenfit.models.prediction import Prediction
from keenfit.models.roles import peaks
from keenfit.objective.base import Objective, ParameterSpace
from keenfit.objective.compiled import CompiledObjective

_MOST_NODES = 1 << 22  # in all bins together


def counts_inputs(columns: Mapping[str, Array], counts: Array, variances: Array | None) -> Inputs:
    """With the total, and the factor that puts a weighted deviance on the scale of χ²."""
    events = counts.sum(axis=-1)
    if variances is None:
        return Inputs({**columns, "counts": counts}, {"events": events, "gain": 1.0})
    with np.errstate(all="ignore"):
        return Inputs(
            {**columns, "counts": counts, "variances": variances},
            {"events": events, "gain": events / variances.sum(axis=-1)},
        )


class Binned(ModelCost):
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
        if not (bin_edges := binning.edges(numeric=True)):
            raise InputError("Binned needs the bin edges: pass edges, a UHI histogram, or the pair from np.histogram.")
        if len(bin_edges) > 1 and cdf:
            raise InputError("cdf=True works in one dimension only.")
        parsed, axes = model_and_axes(model, binning.axes, bin_edges, isinstance(edges, Mapping))
        chosen = _chosen_bins(axes, range, histogram.counts.mask)
        self.shape, self.weighted = tuple(map(len, chosen.values())), histogram.variances is not None
        selection = _selection(histogram, axes, chosen, parsed.variables)
        self.notes = note_dropped(selection.outside, selection.offered, "bins", "outside the range, or masked")
        intervals = tuple(_joined(axes[key].values, chosen[key]) for key in parsed.variables)
        anchors = tuple(np.linspace(ranges[0][0], ranges[-1][1], 17) for ranges in intervals)
        prediction = Prediction(parsed, "cdf" if cdf else "density", intervals, anchors=anchors)
        self._adopt(prediction, selection, [axes[key] for key in parsed.variables], extended)
        events = self.inputs.scalars["events"]
        unusable = ~(events > 0) & (self.weighted or not self.prediction.extended)
        if self.bad_rows is not None:
            self.bad_rows = self.bad_rows | unusable
        elif unusable:
            raise InputError(f"The counts add up to {events:g}, so there is nothing to fit.")

    def title(self) -> str:
        kind = f"{'Extended binned (Poisson)' if self.prediction.extended else 'Binned (multinomial)'} fit"
        events = (
            f" with {self.inputs.scalars['events']:,.10g} {'weighted ' * self.weighted}events"
            if self.batch is None
            else ""
        )
        return (
            f"{kind}: {self.model.text} on {self.size:,} bins{events} in"
            f" {' × '.join(map(describe, self.prediction.intervals))}"
        )

    def _mean(self) -> Node:
        return _mean(self.prediction.in_bins(), self.prediction.extended)

    def bin_means(self, values: Array) -> Array:
        """(rows, bins): the counts that the model expects."""
        return self.at_points(self._mean(), values)

    def local_objective(self, space: ParameterSpace, rough: bool) -> Objective:
        form, scores = poisson.poisson_forms(self._mean(), self.weighted)
        # Nodes miss the curvature of a kink or an edge that moves. Fisher's information needs none of it.
        form = form if self.smooth else form._replace(gauss_newton=True)
        return CompiledObjective(
            form, self.bound(), space, self.model.callers((space.lower, space.upper), rough), scores
        )

    def adapted(self, values: Array) -> Cost:
        cost = super().adapted(values)
        assert isinstance(cost, Binned)
        if not cost.prediction.panels or cost.prediction.kind == "cdf":
            return cost
        # Each bin is split evenly until its integral stands still and all of them add up to the one over the range,
        # which has looked for narrow peaks. The scale is the statistical error.
        one = cost.row(0)
        assert isinstance(one, Binned)
        events = max(float(one.inputs.scalars["events"] * one.inputs.scalars["gain"]), 1.0)

        def shares(panels: int) -> Array:
            prediction = replace(cost.prediction, extended=False, bin_panels=panels)
            return one.changed(prediction=prediction).at_points(prediction.in_bins(), values[None]).ravel()

        panels, present = cost.prediction.bin_panels, shares(cost.prediction.bin_panels)
        while (12 * panels) ** len(cost.prediction.panels) * self.size <= _MOST_NODES and panels < 4096:
            finer = shares(2 * panels)
            doubt = np.sum((finer - present) ** 2 / (abs(finer) + 1 / events)) + (present.sum() - 1) ** 2
            if not events * doubt > (1e-7 if panels == cost.prediction.bin_panels else 1e-8):
                break
            panels, present = 2 * panels, finer
        return (
            cost
            if panels == cost.prediction.bin_panels
            else cost.changed(prediction=replace(cost.prediction, bin_panels=panels))
        )

    def agreement(self, values: Array, fmin: Array, free: Array | None = None) -> Agreement:
        columns, spent, means = self.inputs.columns, int(not self.prediction.extended), self.bin_means(values)
        if self.weighted:
            return poisson.weighted_agreement(columns["counts"], columns["variances"], means, self.size, spent)
        slopes = None
        if free is not None and means.min() < 100:
            with np.errstate(all="ignore"):
                gradient = self.prediction.with_gradient(self.prediction.in_bins(), values[0], columns)
                slopes = gradient[1:][free] / gradient[0]
        return poisson.counts_agreement(fmin, means, self.size, spent, slopes)

    def fault(self, values: Array) -> str:
        deviances = poisson.deviances(abs(self.inputs.columns["counts"]), means := self.bin_means(values[None])[0])
        return self._fault_among(np.where(means < 0, np.nan, deviances), "low0", "0, negative or NaN in the bin")

    def pulls(self, values: Array) -> Array:
        columns = self.inputs.columns
        return poisson.pulls(columns["counts"], columns.get("variances"), self.bin_means(values[None])[0])

    def findings(self, values: Array) -> list[Finding]:
        findings, columns = list(self.notes), self.inputs.columns
        for shape_width, k, place, size in peaks(self.prediction, values):
            holding = (columns[f"low{k}"] <= place) & (place <= columns[f"high{k}"])
            if holding.any() and (bin_width := (columns[f"high{k}"] - columns[f"low{k}"])[holding].max()) > 2.5 * size:
                message = (
                    f"The peak at {place:.6g} has {shape_width} = {size:.3g}, but the bins there are {bin_width:.3g}"
                    " wide, so they can hardly measure it. Use bins no wider than that, or fit the events unbinned."
                )
                findings.append(
                    Finding("coarse-bins", message, tuple(name for name in self.names if name == shape_width))
                )
        return findings

    def search_data(self, values: Array | None) -> SearchData:
        columns = self.inputs.columns
        sizes = np.prod([columns[f"high{k}"] - columns[f"low{k}"] for k in range(len(self.axes))], axis=0)
        counts, events = columns["counts"], float(self.inputs.scalars["events"])
        means = np.median(counts / sizes) * sizes if values is None else self.bin_means(values[None])[0]
        middles = {variable(k): (columns[f"low{k}"] + columns[f"high{k}"]) / 2 for k in range(len(self.axes))}
        heights = np.nan_to_num(np.maximum(counts - means, 0) / np.sqrt(abs(means) + 1))
        size = max(events, 1.0) if self.prediction.extended or self.undecided else 1.0
        return SearchData(self.model.root, self.prediction.scalars, middles, heights, size, True)

    def _with_counts(self, counts: Array, variances: Array | None) -> Cost:
        edges = {key: values for key, values in self.inputs.columns.items() if key not in ("counts", "variances")}
        return self.with_inputs(counts_inputs(edges, counts, variances), len(counts) if counts.ndim == 2 else None)

    def _drawn(self, means: Array, variances: Array | None, count: int, rng: np.random.Generator) -> Cost:
        if self.weighted or self.prediction.extended:
            return self._with_counts(*poisson.fluctuate(means, variances, count, rng))
        return self._with_counts(
            rng.multinomial(round(means.sum()), means / means.sum(), count).astype(np.float64), None
        )

    def _expected_variances(self, means: Array) -> Array | None:
        if not self.weighted:
            return None
        columns = self.inputs.columns
        return poisson.expected_variances(columns["counts"], columns["variances"], means)[0]

    def simulated(self, values: Array, count: int, rng: np.random.Generator) -> Cost:
        means = self.bin_means(values[None])[0]
        return self._drawn(means, self._expected_variances(means), count, rng)

    def resampled(self, values: Array, count: int, rng: np.random.Generator, what: Resample) -> Cost:
        columns = self.inputs.columns
        return self if what == "templates" else self._drawn(columns["counts"], columns.get("variances"), count, rng)

    def expected(self, values: Array) -> Cost:
        means = self.bin_means(values[None])[0].copy()
        return self._with_counts(means, self._expected_variances(means))


@lru_cache(maxsize=128)
def _mean(graph: Node, extended: bool) -> Node:
    return graph if extended else scalar("events") * graph


def _chosen_bins(axes: dict[str, Column], ranges: Any, mask: Array | None) -> dict[str, Array]:
    """Along each axis, which bins are in the fit."""
    first = next(iter(axes))
    if not isinstance(ranges, Mapping):
        if len(axes) > 1 and ranges is not None:
            raise InputError(f"With several variables, range is a mapping: {{{first!r}: (low, high)}}.")
        ranges = {first: ranges}
    if unknown := [key for key in ranges if key not in axes]:
        raise InputError(f"range names {unknown[0]!r}, which is no variable. {suggest(unknown[0], axes)}")
    chosen = {key: _wanted_bins(axis, ranges.get(key)) for key, axis in axes.items()}
    if mask is not None:
        if len(axes) > 1:
            raise InputError("Masked bins work in one dimension only. Leave bins out with range=.")
        chosen[first] &= ~mask
    if not all(inside.any() for inside in chosen.values()):
        raise InputError("No bin lies wholly inside the range.")
    return chosen


def _selection(
    histogram: Histogram, axes: dict[str, Column], chosen: dict[str, Array], variables: tuple[str, ...]
) -> Selection:
    """The chosen bins as a flat list, each with its low and high edge in every variable."""
    places = dict(zip(axes, np.meshgrid(*map(np.flatnonzero, chosen.values()), indexing="ij"), strict=True))
    kept = np.ravel_multi_index(list(places.values()), tuple(map(len, chosen.values()))).ravel()
    edges = {}
    for k, key in enumerate(variables):
        at = places[key].ravel()
        edges[f"low{k}"], edges[f"high{k}"] = axes[key].values[at], axes[key].values[at + 1]
    counts, variances = histogram.counts.values, histogram.variances
    offered, batch = counts.shape[-1], len(counts) if counts.ndim == 2 else None
    if len(kept) < offered:
        counts, variances = counts.take(kept, axis=-1), None if variances is None else variances.take(kept, axis=-1)
    inputs, guard = counts_inputs(edges, counts, variances), Guard()
    if batch is not None and len(kept) == offered:
        guard.watch("counts", counts)
        guard.watch("variances", variances)
    return Selection(inputs, guard, offered, kept, 0, offered - len(kept), batch, histogram.bad_rows)


def _wanted_bins(axis: Column, wanted: Any) -> Array:
    edges = axis.values
    if wanted is None:
        return np.ones(len(edges) - 1, dtype=bool)
    return bins_inside(edges, intervals_of("range", wanted, axis))


def _joined(edges: Array, chosen: Array) -> Intervals:
    ends = edges[np.flatnonzero(np.diff(chosen, prepend=False, append=False))]
    return tuple((float(low), float(high)) for low, high in ends.reshape(-1, 2))
