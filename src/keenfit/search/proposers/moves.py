"""Moves of peaks and of waves have these steps in common."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.models.features import places_of
from keenfit.search.features.placement import Placer
from keenfit.search.proposers.base import Proposal, Standing

_MOST_CORNERS = 4  # parameters whose limits are tried in every combination


def strengths_of(placer: Placer, standing: Standing) -> Array:
    """(problems, parts). One without a witness is taken to be needed."""
    own = standing.strengths[:, placer.places]
    return np.stack([own[:, list(some)].min(axis=1, initial=np.inf) for some in placer.witnesses], axis=1)


def as_proposals(placer: Placer, standing: Standing, moves: Iterator[tuple[Array, Array, int]]) -> Iterator[Proposal]:
    for own, problems, keep in moves:
        if len(problems):
            values = standing.values[problems]
            values[:, placer.places] = own
            yield Proposal(values, problems, keep)


def within_limits(placer: Placer, standing: Standing, measure: Callable[[Array], Array]) -> Array:
    """(problems, 2): how far the limits let any of its parts go. A scan beyond would crowd out what lies within."""
    own, limits = standing.values[:, placer.places], standing.limits[:, placer.places]
    movers = sorted({k for mask in placer.movers for k in places_of(mask & placer.free)})
    if len(movers) > _MOST_CORNERS or not np.isfinite(limits[:, movers]).all():
        return np.tile([-np.inf, np.inf], (len(own), 1))
    corners = np.repeat(own[None], 1 << len(movers), 0)
    corners[..., movers] = np.array([*itertools.product(*limits[:, movers].T)])[:, None]
    reached = measure(corners.reshape(-1, own.shape[1])).reshape(len(corners), len(own), -1)
    low, high = reached.min(axis=(0, 2)), reached.max(axis=(0, 2))
    return np.stack([np.nan_to_num(low, nan=-np.inf), np.nan_to_num(high, nan=np.inf)], axis=1)


def without(placer: Placer, values: Array, absent: Array) -> Array:
    """With 0 for the amplitudes that belong to these parts alone, from where they are solved for."""
    for place in {place for own in placer.amplitudes for place in own if placer.free >> place & 1}:
        values[absent[:, [place in own for own in placer.amplitudes]].all(axis=1), place] = 0
    return values
