"""A global fit: a start for the shared parameters, and then in turn a descent of those and a look at each data set."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from keenfit.costs.corrections import robust_factors
from keenfit.costs.cost import Cost
from keenfit.costs.fidelity import check_at_extremes
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array
from keenfit.errors import Finding, InputError, listed
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.assessment.verdict import failures
from keenfit.inference.pooling.groups import Group
from keenfit.inference.pooling.layout import Layout, Member
from keenfit.inference.pooling.sets import Sets, first_sets, judged_sets
from keenfit.inference.pooling.term import PooledTerm
from keenfit.minima.descent import descend_rows
from keenfit.minima.origins import LOST, far_origin
from keenfit.minima.request import Searching
from keenfit.minima.solution import BAD_FIT, OtherMinimum, Solution
from keenfit.search.labels import with_waves_swapped
from keenfit.search.strategy import solve_rows
from keenfit.solve.objective import ONLY_ROW

_SAMPLED, _FITTED_ALONE = 12, 4  # data sets
_THINNING, _FEWEST_THINNED = 16, 64  # of so many sets, one in so many leads the way
_MOST_ROUNDS = 12
_SAME = 0.02  # in χ²
_DECISIVE = 1.0  # in χ²
_MOST_RANKED = 3  # candidates that are tried on all the data
_FAILURES = ("not-converged", "degenerate", "collapsed", "inexact-integral", "given-differs")


class Outcome(NamedTuple):
    """``solution`` is that of the shared parameters."""

    solution: Solution
    sets: Sequence[Sets]

    @property
    def term(self) -> PooledTerm:
        term = self.solution.cost.terms[0]
        assert isinstance(term, PooledTerm)
        return term

    @property
    def rank(self) -> tuple[bool, float]:
        one = self.solution
        return not one.sound or bool(self.term.troubles), one.fmin if one.started else math.inf


def _heading(layout: Layout) -> str:
    if layout.sets is None:
        return "\n".join(member.cost.title() for member in layout.members)
    shared, each = listed(layout.parameters.names), layout.members[0].cost.title()
    return f"Global fit of {layout.sets:,} data sets, which share {shared}. In each:\n{each}"


def _robustness(groups: Sequence[Group]) -> tuple[float | None, float]:
    """Huber's correction of the variances, from all the points together; and the loss's stiffness."""
    found = []
    for group in (group for group in groups if group.cost.likelihood.robust):
        assert group.rows is not None
        for term, at in group.cost.having(Term):
            if term.likelihood.robust:
                counts = np.broadcast_to(term.extent.count, group.cost.extent.batch or 1)[group.rows].astype(np.float64)
                fitted = group.free[:, at].sum(axis=1).astype(np.float64)
                theta = np.ascontiguousarray(group.theta[:, at])
                found.append([*robust_factors(term, group.space.of(at), theta, group.rows, counts, fitted), counts])
    if not found:
        return None, 1.0
    *factors, counts = np.hstack(found)
    stiffness, spread = np.average(factors, axis=1, weights=counts).tolist()
    return spread / stiffness**2, stiffness


def _troubles(layout: Layout, all_sets: Sequence[Sets]) -> tuple[Finding, ...]:
    """One for each way in which sets have failed, in the words of the first."""
    failed = dict[str, list[tuple[int, Sets, int]]]()
    for number, sets in enumerate(all_sets):
        for k, codes in enumerate(sets.codes):
            for code in set(codes).intersection(_FAILURES) if codes else ():
                failed.setdefault(code, []).append((number + k, sets, k))
    found = []
    for code, [(number, sets, k), *rest] in sorted(failed.items()):
        names = dict(zip(sets.member.cost.names, (layout.names[j] for j in sets.member.places[k]), strict=True))
        what, others = (
            "data set" if layout.sets else "part",
            f" So it is in {listed((one[0] for one in rest), 5)}." * bool(rest),
        )
        for own in [one for one in failures(sets.fit(k)) if one.code == code][:1]:
            found.append(
                Finding(
                    code, f"In {what} {number}: {own.message}{others}", tuple(names[name] for name in own.parameters)
                )
            )
    return tuple(found)


def _cost_of(layout: Layout, all_sets: Sequence[Sets], is_judged: bool = False) -> Cost:
    groups = tuple(group for sets in all_sets for group in sets.groups())
    kind = Cost(*(term for sets in all_sets for term in sets.member.cost.terms)).likelihood
    kind = all_sets[0].member.cost.likelihood if layout.sets else kind
    robustness, stiffness = _robustness(groups) if is_judged else (None, 1.0)
    term = PooledTerm(
        described=layout.parameters,
        kind=kind._replace(scatter=kind.has_free_scale, stiffness=stiffness),
        heading=_heading(layout) if is_judged else "",
        groups=groups,
        troubles=_troubles(layout, all_sets) if is_judged else (),
        robustness=robustness,
    )
    return Cost(term, *layout.others)


def _descend(layout: Layout, cost: Cost, values: Array) -> Solution:
    """Return the minimum in the shared parameters; or a failure at once, if the sets' own cannot be solved for.

    That takes normal equations, which lose what a far origin entangles. The errors would then be too small.
    """
    space = layout.space
    theta = space.to_solver(values)[None]
    none = np.zeros(len(values), dtype=bool)
    if far_origin(cost, values, none, LOST) is None:
        return descend_rows(cost, space, theta)[0]
    fmin = cost.objective(space).values(theta, ONLY_ROW).item()
    root = np.zeros((len(values), len(values)))
    return Solution(
        cost, space, theta[0], fmin, 1.0, root, False, math.isfinite(fmin), space.free.copy(), none, none, none
    )


def _roughly(layout: Layout, members: Sequence[Member], values: Array, search: Searching) -> Outcome:
    sets = [first_sets(member, values, search) for member in members]
    cost = _cost_of(layout, sets)
    if layout.sets and layout.sets > _THINNING * _FEWEST_THINNED and isinstance(term := cost.terms[0], PooledTerm):
        some = tuple(group.taken(np.arange(0, len(group.theta), _THINNING)) for group in term.groups)
        near = _descend(layout, Cost(replace(term, groups=some), *layout.others), values)
        # A sample may lose a faint feature that the start had.
        is_clear = near.sound and not near.limited.any() and (abs(near.values) > 5 * near.errors).all()
        values = near.values if is_clear and not _moves_a_peak(layout) else values
    return Outcome(_descend(layout, cost, values), sets)


def _settled(layout: Layout, outcome: Outcome, search: Searching) -> Outcome:
    """It ends when a look at each set finds nothing lower, and changes no integral or scale to speak of."""
    whole = np.zeros(1 + max(int(member.places.max()) for member in layout.members))
    for _ in range(_MOST_ROUNDS if outcome.solution.started else 0):
        before, values = outcome.solution, outcome.solution.values
        for group in outcome.term.moved(values).groups:
            whole[group.places] = group.theta
        all_sets = [judged_sets(sets, whole[sets.member.places], values, search and "auto") for sets in outcome.sets]
        outcome = Outcome(_descend(layout, _cost_of(layout, all_sets, is_judged=True), values), all_sets)
        after = outcome.solution
        if not after.started or ((after.theta - before.theta) ** 2 <= _SAME**2 * after.variances).all():
            break
        if not (after.sound or before.sound or after.fmin < before.fmin - _DECISIVE * after.unit):
            break
    return outcome


def _sample(layout: Layout, count: int) -> list[Member]:
    spread = np.unique(np.linspace(0, (layout.sets or len(layout.members)) - 1, count).round().astype(int)).tolist()
    return [layout.members[0].alone(k) if layout.sets else layout.members[k] for k in spread]


def _merged(layout: Layout) -> list[Member]:
    if not layout.sets:
        return []
    [member] = layout.members
    terms = [term.searchable.merged() if term.searchable else None for term, _ in member.cost.data_terms]
    if None in terms or (cost := Cost(*filter(None, terms))).names != member.cost.names:
        return []
    common = member.each.common
    given = np.where(common.free, np.nan, np.median(member.each.given, axis=0))
    return [member._replace(cost=cost, each=member.each.alike(common, given, 1))]


def _candidates(layout: Layout, given: Array, members: Sequence[Member], search: Searching) -> list[Array]:
    """What the shared parameters come to in each of these by itself; and the middle of those."""
    found, swapped = list[Array](), list[Array]()
    for member in members:
        space, own = member.each.of(0)
        own[member.outer] = given[member.where]
        if (one := solve_rows(member.cost, space, own, search)[0]).started:
            found.append(np.full(len(given), np.nan))
            found[-1][member.where] = one.values[member.outer]
            for values in with_waves_swapped(one) if len(members) > 1 else ():
                swapped.append(np.full(len(given), np.nan))
                swapped[-1][member.where] = values[member.outer]
    hints = np.array([layout.parameters.hints.get(name, 1.0) for name in layout.parameters.names])
    known = [column[np.isfinite(column)] for column in np.reshape(found, (-1, len(given))).T]
    middle = np.array([np.median(column) if column.size else np.nan for column in known])
    middle = np.where(np.isnan(middle), np.where(np.isnan(given), hints, given), middle)
    whole = [np.where(np.isfinite(one), one, middle) for one in found + swapped] + [middle] * (len(found) != 1)
    return [np.where(layout.space.free, np.clip(one, *layout.space.user_limits()), given) for one in whole]


def _distinct(outcomes: list[Outcome], most: int) -> list[Array]:
    kept: list[Solution] = []
    for one, _ in sorted(outcomes, key=lambda outcome: outcome.rank):
        if one.started and all(abs(one.fmin - other.fmin) > _SAME * one.unit for other in kept):
            kept.append(one)
    return [one.values for one in kept[:most]]


def _searched(layout: Layout, given: Array, search: Searching) -> Outcome:
    """Single sets propose starts, a sample ranks them, and the best go on with all the data. So does the one from all
    the sets merged, since a sample cannot judge a feature that shows only there."""
    sample, merged = _sample(layout, _SAMPLED), _merged(layout)
    candidates = _candidates(layout, given, _sample(layout, _FITTED_ALONE), search)
    starts = (
        _distinct([_roughly(layout, sample, values, search) for values in candidates], _MOST_RANKED) or candidates[-1:]
    )
    outcomes: list[Outcome] = []
    for values in (_candidates(layout, given, merged, search) if merged else []) + starts:
        outcomes.append(_roughly(layout, layout.members, values, search))
        if (
            len(outcomes) > 1
            and abs(outcomes[-1].rank[1] - min(one.rank for one in outcomes[:-1])[1])
            < _SAME * outcomes[-1].solution.unit
        ):
            break
    # Of equal ones the last comes from single sets, and so has their signs. Mirrored, they may have taken aliases.
    is_invalid, lowest = min(one.rank for one in outcomes)
    [*_, best] = (one for one in outcomes if not one.rank > (is_invalid, lowest + _SAME * one.solution.unit))
    return _settled(layout, best, search)


def _is_in_doubt(layout: Layout, outcome: Outcome) -> bool:
    one = outcome.solution
    return outcome.rank[0] or bool(one.limited.any()) or not one.misfit < BAD_FIT or one.cost.likelihood.scatter


def _moves_a_peak(layout: Layout) -> bool:
    member = layout.members[0]
    moving = set(member.outer[layout.space.free[member.where]].tolist())
    return any(moving.intersection(movers) for _, movers in member.cost.structure.witnesses)


def solve_layout(layout: Layout, given: Array, search: Searching) -> Outcome:
    searching = search is not False and bool(layout.space.free.any() and layout.members[0].cost.predictors)
    if np.isnan(given).any():
        if searching:
            return _searched(layout, given, search)
        given = _candidates(layout, given, _sample(layout, _FITTED_ALONE), search)[-1]
    first, unknown = (
        _settled(layout, _roughly(layout, layout.members, given, search), search),
        np.where(layout.space.free, np.nan, given),
    )
    if searching and (search is True or _is_in_doubt(layout, first)):
        other = _searched(layout, unknown, search)
    elif searching and _moves_a_peak(layout) and (merged := _merged(layout)):
        [values] = _candidates(layout, unknown, merged, search)
        if (abs(values - first.solution.values) <= 5 * first.solution.errors).all():
            return first
        other = _settled(layout, _roughly(layout, layout.members, values, search), search)
    else:
        return first
    if not other.rank < (first.rank[0], first.rank[1] - _DECISIVE * first.solution.unit) or other.rank[0]:
        return first
    gap = math.inf if first.rank[0] else (first.solution.fmin - other.solution.fmin) / other.solution.unit
    return other._replace(solution=replace(other.solution, abandoned=OtherMinimum(first.solution.values, gap)))


def _errors_of(sets: Sets, k: int) -> Array:
    return sets.fit(k).solution.errors


def _checked(layout: Layout, outcome: Outcome) -> Layout:
    """The same, unless a function must be called in place of its trace. The sets with an extreme value would show
    it."""
    members = []
    for member, sets in zip(layout.members, outcome.sets, strict=True):
        values = sets.each.common.to_user(sets.theta)
        for term, at in member.cost.templates:
            if term.needs_bootstrap(values[:, at]).any():
                raise InputError(
                    "The templates have so few events that errors would need a bootstrap, which a global fit does not"
                    " have. Simulate more events or merge bins; or add the data sets as separate costs."
                )
            common = term.templates_common_to_rows(values[:, at])
            if common:
                raise InputError(
                    f"All the data sets share the statistical errors of the simulation of {listed(common)}, which"
                    " matter beside so much data, but a global fit takes its sets to be independent. Fit the sum of"
                    " the sets' histograms, give each set a simulation of its own, or simulate more events."
                )
        cost = check_at_extremes(member.cost, values, partial(_errors_of, sets), np.arange(len(values)))
        members.append(member._replace(cost=cost))
    is_same = all(new.cost is old.cost for new, old in zip(members, layout.members, strict=True))
    return layout if is_same else replace(layout, members=tuple(members))


def fit_layout(layout: Layout, given: Array, search: Searching) -> tuple[Layout, Fit, Sequence[Sets]]:
    while True:
        outcome = solve_layout(layout, given, search)
        if (checked := _checked(layout, outcome)) is layout:
            return layout, Fit.of(outcome.solution, given), outcome.sets
        layout = checked
