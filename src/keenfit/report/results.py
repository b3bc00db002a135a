"""The summary of one fit."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.errors import listed, plural
from keenfit.inference.estimate import Summary
from keenfit.inference.uncertainty.nuisances import Nuisance, nuisances_of
from keenfit.report import sizes
from keenfit.report.correlations import correlations
from keenfit.report.document import Block, Cell, Document, Findings, Grid, Paragraph, shortened
from keenfit.report.rounding import (
    DIGITS_OF_A_FIXED_VALUE,
    DIGITS_OF_A_MINIMUM,
    DIGITS_OF_A_RATIO,
    DIGITS_WITHOUT_ERROR,
    Quoted,
    Rounded,
    chance,
    decimals,
    error_alone,
    measured,
    number,
    to_error,
)

_LARGE_CHI2 = 100  # from which it is shown to one decimal place, however large


def result_document(summary: Summary) -> Document:
    """Return the summary of a fit: what was fitted, the parameters, the goodness, correlations and findings."""
    estimate = summary.estimate
    errors = estimate.errors
    shown = _places_with_a_line(summary)
    document: Document = [*titles(summary.title)]
    if summary.data:
        document += map(Paragraph, f"Data: {summary.data}".split("\n"))
    if not summary.valid:
        document.append(Paragraph("NOT VALID: these numbers cannot be trusted. See the findings.", "alarm"))
    if shown:
        document.append(_parameters(summary, shown))
        document += _pieces(summary, shown)
    if len(shown) < len(estimate.names):
        document += _other_parameters(summary, shown)
    document.append(Paragraph(", ".join(_goodness(summary))))
    varied = estimate.of(np.array([place for place in shown if 0 < errors[place] < math.inf], np.int64))
    document += correlations(varied.names, range(len(varied.names)), {"correlation": varied.correlation})
    if summary.findings:
        document.append(Findings(summary.findings))
    return document


def titles(title: str) -> list[Paragraph]:
    """Return the heading of a fit, and below it a line for each of its parts."""
    lines = title.split("\n")
    if title.startswith("Global fit of "):
        heading, *parts = lines[: sizes.MOST_TITLES]
    elif len(lines) > 1:
        heading = "Simultaneous fit"
        parts = _first_lines(lines, sizes.MOST_TITLES, "more parts")
    else:
        heading = shortened(title, sizes.LONGEST_TITLE)
        parts = []
    return [Paragraph(heading, "title"), *(Paragraph(shortened(part, sizes.LONGEST_TITLE)) for part in parts)]


def _first_lines(lines: list[str], most: int, more: str) -> list[str]:
    """Return at most so many lines, of which the last counts those that are left out."""
    if len(lines) <= most:
        return lines
    return [*lines[: most - 1], f"and {len(lines) - most + 1} {more}"]


def quoted(summary: Summary, places: Sequence[int]) -> dict[str, Quoted]:
    """Return the parameters at these places, each with all that the summary knows of its uncertainty."""
    estimate = summary.estimate
    errors = estimate.errors
    intervals = {**summary.skewed_intervals, **summary.intervals}
    found = {}
    for place in places:
        name = estimate.names[place]
        is_on_a_limit = summary.states.get(name) == "at limit"
        found[name] = Quoted(float(estimate.values[place]), float(errors[place]), intervals.get(name), is_on_a_limit)
    return found


def _pieces(summary: Summary, places: Sequence[int]) -> list[Paragraph]:
    """Return a line for each of these parameters whose interval is in pieces."""
    lines = []
    for place in places:
        name = summary.estimate.names[place]
        pieces = summary.intervals[name].pieces if name in summary.intervals else ()
        if len(pieces) > 1:
            ranges = [" to ".join(str(to_error(end, (high - low) / 2)) for end in (low, high)) for low, high in pieces]
            lines.append(Paragraph(f"The interval of {name} is in pieces: {listed(ranges, sizes.MOST_PIECES)}."))
    return lines


def _value(summary: Summary, name: str, value: Quoted) -> Rounded:
    is_fixed = summary.states.get(name) == "fixed"
    return number(value.value, DIGITS_OF_A_FIXED_VALUE) if is_fixed else value.with_error()


def _places_with_a_line(summary: Summary) -> list[int]:
    """Return the parameters that get a line each. Of very many, these are the shared ones that are no nuisances."""
    names = summary.estimate.names
    blocks = summary.estimate.blocks
    places: list[int] = list(range(len(names)))
    if blocks is not None and len(places) > sizes.MOST_BESIDE_NUISANCES:
        places = np.flatnonzero(blocks < 0).tolist()
    if summary.priors and len(places) > sizes.MOST_BESIDE_NUISANCES:
        places = [place for place in places if names[place] not in summary.priors]
        places = [place for place in places if summary.states.get(names[place]) != "fixed"]
    return places[: sizes.MOST_BESIDE_NUISANCES] if len(places) > sizes.MOST_PARAMETERS else places


def _parameters(summary: Summary, places: Sequence[int]) -> Grid:
    """Return the table of these parameters, with the columns that any of them needs."""
    values = quoted(summary, places)
    columns: dict[str, Sequence[Cell]] = {
        "parameter": list(values),
        "value ± error": [_value(summary, name, value) for name, value in values.items()],
    }
    if summary.intervals:
        ends = [value.ends() if name in summary.intervals else ("", "") for name, value in values.items()]
        columns["1σ from"] = [low for low, _ in ends]
        columns["to"] = [high for _, high in ends]
    if summary.fractions:
        fractions = summary.fractions
        columns["fraction"] = [measured(*fractions[name]) if name in fractions else "" for name in values]
    if not summary.states.keys().isdisjoint(values):
        columns["note"] = [summary.states.get(name, "") for name in values]
    return Grid("", list(columns), list(zip(*columns.values(), strict=True)))


def _other_parameters(summary: Summary, shown: Sequence[int]) -> list[Block]:
    """Return what is said of the parameters that have no line of their own."""
    estimate = summary.estimate
    have_a_line = {estimate.names[place] for place in shown}
    families = _families(summary, have_a_line)
    nuisances = [row for row in nuisances_of(summary) if row.name not in have_a_line]
    blocks: list[Block] = []
    if families:
        errors = estimate.errors
        rows = [_family_row(name, estimate.values[places], errors[places]) for name, places in families.items()]
        blocks.append(Grid("In each data set", ["parameter", "median", "least", "most", "median error"], rows))
    if nuisances:
        caption = f"The most pulled or constrained of {len(nuisances):,} nuisances"
        blocks.append(nuisance_grid(caption, nuisances[: sizes.MOST_NUISANCES]))
    left = len(estimate.names) - len(shown) - len(nuisances) - sum(map(len, families.values()))
    if left:
        verb = "are" if left > 1 else "is"
        blocks.append(Paragraph(f"{plural(left, 'more parameter')} {verb} in values and errors."))
    return blocks


def _families(summary: Summary, left_out: set[str]) -> dict[str, list[int]]:
    """Return the places of the parameters that each data set of a global fit has, by their common name."""
    families: dict[str, list[int]] = {}
    if summary.estimate.blocks is None:
        return families
    for place, name in enumerate(summary.estimate.names):
        if name.endswith("]") and name not in left_out:
            family, _, _ = name.rpartition("[")
            families.setdefault(family, []).append(place)
    return families


def _family_row(name: str, values: Array, errors: Array) -> list[Cell]:
    typical = [float(np.median(values)), float(values.min()), float(values.max())]
    error = float(np.median(errors))
    if error == 0:
        return [name, *(number(value, DIGITS_WITHOUT_ERROR) for value in typical), "fixed"]
    return [name, *(to_error(value, error) for value in typical), error_alone(error)]


def nuisance_grid(caption: str, nuisances: Sequence[Nuisance]) -> Grid:
    """Return the table of these nuisance parameters."""
    rows: list[list[Cell]] = [[name, measured(pull, constraint)] for name, pull, constraint in nuisances]
    return Grid(caption, ["parameter", "pull ± constraint"], rows)


def _goodness(summary: Summary) -> list[str]:
    """Return the statistic, then its ratio to the degrees of freedom and the p-value, where they have a meaning."""
    chi2, ndof, pvalue = summary.quality
    if chi2 is None or ndof is None:
        is_likelihood = summary.statistic == "−2 ln L"
        minimum = decimals(summary.fmin) if is_likelihood else number(summary.fmin, DIGITS_OF_A_MINIMUM)
        return [f"{summary.statistic} = {minimum}"]
    name = _name_of_chi2(summary)
    phrases = [f"{name} = {_chi2(chi2)} for {plural(ndof, 'degree')} of freedom"]
    if ndof > 0 and name == "sum of squares":
        phrases.append(f"scatter = {number(math.sqrt(chi2 / ndof), DIGITS_OF_A_RATIO)}")
    elif ndof > 0:
        phrases.append(f"{name}/ndof = {number(chi2 / ndof, DIGITS_OF_A_RATIO)}")
    if pvalue is not None:
        phrases.append(_pvalue(pvalue))
    return phrases


def _name_of_chi2(summary: Summary) -> str:
    if any(finding.code == "errors-from-scatter" for finding in summary.findings):
        return "sum of squares"
    return "deviance" if summary.statistic == "deviance" else "χ²"


def _chi2(chi2: float) -> Rounded:
    return decimals(chi2, 1) if chi2 >= _LARGE_CHI2 else number(chi2)


def _pvalue(pvalue: float) -> str:
    return f"p = {chance(pvalue)}" if pvalue else "p < 1e-300"


def box_lines(summary: Summary, names: Sequence[str]) -> list[str]:
    """Return what a plot says in its box: the free ones of these parameters, and the goodness of fit."""
    free = [name for name in names if summary.states.get(name) != "fixed"]
    shown = free if len(free) <= sizes.MOST_IN_A_BOX else free[: sizes.MOST_IN_A_BOX - 1]
    lines = []
    for name, value in quoted(summary, [summary.estimate.index(name) for name in shown]).items():
        state = f" ({summary.states[name]})" if name in summary.states else ""
        lines.append(f"{shortened(name, sizes.LONGEST_NAME)} = {value.with_error()}{state}")
    if len(shown) < len(free):
        lines.append(f"and {len(free) - len(shown)} more")
    chi2, ndof, pvalue = summary.quality
    if chi2 is not None and ndof is not None:
        ratio = f"{_name_of_chi2(summary)}/ndof = {_chi2(chi2)}/{ndof}"
        lines.append(ratio if pvalue is None else f"{ratio}, {_pvalue(pvalue)}")
    if not summary.valid:
        lines.append("NOT VALID")
    return lines
