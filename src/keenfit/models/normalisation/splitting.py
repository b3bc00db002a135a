"""This module adds and splits panels until the integrals of some functions stand still."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.models.normalisation.quadrature import ORDER, Intervals, Ladder, Panels

Integrands = Callable[[Array], Array]  # it gives (functions, points)

_PLENTY = 1000  # panels; with fewer allowed, they are rationed
_SLIGHT = 1e-3  # a share of an integral, or of the greatest doubt, that earns no panel of its own
_SLACK = 100  # times the tolerance, before panels are changed: so that a fit which has hardly moved is not repeated
_OFF_CENTRE = 0.47  # a step in the very middle would be integrated equally wrongly by a panel and by its halves
_MOST_SPLITS = 50  # a panel halved so often is as narrow as rounding
_TAIL = 1e-10  # of an integral, in its outermost panel: the tolerance of refinement
_FADED = 1e-30  # of an integral: a formula that overflows beyond such a panel had died away
_FARTHEST = 1e90  # reaching out from further would overflow the square of x
_TINY = 1e-300  # this keeps the doubt of an integrand that is 0 everywhere at 0
# A slow tail adds these, by the number of variables in an integral. More can afford fewer rungs.
_FURTHER = {1: Ladder(4.0, 100), 2: Ladder(8.0, 8), 3: Ladder(16.0, 3)}


def reach_out(panels: Panels, integrands: Integrands, intervals: Intervals, joint: int) -> Panels:
    """Return the panels with more towards an infinite end, if a slow tail still counts in the last one."""
    is_open = np.isinf([intervals[0][0], intervals[-1][1]])
    ends = np.array([panels.lows[0], panels.highs[-1]])
    if not is_open.any() or abs(ends).max() > _FARTHEST:
        return panels
    nodes, weights = panels.rule()
    parts = abs(integrands(nodes) * weights)
    outermost = np.stack([parts[:, :ORDER].sum(axis=1), parts[:, -ORDER:].sum(axis=1)])
    is_wanted = is_open & (outermost > _TAIL * parts.sum(axis=1)).any(axis=1)
    if not is_wanted.any():
        return panels
    further = np.outer(ends, _FURTHER[joint].steps())
    low, high = np.where(is_wanted, further[:, -1], ends)
    return Panels(np.append(low, panels.lows[1:]), np.append(panels.highs[:-1], high)).cut_at(further.ravel())


class _Trial(NamedTuple):
    """A trial compares panels with finer ones. The integrals are (functions, panels)."""

    panels: Panels
    finer: Panels
    parent: Array  # for each finer panel, the index of the panel that it lies in
    coarse: Array  # the integrals over the panels
    fine: Array  # the integrals over the finer panels

    def improved(self) -> Array:
        """Return the integrals over the panels, as the finer ones give them."""
        firsts = np.searchsorted(self.parent, np.arange(len(self.panels.lows)))
        return np.asarray(np.add.reduceat(self.fine, firsts, axis=1))

    def doubts(self) -> Array:
        """Return for each panel the largest share by which splitting it changes one of the integrals."""
        improved = self.improved()
        sizes = abs(improved).sum(axis=1, keepdims=True) + _TINY
        return np.asarray(np.nan_to_num(abs(improved - self.coarse) / sizes).max(axis=0))


def _trial(panels: Panels, integrands: Integrands, landmarks: Array, singular: tuple[float, float] | None) -> _Trial:
    cuts = np.append(panels.lows + _OFF_CENTRE * (panels.highs - panels.lows), landmarks)
    finer, parent = panels.cut(cuts)
    nodes, weights = np.concatenate([panels.rule(ORDER, singular), finer.rule(ORDER, singular)], axis=1)
    integrals = (integrands(nodes) * weights).reshape(-1, len(nodes) // ORDER, ORDER).sum(axis=2)
    coarse, fine = np.split(integrals, [len(panels.lows)], axis=1)
    return _Trial(panels, finer, parent, coarse, fine)


@np.errstate(all="ignore")
def refine_panels(
    panels: Panels,
    integrands: Integrands,
    landmarks: Array,
    tolerance: float,
    most: int,
    singular_ends: tuple[float, float] | None = None,
) -> Panels:
    """Return up to ``most`` panels on which no integrand is in doubt. This is the same object if it serves."""
    allowed = _SLACK * tolerance
    for _ in range(_MOST_SPLITS):
        trial = _trial(panels, integrands, landmarks, singular_ends)
        if not np.isfinite(trial.coarse).all():
            return _without_overflowing_ends(panels, trial.coarse)
        doubts = trial.doubts()
        if doubts.max() <= allowed or len(panels.lows) >= most:
            break
        allowed = tolerance
        is_new_cut = (doubts[trial.parent] > tolerance) & (trial.finer.lows > panels.lows[trial.parent])
        if not is_new_cut.any():
            break
        cuts = _cuts_by_worth(trial, doubts, is_new_cut, is_rationed=most < _PLENTY)
        panels = panels.cut_at(cuts[: most - len(panels.lows)])
    return panels


def _cuts_by_worth(trial: _Trial, doubts: Array, is_new_cut: Array, is_rationed: bool) -> Array:
    """Return those of the trial's new cuts that are worth making, the cuts in the most doubtful panels first."""
    # Of a landmark's ladder, keep only the rungs next to a share of the integral that matters.
    matters = (abs(trial.fine) > _SLIGHT * abs(trial.improved())[:, trial.parent]).any(axis=0)
    wanted = np.flatnonzero(is_new_cut & (matters | np.roll(matters, 1)))
    wanted = wanted[np.argsort(-doubts[trial.parent[wanted]], kind="stable")]
    if is_rationed:
        wanted = wanted[doubts[trial.parent[wanted]] > _SLIGHT * doubts.max()]
    return np.asarray(trial.finer.lows[wanted])


def _without_overflowing_ends(panels: Panels, integrals: Array) -> Panels:
    """Return the panels without outer ones where a formula overflows, if it had died away before them.

    An example is x^30 exp(-x) at 1e12.
    """
    is_broken = ~np.asarray(np.isfinite(integrals).all(axis=0))
    sound = np.flatnonzero(~is_broken)
    if not sound.size or is_broken[sound[0] : sound[-1]].any():
        return panels
    sizes = abs(integrals[:, sound])
    has_faded = (sizes <= _FADED * sizes.sum(axis=1, keepdims=True)).all(axis=0)
    if (is_broken[0] and not has_faded[0]) or (is_broken[-1] and not has_faded[-1]):
        return panels
    return Panels(panels.lows[sound], panels.highs[sound])
