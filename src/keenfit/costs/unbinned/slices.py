"""A plot may ask for a part of the events and of their model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from keenfit.containers.refusals import plain_numbers
from keenfit.costs.panels.records import View
from keenfit.costs.unbinned.density import EventsTerm
from keenfit.costs.unbinned.events import Events
from keenfit.data.ranges import categories_of, describe, inside, intervals_of
from keenfit.errors import InputError, suggest
from keenfit.models.normalisation.pieces import Slice
from keenfit.models.normalisation.quadrature import Intervals, is_discrete

Cuts = dict[int, Intervals]  # by the number of the variable


class Part(NamedTuple):
    """These are the events within some cuts, and what the model must be integrated or averaged over for them."""

    events: Events
    view: View


def _number_of(term: EventsTerm, what: str, name: Any) -> int:
    variables = term.model.variables
    if name not in variables:
        raise InputError(f"{what} names {name!r}, which is no variable of this fit. {suggest(name, variables)}")
    return variables.index(name)


def cuts_of(term: EventsTerm, where: Mapping[str, Any]) -> Cuts:
    """Return the cuts that the user asked for: ranges, or values of categories."""
    prediction = term.prediction
    cuts = {}
    for name, value in where.items():
        k = _number_of(term, "where", name)
        is_value = np.isscalar(value) or (is_discrete(prediction.intervals[k]) and not isinstance(value, tuple))
        if not is_value:
            cuts[k] = intervals_of(f"where[{name!r}]", value, term.predictor.axes[k])
            continue
        cuts[k] = categories_of(name, np.atleast_1d(plain_numbers(f"where[{name!r}]", value)))
        if k in prediction.lowering.continuous and prediction.simulation is None:
            raise InputError(f"{name} is continuous, so where= needs a range (low, high) for it.")
    return cuts


def sides_of(term: EventsTerm, name: str) -> list[Cuts]:
    """Return the cuts on the greater value of a category, and on the lesser."""
    k = _number_of(term, "asymmetry", name)
    ranges = term.prediction.intervals[k]
    values = (np.array(ranges)[:, 0] if is_discrete(ranges) else np.unique(term.data.x[k])).tolist()
    if values[1:-1] == [0]:  # as of untagged events
        del values[1]
    is_continuous = bool(ranges) and not is_discrete(ranges) and term.prediction.simulation is None
    if len(values) != 2 or is_continuous:
        raise InputError(f"An asymmetry needs a category with two values, such as -1 and 1, and {name} is none.")
    return [{k: ((value, value),)} for value in reversed(values)]


def part_of(term: EventsTerm, cuts: Cuts) -> Part:
    """Return the part of the events, and of the model, that lies within the cuts."""
    prediction = term.prediction
    data = term.data
    if not cuts:
        return Part(data, View(given=term.predictor.typical_given(data)))
    data.require_memory("A slice")
    passes_all = np.ones(data.size, dtype=bool)
    passes_given = np.ones(data.size, dtype=bool)
    slices = {}
    for k, ranges in cuts.items():
        passes = inside(data.x[k], ranges)
        passes_all &= passes
        if k in term.predictor.given:
            passes_given &= passes
        else:
            slices[k] = Slice(ranges) if prediction.simulation else prediction.slice_of(k, ranges)
    if not passes_given.any() or not all(one.intervals for one in slices.values()):
        raise InputError(f"Nothing of the fit lies in {describe_cuts(term, cuts)}.")
    weights = data.weights_or_ones
    typical = term.predictor.typical_given(data.only(passes_given))
    return Part(data.only(passes_all), View(slices, typical, weights[passes_given].sum() / weights.sum()))


def describe_cuts(term: EventsTerm, cuts: Cuts) -> str:
    """Return the cuts in words."""
    return ", ".join(f"{term.model.variables[k]} {_condition(ranges)}" for k, ranges in cuts.items())


def _condition(ranges: Intervals) -> str:
    return f"= {ranges[0][0]:g}" if is_discrete(ranges) and len(ranges) == 1 else f"in {describe(ranges)}"
