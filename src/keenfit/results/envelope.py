"""Several models of a background, with the choice among them counted as an uncertainty."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from keenfit import report
from keenfit.containers.refusals import plain_numbers
from keenfit.containers.unwrapping import is_array
from keenfit.data.sizes import POINTS, count_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import FitError
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.hypotheses import envelope
from keenfit.inference.hypotheses.limits import Limit
from keenfit.inference.uncertainty.held import BetterMinimum
from keenfit.report.document import Document
from keenfit.report.rounding import Quoted
from keenfit.report.shown import Shown
from keenfit.results.result import Result, record_of

T = TypeVar("T")

# By default a profile has this many points, across the interval at this level: about three standard deviations.
_POINTS = 61
_LEVEL_SPANNED = 0.995
_FEWEST_POINTS = 3


@dataclass(frozen=True, eq=False, repr=False)
class Envelope(Shown):
    """An envelope has the ``results`` of several models, by their labels.

    ``gaps`` has the height of each minimum above the lowest, with ``penalty`` added for each free parameter.
    """

    results: Mapping[str, Result]
    gaps: Mapping[str, float]
    penalty: float

    @property
    def best(self) -> Result:
        """The result with the lowest penalised minimum. Its own errors know nothing of the other models."""
        return self.results[min(self.gaps, key=self.gaps.__getitem__)]

    def _fits(self) -> list[Fit]:
        return [record_of(result).fit("An envelope") for result in self.results.values()]

    def _over_models(self, job: Callable[..., T], *arguments: Any) -> T:
        """Return what a job finds from the fits, their gaps and these arguments."""
        try:
            return job(self._fits(), list(self.gaps.values()), *arguments)
        except BetterMinimum as better:
            raise FitError(
                f"A profile met a minimum that is lower by {better.gain:.3g}. Give that model other starts."
            ) from None

    def interval(self, name: str, cl: float | None = None) -> tuple[float, float]:
        """Return the interval from the lowest of the profiles; one standard deviation unless ``cl`` is given."""
        return self._over_models(envelope.interval, name, cl)

    def significance(self, name: str) -> float:
        """Return √q₀, with the best model for each hypothesis."""
        return self._over_models(envelope.significance, name)

    def upper_limit(self, name: str, cl: float = 0.95) -> Limit:
        """Return the asymptotic CLs limit, with the best model at each value.

        It is refused where few events carry the signal.
        """
        return self._over_models(envelope.upper_limit, name, cl, self.penalty)

    def _profiles(self, name: str, points: Any) -> tuple[Array, dict[str, Array]]:
        """Return the points, and each model's profile there above the lowest penalised minimum."""
        if is_array(points):
            values = plain_numbers("points", points).ravel()
        else:
            count = count_of("points", points, POINTS, _FEWEST_POINTS)
            values = np.linspace(*self.interval(name, _LEVEL_SPANNED), count)
        rises = {label: result.profile(name, values).rise + self.gaps[label] for label, result in self.results.items()}
        return values, rises

    def profile(self, name: str, points: Any = _POINTS) -> tuple[Array, Array]:
        """Return the points, or as many across about three standard deviations; and the lowest profile at each."""
        values, rises = self._profiles(name, points)
        return values, np.min(list(rises.values()), axis=0)

    def plot(self, name: str, ax: Any = None) -> Any:
        """Draw each model's profile of this parameter and their envelope, and return the Axes."""
        return report.draw_envelope(report.Canvas(ax), name, *self._profiles(name, _POINTS))

    def _is_common(self, name: str) -> bool:
        """Return whether every model determines this parameter."""
        return all(0 < result.errors.get(name, 0) < math.inf for result in self.results.values())

    def _document(self) -> Document:
        best = self.best
        common = filter(self._is_common, best.names)
        quoted = {name: Quoted(best.values[name], best.errors[name], self.interval(name)) for name in common}
        return report.envelope_document(self.gaps, [fit.fitted for fit in self._fits()], quoted)
