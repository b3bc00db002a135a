"""The likelihood of events whose density is normalised on simulated ones.

The model is then known only relative to the simulation. So all that needs the density itself, such as a projection or a
toy, comes from the simulated events with the model as their weight.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from keenfit.costs.goodness import IMPOSSIBLE, excess
from keenfit.costs.noise import poisson
from keenfit.costs.panels.records import WHOLE, View
from keenfit.costs.search_data import Leftover, Leftovers
from keenfit.costs.term import Likelihood, Term
from keenfit.costs.unbinned.distances import cell_numbers
from keenfit.costs.unbinned.term import EventsTerm
from keenfit.data import arrays
from keenfit.data.arrays import Column, column_of
from keenfit.data.events import checked_events, events_inputs
from keenfit.data.filling import fill
from keenfit.data.pairing import require_paired
from keenfit.data.ranges import inside, intervals_of
from keenfit.engine.ir.graph import ONE, Array, Node, sum_of
from keenfit.engine.runtime.caches import lazy
from keenfit.engine.runtime.kernel import Inputs
from keenfit.errors import InputError, suggest
from keenfit.models.normalisation.pieces import at_columns
from keenfit.models.normalisation.quadrature import Intervals, Panels
from keenfit.models.normalisation.simulated import SimulatedLowering, Simulation, form_of
from keenfit.solve.objectives.compiled import CompiledObjective
from keenfit.solve.space import ParameterSpace

_FEWEST = 10  # simulated events
_SAMPLED = 1 << 16  # of them: enough for a histogram that checks the fit, or for a variance
_BINS, _CELLS = 32, 64
_TILT = 1e-5


def read_simulation(
    variables: Sequence[str], axes: Sequence[Column], events: Any, weights: Any, ranges: Any, apart: Sequence[str]
) -> tuple[Simulation, tuple[Intervals, ...]]:
    """With the range of each variable, which by default just holds the data and the simulation."""
    if apart:
        raise InputError(
            f"With normalise=, the simulation says how {apart[0]} is distributed. Leave out given= and categories=, and"
            " give the simulated events that column too."
        )
    names = arrays.column_names(events)
    if (
        missing := [name for name in variables if name not in (names or ())]
        if names is not None or len(axes) > 1
        else []
    ):
        raise InputError(
            f"The simulated events in normalise have no column {missing[0]}. {suggest(missing[0], names or ())}"
        )
    if weights is None:
        weights = next(
            (name for name in ("weights", "weight") if name in (names or ()) and name not in variables), None
        )
    if isinstance(weights, str) and weights not in (names or ()):
        raise InputError(f"The simulated events have no column {weights}. {suggest(weights, names or ())}")
    data = {
        f"x{k}": column_of(f"the simulated {name}", events if names is None else events[name], axis)
        for k, (name, axis) in enumerate(zip(variables, axes, strict=True))
    }
    if weights is not None:
        data["weights"] = column_of("normalise_weights", events[weights] if isinstance(weights, str) else weights)
    data = {key: arrays.flattened(column) for key, column in data.items()}
    require_paired(data.values())
    if any(column.values.ndim != 1 for column in data.values()):
        raise InputError("The simulated events must be flat arrays: one sample serves all rows.")
    if ranges is not None and not isinstance(ranges, Mapping):
        if len(axes) > 1:
            raise InputError("With several variables, range maps the name of each that was cut to its range.")
        ranges = {variables[0]: ranges}
    if unknown := [name for name in ranges or () if name not in variables]:
        raise InputError(f"range names {unknown[0]!r}. {suggest(unknown[0], variables)}")
    cuts = [
        intervals_of("range", (ranges or {}).get(name, (None, None)), axis)
        for name, axis in zip(variables, axes, strict=True)
    ]
    columns = {name: np.array(values) for name, values in checked_events(cuts, data).inputs.columns.items()}
    shares = columns.pop("weights", np.ones(len(columns["x0"])))
    if not shares.sum() > 0 or shares.sum() ** 2 < _FEWEST * (shares @ shares):
        raise InputError(
            f"normalise needs at least {_FEWEST} simulated events in the range, or weights that are worth so many."
        )
    intervals = tuple(
        _closed(name, own, columns[f"x{k}"], axis)
        for k, (name, own, axis) in enumerate(zip(variables, cuts, axes, strict=True))
    )
    return Simulation(columns, shares / shares.sum()), intervals


def _closed(name: str, cut: Intervals, simulated: Array, axis: Column) -> Intervals:
    """With the ends of all the events in place of infinite ones."""
    low, high = float(simulated.min()), float(simulated.max())
    if arrays.is_streamed(axis.values):
        return cut
    seen = axis.values[
        np.isfinite(axis.values) & inside(axis.values, cut) & (True if axis.mask is None else ~axis.mask)
    ]
    beyond = int(((seen < low) | (seen > high)).sum())
    # A simulation of a flat phase space may be far sparser than the data near an edge, but not a hundred times.
    if beyond > 10 + 100 * len(seen) / len(simulated) and beyond > 0.002 * len(seen):
        raise InputError(
            f"{beyond:,} of the events lie beyond the simulated {name}, which runs from {low:g} to {high:g}. Apply the"
            " same selection to both, or cut both with range=."
        )
    low, high = min(low, float(seen.min(initial=low))), max(high, float(seen.max(initial=high)))
    if not low < high:
        raise InputError(f"All events have the same {name}. Write that number in the model.")
    return tuple(
        (
            a if a > -math.inf else min(low, b - (high - low) * 1e-9),
            b if b < math.inf else max(high, a + (high - low) * 1e-9),
        )
        for a, b in cut
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SimulatedTerm(EventsTerm):
    @property
    def likelihood(self) -> Likelihood:
        return super().likelihood._replace(noisy=True)

    @property
    def simulation(self) -> Simulation:
        assert self.prediction.simulation is not None
        return self.prediction.simulation

    @lazy
    def few(self) -> Simulation:
        return self.simulation.thin(_SAMPLED)

    def title(self) -> str:
        weights = self.simulation.weights
        simulated = f"{len(weights):,} {'weighted ' * bool(np.ptp(weights))}simulated ones"
        return f"{super().title().rpartition(' events in ')[0]} events, normalised on {simulated}"

    def work(self) -> float:
        lowering: Any = self.prediction.lowering
        return float(super().work() * (1 + lowering.needs_events * len(self.simulation.weights) / max(self.size, 1)))

    def weights_of(self, node: Node, values: Array, events: Simulation) -> Array:
        """(rows, simulated events): each one's part of what a density expects."""
        return self._in_events(
            self.at_points(node, values, Inputs(events.columns), np.zeros(len(values), np.int64)) * events.weights
        )

    def projection(self, values: Array, k: int, lows: Array, highs: Array, view: View | None = None) -> Array:
        prediction = self.prediction
        lowering, scale = prediction.lowering, ONE if prediction.extended else prediction.total()
        graphs = [lowering.term(term, lowering.everywhere("point")) / scale for term in lowering.terms]
        return np.asarray(self.in_bins(graphs, values, k, Panels(lows, highs), view or WHOLE)[0])

    def in_bins(self, graphs: Sequence[Node], values: Array, k: int, bins: Panels, view: View) -> Array:
        """(2, graphs, bins): the events that each of these densities expects, and the simulation's variance of that."""
        events = self.simulation
        chosen = np.all([inside(events.columns[f"x{j}"], one.intervals) for j, one in view.slices.items()], axis=0)
        parts = self._in_events(self.prediction.evaluate(graphs, values, events.columns) * (events.weights * chosen))
        return np.array([fill(events.columns[f"x{k}"], part, None, *bins) for part in parts])[:, :, 0].swapaxes(0, 1)

    def _filled(self, values: Array, bins: Mapping[int, Panels], events: Simulation) -> tuple[Array, Array]:
        """(rows, cells): the sums of the simulated events' weights, and of their squares."""
        cells, count = cell_numbers(events.columns, bins), math.prod(len(lows) for lows, _ in bins.values())
        scale = np.broadcast_to(self.inputs.scalars["share" if self.prediction.extended else "events"], len(values))
        one, sums = self if self.data.batch is None else self.rows(0), np.empty((2, len(values), count))
        for row, theta in enumerate(values):
            weights = (
                one.at_points(self.prediction.graph(), theta[None], Inputs(events.columns))[0]
                * events.weights
                * scale[row]
            )
            sums[:, row] = np.bincount(cells, weights, count), np.bincount(cells, weights * weights, count)
        return sums[0], sums[1]

    def means(self, values: Array, k: int, lows: Array, highs: Array, roughly: bool = False) -> Array:
        return self.joint_means(values, {k: Panels(lows, highs)})

    def joint_means(self, values: Array, bins: Mapping[int, Panels]) -> Array:
        return self._filled(values, bins, self.simulation)[0]

    def _means_in_check_bins(self, values: Array, k: int, roughly: bool) -> Array:
        return self._filled(values, {k: Panels(*self.bins(k, _BINS))}, self.few)[0]

    @np.errstate(all="ignore")
    def misfit(self, values: Array) -> Array:
        """The scatter of the simulation counts with the data's."""
        sample, scores = self.thin(_SAMPLED // 4), []
        for k in self.prediction.lowering.fitted:
            bins = Panels(*self.bins(k, _BINS))
            (counts, squares), (means, noise) = sample.histogram(k, *bins), sample._filled(values, {k: bins}, self.few)
            typical = squares.sum(axis=1, keepdims=True) / counts.sum(axis=1, keepdims=True)
            heaviest = np.nan_to_num(noise / means).max(axis=1, keepdims=True)
            unit = np.nan_to_num(typical, nan=1) + np.where(means > 0, noise / means, heaviest)
            # A bin that holds no simulated event might as well have held one.
            deviances = poisson.deviances(np.maximum(counts, 0) / unit, np.where(means > 0, means, heaviest) / unit)
            score = excess(deviances.sum(axis=1), 1.1 * len(bins.lows), 2.2 * len(bins.lows))
            scores.append(np.where(sample._negative_events(means) > 1, IMPOSSIBLE, np.fmin(score, IMPOSSIBLE / 4)))
        return np.asarray(np.max(scores, axis=0))

    def simplified(self, size: int) -> Term:
        return self.thin(size)

    def leftovers(self, axes: tuple[int, ...]) -> Leftovers:
        bins = {k: Panels(*self.bins(k, _CELLS if len(axes) == 1 else _BINS // 2)) for k in axes}
        places = np.indices([len(lows) for lows, _ in bins.values()]).reshape(len(axes), -1)
        middles = [np.mean(own, axis=0)[at] for own, at in zip(bins.values(), places, strict=True)]

        def leftover(values: Array, rows: Array) -> Leftover:
            deviations, variances = np.empty((2, len(values), places.shape[1]))
            for j, row in enumerate(rows.tolist()):
                one = self.thin(_SAMPLED) if self.data.batch is None else self.rows(row % self.data.batch)
                counts = np.bincount(
                    cell_numbers(one.inputs.columns, bins), one.inputs.columns.get("weights"), places.shape[1]
                )
                [means], [noise] = one._filled(values[j : j + 1], bins, self.few)
                deviations[j], variances[j] = counts - means, means + noise
            return Leftover(middles, deviations, variances, True)

        return leftover

    def _chances(self, values: Array) -> Array:
        chances = self.weights_of(self.prediction.graph(), values[None], self.simulation)[0]
        if not np.isfinite(chances).all() or (chances < 0).any():
            raise InputError(
                "Events cannot be drawn from simulated ones where their weight, or the model, is negative."
            )
        return np.asarray(chances)

    def simulate(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        """Each toy comes from a replica of the simulation, so that it differs from that as the data does."""
        self.require_memory("A toy")
        if self.weighted:
            raise InputError("Weighted events that are normalised on simulation have no toys. Use bootstrap().")
        chances, offsets = self._chances(values), self._sizes(self.mean_count(values), count, rng)
        running = (np.cumsum(chances * rng.standard_exponential(len(chances))) for _ in range(count))
        chosen = np.concatenate(
            [
                np.searchsorted(own[:-1], own[-1] * rng.random(size), "right")
                for own, size in zip(running, np.diff(offsets), strict=True)
            ]
        )
        return self.with_inputs(
            events_inputs({key: x[chosen] for key, x in self.simulation.columns.items()}, offsets), count
        )

    def expect(self, values: Array) -> Self:
        if self.weighted:
            return super().expect(values)
        chances = self.weights_of(self.prediction.graph(), values[None], self.simulation)[0]
        columns = {key: x[chances != 0] for key, x in {**self.simulation.columns, "weights": chances}.items()}
        scalars = {"events": float(chances.sum()), "gain": 1.0, "share": 1.0}
        return replace(self.with_inputs(Inputs(columns, scalars), None), on_grid=True)

    def gradient_noise(self, space: ParameterSpace, theta: Array, rows: Array) -> Array:
        share = len(self.few.weights) / len(self.simulation.weights)
        return np.array([share * one @ one.T for one in self.influences(space, theta, rows)])

    def influences(self, space: ParameterSpace, theta: Array, rows: Array) -> Iterator[Array]:
        """For each problem, (parameters, the ``few``): what each adds to the gradient, through the means it enters."""
        if self.data.partitions is not None:
            yield from self.thin(_SAMPLED).influences(space, theta, rows)
            return
        lowering, events = self.prediction.lowering, self.few
        assert isinstance(lowering, SimulatedLowering)
        groups: dict[str, list[Node]] = {}
        for term in lowering.terms:
            groups.setdefault(lowering.tilt_of(term), []).append(
                form_of(term) * (ONE if term.normalised else term.coefficient)
            )
        objective = self.local_objective(space, False)
        assert isinstance(objective, CompiledObjective)
        responses = {}
        for tilt in groups:
            above, below = (objective.with_scalars({tilt: 1 + step}).gradients(theta, rows) for step in (_TILT, -_TILT))
            responses[tilt] = (above.value - below.value) / (2 * _TILT), (above.gradient - below.gradient) / (2 * _TILT)
        for j, values in enumerate(space.to_user(theta)):
            influence = np.zeros((len(values), len(events.weights)))
            for tilt, forms in groups.items():
                jet = self.prediction.with_gradient(
                    at_columns(sum_of(forms), len(self.axes)), values, events.columns, often=True
                )
                with np.errstate(all="ignore"):
                    jet[1:] *= space.transform.slopes(values)[:, None]
                    mean = jet @ events.weights
                    ratio, slopes = jet[0] / mean[0], (jet[1:] - jet[0] * mean[1:, None] / mean[0]) / mean[0]
                    influence += np.nan_to_num(
                        responses[tilt][1][j][:, None] * (ratio - 1) + responses[tilt][0][j] * slopes
                    )
            yield influence * events.weights * space.free[:, None]


OnSimulation = SimulatedTerm


def on_simulation(term: Term) -> OnSimulation | None:
    return term if isinstance(term, SimulatedTerm) else None
