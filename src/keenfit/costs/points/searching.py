"""This is how the search for starts sees points about a curve: what the curve leaves over, and simpler errors."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from keenfit.costs.columns import Points, of_rows
from keenfit.costs.goodness import DEVIATIONS_IN_A_MEDIAN
from keenfit.costs.noise.gaussian.covariance import Covariance
from keenfit.costs.noise.gaussian.known import medians_of, misfit_of_any_scale, rounding_of
from keenfit.costs.noise.gaussian.robust import with_scale
from keenfit.costs.points.curve import CurveTerm
from keenfit.costs.search_data import Leftover, Leftovers, Searchable, SearchData
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array
from keenfit.models.model import variable
from keenfit.solve.objective import ONLY_ROW

_MOST_SEARCHED = 1 << 17  # points, from which starts are drawn
_CELLS = 1 << 16  # in which data that is read in pieces is averaged
_LEAST_SCALE = 1e-6  # of the readings' spread; smooth data must not give a robust loss a scale of 0


class _CurveSearch(Searchable):
    """This much is the same for every noise model."""

    term: CurveTerm

    @property
    def has_xerr(self) -> bool:
        return self.term.data.has_xerr

    def search_data(self, values: Array | None) -> SearchData:
        term = self.term.thin(_MOST_SEARCHED)
        y = term.data.y
        heights = y - (medians_of(y[None])[0] if values is None else term.means(values[None])[0])
        heights[~np.isfinite(heights)] = 0
        variables = {variable(k): x for k, x in enumerate(term.data.x)}
        size = float(y[np.argmax(abs(y))]) or 1.0
        return SearchData(self.model.root, self.prediction.scalars, variables, heights, size, False)

    def sizes_in_a_search(self) -> Array:
        y = self.term.thin(_MOST_SEARCHED).data.y
        has_both_parts = self.model.is_complex and not len(y) % 2
        return np.tile(np.hypot(*np.split(y, 2)), 2) if has_both_parts else abs(y)

    def coordinates(self, axis: int) -> Array:
        return self.term.data.coordinates(axis)

    def misfit_of_any_scale(self, values: Array) -> Array:
        return misfit_of_any_scale(self.term, values)


class LikelihoodSearch(_CurveSearch):
    """For a likelihood that is no χ², the search works on the χ² that its noise model guesses from the data."""

    def simplified(self, size: int) -> Term:
        return self.term.guessed.searchable.simplified(size)

    def leftovers(self, axes: tuple[int, ...]) -> Leftovers:
        return partial(_leftover, self.term.guessed.sample(), axes, is_scaled=bool(self.term.noise.names))

    def merged(self) -> Term | None:
        return None if self.term.noise.names else self.term.guessed.searchable.merged()


class SquaresSearch(_CurveSearch):
    """This serves least squares, whose errors may be correlated or lie in x, and whose loss may be robust."""

    @property
    def robust_scale(self) -> float | None:
        likelihood = self.term.likelihood
        return float(self.term.data.common_yerr) if likelihood.robust and likelihood.scatter else None

    def leftovers(self, axes: tuple[int, ...]) -> Leftovers:
        return partial(_leftover, self.term.sample(), axes)

    def simplified(self, size: int) -> Term:
        if self._is_worth_averaging(size):
            return _averaged(self.term)
        return _for_comparing(_with_plain_errors(self.term.sample()).thin(size))

    def _is_worth_averaging(self, size: int) -> bool:
        """Return whether all of some data that is read in pieces is asked for, and its means in cells can serve."""
        partitions = self.term.data.partitions
        if partitions is None or size < self.size or len(self.axes) > 1:
            return False
        [(low, high)] = Points.x.among(partitions.extremes)
        return low < high and self.term.likelihood.quadratic and not self.features.waves

    def for_comparing(self) -> Term:
        return _for_comparing(self.term)

    @np.errstate(all="ignore")
    def handicap(self, values: Array) -> float:
        """Return the sum of the logarithms of the variances that errors in x give the points about this curve."""
        if not self.has_xerr:
            return 0.0
        term = self.term.sample()
        effective = term.noise.projected(term, values[None], ONLY_ROW).yerr
        return float(2 * term.data.gain * np.log(effective / term.noise.errors(term.data)).sum())

    def merged(self) -> Term | None:
        data = self.term.data
        if self.has_xerr or self.is_correlated:
            return None
        if data.has_rows_at_same_places():
            joined = _weighted_means(data)
        elif self.model.grid:
            return None
        else:
            joined = data.end_to_end()
        return self.term.with_data(joined.changed(gain=1.0, count=joined.length))


@np.errstate(all="ignore")
def _weighted_means(data: Points) -> Points:
    """Return the mean of the rows of a batch at each point."""
    weights = np.broadcast_to(1 / np.square(data.yerr), (data.batch or 1, data.size))
    sums = weights.sum(axis=0)
    return data.made_up(None, y=np.nan_to_num((weights * data.y).sum(axis=0) / sums), each_yerr=sums**-0.5)


def _for_comparing(term: CurveTerm) -> CurveTerm:
    """Return the term with Cauchy's loss for a milder one, under which a spike on an outlier gains more than a peak."""
    if not term.likelihood.robust or term.noise.loss_name == "cauchy":
        return term
    return replace(term, noise=replace(term.noise, loss_name="cauchy"))


@np.errstate(all="ignore")
def _leftover(term: CurveTerm, axes: tuple[int, ...], values: Array, rows: Array, is_scaled: bool = False) -> Leftover:
    """Return the data minus the curve. Its variance ``is_scaled`` to suit it where the noise is estimated or fitted."""
    data = term.data
    noise = term.noise
    y = of_rows(data.y, rows)
    deviation = y - term.means(values, rows)
    variance = np.empty(deviation.shape)
    variance[:] = of_rows(noise.errors(data), rows) ** 2
    if is_scaled or term.likelihood.has_free_scale:
        squares = deviation**2 / variance
        exists = ~np.isnan(squares)
        variance *= squares.sum(axis=1, keepdims=True, where=exists) / exists.sum(axis=1, keepdims=True)
    elif term.likelihood.robust:  # an outlier is no feature
        variance = variance / noise.influence(deviation / np.sqrt(variance)).weight
    has_one_covariance = noise.covariance is not None and not data.has_masked_points
    whitening = noise.covariance.whitening if has_one_covariance else None
    return Leftover([of_rows(data.x[k], rows) for k in axes], deviation, variance, False, whitening, y)


@np.errstate(all="ignore")
def _with_plain_errors(term: CurveTerm) -> CurveTerm:
    """Return the term with errors that the data alone sets.

    Where they depend on the curve, a wild one can make them as large as it needs: by its slope if x has errors, or by
    its residuals if they set the scale of a robust loss.
    """
    data = term.data
    if data.size <= 2:  # they have no bend
        return term
    if data.has_xerr:
        return _with_errors_in_y_alone(term)
    if not (term.likelihood.scatter and term.likelihood.robust and data.batch is None):
        return term
    y = data.y[np.argsort(data.x[0], kind="stable")]
    scale = DEVIATIONS_IN_A_MEDIAN * float(np.median(abs(np.diff(y, 2)))) / np.sqrt(1 + 2**2 + 1)
    least = max(_LEAST_SCALE * float(np.std(y)), np.sqrt(rounding_of(data.y)))
    return term.with_data(with_scale(data, max(scale, least)))


def _with_errors_in_y_alone(term: CurveTerm) -> CurveTerm:
    """Return the term with each error in x replaced by how much the data changes within it."""
    data = term.data
    all_rows = np.broadcast_arrays(*map(np.atleast_2d, (data.x[0], data.y, data.xerr)))
    rises = np.array([_rises(x, y, xerr) for x, y, xerr in zip(*all_rows, strict=True)])
    if term.noise.covariance is None:
        errors = np.hypot(data.yerr, rises[0] if data.batch is None else rises)
        return term.with_data(data.changed(xerr=None, each_yerr=errors))
    widened = term.noise.covariance.widened(np.nan_to_num(rises**2).mean(axis=0))
    noise = replace(term.noise, covariance=Covariance.of(np.linalg.cholesky(widened)))
    return replace(term, data=data.changed(xerr=None), noise=noise)


def _rises(x: Array, y: Array, xerr: Array) -> Array:
    """Return how much the data changes within each point's error in x."""
    order = np.argsort(x, kind="stable")
    below = np.interp(x - xerr, x[order], y[order])
    above = np.interp(x + xerr, x[order], y[order])
    return np.asarray(np.maximum(abs(below - y), abs(above - y)))


def _averaged(term: CurveTerm) -> CurveTerm:
    """Return data that is read in pieces as its means in fine cells. They show a peak that its sample has missed."""
    assert term.data.partitions is not None
    [(low, high)] = Points.x.among(term.data.partitions.extremes)
    sums = np.sum(term.in_pieces(partial(_sums_in_cells, low, high)), axis=0)
    weight, x, y = sums[:, sums[0] > 0]
    cells = term.data.made_up(None, x=[low + x / weight], y=y / weight, each_yerr=weight**-0.5)
    return term.with_data(cells.changed(count=len(weight), gain=1.0))


def _sums_in_cells(low: float, high: float, term: CurveTerm) -> Array:
    """Return the sums of the weights in each cell, of those times x − low, and of those times y."""
    x = term.data.x[0] - low
    cells = np.minimum((x * (_CELLS / (high - low))).astype(np.int64), _CELLS - 1)
    weights = np.broadcast_to(term.data.yerr**-2.0, x.shape)
    return np.array([np.bincount(cells, weights * factor, _CELLS) for factor in (1, x, term.data.y)])
