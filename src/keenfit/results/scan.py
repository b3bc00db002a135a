"""The upper limits and local significances of a signal along a mass, or along any parameter that it depends on."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from keenfit import report
from keenfit.engine.ir.graph import Array
from keenfit.errors import optional_module
from keenfit.report.document import Document
from keenfit.report.shown import Shown

_EXPECTED = ("expected-2", "expected-1", "expected+0", "expected+1", "expected+2")


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Shown):
    """The tests of the parameter ``name`` at each of the ``points``, which map what was scanned to its values.

    Each array has an entry for each point, and NaN where its fit failed: the fitted ``values`` and ``errors``, the
    ``observed`` upper limit at the level ``cl``, the five ``expected`` ones, and the local ``significance``.
    """

    name: str
    points: Mapping[str, Array]
    values: Array
    errors: Array
    observed: Array
    expected: Array
    significance: Array
    cl: float

    def __len__(self) -> int:
        return len(self.values)

    @property
    def pvalue(self) -> Array:
        """The local p-values. The chance of such an excess anywhere is larger: see ``Result.significance``."""
        return np.array([math.erfc(score / math.sqrt(2)) / 2 for score in self.significance])

    def _document(self) -> Document:
        return report.scan_document(self)

    def to_frame(self) -> Any:
        """Return a pandas data frame with a row for each point."""
        columns = {
            **self.points,
            self.name: self.values,
            f"{self.name}_error": self.errors,
            "significance": self.significance,
            "observed": self.observed,
            **dict(zip(_EXPECTED, self.expected.T, strict=True)),
        }
        return optional_module("pandas", "to_frame", "pandas").DataFrame(columns)

    def plot(self, ax: Any = None) -> Any:
        """Draw the limits with their bands, and the local p-value; return the two Axes."""
        return report.draw_scan(report.Canvas(ax), self)
