"""Candidates are starts for a whole cost. Each term draws those of its parameters that are still open."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.search_data import Searchable, SearchData
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.search.drawing.dimensions import dimensions_of, draw_by_dimensions
from keenfit.search.drawing.sampler import StartSampler
from keenfit.solve.space import ParameterSpace

_FOR_ONE_PARAMETER = 20
MOST_AT_FIRST = 160
_ABSURD = 1e15  # for a likelihood, as with a peak that has been scaled up to reach events far out in its tails
_MOST_SHRINKING = 2.0  # powers of ten
_SHARE_SHRUNK = 0.7  # of the tamed candidates; in the rest, the chosen parameters are 0


class _Part:
    """A part draws the parameters of one term that has a model and data."""

    def __init__(self, view: Searchable, places: Array, data: SearchData, limits: Array, rng: np.random.Generator):
        self.places = places
        self._view = view
        self._data = data
        self._limits = limits
        self._rng = rng

    @lazy
    def sampler(self) -> StartSampler:
        return StartSampler(self._data, self._limits[0], self._limits[1], self._rng)

    def by_graph(self, count: int, kept: Array) -> Array:
        """Return candidates from the arithmetic of the model, which keep the entries of ``kept`` that are not NaN."""
        return self.sampler.draw(count, kept)

    def by_dimensions(self, count: int, kept: Array) -> Array:
        """Return the same from the dimensions of the parameters, which the term must have."""
        dimensions = dimensions_of(self._view)
        sizes = self._view.sizes_in_a_search()
        assert dimensions is not None and sizes is not None
        values = draw_by_dimensions(dimensions, self._data, sizes, count, self._rng)
        drawn = np.ones_like(kept)  # the parameters of the noise come last, and are in no graph
        drawn[:, : values.shape[1]] = values
        return np.where(np.isnan(kept), np.minimum(np.maximum(drawn, self._limits[0]), self._limits[1]), kept)


class Candidates:
    """Candidates look where the data stands out from the model ``around`` some values; or if ``blind``, everywhere."""

    def __init__(
        self,
        cost: Cost,
        space: ParameterSpace,
        rng: np.random.Generator,
        around: Array | None = None,
        blind: bool = False,
    ) -> None:
        self._cost = cost
        self._rng = rng
        self._limits = space.user_limits()
        self._parts: list[_Part] = []
        for view, places in cost.searchable:
            data = view.search_data(None if around is None else around[places])
            if data is None:
                continue
            if blind:
                data = data._replace(heights=np.ones_like(data.heights))
            self._parts.append(_Part(view, places, data, self._limits[:, places], rng))

    def draw(self, count: int, kept: Array) -> Array:
        """Return so many candidates, which keep the entries of ``kept`` that are not NaN."""
        return self._drawn(count, kept, _Part.by_graph)

    def draw_by_dimensions(self, count: int, kept: Array) -> Array:
        """Return the same from dimensional analysis, for a cost that ``has_dimensions``."""
        return self._drawn(count, kept, _Part.by_dimensions)

    def _drawn(self, count: int, kept: Array, draw: Callable[[_Part, int, Array], Array]) -> Array:
        lots = self._lots(count, kept)
        for values in lots:
            for part in self._parts:
                own = values[:, part.places]
                if np.isnan(own[0]).any():
                    values[:, part.places] = draw(part, len(values), own)
        values = np.concatenate(lots)
        if len(self._parts) == len(self._cost.terms):
            return values
        for term, places in self._cost.having(Term):
            values[:, places] = np.where(np.isnan(values[:, places]), hints_of(term, 1.0), values[:, places])
        return values

    def _lots(self, count: int, kept: Array) -> list[Array]:
        """Return the candidates before the models have drawn anything, in lots that have the same entries open.

        A term without a model, such as a constraint, may know a parameter better than the data of the others shows it,
        or much worse. So it has its say in half of the candidates.
        """
        plain = kept[None].repeat(count, axis=0)
        if len(self._parts) == len(self._cost.terms):
            return [plain]
        informed = plain[: (count + 1) // 2]
        for term, places in self._cost.having(Term):
            if term.predictor is None:
                own = informed[:, places]
                informed[:, places] = np.where(np.isnan(own), self._as_measured(term, places, len(own)), own)
        return [lot for lot in (informed, plain[len(informed) :]) if len(lot)]

    def _as_measured(self, term: Term, places: Array, count: int) -> Array:
        """Return a term's own starts, so many times. Where a model has the parameter too, its error spreads them."""
        values = np.tile(hints_of(term, np.nan), (count, 1))
        modelled = {place for part in self._parts for place in part.places.tolist()}
        measurements = term.measurements() or {}
        for k, name in enumerate(term.parameters.names):
            if name in measurements and places[k] in modelled:
                values[1:, k] = self._rng.normal(*measurements[name], count - 1)
        return np.asarray(np.clip(values, *self._limits[:, places]))

    def groups(self) -> list[frozenset[int]]:
        """Return the parameters of each term and factor of the models."""
        return [frozenset(part.places[group].tolist()) for part in self._parts for group in part.sampler.groups()]


def has_dimensions(cost: Cost) -> bool:
    """Return whether the cost has models, and all their parameters have dimensions in x and y."""
    return cost.has_a_model and all(dimensions_of(view) is not None for view, _ in cost.searchable)


def first_draws(curved: int) -> int:
    """Return how many candidates are usually enough for so many parameters that are not linear."""
    return min(_FOR_ONE_PARAMETER * max(curved, 1) ** 2, MOST_AT_FIRST)


def hints_of(term: Term, default: float) -> list[float]:
    """Return the start that a term suggests for each of its parameters, or else the default."""
    known = term.parameters
    return [known.hints.get(name, default) for name in known.names]


def are_lost(cost: Cost, reached: Array) -> Array:
    """Return which candidates have such values of the cost that no descent would return from them."""
    return np.asarray(~(abs(reached) < (np.inf if cost.likelihood.is_squares else _ABSURD)))


def tamed(values: Array, is_open: Array, rng: np.random.Generator) -> Array:
    """Return the candidates with many of their open parameters at 0, or nearer to it.

    That serves a model that exists for few parameters, such as a series that must stay positive.
    """
    shares = rng.random((len(values), 1))
    is_chosen = (rng.random(values.shape) < shares) & is_open
    factors = np.where(shares < _SHARE_SHRUNK, 10 ** rng.uniform(-_MOST_SHRINKING, 0, values.shape), 0)
    return np.where(is_chosen, values * factors, values)


def fixed_values(space: ParameterSpace) -> Array:
    """Return the values of the fixed parameters, with NaN for the free ones."""
    return np.where(space.free, np.nan, space.to_user(space.lower))
