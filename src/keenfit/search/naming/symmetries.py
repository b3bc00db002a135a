"""Among equivalent answers, the one with the signs of the user's start or else positive ones, and phases within ±π."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.search_data import thin
from keenfit.engine.ir.graph import Array
from keenfit.minima.descent import descend, descend_rows
from keenfit.minima.solution import Solutions
from keenfit.models.features import turns_of
from keenfit.search.features.equations import table_of
from keenfit.solve.space import ParameterSpace

_MOST_PARAMETERS = 30
_ENOUGH = 2048  # points, to show a symmetry
_LITTLE = 0.3  # what the other sign may cost, as a share of what half the size does
_PROBED = 3  # problems; a change that is no symmetry of these is not tried on the rest


def canonicalise(cost: Cost, space: ParameterSpace, theta: Array, rows: Array, unit: Array, given: Array) -> Array:
    """``theta`` (problems, p), with each change that leaves a problem's cost as it is."""
    free, theta = np.flatnonzero(space.free).tolist(), theta.copy()
    if len(free) > _MOST_PARAMETERS:
        return theta
    objective, signs = cost.objective(space), np.where(given < 0, -1, 1)
    amplitudes = {*cost.linear(tuple(free)), *cost.structure.amplitudes}
    nonlinear = [k for k in free if k not in amplitudes]
    phases = [k for k in free if cost.names[k] in cost.parameters.phases]
    before = objective.values(theta, rows)

    def unchanged(which: Array, points: Array) -> Array:
        change = abs(objective.values(points[which], rows[which]) - before[which])
        return np.asarray(which[change < 1e-7 * unit[which] + 1e-12 * abs(before[which])])

    for _ in range(len(free)):
        moved = False
        plain = _changes(theta, signs, free, nonlinear, phases)
        for wanted, changes in chain(plain, _turns(cost, space, theta, given)):
            points = theta.copy()
            for k, values in changes.items():
                points[:, k] = values
            which = np.flatnonzero(wanted & space.contains(points))
            if which.size and (same := unchanged(which[:_PROBED], points)).size:
                same = unchanged(which, points) if which.size > _PROBED else same
                theta[same], moved = points[same], True
        if not moved:
            break
    return theta


def _changes(
    theta: Array, signs: Array, free: list[int], nonlinear: list[int], phases: list[int]
) -> Iterator[tuple[Array, dict[int, Array]]]:
    """Which problems want each change, and its new values. They are read from ``theta`` as it stands at that moment."""

    def wrong(k: int) -> Array:
        return np.asarray((theta[:, k] * signs[k] < 0) & (k not in phases))

    for k in nonlinear:
        yield abs(theta[:, k]) > math.pi, {k: (theta[:, k] + math.pi) % (2 * math.pi) - math.pi}
    for k in (k for k in free if wrong(k).any()):
        yield wrong(k), {k: -theta[:, k]}
        if k not in nonlinear:  # an amplitude, with the widths of all its edges
            yield wrong(k), {k: -theta[:, k]} | {j: np.where(wrong(j), -theta[:, j], theta[:, j]) for j in nonlinear}
        for j in (j for j in free if j != k):
            yield wrong(k) & (wrong(j) | (k in nonlinear and j not in nonlinear)), {k: -theta[:, k], j: -theta[:, j]}
            for turn, sign in ((1, 1), (1, -1), (0, -1))[: (1 + 2 * (k in nonlinear)) * (j in nonlinear)]:
                phase = sign * (theta[:, j] - turn * np.copysign(math.pi, theta[:, j]))
                # A small frequency looks like a phase. Where neither is known, the first keeps its sign.
                is_allowed = j in phases or j > k or (phase * signs[j] >= 0)
                yield wrong(k) & (abs(theta[:, j]) <= math.pi) & is_allowed, {k: -theta[:, k], j: phase}


def _turns(cost: Cost, space: ParameterSpace, theta: Array, given: Array) -> Iterator[tuple[Array, dict[int, Array]]]:
    """As ``_changes``: half a turn for the signs of the amplitudes, and a mixing angle as near to 0 as it can be."""
    for term, places in cost.searchable:
        amplitudes = [k for wave in term.features.waves for k in places[list(wave.amplitudes)].tolist()]
        for turn in turns_of(term.model.root):
            if not space.free[k := int(places[turn.place])] or k in space.transform.places:
                continue
            with np.errstate(all="ignore"):
                rates = table_of([turn.rate], space.to_user(theta)[:, places], term.prediction.scalars, {})
                half = math.pi / abs(rates[:, 0])
                if turn.is_angle and math.isnan(given[k]):
                    for period in (half, 2 * half):
                        yield abs(theta[:, k]) > 0.51 * period, {k: (theta[:, k] + period / 2) % period - period / 2}
                    yield theta[:, k] > 0.51 * half, {k: half - theta[:, k]}
                for some in dict.fromkeys([*((j,) for j in amplitudes), tuple(amplitudes)]):
                    is_wrong = (theta[:, some] * np.where(given[[*some]] < 0, -1, 1) < 0).all(axis=1) & bool(some)
                    towards = np.copysign(half, theta[:, k] - np.nan_to_num(given[k]))
                    yield np.asarray(is_wrong), {k: theta[:, k] - towards} | {j: -theta[:, j] for j in some}


def _mirrored(found: Solutions, sample: Cost, rows: Array, given: Array) -> Array:
    """With the other sign for a parameter of which the model feels little but the size, such as a film's thickness."""
    starts, space = found.theta.copy(), found.space
    is_wrong = (starts[rows] < 0) & ~(given < 0) & (space.upper > -starts[rows]) & space.free
    is_wrong[:, [*sample.linear(space.free_places)]] = False
    is_wrong &= [name not in sample.parameters.phases for name in sample.names]
    if not is_wrong.any() or len(given) > _MOST_PARAMETERS:
        return starts
    problems, which = np.nonzero(is_wrong)
    points = np.repeat(starts[rows[problems], None], 3, axis=1)
    points[np.arange(len(which)), :, which] *= [1, -1, 0.5]
    values = sample.objective(space).values(points.reshape(-1, len(given)), rows[problems].repeat(3)).reshape(-1, 3)
    with np.errstate(invalid="ignore"):
        is_alike = values[:, 1] - values[:, 0] < _LITTLE * (values[:, 2] - values[:, 0])
    starts[rows[problems[is_alike]], which[is_alike]] *= -1
    return starts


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
    sample = thin(found.cost, _ENOUGH) if alone else found.cost
    starts[rows] = canonicalise(sample, space, starts[rows], rows, found.unit[rows], given)
    _move_if_as_good(found, starts)
    _move_if_as_good(found, _mirrored(found, sample, rows, given))
    # In f*exp(-x²/s²)/s + (1 - f)*b a negative s is made up for by an f that is negative, and of another size too.
    structure, is_wrong = found.cost.structure, wanted[:, None] & space.free & (found.theta < 0) & ~(given < 0)
    widths = is_wrong & [name in structure.peak_widths for name in found.cost.names]
    amplitudes = is_wrong & np.isin(np.arange(len(given)), structure.amplitudes)
    turned = (widths | amplitudes) & widths.any(axis=1, keepdims=True) & amplitudes.any(axis=1, keepdims=True)
    _move_if_as_good(found, np.where(turned, -found.theta, found.theta))


def _move_if_as_good(found: Solutions, starts: Array) -> None:
    space = found.space
    if not (moved := np.flatnonzero((abs(starts - found.theta) > 0).any(axis=1))).size:
        return
    again = descend_rows(found.cost, space, starts) if len(moved) > len(found) / 20 else None
    for k in moved.tolist():
        if again is not None and k not in again.examined and k not in found.examined:
            if again.fmin[k] < found.fmin[k] + 1e-3 * found.unit[k]:
                found.theta[k], found.root[k] = again.theta[k], again.root[k]
            continue
        before = found[k]
        tidy = descend(before.cost, before.space, space.to_user(starts[k])) if again is None else again[k]
        if tidy.sound >= before.sound and tidy.fmin < before.fmin + 1e-3 * before.unit:
            found[k] = replace(tidy, abandoned=before.abandoned, rival=before.rival)
