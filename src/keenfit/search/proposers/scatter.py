"""These proposers change several parameters at once, by their own sizes. They need to know nothing of the model."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations, islice

import numpy as np

from keenfit.search.landscape import Landscape
from keenfit.search.proposers.base import Errand, Proposal, Proposer, Standing

_MOST_SWAPS = 28  # all the pairs of eight parameters
_SCATTERED = 48  # points
_WIDEST_FACTOR = 8.0  # by which a scattered parameter differs from its value
_WORK_OF_THOSE_FOLLOWED = 3e5  # operations for one step of them all
_FEWEST_FOLLOWED = 3


def _followed(standing: Standing) -> int:
    """Return how many of a problem's blind guesses are followed downhill."""
    return max(int(_WORK_OF_THOSE_FOLLOWED / standing.land.work / len(standing.rows)), _FEWEST_FOLLOWED)


def may_be_scattered(land: Landscape, _: Errand) -> bool:
    """Return whether there are several curved parameters, and no function that may never return at wild values."""
    return land.cost.likelihood.compiled and len(land.curved) > 1


def swaps(standing: Standing) -> Iterator[Proposal]:
    """Yield each minimum with two of its parameters exchanged, as the two rates of a decay chain can be.

    That finds minima that are nearly as low, and so serves the survey. The search reaches no lower one by it.
    """
    pairs = list(islice(combinations(standing.land.curved, 2), _MOST_SWAPS))
    values = np.repeat(standing.values[None], len(pairs), axis=0)
    for own, (first, second) in zip(values, pairs, strict=True):
        own[:, [first, second]] = own[:, [second, first]]
    problems = np.tile(np.arange(len(standing.rows)), len(pairs))
    yield Proposal(values.reshape(len(problems), -1), problems, _followed(standing))


def scatter(standing: Standing) -> Iterator[Proposal]:
    """Yield points at which all curved parameters have moved, by about their own size or across their range."""
    space = standing.land.space
    rng = standing.errand.rng
    problems = np.arange(len(standing.rows)).repeat(_SCATTERED)
    theta = standing.minima.theta[problems]
    errors = np.linalg.norm(standing.minima.root, axis=2)[problems]
    sizes = np.maximum(abs(theta), errors) * _WIDEST_FACTOR ** rng.uniform(-1, 1, theta.shape)
    signs = np.where(space.lower >= 0, 1, np.where(space.upper <= 0, -1, rng.choice([-1, 1], theta.shape)))
    in_the_range = space.lower + (space.upper - space.lower) * rng.random(theta.shape)
    anywhere = np.where(space.has_users_range, in_the_range, signs * sizes)
    theta[:, standing.land.curved] = anywhere[:, standing.land.curved]
    yield Proposal(space.to_user(space.clip(theta)), problems, _followed(standing))


SWAPS = Proposer("swaps", swaps, may_be_scattered, 0.05)
SCATTER = Proposer("scatter", scatter, may_be_scattered, 0.1, is_random=True)
