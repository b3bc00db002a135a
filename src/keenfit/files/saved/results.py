"""A result is saved as a JSON file, which holds numbers and text only. Nothing in it is executed."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from keenfit.errors import Finding, InputError
from keenfit.files.saved.models import curve_from, curve_record
from keenfit.files.saved.schema import Pair, SavedResult, pair, reals
from keenfit.files.saved.strict_json import encoded
from keenfit.files.writing import cause_of, write_atomically
from keenfit.inference.estimate import Curve, Interval, Quality, SetCurves, Summary
from keenfit.inference.records.record import Saved
from keenfit.solve.estimate import Estimate

FORMAT = "keenfit result"
# A result is written in the lowest version that holds it, so that an older keenfit can read it where possible.
_PLAIN = 1
_WITH_BLOCKS = 2  # those of a global fit
_WITH_CATEGORIES = 3  # whose ranges are single values
VERSION = _WITH_CATEGORIES
MAX_BYTES = 256 << 20
_OPENING_BYTES = 100  # of a file, within which FORMAT stands


def write_saved(path: str | os.PathLike[str], saved: Saved) -> None:
    """Write a result to a file."""
    contents = encoded(_record_of(saved), not_finite=repr).encode()
    if len(contents) > MAX_BYTES:
        raise InputError(f"The result would take more than {MAX_BYTES >> 20} MiB, the limit for a saved one.")
    write_atomically(path, contents)


def _record_of(saved: Saved) -> dict[str, Any]:
    """Return the entries of a result's file, which `SavedResult` lists."""
    summary = saved.summary
    estimate = summary.estimate
    # The data sets of a global fit share their models, so those of the first stand for all.
    curves = saved.curves.first if isinstance(saved.curves, SetCurves) else saved.curves
    record: dict[str, Any] = {
        "format": FORMAT,
        "version": _lowest_version(estimate, curves),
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
        "intervals": {**summary.skewed_intervals, **saved.intervals},
        "pieces": {name: interval.pieces for name, interval in saved.intervals.items() if len(interval.pieces) > 1},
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
    return record


def _lowest_version(estimate: Estimate, curves: Sequence[Curve | None]) -> int:
    if any(curve.prediction.lowering.categories for curve in curves if curve):
        return _WITH_CATEGORIES
    return _PLAIN if estimate.own is None else _WITH_BLOCKS


def read_saved(path: str | os.PathLike[str]) -> Saved:
    """Return the result in a file, of any version up to `VERSION`."""
    source = os.fspath(path)
    record = _parsed(source)
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise InputError(f"{source} is not a saved keenfit result. Those are written by save() and by --save.")
    version = record.get("version")
    if type(version) is int and version > VERSION:
        raise InputError(
            f"{source} has format version {version}, and this keenfit reads up to version {VERSION}. Upgrade keenfit."
        )
    try:
        return _saved(msgspec.convert(record, SavedResult))
    except (ValueError, OverflowError, msgspec.ValidationError) as error:
        raise InputError(f"{source} is damaged: {str(error).rstrip('.')}.") from None


def _parsed(source: str) -> Any:
    """Return the JSON in a file, or None if the file is neither JSON nor the beginning of a saved result."""
    try:
        with Path(source).expanduser().open("rb") as file:
            contents = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"{source} cannot be read: {cause_of(error)}.") from error
    if len(contents) > MAX_BYTES:
        raise InputError(f"{source} is larger than {MAX_BYTES >> 20} MiB, the limit for a saved result.")
    try:
        return json.loads(contents)
    except (ValueError, RecursionError) as error:
        if FORMAT.encode() in contents[:_OPENING_BYTES]:
            raise InputError(f"{source} is damaged or cut short: {error}.") from None
        return None


def _saved(record: SavedResult) -> Saved:
    """Return the result in a record whose entries have the right types. Raise ValueError if they do not agree."""
    estimate = _estimate(record)
    _check_names(record)
    summary = _summary(record, estimate)
    curves = _curves(record, estimate)
    labels = [""] * len(curves) if record.part_names is None else record.part_names
    if len(labels) != len(curves):
        raise ValueError("its part names do not match its models")
    pulls = None if record.pulls is None else reals(record.pulls)
    return Saved(summary, curves, labels, _intervals(record), pulls, record.pulls_left_out)


def _estimate(record: SavedResult) -> Estimate:
    """Return the values and the roots of their covariance, with the blocks of a global fit."""
    size = len(record.names)
    if size == 0 or len(set(record.names)) < size:
        raise ValueError("it has no names, or some twice")
    values = reals(record.values, size)
    plain = Estimate(record.names, values, reals(record.covariance_root, size), reals(record.unknown_errors, size))
    if record.version == _PLAIN or (record.version > _WITH_BLOCKS and record.own_roots is None):
        return plain
    if record.own_roots is None or record.blocks is None or len(record.blocks) != size:
        raise ValueError("its blocks do not match its names")
    ties = None if record.ties is None else reals(record.ties, size)
    return plain._replace(own=reals(record.own_roots, size), blocks=np.array(record.blocks, np.int64), ties=ties)


def _check_names(record: SavedResult) -> None:
    """Raise ValueError if an entry that goes by parameter names something else."""
    for key in ("states", "fractions", "intervals", "priors"):
        unknown = set(getattr(record, key)).difference(record.names)
        if unknown:
            raise ValueError(f"{key} names {min(unknown)!r}, which is no parameter")


def _intervals(record: SavedResult) -> dict[str, Interval]:
    """Return the intervals with their pieces. Raise ValueError if those do not span their interval in order."""
    found = {name: Interval(*pair(ends)) for name, ends in record.intervals.items()}
    for name, pieces in record.pieces.items():
        whole = Interval.of(map(pair, pieces)) if pieces else None
        if whole is None or whole != found.get(name):
            raise ValueError(f"the pieces of {name!r} do not match its interval")
        found[name] = whole
    return found


def _summary(record: SavedResult, estimate: Estimate) -> Summary:
    """Return what a result shows when it is printed. Refuse a record whose numbers no fit could have had."""
    chi2 = None if record.chi2 is None else float(record.chi2)
    pvalue = None if record.pvalue is None else float(record.pvalue)
    is_negative = any(value is not None and value < 0 for value in (chi2, pvalue))
    is_beyond_certain = pvalue is not None and pvalue > 1
    if is_negative or is_beyond_certain or not set(record.intervals_shown) <= record.intervals.keys():
        raise ValueError("its goodness of fit, or an interval that it shows, is impossible")
    skewed = [name for finding in record.findings if finding.code == "asymmetric" for name in finding.parameters]
    intervals = _intervals(record)
    return Summary(
        title=record.title,
        data=record.data,
        estimate=estimate,
        valid=record.valid,
        fmin=float(record.fmin),
        statistic=record.statistic,
        quality=Quality(chi2, record.ndof, pvalue),
        findings=tuple(Finding(*msgspec.structs.astuple(finding)) for finding in record.findings),
        states=record.states,
        fractions=_pairs(record.fractions),
        intervals={name: intervals[name] for name in record.intervals_shown},
        priors=_pairs(record.priors),
        skewed_intervals={name: intervals[name] for name in skewed if name in record.intervals},
    )


def _curves(record: SavedResult, estimate: Estimate) -> Sequence[Curve | None]:
    """Return the model of each part. A global fit repeats the saved ones for each of its data sets."""
    names = estimate.names
    first = [None if model is None else curve_from(model, names, estimate.values) for model in record.models]
    if estimate.blocks is None or record.models_repeated is None:
        return first
    curves = SetCurves(first, record.models_repeated, estimate.blocks >= 0)
    of_last_set = (curves[-1 - back] for back in range(len(first)))
    if curves.sets > len(names) or any(curve and curve.places.max(initial=0) >= len(names) for curve in of_last_set):
        raise ValueError("its data sets do not match its parameters")
    return curves


def _pairs(by_name: Mapping[str, Pair]) -> dict[str, tuple[float, float]]:
    return {name: pair(ends) for name, ends in by_name.items()}
