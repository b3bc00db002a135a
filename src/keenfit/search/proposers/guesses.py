"""Moves for a function that cannot be looked into: any of its parameters may be a position, a width or a frequency."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from keenfit.costs.search_data import Searchable
from keenfit.engine.ir.graph import Array
from keenfit.search.features.scans import ANYWHERE, find_bumps
from keenfit.search.features.tones import find_tones
from keenfit.search.landscape import Landscape
from keenfit.search.proposers.base import Need, Proposal, Standing

_MOST_GUESSED = 8  # parameters
_LEAST_STEPS = 200  # with fewer left, not even one kind of guess can be tried
_ABOVE_NOISE = 4.0  # in χ², beyond what a scan of noise is expected to find


def guesses(land: Landscape, term: Searchable, places: Array, standing: Standing) -> Iterator[Proposal]:
    if land.affordable < _LEAST_STEPS:
        return
    axis, values = min(term.prediction.lowering.fitted), standing.values
    leftover = term.leftovers((axis,))(np.ascontiguousarray(values[:, places]), standing.rows)
    x, points = leftover.coordinates[0], leftover.deviation.shape[1]
    span = float(np.nanmax(x) - np.nanmin(x)) or 1.0
    bumps = find_bumps(leftover, np.tile(ANYWHERE, (len(values), 1)), upward=False)
    tones = find_tones(leftover, (x - np.nanmin(x)) / span, points / 2)
    bar = np.where(standing.need > Need.SLIGHT, 2 * math.log(points) + _ABOVE_NOISE * ~standing.poor, np.inf)
    has_bump, has_tone = (found.gain[:, 0] > bar for found in (bumps, tones))
    if not (has_bump | has_tone).any():
        return
    curved = [k for k in places.tolist() if land.space.free[k] and k not in land.solvable][:_MOST_GUESSED]
    place, width, rate = bumps.places[:, 0, 0], bumps.widths[:, 0, 0], tones.cycles[:, 0] / span
    peaks = [{k: place} for k in curved] + [{k: place, j: width} for k, j in itertools.permutations(curved, 2)]
    waves = [{k: one} for k in curved for one in (2 * math.pi * rate, rate, 1 / rate)]
    # A phase is not known to be one, so each of the others is given a quarter of a turn.
    waves += [change | {j: values[:, j] + math.pi / 2} for change in waves for j in curved if j not in change]
    for changes, problems in ((peaks, np.flatnonzero(has_bump)), (waves, np.flatnonzero(has_tone))):
        starts = np.repeat(values[None], len(changes), 0)
        for start, change in zip(starts, changes, strict=True):
            for k, numbers in change.items():
                start[:, k] = numbers
        yield Proposal(starts[:, problems].reshape(-1, values.shape[1]), np.tile(problems, len(changes)), 2)
