"""This module estimates a density from a sample, by local likelihood (Loader, Annals of Statistics 24, 1996, 1602).

Around each knot, the exponential of a parabola is fitted to the events under a kernel. Unlike a plain sum of kernels,
that neither halves the density at an edge of the sample nor widens a Gaussian peak. The *reach* of a kernel is the
distance from its knot at which it ends.
"""

from __future__ import annotations

import numpy as np

from keenfit.engine.ir.graph import Array

_KNOTS = 192  # evenly spaced, and as many again that are spread like the events
_TAIL_KNOTS = _KNOTS // 6  # more, in each tail of the sample
_TAIL_SHARE = 0.03  # of the events: where those tails begin
_TINY = 1e-9  # of the sample's spread: a smaller distance is rounding

_CELLS = 40  # under one kernel; the events are counted in these
_REACH = 2.5  # in bandwidths
_FEWEST = 25.0  # effective events under a kernel, which is widened until it has them
_WIDENING = 1.2  # further, since the kernel gives its outermost events no weight
_NEWTON_STEPS = 12  # the fit at each knot is concave, and has converged by then
_LONGEST_STEP = 3  # in the logarithm of the density; a longer Newton step could overflow
_PRIOR = 1e-3  # events' worth of a flat density, which keeps the fit finite where a kernel is nearly empty
_LEAST_NET_SHARE = 0.05  # of the absolute weights under a kernel: the least that their sum is taken to be
_OUTWEIGHED = 1.5  # a sum that has to be raised by more than this factor says nothing of the density's form

_FOLDS = 4
_FIXED_REACHES = 1.6 ** -np.arange(12.0)  # in the sample's spread
_HELD_SHARES = 1.8 ** -np.arange(10.0)  # of the events, for kernels that adapt to their density
_PILOT_SHARE = 0.05  # of the events, for kernels that adapt by half
_RAREST = 100  # one event in a gap must not veto a kernel, so a density counts as one event in so many samples at least

_ROUNDED_GAP = 0.01  # gaps that agree to this share are steps of rounding
_FADING = np.arange(25) / 2  # the falls of the logarithm at the knots beyond the sample
_GAPS_TO_FADE = 3  # gaps between the outermost events, over which a flat density falls by 1/e
_MOST_LEVEL_GAPS = 8  # a cut lies beyond the outermost event, so the density first runs on for up to so many gaps
_EVENTS_FOR_A_LEVEL_GAP = 500  # fewer gaps are added to a small sample, where they would hold too much of it
_WIDEST_GAP = 10  # a gap is taken to be at most the spread over this


def smoothed(x: Array, weights: Array, bandwidth: float | None) -> tuple[Array, Array]:
    """Return the knots of a density, and its heights there. Without a bandwidth, cross-validation chooses one."""
    x, weights = _without_ties(x, weights)
    order = np.argsort(x, kind="stable")
    x = x[order]
    sample = _Sample(x, weights[order], (float(x[0]), float(x[-1])))
    knots = _knots(sample)
    reach = _best_reach(sample, knots) if bandwidth is None else np.full(len(knots), _REACH * bandwidth)
    return _with_tails(knots, sample.log_density(knots, reach), len(x))


class _Sample:
    """A sample holds sorted events with their weights. Its density is estimated between the ``ends``."""

    def __init__(self, x: Array, weights: Array, ends: tuple[float, float]) -> None:
        self.x = x
        self.weights = weights
        self.ends = ends
        self.spread = ends[1] - ends[0]
        self.effective_size = weights.sum() ** 2 / (weights @ weights)
        self._share_below = np.append(0, np.cumsum(weights)) / weights.sum()

    def reach_that_holds(self, knots: Array, share: float) -> Array:
        """Return the distance from each knot within which this share of the events lies."""
        count = int(np.clip(share * len(self.x), 1, len(self.x)))
        firsts = self.x[: len(self.x) - count + 1]
        lasts = self.x[count - 1 :]
        # The best run of so many events is one of the two whose middles lie on either side of the knot.
        after = np.minimum(np.searchsorted((firsts + lasts) / 2, knots), len(firsts) - 1)
        before = np.maximum(after - 1, 0)
        reaches = [np.maximum(knots - firsts[run], lasts[run] - knots) for run in (after, before)]
        return np.asarray(np.minimum(*reaches))

    @np.errstate(all="ignore")
    def log_density(self, knots: Array, reach: Array) -> Array:
        """Return the logarithm of the density at the knots, with kernels of at least this reach."""
        reach = np.maximum(reach, _WIDENING * self.reach_that_holds(knots, _FEWEST / self.effective_size))
        reach = np.maximum(reach, _TINY * self.spread)
        cuts = np.linspace(np.clip(knots - reach, *self.ends), np.clip(knots + reach, *self.ends), _CELLS + 1, axis=1)
        events_below = np.searchsorted(self.x, cuts)
        events_below[cuts >= self.ends[1]] = len(self.x)
        u = ((cuts[:, 1:] + cuts[:, :-1]) / 2 - knots[:, None]) / reach[:, None]
        kernel = (1 - u * u) ** 2
        seen = kernel * np.diff(self._share_below[events_below])
        sizes = kernel * np.diff(cuts)
        return self._fit_parabolas(u, seen, sizes)

    def _fit_parabolas(self, u: Array, seen: Array, sizes: Array) -> Array:
        """Return for each knot the value at u = 0 of the parabola whose exponential fits what its cells have seen.

        The arrays are (knots, cells), and ``seen`` and ``sizes`` are weighted by the kernel.
        """
        prior = _PRIOR / self.effective_size
        net = seen.sum(axis=1)
        # Negative weights can outweigh the others, and a density cannot follow them.
        level = np.maximum(net, _LEAST_NET_SHARE * abs(seen).sum(axis=1)) + prior
        flat = level[:, None] * sizes / sizes.sum(axis=1, keepdims=True)
        seen = np.where((level > _OUTWEIGHED * net)[:, None], flat, seen)
        powers = np.stack([np.ones_like(u), u, u * u], axis=1)
        ridge = np.diag([0, prior, prior])
        coefficients = np.zeros(powers.shape[:2])
        coefficients[:, 0] = np.log(level / sizes.sum(axis=1))
        for _ in range(_NEWTON_STEPS):
            expected = sizes * np.exp((coefficients[:, None] @ powers)[:, 0])
            gradient = powers @ (seen - expected)[..., None] - ridge @ coefficients[..., None]
            curvature = (powers * expected[:, None]) @ powers.swapaxes(1, 2) + ridge
            step = np.linalg.solve(curvature, gradient)[..., 0]
            length = abs(step[:, None] @ powers).max(axis=2)
            coefficients += step / np.maximum(length / _LONGEST_STEP, 1)
        return coefficients[:, 0]


def _without_ties(x: Array, weights: Array) -> tuple[Array, Array]:
    """Return the events with rounded ones spread over their step, and repeated ones merged.

    Equal events would each pass for a spike.
    """
    places, owners = np.unique(x, return_inverse=True)
    if len(places) == len(x) or len(places) < 2:
        return x, weights
    gaps = np.diff(places)
    step = np.median(gaps)
    are_rounded = np.mean(abs(gaps / step - 1) < _ROUNDED_GAP) > 0.5
    if are_rounded:
        return x + step * np.random.default_rng(0).uniform(-0.5, 0.5, len(x)), weights
    return places, np.bincount(owners, weights)


def _knots(sample: _Sample) -> Array:
    """Return distinct knots, of which some are evenly spaced and the others are quantiles of the events."""
    tail = np.geomspace(1 / len(sample.x), _TAIL_SHARE, _TAIL_KNOTS)
    quantiles = np.quantile(sample.x, np.concatenate([np.linspace(0, 1, _KNOTS), tail, 1 - tail]))
    knots = np.union1d(np.linspace(*sample.ends, _KNOTS), quantiles)
    is_distinct = np.append(np.diff(knots) > _TINY * sample.spread, True)
    return np.asarray(knots[is_distinct])


def _candidate_reaches(sample: _Sample, knots: Array) -> list[Array]:
    """Return reaches that are fixed, that hold a fixed share of the events, and that are halfway between."""
    fixed = [np.full(len(knots), sample.spread * share) for share in _FIXED_REACHES]
    adaptive = [sample.reach_that_holds(knots, share) for share in _HELD_SHARES]
    # One heavy event may hold the whole share, which would make a reach of 0.
    growth = np.sqrt(np.maximum(sample.reach_that_holds(knots, _PILOT_SHARE), _TINY * sample.spread))
    halfway = [growth / growth.min() * reach.min() for reach in adaptive]
    return [*fixed, *adaptive, *halfway]


def _best_reach(sample: _Sample, knots: Array) -> Array:
    """Return the reach with which the density best predicts events that were left out of it."""
    reaches = _candidate_reaches(sample, knots)
    folds = np.random.default_rng(0).integers(_FOLDS, size=len(sample.x))
    scores = np.zeros(len(reaches))
    for fold in range(_FOLDS):
        is_left_out = folds == fold
        rest = _Sample(sample.x[~is_left_out], sample.weights[~is_left_out], sample.ends)
        left_out = _shared_among_knots(sample.x[is_left_out], sample.weights[is_left_out], knots)
        least = -np.log(_RAREST * rest.effective_size * sample.spread)
        for j, reach in enumerate(reaches):
            logs = np.maximum(rest.log_density(knots, reach), least)
            twice_the_area = np.diff(knots) @ (np.exp(logs[1:]) + np.exp(logs[:-1]))
            scores[j] += left_out @ logs - left_out.sum() * np.log(twice_the_area)
    return reaches[int(np.nanargmax(scores))]


def _shared_among_knots(x: Array, weights: Array, knots: Array) -> Array:
    """Return the weight at each knot, where each event gives its two neighbours shares by their nearness."""
    place = np.interp(x, knots, np.arange(len(knots)))
    below = np.minimum(place.astype(int), len(knots) - 2)
    to_upper = (place - below) * weights
    return np.bincount(below, weights - to_upper, len(knots)) + np.bincount(below + 1, to_upper, len(knots))


def _with_tails(knots: Array, logs: Array, events: int) -> tuple[Array, Array]:
    """Return the knots and the heights with a tail at each end, since the next event may lie beyond the outermost."""
    low_distances, low_logs = _tail(knots[::-1], logs[::-1], events)
    high_distances, high_logs = _tail(knots, logs, events)
    places = np.concatenate([knots[0] - low_distances[::-1], knots, knots[-1] + high_distances])
    values = np.concatenate([low_logs[::-1], logs, high_logs])
    is_distinct = np.append(np.diff(places) > 0, True)
    return places[is_distinct], np.exp(values[is_distinct])


def _tail(knots: Array, logs: Array, events: int) -> tuple[Array, Array]:
    """Return distances beyond the last knot, and the logarithms of a density that fades there over a few gaps."""
    gap = min(np.exp(-logs[-1]) / events, np.ptp(knots) / _WIDEST_GAP)
    slope = max((logs[-2] - logs[-1]) / abs(knots[-2] - knots[-1]), 0)
    level_stretch = gap * min(_MOST_LEVEL_GAPS, events / _EVENTS_FOR_A_LEVEL_GAP)
    distances = level_stretch + _FADING / (slope + 1 / (_GAPS_TO_FADE * gap))
    return distances, logs[-1] - slope * level_stretch - _FADING
