"""This noise model says that events fall independently of each other, as their density says."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from keenfit.costs.experiment import Distances
from keenfit.costs.noise.base import Noise, first_fault
from keenfit.costs.noise.events.forms import likelihood_forms, log_density
from keenfit.costs.noise.events.misfit import misfit_of_events
from keenfit.costs.term import Family
from keenfit.costs.unbinned.events import Events
from keenfit.data.ranges import describe
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.solve.objectives.compiled import CompiledObjective
from keenfit.solve.space import ParameterSpace

if TYPE_CHECKING:
    from keenfit.costs.unbinned.density import EventsTerm

_NOTABLE = 0.01  # of a signal; less of it beyond the nodes is the error of their quadrature


@dataclass(frozen=True)
class PointProcess(Noise):
    """The number of events is a Poisson number if the fit is extended, and is else taken from the data."""

    name = "Unbinned"
    family = Family.EVENTS
    is_counting = True

    def title(self, term: EventsTerm) -> str:
        data = term.data
        kind = "Extended unbinned fit" if term.prediction.extended else "Unbinned fit"
        count = f"{data.size:,}" if data.batch is None else f"up to {data.size:,}"
        noun = "weighted events" if data.weighted else "events"
        return f"{kind}: {term.model.text} on {count} {noun}{self._normalisation(term)}"

    def _normalisation(self, term: EventsTerm) -> str:
        """Return the end of the title, which says where the density is normalised."""
        return " in " + " × ".join(describe(ranges) for ranges in term.prediction.intervals if ranges)

    def objective(self, term: EventsTerm, space: ParameterSpace, rough: bool) -> CompiledObjective:
        data = term.data
        density = term.predictor
        prediction = density.prediction
        has_weights = data.weights is not None
        forms = likelihood_forms(prediction.lowering, prediction.extended, has_weights, density.smooth, data.on_grid)
        return density.objective(forms.loss, data.selection.inputs, space, rough, forms.scores)

    def fault(self, term: EventsTerm, values: Array) -> str:
        from keenfit.costs.unbinned.discrete import whole_numbers

        [logs] = term.at_data(log_density(term.prediction.graph()), values[None])
        cause = first_fault(term, logs, "0, negative or NaN at the event")
        advice = whole_numbers(term, has_failed=True)
        return f"{cause}. {advice[0].message.rstrip('.')}" if advice else cause

    # Other data

    def simulate(self, term: EventsTerm, values: Array, count: int, rng: np.random.Generator) -> Events:
        from keenfit.costs.noise.events.toys import toys_of

        return toys_of(term, values, count, rng)

    def resample(self, term: EventsTerm, values: Array, count: int, rng: np.random.Generator) -> Events:
        from keenfit.costs.noise.events.toys import offsets_of_toys

        data = term.data
        offsets = offsets_of_toys(term, data.size, count, rng)
        return data.with_events(data.only(rng.integers(data.size, size=offsets[-1])).columns, offsets)

    def expect(self, term: EventsTerm, values: Array) -> EventsTerm:
        if term.data.weighted:
            raise InputError(
                "The data that a weighted fit expects is unknown: the model does not say how the weights are"
                " distributed. For a limit, fit a weighted histogram of the events."
            )
        return term.with_data(self._expected_events(term, values))

    def _expected_events(self, term: EventsTerm, values: Array) -> Events:
        from keenfit.costs.noise.events.toys import expected_events

        return expected_events(term, values)

    def expectations(self, term: EventsTerm, null: Array, other: Array) -> tuple[Array, Array]:
        without = term.data.weights_or_ones
        present = without * term.means(other[None])[0] / term.means(null[None])[0]
        # The part of a signal that lies where nothing else is expected has no nodes of its own.
        beyond = term.predictor.mean_count(term.data, other) - present.sum()
        if beyond > _NOTABLE * abs(present - without).sum():
            return np.append(without, 0), np.append(present, beyond)
        return without, present

    # How well it fits

    def misfit(self, term: EventsTerm, values: Array) -> Array:
        return misfit_of_events(term.predictor, term.data, values)

    def distances(self, term: EventsTerm, toys: EventsTerm) -> Distances:
        from keenfit.costs.noise.events.distances import distances, equally_filled_bins

        return partial(distances, equally_filled_bins(term, toys.data))
