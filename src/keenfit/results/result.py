"""The result of one fit. It asks the layers below for everything, through the gate that keeps a blind fit blind."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from os import PathLike
from typing import Any, NoReturn, TypeVar

import numpy as np

from keenfit import files, inference, report, results
from keenfit.containers.refusals import plain_numbers
from keenfit.containers.unwrapping import is_array
from keenfit.costs.intervals import confidence
from keenfit.costs.simulation import Resample
from keenfit.data.sizes import DRAWS, POINTS, count_of
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy, read_only
from keenfit.errors import Finding, FitError, InputError, Message, optional_module
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.blinding import rules
from keenfit.inference.blinding.gate import Gate, Rule
from keenfit.inference.blinding.rules import unchanged
from keenfit.inference.estimate import ByName, ByParameter, FittedValues, Interval, Intervals, Summary
from keenfit.inference.records.record import Part, Record, Untrusted
from keenfit.inference.records.saved import SavedRecord
from keenfit.minima.request import is_a_formula
from keenfit.report.shown import Shown
from keenfit.solve.estimate import Estimate

T = TypeVar("T")

# The solver keeps about this many matrices for each point of a profile, and a sampler this many copies of its chains.
_COPIES_KEPT = 4
_FEWEST_IN_A_PROFILE = 3
_FEWEST_IN_A_CONTOUR = 4


class Result(Shown):
    """What a fit found. It never changes, and computes what needs further work on first use.

    Print it for a summary. It is made by ``fit``, ``fit_line``, ``minimize`` and ``load``, and is a row of an
    ``Ensemble``.
    """

    _gate: Gate[Record]

    def __init__(self, gate: Gate[Record]) -> None:
        self.__dict__["_gate"] = gate

    def __reduce__(self) -> tuple[Any, ...]:
        return Result, (Gate(self._ask("A pickle", lambda record: record, rules.shifted_record)),)

    def __copy__(self) -> Result:
        return self

    def __deepcopy__(self, memo: Any) -> Result:
        return self if self._gate.blind_names else Result(copy.deepcopy(self._gate, memo))

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError("A result cannot be changed.")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("A result cannot be changed.")

    # The ways to the fit. Without a rule, a blind result refuses.

    def _ask(self, what: str, job: Callable[[Record], T], rule: Rule[T] | None = None) -> T:
        """Return what the job finds in the record, as the rule shows it."""
        try:
            return self._gate.ask(what, job, rule)
        except Untrusted as failure:
            raise FitError(str(failure), Result(self._gate.around(failure.record))) from None

    def _build_on(self, what: str, job: Callable[[Fit], T], rule: Rule[T] | None = None, *names: str) -> T:
        """Return what the job builds on a fit that has converged. ``names`` are the parameters that it asks about."""
        return self._ask(what, lambda record: record.build_on(what, job, names), rule)

    @lazy
    def _estimate(self) -> Estimate:
        return self._ask("values", lambda record: record.estimate, rules.shifted_estimate)

    @lazy
    def _summary(self) -> Summary:
        return self._ask("The summary", lambda record: record.summary, rules.shifted_summary)

    @property
    def _main_names(self) -> Sequence[str]:
        return self._ask("names", lambda record: record.main_names, unchanged)

    # The numbers of the fit.

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters, in the order of the rows of ``covariance``."""
        return self._estimate.names

    @lazy
    def values(self) -> Mapping[str, Any]:
        """The best value of each parameter. Where there are ``a[0]``, ``a[1]`` and so on, ``a`` gives their array."""
        names = self._estimate.names
        values = self._estimate.values.tolist()
        if self._gate.blind_names:
            values = list(map(self._gate.marked, names, values))
        return FittedValues(zip(names, values, strict=True))

    @lazy
    def errors(self) -> Mapping[str, Any]:
        """The standard error of each parameter: 0 if it is fixed, infinite if the data does not determine it."""
        return ByParameter(zip(self._estimate.names, self._estimate.listed_errors(), strict=True))

    @lazy
    def fractions(self) -> Mapping[str, tuple[float, float]]:
        """``(value, error)`` of each yield's share of the total."""
        return _measured_by_name(
            self._ask("fractions", lambda record: record.fractions, rules.fractions_of_open_yields)
        )

    @lazy
    def covariance(self) -> Array:
        """The covariance matrix."""
        return read_only(self._estimate.covariance)

    @lazy
    def correlation(self) -> Array:
        """The correlation matrix."""
        return read_only(self._estimate.correlation)

    @property
    def valid(self) -> bool:
        """Whether the values and errors can be trusted. It says nothing of how well the model fits."""
        return self._ask("valid", lambda record: record.valid, unchanged)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """What there is to know about this fit, each with a ``code`` and a ``message``."""
        return tuple(finding._replace(message=Message(finding.message)) for finding in self._summary.findings)

    @property
    def fmin(self) -> float:
        """The minimum: χ², the binned deviance, or −2 ln L."""
        return self._ask("fmin", lambda record: record.fmin, unchanged)

    @property
    def chi2(self) -> float | None:
        """χ² or the deviance; without ``yerr``, the residual sum of squares; None for unbinned data."""
        return self._ask("chi2", lambda record: record.goodness.chi2, unchanged)

    @property
    def ndof(self) -> int | None:
        """The degrees of freedom."""
        return self._ask("ndof", lambda record: record.goodness.ndof, unchanged)

    @property
    def reduced_chi2(self) -> float | None:
        """``chi2/ndof``. Judge a fit by ``pvalue``: half of all sound fits have this above 1."""
        chi2 = self.chi2
        ndof = self.ndof
        if chi2 is None or ndof is None or ndof <= 0:
            return None
        return chi2 / ndof

    @property
    def pvalue(self) -> float | None:
        """The chance of a worse ``chi2`` if the model is right. For sparse bins it is calibrated."""
        return self._ask("pvalue", lambda record: record.pvalue, unchanged)

    @lazy
    def pulls(self) -> Array | None:
        """Data minus model in standard deviations, for each point or bin in the fit; None for unbinned data."""
        pulls = self._ask("pulls", lambda record: record.pulls(), rules.pulls_of_open_terms)
        return None if pulls is None else read_only(pulls)

    @lazy
    def residuals(self) -> Array | None:
        """Data minus model, for each point or bin in the fit; None for unbinned data."""
        residuals = self._ask("residuals", lambda record: record.residuals(), unchanged)
        return None if residuals is None else read_only(residuals)

    def _criterion(self, what: str, penalty: Callable[[float], float]) -> float | None:
        """Return −2 ln L, with a penalty for each free parameter that may depend on the number of points."""
        fitted = int(np.count_nonzero(self._estimate.errors))

        def job(record: Record) -> float | None:
            fit = record.fit(what, calls=False)
            deviance = inference.deviance(fit, fitted)
            return None if deviance is None else deviance + fitted * penalty(inference.points_of(fit, fitted))

        return self._ask(what, job, unchanged)

    @property
    def aic(self) -> float | None:
        """Akaike's criterion, −2 ln L + 2k; None with weights or a robust loss. Only differences have a meaning."""
        return self._criterion("aic", lambda points: 2)

    @property
    def bic(self) -> float | None:
        """Schwarz's criterion, −2 ln L + k ln n, for n points, bins or events."""
        return self._criterion("bic", lambda points: math.log(max(points, 1)))

    def to_frame(self) -> Any:
        """Return a pandas data frame with the ``value`` and the ``error`` of each parameter."""
        pandas = optional_module("pandas", "to_frame", "pandas")
        columns = {"value": np.array(self._estimate.values), "error": self._estimate.errors}
        return pandas.DataFrame(columns, pandas.Index(self.names, name="parameter"))

    # The fitted model.

    def predict(self, x: Any, *, part: Part = None) -> Any:
        """The fitted curve or density at ``x`` (a mapping, for several variables); if extended, events per unit x."""

        def job(record: Record) -> Any:
            return inference.predict(record.curve(part), record.estimate, x)[()]

        return self._ask("predict", job, rules.unless_true_value("predict"))

    def band(
        self, x: Any, cl: float | None = None, prediction: bool = False, *, yerr: Any = None, part: Part = None
    ) -> Any:
        """The standard error of ``predict(x)``; or the half width of its band at the level ``cl``.

        With ``prediction`` it is that of a new reading, whose own error is like the data's unless ``yerr`` is given.
        """
        return self._ask("band", lambda record: inference.band(record, part, x, cl, prediction, yerr)[()], unchanged)

    def invert(self, y: Any, yerr: Any = None, *, range: Any = None, part: Part = None) -> results.Measured:
        """``(x, error)`` for a new reading, or for an array of them: where the curve has the value ``y``.

        The error holds the curve's and the reading's own, which is like the data's unless ``yerr`` is given. ``range``
        chooses a stretch of x, if the curve has that value more than once. A source of error that a number of the
        uncertainties package shares with the data, such as a blank, is allowed for.
        """

        def job(record: Record) -> dict[str, Array]:
            x, error = inference.invert(record, part, y, yerr, range)
            return {"x": x, "error": error}

        x, error = self._ask("invert", job, rules.unless_true_value("invert")).values()
        return results.Measured(x, error) if x.ndim else results.Measured(float(x), float(error))

    def peaks(self, *, part: Part = None) -> results.Peaks:
        """The position, height, full width at half maximum and area of each peak that is a shape, with their errors."""

        def job(record: Record) -> results.Peaks:
            sizes = inference.peak_sizes(record.curve(part), record.estimate)
            peaks = tuple(results.Peak(*map(results.Measured._make, peak)) for peak in sizes)
            return results.Peaks(peaks, inference.note_on_peaks(record, part))

        return self._ask("The table of peaks", job)

    def components(self, x: Any, *, part: Part = None) -> Mapping[str, Any]:
        """Each component of the model at ``x``, by the name of its yield or amplitude. They sum to ``predict(x)``."""

        def job(record: Record) -> dict[str, Any]:
            return inference.components(record.curve(part), record.estimate, x)

        return ByName(self._ask("components", job, rules.unless_true_value("components")))

    def expected(self, *, part: Part = None) -> Array:
        """The counts that a binned or template fit, or a workspace or one of its regions, expects in each bin."""
        return self._ask("expected", lambda record: inference.expected_counts(record, part), rules.unless_counts_show)

    def yields(self, *, part: Part = None) -> Mapping[str, results.Measured]:
        """The events that each template has after the fit; or each sample of a workspace, or of one of its regions."""

        def job(record: Record) -> Mapping[str, tuple[float, float]]:
            record.fit("yields")
            term, places, _ = record.chosen_part(part)
            return inference.sample_yields(term, record.estimate.of(places))

        return _measured_by_name(self._ask("The yields", job))

    def integral(self, region: Any, *, of: str | None = None, part: Part = None) -> results.Measured:
        """``(value, error)`` of a density's integral over ``(low, high)``, which may be the gap between sidebands.

        ``of`` names the yield or fraction whose component alone is wanted.
        """

        def job(record: Record) -> tuple[float, float]:
            return inference.integrate(record.curve(part), record.estimate, region, of)

        return results.Measured(*self._ask("integral", job, rules.about_open_yields(self._gate, "integral")))

    def fit_fractions(
        self, parts: Mapping[str, Any], *, total: Any = None, amplitudes: bool | None = None, part: Part = None
    ) -> Mapping[str, tuple[float, float]]:
        """``(value, error)`` of each part's share of a density that is normalised on simulation.

        Parameters
        ----------
        parts
            ``{name: model}``, in the fit's variables and parameters. One that is complex is an amplitude, and is
            squared. Where amplitudes interfere, their shares do not add up to 1.
        total
            What they are shares of, if that is not the whole model: the signal, in a fit with a background.
        amplitudes
            Whether the parts that are real are amplitudes too, or intensities. It must be given if there are any.
        """

        def job(record: Record) -> Mapping[str, tuple[float, float]]:
            fit = record.fit("fit_fractions")
            term, places, _ = record.chosen_part(part)
            return inference.fit_fractions(fit, term, places, parts, total, amplitudes)

        return _measured_by_name(self._ask("Fit fractions", job))

    def derive(self, quantity: Any) -> results.Measured:
        """``(value, error)`` of a formula, expression or function of the parameters, such as ``"tau*log(2)"``."""
        blind_names = self._gate.blind_names
        curves = self._ask("derive", lambda record: record.curves, unchanged)
        value, error = inference.derive(self._estimate, curves, quantity, blind_names)
        if blind_names and np.isnan(value):
            raise InputError(
                "The quantity has no value at the shifted values, from which derive works in a blind fit. Give the"
                " offset a smaller size, with blind={name: (phrase, size)}."
            )
        return results.Measured(value, error)

    # Profiles.

    @lazy
    def minima(self) -> tuple[results.Minimum, ...]:
        """The distinct minima within 25 in χ² of this one, the lowest first, each with its ``values`` and its ``gap``.

        Relabellings, mirrored signs and whole periods are the same minimum. With ``search=False`` there is only one.
        """
        names = self._main_names
        table = self._build_on("minima", inference.minima_of, rules.shifted_minima(names))
        marked = self._gate.marked
        return tuple(
            results.Minimum(FittedValues(zip(names, map(marked, names, values), strict=True)), gap)
            for values, gap in zip(table.values.tolist(), table.gaps.tolist(), strict=True)
        )

    def interval(
        self, name: str, cl: float | None = None, *, toys: int | None = None, rng: Any = None, executor: Any = None
    ) -> Interval:
        """The profile-likelihood interval ``(low, high)``; one standard deviation unless ``cl`` is given.

        ``name`` is a parameter, or a formula of them such as ``"a/b"``. Where other minima are allowed too, the
        interval spans them all, and its ``.pieces`` are the separate ranges. It ends on a limit, or is infinite, where
        the profile does not cross. With ``toys`` it is Feldman and Cousins's, from that many toys at each trial value.
        If it meets a better minimum it raises a ``FitError`` that carries it.
        """
        if isinstance(name, str) and name not in self.names and is_a_formula(name):
            return self._interval_of_formula(name, cl, toys)
        if toys is None:
            return self.intervals(cl, [name])[name]

        def job(fit: Fit) -> Intervals:
            return {name: inference.feldman_cousins(fit, name, cl, toys, rng, executor)}

        return self._marked_ends(self._build_on("interval", job, rules.shifted_intervals, name))[name]

    def _interval_of_formula(self, formula: str, cl: float | None, toys: int | None) -> Interval:
        if toys is not None:
            raise InputError("An interval by toys is that of a parameter. Write the model with the formula as one.")
        rule: Rule[Interval] = rules.about_open_formula(self._gate, formula)
        return self._ask("interval", lambda record: record.interval_of_formula(formula, cl), rule)

    def intervals(self, cl: float | None = None, names: Sequence[str] | None = None) -> Intervals:
        """The intervals of all parameters, or of some, as one batch. A fixed parameter's is its value.

        In a global fit they are by default those of the shared parameters.
        """
        wanted = chosen_names(names, self._main_names)
        found = self._ask("interval", lambda record: record.intervals_of(wanted, cl), rules.shifted_intervals)
        return self._marked_ends(found)

    def _marked_ends(self, intervals: Intervals) -> Intervals:
        marked = self._gate.marked
        return ByName({name: interval.with_each_end(partial(marked, name)) for name, interval in intervals.items()})

    def with_intervals(self) -> Result:
        """The same result, with every parameter's profile interval in its summary, tables, report and saved file."""

        def job(record: Record) -> Gate[Record]:
            free = [name for name in record.main_names if record.summary.states.get(name) != "fixed"]
            return self._gate.around(record.described(intervals=record.intervals_of(free, None)))

        return Result(self._ask("with_intervals", job, unchanged))

    def profile(self, name: str, points: Any = 41, *, sigmas: float = 3.0) -> results.Profile:
        """The rise of the cost along one parameter, with the others refitted.

        ``points`` is how many to take within ``sigmas`` standard deviations, or the values themselves.
        """

        def job(record: Record) -> inference.ProfilePoints:
            if not is_array(points):
                return record.profile(name, self._count_of_points(points, _FEWEST_IN_A_PROFILE), sigmas)
            shown_points = plain_numbers("points", points).ravel()
            self._count_of_points(len(shown_points), 1)
            return record.profile(name, shown_points - self._gate.blinding.offset_of(name), sigmas)

        found = self._ask("profile", job, rules.shifted_profile)
        marked = self._gate.marked
        values = ByName(zip(found.names, map(marked, found.names, found.values.T), strict=True))
        best = marked(name, found.best)
        return results.Profile(name, marked(name, found.points), found.rise, values, best, found.error)

    def _count_of_points(self, points: Any, least: int) -> int:
        """Return the number of points of a profile or a contour, once it is known to fit in memory."""
        numbers_for_each = _COPIES_KEPT * len(self._main_names) ** 2
        return count_of("The number of points", points, POINTS, least, numbers_for_each)

    def contour(
        self,
        a: str,
        b: str,
        cl: float | None = None,
        *,
        points: int = 48,
        toys: int | None = None,
        rng: Any = None,
        executor: Any = None,
    ) -> results.Contour:
        """The region that holds both true values with probability ``cl`` (68.3% by default), with all its islands.

        A region that is one simple loop has so many ``points``. With ``toys`` it is Feldman and Cousins's, from that
        many toys at each of about 80 trial points.
        """
        count = self._count_of_points(points, _FEWEST_IN_A_CONTOUR)
        by_toys = inference.ToyRequest(toys, rng, executor) if toys else None
        rule = rules.shifted_loops([a, b])
        loops = self._build_on("contour", lambda fit: inference.contour(fit, a, b, cl, count, by_toys), rule, a, b)
        return results.Contour((a, b), tuple(loops), confidence(cl), (self.values[a], self.values[b]))

    def impacts(self, name: str) -> results.Impacts:
        """How far each systematic or constraint moves ``name``, the largest first. It prints as a table and plots."""
        rule = rules.impacts_without_blind_pulls
        rows = self._build_on("impacts", lambda fit: inference.impacts(fit, name), rule, name)
        note = self._ask("impacts", lambda record: inference.left_out(record.fit("impacts")), unchanged)
        return results.Impacts(name, tuple(rows), note)

    def nuisances(self) -> results.Nuisances:
        """The pull and the constraint of each parameter that is measured elsewhere. It prints as a table and plots."""
        rows = inference.nuisances_of(self._summary)
        if not rows:
            which = " that are not blind" if self._gate.blind_names else ""
            raise InputError(f"The fit has no systematics or constraints on its parameters{which}.")
        return results.Nuisances(tuple(rows))

    # Tests.

    def goodness(self, toys: int = 1000, *, rng: Any = None, executor: Any = None) -> float:
        """A p-value calibrated by refitting toys, which holds for unbinned data and sparse bins too."""
        return self._build_on("goodness", lambda fit: inference.goodness(fit, toys, rng, executor), unchanged)

    def _test(self, what: str, name: str, job: Callable[[Fit], T]) -> T:
        """Return the outcome of a test that says how far a parameter is from 0."""
        rule: Rule[T] = rules.about_open_parameter(self._gate, what, name)
        return self._build_on(what, job, rule, name)

    def significance(self, name: str, *, toys: int | None = None, rng: Any = None, executor: Any = None) -> float:
        """By how many standard deviations the data needs ``name`` to be above 0: √q₀, or from ``toys``.

        If another free parameter means nothing without it, such as a peak's position, only toys give a true answer.
        """
        return self._test("significance", name, lambda fit: inference.significance(fit, name, toys, rng, executor))

    def upper_limit(
        self, name: str, cl: float = 0.95, *, toys: int | None = None, rng: Any = None, executor: Any = None
    ) -> inference.Limit:
        """The CLs limit, with ``.observed`` and ``.expected`` (−2σ to +2σ).

        It is asymptotic where that is accurate, and by seeded toys where few events carry the signal. ``toys`` sets
        their number, and 0 forces the asymptotic formulas.
        """
        return self._test("upper_limit", name, lambda fit: inference.upper_limit(fit, name, cl, toys, rng, executor))

    def cls(
        self, name: str, value: float = 1, *, toys: int | None = None, rng: Any = None, executor: Any = None
    ) -> inference.CLs:
        """CLs of the hypothesis that ``name`` has this value, with ``.observed`` and ``.expected`` (−2σ to +2σ).

        The statistic is q̃ where the parameter's lower limit is 0, and q where it may be negative. ``toys`` is as for
        ``upper_limit``.
        """
        return self._test("cls", name, lambda fit: inference.cls(fit, name, value, toys, rng, executor))

    def sweights(self, *, part: Part = None) -> Mapping[str, Array]:
        """Return the weights of the events that project each yield's component out; 0 for those that were left out."""

        def job(record: Record) -> Mapping[str, Array]:
            return record.build_on("sweights", lambda fit: inference.sweights_of(record, part))

        return ByName(self._ask("sweights", job, rules.about_open_yields(self._gate, "sweights")))

    # Simulations.

    def _ensemble(
        self, what: str, job: Callable[[Fit], inference.Study], revealed: Collection[str] = ()
    ) -> results.Ensemble:
        """Return the fits that the job makes, which are blind as this one is, but for the ``revealed`` parameters."""
        gate = self._build_on(what, lambda fit: rules.gate_for_study(self._gate, job(fit), revealed), unchanged)
        return results.Ensemble(gate)

    def bootstrap(
        self, n: int, resample: Resample = "data", *, rng: Any = None, executor: Any = None
    ) -> results.Ensemble:
        """Refit ``n`` replicas of the ``"data"``, the ``"templates"`` or ``"both"``."""
        return self._ensemble("bootstrap", lambda fit: inference.bootstrap(fit, n, resample, rng, executor))

    def toys(
        self,
        n: int,
        *,
        values: Mapping[str, float] | None = None,
        fit_with: Any = None,
        rng: Any = None,
        executor: Any = None,
    ) -> results.Ensemble:
        """Fit ``n`` experiments drawn from the fitted model, to see its pulls, bias and coverage.

        Parameters
        ----------
        values
            The truth of some parameters in place of their fitted values, such as an injected signal. One that is
            fixed is still fitted at its fixed value, which shows the bias of a wrong one. A blind parameter stays
            blind at this result's own value, and is not blind at a number of yours.
        fit_with
            Another cost on the same variables and range, whose model fits the toys in place of this one. What is fixed
            or limited here is so there. Or that cost's ``Result``, with its own fixed values and limits.
        """
        self._refuse_other_blind_names(fit_with)
        if isinstance(fit_with, Result):
            fit_with = fit_with._ask("fit_with", lambda record: record.fit("fit_with"), unchanged)
        if isinstance(values, Mapping):
            values = self._other_than_fitted(values)
        return self._ensemble("toys", lambda fit: inference.toys(fit, n, rng, executor, values, fit_with), values or ())

    def _refuse_other_blind_names(self, other: Any) -> None:
        """Refuse another model for toys, if a parameter that is blind in one of the two is missing from the other."""
        for name in self._gate.blind_names:
            if name not in getattr(other, "names", [name]):
                raise InputError(f"The other model must have {name} too. Under another name it would not be blind.")
        for name in other._gate.blind_names if isinstance(other, Result) else ():
            if name not in self.names:
                raise InputError(f"The toys would show {name}, which is blind in fit_with. Give it that name here too.")

    def _other_than_fitted(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the values that differ from this result's own, which toys have anyway. So a blind one stays blind."""
        own = self.values
        return {name: value for name, value in values.items() if not np.array_equal(value, own.get(name, np.nan))}

    def posterior(self, n: int = 20_000, *, rng: Any = None) -> results.Posterior:
        """At least ``n`` draws from the posterior, with a prior that is flat inside the limits, times the constraints.

        It needs ``pip install 'keenfit[posterior]'``. The chains run until they have converged.

        Raises
        ------
        FitError
            If the posterior cannot be normalised, or the chains do not converge.
        """
        if self._estimate.blocks is not None:
            raise InputError("A global fit has no posterior, since it profiles its data sets. Add a few costs instead.")
        count = count_of("n", n, DRAWS, 1, _COPIES_KEPT * len(self.names))
        generator = inference.generator_of(rng)
        try:
            draws = self._build_on("posterior", lambda fit: inference.draw(fit, count, generator), rules.shifted_draws)
        except inference.NoPosterior as failure:
            raise FitError(str(failure), self) from None
        return results.Posterior(draws, self.values, self._ask("posterior", lambda record: record.curves, unchanged))

    # Showing and saving.

    def _document(self) -> report.Document:
        return report.result_document(self._summary)

    def plot(
        self,
        ax: Any = None,
        *,
        part: Part = None,
        bins: Any = None,
        logx: bool = False,
        logy: bool | None = None,
        prefit: bool = False,
        where: Mapping[str, Any] | None = None,
        asymmetry: str | None = None,
        labels: Mapping[str, str] | Sequence[str] | None = None,
        pulls: bool = True,
        band: bool = True,
        components: bool = True,
        box: bool = True,
        legend: bool = True,
        xlabel: str | None = None,
        ylabel: str | None = None,
    ) -> Any:
        """Draw the data, the model with its components and error band, and the pulls.

        There is a panel for each part of a sum and each variable of a density; a curve in two variables has three
        images. A fit with no data, such as that of ``minimize``, shows the profile of each parameter.

        Parameters
        ----------
        ax
            The Matplotlib Axes to draw in, or one for each panel. By default they are those of a new pyplot figure.
        part
            Draw only this part of a sum: its name, or its number from 0; or this region, or data set.
        bins
            For unbinned data: the number of bins to show it in, or their edges.
        logx, logy
            Logarithmic axes. A workspace chooses its own y axis unless told.
        prefit
            Draw templates or a workspace as they are predicted, with the band of their constraints.
        where
            For unbinned data: a slice in other variables, such as ``{"m": (5.25, 5.31), "q": 1}``.
        asymmetry
            For unbinned data: draw (N₊ − N₋)/(N₊ + N₋) of the two values of this category.
        labels
            ``{component: label}``, or a label for each; "data" and "fit" may be renamed too. They may hold ``$math$``.
            By default a component has the name of its yield, as in ``components``.
        pulls, band, components, box, legend
            False leaves that element out. The box has the free values and the goodness of fit.
        xlabel, ylabel
            In place of the labels that came with the data. Unlike those, they may hold Matplotlib's ``$math$``.

        Returns
        -------
        Axes, or an array of them if there are several panels
        """
        options = report.Options(logx, logy, pulls, band, components, box, legend, xlabel, ylabel)
        choice = results.Choice(part, bins, prefit, where, asymmetry, labels)
        return results.draw_result(self, report.Canvas(ax), options, choice)

    def plot_correlation(self, ax: Any = None) -> Any:
        """Draw the correlation matrix of the parameters that have errors, and return the Axes."""
        return report.draw_correlation(report.Canvas(ax), self._estimate)

    def report(self, path: str | PathLike[str]) -> None:
        """Write one HTML page, which needs no other file, with the figure, the tables and the findings."""
        files.write_atomically(path, results.page_of(self, report.Options()).encode())

    def save(self, path: str | PathLike[str]) -> None:
        """Write the result as JSON, for ``load``. The data is not saved, and neither is a model that was not traced."""
        record = self._ask("save", lambda record: record, rules.shifted_record)
        files.write_saved(path, record.saved())


def _measured_by_name(pairs: Mapping[str, tuple[float, float]]) -> Mapping[str, results.Measured]:
    return ByName({name: results.Measured(*pair) for name, pair in pairs.items()})


def chosen_names(names: str | Sequence[str] | None, default: Sequence[str]) -> Sequence[str]:
    """Return the names that a user has given as one, as several, or not at all."""
    if names is None:
        return default
    return [names] if isinstance(names, str) else names


def record_of(result: Result, what: str = "This") -> Record:
    """Return the record behind a result, for the package's own work ``what``. A blind result refuses."""
    return result._ask(what, lambda record: record)


def described(result: Result, **changes: Any) -> Result:
    """Return the same result, with these changes to its summary."""
    return Result(Gate(record_of(result).described(**changes)))


def load(path: str | PathLike[str]) -> Result:
    """Read a result that ``Result.save`` wrote.

    It prints, derives, predicts and gives bands as before. Whatever needs the data raises an ``InputError`` that says
    so.

    Raises
    ------
    InputError
        If the file is damaged, is no saved result, or has a newer format.
    """
    return Result(Gate(SavedRecord(files.read_saved(path))))
