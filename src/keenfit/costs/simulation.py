"""A cost can make up other data: toys and Asimov data from its models, and replicas from its own data."""

from __future__ import annotations

from typing import Literal

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.experiment import Experiment, Stacked
from keenfit.costs.modelled import ModelTerm
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError

Resample = Literal["data", "templates", "both"]


def _require_experiments(cost: Cost, lack: str) -> None:
    for term in cost.terms:
        if not isinstance(term, Experiment):
            raise InputError(f"{term.title()} {lack}.")


def simulate(cost: Cost, values: Array, count: int, rng: np.random.Generator) -> Cost:
    """Return a batch of toys that are drawn from the models."""
    _require_experiments(cost, "cannot be simulated")
    return cost.map(Experiment, lambda term, places: term.simulate(values[places], count, rng))


def expect(cost: Cost, values: Array) -> Cost:
    """Return the cost with the data that its models expect in place of the real data (the Asimov data)."""
    _require_experiments(cost, "has no model to say what data it expects")
    return cost.map(Experiment, lambda term, places: term.expect(values[places]))


def resample(cost: Cost, values: Array, count: int, rng: np.random.Generator, what: Resample) -> Cost:
    """Return a batch of replicas of the data, of the templates, or of both."""

    def replicas(term: Experiment, places: Array) -> Experiment:
        if what != "templates":
            term = term.resample(values[places], count, rng)
        if what != "data" and isinstance(term, Stacked):
            term = term.redraw_templates(count, rng)
        return term

    _require_experiments(cost, "has no data to resample")
    return cost.map(Experiment, replicas)


def expectations(asimov: Cost, null: Array, other: Array) -> list[tuple[Array, Array]]:
    """Return the effective events at two sets of parameters, for each term of the Asimov data that counts events."""
    found = [term.expectations(null[places], other[places]) for term, places in asimov.having(Experiment)]
    return [pair for pair in found if pair is not None]


def is_read_in_pieces(cost: Cost) -> bool:
    """Return whether a term's data is not in memory, so that no toys can be made of it."""
    return any(term.data.partitions for term, _ in cost.having(ModelTerm))
