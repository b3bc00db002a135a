"""Several models of the same data, side by side."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from keenfit.errors import InputError, optional_module
from keenfit.report.document import Cell, Document, Grid, Paragraph, shortened
from keenfit.report.rounding import DIGITS_WITHOUT_ERROR, chance, decimals, number
from keenfit.report.shown import Shown
from keenfit.report.sizes import LONGEST_IN_A_CELL
from keenfit.results.result import Result


class Row(NamedTuple):
    """A row has one fit. Its ``pvalue`` is that of the nearest simpler model that it holds, which is ``against``."""

    name: str
    parameters: int
    fmin: float
    aic: float
    bic: float
    pvalue: float | None
    against: str
    note: str


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Shown):
    """A comparison has one of its ``rows`` for each fit, the fewest free parameters first. It prints as a table."""

    rows: tuple[Row, ...]
    results: Mapping[str, Result]

    @property
    def pvalue(self) -> float | None:
        """The chance that the richer of two nested fits gains this much if the simpler is right; else None."""
        if len(self.rows) > 2:
            raise InputError("pvalue belongs to two fits. With more, each of .rows has its own.")
        return self.rows[1].pvalue

    @property
    def best(self) -> Result:
        """The fit with the lowest AIC."""
        return self.results[min(self.rows, key=lambda row: row.aic).name]

    def _cells(self, row: Row) -> list[Cell]:
        return [
            shortened(row.name, LONGEST_IN_A_CELL),
            number(row.parameters),
            number(row.fmin, DIGITS_WITHOUT_ERROR),
            decimals(row.aic - min(other.aic for other in self.rows)),
            decimals(row.bic - min(other.bic for other in self.rows)),
            "" if row.pvalue is None else chance(row.pvalue),
        ]

    def _document(self) -> Document:
        header = ["model", "parameters", "minimum", "ΔAIC", "ΔBIC", "p"]
        table = Grid("", header, [self._cells(row) for row in self.rows])
        advice = Paragraph("A lower AIC or BIC is better. A small p speaks against the simpler model.")
        return [table, *map(_how_tested, self.rows[1:]), advice]

    def to_frame(self) -> Any:
        """Return a pandas data frame of the rows."""
        return optional_module("pandas", "to_frame", "pandas").DataFrame(self.rows).set_index("name")


def _how_tested(row: Row) -> Paragraph:
    pair = f"{shortened(row.name, LONGEST_IN_A_CELL)} against {shortened(row.against, LONGEST_IN_A_CELL)}"
    method = f"no test, since {row.note}" if row.pvalue is None else row.note
    return Paragraph(f"{pair}: {method}.")
