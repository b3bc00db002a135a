"""The deviance of counts whose mean is a curve at their points."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import methodcaller
from typing import TYPE_CHECKING, Self

import numpy as np

from keenfit.costs.intervals import poisson_interval
from keenfit.costs.least_squares.standing_in import LikelihoodTerm, counted
from keenfit.costs.least_squares.term import SquaresTerm, of_rows
from keenfit.costs.noise import poisson
from keenfit.costs.term import Agreement, Family, Likelihood, Parameters
from keenfit.engine.ir.graph import Array, Node, column, factors_of, terms_of, total
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import linear_parameters
from keenfit.engine.math.functions import call, log
from keenfit.engine.runtime.caches import MODELS, cached, lazy
from keenfit.errors import Finding
from keenfit.models.features import places_of
from keenfit.models.roles import peaks
from keenfit.models.shapes.spectra import BASELINE, is_named
from keenfit.solve.objective import Objective
from keenfit.solve.objectives.compiled import CompiledObjective, Form, outer_products
from keenfit.solve.space import ParameterSpace

if TYPE_CHECKING:
    from keenfit.costs.panels.records import Panel

_NOTABLE_BIAS = 0.01  # of a width
_WIDEST_MEAN = 15  # points
_DENSE = 20.0  # counts, from which a point is as good as Gaussian


@cached(MODELS)
def _forms(mean: Node, columns: frozenset[str]) -> tuple[Form, Form]:
    ratio = call("absorb", column("y"), 1 / mean)
    loss, slope = poisson.deviance_graph(column("y"), mean, log(mean)), 2 * (1 - ratio)
    loss, slope, curvature = (counted(node, columns) for node in (loss, slope, 2 * call("absorb", ratio, 1 / mean)))
    return Form(mean, total(loss), slope, curvature), outer_products(mean, slope * slope)


@cached(MODELS)
def _backgrounds(root: Node, count: int) -> tuple[int, ...]:
    """Those of a baseline; or the parameter that is added to terms which have forms of their own, and may die away."""
    terms = terms_of(root)
    if parts := [term for _, term in terms if any(is_named(one, BASELINE) for _, one in factors_of(term))]:
        return tuple(k for term in parts for k in places_of(term.varies))
    flat = [term for sign, term in terms if sign > 0 and term.op is Op.PARAMETER]
    linear = sum(1 << k for k in linear_parameters(root, tuple(range(count))))
    others = [term for _, term in terms if term not in flat]
    is_alone = len(flat) == 1 and all(term.varies & ~linear and not term.varies & flat[0].varies for term in others)
    return (flat[0].payload,) * is_alone if flat else ()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CountsTerm(LikelihoodTerm):
    @property
    def likelihood(self) -> Likelihood:
        return Likelihood(Family.COUNTS, compiled=not self.model.functions, exact=self.is_exact, smooth=self.smooth)

    @lazy
    def _has_zeros(self) -> bool:
        return bool((self.inputs.columns["y"] == 0).any())

    @property
    def parameters(self) -> Parameters:
        """Where nothing is counted, a background would sink until the curve meets 0 and ceases to be a mean."""
        known, places = super().parameters, _backgrounds(self.model.root, len(self.model.names))
        if not (places and self._has_zeros):
            return known
        return known._replace(limits={**known.limits, **{known.names[k]: (0.0, math.inf) for k in places}})

    def title(self) -> str:
        return f"Poisson fit: {self.model.text} on counts at {self.size:,} points"

    def local_objective(self, space: ParameterSpace, rough: bool) -> Objective:
        form, scores = _forms(self.prediction.graph(), frozenset(self.inputs.columns))
        form = form if self.smooth else form._replace(gauss_newton=True)
        return CompiledObjective(
            form, self.bound(), space, self.model.callers((space.lower, space.upper), rough), scores
        )

    def deviations(self, values: Array) -> Array:
        return np.asarray(np.sqrt(np.maximum(self.curve(values[None])[0], 0)))

    def reading_variances(self, values: Array, x: Array, y: Array) -> Array:
        return np.maximum(y, 0)

    @property
    def unit_of_areas(self) -> str:
        step = float(np.median(abs(np.diff(self.inputs.columns["x0"])))) if self.size > 1 else 1.0
        return (
            "" if math.isclose(step, 1) else f"For the counts in a peak, divide its area by the step in x, {step:.6g}."
        )

    def guessed(self) -> SquaresTerm:
        """A few counts are no guide to their own error: those that happen to be low would weigh most."""
        from scipy.ndimage import uniform_filter1d

        counts, order = np.nan_to_num(abs(self.inputs.columns["y"])), np.argsort(self.coordinates(0), kind="stable")
        means, width = counts[..., order], 1
        while width < _WIDEST_MEAN and (is_few := means * width < _DENSE).any():
            width = 2 * width + 1
            means = np.where(is_few, uniform_filter1d(counts[..., order], width, mode="reflect"), means)
        return self.as_squares(np.sqrt(np.maximum(means, 1 / width))[..., np.argsort(order)])

    def residuals(self, values: Array, rows: Array | None = None) -> Array:
        rows = np.arange(len(values)) if rows is None else rows
        pulls = poisson.pulls(of_rows(self.inputs.columns["y"], rows), None, self.curve(values, None, rows))
        return np.where(np.isfinite(of_rows(self.errors(), rows)), pulls, 0)

    def agreement(self, values: Array, fmin: Array, free: Array | None = None) -> Agreement:
        if self.data.partitions is not None:
            parts = self.in_pieces(methodcaller("agreement", values, fmin))
            return Agreement(fmin, *map(sum, zip(*(part[1:] for part in parts), strict=True)))
        means, slopes = self.curve(values) * np.isfinite(self.errors()), None
        if free is not None and means.min() < _DENSE:
            with np.errstate(all="ignore"):
                jet = self.prediction.with_gradient(self.prediction.graph(), values[0], self.inputs.columns)
                slopes = jet[1:][free] / jet[0]
        found, gain = poisson.counts_agreement(fmin, means, self.count, 0, slopes), self.inputs.scalars["gain"]
        return Agreement(fmin, self.count, *(gain * one for one in found[2:]))

    def misfit(self, values: Array) -> None:
        return None

    def fault(self, values: Array) -> str:
        means = self.curve(values[None])[0]
        losses = np.where(means < 0, np.nan, poisson.deviances(self.inputs.columns["y"], means))
        return self._fault_among(losses, "x0", "0, negative or NaN at the point")

    def is_chance_of_its_toys(self) -> bool:
        return True

    def simulate(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        self.require_memory("A toy")
        counts = poisson.fluctuate(np.maximum(self.curve(values[None])[0], 0), None, count, rng)[0]
        return self.with_inputs(self.inputs.updated({"y": counts}), count)

    def resample(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        self.require_memory("A bootstrap")
        return self.with_inputs(
            self.inputs.updated({"y": poisson.fluctuate(self.inputs.columns["y"], None, count, rng)[0]}), count
        )

    def expect(self, values: Array) -> Self:
        term = self.sample()
        return term.with_inputs(term.inputs.updated({"y": term.curve(values[None])[0].copy()}), None)

    def expectations(self, null: Array, other: Array) -> tuple[Array, Array]:
        without, present = self.inputs.scalars["gain"] * self.curve(
            np.array([null, other]), None, np.zeros(2, np.int64)
        )
        return without, present

    def remarks(self, values: Array, free: Array, valid: bool) -> list[Finding]:
        term = self.sample()
        if not valid or (means := term.curve(values[None])[0]).max() < _DENSE:
            return []
        return [*term._narrow_peaks(values, means), *term._remarks_on_pulls(values, free, means)]

    def _narrow_peaks(self, values: Array, means: Array) -> Iterator[Finding]:
        """A channel adds a twelfth of its width squared to the variance of a peak (Sheppard's correction)."""
        for width, k, place, size in peaks(self.prediction, values):
            x = self.inputs.columns[f"x{k}"]
            is_near = abs(x - place) < 4 * size
            if (steps := np.diff(np.unique(x[is_near]))).size and size > 0:
                bias, events = (steps.min() / size) ** 2 / 24, (means[is_near] - means[is_near].min()).sum()
                if bias > _NOTABLE_BIAS and 2 * events * bias**2 > 1:
                    message = (
                        f"The peak at {place:.6g} has {width} = {size:.3g}, and the points are {steps.min():.3g} apart."
                        f" If each counts a whole channel, that adds {bias:.0%} to this width. Binned takes it out."
                    )
                    yield Finding("coarse-bins", message, (width,) * (width in self.model.names))

    def _remarks_on_pulls(self, values: Array, free: Array, means: Array) -> list[Finding]:
        """Sparse counts have longer tails than a Gaussian, so their pulls stand in for their residuals."""
        plain = self.as_squares(errors := np.sqrt(np.maximum(means, 1)))
        # With few counts even the pulls are not centred on 0.
        pulls = np.where(
            means < _DENSE, 0.8 * (self.inputs.columns["y"] - means) / errors, self.residuals(values[None])[0]
        )
        inputs = plain.inputs.updated({"y": means + errors * np.where(means < _DENSE, np.clip(pulls, -3, 3), pulls)})
        return replace(plain, data=plain.data._replace(inputs=inputs)).remarks(values, free, True)

    def shown(self, panel: Panel) -> Panel:
        counts = self.inputs.columns["y"]
        bars = abs(np.array(poisson_interval(counts)) - counts)
        return replace(panel, data=panel.data._replace(ybars=bars), ylabel=self.measured.label or "counts")
