"""The fits of the same events, unbinned and in several binnings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from keenfit import report
from keenfit.inference.binnings import compare_to_unbinned
from keenfit.inference.estimate import ByName, Summary
from keenfit.report.document import Document
from keenfit.report.shown import Shown
from keenfit.results.result import Result, record_of


@dataclass(frozen=True, repr=False)
class Binnings(Shown):
    """The fits are ``results["unbinned"]``, and ``results[20]`` for 20 bins. They print as a table, and plot."""

    results: Mapping[Any, Result]

    @property
    def shifts(self) -> Mapping[Any, Mapping[str, float]]:
        """How far each parameter lies from the unbinned fit in each binning, in that fit's errors."""
        unbinned = self.results["unbinned"]
        free = [name for name in unbinned.names if unbinned.errors[name]]

        def shifts_of(binned: Result) -> Mapping[str, float]:
            return ByName(
                {name: (binned.values[name] - unbinned.values[name]) / unbinned.errors[name] for name in free}
            )

        return {key: shifts_of(result) for key, result in self.results.items() if result is not unbinned}

    def _summaries(self) -> dict[str, Summary]:
        labels = [key if key == "unbinned" else f"{key} bins" for key in self.results]
        return {label: record_of(result).summary for label, result in zip(labels, self.results.values(), strict=True)}

    def _document(self) -> Document:
        summaries = self._summaries()
        return report.binnings_document(summaries, compare_to_unbinned(summaries))

    def plot(self, ax: Any = None) -> Any:
        """Draw each parameter in each binning, over the unbinned fit's error band, and return the Axes."""
        return report.draw_binnings(report.Canvas(ax), compare_to_unbinned(self._summaries()))
