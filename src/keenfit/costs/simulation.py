"""Terms that can make up other data: toys and Asimov data from their model, and replicas from their own."""

from __future__ import annotations

from abc import abstractmethod
from typing import Literal

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.solve.space import ParameterSpace

Resample = Literal["data", "templates", "both"]


class Simulates:
    @abstractmethod
    def simulate(self, values: Array, count: int, rng: np.random.Generator) -> Term:
        """A batch of experiments drawn from the model."""

    @abstractmethod
    def expect(self, values: Array) -> Term:
        """With the data that the model expects in place of the real data (the Asimov data)."""

    @abstractmethod
    def resample(self, values: Array, count: int, rng: np.random.Generator) -> Term:
        """A batch of replicas drawn from the data."""

    def is_chance_of_its_toys(self) -> bool:
        """Whether it is −2 ln of that chance, with nothing profiled inside it."""
        return True


class Counting:
    """A term whose data is Poisson counts or events."""

    @abstractmethod
    def expectations(self, null: Array, other: Array) -> tuple[Array, Array]:
        """Of Asimov data at ``null``: the effective events in each place, there and at other parameters."""


class HasTemplates:
    """A term whose model is itself made of simulated events."""

    @property
    @abstractmethod
    def templates_are_exact(self) -> bool:
        """Whether the fit leaves their statistics out."""

    @abstractmethod
    def redraw_templates(self, count: int, rng: np.random.Generator) -> Term: ...

    @abstractmethod
    def needs_bootstrap(self, values: Array) -> Array:
        """The rows whose curvature is known to understate their errors."""

    @abstractmethod
    def templates_common_to_rows(self, values: Array) -> list[str]:
        """Return the templates that all rows use, and whose errors are too large to be taken as each row's own."""

    @abstractmethod
    def total_variances(self, values: Array) -> Array | None:
        """(rows, yields): what the templates' totals add to the variance of each yield, if the term counts them."""


class Noisy:
    """A term that is normalised on simulated events."""

    @abstractmethod
    def gradient_noise(self, space: ParameterSpace, theta: Array, rows: Array) -> Array:
        """(problems, p, p): how its gradient would scatter from one simulation to another."""


def _require(cost: Cost, lack: str) -> Cost:
    for term in cost.terms:
        if not isinstance(term, Simulates):
            raise InputError(f"{term.title()} {lack}.")
    return cost


def simulate(cost: Cost, values: Array, count: int, rng: np.random.Generator) -> Cost:
    return _require(cost, "cannot be simulated").map(Simulates, lambda term, at: term.simulate(values[at], count, rng))


def expect(cost: Cost, values: Array) -> Cost:
    lack = "has no model to say what data it expects"
    return _require(cost, lack).map(Simulates, lambda term, places: term.expect(values[places]))


def resample(cost: Cost, values: Array, count: int, rng: np.random.Generator, what: Resample) -> Cost:
    def replicas(term: Simulates, places: Array) -> object:
        drawn = term if what == "templates" else term.resample(values[places], count, rng)
        return drawn.redraw_templates(count, rng) if what != "data" and isinstance(drawn, HasTemplates) else drawn

    return _require(cost, "has no data to resample").map(Simulates, replicas)
