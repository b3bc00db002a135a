"""A batch of one, assessed, with what is worked out only for a fit that is looked at."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from keenfit.costs import goodness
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
from keenfit.minima.solution import Solution, Solutions
from keenfit.solve.estimate import Estimate
from keenfit.solve.objective import ONLY_ROW

_REPEATABLE = 1e-11  # of a function's size; threads and caches may change its last digits from call to call


class Fit:
    """``root`` is that of the covariance in the solver's space; ``estimate`` is in the user's terms."""

    def __init__(self, found: Solutions, given: Array, resampled: bool = False, searches: bool = True) -> None:
        self.searches = searches  # and so do its toys and replicas
        assessment = None if needs_no_assessment(found) else assess(found, given, resampled)
        self.solution = solution = found[0]
        self.cost, self.space = solution.cost, solution.space
        if assessment is None:
            self.values, self.root = self.space.to_user(solution.theta), solution.root
            self.has_errors, self.valid, unknown = True, True, np.zeros(len(given))
            self.objections: list[Finding] = []
        else:
            self.values, self.root = assessment.values[0], assessment.roots[0]
            self.has_errors, self.valid = bool(assessment.has_errors[0]), bool(assessment.valid[0])
            self.objections, unknown = assessment.objections.get(0, []), unknown_errors(found, assessment)[0]
        self.estimate = Estimate(
            self.cost.names, self.values, self.space.transform.roots_to_user(self.root, self.values), unknown
        )
        kind = self.cost.likelihood
        self._fingerprint = (
            fingerprint(self.cost, self.values) if not kind.compiled or kind.family is Family.OTHER else None
        )
        if (
            self._fingerprint is not None
        ):  # a function that is called may change later, so take now what a summary needs
            _ = self.quality, self.fractions, solution.misfit, solution.collapse

    @classmethod
    def of(cls, solution: Solution, given: Array, resampled: bool = False) -> Fit:
        return cls(Solutions.of(solution), given, resampled)

    @property
    def outdated(self) -> bool:
        """Whether a function of the user's gives other values than it did in the fit."""
        if (before := self._fingerprint) is None:
            return False
        size = np.max(abs(before), initial=0, where=np.isfinite(before))
        return not np.allclose(fingerprint(self.cost, self.values), before, 0, _REPEATABLE * size, equal_nan=True)

    @property
    def fitted(self) -> int:
        return len(self.space.free_places)

    @property
    def spare(self) -> Array | None:
        return spare_points(self.cost, self.space)

    @lazy
    def priors(self) -> dict[str, tuple[float, float]]:
        """What is known of each free parameter that is measured directly: a value and an error."""
        known = {name: pair for own in self.cost.measurements() for name, pair in own.items()}
        return {name: known[name] for k in self.space.free_places if (name := self.cost.names[k]) in known}

    @lazy
    def skewed_intervals(self) -> dict[int, tuple[float, float]]:
        """The intervals, by place, of the parameters whose error ``asymmetry`` has found to mislead."""
        return {}

    @lazy
    def logarithmic(self) -> frozenset[int]:
        """The parameters of terms whose scale is profiled, which makes their cost the logarithm of a sum of squares."""
        terms = self.cost.having(Term) if len(self.cost.terms) > 1 else []
        return frozenset(k for term, places in terms if term.likelihood.has_free_scale for k in places.tolist())

    @property
    def fmin(self) -> float:
        positive = self.cost.likelihood.is_squares and len(self.cost.terms) == 1
        return max(self.solution.fmin, 0.0) if positive else self.solution.fmin

    @lazy
    def _corrected(self) -> Sandwich:
        return sandwich(self.cost, self.space, self.solution.theta[None], ONLY_ROW, self.solution.root[None])

    @lazy
    def curvature_root(self) -> Array:
        """Like ``root``, for the errors that a rise of the cost by its ``unit`` would give."""
        return self._corrected.curvature_root[0] if needs_correction(self.cost) else self.solution.root

    @lazy
    def units(self) -> Array:
        """For each parameter, the rise of the cost that is one standard deviation of it."""
        plain, proper = (self.curvature_root**2).sum(axis=1), (self.root**2).sum(axis=1)
        with np.errstate(all="ignore"):
            return np.asarray(self.solution.unit * np.where((plain > 0) & (proper > 0), proper / plain, 1))

    @lazy
    def dofs(self) -> Array:
        """For each parameter, the degrees of freedom of its error: infinite unless it comes from the scatter."""
        if self.spare is None and any(term.likelihood.scatter for term in self.cost.terms):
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
            self.units[k] * (dof * np.log1p(errors**2 / dof) if k in self.logarithmic and dof < np.inf else errors**2)
        )

    def score_of(self, k: int, rise: float) -> float:
        """The Gaussian standard deviations that are as rare as this rise of parameter k's profile."""
        squared, dof = max(rise, 0.0) / self.units[k], self.dofs[k]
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
        jets = yield_fractions(self.cost, self.values) if self.solution.started else {}
        return {name: (float(jet[0]), float(self.estimate.error_of(jet[1:]))) for name, jet in jets.items()}

    @property
    def curves(self) -> list[Curve | None]:
        """For each part with data, its model if it has one."""
        return [curve_of(term, places) for term, places in self.cost.data_terms]


def curve_of(term: Term, places: Array) -> Curve | None:
    predictor = term.predictor
    if predictor is None:
        return None
    everywhere = replace(predictor.prediction, meshes={}) if predictor.prediction.meshes else predictor.prediction
    y = predictor.y_axis
    return Curve(everywhere, places, tuple(axis.unit for axis in predictor.axes), None if y is None else y.unit)
