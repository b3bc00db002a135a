"""The likelihood of individual events."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller
from typing import Any, Self

import numpy as np

from keenfit.costs.goodness import IMPOSSIBLE, excess
from keenfit.costs.modelled import (
    ModelTerm,
)
from keenfit.costs.noise import poisson
from keenfit.costs.panels.records import Image, Panel, View
from keenfit.costs.search_data import Leftovers, SearchData
from keenfit.costs.term import Family, Likelihood, Term
from keenfit.costs.unbinned.check_bins import CHECK_BINS, CheckBins, check_bins, score_of
from keenfit.costs.unbinned.discrete import whole_numbers, yields_in_each_category
from keenfit.costs.unbinned.distances import distances, equally_filled_bins
from keenfit.costs.unbinned.forms import likelihood_forms, log_density
from keenfit.costs.unbinned.given import differing_terms, refuse_varying_yield, typical_values
from keenfit.data.events import events_inputs
from keenfit.data.filling import even_bins, fill
from keenfit.data.guard import Guard
from keenfit.data.ranges import cells_around, describe
from keenfit.data.selection import Selection
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.engine.runtime.kernel import Inputs
from keenfit.errors import Finding, InputError, stated
from keenfit.models.model import variable
from keenfit.models.normalisation.pieces import Treatment
from keenfit.models.normalisation.projection import project
from keenfit.models.normalisation.quadrature import Intervals, Panels, is_discrete
from keenfit.models.normalisation.refinement import refine
from keenfit.models.prediction import Prediction
from keenfit.models.sampling import Sampler
from keenfit.solve.estimate import Estimate
from keenfit.solve.objective import Objective
from keenfit.solve.objectives.compiled import CompiledObjective
from keenfit.solve.space import ParameterSpace

_MOST_EXPECTED = 1 << 21  # weighted points that stand for the data that a model expects
_MOST_DRAWN, _MOST_OVER_DATA = 10**8, 100  # toys may have so many events at once, or so many times the data's
_CHECK_EVENTS = 1 << 14
_WEIGHT_SPAN = 20.0  # how far a toy's weights may lie from the typical one; lighter ones add work but no variance
_NEGATIVE = 0.25  # expected events below 0; each one lowers the cost by 2 for nothing
_SPIKE = 9.0  # in the logarithm, above what all the events would give if they were spread evenly
_CHANCE_MISFIT = 2.0  # standard deviations; up to here a rough integral over the bins is good enough


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EventsTerm(ModelTerm):
    on_grid: bool = False  # the events are the weighted nodes of a quadrature rule, not a sample
    lacks_weights: bool = False  # it was given weights, but has no event to show how large they are
    empty_weighted_rows: Array | None = None  # they are among the bad rows, but can be sets of a global fit

    @property
    def weighted(self) -> bool:
        return "weights" in self.inputs.columns and not self.on_grid

    @property
    def likelihood(self) -> Likelihood:
        return Likelihood(
            Family.EVENTS, self.weighted, compiled=not self.model.functions, exact=self.is_exact, smooth=self.smooth
        )

    def title(self) -> str:
        kind = "Extended unbinned fit" if self.prediction.extended else "Unbinned fit"
        ranges = " × ".join(describe(ranges) for ranges in self.prediction.intervals if ranges)
        count = f"{'up to ' * (self.data.batch is not None)}{self.size:,}"
        return f"{kind}: {self.model.text} on {count} {'weighted ' * self.weighted}events in {ranges}"

    def with_data_of(self, other: Any) -> Self:
        return replace(super().with_data_of(other), on_grid=other.on_grid)

    def merged(self) -> Self:
        return replace(self, data=Selection(events_inputs(dict(self.inputs.columns), None), Guard(), 0))

    def local_objective(self, space: ParameterSpace, rough: bool) -> Objective:
        form, scores = likelihood_forms(
            self.prediction.lowering,
            self.prediction.extended,
            "weights" in self.inputs.columns,
            self.smooth,
            self.on_grid,
        )
        return CompiledObjective(
            form, self.bound(), space, self.model.callers((space.lower, space.upper), rough), scores
        )

    def on_piece(self, inputs: Inputs) -> Self:
        share = inputs.scalars["events"] / self.inputs.scalars["events"]
        return self.with_inputs(inputs.updated(gain=self.inputs.scalars["gain"], share=share), None)

    def thin(self, size: int) -> Self:
        if self.data.batch is not None or self.on_grid or (self.size < 2 * size and self.data.partitions is None):
            return self
        step = max(self.inputs.length // size, 1)
        part = self.inputs.points(slice(step // 2, None, step))
        events = part.columns["weights"].sum() if self.weighted else part.length
        share, scalars = events / self.inputs.scalars["events"], self.inputs.scalars
        if not share > 0:
            return self
        estimate = part.updated(events=events, share=scalars["share"] * share, gain=scalars["gain"] / share)
        return self.with_inputs(estimate, None)

    @lazy
    def given(self) -> list[str]:
        return [f"x{k}" for k, ranges in enumerate(self.prediction.intervals) if not ranges]

    def span(self, k: int) -> Intervals:
        """The range of a variable, with the data's own ends in place of infinite ones."""
        ranges = self.prediction.intervals[k]
        if is_discrete(ranges):
            lows, highs = cells_around(ranges)
            return ((lows[0], highs[-1]),)
        if math.isfinite(ranges[-1][1] - ranges[0][0]):
            return ranges
        least, most = self.prediction.anchors[k][[0, -1]]
        margin = 0.05 * (most - least) or 1.0
        ends = [
            (
                low if low > -math.inf else min(least, high) - margin,
                high if high < math.inf else max(most, low) + margin,
            )
            for low, high in ranges
        ]
        return tuple(ends)

    def bins(self, k: int, count: int) -> tuple[Array, Array]:
        """About ``count`` equal bins across the span, or one for each category: their low and high edges."""
        ranges = self.prediction.intervals[k]
        return cells_around(ranges) if is_discrete(ranges) else even_bins(self.span(k), count)

    def histogram(self, k: int, lows: Array, highs: Array) -> tuple[Array, Array]:
        """(rows, bins) sums of weights and of their squares."""
        if self.data.partitions is not None:
            counts, squares = np.sum(self.in_pieces(methodcaller("histogram", k, lows, highs)), axis=0)
            return counts, squares
        inputs = self.inputs
        return fill(inputs.columns[f"x{k}"], inputs.columns.get("weights"), inputs.offsets, lows, highs)

    def projection(self, values: Array, k: int, lows: Array, highs: Array, view: View | None = None) -> Array:
        """(terms, bins): the sum of weights that each term of the model expects."""
        view = view or View(given=typical_values(self.inputs.columns, self.given))
        shares = view.share * project(self.prediction, values, k, lows, highs, view.given, view.slices)
        return np.asarray(shares * self.inputs.scalars["share" if self.prediction.extended else "events"])

    def means(self, values: Array, k: int, lows: Array, highs: Array, roughly: bool = False) -> Array:
        """(rows, bins): the sum of weights that the model expects. ``roughly`` is blind to peaks far narrower than a
        bin."""
        prediction = self.prediction
        if self.given or (prediction.panels and not roughly):
            rows = [self if self.data.batch is None else self.rows(row) for row in range(len(values))]
            return np.array(
                [one.projection(v, k, lows, highs).sum(axis=0) for one, v in zip(rows, values, strict=True)]
            )
        how: Treatment = "bin"
        bins = Inputs({f"low{k}": lows, f"high{k}": highs})
        categories = prediction.lowering.categories.get(k)
        if categories is not None and not categories.written_out and len(categories.values) == len(lows):
            own = np.array(categories.values)
            if ((lows <= own) & (own < highs)).all():  # then no bin needs a sum over all the categories
                how = "point"
                bins = Inputs({f"x{k}": own})
        shares = self.at_points(prediction.graph(*prediction.lowering.along(k, how)), values, bins)
        return self._in_events(shares)

    def joint_means(self, values: Array, bins: Mapping[int, Panels]) -> Array:
        """(rows, cells): in proportion to what the model expects in the grid of these bins."""
        places = np.indices([len(lows) for lows, _ in bins.values()]).reshape(len(bins), -1)
        columns = {
            f"{side}{k}": ends[at]
            for (k, pair), at in zip(bins.items(), places, strict=True)
            for side, ends in zip(("low", "high"), pair, strict=True)
        }
        how = ["bin" if k in bins else other for k, other in enumerate(self.prediction.lowering.everywhere("range"))]
        return self.at_points(self.prediction.graph(*how), values, Inputs(columns))

    def misfit(self, values: Array) -> Array:
        """From coarse histograms of a sample of the events: enough to tell a wrong minimum from the right one."""
        plain = None if self.lacks_weights else self._plain_misfit(values)
        if plain is not None:
            return plain
        sample, roughly = self.thin(_CHECK_EVENTS), self.data.batch is not None and bool(self.prediction.panels)
        worst = None
        for k in self.prediction.lowering.fitted:
            lows, highs = self.bins(k, CHECK_BINS)
            counts, squares = sample.histogram(k, lows, highs)
            means = sample._means_in_check_bins(values, k, roughly)
            if self.weighted:
                agreement = poisson.weighted_agreement(counts, squares, means, len(lows), 0)
                score = excess(agreement.chi2, agreement.mean, agreement.variance)
            else:
                score = score_of(poisson.summed_deviances(counts, means), len(lows))
            if self.lacks_weights or self.weighted:
                score = np.where(squares.any(axis=-1), score, self._misfit_of_no_events(means))
            if means.item(means.argmin()) < 0:
                score[sample._negative_events(means) > _NEGATIVE] = IMPOSSIBLE
            worst = score if worst is None else np.maximum(worst, score)
        assert worst is not None
        if worst.item(worst.argmax()) < _CHANCE_MISFIT:
            return worst
        worst = np.fmin(worst, IMPOSSIBLE)
        for row in np.flatnonzero(worst > _CHANCE_MISFIT).tolist() if roughly else ():
            worst[row] = self.rows(row).misfit(values[row : row + 1])[0]
        return worst

    def _misfit_of_no_events(self, means: Array) -> Array:
        """Return the misfit of weighted samples if they are empty: that of the events which their weights stand for."""
        expected = means * np.reshape(self.inputs.scalars["gain"], (-1, 1))
        return score_of(poisson.summed_deviances(np.zeros(expected.shape), expected), expected.shape[-1])

    def _plain_misfit(self, values: Array) -> Array | None:
        """The same in one native call, if there is one short column of events and they fit."""
        inputs = self.data.inputs
        if len(inputs.columns) > 1 or self.data.batch is not None or self.data.partitions is not None:
            return None
        bins = self._check_bins(0) if len(values) == 1 and self.size < 2 * _CHECK_EVENTS else None
        if bins is None or bins.call is None:
            return None
        events = inputs.scalars["share" if self.prediction.extended else "events"]
        deviance, least = bins.compare(np.ascontiguousarray(values), inputs.columns["x0"], events)
        score = math.cbrt(deviance) * bins.slope + bins.offset
        return np.array([score]) if least >= 0 and score < _CHANCE_MISFIT else None

    def _check_bins(self, k: int) -> CheckBins | None:
        prediction = self.prediction
        if () in prediction.intervals or prediction.model.functions or not self.is_exact:
            return None
        if k in prediction.lowering.categories:
            return None
        how = prediction.lowering.along(k, "bin") if len(prediction.intervals) > 1 else ("bin",)
        node = prediction.stable(prediction.graph(*how))
        scalars = tuple(prediction.scalars.items())
        return check_bins(node, k, self.span(k), scalars, prediction.lowering.contents, len(prediction.model.names))

    def _means_in_check_bins(self, values: Array, k: int, roughly: bool) -> Array:
        if (bins := self._check_bins(k)) is None:
            return self.means(values, k, *self.bins(k, CHECK_BINS), roughly)
        return self._in_events(bins.shares(np.ascontiguousarray(values), np.arange(len(values)))[0][:, 0])

    def _in_events(self, shares: Array) -> Array:
        events = self.data.inputs.scalars["share" if self.prediction.extended else "events"]
        return np.asarray(shares * (events[:, None] if isinstance(events, np.ndarray) else events))

    def _negative_events(self, means: Array) -> Array:
        return np.asarray(-np.minimum(means, 0).sum(axis=-1) * self.inputs.scalars["gain"])

    def check(self, values: Array, errors: Callable[[], Array], row: int, remembered: Container[Any]) -> Self:
        if self.given:
            one = self if self.data.batch is None else self.rows(row)
            refuse_varying_yield(self.prediction, one.thin(_CHECK_EVENTS).inputs.columns, one.size, values, errors())
        return super().check(values, errors, row, remembered)

    def impossible(self, values: Array) -> Array:
        one = self if self.data.batch is None else self.rows(int(np.argmax(self.inputs.scalars["events"])))
        tables = (one._means_in_check_bins(values, k, True) for k in self.prediction.lowering.fitted)
        return np.asarray(np.any([one._negative_events(means) > _NEGATIVE for means in tables], axis=0))

    def rows_in_doubt(self, rows: Array, misfit: Array) -> Array:
        if () in self.prediction.intervals:  # it has a given variable
            return rows
        worst = misfit.item(misfit.argmax() if len(misfit) > 1 else 0)
        return rows[:0] if worst < IMPOSSIBLE / 2 else rows[misfit[rows] > IMPOSSIBLE / 2]

    def objections(self, values: Array, free: Array, rows: Array, misfit: Array) -> list[tuple[int, Finding]]:
        found = []
        for row in rows.tolist():
            one = self if self.data.batch is None else self.rows(row)
            findings = one._negative_density(values[row], free) if misfit[row] > IMPOSSIBLE / 2 else []
            if self.given:
                sample = one.thin(4 * _CHECK_EVENTS)
                findings += differing_terms(
                    self.prediction, sample.inputs.columns, sample.size / one.size, values[row], free
                )
            found += [(row, finding) for finding in findings]
        return found

    def _negative_density(self, values: Array, free: Array) -> list[Finding]:
        for k in self.prediction.lowering.fitted:
            lows, highs = self.bins(k, CHECK_BINS)
            if self._negative_events(means := self.means(values[None], k, lows, highs)[0]) > _NEGATIVE:
                message = (
                    f"At {stated(self.model.names, values)} the density is negative around {self.model.variables[k]} ="
                    f" {(lows + highs)[np.argmin(means)] / 2:.4g}, where no event holds it up, so this is no true"
                    " likelihood. Give limits that keep it positive, narrow the range, or use a shape that cannot be"
                    " negative, such as bernstein."
                )
                return [Finding("not-converged", message, tuple(itertools.compress(self.model.names, free)))]
        return []

    def fault(self, values: Array) -> str:
        logs = self.at_points(log_density(self.prediction.graph()), values[None])[0]
        advice = [f". {finding.message.rstrip('.')}" for finding in whole_numbers(self, 1)[:1]]
        return "".join([self._fault_among(logs, "x0", "0, negative or NaN at the event"), *advice])

    def remarks(self, values: Array, free: Array, valid: bool) -> list[Finding]:
        return whole_numbers(self) + yields_in_each_category(self)

    def collapse(self, values: Array, free: Array) -> Finding | None:
        if not (self.size and self.prediction.lowering.continuous):
            return None
        logs = np.nan_to_num(self.at_points(log_density(self.prediction.graph()), values[None])[0], nan=-np.inf)
        even = sum(math.log(np.ptp(self.span(k)) or 1.0) for k in self.prediction.lowering.fitted)
        if not logs.max() + even - math.log(self.size) * self.prediction.extended > _SPIKE:
            return None
        names, event = self.model.names, int(np.argmax(logs))
        sizes, widths = np.where(free, abs(values), np.inf), np.isin(names, list(self.structure.widths))
        name = names[int(np.argmin(np.where(widths, sizes, np.inf) if widths.any() else sizes))]
        index = event if self.data.kept is None else int(self.data.kept[event])
        message = (
            f"{name} collapses to 0 on the event at {self.inputs.columns['x0'][event]:.6g} (index {index}), where the"
            f" likelihood has no bound. Give {name} a lower limit, such as the resolution, or use fewer components."
        )
        return Finding("collapsed", message, (name,), (index,))

    def search_data(self, values: Array | None) -> SearchData | None:
        if not self.size:
            return None
        sample = self.thin(2048)
        columns, heights = sample.inputs.columns, np.ones(sample.size)
        for k in self.prediction.lowering.fitted:
            lows, highs = self.bins(k, 64)
            counts = sample.histogram(k, lows, highs)[0][0]
            means = np.median(counts) if values is None else sample.projection(values, k, lows, highs).sum(axis=0)
            surplus = np.nan_to_num(np.maximum(counts - means, 0) / np.sqrt(abs(means) + 1) / np.sqrt(abs(counts) + 1))
            heights *= surplus[np.clip(np.searchsorted(lows, columns[f"x{k}"], "right") - 1, 0, None)] + 0.05
        variables = {variable(k): columns[f"x{k}"] for k in range(len(self.axes))}
        size = (
            float(self.inputs.scalars["events"] / self.inputs.scalars["share"])
            if self.prediction.extended or self.undecided
            else 1.0
        )
        return SearchData(self.model.root, self.prediction.scalars, variables, heights, size, True)

    @lazy
    def histograms(self) -> dict[int, tuple[Panels, Array, Array]]:
        """The fine ones that a search has filled, by variable."""
        return {}

    def leftovers(self, axes: tuple[int, ...]) -> Leftovers:
        from keenfit.costs.unbinned.cells import leftovers

        return leftovers(self, axes)

    def coordinates(self, axis: int) -> Array:
        from keenfit.costs.unbinned.cells import cell_count, cells_along

        if not self.prediction.intervals[axis]:
            return self.prediction.anchors[axis]
        return np.asarray(np.mean(cells_along(self, axis, cell_count(self)), axis=0))

    def simplified(self, size: int) -> Term:
        from keenfit.costs.unbinned.cells import as_histogram

        return as_histogram(self, size // 8) or self.thin(size)

    def mean_count(self, values: Array) -> float:
        if not self.prediction.extended:
            return float(self.inputs.scalars["events"])
        given = typical_values(self.inputs.columns, self.given)
        return float(self.prediction.evaluate([self.prediction.total()], values, given).mean())

    def _sizes(self, mean: float, count: int, rng: np.random.Generator) -> Array:
        if mean > max(_MOST_DRAWN / count, _MOST_OVER_DATA * self.extent.size):
            raise InputError(
                f"At these parameters the model expects {mean:.3g} events, where the data has {self.extent.size:,}."
                " That is too many to draw toys of. Give limits, or use toys=0."
            )
        return np.append(
            0, np.cumsum(rng.poisson(mean, count) if self.prediction.extended else np.full(count, round(mean)))
        )

    def simulate(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        self.require_memory("A toy")
        if not self.size and (self.weighted or self.lacks_weights):
            return self._simulated_with_typical_weight(values, count, rng)
        if self.weighted:
            return self._simulated_weighted(values, count, rng)
        offsets = self._sizes(self.mean_count(values), count, rng)
        return self.with_inputs(events_inputs(self._drawn(values, int(offsets[-1]), rng), offsets), count)

    def _drawn(self, values: Array, size: int, rng: np.random.Generator) -> dict[str, Array]:
        if not size:
            return {f"x{k}": np.empty(0) for k in range(len(self.axes))}
        chosen = rng.integers(self.size, size=size) if self.given else None
        if self.given and self.weighted:  # such as sWeights, which make these columns the signal's
            chances = np.maximum(self.inputs.columns["weights"], 0)
            chosen = rng.choice(self.size, size, p=chances / chances.sum())
        return _sampler(self.prediction, values).draw(
            size, rng, {key: self.inputs.columns[key][chosen] for key in self.given}
        )

    def _simulated_with_typical_weight(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        """Return toys of a weighted sample that has no events, and so no weights of its own to imitate."""
        gain = float(self.inputs.scalars["gain"])
        offsets = self._sizes(self.mean_count(values) * gain, count, rng)
        columns = self._drawn(values, int(offsets[-1]), rng) | {"weights": np.full(offsets[-1], 1 / gain)}
        return self.with_inputs(events_inputs(columns, offsets).updated(gain=np.full(count, gain)), count)

    def _simulated_weighted(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        """Each stretch of the first variable gets the one weight that gives it the model's mean and the data's
        variance."""
        k = min(self.prediction.lowering.continuous or self.prediction.lowering.fitted)
        cuts = np.quantile(self.inputs.columns[f"x{k}"], np.linspace(0, 1, min(self.size // 40, 32) + 2)[1:-1])
        lows, highs = Panels(*np.array(self.span(k)).T).cut(cuts)[0]
        squares, means = self.histogram(k, lows, highs)[1][0], self.projection(values, k, lows, highs).sum(axis=0)
        typical = squares.sum() / means.sum()
        weights = np.clip(squares / np.maximum(means, 1e-300), typical / _WEIGHT_SPAN, typical * _WEIGHT_SPAN)
        # Drawn as often as the lightest weight needs, and thinned out where they are heavier.
        offsets = self._sizes(self.mean_count(values) / weights.min(), count, rng)
        columns = self._drawn(values, int(offsets[-1]), rng)
        columns["weights"] = weights[np.searchsorted(lows[1:], columns[f"x{k}"], "right")]
        kept = np.flatnonzero(rng.random(offsets[-1]) * columns["weights"] < weights.min())
        thinned = {key: column[kept] for key, column in columns.items()}
        return self.with_inputs(events_inputs(thinned, np.searchsorted(kept, offsets)), count)

    def resample(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        self.require_memory("A bootstrap")
        offsets = self._sizes(self.size, count, rng)
        chosen = rng.integers(self.size, size=offsets[-1])
        return self.with_inputs(
            events_inputs({key: v[chosen] for key, v in self.inputs.columns.items()}, offsets), count
        )

    def expect(self, values: Array) -> Self:
        if self.weighted:
            raise InputError(
                "The data that a weighted fit expects is unknown: the model does not say how the weights are"
                " distributed. For a limit, fit a weighted histogram of the events."
            )
        prediction, events = refine(self.prediction, values, whole=True), self.mean_count(values)
        rules = [
            (np.array(ranges)[:, 0], np.ones(len(ranges)))
            if is_discrete(ranges)
            else prediction.panels[k].rule()
            if ranges
            else (anchors[1::2], np.full(8, 1 / 8))
            for k, (ranges, anchors) in enumerate(zip(prediction.intervals, prediction.anchors, strict=True))
        ]
        if math.prod(len(nodes) for nodes, _ in rules) > _MOST_EXPECTED:  # in many variables a sample does better
            mass = np.ones(_MOST_EXPECTED // 4)
            columns = self._drawn(values, len(mass), np.random.default_rng(0))
        else:
            nodes, weights = (np.meshgrid(*parts, indexing="ij") for parts in zip(*rules, strict=True))
            columns = {f"x{k}": grid.ravel() for k, grid in enumerate(nodes)}
            mass = prediction.evaluate([prediction.graph()], values, columns)[0] * np.prod(weights, axis=0).ravel()
        used = mass > 1e-14 * mass.sum()
        columns = {key: v[used] for key, v in columns.items()} | {"weights": mass[used] * events / mass.sum()}
        return replace(
            self.with_inputs(Inputs(columns, {"events": events, "gain": 1.0, "share": 1.0}), None), on_grid=True
        )

    def expectations(self, null: Array, other: Array) -> tuple[Array, Array]:
        without = self.inputs.columns["weights"]
        densities = [self.at_points(self.prediction.graph(), values[None])[0] for values in (null, other)]
        present = without * densities[1] / densities[0]
        # The part of a signal that lies where nothing else is expected has no points of its own.
        if (beyond := self.mean_count(other) - present.sum()) > 0.01 * abs(present - without).sum():
            return np.append(without, 0), np.append(present, beyond)
        return without, present

    def distances(self, toys: Term) -> Callable[[Any, Array], list[Array]]:
        assert isinstance(toys, EventsTerm)
        return partial(distances, equally_filled_bins(self, toys))

    def panels(self, estimate: Estimate, findings: Sequence[Finding], bins: Any, logx: bool) -> Sequence[Panel | Image]:
        from keenfit.costs.unbinned.panels import event_panels

        return event_panels(self, estimate, bins, logx, {}, None)

    def sliced_panels(
        self, estimate: Estimate, bins: Any, logx: bool, where: Mapping[str, Any], asymmetry: str | None
    ) -> Sequence[Panel]:
        from keenfit.costs.unbinned.panels import event_panels

        return event_panels(self, estimate, bins, logx, where, asymmetry)


_samplers: dict[int, tuple[bytes, Sampler]] = {}


def _sampler(prediction: Prediction, values: Array) -> Sampler:
    """The last one for this model is kept while the model lives, since each chunk of toys asks for the same."""
    key = id(prediction)
    if (known := _samplers.get(key)) is None or known[0] != values.tobytes():
        if known is None:
            weakref.finalize(prediction, _samplers.pop, key, None)
        known = _samplers[key] = values.tobytes(), Sampler(replace(prediction), values)
    return known[1]
