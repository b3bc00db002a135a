"""The command for workspaces: one fit with its tests, or a scan of all the signals in a patch set."""

from __future__ import annotations

import os
import warnings
from typing import Any, NamedTuple

from keenfit import report
from keenfit.analyses.exclusions import Tests, exclusion, tested
from keenfit.analyses.fitting import fit
from keenfit.analyses.workspace import Workspace
from keenfit.cli.options import Shared
from keenfit.cli.output import write_figure, write_files
from keenfit.cli.parsing import refuse_idle
from keenfit.cli.paths import check_outputs, outputs_of
from keenfit.cli.scheduler import connected
from keenfit.cli.status import NOT_VALID, VALID
from keenfit.cli.streams import print_out
from keenfit.cli.wording import in_options
from keenfit.errors import FitWarning, InputError
from keenfit.files.workspaces import parsed_json
from keenfit.files.writing import write_table
from keenfit.inference.hypotheses.exclusion import SignalTest
from keenfit.report.exclusions import exclusion_table
from keenfit.report.text import for_terminal
from keenfit.results.result import described


class Request(NamedTuple):
    """The arguments that only the command for workspaces has."""

    file: str
    patch: str | None
    signal: str | None
    measurement: str | None
    cls: bool
    upper_limit: bool
    toys: int | None


def run_workspace(request: Request, shared: Shared) -> int:
    """Fit one signal or scan them all, and return the exit status."""
    inputs = [os.path.expanduser(name) for name in (request.file, request.patch) if name]
    check_outputs(inputs, outputs_of(shared, ["table", "plot", "report", "save"]))
    patch = None
    if request.patch is not None:
        patch, _ = parsed_json(request.patch, "")
    is_scan = isinstance(patch, dict) and request.signal is None
    _check_effects(request, shared, is_scan)
    with connected(shared.scheduler) as client, warnings.catch_warnings(action="ignore", category=FitWarning):
        options = {"toys": request.toys, "rng": shared.seed or 0, "executor": client}
        job = _scan if is_scan else _fit_one
        return job(request, patch, shared, options)


def _check_effects(request: Request, shared: Shared, is_scan: bool) -> None:
    """Refuse the options that this kind of run would not use."""
    shared.check_figure_options()
    if request.toys == 0:
        refuse_idle({"--seed": shared.seed}, "beside --toys 0")
    if is_scan:
        refuse_idle({"--logy": shared.logy}, "on a scan of all the signals, without --signal")
    elif not (request.cls or request.upper_limit):
        of_tests = {"--toys": request.toys, "--seed": shared.seed, "--scheduler": shared.scheduler}
        refuse_idle(of_tests, "without --cls or --upper-limit")
    elif request.toys == 0:
        refuse_idle({"--scheduler": shared.scheduler}, "on one fit with --toys 0")


def _scan(request: Request, patches: Any, shared: Shared, options: dict[str, Any]) -> int:
    """Test all the signals of a patch set, and return the exit status."""
    if shared.save or shared.report:
        raise InputError("--save and --report are for one fit: choose it with --signal. A scan has --table and --plot.")
    scan = exclusion(
        request.file,
        patches,
        measurement=request.measurement,
        cls=request.cls or not request.upper_limit,
        upper_limit=request.upper_limit,
        **options,
        **shared.choices(),
    )
    try:
        print_out(f"{scan}\n")
    finally:
        if shared.table is not None:
            write_table(shared.table, *exclusion_table(scan.labels, scan.rows))
        if shared.plot is not None:
            write_figure(shared.plot, lambda canvas: report.draw_exclusion(canvas, scan.labels, scan.rows))
    return VALID if all(row.best is not None for row in scan) else NOT_VALID


def _fit_one(request: Request, patch: Any, shared: Shared, options: dict[str, Any]) -> int:
    """Fit a workspace with at most one signal, test that, and return the exit status."""
    cost = Workspace(request.file, patch=patch, signal=request.signal, measurement=request.measurement)
    if cost.poi is None and (request.cls or request.upper_limit or shared.table):
        raise InputError(
            "The workspace has no signal to test: its parameter of interest is in no sample. Give --patch."
        )
    result = fit(cost, **shared.choices(), check=False)
    lines: list[str] = []
    try:
        findings = tuple(finding._replace(message=in_options(finding.message)) for finding in result.findings)
        result = described(result, findings=findings)
        if result.valid and cost.poi is not None:
            row = tested(result, cost.poi, Tests(request.cls, request.upper_limit, options))
            lines = _lines_of(row, cost.poi)
            if shared.table is not None:
                name = request.signal or request.patch or request.file
                write_table(shared.table, *exclusion_table((), [row._replace(name=name)]))
    finally:  # the fit is worth having even if a test of it fails
        try:
            print_out("\n\n".join([str(result), *map(for_terminal, lines)]) + "\n")
        finally:
            write_files(result, [], shared)
    return VALID if result.valid else NOT_VALID


def _lines_of(row: SignalTest, poi: str) -> list[str]:
    """Return what is printed of a signal's tests."""
    lines = []
    if row.cls is not None:
        lines.append(f"For {poi} = 1: {row.cls}")
    if row.limit is not None:
        lines.append(f"{poi} {row.limit}")
    if row.note:
        lines.append(row.note)
    return lines
