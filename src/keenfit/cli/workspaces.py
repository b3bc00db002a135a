"""The command for workspaces: one fit with its tests, or a scan of all the signals in a patch set."""

from __future__ import annotations

import os
import warnings
from typing import Any, NamedTuple

from keenfit.analyses.exclusions import Tests, exclusion, tested
from keenfit.analyses.fitting import fit
from keenfit.analyses.workspace import Workspace
from keenfit.cli.options import Shared
from keenfit.cli.output import check_outputs, kind_of, write_files
from keenfit.cli.parsing import refuse_idle
from keenfit.cli.sources import connected
from keenfit.cli.streams import print_out
from keenfit.cli.wording import in_options
from keenfit.errors import FitWarning, InputError
from keenfit.files.workspaces import parsed_json
from keenfit.files.writing import write_atomically, write_table
from keenfit.report.exclusions import exclusion_table
from keenfit.report.text import for_terminal
from keenfit.results.exclusion import Exclusion
from keenfit.results.result import described


class Request(NamedTuple):
    file: str
    patch: str | None
    signal: str | None
    measurement: str | None
    cls: bool
    upper_limit: bool
    toys: int | None
    table: str | None


def run_workspace(request: Request, shared: Shared) -> int:
    """Returns the exit status."""
    inputs = [os.path.expanduser(name) for name in (request.file, request.patch) if name]
    check_outputs(inputs, [(key, getattr(shared, key)) for key in ("table", "plot", "report", "save")])
    patch = None if request.patch is None else parsed_json(request.patch, "")[0]
    is_scan = isinstance(patch, dict) and request.signal is None
    _check_effects(request, shared, is_scan)
    with connected(shared.scheduler) as client, warnings.catch_warnings(action="ignore", category=FitWarning):
        options = {"toys": request.toys, "rng": shared.seed or 0, "executor": client}
        job = _scan if is_scan else _one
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
    if shared.save or shared.report:
        raise InputError("--save and --report are for one fit: choose it with --signal. A scan has --table and --plot.")
    wanted: Any = {"cls": request.cls or not request.upper_limit, "upper_limit": request.upper_limit}
    scan = exclusion(request.file, patches, measurement=request.measurement, **wanted, **options, **shared.choices())
    try:
        print_out(f"{scan}\n")
    finally:
        _write_table(scan, request.table)
        if shared.plot is not None:
            from keenfit.report.plots.canvas import rendered
            from keenfit.report.plots.exclusions import draw_exclusion

            picture = rendered(lambda canvas: draw_exclusion(canvas, scan.labels, scan.rows), kind_of(shared.plot))
            write_atomically(shared.plot, picture)
    return int(any(row.best is None for row in scan))


def _one(request: Request, patch: Any, shared: Shared, options: dict[str, Any]) -> int:
    cost = Workspace(request.file, patch=patch, signal=request.signal, measurement=request.measurement)
    if cost.poi is None and (request.cls or request.upper_limit or request.table):
        raise InputError(
            "The workspace has no signal to test: its parameter of interest is in no sample. Give --patch."
        )
    result, lines = fit(cost, **shared.choices(), check=False), list[str]()
    try:
        findings = tuple(one._replace(message=in_options(one.message)) for one in result.findings)
        result = described(result, findings=findings)
        if result.valid and cost.poi is not None:
            row = tested(result, cost.poi, Tests(request.cls, request.upper_limit, options))
            lines += [f"For {cost.poi} = 1: {row.cls}"] * request.cls + [
                f"{cost.poi} {row.limit}"
            ] * request.upper_limit
            lines += [row.note] * bool(row.note)
            _write_table(
                Exclusion((), (row._replace(name=request.signal or request.patch or request.file),)), request.table
            )
    finally:  # the fit is worth having even if a test of it fails
        try:
            print_out("\n\n".join([str(result), *map(for_terminal, lines)]) + "\n")
        finally:
            write_files(result, [], shared)
    return int(not result.valid)


def _write_table(scan: Exclusion, path: str | None) -> None:
    if path is not None:
        write_table(path, *exclusion_table(scan.labels, scan.rows))
