"""These proposers take their starts from other fits: of the other rows of a batch, and of each part of a sum."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array
from keenfit.search.drawing.candidates import fixed_values, hints_of
from keenfit.search.proposers.base import Proposal, Proposer, Standing, for_every_problem
from keenfit.search.proposers.draws import spread_over
from keenfit.solve.space import ParameterSpace

_MOST_FELLOWS = 32
_FELLOWS_FOLLOWED = 3
_MOST_OPINIONS = 8


def fellows(standing: Standing) -> Iterator[Proposal]:
    """Yield the minima of rows that fit well, and their median. A peak that is faint in each row is plain in that."""
    known = standing.errand.fellows
    if len(known) > 1:
        yield for_every_problem(standing, np.median(known, axis=0)[None], 1)
    yield for_every_problem(standing, spread_over(known, _MOST_FELLOWS), _FELLOWS_FOLLOWED)


def parts(standing: Standing) -> Iterator[Proposal]:
    """Yield starts for a sum from a search of each part alone, with each part's opinion of the shared parameters."""
    land = standing.land
    if len(standing.rows) > 1:
        return
    cost = land.whole.rows(int(standing.rows[0]))
    opinions = np.full((len(cost.terms), len(cost.names)), np.nan)
    for opinion, (term, places) in zip(opinions, cost.having(Term), strict=True):
        opinion[places] = _opinion_of(term, land.space.of(places), standing.errand.kept[places], standing)
    if np.isnan(opinions[:, land.space.free]).all(axis=0).any():
        return
    opinions = np.where(land.space.free, opinions, fixed_values(land.space))
    typical = np.nanmedian(opinions, axis=0)
    starts = np.vstack([typical, np.where(np.isnan(opinions), typical, opinions)[:_MOST_OPINIONS]])
    yield for_every_problem(standing, starts, len(starts))


def _opinion_of(term: Term, space: ParameterSpace, kept: Array, standing: Standing) -> Array:
    """Return the values that suit one term best, with NaN where it has no opinion."""
    from keenfit.search.starts import rough_minimum  # which asks the proposers in its turn

    if term.predictor is None:
        return np.array(hints_of(term, np.nan))
    if not space.free.any():
        return fixed_values(space)
    return rough_minimum(Cost(term), space, kept, standing.land.budget)


FELLOWS = Proposer("fellows", fellows, lambda _, errand: len(errand.fellows), 0.05, needs_a_minimum=False)
PARTS = Proposer("parts", parts, lambda land, _: len(land.cost.searchable) > 1, 5.0, needs_a_minimum=False)
