"""From a start of the shared parameters, a global fit goes in rounds: a descent of those, and a look at each set."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from keenfit.costs.corrections import robust_factors
from keenfit.costs.cost import Cost
from keenfit.costs.joining import joined_likelihood
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array
from keenfit.errors import Finding
from keenfit.inference.pooling.groups import Group
from keenfit.inference.pooling.layout import Layout, Member
from keenfit.inference.pooling.sets import Sets, first_sets, judged_sets
from keenfit.inference.pooling.term import PooledTerm
from keenfit.minima.descent import descend
from keenfit.minima.origins import LOST, far_origin
from keenfit.minima.request import Searching
from keenfit.minima.solution import BAD_FIT, Solution
from keenfit.solve.objective import ONLY_ROW

DECISIVE = 1.0  # in χ²: a lesser gain is no reason to prefer one outcome to another
CLEARLY = 5.0  # errors: values that are farther apart do not differ by chance

# Where there are many sets, one in so many leads the way, if that leaves enough of them to be a guide.
_THINNING = 16
_FEWEST_THINNED = 64
_MOST_ROUNDS = 12
_SETTLED = 0.02  # of an error: a round that moves no shared parameter by more is the last


class Rank(NamedTuple):
    """Outcomes sort by this, with the best first."""

    is_invalid: bool
    fmin: float


class Outcome(NamedTuple):
    """An outcome has the ``solution`` of the shared parameters, and the sets of each member."""

    solution: Solution
    sets: Sequence[Sets]

    @property
    def term(self) -> PooledTerm:
        term = self.solution.cost.terms[0]
        assert isinstance(term, PooledTerm)
        return term

    @property
    def rank(self) -> Rank:
        solution = self.solution
        return Rank(not solution.sound or bool(self.term.troubles), solution.fmin if solution.started else math.inf)

    def discredits(self, other: Outcome) -> bool:
        """Return whether this outcome shows the other to be wrong, even if it is not valid itself.

        It does if it fits well and is far lower, while the other fits badly.
        """
        own = self.solution
        is_far_lower = self.rank.fmin < other.rank.fmin - CLEARLY**2 * own.unit
        return bool(is_far_lower and own.misfit < BAD_FIT < other.solution.misfit)

    def all_theta(self, layout: Layout) -> Array:
        """Return the theta of all the parameters of the sets, each at its place."""
        theta = np.full(layout.size, np.nan)
        for minima in self.term.minima_at(self.solution.values[None]):
            theta[minima.bundle.places] = minima.theta[0]
        return theta


def first_round(layout: Layout, members: Sequence[Member], start: Array, search: Searching) -> Outcome:
    """Return where the shared parameters go from their start, for these members. No set has been judged yet."""
    start = _within_limits(layout, start)
    all_sets = [first_sets(member, start, search) for member in members]
    term = _term_of(layout, all_sets)
    if layout.is_batch and term.sets > _THINNING * _FEWEST_THINNED and not moves_a_peak(layout):
        start = _led_by_a_sample(layout, term, start)
    return Outcome(_descend(layout, term, start), all_sets)


def settled(layout: Layout, outcome: Outcome, search: Searching) -> Outcome:
    """Return the outcome once a look at each set finds nothing lower, and changes no integral or scale to speak of."""
    if not outcome.solution.started:
        return outcome
    for _ in range(_MOST_ROUNDS):
        before = outcome.solution
        theta = outcome.all_theta(layout)
        all_sets = [
            judged_sets(sets, theta[sets.member.places], before.values, search and "auto") for sets in outcome.sets
        ]
        outcome = Outcome(_descend(layout, _judged_term_of(layout, all_sets), before.values), all_sets)
        if not _is_worth_another_round(before, outcome.solution):
            break
    return outcome


def moves_a_peak(layout: Layout) -> bool:
    """Return whether a free shared parameter is the place or the width of a peak."""
    member = layout.members[0]
    moving = set(member.outer[layout.space.free[member.where]].tolist())
    return any(moving.intersection(movers) for _, movers in member.cost.structure.witnesses)


def _is_worth_another_round(before: Solution, after: Solution) -> bool:
    if not after.started or ((after.theta - before.theta) ** 2 <= _SETTLED**2 * after.variances).all():
        return False
    return after.sound or before.sound or after.fmin < before.fmin - DECISIVE * after.unit


def _within_limits(layout: Layout, values: Array) -> Array:
    """Return the shared values within their linear limits, since no set could be fitted beyond them."""
    space = layout.space
    theta = space.to_solver(values)
    return values if space.allows(theta) else space.to_user(space.within_linear_limits(theta))


def _led_by_a_sample(layout: Layout, term: PooledTerm, start: Array) -> Array:
    """Return the minimum of a sample of the sets if it is clear. A sample may lose a feature that the start had."""
    sample = tuple(group.taken(np.arange(0, len(group.theta), _THINNING)) for group in term.groups)
    near = _descend(layout, replace(term, groups=sample), start)
    is_clear = near.sound and not near.limited.any() and (abs(near.values) > CLEARLY * near.errors).all()
    return near.values if is_clear else start


def _descend(layout: Layout, term: PooledTerm, start: Array) -> Solution:
    """Return the minimum in the shared parameters; or a failure at once, if the sets' own cannot be eliminated.

    That takes normal equations, which lose what a far origin entangles. The errors would then be too small.
    """
    cost = Cost(term, *layout.others)
    space = layout.space
    size = len(start)
    if far_origin(cost, start, np.zeros(size, dtype=bool), LOST) is None:
        return descend(cost, space, start)
    theta = space.to_solver(start)
    # Such sets reach no minimum, so the profile's ``values`` are NaN. This is the cost where they have stopped.
    fmin = cost.objective(space).quadratics(theta[None], ONLY_ROW).value.item()
    at_start = Solution.clear(cost, space, theta, fmin, 1.0, np.zeros((size, size)))
    return replace(at_start, converged=False, started=math.isfinite(fmin), undetermined=space.free)


def _term_of(layout: Layout, all_sets: Sequence[Sets]) -> PooledTerm:
    """Return the term that stands for these sets."""
    if layout.is_batch:
        kind = all_sets[0].member.cost.likelihood
    else:
        kind = joined_likelihood([term for sets in all_sets for term in sets.member.cost.terms])
    return PooledTerm(
        described=layout.parameters,
        kind=kind._replace(scatter=kind.has_free_scale),
        groups=tuple(group for sets in all_sets for group in sets.groups()),
    )


def _judged_term_of(layout: Layout, all_sets: Sequence[Sets]) -> PooledTerm:
    """Return the term with all that a result needs: the verdicts on its sets, and the corrections of its errors."""
    term = _term_of(layout, all_sets)
    if term.kind.robust:
        stiffness, spread = _robust_factors(term.groups)
        term = replace(term, kind=term.kind._replace(stiffness=stiffness), robustness=spread / stiffness**2)
    return replace(term, heading=layout.heading(), troubles=_troubles(layout, all_sets))


def _robust_factors(groups: Sequence[Group]) -> tuple[float, float]:
    """Return the stiffness and the spread of the robust loss, for Huber's correction, from all the points together."""
    factors = []
    weights = []
    for group in groups:
        assert group.rows is not None
        for term, places in group.cost.having(Term):
            if not term.likelihood.robust:
                continue
            counts = np.broadcast_to(term.extent.count, group.cost.extent.batch or 1)[group.rows].astype(np.float64)
            fitted = group.free[:, places].sum(axis=1).astype(np.float64)
            theta = np.ascontiguousarray(group.theta[:, places])
            factors.append(robust_factors(term, group.space.of(places), theta, group.rows, counts, fitted))
            weights.append(counts)
    stiffness, spread = np.average(np.hstack(factors), axis=1, weights=np.concatenate(weights)).tolist()
    return stiffness, spread


def _troubles(layout: Layout, all_sets: Sequence[Sets]) -> tuple[Finding, ...]:
    """Return a finding for each way in which sets have failed, in the words of the first."""
    failed = defaultdict[str, dict[int, Finding]](dict)
    for sets in all_sets:
        for row, findings in sets.failed.items():
            for finding in findings:
                failed[finding.code].setdefault(int(sets.member.numbers[row]), finding)
    return tuple(layout.in_sets(by_set[min(by_set)], sorted(by_set)) for _, by_set in sorted(failed.items()))
