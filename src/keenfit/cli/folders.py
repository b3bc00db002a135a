"""Several files in one run: the outcome of each, and the tables with a row for each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from keenfit.cli.output import Fitted, print_json
from keenfit.cli.status import NOT_VALID, VALID, status_of
from keenfit.cli.streams import complain, print_out
from keenfit.cli.wording import in_options
from keenfit.report.document import Cell, Grid, Paragraph, shortened
from keenfit.report.results import quoted
from keenfit.report.rounding import Quoted, chance
from keenfit.report.sizes import LONGEST_IN_A_CELL, MOST_VALUES_OF_A_FILE
from keenfit.report.text import as_text
from keenfit.results.result import record_of

_GOODNESS = ("chi2", "ndof", "pvalue", "valid")


class Outcome(NamedTuple):
    """What came of one file. ``record`` is its JSON. Only a valid fit has ``values``, and the others a ``reason``."""

    path: str
    status: int
    values: Mapping[str, Quoted]
    record: Mapping[str, Any]
    reason: str = ""
    note: str = ""

    @property
    def codes(self) -> str:
        """The codes of the findings, each once."""
        return " ".join(dict.fromkeys(finding["code"] for finding in self.record.get("findings", ())))

    def numbers_of(self, name: str) -> dict[str, float | None]:
        """Return what a table may have of one value, by the ending of its column's heading."""
        value = self.values.get(name)
        low, high = self.record.get("intervals", {}).get(name, (None, None))
        return {
            "": None if value is None else value.value,
            "_error": None if value is None else value.error,
            "_low": low,
            "_high": high,
            "_bootstrap_error": self.record.get("bootstrap", {}).get("errors", {}).get(name),
        }


def outcome_of(path: str, fitted: Fitted) -> Outcome:
    """Return the outcome of a file that was fitted."""
    result = fitted.result
    if not result.valid:
        return Outcome(path, NOT_VALID, {}, fitted.record(), result.findings[0].message)
    values = quoted(record_of(result).summary, range(len(result.names)))
    values.update((name, Quoted(*value)) for name, value in fitted.derived.items())
    for number, peak in enumerate(fitted.peaks or (), 1):
        values.setdefault(f"height{number}", Quoted(*peak.height))
        values.setdefault(f"fwhm{number}", Quoted(*peak.fwhm))
    return Outcome(path, VALID, values, fitted.record(), note=fitted.peaks.note if fitted.peaks else "")


def failure_of(path: str, error: Exception) -> Outcome:
    """Return the outcome of a file that raised an error."""
    return Outcome(path, status_of(error), {}, {"valid": False}, in_options(str(error)))


def _names(outcomes: Sequence[Outcome]) -> list[str]:
    """Return the names of the values that any file has, or would have if its fit were valid."""
    names: list[str] = []
    for outcome in outcomes:
        names += outcome.values or outcome.record.get("names", ())
    return list(dict.fromkeys(names))


def table_of(outcomes: Sequence[Outcome]) -> tuple[list[str], list[list[Any]]]:
    """Return the headings and the rows of the table that --table writes."""
    names = _names(outcomes)
    endings = ["", "_error"]
    if any("intervals" in outcome.record for outcome in outcomes):
        endings += ["_low", "_high"]
    if any("bootstrap" in outcome.record for outcome in outcomes):
        endings += ["_bootstrap_error"]
    last = [*_GOODNESS, "findings", "reason"]
    headings = ["file", *_headings(names, endings, ["file", *last]), *last]
    return headings, [_table_row(outcome, names, endings) for outcome in outcomes]


def _table_row(outcome: Outcome, names: Sequence[str], endings: Sequence[str]) -> list[Any]:
    row: list[Any] = [outcome.path]
    for numbers in map(outcome.numbers_of, names):
        row += [numbers[ending] for ending in endings]
    return [*row, *map(outcome.record.get, _GOODNESS), outcome.codes, " ".join(outcome.reason.split())]


def _headings(names: Sequence[str], endings: Sequence[str], others: Sequence[str]) -> list[str]:
    """Return a heading for each name with each ending, all unlike each other and the table's other headings."""
    uses = Counter([*others, *(name + ending for name in names for ending in endings if ending)])

    def heading(name: str, ending: str) -> str:
        if not ending:
            return f"{name} (parameter)" if uses[name] else name
        return f"{name}{ending} (of {name})" if uses[name + ending] > 1 else name + ending

    return [heading(name, ending) for name in names for ending in endings]


def show_all(outcomes: Sequence[Outcome], as_json: bool) -> None:
    """Print a row or a JSON object for each file, and each reason for a failure once."""
    _complain_of_failures(outcomes)
    if as_json:
        print_json([{"file": outcome.path, **outcome.record, "reason": outcome.reason or None} for outcome in outcomes])
        return
    notes = dict.fromkeys(outcome.note for outcome in outcomes if outcome.note)
    print_out(as_text([_screen_table(outcomes), *map(Paragraph, list(notes)[:MOST_VALUES_OF_A_FILE])]) + "\n")


def _complain_of_failures(outcomes: Sequence[Outcome]) -> None:
    paths_by_reason: dict[str, list[str]] = {}
    for outcome in outcomes:
        if outcome.reason:
            paths_by_reason.setdefault(outcome.reason, []).append(outcome.path)
    for reason, (first, *others) in paths_by_reason.items():
        paths = f"{first} and {len(others)} more" if others else first
        complain(reason if first in reason else f"{paths}: {reason}")


def _screen_table(outcomes: Sequence[Outcome]) -> Grid:
    """Return a table of the few values that fit on the screen, among which the derived ones are chosen first."""
    names = _names(outcomes)
    derived = [name for outcome in outcomes for name in outcome.record.get("derived", ())]
    chosen = list(dict.fromkeys([*derived, *names]))[:MOST_VALUES_OF_A_FILE]
    shown = [name for name in names if name in chosen]
    caption = f"{len(outcomes)} files"
    if len(shown) < len(names):
        caption += f"; --table has {len(names) - len(shown)} more values for each"
    return Grid(caption, ["file", *shown, "p", "findings"], [_screen_row(outcome, shown) for outcome in outcomes])


def _screen_row(outcome: Outcome, names: Sequence[str]) -> list[Cell]:
    values: list[Cell] = [outcome.values[name].with_error() if name in outcome.values else "" for name in names]
    pvalue = outcome.record.get("pvalue")
    findings = outcome.codes if outcome.status == VALID else f"FAILED {outcome.codes}".strip()
    return [shortened(outcome.path, LONGEST_IN_A_CELL), *values, "" if pvalue is None else chance(pvalue), findings]
