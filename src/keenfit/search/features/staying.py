"""These functions say which features a fit has left where the user's start put them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.search.features.placement import PeakPlacer, Placer, WavePlacer

# A peak is still the same if it stays within so many widths, and within this factor of its width.
_NEAR = 1.5
_RESIZED = 5.0
_MOST_GROWTH = 2.0  # of its width at the start: a peak that has grown more gets no more room to move in
_NEAR_A_STEP = 0.02  # of the data, for a peak without a width
_SAME_WAVE = 1.0  # cycles across the data


def placed_by(placer: Placer, given: Array) -> Array:
    """Return the mask of the features of which the start says where they are."""
    unknown = sum(1 << k for k in np.flatnonzero(np.isnan(given[placer.places])).tolist())
    return np.array([not movers & unknown for movers in placer.movers])


def room_of_steps(placer: PeakPlacer, widths: Array) -> Array:
    """Return how far each peak without a width may move and still be the same, and 0 for the others."""
    return np.asarray(_NEAR_A_STEP * placer.spans * (widths == 0))


def keep_their_signs(placer: Placer, before: Array, after: Array) -> Array:
    """Return for each problem and feature whether its amplitudes have the same signs in both sets of own values."""
    has_kept_its_sign = before * after >= 0
    return np.stack([has_kept_its_sign[:, list(own)].all(axis=1) for own in placer.amplitudes], axis=1)


@np.errstate(all="ignore")
def kept_by(placer: PeakPlacer | WavePlacer, values: Array, given: Array) -> Array:
    """Return for each row of values which features lie where the start put them."""
    fitted = values[:, placer.places]
    start = np.where(np.isnan(given), values, given)[:, placer.places]
    both = np.vstack([start, fitted])
    if isinstance(placer, WavePlacer):
        cycles_before, cycles_after = np.split(placer.cycles(both), 2)
        return np.asarray(placed_by(placer, given) & (abs(cycles_after - cycles_before) < _SAME_WAVE))
    positions = placer.measure(both)
    place_before, place_after = np.split(positions.places, 2)
    width_before, width_after = np.split(placer.widths(positions), 2)
    room = _NEAR * np.clip(width_after, width_before, _MOST_GROWTH * width_before) + room_of_steps(placer, width_before)
    has_stayed = abs(place_after - place_before) <= room
    has_its_width = (width_after <= _RESIZED * width_before) & (width_before <= _RESIZED * width_after)
    is_the_same = (has_stayed & has_its_width & (width_after < placer.spans)).all(axis=2)
    return np.asarray(placed_by(placer, given) & is_the_same & keep_their_signs(placer, start, fitted))


def kept_share(placers: Sequence[PeakPlacer | WavePlacer], values: Array, given: Array) -> Array:
    """Return the share of the features placed by the start that each row of values has kept; NaN if there are none."""
    placed = sum(int(placed_by(placer, given).sum()) for placer in placers)
    if not placed:
        return np.full(len(values), np.nan)
    return np.asarray(sum(kept_by(placer, values, given).sum(axis=1) for placer in placers) / placed)
