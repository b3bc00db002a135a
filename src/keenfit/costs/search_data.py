"""The search for starts sees each term that has a user's model through the interface in this module."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from keenfit.costs.cost import Cost
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array, Node

if TYPE_CHECKING:
    from keenfit.data.arrays import Column
    from keenfit.models.features import Features
    from keenfit.models.model import Model
    from keenfit.models.prediction import Prediction


class SearchData(NamedTuple):
    """The search draws its starts from this: the model's graph and a sample of the data.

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
    """This is the data minus the model, and the variance of that, each with the shape (problems, points).

    ``coordinates`` say where the points lie along each variable that was asked for, in all problems or in each.
    """

    coordinates: Sequence[Array]
    deviation: Array
    variance: Array
    counts: bool  # the data is counts, whose variance is the model
    whitening: Array | None = None  # what makes correlated deviations independent


Leftovers = Callable[[Array, Array], Leftover]  # from parameters, and the row of the data for each


class Searchable:
    prediction: Prediction
    axes: Sequence[Column]
    if TYPE_CHECKING:

        @property
        def model(self) -> Model: ...
        @property
        def features(self) -> Features: ...
        @property
        def size(self) -> int: ...
        @property
        def x(self) -> tuple[Array, ...]: ...
        @property
        def has_unknown_errors(self) -> bool: ...
        @property
        def term(self) -> Term: ...
        def work(self) -> float: ...

    @abstractmethod
    def search_data(self, values: Array | None) -> SearchData | None: ...

    @abstractmethod
    def leftovers(self, axes: tuple[int, ...]) -> Leftovers: ...

    @abstractmethod
    def coordinates(self, axis: int) -> Array: ...

    @abstractmethod
    def thin(self, size: int) -> Term: ...

    def simplified(self, size: int) -> Term:
        return self.thin(size)

    def merged(self) -> Term | None:
        return None

    def handicap(self, values: Array) -> float:
        return 0.0

    def for_comparing(self) -> Any:
        return self

    def misfit_of_any_scale(self, values: Array) -> Array | None:
        return None

    def sizes_in_a_search(self) -> Array | None:
        return None

    @property
    def has_xerr(self) -> bool:
        return False

    @property
    def is_correlated(self) -> bool:
        return False

    @property
    def robust_scale(self) -> float | None:
        return None


def _with_each_changed(cost: Cost, change: Callable[[Searchable], Term]) -> Cost:
    """Return the cost with another term in the place of each that can be searched."""

    def changed(term: Term, _: Array) -> Term:
        view = term.searchable
        return term if view is None else change(view)

    return cost.map(Term, changed)


def _share(cost: Cost, view: Searchable, size: int) -> int:
    """Return a term's share of so many points of the cost, but no fewer than a quarter of them."""
    return max(size * view.size // max(cost.extent.size, 1), size // 4)


def thin(cost: Cost, size: int) -> Cost:
    """Return an estimate of the cost from about ``size`` of its points."""
    return _with_each_changed(cost, lambda view: view.thin(_share(cost, view, size)))


def simplified(cost: Cost, size: int) -> Cost:
    """Return a quicker cost whose minima lie near this one's. Its values are of another kind."""
    return _with_each_changed(cost, lambda view: view.simplified(_share(cost, view, size)))


def for_comparing(cost: Cost) -> Cost:
    """Return the cost by which minima that lie far apart are compared."""
    return _with_each_changed(cost, lambda view: view.for_comparing())
