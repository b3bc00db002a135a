"""Several models of the same data, side by side."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.comparing import refuse_other_data
from keenfit.errors import InputError, optional_module
from keenfit.inference.hypotheses import comparison
from keenfit.report.document import Cell, Document, Grid, Paragraph, shortened
from keenfit.report.rounding import decimals, number
from keenfit.report.shown import Shown
from keenfit.results.result import Result, record_of


class Row(NamedTuple):
    """``pvalue`` is that of the nearest simpler model that this one holds, which is ``against``."""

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
    """A ``rows`` entry for each fit, from the fewest free parameters to the most. It prints as a table."""

    rows: tuple[Row, ...]
    results: Mapping[str, Result]

    @property
    def pvalue(self) -> float | None:
        """Of two nested fits: the chance that the richer one gains this much if the simpler is right. Else None."""
        if len(self.rows) > 2:
            raise InputError("pvalue belongs to two fits. With more, each of .rows has its own.")
        return self.rows[1].pvalue

    @property
    def best(self) -> Result:
        """The fit with the lowest AIC."""
        return self.results[min(self.rows, key=lambda row: row.aic).name]

    def _document(self) -> Document:
        least_aic, least_bic = np.min([(row.aic, row.bic) for row in self.rows], axis=0)
        rows: list[list[Cell]] = [
            [
                shortened(row.name, 40),
                number(row.parameters),
                number(row.fmin, 6),
                decimals(row.aic - least_aic),
                decimals(row.bic - least_bic),
                "" if row.pvalue is None else number(row.pvalue, 2),
            ]
            for row in self.rows
        ]
        notes = [
            f"{shortened(row.name, 40)} against {shortened(row.against, 40)}: "
            f"{'no test, since ' * (row.pvalue is None)}{row.note}."
            for row in self.rows[1:]
        ]
        header = ["model", "parameters", "minimum", "ΔAIC", "ΔBIC", "p"]
        advice = "A lower AIC or BIC is better. A small p speaks against the simpler model."
        return [Grid("", header, rows), *map(Paragraph, [*notes, advice])]

    def to_frame(self) -> Any:
        """A pandas data frame of the rows."""
        return optional_module("pandas", "to_frame", "pandas").DataFrame(self.rows).set_index("name")


def _name_of(result: Result) -> str:
    record = record_of(result)
    if record.estimate.blocks is not None:
        return f"sharing {', '.join(record.main_names)}"
    curves = [curve for curve in record.curves if curve] if len(record.labels) == 1 else []
    return (record.labels[0] or curves[0].prediction.model.text) if curves else ", ".join(result.names)


def compare(*results: Any) -> Comparison:
    """Set fits of the same data side by side, and test those that are nested.

    The test is the likelihood ratio's, or the F-test where the errors come from the scatter. A model is nested in
    another if that one can follow it exactly, however the two are written. There is no test of a part such as a peak,
    whose position means nothing where it is absent.

    Parameters
    ----------
    results
        Two or more; or one mapping from their names to them.

    Examples
    --------
    >>> x, y = [0, 1, 2, 3, 4], [0.1, 1.1, 3.9, 9.2, 15.9]
    >>> rich, simple = (fit(LeastSquares(model, x, y, 0.2)) for model in ("a + b*x + c*x^2", "a + c*x^2"))
    >>> compare(simple, rich).pvalue > 0.05
    True
    """
    given = results[0] if len(results) == 1 and isinstance(results[0], Mapping | list | tuple) else results
    fits = list(given.values() if isinstance(given, Mapping) else given)
    if len(fits) < 2 or not all(isinstance(one, Result) for one in fits):
        raise InputError("compare takes two or more results, or a mapping from their names to them.")
    names = [*map(str, given)] if isinstance(given, Mapping) else [*map(_name_of, fits)]
    names = [name if names.count(name) == 1 else f"{name} ({k})" for k, name in enumerate(names, 1)]
    for name, result in zip(names, fits, strict=True):
        if record_of(result).blind_names:
            raise InputError("A comparison would show how far a blind parameter is from the other model's.")
        refuse_other_data(*(comparison.cost_of(record_of(one)) for one in (fits[0], result)))
        if not result.valid or result.aic is None:
            cause = "has weights or a robust loss, so it is no likelihood" if result.valid else "is not valid"
            raise InputError(f"The fit of {name} {cause}, and cannot be compared.")
    counts = {
        name: int(np.count_nonzero(record_of(one).estimate.errors)) for name, one in zip(names, fits, strict=True)
    }
    named, rows = dict(zip(names, fits, strict=True)), list[Row]()
    for name in sorted(names, key=counts.__getitem__):
        tests = []
        for other in reversed(rows):
            simple, rich = (record_of(named[one]) for one in (other.name, name))
            tests.append((comparison.nesting(simple, rich, (other.parameters, counts[name])), other.name))
            if tests[-1][0].pvalue is not None:
                break
        (pvalue, note), against = tests[-1 if tests[-1][0].pvalue is not None else 0] if tests else ((None, ""), "")
        rows.append(Row(name, counts[name], named[name].fmin, named[name].aic, named[name].bic, pvalue, against, note))
    return Comparison(tuple(rows), named)
