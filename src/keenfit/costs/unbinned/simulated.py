"""This predictor reads a model as a density relative to that of some simulated events.

All that needs the density itself, such as a projection, comes from those events with the model as their weight.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from keenfit.costs.columns import Data
from keenfit.costs.modelled import ModelTerm
from keenfit.costs.noise.events.simulated import SAMPLED
from keenfit.costs.panels.records import WHOLE, View
from keenfit.costs.search_data import Leftover, Leftovers, Searchable
from keenfit.costs.term import Term
from keenfit.costs.unbinned.check_bins import CHECK_BINS
from keenfit.costs.unbinned.density import Density, EventsTerm
from keenfit.costs.unbinned.events import Events, Filled, cell_numbers, grid_of
from keenfit.costs.unbinned.searching import EventsSearch
from keenfit.data.filling import fill
from keenfit.data.ranges import inside
from keenfit.engine.ir.graph import ONE, Array, Node
from keenfit.engine.runtime.caches import lazy
from keenfit.engine.runtime.kernel import Inputs
from keenfit.engine.runtime.unchanging import unchanging
from keenfit.models.normalisation.quadrature import Panels
from keenfit.models.normalisation.simulated import SimulatedLowering, Simulation
from keenfit.models.prediction import Prediction
from keenfit.solve.space import ParameterSpace

_CELLS_OF_ONE = 64  # in which a search looks for what is left over, along one variable
_CELLS_OF_TWO = 16  # and along each of two


@unchanging()
class SimulatedDensity(Density):
    """The model is normalised by its mean over the simulated events."""

    @property
    def simulation(self) -> Simulation:
        assert self.prediction.simulation is not None
        return self.prediction.simulation

    @lazy
    def few(self) -> Simulation:
        """Return as many of the simulated events as a check needs."""
        return self.simulation.thin(SAMPLED)

    def work(self, data: Data) -> float:
        lowering = self.prediction.lowering
        assert isinstance(lowering, SimulatedLowering)
        simulated = len(self.simulation.weights) if lowering.needs_events else 0
        return super().work(data) * (1 + simulated / max(data.size, 1))

    def weights_of(self, events: Simulation, values: Array) -> Array:
        """Return each simulated event's part of the model's integral."""
        return np.asarray(self.evaluate(self.graph(), values[None], Inputs(events.columns))[0] * events.weights)

    def in_bins(self, data: Events, graphs: Sequence[Node], values: Array, k: int, bins: Panels, view: View) -> Filled:
        """Return the events that each of these densities expects in the bins, and the simulation's variance of that."""
        events = self.simulation
        x = Events.x.among(events.columns)
        is_shown = np.all([inside(x[j], own.intervals) for j, own in view.slices.items()], axis=0)
        weights = self.prediction.evaluate(graphs, values, events.columns) * (events.weights * is_shown)
        sums, squares = zip(*(fill(x[k], own, None, *bins) for own in self.in_events(data, weights)), strict=True)
        return Filled(np.concatenate(sums), np.concatenate(squares))

    def filled(self, data: Events, values: Array, bins: Mapping[int, Panels], events: Simulation) -> Filled:
        """Return what the model expects in the grid of these bins, and the simulation's variance of that."""
        cells = cell_numbers(events.columns, bins)
        count = math.prod(len(own.lows) for own in bins.values())
        found = Filled(np.empty((len(values), count)), np.empty((len(values), count)))
        for row, scale in enumerate(np.broadcast_to(self.scale(data), len(values))):
            weights = self.weights_of(events, values[row]) * scale
            found.counts[row] = np.bincount(cells, weights, count)
            found.squares[row] = np.bincount(cells, weights * weights, count)
        return found

    def projection(self, data: Events, values: Array, k: int, bins: Panels, view: View | None = None) -> Array:
        lowering = self.prediction.lowering
        total = ONE if self.prediction.extended else self.prediction.total()
        graphs = [lowering.term(component, lowering.everywhere("point")) / total for component in lowering.terms]
        return self.in_bins(data, graphs, values, k, bins, view or WHOLE).counts

    def means(self, data: Events, values: Array, k: int, bins: Panels, roughly: bool = False) -> Array:
        return self.joint_means(data, values, {k: bins})

    def joint_means(self, data: Events, values: Array, bins: Mapping[int, Panels]) -> Array:
        return self.filled(data, values, bins, self.simulation).counts

    def means_in_check_bins(self, data: Events, values: Array, k: int, roughly: bool) -> Array:
        return self.filled(data, values, {k: self.bins(k, CHECK_BINS)}, self.few).counts

    def searchable(self, term: EventsTerm) -> Searchable:
        return _SimulatedSearch(term)


class _SimulatedSearch(EventsSearch):
    """The model has no integrals over bins, so the search works on samples of the events and of the simulation."""

    def simplified(self, size: int) -> Term:
        return self.term.thin(size)

    def leftovers(self, axes: tuple[int, ...]) -> Leftovers:
        data = self.term.data
        density = self.term.predictor
        assert isinstance(density, SimulatedDensity)
        bins = {k: density.bins(k, _CELLS_OF_ONE if len(axes) == 1 else _CELLS_OF_TWO) for k in axes}
        middles = [np.mean(cells, axis=0) for cells in grid_of(bins).values()]

        def leftover(values: Array, rows: Array) -> Leftover:
            deviations, variances = np.empty((2, len(values), len(middles[0])))
            for j, row in enumerate(rows.tolist()):
                sample = data.thinned(SAMPLED) if data.batch is None else data.rows(row % data.batch)
                [means], [noise] = density.filled(sample, values[j : j + 1], bins, density.few)
                deviations[j] = sample.grid_histogram(bins, sample.weights)[0] - means
                variances[j] = means + noise
            return Leftover(middles, deviations, variances, True)

        return leftover


class OnSimulation(NamedTuple):
    """A term is normalised on this simulation. ``influences`` gives what each of its ``few`` adds to the gradient."""

    prediction: Prediction
    simulation: Simulation
    few: Simulation
    influences: Callable[[ParameterSpace, Array, Array], Iterator[Array]]


def on_simulation(term: Term) -> OnSimulation | None:
    """Return what a term is normalised on, or None unless that is simulated events."""
    if not isinstance(term, ModelTerm) or not isinstance(term.predictor, SimulatedDensity):
        return None
    density = term.predictor
    return OnSimulation(density.prediction, density.simulation, density.few, partial(term.noise.influences, term))
