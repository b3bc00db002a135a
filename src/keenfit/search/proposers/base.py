"""A proposer is given the standing of some problems, and answers with proposals."""

from __future__ import annotations

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array

_WORTH_A_TRY = 0.3  # of a part's own gain in χ²: what a scan must promise elsewhere, if the fit is good as it is


class Need(IntEnum):
    """How much reason a problem has to try moves."""

    SLIGHT = 0  # like other rows it has a good start, and misfit: only for a bump that rivals a peak
    FINER = 1  # it has tried them on coarser data: only for a bump that stands out from the noise
    USUAL = 2  # also those that rearrange its peaks
    GREAT = 3  # it fits badly: all


class Standing(NamedTuple):
    """Of each problem: its parameters, its row of the data, the ``strengths`` in χ² with which each parameter differs
    from 0, and its ``Need``."""

    values: Array
    rows: Array
    strengths: Array
    need: Array
    limits: Array  # (2, p)

    @property
    def poor(self) -> Array:
        return np.asarray(self.need == Need.GREAT)

    def bar(self, strengths: Array, points: int, is_broad: Any = False) -> Array:
        """What a scan must promise, for a part with these strengths to be moved."""
        noise = 2 * math.log(points) + np.where(is_broad, -2, 8)  # about the most that it gives, or safely more
        return np.where(self.poor, 0, np.minimum(_WORTH_A_TRY * strengths, np.where(self.need, noise, np.inf)))


class Proposal(NamedTuple):
    """Starts of one kind, the problem of each, and how many for each problem are worth a descent."""

    values: Array
    problems: Array
    keep: int
