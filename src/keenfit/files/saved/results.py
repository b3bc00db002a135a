"""A result as a JSON file. It holds numbers and text only, and nothing in it is executed."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from keenfit.errors import Finding, InputError
from keenfit.files.saved.models import curve_from, curve_record
from keenfit.files.saved.schema import SavedResult, pair, reals
from keenfit.files.saved.strict_json import encoded
from keenfit.files.writing import write_atomically
from keenfit.inference.estimate import Curve, Quality, SetCurves, Summary
from keenfit.inference.records import Saved
from keenfit.solve.estimate import Estimate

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
        return _saved(msgspec.convert(record, SavedResult))
    except (ValueError, OverflowError, msgspec.ValidationError) as error:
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


def _saved(record: SavedResult) -> Saved:
    estimate = _estimate(record)
    for key in ("states", "fractions", "intervals", "priors"):
        if unknown := set(getattr(record, key)).difference(estimate.names):
            raise ValueError(f"{key} names {min(unknown)!r}, which is no parameter")
    chi2, pvalue = (None if value is None else float(value) for value in (record.chi2, record.pvalue))
    if (chi2 or 0) < 0 or (pvalue or 0) < 0 or not set(record.intervals_shown) <= record.intervals.keys():
        raise ValueError("its goodness of fit, or an interval that it shows, is impossible")
    intervals, fractions, priors = (
        {name: pair(ends) for name, ends in own.items()} for own in (record.intervals, record.fractions, record.priors)
    )
    summary = Summary(
        title=record.title,
        data=record.data,
        estimate=estimate,
        valid=record.valid,
        fmin=float(record.fmin),
        statistic=record.statistic,
        quality=Quality(chi2, record.ndof, pvalue),
        findings=tuple(Finding(*msgspec.structs.astuple(one)) for one in record.findings),
        states=record.states,
        fractions=fractions,
        intervals={name: intervals[name] for name in record.intervals_shown},
        priors=priors,
    )
    curves: Sequence[Curve | None] = [
        None if one is None else curve_from(one, estimate.names, estimate.values) for one in record.models
    ]
    if estimate.blocks is not None and record.models_repeated is not None:
        curves = SetCurves(curves, record.models_repeated, estimate.blocks >= 0)
        if curves.sets > len(estimate.names) or any(
            one and one.places.max(initial=0) >= len(estimate.names)
            for one in (curves[-1 - j] for j in range(len(curves.first)))
        ):
            raise ValueError("its data sets do not match its parameters")
    labels = [""] * len(curves) if record.part_names is None else record.part_names
    if len(labels) != len(curves):
        raise ValueError("its part names do not match its models")
    return Saved(
        summary, curves, labels, intervals, None if record.pulls is None else reals(record.pulls), record.pulls_left_out
    )


def _estimate(record: SavedResult) -> Estimate:
    if not 0 < len(set(record.names)) == (size := len(record.names)):
        raise ValueError("it has no names, or some twice")
    plain = Estimate(
        record.names, *(reals(one, size) for one in (record.values, record.covariance_root, record.unknown_errors))
    )
    if record.version == 1 or (record.version > 2 and record.own_roots is None):
        return plain
    if record.own_roots is None or record.blocks is None or len(record.blocks) != size:
        raise ValueError("its blocks do not match its names")
    ties = None if record.ties is None else reals(record.ties, size)
    return plain._replace(own=reals(record.own_roots, size), blocks=np.array(record.blocks, np.int64), ties=ties)
