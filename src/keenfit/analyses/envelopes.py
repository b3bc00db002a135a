"""Several models of a background, with the choice among them counted as an uncertainty."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from keenfit.analyses.fitting import fit
from keenfit.containers.refusals import plain_numbers
from keenfit.containers.unwrapping import is_array
from keenfit.costs.cost import Cost
from keenfit.costs.preparation import prepare
from keenfit.data.arrays import number_of
from keenfit.data.sizes import POINTS, count_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import FitError, FitWarning, InputError, suggest
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.estimate import ByName
from keenfit.inference.hypotheses import envelope as discrete
from keenfit.inference.hypotheses.limits import Limit
from keenfit.inference.uncertainty.profiles import BetterMinimum
from keenfit.report.shown import Shown
from keenfit.results.result import Result, record_of

if TYPE_CHECKING:
    from keenfit.report.document import Document

T = TypeVar("T")


@dataclass(frozen=True, eq=False, repr=False)
class Envelope(Shown):
    """The ``results`` of several models by their labels. ``gaps`` has the height of each minimum above the lowest, with
    ``penalty`` added for each free parameter."""

    results: Mapping[str, Result]
    gaps: Mapping[str, float]
    penalty: float

    @property
    def best(self) -> Result:
        """The result with the lowest penalised minimum. Its own errors know nothing of the other models."""
        return self.results[min(self.gaps, key=self.gaps.__getitem__)]

    def _ask(self, job: Callable[[list[Fit], list[float]], T]) -> T:
        try:
            return job([record_of(one).fit("An envelope") for one in self.results.values()], list(self.gaps.values()))
        except BetterMinimum as better:
            raise FitError(
                f"A profile met a minimum that is lower by {better.gain:.3g}. Give that model other starts."
            ) from None

    def interval(self, name: str, cl: float | None = None) -> tuple[float, float]:
        """From the lowest of the profiles; one standard deviation unless ``cl`` is given."""
        return self._ask(lambda fits, gaps: discrete.interval(fits, gaps, name, cl))

    def significance(self, name: str) -> float:
        """√q₀, with the best model for each hypothesis."""
        return self._ask(lambda fits, gaps: discrete.significance(fits, gaps, name))

    def upper_limit(self, name: str, cl: float = 0.95) -> Limit:
        """The asymptotic CLs limit, with the best model at each value. It is refused where few events carry the
        signal."""
        return self._ask(lambda fits, gaps: discrete.upper_limit(fits, gaps, name, cl, self.penalty))

    def _profiles(self, name: str, points: Any) -> tuple[Array, dict[str, Array]]:
        if is_array(points):
            at = plain_numbers("points", points).ravel()
        else:
            count = count_of("points", points, POINTS, 3)
            at = np.linspace(*self.interval(name, 0.995), count)
        return at, {label: one.profile(name, at).rise + self.gaps[label] for label, one in self.results.items()}

    def profile(self, name: str, points: Any = 61) -> tuple[Array, Array]:
        """The points, or as many across about three standard deviations; and the lowest profile at each."""
        at, rises = self._profiles(name, points)
        return at, np.min(list(rises.values()), axis=0)

    def plot(self, name: str, ax: Any = None) -> Any:
        """Draw each model's profile of this parameter and their envelope, and return the Axes."""
        from keenfit.report.plots.canvas import Canvas
        from keenfit.report.plots.searches import draw_envelope

        return draw_envelope(Canvas(ax), name, *self._profiles(name, 61))

    def _document(self) -> Document:
        from keenfit.report.searches import envelope_document

        results = self.results.values()
        common = [name for name in self.best.names if all(0 < one.errors.get(name, 0) < math.inf for one in results)]
        counts = self._ask(lambda fits, _: [one.fitted for one in fits])
        return envelope_document(
            list(self.results),
            counts,
            list(self.gaps.values()),
            {name: (self.best.values[name], *self.interval(name)) for name in common},
        )


def envelope(
    costs: Mapping[str, Cost] | Sequence[Cost],
    *,
    penalty: float = 1.0,
    start: Any = None,
    limits: Any = None,
    fixed: Any = None,
) -> Envelope:
    """Fit several models to the same data, and profile over the choice among them.

    Parameters
    ----------
    costs
        ``{label: cost}``, or a list. They differ in their background, and share the names of the signal's parameters.
    penalty
        What each free parameter adds to −2 ln L. 1 is usual, and 2 is Akaike's.
    start, limits, fixed
        For all the fits; each takes the names that it has.

    Examples
    --------
    >>> events = sample("exponential(5)", 3000, {}, range=(0, 10), rng=1)
    >>> shapes = "exponential(tau)", "chebyshev(c1, c2)"
    >>> both = envelope([Unbinned(f"ns*normal(5, 0.3) + nb*{one}", events, range=(0, 10)) for one in shapes])
    >>> low, high = both.interval("ns")
    """
    if isinstance(costs, Cost) or not isinstance(costs, Mapping | Sequence) or len(costs) < 2:
        raise InputError("An envelope needs a list or a mapping of at least two costs.")
    if not 0 <= (penalty := number_of("penalty", penalty)) < math.inf:
        raise InputError(f"penalty is {penalty:g}; it must be a number from 0 up.")
    named = (
        {str(label): cost for label, cost in costs.items()}
        if isinstance(costs, Mapping)
        else {f"model {k}": cost for k, cost in enumerate(costs)}
    )
    names = {name: None for cost in named.values() for name in prepare(cost, batch=False).names}
    choices = {"start": start or {}, "limits": limits or {}, "fixed": fixed or {}}
    for what, name in (
        (what, name) for what, own in choices.items() for name in own if name not in names and what != "start"
    ):
        raise InputError(f"{what} names {name!r}, which is in no model. {suggest(name, names)}")
    results = {}
    for label, cost in named.items():
        own = {
            what: {name: value for name, value in given.items() if name in cost.names or name not in names}
            for what, given in choices.items()
        }
        try:
            with warnings.catch_warnings(action="ignore", category=FitWarning):  # a model that fits badly does no harm
                results[label] = fit(cost, **own)  # type: ignore[arg-type]
        except FitError as error:
            raise FitError(f"{label}: {error}", error.result) from None
    fits = [record_of(one).fit("An envelope") for one in results.values()]
    for other in fits[1:]:
        discrete.refuse_incomparable(fits[0], other)
    heights = np.array([one.fmin + penalty * one.fitted for one in fits])
    whole = Envelope(ByName(results), ByName(zip(results, (heights - heights.min()).tolist(), strict=True)), penalty)
    for finding in record_of(whole.best).warnings():
        warnings.warn(f"Of the best model: {finding.message}", FitWarning, stacklevel=2)
    return whole
