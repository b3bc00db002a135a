"""What a command prints and writes."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keenfit.cli.options import Shared
from keenfit.cli.sources import Source
from keenfit.cli.streams import print_out
from keenfit.ensemble import Ensemble
from keenfit.errors import InputError
from keenfit.files.formats.parquet_sets import files_matching
from keenfit.files.reading import file_and_object
from keenfit.files.saved.strict_json import encoded
from keenfit.files.writing import write_atomically
from keenfit.result import Result, record_of

_FIGURES = ("png", "pdf", "svg", "eps", "jpg", "jpeg", "tif", "tiff", "webp")


def check_paths(file: str, shared: Shared) -> None:
    inputs = [0] if file == "-" else files_matching(file_and_object(file)[0])
    check_outputs(inputs, plot=shared.plot, report=shared.report, save=shared.save)


def check_outputs(files: Sequence[Any], **paths: str | None) -> None:
    """Before the fit, so that no work is lost."""
    outputs = {f"--{key}": path for key, path in paths.items() if path is not None}
    targets = {option: Path(os.path.realpath(os.path.expanduser(path))) for option, path in outputs.items()}
    inputs = _identities(files)
    for option, target in targets.items():
        if inputs & _identities([target]):
            raise InputError(f"{option} {outputs[option]} would overwrite the input. Choose another name.")
        if list(targets.values()).count(target) > 1:
            raise InputError(f"Two outputs would both be written to {outputs[option]}. Give each its own name.")
        if os.path.isdir(target) or not os.path.isdir(target.parent):
            problem = "is a folder" if os.path.isdir(target) else "is in a folder that does not exist"
            raise InputError(f"{option} {outputs[option]} {problem}.")
    if (plot := paths.get("plot")) is not None and kind_of(plot) not in _FIGURES:
        raise InputError(f"--plot {plot} must end in one of: {', '.join('.' + kind for kind in _FIGURES)}.")


def _identities(files: Sequence[Any]) -> set[tuple[int, int]]:
    found = set()
    for file in files:
        with contextlib.suppress(OSError):
            status = os.stat(file)
            found.add((status.st_dev, status.st_ino))
    return found


def kind_of(path: str) -> str:
    return Path(path).suffix[1:].lower()


def show(result: Result, replicas: Ensemble | None, source: Source, as_json: bool) -> None:
    if as_json:
        print_out(encoded(_record(result, replicas, source), not_finite=lambda _: None))
    else:
        print_out("\n\n".join(str(one) for one in (result, replicas) if one is not None) + "\n")


def _record(result: Result, replicas: Ensemble | None, source: Source) -> dict[str, Any]:
    members = ("names", "values", "errors", "valid", "chi2", "ndof", "reduced_chi2", "pvalue", "fmin", "fractions")
    record = {name: getattr(result, name) for name in (*members, "covariance", "correlation")}
    record |= {"findings": [f._asdict() for f in result.findings], "columns": source.used, "notes": source.notes}
    if intervals := record_of(result).summary.intervals:
        record["intervals"] = intervals
    if replicas is not None:
        record["bootstrap"] = {
            "replicas": len(replicas),
            "valid": replicas.valid.sum(),
            "errors": dict(zip(result.names, np.sqrt(replicas.spread.diagonal()), strict=True)),
            "spread": replicas.spread,
            "total_covariance": replicas.total_covariance,
        }
    return record


def write_files(result: Result, replicas: Ensemble | None, shared: Shared) -> None:
    if shared.save is not None:
        result.save(shared.save)
    if shared.plot is None and shared.report is None:
        return
    from keenfit.report.plots.canvas import rendered
    from keenfit.report.plots.fits import Options
    from keenfit.report.sheets import draw, page

    record, options = record_of(result), Options(shared.logx, shared.logy or None)
    if shared.plot is not None:
        write_atomically(shared.plot, rendered(lambda canvas: draw(record, canvas, options), kind_of(shared.plot))[0])
    if shared.report is not None:
        write_atomically(
            shared.report, page(record, options, () if replicas is None else replicas._document()).encode()
        )
