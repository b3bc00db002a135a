"""Terms with a model of the user's, for which starts can be searched."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from keenfit.costs.cost import Cost
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array, Node


class SearchData(NamedTuple):
    """What the search for starts reads: the model's graph and a sample of the data.

    ``heights`` says how far the data stands out from the present model (or from flat) at each point of the sample, and
    ``size`` how large the model's value is.
    """

    root: Node
    inputs: Mapping[str, Any]
    columns: Mapping[Node, Array]
    heights: Array
    size: float
    mixture: bool


class Leftover(NamedTuple):
    """The data minus the model, and the variance of that: (problems, points). Of ``counts``, the variance is the model.

    ``coordinates`` say where the points lie along each variable that was asked for, in all problems or in each.
    """

    coordinates: Sequence[Array]
    deviation: Array
    variance: Array
    counts: bool
    whitening: Array | None = None  # what makes correlated deviations independent


Leftovers = Callable[[Array, Array], Leftover]  # from parameters, and the row of the data for each


class Searchable:
    @abstractmethod
    def search_data(self, values: Array | None) -> SearchData | None: ...

    @abstractmethod
    def leftovers(self, axes: tuple[int, ...]) -> Leftovers:
        """Of all its data, along one or two variables."""

    @abstractmethod
    def coordinates(self, axis: int) -> Array:
        """Places along a variable that are as dense as the data's, and reach as far."""

    @abstractmethod
    def thin(self, size: int) -> Term:
        """An estimate of this term from about ``size`` of its points."""

    def simplified(self, size: int) -> Term:
        """A quicker term whose minima lie near this one's. Its values are of another kind."""
        return self.thin(size)

    def merged(self) -> Term | None:
        """Of a batch: its rows as one data set, which shows what they have in common, however faint in each."""
        return None

    def handicap(self, values: Array) -> float:
        """What −2 ln L has beside this term's value, and that matters only between minima that lie far apart."""
        return 0.0


def _share(cost: Cost, term: Any, size: int) -> int:
    """Each term keeps its share of the points, but no fewer than a quarter of them."""
    return int(max(size * term.extent.size // max(cost.extent.size, 1), size // 4))


def thin(cost: Cost, size: int) -> Cost:
    return cost.map(Searchable, lambda term, _: term.thin(_share(cost, term, size)))


def simplified(cost: Cost, size: int) -> Cost:
    return cost.map(Searchable, lambda term, _: term.simplified(_share(cost, term, size)))
