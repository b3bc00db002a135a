"""The function that sets several fits of the same data side by side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keenfit.costs.comparing import refuse_other_data
from keenfit.errors import InputError
from keenfit.inference.hypotheses.comparison import Nesting, cost_of, nesting
from keenfit.inference.records.record import Record
from keenfit.results.comparison import Comparison, Row
from keenfit.results.result import Result, record_of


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
    named = _by_name(results)
    first = next(iter(named.values()))
    for name, result in named.items():
        refuse_other_data(cost_of(_record(first)), cost_of(_record(result)))
        if not result.valid:
            raise InputError(f"The fit of {name} is not valid, and cannot be compared.")
        if result.aic is None:
            raise InputError(
                f"The fit of {name} has weights or a robust loss, so it is no likelihood, and cannot be compared."
            )
    rows: list[Row] = []
    for name in sorted(named, key=lambda name: _count_of_free(named[name])):
        result = named[name]
        assert result.aic is not None and result.bic is not None
        against, test = _nearest_test(result, {row.name: named[row.name] for row in reversed(rows)})
        count = _count_of_free(result)
        rows.append(Row(name, count, result.fmin, result.aic, result.bic, test.pvalue, against, test.method))
    return Comparison(tuple(rows), named)


def _record(result: Result) -> Record:
    return record_of(result, "A comparison")


def _count_of_free(result: Result) -> int:
    return int(np.count_nonzero(_record(result).estimate.errors))


def _by_name(arguments: Sequence[Any]) -> dict[str, Result]:
    """Return the results that ``compare`` was given, each under a name of its own."""
    is_collection = len(arguments) == 1 and isinstance(arguments[0], Mapping | list | tuple)
    given = arguments[0] if is_collection else arguments
    results = list(given.values() if isinstance(given, Mapping) else given)
    if len(results) < 2 or not all(isinstance(result, Result) for result in results):
        raise InputError("compare takes two or more results, or a mapping from their names to them.")
    names = list(map(str, given) if isinstance(given, Mapping) else map(_name_of, results))
    names = [name if names.count(name) == 1 else f"{name} ({number})" for number, name in enumerate(names, 1)]
    return dict(zip(names, results, strict=True))


def _name_of(result: Result) -> str:
    """Return a name for a fit that was given none: what it shares, its label, its model, or its parameters."""
    record = _record(result)
    if record.estimate.blocks is not None:
        return f"sharing {', '.join(record.main_names)}"
    curve = record.curves[0] if len(record.labels) == 1 else None
    if curve is None:
        return ", ".join(result.names)
    return record.labels[0] or curve.prediction.model.text


def _nearest_test(rich: Result, simpler: Mapping[str, Result]) -> tuple[str, Nesting]:
    """Return the name of the first simpler fit that is nested in the rich one, and the test against it.

    If none is, the answer has the first of them and the reason.
    """
    untested = []
    for name, simple in simpler.items():
        test = nesting(_record(simple), _record(rich), (_count_of_free(simple), _count_of_free(rich)))
        if test.pvalue is not None:
            return name, test
        untested.append((name, test))
    return untested[0] if untested else ("", Nesting(None, ""))
