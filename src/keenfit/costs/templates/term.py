"""Template fits: a histogram as a sum of other histograms."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from keenfit.costs.base import Agreement, Cost, Resample
from keenfit.costs.binned import poisson
from keenfit.costs.binned.term import counts_inputs
from keenfit.costs.sums import Sum
from keenfit.costs.templates import graphs as template_graphs
from keenfit.costs.templates.agreement import two_sided_agreement
from keenfit.costs.templates.barlow_beeston import BarlowBeeston
from keenfit.costs.templates.systematics import Renormalised, Systematics, systematics_of
from keenfit.costs.templates.template_set import TemplateSet, rows_of
from keenfit.data import arrays
from keenfit.data.guard import Guard
from keenfit.data.histograms import Histogram, histograms_of, source_of
from keenfit.data.selection import note_dropped
from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import Array, Node, sum_of, total
from keenfit.engine.runtime.kernel import Inputs, Run, compile_kernel
from keenfit.engine.targets import twin
from keenfit.errors import Finding, InputError, listed, suggest
from keenfit.objective.base import Objective, ParameterSpace
from keenfit.objective.compiled import CompiledObjective

METHODS = ("barlow-beeston", "fixed")
_SPARSE = 0.03  # of the templates' summed sparseness; above it the curvature understates the errors
_NEGLECTED = 0.25  # of a yield per simulated event; above it, taking the template as exact hides a real error


class Templates(Cost):
    """Fit the yield in the data of each of several templates.

    Parameters
    ----------
    counts
        The data: an array, a UHI histogram, or what ``np.histogram`` returns.
    templates
        A mapping from each yield's name to its histogram, in the same bins. Only their shapes count.
    variances
        A mapping from the name of each weighted template to its sums of squared weights; ``"counts"`` gives the data's.
    edges
        The bin edges, for plots; a list of them says that the histograms have several dimensions.
    method
        ``"barlow-beeston"`` carries the statistical error of the templates' shapes; ``"fixed"`` takes them as exact.
    systematics
        ``{source: {template: effect}}``. An effect is a relative error of the normalisation, its factors
        ``(down, up)``, or the two varied histograms ``(down, up)``. Each source is a parameter with a unit Gaussian
        constraint, shared by all the costs of a sum.

    Examples
    --------
    >>> cost = Templates([30, 42, 19, 9], {"peak": [5, 60, 30, 5], "tail": [50, 25, 15, 10]})
    """

    def __init__(
        self,
        counts: Any,
        templates: Mapping[str, Any],
        *,
        variances: Mapping[str, Any] | None = None,
        edges: Any = None,
        method: str = "barlow-beeston",
        systematics: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        if method not in METHODS:
            raise InputError(f"There is no method {method!r}. {suggest(method, METHODS)}")
        names, variances = _names_of(templates), _variances_of(variances, _names_of(templates))
        sources = [source_of("counts", counts, None if "counts" in names else variances.get("counts"))]
        sources += [source_of(name, templates[name], variances.get(name), exact=method == "fixed") for name in names]
        (data, *made), binning = histograms_of(sources, edges)
        self.method, self.edges, self.yields = method, binning.edges(numeric=False), tuple(names)
        self._check(data, made)
        bins = data.counts.values.shape[-1]
        masks = [one.counts.mask for one in (data, *made) if one.counts.mask is not None]
        self.kept = np.flatnonzero(~np.logical_or.reduce(masks)) if masks else np.arange(bins)
        self.notes += note_dropped(bins - len(self.kept), bins, "bins", "are masked")

        def kept(values: Array) -> Array:
            return np.ascontiguousarray(values[..., self.kept] if masks else values)

        self.counts, self.variances = kept(data.counts.values), None if data.variances is None else kept(data.variances)
        self.size, self.weighted = len(self.kept), self.variances is not None
        self.templates = TemplateSet.of(
            names,
            [kept(one.counts.values) for one in made],
            [None if one.variances is None else kept(one.variances) for one in made],
            [one.variances_lost for one in made],
        )
        self._guard = Guard()
        for one in () if masks or self.batch is None else (data, *made):
            self._guard.watch(one.counts.name, one.counts.values)
            self._guard.watch(f"The array of variances of {one.counts.name}", one.variances)
        if self.batch is None:
            self._check_totals()
        whole = {name: one.counts for name, one in zip(names, made, strict=True)}
        self.systematics = systematics_of(systematics, whole, binning, self.kept) if systematics else Systematics()
        self.nuisances, self.names = self.systematics.names, (*names, *self.systematics.names)

    def _check_totals(self) -> None:
        for name, contents in zip(self.yields, self.templates.contents, strict=True):
            if not contents.sum() > 0:
                raise InputError(f"The template {name} adds up to {contents.sum():g}, so it has no shape.")
        if self.weighted and not self.counts.sum() > 0:
            raise InputError(f"The counts add up to {self.counts.sum():g}, so there is nothing to fit.")
        if self.counts.any() and not self.counts[self.templates.covered].any():
            raise InputError("All the data lies in bins where every template is empty.")

    def _check(self, data: Histogram, made: list[Histogram]) -> None:
        for one in made:
            arrays.same_length(data.counts, one.counts)
        self.batch = arrays.batch_of([one.counts for one in (data, *made)])
        if self.batch is not None:
            self.bad_rows = np.logical_or.reduce([one.bad_rows for one in (data, *made) if one.bad_rows is not None])

    def title(self) -> str:
        how = "taken as exact" if self.method == "fixed" else "with their statistical errors"
        events = f" with {self.counts.sum():,.10g} events" if self.batch is None else ""
        return f"Template fit: {listed(self.yields)}, {how}, on {self.size:,} bins{events}"

    def verify(self) -> None:
        self._guard.verify()

    def completed(self) -> Cost:
        return Sum([self]).completed() if self.nuisances else self

    def natural_limits(self) -> dict[str, tuple[float, float]]:
        return dict.fromkeys(self.yields, (0.0, math.inf))

    def hints(self) -> Mapping[str, float]:
        events = sorted(filter(math.isfinite, np.atleast_2d(self.counts)[:100].sum(axis=1).tolist())) or [1.0]
        share = max(events[len(events) // 2], 1.0) / len(self.yields)
        return dict.fromkeys(self.yields, share) | dict.fromkeys(self.nuisances, 0.0)

    def linear(self, free: tuple[int, ...]) -> tuple[int, ...]:
        return free

    @cached_property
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
        return self.method != "fixed" and (
            any(effect.on_shape for effect in self.systematics.effects)
            or bool((self.counts < 0).any())
            or self.templates.has_negative_bins
        )

    def objective(self, space: ParameterSpace, rough: bool = False) -> Objective:
        if self.method == "fixed" or self.one_factor_a_bin:
            form, scores = poisson.poisson_forms(sum_of(self._terms()), self.weighted)
            if self.method != "fixed":
                form = template_graphs.one_factor_a_bin(len(self.yields), self.systematics.effects)
            return CompiledObjective(form, self._inputs, space, scores=scores)
        counts = np.atleast_2d(self.counts)
        gains = np.broadcast_to(counts_inputs({}, self.counts, self.variances).scalars["gain"], len(counts))
        objective = BarlowBeeston(counts, *self.templates.events_and_rates(), gains)
        return Renormalised(objective, self.systematics) if self.nuisances else objective

    def components(self, values: Array) -> Array:
        """(rows, templates, bins): what each template contributes, with the shapes as they were given."""
        return self._in_bins(self._terms(), values)

    def with_gradient(self, values: Array) -> Array:
        """The expected counts, and then their derivative by each parameter."""
        nodes = template_graphs.with_gradient(len(self.yields), self.systematics.effects, len(values))
        return np.asarray(self._in_bins(nodes, values[None])[0])

    def _in_bins(self, nodes: tuple[Node, ...], values: Array) -> Array:
        run = Run(compile_kernel(nodes, per_point=True), self._inputs, len(self.names))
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
            return super().needs_bootstrap(values)
        sparse = self.templates.sparseness(values[:, : len(self.yields)]).sum(axis=1) > _SPARSE
        return np.asarray(self.weighted | sparse)

    def total_variances(self, values: Array) -> Array | None:
        if not self.one_factor_a_bin:
            return None
        return np.asarray(values[:, : len(self.yields)] ** 2 / self.templates.effective_events)

    def findings(self, values: Array) -> list[Finding]:
        return [*self.notes, *self._empty_bins(), *self._sparse_templates(values[: len(self.yields)])]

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

    def _with(self, counts: Array, variances: Array | None, templates: TemplateSet) -> Cost:
        batch = max((len(array) for array in (counts, *templates.contents) if array.ndim == 2), default=None)
        other = self.changed(counts=counts, variances=variances, templates=templates, batch=batch, bad_rows=None)
        other.__dict__.pop("_inputs", None)
        return other

    def _taken(self, which: slice | int) -> Cost:
        variances = None if self.variances is None else rows_of(self.variances, which)
        return self._with(rows_of(self.counts, which), variances, self.templates.taken(which))

    def rows(self, begin: int, end: int) -> Cost:
        # Without the guard, or the whole batch would travel to a worker with each part.
        part = self._taken(slice(begin, end)).changed(_guard=Guard())
        part.bad_rows = None if self.bad_rows is None else self.bad_rows[begin:end]
        return part

    def row(self, index: int) -> Cost:
        return self._taken(index)

    def _expected_variances(self, means: Array) -> Array | None:
        return None if self.variances is None else poisson.expected_variances(self.counts, self.variances, means)[0]

    def simulated(self, values: Array, count: int, rng: np.random.Generator) -> Cost:
        means = self.bin_means(values[None])[0]
        data = poisson.fluctuate(np.maximum(means, 0), self._expected_variances(means), count, rng)
        return self._with(*data, self.templates if self.method == "fixed" else self.templates.redrawn(count, rng))

    def resampled(self, values: Array, count: int, rng: np.random.Generator, what: Resample) -> Cost:
        data = self.counts, self.variances
        if what != "templates":
            data = poisson.fluctuate(*data, count, rng)
        return self._with(*data, self.templates if what == "data" else self.templates.redrawn(count, rng))

    def expected(self, values: Array) -> Cost:
        means = self.bin_means(values[None])[0]
        return self._with(means, self._expected_variances(means), self.templates)


def _names_of(templates: Any) -> list[str]:
    names = arrays.column_names(templates)
    if not names or (isinstance(templates, Mapping) and len(names) < len(templates)):
        raise InputError("templates maps a name to each histogram: {'signal': ..., 'background': ...}.")
    return names


def _variances_of(variances: Any, names: list[str]) -> Mapping[str, Any]:
    if variances is not None and not isinstance(variances, Mapping):
        raise InputError(
            "variances maps the name of each weighted template, or 'counts', to its sums of squared weights."
        )
    if unknown := [name for name in variances or () if name not in (*names, "counts")]:
        raise InputError(f"variances names {unknown[0]!r}, which is no template. {suggest(unknown[0], names)}")
    return variances or {}
