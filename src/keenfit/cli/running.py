"""The steps that every command takes."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import typer

from keenfit.analyses.fitting import fit, fit_straight_line
from keenfit.cli.folders import Outcome, expanded, outcome_of, show_all, table_of
from keenfit.cli.options import Shared
from keenfit.cli.output import Fitted, check_paths, for_file, show, write_files
from keenfit.cli.parsing import refuse_idle
from keenfit.cli.points import place_of_point
from keenfit.cli.sources import Source, connected
from keenfit.cli.wording import in_options
from keenfit.costs.cost import Cost
from keenfit.costs.experiment import Stacked
from keenfit.costs.simulation import Resample
from keenfit.engine.ir.graph import walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.runtime.progress import progress
from keenfit.engine.trace.tracing import Expression
from keenfit.errors import Finding, FitError, FitWarning, InputError, listed, suggest
from keenfit.files.writing import write_table
from keenfit.models.formula import parse
from keenfit.models.shapes.spectra import numbered_peaks
from keenfit.results.result import Result, described, record_of


def run(
    files: Sequence[str],
    shared: Shared,
    build: Callable[[Source], Cost],
    formula: str = "",
    line: bool = False,
    resample: Resample | None = None,
) -> None:
    if formula and os.path.isfile(formula) and not formula.isidentifier():
        raise InputError(f"The formula comes last, after the files; but {formula} is a file.")
    if formula:
        parse(formula)
    paths = expanded(files)
    is_alone = paths == list(files[:1])
    job = partial(_fitted, shared, shared.choices(), shared.quantities(), build, line, resample, is_alone)
    check_paths(paths, shared, is_alone)
    _check_effects(shared, is_alone)
    outcomes: list[Outcome] = []
    with connected(shared.scheduler), warnings.catch_warnings(action="ignore", category=FitWarning):
        try:
            if is_alone:
                _run_one(job, paths[0], shared, outcomes)
            else:
                _run_all(job, paths, shared, outcomes)
        finally:  # a reader that stops early, such as head, must not cost the table
            if shared.table is not None and outcomes:
                write_table(shared.table, *table_of(outcomes))
    raise typer.Exit(max(one.status for one in outcomes))


def _check_effects(shared: Shared, is_alone: bool) -> None:
    """Refuse the options whose work nothing would use or show."""
    shared.check_figure_options()
    if shared.bootstrap is None:
        refuse_idle({"--seed": shared.seed}, "without --bootstrap")
    if not (is_alone or shared.table or shared.json or shared.report):
        unshown = {"--bootstrap": shared.bootstrap, "--intervals": shared.intervals and shared.save is None}
        refuse_idle(unshown, "on several files without --table, --json or --report to show it")


def _run_one(job: Callable[[str], Fitted], path: str, shared: Shared, outcomes: list[Outcome]) -> None:
    try:
        fitted = job(path)
    except (InputError, FitError) as error:
        outcomes += [_failed(path, error)] * (shared.table is not None and not os.path.exists(shared.table))
        raise
    outcomes.append(outcome_of(path, fitted))
    try:
        show(fitted, shared.json)
    finally:
        write_files(fitted.result, fitted.more(), for_file(shared, path))


def _run_all(job: Callable[[str], Fitted], paths: Sequence[str], shared: Shared, outcomes: list[Outcome]) -> None:
    with progress("Files", len(paths)) as advance:
        for path in paths:
            try:
                fitted = job(path)
                write_files(fitted.result, fitted.more(), for_file(shared, path))
                outcomes.append(outcome_of(path, fitted))
            except (InputError, FitError, OSError) as error:
                outcomes.append(_failed(path, error))
            advance(1)
    show_all(outcomes, shared.json)


def _failed(path: str, error: Exception) -> Outcome:
    return Outcome(path, 1 if isinstance(error, FitError) else 2, {}, {"valid": False}, in_options(str(error)))


def _fitted(
    shared: Shared,
    choices: dict[str, Any],
    quantities: dict[str, Expression],
    build: Callable[[Source], Cost],
    line: bool,
    resample: Resample | None,
    is_alone: bool,
    path: str,
) -> Fitted:
    source = Source(path, shared, is_alone)
    with source.with_places():
        cost = build(source)
    source.check_roles()
    _check_quantities(quantities, cost)
    if line and not any(choices.values()):
        result = fit_straight_line(cost, check=False)
    else:
        result = fit(cost, **choices, check=False)
    replicas = None
    if shared.intervals and result.valid:
        result = _with_intervals(result)
    if shared.bootstrap and result.valid:
        replicas = result.bootstrap(shared.bootstrap, resample or _resampled(cost), rng=shared.seed or 0)
    findings = tuple(_with_lines(one._replace(message=in_options(one.message)), source) for one in result.findings)
    result = described(result, data=source.description(), findings=findings)
    derived = {name: result.derive(quantity) for name, quantity in quantities.items()}
    has_peaks = any(curve and numbered_peaks(curve.prediction.model.root) for curve in record_of(result).curves)
    return Fitted(result, source, replicas, derived, result.peaks() if has_peaks and result.valid else None)


def _check_quantities(quantities: dict[str, Expression], cost: Cost) -> None:
    """Refuse, before the fit, a --derive that has the name of a parameter or uses a name that nothing has."""
    known = list(cost.names)
    for name, quantity in quantities.items():
        if name in cost.names:
            raise InputError(f"--derive {name} would hide the parameter of that name. Choose another.")
        for node in walk([quantity.node]):
            if node.op is Op.SYMBOL and node.payload not in known:
                raise InputError(
                    f"--derive {name} uses {node.payload!r}, which is no parameter and no earlier --derive."
                    f" {suggest(node.payload, known)}"
                )
        known.append(name)


def _with_intervals(result: Result) -> Result:
    """Of the better minimum, if a profile meets one."""
    for _ in range(5):
        try:
            return result.with_intervals() if result.valid else result
        except FitError as error:
            result = error.result or result
    return result.with_intervals()


def _resampled(cost: Cost) -> Resample:
    """What tells most: for exact templates, the error that their fit leaves out."""
    if not isinstance(term := cost.terms[0], Stacked) or not term.templates_are_counted:
        return "data"
    return "templates" if term.templates_are_exact else "both"


def _with_lines(finding: Finding, source: Source) -> Finding:
    if finding.code not in ("outlier", "leverage", "collapsed") or source.streamed or source.is_histogram:
        return finding
    places = listed(place_of_point(source, point) for point in finding.points)
    return finding._replace(message=f"{finding.message} In the file: {places}.")
