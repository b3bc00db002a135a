"""What stands behind the result of a global fit: the fit of the shared parameters, and how each set's own follow
them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from keenfit.costs import goodness
from keenfit.costs.cost import Cost
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.blas import serial_algebra
from keenfit.engine.runtime.caches import lazy
from keenfit.errors import Finding, listed
from keenfit.inference.assessment.boundaries import several_on_limits
from keenfit.inference.assessment.fit import Fit, curve_of
from keenfit.inference.assessment.summary import notes_of
from keenfit.inference.estimate import Curve, SetCurves, Summary
from keenfit.inference.pooling.fitting import fit_layout
from keenfit.inference.pooling.groups import Group, Solver, inverses, variances
from keenfit.inference.pooling.layout import Layout
from keenfit.inference.pooling.sets import Sets
from keenfit.inference.pooling.term import PooledTerm
from keenfit.inference.records.fitted import FitRecord
from keenfit.inference.uncertainty.variances import roots_of, scatter_factor, template_totals, without_totals
from keenfit.minima.descent import descend
from keenfit.minima.request import Searching
from keenfit.solve.estimate import Estimate
from keenfit.solve.loop.trust_region import ON_LIMIT
from keenfit.solve.objective import ONLY_ROW
from keenfit.solve.space import ParameterSpace
from keenfit.solve.transform import AS_GOOD_AS_INFINITE

_PLOTTED = 6  # data sets


class PooledRecord(FitRecord):
    @serial_algebra()
    def __init__(self, layout: Layout, given: Array, search: Searching) -> None:
        self.layout, fit, self._sets = fit_layout(layout, given, search)
        super().__init__(fit)
        self.estimate, self._is_limited = _whole_estimate(self.layout, fit, self._sets)

    @property
    def _term(self) -> PooledTerm:
        term = self._fit.cost.terms[0]
        assert isinstance(term, PooledTerm)
        return term

    @property
    def main_names(self) -> Sequence[str]:
        return self.layout.parameters.names

    @lazy
    def _misfits(self) -> Array:
        """Of each data set, in their order."""
        term, first = self._term, np.concatenate([member.places.max(axis=1) for member in self.layout.members])
        found = term.misfits(self._fit.values[None])[0] if self._fit.solution.started else np.zeros(len(first))
        keys = np.concatenate([group.places.max(axis=1) for group in term.groups])
        misfits = np.zeros(len(first))
        misfits[np.argsort(first, kind="stable")] = found[np.argsort(keys, kind="stable")]
        return np.nan_to_num(misfits)

    @lazy
    def poor_sets(self) -> Finding | None:
        """One bad set among thousands does not show in their sum."""
        kind = self._term.kind
        if (
            kind.robust or kind.scatter or self.layout.cost.parameters.noise
        ):  # their misfit calls for a search, and is no test
            return None
        if not self.valid or not (poor := np.flatnonzero(self._misfits > self._term.worst_by_chance)).size:
            return None
        worst, what = poor[np.argsort(-self._misfits[poor])].tolist(), "data set" if self.layout.sets else "part"
        message = (
            f"The model does not describe {what}{'s' * (len(worst) > 1)} {listed(worst, 5)}, which may pull the shared"
            f" parameters too. Look at plot(part={worst[0] * self._parts_in_a_set})."
        )
        return Finding("poor-fit", message, tuple(self.main_names))

    @property
    def _parts_in_a_set(self) -> int:
        return len(self.layout.members[0].cost.data_terms)

    def warnings(self) -> list[Finding]:
        return super().warnings() or [*filter(None, [self.poor_sets])]

    @lazy
    def summary(self) -> Summary:
        own, names, layout = self._summary_of_fit(), self.estimate.names, self.layout
        is_own, is_free = np.ones(len(names), dtype=bool), np.zeros(len(names), dtype=bool)
        is_own[layout.shared] = False
        for group in self._term.groups:
            is_free[group.places] = group.free
        marks = {"at limit": self._is_limited, "undetermined": np.isinf(self.estimate.unknown), "fixed": ~is_free}
        states = {names[k]: state for state, mask in marks.items() for k in np.flatnonzero(mask & is_own).tolist()}
        limited = tuple(name for name, state in states.items() if state == "at limit")
        more = [*filter(None, [self.poor_sets]), *([several_on_limits(limited)] if limited else [])]
        notes = {
            note: None for member in layout.members for term, _ in member.cost.data_terms for note in notes_of(term)
        }
        findings = (*own.findings, *more, *list(notes)[:_PLOTTED])
        return replace(own, estimate=self.estimate, states={**own.states, **states}, findings=findings)

    @property
    def labels(self) -> Sequence[str]:
        return self.layout.labels

    def part(self, number: int) -> tuple[Term, Array]:
        term, places = self.layout.parts(number)
        sets, k = (self._sets[0], number // self._parts_in_a_set) if self.layout.sets else (self._sets[number], 0)
        if k < len(sets.theta):  # with the integrals that it was fitted with
            cost = sets.examined[k].cost if k in sets.examined else sets.member.cost.rows(k)
            term = cost.data_terms[number % self._parts_in_a_set][0]
        return term, places

    def plotted(self) -> Sequence[int]:
        """Some from all over, and the one that fits worst."""
        has_three_panels = any(one.model.is_complex for one, _ in self.layout.members[0].cost.predictors)
        most = _PLOTTED // 2 if has_three_panels else _PLOTTED
        spread = np.linspace(0, len(self._misfits) - 1, most - 1).round().astype(int).tolist()
        sets = (
            sorted({*spread, int(self._misfits.argmax())}) if len(self._misfits) > most else range(len(self._misfits))
        )
        each = self._parts_in_a_set
        return [k * each + j for k in sets for j in range(each)] + [*range(each * len(self._misfits), len(self.labels))]

    def title_of(self, number: int) -> str:
        is_set = self.layout.sets and number < self.layout.sets * self._parts_in_a_set
        return self.labels[number] or (f"Data set {number // self._parts_in_a_set}" if is_set else f"Part {number}")

    @lazy
    def curves(self) -> Sequence[Curve | None]:
        layout = self.layout
        if layout.sets is None or len(self.labels) > layout.sets * self._parts_in_a_set or len(self._term.groups) > 1:
            return [curve_of(*self.part(number)) for number in range(len(self.labels))]
        assert self.estimate.blocks is not None
        first = [curve_of(*self.part(number)) for number in range(self._parts_in_a_set)]
        return SetCurves(first, layout.sets, self.estimate.blocks >= 0)

    def pulls(self) -> Array | None:
        self.fit("pulls")
        parts = (self.part(number) for number in range(len(self.labels)))
        found = [goodness.pulls(Cost(term), self.estimate.values[places]) for term, places in parts]
        return None if any(one is None for one in found) else np.concatenate(found)  # type: ignore[arg-type]

    def batches_of(self, names: Sequence[str]) -> Iterator[Sequence[str]]:
        shared = [name for name in names if name in self.main_names]
        yield from [shared] * bool(shared)
        yield from ([name] for name in names if name not in self.main_names)

    def _fit_with(self, names: Sequence[str]) -> Fit:
        """These of the sets' own parameters are taken out among the shared ones."""
        fit, term = self._fit, self._term.moved(self._fit.values)
        lower, upper, transform, values = fit.space.lower, fit.space.upper, fit.space.transform, fit.values
        if not (wanted := [name for name in dict.fromkeys(names) if name not in fit.cost.names]):
            return fit
        for name in wanted:
            place = self.estimate.index(name)
            group = next(group for group in term.groups if (group.places == place).any())
            [(k, j)] = np.argwhere(group.places == place).tolist()
            transform = transform.followed_by(group.space.transform.of([j]), len(lower))
            groups = (*(one for one in term.groups if one is not group), *_opened(group, k, j, len(lower)))
            term = replace(term, groups=groups, described=term.described._replace(names=(*term.described.names, name)))
            lower, upper, values = (
                np.append(lower, group.lower[k, j]),
                np.append(upper, group.upper[k, j]),
                np.append(values, self.estimate.values[place]),
            )
        return Fit.of(descend(Cost(term, *fit.cost.terms[1:]), ParameterSpace(lower, upper, transform), values), values)

    def _refitted(self, values: Array) -> PooledRecord:
        return PooledRecord(self.layout, values[: len(self.main_names)], "auto")


def _opened(group: Group, k: int, j: int, where: int) -> list[Group]:
    """With parameter j of set k held like a shared one."""
    own = replace(group.taken([k]), outer=np.append(group.outer, j), where=np.append(group.where, where))
    rest = np.delete(np.arange(len(group.theta)), k)
    return [group.taken(rest), own] if rest.size else [own]


@np.errstate(all="ignore")
def _whole_estimate(layout: Layout, fit: Fit, all_sets: Sequence[Sets]) -> tuple[Estimate, Array]:
    """And which parameters are on a limit. A set's own parameter follows the shared ones, and scatters by itself."""
    term, count, solution = fit.cost.terms[0], len(layout.names), fit.solution
    assert isinstance(term, PooledTerm)
    width = max(group.theta.shape[1] for group in term.groups)
    values, unknown, is_limited, blocks = (
        np.zeros(count),
        np.zeros(count),
        np.zeros(count, dtype=bool),
        np.full(count, -1),
    )
    root, own = np.zeros((count, fit.root.shape[1])), np.zeros((count, width))
    scale, ties = 1.0, np.zeros(root.shape) if term.kind.weighted else None
    if term.kind.scatter:
        squares = sum(inner.value.sum() for _, inner in term.solved(fit.values[None]))
        scale = float(scatter_factor(np.asarray(term.extent.count - fit.fitted), np.asarray(squares), np.ones(())))
    plain = solution.root @ solution.root.T / (2 * solution.unit)
    first = 0
    for group, inner in term.solved(fit.values[None]):
        theta, response, size = inner.theta[0], inner.response[0], group.theta.shape[1]
        is_inside = ((theta > group.lower) & (theta < group.upper) | ~group.free).all(axis=1)
        inverse = inner.inverse[0].copy()
        inverse[~is_inside] = inverses(inner.hessian[0][~is_inside], group.free[~is_inside])
        # Where a set has too few events to curve in all of them, those on a limit are held, as in a fit alone.
        is_flat = ~is_inside & (
            np.einsum("rij,rji->r", inverse, np.nan_to_num(inner.hessian[0])) < group.free.sum(axis=1) - 0.5
        )
        inverse[is_flat] = _with_limits_held(
            inner.hessian[0][is_flat], group.free[is_flat], ((theta <= group.lower) | (theta >= group.upper))[is_flat]
        )
        if not (is_inside.all() or group.cost.likelihood.is_squares):
            _steepen(group, theta, inner.hessian[0], inverse)
        following, covariance = np.tensordot(response, fit.root[group.where], 1), 2 * scale * inverse
        if term.likelihood.weighted:
            # Weights tie a set's own scatter to that of the shared parameters.
            variance = variances(Solver(group), inner, ONLY_ROW, term.robustness)[0]
            tie = inverse @ variance @ response @ plain[group.where] @ np.linalg.pinv(np.nan_to_num(fit.root)).T
            sandwich = inverse @ variance @ inverse
            if group.cost.likelihood.weighted:
                sandwich = _with_typical_weights(sandwich, covariance, group, theta)
            following = following + tie
            covariance = sandwich - tie @ tie.swapaxes(1, 2)
            if ties is not None:
                ties[group.places] = group.space.transform.roots_to_user(tie, group.space.to_user(theta))
        scattered, user = _roots(covariance, group.free), group.space.to_user(theta)
        if group.cost.templates and len(theta) == (group.cost.extent.batch or 1):
            excess = template_totals(group.cost, group.space, user)
            scattered = scattered if excess is None else without_totals(scattered, excess * group.free)
        distance = np.minimum(theta - group.lower, group.upper - theta)
        is_limited[group.places] = group.free & (distance**2 <= ON_LIMIT * (scattered**2).sum(axis=2))
        values[group.places], root[group.places] = user, group.space.transform.roots_to_user(following, user)
        own[group.places, :size] = group.space.transform.roots_to_user(scattered, user)
        blocks[group.places] = np.arange(first, first := first + len(theta))[:, None]
    for sets in all_sets:
        for k, one in sets.examined.items():
            unknown[sets.member.places[k, one.undetermined | one.unbounded]] = math.inf
    unknown[~(abs(values) < AS_GOOD_AS_INFINITE)] = math.inf
    if np.isnan(fit.estimate.unknown).any():
        unknown[root.any(axis=1) | own.any(axis=1)] = math.nan
    at, shared = layout.shared, fit.estimate
    values[at], root[at], own[at], unknown[at], blocks[at], is_limited[at] = (
        shared.values,
        shared.root,
        0,
        shared.unknown,
        -1,
        False,
    )
    return Estimate(layout.names, values, root, unknown, own, blocks, ties), is_limited


def _with_typical_weights(sandwich: Array, plain: Array, group: Group, theta: Array) -> Array:
    """Return the sets' covariances, in which a parameter on its limit has at least its plain variance.

    A yield of 0 may have no events to show their scatter. As in a fit alone, they are taken to be like the rest.
    """
    is_limited = group.free & ((theta <= group.lower) | (theta >= group.upper))
    missing = np.where(is_limited, np.maximum(np.einsum("rii->ri", plain - sandwich), 0), 0)
    return np.asarray(sandwich + missing[..., None] * np.eye(theta.shape[1]))


@np.errstate(all="ignore")
def are_pressed(space: ParameterSpace, theta: Array, slopes: Array, variances: Array) -> Array:
    """On a limit, from which the slope lets them stray far less than these variances say."""
    is_limited = np.where(slopes > 0, theta <= space.lower, theta >= space.upper)
    return np.asarray(is_limited & np.isfinite(slopes**2) & (variances * slopes**2 > 100))


def _steepen(group: Group, theta: Array, hessians: Array, inverse: Array) -> None:
    """In place, as ``steepen_at_limits`` does for a fit alone."""
    assert group.rows is not None
    slopes = group.cost.objective(group.space).gradients(np.ascontiguousarray(theta), group.rows).gradient
    own = 2 * np.einsum("rii->ri", inverse)
    limits = group.space.with_limits(group.lower, group.upper)
    is_pressed = group.free & are_pressed(limits, theta, slopes, np.where(own > 0, own, np.inf))
    sets, steep = is_pressed.any(axis=1), np.where(is_pressed, 0.5 / slopes**2, 0)
    inverse[sets] = inverses(hessians[sets], (group.free & ~is_pressed)[sets]) + steep[sets, None] * np.eye(len(own[0]))


def _with_limits_held(hessians: Array, free: Array, on_limit: Array) -> Array:
    curvatures = np.einsum("rii->ri", hessians)
    own = np.where(free & on_limit & (curvatures > 0), 1 / curvatures, 0)
    return np.asarray(inverses(hessians, free & ~on_limit) + own[..., None] * np.eye(free.shape[1]))


def _roots(covariances: Array, free: Array) -> Array:
    try:
        return np.asarray(np.linalg.cholesky(covariances + np.eye(free.shape[1]) * ~free[..., None]) * free[..., None])
    except np.linalg.LinAlgError:
        return roots_of(covariances)
