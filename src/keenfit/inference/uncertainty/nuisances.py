"""This module says how far a fit has moved and narrowed the parameters that are measured elsewhere."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from keenfit.inference.estimate import Summary


class Nuisance(NamedTuple):
    """``pull`` and ``constraint`` are a parameter's fitted shift and error, in units of its prior error."""

    name: str
    pull: float
    constraint: float


def nuisances_of(summary: Summary) -> list[Nuisance]:
    """Return the constrained parameters, and first those of which the data says most."""
    estimate = summary.estimate
    nuisances = []
    for name, value, error in zip(estimate.names, estimate.values.tolist(), estimate.errors.tolist(), strict=True):
        if name in summary.priors:
            prior_value, prior_error = summary.priors[name]
            nuisances.append(Nuisance(name, (value - prior_value) / prior_error, error / prior_error))
    return sorted(nuisances, key=lambda nuisance: -_interest(nuisance))


def _interest(nuisance: Nuisance) -> float:
    """Return how much the data says of a parameter. An error that is halved counts like a pull of 1."""
    narrowing = max(1 - nuisance.constraint, 0)
    return float(np.nan_to_num(math.hypot(nuisance.pull, 2 * narrowing)))
