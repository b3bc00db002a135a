"""An impact says how much one constrained parameter, or constrained formula, moves a result."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.experiment import Prior
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.uncertainty.held import each_alone, free_index, held_minima, predicted_minima
from keenfit.solve.minima import Minima

_MOST_PUSHES = 8  # each corrects the force by what the last one moved; a limit may stop the move short
_CLOSE = 1e-3  # of the wanted move: a push that misses it by less is final
_MOST_CORRECTION = 4.0  # of the force in one push, since a formula that a limit holds does not move at all


class Impact(NamedTuple):
    """``pull`` and ``constraint`` are the source's fitted shift and error, in units of its prior error.

    ``down`` and ``up`` are the changes of the result when the source is held one fitted error below and above its best
    value.
    """

    source: str
    pull: float
    constraint: float
    down: float
    up: float


def impacts(fit: Fit, name: str) -> list[Impact]:
    """Return the impact of each source on this parameter, the largest first."""
    k = free_index(fit, name)
    found = [*_of_parameters(fit, k), *_of_formulas(fit, k)]
    if not found:
        raise InputError(f"The fit has no systematics or constraints on anything but {name}, so there are no impacts.")
    return sorted(found, key=lambda impact: -max(abs(impact.down), abs(impact.up)))


def _shifts(fit: Fit, k: int, minima: Minima) -> Array:
    """Return how far parameter k has moved in each of these minima, or NaN where none was reached."""
    return np.where(minima.converged, fit.space.to_user(minima.theta)[:, k] - fit.values[k], np.nan)


def _of_parameters(fit: Fit, k: int) -> Iterator[Impact]:
    """Yield the impact on parameter k of each other parameter that is constrained."""
    sources = [j for j, name in enumerate(fit.cost.names) if name in fit.priors and j != k]
    if not sources:
        return
    errors = fit.estimate.errors
    held = each_alone(fit, np.repeat(sources, 2))
    moves = np.tile([-1, 1], len(sources))[:, None] * np.where(held, errors, 0)
    targets = fit.space.clip(fit.space.to_solver(fit.values + moves))
    minima = held_minima(fit, held, np.where(held, targets, predicted_minima(fit, held, targets)), stays_near=True)
    for j, (down, up) in zip(sources, _shifts(fit, k, minima).reshape(-1, 2).tolist(), strict=True):
        name = fit.cost.names[j]
        prior_value, prior_error = fit.priors[name]
        pull = float((fit.values[j] - prior_value) / prior_error)
        yield Impact(name, pull, float(errors[j] / prior_error), down, up)


def _of_formulas(fit: Fit, k: int) -> Iterator[Impact]:
    """Yield the impact on parameter k of each formula that is constrained."""
    for term, places in fit.cost.having(Prior):
        for number, (text, (prior_value, prior_error), value, gradient) in enumerate(term.formulas(fit.values[places])):
            error = float(fit.estimate.of(places).error_of(gradient))
            if 0 < error < np.inf:
                down, up = _shifts(fit, k, _pushed_minima(fit, term, places, number, error)).tolist()
                yield Impact(text, (value - prior_value) / prior_error, error / prior_error, down, up)


def _pushed_minima(fit: Fit, term: Prior, places: Array, number: int, error: float) -> Minima:
    """Return the minima at which one of a term's formulas lies one error below and above its best value.

    A formula cannot be held as a parameter can. It is pushed instead, which leads along the same profile.
    """
    text, _, best, _ = term.formulas(fit.values[places])[number]
    starts = np.tile(fit.solution.theta, (2, 1))
    none_held = np.zeros(starts.shape, dtype=bool)
    wanted = np.array([-error, error])
    forces = np.array([-1, 1]) / error
    for _ in range(_MOST_PUSHES):
        cost = Cost(*(term.pushed(text, forces) if one is term else one for one in fit.cost.terms))
        minima = held_minima(fit, none_held, starts, cost)
        with np.errstate(all="ignore"):
            moves = [term.formulas(values[places])[number].value - best for values in fit.space.to_user(minima.theta)]
            corrections = wanted / moves
        if (abs(corrections - 1) < _CLOSE).all():
            break
        forces = forces * np.clip(np.nan_to_num(corrections, nan=1), 1 / _MOST_CORRECTION, _MOST_CORRECTION)
    return minima


def left_out(fit: Fit) -> str:
    """Return what a table of impacts must say of a source that has no row in it, if there is one."""
    if all(term.templates_are_exact for term, _ in fit.cost.templates):
        return ""
    return " The templates' own statistics are in the error but in no row: a fit with method='fixed' does without them."
