"""One finished fit: its errors by the method that suits its cost, and its goodness."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from keenfit.costs.base import Agreement, Cost
from keenfit.costs.modelled import ModelCost
from keenfit.costs.objective import ONLY_ROW, Frame
from keenfit.costs.sums import data_parts
from keenfit.engine.graph import Array
from keenfit.inference.estimate import Curve, Estimate, Quality
from keenfit.solve.covariance import root_of, sandwich
from keenfit.solve.descent import Solution
from keenfit.solve.minimiser import Aim, minimise, unit_of

_REPLICAS = 300
_ROUGHLY = Aim(1e-3, 0.1, 50)


def spare_points(cost: Cost, frame: Frame) -> Array | None:
    """Where all errors come from the scatter: how many points are left to estimate it from, in each row."""
    parts = [part for part, _ in data_parts(cost)]
    if not parts or not all(part.scatter for part in parts):
        return None
    return np.asarray(sum(getattr(part, "count", part.size) for part, _ in cost.parts) - np.count_nonzero(frame.free))


def scatter_factor(cost: Cost, frame: Frame, spare: Array, fmin: Array, unit: Array) -> Array:
    """What turns the solver's covariance into the one with the unbiased estimate of the scatter."""
    with np.errstate(all="ignore"):
        if len(cost.parts) > 1:
            factor = (spare + np.count_nonzero(frame.free)) / spare
        else:
            factor = np.ones_like(fmin) if cost.weighted else np.maximum(fmin, 0) / spare / unit
    return np.where(spare > 0, factor, np.nan)


def bootstrapped(cost: Cost, frame: Frame, theta: Array, covariance: Array) -> Array:
    """From refits to resampled data and templates.

    Resampling empties yet more bins of a sparse template, which gives the refits longer tails than real experiments have;
    so each error is half their central 68%. It is never less than the curvature gives, as it would be at a limit.
    """
    replicas = cost.resampled(frame.flipped(theta), _REPLICAS, np.random.default_rng(0), "both")
    starts = np.tile(theta, (_REPLICAS, 1))
    minima = minimise(replicas.objective(frame), frame, starts, np.arange(_REPLICAS), unit_of(cost, frame), _ROUGHLY)
    if minima.converged.sum() < _REPLICAS // 2:
        return covariance
    shifts = minima.theta[minima.converged] - theta
    low, high = np.quantile(shifts, [0.15866, 0.84134], axis=0)
    errors, spread = np.maximum((high - low) / 2, np.sqrt(covariance.diagonal())), np.atleast_2d(np.cov(shifts.T))
    seen = spread.diagonal()
    stretch = errors / np.sqrt(np.where(seen > 0, seen, np.inf))
    return np.asarray(spread * np.outer(stretch, stretch) + np.diag(np.where(seen > 0, 0, errors**2)))


class Fit:
    """``abandoned`` is the solution from the user's start, if the search found a better one."""

    def __init__(self, solution: Solution, given: Array, abandoned: Solution | None = None) -> None:
        self.solution, self.abandoned = solution, abandoned
        self.cost, self.frame = cost, frame = solution.cost, solution.frame
        self.values = solution.values
        if frame.inverted:  # a reciprocal of a reciprocal may differ in its last bit
            ends = frame.outer_limits()
            self.values = np.where(frame.free, np.minimum(np.maximum(self.values, ends[0]), ends[1]), given)
        self.spare = spare_points(cost, frame)
        self.has_errors = solution.started and (self.spare is None or bool(self.spare > 0))
        self.valid = solution.sound and self.has_errors

    @property
    def fitted(self) -> int:
        return int(np.count_nonzero(self.frame.free))

    @cached_property
    def fmin(self) -> float:
        positive = self.cost.is_squares and len(self.cost.parts) == 1
        return max(self.solution.fmin, 0.0) if positive else self.solution.fmin

    @cached_property
    def root(self) -> Array:
        """Of the covariance, in the solver's frame."""
        solution, cost = self.solution, self.cost
        root = solution.root if self.has_errors else np.zeros((len(cost.names), 0))
        if self.has_errors and cost.needs_bootstrap(self.values[None])[0]:
            root = root_of(bootstrapped(cost, self.frame, solution.theta, solution.covariance))
        elif self.has_errors and cost.weighted:
            variance = sandwich(cost.objective(self.frame), solution.theta[None], ONLY_ROW, root.T[None])[0]
            root = root @ root_of(variance)
        if self.has_errors and self.spare is not None:
            root = root * np.sqrt(
                scatter_factor(cost, self.frame, self.spare, np.array(solution.fmin), np.array(solution.unit))
            )
        return root

    @cached_property
    def units(self) -> Array:
        """For each parameter, the rise of the cost that is one standard deviation of it."""
        plain, proper = self.solution.covariance.diagonal(), (self.root**2).sum(axis=1)
        with np.errstate(all="ignore"):
            return np.asarray(self.solution.unit * np.where((plain > 0) & (proper > 0), proper / plain, 1))

    @cached_property
    def estimate(self) -> Estimate:
        solution, root = self.solution, self.root
        unknown = np.where(solution.undetermined | solution.unbounded, np.inf, 0.0)
        if not self.has_errors or not solution.converged:
            unknown[self.frame.free] = np.nan
        for k in self.frame.inverted:
            root = root.copy()
            if abs(self.values[k]) < 1e150:
                root[k] *= -(self.values[k] ** 2)
            elif self.frame.free[k]:
                unknown[k] += np.inf
        return Estimate(self.cost.names, self.values, root, unknown)

    @cached_property
    def agreement(self) -> Agreement | None:
        if not self.solution.started:
            return None
        return self.cost.agreement(self.values[None], np.array([self.fmin]), self.frame.free)

    @cached_property
    def tails(self) -> tuple[float, float] | None:
        """The chances of a worse and of a better agreement."""
        agreement = self.agreement
        if agreement is None or agreement.mean is None or np.asarray(agreement.count).item() <= self.fitted:
            return None
        from scipy.special import gammainc, gammaincc

        chi2, _, mean, variance = (np.asarray(entry, dtype=np.float64).item() for entry in agreement)
        # A scaled χ² distribution with the right mean and variance. For Gaussian errors it is the χ² distribution itself.
        share = max(1 - self.fitted / mean, 0.1) if mean > 0 else 1.0
        mean, variance = max(mean - self.fitted, 0.1 * mean), max(variance - 2 * self.fitted, 0.5 * share * variance)
        if not (mean > 0 and variance > 0):
            return None
        shape, scaled = mean * mean / variance, max(chi2, 0) * mean / variance
        return float(gammaincc(shape, scaled)), float(gammainc(shape, scaled))

    @property
    def ndof(self) -> int | None:
        return None if self.agreement is None else int(np.asarray(self.agreement.count).item()) - self.fitted

    @property
    def chi2(self) -> float | None:
        chi2 = None if self.agreement is None else self.agreement.chi2
        return None if chi2 is None else max(float(np.asarray(chi2).item()), 0.0)

    @property
    def quality(self) -> Quality:
        return Quality(self.chi2, self.ndof, self.tails and self.tails[0])

    @cached_property
    def fractions(self) -> dict[str, tuple[float, float]]:
        shares = self.cost.shares(self.values) if self.solution.started else {}
        return {name: (float(share[0]), float(self.estimate.error_of(share[1:]))) for name, share in shares.items()}

    @property
    def curves(self) -> list[Curve | None]:
        """For each part with data, its model if it has one."""
        return [
            (
                Curve(part.prediction, places, tuple(axis.unit for axis in part.axes))
                if isinstance(part, ModelCost)
                else None
            )
            for part, places in data_parts(self.cost)
        ]
