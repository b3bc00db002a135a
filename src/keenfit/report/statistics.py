"""The statistics and histograms of ensembles, and the comparison of binnings."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from keenfit.costs.intervals import poisson_interval
from keenfit.engine.ir.graph import Array
from keenfit.inference.ensembles.studies import Study
from keenfit.inference.estimate import Summary

Measured = tuple[float, float]  # a value and its error


class Values(NamedTuple):
    """Of one parameter, across the valid fits. ``error`` is the median of their own errors."""

    mean: float
    least: float
    most: float
    spread: float
    error: float


class Pulls(NamedTuple):
    """Of one parameter, across the valid toys."""

    truth: Measured
    bias: Measured
    mean: Measured
    width: Measured
    coverage: float


class ErrorSource(NamedTuple):
    errors: Array
    correlation: Array


class Distribution(NamedTuple):
    """A histogram of one parameter's values or pulls, and the Gaussian to hold it against, if there is one."""

    name: str
    edges: Array
    counts: Array
    bars: Array
    gaussian: tuple[Array, Array] | None
    outside: int


class Comparison(NamedTuple):
    """One parameter in each fit, the unbinned one first. ``shifts`` and ``ratios`` are in units of that fit's error."""

    name: str
    labels: list[str]
    values: Array
    errors: Array
    shifts: Array
    ratios: Array
    notes: list[str]


class Nuisance(NamedTuple):
    name: str
    pull: float
    constraint: float


def nuisances_of(summary: Summary) -> list[Nuisance]:
    """First those of which the data says most, by moving them or by narrowing them."""
    estimate = summary.estimate
    rows = [
        Nuisance(name, (value - summary.priors[name][0]) / summary.priors[name][1], error / summary.priors[name][1])
        for name, value, error in zip(estimate.names, estimate.values.tolist(), estimate.errors.tolist(), strict=True)
        if name in summary.priors
    ]
    return sorted(rows, key=lambda row: -np.nan_to_num(math.hypot(row.pull, 2 * max(1 - row.constraint, 0))))


def varied_in(study: Study) -> list[int]:
    """The parameters that were not fixed."""
    errors = study.errors[study.outcomes.valid][:100] if study.origin is None else study.origin.errors[None]
    return [k for k in range(len(study.names)) if (errors[:, k] != 0).any()]


def _mean_and_width(values: Array) -> tuple[Measured, Measured]:
    values = values[np.isfinite(values)]
    count = len(values)
    if count < 2:
        return (float(values[0]) if count else math.nan, math.nan), (math.nan, math.nan)
    offsets = values - values[0]
    size = float(abs(offsets).max()) or 1.0
    width = size * float(np.std(offsets / size, ddof=1))
    return (float(values[0] + offsets.mean()), width / math.sqrt(count)), (width, width / math.sqrt(2 * count - 2))


def value_statistics(study: Study) -> list[Values]:
    valid, found = study.outcomes.valid, []
    for values, errors in zip(study.outcomes.values[valid].T, study.errors[valid].T, strict=True):
        mean, width = _mean_and_width(values)
        found.append(Values(mean[0], float(values.min()), float(values.max()), width[0], float(np.median(errors))))
    return found


def pull_statistics(study: Study) -> dict[str, Pulls]:
    origin, pulls, valid = study.origin, study.pulls, study.outcomes.valid
    assert origin is not None and pulls is not None
    with np.errstate(all="ignore"):
        coverage, errors = study.coverage, np.median(study.errors[valid], axis=0)
        return {
            study.names[k]: Pulls(
                (origin.values[k], errors[k]),
                _mean_and_width(study.outcomes.values[valid, k] - origin.values[k])[0],
                *_mean_and_width(pulls[valid, k]),
                float(coverage[k]),
            )
            for k in varied_in(study)
            if np.isfinite(origin.values[k])  # another model's own parameter has no truth
        }


def error_sources(study: Study) -> dict[str, ErrorSource]:
    """Of a bootstrap: the fit's errors and the replicas', and for templates their total."""
    assert study.origin is not None and study.total_covariance is not None
    sources = {"fit": ErrorSource(study.origin.errors, study.origin.correlation), "bootstrap": _source(study.spread)}
    if study.templates_exact or study.counted == "both":
        sources["total"] = _source(study.total_covariance)
    return sources


def _source(covariance: Array) -> ErrorSource:
    with np.errstate(all="ignore"):
        errors = np.sqrt(covariance.diagonal())
        return ErrorSource(errors, covariance / errors / errors[:, None])


def distribution_of(study: Study, k: int) -> Distribution:
    """Toys give pulls and a unit Gaussian; a bootstrap gives values and the Gaussian of the fit's own error."""
    table = study.outcomes.values if study.pulls is None else study.pulls
    values = table[study.outcomes.valid, k]
    values = values[np.isfinite(values)]
    centre, width = math.nan, math.nan
    if study.origin is not None:
        centre, width = (0.0, 1.0) if study.kind == "toys" else (study.origin.values[k], study.origin.errors[k])
    ends = np.quantile(values, [0.002, 0.998] if len(values) > 1000 else [0, 1]).tolist() if len(values) else [0.0]
    if compared := math.isfinite(centre + width) and width > 0:
        ends = [*np.clip(ends, centre - 10 * width, centre + 10 * width), centre - 4 * width, centre + 4 * width]
    margin = max(0.02 * (max(ends) - min(ends)), 1e-12 * abs(ends[0])) or 1.0
    edges = np.linspace(min(ends) - margin, max(ends) + margin, int(np.clip(3 * len(values) ** (1 / 3), 10, 60)) + 1)
    counts = np.histogram(values, edges)[0]
    gaussian = None
    if compared:
        x = np.linspace(edges[0], edges[-1], 200)
        height = len(values) * (edges[1] - edges[0]) / (width * math.sqrt(2 * math.pi))
        gaussian = x, height * np.exp(-0.5 * ((x - centre) / width) ** 2)
    bars = abs(np.array(poisson_interval(counts)) - counts)
    return Distribution(study.names[k], edges, counts, bars, gaussian, len(values) - int(counts.sum()))


def comparisons_of(summaries: Mapping[str, Summary]) -> list[Comparison]:
    base = next(iter(summaries.values()))
    values = np.array([summary.estimate.values for summary in summaries.values()])
    errors = np.array([summary.estimate.errors for summary in summaries.values()])
    with np.errstate(all="ignore"):
        shifts, ratios = (values - values[0]) / errors[0], errors / errors[0]
    return [
        Comparison(
            name,
            list(summaries),
            values[:, k],
            errors[:, k],
            shifts[:, k],
            ratios[:, k],
            [_note(summary, name) for summary in summaries.values()],
        )
        for k, name in enumerate(base.estimate.names)
        if base.states.get(name) != "fixed"
    ]


def _note(summary: Summary, name: str) -> str:
    if not summary.valid:
        return "not valid"
    telling = ("coarse-bins", "at-limit", "poor-fit")
    return ", ".join(f.code for f in summary.findings if f.code in telling and name in f.parameters)
