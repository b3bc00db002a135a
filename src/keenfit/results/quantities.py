"""Derived values and the table of peaks, as users get them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from keenfit.errors import encodable, optional_module
from keenfit.report.document import Document, Grid, Paragraph
from keenfit.report.rounding import measured
from keenfit.report.shown import Shown


class Measured(NamedTuple):
    """A value and its standard error. It unpacks as a pair, and prints rounded to its error."""

    value: Any
    error: Any

    def __repr__(self) -> str:
        if not np.ndim(self.value):
            return encodable(str(measured(*self)))
        places = np.arange(np.size(self.value)).reshape(np.shape(self.value))
        shown: Any = {"int": lambda k: str(measured(self.value.flat[k], self.error.flat[k]))}
        return encodable(np.array2string(places, separator=", ", formatter=shown))


class Peak(NamedTuple):
    """Where a peak is highest, its height above the rest of the model, its full width at half of that, and its area."""

    position: Measured
    height: Measured
    fwhm: Measured
    area: Measured


@dataclass(frozen=True, eq=False, repr=False)
class Peaks(Shown):
    """A ``Peak`` for each, in order of position. It prints as a table."""

    rows: tuple[Peak, ...]
    note: str = ""

    def __iter__(self) -> Iterator[Peak]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, k: int) -> Peak:
        return self.rows[k]

    def _document(self) -> Document:
        rows: Any = [[str(k), *(measured(*one) for one in row)] for k, row in enumerate(self.rows, 1)]
        return [Grid("", ["peak", *Peak._fields], rows), *[Paragraph(self.note)] * bool(self.note)]

    def to_frame(self) -> Any:
        """A pandas data frame with a row for each peak, and columns such as ``area`` and ``area_error``."""
        names = [name + ending for name in Peak._fields for ending in ("", "_error")]
        table = np.reshape(self.rows, (len(self), -1))
        return optional_module("pandas", "to_frame", "pandas").DataFrame(table, range(1, len(self) + 1), names)
