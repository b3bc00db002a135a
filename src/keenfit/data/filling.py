"""These functions fill histograms with events, for checks and plots."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import MODELS, cached, read_only
from keenfit.engine.targets.native import Floats, Ints, native
from keenfit.models.normalisation.quadrature import Intervals

_FEW_BINS = 256  # among so few, a value's bin is soon found without a guide, however uneven they are
_SHORT_WALK = 4  # stepping through so many bins is quicker than bisecting them
_NO_GUIDE = read_only(np.zeros(1, dtype=np.int64))


class Events(NamedTuple):
    """Rows of events lie end to end in ``x``. Row k runs from ``offsets[k]`` to ``offsets[k + 1]``."""

    x: Floats
    weights: Floats  # not read unless ``is_weighted``
    is_weighted: bool
    offsets: Ints
    rows: int


class Bins(NamedTuple):
    """The bins are sorted, and may have gaps between them."""

    lows: Floats
    highs: Floats
    size: int
    guide: Ints  # the bin at each of ``size + 1`` even steps across all of them; not read unless ``is_guided``
    is_guided: bool


@cached(MODELS)
def even_bins(extent: Intervals, count: int) -> tuple[Array, Array]:
    """Return the low and high edges of about ``count`` nearly equal bins."""
    length = sum(high - low for low, high in extent)
    lows = []
    highs = []
    for low, high in extent:
        bins = max(1, round(count * (high - low) / length))
        edges = np.linspace(low, high, bins + 1)
        lows.append(edges[:-1])
        highs.append(edges[1:])
    return read_only(np.concatenate(lows)), read_only(np.concatenate(highs))


def fill(x: Array, weights: Array | None, offsets: Array | None, lows: Array, highs: Array) -> tuple[Array, Array]:
    """Return the sums of the weights and those of their squares, each as (rows, bins)."""
    if offsets is None:
        offsets = np.array([0, len(x)])
    events = Events(x, x if weights is None else weights, weights is not None, offsets, len(offsets) - 1)
    is_guided = len(lows) > _FEW_BINS
    bins = Bins(lows, highs, len(lows), _guide(lows, highs) if is_guided else _NO_GUIDE, is_guided)
    sums = np.zeros((2, events.rows, bins.size))
    native(add_events)(events, bins, sums)
    return sums[0], sums[1]


def _guide(lows: Array, highs: Array) -> Array:
    """Return the bin at each of as many even steps as there are bins."""
    steps = np.linspace(lows[0], highs[-1], len(lows) + 1)
    return np.asarray(np.searchsorted(lows, steps, "right") - 1)


def add_events(events: Events, bins: Bins, sums: Floats) -> int:
    """Add the weights of the events to the first half of ``sums``, and their squares to the second. It is native."""
    squares = sums[events.rows * bins.size :]
    lowest = bins.lows[0]
    highest = bins.highs[bins.size - 1]
    bins_per_length = bins.size / (highest - lowest)
    for row in range(events.rows):
        for event in range(events.offsets[row], events.offsets[row + 1]):
            value = events.x[event]
            if value >= lowest and value <= highest:
                even_step = min(int((value - lowest) * bins_per_length), bins.size - 1)
                k = _last_bin_below(value, bins, even_step)
                if value <= bins.highs[k]:
                    weight = events.weights[event] if events.is_weighted else 1.0
                    sums[row * bins.size + k] += weight
                    squares[row * bins.size + k] += weight * weight
    return 0


def _last_bin_below(value: float, bins: Bins, even_step: int) -> int:
    """Return the last bin that begins at or below the value. It would be ``even_step`` if all were equally wide."""
    k = even_step
    if bins.is_guided:
        k = bins.guide[even_step]
        last = bins.guide[even_step + 1]
        while last - k > _SHORT_WALK:
            middle = int(0.5 * (k + last))
            if value < bins.lows[middle]:
                last = middle
            else:
                k = middle
    while value < bins.lows[k]:
        k -= 1
    # Native code evaluates both sides of ``and``, so the index must stay within the bins.
    while k < bins.size - 1 and value >= bins.lows[min(k + 1, bins.size - 1)]:
        k += 1
    return k
