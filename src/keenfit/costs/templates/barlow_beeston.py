"""This is the likelihood of a template fit with every bin of every template profiled, and each shape normalised.

Template k has a_kb effective events in bin b, and a true share p_kb of its total there. Half the cost is

    Σ_b (μ_b − n_b log μ_b) + Σ_kb (c_kb p_kb − a_kb log p_kb),   μ_b = Σ_k N_k p_kb,   Σ_b p_kb = 1,

where a_kb/c_kb is the observed share. With multipliers λ_k for the last condition, p_kb = a_kb/(c_kb + λ_k − N_k r_b),
and r_b = n_b/μ_b solves one equation for each bin, as in Barlow and Beeston (Computer Physics Communications 77, 1993,
219). The problem is convex in p, so the multipliers are found by maximising over them, with Newton's method.

In the code n is ``counts``, a is ``events``, c is ``rates``, p is ``shares`` and r is ``ratio``. All functions that
follow the class are compiled natively.
"""

from __future__ import annotations

from math import isfinite, log, log1p, sqrt
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.math.triangular import backward, cholesky, forward
from keenfit.engine.runtime.threads import in_parallel
from keenfit.engine.targets.native import Floats, Ints, native
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.objective import Objective

NAN = float("nan")
# An empty bin of a template holds this many events. That lets it take up data smoothly, where the others cannot.
NEARLY_EMPTY = 1e-3
_CELLS_FOR_A_THREAD = 20_000  # less work than this does not pay for handing it to another thread
_MOST_STEPS = 100  # Newton's method needs under ten, so this only ends a loop that has gone wrong
_LEAST_GAIN = 1e-15  # a step that gains less than this is lost in rounding
_MOST_BACKTRACKS = 50
_BACKTRACK = 0.4  # a step that fails is shortened to this share of its length
_ENOUGH = 0.1  # a step must achieve this share of the gain that it promised (Armijo's rule)
_ROUNDING = 1e-11  # the relative error of a sum over the bins
_LAST_CHANGE = 1e-8  # after a relative change this small, one more Newton step leaves only rounding
_FAR_BELOW = 0.1  # a bracket that begins at 0 is cut at this share of its length
_VECTORS = 8  # so many vectors and matrices make up ``_Scratch``
_MATRICES = 4


class Histograms(NamedTuple):
    """These are the data and the templates. A stride is 0 if all rows have the same."""

    counts: Floats  # (rows, bins)
    counts_stride: int
    events: Floats  # (rows, bins, templates); 0 in a bin that no template covers
    rates: Floats  # like the events
    templates_stride: int
    bins: int
    size: int  # the number of templates


class Problems(NamedTuple):
    """Each problem has yields and a row of the histograms. Its value, gradient and Hessian go to ``results``."""

    yields: Floats
    rows: Ints
    results: Floats


class BarlowBeeston(Objective):
    """This objective takes arrays as ``Histograms`` has them. ``gains`` scale each row of weighted data to counts."""

    def __init__(self, counts: Array, events: Array, rates: Array, gains: Array) -> None:
        template_rows, bins, size = events.shape
        self._gains = gains
        self._histograms = Histograms(
            counts=np.ascontiguousarray(counts * gains[:, None]),
            counts_stride=bins if len(counts) > 1 else 0,
            events=np.ascontiguousarray(events),
            rates=np.ascontiguousarray(rates),
            templates_stride=bins * size if template_rows > 1 else 0,
            bins=bins,
            size=size,
        )

    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        histograms = self._histograms
        gains = self._gains[rows, None] if histograms.counts_stride else self._gains
        whole = Quadratics.zeros(*theta.shape)
        problems = Problems(theta * gains, rows, whole.packed)
        at_once = 1 + _CELLS_FOR_A_THREAD // (histograms.bins * histograms.size)

        def run(first: int) -> None:
            last = min(first + at_once, len(theta))
            native(evaluate)(histograms, problems, first, last, work_for(histograms.size))

        in_parallel(run, range(0, len(theta), at_once))
        whole.gradient[:] *= gains
        whole.hessian[:] *= gains[..., None] ** 2
        return whole


def work_for(size: int) -> Array:
    """Return the memory that ``evaluate`` works in. This function is not native."""
    return np.empty(_VECTORS * size + _MATRICES * size * size)


class _Row(NamedTuple):
    """This holds the histograms of one problem, and the places for its results."""

    counts: Floats
    events: Floats
    rates: Floats
    bins: int
    size: int
    gradient: Floats  # by the yields
    hessian: Floats


class _Scratch(NamedTuple):
    yields: Floats  # of the bins that the templates cover
    multipliers: Floats
    step: Floats
    excess: Floats  # the gradient by the multipliers: by how much each template's shares add up to more than 1
    poles: Floats  # in the present bin, the values of 1/ratio at which each template's share is infinite
    shares: Floats  # in the present bin
    give: Floats  # in the present bin, how fast each share falls with its multiplier
    moves: Floats  # in the present bin, how fast each template's contribution grows with its yield
    curvature: Floats  # minus the Hessian by the multipliers
    mixed: Floats  # the second derivatives by a yield and a multiplier
    factor: Floats  # the Cholesky factor of the curvature
    solved: Floats  # the mixed derivatives, divided by that factor


def _scratch_in(work: Floats, size: int) -> _Scratch:
    matrices = work[_VECTORS * size :]
    return _Scratch(
        yields=work,
        multipliers=work[size:],
        step=work[2 * size :],
        excess=work[3 * size :],
        poles=work[4 * size :],
        shares=work[5 * size :],
        give=work[6 * size :],
        moves=work[7 * size :],
        curvature=matrices,
        mixed=matrices[size * size :],
        factor=matrices[2 * size * size :],
        solved=matrices[3 * size * size :],
    )


def evaluate(histograms: Histograms, problems: Problems, first: int, last: int, work: Floats) -> int:
    """Write the value, the gradient and the Hessian of each problem from ``first`` up to ``last``."""
    size = histograms.size
    scratch = _scratch_in(work, size)
    for k in range(first, last):
        result = problems.results[k * (1 + size + size * size) :]
        row = _Row(
            counts=histograms.counts[problems.rows[k] * histograms.counts_stride :],
            events=histograms.events[problems.rows[k] * histograms.templates_stride :],
            rates=histograms.rates[problems.rows[k] * histograms.templates_stride :],
            bins=histograms.bins,
            size=size,
            gradient=result[1:],
            hessian=result[1 + size :],
        )
        result[0] = _profiled_cost(problems.yields[k * size :], row, scratch)
    return 0


def _profiled_cost(yields: Floats, row: _Row, scratch: _Scratch) -> float:
    """Return the cost of one problem, and write its derivatives."""
    seen = lost = expected = 0.0
    for b in range(row.bins):
        seen += row.counts[b]
        lost += row.counts[b] if row.rates[b * row.size] == 0 else 0.0
    covered = 1 - lost / seen if seen > 0 else 1.0
    for k in range(row.size):
        expected += yields[k]
    for k in range(row.size):
        scratch.yields[k] = covered * yields[k]
        scratch.multipliers[k] = scratch.yields[k] * seen / expected if expected > 0 else 0.0
    value = 2 * _maximised_dual(row, scratch)
    if not isfinite(value):
        return NAN
    _finish_derivatives(row, scratch, covered)
    if lost > 0:
        value += _add_lost_events(row, lost, 1 - covered, expected)
    return value


def _maximised_dual(row: _Row, scratch: _Scratch) -> float:
    """Return half the cost at the best multipliers, or NaN. The curvature there is left factored."""
    value = _dual(row, scratch)
    for _ in range(_MOST_STEPS):
        if not (isfinite(value) and cholesky(scratch.curvature, 0.0, scratch.factor, row.size)):
            return NAN
        forward(scratch.factor, scratch.excess, scratch.step, row.size)
        gain = 0.0
        for k in range(row.size):
            gain += scratch.step[k] * scratch.step[k]
        if gain < _LEAST_GAIN:
            break
        backward(scratch.factor, scratch.step, row.size)
        value = _take_step(row, scratch, value, gain)
    return value


def _take_step(row: _Row, scratch: _Scratch, before: float, gain: float) -> float:
    """Move the multipliers along the step as far as that gains enough, and return half the cost there."""
    value = before
    taken = 0.0
    length = 1.0
    for _ in range(_MOST_BACKTRACKS):
        for k in range(row.size):
            scratch.multipliers[k] += (length - taken) * scratch.step[k]
        value = _dual(row, scratch)
        if value >= before + _ENOUGH * length * gain - _ROUNDING * (1 + abs(before)):
            break
        taken = length
        length *= _BACKTRACK
    return value


def _finish_derivatives(row: _Row, scratch: _Scratch, covered: float) -> None:
    """Turn the derivatives of half the cost at fixed multipliers into those of the cost, as the multipliers follow."""
    size = row.size
    for k in range(size):
        forward(scratch.factor, scratch.mixed[k * size :], scratch.solved[k * size :], size)
    for j in range(size):
        row.gradient[j] *= 2 * covered
        for k in range(size):
            entry = row.hessian[j * size + k]
            for i in range(size):
                entry += scratch.solved[j * size + i] * scratch.solved[k * size + i]
            row.hessian[j * size + k] = 2 * covered * covered * entry


def _add_lost_events(row: _Row, lost: float, share: float, expected: float) -> float:
    """Return the deviance of the events in bins that no template covers, and add its derivatives.

    They are shared in proportion to the yields, so they are one more Poisson count of a ``share`` of their sum.
    """
    for j in range(row.size):
        row.gradient[j] += 2 * (share - lost / expected)
    for j in range(row.size * row.size):
        row.hessian[j] += 2 * lost / (expected * expected)
    return 2 * (share * expected - lost - lost * log(share * expected / lost))


def _dual(row: _Row, scratch: _Scratch) -> float:
    """Return half the cost at the present multipliers, and write its derivatives by them and by the yields."""
    for k in range(row.size):
        scratch.excess[k] = 0.0
        row.gradient[k] = 1.0
    for k in range(row.size * row.size):
        scratch.curvature[k] = scratch.mixed[k] = row.hessian[k] = 0.0
    value = 0.0
    for b in range(row.bins):
        if row.rates[b * row.size] != 0:
            value += _add_bin(row, scratch, b)
    for k in range(row.size):
        value += (scratch.multipliers[k] - scratch.yields[k]) * scratch.excess[k]
    return value


def _add_bin(row: _Row, scratch: _Scratch, b: int) -> float:
    """Return what one bin adds to half the cost, and add to the derivatives. It is NaN if a share has no best value."""
    events = row.events[b * row.size :]
    rates = row.rates[b * row.size :]
    count = row.counts[b]
    yields = scratch.yields
    multipliers = scratch.multipliers
    top = 0.0
    for k in range(row.size):
        if not rates[k] + multipliers[k] > 0:
            return NAN
        scratch.poles[k] = yields[k] / (rates[k] + multipliers[k])
        top = max(top, scratch.poles[k])
    # The unknown is how far 1/ratio lies above the highest pole, since that difference would otherwise cancel.
    gap = ratio = 0.0
    if count > 0:
        gap = _gap_above_poles(events, scratch.poles, top, count, row.size)
        ratio = 1 / (top + gap)
    value = mean = softness = 0.0
    for k in range(row.size):
        shift = multipliers[k] - yields[k] * ratio
        denominator = rates[k] + multipliers[k]
        if count > 0:
            denominator *= (gap + (top - scratch.poles[k])) * ratio  # it is rates + shift, without the cancellation
        share = events[k] / denominator
        scratch.shares[k] = share
        scratch.give[k] = share / denominator
        mean += yields[k] * share
        softness += yields[k] * yields[k] * scratch.give[k]
        logarithm = log1p(shift / rates[k]) if denominator > 0.5 * rates[k] else log(denominator / rates[k])
        value += events[k] * (logarithm - shift / denominator)
        scratch.excess[k] -= share * shift / rates[k]
        row.gradient[k] -= ratio * share
    if count <= 0:
        _add_second_derivatives(row, scratch, ratio, 0.0)
        return value + mean
    _add_second_derivatives(row, scratch, ratio, count / (mean * mean + count * softness))
    return value + _half_deviance(count, mean)


def _half_deviance(count: float, mean: float) -> float:
    return mean - count - count * log1p((mean - count) / count)


def _add_second_derivatives(row: _Row, scratch: _Scratch, ratio: float, stiffness: float) -> None:
    """Add those of the present bin. ``stiffness`` says how fast its ratio falls when its mean is pushed up."""
    size = row.size
    yields = scratch.yields
    give = scratch.give
    for k in range(size):
        scratch.moves[k] = scratch.shares[k] + ratio * yields[k] * give[k]
    for j in range(size):
        by_multiplier = stiffness * yields[j] * give[j]
        by_yield = stiffness * scratch.moves[j]
        scratch.curvature[j * size + j] += give[j]
        scratch.mixed[j * size + j] -= ratio * give[j]
        row.hessian[j * size + j] -= ratio * ratio * give[j]
        for k in range(size):
            scratch.curvature[j * size + k] -= by_multiplier * yields[k] * give[k]
            scratch.mixed[j * size + k] += by_yield * yields[k] * give[k]
            row.hessian[j * size + k] += by_yield * scratch.moves[k]


def _gap_above_poles(events: Floats, poles: Floats, top: float, count: float, size: int) -> float:
    """Return the gap g > 0 with Σ events·poles/(top + g − poles) = count.

    The sum's reciprocal is nearly linear in g, so Newton's method is applied to that, within a bracket.
    """
    gap = weights = distances = 0.0
    for k in range(size):
        weight = max(events[k] * poles[k], 0.0)
        weights += weight
        distances += weight * (top - poles[k])
        gap = max(gap, weight / count - (top - poles[k]))  # what this template alone would need
    gap = max(gap, weights / count - distances / weights)  # what all would need at their mean pole
    low = 0.0
    high = 2 * weights / count
    for _ in range(_MOST_STEPS):
        total = slope = 0.0
        for k in range(size):
            inverse = 1 / (gap + (top - poles[k]))
            total += events[k] * poles[k] * inverse
            slope += events[k] * poles[k] * inverse * inverse
        change = total * (total - count) / (count * slope)
        if not abs(change) > _LAST_CHANGE * gap:
            return gap + change
        if total > count:
            low = gap
        else:
            high = gap
        gap += change
        if not (gap > low and gap < high):
            gap = sqrt(low * high) if low > 0 else _FAR_BELOW * high
    return gap
