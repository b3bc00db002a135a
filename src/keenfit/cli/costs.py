"""From a command's columns to its cost."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from keenfit.cli.parsing import refuse_idle
from keenfit.cli.sources import Source, variances_role
from keenfit.costs.binned.cost import Binned
from keenfit.costs.cost import Cost
from keenfit.costs.labels import with_axes, with_labels
from keenfit.costs.templates.cost import Templates
from keenfit.costs.unbinned.cost import Unbinned, in_equal_bins
from keenfit.data.histograms import histogram_of
from keenfit.data.selection import note_dropped
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, suggest
from keenfit.files.reading import file_and_object, read
from keenfit.models.formula import parse
from keenfit.models.model import model_of

Ranges = Sequence[tuple[float, float]]


def variable_of(source: Source, formula: str) -> str:
    """x; or the column's own name, if the formula has that and no x."""
    try:
        model_of(formula, None)
    except InputError:
        if (name := source.used.get("x", "")) not in parse(formula)[1]:
            raise
        return name
    return "x"


def events_cost(
    source: Source, formula: str, ranges: Ranges, x: str | None, weights: str | None, extended: bool | None
) -> Cost:
    if x is None and weights is None and source.is_spectrum:
        raise InputError(f"{source.path} holds counts in channels, not events. Use binned, or curve with --poisson.")
    [x] = source.needed({"x": x}, [weights])
    values = source.take("x", x)
    events = {variable_of(source, formula): values}
    cost = Unbinned(formula, events, range=ranges, weights=source.take("weights", weights), extended=extended)
    return with_labels(cost, source.label("x"))


def filled_cost(unbinned: Cost, formula: str, bins: int, extended: bool | None) -> Cost:
    """The events in equal bins across their range."""
    [(events, _)] = unbinned.predictors
    ranges = events.prediction.intervals[0]
    if not np.isfinite(ranges).all():
        raise InputError("Equal bins need a --range with finite ends.")
    lows, highs, counts, squares = in_equal_bins(unbinned, bins)
    edges, spread = _joined(lows, highs)
    variances = None if squares is None else spread(squares)
    cost = Binned(formula, spread(counts), {events.model.variables[0]: edges}, variances=variances, extended=extended)
    # The masked gaps are no bins of the user's, so the notes are those of the events.
    return with_axes(cost, events.axes).changed(notes=unbinned.terms[0].notes)


def _joined(lows: Array, highs: Array) -> tuple[Array, Callable[[Any], Any]]:
    """The edges of bins that do not overlap, and a function that lays their contents out, with the gaps masked."""
    edges = np.union1d(lows, highs)

    def spread(contents: Any) -> Any:
        whole = np.ma.masked_array(np.zeros(len(edges) - 1), True)
        whole[np.searchsorted(edges, lows)] = contents
        return whole

    return edges, spread


def _rows_as_bins(source: Source, x: str | None, low: str | None, high: str | None) -> tuple[Array, Array, str]:
    """Each row's low and high edge, and the label of the axis."""
    table = source.table
    if source.streamed:
        raise InputError("A table of bins is read from one file, without --scheduler.")
    given = {"x": x} if x else {"low": low or "", "high": high or ""}
    ends = [source.take(role, column) for role, column in given.items()]
    for role, values in zip(given, ends, strict=True):
        if np.ma.is_masked(values):
            raise InputError(f"{table.source}, {table.place(int(values.mask.argmax()))}: the bin has no --{role}.")
    order = np.argsort(ends[0], kind="stable")
    if x:
        centres, lows, highs = ends[0][order], *np.empty((2, table.rows))
        steps = np.diff(centres)
        if not len(steps) or np.ptp(steps) > 0.05 * steps.mean() or not steps.min() > 0:
            raise InputError(f"The bin centres in {source.used['x']!r} are not evenly spaced. Give --low and --high.")
        edges = np.concatenate([[centres[0] - steps[0] / 2], centres[:-1] + steps / 2, [centres[-1] + steps[-1] / 2]])
        lows[order], highs[order] = edges[:-1], edges[1:]
        return lows, highs, source.label("x")
    lows, highs = ends[0], np.array(ends[1])
    # An edge that was computed twice may differ in its last digits.
    touching = abs(lows[order[1:]] - highs[order[:-1]]) < 1e-6 * abs(highs - lows)[order[:-1]]
    highs[order[:-1][touching]] = lows[order[1:][touching]]
    for rows, fault in (
        (np.flatnonzero(highs <= lows), "its high edge is not above its low edge"),
        (order[1:][lows[order[1:]] < highs[order[:-1]]], "it overlaps another"),
    ):
        if len(rows):
            raise InputError(f"{table.source}, {table.place(int(rows[0]))}: this bin cannot be used, since {fault}.")
    return lows, highs, f"{source.label('low')} to {source.label('high')}"


def _contents(source: Source, role: str, column: str, variances: str | None, exact: bool = False) -> tuple[Any, Any]:
    """A column of counts and their variances, if it has any.

    They are checked here, where rows still have their lines.
    """
    counts = source.take(role, column)
    name = variances_role(role)
    if variances is not None:
        squares = source.take(name, variances)
    else:
        squares = None if (errors := source.errors(name, role)) is None else errors**2
    if squares is not None and np.ma.is_masked(squares):
        counts = np.ma.masked_where(squares.mask, counts)
    histogram_of(role, counts, None, squares, exact=exact, is_data=role == "counts")
    return counts, squares


def _refuse_centres_with_edges(columns: Mapping[str, str | None]) -> None:
    if columns["x"] and (columns["low"] or columns["high"]):
        raise InputError("Give the bins' centres with --x, or their edges with --low and --high, not both.")


def bins_cost(
    source: Source, formula: str, columns: Mapping[str, str | None], ranges: Ranges | None, extended: bool | None
) -> Cost:
    """``columns`` has what the user gave for counts, variances, and either x or low and high."""
    _refuse_centres_with_edges(columns)
    if source.is_spectrum and not (columns["low"] or columns["high"]):
        columns = {**columns, "x": columns["x"] or "channel", "counts": columns["counts"] or "counts"}
    roles = ("x", "counts") if columns["x"] else ("low", "high", "counts")
    named = dict(zip(roles, source.needed({role: columns[role] for role in roles}), strict=True))
    lows, highs, label = _rows_as_bins(source, named.get("x"), named.get("low"), named.get("high"))
    counts, squares = _contents(source, "counts", named["counts"], columns["variances"])
    edges, spread = _joined(lows, highs)
    variances = None if squares is None else spread(squares)
    axis = {variable_of(source, formula): edges}
    cost = Binned(formula, spread(counts), axis, variances=variances, range=ranges, extended=extended)
    left_out = note_dropped(len(lows) - cost.extent.size, len(lows), "bins", "outside the range, or empty")
    return with_labels(cost, label).changed(notes=left_out)


def templates_cost(
    source: Source,
    counts: str,
    templates: Sequence[str],
    variances: Mapping[str, str],
    edges: Mapping[str, str | None],
    method: str,
) -> Cost:
    """``edges`` has what the user gave for x, low and high."""
    _refuse_centres_with_edges(edges)
    if source.is_histogram:
        of_tables = {"--variance": variances or None} | {f"--{role}": column for role, column in edges.items()}
        refuse_idle(of_tables, "on histograms, which have their own edges and variances")
        if len({name.strip("/").partition(";")[0] for name in (counts, *templates)}) <= len(templates):
            raise InputError("A histogram is named twice among --counts and --template.")
        file = file_and_object(source.path)[0]
        return Templates(source.contents, {name: read(f"{file}:{name}") for name in templates}, method=method)
    table = source.table
    names = [source.resolve(column) for column in templates]
    if len({table.resolve(counts), *names}) <= len(names):
        raise InputError("A column is named twice among --counts and --template.")
    variances = {source.resolve(column): squares for column, squares in variances.items()}
    if unknown := set(variances) - {table.resolve(counts), *names}:
        raise InputError(f"--variance names {min(unknown)!r}, which is not in the fit. {suggest(min(unknown), names)}")
    if source.streamed or "counts" in names:
        raise InputError("Templates are read from one file, and none of them may be called counts.")
    read_in = {"counts": _contents(source, "counts", counts, variances.get(table.resolve(counts)))}
    read_in |= {
        name: _contents(source, name, column, variances.get(name), method == "fixed")
        for name, column in zip(names, templates, strict=True)
    }
    axis = None
    spread: Callable[[Any], Any] = np.asanyarray
    if any(edges.values()):
        if not edges["x"]:
            source.needed({"low": edges["low"], "high": edges["high"]})
        lows, highs, label = _rows_as_bins(source, **edges)
        joined, spread = _joined(lows, highs)
        axis = {label: joined}
    squares = {name: spread(own) for name, (_, own) in read_in.items() if own is not None}
    contents = {name: spread(values) for name, (values, _) in read_in.items()}
    cost = Templates(contents.pop("counts"), contents, variances=squares, edges=axis, method=method)
    return cost.changed(notes=note_dropped(table.rows - cost.extent.size, table.rows, "bins", "empty cells"))
