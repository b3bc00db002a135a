"""The likelihood of a histogram, with the model integrated over its bins."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from keenfit.costs.modelled import (
    ModelTerm,
)
from keenfit.costs.noise import poisson
from keenfit.costs.panels.records import Image, Panel
from keenfit.costs.search_data import Leftover, Leftovers, SearchData
from keenfit.costs.term import Agreement, Family, Likelihood
from keenfit.data.ranges import describe
from keenfit.engine.ir.graph import Array, Node, scalar
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.engine.runtime.kernel import Inputs
from keenfit.errors import Finding
from keenfit.models.model import variable
from keenfit.models.normalisation.quadrature import Panels
from keenfit.models.prediction import NODES_IN_A_BIN, Prediction
from keenfit.models.roles import peaks
from keenfit.solve.estimate import Estimate
from keenfit.solve.objective import Objective
from keenfit.solve.objectives.compiled import CompiledObjective
from keenfit.solve.space import ParameterSpace

_MOST_NODES = 1 << 22  # in all bins together
_NODES_IN_A_SEARCH = 1 << 14  # in two variables, unless the bins are many
_MOST_PANELS = 4096  # in one
# In χ²: how far finer integrals over the bins may differ before they are refined, and once they have been.
_DOUBT_TO_REFINE, _DOUBT_TO_STOP = 1e-7, 1e-8
_DENSE = 100  # expected events, from which a bin's deviance is χ²
_COARSE = 2.5  # widths of a peak in one bin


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


_PANELS_WITH_LADDER = 8  # a bin that needs this many even panels may have a pole at its edge
_MOST_RUNGS = 16  # with more, the outermost nodes would be rounded onto the edge


def _with_bins_split(prediction: Prediction, panels: int) -> Prediction:
    """Return the prediction with this many panels in each bin, and a ladder to its edges that deepens with them."""
    has_ladder = panels >= _PANELS_WITH_LADDER and len(prediction.panels) == 1
    rungs = min(2 * panels.bit_length(), _MOST_RUNGS) if has_ladder else 0
    return replace(prediction, bin_panels=panels, bin_rungs=rungs)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BinsTerm(ModelTerm):
    @property
    def weighted(self) -> bool:
        return "variances" in self.inputs.columns

    @property
    def likelihood(self) -> Likelihood:
        return Likelihood(
            Family.COUNTS, self.weighted, compiled=not self.model.functions, exact=self.is_exact, smooth=self.smooth
        )

    def title(self) -> str:
        kind = f"{'Extended binned (Poisson)' if self.prediction.extended else 'Binned (multinomial)'} fit"
        events = (
            f" with {self.inputs.scalars['events']:,.10g} {'weighted ' * self.weighted}events"
            if self.data.batch is None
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

    def merged(self) -> Self:
        columns = {
            name: values.sum(axis=0) if values.ndim == 2 else values for name, values in self.inputs.columns.items()
        }
        return self.with_inputs(counts_inputs(columns, columns["counts"], columns.get("variances")), None)

    def refine(self, values: Array) -> Self:
        term = super().refine(values)
        if not term.prediction.panels or term.prediction.kind == "cdf":
            return term
        # Each bin is split evenly until its integral stands still and all of them add up to the one over the range,
        # which has looked for narrow peaks. The scale is the statistical error.
        one = term if term.data.batch is None else term.rows(0)
        events = max(float(one.inputs.scalars["events"] * one.inputs.scalars["gain"]), 1.0)

        def shares(panels: int) -> Array:
            prediction = replace(_with_bins_split(term.prediction, panels), extended=False)
            return replace(one, prediction=prediction).at_points(prediction.in_bins(), values[None]).ravel()

        panels, present = term.prediction.bin_panels, shares(term.prediction.bin_panels)
        while (12 * panels) ** len(term.prediction.panels) * self.size <= _MOST_NODES and panels < _MOST_PANELS:
            finer = shares(2 * panels)
            doubt = np.sum((finer - present) ** 2 / (abs(finer) + 1 / events)) + (present.sum() - 1) ** 2
            if not events * doubt > (_DOUBT_TO_REFINE if panels == term.prediction.bin_panels else _DOUBT_TO_STOP):
                break
            panels, present = 2 * panels, finer
        return (
            term
            if panels == term.prediction.bin_panels
            else replace(term, prediction=_with_bins_split(term.prediction, panels))
        )

    def agreement(self, values: Array, fmin: Array, free: Array | None = None) -> Agreement:
        columns, spent, means = self.inputs.columns, int(not self.prediction.extended), self.bin_means(values)
        if self.weighted:
            return poisson.weighted_agreement(columns["counts"], columns["variances"], means, self.size, spent)
        slopes = None
        if free is not None and means.min() < _DENSE:
            with np.errstate(all="ignore"):
                gradient = self.prediction.with_gradient(self.prediction.in_bins(), values[0], columns)
                slopes = gradient[1:][free] / gradient[0]
        return poisson.counts_agreement(fmin, means, self.size, spent, slopes)

    def fault(self, values: Array) -> str:
        deviances = poisson.deviances(abs(self.inputs.columns["counts"]), means := self.bin_means(values[None])[0])
        return self._fault_among(np.where(means < 0, np.nan, deviances), "low0", "0, negative or NaN in the bin")

    def misses(self, values: Array) -> Array:
        return np.asarray(self.inputs.columns["counts"] - self.bin_means(values[None])[0])

    def pulls(self, values: Array) -> Array:
        columns = self.inputs.columns
        return poisson.pulls(columns["counts"], columns.get("variances"), self.bin_means(values[None])[0])

    def remarks(self, values: Array, free: Array, valid: bool) -> list[Finding]:
        findings, columns = list[Finding](), self.inputs.columns
        for shape_width, k, place, size in peaks(self.prediction, values):
            holding = (columns[f"low{k}"] <= place) & (place <= columns[f"high{k}"])
            if (
                holding.any()
                and (bin_width := (columns[f"high{k}"] - columns[f"low{k}"])[holding].max()) > _COARSE * size
            ):
                message = (
                    f"The peak at {place:.6g} has {shape_width} = {size:.3g}, but the bins there are {bin_width:.3g}"
                    " wide, so they can hardly measure it. Use bins no wider than that, or fit the events unbinned."
                )
                findings.append(
                    Finding("coarse-bins", message, tuple(name for name in self.model.names if name == shape_width))
                )
        return findings

    def search_data(self, values: Array | None) -> SearchData:
        columns = self.inputs.columns
        sizes = np.prod([columns[f"high{k}"] - columns[f"low{k}"] for k in range(len(self.axes))], axis=0)
        counts, events = columns["counts"], float(self.inputs.scalars["events"])
        means = np.median(counts / sizes) * sizes if values is None else self.bin_means(values[None])[0]
        middles = {variable(k): self.coordinates(k) for k in range(len(self.axes))}
        heights = np.nan_to_num(np.maximum(counts - means, 0) / np.sqrt(abs(means) + 1))
        size = max(events, 1.0) if self.prediction.extended or self.undecided else 1.0
        return SearchData(self.model.root, self.prediction.scalars, middles, heights, size, True)

    def simplified(self, size: int) -> Self:
        """Normalised on the very nodes of its bins, so that no peak can hide from one integral and show in the
        other."""
        prediction, columns = self.prediction, self.inputs.columns
        if len(self.axes) > 2 or not prediction.panels or prediction.lowering.convolutions:
            return self
        along = [Panels(*(np.unique(columns[f"{end}{k}"]) for end in ("low", "high"))) for k in range(len(self.axes))]
        if math.prod(len(one.lows) for one in along) != self.size:  # they are no grid
            return self
        panels = {k: along[k] for k in prediction.panels}
        order = NODES_IN_A_BIN if len(panels) == 1 else min(max(math.isqrt(_NODES_IN_A_SEARCH // self.size), 2), 4)
        return replace(self, prediction=replace(prediction, panels=panels, order=order, bin_panels=1, bin_rungs=0))

    def coordinates(self, axis: int) -> Array:
        return np.asarray((self.inputs.columns[f"low{axis}"] + self.inputs.columns[f"high{axis}"]) / 2)

    def leftovers(self, axes: tuple[int, ...]) -> Leftovers:
        counts, middles = np.atleast_2d(self.inputs.columns["counts"]), [self.coordinates(k) for k in axes]
        gain = np.broadcast_to(self.inputs.scalars["gain"], len(counts))[:, None]

        def leftover(values: Array, rows: Array) -> Leftover:
            means, own = self.at_points(self._mean(), values, rows=rows), rows % len(counts)
            return Leftover(middles, gain[own] * (counts[own] - means), gain[own] * means, True)

        return leftover

    def _with_counts(self, counts: Array, variances: Array | None) -> Self:
        edges = {key: values for key, values in self.inputs.columns.items() if key not in ("counts", "variances")}
        return self.with_inputs(counts_inputs(edges, counts, variances), len(counts) if counts.ndim == 2 else None)

    def _drawn(self, means: Array, variances: Array | None, count: int, rng: np.random.Generator) -> Self:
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

    def simulate(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        means = self.bin_means(values[None])[0]
        return self._drawn(means, self._expected_variances(means), count, rng)

    def resample(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        columns = self.inputs.columns
        return self._drawn(columns["counts"], columns.get("variances"), count, rng)

    def expect(self, values: Array) -> Self:
        means = self.bin_means(values[None])[0].copy()
        return self._with_counts(means, self._expected_variances(means))

    def expectations(self, null: Array, other: Array) -> tuple[Array, Array]:
        means = [self.bin_means(values[None])[0] for values in (null, other)]
        return poisson.effective_counts(means, self.inputs.columns.get("variances"))

    def panels(self, estimate: Estimate, findings: Sequence[Finding], bins: Any, logx: bool) -> Sequence[Panel | Image]:
        from keenfit.costs.binned.panels import bin_panels

        return bin_panels(self, estimate, logx)


@cached(MODELS)
def _mean(graph: Node, extended: bool) -> Node:
    return graph if extended else scalar("events") * graph
