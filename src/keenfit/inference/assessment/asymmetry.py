"""This module finds the parameters whose symmetric error differs from their profile interval."""

from __future__ import annotations

import math
from contextlib import suppress

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.errors import Finding, listed, stated
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.assessment.vicinity import NearbyFit, OutOfReach
from keenfit.inference.uncertainty.held import BetterMinimum, each_alone, predicted_minima
from keenfit.inference.uncertainty.intervals import intervals

_MISLEADING = 0.2  # an error misleads if a side of the interval differs from it by this share
_MOST_PROFILED = 30  # parameters, since each profile takes several fits
_ROUNDING = 1e-14  # of a value; a step this small is resolved to a per cent at best
# A rise of χ² between these, one error away, puts the end of the interval within an eighth of that error.
_LEAST_RISE = 0.8
_MOST_RISE = 1.3

Ends = dict[int, tuple[float, float]]  # of the intervals of some parameters, by their places


def asymmetry(fit: Fit) -> list[Finding]:
    """Return a finding if some symmetric errors mislead, or if their profiles meet a better minimum."""
    candidates = _candidates(fit)
    if not candidates.size or _has_exact_data(fit) or fit.cost.is_parabola(fit.space):
        return []
    checked = NearbyFit(fit) if fit.calls_a_function else fit
    doubtful = candidates[~_look_symmetric(checked, candidates)].tolist()
    if not doubtful:
        return []
    try:
        found = _intervals_within_reach(checked, doubtful[:_MOST_PROFILED], student=False)
    except BetterMinimum as better:
        where = stated(fit.cost.names, better.values)
        message = f"A profile met a minimum that is lower by {better.gain:.3g}, at {where}. Fit again from there."
        return [Finding("better-minimum", message, fit.cost.names)]
    skewed = {k: ends for k, ends in found.items() if _misleads(fit, k, ends)}
    unknown = [k for k in doubtful[:_MOST_PROFILED] if k not in found]
    if not skewed and not unknown:
        return []
    fit.skewed_intervals.update(_as_quoted(checked, skewed))
    names = tuple(fit.cost.names[k] for k in sorted([*skewed, *unknown]))
    return [Finding("asymmetric", _message(fit, skewed, unknown), names)]


def _intervals_within_reach(fit: Fit, which: list[int], student: bool) -> Ends:
    """Return the intervals of these parameters, but for those that a function which is called may not be asked for."""
    # Taken one by one, the first are finished even if the calls do not last for all.
    groups = [[k] for k in which] if fit.calls_a_function else [which]
    found: Ends = {}
    for group in groups:
        with suppress(OutOfReach):
            found.update(zip(group, intervals(fit, group, 1.0, student), strict=True))
    return found


def _as_quoted(fit: Fit, skewed: Ends) -> Ends:
    """Return the intervals of the parameters whose error misleads, as ``interval()`` gives them."""
    # Errors that come from the scatter were checked at one error, and Student's t reaches further.
    wider = [k for k in skewed if fit.dofs[k] < math.inf]
    if not wider:
        return skewed
    try:
        widened = _intervals_within_reach(fit, wider, student=True)
    except BetterMinimum:
        return {}
    return {k: widened.get(k, ends) for k, ends in skewed.items() if k in widened or k not in wider}


def _message(fit: Fit, skewed: Ends, unknown: list[int]) -> str:
    """Return the words on the errors that mislead, and on those whose profiles were out of reach."""
    sentences = []
    if skewed:
        contrasts = "; ".join(_contrast(fit, k, ends) for k, ends in skewed.items())
        sentences.append(f"The symmetric error misleads: by its profile, {contrasts}.")
    if unknown:
        sentences.append(
            f"The symmetric error may mislead for {listed(fit.cost.names[k] for k in unknown)}: the cost is no parabola"
            " there, and a summary does not follow the profile of a function that is not compiled so far."
        )
    return " ".join([*sentences, "Quote interval() instead."])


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
    shares = np.ones(len(points))
    if isinstance(fit, NearbyFit):
        points, shares = fit.drawn_in(points)
    costs = fit.cost.objective(fit.space).values(points, np.zeros(len(places), dtype=np.int64))
    # What a rise differs by from the parabola's grows in proportion to the way, so a part of it can stand for all.
    rises = 1 + ((costs - fit.solution.fmin) / fit.units[places] / shares**2 - 1) / shares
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
