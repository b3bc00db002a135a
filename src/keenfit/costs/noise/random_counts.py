"""Poisson numbers for many replicas of the same means are drawn from one table for each mean."""

from __future__ import annotations

from math import sqrt

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.jit import address
from keenfit.engine.targets.native import Floats, Ints, native

_REACH = 9.0  # standard deviations, with a margin for small means; the chance beyond is below the last bit
_MARGIN = 14.0
_WORTH_A_TABLE = 3  # entries for each replica; drawing each number by itself takes several times as long as an entry
_LARGEST_MEAN = 1e15  # NumPy refuses far larger ones, and a Gaussian is as good there


def poisson_numbers(means: Array, count: int, rng: np.random.Generator) -> Array:
    """Return ``count`` Poisson numbers for each mean, as floats along a new leading axis."""
    shape = count, *means.shape
    largest = float(means.max())
    length = 2 * (_REACH * sqrt(largest) + _MARGIN) + 2 if means.min() >= 0 else np.inf
    if length < _WORTH_A_TABLE * count:
        drawn = rng.random(shape)
        flat = np.ascontiguousarray(means, dtype=np.float64)
        table = np.empty(int(length) + 1)
        guide = np.empty(int(length) + 1, dtype=np.int64)
        native(_invert).call(*map(address, (flat, drawn, table, guide)), flat.size, count)
        return drawn
    if largest < _LARGEST_MEAN:
        return rng.poisson(means, shape).astype(np.float64)
    exact = rng.poisson(np.minimum(means, _LARGEST_MEAN), shape)
    return np.where(means < _LARGEST_MEAN, exact, rng.normal(means, np.sqrt(means), shape))


def _invert(means: Floats, drawn: Floats, table: Floats, guide: Ints, bins: int, count: int) -> int:
    """Replace each uniform number by the count at which the cumulative distribution passes it.

    ``guide`` says where to begin looking in the table, for each equal share of the distribution. This is compiled.
    """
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
