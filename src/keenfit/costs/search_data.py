"""The search for starts sees each term that has a user's model through the interface in this module."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from keenfit.costs.columns import Data
from keenfit.costs.cost import Cost
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array, Node
from keenfit.models.features import Features, features_of

if TYPE_CHECKING:
    from keenfit.costs.modelled import AnyTerm
    from keenfit.data.arrays import Column
    from keenfit.models.prediction import Prediction


class SearchData(NamedTuple):
    """The search draws its starts from this: the model's graph and a sample of the data.

    ``heights`` says how far the data stands out from the present model (or from flat) at each point of the sample, and
    ``magnitude`` how large the model's value is.
    """

    root: Node
    inputs: Mapping[str, Any]
    columns: Mapping[Node, Array]
    heights: Array
    magnitude: float
    is_density: bool


class Leftover(NamedTuple):
    """This is the data minus the model, and the variance of that, each with the shape (problems, points).

    ``coordinates`` say where the points lie along each variable that was asked for, in all problems or in each.
    """

    coordinates: Sequence[Array]
    deviation: Array
    variance: Array
    counts: bool  # the data is counts, whose variance is the model
    whitening: Array | None = None  # what makes correlated deviations independent
    y: Array | None = None  # the data itself, unless it is counts

    @property
    def readings(self) -> Array:
        return self.deviation + self.variance if self.y is None else self.y


Leftovers = Callable[[Array, Array], Leftover]  # from parameters, and the row of the data for each


class Searchable(ABC):
    """This is a term with a user's model, as the search for starts sees it. Each kind of predictor makes its own."""

    def __init__(self, term: AnyTerm) -> None:
        self.term = term
        self.prediction: Prediction = term.predictor.prediction
        self.model = self.prediction.model
        self.axes: Sequence[Column] = term.predictor.axes
        self.size: int = term.data.size

    @property
    def features(self) -> Features:
        return features_of(self.model.root, len(self.axes))

    @property
    def x(self) -> tuple[Array, ...]:
        """Return the values that the points or events in memory have in each variable."""
        return Data.x.read(self.term.data.inputs)  # type: ignore[no-any-return]

    @property
    def has_unknown_errors(self) -> bool:
        """Return whether the size of the errors is estimated or fitted."""
        return bool(self.term.likelihood.scatter or self.term.noise.names)

    @property
    def is_correlated(self) -> bool:
        return self.term.noise.covariance is not None

    def work(self) -> float:
        """Return roughly how many operations the term's value and derivatives take."""
        return float(self.term.predictor.work(self.term.data))

    @abstractmethod
    def search_data(self, values: Array | None) -> SearchData | None:
        """Return what starts are drawn from: around the model at these parameters, or without one."""

    @abstractmethod
    def leftovers(self, axes: tuple[int, ...]) -> Leftovers:
        """Return what gives the data minus the model, from all of the data, along one or two variables."""

    @abstractmethod
    def coordinates(self, axis: int) -> Array:
        """Return places along a variable that are as dense as the data's, and reach as far."""

    @abstractmethod
    def simplified(self, size: int) -> Term:
        """Return a quicker term of about so many points, whose minima lie near this one's."""

    def merged(self) -> Term | None:
        """Return the rows of a batch as one data set, which shows what they have in common, however faint in each."""
        return None

    # The rest says something only for points about a curve.

    @property
    def has_xerr(self) -> bool:
        return False

    @property
    def robust_scale(self) -> float | None:
        """Return the scale of a robust loss, if it is estimated."""
        return None

    def for_comparing(self) -> Term:
        """Return the term by which minima that lie far apart are compared."""
        return self.term

    def handicap(self, values: Array) -> float:
        """Return what −2 ln L has beside the term's value, which matters only between minima that lie far apart."""
        return 0.0

    def misfit_of_any_scale(self, values: Array) -> Array | None:
        """Return a misfit that does not rely on the size of the errors."""
        return None

    def sizes_in_a_search(self) -> Array | None:
        """Return the size of the readings at the points of ``search_data``."""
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
    return _with_each_changed(cost, lambda view: view.term.thin(_share(cost, view, size)))


def simplified(cost: Cost, size: int) -> Cost:
    """Return a quicker cost whose minima lie near this one's. Its values are of another kind."""
    return _with_each_changed(cost, lambda view: view.simplified(_share(cost, view, size)))


def for_comparing(cost: Cost) -> Cost:
    """Return the cost by which minima that lie far apart are compared."""
    return _with_each_changed(cost, lambda view: view.for_comparing())
