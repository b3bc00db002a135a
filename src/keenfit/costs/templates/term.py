"""This term is the likelihood of a histogram that is a sum of templates."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from keenfit.containers.column import Column
from keenfit.costs.columns import Bins, counts_inputs
from keenfit.costs.experiment import ExpectedEvents, Stacked
from keenfit.costs.noise import poisson
from keenfit.costs.noise.counts import poisson_forms
from keenfit.costs.noise.distribution import walls_of_counts
from keenfit.costs.panels.records import Image, Panel
from keenfit.costs.templates import findings
from keenfit.costs.templates.agreement import two_sided_agreement
from keenfit.costs.templates.barlow_beeston import BarlowBeeston
from keenfit.costs.templates.prediction import TemplatePrediction
from keenfit.costs.templates.template_set import TemplateSet
from keenfit.costs.term import Agreement, Extent, Family, Likelihood, Parameters
from keenfit.costs.units.angles import formulas_in_radians
from keenfit.data.arrays import rows_of
from keenfit.data.guard import Guard
from keenfit.data.selection import Rows, is_one_row
from keenfit.engine.ir.graph import Array, Node, column, parameter, sum_of
from keenfit.engine.runtime.caches import MODELS, cached, lazy
from keenfit.engine.runtime.unchanging import unchanging
from keenfit.errors import Finding, listed
from keenfit.solve.estimate import Estimate
from keenfit.solve.objective import Objective
from keenfit.solve.objectives.compiled import CompiledObjective
from keenfit.solve.space import ParameterSpace

if TYPE_CHECKING:
    from keenfit.costs.templates.morphing import Morphing
    from keenfit.costs.templates.scales import Scales

_ROWS_FOR_A_START = 100  # so many rows of a batch show how many events a row typically has


@cached(MODELS)
def _sum_of_shapes(count: int) -> Node:
    return sum_of(parameter(k) * column(f"shape{k}") for k in range(count))


@unchanging(kw_only=True)
class TemplatesTerm(Stacked):
    """This term compares counts with the prediction of some templates. Either may have rows."""

    has_templates = True

    counts: Array
    variances: Array | None  # of weighted counts
    templates: TemplateSet
    method: str
    edges: Sequence[Column]
    kept: Array  # the index that each bin of the fit had in the user's histogram
    guard: Guard
    bad_rows: Array | None = None
    morphing: Morphing | None = None  # None unless there are systematics or scales

    # What the term is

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

    @property
    def _morphs(self) -> frozenset[str]:
        return self.morphing.on_shapes if self.morphing else frozenset()

    @lazy
    def _batch(self) -> int | None:
        return max((len(array) for array in (self.counts, *self.templates.contents) if array.ndim == 2), default=None)

    @lazy
    def prediction(self) -> TemplatePrediction:
        return TemplatePrediction(self.templates, self.morphing, self.counts, self._batch is not None)

    @lazy
    def parameters(self) -> Parameters:
        scales = self.scales
        if scales:
            positive = [name for name in scales.names if name in scales.plain]
            # Any other parameter starts between 0 and 1, since a formula may have no slope or no value at either.
            hints = {name: 1.0 if name in scales.plain else 0.5 for name in scales.names}
        else:
            positive = list(self.templates.names)
            hints = dict.fromkeys(positive, self._typical_events() / len(positive))
        nuisances = self.morphing.sources if self.morphing else ()
        hints |= dict.fromkeys(nuisances, 0.0)
        limits = dict.fromkeys(positive, (0.0, math.inf))
        return Parameters(tuple(hints), limits, hints, nuisances=nuisances, morphs=self._morphs)

    def _typical_events(self) -> float:
        """Return the median number of events in a row of the data, but at least 1."""
        totals = np.atleast_2d(self.counts)[:_ROWS_FOR_A_START].sum(axis=1).tolist()
        ordered: list[float] = sorted(filter(math.isfinite, totals))
        return max(ordered[len(ordered) // 2], 1.0) if ordered else 1.0

    @property
    def likelihood(self) -> Likelihood:
        return Likelihood(Family.COUNTS, self.weighted)

    @property
    def extent(self) -> Extent:
        # A negative bin in one row changes the likelihood of the whole batch, but not that of another row by itself.
        rows_differ = (
            self._batch is not None and not self._morphs and self._has_one_factor_a_bin and not self._is_negative.all()
        )
        return Extent(self.size, self._batch, self.bad_rows, apart=~self._is_negative if rows_differ else None)

    def title(self) -> str:
        how = "taken as exact" if self.templates_are_exact else "with their statistical errors"
        events = f" with {self.counts.sum():,.10g} events" if self.counts.ndim == 1 else ""
        return f"Template fit: {listed(self.templates.names)}, {how}, on {self.size:,} bins{events}"

    def verify(self) -> None:
        self.guard.verify()

    def with_phases(self, sizes: Mapping[str, float]) -> Self:
        scales = self.scales
        if self.morphing is None or scales is None:
            return self
        graphs = formulas_in_radians(scales.graphs, scales.names, sizes)
        return replace(self, morphing=self.morphing._replace(scales=scales._replace(graphs=graphs)))

    # Fitting

    @lazy
    def _is_negative(self) -> Array:
        """Return whether the data or a template has a negative bin; in a batch, for each row that is fitted."""
        is_negative = (self.counts < 0).any(axis=-1)
        for contents in self.templates.contents:
            is_negative = is_negative | (contents < 0).any(axis=-1)
        return np.asarray(is_negative if self.bad_rows is None else is_negative & ~self.bad_rows)

    @property
    def _has_one_factor_a_bin(self) -> bool:
        """Return whether one factor for each bin carries the templates' errors, in place of one for each cell.

        Barlow and Beeston's likelihood cannot serve if a shape moves, if the totals count, or if a bin is negative.
        """
        return not self.templates_are_exact and bool(self._morphs or self.scales or self._is_negative.any())

    def objective(self, space: ParameterSpace, rough: bool = False) -> Objective:
        if self.templates_are_exact and not self.morphing:
            return self._compiled_sum(space)
        from keenfit.costs.templates.objectives import MorphedCounts, Renormalised

        inputs = counts_inputs({}, self.counts, self.variances)
        if self.templates_are_exact:
            return MorphedCounts(self.prediction.stacks_without_errors(), inputs)
        if self._has_one_factor_a_bin:
            return MorphedCounts(self.prediction.stacks_with_errors(), inputs)
        counts = np.atleast_2d(self.counts)
        gains = np.broadcast_to(Bins.gain.read(inputs), len(counts))
        of_yields = BarlowBeeston(counts, *self.templates.events_and_rates(), gains)
        return Renormalised(of_yields, self.prediction.stack_of_totals) if self.morphing else of_yields

    def _compiled_sum(self, space: ParameterSpace) -> Objective:
        """Return the objective of exact templates with plain yields as one kernel, which the solver calls natively."""
        shapes = {f"shape{k}": shape for k, shape in enumerate(self.prediction.shapes)}
        inputs = counts_inputs(shapes, self.counts, self.variances)
        mean = _sum_of_shapes(len(self.templates.names))
        layout = Bins.layout_of(inputs)
        form, scores = poisson_forms(mean, layout)
        walls = None if self.counts.all() else walls_of_counts(mean, layout)
        return CompiledObjective(form, inputs, space, scores=scores, walls=walls)

    def linear(self, free: tuple[int, ...]) -> tuple[int, ...]:
        scales = self.scales
        if scales is None:
            return free
        # The parameters of the scales come first.
        formulas = scales.formulas()
        in_scales = [k for k in free if k < len(scales.names)]
        # A product of plain factors is no more able to have two minima than one factor is.
        factors = [k for k in in_scales if scales.names[k] in scales.plain and formulas.linear((k,))]
        curved = set(in_scales).difference(factors, formulas.linear(tuple(in_scales)))
        return tuple(k for k in free if k not in curved)

    # What the templates predict

    def nominal_values(self) -> Mapping[str, float]:
        if self.scales:
            return self.parameters.hints
        totals = [float(contents.sum()) for contents in self.templates.contents]
        return {**self.parameters.hints, **dict(zip(self.templates.names, totals, strict=True))}

    def bin_means(self, values: Array) -> Array:
        return self.prediction.means(values)

    def _means_at(self, values: Array) -> Array:
        """Return the expected counts at one set of values."""
        return np.asarray(self.prediction.means(values[None])[0])

    def sample_totals(self, values: Array) -> dict[str, Array]:
        return dict(zip(self.templates.names, self.prediction.components(values).sum(axis=2).T, strict=True))

    def expected_events(self, values: Array) -> ExpectedEvents | None:
        if self.scales:
            return None
        [totals] = self.prediction.totals(values[None])
        table = np.column_stack([totals, self.prediction.slopes_of_totals(values)])
        return ExpectedEvents(table.sum(axis=0), dict(zip(self.templates.names, table, strict=True)))

    def expectations(self, null: Array, other: Array) -> tuple[Array, Array]:
        return poisson.effective_counts([self._means_at(null), self._means_at(other)], self.variances)

    # The templates' own errors

    def carried_variances(self, values: Array) -> Array:
        """Return the variances of the expected counts that the fit takes from the templates, as (rows, bins).

        A bin with data that only empty cells can give has the variance of one simulated event.
        """
        if self.templates_are_exact:
            return np.zeros((1, self.size))
        totals = self.prediction.totals(values)
        variances = self.templates.bin_variances(totals)
        if not self.scales:
            return variances
        return np.where(self.templates.covered | (self.counts == 0), variances, self.templates.bin_room(totals))

    @property
    def possible_bins(self) -> Array:
        """Return the bins in which templates with scales can give data. Those whose errors count can do so anywhere."""
        return self.templates.covered if self.templates_are_exact else self.templates.covered | self.templates.has_room

    def needs_bootstrap(self, values: Array) -> Array:
        if self.templates_are_exact:
            return np.zeros(len(values), dtype=bool)
        return np.asarray(self.weighted | findings.are_sparse(self.templates, self.prediction.totals(values)))

    def templates_common_to_rows(self, values: Array) -> list[str]:
        if self.templates_are_exact:
            return []
        return findings.common_to_rows(self.templates, self.prediction.totals(values))

    def total_variances(self, values: Array) -> Array | None:
        if self.scales or not self._has_one_factor_a_bin:
            return None
        return np.asarray(values[:, : len(self.templates.names)] ** 2 / self.templates.effective_events)

    # How well it fits

    def agreement(self, values: Array, fmin: Array, free: Array | None = None) -> Agreement:
        means = self.bin_means(values)
        covered = self.templates.covered
        count = covered.sum(axis=-1)
        if self.variances is not None:
            carried = self.carried_variances(values)
            return poisson.weighted_agreement(self.counts, self.variances, means, count, 0, carried, covered)
        relative_slopes = None
        if free is not None:
            with np.errstate(all="ignore"):
                relative_slopes = self.prediction.slopes_of_means(values[0])[free] / means
        if self.templates_are_exact:
            return poisson.counts_agreement(fmin, means * covered, count, 0, relative_slopes)
        totals = self.prediction.totals(values)
        return two_sided_agreement(fmin, self.counts, self.templates, totals, relative_slopes, not self.scales)

    def misses(self, values: Array) -> Array:
        return np.asarray(self.counts - self._means_at(values))

    def pulls(self, values: Array) -> Array:
        [carried] = self.carried_variances(values[None])
        return poisson.pulls(self.counts, self.variances, self._means_at(values), carried)

    def remarks(self, values: Array, free: Array, valid: bool) -> list[Finding]:
        found = findings.uncovered_data(self.templates, self.counts, self.kept, is_shared=not self.scales)
        [totals] = self.prediction.totals(values[None])
        if not self.templates_are_exact:
            return found + findings.sparse_templates(self.templates, totals, are_parameters=not self.scales)
        if self.scales:  # such templates are expectations, and whole numbers among those would look like counts
            return found
        return found + findings.neglected_templates(self.templates, totals)

    def panels(self, estimate: Estimate, findings: Sequence[Finding], bins: Any, logx: bool) -> Sequence[Panel | Image]:
        from keenfit.costs.templates.panels import template_panels

        return template_panels(self, estimate)

    # Other data

    def rows(self, which: Rows) -> Self:
        counts = rows_of(self.counts, which)
        variances = None if self.variances is None else rows_of(self.variances, which)
        part = replace(self, counts=counts, variances=variances, templates=self.templates.taken(which), bad_rows=None)
        if is_one_row(which):
            return replace(part, counts=counts.copy())
        # With its guard, the whole batch would travel to a worker with each part.
        return replace(part, guard=Guard(), bad_rows=None if self.bad_rows is None else self.bad_rows[which])

    def simulate(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        means = self._means_at(values)
        toys = self._with_counts(*poisson.fluctuate(np.maximum(means, 0), self._expected_variances(means), count, rng))
        return toys if self.templates_are_exact else toys.redraw_templates(count, rng)

    def is_chance_of_its_toys(self) -> bool:
        return self.templates_are_exact

    def resample(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        return self._with_counts(*poisson.fluctuate(self.counts, self.variances, count, rng))

    def redraw_templates(self, count: int, rng: np.random.Generator) -> Self:
        return replace(self, templates=self.templates.redrawn(count, rng))

    def expect(self, values: Array) -> Self:
        means = self._means_at(values)
        return self._with_counts(means, self._expected_variances(means))

    def _with_counts(self, counts: Array, variances: Array | None) -> Self:
        return replace(self, counts=counts, variances=variances)

    def _expected_variances(self, means: Array) -> Array | None:
        """Return the variances that weighted counts would have if they were these means, or None for plain counts."""
        return None if self.variances is None else poisson.expected_variances(self.counts, self.variances, means)[0]
