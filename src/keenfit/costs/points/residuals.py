"""These tests look for outliers and for curvature in the residuals of a linear fit. They know nothing of terms."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array

_ALARM = 0.004  # the share of sound fits that each test questions
_ROUNDING = 1e-13  # of a column of length 1; what is left of it below this lies in the span of the others
_NEW_DIRECTION = 1e-6  # the same, beside directions that are themselves inexact
_LEAST_ROOM = 1e-6  # 1 − leverage; with less the curve goes through the point, whose residual then says nothing
_LEAST_REST = 1e-12  # of the worst square; it keeps Student's t finite where the other residuals are 0
_POINTS_FOR_AN_OUTLIER = 8  # at most one in so many is taken out
_MOST_OUTLIERS = 20
_AMONG_THE_REST = 0.3  # an outlier by the given errors must also be this unlikely by the scatter of the others
_FURTHER_OUTLIER = 10  # times less likely must it be to be named beside another, since dropping points narrows the rest
_MAY_HIDE_ANOTHER = 25  # times the median square; below this the worst point is ordinary, and the search ends
_EXACT_BEND = 1e-14  # of the gain; it keeps F finite where the bend explains everything
# With given errors a bend must also stand out from the scatter, with a chance below this many alarms and a share
# that is divided by the spare points. So errors that are merely too small are not taken for curvature.
_ALARMS_BY_SCATTER = 2.5
_CHANCE_OF_FEW = 0.1
_FEWEST_FOR_RUNS = 20  # points
_LEAST_CHI2_FOR_RUNS = 0.5  # for each point; a pattern far within the given errors does no harm
_RUNS = 3.2  # standard deviations of the correlation of neighbours, which chance gives about once in a thousand


class LinearFit(NamedTuple):
    """These are the residuals of a fit, and orthonormal columns for the directions in which its curve can move.

    Both are in standard deviations, and ``known`` says whether those are absolute.
    """

    residuals: Array
    directions: Array
    known: bool

    def without(self, dropped: Array) -> tuple[Array, LinearFit]:
        """Return the points that remain when some are dropped, and the fit to those alone."""
        kept = np.arange(len(self.residuals))
        directions = self.directions
        if len(dropped):
            kept = np.setdiff1d(kept, dropped)
            directions = basis_of(directions[kept])
        residuals = self.residuals[kept]
        return kept, LinearFit(residuals - directions @ (residuals @ directions), directions, self.known)

    @property
    def leverages(self) -> Array:
        """Return how far the curve follows each point, from 0 to 1."""
        return np.asarray((self.directions**2).sum(axis=1))

    @property
    def spare(self) -> int:
        return len(self.residuals) - int(self.directions.shape[1])


def basis_of(columns: Array, beside: Array | None = None) -> Array:
    """Return orthonormal columns, in order, for what these columns add to the orthonormal ones ``beside`` them."""
    basis = np.empty((len(columns), 0)) if beside is None else beside
    known = basis.shape[1]
    least = _ROUNDING if beside is None else _NEW_DIRECTION
    for column in columns.T:
        column = column / (np.linalg.norm(column) or 1.0)
        for _ in range(2):  # Gram and Schmidt's method is accurate when it is done twice
            column = column - basis @ (column @ basis)
        size = np.linalg.norm(column)
        if size > least:
            basis = np.column_stack([basis, column / size])
    return basis[:, known:]


def outliers_of(fit: LinearFit, total: int) -> Array:
    """Return the outliers, where ``total`` points had the chance to be one.

    One outlier can hide another, so the worst point is taken out a few times over. All up to the last clear one count.
    """
    dropped: list[int] = []
    clear = 0
    for _ in range(int(np.clip(len(fit.residuals) // _POINTS_FOR_AN_OUTLIER, 1, _MOST_OUTLIERS))):
        kept, rest = fit.without(np.array(dropped))
        room = 1 - rest.leverages
        squares = np.where(room > _LEAST_ROOM, rest.residuals**2 / np.maximum(room, _LEAST_ROOM), 0)
        worst = int(np.argmax(squares))
        if rest.spare <= 2 or not squares[worst] > 0:
            break
        stands_out = _stands_out(rest, squares[worst], total, is_first=not dropped)
        dropped.append(int(kept[worst]))
        if stands_out:
            clear = len(dropped)
        elif squares[worst] < _MAY_HIDE_ANOTHER * np.median(squares):
            break
    return np.sort(dropped[:clear]).astype(np.int64)


def _stands_out(fit: LinearFit, square: float, total: int, is_first: bool) -> bool:
    """Return whether chance cannot have given the worst of ``total`` points this squared, standardised residual."""
    from scipy.special import ndtr, stdtr

    spare = fit.spare - 1
    of_the_rest = max(fit.residuals @ fit.residuals - square, _LEAST_REST * square)
    chance_by_scatter = 2 * total * stdtr(spare, -np.sqrt(square * spare / of_the_rest))
    if fit.known:
        return bool(2 * total * ndtr(-np.sqrt(square)) < _ALARM and chance_by_scatter < _AMONG_THE_REST)
    return bool(chance_by_scatter < (_ALARM if is_first else _ALARM / _FURTHER_OUTLIER))


def is_curved(fit: LinearFit, bends: list[Array], order: Array | None, outliers: Array) -> bool:
    """Return whether the residuals follow one of these bends, or each other in this order, without the outliers."""
    kept, rest = fit.without(outliers)
    alarm = _ALARM / (len(bends) + 1)
    if any(_follows(rest, basis_of(bend[kept], rest.directions), alarm) for bend in bends):
        return True
    squares = rest.residuals @ rest.residuals
    is_within_errors = fit.known and squares < _LEAST_CHI2_FOR_RUNS * len(kept)
    if order is None or len(kept) < _FEWEST_FOR_RUNS or not squares > 0 or is_within_errors:
        return False
    whole = np.zeros(len(fit.residuals))
    whole[kept] = rest.residuals
    correlation = whole[order[1:]] @ whole[order[:-1]] / squares
    return bool(correlation * np.sqrt(len(kept)) > _RUNS)


def _follows(fit: LinearFit, extra: Array, alarm: float) -> bool:
    """Return whether these further directions explain more of the residuals than chance would."""
    from scipy.special import chdtrc, fdtrc

    count = extra.shape[1]
    gain = float(((fit.residuals @ extra) ** 2).sum())
    spare = fit.spare - count
    if not (count and spare > 0 and gain > 0):
        return False
    left = max(fit.residuals @ fit.residuals - gain, _EXACT_BEND * gain)
    chance_by_scatter = fdtrc(count, spare, gain / count * spare / left)
    if not fit.known:
        return bool(chance_by_scatter < alarm)
    return bool(chdtrc(count, gain) < alarm and chance_by_scatter < _ALARMS_BY_SCATTER * alarm + _CHANCE_OF_FEW / spare)
