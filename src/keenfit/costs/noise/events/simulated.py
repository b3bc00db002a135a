"""This noise model serves events whose density is normalised on simulated ones, which scatter too."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from keenfit.costs.columns import Columns
from keenfit.costs.goodness import IMPOSSIBLE
from keenfit.costs.noise import poisson
from keenfit.costs.noise.events.process import PointProcess
from keenfit.costs.noise.events.toys import offsets_of_toys
from keenfit.costs.term import Likelihood
from keenfit.costs.unbinned.check_bins import CHECK_BINS, CHECK_EVENTS, score_of
from keenfit.costs.unbinned.events import Events
from keenfit.costs.unbinned.objections import negative_events
from keenfit.engine.ir.graph import ONE, Array, Node, sum_of
from keenfit.errors import InputError
from keenfit.models.normalisation.pieces import at_columns
from keenfit.models.normalisation.simulated import SimulatedLowering, Simulation, form_of
from keenfit.models.prediction import Prediction
from keenfit.solve.space import ParameterSpace

if TYPE_CHECKING:
    from keenfit.costs.modelled import AnyTerm

SAMPLED = 1 << 16  # events: enough for a histogram that checks the fit, or for a variance
_TILT = 1e-5  # the relative change of a normalisation, by which the response to it is measured
_MOST_NEGATIVE = 1.0  # expected events below 0; a simulation with negative weights has some by chance
_WORST_MISFIT = IMPOSSIBLE / 4  # it keeps a bad fit apart from an impossible one


@dataclass(frozen=True)
class ProcessOnSimulation(PointProcess):
    """The model is known only relative to the simulation, so toys are simulated events with it as their weight."""

    def likelihood(self, term: AnyTerm) -> Likelihood:
        return super().likelihood(term)._replace(noisy=True)

    def _normalisation(self, term: AnyTerm) -> str:
        weights = term.predictor.simulation.weights
        noun = "weighted simulated ones" if np.ptp(weights) else "simulated ones"
        return f", normalised on {len(weights):,} {noun}"

    def simulate(self, term: AnyTerm, values: Array, count: int, rng: np.random.Generator) -> Events:
        """Return toys that each come from a replica of the simulation, and so differ from it as the data does."""
        data: Events = term.data
        if data.weighted:
            raise InputError("Weighted events that are normalised on simulation have no toys. Use bootstrap().")
        chances = _expected_of_each(term, values)
        if not np.isfinite(chances).all() or (chances < 0).any():
            raise InputError(
                "Events cannot be drawn from simulated ones where their weight, or the model, is negative."
            )
        offsets = offsets_of_toys(term, term.predictor.mean_count(data, values), count, rng)
        chosen = []
        for size in np.diff(offsets):
            running = np.cumsum(chances * rng.standard_exponential(len(chances)))
            chosen.append(np.searchsorted(running[:-1], running[-1] * rng.random(size), "right"))
        return data.with_events(_some(term.predictor.simulation, np.concatenate(chosen)), offsets)

    def _expected_events(self, term: AnyTerm, values: Array) -> Events:
        chances = _expected_of_each(term, values)
        used = chances != 0
        data: Events = term.data
        return data.on_nodes(_some(term.predictor.simulation, used), chances[used], float(chances.sum()))

    def misfit(self, term: AnyTerm, values: Array) -> Array:
        sample = term.data.thinned(CHECK_EVENTS)
        return np.asarray(np.max([_misfit_along(k, term, sample, values) for k in term.prediction.lowering.fitted], 0))

    def gradient_noise(self, term: AnyTerm, space: ParameterSpace, theta: Array, rows: Array) -> Array:
        share = len(term.predictor.few.weights) / len(term.predictor.simulation.weights)
        return np.array([share * one @ one.T for one in self.influences(term, space, theta, rows)])

    def influences(self, term: AnyTerm, space: ParameterSpace, theta: Array, rows: Array) -> Iterator[Array]:
        """Yield for each problem what each of the few simulated events adds to the gradient, through the means.

        The shape is (parameters, events).
        """
        if term.data.partitions is not None:
            term = term.thin(SAMPLED)
        few: Simulation = term.predictor.few
        objective = self.objective(term, space, False)
        means = []
        for tilt, graph in _averaged_graphs(term.prediction).items():
            above = objective.with_scalars({tilt: 1 + _TILT}).gradients(theta, rows)
            below = objective.with_scalars({tilt: 1 - _TILT}).gradients(theta, rows)
            of_value = (above.value - below.value) / (2 * _TILT)
            of_gradient = (above.gradient - below.gradient) / (2 * _TILT)
            means.append((graph, of_value, of_gradient))
        for j, values in enumerate(space.to_user(theta)):
            influence = np.zeros((len(values), len(few.weights)))
            for graph, of_value, of_gradient in means:
                jet = term.prediction.with_gradient(graph, values, few.columns, often=True)
                with np.errstate(all="ignore"):
                    jet[1:] *= space.transform.slopes(values)[:, None]
                    ratios, slopes = _relative_to_mean(jet, few.weights)
                    influence += np.nan_to_num(of_gradient[j][:, None] * (ratios - 1) + of_value[j] * slopes)
            yield influence * few.weights * space.free[:, None]


def _some(simulation: Simulation, chosen: Array) -> Columns:
    return {key: x[chosen] for key, x in simulation.columns.items()}


def _expected_of_each(term: AnyTerm, values: Array) -> Array:
    """Return each simulated event's part of what the density expects."""
    density = term.predictor
    return np.asarray(density.weights_of(density.simulation, values) * density.scale(term.data))


@np.errstate(all="ignore")
def _misfit_along(k: int, term: AnyTerm, sample: Events, values: Array) -> Array:
    """Return the misfit of each row's histogram in one variable. The scatter of the simulation counts too."""
    bins = term.predictor.bins(k, CHECK_BINS)
    counts, squares = sample.histogram(k, bins)
    means, noise = term.predictor.filled(sample, values, {k: bins}, term.predictor.few)
    of_data = np.nan_to_num(squares.sum(axis=1, keepdims=True) / counts.sum(axis=1, keepdims=True), nan=1)
    heaviest = np.nan_to_num(noise / means).max(axis=1, keepdims=True)
    weight = of_data + np.where(means > 0, noise / means, heaviest)
    # A bin that holds no simulated event might as well have held one.
    deviances = poisson.deviances(np.maximum(counts, 0) / weight, np.where(means > 0, means, heaviest) / weight)
    score = np.fmin(score_of(deviances.sum(axis=1), len(bins.lows)), _WORST_MISFIT)
    return np.where(negative_events(sample, means) > _MOST_NEGATIVE, IMPOSSIBLE, score)


def _averaged_graphs(prediction: Prediction) -> dict[str, Node]:
    """Return each graph whose mean over the simulation normalises the model, under the number that scales that mean."""
    lowering = prediction.lowering
    assert isinstance(lowering, SimulatedLowering)
    groups: dict[str, list[Node]] = {}
    for component in lowering.terms:
        coefficient = ONE if component.normalised else component.coefficient
        groups.setdefault(lowering.tilt_of(component), []).append(form_of(component) * coefficient)
    return {tilt: at_columns(sum_of(forms), len(prediction.intervals)) for tilt, forms in groups.items()}


def _relative_to_mean(jet: Array, weights: Array) -> tuple[Array, Array]:
    """Return each event's value over the mean of all, and the derivatives of that, from values with their gradients."""
    mean = jet @ weights
    return jet[0] / mean[0], (jet[1:] - jet[0] * mean[1:, None] / mean[0]) / mean[0]
