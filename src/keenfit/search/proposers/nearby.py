"""These proposers make small changes that need no look at the residuals."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from keenfit.search.doubts import signed_parameters
from keenfit.search.proposers.base import Need, Proposal, Proposer, Standing

_VAGUE = 9.0  # in χ²: a width within three errors of 0
_HOP = 2.5  # errors
_LEAST_SHARE = 0.2  # of its value, to which a hop may take a parameter that cannot be negative
_HOPS_KEPT = 4


def signs(standing: Standing) -> Iterator[Proposal]:
    """Yield each minimum with the signs of the user's start, or positive ones, if a curved parameter has another.

    Many models are nearly symmetric under such a change, and the mirror image may fit well enough to pass.
    """
    land = standing.land
    wanted = np.where(np.isnan(standing.errand.given), 1, np.sign(standing.errand.given))
    is_turned = (standing.values * wanted < 0) & land.space.free
    if not is_turned.any():
        return
    problems = np.flatnonzero(is_turned[:, signed_parameters(land.cost, land.space)].any(axis=1))
    yield Proposal(np.where(is_turned, -standing.values, standing.values)[problems], problems, 1)


def hops(standing: Standing) -> Iterator[Proposal]:
    """Yield starts a few errors away along each vague width, where another minimum may lie just over a low ridge."""
    land = standing.land
    widths = sorted({int(placer.places[k]) for placer in land.peak_placers for k in placer.sizes})
    if not widths:
        return
    problems, which = np.nonzero(standing.strengths[:, widths] < _VAGUE)
    if not problems.size:
        return
    roots = standing.minima.root[problems]
    own = roots[np.arange(len(roots)), np.array(widths)[which]]
    # The other parameters follow as their correlations with the width say.
    steps = _HOP * (roots @ own[..., None])[..., 0] / np.linalg.norm(own, axis=1)[:, None]
    centres = np.tile(standing.minima.theta[problems], (2, 1))
    lower = np.where(land.space.lower == 0, _LEAST_SHARE * centres, land.space.lower)
    theta = np.clip(centres + np.vstack([steps, -steps]), lower, land.space.upper)
    yield Proposal(land.space.to_user(theta), np.tile(problems, 2), _HOPS_KEPT)


SIGNS = Proposer("signs", signs, lambda land, _: land.curved, 0.02, is_a_move=True)
HOPS = Proposer("hops", hops, lambda land, _: land.peak_placers, 0.1, is_a_move=True, need=Need.USUAL)
