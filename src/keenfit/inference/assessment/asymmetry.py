"""This module finds the parameters whose symmetric error differs from their profile interval."""

from __future__ import annotations

import math

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.errors import Finding, stated
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.uncertainty.held import BetterMinimum, each_alone, predicted_minima
from keenfit.inference.uncertainty.intervals import intervals

_MISLEADING = 0.2  # an error misleads if a side of the interval differs from it by this share
# Each profile takes several fits, so only this many parameters get one: fewer if the model is called in Python.
_MOST_PROFILED = 30
_MOST_PROFILED_IF_CALLED = 6
_ROUNDING = 1e-14  # of a value; a step this small is resolved to a per cent at best
# A rise of χ² between these, one error away, puts the end of the interval within an eighth of that error.
_LEAST_RISE = 0.8
_MOST_RISE = 1.3


def asymmetry(fit: Fit) -> list[Finding]:
    """Return a finding if some symmetric errors mislead, or if their profiles meet a better minimum."""
    candidates = _candidates(fit)
    if not candidates.size or _has_exact_data(fit) or fit.cost.is_parabola(fit.space):
        return []
    most = _MOST_PROFILED if fit.cost.likelihood.compiled else _MOST_PROFILED_IF_CALLED
    doubtful = candidates[~_look_symmetric(fit, candidates)][:most].tolist()
    if not doubtful:
        return []
    try:
        found = intervals(fit, doubtful, 1.0, student=False)
    except BetterMinimum as better:
        where = stated(fit.cost.names, better.values)
        message = f"A profile met a minimum that is lower by {better.gain:.3g}, at {where}. Fit again from there."
        return [Finding("better-minimum", message, fit.cost.names)]
    skewed = {k: ends for k, ends in zip(doubtful, found, strict=True) if _misleads(fit, k, ends)}
    if not skewed:
        return []
    fit.skewed_intervals.update(skewed)
    contrasts = "; ".join(_contrast(fit, k, ends) for k, ends in skewed.items())
    message = f"The symmetric error misleads: by its profile, {contrasts}. Quote interval() instead."
    return [Finding("asymmetric", message, tuple(fit.cost.names[k] for k in skewed))]


def _candidates(fit: Fit) -> Array:
    """Return the places of the parameters whose errors are likely to be quoted, and have no other finding."""
    solution = fit.solution
    places = np.flatnonzero(fit.space.free & ~solution.limited & ~solution.unbounded & ~solution.undetermined)
    if len(places) > _MOST_PROFILED:  # the errors of so many nuisances are seldom quoted
        places = np.array([k for k in places.tolist() if fit.cost.names[k] not in fit.priors], np.int64)
    return np.asarray(places[fit.estimate.errors[places] > _ROUNDING * abs(fit.values[places])])


def _has_exact_data(fit: Fit) -> bool:
    """Return whether the errors, and so the shapes of the profiles, are only those of rounding."""
    likelihood = fit.cost.likelihood
    return likelihood.scatter and fit.solution.fmin <= likelihood.rounding * fit.cost.extent.size


def _look_symmetric(fit: Fit, candidates: Array) -> Array:
    """Return which parameters are cleared by one value of the cost on each side, where the correlations lead."""
    places = np.repeat(candidates, 2)
    held = each_alone(fit, places)
    steps = np.nan_to_num(np.tile([-1, 1], len(candidates)) * fit.estimate.errors[places], posinf=0, neginf=0)
    points = predicted_minima(fit, held, fit.space.to_solver(fit.values + held * steps[:, None]))
    costs = fit.cost.objective(fit.space).values(points, np.zeros(len(places), dtype=np.int64))
    rises = (costs - fit.solution.fmin) / fit.units[places]
    is_near_1 = (rises > _LEAST_RISE) & (rises < _MOST_RISE) & fit.space.allows(points)
    return np.asarray(is_near_1.reshape(-1, 2).all(axis=1))


def _sides(fit: Fit, k: int, ends: tuple[float, float]) -> Array:
    """Return how far an interval reaches below and above the value of parameter k."""
    low, high = ends
    return np.array([fit.values[k] - low, high - fit.values[k]])


def _misleads(fit: Fit, k: int, ends: tuple[float, float]) -> bool:
    error = fit.estimate.errors[k]
    return math.isinf(error) or not (abs(_sides(fit, k, ends) - error) <= _MISLEADING * error).all()


def _contrast(fit: Fit, k: int, ends: tuple[float, float]) -> str:
    """Return the words that set the interval of parameter k beside its error."""
    down, up = map(_two_digits, _sides(fit, k, ends))
    return f"{fit.cost.names[k]} is −{down}/+{up}, not ±{_two_digits(fit.estimate.errors[k])}"


def _two_digits(size: float) -> str:
    rounded = float(f"{size:.2g}")
    return f"{rounded:g}"
