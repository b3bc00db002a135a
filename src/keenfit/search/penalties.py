"""Some minima are suspect, such as a spike on one point. They must be lower by a penalty to be preferred."""

from __future__ import annotations

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.search.landscape import Landscape
from keenfit.solve.loop.trust_region import NARROW
from keenfit.solve.minima import Minima

# These are penalties in χ².
SUSPECT = 25.0  # for a spike on one point or on a handful of events, or a wave that is faster than the data was sampled
UNSOUND = 4.0  # for a minimum that does not determine all its parameters, or a run that has not ended
_FASTEST_WAVE = 0.05  # is next to nothing, but decides between aliases
_NEGATIVE = 0.05  # decides between a circuit and its equal with negative parts
_COLLAPSING = 1e6  # for a width that shrinks onto one event, since what it gains has no bound

_FEWEST_EVENTS = 5
_WRONG_CURVATURE = -0.25  # in events: a width on one event curves the wrong way
_NARROW_PEAK = 0.01  # of the data's span
_LOST_IN_ROUNDING = 1e-13  # of that span: a float cannot show a narrower peak
_FASTEST_BELIEVED = 1.001  # times the frequency that the sampling can show
_SINGULAR = 1e-12  # a conditioning


def scores_of(land: Landscape, minima: Minima, unit: Array) -> Array:
    """Return the values of these minima in this unit of χ², with their penalties. A run without a value has none."""
    conditioning = minima.conditioning
    is_unfinished = ~minima.converged
    scores = minima.reached / unit + UNSOUND * (conditioning < _SINGULAR) + UNSOUND * is_unfinished
    if land.placers or land.cost.structure.widths or _is_complex(land):
        is_unsound = is_unfinished | (conditioning < NARROW)
        scores += penalties_of(land, minima.theta, minima.diagonal / unit[:, None], is_unsound)
    return np.where(np.isfinite(scores), scores, np.inf)


@np.errstate(all="ignore")
def penalties_of(
    land: Landscape, theta: Array, curvatures: Array, is_unsound: Array, doubts_speed: bool = True
) -> Array:
    """Return the penalty in χ² for what the model looks like at each theta.

    ``curvatures`` are the Hessian's diagonal, in χ² too. Unless it ``doubts_speed``, any frequency is believed.
    """
    is_suspect, is_collapsing = _spikes_on_events(land, theta, curvatures)
    penalties = _COLLAPSING * is_collapsing
    if _is_complex(land):
        penalties += _NEGATIVE * (theta < 0).any(axis=1)
    values = land.space.to_user(theta)
    for waves in land.wave_placers:
        speeds = np.nan_to_num(waves.cycles(values[:, waves.places]) / waves.most_cycles)
        penalties += _FASTEST_WAVE * (speeds / (1 + speeds)).sum(axis=1)
        if doubts_speed:
            is_suspect |= (speeds > _FASTEST_BELIEVED).any(axis=1)
    for peaks in land.peak_placers:
        if peaks.has_free_width and is_unsound.any():
            is_suspect[is_unsound] |= peaks.has_spike(values[is_unsound][:, peaks.places])
    return np.asarray(penalties + SUSPECT * is_suspect)


def _is_complex(land: Landscape) -> bool:
    return any(predictor.model.is_complex for predictor, _ in land.cost.predictors)


def _spikes_on_events(land: Landscape, theta: Array, curvatures: Array) -> tuple[Array, Array]:
    """Return where a narrow peak of a density holds only a handful of events, and where it shrinks onto one."""
    cost = land.cost
    places = [k for k in land.space.free_places if cost.names[k] in cost.structure.widths]
    if cost.likelihood.is_squares or not places:
        return np.zeros(len(theta), dtype=bool), np.zeros(len(theta), dtype=bool)
    widths = abs(theta[:, places])
    events = widths**2 * curvatures[:, places] / 4  # n events give a Gaussian's width the curvature 4n/σ²
    is_narrow = widths < _NARROW_PEAK * land.span
    is_spike = is_narrow & ~(events > _FEWEST_EVENTS)
    is_collapsing = is_narrow & ((events < _WRONG_CURVATURE) | (widths < _LOST_IN_ROUNDING * land.span))
    return is_spike.any(axis=1), is_collapsing.any(axis=1)
