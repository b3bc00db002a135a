"""A ``Fit`` is one minimum with its errors and its goodness. All else that follows from a fit is built on it."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from keenfit.costs import goodness
from keenfit.costs.cost import Cost
from keenfit.costs.fidelity import fingerprint
from keenfit.costs.term import Agreement, Family, Term
from keenfit.costs.yields import yield_fractions
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.errors import Finding
from keenfit.inference.assessment.batch import assess, needs_no_assessment, unknown_errors
from keenfit.inference.assessment.chances import tails
from keenfit.inference.estimate import Curve, Quality
from keenfit.inference.uncertainty.variances import Sandwich, needs_correction, sandwich, spare_points
from keenfit.minima.problems import problem_of
from keenfit.minima.solution import Solution, Solutions
from keenfit.solve.estimate import Estimate
from keenfit.solve.objective import ONLY_ROW
from keenfit.solve.problem import Problem

if TYPE_CHECKING:
    from keenfit.search.survey import Others

DECISIVELY_LOWER = 9.0  # in χ²
_REPEATABLE = 1e-11  # of a function's size; threads and caches may change its last digits from call to call


class Fit:
    """A fit is an assessed batch of one. What only some callers need is worked out on first use.

    ``root`` is that of the covariance of theta, and ``estimate`` is in the user's values. If the fit ``searches`` for
    other minima, so do its toys and replicas.
    """

    def __init__(self, found: Solutions, given: Array, resampled: bool = False, searches: bool = True) -> None:
        assessment = None if needs_no_assessment(found) else assess(found, given, resampled)
        solution = found[0]
        self.solution = solution
        self.cost = solution.cost
        self.space = solution.space
        self.searches = searches
        self.is_regular = found.regular  # it is then known to be well conditioned, and clear of every limit
        if assessment is None:
            self.values = self.space.to_user(solution.theta)
            self.root = solution.root
            self.has_errors = True
            self.valid = True
            self.objections: list[Finding] = []
            unknown = np.zeros(len(given))
        else:
            self.values = assessment.values[0]
            self.root = assessment.roots[0]
            self.has_errors = bool(assessment.has_errors[0])
            self.valid = bool(assessment.valid[0])
            self.objections = assessment.objections.get(0, [])
            unknown = unknown_errors(found, assessment)[0]
        root_of_values = self.space.transform.roots_to_user(self.root, self.values)
        self.estimate = Estimate(self.cost.names, self.values, root_of_values, unknown)
        self._fingerprint: Array | None = None
        if self.calls_a_function:
            self._fingerprint = fingerprint(self.cost, self.values)
            # A function that is called may change later, so take now what a summary needs.
            _ = self.quality, self.fractions, solution.misfit, solution.collapse

    @classmethod
    def of(cls, solution: Solution, given: Array, resampled: bool = False) -> Fit:
        """Return the fit of one solution."""
        return cls(Solutions.of(solution), given, resampled)

    @property
    def calls_a_function(self) -> bool:
        """Whether the cost calls a function of the user's: a model that is not compiled, or the cost itself."""
        kind = self.cost.likelihood
        return not kind.compiled or kind.family is Family.OTHER

    def problem(self, cost: Cost) -> Problem:
        """Return the problem of minimising the fit's own cost, or another, in the fit's space."""
        return problem_of(cost, self.space)

    @property
    def outdated(self) -> bool:
        """Whether a function of the user's gives other values than it did in the fit."""
        before = self._fingerprint
        if before is None:
            return False
        size = np.max(abs(before), initial=0, where=np.isfinite(before))
        return not np.allclose(fingerprint(self.cost, self.values), before, 0, _REPEATABLE * size, equal_nan=True)

    @property
    def fitted(self) -> int:
        """The number of free parameters."""
        return len(self.space.free_places)

    @property
    def spare(self) -> Array | None:
        """The number of points that are left to estimate the errors from, if the cost is one term without errors."""
        return spare_points(self.cost, self.space)

    @lazy
    def priors(self) -> dict[str, tuple[float, float]]:
        """The value and the error that each free parameter has from a direct measurement, if there is one."""
        known = {name: pair for own in self.cost.measurements() for name, pair in own.items()}
        free_names = (self.cost.names[k] for k in self.space.free_places)
        return {name: known[name] for name in free_names if name in known}

    @lazy
    def skewed_intervals(self) -> dict[int, tuple[float, float]]:
        """The intervals that a summary shows, by place, where ``asymmetry`` has found an error to mislead."""
        return {}

    @lazy
    def others(self) -> Others:
        """The other minima that are not much higher than this one. A fit that does not search has none."""
        from keenfit.inference.uncertainty.held import scales_of
        from keenfit.search.survey import Others, survey

        if not (self.searches and self.solution.converged):
            return Others.none(len(self.values))
        return survey(self.solution, scales_of(self))

    def others_within(self, rise: float) -> Others:
        """Return the other minima that lie less than this rise of the cost above this one.

        One that is decisively lower is left out: the user's start has chosen against it, and a finding says so.
        """
        gaps = self.others.gaps
        return self.others.taken((gaps * self.solution.unit < rise) & (gaps > -DECISIVELY_LOWER))

    @lazy
    def logarithmic(self) -> frozenset[int]:
        """The places of the parameters of terms without errors in a sum, whose cost is the log of their squares."""
        terms = self.cost.having(Term) if len(self.cost.terms) > 1 else []
        return frozenset(k for term, places in terms if term.likelihood.has_free_scale for k in places.tolist())

    @property
    def fmin(self) -> float:
        """The cost at the minimum. That of a sum of squares is not below 0, whatever rounding makes of it."""
        is_positive = self.cost.likelihood.is_squares and len(self.cost.terms) == 1
        return max(self.solution.fmin, 0.0) if is_positive else self.solution.fmin

    @lazy
    def _sandwich(self) -> Sandwich:
        return sandwich(self.cost, self.space, self.solution.theta[None], ONLY_ROW, self.solution.root[None])

    @lazy
    def curvature_root(self) -> Array:
        """The root of the covariance that a rise of the cost by the solution's ``unit`` would give."""
        return self._sandwich.curvature_root[0] if needs_correction(self.cost) else self.solution.root

    @lazy
    def units(self) -> Array:
        """The rise of the cost that is one standard deviation, for each parameter."""
        plain = (self.curvature_root**2).sum(axis=1)
        proper = (self.root**2).sum(axis=1)
        with np.errstate(all="ignore"):
            return np.asarray(self.solution.unit * np.where((plain > 0) & (proper > 0), proper / plain, 1))

    @lazy
    def dofs(self) -> Array:
        """The degrees of freedom of each parameter's error, which are infinite unless it comes from the scatter."""
        if self.spare is None and any(term.likelihood.scatter for term in self.cost.terms):
            return np.asarray(self._sandwich.dofs[0])
        return np.full(len(self.values), np.inf if self.spare is None else self.spare, dtype=np.float64)

    def student(self, k: int, score: float) -> float:
        """Return how many of parameter k's errors are as rare as ``score`` Gaussian standard deviations."""
        if np.isinf(self.dofs[k]):
            return score
        from scipy.special import ndtr, stdtrit

        return float(-stdtrit(self.dofs[k], ndtr(-score)))

    def rise_at(self, k: int, errors: float) -> float:
        """Return the rise of parameter k's profile at this many errors from the minimum, were the model linear."""
        dof = self.dofs[k]
        squared = errors**2
        if k in self.logarithmic and dof < np.inf:
            squared = dof * np.log1p(squared / dof)
        return float(self.units[k] * squared)

    def score_of(self, k: int, rise: float) -> float:
        """Return the Gaussian standard deviations that are as rare as this rise of parameter k's profile."""
        squared = max(rise, 0.0) / self.units[k]
        dof = self.dofs[k]
        if np.isinf(dof):
            return float(np.sqrt(squared))
        from scipy.special import ndtri, stdtr

        with np.errstate(over="ignore"):
            errors = np.sqrt(dof * np.expm1(squared / dof) if k in self.logarithmic else squared)
        tail = stdtr(dof, -errors)
        # Where the tail underflows, the leading term of its logarithm gives the score.
        leading = squared if k in self.logarithmic else dof * np.log1p(squared / dof)
        return float(abs(ndtri(tail)) if tail > 0 else np.sqrt(leading))

    @lazy
    def agreement(self) -> Agreement | None:
        """The χ² of the fit and what chance would make of it, if the data has points or bins."""
        if not self.solution.started:
            return None
        return goodness.agreement(self.cost, self.values[None], np.array([self.fmin]), self.space.free)

    @lazy
    def tails(self) -> tuple[float, float] | None:
        """The chances of a worse and of a better agreement."""
        if self.agreement is None or self.agreement.mean is None:
            return None
        [worse], [better] = tails(self.agreement, self.fitted)
        return None if np.isnan(worse) else (float(worse), float(better))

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

    @lazy
    def fractions(self) -> dict[str, tuple[float, float]]:
        """The value and the error of each yield's share of the total."""
        jets = yield_fractions(self.cost, self.values) if self.solution.started else {}
        return {name: (float(jet[0]), float(self.estimate.error_of(jet[1:]))) for name, jet in jets.items()}

    @property
    def curves(self) -> list[Curve | None]:
        """The model of each part with data, if it has one."""
        return [curve_of(term, places) for term, places in self.cost.data_terms]


def curve_of(term: Term, places: Array) -> Curve | None:
    """Return the model of a term in a form that can be evaluated anywhere, or None if it has no model."""
    predictor = term.predictor
    if predictor is None:
        return None
    everywhere = replace(predictor.prediction, meshes={}) if predictor.prediction.meshes else predictor.prediction
    y = predictor.y_axis
    return Curve(everywhere, places, tuple(axis.unit for axis in predictor.axes), None if y is None else y.unit)
