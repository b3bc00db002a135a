"""How much each constrained parameter moves a result."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from keenfit.costs.term import Prior
from keenfit.errors import InputError
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.uncertainty.profiles import free_index, held_minima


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
    k, priors = free_index(fit, name), dict[int, tuple[float, float]]()
    for term, _ in fit.cost.having(Prior):
        priors |= {fit.estimate.index(source): measured for source, measured in term.measurements().items()}
    sources = [j for j in priors if j != k and fit.space.free[j]]
    if not sources:
        raise InputError("The fit has no systematics or constraints, so there are no impacts.")
    errors, held = fit.estimate.errors, np.eye(len(fit.values), dtype=bool)[np.repeat(sources, 2)]
    starts = fit.solution.theta + held * np.tile([-1, 1], len(sources))[:, None] * np.where(held, errors, 0)
    minima = held_minima(fit, held, np.clip(starts, fit.space.lower, fit.space.upper))
    shifts = (
        np.where(minima.converged, fit.space.flipped(minima.theta)[:, k] - fit.values[k], np.nan)
        .reshape(-1, 2)
        .tolist()
    )
    found = [
        Impact(
            fit.cost.names[j],
            float((fit.values[j] - priors[j][0]) / priors[j][1]),
            float(errors[j] / priors[j][1]),
            down,
            up,
        )
        for j, (down, up) in zip(sources, shifts, strict=True)
    ]
    return sorted(found, key=lambda impact: -max(abs(impact.down), abs(impact.up)))
