"""Every unbinned fit is checked by a coarse histogram. For a small fit, one native call fills and compares it."""

from __future__ import annotations

import math
from array import array

import numpy as np

from keenfit.costs.columns import in_bins
from keenfit.costs.goodness import excess
from keenfit.costs.noise.poisson import add_deviances
from keenfit.data.filling import Bins, Events, add_events, even_bins
from keenfit.engine.ir.graph import Array, Node
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.engine.runtime.jit import address
from keenfit.engine.runtime.kernel import Inputs, Run, compile_kernel
from keenfit.engine.targets.native import Floats, Ints, KernelCode, native
from keenfit.models.normalisation.quadrature import Intervals
from keenfit.models.tables import Contents

CHECK_BINS = 32
CHECK_EVENTS = 1 << 14  # of a larger sample, about so many are checked
_SPARSE = 1.1  # in sparse bins the deviance exceeds χ² by up to 16%
_SPARE = 16  # numbers beyond the means, since a kernel writes whole vectors


def score_of(deviances: Array, bins: int) -> Array:
    """Return the misfit of histograms with so many bins, in standard deviations."""
    return excess(deviances, _SPARSE * bins, 2 * _SPARSE * bins)


class CheckBins:
    """These are the coarse bins of one variable, with a kernel for the model's integrals over them."""

    def __init__(
        self, node: Node, k: int, span: Intervals, scalars: tuple[tuple[str, float], ...], contents: Contents, size: int
    ) -> None:
        lows, highs = even_bins(span, CHECK_BINS)
        inputs = Inputs(in_bins({k: (lows, highs)}), dict(scalars), contents.grids)
        self._run = Run(compile_kernel((node,), per_point=True), inputs, size)  # it keeps the edges alive
        self._call = self._run.for_native_loop()
        self._edges = address(lows), address(highs), len(lows)
        self._zeros = array("d", [0]) * (2 + 3 * len(lows) + _SPARE)
        # The score is linear in the cube root of the deviance.
        self._offset, at_one = score_of(np.array([0.0, 1.0]), len(lows)).tolist()
        self._slope = at_one - self._offset

    def integrals(self, values: Array) -> Array:
        """Return the model's integral over each bin, for each row of the values."""
        answers, _ = self._run(np.ascontiguousarray(values), np.arange(len(values)))
        return answers[:, 0]

    def score(self, values: Array, x: Array, scale: float) -> float:
        """Return the misfit of one unweighted sample. It is NaN if a mean is negative, or the kernel needs Python."""
        if self._call is None:
            return math.nan
        values = np.ascontiguousarray(values)
        work = self._zeros[:]
        ends = array("q", (0, len(x)))
        native(_compare).call(
            self._call.function,
            self._call.table,
            address(values),
            address(x),
            ends.buffer_info()[0],
            scale,
            *self._edges,
            work.buffer_info()[0],
        )
        deviance, least_mean = work[:2]
        return math.cbrt(deviance) * self._slope + self._offset if least_mean >= 0 else math.nan


check_bins = cached(MODELS)(CheckBins)


def _compare(
    kernel: KernelCode,
    table: int,
    values: Floats,
    x: Floats,
    ends: Ints,
    scale: float,
    lows: Floats,
    highs: Floats,
    bins: int,
    work: Floats,
) -> int:
    """Fill the events from ``ends[0]`` to ``ends[1]`` and compare them with the model. This function is compiled.

    ``work`` begins as zeros, and gets the deviance, the least mean, the counts, their squares and the means.
    """
    counts = work[2:]
    means = counts[2 * bins :]
    only_row = ends  # its first entry is 0
    kernel(table, values, only_row, means, 0, 1)
    sample = Events(x=x, weights=x, is_weighted=False, offsets=ends, rows=1)
    add_events(sample, Bins(lows=lows, highs=highs, size=bins, guide=ends, is_guided=False), counts)
    for k in range(bins):
        means[k] *= scale
        work[1] = min(work[1], means[k])
    return add_deviances(counts, means, work, 1, bins)
