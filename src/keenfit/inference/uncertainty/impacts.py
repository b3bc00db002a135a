"""How much each constrained parameter moves a result."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.experiment import Prior
from keenfit.errors import InputError
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.uncertainty.profiles import following, free_index, held_minima

_MOST_PUSHES = 8  # each corrects the force by what the last one moved; a limit may stop the move short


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
    """The largest first."""
    k = free_index(fit, name)
    if not (found := [*_of_parameters(fit, k), *_of_formulas(fit, k)]):
        raise InputError(f"The fit has no systematics or constraints on anything but {name}, so there are no impacts.")
    return sorted(found, key=lambda impact: -max(abs(impact.down), abs(impact.up)))


def _of_formulas(fit: Fit, k: int) -> Iterator[Impact]:
    """A formula cannot be held as a parameter can. It is pushed instead, which leads along the same profile."""
    starts = np.tile(fit.solution.theta, (2, 1))
    for term, places in fit.cost.having(Prior):
        for j, (text, (prior, width), value, gradient) in enumerate(term.formulas(fit.values[places])):
            if not 0 < (error := float(fit.estimate.of(places).error_of(gradient))) < np.inf:
                continue
            wanted, forces = np.array([-error, error]), np.array([-1, 1]) / error
            for _ in range(_MOST_PUSHES):
                cost = Cost(*(term.pushed(text, forces) if one is term else one for one in fit.cost.terms))
                minima = held_minima(fit, np.zeros(starts.shape, dtype=bool), starts, cost)
                ends = fit.space.to_user(minima.theta)
                with np.errstate(all="ignore"):
                    gains = wanted / [term.formulas(end[places])[j].value - value for end in ends]
                if (abs(gains - 1) < 1e-3).all():
                    break
                forces = forces * np.clip(np.nan_to_num(gains, nan=1), 0.25, 4)
            down, up = np.where(minima.converged, ends[:, k] - fit.values[k], np.nan).tolist()
            yield Impact(text, (value - prior) / width, error / width, down, up)


def _of_parameters(fit: Fit, k: int) -> list[Impact]:
    priors = {j: fit.priors[name] for j, name in enumerate(fit.cost.names) if name in fit.priors}
    if not (sources := [j for j in priors if j != k]):
        return []
    errors, held = fit.estimate.errors, np.eye(len(fit.values), dtype=bool)[np.repeat(sources, 2)]
    moves = np.tile([-1, 1], len(sources))[:, None] * np.where(held, errors, 0)
    ends = np.clip(fit.space.to_solver(fit.values + moves), fit.space.lower, fit.space.upper)
    starts = fit.solution.theta + following(
        fit, held, np.nan_to_num(ends - fit.solution.theta, posinf=0, neginf=0) * held
    )
    starts = np.where(held, ends, np.clip(starts, fit.space.lower, fit.space.upper))
    minima = held_minima(fit, held, starts, stays_near=True)
    shifts = (
        np.where(minima.converged, fit.space.to_user(minima.theta)[:, k] - fit.values[k], np.nan)
        .reshape(-1, 2)
        .tolist()
    )
    return [
        Impact(
            fit.cost.names[j],
            float((fit.values[j] - priors[j][0]) / priors[j][1]),
            float(errors[j] / priors[j][1]),
            down,
            up,
        )
        for j, (down, up) in zip(sources, shifts, strict=True)
    ]


def left_out(fit: Fit) -> str:
    if all(term.templates_are_exact for term, _ in fit.cost.templates):
        return ""
    return " The templates' own statistics are in the error but in no row: a fit with method='fixed' does without them."
