"""A minimum of an unbinned likelihood may be no true one: the density may be negative, or have shrunk to a spike."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING

import numpy as np

from keenfit.costs.goodness import IMPOSSIBLE
from keenfit.costs.noise.events.forms import log_density
from keenfit.costs.unbinned.check_bins import CHECK_BINS, CHECK_EVENTS
from keenfit.costs.unbinned.events import Events
from keenfit.costs.unbinned.given import differing_components, refuse_varying_yield
from keenfit.engine.ir.graph import Array
from keenfit.errors import Finding, stated

if TYPE_CHECKING:
    from keenfit.costs.unbinned.density import EventsTerm

MOST_NEGATIVE = 0.25  # expected events below 0; each one lowers the cost by 2 for nothing
_MAY_BE_NEGATIVE = IMPOSSIBLE / 2  # a misfit; that of a sum is a little below that of its worst term
_SPIKE = 9.0  # in the logarithm, above what all the events would give if they were spread evenly
_TOP_OF_A_SPIKE = 4.0  # in the logarithm; a Gaussian falls by so much at about three widths
_MOST_ON_A_SPIKE = 2  # different events; in two variables a spike may be a ridge through two
_EVENTS_FOR_A_BIAS = 4 * CHECK_EVENTS


def negative_events(data: Events, means: Array) -> Array:
    """Return the effective events that the model expects below 0, in each row of these means."""
    return np.asarray(-np.minimum(means, 0).sum(axis=-1) * data.gain)


def impossible(term: EventsTerm, values: Array) -> Array:
    """Return for each parameter vector whether the density is negative there, on the scale of the largest sample."""
    data = term.data if term.data.batch is None else term.data.rows(int(np.argmax(term.data.total)))
    found = np.zeros(len(values), dtype=bool)
    for k in term.prediction.lowering.fitted:
        found |= negative_events(data, term.predictor.means_in_check_bins(data, values, k, True)) > MOST_NEGATIVE
    return found


def rows_that_may_be_negative(rows: Array, misfit: Array) -> Array:
    """Return those of the rows whose misfit is so large that it may mark a negative density."""
    worst = misfit.item(misfit.argmax() if len(misfit) > 1 else 0)
    return rows[:0] if worst < _MAY_BE_NEGATIVE else rows[misfit[rows] > _MAY_BE_NEGATIVE]


def refuse_at(term: EventsTerm, values: Array, errors: Array) -> None:
    """Refuse the fit of one sample whose number of events depends on a given variable."""
    refuse_varying_yield(term.predictor, term.data.thinned(CHECK_EVENTS), term.data.size, values, errors)


def of_sample(term: EventsTerm, values: Array, free: Array, misfit: float) -> list[Finding]:
    """Return what makes the fit of one sample invalid."""
    findings = _negative_density(term, values, free) if misfit > _MAY_BE_NEGATIVE else []
    if term.predictor.given:
        sample = term.data.thinned(_EVENTS_FOR_A_BIAS)
        findings += differing_components(term.predictor, sample, sample.size / term.data.size, values, free)
    return findings


def _negative_density(term: EventsTerm, values: Array, free: Array) -> list[Finding]:
    model = term.model
    for k in term.prediction.lowering.fitted:
        bins = term.predictor.bins(k, CHECK_BINS)
        [means] = term.predictor.means(term.data, values[None], k, bins)
        if negative_events(term.data, means) > MOST_NEGATIVE:
            place = (bins.lows + bins.highs)[np.argmin(means)] / 2
            message = (
                f"At {stated(model.names, values)} the density is negative around {model.variables[k]} = {place:.4g},"
                " where no event holds it up, so this is no true likelihood. Give limits that keep it positive, narrow"
                " the range, or use a shape that cannot be negative, such as bernstein."
            )
            return [Finding("not-converged", message, tuple(itertools.compress(model.names, free)))]
    return []


def collapse(term: EventsTerm, values: Array, free: Array) -> Finding | None:
    """Return the finding for a density that has shrunk to a spike on one event, if it has."""
    data = term.data
    prediction = term.prediction
    if not (data.size and prediction.lowering.continuous):
        return None
    logs = np.nan_to_num(term.at_data(log_density(prediction.graph()), values[None])[0], nan=-np.inf)
    log_volume = sum(math.log(np.ptp(term.predictor.span(k)) or 1.0) for k in prediction.lowering.fitted)
    log_events = math.log(data.size) if prediction.extended else 0.0
    if not logs.max() + log_volume - log_events > _SPIKE:
        return None
    on_top = data.x[0][logs > logs.max() - _TOP_OF_A_SPIKE]
    if len(np.unique(on_top)) > _MOST_ON_A_SPIKE:  # this is a real peak that is narrow beside its range
        return None
    name = _smallest_width(term, values, free)
    event = int(np.argmax(logs))
    index = int(data.given_indices(event))
    message = (
        f"{name} collapses to 0 on the event at {data.x[0][event]:.6g} (index {index}), where the likelihood has no"
        f" bound. Give {name} a lower limit, such as the resolution, or use fewer components."
    )
    return Finding("collapsed", message, (name,), (index,))


def _smallest_width(term: EventsTerm, values: Array, free: Array) -> str:
    """Return the name of the smallest free width; or of the smallest free parameter, if no width is known."""
    names = term.model.names
    is_width = np.isin(names, list(term.predictor.structure.widths))
    may_be = free & is_width if is_width.any() else free
    return names[int(np.argmin(np.where(may_be, abs(values), np.inf)))]
