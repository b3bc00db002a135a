"""Auxiliary measurements constrain the parameters of a workspace. Each is Gaussian, or a Poisson count."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from keenfit.costs.noise import poisson
from keenfit.data.arrays import rows_of
from keenfit.data.selection import Rows
from keenfit.engine.ir.graph import Array


class Measurements(NamedTuple):
    """These are the auxiliary measurements of one kind."""

    places: Array  # of the parameters that they measure
    values: Array  # in toys they have rows
    widths: Array  # the standard deviation of a Gaussian one; of a count, the events for each unit of the parameter

    def only(self, kept: Array) -> Measurements:
        return Measurements(self.places[kept], self.values[..., kept], self.widths[kept])


class Auxiliary(NamedTuple):
    """These are all the auxiliary measurements of a workspace."""

    normal: Measurements
    counted: Measurements

    def with_values(self, normal: Array, counted: Array) -> Auxiliary:
        return Auxiliary(self.normal._replace(values=normal), self.counted._replace(values=counted))

    def rows(self, which: Rows) -> Auxiliary:
        return self.with_values(rows_of(self.normal.values, which), rows_of(self.counted.values, which))

    def without(self, is_left_out: Array) -> Auxiliary:
        """Return the measurements of those parameters that are not left out."""
        return Auxiliary(*(kind.only(~is_left_out[kind.places]) for kind in self))

    def estimates(self) -> dict[int, tuple[float, float]]:
        """Return what each measurement, in the first row, says of the parameter at its place: a value and an error."""
        normal, counted = self
        places = np.append(normal.places, counted.places)
        values = np.append(np.atleast_2d(normal.values)[0], np.atleast_2d(counted.values)[0] / counted.widths)
        errors = np.append(normal.widths, counted.widths**-0.5)
        return dict(zip(places.tolist(), zip(values.tolist(), errors.tolist(), strict=True), strict=True))

    def expected_at(self, values: Array) -> Auxiliary:
        """Return the measurements that these parameters lead one to expect."""
        counts = np.maximum(values[self.counted.places], 0) * self.counted.widths
        return self.with_values(values[self.normal.places], counts)

    def scattered(self, count: int, rng: np.random.Generator) -> Auxiliary:
        """Return so many rows of measurements that scatter about these."""
        normal = self.normal.values + self.normal.widths * rng.standard_normal((count, len(self.normal.places)))
        if not len(self.counted.places):
            return self.with_values(normal, np.zeros((count, 0)))
        counts, _ = poisson.fluctuate(self.counted.values, None, count, rng)
        return self.with_values(normal, counts)

    def replaced_by(self, other: Auxiliary, is_replaced: Array) -> Auxiliary:
        """Return the measurements with the other's values for some parameters."""
        normal = np.where(is_replaced[self.normal.places], other.normal.values, self.normal.values)
        counts = np.where(is_replaced[self.counted.places], other.counted.values, self.counted.values)
        return self.with_values(normal, counts)


def constant_of(counts: Array, auxiliary: Auxiliary) -> Array:
    """Return what −2 ln L has beside the deviance, for all rows or for each."""
    of_gaussians = np.log(2 * math.pi * auxiliary.normal.widths**2).sum()
    return np.asarray(_saturated(counts) + _saturated(auxiliary.counted.values) + of_gaussians)


def _saturated(counts: Array) -> Array:
    """Return −2 ln L of Poisson counts whose means are those very counts."""
    from scipy.special import gammaln, xlogy

    return np.asarray(2 * (gammaln(counts + 1) + counts - xlogy(counts, counts)).sum(axis=-1))
