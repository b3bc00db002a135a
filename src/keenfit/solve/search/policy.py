"""The search for the rows that need one, and which of two minima stands."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from keenfit.costs import goodness
from keenfit.costs.cost import Cost
from keenfit.costs.goodness import DEVIATIONS_IN_A_MEDIAN
from keenfit.costs.search_data import thin
from keenfit.engine.ir.graph import Array
from keenfit.objective.space import ParameterSpace
from keenfit.solve.newton.descent import descend, descend_rows
from keenfit.solve.newton.minimiser import VALUE_ONLY
from keenfit.solve.newton.routes import minimise_batch
from keenfit.solve.search.exploration import draw_starts, search_minimum, solve_linear
from keenfit.solve.search.rows import best_of, draw_bank, spread_over
from keenfit.solve.search.symmetries import canonicalise
from keenfit.solve.solution import BAD_FIT, Abandoned, Solution, Solutions

_SAMPLE = 2048  # points, which are enough to compare starts or to show a symmetry
_DECISIVE = 16.0  # in χ²: four standard deviations
CLEARLY, BARELY = 1.0, 0.01  # in χ²: what a search must gain on a sound fit from the user's start, and on any other
_FEATURE = 5.0  # standard deviations of a run of pulls; noise reaches it in about one poor row in a thousand
_SHIFTED = 0.5  # a lower quartile of misfits above it shows that most rows fit badly; it is −0.67 for sound ones
_MOST_IN_VAIN = 3  # searches; after them only the rows that fit worse than is usual in this batch are searched


def with_hints(cost: Cost, given: Array) -> Array:
    return np.where(np.isnan(given), [cost.parameters.hints.get(name, math.nan) for name in cost.names], given)


def guess_start(cost: Cost, space: ParameterSpace, given: Array) -> Array:
    """A whole start, without a search: the best of a few draws."""
    given = with_hints(cost, given)
    if not np.isnan(given).any():
        return given
    if cost.likelihood.is_squares and cost.is_linear(space):
        return np.nan_to_num(given)
    sample, linear = thin(cost, _SAMPLE), cost.linear(tuple(np.flatnonzero(np.isnan(given)).tolist()))
    theta = space.flipped(draw_starts(cost, space, 64, given, np.random.default_rng(0)))
    rows = np.zeros(len(theta), dtype=np.int64)
    theta, values = solve_linear(sample, space, sample.objective(space), theta, rows, linear)
    return space.flipped(theta[np.argmin(values)])


def starts_from_bank(cost: Cost, space: ParameterSpace, given: Array, starts: Array) -> Array:
    rows, bad = np.arange(len(starts)), cost.extent.bad_rows
    if not (usable := rows if bad is None else rows[~bad]).size:
        return starts
    return best_of(cost, space, rows, draw_bank(cost, space, given, starts[:1], usable))[0]


def restart(found: Solutions, given: Array) -> None:
    """A cost with one minimum needs only a start at which it exists."""
    space = found.space
    for k, one in [pair for pair in found.examined.items() if not pair[1].started]:
        found[k] = descend(one.cost, space, guess_start(one.cost, space, np.where(space.free, math.nan, given)))


def search_row(cost: Cost, space: ParameterSpace, given: Array, first: Solution | None, margin: float) -> Solution:
    """Where the user has not said which way a shape points, the other way is taken if it is decisively better."""
    best = search_minimum(cost, space, given, first, margin) or descend(cost, space, guess_start(cost, space, given))
    for k in [k for k in space.inferred if cost.names[k] in cost.parameters.sided and np.isnan(given[k])]:
        # With its tail on the wrong side, a shape fits badly or does without one.
        if not best.sound or best.misfit > BAD_FIT or 5 * best.errors[k] > abs(best.values[k]) or best.unbounded.any():
            lower, upper = best.space.lower.copy(), best.space.upper.copy()
            lower[k], upper[k] = -upper[k], -lower[k]
            turned, hinted = space._replace(lower=lower, upper=upper), with_hints(cost, given)
            other = search_minimum(
                cost, turned, given, None if np.isnan(hinted).any() else descend(cost, turned, hinted)
            )
            if other and other.sound and (not best.started or other.fmin < best.fmin - _DECISIVE * other.unit):
                best = other
    return _in_place_of(first, best, given)


def _in_place_of(first: Solution | None, best: Solution, given: Array) -> Solution:
    if first is None or best is first or np.isnan(given).any():
        return best
    return replace(best, abandoned=first.abandoned or Abandoned(first.values, first.fmin if first.sound else math.inf))


def rescue(found: Solutions, given: Array, margin: float, bad_fit: float) -> None:
    """Search for the rows that failed, ended on a limit or fit badly. What helps one is tried on the others."""
    cost, space, count = found.cost, found.space, len(found)

    def badness() -> Array:
        misfit = np.maximum(np.nan_to_num(found.misfit, nan=np.inf), (bad_fit + 1) * found.limited)
        return np.where(found.usable, np.where(found.sound, misfit, np.inf), 0)

    def try_on(rows: Array, bank: Array) -> bool:
        thetas, values = best_of(cost, space, rows, bank)
        sound, helped = found.sound, False
        # A failed fit gives way to a sound one that is nearly as good; a likelihood's may have no bound at all.
        slack = 4.0 if cost.likelihood.is_squares else np.inf
        needed = found.fmin + found.unit * np.where(sound, -np.where(found.limited, 0.1, max(margin, 0.1)), slack)
        hopeful = (values < needed[rows]) | (np.isfinite(values) & ~sound[rows])
        for k, theta in zip(rows[hopeful].tolist(), thetas[hopeful], strict=True):
            other = descend(cost.rows(k), space, space.flipped(theta))
            if other.sound and not other.fmin >= needed[k]:
                found[k], helped = _in_place_of(found[k], other, given), True
        return helped

    scores, tried, in_vain = badness(), np.zeros(count, dtype=bool), 0
    # Once one row is in trouble, each is searched on as little evidence as it would be alone.
    troubled = (scores > bad_fit).any() or any(
        _has_feature(found[k]) for k in np.flatnonzero(scores > BAD_FIT).tolist()
    )
    if (bad := np.flatnonzero(scores > bad_fit)).size > _MOST_IN_VAIN:
        known = np.vstack([found.theta[(scores <= bad_fit) & found.usable][:32], found.theta[bad[:1]]])
        bank = draw_bank(cost, space, np.where(space.free, np.nan, given), known, bad)
        # Where errors are understated every row fits badly, and nothing helps: a sample with the worst rows shows that.
        sample = np.union1d(spread_over(bad, 12), bad[np.argsort(-scores[bad], kind="stable")[:12]])
        if not try_on(sample, bank):
            in_vain = _MOST_IN_VAIN - 1
        elif (rest := np.setdiff1d(bad, sample)).size:
            try_on(rest, bank)
        scores = badness()
    while troubled and (bad := np.flatnonzero((scores > BAD_FIT) & ~tried)).size:
        if in_vain >= _MOST_IN_VAIN and not (bad := bad[found.misfit[bad] > _usual_misfit(found, bad_fit)]).size:
            break
        k = int(bad[np.argmax(scores[bad])])
        first, tried[k] = found[k], True
        inside = first.sound and not (first.limited | first.unbounded).any()
        if (best := search_row(cost.rows(k), space, given, first, margin if inside else BARELY)) is not first:
            found[k] = best
        if not best.sound or (first.sound and best.fmin > first.fmin - 0.1 * first.unit):
            in_vain += first.sound or bad.size > 20
            continue
        in_vain = 0
        if (others := bad[bad != k]).size:
            try_on(others, found.theta[k : k + 1])
        scores = badness()


def _has_feature(one: Solution) -> bool:
    """Whether a misfit that chance could give lies in one stretch of the pulls. Without pulls it is taken to."""
    if (pulls := goodness.pulls(one.cost, one.values)) is None:
        return True
    sums, widths = np.append(0, np.cumsum(pulls)), (1 << k for k in range(len(pulls).bit_length()))
    return any(abs(sums[width:] - sums[:-width]).max() > _FEATURE * math.sqrt(width) for width in widths)


def _usual_misfit(found: Solutions, bad_fit: float) -> float:
    """Where errors are understated every row fits badly, and only one that stands out from the rest has missed
    something."""
    misfits = found.misfit[found.usable & np.isfinite(found.misfit)]
    if not misfits.size or np.quantile(misfits, 0.25) < _SHIFTED:
        return BAD_FIT
    typical = float(np.median(misfits))
    return max(typical + bad_fit * DEVIATIONS_IN_A_MEDIAN * float(np.median(abs(misfits - typical))), BAD_FIT)


def tidy(found: Solutions, given: Array, searched: bool) -> None:
    """Give the rows that were searched for, or that changed a sign of the start, the signs and phases that are
    usual."""
    space, alone = found.space, found.cost.extent.batch is None
    with np.errstate(invalid="ignore"):
        wanted = ((np.sign(found.theta) * given < 0).any(axis=1) | searched) & found.usable
    for k, one in found.examined.items():
        wanted[k] = one.started and (alone or one.sound) and (wanted[k] or one.abandoned is not None)
    if not (rows := np.flatnonzero(wanted)).size:
        return
    starts = found.theta.copy()
    sample = thin(found.cost, _SAMPLE) if alone else found.cost
    starts[rows] = canonicalise(sample, space, starts[rows], rows, found.unit[rows], given)
    if not (moved := np.flatnonzero(wanted & (starts != found.theta).any(axis=1))).size:
        return
    again = descend_rows(found.cost, space, starts) if len(moved) > len(found) / 20 else None
    for k in moved.tolist():
        if again is not None and k not in again.examined and k not in found.examined:
            if again.fmin[k] < found.fmin[k] + 1e-3 * found.unit[k]:
                found.theta[k], found.root[k] = again.theta[k], again.root[k]
            continue
        before = found[k]
        tidy = descend(before.cost, before.space, space.flipped(starts[k])) if again is None else again[k]
        if tidy.sound >= before.sound and tidy.fmin < before.fmin + 1e-3 * before.unit:
            found[k] = replace(tidy, abandoned=before.abandoned)


def _morphs(cost: Cost, space: ParameterSpace) -> list[int]:
    return [k for k in space.free_places if cost.names[k] in cost.parameters.morphs]


def start_morphs(cost: Cost, space: ParameterSpace, starts: Array) -> Array:
    """With the others fitted first, or a change of shape would be used to make up for their wrong starts."""
    held = space.holding(_morphs(cost, space), np.clip(starts, space.lower, space.upper))
    minima = minimise_batch(cost, held, starts, np.arange(len(starts)), VALUE_ONLY, space)[1]
    return np.where(minima.converged[:, None], minima.theta, starts)


def mirror_morphs(found: Solutions, given: Array) -> None:
    """Variations that differ from the nominal in the same direction give a minimum on each side of it."""
    cost, space = found.cost, found.space
    objective, rows = cost.objective(space), np.flatnonzero(found.usable)
    for k in _morphs(cost, space):
        mirrored, middle = found.theta[rows], found.theta[rows]
        mirrored[:, k], middle[:, k] = -np.copysign(np.clip(abs(mirrored[:, k]), 0.5, 1), mirrored[:, k]), 0
        mirrored = np.clip(mirrored, space.lower, space.upper)
        there, between = objective.values(mirrored, rows), objective.values(middle, rows)
        # In one parabolic valley, the far side rises by more than the square of the distance that the middle shows.
        with np.errstate(all="ignore"):
            parabola = (between - found.fmin[rows]) * (1 + abs(mirrored[:, k] / found.theta[rows, k])) ** 2
        if not (some := np.flatnonzero(~(there - found.fmin[rows] > 0.7 * parabola) | ~found.sound[rows])).size:
            continue
        minima = minimise_batch(cost, space, mirrored[some], rows[some], VALUE_ONLY)[1]
        better = minima.converged & (minima.reached < np.where(found.sound, found.fmin - BARELY, np.inf)[rows[some]])
        for row, theta in zip(rows[some][better].tolist(), minima.theta[better], strict=True):
            if (other := descend(cost.rows(row), space, space.flipped(theta))).sound:
                found[row] = _in_place_of(found[row], other, given)
