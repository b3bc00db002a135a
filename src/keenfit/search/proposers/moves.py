"""Moves of peaks and of waves have these steps in common. A feature is a peak or a wave."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.models.features import places_of
from keenfit.search.features.placer import Placer, union_of
from keenfit.search.proposers.base import Proposal, Standing

# A wave that is moved is tried with each of these added to its phase. They are spread over a whole turn; and evenly
# over half a turn, which is the period of a square or of a wave whose sign is free.
TURNS = math.pi / 4 * np.array([0, 3, -2, 1])
_MOST_CORNERS = 4  # parameters whose limits are tried in every combination


class Offer(NamedTuple):
    """An offer is a proposal that has only the parameters of one term."""

    values: Array  # (starts, the term's parameters)
    problems: Array  # of each start
    keep: int  # how many starts of each problem are worth a descent


def as_proposals(placer: Placer, standing: Standing, offers: Iterable[Offer | None]) -> Iterator[Proposal]:
    """Yield the offers with the cost's other parameters filled in. A kind of move that nobody needs offers None."""
    for offer in offers:
        if offer is not None:
            values = standing.values[offer.problems]
            values[:, placer.places] = offer.values
            yield Proposal(values, offer.problems, offer.keep)


def strengths_of(placer: Placer, standing: Standing) -> Array:
    """Return how surely each feature is there, in χ², as (problems, features).

    A feature is as strong as its weakest witness. If it has none, it is taken to be needed.
    """
    of_parameters = standing.strengths[:, placer.places]
    strengths = np.empty((len(of_parameters), len(placer.witnesses)))
    for k, witnesses in enumerate(placer.witnesses):
        strengths[:, k] = of_parameters[:, list(witnesses)].min(axis=1, initial=np.inf)
    return strengths


def range_within_limits(placer: Placer, standing: Standing, measure: Callable[[Array], Array]) -> Array:
    """Return the least and the greatest ``measure`` that the limits allow to any feature, as (problems, 2).

    A scan keeps to this range, because what it found beyond would crowd out what lies within.
    """
    ends = np.full((len(standing.values), 2), [-np.inf, np.inf])
    movers = places_of(union_of(placer.movers) & placer.free)
    limits = standing.limits[:, placer.places[movers]]
    if len(movers) > _MOST_CORNERS or not np.isfinite(limits).all():
        return ends
    values = standing.values[:, placer.places]
    corners = np.array([*itertools.product(*limits.T)])
    at_corners = np.repeat(values[None], len(corners), 0)
    at_corners[..., movers] = corners[:, None]
    reached = measure(at_corners.reshape(-1, values.shape[1])).reshape(len(corners), len(values), -1)
    # A feature that is nowhere at some corner measures NaN. The range then stays open.
    ends[:, 0] = np.fmax(reached.min(axis=(0, 2)), -np.inf)
    ends[:, 1] = np.fmin(reached.max(axis=(0, 2)), np.inf)
    return ends


def zero_amplitudes(placer: Placer, values: Array, is_absent: Array) -> None:
    """Set to 0 each free amplitude that belongs only to absent features, so that it is solved for from there.

    ``is_absent`` is (starts, features).
    """
    for place in set().union(*placer.amplitudes):
        if placer.free >> place & 1:
            is_owner = [place in own for own in placer.amplitudes]
            values[is_absent[:, is_owner].all(axis=1), place] = 0
