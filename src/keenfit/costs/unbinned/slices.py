"""A part of the events and of their model, as a plot asks for it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from keenfit.containers.refusals import plain_numbers
from keenfit.costs.panels.records import View
from keenfit.costs.unbinned.given import typical_values
from keenfit.costs.unbinned.term import EventsTerm
from keenfit.data.ranges import categories_of, describe, inside, intervals_of
from keenfit.errors import InputError, suggest
from keenfit.models.normalisation.pieces import Slice
from keenfit.models.normalisation.quadrature import Intervals, is_discrete

Cuts = dict[int, Intervals]


def _axis(term: EventsTerm, what: str, name: Any) -> int:
    if name not in term.model.variables:
        raise InputError(
            f"{what} names {name!r}, which is no variable of this fit. {suggest(name, term.model.variables)}"
        )
    return term.model.variables.index(name)


def cuts_of(term: EventsTerm, where: Mapping[str, Any]) -> Cuts:
    cuts = {}
    for name, value in where.items():
        k = _axis(term, "where", name)
        is_value = np.isscalar(value) or (is_discrete(term.prediction.intervals[k]) and not isinstance(value, tuple))
        cuts[k] = (
            categories_of(name, np.atleast_1d(plain_numbers(f"where[{name!r}]", value)))
            if is_value
            else intervals_of(f"where[{name!r}]", value, term.axes[k])
        )
        if is_value and k in term.prediction.lowering.continuous and term.prediction.simulation is None:
            raise InputError(f"{name} is continuous, so where= needs a range (low, high) for it.")
    return cuts


def sides_of(term: EventsTerm, name: str) -> list[Cuts]:
    """The greater value of a category, and the lesser. A 0 between them, as of untagged events, is left out."""
    k = _axis(term, "asymmetry", name)
    ranges = term.prediction.intervals[k]
    values = np.array(ranges)[:, 0] if is_discrete(ranges) else np.unique(term.inputs.columns[f"x{k}"])
    values = values[::2] if len(values) == 3 and not values[1] else values
    if len(values) != 2 or (ranges and not is_discrete(ranges) and term.prediction.simulation is None):
        raise InputError(f"An asymmetry needs a category with two values, such as -1 and 1, and {name} is none.")
    return [{k: ((value, value),)} for value in values[::-1].tolist()]


def part_of(term: EventsTerm, cuts: Cuts) -> tuple[EventsTerm, View]:
    """The events within the cuts, and what the model must be integrated or averaged over for them."""
    prediction, inputs = term.prediction, term.inputs
    if not cuts:
        return term, View(given=typical_values(inputs.columns, term.given))
    term.require_memory("A slice")
    within = {k: inside(inputs.columns[f"x{k}"], ranges) for k, ranges in cuts.items()}
    known = np.all(
        [np.ones(term.size, dtype=bool), *(mask for k, mask in within.items() if not prediction.intervals[k])], axis=0
    )
    slices = {
        k: Slice(ranges) if prediction.simulation else prediction.slice_of(k, ranges)
        for k, ranges in cuts.items()
        if prediction.intervals[k]
    }
    if not known.any() or not all(one.intervals for one in slices.values()):
        raise InputError(f"Nothing of the fit lies in {describe_cuts(term, cuts)}.")
    weights = inputs.columns.get("weights", np.ones(term.size))
    view = View(slices, typical_values(inputs.points(known).columns, term.given), weights[known].sum() / weights.sum())
    return replace(term, data=term.data._replace(inputs=inputs.points(np.all([*within.values()], axis=0)))), view


def describe_cuts(term: EventsTerm, cuts: Cuts) -> str:
    return ", ".join(
        f"{term.model.variables[k]} "
        + (f"= {ranges[0][0]:g}" if is_discrete(ranges) and len(ranges) == 1 else f"in {describe(ranges)}")
        for k, ranges in cuts.items()
    )
