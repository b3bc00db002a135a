"""The likelihood of a template fit with every bin of every template profiled, and each template's shape normalised.

Template k has a_kb effective events in bin b, and a true share p_kb of its total there. Half the cost is

    Σ_b (μ_b − n_b log μ_b) + Σ_kb (c_kb p_kb − a_kb log p_kb),   μ_b = Σ_k N_k p_kb,   Σ_b p_kb = 1,

where a_kb/c_kb is the observed share. With multipliers λ_k for the last condition, p_kb = a_kb/(c_kb + λ_k − N_k r_b),
and r_b = n_b/μ_b solves one equation for each bin, as in Barlow and Beeston (Computer Physics Communications 77, 1993,
219). The problem is convex in p, so the multipliers are found by maximising over them, with Newton's method.
"""

from __future__ import annotations

from math import isfinite, log, log1p, sqrt

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.math.triangular import backward, cholesky, forward
from keenfit.engine.runtime.jit import address
from keenfit.engine.runtime.threads import in_parallel
from keenfit.engine.targets.native import Floats, Ints, native
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.objective import Objective

NAN = float("nan")
# An empty bin of a template holds this many events. That lets it take up data smoothly, where the others cannot.
NEARLY_EMPTY = 1e-3


class BarlowBeeston(Objective):
    """``counts`` is (rows, bins); ``events`` and ``rates`` are (rows, bins, templates): a and c above, 0 in a
    bin that no template covers. Any of them may have one row for all. ``gains`` (rows,) scale weighted data to
    effective counts."""

    def __init__(self, counts: Array, events: Array, rates: Array, gains: Array) -> None:
        self._arrays = tuple(map(np.ascontiguousarray, (counts * gains[:, None], events, rates)))
        self._gains = gains

    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        counts, events, rates = self._arrays
        gains = self._gains[rows, None] if len(counts) > 1 else self._gains
        (_, bins, count), yields = events.shape, theta * gains
        out = np.empty((len(theta), 1 + count + count * count))
        strides = bins * (len(counts) > 1), bins * count * (len(events) > 1)

        def run(first: int) -> None:
            work = np.empty(10 * count + 4 * count * count)
            pointers = map(address, (yields, rows, counts, events, rates, out, work))
            native(_evaluate).call(*pointers, first, min(first + step, len(theta)), bins, count, *strides)

        step = 1 + 20_000 // (bins * count)
        in_parallel(run, range(0, len(theta), step))
        out[:, 1:] *= gains
        out[:, 1 + count :] *= gains
        return Quadratics(out, count)


def _evaluate(
    theta: Floats, rows: Ints, counts: Floats, events: Floats, rates: Floats, out: Floats, work: Floats,
    first: int, last: int, bins: int, size: int, counts_stride: int, events_stride: int,
) -> int:  # fmt: skip
    for problem in range(first, last):
        at = rows[problem] * events_stride
        answer = out[problem * (1 + size + size * size) :]
        _profile(
            theta[problem * size :],
            counts[rows[problem] * counts_stride :],
            events[at:],
            rates[at:],
            answer,
            work,
            bins,
            size,
        )
    return 0


def _profile(
    theta: Floats, counts: Floats, events: Floats, rates: Floats, out: Floats, work: Floats, bins: int, size: int
) -> None:
    yields = work
    multipliers = work[size:]
    step = work[2 * size :]
    excess = work[3 * size :]
    curvature = work[10 * size :]
    mixed = curvature[size * size :]
    factor = mixed[size * size :]
    gradient = out[1:]
    hessian = gradient[size:]
    # Data where no template has any is shared in proportion to the yields: it is one more Poisson count of their sum.
    lost = seen = whole = 0.0
    for b in range(bins):
        seen += counts[b]
        lost += counts[b] if rates[b * size] == 0 else 0.0
    covered = 1 - lost / seen if seen > 0 else 1.0
    for k in range(size):
        whole += theta[k]
    for k in range(size):
        yields[k] = covered * theta[k]
        multipliers[k] = yields[k] * seen / whole if whole > 0 else 0.0
    value = _dual(yields, multipliers, counts, events, rates, out, work, bins, size)
    for _ in range(100):
        if not (isfinite(value) and cholesky(curvature, 0.0, factor, size)):
            out[0] = NAN
            return
        forward(factor, excess, step, size)
        gain = 0.0
        for k in range(size):
            gain += step[k] * step[k]
        backward(factor, step, size)
        if gain < 1e-15:
            break
        length = 1.0
        before = value
        for k in range(size):
            multipliers[k] += step[k]
        for _attempt in range(50):
            value = _dual(yields, multipliers, counts, events, rates, out, work, bins, size)
            if value >= before + 0.1 * length * gain - 1e-11 * (1 + abs(before)):
                break
            length *= 0.4
            for k in range(size):
                multipliers[k] -= 1.5 * length * step[k]
    solved = factor[size * size :]
    for k in range(size):
        forward(factor, mixed[k * size :], solved[k * size :], size)
    out[0] = 2 * value
    if lost > 0:
        out[0] += 2 * ((1 - covered) * whole - lost - lost * log((1 - covered) * whole / lost))
    for j in range(size):
        gradient[j] = 2 * (covered * gradient[j] + (1 - covered - lost / whole if lost > 0 else 0.0))
        for k in range(size):
            entry = hessian[j * size + k]
            for i in range(size):
                entry += solved[j * size + i] * solved[k * size + i]
            hessian[j * size + k] = 2 * (covered * covered * entry + (lost / (whole * whole) if lost > 0 else 0.0))


def _dual(
    yields: Floats,
    multipliers: Floats,
    counts: Floats,
    events: Floats,
    rates: Floats,
    out: Floats,
    work: Floats,
    bins: int,
    size: int,
) -> float:
    """Half the cost at these multipliers.

    Its derivatives by them go to ``work``, and those by the yields to ``out``.
    """
    excess = work[3 * size :]
    poles = work[4 * size :]
    shares = work[5 * size :]
    give = work[6 * size :]
    curvature = work[10 * size :]
    mixed = curvature[size * size :]
    gradient = out[1:]
    hessian = gradient[size:]
    for k in range(size):
        excess[k] = 0.0
        gradient[k] = 1.0
    for k in range(size * size):
        curvature[k] = mixed[k] = hessian[k] = 0.0
    value = 0.0
    for b in range(bins):
        a = events[b * size :]
        c = rates[b * size :]
        n = counts[b]
        if c[0] == 0:
            continue
        top = 0.0
        for k in range(size):
            if not c[k] + multipliers[k] > 0:
                return NAN
            poles[k] = yields[k] / (c[k] + multipliers[k])
            top = max(top, poles[k])
        gap = _root(a, poles, top, n, size) if n > 0 else 1.0
        ratio = 1 / (top + gap) if n > 0 else 0.0
        mean = softness = 0.0
        for k in range(size):
            below = (c[k] + multipliers[k]) * ((gap + (top - poles[k])) * ratio if n > 0 else 1.0)
            shift = multipliers[k] - yields[k] * ratio
            shares[k] = a[k] / below
            give[k] = shares[k] / below
            mean += yields[k] * shares[k]
            softness += yields[k] * yields[k] * give[k]
            logarithm = log1p(shift / c[k]) if below > 0.5 * c[k] else log(below / c[k])
            value += a[k] * (logarithm - shift / below)
            excess[k] -= shares[k] * shift / c[k]
            gradient[k] -= ratio * shares[k]
        value += mean - n - n * log1p((mean - n) / n) if n > 0 else mean
        stiffness = n / (mean * mean + n * softness) if n > 0 else 0.0
        for j in range(size):
            moved = stiffness * yields[j] * give[j]
            gained = stiffness * (shares[j] + ratio * yields[j] * give[j])
            curvature[j * size + j] += give[j]
            mixed[j * size + j] -= ratio * give[j]
            hessian[j * size + j] -= ratio * ratio * give[j]
            for k in range(size):
                curvature[j * size + k] -= moved * yields[k] * give[k]
                mixed[j * size + k] += gained * yields[k] * give[k]
                hessian[j * size + k] += gained * (shares[k] + ratio * yields[k] * give[k])
    for k in range(size):
        value += (multipliers[k] - yields[k]) * excess[k]
    return value


def _root(events: Floats, poles: Floats, top: float, count: float, size: int) -> float:
    """The gap g > 0 with Σ events·poles/(top + g − poles) = count. The sum's reciprocal is nearly linear in it."""
    low = high = gap = distance = 0.0
    for k in range(size):
        weight = max(events[k] * poles[k], 0.0)
        high += weight
        distance += weight * (top - poles[k])
        gap = max(gap, weight / count - (top - poles[k]))
    gap = max(gap, high / count - distance / high)
    high = 2 * high / count
    for _ in range(100):
        total = slope = 0.0
        for k in range(size):
            inverse = 1 / (gap + (top - poles[k]))
            total += events[k] * poles[k] * inverse
            slope += events[k] * poles[k] * inverse * inverse
        change = total * (total - count) / (count * slope)
        if not abs(change) > 1e-8 * gap:
            return gap + change
        if total > count:
            low = gap
        else:
            high = gap
        gap += change
        if not (gap > low and gap < high):
            gap = sqrt(low * high) if low > 0 else 0.1 * high
    return gap
