"""The result of one fit: a thin front for the layers below, each of which loads on first use."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import numpy as np

from keenfit.costs.base import Resample
from keenfit.costs.sums import data_parts
from keenfit.data.arrays import column_of, count_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import CHANGED, Finding, FitError, FitWarning, InputError, listed
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.assessment.verdict import failures
from keenfit.inference.estimate import ByName, Curve, Summary, read_only
from keenfit.objective.estimate import Estimate
from keenfit.report.shown import Shown
from keenfit.solve.newton.descent import descend

if TYPE_CHECKING:
    from os import PathLike

    from keenfit.ensemble import Ensemble
    from keenfit.files.saved.results import Saved
    from keenfit.inference.hypotheses.limits import Limit
    from keenfit.report.document import Block, Document
    from keenfit.report.plots.canvas import Canvas
    from keenfit.report.plots.fits import Options
    from keenfit.scans import Contour, Impacts, Profile

T = TypeVar("T")
_MOST_PROFILES = 12


class Result(Shown):
    """What a fit found. It never changes, and computes what needs further work on first use.

    Print it for a summary. It is made by ``fit``, ``fit_line``, ``minimize`` and ``load``.
    """

    _fit: Fit | None
    _errordef: float
    _saved: Saved  # of a loaded result

    def __init__(self, fit: Fit, errordef: float = 1.0) -> None:
        self.__dict__.update(_fit=fit, _errordef=errordef)

    @classmethod
    def _loaded(cls, saved: Saved) -> Result:
        result, summary = object.__new__(cls), saved.summary
        result.__dict__.update(_fit=None, _saved=saved, _summary=summary, _estimate=summary.estimate)
        result.__dict__.update(_curves=list(saved.curves), _intervals=dict(saved.intervals), findings=summary.findings)
        if not saved.pulls_left_out:
            result.__dict__.update(pulls=None if saved.pulls is None else read_only(saved.pulls))
        return result

    def _with_summary(self, **changes: Any) -> Result:
        """The same fit, described otherwise."""
        twin, summary = object.__new__(Result), replace(self._summary, **changes)
        twin.__dict__.update(self.__dict__, _summary=summary, findings=summary.findings)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        # A copy of an array is writeable again, so these are made anew.
        return {key: value for key, value in self.__dict__.items() if key not in ("covariance", "correlation", "pulls")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update({} if state["_fit"] else Result._loaded(state["_saved"]).__dict__, **state)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError("A result cannot be changed.")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("A result cannot be changed.")

    @cached_property
    def _estimate(self) -> Estimate:
        return self._live("errors", verify=False, calls=False).estimate

    @cached_property
    def _curves(self) -> list[Curve | None]:
        return self._live("predict", verify=False, calls=False).curves

    @cached_property
    def _intervals(self) -> dict[str, tuple[float, float]]:
        return {}

    @cached_property
    def _summary(self) -> Summary:
        from keenfit.inference.assessment.summary import summary_of

        return summary_of(self._live("summary", calls=False), self.findings, self.fmin)

    def _live(self, what: str, *, verify: bool = True, calls: bool = True) -> Fit:
        """The fit, for work that reads its data (``verify``) and ``calls`` its functions."""
        if self._fit is None:
            raise InputError(
                f"{what} needs the data, which a saved result does not hold. Fit again, with start=result.values."
            )
        if verify:
            self._fit.cost.verify()
        if calls and self._fit.outdated:
            raise InputError(f"{what} cannot be computed. {CHANGED}")
        return self._fit

    def _trusted(self, what: str, job: Callable[[Fit], T]) -> T:
        """Run what builds on the minimum, if it is one."""
        from keenfit.inference.uncertainty import profiles

        fit = self._live(what)
        if not (fit.solution.converged and fit.has_errors):
            raise FitError(f"{what} needs a fit that has converged. {failures(fit)[0].message}", self)
        try:
            return job(fit)
        except profiles.BetterMinimum as better:
            improved = Result(Fit(descend(fit.cost, fit.space, better.values), fit.values), self._errordef)
            where = listed(f"{name} = {value:.6g}" for name, value in improved.values.items())
            message = (
                f"{what} met a better minimum, lower by {self.fmin - improved.fmin:.3g}, at {where}. This error's"
                " .result is that fit: use it."
            )
            raise FitError(message, improved) from None

    def _part(self, part: int | None) -> int:
        count = len(self._curves)
        if part is None and count > 1:
            raise InputError(f"This fit has {count} parts. Say which with part=, from 0 to {count - 1}.")
        if not count or (part or 0) not in range(count):
            raise InputError(f"There is no part {part or 0} with data; this fit has {count}, numbered from 0.")
        return part or 0

    def _curve(self, part: int | None) -> Curve:
        if (curve := self._curves[self._part(part)]) is None:
            raise InputError(
                "This fit has no model to evaluate. A template fit has expected() instead; minimize has none; "
                "and a function that could not be traced is not kept in a saved result."
            )
        if self._fit is not None:
            self._live("The model", verify=False)
        return curve

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters, in the order of the rows of ``covariance``."""
        return self._estimate.names

    @cached_property
    def values(self) -> Mapping[str, float]:
        """The best value of each parameter."""
        return ByName(zip(self.names, self._estimate.values.tolist(), strict=True))

    @cached_property
    def errors(self) -> Mapping[str, float]:
        """Their standard errors: 0 if fixed, infinite if the data does not determine them."""
        return ByName(zip(self.names, self._estimate.errors.tolist(), strict=True))

    @cached_property
    def fractions(self) -> Mapping[str, tuple[float, float]]:
        """``(value, error)`` of each yield's share of the total."""
        return ByName(self._summary.fractions if self._fit is None else self._fit.fractions)

    @cached_property
    def covariance(self) -> Array:
        """The covariance matrix."""
        return read_only(self._estimate.covariance)

    @cached_property
    def correlation(self) -> Array:
        """The correlation matrix."""
        return read_only(self._estimate.correlation)

    @property
    def valid(self) -> bool:
        """Whether the values and errors can be trusted. It says nothing of how well the model fits."""
        return (self._fit or self._summary).valid

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """What there is to know about this fit, each with a ``code`` and a ``message``."""
        from keenfit.inference.assessment.summary import findings_of

        return findings_of(self._live("findings", calls=False))

    @property
    def fmin(self) -> float:
        """The minimum: χ², the binned deviance, or −2 ln L."""
        return self._summary.fmin if self._fit is None else self._fit.fmin * self._errordef

    @property
    def chi2(self) -> float | None:
        """χ² or the deviance; without ``yerr``, the residual sum of squares; None for unbinned data."""
        return (self._fit or self._summary.quality).chi2

    @property
    def ndof(self) -> int | None:
        """The degrees of freedom."""
        return (self._fit or self._summary.quality).ndof

    @property
    def reduced_chi2(self) -> float | None:
        """``chi2/ndof``. Judge a fit by ``pvalue``: half of all sound fits have this above 1."""
        return self.chi2 / self.ndof if self.chi2 is not None and self.ndof and self.ndof > 0 else None

    @property
    def pvalue(self) -> float | None:
        """The chance of a worse ``chi2`` if the model is right. For sparse bins it is calibrated."""
        return (self._summary if self._fit is None else self._fit).quality.pvalue

    @cached_property
    def pulls(self) -> Array | None:
        """Data minus model in standard deviations, for each point or bin in the fit; None for unbinned data."""
        fit = self._live("pulls")
        pulls = fit.cost.pulls(fit.values)
        return None if pulls is None else read_only(pulls)

    def predict(self, x: Any, *, part: int | None = None) -> Any:
        """The fitted curve or density at ``x`` (a mapping, for several variables); if extended, events per unit x."""
        from keenfit.inference.uncertainty import propagation

        return propagation.predict(self._curve(part), self._estimate, x)[()]

    def band(self, x: Any, *, part: int | None = None) -> Any:
        """The standard error of ``predict(x)``."""
        from keenfit.inference.uncertainty import propagation

        return propagation.band(self._curve(part), self._estimate, x)[()]

    def expected(self, *, part: int | None = None) -> Array:
        """The counts that a binned or template fit expects in each of its bins."""
        fit = self._live("expected")
        cost, places = data_parts(fit.cost)[self._part(part)]
        if not hasattr(cost, "bin_means"):
            raise InputError("expected() is for binned and template fits. Use predict(x).")
        return np.array(cost.bin_means(fit.values[None, places])[0])

    def integral(self, region: Any, *, of: str | None = None, part: int | None = None) -> tuple[float, float]:
        """``(value, error)`` of a density's integral over ``(low, high)``, which may be the gap between sidebands.

        ``of`` names the yield or fraction whose term alone is wanted.
        """
        from keenfit.inference.uncertainty import propagation

        return propagation.integrate(self._curve(part), self._estimate, region, of)

    def derive(self, quantity: Any) -> tuple[float, float]:
        """``(value, error)`` of a formula, expression or function of the parameters, such as ``"tau*log(2)"``."""
        from keenfit.inference.uncertainty import propagation

        return propagation.derive(self._estimate, self._curves, quantity)

    def interval(
        self, name: str, cl: float | None = None, *, toys: int | None = None, rng: Any = None, executor: Any = None
    ) -> tuple[float, float]:
        """The profile-likelihood interval ``(low, high)``; one standard deviation unless ``cl`` is given.

        It ends on a limit, or is infinite, where the profile does not cross. With ``toys`` it is Feldman and Cousins's,
        from that many toys at each trial value. If it meets a better minimum it raises a ``FitError`` that carries it.
        """
        from keenfit.inference.hypotheses import significance as hypotheses

        if toys is not None:
            return self._trusted("interval", lambda fit: hypotheses.feldman_cousins(fit, name, cl, toys, rng, executor))
        return self.intervals(cl, [name])[name]

    def intervals(
        self, cl: float | None = None, names: Sequence[str] | None = None
    ) -> Mapping[str, tuple[float, float]]:
        """The intervals of all parameters, or of some, as one batch. A fixed parameter's is its value."""
        from keenfit.inference.uncertainty import profiles

        wanted = self.names if names is None else [names] if isinstance(names, str) else names
        known = self._intervals if cl is None else {}
        if missing := [k for k in map(self._estimate.index, wanted) if self.names[k] not in known]:

            def compute(fit: Fit) -> None:
                free, reach = [k for k in missing if fit.space.free[k]], profiles.deviations(fit, cl)
                found = dict(zip(free, profiles.intervals(fit, free, reach) if free else [], strict=True))
                known.update({self.names[k]: found.get(k, (float(fit.values[k]),) * 2) for k in missing})

            self._trusted("interval", compute)
        return ByName({name: known[name] for name in wanted})

    def profile(self, name: str, points: Any = 41, *, sigmas: float = 3.0) -> Profile:
        """The rise of the cost along one parameter, with the others refitted.

        ``points`` is how many to take within ``sigmas`` standard deviations, or the values themselves.
        """
        from keenfit.inference.uncertainty import profiles
        from keenfit.scans import Profile

        at = column_of("points", points).values.ravel() if np.ndim(points) else count_of("points", points, 3)
        scan, better = self._trusted("profile", lambda fit: profiles.profile(fit, name, at, sigmas))
        if better:
            where = listed(f"{key} = {value:.6g}" for key, value in zip(self.names, better.values, strict=True))
            warnings.warn(
                f"The profile met a better minimum, lower by {better.gain:.3g}, at {where}. Fit again from there.",
                FitWarning,
                stacklevel=2,
            )
        others = ByName(zip(self.names, scan.values.T, strict=True))
        return Profile(name, scan.points, scan.rise, others, self.values[name], self.errors[name])

    def contour(self, a: str, b: str, cl: float | None = None, *, points: int = 48) -> Contour:
        """The outline of the region that holds both true values with probability ``cl`` (68.3% by default)."""
        from keenfit.costs.binned.poisson import confidence
        from keenfit.inference.uncertainty import profiles
        from keenfit.scans import Contour

        outline = self._trusted("contour", lambda fit: profiles.contour(fit, a, b, cl, count_of("points", points, 4)))
        return Contour((a, b), outline, confidence(cl), (self.values[a], self.values[b]))

    def impacts(self, name: str) -> Impacts:
        """How far each systematic or constraint moves ``name``, the largest first. It prints as a table and plots."""
        from keenfit.inference.uncertainty.impacts import impacts
        from keenfit.scans import Impacts

        return Impacts(name, tuple(self._trusted("impacts", lambda fit: impacts(fit, name))))

    def goodness(self, toys: int = 1000, *, rng: Any = None, executor: Any = None) -> float:
        """A p-value calibrated by refitting toys, which holds for unbinned data and sparse bins too."""
        from keenfit.inference.hypotheses.goodness import goodness

        return self._trusted("goodness", lambda fit: goodness(fit, toys, rng, executor))

    def significance(self, name: str, *, toys: int | None = None, rng: Any = None, executor: Any = None) -> float:
        """By how many standard deviations the data needs ``name`` to be above 0: √q₀, or from ``toys``.

        If another free parameter means nothing without it, such as a peak's position, only toys give a true answer.
        """
        from keenfit.inference.hypotheses import significance as hypotheses

        return self._trusted("significance", lambda fit: hypotheses.significance(fit, name, toys, rng, executor))

    def upper_limit(
        self, name: str, cl: float = 0.95, *, toys: int | None = None, rng: Any = None, executor: Any = None
    ) -> Limit:
        """The CLs limit, with ``.observed`` and ``.expected`` (−2σ to +2σ).

        It is asymptotic where that is accurate, and by seeded toys where few events carry the signal. ``toys`` sets
        their number, and 0 forces the asymptotic formulas.
        """
        from keenfit.inference.hypotheses import limits

        return self._trusted("upper_limit", lambda fit: limits.upper_limit(fit, name, cl, toys, rng, executor))

    def sweights(self, *, part: int | None = None) -> Mapping[str, Array]:
        """For each yield, a weight for each event that projects that component out; 0 for events that were left out."""
        from keenfit.costs.unbinned.sweights import sweights

        def compute(fit: Fit) -> Mapping[str, Array]:
            cost, places = data_parts(fit.cost)[self._part(part)]
            return ByName(sweights(cost, fit.values[places], fit.space.free[places]))

        return self._trusted("sweights", compute)

    def bootstrap(self, n: int, resample: Resample = "data", *, rng: Any = None, executor: Any = None) -> Ensemble:
        """Refit ``n`` replicas of the ``"data"``, the ``"templates"`` or ``"both"``."""
        from keenfit.ensemble import Ensemble
        from keenfit.inference.ensembles import studies as ensembles

        return Ensemble(self._trusted("bootstrap", lambda fit: ensembles.bootstrap(fit, n, resample, rng, executor)))

    def toys(self, n: int, *, rng: Any = None, executor: Any = None) -> Ensemble:
        """Fit ``n`` experiments drawn from the fitted model, to see its pulls, bias and coverage."""
        from keenfit.ensemble import Ensemble
        from keenfit.inference.ensembles import studies as ensembles

        return Ensemble(self._trusted("toys", lambda fit: ensembles.toys(fit, n, rng, executor)))

    def with_intervals(self) -> Result:
        """The same result, with every parameter's profile interval in its summary, tables, report and saved file."""
        free = [name for name in self.names if self._summary.states.get(name) != "fixed"]
        return self._with_summary(intervals=dict(self.intervals(names=free)))

    def _document(self) -> Document:
        from keenfit.report.results import result_document

        return result_document(self._summary)

    def plot(
        self,
        ax: Any = None,
        *,
        part: int | None = None,
        bins: Any = None,
        logx: bool = False,
        logy: bool = False,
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
            Draw only this part of a sum, from 0.
        bins
            For unbinned data: the number of bins to show it in, or their edges.
        logx, logy
            Logarithmic axes.
        pulls, band, components, box, legend
            False leaves that element out. The box has the values and the goodness of fit.
        xlabel, ylabel
            In place of the labels that came with the data. Unlike those, they may hold Matplotlib's ``$math$``.

        Returns
        -------
        Axes, or an array of them if there are several panels
        """
        from keenfit.report.plots.canvas import Canvas
        from keenfit.report.plots.fits import Options

        options = Options(logx, logy, pulls, band, components, box, legend, xlabel, ylabel)
        return self._draw(Canvas(ax), options, part, bins)

    def _draw(self, canvas: Canvas, options: Options, part: int | None = None, bins: Any = None) -> Any:
        from keenfit.report.panels import panels_of
        from keenfit.report.plots.fits import draw_fit
        from keenfit.report.plots.scans import draw_profiles

        fit = self._live("plot")
        if not any(part.has_model or hasattr(part, "bin_means") for part, _ in fit.cost.parts):
            free = [name for name, varied in zip(self.names, fit.space.free, strict=True) if varied]
            return draw_profiles(canvas, [self.profile(name) for name in free[:_MOST_PROFILES]])
        chosen = None if part is None else self._part(part)
        return draw_fit(canvas, panels_of(fit, self.findings, chosen, bins, options.logx), self._summary, options)

    def plot_correlation(self, ax: Any = None) -> Any:
        """Draw the correlation matrix of the parameters that have errors, and return the Axes."""
        from keenfit.report.plots.canvas import Canvas
        from keenfit.report.plots.scans import draw_correlation

        return draw_correlation(Canvas(ax), self._estimate)

    def report(self, path: str | PathLike[str]) -> None:
        """Write one HTML page, which needs no other file, with the figure, the tables and the findings."""
        from keenfit.files.writing import write_atomically
        from keenfit.report.plots.fits import Options

        write_atomically(path, self._page(Options()).encode())

    def _page(self, options: Options, more: Sequence[Block] = (), bins: Any = None) -> str:
        from importlib.metadata import version

        from keenfit.report.pages import as_page
        from keenfit.report.plots.canvas import picture_of
        from keenfit.report.plots.scans import draw_correlation

        pictures, footer = [], f"Made by keenfit {version('keenfit')}."
        if self._fit is None:
            footer += " There is no plot of the fit, since a saved result does not hold the data."
        else:
            with contextlib.suppress(FitError):  # a failed fit with no data has no profiles to show
                pictures.append(picture_of("The fit", lambda canvas: self._draw(canvas, options, bins=bins)))
        if sum(0 < error < np.inf for error in self.errors.values()) > 2:
            pictures.append(picture_of("Correlations", lambda canvas: draw_correlation(canvas, self._estimate)))
        return as_page([*self._document(), *more], pictures, footer)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the result as JSON, for ``load``. The data is not saved, and neither is a model that was not traced."""
        from keenfit.files.saved.results import MOST_PULLS, Saved, write_saved

        left_out = (
            self._saved.pulls_left_out if self._fit is None else self._fit.cost.size > MOST_PULLS or self._fit.outdated
        )
        write_saved(
            path, Saved(self._summary, self._curves, self._intervals, None if left_out else self.pulls, left_out)
        )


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

    return Result._loaded(read_saved(path))
