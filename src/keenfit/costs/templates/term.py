"""The likelihood of a histogram as a sum of templates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from keenfit.costs.binned import poisson
from keenfit.costs.binned.term import counts_inputs
from keenfit.costs.goodness import Agreement, HasChi2
from keenfit.costs.panels.records import Image, Panel
from keenfit.costs.reports import HasBins, HasYields, Plots, Remarks
from keenfit.costs.simulation import Counting, HasTemplates, Simulates
from keenfit.costs.templates import graphs as template_graphs
from keenfit.costs.templates.agreement import two_sided_agreement
from keenfit.costs.templates.barlow_beeston import BarlowBeeston
from keenfit.costs.templates.systematics import Renormalised, Systematics
from keenfit.costs.templates.template_set import TemplateSet, rows_of
from keenfit.costs.term import Borrows, Extent, Family, Likelihood, Parameters, Term
from keenfit.data.arrays import Column
from keenfit.data.guard import Guard
from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import Array, Node, sum_of, total
from keenfit.engine.runtime.caches import lazy
from keenfit.engine.runtime.kernel import Inputs, Run, compile_kernel
from keenfit.engine.targets import twin
from keenfit.errors import Finding, listed
from keenfit.objective.compiled import CompiledObjective
from keenfit.objective.estimate import Estimate
from keenfit.objective.objective import Objective
from keenfit.objective.space import ParameterSpace

_SPARSE = 0.03  # of the templates' summed sparseness; above it the curvature understates the errors
_NEGLECTED = 0.25  # of a yield per simulated event; above it, taking the template as exact hides a real error


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TemplatesTerm(Term, Simulates, Counting, HasTemplates, HasChi2, HasBins, HasYields, Remarks, Plots, Borrows):
    """``kept`` are the bins as they were given that are in the fit."""

    counts: Array
    variances: Array | None
    templates: TemplateSet
    method: str
    edges: Sequence[Column]
    kept: Array
    guard: Guard
    bad_rows: Array | None = None
    systematics: Systematics = field(default_factory=Systematics)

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

    @lazy
    def parameters(self) -> Parameters:
        events = sorted(filter(math.isfinite, np.atleast_2d(self.counts)[:100].sum(axis=1).tolist())) or [1.0]
        share, nuisances = max(events[len(events) // 2], 1.0) / len(self.yields), self.systematics.names
        hints = dict.fromkeys(self.yields, share) | dict.fromkeys(nuisances, 0.0)
        return Parameters(
            (*self.yields, *nuisances),
            dict.fromkeys(self.yields, (0.0, math.inf)),
            hints,
            nuisances=nuisances,
            morphs=self._morphs,
        )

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
        names = (*self.yields, *self.systematics.names)
        return frozenset(names[one.parameter] for one in self.systematics.effects if one.on_shape)

    @lazy
    def _negative(self) -> Array:
        """Whether it has a negative bin; in a batch, each row that is fitted."""
        rows = np.broadcast_arrays(*[(array < 0).any(axis=-1) for array in (self.counts, *self.templates.contents)])
        return np.asarray(np.any(rows, axis=0) & (True if self.bad_rows is None else ~self.bad_rows))

    def title(self) -> str:
        how = "taken as exact" if self.method == "fixed" else "with their statistical errors"
        events = f" with {self.counts.sum():,.10g} events" if self.counts.ndim == 1 else ""
        return f"Template fit: {listed(self.yields)}, {how}, on {self.size:,} bins{events}"

    def verify(self) -> None:
        self.guard.verify()

    def linear(self, free: tuple[int, ...]) -> tuple[int, ...]:
        return free

    @lazy
    def _inputs(self) -> Inputs:
        """Each template's normalised shape. Data in a bin that none covers is shared in proportion to the yields."""
        inputs, columns = counts_inputs(self.systematics.columns, self.counts, self.variances), {}
        with np.errstate(all="ignore"):
            lost = np.zeros(self.size)
            if not self.templates.covered.all():
                lost = np.where(self.templates.covered, 0, np.maximum(self.counts, 0))
                lost = np.nan_to_num(lost / self.counts.sum(axis=-1, keepdims=True))
            for k, contents in enumerate(self.templates.contents):
                scale = (1 - lost.sum(axis=-1, keepdims=True)) / contents.sum(axis=-1, keepdims=True)
                columns[f"shape{k}"] = contents * scale + lost
                if self.method != "fixed":
                    columns[f"squares{k}"] = self.templates.variances[k] * scale**2
        return inputs.updated(columns, **self.systematics.scalars)

    def _terms(self) -> tuple[Node, ...]:
        return template_graphs.terms(len(self.yields), self.systematics.effects)

    @property
    def one_factor_a_bin(self) -> bool:
        """Whether the templates' error is carried by one factor for each bin, since a shape moves or a bin is
        negative."""
        return self.method != "fixed" and bool(self._morphs or self._negative.any())

    def objective(self, space: ParameterSpace, rough: bool = False) -> Objective:
        if self.method == "fixed" or self.one_factor_a_bin:
            form, scores = poisson.poisson_forms(sum_of(self._terms()), self.weighted)
            if self.method != "fixed":
                form = template_graphs.one_factor_a_bin(len(self.yields), self.systematics.effects)
            return CompiledObjective(form, self._inputs, space, scores=scores)
        counts = np.atleast_2d(self.counts)
        gains = np.broadcast_to(counts_inputs({}, self.counts, self.variances).scalars["gain"], len(counts))
        objective = BarlowBeeston(counts, *self.templates.events_and_rates(), gains)
        return Renormalised(objective, self.systematics) if self.systematics.names else objective

    def components(self, values: Array) -> Array:
        """(rows, templates, bins): what each template contributes, with the shapes as they were given."""
        return self._in_bins(self._terms(), values)

    def with_gradient(self, values: Array) -> Array:
        """The expected counts, and then their derivative by each parameter."""
        nodes = template_graphs.with_gradient(len(self.yields), self.systematics.effects, len(values))
        return np.asarray(self._in_bins(nodes, values[None])[0])

    def _in_bins(self, nodes: tuple[Node, ...], values: Array) -> Array:
        run = Run(compile_kernel(nodes, per_point=True), self._inputs, len(self.parameters.names))
        return run(np.ascontiguousarray(values), np.arange(len(values)))[0]

    def _scaled_yields(self, values: Array) -> Array:
        """(rows, templates), with the systematics of their normalisation."""
        count = len(self.yields)
        scales = [template_graphs.scale(k, self.systematics.effects) for k in range(count)]
        yields = twin.evaluate(scales, list(values.T), self.systematics.scalars)
        return np.reshape(yields, (count, -1)).T

    def bin_means(self, values: Array) -> Array:
        return np.asarray(self.components(values).sum(axis=1))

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

    def pulls(self, values: Array) -> Array:
        means, carried = self.bin_means(values[None])[0], self.carried_variances(values[None])[0]
        return poisson.pulls(self.counts, self.variances, means, carried)

    def needs_bootstrap(self, values: Array) -> Array:
        if self.method == "fixed":
            return np.zeros(len(values), dtype=bool)
        sparse = self.templates.sparseness(values[:, : len(self.yields)]).sum(axis=1) > _SPARSE
        return np.asarray(self.weighted | sparse)

    def total_variances(self, values: Array) -> Array | None:
        if not self.one_factor_a_bin:
            return None
        return np.asarray(values[:, : len(self.yields)] ** 2 / self.templates.effective_events)

    def remarks(self, values: Array, free: Array, valid: bool) -> list[Finding]:
        return [*self._empty_bins(), *self._sparse_templates(values[: len(self.yields)])]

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
            sparse = abs(yields) / events > _NEGLECTED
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
        return [Finding("sparse-template", message, tuple(sizes))] if sizes else []

    def shares(self, values: Array) -> dict[str, Array]:
        totals = [total(term) for term in self._terms()]
        nodes = [
            [share, *Derivatives().gradient(share, len(values))] for share in (one / sum_of(totals) for one in totals)
        ]
        inputs = self._inputs.named()
        return {
            name: np.array(twin.evaluate(share, values, inputs)) for name, share in zip(self.yields, nodes, strict=True)
        }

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
