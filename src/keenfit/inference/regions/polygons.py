"""This module tells whether points lie in the region that some closed loops outline."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from keenfit.engine.ir.graph import Array

# These are in units of the region's finite size.
_AS_GOOD_AS_INFINITE = 1e9
_ON_THE_EDGE = 1e-9


def encloses(loops: Sequence[Array], points: Array) -> Array:
    """Return which points an odd number of the loops go round. One on a limit that ends the region is inside."""
    corners = np.vstack(loops)
    is_finite = np.isfinite(corners)
    origin = np.where(is_finite, corners, np.inf).min(axis=0)
    size = np.where(is_finite, corners, -np.inf).max(axis=0) - origin
    origin = np.where(np.isfinite(origin), origin, 0)
    size = np.where(size > 0, size, 1)

    def scaled(values: Array) -> Array:
        return np.asarray(np.clip((values - origin) / size, -_AS_GOOD_AS_INFINITE, _AS_GOOD_AS_INFINITE))

    lowest = scaled(corners).min(axis=0)
    highest = scaled(corners).max(axis=0)
    points = scaled(points)
    in_the_box = np.flatnonzero(((points >= lowest) & (points <= highest)).all(axis=1))
    inset = _ON_THE_EDGE * np.maximum(abs(np.array([lowest, highest])), 1)
    nudged = np.clip(points[in_the_box], lowest + inset[0], highest - inset[1])
    is_inside = np.zeros(len(points), dtype=bool)
    for loop in loops:
        is_inside[in_the_box] ^= _in_loop(scaled(loop), nudged)
    return is_inside


def _in_loop(loop: Array, points: Array) -> Array:
    if not len(points):
        return np.zeros(0, dtype=bool)
    from matplotlib.path import Path

    return Path(loop).contains_points(points)
