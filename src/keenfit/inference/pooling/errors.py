"""This module gives all the parameters of a global fit their errors, in memory that grows only as the sets do.

A set's own parameters follow the shared ones, and scatter about that by themselves. Their own scatter is that of a fit
of the set with the shared parameters held, by the one rule where its minimum is not regular.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.pooling.groups import Group
from keenfit.inference.pooling.layout import Layout
from keenfit.inference.pooling.profile import SetMinima
from keenfit.inference.pooling.sets import Sets
from keenfit.inference.pooling.term import PooledTerm
from keenfit.inference.uncertainty import variances
from keenfit.minima.problems import problem_of
from keenfit.solve.errors.rule import errors_at, finished_without_idle, needs_the_rule
from keenfit.solve.errors.suspects import idle_parameters
from keenfit.solve.estimate import Estimate
from keenfit.solve.minimiser import minimise
from keenfit.solve.objective import ONLY_ROW
from keenfit.solve.problem import Tolerance, Unit
from keenfit.solve.transform import AS_GOOD_AS_INFINITE

# Pressed parameters that could take back more of the shared ones' curvature than this leave no parabola to go by.
_MOST_TAKEN_BACK = 0.99


class OwnErrors(NamedTuple):
    """These are the errors of a bundle's sets in theta, with the shared parameters held. The masks are the rule's."""

    minima: SetMinima
    root: Array
    pressed: Array
    profiled: Array
    idle: Array
    undetermined: Array


class _Scatter(NamedTuple):
    """This says how the sets of a bundle scatter by themselves, and how that moves the shared parameters.

    ``root`` is that of each set's covariance, and ``ties`` is its covariance with the shared parameters. ``leaning`` is
    how a set follows those by leaving its limits, which undoes the part ``taken_back`` of their curvature. The shared
    parameters are in units of the root that their own fit has given.
    """

    root: Array
    ties: Array
    leaning: Array
    taken_back: Array


class WholeErrors(NamedTuple):
    """This is the estimate of all the parameters, with the own errors of each bundle that went into it."""

    estimate: Estimate
    of_bundles: Sequence[OwnErrors]


@np.errstate(all="ignore")
def whole_errors(layout: Layout, fit: Fit, term: PooledTerm, all_sets: Sequence[Sets]) -> WholeErrors:
    """Return the errors of all the parameters, from the fit of the shared ones."""
    all_minima = term.minima_at(fit.values[None])
    unit = _unit_of(fit, term, all_minima)
    of_bundles = [_own_errors(minima, unit) for minima in all_minima]
    if term.likelihood.weighted:
        scatters = [_with_weights(own, fit, term.robustness) for own in of_bundles]
    else:
        scatters = [_with_pressed_following(own, fit.root, unit) for own in of_bundles]
    estimate = _joined(layout, fit, of_bundles, scatters)
    _mark_unknown(estimate, layout, fit, of_bundles, all_sets)
    return WholeErrors(estimate, of_bundles)


def _unit_of(fit: Fit, term: PooledTerm, all_minima: Sequence[SetMinima]) -> float:
    """Return what counts as 1 in χ². Without errors, that is the one variance of the points in all the sets."""
    if not term.kind.scatter:
        return 1.0
    squares = sum(minima.value.sum() for minima in all_minima)
    return float(variances.scatter_factor(np.asarray(term.extent.count - fit.fitted), np.asarray(squares), np.ones(())))


def _own_errors(minima: SetMinima, unit: float) -> OwnErrors:
    """Return the errors of a bundle's sets: from the curvature, or by the rule."""
    root = minima.elimination.roots[0] * math.sqrt(2 * unit)
    none = np.zeros(root.shape[:2], dtype=bool)
    found = OwnErrors(minima, root, pressed=none.copy(), profiled=none.copy(), idle=none.copy(), undetermined=none)
    is_odd = minima.runs.started & ~minima.runs.regular
    if unit > 0 and is_odd.any():
        for group, span in minima.bundle.spans():
            odd = np.flatnonzero(is_odd[span])
            if odd.size:
                _apply_the_rule(found, span.start + odd, group.taken(odd), unit)
    return found


def _apply_the_rule(found: OwnErrors, which: Array, group: Group, unit: float) -> None:
    """Give some sets of a bundle their errors by the rule, in place. ``group`` has just those."""
    assert group.rows is not None
    theta = found.minima.theta[0, which]
    problem = problem_of(group.cost, group.space).within(group.limits_at(theta))._replace(unit=Unit(least=unit))
    minima = minimise(problem, theta, group.rows, Tolerance())
    idle = idle_parameters(problem, minima, group.rows)
    minima = finished_without_idle(problem, minima, group.rows, idle, Tolerance())
    found.root[which] = minima.root
    suspect = np.flatnonzero(needs_the_rule(problem, minima, idle))
    if not suspect.size:
        return
    errors = errors_at(problem.of_runs(suspect), minima[suspect], group.rows[suspect], idle[suspect])
    found.root[which[suspect]] = errors.root
    found.pressed[which[suspect]] = errors.pressed
    found.profiled[which[suspect]] = errors.profiled
    found.idle[which[suspect]] = idle[suspect] & errors.profiled
    found.undetermined[which[suspect]] = errors.undetermined


def _with_pressed_following(own: OwnErrors, shared_root: Array, unit: float) -> _Scatter:
    """Return the scatter in which the sets' pressed parameters follow the shared ones too, along their columns.

    The fit of the shared parameters has held those on their limits, and so has found too strong a curvature.
    """
    minima = own.minima
    none = np.zeros((*own.root.shape[:2], shared_root.shape[1]))
    which = np.flatnonzero(own.pressed.any(axis=1))
    moves = own.root[which] * own.pressed[which, None]
    pulls = minima.responses()[0, which].swapaxes(1, 2) @ minima.hessian[0, which] @ moves
    following = -shared_root[minima.bundle.where].T @ pulls / (2 * unit)
    leaning = none.copy()
    leaning[which] = moves @ following.swapaxes(1, 2)
    return _Scatter(own.root, none, leaning, np.tensordot(following, following, ([0, 2], [0, 2])))


def _widening(taken_back: Array) -> Array:
    """Return the root of the shared parameters' covariance once this much of a unit curvature has been taken back."""
    if not taken_back.any():
        return np.eye(len(taken_back))
    shares, directions = np.linalg.eigh(np.nan_to_num(taken_back))
    # Where only the limits hold a direction, each pressed parameter adds its own move and no more.
    spreads = np.where(shares < _MOST_TAKEN_BACK, 1 / (1 - shares), 1 + shares)
    return np.asarray(directions * np.sqrt(spreads))


def _with_weights(own: OwnErrors, fit: Fit, robustness: float | None) -> _Scatter:
    """Return the scatter by the sandwich. The gradient of a set then moves both its own and the shared parameters."""
    minima = own.minima
    bundle = minima.bundle
    inverses = own.root @ own.root.swapaxes(1, 2) / 2
    shared_inverse = fit.solution.root @ fit.solution.root.T / (2 * fit.solution.unit)
    with_gradient = inverses @ minima.gradient_variances(ONLY_ROW, robustness)[0]
    root = variances.roots_of(with_gradient @ inverses)
    if bundle.groups[0].cost.likelihood.weighted:
        root = variances.with_typical_weights(root, own.root, bundle.limits_at(minima.theta[0]), minima.theta[0])
    with_shared = with_gradient @ minima.responses()[0] @ shared_inverse[bundle.where]
    ties = with_shared @ np.linalg.pinv(np.nan_to_num(fit.root)).T
    return _Scatter(root, ties, np.zeros(ties.shape), np.zeros((ties.shape[2], ties.shape[2])))


def _joined(layout: Layout, fit: Fit, of_bundles: Sequence[OwnErrors], scatters: Sequence[_Scatter]) -> Estimate:
    """Return the estimate of all the parameters in the user's terms, with no error marked as unknown yet."""
    columns = fit.root.shape[1]
    widened = _widening(np.sum([scatter.taken_back for scatter in scatters], axis=0))
    shared_root = fit.root @ widened
    values = np.zeros(layout.size)
    root = np.zeros((layout.size, columns))
    ties = np.zeros((layout.size, columns))
    own = np.zeros((layout.size, max(errors.minima.runs.size for errors in of_bundles)))
    blocks = np.zeros(layout.size, np.int64)
    for errors, scatter in zip(of_bundles, scatters, strict=True):
        minima = errors.minima
        bundle = minima.bundle
        transform = bundle.space.transform
        reached = transform.to_user(minima.theta[0])
        tied = scatter.ties
        following = np.tensordot(minima.responses()[0], shared_root[bundle.where], 1)
        following += np.tensordot(scatter.leaning, widened, 1)
        following[errors.idle] = 0  # a curvature that says nothing of its own error says as little of how it follows
        apart = _without_template_totals(_untied(scatter.root, tied), minima, reached)
        values[bundle.places] = reached
        root[bundle.places] = transform.roots_to_user(following + tied, reached)
        ties[bundle.places] = transform.roots_to_user(tied, reached)
        own[bundle.places, : minima.runs.size] = transform.roots_to_user(apart, reached)
        blocks[bundle.places] = bundle.numbers[:, None]
    values[layout.shared] = fit.values
    root[layout.shared] = fit.estimate.root @ widened
    ties[layout.shared] = 0
    own[layout.shared] = 0
    blocks[layout.shared] = -1
    return Estimate(layout.names, values, root, np.zeros(layout.size), own, blocks, ties if ties.any() else None)


def _untied(roots: Array, ties: Array) -> Array:
    """Return the roots of what is left of each set's scatter, once the part that the shared root has is taken off."""
    which = np.flatnonzero(ties.any(axis=(1, 2)))
    left = roots.copy()
    whole = roots[which] @ roots[which].swapaxes(1, 2)
    left[which] = variances.roots_of(whole - ties[which] @ ties[which].swapaxes(1, 2))
    return left


def _without_template_totals(roots: Array, minima: SetMinima, values: Array) -> Array:
    """Return the roots, in which the error of a template's total has been taken off that of its yield, in place."""
    for group, span in minima.bundle.spans():
        has_all_rows = len(group.theta) == (group.cost.extent.batch or 1)
        excess = variances.template_totals(group.cost, group.space, values[span]) if has_all_rows else None
        if excess is not None:
            roots[span] = variances.without_totals(roots[span], excess * group.free)
    return roots


def _mark_unknown(
    estimate: Estimate, layout: Layout, fit: Fit, of_bundles: Sequence[OwnErrors], all_sets: Sequence[Sets]
) -> None:
    """Mark, in place, the errors that are infinite; or all of them as NaN if the fit has failed."""
    unknown = estimate.unknown
    for sets in all_sets:
        for k, one in sets.examined.items():
            unknown[sets.member.places[k, one.undetermined | one.unbounded]] = math.inf
    for own in of_bundles:
        unknown[own.minima.bundle.places[own.undetermined & ~own.root.any(axis=2)]] = math.inf
    unknown[~(abs(estimate.values) < AS_GOOD_AS_INFINITE)] = math.inf
    if np.isnan(fit.estimate.unknown).any():
        for own in of_bundles:
            unknown[own.minima.bundle.places[own.minima.bundle.free]] = math.nan
    unknown[layout.shared] = fit.estimate.unknown
