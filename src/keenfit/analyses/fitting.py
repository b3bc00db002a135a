"""fit, fit_line, fit_many and minimize."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from keenfit.containers.refusals import plain_numbers
from keenfit.costs.cost import Cost
from keenfit.costs.fidelity import check_at
from keenfit.costs.least_squares.cost import LeastSquares
from keenfit.costs.preparation import prepare
from keenfit.data.arrays import column_names, number_of
from keenfit.data.blind_numbers import refuse_blind
from keenfit.data.sizes import DATA, count_of
from keenfit.errors import Finding, FitError, FitWarning, InputError, listed
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.assessment.verdict import failures
from keenfit.inference.censorship import Censor
from keenfit.inference.records import FitRecord, Record
from keenfit.minima.line import solve_line
from keenfit.minima.request import Searching, own_start, parameter_space
from keenfit.minima.solution import Solutions
from keenfit.results.result import Result
from keenfit.search.strategy import solve_rows, with_phases_wrapped

if TYPE_CHECKING:
    from keenfit.results.ensemble import Ensemble

LINE = "intercept + slope*x"
_MANY_PARAMETERS = 400  # from which a sum is fitted like a global fit, with no matrix of them all
Values = Mapping[str, Any] | None
Limits = Mapping[str, tuple[Any, Any]] | None


def _result(fitted: FitRecord, check: bool, request: Any = None) -> Result:
    """Return the result, blind if that was requested, once its failure is raised and its warnings are given."""
    if request:
        from keenfit.inference.blinding import Blinding, BlindRecord

        record = BlindRecord(fitted, Blinding.of(request, fitted.estimate.names, fitted.estimate.errors))
        with record.censor.gate(stacklevel=3):
            result, findings = _judged(record, fitted, check)
    else:
        result, findings = _judged(fitted, fitted, check)
    for finding in findings:
        warnings.warn(finding.message, FitWarning, stacklevel=3)
    return result


def _judged(shown: Record, fitted: FitRecord, check: bool) -> tuple[Result, list[Finding]]:
    """Return the result and the findings to warn of. With ``check``, raise FitError for a fit that is not valid."""
    result = Result(shown)
    if check and not shown.valid:
        raise FitError("\n".join(finding.message for finding in failures(fitted.goodness)), result)
    return result, shown.warnings()


def _gate(names: Sequence[str], blind: Collection[str] | None, stacklevel: int = 2) -> AbstractContextManager[None]:
    """Return the context that keeps blind values out of exceptions and warnings, if there are any."""
    return Censor(names, blind).gate(stacklevel) if blind else nullcontext()


def _blinding_request(cost: Cost, blind: Any, fixed: Any) -> Any:
    from keenfit.inference.blinding import request_of

    return request_of(blind, cost.names, fixed)


def fit(
    cost: Cost,
    *,
    start: Values = None,
    limits: Limits = None,
    fixed: Values = None,
    shared: Sequence[str] | None = None,
    search: Searching = "auto",
    check: bool = True,
    blind: Mapping[str, str | tuple[str, float]] | None = None,
) -> Result:
    """Minimise a cost. The same call gives the same answer every time.

    Parameters
    ----------
    cost
        ``LeastSquares``, ``Unbinned``, ``Binned``, ``Templates``, ``Workspace``, or a sum of them and of constraints.
    start
        Start values, for any or none of the parameters. The values of a related fit will do, with its other names.
    limits
        ``{name: (low, high)}``, with None for an open end. They replace a shape's natural limits.
    fixed
        ``{name: value}`` for the parameters to hold. None frees one that a workspace fixes.
    shared
        For a global fit of a cost that ``fit_many`` would take: the parameters that all its data sets have in common.
        Each set has its own of the others, whose starts, limits and fixed values may be arrays.
    search
        ``"auto"`` looks for the best minimum when ``start`` leaves out a free parameter, or when the fit from the start
        fails, ends on a limit, fits badly or has a faint peak. True always looks, and False never.
    check
        With False, a fit that cannot be trusted is returned, with ``valid`` False, instead of raised.
    blind
        ``{name: phrase}``: every number for that parameter is shifted by a hidden offset that the phrase fixes.
        ``(phrase, size)`` sets how large it may be. Starts and limits are in true values.

    Raises
    ------
    InputError
        For bad input.
    FitError
        For a fit whose numbers cannot be trusted. It carries the result.

    Examples
    --------
    >>> result = fit(LeastSquares("a*exp(-x/tau)", [0, 1, 2, 3], [8.1, 3.9, 2.1, 1.0], 0.1))
    >>> round(result.values["tau"], 2)
    1.43
    """
    cost = cost if shared is not None else prepare(cost, batch=False)
    hidden = None if blind is None else _blinding_request(prepare(cost, None), blind, fixed)
    start = own_start(start, cost, fixed)
    if not hidden:
        return _result(_minimum(cost, shared, start, limits, fixed, search), check)
    with _gate(cost.names, hidden):
        record = _minimum(cost, shared, start, limits, fixed, search)
    return _result(record, check, hidden)


def _minimum(
    cost: Cost, shared: Sequence[str] | None, start: Values, limits: Limits, fixed: Values, search: Searching
) -> FitRecord:
    """Return the record of the fit, which is repeated if its model proves at the minimum not to be the user's."""
    if shared is not None or (len(cost.terms) > 2 and len(cost.names) >= _MANY_PARAMETERS):
        from keenfit.inference.pooling.layout import layout_of_batch, layout_of_sum
        from keenfit.inference.pooling.record import PooledRecord

        request = start, limits, fixed, search
        if layout := layout_of_sum(cost, *request) if shared is None else layout_of_batch(cost, shared, *request):
            return PooledRecord(layout, layout.given, search)
    while True:
        space, given = parameter_space(cost, start, limits, fixed, search)
        found = with_phases_wrapped(solve_rows(cost, space, given, search))
        fitted = Fit(found, given, searches=search is not False)
        cost = check_at(found.cost, fitted.values, lambda: fitted.solution.errors)  # noqa: B023
        if cost is found.cost:
            return FitRecord(fitted)


def fit_line(
    x: Any,
    y: Any,
    yerr: Any = None,
    *,
    xerr: Any = None,
    relative: Any = None,
    scatter: str | None = None,
    check: bool = True,
) -> Result:
    """The straight line ``intercept + slope*x``: in closed form, or York's if x has errors too.

    The arguments are those of ``LeastSquares`` and ``fit``.

    Examples
    --------
    >>> line = fit_line([0, 1, 2, 3], [1.1, 2.9, 5.1, 6.9], 0.1)
    >>> round(line.values["slope"], 2), line.ndof
    (1.96, 2)
    """
    if len(names := column_names(x) or ()) > 1 and "x" not in names:
        raise InputError("fit_line takes one column as x.")
    cost = LeastSquares(LINE, x, y, yerr, xerr=xerr, relative=relative, scatter=scatter)
    return _result(FitRecord(fit_straight_line(cost)), check)


def fit_straight_line(cost: Cost) -> Fit:
    """Of a cost that has just been made, whose arrays need no second pass to show that they are unchanged."""
    cost = cost if cost.extent.batch is None else prepare(cost, batch=False)
    space, given = parameter_space(cost, None, None, None, False)
    exact = solve_line(cost, space)
    return Fit(solve_rows(cost, space, given, "auto") if exact is None else Solutions.of(exact), given)


def fit_many(
    cost: Cost,
    *,
    start: Values = None,
    limits: Limits = None,
    fixed: Values = None,
    search: Searching = "auto",
    executor: Any = None,
    blind: Mapping[str, str | tuple[str, float]] | None = None,
) -> Ensemble:
    """Fit each row of a cost whose data has one more leading axis. A bad row fails alone.

    Arrays without that axis are shared by all the fits, and events may be a list of arrays. The other arguments are
    those of ``fit``; a start, a limit or a fixed value may have an entry for each row. ``executor`` is a
    ``concurrent.futures`` executor or a Dask client to spread the work over.

    Examples
    --------
    >>> fits = fit_many(LeastSquares("a*x", [1, 2, 3], [[1, 2, 3], [2, 4, 6]], 0.1))
    >>> fits.values["a"].round(6)
    array([1., 2.])
    """
    from keenfit.inference.ensembles.findings import poor_rows
    from keenfit.inference.ensembles.studies import check_rows, fit_rows
    from keenfit.minima.row_request import row_spaces
    from keenfit.results.ensemble import Ensemble

    cost = prepare(cost, batch=True)
    hidden, start = None if blind is None else _blinding_request(cost, blind, fixed), own_start(start, cost, fixed)
    with _gate(cost.names, hidden):
        while True:
            study = fit_rows(cost, row_spaces(cost, start, limits, fixed, search), search, executor)
            checked = check_rows(cost, study)
            if checked is cost:
                break
            cost = checked
        rows = poor_rows(study)
    if rows:
        message = (
            f"The model does not describe the data in {len(rows):,} of {cost.extent.batch:,} rows ({listed(rows, 5)}),"
            f" so their errors mean little. Print or plot the result of one: fits[{rows[0]}]."
        )
        warnings.warn(message, FitWarning, stacklevel=2)
    if rows := [k for k, codes in enumerate(study.outcomes.codes.tolist()) if codes and "better-minimum" in codes]:
        message = (
            f"In {len(rows):,} of {cost.extent.batch:,} rows ({listed(rows, 5)}) another minimum is lower, but was not"
            f" taken. The result of one says where it is: fits[{rows[0]}]."
        )
        warnings.warn(message, FitWarning, stacklevel=2)
    if hidden:
        from keenfit.inference.blinding import Blinding

        study = study.blinded(Blinding.of(hidden, study.names, study.errors))
    return Ensemble(study)


def minimize(
    function: Callable[..., float],
    start: Mapping[str, float] | Sequence[float],
    *,
    errordef: float = 1.0,
    ndata: int | None = None,
    limits: Limits = None,
    fixed: Values = None,
    check: bool = True,
) -> Result:
    """Minimise a function of your own, and take errors from its curvature.

    Parameters
    ----------
    function
        ``f(a, b)`` if ``start`` is a mapping; ``f(array)`` if it is a sequence, and the names are then x0, x1, ...
        ``f(*p)`` gets the values in the order of ``start``.
    errordef
        The rise that is one standard deviation: 1 for χ² or −2 ln L, 0.5 for −ln L.
    ndata
        The number of points, if the function is a χ². The result then has ``ndof`` and ``pvalue``.

    Examples
    --------
    >>> result = minimize(lambda a: ((a - 3) / 0.5) ** 2, {"a": 0})
    >>> round(result.values["a"], 6), round(result.errors["a"], 6)
    (3.0, 0.5)
    """
    from keenfit.costs.function import call_by_names, call_in_order, function_cost

    if not callable(function):
        raise InputError(f"minimize takes a function, not {type(function).__name__}. To minimise a cost, use fit.")
    if not 0 < number_of("errordef", errordef) < math.inf:
        raise InputError(f"errordef is {errordef}; it must be above 0.")
    if isinstance(start, Mapping):
        values = start
        call = call_by_names(function, list(start), list(fixed or ()))
    else:
        refuse_blind("start", start)
        values = {f"x{k}": value for k, value in enumerate(np.atleast_1d(plain_numbers("start", start)))}
        call = call_in_order(function, tuple(values))
    count = None if ndata is None else count_of("ndata", ndata, DATA)
    cost = function_cost(call, float(errordef), count)
    space, given = parameter_space(cost, values, limits, fixed, False)
    return _result(FitRecord(Fit(solve_rows(cost, space, given, False), given), float(errordef)), check)
