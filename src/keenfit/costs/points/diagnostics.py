"""These findings say whether a fitted curve is a fair summary of its points: curvature, outliers and leverage."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from keenfit.costs.columns import Points, at_places
from keenfit.costs.points.curve import CurveTerm
from keenfit.costs.points.residuals import LinearFit, basis_of, is_curved, outliers_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import Finding, listed
from keenfit.models.roles import peaks

_MOST_EXAMINED = 1 << 17  # points; of more, a sample and the worst are examined
_WORST = 5.5  # standard deviations, beyond which a point joins that sample
_MOST_OF_THE_WORST = 100
_MOST_PAIRS = 6  # of variables, along whose product a pattern is looked for
_PROJECTIONS = 4  # steps onto an implicit curve; each squares the distance that is left
_STEP = 1e-6  # of a variable's spread, for a central difference
_POINTS_FOR_LEVERAGE = 3  # for each parameter; with fewer, every point has much
_LEVERAGE_OF_LINEAR = 0.9
_LEVERAGE_OF_OTHERS = 0.995  # the tip of a peak or the start of a decay has much by design
_MOST_NAMED = 5  # points in a message
_MOST_FOR_A_PATTERN = 4096  # points
_REAL_PATTERN = 6  # standard deviations of the correlation of neighbours
_NOTABLE_BIAS = 0.01  # of a width
_REACH_OF_A_PEAK = 4  # widths


def remarks_on(term: CurveTerm, values: Array, free: Array) -> list[Finding]:
    """Return the findings on a valid fit of points that are in memory."""
    squares = term.noise.for_diagnostics(term, values)
    if squares is None:
        return []
    in_curve = np.array([name not in term.noise.names for name in term.model.names])
    findings = _diagnose(squares, values, free & in_curve)
    if term.model.is_complex:
        from keenfit.costs.points.complex_data import on_their_points

        return [on_their_points(term.data, finding) for finding in findings]
    return [*_narrow_peaks(term, values), *findings] if term.noise.is_counting else findings


def _diagnose(term: CurveTerm, values: Array, free: Array) -> list[Finding]:
    """Return the findings on the residuals of a χ²."""
    residuals = term.noise.residuals(term, values[None])[0]
    total = len(residuals)
    likelihood = term.likelihood
    if likelihood.scatter and residuals @ residuals <= total * likelihood.rounding:
        return []
    chosen = _examined(term, residuals)
    directions, bends, order = _linearised(term.with_data(term.data.only(chosen)), values, free)
    fit = LinearFit(residuals[chosen], directions, known=not likelihood.scatter)
    names = tuple(itertools.compress(term.model.names, free))
    findings = []
    outliers = outliers_of(fit, total)
    if is_curved(fit, bends, order, outliers):
        findings.append(_curvature(term, names))
        # A curve that bends away leaves large residuals at its ends, which are no outliers.
        with_bends = fit._replace(directions=basis_of(np.hstack([directions, *bends])))
        outliers = np.intersect1d(outliers, outliers_of(with_bends, total))
    if len(outliers):
        findings.append(_outliers(term, names, chosen[outliers]))
    levers = _levers(term, fit, free)
    if len(levers):
        findings.append(_leverage(term, names, chosen[levers]))
    return findings


def _examined(term: CurveTerm, residuals: Array) -> Array:
    """Return the points to look at: all, or a sample with the ends of the data and its worst points."""
    total = len(residuals)
    if total <= _MOST_EXAMINED or term.noise.covariance is not None or term.model.functions:
        return np.arange(total)
    x = term.data.x[0]
    worst = np.flatnonzero(abs(residuals) > _WORST * np.std(residuals))[:_MOST_OF_THE_WORST]
    sample = np.random.default_rng(0).choice(total, _MOST_EXAMINED, replace=False)
    return np.union1d(sample, [np.argmin(x), np.argmax(x), *worst])


def _linearised(term: CurveTerm, values: Array, free: Array) -> tuple[Array, list[Array], Array | None]:
    """Return the directions in which the curve can move, those of bends that it cannot follow, and the order of x."""
    prediction = term.prediction
    data = term.noise.on_the_curve(term, values)
    # The model of an implicit curve, f = 0, varies by its residuals alone, and so by more than y does.
    fitted = prediction.evaluate([prediction.graph()], values, data.columns)[0]
    is_implicit = np.ptp(data.y) < np.ptp(fitted) / 2
    if is_implicit and len(data.x) > 1 and not term.model.grid:
        data = _on_implicit_curve(term, values, data)
    jet = prediction.with_gradient(prediction.graph(), values, data.columns)

    def whitened(rows: Array | list[Array]) -> Array:
        return np.asarray(np.nan_to_num(term.noise.whitened(data, np.array(rows))).T)

    directions = basis_of(whitened(jet[1:][free]))
    scaled = [_scaled(x) for x in data.x]
    patterns = [[x**power for power in range(directions.shape[1] + 2)] for x in scaled]
    pairs = itertools.islice(itertools.combinations(scaled, 2), _MOST_PAIRS)
    patterns += [[first * second] for first, second in pairs]
    if not is_implicit:  # or the model's value is the residual itself
        patterns.append([_scaled(jet[0]) ** 2, _scaled(jet[0]) ** 3])
    bends = [basis_of(whitened(pattern), directions)[:, :2] for pattern in patterns]
    return directions, bends, np.argsort(data.x[0], kind="stable") if len(data.x) == 1 else None


def _scaled(x: Array) -> Array:
    """Return the values moved onto the range from −1 to 1."""
    return np.asarray((2 * x - x.max() - x.min()) / (np.ptp(x) or 1.0))


@np.errstate(all="ignore")
def _on_implicit_curve(term: CurveTerm, values: Array, data: Points) -> Points:
    """Return the points moved onto an implicit curve, by Newton's steps along the gradient.

    The noise of such data is in its variables, so a pattern along them as they were measured would be that noise.
    """
    points = np.array(data.x)
    steps = _STEP * np.ptp(points, axis=1)
    shifts = np.diag(steps)[:, :, None]

    def misses(at: Array) -> Array:
        return np.asarray(term.prediction.evaluate([term.prediction.graph()], values, at_places(list(at)))[0] - data.y)

    for _ in range(_PROJECTIONS):
        rises = np.array([misses(points + shift) - misses(points - shift) for shift in shifts])
        moves = misses(points) * rises / (rises**2).sum(axis=0) * 2 * steps[:, None]
        points = points - np.where(np.isfinite(moves), moves, 0)
    return data.changed(x=list(points))


def _levers(term: CurveTerm, fit: LinearFit, free: Array) -> Array:
    """Return the points that the curve follows whatever their value."""
    if term.data.length < _POINTS_FOR_LEVERAGE * fit.directions.shape[1] or term.noise.covariance is not None:
        return np.empty(0, np.int64)
    is_linear = len(term.linear(tuple(np.flatnonzero(free).tolist()))) == free.sum()
    return np.flatnonzero(fit.leverages > (_LEVERAGE_OF_LINEAR if is_linear else _LEVERAGE_OF_OTHERS))


def _described(term: CurveTerm, points: Array) -> tuple[tuple[int, ...], str]:
    """Return the indices that some points had in the user's arrays, and words that name them."""
    indices = term.data.given_indices(points).tolist()
    pairs = zip(indices, term.data.x[0][points], strict=True)
    places = listed((f"{index} ({term.model.variables[0]} = {x:.6g})" for index, x in pairs), _MOST_NAMED)
    return tuple(indices), f"point at index {places}" if len(indices) == 1 else f"points at index {places}"


def _curvature(term: CurveTerm, names: tuple[str, ...]) -> Finding:
    message = (
        f"The residuals follow a pattern along {listed(term.model.variables)}, so the model has the wrong form."
        " Look at the pulls in plot(), and add a term."
    )
    return Finding("curvature", message, names)


def _outliers(term: CurveTerm, names: tuple[str, ...], points: Array) -> Finding:
    indices, words = _described(term, points)
    verb = "lies" if len(indices) == 1 else "lie"
    advice = "Check the data there; mask what is wrong, or fit with loss='huber'."
    if term.likelihood.robust:
        advice = "The robust loss limits their pull on the fit."
    return Finding("outlier", f"The {words} {verb} too far from the curve through the others. {advice}", names, indices)


def _leverage(term: CurveTerm, names: tuple[str, ...], points: Array) -> Finding:
    indices, words = _described(term, points)
    message = (
        f"The fit rests on the {words}: the curve follows it whatever its value, and no other point checks it."
        " Measure more points near it."
    )
    return Finding("leverage", message, names, indices)


def _narrow_peaks(term: CurveTerm, values: Array) -> Iterator[Finding]:
    """Yield a finding for each peak that is widened by counting whole channels.

    A channel adds a twelfth of its width squared to the variance of a peak (Sheppard's correction).
    """
    means = term.means(values[None])[0]
    for name, k, place, width in peaks(term.prediction, values):
        x = term.data.x[k]
        is_near = abs(x - place) < _REACH_OF_A_PEAK * width
        steps = np.diff(np.unique(x[is_near]))
        if not (steps.size and width > 0):
            continue
        bias = (steps.min() / width) ** 2 / 12 / 2
        events = (means[is_near] - means[is_near].min()).sum()
        exceeds_error = 2 * events * bias**2 > 1  # the relative error of a width is 1/√(2 events)
        if bias > _NOTABLE_BIAS and exceeds_error:
            message = (
                f"The peak at {place:.6g} has {name} = {width:.3g}, and the points are {steps.min():.3g} apart."
                f" If each counts a whole channel, that adds {bias:.0%} to this width. Binned takes it out."
            )
            yield Finding("coarse-bins", message, (name,) if name in term.model.names else ())


def pattern_share(term: CurveTerm, values: Array) -> float:
    """Return how much of the data's variance neighbouring residuals have in common, if noise cannot have done that."""
    term = term.thin(_MOST_FOR_A_PATTERN)
    y = term.data.y
    misses = (y - term.means(values[None])[0])[np.lexsort(term.data.x)]
    common = abs(float(misses[1:] @ misses[:-1]))
    is_real = common * math.sqrt(len(y)) > _REAL_PATTERN * float(misses @ misses) and not term.likelihood.robust
    return common / float(len(y) * y.var()) if is_real and y.var() else 0.0
