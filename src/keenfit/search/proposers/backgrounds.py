"""A feature in the wrong place may hide the very bump that it should be. These proposers first fit without it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.search.doubts import STAND_IN, hidden_gain
from keenfit.search.landscape import Landscape
from keenfit.search.proposers.base import Need, Proposal, Proposer, Standing
from keenfit.search.proposers.draws import drawn
from keenfit.search.proposers.features import any_feature
from keenfit.search.proposers.peaks import broadest
from keenfit.search.trials import SAME, lowest_of_each

_STEPS = 20  # of a fit without some features
_DRAWS = 60  # for the fit without any
_BACKGROUNDS = 2  # they differ in what was drawn for the shapes of the absent features


def standing_in(standing: Standing) -> Array:
    """Return the mask of the amplitudes of each problem's broadest peak, if that may stand in for a background."""
    land = standing.land
    space = land.space
    chosen = np.zeros(standing.values.shape, dtype=bool)
    if not land.peak_placers:
        return chosen
    is_weak = standing.strengths < STAND_IN * hidden_gain(land.cost)
    is_a_fraction = space.upper < np.inf  # it may then be the rest that is weak
    may_go = space.free & (space.lower <= 0) & (space.upper >= 0) & (is_weak | is_a_fraction)
    if may_go[:, list(land.cost.structure.amplitudes)].any():
        for placer in land.peak_placers:
            chosen |= broadest(placer, standing.values)
    return np.asarray(chosen & may_go)


def stand_ins(standing: Standing) -> Iterator[Proposal]:
    """Yield the moves that show once the rest has been fitted without a broad peak that may be no peak at all."""
    land = standing.land
    is_absent = standing_in(standing)
    problems = np.flatnonzero(is_absent.any(axis=1))
    if not problems.size:
        return
    lower = np.where(is_absent[problems], 0, land.space.lower)
    upper = np.where(is_absent[problems], 0, land.space.upper)
    rows = standing.rows[problems]
    bare = land.descend(standing.minima.theta[problems], rows, _STEPS, land.space.with_limits(lower, upper))
    for proposal in any_feature(Standing(land, bare, rows, np.full(len(rows), Need.FINER), standing.errand)):
        yield proposal._replace(problems=problems[proposal.problems])


def _amplitudes_that_may_be_0(land: Landscape) -> list[int]:
    """Return the free amplitudes whose limits allow 0, if the model has features that can move."""
    space = land.space
    amplitudes = land.cost.structure.amplitudes if land.placers else ()
    return [k for k in amplitudes if space.free[k] and space.lower[k] <= 0 <= space.upper[k]]


def background(standing: Standing) -> Iterator[Proposal]:
    """Yield the moves that show once the model is fitted without any feature. They owe nothing to a lucky draw."""
    land = standing.land
    space = land.space
    absent = _amplitudes_that_may_be_0(land)
    kept = standing.errand.kept.copy()
    kept[absent] = 0
    bare_land = land.within(space.holding(absent, np.zeros(len(kept))))
    values, problems, *_ = drawn(standing, _DRAWS, kept)
    theta, reached = bare_land.screen(values, standing.rows[problems])
    chosen = lowest_of_each(problems, reached, _BACKGROUNDS, -SAME)
    bare = bare_land.descend(theta[chosen], standing.rows[problems[chosen]], _STEPS)
    started = np.flatnonzero(bare.started)
    if not started.size:
        return
    problems = problems[chosen[started]]
    need = np.full(len(problems), Need.GREAT)
    for proposal in any_feature(Standing(land, bare[started], standing.rows[problems], need, standing.errand)):
        yield proposal._replace(problems=problems[proposal.problems])


STAND_INS = Proposer("stand-ins", stand_ins, lambda land, _: land.peak_placers, 1.0, is_a_move=True, need=Need.USUAL)
BACKGROUND = Proposer(
    "background",
    background,
    lambda land, _: _amplitudes_that_may_be_0(land),
    2.0,
    needs_a_minimum=False,
    is_random=True,
)
