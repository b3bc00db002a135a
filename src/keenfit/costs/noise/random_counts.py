"""Poisson numbers for many replicas of the same means."""

from __future__ import annotations

from math import sqrt

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.jit import address
from keenfit.engine.targets.native import Floats, Ints, native

_REACH = 9.0  # standard deviations, with a margin for small means; the chance beyond is below the last bit
_MARGIN = 14.0


def poisson_numbers(means: Array, count: int, rng: np.random.Generator) -> Array:
    """(count, ...) as float64."""
    shape, largest = (count, *means.shape), float(means.max())
    if means.min() >= 0 and (length := 2 * (_REACH * sqrt(largest) + _MARGIN) + 2) < 3 * count:
        # One table for each mean serves all its replicas, several times faster than drawing each by itself.
        drawn, flat = rng.random(shape), np.ascontiguousarray(means, dtype=np.float64)
        table, guide = np.empty(int(length) + 1), np.empty(int(length) + 1, dtype=np.int64)
        native(_invert).call(*map(address, (flat, drawn, table, guide)), flat.size, count)
        return drawn
    if largest < 1e15:
        return rng.poisson(means, shape).astype(np.float64)
    return np.where(means < 1e15, rng.poisson(np.minimum(means, 1e15), shape), rng.normal(means, np.sqrt(means), shape))


def _invert(means: Floats, drawn: Floats, table: Floats, guide: Ints, bins: int, count: int) -> int:
    """Replace each uniform number by the count at which the cumulative distribution passes it."""
    for b in range(bins):
        mean = means[b]
        first = int(max(mean - _REACH * sqrt(mean) - _MARGIN, 0.0))
        length = int(mean + _REACH * sqrt(mean) + _MARGIN) - first + 1
        chance = 1.0
        whole = 0.0
        for k in range(length):
            whole += chance
            table[k] = whole
            chance *= mean / (first + k + 1)
        at = 0
        for k in range(length):
            table[k] /= whole
        for k in range(length):
            while table[at] * length < k:
                at += 1
            guide[k] = at
        for row in range(count):
            share = drawn[row * bins + b]
            at = guide[int(share * length)]
            while table[at] <= share:
                at += 1
            drawn[row * bins + b] = first + at
    return 0
