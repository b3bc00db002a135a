"""Covariances where the curvature is not the answer: weights, robust losses, unknown errors, sparse templates."""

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
from keenfit.solve.problem import Tolerance
from keenfit.solve.space import ParameterSpace

REPLICAS = 300
_ROUGHLY = Tolerance(1e-3, 0.1, 50)
_LEAST_SPARE = 0.5  # points; with fewer, a part's scatter is only what the fit has left of it


class Sandwich(NamedTuple):
    """For each problem: roots of the covariance and of the inverse of the cost's true curvature, the degrees of freedom
    of each parameter's error, and whether every part without errors has points to spare."""

    root: Array
    curvature_root: Array
    dofs: Array
    sound: Array


class _Share(NamedTuple):
    """One part's curvature beyond what the solver saw and the variance of its gradient, in coordinates where
    the solver's covariance is the identity. ``spare`` is how many points that variance was estimated from."""

    bending: Array
    variance: Array
    spare: Array


def needs_correction(cost: Cost) -> bool:
    kind = cost.likelihood
    return (
        kind.weighted
        or kind.robust
        or kind.noisy
        or (len(cost.terms) > 1 and any(term.likelihood.scatter for term in cost.terms))
    )


def spare_points(cost: Cost, space: ParameterSpace) -> Array | None:
    """Of a lone cost without errors: how many points are left to estimate them from, in each row."""
    return np.asarray(_count(cost.terms[0]) - len(space.free_places)) if cost.likelihood.scatter else None


def _count(term: Term) -> Array:
    """The points that are not masked, in each row."""
    return np.asarray(term.extent.size if term.extent.count is None else term.extent.count, dtype=np.float64)


def scatter_factor(spare: Array, fmin: Array, unit: Array) -> Array:
    """What turns the solver's covariance into the one with the unbiased estimate of the scatter."""
    with np.errstate(all="ignore"):
        return np.where(spare > 0, np.maximum(fmin, 0) / spare / unit, np.nan)


def roots_of(covariances: Array) -> Array:
    """A failed fit's entries count as 0, so that it cannot stop the others."""
    return singular_roots(np.nan_to_num(covariances, posinf=0, neginf=0))


def sandwich(cost: Cost, space: ParameterSpace, theta: Array, rows: Array, roots: Array) -> Sandwich:
    """The sandwich, from the roots (problems, p, q) of the solver's covariances.

    The degrees of freedom are Satterthwaite's: those of each part, weighted by its share in that parameter's variance.
    """
    with np.errstate(all="ignore"):
        shares = [
            _share(part, space.of(places), theta.take(places, axis=1), rows, roots[:, places], len(cost.terms) > 1)
            for part, places in cost.having(Term)
        ]
        bread = np.linalg.pinv(np.eye(roots.shape[2]) + np.nan_to_num(sum(share.bending for share in shares)))
        response = roots @ bread
        parts = np.array([((response @ share.variance) * response).sum(axis=2) for share in shares])
        spare = np.array([share.spare for share in shares])
        doubt = ((parts / parts.sum(axis=0)) ** 2 / spare[..., None]).sum(axis=0)
        root = response @ roots_of(np.sum([share.variance for share in shares], axis=0))
        return Sandwich(
            _with_typical_weights(root, roots, space, theta) if cost.likelihood.weighted else root,
            roots @ roots_of(bread),
            np.where(doubt > 1e-9, 1 / doubt, np.inf),
            np.asarray((spare > _LEAST_SPARE).all(axis=0)),
        )


def _with_typical_weights(proper: Array, plain: Array, space: ParameterSpace, theta: Array) -> Array:
    """A yield of 0 may have no events to show their scatter. Those that it could have are taken to be like the rest."""
    is_limited = space.free & ((theta <= space.lower) | (theta >= space.upper))
    missing = is_limited * np.maximum((plain**2).sum(axis=2) - (proper**2).sum(axis=2), 0)
    if not (rows := (missing > 0).any(axis=1)).any():
        return proper
    size = theta.shape[1]
    proper = np.pad(proper, ((0, 0), (0, 0), (0, max(size - proper.shape[2], 0))))
    covariances = proper[rows] @ proper[rows].swapaxes(1, 2) + missing[rows, None] * np.eye(size)
    proper[rows] = np.pad(roots_of(covariances), ((0, 0), (0, 0), (0, proper.shape[2] - size)))
    return proper


def _share(part: Term, space: ParameterSpace, theta: Array, rows: Array, roots: Array, in_sum: bool) -> _Share:
    kind = part.likelihood
    profiled = in_sum and kind.has_free_scale
    objective = in_a_sum(part, space) if profiled else part.objective(space)
    known = np.full(len(theta), np.inf)
    # The triangle keeps the precision that the Hessian loses where parameters are strongly correlated.
    if (triangle := objective.triangles(theta, rows) if kind.is_squares else None) is None:
        weighted = objective.gradient_variance(theta, rows) if kind.weighted else None
        scatter = objective.quadratics(theta, rows).hessian / 2 if weighted is None else weighted / 4
        bending = (
            (kind.stiffness - 1) * objective.quadratics(theta, rows).hessian / 2 if kind.stiffness != 1 else 0 * scatter
        )
        scatter = scatter + gradient_noise(part, space, theta, rows) / 4 if kind.noisy else scatter
        bending, variance = (
            roots.swapaxes(1, 2) @ np.nan_to_num(one, posinf=0, neginf=0) @ roots for one in (bending, scatter)
        )
        return _Share(bending, variance * kind.stiffness**2, known)
    factor = np.nan_to_num(triangle[:, :, :-1], posinf=0, neginf=0) @ roots
    curvature = factor.swapaxes(1, 2) @ factor
    if not (profiled or kind.robust):
        return _Share(np.zeros_like(curvature), curvature, known)
    count = _count(part)[rows] if _count(part).ndim else np.full(len(theta), _count(part))
    fitted = np.trace(curvature, axis1=1, axis2=2)
    spare = np.maximum(count - fitted, 1e-9)
    if kind.robust:
        stiffness, spread = (array[:, None, None] for array in robust_factors(part, space, theta, rows, count, fitted))
        bending, variance = (stiffness - 1) * curvature, spread * curvature
    else:
        bending, variance = np.zeros_like(curvature), curvature * (count / spare)[:, None, None]
    if not kind.scatter:
        return _Share(bending, variance, known)
    # Estimated errors also weigh the parts against each other wrongly (Meier, Biometrics 9, 1953, 59).
    return _Share(bending, variance + 4 * (curvature - curvature @ curvature) / spare[:, None, None], spare)


def template_totals(cost: Cost, space: ParameterSpace, values: Array) -> Array | None:
    """(rows, p): the variance that one factor for each bin adds to a free yield through its template's total.

    A yield counts events in the data, so that total cancels and its error does not belong there. A yield that other
    parts share keeps it, because it then says how well the parts' normalisations agree.
    """
    excess = None
    for part, places in cost.templates:
        if (added := part.total_variances(values[:, places])) is not None:
            excess = np.zeros(values.shape) if excess is None else excess
            own = places[: added.shape[1]]
            uses = np.bincount(np.concatenate(cost.places))
            excess[:, own] = added * (space.free & (uses == 1))[own]
    return excess


def without_totals(roots: Array, excess: Array) -> Array:
    """Takes ``template_totals`` off the covariances with these roots, but never more than nine tenths along any
    direction."""
    roots = np.nan_to_num(roots, posinf=0, neginf=0)
    errors = np.linalg.norm(roots, axis=2)
    errors[errors == 0] = 1
    taken = np.linalg.pinv(roots / errors[..., None], 1e-7) * np.nan_to_num(np.sqrt(excess) / errors)[:, None]
    sizes, directions = np.linalg.eigh(taken @ taken.swapaxes(1, 2))
    return np.asarray(roots @ directions * np.sqrt(np.maximum(1 - sizes, 0.1))[:, None])


def bootstrap_covariance(cost: Cost, space: ParameterSpace, theta: Array, covariance: Array) -> Array:
    """From refits to resampled data and templates.

    Resampling empties yet more bins of a sparse template, which gives the refits longer tails than real experiments
    have; so each error is half their central 68%. It is never less than the curvature gives, as it would be at a limit.
    """
    replicas = resample(cost, space.to_user(theta), REPLICAS, np.random.default_rng(0), "both")
    starts = np.tile(theta, (REPLICAS, 1))
    minima = go_downhill(problem_of(replicas, space), starts, np.arange(REPLICAS), _ROUGHLY)
    if minima.converged.sum() < REPLICAS // 2:
        return covariance
    shifts = minima.theta[minima.converged] - theta
    low, high = np.quantile(shifts, [0.15866, 0.84134], axis=0)
    errors, spread = np.maximum((high - low) / 2, np.sqrt(covariance.diagonal())), np.atleast_2d(np.cov(shifts.T))
    seen = spread.diagonal()
    stretch = errors / np.sqrt(np.where(seen > 0, seen, np.inf))
    return np.asarray(spread * np.outer(stretch, stretch) + np.diag(np.where(seen > 0, 0, errors**2)))
