"""A whole workspace is one term, with all its regions and the auxiliary measurements of its parameters."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from keenfit.costs.experiment import Stacked
from keenfit.costs.noise import poisson
from keenfit.costs.panels.records import Image, Panel
from keenfit.costs.tables.model import Tables
from keenfit.costs.term import Agreement, Extent, Family, Likelihood, Parameters
from keenfit.costs.workspace.auxiliary import Auxiliary, constant_of
from keenfit.costs.workspace.likelihood import WorkspaceObjective
from keenfit.data.arrays import rows_of
from keenfit.data.selection import Rows
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.engine.runtime.unchanging import unchanging
from keenfit.errors import Finding
from keenfit.solve.estimate import Estimate
from keenfit.solve.objective import Objective
from keenfit.solve.space import ParameterSpace

# These are the variance and the third cumulant of the χ² of one Gaussian measurement.
_VARIANCE = 2
_THIRD_CUMULANT = 8


class Region(NamedTuple):
    """A region is what a workspace calls a channel. ``first`` is its first bin among those of all regions."""

    name: str
    first: int
    bins: int
    samples: tuple[str, ...]

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + self.bins)


@unchanging(kw_only=True)
class WorkspaceTerm(Stacked):
    """This term is the likelihood of a workspace. In toys its counts and its auxiliary measurements have rows."""

    measurement: str
    poi: str | None  # the parameter of interest
    signals: frozenset[str]  # the samples that this parameter scales
    described: Parameters
    regions: tuple[Region, ...]
    tables: Tables
    nominal: Array  # the cells before any modifier
    counts: Array
    auxiliary: Auxiliary
    shown: Region | None = None  # the one region to report on, if any

    @property
    def samples(self) -> list[tuple[Region, str]]:
        """Return the region and the name of each sample, in the order of the tables."""
        return [(region, name) for region in self.regions for name in region.samples]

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
        events = f" with {self.counts.sum():,.10g} events" if self.counts.ndim == 1 else ""
        where = f"{_counted(self.tables.bins, 'bin')} in {_counted(len(self.regions), 'region')}"
        return f"Workspace: {self.measurement}, on {where}{events}"

    @lazy
    def _constant(self) -> Array:
        return constant_of(self.counts, self.auxiliary)

    def objective(self, space: ParameterSpace, rough: bool = False) -> Objective:
        return WorkspaceObjective(self.tables, self.nominal, self.counts, self.auxiliary, self._constant)

    def linear(self, free: tuple[int, ...]) -> tuple[int, ...]:
        return free

    def rows(self, which: Rows) -> Self:
        return replace(self, counts=rows_of(self.counts, which), auxiliary=self.auxiliary.rows(which))

    def nominal_values(self) -> Mapping[str, float]:
        return self.described.hints

    def region_names(self) -> Sequence[str]:
        return [region.name for region in self.regions]

    def in_region(self, name: str) -> Self:
        return replace(self, shown=self.regions[self.region_names().index(name)])

    def means(self, values: Array) -> Array:
        """Return the expected counts of all regions, whichever is shown, as (rows, bins)."""
        return self.tables.values(values, self.nominal).means

    def bin_means(self, values: Array) -> Array:
        means = self.means(values)
        return means[:, self.shown.span] if self.shown else means

    def sample_totals(self, values: Array) -> dict[str, Array]:
        cells = self.tables.values(values, self.nominal).cells
        of_samples = np.add.reduceat(cells.T, self.tables.first_cells[:-1])
        totals: dict[str, Array] = {}
        for (region, name), own in zip(self.samples, of_samples, strict=True):
            if self.shown in (None, region):
                totals[name] = totals.get(name, 0) + own
        return totals

    @lazy
    def _is_held(self) -> Array:
        """Return which parameters the workspace fixes. Their measurements are constants, which no toy repeats."""
        return np.array([name in self.described.fixed for name in self.described.names])

    def measurements(self) -> Mapping[str, tuple[float, float]]:
        return {self.described.names[k]: estimate for k, estimate in self.auxiliary.estimates().items()}

    def without_measurements(self, names: Collection[str]) -> Self:
        is_left_out = np.array([name in names for name in self.described.names])
        return replace(self, auxiliary=self.auxiliary.without(is_left_out))

    def agreement(self, values: Array, fmin: Array, free: Array | None = None) -> Agreement:
        """Each auxiliary measurement counts as a Gaussian one, since its own parameter takes up nearly all of it."""
        measurements = sum(len(kind.places) for kind in self.auxiliary.without(self._is_held))
        bins = poisson.counts_agreement(fmin - self._constant, np.maximum(self.means(values), 0), self.tables.bins, 0)
        return Agreement(
            chi2=bins.chi2,
            count=bins.count + measurements,
            mean=bins.mean + measurements,
            variance=bins.variance + _VARIANCE * measurements,
            third=bins.third + _THIRD_CUMULANT * measurements,
        )

    def misses(self, values: Array) -> Array:
        return np.asarray(self.counts - self.means(values[None])[0])

    def pulls(self, values: Array) -> Array:
        return poisson.pulls(self.counts, None, self._expected_counts(values))

    def fault(self, values: Array) -> str:
        [means] = self.means(values[None])
        for region in self.regions:
            counts = self.counts[region.span]
            expected = means[region.span]
            ruled_out = np.flatnonzero((expected <= 0) & (counts > 0))
            if ruled_out.size:
                k = ruled_out[0]
                return f": bin {k} of {region.name} has {counts[k]:g} events, and expects {expected[k]:g}"
        return ""

    def impossible(self, values: Array) -> Array:
        return np.asarray((self.means(values) < 0).any(axis=1))

    def _expected_counts(self, values: Array) -> Array:
        """Return the expected counts at one set of values. A mean below 0 counts as 0."""
        return np.asarray(np.maximum(self.means(values[None])[0], 0))

    def _scattered(self, means: Array, centres: Auxiliary, count: int, rng: np.random.Generator) -> Self:
        """Return a batch whose counts and auxiliary measurements scatter about these."""
        auxiliary = self.auxiliary.replaced_by(centres.scattered(count, rng), ~self._is_held)
        counts, _ = poisson.fluctuate(means, None, count, rng)
        return replace(self, counts=counts, auxiliary=auxiliary)

    def simulate(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        return self._scattered(self._expected_counts(values), self.auxiliary.expected_at(values), count, rng)

    def resample(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        return self._scattered(self.counts, self.auxiliary, count, rng)

    def expect(self, values: Array) -> Self:
        return replace(self, counts=self._expected_counts(values), auxiliary=self.auxiliary.expected_at(values))

    def expectations(self, null: Array, other: Array) -> tuple[Array, Array]:
        without, present = self.means(np.array([null, other]))
        return without, present

    def panels(self, estimate: Estimate, findings: Sequence[Finding], bins: Any, logx: bool) -> Sequence[Panel | Image]:
        from keenfit.costs.workspace.panels import workspace_panels

        return workspace_panels(self, estimate)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}s" if count > 1 else f"{count} {noun}"
