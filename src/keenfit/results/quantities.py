"""Derived values and the table of peaks, as users get them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from keenfit.errors import encodable, optional_module
from keenfit.report.document import Cell, Document, Grid, Paragraph
from keenfit.report.rounding import measured
from keenfit.report.shown import Shown


class Minimum(NamedTuple):
    """One minimum of a fit: the ``values`` there, and the ``gap`` in χ² by which it lies above the fit's own."""

    values: Mapping[str, Any]
    gap: float


class Measured(NamedTuple):
    """A value and its standard error. It unpacks as a pair, and prints rounded to its error."""

    value: Any
    error: Any

    def __repr__(self) -> str:
        if not np.ndim(self.value):
            return encodable(str(measured(*self)))
        # NumPy lays out an array of the places, and each place that it prints stands for that value with its error.
        places = np.arange(np.size(self.value)).reshape(np.shape(self.value))
        formatter: Any = {"int": lambda place: str(measured(self.value.flat[place], self.error.flat[place]))}
        return encodable(np.array2string(places, separator=", ", formatter=formatter))


class Peak(NamedTuple):
    """Where a peak is highest, its height above the rest of the model, its full width at half of that, and its area."""

    position: Measured
    height: Measured
    fwhm: Measured
    area: Measured


@dataclass(frozen=True, eq=False, repr=False)
class Peaks(Shown):
    """The peaks of a model in order of position, each as a ``Peak``. They print as a table."""

    rows: tuple[Peak, ...]
    note: str = ""

    def __iter__(self) -> Iterator[Peak]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Peak:
        return self.rows[index]

    def _document(self) -> Document:
        rows: list[list[Cell]] = [[str(number), *starmap(measured, peak)] for number, peak in enumerate(self.rows, 1)]
        table = Grid("", ["peak", *Peak._fields], rows)
        return [table, Paragraph(self.note)] if self.note else [table]

    def to_frame(self) -> Any:
        """Return a pandas data frame with a row for each peak, and columns such as ``area`` and ``area_error``."""
        names = [name + ending for name in Peak._fields for ending in ("", "_error")]
        table = np.reshape(self.rows, (len(self), -1))
        return optional_module("pandas", "to_frame", "pandas").DataFrame(table, range(1, len(self) + 1), names)
