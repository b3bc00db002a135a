"""Many data sets as one term of their shared parameters alone, so that all inference on those works as on any other."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from keenfit.costs import goodness, simulation
from keenfit.costs.cost import Cost
from keenfit.costs.experiment import Experiment
from keenfit.costs.fidelity import fingerprint
from keenfit.costs.term import Agreement, Extent, Family, Likelihood, Parameters
from keenfit.data.selection import Rows, is_one_row
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.errors import Finding
from keenfit.inference.pooling.groups import Group, Inner, Pooled
from keenfit.minima.origins import HasSets
from keenfit.solve.space import ParameterSpace

_ALARM = 3.5  # standard deviations of misfit, for one set
_TOYS_AT_ONCE = 64
_SETS_CALIBRATED = 60


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PooledTerm(Experiment, HasSets):
    """``troubles`` are what makes some of the sets invalid. ``robustness`` is as for ``Pooled``."""

    described: Parameters
    kind: Likelihood
    heading: str
    groups: tuple[Group, ...]
    troubles: tuple[Finding, ...] = ()
    robustness: float | None = None

    @property
    def parameters(self) -> Parameters:
        return self.described

    @property
    def likelihood(self) -> Likelihood:
        return self.kind._replace(
            weighted=self.kind.weighted or self.kind.robust, robust=False, exact=True, quadratic=False
        )

    @lazy
    def own_count(self) -> int:
        return sum(int(group.free.sum()) for group in self.groups)

    @lazy
    def extent(self) -> Extent:
        size = count = 0.0
        for group in self.groups:
            own = group.cost.extent
            points = np.asarray(own.size if own.count is None else own.count)
            size += own.size * len(group.theta)
            count += points[0 if group.rows is None else group.rows].sum() if points.ndim else points * len(group.theta)
        batch = self.groups[0].cost.extent.batch if self.groups[0].rows is None else None
        return Extent(int(size), batch, count=count - self.own_count, least_rows=_TOYS_AT_ONCE)

    def title(self) -> str:
        return self.heading

    def objective(self, space: ParameterSpace, rough: bool = False) -> Pooled:
        return Pooled(self.groups, space, self.robustness)

    def verify(self) -> None:
        for cost in {id(group.cost): group.cost for group in self.groups}.values():
            cost.verify()

    def _first_cost(self) -> Cost:
        first = self.groups[0]
        return first.alone(0) if first.rows is not None else first.cost.rows(0)

    def fingerprint(self, values: Array) -> Array:
        first = self.groups[0]
        return fingerprint(self._first_cost(), first.space.to_user(first.theta[0]))

    def first_set(self, values: Array, free: Array) -> tuple[Cost, Array, Array]:
        first = self.groups[0]
        own_values = first.space.to_user(first.theta[0]).copy()
        own_values[first.outer] = values[first.where]
        own_free = first.free[0].copy()
        own_free[first.outer] = free[first.where]
        return self._first_cost(), own_values, own_free

    def rows(self, which: Rows) -> Self:
        rows = None if not is_one_row(which) else np.zeros(1, np.int64)
        return replace(self, groups=tuple(replace(one, cost=one.cost.rows(which), rows=rows) for one in self.groups))

    def solved(self, values: Array) -> Iterator[tuple[Group, Inner]]:
        """``values`` has a row for each experiment."""
        if (known := self._solved.get(key := values.tobytes())) is None:
            objective = self.objective(ParameterSpace.unlimited(values.shape[1]))
            known = [objective.inner(solver, values, np.arange(len(values)))[0] for solver in objective.solvers]
            self._solved.clear()
            self._solved[key] = known
        return zip(self.groups, known, strict=True)

    @lazy
    def _solved(self) -> dict[bytes, list[Inner]]:
        """The last answer, since the errors, the goodness and the findings of a fit all ask for the same."""
        return {}

    def moved(self, values: Array) -> Self:
        """Of one experiment: with the sets' own parameters at their minima for these shared ones."""
        return replace(
            self,
            groups=tuple(replace(group, theta=inner.theta[0].copy()) for group, inner in self.solved(values[None])),
        )

    def _in_rows(self, values: Array) -> Iterator[tuple[Group, Array, Array, Callable[[Any], Array]]]:
        """Each group's values and minima for all the rows of its cost, and what arranges those as (experiments,
        sets)."""
        for group, inner in self.solved(values):
            rows, count = np.arange(len(values)) if group.rows is None else group.rows, group.cost.extent.batch or 1
            theta, fmin = np.repeat(inner.theta[0, :1], count, 0), np.zeros(count)
            theta[rows], fmin[rows] = inner.theta.reshape(len(rows), -1), inner.value.ravel()

            def arranged(entries: Any, rows: Array = rows, count: int = count) -> Array:
                return np.asarray(np.broadcast_to(entries, count)[rows].reshape(len(values), -1))

            yield group, group.space.to_user(theta), fmin, arranged

    def agreement(self, values: Array, fmin: Array, free: Array | None = None) -> Agreement | None:
        totals: list[Any] = [0.0] * len(Agreement._fields)
        for group, own, minima, arranged in self._in_rows(values):
            if (part := goodness.agreement(group.cost, own, minima)) is None:
                return None
            totals = [
                None if a is None or b is None else a + arranged(b).sum(axis=1)
                for a, b in zip(totals, part.completed(), strict=True)
            ]
            if (
                free is not None
                and self.kind.family is Family.COUNTS
                and not self.kind.determinant
                and group.rows is not None
                and totals[2] is not None
            ):
                totals[2:] = np.array(totals[2:]) + _sparse_correction(group, own, minima)[:, None]
        taken = self.own_count * np.array([0, 1, 1, 2, 8])
        return Agreement(*(None if total is None else total - less for total, less in zip(totals, taken, strict=True)))

    def misfits(self, values: Array) -> Array:
        """(experiments, sets), in the order of the groups."""
        return np.hstack(
            [
                arranged(goodness.misfit(group.cost, own, minima, int(group.free[0].sum())))
                for group, own, minima, arranged in self._in_rows(values)
            ]
        )

    @property
    def worst_by_chance(self) -> float:
        """The misfit that is as rare among all the sets as an alarm is for one, with room for a heavier tail."""
        return math.sqrt(_ALARM**2 + 3 * math.log(sum(len(group.theta) for group in self.groups)))

    def misfit(self, values: Array) -> Array | None:
        if all(goodness.has_chi2(group.cost) for group in self.groups):
            return None
        misfits = self.misfits(values)
        return np.asarray(
            np.fmax(misfits.max(axis=1) - self.worst_by_chance + _ALARM, np.median(misfits, axis=1) + 1.5)
        )

    def rows_in_doubt(self, rows: Array, misfit: Array) -> Array:
        return rows if self.troubles else rows[:0]

    def objections(self, values: Array, free: Array, rows: Array, misfit: Array) -> list[tuple[int, Finding]]:
        return [(0, finding) for finding in self.troubles]

    def _each_set(self, values: Array, change: Callable[[Cost, Array], Cost], is_batch: bool) -> Self:
        rows, groups = None if is_batch else np.zeros(1, np.int64), []
        for group in self.moved(values).groups:
            for k, own in enumerate(group.space.to_user(group.theta)):
                groups.append(replace(group.taken([k]), cost=change(group.alone(k), own), rows=rows))
        return replace(self, groups=tuple(groups), troubles=())

    def simulate(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        return self._each_set(values, lambda cost, own: simulation.simulate(cost, own, count, rng), True)

    def resample(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        return self._each_set(values, lambda cost, own: simulation.resample(cost, own, count, rng, "data"), True)

    def expect(self, values: Array) -> Self:
        return self._each_set(values, simulation.expect, False)

    def is_chance_of_its_toys(self) -> bool:
        return False

    def expectations(self, null: Array, other: Array) -> tuple[Array, Array]:
        found = [(np.empty(0), np.empty(0))]
        for group in self.groups:
            without = group.space.to_user(group.theta[0]).copy()
            present = without.copy()
            without[group.outer], present[group.outer] = null[group.where], other[group.where]
            found += simulation.expectations(group.cost, without, present)
        return np.concatenate([pair[0] for pair in found]), np.concatenate([pair[1] for pair in found])


def _sparse_correction(group: Group, values: Array, fmin: Array) -> Array:
    """A parameter takes less from the three cumulants of sparse bins than of dense ones. A sample of sets shows how
    much."""
    assert group.rows is not None
    shifts = []
    for k in np.unique(np.linspace(0, len(group.rows) - 1, _SETS_CALIBRATED).astype(int)).tolist():
        row, cost = group.rows[k : k + 1], group.alone(k)
        both = (goodness.agreement(cost, values[row], fmin[row], free) for free in (group.free[k], None))
        fitted, plain = (np.hstack(one.completed()[2:]) for one in both if one)
        shifts.append(fitted - plain)
    return np.asarray(np.mean(shifts, axis=0) * len(group.rows))
