"""From a command's columns to its cost."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from keenfit.cli.bins import BinColumns, Bins, Contents, bins_of, contents_of
from keenfit.cli.parsing import refuse_idle
from keenfit.cli.sources import Source
from keenfit.costs.binned.cost import Binned
from keenfit.costs.cost import Cost
from keenfit.costs.labels import with_axes, with_labels
from keenfit.costs.templates.cost import Templates
from keenfit.costs.unbinned.cost import Unbinned, in_equal_bins
from keenfit.data.selection import note_dropped
from keenfit.errors import InputError, suggest
from keenfit.files.reading import file_and_object, read
from keenfit.models.formula import parse
from keenfit.models.model import model_of

Ranges = Sequence[tuple[float, float]]


def variable_of(source: Source, formula: str) -> str:
    """Return the name of a formula's variable: x, or the column's own name if the formula has that and no x."""
    try:
        model_of(formula, None)
    except InputError:
        name = source.used.get("x", "")
        _, names = parse(formula)
        if name not in names:
            raise
        return name
    return "x"


def events_cost(
    source: Source, formula: str, ranges: Ranges, x: str | None, weights: str | None, extended: bool | None
) -> Cost:
    """Return the unbinned cost of a table with an event in each row."""
    if x is None and weights is None and source.is_spectrum:
        raise InputError(f"{source.path} holds counts in channels, not events. Use binned, or curve with --poisson.")
    [x] = source.needed({"x": x}, [weights])
    values = source.take("x", x)
    events = {variable_of(source, formula): values}
    cost = Unbinned(formula, events, range=ranges, weights=source.take("weights", weights), extended=extended)
    return with_labels(cost, source.label("x"))


def binned_cost(
    source: Source,
    formula: str,
    columns: BinColumns,
    bins: int | None,
    weights: str | None,
    ranges: Ranges | None,
    extended: bool | None,
) -> Cost:
    """Return the cost of a histogram, of a table of bins, or of events in so many bins: whichever the file holds."""
    if source.is_histogram:
        if any((*columns, bins, weights)):
            raise InputError(f"{source.path} is a histogram already, so it takes no columns and no --bins.")
        return Binned(formula, source.contents, range=ranges, extended=extended)
    names_bins = any((columns.low, columns.high, columns.counts, columns.variances))
    if names_bins and (bins or weights):
        raise InputError("--bins and --weights are for events, and --low, --high and --counts for a table of bins.")
    suggests_events = any((bins, columns.x, weights)) or len(source.table) == 1
    if names_bins or not suggests_events:
        return _table_of_bins_cost(source, formula, columns, ranges, extended)
    if ranges is None or bins is None:
        raise InputError("To sort events into bins, give --bins N and --range LOW HIGH.")
    return _filled_cost(events_cost(source, formula, ranges, columns.x, weights, extended), formula, bins, extended)


def _filled_cost(unbinned: Cost, formula: str, count: int, extended: bool | None) -> Cost:
    """Return the cost of the same events in so many equal bins across their range."""
    [(events, _)] = unbinned.predictors
    if not np.isfinite(events.prediction.intervals[0]).all():
        raise InputError("Equal bins need a --range with finite ends.")
    lows, highs, counts, squares = in_equal_bins(unbinned, count)
    bins = Bins(lows, highs)
    axis = {events.model.variables[0]: bins.edges}
    cost = Binned(formula, bins.laid_out(counts), axis, variances=bins.laid_out(squares), extended=extended)
    # The masked gaps are no bins of the user's, so the notes are those of the events.
    return with_axes(cost, events.axes).changed(notes=unbinned.terms[0].notes)


def _table_of_bins_cost(
    source: Source, formula: str, columns: BinColumns, ranges: Ranges | None, extended: bool | None
) -> Cost:
    """Return the cost of a table with a bin in each row."""
    columns = _completed(source, columns)
    bins = bins_of(source, columns)
    counts, variances = map(bins.laid_out, contents_of(source, "counts", columns.counts, columns.variances))
    axis = {variable_of(source, formula): bins.edges}
    cost = Binned(formula, counts, axis, variances=variances, range=ranges, extended=extended)
    return _with_note_on_rows(with_labels(cost, bins.label), source, "outside the range, or empty")


def _completed(source: Source, columns: BinColumns) -> BinColumns:
    """Return the columns of a table of bins, with those that the user has left out found from the file."""
    columns.refuse_centres_with_edges()
    if source.is_spectrum and not (columns.low or columns.high):
        columns = columns._replace(x=columns.x or "channel", counts=columns.counts or "counts")
    roles = ("x", "counts") if columns.x else ("low", "high", "counts")
    found = source.needed({role: getattr(columns, role) for role in roles})
    return columns._replace(**dict(zip(roles, found, strict=True)))


def _with_note_on_rows(cost: Cost, source: Source, reason: str) -> Cost:
    """Return the cost with a note that counts the rows of the table that are not fitted."""
    rows = source.table.rows
    return cost.changed(notes=note_dropped(rows - cost.extent.size, rows, "bins", reason))


def templates_cost(
    source: Source, counts: str, templates: Sequence[str], variances: Mapping[str, str], edges: BinColumns, method: str
) -> Cost:
    """Return the cost of a template fit to the columns of a table, or to the histograms in a ROOT file."""
    edges.refuse_centres_with_edges()
    if not source.is_histogram:
        return _templates_in_columns(source, counts, templates, variances, edges, method)
    of_tables = {"--variance": variances or None, "--x": edges.x, "--low": edges.low, "--high": edges.high}
    refuse_idle(of_tables, "on histograms, which have their own edges and variances")
    paths = {name.strip("/").partition(";")[0] for name in (counts, *templates)}  # after the ; stands ROOT's cycle
    if len(paths) <= len(templates):
        raise InputError("A histogram is named twice among --counts and --template.")
    file, _ = file_and_object(source.path)
    return Templates(source.contents, {name: read(f"{file}:{name}") for name in templates}, method=method)


def _templates_in_columns(
    source: Source, counts: str, templates: Sequence[str], variances: Mapping[str, str], edges: BinColumns, method: str
) -> Cost:
    contents = _histograms_in_columns(source, counts, templates, variances, is_exact=method == "fixed")
    axis = None
    if any(edges):
        if not edges.x:
            source.needed({"low": edges.low, "high": edges.high})
        bins = bins_of(source, edges)
        axis = {bins.label: bins.edges}
        contents = {name: Contents(*map(bins.laid_out, histogram)) for name, histogram in contents.items()}
    squares = {name: histogram.variances for name, histogram in contents.items() if histogram.variances is not None}
    data = contents.pop("counts")
    shapes = {name: histogram.counts for name, histogram in contents.items()}
    cost = Templates(data.counts, shapes, variances=squares, edges=axis, method=method)
    return _with_note_on_rows(cost, source, "empty cells")


def _histograms_in_columns(
    source: Source, counts: str, templates: Sequence[str], variances: Mapping[str, str], is_exact: bool
) -> dict[str, Contents]:
    """Return the data under "counts", and each template under the full name of its column."""
    names = [source.resolve(column) for column in templates]
    name_of_data = source.table.resolve(counts)
    if len({name_of_data, *names}) <= len(names):
        raise InputError("A column is named twice among --counts and --template.")
    variances = {source.resolve(column): squares for column, squares in variances.items()}
    for name in sorted(variances):
        if name not in (name_of_data, *names):
            raise InputError(f"--variance names {name!r}, which is not in the fit. {suggest(name, names)}")
    if source.streamed or "counts" in names:
        raise InputError("Templates are read from one file, and none of them may be called counts.")
    contents = {"counts": contents_of(source, "counts", counts, variances.get(name_of_data))}
    for name, column in zip(names, templates, strict=True):
        contents[name] = contents_of(source, name, column, variances.get(name), is_exact)
    return contents
