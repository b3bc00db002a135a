"""The summary of one fit."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.inference.estimate import Summary
from keenfit.report.document import Block, Cell, Document, Findings, Grid, Paragraph, shortened
from keenfit.report.rounding import Rounded, decimals, error_alone, measured, number, to_error
from keenfit.report.statistics import Nuisance, nuisances_of

_LARGEST_MATRIX = 7  # parameters
_STRONG = 0.5
_MOST_PAIRS = 15
_MOST_TITLES = 12
_MOST_IN_A_BOX = 12
_MOST_LINES, _MOST_PULLED = 30, 10


def titles(title: str) -> list[Paragraph]:
    lines = title.split("\n")
    if title.startswith("Global fit of "):
        return [Paragraph(lines[0], "title"), *(Paragraph(shortened(line, 240)) for line in lines[1:_MOST_TITLES])]
    if len(lines) > _MOST_TITLES:
        lines[_MOST_TITLES - 1 :] = [f"and {len(lines) - _MOST_TITLES + 1} more parts"]
    if len(lines) > 1:
        return [Paragraph("Simultaneous fit", "title"), *(Paragraph(shortened(line, 240)) for line in lines)]
    return [Paragraph(shortened(title, 240), "title")]


def result_document(summary: Summary) -> Document:
    document: Document = [*titles(summary.title)]
    if summary.data:
        document += map(Paragraph, f"Data: {summary.data}".split("\n"))
    if not summary.valid:
        document.append(Paragraph("NOT VALID: these numbers cannot be trusted. See the findings.", "alarm"))
    estimate, shown = summary.estimate, _shown(summary)
    errors = estimate.errors
    document += [_parameters(summary, shown, errors)] * bool(shown)
    if len(shown) < len(estimate.names):
        document += _the_rest(summary, shown, errors)
    document.append(Paragraph(", ".join(goodness_of(summary))))
    own = estimate.of(np.array([k for k in shown if 0 < errors[k] < math.inf], np.int64))
    document += correlations(own.names, range(len(own.names)), {"correlation": own.correlation})
    return [*document, Findings(summary.findings)] if summary.findings else document


def _shown(summary: Summary) -> list[int]:
    """The parameters that get a line each: of very many, the shared ones that are not nuisances."""
    names, blocks = summary.estimate.names, summary.estimate.blocks
    if len(names) <= (_MOST_LINES if summary.priors or blocks is not None else 4 * _MOST_LINES):
        return list(range(len(names)))
    places = range(len(names)) if blocks is None else np.flatnonzero(blocks < 0).tolist()
    if len(places) > _MOST_LINES:
        places = [
            k
            for k in places
            if names[k] not in summary.priors and not (summary.priors and summary.states.get(names[k]) == "fixed")
        ]
    return list(places[: _MOST_LINES if len(places) > 4 * _MOST_LINES else None])


def _the_rest(summary: Summary, shown: Sequence[int], errors: Array) -> list[Block]:
    estimate, families, blocks = summary.estimate, dict[str, list[int]](), list[Block]()
    taken = {estimate.names[k] for k in shown}
    nuisances = [row for row in nuisances_of(summary) if row.name not in taken]
    for k, name in enumerate(estimate.names if estimate.blocks is not None else ()):
        if name.endswith("]") and name not in taken:
            families.setdefault(name.rpartition("[")[0], []).append(k)
    if families:
        rows: list[list[Cell]] = []
        for name, places in families.items():
            values, error = estimate.values[places], float(np.median(errors[places]))
            ends = (
                to_error(float(one), error) if error else number(float(one), 6)
                for one in (np.median(values), values.min(), values.max())
            )
            rows.append([name, *ends, error_alone(error) if error else "fixed"])
        blocks.append(Grid("In each data set", ["parameter", "median", "least", "most", "median error"], rows))
    if nuisances:
        blocks.append(
            nuisance_grid(f"The most pulled or constrained of {len(nuisances):,} nuisances", nuisances[:_MOST_PULLED])
        )
    if left := len(estimate.names) - len(shown) - len(nuisances) - sum(map(len, families.values())):
        blocks.append(Paragraph(f"{left:,} more parameter{'s are' if left > 1 else ' is'} in values and errors."))
    return blocks


def nuisance_grid(caption: str, rows: Sequence[Nuisance]) -> Grid:
    return Grid(caption, ["parameter", "pull ± constraint"], [[name, measured(*pair)] for name, *pair in rows])


def _value(summary: Summary, k: int, error: float) -> Rounded:
    value = float(summary.estimate.values[k])
    return number(value, 7) if summary.states.get(summary.estimate.names[k]) == "fixed" else measured(value, error)


def _parameters(summary: Summary, shown: Sequence[int], all_errors: Array) -> Grid:
    names, errors = [summary.estimate.names[k] for k in shown], all_errors[list(shown)].tolist()
    columns: dict[str, Sequence[Cell]] = {
        "parameter": names,
        "value ± error": [_value(summary, k, error) for k, error in zip(shown, errors, strict=True)],
    }
    if summary.intervals:
        ends = [_ends(summary.intervals.get(name), error) for name, error in zip(names, errors, strict=True)]
        columns["1σ from"], columns["to"] = [low for low, _ in ends], [high for _, high in ends]
    if summary.fractions:
        columns["fraction"] = [measured(*summary.fractions[n]) if n in summary.fractions else "" for n in names]
    if not summary.states.keys().isdisjoint(names):
        columns["note"] = [summary.states.get(name, "") for name in names]
    return Grid("", list(columns), list(zip(*columns.values(), strict=True)))


def _ends(interval: tuple[float, float] | None, error: float) -> tuple[Cell, Cell]:
    if interval is None:
        return "", ""
    low, high = interval
    step = min(error, (high - low) / 2)
    return to_error(low, step), to_error(high, step)


def goodness_of(summary: Summary) -> list[str]:
    """The statistic, then its ratio to the degrees of freedom and the p-value, where they have a meaning."""
    chi2, ndof, pvalue = summary.quality.chi2, summary.quality.ndof, summary.quality.pvalue
    if chi2 is None or ndof is None:
        digits = decimals(summary.fmin) if summary.statistic == "−2 ln L" else number(summary.fmin, 8)
        return [f"{summary.statistic} = {digits}"]
    name, freedom = _name_of_chi2(summary), f"for {ndof:,} degree{'s' * (ndof != 1)} of freedom"
    phrases = [f"{name} = {_chi2(chi2)} {freedom}"]
    if ndof > 0 and name == "sum of squares":
        phrases.append(f"scatter = {number(math.sqrt(chi2 / ndof), 3)}")
    elif ndof > 0:
        phrases.append(f"{name}/ndof = {number(chi2 / ndof, 3)}")
    return phrases if pvalue is None else [*phrases, _pvalue(pvalue)]


def _name_of_chi2(summary: Summary) -> str:
    if any(finding.code == "errors-from-scatter" for finding in summary.findings):
        return "sum of squares"
    return "deviance" if summary.statistic == "deviance" else "χ²"


def _chi2(chi2: float) -> Rounded:
    return decimals(chi2, 1) if chi2 >= 100 else number(chi2)


def _pvalue(pvalue: float) -> str:
    return f"p = {pvalue:.2g}" if pvalue else "p < 1e-300"


def box_lines(summary: Summary, wanted: Sequence[str]) -> list[str]:
    """What a plot says in its box: the values of the free parameters that its panel depends on, and the goodness of
    fit."""
    estimate, quality, lines = summary.estimate, summary.quality, []
    errors, wanted = estimate.errors, [name for name in wanted if summary.states.get(name) != "fixed"]
    shown = wanted if len(wanted) <= _MOST_IN_A_BOX else wanted[: _MOST_IN_A_BOX - 1]
    for name in shown:
        k, state = estimate.index(name), summary.states.get(name)
        lines.append(f"{shortened(name, 30)} = {_value(summary, k, errors[k])}" + (f" ({state})" if state else ""))
    if len(shown) < len(wanted):
        lines.append(f"and {len(wanted) - len(shown)} more")
    if quality.chi2 is not None and quality.ndof is not None:
        chance = "" if quality.pvalue is None else f", {_pvalue(quality.pvalue)}"
        lines.append(f"{_name_of_chi2(summary)}/ndof = {_chi2(quality.chi2)}/{quality.ndof}{chance}")
    return lines if summary.valid else [*lines, "NOT VALID"]


def correlations(names: Sequence[str], varied: Sequence[int], matrices: Mapping[str, Array]) -> list[Block]:
    """One small matrix as a triangle; otherwise a row for each pair, and only the strong pairs if there are many."""
    if len(varied) < 2:
        return []
    if len(matrices) == 1 and len(varied) <= _LARGEST_MATRIX:
        [matrix] = matrices.values()
        rows: list[list[Cell]] = [
            [names[i], *(_correlation(matrix[i, j]) if j < i else "" for j in varied[:-1])] for i in varied[1:]
        ]
        return [Grid("Correlations", ["", *(names[j] for j in varied[:-1])], rows)]
    pairs, caption = list(itertools.combinations(varied, 2)), "Correlations"
    if len(pairs) > _MOST_PAIRS:
        sizes = {pair: max(abs(matrix[pair]) for matrix in matrices.values()) for pair in pairs}
        strong = sorted((pair for pair in pairs if sizes[pair] >= _STRONG), key=lambda pair: -sizes[pair])
        if not strong:
            return [Paragraph(f"No correlation reaches ±{_STRONG}.")]
        pairs, caption = strong[:_MOST_PAIRS], f"Correlations beyond ±{_STRONG}"
        caption += f" (the strongest {len(pairs)} of {len(strong)})" * (len(pairs) < len(strong))
    rows = [[names[i], names[j], *(_correlation(matrix[i, j]) for matrix in matrices.values())] for i, j in pairs]
    return [Grid(caption, ["between", "and", *matrices], rows)]


def _correlation(value: float) -> Rounded:
    """With enough digits to tell it from ±1."""
    places = next((places for places in range(2, 7) if round(abs(value), places) < 1), 2)
    return decimals(value, places, signed=True)
