"""The summaries of ensembles, binning studies, impacts and profiles."""

from __future__ import annotations

from collections.abc import Sequence

from keenfit.engine.ir.graph import Array
from keenfit.errors import listed
from keenfit.inference.ensembles.findings import count_findings, rows_to_look_at
from keenfit.inference.ensembles.studies import Study
from keenfit.inference.uncertainty.impacts import Impact
from keenfit.report.document import Cell, Document, Grid, Paragraph
from keenfit.report.results import correlations, titles
from keenfit.report.rounding import decimals, error_alone, measured, number, percent, to_error
from keenfit.report.statistics import Comparison, error_sources, pull_statistics, value_statistics, varied_in

_RESAMPLED = {"data": "the data", "templates": "the templates", "both": "the data and the templates"}


def ensemble_document(study: Study) -> Document:
    valid = study.outcomes.valid
    count, failed = len(valid), int((~valid).sum())
    what = {
        "fits": f"{count:,} fit{'s' * (count != 1)}",
        "toys": f"{count:,} toy{'s' * (count != 1)}",
        "bootstrap": f"Bootstrap: {count:,} replica{'s' * (count != 1)} of {_RESAMPLED[study.resample]}",
    }[study.kind]
    outcome = f"{failed:,} failed and {'is' if failed == 1 else 'are'} left out below" if failed else "all valid"
    opening: Document = [
        Paragraph(f"{what}, {outcome}", "title"),
        *(Paragraph(one.text) for one in titles(study.title)),
    ]
    if failed == count:
        return [*opening, Paragraph("No fit is valid.", "alarm"), *_findings(study)]
    return opening + {"fits": _fits, "toys": _toys, "bootstrap": _bootstrap}[study.kind](study) + _findings(study)


def _findings(study: Study) -> Document:
    total, counts = len(study.outcomes.valid), count_findings(study)
    rows: list[list[Cell]] = [
        [
            code,
            f"{len(rows):,}" + f" of {among:,} looked at" * (among < total),
            listed(rows, 5) if len(rows) < among else "all",
        ]
        for code, rows, among in counts
    ]
    advice = Paragraph("Index the fits with a row's number to see that result, and what its findings say.")
    shown: Document = [Grid("", ["finding", "fits", "rows"], rows), advice] if rows else []
    if 0 < (seen := len(rows_to_look_at(study))) < total:
        shown.append(Paragraph(f"Residuals and profiles were checked in {seen:,} of the rows."))
    return shown


def _fits(study: Study) -> Document:
    rows: list[list[Cell]] = [
        [
            name,
            *(to_error(value, one.spread or one.error) for value in (one.mean, one.least, one.most)),
            error_alone(one.spread),
            error_alone(one.error),
        ]
        for name, one in zip(study.names, value_statistics(study), strict=True)
    ]
    return [Grid("", ["parameter", "mean", "least", "most", "spread", "median error"], rows)]


def _toys(study: Study) -> Document:
    rows: list[list[Cell]] = [
        [
            name,
            to_error(*one.truth),
            *(measured(*pair) for pair in (one.bias, one.mean, one.width)),
            percent(one.coverage),
        ]
        for name, one in pull_statistics(study).items()
    ]
    return [
        Grid("", ["parameter", "truth", "bias", "pull mean", "pull width", "coverage"], rows),
        Paragraph("An unbiased fit with the right errors has pull mean 0, pull width 1 and coverage 68.3%."),
    ]


def _bootstrap(study: Study) -> Document:
    assert study.origin is not None
    sources, varied = error_sources(study), varied_in(study)
    rows: list[list[Cell]] = [
        [
            study.names[k],
            to_error(study.origin.values[k], sources["fit"].errors[k]),
            *(error_alone(source.errors[k]) for source in sources.values()),
        ]
        for k in varied
    ]
    matrices = {name: source.correlation for name, source in sources.items()}
    meanings = _meanings(study)
    return [
        Grid("", ["parameter", "value", *(f"{name} error" for name in sources)], rows),
        *correlations(study.names, varied, matrices),
        *(Paragraph(f"The {name} error {meanings[name]}.") for name in sources),
    ]


def _meanings(study: Study) -> dict[str, str]:
    """What each of the three errors counts."""
    fit = f"counts the statistics of {_RESAMPLED[study.counted]}"
    if study.counted == "both" and study.resample != "both":
        total = "is the fit's own, which already counts both; adding would count one of them twice"
    elif study.resample == "templates":
        total = "adds the two covariances, so it counts the data and the templates once each"
    elif study.resample == "both":
        total = "is the bootstrap's, which already counts both; adding would count the data twice"
    else:
        total = (
            "is the bootstrap's, since adding would count the data twice. None of the three counts"
            " the templates: resample those to include them"
        )
    return {
        "fit": fit + ", and takes the templates as exact" * (study.templates_exact and study.counted == "data"),
        "bootstrap": f"is the spread of the replicas, which counts the statistics of {_RESAMPLED[study.resample]}",
        "total": total + " (see total_covariance)",
    }


def binnings_document(title: str, comparisons: Sequence[Comparison]) -> Document:
    rows: list[list[Cell]] = []
    for one in comparisons:
        for k, label in enumerate(one.labels):
            shift: list[Cell] = [decimals(one.shifts[k], signed=True), decimals(one.ratios[k])] if k else ["", ""]
            rows.append([one.name * (k == 0), label, measured(one.values[k], one.errors[k]), *shift, one.notes[k]])
    header = ["parameter", "fit", "value ± error", "shift/σ", "error/σ", "note"]
    width = len(header) - (not any(row[-1] for row in rows))
    return [
        Paragraph("The same events, unbinned and in bins", "title"),
        Paragraph(title),
        Grid("", header[:width], [row[:width] for row in rows]),
        Paragraph("σ is the unbinned error. The fits share their events, so fine bins give shifts well below 1."),
    ]


def impacts_document(name: str, impacts: Sequence[Impact], note: str) -> Document:
    largest = max((abs(shift) for one in impacts for shift in (one.down, one.up) if shift == shift), default=0.0)
    rows: list[list[Cell]] = [
        [
            one.source,
            measured(one.pull, one.constraint),
            to_error(one.down, largest / 10),
            to_error(one.up, largest / 10),
        ]
        for one in impacts
    ]
    return [
        Paragraph(f"Impacts on {name}", "title"),
        Grid("", ["source", "pull ± constraint", "at −1σ", "at +1σ"], rows),
        Paragraph(
            f"The last two columns are the change of {name} when the source is held one fitted error from its best"
            " value. Pull and constraint are in units of the source's prior error." + note
        ),
    ]


def profile_document(name: str, points: Array, rise: Array, best: float, error: float) -> Document:
    rows = [[to_error(point, error), number(height)] for point, height in zip(points, rise, strict=True)]
    return [Paragraph(f"Profile of {name} = {measured(best, error)}", "title"), Grid("", [name, "rise"], rows)]
