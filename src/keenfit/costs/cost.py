"""A cost is the sum of the terms that are fitted together."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from keenfit.costs.experiment import Prior, Stacked
from keenfit.costs.joining import joined_extent, joined_likelihood, joined_parameters
from keenfit.costs.structure import Structure, joined_structure
from keenfit.costs.term import Family, Term
from keenfit.data.cubes import Cube
from keenfit.data.selection import Rows
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import MODELS, cached, lazy, read_only
from keenfit.errors import InputError, encodable
from keenfit.solve.objective import Objective
from keenfit.solve.objectives.sums import ProfiledScale, Summed
from keenfit.solve.space import ParameterSpace

if TYPE_CHECKING:
    from keenfit.costs.predictor import Predictor
    from keenfit.costs.search_data import Searchable

_LONG_LIST_OF_NUMBERS = r"\[[-+\d.e, ]{60,}(?:\]|…)"  # as in the text of a shape from simulation
T = TypeVar("T")


class Cost:
    """A cost joins models to data. Add costs to fit them together: equal names are then one parameter."""

    terms: tuple[Term, ...]
    places: list[Array]  # for each term, where its parameters stand among those of the cost

    def __init__(self, *terms: Term) -> None:
        if len(terms) == 1:
            [term] = terms
            self.terms = terms
            self.parameters = term.parameters
            self.likelihood = term.likelihood
            self.extent = term.extent
            self.places = [_all_places(len(self.parameters.names))]
        else:
            self.terms = _with_priors_resolved(terms)
            self.parameters = joined_parameters(self.terms)
            self.likelihood = joined_likelihood(self.terms)
            self.extent = joined_extent(self.terms)
            place = {name: k for k, name in enumerate(self.parameters.names)}
            self.places = [np.array([place[name] for name in term.parameters.names], np.int64) for term in self.terms]
        self.names = self.parameters.names

    def __add__(self, other: Cost) -> Cost:
        return _Sum(self, other) if isinstance(other, Cost) else NotImplemented

    def __radd__(self, other: int) -> Cost:
        return self if isinstance(other, int) and not other else NotImplemented  # so that sum(costs) works

    def __repr__(self) -> str:
        return encodable(f"<{self.title()}>")

    def __call__(self, values: Mapping[str, Any]) -> Any:
        """Return what the fit minimises, for a number for each parameter; or for arrays, which are broadcast.

        It is infinite where the model does not exist. A batch has one value for each row, along the last axis.

        Examples
        --------
        >>> LeastSquares("a*x", [1, 2], [2, 4], 0.5)({"a": [2, 3]})
        array([ 0., 20.])
        """
        from keenfit.costs.evaluation import evaluate

        return evaluate(self, values)

    def named(self, name: str) -> Cost:
        """Return the same cost with a name, for summaries and plots and for ``part=``."""
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise InputError(f"The name of a cost must be one line of text, not {name!r}.")
        chosen = [term for term, _ in self.data_terms] or self.terms
        if len(chosen) > 1:
            raise InputError(f"This cost has {len(chosen)} parts. Name each before you add them.")
        return Cost(*(replace(term, label=name) if term in chosen else term for term in self.terms))

    def title(self) -> str:
        """Return a line for each term, on what is fitted to what."""
        titles = (f"{term.label}: {term.title()}" if term.label else term.title() for term in self.terms)
        return re.sub(_LONG_LIST_OF_NUMBERS, "[…]", "\n".join(titles))

    # Each of these lists has some of the terms, or their parts, with the places of their parameters.

    def having(self, kind: Callable[..., T]) -> list[tuple[T, Array]]:
        """Return the terms that have this interface."""
        pairs = zip(self.terms, self.places, strict=True)
        return [pair for pair in pairs if isinstance(pair[0], kind)]  # type: ignore[arg-type, misc]

    @property
    def data_terms(self) -> list[tuple[Term, Array]]:
        """Return the parts of the fit, as users count them: the terms that are not constraints."""
        return [pair for pair in zip(self.terms, self.places, strict=True) if not isinstance(pair[0], Prior)]

    @property
    def predictors(self) -> list[tuple[Predictor, Array]]:
        """Return the models that are functions or formulas of the user's, as their terms read them."""
        pairs = zip(self.terms, self.places, strict=True)
        return [(term.predictor, places) for term, places in pairs if term.predictor is not None]

    @property
    def has_a_model(self) -> bool:
        """Return whether there are any ``predictors``."""
        return self.terms[0].predictor is not None or bool(self.predictors)

    @lazy
    def searchable(self) -> list[tuple[Searchable, Array]]:
        """Return the terms with such models, as the search for starts sees them."""
        views = [term.searchable for term in self.terms]
        return [(view, places) for view, places in zip(views, self.places, strict=True) if view is not None]

    @property
    def templates(self) -> list[tuple[Stacked, Array]]:
        """Return the terms whose model is made of simulated events."""
        return [(term, places) for term, places in self.having(Stacked) if term.has_templates]

    @lazy
    def structure(self) -> Structure:
        """Return what the forms of the models say of the parameters."""
        if len(self.terms) == 1 and self.terms[0].predictor is not None:
            return self.terms[0].predictor.structure
        return joined_structure([(predictor.structure, places) for predictor, places in self.predictors])

    def measurements(self) -> list[Mapping[str, tuple[float, float]]]:
        """Return the values and errors that each constraint, or each workspace, gives parameters directly."""
        found = [term.measurements() for term in self.terms]
        return [own for own in found if own is not None]

    def map(self, kind: Callable[..., T], change: Callable[[T, Array], Term]) -> Cost:
        """Return the cost with each term of this kind changed. It is this same object if none is."""
        terms = list(self.terms)
        for k, term in enumerate(terms):
            if isinstance(term, kind):  # type: ignore[arg-type]
                terms[k] = change(term, self.places[k])  # type: ignore[arg-type]
        return self if tuple(terms) == self.terms else Cost(*terms)

    def changed(self, **fields: Any) -> Cost:
        """Return a cost of one term with other values in some of that term's fields."""
        [term] = self.terms
        return Cost(replace(term, **fields))

    @property
    def cube(self) -> Cube:
        """Return the leading axes of a batch."""
        return next((term.cube for term in self.terms if term.cube), Cube((self.extent.batch or 1,)))

    def rows(self, which: Rows) -> Cost:
        """Return some rows of a batch, or one row as a single data set."""
        if self.extent.batch is None:
            return self
        return Cost(*[term if term.extent.batch is None else term.rows(which) for term in self.terms])

    def verify(self) -> None:
        """Refuse to go on if a large array of the user's, which a term uses where it lies, has changed."""
        for term in self.terms:
            term.verify()

    def objective(self, space: ParameterSpace, rough: bool = False) -> Objective:
        """Return the cost as the solver sees it. A ``rough`` one is cheaper, and leads to nearly the same minimum."""
        if len(self.terms) == 1:
            return self.terms[0].objective(space, rough)
        objectives = [in_a_sum(term, space.of(places), rough) for term, places in self.having(Term)]
        return Summed(objectives, self.places, len(self.names))

    def linear(self, free: tuple[int, ...]) -> tuple[int, ...]:
        """Return those of the free parameters in which every term has one minimum when the others are held."""
        if len(self.terms) == 1:
            return self.terms[0].linear(free)
        chosen = set(free)
        for term, places in self.having(Term):
            own = tuple(k for k, place in enumerate(places.tolist()) if place in chosen)
            nonlinear = set(own) - set(term.linear(own))
            chosen -= {int(places[k]) for k in nonlinear}
        return tuple(sorted(chosen))

    @property
    def estimates_its_scale(self) -> bool:
        """Return whether a term has a robust loss and no errors, so that its scale comes from the fit itself."""
        return self.likelihood.robust and any(term.likelihood.robust and term.likelihood.scatter for term in self.terms)

    def is_parabola(self, space: ParameterSpace) -> bool:
        """Return whether the cost is an exact parabola in its free parameters."""
        return self.likelihood.quadratic and self.is_linear(space)

    def is_linear(self, space: ParameterSpace) -> bool:
        """Return whether the cost has one minimum, since all its free parameters are linear."""
        free = space.free_places
        return len(self.linear(free)) == len(free)


class _Sum(Cost):
    """A sum joins its terms on first use, so that adding a thousand costs one by one takes no quadratic time."""

    def __init__(self, first: Cost, second: Cost) -> None:
        self._added: tuple[Term, ...] = (*_terms_of(first), *_terms_of(second))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "names" in vars(self):
            raise AttributeError(name)
        Cost.__init__(self, *self._added)
        return getattr(self, name)


def _terms_of(cost: Cost) -> tuple[Term, ...]:
    return cost._added if isinstance(cost, _Sum) else cost.terms


def in_a_sum(term: Term, space: ParameterSpace, rough: bool = False) -> Objective:
    """Return the term's objective, with the unknown scale of its errors profiled if it has one."""
    objective = term.objective(space, rough)
    likelihood = term.likelihood
    if not likelihood.has_free_scale:
        return objective
    extent = term.extent
    return ProfiledScale(objective, np.asarray(extent.count * extent.gain, np.float64), likelihood.rounding)


@cached(MODELS)
def _all_places(count: int) -> Array:
    return read_only(np.arange(count))


def _with_priors_resolved(terms: Sequence[Term]) -> tuple[Term, ...]:
    """Return the terms, with each prior as it is meant beside the others."""
    others = [term for term in terms if not isinstance(term, Prior)]
    if len(others) == len(terms):
        return tuple(terms)
    names = {name for term in others for name in term.parameters.names}
    squares = all(term.likelihood.family is Family.SQUARES for term in others)
    return tuple(term.among(names, squares) if isinstance(term, Prior) else term for term in terms)
