"""This module finds the statistics and the histograms of many fits."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from keenfit.costs.intervals import poisson_interval
from keenfit.engine.ir.graph import Array
from keenfit.inference.ensembles.studies import Study

# A parameter whose error is 0 in so many valid fits is taken to be fixed in all.
_ROWS_THAT_SHOW_WHAT_IS_FIXED = 100
# A histogram of more than so many values leaves out this share at each end, so that strays do not set its scale.
_MANY_VALUES = 1000
_SHARE_OF_STRAYS = 0.002
# Beside a Gaussian, a histogram reaches at least and at most so many of its widths from the centre.
_LEAST_REACH = 4
_MOST_REACH = 10
# The outer edges lie beyond the values by this share of their span; or, if they are all alike, of their size.
_MARGIN = 0.02
_MARGIN_OF_EQUAL_VALUES = 1e-12
# The number of bins grows as the cube root of the number of values, as in Rice's rule.
_BINS_FOR_ONE_VALUE = 3
_CUBE_ROOT = 1 / 3
_FEWEST_BINS = 10
_MOST_BINS = 60
_POINTS_OF_A_CURVE = 200


class WithError(NamedTuple):
    """This is a statistic with its standard error."""

    value: float
    error: float


_UNKNOWN = WithError(math.nan, math.nan)


class Moments(NamedTuple):
    """These are the mean and the standard deviation of a sample."""

    mean: WithError
    width: WithError


class Values(NamedTuple):
    """These describe one parameter's values across the valid fits. ``error`` is the median of those fits' errors."""

    mean: float
    least: float
    most: float
    spread: float
    error: float


class Pulls(NamedTuple):
    """These describe one parameter's pulls across the valid toys. The ``truth`` has the median of their errors."""

    truth: WithError
    bias: WithError
    mean: WithError
    width: WithError
    coverage: float


class ErrorSource(NamedTuple):
    """These are the errors and correlations of the parameters, by one way to estimate them."""

    errors: Array
    correlation: Array


class Gaussian(NamedTuple):
    """This is the distribution that values are expected to follow."""

    centre: float
    width: float


class Distribution(NamedTuple):
    """This is a histogram of one parameter's values or pulls, with the Gaussian to hold it against, if any."""

    name: str
    edges: Array
    counts: Array
    bars: Array
    gaussian: tuple[Array, Array] | None
    outside: int


def varied_in(study: Study) -> list[int]:
    """Return the places of the parameters that were not fixed."""
    if study.origin is None:
        errors = study.errors[study.outcomes.valid][:_ROWS_THAT_SHOW_WHAT_IS_FIXED]
    else:
        errors = study.origin.errors[None]
    return [int(place) for place in np.flatnonzero((errors != 0).any(axis=0))]


def _moments(values: Array) -> Moments:
    """Return the mean and the width of the finite values, with the errors that they have in a Gaussian sample."""
    values = values[np.isfinite(values)]
    count = len(values)
    if count == 0:
        return Moments(_UNKNOWN, _UNKNOWN)
    if count == 1:
        return Moments(WithError(float(values[0]), math.nan), _UNKNOWN)
    # Shifted and scaled, equal values have a width of exactly 0, and no square overflows.
    offsets = values - values[0]
    size = float(abs(offsets).max()) or 1.0
    width = size * float(np.std(offsets / size, ddof=1))
    mean = float(values[0] + offsets.mean())
    return Moments(WithError(mean, width / math.sqrt(count)), WithError(width, width / math.sqrt(2 * count - 2)))


def value_statistics(study: Study) -> list[Values]:
    """Return the statistics of each parameter's values."""
    valid = study.outcomes.valid
    found = []
    for values, errors in zip(study.outcomes.values[valid].T, study.errors[valid].T, strict=True):
        mean, width = _moments(values)
        found.append(
            Values(mean.value, float(values.min()), float(values.max()), width.value, float(np.median(errors)))
        )
    return found


@np.errstate(all="ignore")
def pull_statistics(study: Study) -> dict[str, Pulls]:
    """Return the statistics of the pulls of each free parameter that has a truth, as another model's own has not."""
    assert study.origin is not None and study.pulls is not None
    valid = study.outcomes.valid
    coverage = study.coverage
    errors = np.median(study.errors[valid], axis=0)
    found = {}
    for place in varied_in(study):
        truth = study.origin.values[place]
        if np.isfinite(truth):
            bias = _moments(study.outcomes.values[valid, place] - truth).mean
            mean, width = _moments(study.pulls[valid, place])
            found[study.names[place]] = Pulls(
                WithError(truth, errors[place]), bias, mean, width, float(coverage[place])
            )
    return found


def error_sources(study: Study) -> dict[str, ErrorSource]:
    """Return the errors of the fit and of its bootstrap, and for templates their total."""
    assert study.origin is not None and study.total_covariance is not None
    sources = {"fit": ErrorSource(study.origin.errors, study.origin.correlation), "bootstrap": _source(study.spread)}
    if study.templates_exact or study.counted == "both":
        sources["total"] = _source(study.total_covariance)
    return sources


@np.errstate(all="ignore")
def _source(covariance: Array) -> ErrorSource:
    errors = np.sqrt(covariance.diagonal())
    return ErrorSource(errors, covariance / errors / errors[:, None])


def distribution_of(study: Study, place: int) -> Distribution:
    """Return the histogram of one parameter's pulls in toys, and of its values in other fits."""
    table = study.outcomes.values if study.pulls is None else study.pulls
    values = table[study.outcomes.valid, place]
    values = values[np.isfinite(values)]
    expected = _expected_gaussian(study, place)
    edges = _edges(values, expected)
    counts, _ = np.histogram(values, edges)
    bars = abs(np.array(poisson_interval(counts)) - counts)
    curve = None if expected is None else _counts_of(expected, len(values), edges)
    return Distribution(study.names[place], edges, counts, bars, curve, len(values) - int(counts.sum()))


def _expected_gaussian(study: Study, place: int) -> Gaussian | None:
    """Return the unit Gaussian for toys, and that of the fit's own error for a bootstrap."""
    if study.origin is None:
        return None
    if study.kind == "toys":
        return Gaussian(0.0, 1.0)
    centre = study.origin.values[place]
    width = study.origin.errors[place]
    return Gaussian(centre, width) if math.isfinite(centre + width) and width > 0 else None


def _edges(values: Array, expected: Gaussian | None) -> Array:
    """Return equal bins that hold nearly all the values, and the bulk of the Gaussian."""
    left_out = _SHARE_OF_STRAYS if len(values) > _MANY_VALUES else 0
    ends = np.quantile(values, [left_out, 1 - left_out]).tolist() if len(values) else [0.0]
    if expected is not None:
        both_sides = np.array([-expected.width, expected.width])
        farthest = expected.centre + _MOST_REACH * both_sides
        ends = [*np.clip(ends, *farthest), *(expected.centre + _LEAST_REACH * both_sides)]
    margin = max(_MARGIN * (max(ends) - min(ends)), _MARGIN_OF_EQUAL_VALUES * abs(ends[0])) or 1.0
    bins = int(np.clip(_BINS_FOR_ONE_VALUE * len(values) ** _CUBE_ROOT, _FEWEST_BINS, _MOST_BINS))
    return np.linspace(min(ends) - margin, max(ends) + margin, bins + 1)


def _counts_of(gaussian: Gaussian, total: int, edges: Array) -> tuple[Array, Array]:
    """Return the x and y of a curve through the counts that so many values from a Gaussian would have in these bins."""
    x = np.linspace(edges[0], edges[-1], _POINTS_OF_A_CURVE)
    height = total * (edges[1] - edges[0]) / (gaussian.width * math.sqrt(2 * math.pi))
    return x, height * np.exp(-0.5 * ((x - gaussian.centre) / gaussian.width) ** 2)
