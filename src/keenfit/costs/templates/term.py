"""The likelihood of a histogram as a sum of templates."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from keenfit.costs.binned.term import counts_inputs
from keenfit.costs.experiment import ExpectedEvents, Stacked
from keenfit.costs.noise import poisson
from keenfit.costs.panels.records import Image, Panel
from keenfit.costs.templates.agreement import two_sided_agreement
from keenfit.costs.templates.barlow_beeston import BarlowBeeston
from keenfit.costs.templates.template_set import TemplateSet, rows_of
from keenfit.costs.term import Agreement, Extent, Family, Likelihood, Parameters
from keenfit.costs.units.angles import formulas_in_radians
from keenfit.data.arrays import Column
from keenfit.data.guard import Guard
from keenfit.engine.ir.graph import Array, Node, column, parameter, sum_of
from keenfit.engine.runtime.caches import MODELS, cached, lazy
from keenfit.errors import Finding, listed
from keenfit.solve.estimate import Estimate
from keenfit.solve.objective import ONLY_ROW, Objective
from keenfit.solve.objectives.compiled import CompiledObjective
from keenfit.solve.space import ParameterSpace

if TYPE_CHECKING:
    from keenfit.costs.templates.morphing import Morphing, Stack
    from keenfit.costs.templates.scales import Scales

_SPARSE = 0.03  # of the templates' summed sparseness; above it the curvature understates the errors
_NEGLECTED = 0.25  # of a yield per simulated event; above it, taking the template as exact hides a real error


@cached(MODELS)
def _sum_of_shapes(count: int) -> Node:
    return sum_of(parameter(k) * column(f"shape{k}") for k in range(count))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TemplatesTerm(Stacked):
    """``kept`` are the bins as they were given that are in the fit."""

    has_templates = True

    counts: Array
    variances: Array | None
    templates: TemplateSet
    method: str
    edges: Sequence[Column]
    kept: Array
    guard: Guard
    bad_rows: Array | None = None
    morphing: Morphing | None = None  # with systematics or scales

    @property
    def yields(self) -> tuple[str, ...]:
        return self.templates.names

    @property
    def size(self) -> int:
        return len(self.kept)

    @property
    def weighted(self) -> bool:
        return self.variances is not None

    @property
    def templates_are_exact(self) -> bool:
        return self.method == "fixed"

    @property
    def templates_are_counted(self) -> bool:
        return all(self.templates.counted)

    @property
    def scales(self) -> Scales | None:
        return self.morphing.scales if self.morphing else None

    def with_phases(self, sizes: Mapping[str, float]) -> Self:
        scales = self.scales
        if self.morphing is None or scales is None:
            return self
        graphs = formulas_in_radians(scales.graphs, scales.names, sizes)
        return replace(self, morphing=self.morphing._replace(scales=scales._replace(graphs=graphs)))

    @lazy
    def parameters(self) -> Parameters:
        nuisances = self.morphing.sources if self.morphing else ()
        if scales := self.scales:
            own, positive = scales.names, tuple(name for name in scales.names if name in scales.plain)
            hints = {name: 1.0 if name in scales.plain else 0.5 for name in own}
        else:
            events = sorted(filter(math.isfinite, np.atleast_2d(self.counts)[:100].sum(axis=1).tolist())) or [1.0]
            own = positive = self.yields
            hints = dict.fromkeys(own, max(events[len(events) // 2], 1.0) / len(own))
        limits, hints = dict.fromkeys(positive, (0.0, math.inf)), hints | dict.fromkeys(nuisances, 0.0)
        return Parameters((*own, *nuisances), limits, hints, nuisances=nuisances, morphs=self._morphs)

    @property
    def likelihood(self) -> Likelihood:
        return Likelihood(Family.COUNTS, self.weighted)

    @property
    def extent(self) -> Extent:
        rows = [len(array) for array in (self.counts, *self.templates.contents) if array.ndim == 2]
        mixed = bool(rows) and not self._morphs and self.one_factor_a_bin and not self._negative.all()
        return Extent(self.size, max(rows, default=None), self.bad_rows, apart=~self._negative if mixed else None)

    @property
    def _morphs(self) -> frozenset[str]:
        return self.morphing.on_shapes if self.morphing else frozenset()

    @lazy
    def _negative(self) -> Array:
        """Whether it has a negative bin; in a batch, each row that is fitted."""
        rows = np.broadcast_arrays(*[(array < 0).any(axis=-1) for array in (self.counts, *self.templates.contents)])
        return np.asarray(np.any(rows, axis=0) & (True if self.bad_rows is None else ~self.bad_rows))

    def title(self) -> str:
        how = "taken as exact" if self.method == "fixed" else "with their statistical errors"
        events = f" with {self.counts.sum():,.10g} events" if self.counts.ndim == 1 else ""
        return f"Template fit: {listed(self.yields)}, {how}, on {self.size:,} bins{events}"

    def nominal_values(self) -> Mapping[str, float]:
        totals = [float(contents.sum()) for contents in self.templates.contents]
        return {**self.parameters.hints, **({} if self.scales else dict(zip(self.yields, totals, strict=True)))}

    def verify(self) -> None:
        self.guard.verify()

    def linear(self, free: tuple[int, ...]) -> tuple[int, ...]:
        return free

    @lazy
    def _shapes(self) -> list[Array]:
        """What each factor multiplies. A yield's is its template's normalised shape, and data in a bin that no template
        covers is then shared in proportion to the yields."""
        with np.errstate(all="ignore"):
            return [
                contents * scale + self._lost
                for contents, scale in zip(self.templates.contents, self._sizes, strict=True)
            ]

    @lazy
    def _lost(self) -> Array:
        if self.templates.covered.all() or self.scales:
            return np.zeros(self.size)
        with np.errstate(all="ignore"):
            lost = np.where(self.templates.covered, 0, np.maximum(self.counts, 0))
            return np.asarray(np.nan_to_num(lost / self.counts.sum(axis=-1, keepdims=True)))

    @lazy
    def _sizes(self) -> list[Any]:
        if self.scales:
            return [1.0] * len(self.yields)
        with np.errstate(all="ignore"):
            kept = 1 - self._lost.sum(axis=-1, keepdims=True)
            return [kept / contents.sum(axis=-1, keepdims=True) for contents in self.templates.contents]

    @lazy
    def _stacks(self) -> tuple[Stack, Stack, Stack]:
        """Of the bins, of their variances, and of the templates' totals."""
        from keenfit.costs.templates.morphing import Morphing, Stack

        morphing, shapes = self.morphing or Morphing.of(self.yields, self.size, (), (), None), self._shapes
        with np.errstate(all="ignore"):
            squares = [own * size**2 for own, size in zip(self.templates.variances, self._sizes, strict=True)]
        totals = [shape.sum(axis=-1, keepdims=True) for shape in shapes]
        bins, variances, whole = (
            np.concatenate(np.broadcast_arrays(*one), axis=-1) for one in (shapes, squares, totals)
        )
        scales = morphing.scales
        return (
            Stack(morphing.bins, bins, scales),
            Stack(morphing.variances, variances, scales),
            Stack(morphing.totals, whole, scales),
        )

    @property
    def one_factor_a_bin(self) -> bool:
        """Whether the templates' error is carried by one factor for each bin, since a shape moves, a bin is negative or
        their totals count."""
        return self.method != "fixed" and bool(self._morphs or self.scales or self._negative.any())

    def objective(self, space: ParameterSpace, rough: bool = False) -> Objective:
        if self.method == "fixed" and not self.morphing:
            form, scores = poisson.poisson_forms(_sum_of_shapes(len(self.yields)), self.weighted)
            shapes = {f"shape{k}": shape for k, shape in enumerate(self._shapes)}
            return CompiledObjective(form, counts_inputs(shapes, self.counts, self.variances), space, scores=scores)
        from keenfit.costs.templates.morphing import MorphedCounts, Renormalised

        inputs = counts_inputs({}, self.counts, self.variances)
        if self.method == "fixed" or self.one_factor_a_bin:
            return MorphedCounts(self._stacks[0], self._stacks[1] if self.one_factor_a_bin else None, inputs)
        counts = np.atleast_2d(self.counts)
        gains = np.broadcast_to(inputs.scalars["gain"], len(counts))
        objective = BarlowBeeston(counts, *self.templates.events_and_rates(), gains)
        return Renormalised(objective, self._stacks[2]) if self.morphing else objective

    def _rows_for(self, values: Array) -> Array:
        return np.arange(len(values)) * (self.extent.batch is not None)

    def components(self, values: Array) -> Array:
        """(rows, templates, bins): what each template contributes."""
        if self.morphing:
            return self._stacks[0].cells(values, self._rows_for(values)).reshape(len(values), -1, self.size)
        return np.stack([values[:, k, None] * shape for k, shape in enumerate(self._shapes)], axis=1)

    def sample_totals(self, values: Array) -> dict[str, Array]:
        return dict(zip(self.yields, self.components(values).sum(axis=2).T, strict=True))

    def with_gradient(self, values: Array) -> Array:
        """The expected counts, and then their derivative by each parameter."""
        if not self.morphing:
            return np.array([values @ self._shapes, *self._shapes])
        means, [slopes] = self._stacks[0].slopes(values[None], ONLY_ROW)
        return np.vstack([means, slopes.T])

    def _scaled_yields(self, values: Array) -> Array:
        """(rows, templates), with their scales and systematics."""
        return self._stacks[2].means(values, self._rows_for(values)) if self.morphing else values

    def bin_means(self, values: Array) -> Array:
        if self.morphing:
            return self._stacks[0].means(values, self._rows_for(values))
        if all(shape.ndim == 1 for shape in self._shapes):
            return np.asarray(values @ self._shapes)
        return np.asarray(sum(values[:, k, None] * shape for k, shape in enumerate(self._shapes)))

    def carried_variances(self, values: Array) -> Array:
        """(rows, bins): the variance of the expected counts that the fit takes from the templates' statistics."""
        if self.method == "fixed":
            return np.zeros((1, self.size))
        return self.templates.bin_variances(self._scaled_yields(values))

    def agreement(self, values: Array, fmin: Array, free: Array | None = None) -> Agreement:
        means, covered = self.bin_means(values), self.templates.covered
        count = covered.sum(axis=-1)
        if self.variances is not None:
            carried = self.carried_variances(values)
            return poisson.weighted_agreement(self.counts, self.variances, means, count, 0, carried, covered)
        slopes = None
        if free is not None:
            with np.errstate(all="ignore"):
                slopes = self.with_gradient(values[0])[1:][free] / means
        if self.method == "fixed":
            return poisson.counts_agreement(fmin, means * covered, count, 0, slopes)
        return two_sided_agreement(fmin, self.counts, self.templates, self._scaled_yields(values), slopes)

    def misses(self, values: Array) -> Array:
        return np.asarray(self.counts - self.bin_means(values[None])[0])

    def pulls(self, values: Array) -> Array:
        means, carried = self.bin_means(values[None])[0], self.carried_variances(values[None])[0]
        return poisson.pulls(self.counts, self.variances, means, carried)

    def needs_bootstrap(self, values: Array) -> Array:
        if self.method == "fixed":
            return np.zeros(len(values), dtype=bool)
        sparse = self.templates.sparseness(self._scaled_yields(values)).sum(axis=1) > _SPARSE
        return np.asarray(self.weighted | sparse)

    def templates_common_to_rows(self, values: Array) -> list[str]:
        """Return the templates that all rows share, if their statistical errors matter beside all the rows' data."""
        if self.method == "fixed":
            return []
        templates = self.templates
        # Each row counts the error of its own yield, but not how that goes together with the other rows' errors.
        shares = abs(self._scaled_yields(values)) / templates.effective_events
        neglected = shares.sum(axis=0) - shares.max(axis=0)
        return [
            name
            for name, contents, share in zip(templates.names, templates.contents, neglected, strict=True)
            if contents.ndim == 1 and share > _NEGLECTED
        ]

    def total_variances(self, values: Array) -> Array | None:
        if self.scales or not self.one_factor_a_bin:
            return None
        return np.asarray(values[:, : len(self.yields)] ** 2 / self.templates.effective_events)

    def remarks(self, values: Array, free: Array, valid: bool) -> list[Finding]:
        return [*self._empty_bins(), *self._sparse_templates(self._scaled_yields(values[None])[0])]

    def _empty_bins(self) -> list[Finding]:
        lost = np.flatnonzero(~self.templates.covered & (self.counts != 0))
        bins = tuple(self.kept[lost].tolist())
        message = (
            f"Every template is empty in bin{'s' * (lost.size > 1)} {listed(bins)}, where the data has"
            f" {self.counts[lost].sum():g} events. They are shared in proportion to the yields. Add the missing"
            " process, simulate more events, or merge bins."
        )
        return [Finding("empty-templates", message, points=bins)] if bins else []

    def _sparse_templates(self, yields: Array) -> list[Finding]:
        events = self.templates.effective_events
        if self.method == "fixed":
            sparse = (abs(yields) / events > _NEGLECTED) & (
                not self.scales
            )  # whole expectations would look like counts
            advice = "Its error is not in the result: use the default method, or bootstrap(resample='templates')."
        else:
            shares = self.templates.sparseness(yields[None])[0]
            sparse = (shares.sum() > _SPARSE) & (shares >= min(_SPARSE / 2, shares.max()))
            advice = (
                "The curvature understates the errors here, so they come from a bootstrap. Simulate more events, or"
                " merge bins."
            )
        sizes = {self.yields[k]: events[k] for k in np.flatnonzero(sparse)}
        described = listed(f"{name} has {size:.0f}" for name, size in sizes.items())
        message = f"Few effective events stand behind a template: {described}. {advice}"
        return [Finding("sparse-template", message, () if self.scales else tuple(sizes))] if sizes else []

    def expected_events(self, values: Array) -> ExpectedEvents | None:
        if self.scales:
            return None
        [totals], [slopes] = (
            self._stacks[2].slopes(values[None], ONLY_ROW) if self.morphing else ([values], [np.eye(len(values))])
        )
        table = np.column_stack([totals, slopes])
        return ExpectedEvents(table.sum(axis=0), dict(zip(self.yields, table, strict=True)))

    def rows(self, which: slice | int) -> Self:
        whole = isinstance(which, slice)
        return replace(
            self,
            counts=rows_of(self.counts, which) if whole else np.array(rows_of(self.counts, which)),
            variances=None if self.variances is None else rows_of(self.variances, which),
            templates=self.templates.taken(which),
            guard=Guard() if whole else self.guard,  # or the whole batch would travel to a worker with each part
            bad_rows=self.bad_rows[which] if whole and self.bad_rows is not None else None,
        )

    def _with_counts(self, counts: Array, variances: Array | None) -> Self:
        return replace(self, counts=counts, variances=variances)

    def _expected_variances(self, means: Array) -> Array | None:
        return None if self.variances is None else poisson.expected_variances(self.counts, self.variances, means)[0]

    def simulate(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        means = self.bin_means(values[None])[0]
        toys = self._with_counts(*poisson.fluctuate(np.maximum(means, 0), self._expected_variances(means), count, rng))
        return toys if self.templates_are_exact else toys.redraw_templates(count, rng)

    def is_chance_of_its_toys(self) -> bool:
        return self.templates_are_exact

    def resample(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        return self._with_counts(*poisson.fluctuate(self.counts, self.variances, count, rng))

    def redraw_templates(self, count: int, rng: np.random.Generator) -> Self:
        return replace(self, templates=self.templates.redrawn(count, rng))

    def expect(self, values: Array) -> Self:
        means = self.bin_means(values[None])[0]
        return self._with_counts(means, self._expected_variances(means))

    def expectations(self, null: Array, other: Array) -> tuple[Array, Array]:
        return poisson.effective_counts([self.bin_means(values[None])[0] for values in (null, other)], self.variances)

    def panels(self, estimate: Estimate, findings: Sequence[Finding], bins: Any, logx: bool) -> Sequence[Panel | Image]:
        from keenfit.costs.templates.panels import template_panels

        return template_panels(self, estimate)
