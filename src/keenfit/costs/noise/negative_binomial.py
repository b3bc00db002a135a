"""The negative binomial noise model serves counts that scatter more than Poisson numbers do."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from keenfit.costs.noise.counts import Poisson
from keenfit.costs.noise.distribution import Distribution, Reading
from keenfit.costs.noise.poisson import deviance_graph
from keenfit.costs.noise.random_counts import poisson_numbers
from keenfit.engine.ir.graph import Array, Node, const, where
from keenfit.engine.math.functions import call, horner, log, log1p, maximum
from keenfit.engine.math.special import log1p_ratio

if TYPE_CHECKING:
    from keenfit.costs.modelled import AnyTerm

_STIRLING_SERIES = (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)  # highest power first
_SERIES_BELOW = 0.1  # for a smaller 1/z, the first term that the series leaves out is below 1e-16
_NEAR = 0.5  # a ratio as near to 1 as this is taken as 1 + u, since a difference of logarithms would lose digits
_LEAST_DRAWN = 1e-40  # a smaller dispersion changes no rate by a bit, and 0 has no gamma distribution


@dataclass(frozen=True)
class NegativeBinomial(Distribution):
    """Counts scatter about their means with the variance mean + dispersion × mean².

    Each is a Poisson number whose rate has a gamma distribution. ``dispersion`` is its value, or the name to fit it by.
    """

    dispersion: float | str

    name = "Negative binomial"
    is_counting = True

    @property
    def names(self) -> tuple[str, ...]:
        return (self.dispersion,) if isinstance(self.dispersion, str) else ()

    @property
    def compared_as(self) -> str:
        return Poisson.name if self.names else f"{self.name} with {self.dispersion!r}"

    def loss(self, reading: Reading) -> Node:
        """Return −2 ln of the count's chance over its best Poisson chance. At a dispersion of 0 that is the deviance.

        The usual form is a difference of log-gamma functions, which grow without bound as the dispersion goes to 0.
        Here their large parts have been cancelled by Stirling's formula.
        """
        dispersion = self._dispersion_in(reading)
        loss = _deviance(reading.y, reading.mean, dispersion) + _loss_at_the_count(reading.y, dispersion)
        return where(dispersion < 0, math.nan, loss)  # a user may lift the limit, but no distribution lies beyond it

    def variance(self, reading: Reading) -> Node:
        return reading.mean * (1 + self._dispersion_in(reading) * reading.mean)

    def kurtosis(self, reading: Reading) -> Node:
        return 6 * self._dispersion_in(reading) + 1 / self.variance(reading)

    def draw(self, term: AnyTerm, values: Array, count: int, rng: np.random.Generator) -> Array:
        means, own = self.at(term, values)
        dispersion = max(float(own[0] if self.names else self.dispersion), _LEAST_DRAWN)
        factors = rng.gamma(1 / dispersion, dispersion, (count, len(means)))
        return np.asarray(poisson_numbers(factors * np.maximum(means, 0), 1, rng)[0])

    def title(self, term: AnyTerm) -> str:
        known = "" if self.names else f", with a dispersion of {self.dispersion:g}"
        return super().title(term) + known

    def _dispersion_in(self, reading: Reading) -> Node:
        """Return the dispersion as a graph."""
        return reading.own[0] if isinstance(self.dispersion, str) else const(self.dispersion)


def _deviance(count: Node, mean: Node, dispersion: Node) -> Node:
    """Return by how much the loss at this mean exceeds the loss at a mean that equals the count.

    It is the sum of two Poisson deviances, so nothing cancels: that of the count from count − shift, and that of
    1/dispersion from 1/dispersion + shift.
    """
    shift = (count - mean) / (1 + dispersion * mean)
    relative = dispersion * shift
    log_ratio = log1p(dispersion * count) - log1p(dispersion * mean)  # it equals ln(1 + relative)
    of_count = deviance_graph(count, count - shift, log(mean) + log_ratio)
    near = shift * (1 - log1p_ratio(relative))
    far = shift - log_ratio / dispersion
    return of_count + 2 * where(abs(relative) < _NEAR, near, far)


def _loss_at_the_count(count: Node, dispersion: Node) -> Node:
    """Return the loss at a mean that equals the count, which is the price of a wider distribution."""
    widening = dispersion * count
    return log1p(widening) + 2 * (_stirling_error(dispersion) - _stirling_error(dispersion / (1 + widening)))


def _stirling_error(inverse: Node) -> Node:
    """Return ln Γ(z) less Stirling's formula for it, as a function of 1/z that is smooth at 0."""
    series = inverse * horner(_STIRLING_SERIES, inverse * inverse)
    z = 1 / maximum(inverse, _SERIES_BELOW / 2)  # the branch that is not taken stays finite
    direct = call("gammaln", z) - (z - 0.5) * log(z) + z - math.log(2 * math.pi) / 2
    return where(inverse < _SERIES_BELOW, series, direct)
