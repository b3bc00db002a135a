"""This module leads a global fit: it decides when to search, and checks the outcome against the user's model."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.fidelity import check_at_extremes
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, listed
from keenfit.inference.pooling.layout import Layout
from keenfit.inference.pooling.rounds import CLEARLY, DECISIVE, Outcome, first_round, moves_a_peak, settled
from keenfit.inference.pooling.starts import searched, starts_from_merged_sets, starts_from_single_sets
from keenfit.minima.request import Searching
from keenfit.minima.solution import BAD_FIT, OtherMinimum


def fit_layout(layout: Layout, given: Array, search: Searching) -> tuple[Layout, Outcome]:
    """Return the outcome, and the layout that it belongs to. That calls a function whose trace has proved wrong."""
    while True:
        outcome = solve_layout(layout, given, search)
        checked = _checked(layout, outcome)
        if checked is layout:
            return layout, outcome
        layout = checked


def solve_layout(layout: Layout, given: Array, search: Searching) -> Outcome:
    """Return the best outcome from the user's shared values, of which those that were left out are NaN."""
    may_search = search is not False and bool(layout.space.free.any() and layout.members[0].cost.predictors)
    if np.isnan(given).any():
        if may_search:
            return searched(layout, given, search)
        given = starts_from_single_sets(layout, given, search)[-1]
    first = _from_start(layout, given, search)
    other = _second_look(layout, first, given, search) if may_search else None
    return first if other is None else _better_of(first, other)


def _from_start(layout: Layout, start: Array, search: Searching) -> Outcome:
    return settled(layout, first_round(layout, layout.members, start, search), search)


def _second_look(layout: Layout, first: Outcome, given: Array, search: Searching) -> Outcome | None:
    """Return an outcome that owes nothing to the user's start, if there is a reason to doubt the one that does."""
    unknown = np.where(layout.space.free, np.nan, given)
    if search is True or _is_in_doubt(first):
        return searched(layout, unknown, search)
    if not moves_a_peak(layout):
        return None
    # A peak that is faint in each set fits about as well anywhere. The merged sets show where it is.
    for start in starts_from_merged_sets(layout, unknown, search):
        if not (abs(start - first.solution.values) <= CLEARLY * first.solution.errors).all():
            return _from_start(layout, start, search)
    return None


def _is_in_doubt(outcome: Outcome) -> bool:
    """Return whether the outcome is invalid, on a limit or poor; or has no errors by which to tell."""
    solution = outcome.solution
    if outcome.rank.is_invalid or solution.limited.any():
        return True
    return not solution.misfit < BAD_FIT or solution.cost.likelihood.scatter


def _better_of(first: Outcome, other: Outcome) -> Outcome:
    """Return the other outcome, with a note of the first, if it is valid and decisively better. Else keep the first.

    Neither stands if the other one discredits it.
    """
    if first.discredits(other):
        return first
    if other.rank.is_invalid and other.discredits(first):
        return other
    to_beat = first.rank._replace(fmin=first.rank.fmin - DECISIVE * first.solution.unit)
    if other.rank.is_invalid or not other.rank < to_beat:
        return first
    gap = math.inf if first.rank.is_invalid else (first.solution.fmin - other.solution.fmin) / other.solution.unit
    return other._replace(solution=replace(other.solution, abandoned=OtherMinimum(first.solution.values, gap)))


def _checked(layout: Layout, outcome: Outcome) -> Layout:
    """Return the same layout, unless the sets with extreme values show that a trace is not the user's function."""
    members = []
    for member, sets in zip(layout.members, outcome.sets, strict=True):
        values = sets.each.common.to_user(sets.theta)
        _require_sound_templates(member.cost, values)
        cost = check_at_extremes(member.cost, values, sets.errors_of, np.arange(len(values)))
        members.append(member._replace(cost=cost))
    is_same = all(new.cost is old.cost for new, old in zip(members, layout.members, strict=True))
    return layout if is_same else replace(layout, members=tuple(members))


def _require_sound_templates(cost: Cost, values: Array) -> None:
    """Refuse templates whose statistical errors a global fit would get wrong, at these values of each set."""
    for term, places in cost.templates:
        if term.needs_bootstrap(values[:, places]).any():
            raise InputError(
                "The templates have so few events that errors would need a bootstrap, which a global fit does not"
                " have. Simulate more events or merge bins; or add the data sets as separate costs."
            )
        common = term.templates_common_to_rows(values[:, places])
        if common:
            raise InputError(
                f"All the data sets share the statistical errors of the simulation of {listed(common)}, which"
                " matter beside so much data, but a global fit takes its sets to be independent. Fit the sum of"
                " the sets' histograms, give each set a simulation of its own, or simulate more events."
            )
