"""The summaries of many fits: of data sets, of toys, and of the replicas of a bootstrap."""

from __future__ import annotations

from collections.abc import Sequence

from keenfit.errors import listed, plural
from keenfit.inference.ensembles.findings import Count
from keenfit.inference.ensembles.statistics import error_sources, pull_statistics, value_statistics, varied_in
from keenfit.inference.ensembles.studies import Study
from keenfit.report.correlations import correlations
from keenfit.report.document import Cell, Document, Grid, Paragraph
from keenfit.report.results import titles
from keenfit.report.rounding import error_alone, measured, percent, to_error
from keenfit.report.sizes import MOST_ROWS_NAMED

ROW_NAMES = {"fits": "fit", "toys": "toy", "bootstrap": "replica"}  # what one row is called in each kind of study
_RESAMPLED = {"data": "the data", "templates": "the templates", "both": "the data and the templates"}


def ensemble_document(study: Study, counts: Sequence[Count], looked_at: int) -> Document:
    """Return the summary of a study. ``looked_at`` rows were searched for the findings that take time."""
    document: Document = [Paragraph(_heading(study), "title")]
    document += [Paragraph(title.text) for title in titles(study.title)]
    if study.outcomes.valid.any():
        statistics = {"fits": _fits, "toys": _toys, "bootstrap": _bootstrap}[study.kind]
        document += statistics(study)
    else:
        document.append(Paragraph("No fit is valid.", "alarm"))
    return document + _findings(counts, looked_at, len(study.outcomes.valid))


def _heading(study: Study) -> str:
    valid = study.outcomes.valid
    rows = plural(len(valid), ROW_NAMES[study.kind])
    if study.kind == "bootstrap":
        rows = f"Bootstrap: {rows} of {_RESAMPLED[study.resample]}"
    failed = int((~valid).sum())
    if not failed:
        return f"{rows}, all valid"
    verb = "is" if failed == 1 else "are"
    return f"{rows}, {failed:,} failed and {verb} left out below"


def _findings(counts: Sequence[Count], looked_at: int, total: int) -> Document:
    document: Document = []
    if counts:
        document.append(Grid("", ["finding", "fits", "rows"], [_finding_row(count, total) for count in counts]))
        document.append(Paragraph("Index the fits with a row's number to see that result, and what its findings say."))
    if 0 < looked_at < total:
        document.append(Paragraph(f"Residuals and profiles were checked in {looked_at:,} of the rows."))
    return document


def _finding_row(count: Count, total: int) -> list[Cell]:
    among = f" of {count.among:,} looked at" if count.among < total else ""
    rows = listed(count.rows, MOST_ROWS_NAMED) if len(count.rows) < count.among else "all"
    return [count.code, f"{len(count.rows):,}{among}", rows]


def _fits(study: Study) -> Document:
    rows: list[list[Cell]] = []
    for name, values in zip(study.names, value_statistics(study), strict=True):
        typical = [to_error(value, values.spread or values.error) for value in (values.mean, values.least, values.most)]
        rows.append([name, *typical, error_alone(values.spread), error_alone(values.error)])
    return [Grid("", ["parameter", "mean", "least", "most", "spread", "median error"], rows)]


def _toys(study: Study) -> Document:
    rows: list[list[Cell]] = []
    for name, pulls in pull_statistics(study).items():
        moments = [measured(*pulls.bias), measured(*pulls.mean), measured(*pulls.width)]
        rows.append([name, to_error(*pulls.truth), *moments, percent(pulls.coverage)])
    return [
        Grid("", ["parameter", "truth", "bias", "pull mean", "pull width", "coverage"], rows),
        Paragraph("An unbiased fit with the right errors has pull mean 0, pull width 1 and coverage 68.3%."),
    ]


def _bootstrap(study: Study) -> Document:
    assert study.origin is not None
    sources = error_sources(study)
    varied = varied_in(study)
    rows: list[list[Cell]] = []
    for place in varied:
        value = to_error(study.origin.values[place], sources["fit"].errors[place])
        rows.append([study.names[place], value, *(error_alone(source.errors[place]) for source in sources.values())])
    meanings = _meanings(study)
    return [
        Grid("", ["parameter", "value", *(f"{name} error" for name in sources)], rows),
        *correlations(study.names, varied, {name: source.correlation for name, source in sources.items()}),
        *(Paragraph(f"The {name} error {meanings[name]}.") for name in sources),
    ]


def _meanings(study: Study) -> dict[str, str]:
    """Return what each of a bootstrap's three errors counts."""
    fit = f"counts the statistics of {_RESAMPLED[study.counted]}"
    if study.templates_exact and study.counted == "data":
        fit += ", and takes the templates as exact"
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
        "fit": fit,
        "bootstrap": f"is the spread of the replicas, which counts the statistics of {_RESAMPLED[study.resample]}",
        "total": total + " (see total_covariance)",
    }
