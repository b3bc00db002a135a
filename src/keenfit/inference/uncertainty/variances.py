"""This module finds the covariance where the curvature is not the answer.

That is so with weights, a robust loss, errors that come from the scatter, and sparse templates. The functions take a
batch of minima, and ``roots`` are those of their covariances in the solver's theta, as (runs, parameters, columns).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from keenfit.costs.corrections import gradient_noise, robust_factors
from keenfit.costs.cost import Cost, in_a_sum
from keenfit.costs.simulation import resample
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array
from keenfit.minima.problems import problem_of
from keenfit.solve.errors.roots import singular_roots
from keenfit.solve.minimiser import go_downhill
from keenfit.solve.objective import Objective
from keenfit.solve.problem import Tolerance
from keenfit.solve.space import ParameterSpace

REPLICAS = 300  # they give an error to 6%
_ROUGHLY = Tolerance(
    goal=1e-3, close=0.1, most=50
)  # a replica's minimum to a thirtieth of an error, far within their spread
_CENTRAL_68 = (0.15866, 0.84134)  # the quantiles of a Gaussian at one standard deviation to either side
_LEAST_SPARE = 0.5  # points; with fewer, a term's scatter is only what the fit has left of it
_NO_SPARE = 1e-9  # points; this stands for none, so that it can be divided by
_MEIER = 4  # estimated errors also weigh the terms against each other wrongly (Meier, Biometrics 9, 1953, 59)
_MOST_DOFS = 1e9  # with more degrees of freedom, an error counts as known
_LEAST_LEFT = 0.1  # of a variance, once that of the templates' totals is taken off; the rest may be rounding of both
_SINGULAR = 1e-7  # a relative singular value of a root below which its covariance holds nothing but rounding


class Sandwich(NamedTuple):
    """For each run, these are roots of the covariance and of the inverse of the cost's true curvature.

    ``dofs`` are the degrees of freedom of each parameter's error. A run is ``sound`` if every term without errors has
    points to spare.
    """

    root: Array
    curvature_root: Array
    dofs: Array
    sound: Array


class _Share(NamedTuple):
    """This is one term's share in a sandwich, in coordinates where the solver's covariance is the identity.

    ``bending`` is its curvature beyond what the solver saw. ``variance`` is that of its gradient, and was estimated
    from so many ``spare`` points.
    """

    bending: Array
    variance: Array
    spare: Array


def needs_correction(cost: Cost) -> bool:
    """Return whether the errors of this cost come from the sandwich."""
    kind = cost.likelihood
    if kind.weighted or kind.robust or kind.noisy:
        return True
    return len(cost.terms) > 1 and any(term.likelihood.scatter for term in cost.terms)


def spare_points(cost: Cost, space: ParameterSpace) -> Array | None:
    """Return how many points each row has left to estimate its errors from, if the cost is one term without errors."""
    return np.asarray(_count(cost.terms[0]) - len(space.free_places)) if cost.likelihood.scatter else None


def _count(term: Term) -> Array:
    """Return the number of points that are not masked, for all rows or for each."""
    return np.asarray(term.extent.size if term.extent.count is None else term.extent.count, dtype=np.float64)


def scatter_factor(spare: Array, fmin: Array, unit: Array) -> Array:
    """Return the factor that turns the solver's covariance into the one with the unbiased estimate of the scatter."""
    with np.errstate(all="ignore"):
        return np.where(spare > 0, np.maximum(fmin, 0) / spare / unit, np.nan)


def _finite(array: Array) -> Array:
    return np.nan_to_num(array, posinf=0, neginf=0)


def roots_of(covariances: Array) -> Array:
    """Return a root of each covariance. A failed fit's entries count as 0, so that it cannot stop the others."""
    return singular_roots(_finite(covariances))


@np.errstate(all="ignore")
def sandwich(cost: Cost, space: ParameterSpace, theta: Array, rows: Array, roots: Array) -> Sandwich:
    """Return the sandwich: the variance of the gradient between two inverses of the curvature."""
    in_sum = len(cost.terms) > 1
    shares = [
        _share(term, space.of(places), theta.take(places, axis=1), rows, roots[:, places], in_sum)
        for term, places in cost.having(Term)
    ]
    bending = np.nan_to_num(sum(share.bending for share in shares))
    bread = np.linalg.pinv(np.eye(roots.shape[2]) + bending)
    response = roots @ bread
    root = response @ roots_of(np.sum([share.variance for share in shares], axis=0))
    if cost.likelihood.weighted:
        root = with_typical_weights(root, roots, space, theta)
    is_sound = np.all([share.spare > _LEAST_SPARE for share in shares], axis=0)
    return Sandwich(root, roots @ roots_of(bread), _degrees_of_freedom(shares, response), is_sound)


def _degrees_of_freedom(shares: list[_Share], response: Array) -> Array:
    """Return Satterthwaite's degrees of freedom: each term's, weighted by its share in a parameter's variance."""
    variances = np.array([((response @ share.variance) * response).sum(axis=2) for share in shares])
    spare = np.array([share.spare for share in shares])
    reciprocals = ((variances / variances.sum(axis=0)) ** 2 / spare[..., None]).sum(axis=0)
    return np.where(reciprocals > 1 / _MOST_DOFS, 1 / reciprocals, np.inf)


def with_typical_weights(proper: Array, plain: Array, space: ParameterSpace, theta: Array) -> Array:
    """A yield of 0 may have no events to show their scatter. Those that it could have are taken to be like the rest."""
    is_limited = space.free & ((theta <= space.lower) | (theta >= space.upper)) | space.on_linear_limits(theta, plain)
    missing = is_limited * np.maximum((plain**2).sum(axis=2) - (proper**2).sum(axis=2), 0)
    rows = (missing > 0).any(axis=1)
    if not rows.any():
        return proper
    size = theta.shape[1]
    proper = np.pad(proper, ((0, 0), (0, 0), (0, max(size - proper.shape[2], 0))))
    covariances = proper[rows] @ proper[rows].swapaxes(1, 2) + missing[rows, None] * np.eye(size)
    proper[rows] = np.pad(roots_of(covariances), ((0, 0), (0, 0), (0, proper.shape[2] - size)))
    return proper


def _share(term: Term, space: ParameterSpace, theta: Array, rows: Array, roots: Array, in_sum: bool) -> _Share:
    """Return one term's share in the sandwich."""
    kind = term.likelihood
    has_own_scale = in_sum and kind.has_free_scale
    objective = in_a_sum(term, space) if has_own_scale else term.objective(space)
    # The triangle keeps the precision that the Hessian loses where parameters are strongly correlated.
    triangles = objective.triangles(theta, rows) if kind.is_squares else None
    if triangles is None:
        return _share_of_likelihood(term, objective, space, theta, rows, roots)
    factor = _finite(triangles[:, :, :-1]) @ roots
    curvature = factor.swapaxes(1, 2) @ factor
    if has_own_scale or kind.robust:
        return _share_by_residuals(term, space, theta, rows, curvature)
    return _Share(np.zeros_like(curvature), curvature, np.full(len(theta), np.inf))


def _share_of_likelihood(
    term: Term, objective: Objective, space: ParameterSpace, theta: Array, rows: Array, roots: Array
) -> _Share:
    """Return the share of a term that is no sum of squares. The halving turns −2 ln L into −ln L."""
    kind = term.likelihood
    weighted = objective.gradient_variance(theta, rows) if kind.weighted else None
    variance = objective.quadratics(theta, rows).hessian / 2 if weighted is None else weighted / 2**2
    bending = np.zeros_like(variance)
    if kind.stiffness != 1:
        bending = (kind.stiffness - 1) * objective.quadratics(theta, rows).hessian / 2
    if kind.noisy:
        variance = variance + gradient_noise(term, space, theta, rows) / 2**2

    def whitened(matrices: Array) -> Array:
        return np.asarray(roots.swapaxes(1, 2) @ _finite(matrices) @ roots)

    return _Share(whitened(bending), whitened(variance) * kind.stiffness**2, np.full(len(theta), np.inf))


def _share_by_residuals(term: Term, space: ParameterSpace, theta: Array, rows: Array, curvature: Array) -> _Share:
    """Return the share of a sum of squares whose residuals say how its gradient scatters."""
    counts = _count(term)
    count = counts[rows] if counts.ndim else np.full(len(theta), counts)
    fitted = np.trace(curvature, axis1=1, axis2=2)  # how many parameters this term's points have paid for
    spare = np.maximum(count - fitted, _NO_SPARE)
    if term.likelihood.robust:
        stiffness, spread = robust_factors(term, space, theta, rows, count, fitted)
        bending = (stiffness[:, None, None] - 1) * curvature
        variance = spread[:, None, None] * curvature
    else:
        bending = np.zeros_like(curvature)
        variance = curvature * (count / spare)[:, None, None]
    if not term.likelihood.scatter:
        return _Share(bending, variance, np.full(len(theta), np.inf))
    return _Share(bending, variance + _MEIER * (curvature - curvature @ curvature) / spare[:, None, None], spare)


def template_totals(cost: Cost, space: ParameterSpace, values: Array) -> Array | None:
    """Return the variance, as (rows, p), that one factor for each bin adds to a yield through its template's total.

    A yield counts events in the data, so that total cancels and its error does not belong there. A yield that other
    terms share keeps it, because it then says how well their normalisations agree.
    """
    excess = None
    for term, places in cost.templates:
        added = term.total_variances(values[:, places])
        if added is None:
            continue
        if excess is None:
            excess = np.zeros(values.shape)
        yields = places[: added.shape[1]]
        is_in_one_term = np.bincount(np.concatenate(cost.places)) == 1
        excess[:, yields] = added * (space.free & is_in_one_term)[yields]
    return excess


def without_totals(roots: Array, excess: Array) -> Array:
    """Return roots of the same covariances less ``template_totals``, with something left in every direction."""
    roots = _finite(roots)
    errors = np.linalg.norm(roots, axis=2)
    errors[errors == 0] = 1
    taken = np.linalg.pinv(roots / errors[..., None], _SINGULAR) * np.nan_to_num(np.sqrt(excess) / errors)[:, None]
    shares, directions = np.linalg.eigh(taken @ taken.swapaxes(1, 2))
    return np.asarray(roots @ directions * np.sqrt(np.maximum(1 - shares, _LEAST_LEFT))[:, None])


def bootstrap_covariance(cost: Cost, space: ParameterSpace, theta: Array, covariance: Array) -> Array:
    """Return the covariance of one minimum from refits to resampled data and templates.

    Resampling empties yet more bins of a sparse template, which gives the refits longer tails than real experiments
    have; so each error is half their central 68%. It is never less than the solver's, as it would be at a limit.
    """
    replicas = resample(cost, space.to_user(theta), REPLICAS, np.random.default_rng(0), "both")
    starts = np.tile(theta, (REPLICAS, 1))
    minima = go_downhill(problem_of(replicas, space), starts, np.arange(REPLICAS), _ROUGHLY)
    if minima.converged.sum() < REPLICAS // 2:
        return covariance
    shifts = minima.theta[minima.converged] - theta
    low, high = np.quantile(shifts, _CENTRAL_68, axis=0)
    errors = np.maximum((high - low) / 2, np.sqrt(covariance.diagonal()))
    spread = np.atleast_2d(np.cov(shifts.T))
    has_moved = spread.diagonal() > 0
    stretch = errors / np.sqrt(np.where(has_moved, spread.diagonal(), np.inf))
    return np.asarray(spread * np.outer(stretch, stretch) + np.diag(np.where(has_moved, 0, errors**2)))
