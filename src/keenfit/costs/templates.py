"""Template fits: a histogram as a sum of other histograms."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from keenfit.costs import arrays, poisson
from keenfit.costs.barlow_beeston import NEARLY_EMPTY, BarlowBeeston
from keenfit.costs.base import Agreement, Cost, Resample
from keenfit.costs.binned import counts_inputs
from keenfit.costs.compiled import Compiled, Form
from keenfit.costs.histograms import Histogram, has_edges, histogram_of
from keenfit.costs.modelled import dropped
from keenfit.costs.objective import Frame, Objective
from keenfit.costs.sums import Sum
from keenfit.costs.systematics import Effect, Systematics, systematics_of
from keenfit.engine import twin
from keenfit.engine.derivatives import Derivatives
from keenfit.engine.functions import log
from keenfit.engine.graph import ONE, ZERO, Array, Node, column, multiplied, parameter, scalar, summed, total, where
from keenfit.engine.kernel import Inputs, Run, compiled
from keenfit.errors import Finding, InputError, listed, suggest

METHODS = ("barlow-beeston", "fixed")
_AS_GOOD_AS_EXACT = 1e13  # effective events in a bin whose variance is 0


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
        names = arrays.column_names(templates)
        if not names or (isinstance(templates, Mapping) and len(names) < len(templates)):
            raise InputError("templates maps a name to each histogram: {'signal': ..., 'background': ...}.")
        if variances is not None and not isinstance(variances, Mapping):
            raise InputError(
                "variances maps the name of each weighted template, or 'counts', to its sums of squared weights."
            )
        variances = variances or {}
        if unknown := [name for name in variances if name not in (*names, "counts")]:
            raise InputError(f"variances names {unknown[0]!r}, which is no template. {suggest(unknown[0], names)}")
        self.method = method
        edges = edges if edges is not None else _own_edges([counts, *(templates[name] for name in names)])
        data = histogram_of("counts", counts, edges, None if "counts" in names else variances.get("counts"))
        made = [
            histogram_of(name, templates[name], edges, variances.get(name), exact=method == "fixed") for name in names
        ]
        self.edges, self.yields = data.edges, tuple(names)
        self._check(data, made, [counts, *(templates[name] for name in names)])
        flat = {name: one.counts.values for name, one in zip(names, made, strict=True)}
        self.systematics = systematics_of(systematics, flat, edges) if systematics else Systematics()
        self.nuisances, self.names = self.systematics.names, (*names, *self.systematics.names)
        masks = [one.counts.mask for one in (data, *made) if one.counts.mask is not None]
        self.kept = np.flatnonzero(~np.logical_or.reduce(masks)) if masks else np.arange(data.counts.values.shape[-1])
        self.notes += dropped(
            data.counts.values.shape[-1] - len(self.kept), data.counts.values.shape[-1], "bins", "are masked"
        )
        chosen = self.kept if masks else slice(None)
        self.counts, self.variances = (
            None if v is None else np.ascontiguousarray(v[..., chosen]) for v in (data.counts.values, data.variances)
        )
        self.systematics = self.systematics._replace(
            columns={key: v[chosen] for key, v in self.systematics.columns.items()}
        )
        self.contents = [one.counts.values[..., chosen] for one in made]
        # Scaled contents with no variances are expectations, whose error is unknown.
        self.squares = [None if one.variances is None else one.variances[..., chosen] for one in made]
        self.counted = [
            v is not None or bool(((t >= 0) & (t == np.rint(t)) | np.isnan(t)).all())
            for t, v in zip(self.contents, self.squares, strict=True)
        ]
        self.size, self.weighted = len(self.kept), self.variances is not None
        if self.batch is None:
            for name, contents in zip(names, self.contents, strict=True):
                if not contents.sum() > 0:
                    raise InputError(f"The template {name} adds up to {contents.sum():g}, so it has no shape.")
            if self.counts.any() and not self.counts[self._covered()].any():
                raise InputError("All the data lies in bins where every template is empty.")

    def _check(self, data: Histogram, made: list[Histogram], sources: list[Any]) -> None:
        for one, source in zip((data, *made), sources, strict=True):
            arrays.same_length(data.counts, one.counts)
            own = histogram_of(one.counts.name, source, exact=True).edges if has_edges(source) else ()
            for a, b in zip(own, self.edges, strict=False):
                if a.values.shape != b.values.shape or not np.allclose(
                    a.values, b.values, 0, 1e-6 * np.diff(a.values).min()
                ):
                    raise InputError(f"{one.counts.name} has other bin edges than the rest.")
            self.edges = (
                [b._replace(label=b.label or a.label) for a, b in zip(own, self.edges, strict=True)]
                if own
                else self.edges
            )
        self.batch = arrays.batch_of([one.counts for one in (data, *made)])
        if self.batch is not None:
            self.bad_rows = np.logical_or.reduce([one.bad_rows for one in (data, *made) if one.bad_rows is not None])

    def title(self) -> str:
        how = "taken as exact" if self.method == "fixed" else "with their statistical errors"
        events = f" with {self.counts.sum():,.10g} events" if self.batch is None else ""
        return f"Template fit: {listed(self.yields)}, {how}, on {self.size:,} bins{events}"

    def completed(self) -> Cost:
        return Sum([self]).completed() if self.nuisances else self

    def natural_limits(self) -> dict[str, tuple[float, float]]:
        return dict.fromkeys(self.yields, (0.0, math.inf))

    def hints(self) -> Mapping[str, float]:
        share = max(
            float(np.nanmedian(self.counts[:100].sum(axis=-1)) if self.counts.ndim > 1 else self.counts.sum()), 1.0
        ) / len(self.yields)
        return dict.fromkeys(self.yields, share) | dict.fromkeys(self.nuisances, 0.0)

    def linear(self, free: tuple[int, ...]) -> tuple[int, ...]:
        return free

    def _covered(self) -> Array:
        covered = np.logical_or.reduce(np.broadcast_arrays(*[contents != 0 for contents in self.contents]))
        return np.asarray(covered)

    def _errors(self, k: int) -> Array:
        squares = self.squares[k]
        return self.contents[k] if squares is None else squares

    def _inputs(self) -> Inputs:
        """Each template's normalised shape. Data in a bin that none covers is shared in proportion to the yields."""
        inputs, columns = counts_inputs(self.systematics.columns, self.counts, self.variances), {}
        with np.errstate(all="ignore"):
            lost = np.where(self._covered(), 0, np.maximum(self.counts, 0))
            lost = np.nan_to_num(lost / self.counts.sum(axis=-1, keepdims=True)) if lost.any() else np.zeros(self.size)
            for k, contents in enumerate(self.contents):
                scale = (1 - lost.sum(axis=-1, keepdims=True)) / contents.sum(axis=-1, keepdims=True)
                columns[f"shape{k}"] = contents * scale + lost
                if self.method != "fixed":
                    columns[f"squares{k}"] = self._errors(k) * scale**2
        return inputs.updated(columns, **self.systematics.scalars)

    def _terms(self) -> tuple[Node, ...]:
        return _terms(len(self.yields), self.systematics.effects)

    def objective(self, frame: Frame, rough: bool = False) -> Objective:
        form, scores = poisson.poisson_forms(summed(self._terms()), self.weighted)
        if self.method == "fixed":
            return Compiled(form, self._inputs(), frame, scores=scores)
        if self.nuisances or self.counts.min() < 0 or any(np.nanmin(contents) < 0 for contents in self.contents):
            return Compiled(
                _one_factor_a_bin(len(self.yields), self.systematics.effects), self._inputs(), frame, scores=scores
            )
        contents = np.stack(np.broadcast_arrays(*self.contents), axis=-1).reshape(-1, self.size, len(self.yields))
        squares = np.stack(
            [np.broadcast_to(self._errors(k), contents.shape[:2]) for k in range(len(self.yields))], axis=-1
        )
        with np.errstate(all="ignore"):
            typical = squares.sum(axis=1, keepdims=True) / contents.sum(axis=1, keepdims=True)
            weights = np.maximum(
                np.where(contents > 0, squares / contents, typical),
                contents.max(axis=1, keepdims=True) / _AS_GOOD_AS_EXACT,
            )
            covered = (contents > 0).any(axis=2, keepdims=True)
            events = np.where(contents > 0, contents / weights, NEARLY_EMPTY) * covered
            rates = (events * weights).sum(axis=1, keepdims=True) / weights * covered
        gain = 1.0 if self.variances is None else float(np.nansum(self.counts) / np.nansum(self.variances))
        return BarlowBeeston(np.atleast_2d(self.counts), events, rates, gain)

    def components(self, values: Array) -> Array:
        """(rows, templates, bins): what each template contributes, with the shapes as they were given."""
        run = Run(compiled(self._terms(), per_point=True), self._inputs(), len(self.names))
        return run(np.ascontiguousarray(values), np.arange(len(values)))[0]

    def with_gradient(self, values: Array) -> Array:
        """The expected counts, and then their derivative by each parameter."""
        mean = summed(self._terms())
        return np.array(
            np.broadcast_arrays(
                *twin.evaluate([mean, *Derivatives().gradient(mean, len(values))], values, self._inputs().named())
            )
        )

    def template_variances(self, values: Array) -> Array:
        """(rows, bins): the variance of the expected counts that comes from the templates' statistics."""
        with np.errstate(all="ignore"):
            scales = [
                values[:, k, None] / contents.sum(axis=-1, keepdims=True) for k, contents in enumerate(self.contents)
            ]
        return np.asarray(sum(scale**2 * self._errors(k) * self.counted[k] for k, scale in enumerate(scales)))

    def bin_means(self, values: Array) -> Array:
        return np.asarray(self.components(values).sum(axis=1))

    def _dilution(self, values: Array, means: Array) -> Any:
        """By how much the templates' errors make a bin's effective counts fewer."""
        with np.errstate(all="ignore"):
            return 1.0 if self.method == "fixed" else np.nan_to_num(means / (means + self.template_variances(values)))

    def agreement(self, values: Array, fmin: Array, free: Array | None = None) -> Agreement:
        covered = self._covered()
        means, count = self.bin_means(values), covered.sum(axis=-1)
        if self.variances is not None:
            extra = 0 if self.method == "fixed" else self.template_variances(values)
            return poisson.weighted_agreement(self.counts, self.variances + extra, means, count, 0)
        if self.method == "fixed":
            slopes = None
            if free is not None and means.min() < 100:
                with np.errstate(all="ignore"):
                    slopes = self.with_gradient(values[0])[1:][free] / means
            return poisson.counts_agreement(fmin, means * covered, count, 0, slopes)
        # Data and templates both scatter, and the scarcer of the two decides how sparse a bin is. Sparse on both sides, a
        # bin's deviance exceeds that of a single Poisson count, so the mean is never taken below χ²'s for a filled bin.
        dilution = self._dilution(values, means)
        with np.errstate(all="ignore"):
            scarcer = np.nan_to_num(means * dilution / np.maximum(dilution, 1 - dilution))
        return poisson.counts_agreement(
            fmin, np.where(dilution < 0.9, np.maximum(scarcer, 0.7), scarcer) * covered, count, 0
        )

    def pulls(self, values: Array) -> Array:
        means = self.bin_means(values[None])
        if self.variances is not None:
            extra = 0 if self.method == "fixed" else self.template_variances(values[None])[0]
            return poisson.weighted_pulls(self.counts, self.variances + extra, means[0])[0]
        return np.asarray((poisson.signed_roots(self.counts, means) * np.sqrt(self._dilution(values[None], means)))[0])

    def _effective_events(self, k: int) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(
                self.contents[k].sum(axis=-1) ** 2 / self._errors(k).sum(axis=-1) if self.counted[k] else np.inf
            )

    def _sparseness(self, values: Array) -> Array:
        """(rows, templates): small where a template has many events in a bin, or far more events than its yield."""
        yields = abs(values[:, : len(self.yields)])
        events = np.stack(
            [np.broadcast_to(self._effective_events(k), len(values)) for k in range(len(self.yields))], axis=1
        )
        filled = np.stack(
            [np.broadcast_to((contents != 0).sum(axis=-1), len(values)) for contents in self.contents], axis=1
        )
        with np.errstate(all="ignore"):
            return np.asarray(
                yields / yields.sum(axis=1, keepdims=True) * filled / events * np.minimum(yields / events, 1)
            )

    def needs_bootstrap(self, values: Array) -> Array:
        return np.asarray((self.method != "fixed") & (self.weighted | (self._sparseness(values).sum(axis=1) > 0.03)))

    def findings(self, values: Array) -> list[Finding]:
        findings, lost = list(self.notes), np.flatnonzero(~self._covered() & (self.counts != 0))
        if lost.size:
            bins = tuple(self.kept[lost].tolist())
            message = (
                f"Every template is empty in bin{'s' * (lost.size > 1)} {listed(bins)}, where the data has"
                f" {self.counts[lost].sum():g} events. They are shared in proportion to the yields. Add the missing"
                " process, simulate more events, or merge bins."
            )
            findings.append(Finding("empty-templates", message, points=bins))
        if self.method == "fixed":
            shares = np.array([value / self._effective_events(k) for k, value in enumerate(values[: len(self.yields)])])
            sparse, advice = (
                shares > 0.25,
                "Its error is not in the result: use the default method, or bootstrap(resample='templates').",
            )
        else:
            shares = self._sparseness(values[None])[0]
            sparse = (shares.sum() > 0.03) & (shares >= min(0.015, shares.max()))
            advice = (
                "The curvature understates the errors here, so they come from a bootstrap. Simulate more events, or"
                " merge bins."
            )
        if names := tuple(name for name, flag in zip(self.yields, sparse, strict=True) if flag):
            sizes = listed(f"{name} has {self._effective_events(self.yields.index(name)):.0f}" for name in names)
            findings.append(
                Finding("sparse-template", f"Few effective events stand behind a template: {sizes}. {advice}", names)
            )
        return findings

    def shares(self, values: Array) -> dict[str, Array]:
        totals = [total(term) for term in self._terms()]
        nodes = [
            [share, *Derivatives().gradient(share, len(values))] for share in (one / summed(totals) for one in totals)
        ]
        inputs = self._inputs().named()
        return {
            name: np.array(twin.evaluate(share, values, inputs)) for name, share in zip(self.yields, nodes, strict=True)
        }

    def _with(self, counts: Array, variances: Array | None, contents: list[Array], squares: list[Array | None]) -> Cost:
        batch = max((len(array) for array in (counts, *contents) if array.ndim == 2), default=None)
        return self.changed(
            counts=counts, variances=variances, contents=contents, squares=squares, batch=batch, bad_rows=None
        )

    def _taken(self, which: slice | int) -> Cost:
        def part(array: Any) -> Any:
            return array[which] if array is not None and array.ndim == 2 else array

        return self._with(
            part(self.counts), part(self.variances), list(map(part, self.contents)), list(map(part, self.squares))
        )

    def rows(self, begin: int, end: int) -> Cost:
        part = self._taken(slice(begin, end))
        part.bad_rows = None if self.bad_rows is None else self.bad_rows[begin:end]
        return part

    def row(self, index: int) -> Cost:
        return self._taken(index)

    def _redrawn(self, count: int, rng: np.random.Generator) -> tuple[list[Array], list[Array | None]]:
        if unknown := [name for name, counted in zip(self.yields, self.counted, strict=True) if not counted]:
            raise InputError(
                f"{listed(unknown)} cannot be resampled: the contents are not plain counts, and there are no variances."
            )
        drawn = [
            poisson.fluctuated(contents, squares, count, rng)
            for contents, squares in zip(self.contents, self.squares, strict=True)
        ]
        return [contents for contents, _ in drawn], [squares for _, squares in drawn]

    def _expected_variances(self, means: Array) -> Array | None:
        return None if self.variances is None else poisson.expected_variances(self.counts, self.variances, means)[0]

    def simulated(self, values: Array, count: int, rng: np.random.Generator) -> Cost:
        means = self.bin_means(values[None])[0]
        data = poisson.fluctuated(np.maximum(means, 0), self._expected_variances(means), count, rng)
        return self._with(
            *data, *((self.contents, self.squares) if self.method == "fixed" else self._redrawn(count, rng))
        )

    def resampled(self, values: Array, count: int, rng: np.random.Generator, what: Resample) -> Cost:
        data = (
            (self.counts, self.variances)
            if what == "templates"
            else poisson.fluctuated(self.counts, self.variances, count, rng)
        )
        return self._with(*data, *((self.contents, self.squares) if what == "data" else self._redrawn(count, rng)))

    def expected(self, values: Array) -> Cost:
        means = self.bin_means(values[None])[0]
        return self._with(means, self._expected_variances(means), self.contents, self.squares)


def _own_edges(sources: list[Any]) -> list[Array] | None:
    found = (histogram_of("counts", source, exact=True).edges for source in sources if has_edges(source))
    return next(([axis.values for axis in edges] for edges in found if edges), None)


def _scale(k: int, effects: tuple[Effect, ...]) -> Node:
    return multiplied(
        [parameter(k), *(e.factor(parameter(e.parameter)) for e in effects if e.template == k and not e.on_shape)]
    )


@lru_cache(maxsize=64)
def _terms(count: int, effects: tuple[Effect, ...]) -> tuple[Node, ...]:
    shifts = [
        summed(e.shift(parameter(e.parameter)) for e in effects if e.template == k and e.on_shape) for k in range(count)
    ]
    return tuple(_scale(k, effects) * (column(f"shape{k}") + shifts[k]) for k in range(count))


@lru_cache(maxsize=64)
def _one_factor_a_bin(count: int, effects: tuple[Effect, ...]) -> Form:
    """Where the templates move or have negative bins, each bin's whole expectation gets one profiled factor, constrained
    by its effective number of simulated events (Dembinski and Abdelmotteleb, European Physical Journal C 82, 2022, 1043).
    """
    gain = scalar("gain")
    counts, mean = gain * column("counts"), gain * summed(_terms(count, effects))
    relative = summed((gain * _scale(k, effects)) ** 2 * column(f"squares{k}") for k in range(count)) / (mean * mean)
    factor = (1 + counts * relative) / (1 + mean * relative)
    pulled = where(relative > 1e-12, 2 * (factor - 1 - log(factor)) / relative, 0)
    loss = where(
        mean * mean > 0,
        poisson.deviance_graph(counts, factor * mean, log(factor * mean)) + pulled,
        where(counts > 0, math.inf, 0),
    )
    return Form(loss, total(loss), ONE, ZERO)
