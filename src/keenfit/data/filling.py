"""Histograms of events, for checks and plots."""

from __future__ import annotations

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import MODELS, cached, read_only
from keenfit.engine.runtime.jit import address
from keenfit.engine.targets.native import Floats, Ints, native
from keenfit.models.normalisation.quadrature import Intervals

_FEW_BINS = 256  # among which a value's own is soon found, however uneven they are
_NO_GUIDE = read_only(np.zeros(1, dtype=np.int64))


@cached(MODELS)
def even_bins(extent: Intervals, count: int) -> tuple[Array, Array]:
    """The low and high edges of about ``count`` nearly equal bins."""
    length = sum(high - low for low, high in extent)
    edges = [np.linspace(low, high, max(1, round(count * (high - low) / length)) + 1) for low, high in extent]
    lows, highs = np.concatenate([one[:-1] for one in edges]), np.concatenate([one[1:] for one in edges])
    return read_only(lows), read_only(highs)


def fill(x: Array, weights: Array | None, offsets: Array | None, lows: Array, highs: Array) -> tuple[Array, Array]:
    """(rows, bins) sums of weights and of their squares. The bins are sorted, and may have gaps between them."""
    offsets = np.array([0, len(x)]) if offsets is None else offsets
    sums = np.zeros((2, len(offsets) - 1, len(lows)))
    guide = _guide(lows, highs) if len(lows) > _FEW_BINS else _NO_GUIDE
    pointers = map(address, (x, x if weights is None else weights, offsets, lows, highs, guide, sums))
    native(add_events).call(*pointers, len(offsets) - 1, len(lows), len(guide) - 1, weights is not None)
    return sums[0], sums[1]


def _guide(lows: Array, highs: Array) -> Array:
    """The bin at each of as many even steps."""
    return np.asarray(np.searchsorted(lows, np.linspace(lows[0], highs[-1], len(lows) + 1), "right") - 1)


def add_events(
    x: Floats,
    weights: Floats,
    offsets: Ints,
    lows: Floats,
    highs: Floats,
    guide: Ints,
    sums: Floats,
    rows: int,
    bins: int,
    guided: int,
    weighted: int,
) -> int:
    per_length = bins / (highs[bins - 1] - lows[0])
    for row in range(rows):
        for event in range(offsets[row], offsets[row + 1]):
            value = x[event]
            if value >= lows[0] and value <= highs[bins - 1]:
                k = min(int((value - lows[0]) * per_length), bins - 1)
                if guided > 0:
                    last = guide[k + 1]
                    k = guide[k]
                    while last - k > 4:
                        middle = int(0.5 * (k + last))
                        if value < lows[middle]:
                            last = middle
                        else:
                            k = middle
                while value < lows[k]:
                    k -= 1
                while k < bins - 1 and value >= lows[min(k + 1, bins - 1)]:
                    k += 1
                if value <= highs[k]:
                    weight = weights[event] if weighted != 0 else 1.0
                    sums[row * bins + k] += weight
                    sums[(rows + row) * bins + k] += weight * weight
    return 0
