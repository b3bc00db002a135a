"""A p-value for any fit, calibrated by refitting toys."""

from __future__ import annotations

from typing import Any

import numpy as np

from keenfit.costs.base import Cost
from keenfit.costs.binned import poisson
from keenfit.costs.unbinned.term import Unbinned
from keenfit.data.arrays import count_of
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.kernel import Inputs
from keenfit.errors import FitError, InputError
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.ensembles.batches import chunks, run_chunks, seeds_of
from keenfit.models.normalisation.quadrature import Panels
from keenfit.objective.base import ParameterSpace
from keenfit.solve.newton.descent import minimise_batch
from keenfit.solve.newton.minimiser import VALUE_ONLY

Bins = dict[tuple[int, int], Panels]  # for each unbinned part and variable
_FINE = 128
_JOINT = 4


def goodness(fit: Fit, toys: Any, rng: Any, executor: Any) -> float:
    """With several statistics, the smallest of their p-values is the statistic, and the toys calibrate that too."""
    cost = fit.cost
    if any(part.scatter for part, _ in cost.parts):
        raise InputError("The errors were estimated from the scatter, so they cannot test it. Give yerr.")
    if any(part.of_events and part.weighted for part, _ in cost.parts):
        raise InputError("Weighted events have no calibrated test. Fit their histogram, and see its pvalue.")
    spans = chunks(cost, count_of("toys", toys, 10))
    seeds = seeds_of(rng, len(spans) + 1)
    bins = _bins(cost, cost.simulated(fit.values, 1 + min(20_000 // cost.size, 200), np.random.default_rng(seeds[-1])))
    arguments = lambda k: (cost, fit.space, fit.values, spans[k][1] - spans[k][0], seeds[k], bins)  # noqa: E731
    [table] = run_chunks(_chunk, spans, arguments, "Toys", executor, cost.traced)
    usable = ~np.isnan(table).any(axis=1)
    if usable.mean() < 0.9:
        raise FitError(
            f"{(~usable).sum()} of {len(usable)} toys could not be fitted. Give limits within which the model exists."
        )
    table = np.vstack([_statistics(cost, fit.values[None], np.array([fit.fmin]), bins), table[usable]])
    as_bad = [len(table) - np.searchsorted(np.sort(column), column - 1e-7) for column in table.T]
    smallest = np.min(as_bad, axis=0)
    return float(np.mean(smallest <= smallest[0]))


def _bins(cost: Cost, toys: Cost) -> Bins:
    """Bins that the fitted model fills about equally."""
    bins = {}
    for j, ((part, _), (sample, _)) in enumerate(zip(cost.parts, toys.parts, strict=True)):
        if isinstance(part, Unbinned) and isinstance(sample, Unbinned):
            for k in sorted(part.prediction.lowering.fitted):
                x = sample.inputs.columns[f"x{k}"]
                both = np.append(x, part.inputs.columns[f"x{k}"])
                lows, highs = np.clip(
                    np.array(part.prediction.intervals[k]).T, both.min() - np.ptp(both), both.max() + np.ptp(both)
                )
                bins[j, k] = Panels(lows, highs).cut(np.quantile(x if len(x) else both, np.arange(1, _FINE) / _FINE))[0]
    return bins


def _chunk(cost: Cost, space: ParameterSpace, values: Array, count: int, seed: Any, bins: Bins) -> tuple[Array]:
    toys = cost.simulated(values, count, np.random.default_rng(seed))
    minima = minimise_batch(toys, space, np.tile(space.flipped(values), (count, 1)), np.arange(count), VALUE_ONLY)[1]
    return (
        np.where(
            minima.started[:, None], _statistics(toys, space.flipped(minima.theta.copy()), minima.value, bins), np.nan
        ),
    )


def _statistics(cost: Cost, values: Array, fmin: Array, bins: Bins) -> Array:
    """(rows, statistics): the summed χ² of the parts that have one, and several distances for each set of events."""
    columns, chi2 = [], list[Any]()
    for j, ((part, places), own) in enumerate(zip(cost.parts, cost.part_values(values, fmin), strict=True)):
        if isinstance(part, Unbinned):
            mine = {k: panels for (owner, k), panels in bins.items() if owner == j}
            for k, panels in mine.items():
                columns += _distances(part.histogram(k, *panels)[0], part.means(values[:, places], k, *panels))
            if len(mine) > 1 and not part.given:
                columns.append(_joint_deviance(part, values[:, places], mine))
        else:
            chi2.append(own if part.is_squares else part.chi2(values[:, places], own))
    return np.column_stack(columns + [np.sum(chi2, axis=0)] * bool(chi2))


def _distances(counts: Array, means: Array) -> list[Array]:
    """Anderson and Darling's, which sees broad differences and the tails; and deviances, which see narrow ones."""
    with np.errstate(all="ignore"):
        events = counts.sum(axis=1, keepdims=True)
        seen, expected = (np.cumsum(v, axis=1)[:, :-1] / v.sum(axis=1, keepdims=True) for v in (counts, means))
        anderson = np.nansum(events * (seen - expected) ** 2 / np.maximum(expected * (1 - expected), 1e-12), axis=1)
    merged = [[np.add.reduceat(v, np.arange(0, v.shape[1], step), axis=1) for v in (counts, means)] for step in (2, 8)]
    return [anderson, *(np.nan_to_num(poisson.deviances(*pair).sum(axis=1), nan=np.inf) for pair in merged)]


def _joint_deviance(part: Unbinned, values: Array, bins: dict[int, Panels]) -> Array:
    """In a coarse grid of all the variables, since no projection shows a wrong correlation."""
    offsets = np.array([0, part.size]) if part.inputs.offsets is None else part.inputs.offsets
    cell, edges = np.repeat(np.arange(len(values)), np.diff(offsets)), {}
    for k, (lows, highs) in bins.items():
        starts = np.union1d(np.arange(0, len(lows), _FINE // _JOINT), np.flatnonzero(lows[1:] > highs[:-1]) + 1)
        edges[k] = lows[starts], highs[np.append(starts[1:], len(lows)) - 1]
        cell = cell * len(starts) + np.clip(
            np.searchsorted(edges[k][0], part.inputs.columns[f"x{k}"], "right") - 1, 0, None
        )
    places = np.meshgrid(*[np.arange(len(lows)) for lows, _ in edges.values()], indexing="ij")
    columns = {
        f"{side}{k}": ends[at.ravel()]
        for (k, pair), at in zip(edges.items(), places, strict=True)
        for side, ends in zip(("low", "high"), pair, strict=True)
    }
    means = part.at_points(part.prediction.in_bins(), values, Inputs(columns))
    counts = np.bincount(cell, minlength=means.size).reshape(means.shape)
    return np.asarray(
        poisson.deviances(counts, means * counts.sum(axis=1, keepdims=True) / means.sum(axis=1, keepdims=True)).sum(
            axis=1
        )
    )
