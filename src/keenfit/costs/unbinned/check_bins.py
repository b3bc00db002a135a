"""The coarse histogram by which every unbinned fit is checked."""

from __future__ import annotations

from array import array

import numpy as np

from keenfit.costs.goodness import excess
from keenfit.costs.noise.poisson import add_deviances
from keenfit.data.filling import Bins, Events, add_events, even_bins
from keenfit.engine.ir.graph import Array, Node
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.engine.runtime.jit import address
from keenfit.engine.runtime.kernel import Inputs, Run, compile_kernel
from keenfit.engine.targets.native import Floats, KernelCode, integers, native
from keenfit.models.normalisation.quadrature import Intervals
from keenfit.models.tables import Contents

CHECK_BINS = 32
_SPARE = 16  # a kernel writes whole vectors


def score_of(deviances: Array, bins: int) -> Array:
    return excess(deviances, 1.1 * bins, 2.2 * bins)  # in sparse bins the deviance exceeds χ² by up to 16%


class CheckBins:
    """``shares`` gives what the model puts in each bin of variable k. It depends on the model and its range alone."""

    def __init__(
        self, node: Node, k: int, span: Intervals, scalars: tuple[tuple[str, float], ...], contents: Contents, size: int
    ) -> None:
        self._edges = lows, highs = even_bins(span, CHECK_BINS)
        inputs = Inputs({f"low{k}": lows, f"high{k}": highs}, dict(scalars), contents.grids)
        self.shares = Run(compile_kernel((node,), per_point=True), inputs, size)
        self.offset, at_one = score_of(np.array([0.0, 1.0]), len(lows)).tolist()
        self.slope = at_one - self.offset  # the score is linear in the deviance's cube root
        self.call, self._zeros = self.shares.for_native_loop(), array("d", [0]) * (4 + 3 * len(lows) + _SPARE)
        self._places = address(lows), address(highs), len(lows)

    def compare(self, values: Array, x: Array, events: float) -> tuple[float, float]:
        """The deviance of one unweighted sample, and the least of the expected counts. The arrays are contiguous."""
        assert self.call is not None
        work, (function, table, _) = self._zeros[:], self.call
        native(_compare).call(
            function, table, address(values), address(x), len(x), events, *self._places, work.buffer_info()[0]
        )
        return work[0], work[1]


check_bins = cached(MODELS)(CheckBins)


def _compare(
    kernel: KernelCode, table: int, values: Floats, x: Floats, length: int, events: float, lows: Floats, highs: Floats,
    bins: int, work: Floats,
) -> int:  # fmt: skip
    ends = integers(work[2:])
    ends[1] = length
    counts = work[4:]
    means = counts[2 * bins :]
    kernel(table, values, ends, means, 0, 1)
    sample = Events(x=x, weights=x, is_weighted=False, offsets=ends, rows=1)
    add_events(sample, Bins(lows=lows, highs=highs, size=bins, guide=ends, is_guided=False), counts)
    for k in range(bins):
        means[k] *= events
        work[1] = min(work[1], means[k])
    return add_deviances(counts, means, work, 1, bins)
