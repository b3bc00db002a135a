"""What a model has left out of the data: bumps of any width."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from keenfit.costs.search_data import Leftover
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.jit import address
from keenfit.engine.targets.native import Floats, native

BUMPS = 8  # that are kept for each problem
ANYWHERE = (0, math.inf, -math.inf, math.inf)
_MOST_CELLS, _MOST_ALONG_TWO = 1 << 17, 256
_WIDTHS_IN_A_BOX = 2.4  # the box that best matches a Gaussian is 2.8 σ long, and a Lorentzian 2.3 half widths
_SIDEBAND = 3  # boxes on each side; a box is compared with them, so that a wrong background hides nothing
_ALIKE = 2.6  # boxes that overlap are one bump if their lengths differ by less than this factor


class Bumps(NamedTuple):
    """(problems, bumps, variables), the greatest ``gain`` in χ² first. A bump that was not found gains 0."""

    gain: Array
    places: Array
    widths: Array


@np.errstate(all="ignore")
def sums_of(leftover: Leftover) -> tuple[Array, Array]:
    """What adds up over points, and whose ratio is the level of the data there."""
    deviation, variance, counts = leftover[1:4]
    amount, weight = (deviation + variance, np.maximum(variance, 0)) if counts else (deviation / variance, 1 / variance)
    known = np.isfinite(amount + weight)
    return (amount, weight) if known.all() else (np.where(known, amount, 0), np.where(known, weight, 0))


def _borders(middles: Array) -> Array:
    between = (middles[..., 1:] + middles[..., :-1]) / 2
    ends = 2 * middles[..., [0, -1]] - between[..., [0, -1]] if between.size else middles[..., [0, 0]]
    return np.concatenate([ends[..., :1], between, ends[..., 1:]], axis=-1)


def _along_one(x: Array, sums: tuple[Array, Array]) -> tuple[list[Array], list[Array]]:
    """The borders of cells, and the sums in them. Each point is a cell, unless they are too many."""
    tables = list(sums)
    if not (x[..., 1:] >= x[..., :-1]).all():
        order = np.argsort(x, kind="stable")
        x, *tables = (np.take_along_axis(one, np.broadcast_to(order, one.shape), -1) for one in (x, *sums))
    borders = _borders(x)
    if (step := -(-x.shape[-1] // _MOST_CELLS)) > 1:
        starts = np.arange(0, x.shape[-1], step)
        borders, tables = borders[..., np.append(starts, -1)], [np.add.reduceat(one, starts, 1) for one in tables]
    return [borders], [one[..., None] for one in tables]


def _along_two(axes: list[Array], sums: tuple[Array, Array]) -> tuple[list[Array], list[Array]]:
    cell, borders = np.arange(len(sums[0]))[:, None], []
    for x in axes:
        distinct = np.unique(x)
        count = min(len(distinct), _MOST_ALONG_TWO, 2 * math.isqrt(x.shape[-1]))
        borders.append(_borders(distinct)[np.arange(count + 1) * len(distinct) // count])
        cell = cell * count + np.searchsorted(borders[-1][1:-1], x)
    shape = len(sums[0]), *(len(one) - 1 for one in borders)
    return borders, [np.bincount(cell.ravel(), one.ravel(), math.prod(shape)).reshape(shape) for one in sums]


def find_bumps(leftover: Leftover, bounds: Array, upward: bool, resolved: bool = False) -> Bumps:
    """``bounds`` is (problems, 4): the least and greatest width and place that count, along the first variable. A bump
    that must be ``resolved``, for its width to be fitted, has two points at least."""
    axes, sums = list(leftover.coordinates), sums_of(leftover)
    borders, tables = _along_one(axes[0], sums) if len(axes) == 1 else _along_two(axes, sums)
    count, along, across = tables[0].shape
    borders = [np.ascontiguousarray(np.broadcast_to(one, (count, one.shape[-1]))) for one in borders]
    best, scratch = np.zeros((count, BUMPS, 4)), np.zeros(2 * (along + 1) * (across + 1))
    arrays = [
        *map(np.ascontiguousarray, (*tables, borders[0], bounds * [_WIDTHS_IN_A_BOX, _WIDTHS_IN_A_BOX, 1, 1])),
        scratch,
        best,
    ]
    native(_scan).call(
        *map(address, arrays), count, along, across, leftover.counts, upward, 1 + (resolved and not leftover.counts)
    )
    problems = np.arange(count)[:, None]
    best = best[problems, np.argsort(-best[..., 0], axis=1, kind="stable")]
    length, *firsts = best[..., 1:].astype(np.int64).transpose(2, 0, 1)
    lows, highs = (
        np.stack(
            [one[problems, np.minimum(at + extra, one.shape[1] - 1)] for one, at in zip(borders, firsts, strict=False)],
            2,
        )
        for extra in (0, length)
    )
    return Bumps(best[..., 0], (lows + highs) / 2, (highs - lows) / _WIDTHS_IN_A_BOX)


def _scan(
    amounts: Floats, weights: Floats, borders: Floats, bounds: Floats, scratch: Floats, best: Floats,
    problems: int, along: int, across: int, counts: int, upward: int, shortest: int,
) -> int:  # fmt: skip
    """Slide boxes of all lengths over the cells. Each entry of ``best`` has a gain, a length and two first cells."""
    stride = across + 1
    amount = scratch
    weight = scratch[(along + 1) * stride :]
    for problem in range(problems):
        _accumulate(amounts[problem * along * across :], amount, along, across)
        _accumulate(weights[problem * along * across :], weight, along, across)
        border = borders[problem * (along + 1) :]
        kept = best[problem * BUMPS * 4 :]
        own = bounds[4 * problem :]
        least = 0.0
        length = shortest
        while 2 * length <= along + 1:
            step = max(int(length / 3), 1)
            side = _SIDEBAND * length if across == 1 else 2 * length
            i = 0
            while i + length <= along:
                extent = border[i + length] - border[i]
                middle = border[i] + 0.5 * extent
                wanted = extent >= own[0] and (extent <= own[1] or length == shortest)
                wanted = wanted and middle >= own[2] - 0.25 * extent and middle <= own[3] + 0.25 * extent
                j = 0 if wanted else across
                while j < across and (j == 0 or j + length <= across):
                    inside = _box(amount, i, j, length, 0, along, across)
                    inside_weight = _box(weight, i, j, length, 0, along, across)
                    beside = _box(amount, i, j, length, side, along, across) - inside
                    beside_weight = _box(weight, i, j, length, side, along, across) - inside_weight
                    gain = _gain(inside, inside_weight, beside, beside_weight, counts, upward, least)
                    if gain > least:
                        least = _keep(kept, gain, length, i, j)
                    j += step
                i += step
            length = max(length + 1, int(1.45 * length))
    return 0


def _accumulate(cells: Floats, table: Floats, along: int, across: int) -> None:
    for i in range(along):
        running = 0.0
        for j in range(across):
            running += cells[i * across + j]
            table[(i + 1) * (across + 1) + j + 1] = table[i * (across + 1) + j + 1] + running


def _box(table: Floats, i: int, j: int, length: int, margin: int, along: int, across: int) -> float:
    low = table[max(i - margin, 0) * (across + 1) :]
    high = table[min(i + length + margin, along) * (across + 1) :]
    first = max(j - margin, 0)
    last = min(j + length + margin, across)
    return (high[last] - high[first]) - (low[last] - low[first])  # type: ignore[no-any-return]


def _gain(
    amount: float, weight: float, beside: float, beside_weight: float, counts: int, upward: int, least: float
) -> float:
    """In χ², from letting a box have another level than its sidebands."""
    if counts == 0:
        surplus = amount * beside_weight - beside * weight
        return (
            surplus * surplus / (weight * beside_weight * (weight + beside_weight))
            if min(weight, beside_weight) > 0
            else 0.0
        )
    # Where the sidebands expect next to nothing, the model is believed.
    expected = max(weight, 1e-9) * (max(beside, 0.0) + 2) / (beside_weight + 2)
    surplus = amount - expected
    if (upward > 0 and surplus < 0) or 2 * surplus * surplus < least * expected:
        return 0.0
    deviance = 2 * (amount * math.log(amount / expected) - surplus) if amount > 0 else 2 * expected
    return deviance * (beside_weight + 2) / (weight + beside_weight + 2)


def _keep(kept: Floats, gain: float, length: int, i: int, j: int) -> float:
    """In the place of the same bump, or else of the least. Returns the least gain that is now kept."""
    place = 0
    for k in range(BUMPS):
        place = k if kept[4 * k] < kept[4 * place] else place
    for k in range(BUMPS):
        other = kept[4 * k + 1]
        shift = (other - length) / 2
        apart = max(
            abs(kept[4 * k + 2] + shift - i), abs(kept[4 * k + 3] + shift - j) if j + kept[4 * k + 3] > 0 else 0.0
        )
        if apart < 0.8 * max(other, length) and max(other, length) < _ALIKE * min(other, length):
            place = k
            break
    if gain > kept[4 * place]:
        kept[4 * place] = gain
        kept[4 * place + 1] = length
        kept[4 * place + 2] = i
        kept[4 * place + 3] = j
    least = gain
    for k in range(BUMPS):
        least = min(least, kept[4 * k])
    return least
