"""The binomial noise models serve passes among trials: counted in bins, or given event by event."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from keenfit.costs.columns import Points, of_rows
from keenfit.costs.efficiency.groups import cuts_along, in_groups, shares_as_squares
from keenfit.costs.experiment import Distances
from keenfit.costs.goodness import excess
from keenfit.costs.noise import binomial, poisson
from keenfit.costs.noise.base import Noise, first_fault
from keenfit.costs.noise.distribution import Distribution, Forms, Reading
from keenfit.costs.term import Agreement, Family, Likelihood
from keenfit.engine.ir.graph import Array, Node, equal, total, where
from keenfit.engine.math.functions import call, log, maximum
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.solve.objectives.compiled import Form, outer_products

if TYPE_CHECKING:
    from keenfit.costs.modelled import AnyTerm

_ROUNDING = 1e-12  # by which a chance may exceed 1
_LEAST_VARIANCE = 1e-100  # of one trial; an outcome that is more certain tells nothing
_CHECK_GROUPS = 24  # along each variable, for the quick check of single trials
_TESTED_GROUPS = (8, 48)  # for the test by toys: coarse ones see broad differences, and fine ones narrow ones


@dataclass(frozen=True)
class Binomial(Distribution):
    """Each reading counts the passes among its trials. The model predicts their chance."""

    name = "Binomial"
    noun = "bins"
    is_counting = True

    def loss(self, reading: Reading) -> Node:
        chance = reading.mean
        loss = self._loss_of_outcomes(reading.y, chance, Points.trials.node - reading.y, maximum(1 - chance, 0))
        return where((chance >= 0) * (chance <= 1 + _ROUNDING), loss, math.nan)

    def _loss_of_outcomes(self, passed: Node, chance: Node, failed: Node, rest: Node) -> Node:
        passes = Points.trials.node * chance
        failures = Points.trials.node * rest
        return poisson.deviance_graph(passed, passes, log(passes)) + poisson.deviance_graph(
            failed, failures, log(failures)
        )

    def variance(self, reading: Reading) -> Node:
        return Points.trials.node * reading.mean * (1 - reading.mean)

    def likelihood(self, term: AnyTerm) -> Likelihood:
        return Noise.likelihood(self, term)

    def title(self, term: AnyTerm) -> str:
        data = term.data
        share = f", in which {data.y.sum():,.0f} of {data.trials.sum():,.0f} pass" if data.batch is None else ""
        return f"Binomial fit: {term.model.text} on {data.size:,} {self.noun}{share}"

    def forms(self, term: AnyTerm) -> Forms:
        return _binomial_forms(self, self.reading(term), term.predictor.smooth)

    def has_walls(self, term: AnyTerm) -> bool:
        return super().has_walls(term) or bool((term.data.y == term.data.trials).any())

    def walls(self, reading: Reading) -> Node:
        trials = Points.trials.node
        none_fail = where(equal(reading.y, trials), trials * (1 - reading.mean), 1)
        return where(trials, where(equal(reading.y, 0), trials * reading.mean, none_fail), 1)

    def fault(self, term: AnyTerm, values: Array) -> str:
        [chances] = term.means(values[None])
        is_chance = (chances >= 0) & (chances <= 1 + _ROUNDING)
        losses = np.where(is_chance, binomial.deviances(term.data.y, term.data.trials, chances), np.nan)
        return first_fault(term, losses, "outside 0 to 1, or rules out what happened, at the point")

    # Other data

    def draw(self, term: AnyTerm, values: Array, count: int, rng: np.random.Generator) -> Array:
        chances = np.clip(term.means(values[None])[0], 0, 1)
        return rng.binomial(term.data.trials.astype(np.int64), chances, (count, term.data.size))

    def resample(self, term: AnyTerm, values: Array, count: int, rng: np.random.Generator) -> Any:
        """Return replicas in which as many trials are drawn from all of them as there were."""
        data = term.data
        shares = np.append(data.y, data.trials - data.y) / data.trials.sum()
        drawn = rng.multinomial(round(data.trials.sum()), shares, count)
        passes, failures = np.split(drawn.astype(np.float64), 2, axis=1)
        return data.made_up(count, y=passes.copy(), trials=passes + failures)

    def expect(self, term: AnyTerm, values: Array) -> AnyTerm:
        chances = np.clip(term.means(values[None])[0], 0, 1)
        return term.with_data(term.data.with_readings(term.data.trials * chances))

    def expectations(self, term: AnyTerm, null: Array, other: Array) -> tuple[Array, Array]:
        trials = np.tile(term.data.trials, 2)
        without, present = term.means(np.array([null, other]), np.zeros(2, np.int64))
        return trials * np.append(without, 1 - without), trials * np.append(present, 1 - present)

    # How well it fits

    def residuals(self, term: AnyTerm, values: Array, rows: Array | None = None) -> Array:
        rows = np.arange(len(values)) if rows is None else rows
        return binomial.pulls(of_rows(term.data.y, rows), of_rows(term.data.trials, rows), term.means(values, rows))

    @np.errstate(all="ignore")
    def misses(self, term: AnyTerm, values: Array) -> Array:
        return np.asarray(term.data.y / term.data.trials - term.means(values[None])[0])

    def agreement(self, term: AnyTerm, values: Array, fmin: Array, free: Array | None) -> Agreement | None:
        trials = term.data.trials
        mean, variance = binomial.deviance_moments(trials, term.means(values))
        return Agreement(fmin, np.count_nonzero(trials, axis=-1), mean.sum(axis=1), variance.sum(axis=1))

    def guessed(self, term: AnyTerm) -> AnyTerm:
        return shares_as_squares(term, may_group=not term.has_chi2)


@dataclass(frozen=True)
class SingleTrials(Binomial):
    """Each reading is one event, which has passed or failed. That has no χ², so the events are judged in groups."""

    noun = "events"
    family = Family.EVENTS

    def _loss_of_outcomes(self, passed: Node, chance: Node, failed: Node, rest: Node) -> Node:
        return -2 * call("absorb", passed, log(chance)) + -2 * call("absorb", failed, log(rest))

    def agreement(self, term: AnyTerm, values: Array, fmin: Array, free: Array | None) -> None:
        return None

    def misfit(self, term: AnyTerm, values: Array) -> Array:
        found = _agreements_in_groups(term, values, _groupings(term, [_CHECK_GROUPS]))
        return np.asarray(np.max([excess(one.chi2, one.mean, one.variance) for one in found], axis=0))

    def distances(self, term: AnyTerm, toys: AnyTerm) -> Distances:
        return partial(_deviances_in_groups, _groupings(term, _TESTED_GROUPS))


@cached(MODELS)
def _binomial_forms(noise: Binomial, reading: Reading, smooth: bool) -> Forms:
    """Return the loss with its derivatives by the chance, which stay finite where that is 0 or 1."""
    chance = reading.mean
    rest = maximum(1 - chance, 0)
    trials = Points.trials.node
    gain = Points.gain.node
    up = call("absorb", reading.y, 1 / chance)
    down = call("absorb", trials - reading.y, 1 / rest)
    curvature = call("absorb", up, 1 / chance) + call("absorb", down, 1 / rest)
    loss = gain * total(noise.loss(reading))
    form = Form(chance, loss, (2 * gain) * (down - up), (2 * gain) * curvature, gauss_newton=not smooth)
    information = where(chance * rest > _LEAST_VARIANCE, trials / (chance * rest), 0)
    return Forms(form, outer_products(chance, (4 * gain * gain) * information))


Groupings = Sequence[tuple[int, Array]]  # each is a variable, and the cuts between groups along it


def _groupings(term: AnyTerm, counts: Sequence[int]) -> Groupings:
    return [(k, cuts_along(x, count)) for k, x in enumerate(term.data.x) for count in counts]


@np.errstate(all="ignore")
def _agreements_in_groups(term: AnyTerm, values: Array, groupings: Groupings) -> list[Agreement]:
    """Return the deviance of each row, with its mean and variance, for each way to group the events."""
    chances = term.means(values)
    found = []
    for variable, cuts in groupings:
        passed, trials, [expected] = in_groups(term.data, variable, cuts, [chances])
        mean_chances = np.nan_to_num(expected / trials)
        mean, variance = binomial.deviance_moments(trials, mean_chances)
        deviance = binomial.deviances(passed, trials, mean_chances).sum(axis=1)
        found.append(Agreement(deviance, len(cuts) + 1, mean.sum(axis=1), variance.sum(axis=1)))
    return found


def _deviances_in_groups(groupings: Groupings, term: AnyTerm, values: Array) -> list[Array]:
    return [found.chi2 for found in _agreements_in_groups(term, values, groupings)]
