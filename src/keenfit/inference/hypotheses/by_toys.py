"""This module finds CLs, and the limits that follow from it, by toys.

A table of CLs has a row for each value of the signal, with the observed CLs and then the expected one for each band.
"""

from __future__ import annotations

import numpy as np

from keenfit.costs.experiment import Experiment
from keenfit.engine.ir.graph import Array
from keenfit.inference.hypotheses.asymptotic import BANDS
from keenfit.inference.hypotheses.statistic import last_crossing
from keenfit.inference.hypotheses.toys import TIE, ToyMaker
from keenfit.solve.minima import Minima

_DEFICIT = 0.7  # if a smaller share of the toys without signal lies as low as the data, they may be weighted
# So many toys without signal must lie as low as the data, if they can be weighted.
_FEWEST_WEIGHTED = 5
# If they cannot, it takes this many, or this share of them all.
_FEWEST_COUNTED = 200
_DEEP = 0.05
_NO_WEIGHT = 1e-300  # this stands for 0, so that it can be divided by
# The first grid has twelve points, which lie closer near 0, where the expected limits are.
_FIRST_GRID = np.linspace(0, 1, 13)[1:] ** 1.4
_ONWARDS = np.array([1.2, 1.45, 1.75, 2.1])  # times the highest point, if that is not yet excluded
_COARSE = 0.45  # a limit is not interpolated across a greater share of it
_FINER_POINTS = 3  # that are put in a step which is too coarse
_MOST_GRIDS = 16
_LEAST_CLS = 0.05  # of alpha; where no toy is left, the logarithm must still be interpolated


def cls_by_toys(maker: ToyMaker, null: Minima, minima: Minima, observed: Array, from_zero: bool) -> Array:
    """Return the table of CLs at the signals of these minima, where the data has the ``observed`` statistics.

    ``null`` is the minimum without a signal. With ``from_zero`` a negative best value counts as 0.
    """
    test = maker.test
    points = minima.theta[:, test.k]
    can_weight = all(term.is_chance_of_its_toys() for term, _ in test.fit.cost.having(Experiment))
    rivals = minima.theta.copy() if can_weight else None
    without, odds = _statistics(maker, test.values_of(null), points, from_zero, rivals)
    odds_of_data = np.exp(np.minimum(test.rise(null) - test.rise(minima), 0) / 2)
    table = []
    for j, truth in enumerate(test.fit.space.to_user(minima.theta)):
        present, _ = _statistics(maker, truth, points[j : j + 1], from_zero)
        own_odds = odds[:, j] if can_weight else None
        table.append(_cls_at_a_point(observed[j], present[:, 0], without[:, j], own_odds, odds_of_data[j]))
    return np.array(table)


def _statistics(
    maker: ToyMaker, truth: Array, points: Array, from_zero: bool, rivals: Array | None = None
) -> tuple[Array, Array]:
    """Return the one-sided statistic of toys at this truth, as (toys, points); and the odds of the rivals."""
    test = maker.test
    if from_zero and test.lowest < 0:
        best, rises, odds = maker.at(truth, np.append(points, 0.0), rivals)
        rises = rises[:, :-1] - np.where(best < 0, rises[:, -1], 0)[:, None]
    else:
        best, rises, odds = maker.at(truth, points, rivals)
    return np.where(best[:, None] < points, np.maximum(rises, 0), 0), odds


def _cls_at_a_point(observed: float, present: Array, without: Array, odds: Array | None, odds_of_data: float) -> Array:
    """Return one row of the table, from the statistics of the toys in which the signal is ``present``, and ``without``.

    ``odds`` are those of the signal in each toy without it, if they are known.
    """
    from scipy.special import ndtr

    marks = np.append(observed, np.quantile(without, ndtr(-BANDS), method="nearest"))[:, None] - TIE
    is_beyond = without >= marks
    counts = np.maximum(is_beyond.sum(axis=1), 1)
    ratios = (present >= marks).mean(axis=1) * len(without) / counts
    fewest = min(_FEWEST_COUNTED, _DEEP * len(without))
    if odds is not None:
        # Hardly a toy with signal is as low as a deficit. Those without one are, and can be weighted to it.
        sums = is_beyond @ odds
        effective = sums**2 / np.maximum(is_beyond @ odds**2, _NO_WEIGHT)
        is_better = (counts < _DEFICIT * len(without)) & (effective > (present >= marks).sum(axis=1))
        ratios = np.where(is_better, sums / counts, ratios)
        fewest = _FEWEST_WEIGHTED
    if counts[0] < fewest:
        # What lies beyond a deficit that the toys do not reach lies just beyond it, and has nearly the data's odds.
        ratios[0] = odds_of_data
    return np.asarray(ratios)


def limits_by_toys(maker: ToyMaker, null: Minima, floor: float, alpha: float) -> Array:
    """Return the signals at which CLs is ``alpha``: the observed one, and then the expected one for each band.

    The data's statistic is the rise of its profile above ``floor``.
    """
    test = maker.test
    best = max(test.best, 0)
    points = np.zeros(1)
    table = np.ones((1, 1 + len(BANDS)))
    new = _FIRST_GRID * (best + 2 * test.two_errors_upwards())
    for _ in range(_MOST_GRIDS):
        new = np.unique(np.minimum(new, test.highest))
        minima = test.at(new)
        observed = np.where(new > test.best, np.maximum(test.rise(minima) - floor, 0), 0)
        points = np.append(points, new)
        table = np.vstack([table, cls_by_toys(maker, null, minima, observed, from_zero=True)])
        order = np.argsort(points, kind="stable")
        points = points[order]
        table = table[order]
        must_go_on = (table[-1] >= alpha).any() and points[-1] < test.highest
        new = points[-1] * _ONWARDS if must_go_on else _finer_points(points, table >= alpha, best)
        if not new.size:
            break
    margins = np.log(np.maximum(table / alpha, _LEAST_CLS))
    observed_limit, *expected = (last_crossing(points, column, test.highest) for column in margins.T)
    return np.append(observed_limit, np.maximum.accumulate(expected))


def _finer_points(points: Array, is_allowed: Array, best: float) -> Array:
    """Return more points within each step that holds a limit and is too coarse for it.

    After a large excess the observed limit lies just above the best value, and the expected ones just above 0. So a
    step is measured from there.
    """
    origins = np.append(best, np.zeros(len(BANDS)))
    found = [np.empty(0)]
    for column, origin in zip(is_allowed.T, origins, strict=True):
        last = np.flatnonzero(column)[-1]
        if last == len(points) - 1:
            continue
        low, high = np.maximum(points[last : last + 2] - origin, 0)
        if high - low <= _COARSE * high:
            continue
        if low:
            found.append(origin + np.geomspace(low, high, _FINER_POINTS + 2)[1:-1])
        else:
            found.append(origin + high * 2.0 ** np.arange(-_FINER_POINTS, 0))
    return np.concatenate(found)
