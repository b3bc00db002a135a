"""A whole workspace as one term: its regions, and the auxiliary measurements of its parameters."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from keenfit.costs.experiment import Stacked
from keenfit.costs.noise import poisson
from keenfit.costs.panels.records import Image, Panel
from keenfit.costs.tables import kernel
from keenfit.costs.tables.model import Tables
from keenfit.costs.templates.template_set import rows_of
from keenfit.costs.term import Agreement, Extent, Family, Likelihood, Parameters
from keenfit.costs.workspace.likelihood import Auxiliary, Measured, WorkspaceObjective, constant_of
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.errors import Finding
from keenfit.solve.estimate import Estimate
from keenfit.solve.objective import Objective
from keenfit.solve.space import ParameterSpace


class Region(NamedTuple):
    """A channel. ``first`` is its first bin among those of all."""

    name: str
    first: int
    bins: int
    samples: tuple[str, ...]

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + self.bins)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WorkspaceTerm(Stacked):
    """In toys ``counts`` and the auxiliary measurements have rows. ``shown`` is the one region to report on, if any."""

    measurement: str
    poi: str | None
    signals: frozenset[str]  # the samples that it scales
    described: Parameters
    regions: tuple[Region, ...]
    tables: Tables
    nominal: Array
    counts: Array
    auxiliary: Auxiliary
    shown: Region | None = None

    @property
    def parameters(self) -> Parameters:
        return self.described

    @property
    def likelihood(self) -> Likelihood:
        return Likelihood(Family.COUNTS, constants=True)

    @property
    def extent(self) -> Extent:
        return Extent(self.tables.bins, len(self.counts) if self.counts.ndim == 2 else None)

    def title(self) -> str:
        regions, bins = len(self.regions), self.tables.bins
        events = f" with {self.counts.sum():,.10g} events" if self.counts.ndim == 1 else ""
        where = f"{bins:,} bin{'s' * (bins > 1)} in {regions} region{'s' * (regions > 1)}"
        return f"Workspace: {self.measurement}, on {where}{events}"

    @lazy
    def _constant(self) -> Array:
        return constant_of(self.counts, self.auxiliary)

    def objective(self, space: ParameterSpace, rough: bool = False) -> Objective:
        return WorkspaceObjective(self.tables, self.nominal, self.counts, self.auxiliary, self._constant)

    def linear(self, free: tuple[int, ...]) -> tuple[int, ...]:
        return free

    def rows(self, which: slice | int) -> Self:
        return replace(self, counts=rows_of(self.counts, which), auxiliary=self.auxiliary.rows(which))

    def nominal_values(self) -> Mapping[str, float]:
        return self.described.hints

    def region_names(self) -> Sequence[str]:
        return [region.name for region in self.regions]

    def in_region(self, name: str) -> Self:
        return replace(self, shown=self.regions[self.region_names().index(name)])

    def means(self, values: Array) -> Array:
        return self.tables.jets(values, self.nominal, np.zeros(len(values))).means

    def bin_means(self, values: Array) -> Array:
        return self.means(values)[:, self.shown.span if self.shown else slice(None)]

    def sample_totals(self, values: Array) -> dict[str, Array]:
        cells = self.tables.jets(values, self.nominal, np.zeros(len(values))).cells
        owners, totals = [(region, name) for region in self.regions for name in region.samples], dict[str, Array]()
        for (region, name), own in zip(owners, np.add.reduceat(cells.T, self.tables.first_cells[:-1]), strict=True):
            if self.shown in (None, region):
                totals[name] = totals.get(name, 0) + own
        return totals

    def with_gradient(self, values: Array) -> tuple[Array, Array, Array]:
        """The cells, the bins, and their gradients (parameters, bins)."""
        [cells], [means], [slopes] = self.tables.jets(values[None], self.nominal, np.zeros(1), kernel.SLOPES)
        return cells, means, self.tables.spread(slopes).T

    @lazy
    def _is_held(self) -> Array:
        """The measurement of a parameter that the workspace fixes is a constant, which no experiment repeats."""
        return np.array([name in self.described.fixed for name in self.described.names])

    def measurements(self) -> Mapping[str, tuple[float, float]]:
        names, (normal, counted) = self.described.names, self.auxiliary
        centres = np.append(np.atleast_2d(normal.values)[0], np.atleast_2d(counted.values)[0] / counted.widths)
        errors, places = np.append(normal.widths, counted.widths**-0.5), np.append(normal.places, counted.places)
        return {
            names[k]: (centre, error)
            for k, centre, error in zip(places, centres.tolist(), errors.tolist(), strict=True)
        }

    def without_measurements(self, names: Collection[str]) -> Self:
        def rest(measured: Measured) -> Measured:
            kept = np.array([self.described.names[k] not in names for k in measured.places], dtype=bool)
            return Measured(*(array[..., kept] for array in measured))

        return replace(self, auxiliary=Auxiliary(*map(rest, self.auxiliary)))

    def agreement(self, values: Array, fmin: Array, free: Array | None = None) -> Agreement:
        """Each auxiliary measurement counts as a Gaussian one, since its own parameter takes up nearly all of it."""
        count = sum(int(np.count_nonzero(~self._is_held[one.places])) for one in self.auxiliary)
        bins = poisson.counts_agreement(fmin - self._constant, np.maximum(self.means(values), 0), self.tables.bins, 0)
        return Agreement(
            bins.chi2, bins.count + count, bins.mean + count, bins.variance + 2 * count, bins.third + 8 * count
        )

    def misses(self, values: Array) -> Array:
        return np.asarray(self.counts - self.means(values[None])[0])

    def pulls(self, values: Array) -> Array:
        return poisson.pulls(self.counts, None, np.maximum(self.means(values[None])[0], 0))

    def fault(self, values: Array) -> str:
        [means] = self.means(values[None])
        for region in self.regions:
            for k in np.flatnonzero((means[region.span] <= 0) & (self.counts[region.span] > 0)).tolist():
                at = region.first + k
                return f": bin {k} of {region.name} has {self.counts[at]:g} events, and expects {means[at]:g}"
        return ""

    def impossible(self, values: Array) -> Array:
        return np.asarray((self.means(values) < 0).any(axis=1))

    def _expected(self, values: Array) -> tuple[Array, Auxiliary]:
        normal, counted = self.auxiliary
        measured = values[normal.places], np.maximum(values[counted.places], 0) * counted.widths
        return np.maximum(self.means(values[None])[0], 0), self.auxiliary.with_values(*measured)

    def _scattered(self, means: Array, centres: Auxiliary, count: int, rng: np.random.Generator) -> Self:
        normal, counted = centres
        drawn = (
            normal.values + normal.widths * rng.standard_normal((count, len(normal.places))),
            poisson.fluctuate(counted.values, None, count, rng)[0] if len(counted.places) else np.zeros((count, 0)),
        )
        measured = (
            np.where(self._is_held[old.places], old.values, new) for old, new in zip(self.auxiliary, drawn, strict=True)
        )
        return replace(
            self, counts=poisson.fluctuate(means, None, count, rng)[0], auxiliary=centres.with_values(*measured)
        )

    def simulate(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        return self._scattered(*self._expected(values), count, rng)

    def resample(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        return self._scattered(self.counts, self.auxiliary, count, rng)

    def expect(self, values: Array) -> Self:
        counts, auxiliary = self._expected(values)
        return replace(self, counts=counts, auxiliary=auxiliary)

    def expectations(self, null: Array, other: Array) -> tuple[Array, Array]:
        without, present = self.means(np.array([null, other]))
        return without, present

    def panels(self, estimate: Estimate, findings: Sequence[Finding], bins: Any, logx: bool) -> Sequence[Panel | Image]:
        from keenfit.costs.workspace.panels import workspace_panels

        return workspace_panels(self, estimate)
