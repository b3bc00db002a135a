"""The functions that fit: ``fit``, ``fit_line``, ``fit_many`` and ``minimize``."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from keenfit import inference, results
from keenfit.containers.refusals import plain_numbers
from keenfit.costs.cost import Cost
from keenfit.costs.fidelity import check_at
from keenfit.costs.least_squares.cost import LeastSquares
from keenfit.costs.preparation import prepare
from keenfit.data.arrays import column_names, number_of
from keenfit.data.blind_numbers import refuse_blind
from keenfit.data.sizes import DATA, count_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import Finding, FitError, InputError, listed, warn
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.assessment.verdict import failures
from keenfit.inference.blinding.censorship import Censor
from keenfit.inference.blinding.gate import Gate
from keenfit.inference.blinding.offsets import NOT_BLIND, Blinding, blinding_of, secrets_of
from keenfit.inference.blinding.rules import censored_findings
from keenfit.inference.records.fitted import FitRecord
from keenfit.inference.records.record import Record
from keenfit.minima.line import solve_line
from keenfit.minima.related_starts import own_start
from keenfit.minima.request import Searching, parameter_space
from keenfit.minima.solution import Solutions
from keenfit.results.result import Result
from keenfit.search.strategy import solve_rows, with_phases_wrapped
from keenfit.solve.space import ParameterSpace

LINE = "intercept + slope*x"
_MANY_PARAMETERS = 400  # from which a sum is quicker to fit as a global fit, with no matrix of them all
_MANY_TERMS = 24  # from which it is quicker to search as one
_MOST_ROWS_NAMED = 5  # in a warning
Values = Mapping[str, Any] | None
Limits = Mapping[str, tuple[Any, Any]] | None


def _result(fitted: FitRecord, check: bool, blinding: Blinding = NOT_BLIND) -> Result:
    """Return the result of a fit, and give its warnings. With ``check``, raise it if it is not valid."""
    gate: Gate[Record] = Gate(fitted, blinding)
    result = Result(gate)

    def judge(record: Record) -> Sequence[Finding]:
        if check and not record.valid:
            raise FitError("\n".join(finding.message for finding in failures(fitted.goodness)), result)
        return record.warnings()

    for finding in gate.ask("fit", judge, censored_findings):
        warn(finding.message)
    return result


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
        ``{name: (low, high)}``, with None for an open end. They replace a shape's natural limits. A name may also
        be a linear combination of parameters, such as ``"a - 2*b"``.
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
    if shared is None:
        cost = prepare(cost, batch=False)
    secrets = None if blind is None else secrets_of(blind, prepare(cost, None).names, fixed)
    start = own_start(start, cost, fixed)
    if not secrets:
        return _result(_minimum(cost, shared, start, limits, fixed, search), check)
    record = Censor(cost.names, secrets).run(partial(_minimum, cost, shared, start, limits, fixed, search))
    return _result(record, check, blinding_of(secrets, record.estimate.names, record.estimate.errors))


def _minimum(
    cost: Cost, shared: Sequence[str] | None, start: Values, limits: Limits, fixed: Values, search: Searching
) -> FitRecord:
    """Return the record of the fit, which is repeated if its model proves at the minimum not to be the user's."""
    if shared is not None:
        from keenfit.inference.pooling.of_batch import layout_of_batch
        from keenfit.inference.pooling.record import PooledRecord

        layout = layout_of_batch(cost, shared, start, limits, fixed, search)
        return PooledRecord(layout, layout.given, search)
    if len(cost.terms) > 2 and len(cost.names) >= _MANY_PARAMETERS:
        from keenfit.inference.pooling.sums import pooled_record

        pooled = pooled_record(cost, *parameter_space(cost, start, limits, fixed, search), search)
        if pooled is not None:
            return pooled
    while True:
        space, given = parameter_space(cost, start, limits, fixed, search)
        found = with_phases_wrapped(_solved(cost, space, given, search))
        fitted = Fit(found, given, searches=search is not False)
        cost = check_at(found.cost, fitted.values, lambda: fitted.solution.errors)  # noqa: B023
        if cost is found.cost:
            return FitRecord(fitted)


def _solved(cost: Cost, space: ParameterSpace, given: Array, search: Searching) -> Solutions:
    """Return the best minimum of a cost without rows."""
    if len(cost.terms) >= _MANY_TERMS:
        from keenfit.inference.pooling.sums import searched_as_sets

        found = searched_as_sets(cost, space, given, search)
        if found is not None:
            return found
    return solve_rows(cost, space, given, search)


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
    names = column_names(x) or ()
    if len(names) > 1 and "x" not in names:
        raise InputError("fit_line takes one column as x.")
    return fit_straight_line(LeastSquares(LINE, x, y, yerr, xerr=xerr, relative=relative, scatter=scatter), check)


def fit_straight_line(cost: Cost, check: bool) -> Result:
    """Return the fit of a line's cost that has just been made, so that its arrays need no check for changes."""
    if cost.extent.batch is not None:
        cost = prepare(cost, batch=False)
    space, given = parameter_space(cost, None, None, None, False)
    exact = solve_line(cost, space)
    found = solve_rows(cost, space, given, "auto") if exact is None else Solutions.of(exact)
    return _result(FitRecord(Fit(found, given)), check)


def fit_many(
    cost: Cost,
    *,
    start: Values = None,
    limits: Limits = None,
    fixed: Values = None,
    search: Searching = "auto",
    executor: Any = None,
    blind: Mapping[str, str | tuple[str, float]] | None = None,
) -> results.Ensemble:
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
    cost = prepare(cost, batch=True)
    secrets = None if blind is None else secrets_of(blind, cost.names, fixed)
    start = own_start(start, cost, fixed)
    job = partial(_study, cost, start, limits, fixed, search, executor)
    study = Censor(cost.names, secrets).run(job) if secrets else job()
    _warn_of_rows(study)
    blinding = blinding_of(secrets, study.names, study.errors) if secrets else NOT_BLIND
    return results.Ensemble(Gate(study, blinding))


def _study(
    cost: Cost, start: Values, limits: Limits, fixed: Values, search: Searching, executor: Any
) -> inference.Study:
    """Return the fits of all the rows, which are repeated if the model proves there not to be the user's."""
    from keenfit.minima.row_request import row_spaces

    while True:
        study = inference.fit_rows(cost, row_spaces(cost, start, limits, fixed, search), search, executor)
        checked = inference.check_rows(cost, study)
        if checked is cost:
            return study
        cost = checked


def _warn_of_rows(study: inference.Study) -> None:
    """Warn of the rows that fit badly, and of those that have a better minimum."""
    codes = study.outcomes.codes.tolist()

    def named(rows: Sequence[int]) -> str:
        return f"{len(rows):,} of {len(codes):,} rows ({listed(rows, _MOST_ROWS_NAMED)})"

    poor = inference.poor_rows(study)
    if poor:
        warn(
            f"The model does not describe the data in {named(poor)}, so their errors mean little. Print or plot the"
            f" result of one: fits[{poor[0]}]."
        )
    rivalled = [row for row, own in enumerate(codes) if "better-minimum" in own]
    if rivalled:
        warn(
            f"In {named(rivalled)} another minimum is lower, but was not taken. The result of one says where it is:"
            f" fits[{rivalled[0]}]."
        )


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
    from keenfit.costs.function.calls import call_by_names, call_in_order
    from keenfit.costs.function.cost import function_cost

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
