"""This proposer turns back the signs that a descent has changed."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from keenfit.search.doubts import signed_parameters
from keenfit.search.proposers.base import Proposal, Proposer, Standing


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


SIGNS = Proposer("signs", signs, lambda land, _: land.curved, 0.02, is_a_move=True)
