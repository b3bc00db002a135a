"""Several files in one run: finding them, and the table with a row for each."""

from __future__ import annotations

import glob
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from keenfit.cli.output import Fitted
from keenfit.cli.streams import complain, print_out
from keenfit.errors import InputError
from keenfit.files.formats.parquet_folders import files_matching, is_pattern
from keenfit.files.saved.strict_json import encoded
from keenfit.report.document import Cell, Grid, Paragraph, shortened
from keenfit.report.rounding import measured, number
from keenfit.report.text import as_text

_MOST_SHOWN = 5  # values in a row on the screen
_GOODNESS = ("chi2", "ndof", "pvalue", "valid")


class Outcome(NamedTuple):
    """``values`` has none unless the fit is valid. ``record`` is its JSON, and ``reason`` says why it failed."""

    path: str
    status: int
    values: Mapping[str, tuple[float, float]]
    record: Mapping[str, Any]
    reason: str = ""
    note: str = ""

    @property
    def codes(self) -> str:
        return " ".join(dict.fromkeys(one["code"] for one in self.record.get("findings", ())))


def expanded(files: Sequence[str]) -> list[str]:
    """A folder stands for its files, and so does a pattern that the shell has left; unless they are Parquet's."""
    found = []
    for file in files:
        matches = files_matching(file) if is_pattern(file) else None
        if matches is None or any(one.lower().endswith((".parquet", ".parq", ".pq")) for one in (file, *matches)):
            found.append(file)
        elif own := files_matching(os.path.join(glob.escape(file), "*")) if os.path.isdir(file) else matches:
            found += sorted(own, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
        else:
            raise InputError(f"There is no file in {file}.")
    return found


def outcome_of(path: str, fitted: Fitted) -> Outcome:
    result = fitted.result
    if not result.valid:
        return Outcome(path, 1, {}, fitted.record(), result.findings[0].message)
    values = {name: (result.values[name], result.errors[name]) for name in result.names} | dict(fitted.derived)
    for k, peak in enumerate(fitted.peaks or (), 1):
        values |= {f"{name}{k}": getattr(peak, name) for name in ("height", "fwhm") if f"{name}{k}" not in values}
    return Outcome(path, 0, values, fitted.record(), note=fitted.peaks.note if fitted.peaks else "")


def _names(outcomes: Sequence[Outcome]) -> list[str]:
    return list(dict.fromkeys(name for one in outcomes for name in one.values or one.record.get("names", ())))


def table_of(outcomes: Sequence[Outcome]) -> tuple[list[str], list[list[Any]]]:
    names, has_intervals = _names(outcomes), any("intervals" in one.record for one in outcomes)
    has_replicas = any("bootstrap" in one.record for one in outcomes)
    endings = ["", "_error", *["_low", "_high"] * has_intervals, *["_bootstrap_error"] * has_replicas]

    def cells(one: Outcome, name: str) -> list[Any]:
        ends = one.record.get("intervals", {}).get(name, (None, None)) if has_intervals else ()
        spread = [one.record.get("bootstrap", {}).get("errors", {}).get(name)] * has_replicas
        return [*one.values.get(name, (None, None)), *ends, *spread]

    last = [*_GOODNESS, "findings", "reason"]
    rows = [
        [
            one.path,
            *(cell for name in names for cell in cells(one, name)),
            *map(one.record.get, _GOODNESS),
            one.codes,
            " ".join(one.reason.split()),
        ]
        for one in outcomes
    ]
    return ["file", *_headings(names, endings, ["file", *last]), *last], rows


def _headings(names: Sequence[str], endings: Sequence[str], others: Sequence[str]) -> list[str]:
    """Return a heading for each name with each ending, all unlike each other and the table's other headings."""
    uses = Counter([*others, *(name + ending for name in names for ending in endings if ending)])
    headings = []
    for name in names:
        for ending in endings:
            if not ending:
                headings.append(f"{name} (parameter)" if uses[name] else name)
            else:
                headings.append(f"{name}{ending} (of {name})" if uses[name + ending] > 1 else name + ending)
    return headings


def show_all(outcomes: Sequence[Outcome], as_json: bool) -> None:
    for reason, count in Counter(one.reason for one in outcomes if one.reason).items():
        first = next(one.path for one in outcomes if one.reason == reason)
        complain(reason if first in reason else f"{first}{f' and {count - 1} more' * (count > 1)}: {reason}")
    if as_json:
        records = [{"file": one.path, **one.record, "reason": one.reason or None} for one in outcomes]
        print_out(encoded(records, not_finite=lambda _: None))
        return
    derived = [name for one in outcomes for name in one.record.get("derived", ())]
    chosen = list(dict.fromkeys([*derived, *_names(outcomes)]))[:_MOST_SHOWN]
    names, rows = [name for name in _names(outcomes) if name in chosen], list[list[Cell]]()
    for one in outcomes:
        values = (measured(*one.values[name]) if name in one.values else "" for name in names)
        pvalue = "" if one.record.get("pvalue") is None else number(one.record["pvalue"], 2)
        rows.append(
            [shortened(one.path, 40), *values, pvalue, " ".join(filter(None, ["FAILED" * bool(one.status), one.codes]))]
        )
    more = len(_names(outcomes)) - len(names)
    caption = f"{len(outcomes)} files" + f"; --table has {more} more values for each" * bool(more)
    notes = map(Paragraph, dict.fromkeys(one.note for one in outcomes if one.note))
    print_out(as_text([Grid(caption, ["file", *names, "p", "findings"], rows), *list(notes)[:_MOST_SHOWN]]) + "\n")
