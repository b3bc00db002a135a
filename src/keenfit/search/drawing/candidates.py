"""Candidate starts for a whole cost."""

from __future__ import annotations

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.search_data import SearchData
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array
from keenfit.search.drawing.dimensions import draw_by_dimensions
from keenfit.search.drawing.sampler import StartSampler
from keenfit.solve.space import ParameterSpace

_ABSURD = 1e15  # for a likelihood, as with a peak that has been scaled up to reach events far out in its tails


class Candidates:
    """They look where the data stands out from the model at ``around``; or everywhere alike, if ``blind``."""

    def __init__(
        self,
        cost: Cost,
        space: ParameterSpace,
        rng: np.random.Generator,
        around: Array | None = None,
        blind: bool = False,
    ) -> None:
        ends = self._ends = space.user_limits()
        self._rng = rng
        self._parts: list[tuple[Term, Array, StartSampler | None]] = []
        for term, places in sorted(cost.having(Term), key=lambda pair: pair[0].predictor is not None):
            data: SearchData | None = None
            if term.searchable is not None:
                data = term.searchable.search_data(None if around is None else around[places])
            if data and blind:
                data = data._replace(heights=np.ones_like(data.heights))
            self._parts.append(
                (term, places, StartSampler(data, ends[0, places], ends[1, places], rng) if data else None)
            )

    def draw(self, count: int, given: Array) -> Array:
        """(count, p) values that keep the entries of ``given`` that are not NaN."""
        values = np.tile(given, (count, 1))
        for term, places, sampler in self._parts:
            if np.isnan(own := values[:, places])[0].any():
                values[:, places] = (
                    sampler.draw(count, own) if sampler else np.where(np.isnan(own), hints_of(term, 1.0), own)
                )
        return values

    def draw_by_dimensions(self, count: int, given: Array) -> Array:
        """As ``draw``. There are none unless the cost is a single curve in which every number has its dimension."""
        [(term, _, sampler), *others] = self._parts
        curve = term.searchable
        is_lone_curve = not others and curve is not None and len(curve.axes) <= 1 + curve.model.is_complex
        sizes = curve.sizes_in_a_search() if curve is not None and is_lone_curve else None
        if sampler is None or sizes is None:
            return np.empty((0, len(given)))
        values = draw_by_dimensions(sampler.search_data, sizes, count, self._rng)
        if values is None or values.shape[1] != len(given):
            return np.empty((0, len(given)))
        return np.where(np.isnan(given), np.clip(values, *self._ends), given)

    def groups(self) -> list[frozenset[int]]:
        """The parameters that it makes sense to draw afresh together."""
        return [
            frozenset(places[group].tolist())
            for _, places, sampler in self._parts
            if sampler
            for group in sampler.groups()
        ]


def hints_of(term: Term, default: float) -> list[float]:
    known = term.parameters
    return [known.hints.get(name, default) for name in known.names]


def are_lost(cost: Cost, reached: Array) -> Array:
    """The candidates from which no descent would return."""
    return np.asarray(~(abs(reached) < (np.inf if cost.likelihood.is_squares else _ABSURD)))


def tamed(values: Array, open_: Array, rng: np.random.Generator) -> Array:
    """For a model that exists for few parameters, such as a series that must stay positive: with many of them at 0, or
    nearer to it."""
    shares = rng.random((len(values), 1))
    factors = np.where(rng.random(values.shape) < shares, 10 ** rng.uniform(-2, 0, values.shape) * (shares < 0.7), 1)
    return np.asarray(np.where(open_, values * factors, values))


def fixed_values(space: ParameterSpace) -> Array:
    """With NaN for the free parameters."""
    return np.where(space.free, np.nan, space.to_user(space.lower))
