"""The unbinned likelihood of events."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from functools import lru_cache, partial
from operator import methodcaller
from typing import Any

import numpy as np

from keenfit.costs.base import IMPOSSIBLE, Cost, Resample, SearchData, excess
from keenfit.costs.binned import poisson
from keenfit.costs.modelled import ModelCost, model_and_columns
from keenfit.costs.unbinned.given import differing_terms, refuse_varying_yield, typical_values
from keenfit.data import arrays
from keenfit.data.arrays import Column
from keenfit.data.events import checked_events, checked_samples, events_inputs, joined_rows, ranges_of
from keenfit.data.filling import even_bins, fill
from keenfit.data.partitions import select
from keenfit.data.ranges import describe
from keenfit.engine.ir.graph import DATA, ONE, ZERO, Array, Node, column, scalar, total, total_log
from keenfit.engine.ir.scaling import split_exponent
from keenfit.engine.runtime.kernel import Inputs
from keenfit.errors import Finding, InputError
from keenfit.models.model import variable
from keenfit.models.normalisation.lowering import Lowering
from keenfit.models.normalisation.projection import project
from keenfit.models.normalisation.quadrature import Intervals, Panels
from keenfit.models.normalisation.refinement import refine
from keenfit.models.prediction import Prediction
from keenfit.models.sampling import Sampler
from keenfit.objective.base import Objective, ParameterSpace
from keenfit.objective.compiled import CompiledObjective, Form, outer_products

_CHECK_BINS = 32
_MOST_EXPECTED = 1 << 21  # weighted points that stand for the data that a model expects
_CHECK_EVENTS = 1 << 14
_WEIGHT_SPAN = 20.0  # how far a toy's weights may lie from the typical one; lighter ones add work but no variance
_NEGATIVE = 0.25  # expected events below 0; each one lowers the cost by 2 for nothing


class Unbinned(ModelCost):
    """The likelihood of individual events.

    Parameters
    ----------
    model
        A density, as a NumPy function, a formula or an expression. It is normalised on the range.
    events
        An array; or a mapping or data frame whose keys name several variables. For ``fit_many``, a list of arrays.
        Dask columns and large memory maps are read in pieces.
    range
        Where the sample was cut: ``(low, high)``, whose ends may be infinite, or a list of intervals for sidebands.
        With several variables, a mapping from each to its range. Events outside are left out and counted.
    weights
        One for each event, of either sign. The errors are then sandwich errors.
    extended
        Whether the model gives numbers of events. By default it does if some change of its parameters rescales it.
    given
        Columns that are known for each event and not modelled, such as its resolution.

    Examples
    --------
    >>> cost = Unbinned("exponential(tau)", [0.2, 1.7, 0.6, 0.1, 2.9], range=(0, 5))
    """

    of_events = True
    on_grid = False  # the events are the weighted nodes of a quadrature rule, not a sample

    def __init__(
        self,
        model: Any,
        events: Any,
        *,
        range: Any,
        weights: Any = None,
        extended: bool | None = None,
        given: Sequence[str] | str = (),
    ) -> None:
        lengths: dict[str, Array] = {}

        def joined(name: str, value: Any) -> Column:
            column, sizes = joined_rows(name, value)
            if sizes is not None:
                lengths[name] = sizes
            return column

        parsed, axes = model_and_columns(model, events, "events", joined)
        known = [given] if isinstance(given, str) else list(given)
        intervals = ranges_of(parsed.variables, axes, range, known, arrays.column_names(events) or ())
        data = {f"x{k}": axis for k, axis in enumerate(axes)}
        if weights is not None:
            data["weights"] = joined("weights", weights)
        if lengths:
            selection = checked_samples(intervals, data, lengths)
        else:
            selection = select(data, partial(checked_events, intervals))
        inputs, self.weighted, self.notes = selection.inputs, weights is not None, selection.notes("events")
        if not inputs.length:
            raise InputError(_none_inside(axes[0], intervals))
        if selection.batch is None and not inputs.scalars["events"] > 0:
            raise InputError(f"The weights add up to {inputs.scalars['events']:g}; their sum must be above 0.")
        if selection.partitions:
            selection = selection._replace(
                inputs=inputs.updated(gain=inputs.scalars["events"] / inputs.scalars["squares"])
            )
        anchors = tuple([arrays.quantiles(inputs.columns[f"x{k}"]) for k, _ in enumerate(axes)])
        self._adopt(Prediction(parsed, "density", intervals, anchors=anchors), selection, axes, extended)

    def title(self) -> str:
        kind = "Extended unbinned fit" if self.prediction.extended else "Unbinned fit"
        ranges = " × ".join(describe(ranges) for ranges in self.prediction.intervals if ranges)
        return f"{kind}: {self.model.text} on {self.size:,} {'weighted ' * self.weighted}events in {ranges}"

    def local_objective(self, space: ParameterSpace, rough: bool) -> Objective:
        form, scores = _forms(
            self.prediction.lowering,
            self.prediction.extended,
            "weights" in self.inputs.columns,
            self.smooth,
            self.on_grid,
        )
        return CompiledObjective(
            form, self.bound(), space, self.model.callers((space.lower, space.upper), rough), scores
        )

    def on_piece(self, inputs: Inputs) -> Unbinned:
        share = inputs.scalars["events"] / self.inputs.scalars["events"]
        return self.with_inputs(inputs.updated(gain=self.inputs.scalars["gain"], share=share), None)

    def thinned(self, size: int) -> Unbinned:
        if self.batch is not None or self.on_grid or (self.size < 2 * size and self.partitions is None):
            return self
        step = max(self.inputs.length // size, 1)
        part = self.inputs.points(slice(step // 2, None, step))
        events = part.columns["weights"].sum() if self.weighted else part.length
        share, scalars = events / self.inputs.scalars["events"], self.inputs.scalars
        if not share > 0:
            return self
        estimate = part.updated(events=events, share=scalars["share"] * share, gain=scalars["gain"] / share)
        return self.with_inputs(estimate, None)

    @property
    def given(self) -> list[str]:
        return [f"x{k}" for k, ranges in enumerate(self.prediction.intervals) if not ranges]

    def extent(self, k: int) -> Intervals:
        """The range of a variable, with the data's own ends in place of infinite ones."""
        ranges = self.prediction.intervals[k]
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
        """About ``count`` equal bins across the extent: their low and high edges."""
        return even_bins(self.extent(k), count)

    def histogram(self, k: int, lows: Array, highs: Array) -> tuple[Array, Array]:
        """(rows, bins) sums of weights and of their squares."""
        if self.partitions is not None:
            counts, squares = np.sum(self.partitions.map(self, methodcaller("histogram", k, lows, highs)), axis=0)
            return counts, squares
        inputs = self.inputs
        return fill(inputs.columns[f"x{k}"], inputs.columns.get("weights"), inputs.offsets, lows, highs)

    def projection(self, values: Array, k: int, lows: Array, highs: Array) -> Array:
        """(terms, bins): the sum of weights that each term of the model expects."""
        given = typical_values(self.inputs.columns, self.given)
        shares = project(self.prediction, values, k, lows, highs, given)
        return np.asarray(shares * self.inputs.scalars["share" if self.prediction.extended else "events"])

    def means(self, values: Array, k: int, lows: Array, highs: Array) -> Array:
        """(rows, bins): the sum of weights that the model expects."""
        prediction = self.prediction
        if prediction.panels or self.given:
            return np.array([self.row(row).projection(v, k, lows, highs).sum(axis=0) for row, v in enumerate(values)])
        bins = Inputs({f"low{k}": lows, f"high{k}": highs})
        shares = self.at_points(prediction.graph(*prediction.lowering.along(k, "bin")), values, bins)
        return np.asarray((shares.T * self.inputs.scalars["share" if prediction.extended else "events"]).T)

    def misfit(self, values: Array, fmin: Array, fitted: int) -> Array:
        """From coarse histograms of a sample of the events: enough to tell a wrong minimum from the right one."""
        cost, worst = self.thinned(_CHECK_EVENTS), np.full(len(values), -np.inf)
        for k in self.prediction.lowering.fitted:
            lows, highs = self.bins(k, _CHECK_BINS)
            counts, squares = cost.histogram(k, lows, highs)
            means = cost.means(values, k, lows, highs)
            if self.weighted:
                agreement = poisson.weighted_agreement(counts, squares, means, len(lows), 0)
                score = excess(agreement.chi2, agreement.mean, agreement.variance)
            else:
                # In sparse bins the deviance exceeds χ² by up to 16%.
                score = excess(poisson.deviances(counts, means).sum(axis=1), 1.1 * len(lows), 2.2 * len(lows))
            worst = np.maximum(worst, score)
            if means.min() < 0:
                worst[cost._negative_events(means) > _NEGATIVE] = IMPOSSIBLE
        return np.where(worst < np.inf, worst, IMPOSSIBLE)

    def _negative_events(self, means: Array) -> Array:
        return np.asarray(-np.minimum(means, 0).sum(axis=-1) * self.inputs.scalars["gain"])

    def negative_at(self, values: Array) -> str:
        for k in self.prediction.lowering.fitted:
            lows, highs = self.bins(k, _CHECK_BINS)
            if self._negative_events(means := self.means(values[None], k, lows, highs)[0]) > _NEGATIVE:
                return f"{self.model.variables[k]} = {(lows + highs)[np.argmin(means)] / 2:.4g}"
        return ""

    def checked(self, values: Array, errors: Array, row: int = 0, remembered: Container[Any] = ()) -> Cost:
        if self.given:
            one = self.row(row)
            sample = one.thinned(_CHECK_EVENTS).inputs.columns
            refuse_varying_yield(self.prediction, sample, one.size, values, errors)
        return super().checked(values, errors, row, remembered)

    def objections(self, values: Array, free: Array) -> list[Finding]:
        if not self.given:
            return []
        sample = self.thinned(4 * _CHECK_EVENTS)
        return differing_terms(self.prediction, sample.inputs.columns, sample.size / self.size, values, free)

    def chi2(self, values: Array, fmin: Array) -> None:
        return None

    def fault(self, values: Array) -> str:
        return self._fault_among(
            self.at_points(_log_density(self.prediction.graph()), values[None])[0],
            "x0",
            "0, negative or NaN at the event",
        )

    def spike(self, values: Array) -> int | None:
        if not self.size:
            return None
        logs = np.nan_to_num(self.at_points(_log_density(self.prediction.graph()), values[None])[0], nan=-np.inf)
        # Far above what all the events, spread evenly, would give.
        even = sum(math.log(np.ptp(self.extent(k)) or 1.0) for k in self.prediction.lowering.fitted)
        return int(np.argmax(logs)) if logs.max() + even - math.log(self.size) * self.prediction.extended > 9 else None

    def search_data(self, values: Array | None) -> SearchData | None:
        if not self.size:
            return None
        sample = self.thinned(2048)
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

    def mean_count(self, values: Array) -> float:
        if not self.prediction.extended:
            return float(self.inputs.scalars["events"])
        given = typical_values(self.inputs.columns, self.given)
        return float(self.prediction.evaluate([self.prediction.total()], values, given).mean())

    def _sizes(self, mean: float, count: int, rng: np.random.Generator) -> Array:
        return np.append(
            0, np.cumsum(rng.poisson(mean, count) if self.prediction.extended else np.full(count, round(mean)))
        )

    def simulated(self, values: Array, count: int, rng: np.random.Generator) -> Cost:
        self.require_memory("A toy")
        if self.weighted:
            return self._simulated_weighted(values, count, rng)
        offsets = self._sizes(self.mean_count(values), count, rng)
        return self.with_inputs(events_inputs(self._drawn(values, int(offsets[-1]), rng), offsets), count)

    def _drawn(self, values: Array, size: int, rng: np.random.Generator) -> dict[str, Array]:
        if not size:
            return {f"x{k}": np.empty(0) for k in range(len(self.axes))}
        chosen = rng.integers(self.size, size=size) if self.given else None
        return self._sampler(values).draw(size, rng, {key: self.inputs.columns[key][chosen] for key in self.given})

    def _simulated_weighted(self, values: Array, count: int, rng: np.random.Generator) -> Cost:
        """Each stretch of the first variable gets the one weight that gives it the model's mean and the data's
        variance."""
        k = min(self.prediction.lowering.fitted)
        cuts = np.quantile(self.inputs.columns[f"x{k}"], np.linspace(0, 1, min(self.size // 40, 32) + 2)[1:-1])
        lows, highs = Panels(*np.array(self.extent(k)).T).cut(cuts)[0]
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

    def _sampler(self, values: Array) -> Sampler:
        known = self.__dict__.get("_last_sampler")
        if known is None or known[0] != values.tobytes():
            known = self._last_sampler = values.tobytes(), Sampler(self.prediction, values)
        return known[1]

    def resampled(self, values: Array, count: int, rng: np.random.Generator, what: Resample) -> Cost:
        if what == "templates":
            return self
        self.require_memory("A bootstrap")
        offsets = self._sizes(self.size, count, rng)
        chosen = rng.integers(self.size, size=offsets[-1])
        return self.with_inputs(
            events_inputs({key: v[chosen] for key, v in self.inputs.columns.items()}, offsets), count
        )

    def expected(self, values: Array) -> Cost:
        if self.weighted:
            raise InputError(
                "The data that a weighted fit expects is unknown: the model does not say how the weights are"
                " distributed."
            )
        prediction, events = refine(self.prediction, values, whole=True), self.mean_count(values)
        rules = [
            prediction.panels[k].rule() if ranges else (anchors[1::2], np.full(8, 1 / 8))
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
        columns = {key: v[used] for key, v in columns.items()} | {"weights": mass[used] * (events / mass.sum())}
        return self.with_inputs(Inputs(columns, {"events": events, "gain": 1.0, "share": 1.0}), None).changed(
            on_grid=True
        )


def _none_inside(axis: Column, intervals: tuple[Intervals, ...]) -> str:
    message = f"No event lies in the range {' × '.join(describe(ranges) for ranges in intervals if ranges)}"
    if arrays.is_streamed(axis.values) or not np.isfinite(axis.values).any():
        return message + "."
    return f"{message}; {axis.label or 'they'} run from {np.nanmin(axis.values):g} to {np.nanmax(axis.values):g}."


@lru_cache(maxsize=128)
def _log_density(graph: Node) -> Node:
    return split_exponent(graph).log()


@lru_cache(maxsize=128)
def _forms(lowering: Lowering, extended: bool, weighted: bool, smooth: bool, on_grid: bool) -> tuple[Form, Form]:
    """−2 ln L, and the variance of its gradient."""
    density, whole = (lowering.integrated(*lowering.everywhere(how)) for how in ("point", "range"))
    weight, gain = column("weights") if weighted else ONE, scalar("gain")
    score = _log_density(density if extended else density / whole)
    scores = outer_products(score, (4 * gain * gain) * (weight if on_grid else weight * weight))
    if DATA in whole.axes:  # it depends on the given columns, so each event has its own
        model = score - whole * (scalar("share") / scalar("events")) if extended else score
        return Form(model, -2 * gain * total(weight * model), (-2 * gain) * weight, ZERO), scores
    if not smooth:
        # A kink's curvature lies between the events. The scatter of their scores measures it all the same.
        expected = 2 * gain * scalar("share") * whole if extended else ZERO
        return (
            Form(
                score,
                -2 * gain * total(weight * score),
                (-2 * gain) * weight,
                (2 * gain) * weight,
                expected,
                gauss_newton=True,
            ),
            scores,
        )
    extra = 2 * gain * (scalar("share") * whole if extended else scalar("events") * _log_density(whole))
    factor, exponent = split_exponent(density)
    if not factor.axes:
        model = _log_density(density)
        return Form(model, -2 * gain * total(weight * model), (-2 * gain) * weight, ZERO, extra), scores
    model, exponent = split_exponent(density).steady()
    logs = total(weight * _log_density(density)) if weighted else total_log(model) + total(exponent)
    inverse = 1 / model
    return (
        Form(
            model, -2 * gain * logs, (-2 * gain) * (weight * inverse), (2 * gain) * (weight * inverse * inverse), extra
        ),
        scores,
    )
