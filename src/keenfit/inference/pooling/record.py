"""The record of a global fit has the fit of the shared parameters, and knows how each set's own follow them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from keenfit.costs import goodness
from keenfit.costs.cost import Cost
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.blas import serial_algebra
from keenfit.engine.runtime.caches import lazy
from keenfit.errors import Finding
from keenfit.inference.assessment.fit import Fit, curve_of
from keenfit.inference.assessment.summary import notes_of
from keenfit.inference.estimate import Curve, SetCurves, Summary
from keenfit.inference.pooling.boundaries import boundaries_of
from keenfit.inference.pooling.errors import whole_errors
from keenfit.inference.pooling.fitting import fit_layout
from keenfit.inference.pooling.groups import Group
from keenfit.inference.pooling.layout import Layout
from keenfit.inference.pooling.term import PooledTerm
from keenfit.inference.records.fitted import FitRecord
from keenfit.minima.descent import descend
from keenfit.minima.request import Searching
from keenfit.solve.space import LinearLimits, ParameterSpace

_PLOTTED = 6  # data sets; with more, the panels would be too small to read
_MOST_NOTES = 6  # on what happened to the input of the sets, each of which may have its own


class PooledRecord(FitRecord):
    """The record of a global fit. Its ``estimate`` is of all the parameters, and its fit of the shared ones."""

    @serial_algebra()
    def __init__(self, layout: Layout, given: Array, search: Searching) -> None:
        self.layout, outcome = fit_layout(layout, given, search)
        self._sets = outcome.sets
        self._term = outcome.term
        super().__init__(Fit.of(outcome.solution, given))
        errors = whole_errors(self.layout, self._fit, self._term, self._sets)
        self.estimate = errors.estimate
        self._boundaries = boundaries_of(self.layout, errors.of_bundles)

    @property
    def main_names(self) -> Sequence[str]:
        return self.layout.parameters.names

    # What is said of the sets.

    @lazy
    def _misfits(self) -> Array:
        """Return the misfit of each data set."""
        if not self._fit.solution.started:
            return np.zeros(self.layout.sets)
        return np.asarray(np.nan_to_num(self._term.misfits(self._fit.values[None])[0]))

    @lazy
    def _poor_sets(self) -> list[Finding]:
        """Return a finding if the model does not describe some sets. One among thousands does not show in their sum."""
        kind = self._term.kind
        # Where the errors come from the fit itself, a misfit calls for a search, and is no test.
        if not self.valid or kind.robust or kind.scatter or self.layout.cost.parameters.noise:
            return []
        poor = np.flatnonzero(self._misfits > self._term.worst_by_chance)
        if not poor.size:
            return []
        worst_first = poor[np.argsort(-self._misfits[poor])].tolist()
        message = (
            f"The model does not describe {self.layout.called(worst_first)}, which may pull the shared parameters too."
            f" Look at plot(part={worst_first[0] * self.layout.parts_in_a_set})."
        )
        return [Finding("poor-fit", message, tuple(self.main_names))]

    def warnings(self) -> list[Finding]:
        return super().warnings() or list(self._poor_sets)

    @lazy
    def summary(self) -> Summary:
        of_shared = self._summary_of_fit()
        findings = (*of_shared.findings, *self._poor_sets, *self._boundaries.findings, *self._notes())
        return replace(of_shared, estimate=self.estimate, states=self._states(of_shared), findings=findings)

    def _states(self, of_shared: Summary) -> dict[str, str]:
        """Return the state of each parameter that has one."""
        is_own = np.ones(self.layout.size, dtype=bool)
        is_own[self.layout.shared] = False
        is_free = np.zeros(self.layout.size, dtype=bool)
        for bundle in self._term.bundles:
            is_free[bundle.places] = bundle.free
        marks = {
            "at limit": self._boundaries.is_limited,
            "undetermined": np.isinf(self.estimate.unknown),
            "fixed": ~is_free,
        }
        states = dict(of_shared.states)
        for state, is_marked in marks.items():
            states |= {self.layout.names[k]: state for k in np.flatnonzero(is_marked & is_own).tolist()}
        return states

    def _notes(self) -> list[Finding]:
        """Return the first few different notes on the input of the sets."""
        terms = (term for member in self.layout.members for term, _ in member.cost.data_terms)
        return list(dict.fromkeys(note for term in terms for note in notes_of(term)))[:_MOST_NOTES]

    # The parts, as users count them. Those of the sets come first, and then any of shared parameters alone.

    @property
    def labels(self) -> Sequence[str]:
        return self.layout.labels

    @property
    def _parts_of_sets(self) -> int:
        return self.layout.sets * self.layout.parts_in_a_set

    def part(self, number: int) -> tuple[Term, Array]:
        term, places = self.layout.part(number)
        if number < self._parts_of_sets:
            data_set, within = divmod(number, self.layout.parts_in_a_set)
            member, row = self.layout.locate(data_set)
            term, _ = self._sets[member].cost_of(row).data_terms[within]
        return term, places

    def plotted(self) -> Sequence[int]:
        """Return the parts of some sets from all over and of the one that fits worst; and those that are in no set."""
        layout = self.layout
        has_three_panels = any(predictor.model.is_complex for predictor, _ in layout.members[0].cost.predictors)
        most = _PLOTTED // 2 if has_three_panels else _PLOTTED
        sets = list(range(layout.sets))
        if layout.sets > most:
            spread = np.linspace(0, layout.sets - 1, most - 1).round().astype(int).tolist()
            sets = sorted({*spread, int(self._misfits.argmax())})
        each = layout.parts_in_a_set
        of_sets = [number * each + within for number in sets for within in range(each)]
        return [*of_sets, *range(self._parts_of_sets, len(self.labels))]

    def title_of(self, number: int) -> str:
        is_of_a_row = self.layout.is_batch and number < self._parts_of_sets
        unnamed = f"Data set {number // self.layout.parts_in_a_set}" if is_of_a_row else f"Part {number}"
        return self.labels[number] or unnamed

    @lazy
    def curves(self) -> Sequence[Curve | None]:
        """Return the model of each part. Where all the sets have the same, only that of the first is kept."""
        layout = self.layout
        if not layout.is_batch or len(self.labels) > self._parts_of_sets or len(self._term.groups) > 1:
            return [curve_of(*self.part(number)) for number in range(len(self.labels))]
        assert self.estimate.blocks is not None
        first = [curve_of(*self.part(number)) for number in range(layout.parts_in_a_set)]
        return SetCurves(first, layout.sets, self.estimate.blocks >= 0)

    def pulls(self) -> Array | None:
        self.fit("pulls")
        found = []
        for number in range(len(self.labels)):
            term, places = self.part(number)
            pulls = goodness.pulls(Cost(term), self.estimate.values[places])
            if pulls is None:
                return None
            found.append(pulls)
        return np.concatenate(found)

    # Profiles.

    def batches_of(self, names: Sequence[str]) -> Iterator[Sequence[str]]:
        """Yield the shared parameters among these together, and then each own one by itself."""
        shared = [name for name in names if name in self.main_names]
        if shared:
            yield shared
        yield from ([name] for name in names if name not in self.main_names)

    def _fit_with(self, names: Sequence[str]) -> Fit:
        """Return a fit in which these of the sets' own parameters count among the shared ones."""
        fit = self._fit
        wanted = [name for name in dict.fromkeys(names) if name not in fit.cost.names]
        if not wanted:
            return fit
        places = [self.estimate.index(name) for name in wanted]
        term = self._term.moved(fit.values)
        space = fit.space
        for name, place in zip(wanted, places, strict=True):
            term, space = _with_one_more_shared(term, space, name, place)
        values = np.append(fit.values, self.estimate.values[places])
        # The term's parameters come first, and it has all those of the other terms.
        return Fit.of(descend(Cost(term, *fit.cost.terms[1:]), space, values), values)

    def _refitted(self, values: Array) -> PooledRecord:
        return PooledRecord(self.layout, values[: len(self.main_names)], "auto")


def _with_one_more_shared(
    term: PooledTerm, space: ParameterSpace, name: str, place: int
) -> tuple[PooledTerm, ParameterSpace]:
    """Return the term and its space, in which the own parameter at this place is the last of the shared ones."""
    size = len(space.lower)
    group = next(group for group in term.groups if (group.places == place).any())
    [(row, column)] = np.argwhere(group.places == place).tolist()
    opened = replace(group.taken([row]), outer=np.append(group.outer, column), where=np.append(group.where, size))
    groups = [other for other in term.groups if other is not group]
    if len(group.theta) > 1:
        groups.append(group.taken(np.delete(np.arange(len(group.theta)), row)))
    described = term.described._replace(names=(*term.described.names, name))
    wider = ParameterSpace(
        np.append(space.lower, group.lower[row, column]),
        np.append(space.upper, group.upper[row, column]),
        space.transform.followed_by(group.space.transform.of([column]), size),
        linear_limits=_linear_limits_with(space, opened),
    )
    return replace(term, groups=(*groups, opened), described=described), wider


def _linear_limits_with(space: ParameterSpace, opened: Group) -> LinearLimits | None:
    """Return the linear limits of the shared parameters and one more, which is the last outer one of this single set.

    A limit of that set becomes one of them once the set has no free parameter left with which to keep it.
    """
    size = len(space.lower) + 1
    weights = np.zeros((0, size))
    least = np.zeros(0)
    statements: tuple[str, ...] = ()
    if space.linear_limits is not None:
        weights = np.pad(space.linear_limits.weights, ((0, 0), (0, 1)))
        least = space.linear_limits.least
        statements = space.linear_limits.statements
    own = opened.space.linear_limits
    if own is not None:
        is_passed_on = (own.weights[:, opened.outer[-1]] != 0) & ~own.weights[:, opened.free[0]].any(axis=1)
        passed_on = np.zeros((len(own.weights), size))
        passed_on[:, opened.where] = own.weights[:, opened.outer]
        of_fixed = opened.theta[0].copy()
        of_fixed[opened.outer] = 0
        weights = np.vstack([weights, passed_on[is_passed_on]])
        least = np.append(least, -own.distances(of_fixed)[is_passed_on])
        statements += tuple(compress(own.statements, is_passed_on))
    return LinearLimits(weights, least, statements) if len(least) else None
