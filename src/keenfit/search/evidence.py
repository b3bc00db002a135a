"""The evidence of a search says how sure it is of each minimum, and so when it may stop."""

from __future__ import annotations

import math

import numpy as np

from keenfit.costs import goodness
from keenfit.engine.ir.graph import Array
from keenfit.minima.solution import BAD_FIT
from keenfit.search.doubts import has_curved_formulas, has_one_feature
from keenfit.search.landscape import Landscape
from keenfit.search.proposers.peaks import has_bump
from keenfit.search.trials import SAME
from keenfit.solve.minima import Minima

# A problem is given up after so many laps through the restarts without a gain.
_LAPS_IF_POOR = 3.0
_LAPS_OF_CALLS = 2.0
_LAPS_IF_UNCONFIRMED = 1.0
_LAPS_IN_A_BATCH = 1.0  # its rows share their starts, so more would bring little that is new
_ROUNDING = 1e-6  # of a lap
# Two minima are rivals if their distance in χ² lies between these.
_DISTINCT = 0.02
_RIVAL = 25.0
_SINGULAR = 1e-14  # a conditioning
_WITHOUT_ERRORS = 1.5  # standard deviations, which are added to a misfit that ignores the errors given


class Evidence:
    """Each problem has a ``misfit`` in standard deviations, and is sound or not.

    One that fits well is still unconfirmed while it is ``lacking`` arrivals: runs that reach its minimum from other
    starts. ``idle`` counts its laps since it last gained.
    """

    def __init__(self, misfit: Array, is_sound: Array, lacking: Array) -> None:
        self.misfit = misfit
        self.is_sound = is_sound
        self.lacking = lacking
        self.idle = np.zeros(len(misfit))

    @classmethod
    def none(cls, count: int) -> Evidence:
        """Return the evidence of problems that have no minimum yet."""
        return cls(np.full(count, np.inf), np.zeros(count, dtype=bool), np.zeros(count))

    def of(self, problems: Array) -> Evidence:
        """Return a copy of the evidence of some problems, with no idle laps."""
        return Evidence(self.misfit[problems], self.is_sound[problems], self.lacking[problems])

    def in_doubt(self, land: Landscape) -> Array:
        """Return the problems for which restarts are still worth asking."""
        if_poor = _LAPS_IF_POOR if land.cost.likelihood.compiled else _LAPS_OF_CALLS
        if len(self.idle) > 1:
            if_poor = _LAPS_IN_A_BATCH
        otherwise = _LAPS_IF_UNCONFIRMED * ((self.lacking > 0) | ~self.is_sound)
        laps = np.where(self.misfit < BAD_FIT, otherwise, if_poor)
        return np.asarray((self.idle < laps - _ROUNDING).nonzero()[0])

    def has_had_an_idle_lap(self) -> bool:
        return bool((self.idle > 1 - _ROUNDING).any())

    def count_arrivals(self, land: Landscape, best: Minima, runs: Minima, problems: Array, is_wary: bool) -> Array:
        """Count the runs of one restart that have ended in their problem's ``best`` minimum. Return where any has.

        Where two minima are nearly as low there may be more, and the widest need not be the lowest. If the search
        ``is_wary`` of that, no number of arrivals confirms such a problem.
        """
        lowest = best.value[problems]
        gaps = np.where(runs.converged, abs(runs.value - lowest) / land.unit(lowest), np.inf)
        arrivals = np.bincount(problems[gaps < SAME], minlength=len(best))
        # Where features are moved, the runs of one restart may all have been led by the same bump.
        self.lacking -= np.minimum(arrivals, 1) if land.has_moves else arrivals
        if is_wary:
            self.lacking[problems[(gaps > _DISTINCT) & (gaps < _RIVAL) & runs.regular]] = np.inf
        return np.asarray(arrivals > 0)


def arrivals_needed(land: Landscape) -> float:
    """Return how often a good fit must be reached independently, before no more restarts are asked."""
    cost = land.whole
    # Moves keep the form of a pulse or a chirp, which may be wrong too; and errors in x let many waves fit well.
    has_xerr = any(view.has_xerr for view, _ in cost.searchable)
    is_tricky = any(placer.has_free_form or has_xerr for placer in land.wave_placers)
    # Minima that a symmetry of the model makes equal differ once a constraint is added, however loose it is.
    has_constraints = len(cost.data_terms) < len(cost.terms)
    if is_tricky or has_constraints or has_curved_formulas(cost, land.space):
        return math.inf
    return 1 if land.placers and has_one_feature(cost, land.space) else 2


def are_sound(minima: Minima) -> Array:
    """Return which runs have reached a minimum that determines every parameter."""
    return np.asarray(minima.converged & (minima.conditioning > _SINGULAR))


def misfit_of(land: Landscape, minima: Minima, rows: Array) -> Array:
    """Return in standard deviations how badly these minima fit. Errors that are merely understated do not count."""
    cost = land.cost.rows(rows)
    values = land.space.to_user(minima.theta)
    misfit = goodness.misfit(cost, values, minima.value / land.gain, len(land.space.free_places))
    if not (misfit < BAD_FIT).all() and len(cost.searchable) == len(cost.data_terms) == 1:
        [(view, places)] = cost.searchable
        of_any_scale = view.misfit_of_any_scale(values.take(places, axis=1))
        if of_any_scale is not None:
            misfit = np.minimum(misfit, of_any_scale + _WITHOUT_ERRORS)
    return with_bumps(np.where(np.isnan(misfit), np.inf, misfit), land, minima, rows)


def with_bumps(misfit: Array, land: Landscape, minima: Minima, rows: Array) -> Array:
    """Return the misfit, made bad where the residuals have a bump that noise does not make. χ² may well miss that.

    With one peak there is nothing that a move has not tried.
    """
    for placer in land.peak_placers:
        good = (misfit < BAD_FIT).nonzero()[0]
        if placer.shape[0] > 1 and good.size:
            misfit[good[has_bump(placer, land.space.to_user(minima.theta[good]), rows[good])]] = BAD_FIT + 1
    return misfit
