"""Straight fringes in an image: moved to the highest peaks of the periodogram in two variables."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keenfit.costs.search_data import Leftover, Searchable
from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import Array, Node, parameter, substitute, symbol
from keenfit.engine.ir.structure import is_affine
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.models.features import places_of
from keenfit.models.model import variable
from keenfit.search.features.equations import Equations, table_of
from keenfit.search.features.scans import sums_of
from keenfit.search.proposers.base import Need, Proposal, Standing
from keenfit.search.proposers.waves import TURNS

_MOST_CELLS, _PEAKS = 256, 2
_ABOVE_NOISE = 4.0  # in χ², beyond what a scan of noise is expected to find
_CORNER, _ENDS = [symbol("low x"), symbol("low y")], [symbol("high x"), symbol("high y")]


class _Fringe(NamedTuple):
    cycles: Equations  # along each side of the image
    phase: Equations  # in its middle


@cached(MODELS)
def _fringe(phase: Node, free: int, size: int) -> _Fringe | None:
    def at(x: Node, y: Node) -> Node:
        return substitute(phase, {variable(0): x, variable(1): y})

    derivatives, whole = Derivatives(careful=True), at(parameter(size), parameter(size + 1))
    if not is_affine(whole, 3 << size):
        return None
    rates = derivatives.of(whole, size).varies | derivatives.of(whole, size + 1).varies
    cycles = [(one - at(*_CORNER)) / math.tau for one in (at(_ENDS[0], _CORNER[1]), at(_CORNER[0], _ENDS[1]))]
    middle = at(*((low + high) / 2 for low, high in zip(_CORNER, _ENDS, strict=True)))
    equations = (
        Equations(cycles, places_of(rates & free), False),
        Equations([middle], places_of(phase.varies & free & ~rates), False),
    )
    return _Fringe(*equations) if rates & free else None


@np.errstate(all="ignore")
def _peaks(leftover: Leftover) -> tuple[Array, Array]:
    """The gains (problems, peaks), and the cycles along each side."""
    amount, weight = sums_of(leftover)
    amount = leftover.deviation if leftover.counts else amount
    amount = np.nan_to_num(amount - weight * (amount.sum(axis=1) / weight.sum(axis=1))[:, None])
    steps = np.array([min(max(len(np.unique(x)) - 1, 1), _MOST_CELLS) for x in leftover.coordinates])
    x, y = (
        np.rint(np.nan_to_num((one - one.min()) / np.ptp(one)) * n).astype(np.int64)
        for one, n in zip(leftover.coordinates, steps, strict=True)
    )
    shape, gains, cycles = tuple(2 * steps + 2), [], []
    for own, whole, cell in zip(
        amount, weight.sum(axis=1), np.broadcast_to(x * shape[1] + y, amount.shape), strict=True
    ):
        power = 2 * abs(np.fft.rfft2(np.bincount(cell, own, math.prod(shape)).reshape(shape))) ** 2 / whole
        is_peak = np.all([power >= np.roll(power, side, axis) for side in (1, -1) for axis in (0, 1)], axis=0)
        i, j = np.unravel_index(np.argsort(-power * is_peak, axis=None, kind="stable")[:_PEAKS], power.shape)
        gains.append(power[i, j])
        cycles.append(np.stack([np.fft.fftfreq(shape[0])[i], j / shape[1]], axis=1) * steps)
    return np.array(gains), np.array(cycles)


def moved_fringes(term: Searchable, places: Array, free: Array, standing: Standing) -> Iterator[Proposal]:
    mask = sum(1 << k for k in np.flatnonzero(free[places]).tolist())
    if not (fringes := [one for phase in term.features.fringes if (one := _fringe(phase, mask, len(places)))]):
        return
    leftover = term.leftovers((0, 1))(np.ascontiguousarray(standing.values[:, places]), standing.rows)
    (gains, cycles), inputs = _peaks(leftover), term.prediction.scalars
    bar = np.where(standing.need > Need.SLIGHT, 2 * math.log(leftover.deviation.shape[1]) + _ABOVE_NOISE, np.inf)
    # Either sign may be the one that the parameters can give, and a square has twice the frequency of its argument.
    tries = np.array([*itertools.product(np.flatnonzero(gains > bar[:, None]), (1, -1, 0.5, -0.5), TURNS)])
    if not tries.size:
        return
    problems, which = np.divmod(tries[:, 0].astype(np.int64), _PEAKS)
    known = dict(zip(_CORNER + _ENDS, [end(x) for end in (np.min, np.max) for x in leftover.coordinates], strict=True))
    for fringe in fringes:
        wanted, values = cycles[problems, which] * tries[:, 1:2], standing.values[problems]
        own = fringe.cycles.solve(values[:, places], inputs, known, wanted, np.ones_like(wanted))
        now = table_of(fringe.phase.nodes, own, inputs, known)
        values[:, places] = fringe.phase.solve(own, inputs, known, now + tries[:, 2:], np.ones_like(now))
        yield Proposal(values, problems, 3)
