"""Terms with a model of the user's, for which starts can be searched."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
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


class Searchable:
    @abstractmethod
    def search_data(self, values: Array | None) -> SearchData | None: ...

    @abstractmethod
    def thin(self, size: int) -> Term:
        """An estimate of this term from about ``size`` of its points."""


def thin(cost: Cost, size: int) -> Cost:
    """Each term keeps its share of the points, but no fewer than a quarter of them."""
    sizes = {id(term): max(size * term.extent.size // max(cost.extent.size, 1), size // 4) for term in cost.terms}
    return cost.map(Searchable, lambda term, _: term.thin(sizes[id(term)]))
