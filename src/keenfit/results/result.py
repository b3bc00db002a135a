"""The result of one fit: a thin front for the layers below. What a short script does not need loads on first use."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import numpy as np

from keenfit.containers.refusals import plain_numbers
from keenfit.containers.unwrapping import is_array
from keenfit.costs.curves import note_on_areas
from keenfit.costs.experiment import Experiment
from keenfit.costs.simulation import Resample
from keenfit.data.sizes import DRAWS, POINTS, count_of
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy, read_only
from keenfit.errors import Finding, FitError, InputError, Message, optional_module
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.censorship import Censor, Gated
from keenfit.inference.estimate import ByName, ByParameter, FittedValues
from keenfit.inference.records import Part, Record, Untrusted
from keenfit.report.shown import Shown

if TYPE_CHECKING:
    from os import PathLike

    from keenfit.inference.hypotheses.exclusion import CLs
    from keenfit.inference.hypotheses.limits import Limit
    from keenfit.report.document import Document
    from keenfit.results.ensemble import Ensemble
    from keenfit.results.posterior import Posterior
    from keenfit.results.profiles import Contour, Impacts, Nuisances, Profile
    from keenfit.results.quantities import Measured, Peaks

T = TypeVar("T")


class Result(Shown):
    """What a fit found. It never changes, and computes what needs further work on first use.

    Print it for a summary. It is made by ``fit``, ``fit_line``, ``minimize`` and ``load``, and is a row of an
    ``Ensemble``.
    """

    _record: Record

    def __new__(cls, record: Record) -> Result:
        return object.__new__(cls if record.blinding is None else _BlindResult)

    def __init__(self, record: Record) -> None:
        self.__dict__["_record"] = record

    def __reduce__(self) -> tuple[Any, ...]:
        return Result, (self._record,)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError("A result cannot be changed.")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("A result cannot be changed.")

    def _build_on(self, what: str, job: Callable[[Fit], T], *names: str) -> T:
        return _trusting(lambda: self._record.build_on(what, job, names))

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters, in the order of the rows of ``covariance``."""
        return self._record.estimate.names

    @lazy
    def values(self) -> Mapping[str, Any]:
        """The best value of each parameter. Where there are ``a[0]``, ``a[1]`` and so on, ``a`` gives their array."""
        values = self._record.estimate.values.tolist()
        if self._record.blind_names:
            values = list(map(self._record.shown, self.names, values))
        return FittedValues(zip(self.names, values, strict=True))

    @lazy
    def errors(self) -> Mapping[str, Any]:
        """Their standard errors: 0 if fixed, infinite if the data does not determine them."""
        return ByParameter(zip(self.names, self._record.estimate.errors.tolist(), strict=True))

    @lazy
    def fractions(self) -> Mapping[str, tuple[float, float]]:
        """``(value, error)`` of each yield's share of the total."""
        return ByName({name: _measured(pair) for name, pair in self._record.fractions.items()})

    @lazy
    def covariance(self) -> Array:
        """The covariance matrix."""
        return read_only(self._record.estimate.covariance)

    @lazy
    def correlation(self) -> Array:
        """The correlation matrix."""
        return read_only(self._record.estimate.correlation)

    @property
    def valid(self) -> bool:
        """Whether the values and errors can be trusted. It says nothing of how well the model fits."""
        return self._record.valid

    @property
    def findings(self) -> tuple[Finding, ...]:
        """What there is to know about this fit, each with a ``code`` and a ``message``."""
        return tuple(one._replace(message=Message(one.message)) for one in self._record.summary.findings)

    @property
    def fmin(self) -> float:
        """The minimum: χ², the binned deviance, or −2 ln L."""
        return self._record.fmin

    @property
    def chi2(self) -> float | None:
        """χ² or the deviance; without ``yerr``, the residual sum of squares; None for unbinned data."""
        return self._record.goodness.chi2

    @property
    def ndof(self) -> int | None:
        """The degrees of freedom."""
        return self._record.goodness.ndof

    @property
    def reduced_chi2(self) -> float | None:
        """``chi2/ndof``. Judge a fit by ``pvalue``: half of all sound fits have this above 1."""
        return self.chi2 / self.ndof if self.chi2 is not None and self.ndof and self.ndof > 0 else None

    @property
    def pvalue(self) -> float | None:
        """The chance of a worse ``chi2`` if the model is right. For sparse bins it is calibrated."""
        return self._record.pvalue

    @lazy
    def pulls(self) -> Array | None:
        """Data minus model in standard deviations, for each point or bin in the fit; None for unbinned data."""
        return None if (pulls := self._record.pulls()) is None else read_only(pulls)

    @lazy
    def residuals(self) -> Array | None:
        """Data minus model, for each point or bin in the fit; None for unbinned data."""
        return None if (own := self._record.residuals()) is None else read_only(own)

    def _criterion(self, what: str, weight: Callable[[float], float]) -> float | None:
        from keenfit.inference.hypotheses.comparison import deviance, points_of

        fit, count = self._record.fit(what, calls=False), int(np.count_nonzero(self._record.estimate.errors))
        return None if (level := deviance(fit, count)) is None else level + count * weight(points_of(fit, count))

    @property
    def aic(self) -> float | None:
        """Akaike's criterion, −2 ln L + 2k; None with weights or a robust loss. Only differences have a meaning."""
        return self._criterion("aic", lambda points: 2)

    @property
    def bic(self) -> float | None:
        """Schwarz's criterion, −2 ln L + k ln n, for n points, bins or events."""
        return self._criterion("bic", lambda points: math.log(max(points, 1)))

    def to_frame(self) -> Any:
        """A pandas data frame with the ``value`` and the ``error`` of each parameter."""
        estimate, pandas = self._record.estimate, optional_module("pandas", "to_frame", "pandas")
        columns = {"value": np.array(estimate.values), "error": estimate.errors}
        return pandas.DataFrame(columns, pandas.Index(self.names, name="parameter"))

    def predict(self, x: Any, *, part: Part = None) -> Any:
        """The fitted curve or density at ``x`` (a mapping, for several variables); if extended, events per unit x."""
        from keenfit.inference.uncertainty import propagation

        curve = propagation.predict(self._record.curve(part), self._record.true_estimate, x)[()]
        self._record.screened("predict", curve)
        return curve

    def band(
        self, x: Any, cl: float | None = None, prediction: bool = False, *, yerr: Any = None, part: Part = None
    ) -> Any:
        """The standard error of ``predict(x)``; or the half width of its band at the level ``cl``.

        With ``prediction`` it is that of a new reading, whose own error is like the data's unless ``yerr`` is given.
        """
        from keenfit.inference.uncertainty import calibration

        return calibration.band(self._record, part, x, cl, prediction, yerr)[()]

    def invert(self, y: Any, yerr: Any = None, *, range: Any = None, part: Part = None) -> Measured:
        """``(x, error)`` for a new reading, or for an array of them: where the curve has the value ``y``.

        The error holds the curve's and the reading's own, which is like the data's unless ``yerr`` is given. ``range``
        chooses a stretch of x, if the curve has that value more than once. A source of error that a number of the
        uncertainties package shares with the data, such as a blank, is allowed for.
        """
        from keenfit.inference.uncertainty import calibration

        x, error = calibration.invert(self._record, part, y, yerr, range)
        self._record.screened("invert", x)
        return _measured((x, error) if x.ndim else (float(x), float(error)))

    def peaks(self, *, part: Part = None) -> Peaks:
        """The position, height, full width at half maximum and area of each peak that is a shape, with their errors."""
        from keenfit.inference.uncertainty.peak_sizes import peak_sizes
        from keenfit.results.quantities import Peak, Peaks

        if self._record.blind_names:
            raise InputError("The table of peaks would show what is blind.")
        rows = peak_sizes(self._record.curve(part), self._record.estimate)
        term = self._record.chosen_part(part)[0] if self._record.has_data else None
        return Peaks(tuple(Peak(*map(_measured, row)) for row in rows), "" if term is None else note_on_areas(term))

    def components(self, x: Any, *, part: Part = None) -> Mapping[str, Any]:
        """Each term of the model at ``x``, under the name of its yield or amplitude. They add up to ``predict(x)``."""
        from keenfit.inference.uncertainty import propagation

        components = propagation.components(self._record.curve(part), self._record.true_estimate, x)
        for curve in components.values():
            self._record.screened("components", curve)
        return ByName(components)

    def expected(self, *, part: Part = None) -> Array:
        """The counts that a binned or template fit, or a workspace or one of its regions, expects in each bin."""
        self._record.fit("expected")
        term, places, _ = self._record.chosen_part(part)
        values = self._record.true_estimate.values[None, places]
        means = term.bin_means(values) if isinstance(term, Experiment) else None
        if means is None:
            raise InputError("expected() is for binned and template fits. Use predict(x).")
        counts = np.array(means[0])
        self._record.screened("expected", np.append(counts, counts.sum()))
        return counts

    def yields(self, *, part: Part = None) -> Mapping[str, Measured]:
        """The events that each template has after the fit; or each sample of a workspace, or of one of its regions."""
        from keenfit.inference.uncertainty import propagation

        self._record.fit("yields")
        if self._record.blind_names:
            raise InputError("The yields would show what is blind.")
        term, places, _ = self._record.chosen_part(part)
        found = propagation.sample_yields(term, self._record.estimate.of(places))
        return ByName({name: _measured(pair) for name, pair in found.items()})

    def integral(self, region: Any, *, of: str | None = None, part: Part = None) -> Measured:
        """``(value, error)`` of a density's integral over ``(low, high)``, which may be the gap between sidebands.

        ``of`` names the yield or fraction whose term alone is wanted.
        """
        from keenfit.inference.uncertainty import propagation

        job = partial(propagation.integrate, self._record.curve(part), self._record.true_estimate, region, of)
        return _measured(self._build_on("integral", lambda fit: job()) if self._record.blinding else job())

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
        from keenfit.inference.uncertainty.fractions import fit_fractions

        if self._record.blind_names:
            raise InputError("Fit fractions would show what is blind.")
        fit, (term, places, _) = self._record.fit("fit_fractions"), self._record.chosen_part(part)
        found = fit_fractions(fit, term, places, parts, total, amplitudes)
        return ByName({name: _measured(pair) for name, pair in found.items()})

    def derive(self, quantity: Any) -> Measured:
        """``(value, error)`` of a formula, expression or function of the parameters, such as ``"tau*log(2)"``."""
        from keenfit.inference.uncertainty.derived import derive

        found = derive(self._record.estimate, self._record.curves, quantity, self._record.blind_names)
        if self._record.blind_names and np.isnan(found[0]):
            raise InputError(
                "The quantity has no value at the shifted values, from which derive works in a blind fit. Give the"
                " offset a smaller size, with blind={name: (phrase, size)}."
            )
        return _measured(found)

    def interval(
        self, name: str, cl: float | None = None, *, toys: int | None = None, rng: Any = None, executor: Any = None
    ) -> tuple[float, float]:
        """The profile-likelihood interval ``(low, high)``; one standard deviation unless ``cl`` is given.

        It ends on a limit, or is infinite, where the profile does not cross. With ``toys`` it is Feldman and Cousins's,
        from that many toys at each trial value. If it meets a better minimum it raises a ``FitError`` that carries it.
        """
        from keenfit.inference.hypotheses.significance import feldman_cousins

        if toys is not None:
            low, high = self._build_on(
                "interval", lambda fit: feldman_cousins(fit, name, cl, toys, rng, executor), name
            )
            offset = self._record.offset(name)
            return self._ends(name, (low + offset, high + offset))
        return self.intervals(cl, [name])[name]

    def intervals(
        self, cl: float | None = None, names: Sequence[str] | None = None
    ) -> Mapping[str, tuple[float, float]]:
        """The intervals of all parameters, or of some, as one batch. A fixed parameter's is its value.

        In a global fit they are by default those of the shared parameters.
        """
        wanted = self._record.main_names if names is None else [names] if isinstance(names, str) else names
        found = _trusting(self._record.intervals_of, wanted, cl)
        return ByName({name: self._ends(name, ends) for name, ends in found.items()})

    def _ends(self, name: str, ends: tuple[float, float]) -> tuple[float, float]:
        return self._record.shown(name, ends[0]), self._record.shown(name, ends[1])

    def profile(self, name: str, points: Any = 41, *, sigmas: float = 3.0) -> Profile:
        """The rise of the cost along one parameter, with the others refitted.

        ``points`` is how many to take within ``sigmas`` standard deviations, or the values themselves.
        """
        from keenfit.results.profiles import Profile

        at: Array | int
        if is_array(points):
            at = plain_numbers("points", points).ravel()
            self._count_of_points(len(at), 1)
        else:
            at = self._count_of_points(points, 3)
        scan = _trusting(self._record.profile, name, at, sigmas)
        shown = self._record.shown
        values = ByName({one: shown(one, column) for one, column in zip(scan.names, scan.values.T, strict=True)})
        return Profile(name, shown(name, scan.points), scan.rise, values, shown(name, scan.best), scan.error)

    def _count_of_points(self, points: Any, least: int) -> int:
        """Return the number of points of a profile or a contour, at each of which the solver keeps a few matrices."""
        return count_of("The number of points", points, POINTS, least, 4 * len(self._record.main_names) ** 2)

    def contour(self, a: str, b: str, cl: float | None = None, *, points: int = 48) -> Contour:
        """The outline of the region that holds both true values with probability ``cl`` (68.3% by default)."""
        from keenfit.costs.intervals import confidence
        from keenfit.inference.uncertainty import profiles
        from keenfit.results.profiles import Contour

        count = self._count_of_points(points, 4)
        outline = self._build_on("contour", lambda fit: profiles.contour(fit, a, b, cl, count), a, b)
        return Contour(
            (a, b),
            outline + np.array([*map(self._record.offset, (a, b))]),
            confidence(cl),
            (self.values[a], self.values[b]),
        )

    def impacts(self, name: str) -> Impacts:
        """How far each systematic or constraint moves ``name``, the largest first. It prints as a table and plots."""
        from keenfit.inference.uncertainty.impacts import impacts, left_out
        from keenfit.results.profiles import Impacts

        rows = self._build_on("impacts", lambda fit: impacts(fit, name), name)
        hidden = {*self._record.blind_names}  # the pull of a constraint on one would show it
        return Impacts(
            name,
            tuple(
                row._replace(pull=np.nan) if hidden & {*re.findall(r"\w+(?:\[\d+\])?", row.source)} else row
                for row in rows
            ),
            left_out(self._record.fit("impacts")),
        )

    def nuisances(self) -> Nuisances:
        """The pull and the constraint of each parameter that is measured elsewhere. It prints as a table and plots."""
        from keenfit.report.statistics import nuisances_of
        from keenfit.results.profiles import Nuisances

        if not (rows := nuisances_of(self._record.summary)):
            but = " that are not blind" * bool(self._record.blind_names)
            raise InputError(f"The fit has no systematics or constraints on its parameters{but}.")
        return Nuisances(tuple(rows))

    def goodness(self, toys: int = 1000, *, rng: Any = None, executor: Any = None) -> float:
        """A p-value calibrated by refitting toys, which holds for unbinned data and sparse bins too."""
        from keenfit.inference.hypotheses.goodness import goodness

        return self._build_on("goodness", lambda fit: goodness(fit, toys, rng, executor))

    def significance(self, name: str, *, toys: int | None = None, rng: Any = None, executor: Any = None) -> float:
        """By how many standard deviations the data needs ``name`` to be above 0: √q₀, or from ``toys``.

        If another free parameter means nothing without it, such as a peak's position, only toys give a true answer.
        """
        from keenfit.inference.hypotheses.significance import significance

        return self._build_on("significance", lambda fit: significance(fit, name, toys, rng, executor), name)

    def upper_limit(
        self, name: str, cl: float = 0.95, *, toys: int | None = None, rng: Any = None, executor: Any = None
    ) -> Limit:
        """The CLs limit, with ``.observed`` and ``.expected`` (−2σ to +2σ).

        It is asymptotic where that is accurate, and by seeded toys where few events carry the signal. ``toys`` sets
        their number, and 0 forces the asymptotic formulas.
        """
        from keenfit.inference.hypotheses.limits import upper_limit

        return self._build_on("upper_limit", lambda fit: upper_limit(fit, name, cl, toys, rng, executor), name)

    def cls(
        self, name: str, value: float = 1, *, toys: int | None = None, rng: Any = None, executor: Any = None
    ) -> CLs:
        """CLs of the hypothesis that ``name`` has this value, with ``.observed`` and ``.expected`` (−2σ to +2σ).

        The statistic is q̃ where the parameter's lower limit is 0, and q where it may be negative. ``toys`` is as for
        ``upper_limit``.
        """
        from keenfit.inference.hypotheses.exclusion import cls

        return self._build_on("cls", lambda fit: cls(fit, name, value, toys, rng, executor), name)

    def sweights(self, *, part: Part = None) -> Mapping[str, Array]:
        """For each yield, a weight for each event that projects that component out; 0 for events that were left out."""
        from keenfit.costs.unbinned.sweights import sweights

        def compute(fit: Fit) -> Mapping[str, Array]:
            term, places, _ = self._record.chosen_part(part)
            own = self._record.true_estimate.of(places)
            return ByName(sweights(term, own.values, own.errors != 0))

        return self._build_on("sweights", compute)

    def bootstrap(self, n: int, resample: Resample = "data", *, rng: Any = None, executor: Any = None) -> Ensemble:
        """Refit ``n`` replicas of the ``"data"``, the ``"templates"`` or ``"both"``."""
        from keenfit.inference.ensembles import studies
        from keenfit.results.ensemble import Ensemble

        study = self._build_on("bootstrap", lambda fit: studies.bootstrap(fit, n, resample, rng, executor))
        return Ensemble(study.blinded(self._record.blinding))

    def toys(
        self,
        n: int,
        *,
        values: Mapping[str, float] | None = None,
        fit_with: Any = None,
        rng: Any = None,
        executor: Any = None,
    ) -> Ensemble:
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
        from keenfit.inference.ensembles import studies
        from keenfit.results.ensemble import Ensemble

        other = fit_with._record.fit("fit_with") if isinstance(fit_with, Result) else fit_with
        if lost := [one for one in self._record.blind_names if one not in getattr(fit_with, "names", [one])]:
            raise InputError(f"The other model must have {lost[0]} too. Under another name it would not be blind.")
        if isinstance(values, Mapping):
            values = self._other_than_fitted(values)
        study = self._build_on("toys", lambda fit: studies.toys(fit, n, rng, executor, values, other))
        # Beside a truth that the user has chosen, a shifted value would give the offset away.
        return Ensemble(study.blinded(self._record.blinding and self._record.blinding.without(values or ())))

    def _other_than_fitted(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the values that differ from this result's own, which toys have anyway. So a blind one stays blind."""
        own = self.values
        return {name: value for name, value in values.items() if not np.array_equal(value, own.get(name, np.nan))}

    def posterior(self, n: int = 20_000, *, rng: Any = None) -> Posterior:
        """At least ``n`` draws from the posterior, with a prior that is flat inside the limits, times the constraints.

        It needs ``pip install 'keenfit[posterior]'``. The chains run until they have converged.

        Raises
        ------
        FitError
            If the posterior cannot be normalised, or the chains do not converge.
        """
        from keenfit.inference import posterior
        from keenfit.inference.ensembles.batches import generator_of
        from keenfit.results.posterior import Posterior

        if self._record.estimate.blocks is not None:
            raise InputError("A global fit has no posterior, since it profiles its data sets. Add a few costs instead.")
        count = count_of("n", n, DRAWS, 1, 4 * len(self.names))  # the chains are held in a few forms
        try:
            draws = self._build_on("posterior", lambda fit: posterior.draw(fit, count, generator_of(rng)))
        except posterior.NoPosterior as failure:
            raise FitError(str(failure), self) from None
        shifted = draws._replace(chains=draws.chains + [self._record.offset(name) for name in draws.names])
        return Posterior(shifted, self.values, self._record.curves)

    def with_intervals(self) -> Result:
        """The same result, with every parameter's profile interval in its summary, tables, report and saved file."""
        free = [name for name in self._record.main_names if self._record.summary.states.get(name) != "fixed"]
        return Result(self._record.described(intervals=dict(self.intervals(names=free))))

    def _document(self) -> Document:
        from keenfit.report.results import result_document

        return result_document(self._record.summary)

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
        from keenfit.report.panels import Choice
        from keenfit.report.plots.canvas import Canvas
        from keenfit.report.plots.fits import Options
        from keenfit.report.sheets import draw

        options = Options(logx, logy, pulls, band, components, box, legend, xlabel, ylabel)
        return _trusting(draw, self._record, Canvas(ax), options, Choice(part, bins, prefit, where, asymmetry, labels))

    def plot_correlation(self, ax: Any = None) -> Any:
        """Draw the correlation matrix of the parameters that have errors, and return the Axes."""
        from keenfit.report.plots.canvas import Canvas
        from keenfit.report.plots.scans import draw_correlation

        return draw_correlation(Canvas(ax), self._record.estimate)

    def report(self, path: str | PathLike[str]) -> None:
        """Write one HTML page, which needs no other file, with the figure, the tables and the findings."""
        from keenfit.files.writing import write_atomically
        from keenfit.report.plots.fits import Options
        from keenfit.report.sheets import page

        write_atomically(path, page(self._record, Options()).encode())

    def save(self, path: str | PathLike[str]) -> None:
        """Write the result as JSON, for ``load``. The data is not saved, and neither is a model that was not traced."""
        from keenfit.files.saved.results import write_saved

        write_saved(path, self._record.saved())


class _BlindResult(Gated, Result):
    """A result with a blind parameter, and with the data that could show it."""

    def _censor(self) -> Censor:
        return self._record.censor  # type: ignore[attr-defined, no-any-return]


def _measured(pair: tuple[Any, Any]) -> Measured:
    from keenfit.results.quantities import Measured

    return Measured(*pair)


def _trusting(job: Callable[..., T], *arguments: Any) -> T:
    try:
        return job(*arguments)
    except Untrusted as failure:
        raise FitError(failure.message, Result(failure.record)) from None


def record_of(result: Result) -> Record:
    """For the package's own fronts, which show results in other ways."""
    return result._record


def load(path: str | PathLike[str]) -> Result:
    """Read a result that ``Result.save`` wrote.

    It prints, derives, predicts and gives bands as before. Whatever needs the data raises an ``InputError`` that says
    so.

    Raises
    ------
    InputError
        If the file is damaged, is no saved result, or has a newer format.
    """
    from keenfit.files.saved.results import read_saved

    return Result(Record(read_saved(path)))
