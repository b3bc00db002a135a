"""The steps that every command takes."""

from __future__ import annotations

import warnings
from collections.abc import Callable

import typer

from keenfit.cli.options import Shared
from keenfit.cli.output import check_paths, show, write_files
from keenfit.cli.sources import Source, connected
from keenfit.costs.cost import Cost
from keenfit.costs.simulation import Resample
from keenfit.costs.templates.term import TemplatesTerm
from keenfit.errors import Finding, FitError, FitWarning, listed
from keenfit.fitting import fit, fit_straight_line
from keenfit.inference.records import FitRecord
from keenfit.result import Result, record_of


def run(
    file: str, shared: Shared, build: Callable[[Source], Cost], line: bool = False, resample: Resample | None = None
) -> None:
    choices = shared.choices()
    check_paths(file, shared)
    source = Source(file, shared)
    with connected(shared.scheduler), warnings.catch_warnings(action="ignore", category=FitWarning):
        with source.with_places():
            cost = build(source)
        source.check_roles()
        if line and not any(choices.values()):
            result = Result(FitRecord(fit_straight_line(cost)))
        else:
            result = fit(cost, **choices, check=False)
        replicas = None
        if shared.intervals and result.valid:
            result = _with_intervals(result)
        if shared.bootstrap and result.valid:
            replicas = result.bootstrap(shared.bootstrap, resample or _resampled(cost), rng=shared.seed)
        findings = tuple(_with_lines(finding, source) for finding in result.findings)
        result = Result(record_of(result).described(data=source.description(), findings=findings))
        try:
            show(result, replicas, source, shared.json)
        finally:  # a reader that stops early, such as head, must not cost the files
            write_files(result, replicas, shared)
    raise typer.Exit(0 if result.valid else 1)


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
    if not isinstance(term := cost.terms[0], TemplatesTerm) or not all(term.templates.counted):
        return "data"
    return "templates" if term.templates_are_exact else "both"


def _with_lines(finding: Finding, source: Source) -> Finding:
    if finding.code not in ("outlier", "leverage", "collapsed") or source.streamed or source.is_histogram:
        return finding
    return finding._replace(
        message=f"{finding.message} In the file: {listed(map(source.table.place, finding.points))}."
    )
