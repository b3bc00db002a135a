"""A density estimated from a sample, by local likelihood (Loader, Annals of Statistics 24, 1996, 1602).

Around each knot, the exponential of a parabola is fitted to the events under a kernel. Unlike a plain sum of kernels,
that neither halves the density at an edge of the sample nor widens a Gaussian peak.
"""

from __future__ import annotations

import numpy as np

from keenfit.engine.ir.graph import Array

_KNOTS = 192  # evenly spaced, and as many again that are spread like the events
_CELLS = 40  # under one kernel
_REACH = 2.5  # of the kernel, in bandwidths
_FEWEST = 25.0  # effective events under a kernel, which is widened until it has them
_STEPS = 12
_FOLDS = 4


class _Sample:
    def __init__(self, x: Array, weights: Array, ends: tuple[float, float]) -> None:
        """``x`` is sorted."""
        self.x, self.ends = x, ends
        self.running = np.append(0, np.cumsum(weights)) / weights.sum()
        self.effective = weights.sum() ** 2 / (weights @ weights)

    def holding(self, knots: Array, share: float) -> Array:
        """The distance from each knot within which this share of the events lies."""
        count = int(np.clip(share * len(self.x), 1, len(self.x)))
        middles = (self.x[: len(self.x) - count + 1] + self.x[count - 1 :]) / 2
        first = np.minimum(np.searchsorted(middles, knots), len(middles) - 1)
        return np.asarray(
            np.min(
                [
                    np.maximum(knots - self.x[j], self.x[j + count - 1] - knots)
                    for j in (first, np.maximum(first - 1, 0))
                ],
                axis=0,
            )
        )

    @np.errstate(all="ignore")
    def logarithms(self, knots: Array, reach: Array | float) -> Array:
        reach = np.maximum(
            np.maximum(reach, 1.2 * self.holding(knots, _FEWEST / self.effective)), 1e-9 * np.ptp(self.ends)
        )
        cuts = np.linspace(np.clip(knots - reach, *self.ends), np.clip(knots + reach, *self.ends), _CELLS + 1, axis=1)
        places = np.searchsorted(self.x, cuts)
        places[cuts >= self.ends[1]] = len(self.x)
        u = ((cuts[:, 1:] + cuts[:, :-1]) / 2 - knots[:, None]) / reach[:, None]
        kernel, powers = (1 - u * u) ** 2, np.stack([np.ones_like(u), u, u * u], axis=1)
        seen, room = kernel * np.diff(self.running[places]), kernel * np.diff(cuts)
        # Negative weights can outweigh the others, and a density cannot follow them.
        level = np.maximum(seen.sum(axis=1), 0.05 * abs(seen).sum(axis=1)) + 1e-3 / self.effective
        seen = np.where(
            (level > 1.5 * seen.sum(axis=1))[:, None], level[:, None] * room / room.sum(axis=1, keepdims=True), seen
        )
        theta, ridge = np.zeros((len(knots), 3)), np.diag([0, 1, 1]) * 1e-3 / self.effective
        theta[:, 0] = np.log(level / room.sum(axis=1))
        for _ in range(_STEPS):
            expected = room * np.exp((theta[:, None] @ powers)[:, 0])
            slope = powers @ (seen - expected)[..., None] - ridge @ theta[..., None]
            step = np.linalg.solve((powers * expected[:, None]) @ powers.swapaxes(1, 2) + ridge, slope)[..., 0]
            theta += step / np.maximum(abs(step[:, None] @ powers).max(axis=2) / 3, 1)
        return theta[:, 0]


def _without_ties(x: Array, weights: Array) -> tuple[Array, Array]:
    """Equal events would each pass for a spike. Rounded ones are spread over their step, and repeated ones merged."""
    places, owners = np.unique(x, return_inverse=True)
    if len(places) == len(x) or len(places) < 2:
        return x, weights
    step = np.median(gaps := np.diff(places))
    if np.mean(abs(gaps / step - 1) < 0.01) > 0.5:
        return x + step * np.random.default_rng(0).uniform(-0.5, 0.5, len(x)), weights
    return places, np.bincount(owners, weights)


def smoothed(x: Array, weights: Array, bandwidth: float | None) -> tuple[Array, Array]:
    """The knots of a density, and its heights there. Without a bandwidth, cross-validation chooses among fixed ones,
    those that hold a fixed share of the events, and those halfway between."""
    x, weights = _without_ties(x, weights)
    order = np.argsort(x, kind="stable")
    folds, x, weights = np.random.default_rng(0).integers(_FOLDS, size=len(x)), x[order], weights[order]
    ends, tail = (float(x[0]), float(x[-1])), np.geomspace(1 / len(x), 0.03, _KNOTS // 6)
    whole, spread = (
        _Sample(x, weights, ends),
        np.quantile(x, np.concatenate([np.linspace(0, 1, _KNOTS), tail, 1 - tail])),
    )
    knots = np.union1d(np.linspace(*ends, _KNOTS), spread)
    knots = knots[np.append(np.diff(knots) > 1e-9 * np.ptp(ends), True)]
    if bandwidth is None:
        reaches = [np.full(len(knots), np.ptp(ends) * 1.6**-j) for j in range(12)]
        reaches += [whole.holding(knots, 1.8**-j) for j in range(10)]
        between = np.sqrt(np.maximum(whole.holding(knots, 0.05), 1e-9 * np.ptp(ends)))  # one event may hold it all
        reaches += [between / between.min() * whole.holding(knots, 1.8**-j).min() for j in range(10)]
        scores = np.zeros(len(reaches))
        for fold in range(_FOLDS):
            rest, lone = _Sample(x[folds != fold], weights[folds != fold], ends), folds == fold
            place = np.interp(x[lone], knots, np.arange(len(knots)))
            below, share = np.minimum(place.astype(int), len(knots) - 2), weights[lone]
            upper = (place - below) * share
            near = np.bincount(below, share - upper, len(knots)) + np.bincount(below + 1, upper, len(knots))
            for j, reach in enumerate(reaches):
                logs = rest.logarithms(knots, reach)
                logs = np.maximum(logs, -np.log(100 * rest.effective * np.ptp(ends)))
                scores[j] += near @ logs - near.sum() * np.log(np.diff(knots) @ (np.exp(logs[1:]) + np.exp(logs[:-1])))
        reach = reaches[int(np.nanargmax(scores))]
    else:
        reach = np.full(len(knots), _REACH * bandwidth)
    return _with_tails(knots, whole.logarithms(knots, reach), whole)


def _with_tails(knots: Array, logs: Array, sample: _Sample) -> tuple[Array, Array]:
    """The next event may lie a little beyond the outermost one, so the density fades over a few of their gaps."""
    sides = []
    for end, inner, sign in ((0, 1, -1), (-1, -2, 1)):
        gap = min(np.exp(-logs[end]) / len(sample.x), np.ptp(knots) / 10)
        fall, steps = max((logs[inner] - logs[end]) / abs(knots[inner] - knots[end]), 0), np.arange(25) / 2
        level = gap * min(8, len(sample.x) / 500)  # the cut itself lies a few gaps further out
        sides.append((knots[end] + sign * (level + steps / (fall + 1 / (3 * gap))), logs[end] - fall * level - steps))
    places, values = (
        np.concatenate([low[::-1], own, high]) for low, own, high in zip(sides[0], (knots, logs), sides[1], strict=True)
    )
    distinct = np.append(np.diff(places) > 0, True)
    return places[distinct], np.exp(values[distinct])
