"""One finished fit: its errors by the method that suits its cost, and its goodness."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from keenfit.costs.base import IMPOSSIBLE, Agreement
from keenfit.costs.modelled import ModelCost
from keenfit.costs.sums import Sum, data_parts
from keenfit.engine.ir.graph import Array
from keenfit.errors import Finding
from keenfit.inference.estimate import Curve, Quality
from keenfit.inference.uncertainty.variances import (
    Sandwich,
    bootstrap_covariance,
    needs_correction,
    sandwich,
    scatter_factor,
    spare_points,
    template_totals,
    without_totals,
)
from keenfit.objective.base import ONLY_ROW, unpack
from keenfit.objective.estimate import Estimate
from keenfit.solve.newton.covariance import root_of
from keenfit.solve.newton.descent import Solution

# How far other nodes of a numerical integral may move a result and its errors, in units of the errors.
_MOST_SHIFT, _MOST_STRETCH = 0.1, 0.1
_REPEATABLE = 1e-11  # of a function's size; threads and caches may change its last digits from call to call


class Fit:
    """``abandoned`` is the solution from the user's start, if the search found a better one."""

    def __init__(self, solution: Solution, given: Array, abandoned: Solution | None = None) -> None:
        self.solution, self.abandoned = solution, abandoned
        self.cost, self.space = cost, space = solution.cost, solution.space
        self.values = solution.values
        if space.inverted:  # a reciprocal of a reciprocal may differ in its last bit
            ends = space.outer_limits()
            self.values = np.where(space.free, np.minimum(np.maximum(self.values, ends[0]), ends[1]), given)
        self.spare = spare_points(cost, space)
        # The parameters of parts whose scale is profiled, which makes their cost the logarithm of a sum of squares.
        scaled = [places for part, places in cost.parts if part.has_free_scale and isinstance(cost, Sum)]
        self.profiled = frozenset(k for places in scaled for k in places.tolist())
        self.has_errors = solution.started and (self.spare is None or bool(self.spare > 0))
        if self.has_errors and self.profiled:
            self.has_errors = bool(self._corrected.sound[0])
        self.valid = solution.sound and self.has_errors
        self.negative_at = cost.negative_at(self.values) if self.valid and solution.misfit > IMPOSSIBLE / 2 else ""
        self.objections = [*cost.objections(self.values, space.free), *self._inexact_integrals()] if self.valid else []
        self.valid = self.valid and not self.negative_at and not self.objections
        self._fingerprint = cost.fingerprint(self.values)
        if self._fingerprint.size:  # a function that is called may change later, so take now what a summary needs
            _ = self.estimate, self.quality, self.fractions, solution.misfit, solution.collapse

    def _inexact_integrals(self) -> list[Finding]:
        if (other := self.cost.with_other_nodes()) is None:
            return []
        solution, count = self.solution, len(self.values)
        own, rival = (
            cost.objective(self.space).evaluate(solution.theta[None], ONLY_ROW) for cost in (self.cost, other)
        )
        _, [gradient], [hessian] = unpack(np.where(np.isfinite(own), rival - own, 0), count)
        shift = np.linalg.norm(gradient @ solution.root) / (2 * solution.unit)
        stretch = abs((solution.root.T @ hessian @ solution.root).diagonal()).max(initial=0) / (4 * solution.unit)
        if shift < _MOST_SHIFT and stretch < _MOST_STRETCH:
            return []
        message = (
            "The model's numerical integrals cannot be made accurate enough for this data: with other nodes the result"
            f" moves by {shift:.2g} standard deviations, and its errors by {stretch:.0%}. The density has an edge or a"
            " singularity that the quadrature cannot follow. Use variables in which its edges are ends of the range, or"
            " a built-in shape."
        )
        return [Finding("inexact-integral", message)]

    @property
    def outdated(self) -> bool:
        """Whether a function of the user's gives other values than it did in the fit."""
        before = self._fingerprint
        if not before.size:
            return False
        size = np.max(abs(before), initial=0, where=np.isfinite(before))
        return not np.allclose(self.cost.fingerprint(self.values), before, 0, _REPEATABLE * size, equal_nan=True)

    @property
    def fitted(self) -> int:
        return int(np.count_nonzero(self.space.free))

    @cached_property
    def fmin(self) -> float:
        positive = self.cost.is_squares and len(self.cost.parts) == 1
        return max(self.solution.fmin, 0.0) if positive else self.solution.fmin

    @cached_property
    def _corrected(self) -> Sandwich:
        return sandwich(self.cost, self.space, self.solution.theta[None], ONLY_ROW, self.solution.root[None])

    @cached_property
    def root(self) -> Array:
        """Of the covariance, in the solver's space."""
        solution, cost = self.solution, self.cost
        if not self.has_errors:
            return np.zeros((len(cost.names), 0))
        root, resampled = solution.root, cost.needs_bootstrap(self.values[None])[0]
        if needs_correction(cost) and not resampled:
            root = self._corrected.root[0]
        elif self.spare is not None:
            root = root * np.sqrt(scatter_factor(self.spare, np.array(solution.fmin), np.array(solution.unit)))
        if (excess := template_totals(cost, self.space, self.values[None])) is not None:
            root = root_of(without_totals((root @ root.T)[None], excess)[0])
        return root_of(bootstrap_covariance(cost, self.space, solution.theta, root @ root.T)) if resampled else root

    @cached_property
    def curvature_root(self) -> Array:
        """Like ``root``, for the errors that a rise of the cost by its ``unit`` would give."""
        return self._corrected.curvature_root[0] if needs_correction(self.cost) else self.solution.root

    @cached_property
    def units(self) -> Array:
        """For each parameter, the rise of the cost that is one standard deviation of it."""
        plain, proper = (self.curvature_root**2).sum(axis=1), (self.root**2).sum(axis=1)
        with np.errstate(all="ignore"):
            return np.asarray(self.solution.unit * np.where((plain > 0) & (proper > 0), proper / plain, 1))

    @cached_property
    def dofs(self) -> Array:
        """For each parameter, the degrees of freedom of its error: infinite unless it comes from the scatter."""
        if self.spare is None and any(part.scatter for part, _ in self.cost.parts):
            return np.asarray(self._corrected.dofs[0])
        return np.full(len(self.values), np.inf if self.spare is None else self.spare, dtype=np.float64)

    def student(self, k: int, score: float) -> float:
        """How many of parameter k's errors are as rare as ``score`` Gaussian standard deviations."""
        if np.isinf(self.dofs[k]):
            return score
        from scipy.special import ndtr, stdtrit

        return float(-stdtrit(self.dofs[k], ndtr(-score)))

    def rise_at(self, k: int, errors: float) -> float:
        """The rise of the profile at this many errors from the minimum, were the model linear."""
        dof = self.dofs[k]
        return float(
            self.units[k] * (dof * np.log1p(errors**2 / dof) if k in self.profiled and dof < np.inf else errors**2)
        )

    def score_of(self, k: int, rise: float) -> float:
        """The Gaussian standard deviations that are as rare as this rise of parameter k's profile."""
        squared, dof = max(rise, 0.0) / self.units[k], self.dofs[k]
        if np.isinf(dof):
            return float(np.sqrt(squared))
        from scipy.special import ndtri, stdtr

        with np.errstate(over="ignore"):
            errors = np.sqrt(dof * np.expm1(squared / dof) if k in self.profiled else squared)
        tail = stdtr(dof, -errors)
        # Where the tail underflows, the leading term of its logarithm gives the score.
        leading = squared if k in self.profiled else dof * np.log1p(squared / dof)
        return float(abs(ndtri(tail)) if tail > 0 else np.sqrt(leading))

    @cached_property
    def estimate(self) -> Estimate:
        solution, root = self.solution, self.root
        unknown = np.where(solution.undetermined | solution.unbounded, np.inf, 0.0)
        if not self.has_errors or not solution.converged:
            unknown[self.space.free] = np.nan
        for k in self.space.inverted:
            root = root.copy()
            if abs(self.values[k]) < 1e150:
                root[k] *= -(self.values[k] ** 2)
            elif self.space.free[k]:
                unknown[k] += np.inf
        return Estimate(self.cost.names, self.values, root, unknown)

    @cached_property
    def agreement(self) -> Agreement | None:
        if not self.solution.started:
            return None
        return self.cost.agreement(self.values[None], np.array([self.fmin]), self.space.free)

    @cached_property
    def tails(self) -> tuple[float, float] | None:
        """The chances of a worse and of a better agreement."""
        agreement = self.agreement
        if agreement is None or agreement.mean is None or np.asarray(agreement.count).item() <= self.fitted:
            return None
        from scipy.special import gammainc, gammaincc

        chi2, _, mean, variance, third = (np.asarray(entry, dtype=np.float64).item() for entry in agreement.completed())
        # Each fitted parameter takes away one χ² term, but sparse bins may hold less than that.
        taken = self.fitted if variance == 2 * mean else min(self.fitted, 0.9 * mean)
        variance = max(variance - 2 * taken, 0.5 * variance * (1 - taken / mean) if mean > 0 else 0)
        mean, third = mean - taken, third - 8 * taken
        if not (mean > 0 and variance > 0):
            return None
        # A shifted gamma distribution with these three cumulants. For Gaussian errors it is the χ² distribution itself.
        scale = max(third / (2 * variance), variance / mean)
        shape = variance / scale**2
        scaled = (max(chi2, 0) - (mean - variance / scale)) / scale
        # Sparse counts do reach below the start of that distribution, so the lower tail is that of one from 0.
        lower = gammainc(mean * mean / variance, max(chi2, 0) * mean / variance)
        return float(gammaincc(shape, max(scaled, 0))), float(lower)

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
