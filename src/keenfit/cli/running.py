"""The steps that every command takes."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import typer

from keenfit.analyses.fitting import fit, fit_straight_line
from keenfit.cli.folders import Outcome, failure_of, outcome_of, show_all, table_of
from keenfit.cli.options import Shared
from keenfit.cli.output import Fitted, show, write_files
from keenfit.cli.parsing import refuse_idle
from keenfit.cli.paths import check_paths, expanded, for_file
from keenfit.cli.points import place_of_point
from keenfit.cli.scheduler import connected
from keenfit.cli.sources import Source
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

# A profile may meet a better minimum, whose own profiles may do so again. This many are followed.
_MOST_BETTER_MINIMA = 5
_CODES_ABOUT_POINTS = ("outlier", "leverage", "collapsed")


class _Job(NamedTuple):
    """What is done with each file. ``build`` makes its cost, and ``choices`` are the arguments of ``fit``."""

    shared: Shared
    choices: dict[str, Any]
    quantities: dict[str, Expression]
    build: Callable[[Source], Cost]
    is_line: bool
    resample: Resample | None
    is_alone: bool


def run(
    files: Sequence[str],
    shared: Shared,
    build: Callable[[Source], Cost],
    formula: str = "",
    is_line: bool = False,
    resample: Resample | None = None,
) -> None:
    """Fit the cost that ``build`` makes of each file, show and write the results, and exit with the worst status."""
    if formula:
        _check_formula(formula)
    paths = expanded(files)
    is_alone = paths == list(files[:1])
    job = _Job(shared, shared.choices(), shared.quantities(), build, is_line, resample, is_alone)
    check_paths(paths, shared, is_alone)
    _check_effects(shared, is_alone)
    outcomes: list[Outcome] = []
    with connected(shared.scheduler), warnings.catch_warnings(action="ignore", category=FitWarning):
        try:
            if is_alone:
                _run_one(job, paths[0], outcomes)
            else:
                _run_all(job, paths, outcomes)
        finally:  # a reader that stops early, such as head, must not cost the table
            if shared.table is not None and outcomes:
                write_table(shared.table, *table_of(outcomes))
    raise typer.Exit(max(outcome.status for outcome in outcomes))


def _check_formula(formula: str) -> None:
    """Refuse a formula that cannot be read, before any file is."""
    if os.path.isfile(formula) and not formula.isidentifier():
        raise InputError(f"The formula comes last, after the files; but {formula} is a file.")
    parse(formula)


def _check_effects(shared: Shared, is_alone: bool) -> None:
    """Refuse the options whose work nothing would use or show."""
    shared.check_figure_options()
    if shared.bootstrap is None:
        refuse_idle({"--seed": shared.seed}, "without --bootstrap")
    if not (is_alone or shared.table or shared.json or shared.report):
        unshown = {"--bootstrap": shared.bootstrap, "--intervals": shared.intervals and shared.save is None}
        refuse_idle(unshown, "on several files without --table, --json or --report to show it")


def _run_one(job: _Job, path: str, outcomes: list[Outcome]) -> None:
    """Fit one file and show it in full. Its outcome is added to the list, even if showing it fails."""
    shared = job.shared
    try:
        fitted = _fitted(job, path)
    except (InputError, FitError) as error:
        if shared.table is not None and not os.path.exists(shared.table):  # a failure does not replace a table
            outcomes.append(failure_of(path, error))
        raise
    outcomes.append(outcome_of(path, fitted))
    try:
        show(fitted, shared.json)
    finally:
        write_files(fitted.result, fitted.more(), for_file(shared, path))


def _run_all(job: _Job, paths: Sequence[str], outcomes: list[Outcome]) -> None:
    """Fit each file, add its outcome to the list, and show a row for each. A failure does not stop the others."""
    with progress("Files", len(paths)) as advance:
        for path in paths:
            try:
                fitted = _fitted(job, path)
                write_files(fitted.result, fitted.more(), for_file(job.shared, path))
                outcomes.append(outcome_of(path, fitted))
            except (InputError, FitError, OSError) as error:
                outcomes.append(failure_of(path, error))
            advance(1)
    show_all(outcomes, job.shared.json)


def _fitted(job: _Job, path: str) -> Fitted:
    """Read and fit one file, and work out all else that the options ask for."""
    shared = job.shared
    source = Source(path, shared, job.is_alone)
    with source.with_places():
        cost = job.build(source)
    source.check_roles()
    _check_quantities(job.quantities, cost)
    if job.is_line and not any(job.choices.values()):
        result = fit_straight_line(cost, check=False)
    else:
        result = fit(cost, **job.choices, check=False)
    if shared.intervals:
        result = _with_intervals(result)
    replicas = None
    if shared.bootstrap and result.valid:
        replicas = result.bootstrap(shared.bootstrap, job.resample or _resampled(cost), rng=shared.seed or 0)
    findings = tuple(_for_the_command(finding, source) for finding in result.findings)
    result = described(result, data=source.description(), findings=findings)
    derived = {name: result.derive(quantity) for name, quantity in job.quantities.items()}
    return Fitted(result, source, replicas, derived, result.peaks() if _has_table_of_peaks(result) else None)


def _has_table_of_peaks(result: Result) -> bool:
    """Return whether a valid fit has the numbered peaks that ``peaks(...)`` makes."""
    curves = filter(None, record_of(result).curves)
    return result.valid and any(numbered_peaks(curve.prediction.model.root) for curve in curves)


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
    """Return a valid result with its intervals; or that of a better minimum, if a profile meets one."""
    for _ in range(_MOST_BETTER_MINIMA):
        try:
            return result.with_intervals() if result.valid else result
        except FitError as error:
            result = error.result or result
    return result.with_intervals()


def _resampled(cost: Cost) -> Resample:
    """Return what a bootstrap learns most from. For exact templates, that is the error that their fit leaves out."""
    term = cost.terms[0]
    if not isinstance(term, Stacked) or not term.templates_are_counted:
        return "data"
    return "templates" if term.templates_are_exact else "both"


def _for_the_command(finding: Finding, source: Source) -> Finding:
    """Return a finding with its advice in the command's options, and its points as places in the file."""
    message = in_options(finding.message)
    if finding.code in _CODES_ABOUT_POINTS and not (source.streamed or source.is_histogram):
        message += f" In the file: {listed(place_of_point(source, point) for point in finding.points)}."
    return finding._replace(message=message)
