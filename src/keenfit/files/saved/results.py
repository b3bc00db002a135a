"""A result as a JSON file. It holds numbers and text only, and nothing in it is executed."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.errors import Finding, InputError
from keenfit.files.saved.models import curve_from, curve_record
from keenfit.files.saved.strict_json import each, encoded, pair, real, reals, typed
from keenfit.files.writing import write_atomically
from keenfit.inference.estimate import Curve, Quality, SetCurves, Summary
from keenfit.inference.records import Saved
from keenfit.objective.estimate import Estimate

FORMAT = "keenfit result"
# 2 adds the blocks of a global fit, and 3 categories, whose ranges are single values. A result is written in the lowest
# version that holds it.
VERSION = 3
MAX_BYTES = 256 << 20


def write_saved(path: str | os.PathLike[str], saved: Saved) -> None:
    summary, estimate = saved.summary, saved.summary.estimate
    curves = saved.curves.first if isinstance(saved.curves, SetCurves) else saved.curves
    has_categories = any(curve.prediction.lowering.categories for curve in curves if curve)
    record: dict[str, Any] = {
        "format": FORMAT,
        "version": 3 if has_categories else 1 if estimate.own is None else 2,
        "title": summary.title,
        "data": summary.data,
        "valid": summary.valid,
        "names": estimate.names,
        "values": estimate.values,
        "errors": estimate.errors,  # for other readers; loading takes them from the root
        "covariance_root": estimate.root,
        "unknown_errors": estimate.unknown,
        "states": summary.states,
        "fractions": summary.fractions,
        "priors": summary.priors,
        "intervals": saved.intervals,
        "intervals_shown": list(summary.intervals),
        "statistic": summary.statistic,
        "fmin": summary.fmin,
        "chi2": summary.quality.chi2,
        "ndof": summary.quality.ndof,
        "pvalue": summary.quality.pvalue,
        "findings": [finding._asdict() for finding in summary.findings],
        "models": [None if curve is None else curve_record(curve) for curve in curves],
        "part_names": saved.labels,
        "pulls": saved.pulls,
        "pulls_left_out": saved.pulls_left_out,
    }
    if estimate.own is not None:
        sets = saved.curves.sets if isinstance(saved.curves, SetCurves) else None
        record |= {"own_roots": estimate.own, "blocks": estimate.blocks, "ties": estimate.ties, "models_repeated": sets}
    if len(contents := encoded(record, not_finite=repr).encode()) > MAX_BYTES:
        raise InputError(f"The result would take more than {MAX_BYTES >> 20} MiB, the limit for a saved one.")
    write_atomically(path, contents)


def read_saved(path: str | os.PathLike[str]) -> Saved:
    source = os.fspath(path)
    record = _record(source)
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise InputError(f"{source} is not a saved keenfit result. Those are written by save() and by --save.")
    if type(version := record.get("version")) is int and version > VERSION:
        raise InputError(
            f"{source} has format version {version}, and this keenfit reads up to version {VERSION}. Upgrade keenfit."
        )
    try:
        if typed(version, int) < 1:
            raise ValueError(f"there is no format version {version}")
        return _saved(record)
    except KeyError as error:
        raise InputError(f"{source} is damaged: it has no entry {error}.") from None
    except (ValueError, OverflowError) as error:
        raise InputError(f"{source} is damaged: {str(error).rstrip('.')}.") from None


def _record(source: str) -> Any:
    try:
        with Path(source).expanduser().open("rb") as file:
            contents = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"{source} cannot be read: {getattr(error, 'strerror', None) or error}.") from error
    if len(contents) > MAX_BYTES:
        raise InputError(f"{source} is larger than {MAX_BYTES >> 20} MiB, the limit for a saved result.")
    try:
        return json.loads(contents)
    except (ValueError, RecursionError) as error:
        if FORMAT.encode() in contents[:100]:
            raise InputError(f"{source} is damaged or cut short: {error}.") from None
        return None


def _saved(record: dict[str, Any]) -> Saved:
    estimate = _estimate(record)

    def by_name(key: str, read: Any) -> dict[str, Any]:
        entries = typed(record[key], dict)
        if unknown := set(entries).difference(estimate.names):
            raise ValueError(f"{key} names {min(unknown)!r}, which is no parameter")
        return {name: read(entry) for name, entry in entries.items()}

    chi2, ndof, pvalue = record["chi2"], record["ndof"], record["pvalue"]
    quality = Quality(
        None if chi2 is None else real(chi2),
        None if ndof is None else typed(ndof, int),
        None if pvalue is None else real(pvalue),
    )
    if any(value is not None and value < 0 for value in (quality.chi2, quality.pvalue)) or abs(ndof or 0) > 1e18:
        raise ValueError("its goodness of fit is impossible")
    intervals = by_name("intervals", pair)
    summary = Summary(
        title=typed(record["title"], str),
        data=typed(record["data"], str),
        estimate=estimate,
        valid=typed(record["valid"], bool),
        fmin=real(record["fmin"]),
        statistic=typed(record["statistic"], str),
        quality=quality,
        findings=tuple(map(_finding, each(record["findings"], dict))),
        states=by_name("states", lambda state: typed(state, str)),
        fractions=by_name("fractions", pair),
        intervals={name: intervals[name] for name in each(record["intervals_shown"], str)},
        priors=by_name("priors", _prior) if "priors" in record else {},
    )
    curves: Sequence[Curve | None] = [
        None if one is None else curve_from(one, estimate.names, estimate.values)
        for one in typed(record["models"], list)
    ]
    if estimate.blocks is not None and record["models_repeated"] is not None:
        curves = SetCurves(curves, typed(record["models_repeated"], int), estimate.blocks >= 0)
        if not 0 < curves.sets <= len(estimate.names) or any(
            one and one.places.max(initial=0) >= len(estimate.names)
            for one in (curves[-1 - j] for j in range(len(curves.first)))
        ):
            raise ValueError("its data sets do not match its parameters")
    pulls = None if record["pulls"] is None else reals(record["pulls"])
    labels = each(record.get("part_names", [""] * len(curves)), str)  # files from 0.1.0 have none
    if len(labels) != len(curves):
        raise ValueError("its part names do not match its models")
    return Saved(summary, curves, labels, intervals, pulls, typed(record["pulls_left_out"], bool))


def _estimate(record: dict[str, Any]) -> Estimate:
    names, rows = each(record["names"], str), each(record["covariance_root"], list)
    if len(set(names)) < len(names) or len(rows) != len(names):
        raise ValueError("its names are repeated, or do not match its covariance")
    plain = Estimate(
        names, reals(record["values"], len(names)), _matrix(rows), reals(record["unknown_errors"], len(names))
    )
    if record["version"] == 1 or (record["version"] > 2 and "own_roots" not in record):
        return plain
    own, blocks = _matrix(each(record["own_roots"], list)), np.array(each(record["blocks"], int), np.int64)
    ties = None if record["ties"] is None else _matrix(each(record["ties"], list))
    if not len(own) == len(blocks) == len(names) == len(own if ties is None else ties):
        raise ValueError("its blocks do not match its names")
    return plain._replace(own=own, blocks=blocks, ties=ties)


def _matrix(rows: Sequence[Any]) -> Array:
    width = len(rows[0]) if rows else 0
    return np.array([reals(row, width) for row in rows]).reshape(len(rows), width)


def _prior(entry: Any) -> tuple[float, float]:
    if not (known := pair(entry))[1] > 0:
        raise ValueError("a constraint has no error")
    return known


def _finding(record: dict[str, Any]) -> Finding:
    code, message = typed(record["code"], str), typed(record["message"], str)
    part = None if record["part"] is None else typed(record["part"], int)
    return Finding(code, message, each(record["parameters"], str), each(record["points"], int), part)
