"""A cost: the terms that are fitted together."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from keenfit.costs.term import Borrows, Extent, Family, Likelihood, Parameters, Prior, Term
from keenfit.data.cubes import Cube
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import MODELS, cached, read_only
from keenfit.errors import InputError, encodable
from keenfit.solve.objective import Objective
from keenfit.solve.objectives.sums import ProfiledScale, Summed
from keenfit.solve.space import ParameterSpace

_TABLE = r"\[[-+\d.e, ]{60,}(?:\]|…)"  # the numbers of a shape from simulation
T = TypeVar("T")


class Cost:
    """A model joined to data. Add costs to fit them together: equal names are then one parameter."""

    terms: tuple[Term, ...]

    def __init__(self, *terms: Term) -> None:
        if len(terms) == 1:
            self.terms, term = terms, terms[0]
            self.parameters, self.likelihood, self.extent = term.parameters, term.likelihood, term.extent
            self.places = [_all_places(len(self.parameters.names))]
        else:
            self.terms = terms = _with_priors_resolved(terms)
            self.parameters = _joined_parameters([term.parameters for term in terms])
            self.likelihood = _joined_likelihood([term.likelihood for term in terms])
            self.extent = _joined_extent([term.extent for term in terms])
            place = {name: k for k, name in enumerate(self.parameters.names)}
            self.places = [np.array([place[name] for name in term.parameters.names], np.int64) for term in terms]
        self.names = self.parameters.names

    def __add__(self, other: Cost) -> Cost:
        return _Sum(self, other) if isinstance(other, Cost) else NotImplemented

    def __radd__(self, other: int) -> Cost:
        return self if isinstance(other, int) and not other else NotImplemented  # so that sum(costs) works

    def __repr__(self) -> str:
        return encodable(f"<{self.title()}>")

    def __call__(self, values: Mapping[str, Any]) -> Any:
        """What the fit minimises, for a number for each parameter; or for arrays, which are broadcast.

        It is infinite where the model does not exist. A batch has one value for each row, along the last axis.

        Examples
        --------
        >>> LeastSquares("a*x", [1, 2], [2, 4], 0.5)({"a": [2, 3]})
        array([ 0., 20.])
        """
        from keenfit.costs.evaluation import evaluate

        return evaluate(self, values)

    def named(self, name: str) -> Cost:
        """The same cost with a name, for summaries and plots and for ``part=``."""
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise InputError(f"The name of a cost must be one line of text, not {name!r}.")
        if len(chosen := [term for term, _ in self.data_terms] or self.terms) > 1:
            raise InputError(f"This cost has {len(chosen)} parts. Name each before you add them.")
        return Cost(*(replace(term, label=name) if term in chosen else term for term in self.terms))

    def title(self) -> str:
        titles = (f"{term.label}: {term.title()}" if term.label else term.title() for term in self.terms)
        return re.sub(_TABLE, "[…]", "\n".join(titles))

    def having(self, protocol: Callable[..., T]) -> list[tuple[T, Array]]:
        """The terms of this class, each with the places of its parameters."""
        if len(self.terms) == 1:
            return [(self.terms[0], self.places[0])] if isinstance(self.terms[0], protocol) else []  # type: ignore[arg-type, list-item]
        return [pair for pair in zip(self.terms, self.places, strict=True) if isinstance(pair[0], protocol)]  # type: ignore[arg-type, misc]

    @property
    def data_terms(self) -> list[tuple[Term, Array]]:
        """The parts of the fit, as users count them: the terms that are not constraints."""
        return [pair for pair in zip(self.terms, self.places, strict=True) if not isinstance(pair[0], Prior)]

    def map(self, protocol: Callable[..., T], change: Callable[[T, Array], Any]) -> Cost:
        """With each term of this class changed. It is this same object if none is."""
        terms = self.terms
        for k, term in enumerate(self.terms):
            if isinstance(term, protocol) and (new := change(term, self.places[k])) is not term:  # type: ignore[arg-type]
                terms = [*terms] if terms is self.terms else terms  # type: ignore[assignment]
                terms[k] = new  # type: ignore[index]
        return self if terms is self.terms else Cost(*terms)

    def changed(self, **fields: Any) -> Cost:
        """Of a cost with one term: with other values in some of that term's fields."""
        [term] = self.terms
        return Cost(replace(term, **fields))

    @property
    def cube(self) -> Cube:
        """The leading axes of a batch."""
        return next((term.cube for term in self.terms if term.cube), Cube((self.extent.batch or 1,)))

    def rows(self, which: slice | int) -> Cost:
        if self.extent.batch is None:
            return self
        return Cost(*[term if term.extent.batch is None else term.rows(which) for term in self.terms])

    def verify(self) -> None:
        for term in self.terms:
            if isinstance(term, Borrows):
                term.verify()

    def objective(self, space: ParameterSpace, rough: bool = False) -> Objective:
        if len(self.terms) == 1:
            return self.terms[0].objective(space, rough)
        objectives = [in_a_sum(term, space.of(places), rough) for term, places in self.having(Term)]
        return Summed(objectives, self.places, len(self.names))

    def linear(self, free: tuple[int, ...]) -> tuple[int, ...]:
        if len(self.terms) == 1:
            return self.terms[0].linear(free)
        chosen = set(free)
        for term, places in self.having(Term):
            own = tuple(k for k, place in enumerate(places.tolist()) if place in chosen)
            chosen -= {int(places[k]) for k in set(own) - set(term.linear(own))}
        return tuple(sorted(chosen))

    @property
    def estimates_its_scale(self) -> bool:
        """Whether a term has a robust loss and no errors, so that its scale comes from the fit itself."""
        return self.likelihood.robust and any(term.likelihood.robust and term.likelihood.scatter for term in self.terms)

    def is_parabola(self, space: ParameterSpace) -> bool:
        return self.likelihood.quadratic and self.is_linear(space)

    def is_linear(self, space: ParameterSpace) -> bool:
        """Whether it has one minimum, since all its free parameters are linear."""
        free = space.free_places
        return len(self.linear(free)) == len(free)


class _Sum(Cost):
    """It joins its terms on first use, so that adding a thousand costs one by one takes no quadratic time."""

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
    """The term's objective, with the unknown scale of its errors profiled if it has one."""
    objective, extent = term.objective(space, rough), term.extent
    if not term.likelihood.has_free_scale:
        return objective
    return ProfiledScale(objective, np.asarray(extent.count * extent.gain, np.float64), term.likelihood.rounding)


@cached(MODELS)
def _all_places(count: int) -> Array:
    return read_only(np.arange(count))


def _with_priors_resolved(terms: tuple[Term, ...]) -> tuple[Term, ...]:
    others = [term for term in terms if not isinstance(term, Prior)]
    if len(others) == len(terms):
        return terms
    names = {name for term in others for name in term.parameters.names}
    squares = all(term.likelihood.family is Family.SQUARES for term in others)
    return tuple(term.among(names, squares) if isinstance(term, Prior) else term for term in terms)


def _joined_parameters(parts: list[Parameters]) -> Parameters:
    names = tuple(dict.fromkeys(name for part in parts for name in part.names))
    place = {name: k for k, name in enumerate(names)}
    limits: dict[str, tuple[float, float]] = {}
    for name, (low, high) in (item for part in parts for item in part.limits.items()):
        before = limits.get(name, (low, high))
        limits[name] = max(before[0], low), min(before[1], high)
    for name in (
        frozenset()
        .union(*(part.yields for part in parts))
        .intersection(name for part in parts for name in part.complements)
    ):
        limits[name] = limits[name][0], min(limits[name][1], 1)
    return Parameters(
        names,
        limits,
        {name: value for part in parts for name, value in part.hints.items()},
        frozenset(names).difference(*(set(part.names) - part.reciprocals for part in parts)),
        frozenset().union(*(part.widths for part in parts)),
        frozenset().union(*(part.sided for part in parts)),
        tuple(dict.fromkeys(name for part in parts for name in part.nuisances)),
        frozenset().union(*(part.morphs for part in parts)),
        tuple(sorted({place[part.names[k]] for part in parts for k in part.amplitudes})),
        tuple(
            (place[part.names[k]], tuple(place[part.names[j]] for j in movers))
            for part in parts
            for k, movers in part.witnesses
        ),
        frozenset().union(*(part.peak_widths for part in parts)),
        _joined_fixed(parts),
        phases=frozenset(names).difference(*(set(part.names) - part.phases for part in parts)),
        noise=frozenset(names).difference(*(set(part.names) - part.noise for part in parts)),
    )


def _joined_fixed(parts: list[Parameters]) -> dict[str, float]:
    """Return the values at which the parts fix their parameters, with NaN where two of them disagree."""
    fixed: dict[str, float] = {}
    for part in parts:
        for name, value in part.fixed.items():
            fixed[name] = value if fixed.get(name, value) == value else np.nan
    return fixed


def _joined_likelihood(parts: list[Likelihood]) -> Likelihood:
    """It has no ``scatter`` of its own: each term's scale is profiled, which makes the whole a likelihood."""
    families = {part.family for part in parts}
    return Likelihood(
        next(family for family in (Family.OTHER, Family.EVENTS, Family.COUNTS, Family.SQUARES) if family in families),
        weighted=any(part.weighted for part in parts),
        robust=any(part.robust for part in parts),
        quadratic=all(part.quadratic and not part.scatter for part in parts),
        compiled=all(part.compiled for part in parts),
        exact=all(part.exact for part in parts),
        smooth=all(part.smooth for part in parts),
        noisy=any(part.noisy for part in parts),
        constants=any(part.constants for part in parts),
        determinant=any(part.determinant for part in parts),
    )


def _joined_extent(parts: list[Extent]) -> Extent:
    batches = {part.batch for part in parts if part.batch is not None}

    def in_any(masks: list[Array | None]) -> Any:
        known = [mask for mask in masks if mask is not None]
        return np.any(known, axis=0) if known and len(batches) == 1 else None

    bad, apart = in_any([part.bad_rows for part in parts]), in_any([part.apart for part in parts])
    return Extent(
        sum(part.size for part in parts),
        max(batches, default=None),
        bad,
        apart=apart,
        least_rows=max(part.least_rows for part in parts),
    )
