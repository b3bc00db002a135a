"""This module finds CLs, and the limits that follow from it, by the asymptotic formulas."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from keenfit.engine.ir.graph import Array

BANDS = np.arange(-2.0, 3.0)  # the standard deviations at which expected results are given
_MOST_ROUNDS = 60  # of a search for roots; so many doublings of a guess mean that there is none
_LARGEST_EXCESS = 50  # beyond it only the sign counts, and false position would creep
_NO_EXCESS = 1e-5  # in ln CLs, or in standard deviations
_NARROW = 1e-6  # of its lower end: a bracket that cannot be told from a point
_AT_THE_CEILING = 1e-5  # of it; the function jumps there, so its root is not exact


def log_cls(scores: Array | float, reach: float) -> Array:
    """Return ln CLs of data that lies ``scores`` standard deviations below a signal, which lies ``reach`` above 0."""
    from scipy.special import log_ndtr

    return np.asarray(log_ndtr(-scores) - log_ndtr(reach - scores))


def score_from_zero(statistic: float, reach: float) -> float:
    """Return the standard deviations for the statistic q̃, in which a deficit counts as no signal."""
    return math.sqrt(statistic) if statistic <= reach**2 else (statistic + reach**2) / (2 * reach)


def asymptotic_limits(
    rise: Callable[[float], float],
    expected_rises: Callable[[Array], Array],
    best: float,
    guess: float,
    ceiling: float,
    alpha: float,
) -> Array:
    """Return the signals at which CLs is ``alpha``: the observed one, and then the expected one for each band.

    ``rise`` is the profile of the data, and ``expected_rises`` that of what the background expects. ``guess`` is about
    two errors, and the signal cannot exceed ``ceiling``.
    """
    from scipy.special import ndtr, ndtri

    wanted_reaches = ndtri(1 - alpha * ndtr(BANDS)) + BANDS

    def excesses(points: Array) -> Array:
        """Return for each of the limits a number that is positive if it lies above its point."""
        inside = np.minimum(points, ceiling)
        reaches = np.sqrt(expected_rises(inside))
        statistic = max(rise(inside[0]), 0.0) if inside[0] > best else 0.0
        observed = log_cls(score_from_zero(statistic, reaches[0]), reaches[0]) - math.log(alpha)
        return np.where(points > ceiling, -1, np.append(observed, wanted_reaches - reaches[1:]))

    limits = _falling_roots(excesses, np.append(max(best, 0) + guess, wanted_reaches * guess / 2))
    return np.where(limits > ceiling * (1 - _AT_THE_CEILING), ceiling, limits)


def _falling_roots(functions: Callable[[Array], Array], guesses: Array) -> Array:
    """Return where each of several functions, positive just above 0, falls to 0. They are all asked together.

    The method is false position, in which the value at an end that stays twice in a row is halved.
    """
    points = guesses
    low = np.zeros_like(guesses)
    high = np.full_like(guesses, np.inf)
    at_low = np.full_like(guesses, np.nan)
    at_high = np.zeros_like(guesses)
    last_sign = np.zeros_like(guesses)
    for _ in range(_MOST_ROUNDS):
        values = np.clip(np.nan_to_num(functions(points), nan=-_LARGEST_EXCESS), -_LARGEST_EXCESS, _LARGEST_EXCESS)
        is_root = abs(values) < _NO_EXCESS
        if (is_root | (high - low < _NARROW * low)).all():
            return points
        is_positive = values > 0
        sign = np.where(is_positive, 1, -1)
        shrinkage = np.where(sign == last_sign, 0.5, 1)
        last_sign = sign
        low = np.where(is_positive, points, low)
        high = np.where(is_positive, high, points)
        at_low = np.where(is_positive, values, shrinkage * at_low)
        at_high = np.where(is_positive, shrinkage * at_high, values)
        with np.errstate(all="ignore"):
            between = low + (high - low) * at_low / (at_low - at_high)
        points = np.select([is_root, np.isinf(high), low > 0], [points, 2 * points, between], points / 2)
    return np.where(np.isinf(high), np.inf, points)
