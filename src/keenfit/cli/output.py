"""What a command prints and writes."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keenfit import report, results
from keenfit.cli.options import Shared
from keenfit.cli.sources import Source
from keenfit.cli.streams import print_out
from keenfit.errors import InputError
from keenfit.files.formats.parquet_folders import files_matching
from keenfit.files.reading import file_and_object
from keenfit.files.saved.strict_json import encoded
from keenfit.files.writing import write_atomically
from keenfit.report.document import Document, Grid
from keenfit.report.rounding import measured
from keenfit.report.text import as_text
from keenfit.results.ensemble import Ensemble
from keenfit.results.quantities import Measured, Peaks
from keenfit.results.result import Result, record_of

_FIGURES = ("png", "pdf", "svg", "eps", "jpg", "jpeg", "tif", "tiff", "webp")
_FOR_EACH_FILE = ("plot", "report", "save")


class Fitted(NamedTuple):
    """All that the command has found in one file."""

    result: Result
    source: Source
    replicas: Ensemble | None
    derived: Mapping[str, Measured]
    peaks: Peaks | None

    def more(self) -> Document:
        """What is shown below the summary."""
        rows: Any = [[name, measured(*pair)] for name, pair in self.derived.items()]
        parts = [block for one in (self.peaks, self.replicas) if one is not None for block in one._document()]
        return [Grid("", ["derived", "value ± error"], rows), *parts] if rows else parts

    def record(self) -> dict[str, Any]:
        record = _record(self.result, self.replicas, self.source)
        if self.derived:
            record["derived"] = {name: tuple(pair) for name, pair in self.derived.items()}
        if self.peaks:
            record["peaks"] = [{name: tuple(pair) for name, pair in peak._asdict().items()} for peak in self.peaks]
        return record


def for_file(shared: Shared, file: str) -> Shared:
    """With the file's name in place of {} in the paths of the outputs."""
    path, inner = file_and_object(file)
    stem = "_".join(filter(None, [Path(path.removesuffix(".gz")).stem, (inner or "").replace("/", "_")]))
    return replace(shared, **{key: own.replace("{}", stem) for key in _FOR_EACH_FILE if (own := getattr(shared, key))})


def check_paths(files: Sequence[str], shared: Shared, is_alone: bool) -> None:
    if not is_alone and (bare := [key for key in _FOR_EACH_FILE if "{}" not in (getattr(shared, key) or "{}")]):
        path = Path(getattr(shared, bare[0]))
        raise InputError(f"With several files, --{bare[0]} needs {{}} for each one's name: '{path.with_stem('{}')}'.")
    inputs = [one for file in files for one in ([0] if file == "-" else files_matching(file_and_object(file)[0]))]
    outputs = [(key, getattr(for_file(shared, file), key)) for file in files for key in _FOR_EACH_FILE]
    check_outputs(inputs, [*outputs, ("table", shared.table)])


def check_outputs(files: Sequence[Any], outputs: Iterable[tuple[str, str | None]]) -> None:
    """Before the fit, so that no work is lost. Each output is the name of its option, and its path."""
    inputs, taken = _identities(files), set[Path]()
    for key, path in ((key, path) for key, path in outputs if path is not None):
        target = Path(os.path.realpath(os.path.expanduser(path)))
        if inputs & _identities([target]):
            raise InputError(f"--{key} {path} would overwrite the input. Choose another name.")
        if target in taken:
            raise InputError(f"Two outputs would both be written to {path}. Give each its own name.")
        if os.path.isdir(target) or not os.path.isdir(target.parent):
            problem = "is a folder" if os.path.isdir(target) else "is in a folder that does not exist"
            raise InputError(f"--{key} {path} {problem}.")
        if key == "plot" and kind_of(path) not in _FIGURES:
            raise InputError(f"--plot {path} must end in one of: {', '.join('.' + kind for kind in _FIGURES)}.")
        taken.add(target)


def _identities(files: Sequence[Any]) -> set[tuple[int, int]]:
    found = set()
    for file in files:
        with contextlib.suppress(OSError):
            status = os.stat(file)
            found.add((status.st_dev, status.st_ino))
    return found


def kind_of(path: str) -> str:
    return Path(path).suffix[1:].lower()


def show(fitted: Fitted, as_json: bool) -> None:
    if as_json:
        print_out(encoded(fitted.record(), not_finite=lambda _: None))
    else:
        print_out("\n\n".join([str(fitted.result), *([as_text(more)] if (more := fitted.more()) else [])]) + "\n")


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


def write_files(result: Result, more: Document, shared: Shared) -> None:
    if shared.save is not None:
        result.save(shared.save)
    if shared.plot is None and shared.report is None:
        return
    options = report.Options(shared.logx, shared.logy or None)
    if shared.plot is not None:
        write_atomically(
            shared.plot,
            report.rendered(lambda canvas: results.draw_result(result, canvas, options), kind_of(shared.plot)),
        )
    if shared.report is not None:
        write_atomically(shared.report, results.page_of(result, options, more).encode())
