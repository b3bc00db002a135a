"""Whether a fitted curve is a fair summary of its points: curvature, outliers and leverage."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from keenfit.costs.least_squares.error_models import project_onto_curve, whitening_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import Finding, listed
from keenfit.solve.objective import ONLY_ROW

if TYPE_CHECKING:
    from keenfit.costs.least_squares.term import SquaresTerm

_ALARM = 0.004  # the share of sound fits that each diagnostic questions
_MOST_PAIRS = 6  # of variables, along whose product a pattern is looked for
_PROJECTIONS = 4  # steps onto an implicit curve; each squares the distance that is left
_STEP = 1e-6  # of a variable's spread, for a central difference
_LARGEST = 1 << 17  # points; of more, a sample and the worst are examined


class Points(NamedTuple):
    """Residuals and directions (points × k) in standard deviations; ``known`` says that those are absolute."""

    residuals: Array
    directions: Array
    known: bool


def diagnose(term: SquaresTerm, values: Array, free: Array) -> list[Finding]:
    residuals = term.residuals(values[None])[0]
    total = len(residuals)
    if term.scatter and residuals @ residuals <= total * term.rounding:
        return []
    chosen = np.arange(total)
    if total > _LARGEST and not term.correlations and not term.model.functions:
        extremes = [pick(term.inputs.columns["x0"]) for pick in (np.argmin, np.argmax)]
        worst = np.flatnonzero(abs(residuals) > 5.5 * np.std(residuals))[:100]
        chosen = np.union1d(np.random.default_rng(0).choice(total, _LARGEST, replace=False), [*extremes, *worst])
    part = term.with_inputs(term.inputs.points(chosen), None)
    inputs = project_onto_curve(part, values[None], ONLY_ROW).row(0) if term.has_xerr else part.inputs
    columns = inputs.columns
    # The model of an implicit curve, f = 0, varies by its residuals alone, and so by more than y does.
    fitted = term.prediction.evaluate([term.prediction.graph()], values, columns)[0]
    is_implicit = np.ptp(columns["y"]) < np.ptp(fitted) / 2
    if is_implicit and len(term.axes) > 1 and not term.model.grid:
        columns = _on_the_curve(term, values, columns)
    curve, *slopes = term.prediction.with_gradient(term.prediction.graph(), values, columns)
    xs = [columns[f"x{k}"] for k in range(len(term.axes))]

    def whitened(rows: Array) -> Array:
        return np.nan_to_num(
            rows / columns.get("yerr", part.errors()) if not term.correlations else rows @ whitening_of(term, inputs).T
        ).T

    own = _basis(whitened(np.array(slopes)[free]))
    points = Points(residuals[chosen], own, not term.scatter)
    bends = [whitened(np.array([_scaled(x) ** power for power in range(own.shape[1] + 2)])) for x in xs]
    pairs = itertools.islice(itertools.combinations(xs, 2), _MOST_PAIRS)
    bends += [whitened(np.array([_scaled(first) * _scaled(second)])) for first, second in pairs]
    if not is_implicit:  # or the model's value is the residual itself
        bends.append(whitened(np.array([_scaled(curve) ** 2, _scaled(curve) ** 3])))
    bends = [_basis(bend, own)[:, :2] for bend in bends]
    order = np.argsort(xs[0], kind="stable") if len(xs) == 1 else None
    outliers = _outliers(points, total)
    curved = _is_curved(points, bends, order, outliers)
    if curved:  # a curve that bends away leaves large residuals at its ends
        outliers = np.intersect1d(
            outliers, _outliers(points._replace(directions=_basis(np.hstack([own, *bends]))), total)
        )
    leverage = (own**2).sum(axis=1)
    linear = len(term.linear(tuple(np.flatnonzero(free).tolist()))) == free.sum()
    checkable = total >= 3 * own.shape[1] and not term.correlations
    levers = np.flatnonzero((leverage > (0.9 if linear else 0.995)) & checkable)
    names = tuple(np.array(term.model.names)[free].tolist())

    def described(which: Array) -> tuple[tuple[int, ...], str]:
        indices = chosen[which] if term.data.kept is None else term.data.kept[chosen[which]]
        places = (
            f"{index} ({term.model.variables[0]} = {x:.6g})"
            for index, x in zip(indices, part.inputs.columns["x0"][which], strict=True)
        )
        return tuple(indices.tolist()), f"point{'s' * (len(indices) > 1)} at index {listed(places, 5)}"

    found = []
    if curved:
        message = (
            f"The residuals follow a pattern along {listed(term.model.variables)}, so the model has the wrong form."
            " Look at the pulls in plot(), and add a term."
        )
        found.append(Finding("curvature", message, names))
    if len(outliers):
        indices, text = described(outliers)
        advice = (
            "The robust loss limits their pull on the fit."
            if term.is_robust
            else "Check the data there; mask what is wrong, or fit with loss='huber'."
        )
        found.append(
            Finding(
                "outlier",
                f"The {text} lie{'s' * (len(indices) == 1)} too far from the curve through the others. {advice}",
                names,
                indices,
            )
        )
    if len(levers):
        indices, text = described(levers)
        message = (
            f"The fit rests on the {text}: the curve follows it whatever its value, and no other point checks it."
            " Measure more points near it."
        )
        found.append(Finding("leverage", message, names, indices))
    return found


@np.errstate(all="ignore")
def _on_the_curve(term: SquaresTerm, values: Array, columns: Mapping[str, Array]) -> Mapping[str, Array]:
    """Return the columns with each point moved onto an implicit curve, by Newton's steps along the gradient.

    The noise of such data is in its variables, so a pattern along them as they were measured would be that noise.
    """
    keys = [f"x{k}" for k in range(len(term.axes))]
    points = np.array([columns[key] for key in keys])
    steps = _STEP * np.ptp(points, axis=1)

    def misses(at: Array) -> Array:
        curve = term.prediction.evaluate([term.prediction.graph()], values, dict(zip(keys, at, strict=True)))[0]
        return np.asarray(curve - columns["y"])

    for _ in range(_PROJECTIONS):
        rises = np.array(
            [misses(points + shift[:, None]) - misses(points - shift[:, None]) for shift in np.diag(steps)]
        )
        moves = misses(points) * rises / (rises**2).sum(axis=0) * 2 * steps[:, None]
        points = points - np.where(np.isfinite(moves), moves, 0)
    return {**columns, **dict(zip(keys, points, strict=True))}


def _scaled(x: Array) -> Array:
    return np.asarray((2 * x - x.max() - x.min()) / (np.ptp(x) or 1.0))


def _basis(columns: Array, beside: Array | None = None) -> Array:
    """Orthonormal columns, in order, for what these add to ``beside``."""
    basis = np.empty((len(columns), 0)) if beside is None else beside
    known = basis.shape[1]
    for column in columns.T:
        column = column / (np.linalg.norm(column) or 1.0)
        for _ in range(2):
            column = column - basis @ (column @ basis)
        if (size := np.linalg.norm(column)) > (1e-13 if beside is None else 1e-6):
            basis = np.column_stack([basis, column / size])
    return basis[:, known:]


def _without(points: Points, dropped: Array) -> tuple[Array, Array, Array]:
    """The points that remain, their residuals once refitted, and the directions on them."""
    kept = np.setdiff1d(np.arange(len(points.residuals)), dropped) if len(dropped) else np.arange(len(points.residuals))
    directions = _basis(points.directions[kept]) if len(dropped) else points.directions
    return kept, points.residuals[kept] - directions @ (points.residuals[kept] @ directions), directions


def _outliers(points: Points, total: int) -> Array:
    """Take out the worst point a few times over, since one outlier can hide another; keep up to the last clear one."""
    from scipy.special import ndtr, stdtr

    dropped: list[int] = []
    clear = 0
    for _ in range(min(max(len(points.residuals) // 8, 1), 20)):
        kept, residuals, directions = _without(points, np.array(dropped))
        spare, room = len(kept) - directions.shape[1] - 1, 1 - (directions**2).sum(axis=1)
        sizes = np.where(room > 1e-6, residuals**2 / np.maximum(room, 1e-6), 0)
        worst = int(np.argmax(sizes))
        if spare < 2 or not sizes[worst] > 0:
            break
        student = np.sqrt(sizes[worst] * spare / max(residuals @ residuals - sizes[worst], 1e-12 * sizes[worst]))
        among_the_rest = 2 * total * stdtr(spare, -student)
        if points.known:
            stands_out = 2 * total * ndtr(-np.sqrt(sizes[worst])) < _ALARM and among_the_rest < 0.3
        else:
            stands_out = among_the_rest < (_ALARM / 10 if dropped else _ALARM)
        dropped.append(int(kept[worst]))
        clear = len(dropped) if stands_out else clear
        if not stands_out and sizes[worst] < 25 * np.median(sizes):
            break
    return np.sort(dropped[:clear]).astype(np.int64)


def _is_curved(points: Points, bends: list[Array], order: Array | None, outliers: Array) -> bool:
    from scipy.special import chdtrc, fdtrc

    kept, residuals, directions = _without(points, outliers)
    squares, alarm = residuals @ residuals, _ALARM / (len(bends) + 1)
    for bend in bends:
        extra = _basis(bend[kept], directions)
        count, gain = extra.shape[1], float(((residuals @ extra) ** 2).sum())
        spare = len(kept) - directions.shape[1] - count
        if count and spare > 0 and gain > 0:
            against_the_rest = fdtrc(count, spare, gain / count * spare / max(squares - gain, 1e-14 * gain))
            if (
                (chdtrc(count, gain) < alarm and against_the_rest < 2.5 * alarm + 0.1 / spare)
                if points.known
                else against_the_rest < alarm
            ):
                return True
    if order is None or len(kept) < 20 or not squares > 0 or (points.known and squares < 0.5 * len(kept)):
        return False
    whole = np.zeros(len(points.residuals))
    whole[kept] = residuals
    return bool(whole[order[1:]] @ whole[order[:-1]] / squares * np.sqrt(len(kept)) > 3.2)
