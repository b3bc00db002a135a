"""The Poisson noise model serves counts at points and counts in bins, with or without weights."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from keenfit.costs.columns import Bins, Layout, Readings, of_rows
from keenfit.costs.intervals import bars_of_counts
from keenfit.costs.noise import poisson
from keenfit.costs.noise.base import Noise, first_fault
from keenfit.costs.noise.distribution import DENSE, Distribution, Forms, Reading
from keenfit.costs.noise.gaussian.known import as_squares
from keenfit.costs.term import Agreement, Likelihood
from keenfit.data.ranges import describe
from keenfit.engine.ir.graph import ZERO, Array, Node, total
from keenfit.engine.ir.scaling import Scaled, split_exponent
from keenfit.engine.math.functions import call, exp, log
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.solve.objectives.compiled import Form, outer_products

if TYPE_CHECKING:
    from keenfit.costs.modelled import AnyTerm
    from keenfit.costs.panels.records import Panel

_DENSE_BIN = 100.0  # expected events, from which the deviance of a bin is distributed as χ²
# The residual of a sparse count has longer tails than a Gaussian. For the diagnostics it is shrunk, and cut off.
_SPARSE_SHRINKING = 0.8
_LARGEST_SPARSE_PULL = 3.0


@cached(MODELS)
def poisson_forms(mean: Node, layout: Layout) -> Forms:
    """Return the deviance of counts from this mean, and the variance of its gradient."""
    counts = layout.y
    gain = Readings.gain.node
    # Far in a tail the integral over a bin underflows, so its exponent is kept apart. A curve is taken as it stands.
    in_bins = layout.in_bins
    scaled = split_exponent(mean) if in_bins else Scaled(mean, ZERO)
    model, exponent = scaled.steady() if in_bins else scaled
    ratio = call("absorb", counts, 1 / model)
    deviance = poisson.deviance_graph(counts, model * exp(exponent), exponent + log(model))
    slope = (2 * gain) * layout.counted(exp(exponent) - ratio)
    curvature = (2 * gain) * layout.counted(call("absorb", ratio, 1 / model))
    loss = Form(model, gain * total(layout.counted(deviance)), slope, curvature)
    if not in_bins:  # a curve may be exactly 0, where it has no logarithm
        return Forms(loss, outer_products(mean, slope * slope))
    variance = Readings.variances.node if layout.has(Readings.variances) else scaled.plain()
    return Forms(loss, outer_products(scaled.log(), (4 * gain * gain) * variance))


@dataclass(frozen=True)
class Poisson(Distribution):
    """Counts scatter as Poisson numbers about their means; or as multinomial ones, if the model takes their total.

    Its loss is the deviance, which holds for counts that are no whole numbers too.
    """

    name = "Poisson"
    is_counting = True

    def loss(self, reading: Reading) -> Node:
        return poisson.deviance_graph(reading.y, reading.mean, log(reading.mean))

    def variance(self, reading: Reading) -> Node:
        return reading.mean

    def likelihood(self, term: AnyTerm) -> Likelihood:
        return Noise.likelihood(self, term)

    def title(self, term: AnyTerm) -> str:
        data = term.data
        if not isinstance(data, Bins):
            return f"Poisson fit: {term.model.text} on counts at {data.size:,} points"
        kind = "Binned (multinomial)" if term.predictor.fixes_total else "Extended binned (Poisson)"
        noun = "weighted events" if data.weighted else "events"
        events = f" with {data.events:,.10g} {noun}" if data.batch is None else ""
        ranges = " × ".join(map(describe, term.prediction.intervals))
        return f"{kind} fit: {term.model.text} on {data.size:,} bins{events} in {ranges}"

    def forms(self, term: AnyTerm) -> Forms:
        forms = poisson_forms(term.predictor.mean(), term.data.layout)
        if term.predictor.smooth:
            return forms
        # The curvature of a kink or an edge that moves lies between the points. Fisher's information needs none of it.
        return forms._replace(loss=forms.loss._replace(gauss_newton=True))

    def fault(self, term: AnyTerm, values: Array) -> str:
        means = term.means(values[None])[0]
        deviances = np.where(means < 0, np.nan, poisson.deviances(abs(term.data.y), means))
        place = "in the bin" if isinstance(term.data, Bins) else "at the point"
        return first_fault(term, deviances, f"0, negative or NaN {place}")

    # Other data

    def draw(self, term: AnyTerm, values: Array, count: int, rng: np.random.Generator) -> Array:
        return np.asarray(self.simulate(term, values, count, rng).y)

    def simulate(self, term: AnyTerm, values: Array, count: int, rng: np.random.Generator) -> Any:
        means = term.means(values[None])[0]
        if not term.data.weighted:
            means = np.maximum(means, 0)
        return _fluctuated(term, means, _expected_variances(term.data, means), count, rng)

    def resample(self, term: AnyTerm, values: Array, count: int, rng: np.random.Generator) -> Any:
        return _fluctuated(term, term.data.y, term.data.variances, count, rng)

    def expect(self, term: AnyTerm, values: Array) -> AnyTerm:
        means = term.means(values[None])[0].copy()
        return term.with_data(term.data.with_readings(means, _expected_variances(term.data, means)))

    def expectations(self, term: AnyTerm, null: Array, other: Array) -> tuple[Array, Array]:
        data = term.data
        means = [term.means(values[None])[0] for values in (null, other)]
        if data.weighted:
            return poisson.effective_counts(means, data.variances)
        return data.gain * means[0], data.gain * means[1]

    # How well it fits

    def residuals(self, term: AnyTerm, values: Array, rows: Array | None = None) -> Array:
        data = term.data
        rows = np.arange(len(values)) if rows is None else rows
        pulls = poisson.pulls(of_rows(data.y, rows), of_rows(data.variances, rows), term.means(values, rows))
        return np.where(of_rows(data.used, rows), pulls, 0)

    def agreement(self, term: AnyTerm, values: Array, fmin: Array, free: Array | None) -> Agreement:
        data = term.data
        if data.partitions is not None:
            parts = term.in_pieces(partial(self.agreement, values=values, fmin=fmin, free=None))
            return Agreement(*map(sum, zip(*parts, strict=True)))._replace(chi2=fmin)
        means = term.means(values) * data.used
        spent = int(term.predictor.fixes_total)
        if data.weighted:
            return poisson.weighted_agreement(data.y, data.variances, means, data.count, spent)
        dense = _DENSE_BIN if isinstance(data, Bins) else DENSE
        slopes = _relative_slopes(term, values[0])[free] if free is not None and means.min() < dense else None
        found = poisson.counts_agreement(fmin, means, data.count, spent, slopes)
        gain = data.gain
        return found._replace(mean=gain * found.mean, variance=gain * found.variance, third=gain * found.third)

    # The χ² of the same points

    def for_diagnostics(self, term: AnyTerm, values: Array) -> AnyTerm | None:
        """Return points that lie as far from the curve as the pulls of the counts say, unless all counts are few."""
        means = term.means(values[None])[0]
        if means.max() < DENSE:
            return None
        errors = np.sqrt(np.maximum(means, 1))
        # With few counts the signed root of the deviance is not centred on 0.
        sparse = _SPARSE_SHRINKING * (term.data.y - means) / errors
        sparse = np.clip(sparse, -_LARGEST_SPARSE_PULL, _LARGEST_SPARSE_PULL)
        pulls = np.where(means < DENSE, sparse, self.pulls(term, values))
        squares = as_squares(term, errors)
        return squares.with_data(squares.data.changed(y=means + errors * pulls))

    def shown(self, term: AnyTerm, panel: Panel) -> Panel:
        return replace(panel, data=panel.data._replace(ybars=bars_of_counts(term.data.y)))


def _fluctuated(term: AnyTerm, means: Array, variances: Array | None, count: int, rng: np.random.Generator) -> Any:
    """Return a batch of counts that scatter about these means."""
    if variances is None and term.predictor.fixes_total:
        counts = rng.multinomial(round(means.sum()), means / means.sum(), count)
        return term.data.with_readings(counts.astype(np.float64))
    return term.data.with_readings(*poisson.fluctuate(means, variances, count, rng))


def _expected_variances(data: Readings, means: Array) -> Array | None:
    """Return the variances that weighted counts would have if they were these means, or None for plain counts."""
    return None if data.variances is None else poisson.expected_variances(data.y, data.variances, means)[0]


@np.errstate(all="ignore")
def _relative_slopes(term: AnyTerm, values: Array) -> Array:
    """Return the derivatives of the logarithm of each mean, with the shape (parameters, counts)."""
    jet = term.prediction.with_gradient(term.predictor.graph(), values, term.data.columns)
    return np.asarray(jet[1:] / jet[0])
