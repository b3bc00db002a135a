"""Many data sets are one term of their shared parameters alone, so all inference on those works as on any other."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from keenfit.costs import goodness, simulation
from keenfit.costs.cost import Cost
from keenfit.costs.experiment import Experiment
from keenfit.costs.fidelity import fingerprint
from keenfit.costs.term import Agreement, Extent, Family, Likelihood, Parameters
from keenfit.data.selection import Rows, is_one_row
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.engine.runtime.unchanging import unchanging
from keenfit.errors import Finding
from keenfit.inference.pooling.groups import Bundle, Group, bundles_of
from keenfit.inference.pooling.profile import Profile, SetMinima
from keenfit.minima.origins import HasSets
from keenfit.solve.objective import ONLY_ROW
from keenfit.solve.space import ParameterSpace

_ALARM = 3.5  # standard deviations of misfit, for one set
# The square of the worst of n Gaussian misfits grows as 2 ln n. A larger factor leaves room for a heavier tail.
_GROWTH_OF_THE_WORST = 3.0
_TYPICAL_SET = 1.5  # standard deviations that are added to the median misfit, since all sets cannot be poor by chance
_TOYS_AT_ONCE = 64  # each set is a batch of its own in toys, so with fewer the time goes on overhead
_SETS_CALIBRATED = 60  # for the cumulants of sparse bins
# Each fitted parameter takes one degree of freedom, and so this much from the cumulants of a χ².
_TAKEN_BY_A_PARAMETER = Agreement(chi2=0, count=1, mean=1, variance=2, third=8)


class _Fitted(NamedTuple):
    """These are a group's values and minima in all the rows of its cost. Its sets are those at ``rows``."""

    group: Group
    values: Array
    fmin: Array
    rows: Array

    def of_sets(self, entries: Any) -> Array:
        """Return a number for all rows, or an entry for each, with an axis of experiments and one of sets."""
        chosen = entries[self.rows] if np.size(entries) > 1 else np.full(len(self.rows), entries)
        return np.asarray(chosen).reshape(-1, len(self.group.theta))


@unchanging(kw_only=True)
class PooledTerm(Experiment, HasSets):
    """``kind`` is the likelihood of the sets, and ``troubles`` are what makes some of them invalid.

    ``robustness`` is as for the ``Profile``.
    """

    described: Parameters
    kind: Likelihood
    groups: tuple[Group, ...]
    heading: str = ""
    troubles: tuple[Finding, ...] = ()
    robustness: float | None = None

    @property
    def parameters(self) -> Parameters:
        return self.described

    @property
    def likelihood(self) -> Likelihood:
        """Return the likelihood of the profile. A robust loss needs the sandwich there, as weights do."""
        is_weighted = self.kind.weighted or self.kind.robust
        return self.kind._replace(weighted=is_weighted, robust=False, exact=True, quadratic=False)

    @lazy
    def bundles(self) -> list[Bundle]:
        return bundles_of(self.groups)

    @lazy
    def sets(self) -> int:
        return sum(len(bundle.theta) for bundle in self.bundles)

    @lazy
    def own_count(self) -> int:
        """Return the number of all the sets' own free parameters."""
        return sum(int(bundle.free.sum()) for bundle in self.bundles)

    @lazy
    def extent(self) -> Extent:
        """Return the extent of all the sets, less a point for each of their own parameters."""
        first = self.groups[0]
        return Extent(
            size=sum(group.cost.extent.size * len(group.theta) for group in self.groups),
            batch=first.cost.extent.batch if first.rows is None else None,
            count=sum(map(_points_in, self.groups)) - self.own_count,
            least_rows=_TOYS_AT_ONCE,
        )

    def title(self) -> str:
        return self.heading

    def objective(self, space: ParameterSpace, rough: bool = False) -> Profile:
        return Profile(self.bundles, space, self.robustness)

    def verify(self) -> None:
        for cost in {id(group.cost): group.cost for group in self.groups}.values():
            cost.verify()

    def fingerprint(self, values: Array) -> Array:
        first = self.groups[0]
        return fingerprint(first.alone(0), first.space.to_user(first.theta[0]))

    def first_set(self, values: Array, free: Array) -> tuple[Cost, Array, Array]:
        first = self.groups[0]
        own_values = first.space.to_user(first.theta[0]).copy()
        own_values[first.outer] = values[first.where]
        own_free = first.free[0].copy()
        own_free[first.outer] = free[first.where]
        return first.alone(0), own_values, own_free

    def rows(self, which: Rows) -> Self:
        """Return some experiments of a batch of toys, or one of them."""
        rows = ONLY_ROW if is_one_row(which) else None
        groups = (replace(group, cost=group.cost.rows(which), rows=rows) for group in self.groups)
        return replace(self, groups=tuple(groups))

    # The sets at their minima.

    def minima_at(self, values: Array) -> list[SetMinima]:
        """Return the minima of each bundle, where the shared ``values`` have a row for each experiment."""
        key = values.tobytes()
        known = self._last_minima.get(key)
        if known is None:
            known = self.objective(ParameterSpace.unlimited(values.shape[1])).minima_at(values)
            self._last_minima.clear()
            self._last_minima[key] = known
        return known

    @lazy
    def _last_minima(self) -> dict[bytes, list[SetMinima]]:
        """Return the last answer by its question. The errors, the goodness and the findings all ask for the same."""
        return {}

    def moved(self, values: Array) -> Self:
        """Return the term of one experiment with the sets' own parameters at their minima for these shared values."""
        moved = {}
        for minima in self.minima_at(values[None]):
            for group, span in minima.bundle.spans():
                moved[group] = replace(group, theta=minima.theta[0, span].copy())
        return replace(self, groups=tuple(moved[group] for group in self.groups))

    def _fitted(self, values: Array) -> Iterator[_Fitted]:
        """Yield each group at its minima. The rows of its cost that are not its sets copy the first that is."""
        experiments = np.arange(len(values))
        for minima in self.minima_at(values):
            reached = minima.bundle.space.to_user(minima.theta)
            fmin = minima.value
            for group, span in minima.bundle.spans():
                rows = experiments if group.rows is None else group.rows
                count = group.cost.extent.batch or 1
                fitted = _Fitted(group, reached[:1, span.start].repeat(count, 0), np.zeros(count), rows)
                fitted.values[rows] = reached[:, span].reshape(len(rows), -1)
                fitted.fmin[rows] = fmin[:, span].ravel()
                yield fitted

    # How well they fit.

    def agreement(self, values: Array, fmin: Array, free: Array | None = None) -> Agreement | None:
        """Return the sum of the sets' agreements, less what their own parameters take."""
        is_calibrated = free is not None and self.kind.family is Family.COUNTS and not self.kind.determinant
        parts = []
        for fitted in self._fitted(values):
            part = _agreement_of(fitted, is_calibrated)
            if part is None:
                return None
            parts.append(part)
        totals = []
        for entries, taken in zip(zip(*parts, strict=True), _TAKEN_BY_A_PARAMETER, strict=True):
            is_known = all(entry is not None for entry in entries)
            totals.append(np.sum(entries, axis=0) - self.own_count * taken if is_known else None)
        return Agreement(*totals)

    def misfits(self, values: Array) -> Array:
        """Return the misfit of each set in each experiment, with the sets in the order of their numbers."""
        numbers = []
        misfits = []
        for fitted in self._fitted(values):
            group = fitted.group
            own = goodness.misfit(group.cost, fitted.values, fitted.fmin, int(group.free[0].sum()))
            numbers.append(group.numbers)
            misfits.append(fitted.of_sets(own))
        return np.hstack(misfits)[:, np.argsort(np.concatenate(numbers))]

    @property
    def worst_by_chance(self) -> float:
        """Return the misfit that is as rare among all the sets as an alarm is for one."""
        return math.sqrt(_ALARM**2 + _GROWTH_OF_THE_WORST * math.log(self.sets))

    def misfit(self, values: Array) -> Array | None:
        """Return the misfit of the worst set or of the typical one; or None if a χ² speaks for them all."""
        if all(goodness.has_chi2(group.cost) for group in self.groups):
            return None
        misfits = self.misfits(values)
        of_the_worst = misfits.max(axis=1) - self.worst_by_chance + _ALARM
        return np.asarray(np.fmax(of_the_worst, np.median(misfits, axis=1) + _TYPICAL_SET))

    def rows_in_doubt(self, rows: Array, misfit: Callable[[], Array]) -> Array:
        return rows if self.troubles else rows[:0]

    def objections(self, values: Array, free: Array, rows: Array, misfit: Array) -> list[tuple[int, Finding]]:
        return [(0, finding) for finding in self.troubles]

    # Other data.

    def _with_other_data(self, values: Array, change: Callable[[Cost, Array], Cost], rows: Array | None) -> Self:
        """Return the term in which each set is a group, whose cost is changed at the set's best values."""
        groups = []
        for group in self.moved(values).groups:
            for k, own in enumerate(group.space.to_user(group.theta)):
                groups.append(replace(group.taken([k]), cost=change(group.alone(k), own), rows=rows))
        return replace(self, groups=tuple(groups), troubles=())

    def simulate(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        return self._with_other_data(values, lambda cost, own: simulation.simulate(cost, own, count, rng), None)

    def resample(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        return self._with_other_data(values, lambda cost, own: simulation.resample(cost, own, count, rng, "data"), None)

    def expect(self, values: Array) -> Self:
        return self._with_other_data(values, simulation.expect, ONLY_ROW)

    def is_chance_of_its_toys(self) -> bool:
        return False

    def expectations(self, null: Array, other: Array) -> tuple[Array, Array]:
        """Return the expected counts of each group's first set, under two hypotheses on the shared values."""
        pairs = [(np.empty(0), np.empty(0))]
        for group in self.groups:
            under_null = group.space.to_user(group.theta[0]).copy()
            under_null[group.outer] = null[group.where]
            under_other = under_null.copy()
            under_other[group.outer] = other[group.where]
            pairs += simulation.expectations(group.cost, under_null, under_other)
        of_null, of_other = zip(*pairs, strict=True)
        return np.concatenate(of_null), np.concatenate(of_other)


def _points_in(group: Group) -> float:
    """Return the number of points in a group that are not masked. All toys have the same."""
    extent = group.cost.extent
    points = np.asarray(extent.size if extent.count is None else extent.count)
    if not points.ndim:
        return float(points) * len(group.theta)
    return float(points[0 if group.rows is None else group.rows].sum())


def _agreement_of(fitted: _Fitted, is_calibrated: bool) -> Agreement | None:
    """Return the sum of the agreements of a group's sets, in each experiment."""
    each = goodness.agreement(fitted.group.cost, fitted.values, fitted.fmin)
    if each is None:
        return None
    total = Agreement(*(None if entry is None else fitted.of_sets(entry).sum(axis=1) for entry in each.completed()))
    if not is_calibrated or fitted.group.rows is None or total.mean is None:
        return total
    return Agreement(total.chi2, total.count, *(_cumulants(total) + _sparse_correction(fitted)[:, None]))


def _cumulants(agreement: Agreement) -> Array:
    """Return the mean, the variance and the third cumulant, as rows."""
    whole = agreement.completed()
    return np.vstack([whole.mean, whole.variance, whole.third])


def _sparse_correction(fitted: _Fitted) -> Array:
    """Return how much less the own parameters take from the cumulants of sparse bins than of dense ones.

    A sample of the sets shows it.
    """
    group = fitted.group
    shifts = []
    for k in np.unique(np.linspace(0, len(fitted.rows) - 1, _SETS_CALIBRATED).astype(int)).tolist():
        cost = group.alone(k)
        row = fitted.rows[k : k + 1]
        calibrated = goodness.agreement(cost, fitted.values[row], fitted.fmin[row], group.free[k])
        plain = goodness.agreement(cost, fitted.values[row], fitted.fmin[row])
        assert calibrated is not None and plain is not None
        shifts.append((_cumulants(calibrated) - _cumulants(plain))[:, 0])
    return np.asarray(np.mean(shifts, axis=0) * len(fitted.rows))
