"""Nothing is known of a function that is called, so any of its parameters may be a position, a width or a frequency."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from keenfit.costs.search_data import Searchable
from keenfit.engine.ir.graph import Array
from keenfit.search.features.scans import ANYWHERE, find_bumps
from keenfit.search.features.tones import find_tones
from keenfit.search.proposers.base import Proposal, Standing

_MOST_GUESSED = 8  # parameters
_LEAST_STEPS = 200  # with fewer left, not even one kind of guess can be tried
_KEPT = 2

Change = dict[int, Any]  # the new values of some parameters, for each problem


def guessed_moves(view: Searchable, places: Array, standing: Standing) -> Iterator[Proposal]:
    """Yield starts that put the highest bump or the strongest tone of the residuals into each parameter in turn."""
    land = standing.land
    if land.affordable < _LEAST_STEPS:
        return
    axis = min(view.prediction.lowering.fitted)
    leftover = view.leftovers((axis,))(np.ascontiguousarray(standing.values[:, places]), standing.rows)
    [x] = leftover.coordinates
    points = leftover.deviation.shape[1]
    span = float(np.nanmax(x) - np.nanmin(x)) or 1.0
    bumps = find_bumps(leftover, np.tile(ANYWHERE, (len(standing.rows), 1)), upward=False)
    tones = find_tones(leftover, (x - np.nanmin(x)) / span, points / 2)
    bar = standing.bar_of_noise(points)
    has_bump = bumps.gain[:, 0] > bar
    has_tone = tones.gain[:, 0] > bar
    if not (has_bump | has_tone).any():
        return
    curved = [k for k in places.tolist() if land.space.free[k] and k not in land.solvable][:_MOST_GUESSED]
    yield _proposal(standing, _as_a_peak(curved, bumps.places[:, 0, 0], bumps.widths[:, 0, 0]), has_bump)
    yield _proposal(standing, _as_a_wave(curved, tones.cycles[:, 0] / span, standing.values), has_tone)


def _as_a_peak(curved: list[int], place: Array, width: Array) -> list[Change]:
    """Return the changes that take one parameter for a position, alone or with another for its width."""
    return [{k: place} for k in curved] + [{k: place, j: width} for k, j in itertools.permutations(curved, 2)]


def _as_a_wave(curved: list[int], frequency: Array, values: Array) -> list[Change]:
    """Return the changes that take one parameter for a frequency, an angular frequency or a period."""
    changes = [{k: number} for k in curved for number in (math.tau * frequency, frequency, 1 / frequency)]
    # A phase is not known to be one, so each of the others is given a quarter of a turn.
    turned = [change | {j: values[:, j] + math.pi / 2} for change in changes for j in curved if j not in change]
    return changes + turned


def _proposal(standing: Standing, changes: list[Change], is_wanted: Array) -> Proposal:
    """Return the minima of the wanted problems with each of these changes."""
    starts = np.repeat(standing.values[None], len(changes), 0)
    for start, change in zip(starts, changes, strict=True):
        for k, numbers in change.items():
            start[:, k] = numbers
    problems = np.flatnonzero(is_wanted)
    return Proposal(starts[:, problems].reshape(-1, starts.shape[2]), np.tile(problems, len(changes)), _KEPT)
