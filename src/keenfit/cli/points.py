"""From the columns of line and curve to their cost."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from keenfit.cli.costs import variable_of
from keenfit.cli.options import Points
from keenfit.cli.sources import Source
from keenfit.containers.unit_names import DEGREES, error_factor
from keenfit.costs.cost import Cost
from keenfit.costs.counts.cost import Counts
from keenfit.costs.efficiency.cost import Efficiency
from keenfit.costs.labels import with_labels
from keenfit.costs.least_squares.cost import LeastSquares
from keenfit.costs.units.angles import takes_degrees_for_radians
from keenfit.data.selection import note_dropped
from keenfit.errors import InputError, listed

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)? ?%?")
_UPPER = "upper yerr"  # the role of a second --yerr


class _Error(NamedTuple):
    """What one word for an error means: a number for all points, a share of the value, or a column."""

    number: float | None = None
    share: float | None = None
    column: str | None = None


class _Readings(NamedTuple):
    """The points of a fit. ``yerr`` is a pair (down, up) if the errors are asymmetric."""

    x: Any
    y: Any
    yerr: Any
    xerr: Any


def points_cost(source: Source, formula: str, points: Points) -> Cost:
    """Return the cost of a curve through the points that the options choose."""
    if points.poisson and any((points.sigma, points.yerr, points.xerr, points.scatter, points.loss != "linear")):
        raise InputError("--poisson takes the errors from the counts, so it has no others and no --loss.")
    if source.is_efficiency and points == Points(ends=points.ends):
        return _efficiency_cost(source, formula, points.ends)
    sides, relative = _errors_of_y(source, points)
    readings = _read(source, points, sides)
    outside = 0
    if points.ends is not None:
        readings, outside = _within(source, readings, points.ends)
    variable = {variable_of(source, formula): readings.x}
    with _naming_the_column(source, readings):
        cost = _cost_of(formula, variable, readings, relative, points)
    _refuse_degrees_for_radians(source, cost)
    label = ", ".join(map(source.label, _roles_of_y(source)))
    cost = with_labels(cost, source.label("x"), label)
    if not outside:
        return cost
    total = len(readings.x)
    return cost.changed(notes=note_dropped(total - cost.extent.size - outside, total, "points", "empty"))


def _cost_of(formula: str, x: dict[str, Any], readings: _Readings, relative: float | None, points: Points) -> Cost:
    """Return the likelihood of counts, or the sum of squares, as the options say."""
    if points.poisson:
        return Counts(formula, x, readings.y)
    options: Any = {"xerr": readings.xerr, "relative": relative, "scatter": points.scatter, "loss": points.loss}
    return LeastSquares(formula, x, readings.y, readings.yerr, **options)


def _refuse_degrees_for_radians(source: Source, cost: Cost) -> None:
    [(predictor, _)] = cost.predictors
    if DEGREES.fullmatch(source.unit("x")) and takes_degrees_for_radians(predictor.model):
        raise InputError(
            f"{source.used['x']!r} is in degrees, but sin, cos and tan take radians. Write the conversion, as in"
            " cos(deg2rad(x - p))."
        )


def _efficiency_cost(source: Source, formula: str, ends: tuple[float, float] | None) -> Cost:
    """Return the binomial likelihood of an efficiency's counts, which stays right where all pass or none does."""
    readings = _Readings(source.take("x", "x"), source.take("passed", "passed"), None, None)
    if ends is not None:
        readings, _ = _within(source, readings, ends)
    cost = Efficiency(formula, {variable_of(source, formula): readings.x}, readings.y, source.take("total", "total"))
    return with_labels(cost, source.label("x"))


def place_of_point(source: Source, point: int) -> str:
    """Return where a point of the fit is in the file. Replicates follow each other, a whole column at a time."""
    replicate, row = divmod(point, source.table.rows)
    roles = _roles_of_y(source)
    place = source.table.place(row)
    return f"{place} of {source.used[roles[replicate]]!r}" if len(roles) > 1 else place


def _role(quantity: str, replicate: int) -> str:
    """Return the role of a replicate's column, counted from 0: y, y2, y3 and so on."""
    return f"{quantity}{replicate + 1}" if replicate else quantity


def _roles_of_y(source: Source) -> list[str]:
    """Return the roles of the replicates that have been taken."""
    return [role for role in source.used if re.fullmatch(r"y\d*", role)]


def _error_meant(source: Source, option: str, text: str) -> _Error:
    """Return what a word for an error means. A whole number without a point is the position of a column."""
    word = text.strip()
    is_number = _NUMBER.fullmatch(word)
    if option == "--sigma" and not is_number:
        raise InputError("--sigma takes a number such as 0.05, or a share such as 2%. For a column, use --yerr.")
    if option != "--sigma" and (not is_number or word.isdecimal() or source.table.headed(word)):
        return _Error(column=text)
    return _Error(share=float(word[:-1]) / 100) if word.endswith("%") else _Error(number=float(word))


def _errors_of_y(source: Source, points: Points) -> tuple[list[_Error], float | None]:
    """Return the absolute errors that were given (none, one, or the lower and the upper), and the relative one."""
    by_sigma = [_error_meant(source, "--sigma", word) for word in points.sigma or ()]
    by_yerr = [_error_meant(source, "--yerr", word) for word in points.yerr or ()]
    if len(by_yerr) > 1:
        _check_asymmetric(by_yerr, points)
    sides = [one for one in (*by_sigma, *by_yerr) if one.share is None]
    shares = [one.share for one in (*by_sigma, *by_yerr) if one.share is not None]
    if len(sides) > max(len(by_yerr), 1) or len(shares) > 1:
        raise InputError("Give --yerr or one --sigma, not both; only a share such as --sigma 2% may be added.")
    return sides, shares[0] if shares else None


def _check_asymmetric(sides: Sequence[_Error], points: Points) -> None:
    """Refuse several --yerr, unless they are the lower and the upper error of one column of y."""
    if len(points.y or ()) > 1:
        raise InputError(
            "A second --yerr is the upper error, and not that of a second --y. Give one --yerr for all the replicates,"
            " or write each error in its cell, as in 189+-13."
        )
    if len(sides) > 2 or any(side.share is not None for side in sides):
        raise InputError("--yerr may be given twice, as the lower and the upper error, each a column or a number.")


def _read(source: Source, points: Points, sides: Sequence[_Error]) -> _Readings:
    """Return the points and their errors, with any replicates pooled."""
    of_x = None if points.xerr is None else _error_meant(source, "--xerr", points.xerr)
    usual = "counts" if points.x and source.is_spectrum else None
    first = points.y[0] if points.y else usual
    replicates = points.y[1:] if points.y else []
    error_columns = [one.column for one in (*sides, of_x) if one is not None]
    x_name, y_name = source.needed({"x": points.x, "y": first}, error_columns)
    x = source.take("x", x_name)
    y = source.take("y", y_name)
    yerr = None
    xerr = None
    if not points.poisson:
        yerr = _errors(source, "yerr", sides[0] if sides else None)
        if len(sides) > 1:
            yerr = yerr, _errors(source, _UPPER, sides[1])
        share = None if of_x is None else of_x.share
        xerr = _errors(source, "xerr", of_x) if share is None else share * abs(x)
    readings = _Readings(x, y, yerr, xerr)
    if not replicates:
        return readings
    return _pooled(source, readings, replicates, errors_in_cells=not sides and not points.poisson)


def _errors(source: Source, role: str, given: _Error | None) -> Any:
    """Return the errors that were given; or else the declared ones, a column with that heading, or those in cells."""
    of = "x" if role == "xerr" else "y"
    if given is not None:
        return given.number if given.column is None else source.take_errors(role, given.column, of)
    is_declared = source.used[of] in source.table.error_columns
    heading = source.heading(role) if source.guessed and not is_declared else None
    if heading and heading not in source.used.values():
        return source.take_errors(role, heading, of)
    return source.errors(role, of)


def _pooled(source: Source, first: _Readings, columns: Sequence[str], errors_in_cells: bool) -> _Readings:
    """Return the first replicate followed by those in these columns, as one set of points."""
    if source.streamed:
        raise InputError("Several --y need data from one file, without --scheduler.")
    if first.xerr is not None:
        raise InputError(
            "The replicates in a row share their x, so its error would be counted once for each. Fit their mean, as in"
            " --y '(a + b)/2', or give each reading a row of its own."
        )
    values = [first.y]
    errors = [first.yerr]
    for replicate, column in enumerate(columns, 1):
        role = _role("y", replicate)
        values.append(source.take(role, column))
        errors.append(source.errors(_role("yerr", replicate), role) if errors_in_cells else first.yerr)
    _check_alike(source, errors)
    if any(isinstance(own, tuple) for own in errors):
        raise InputError("Replicates cannot have asymmetric errors. Give --yerr or --sigma.")
    yerr = _end_to_end(errors) if np.ndim(first.yerr) else first.yerr
    return _Readings(_end_to_end([first.x] * len(values)), _end_to_end(values), yerr, None)


def _end_to_end(columns: Sequence[Any]) -> Any:
    """Return the columns as one, with their empty cells still masked."""
    values = np.concatenate([np.asarray(column) for column in columns])
    return np.ma.masked_array(values, np.concatenate([np.ma.getmaskarray(column) for column in columns]))


def _check_alike(source: Source, errors: Sequence[Any]) -> None:
    """Refuse replicates that cannot be readings of one kind."""
    roles = _roles_of_y(source)
    names = [source.used[role] for role in roles]
    if len(set(names)) < len(names):
        raise InputError("A column is used twice as --y, which would count its readings twice. Name each once.")
    labels = [source.label(role) for role in roles]
    units = {label.removeprefix(name) for name, label in zip(names, labels, strict=True) if label != name}
    # Brackets in a heading may hold anything, such as the number of a run, so only a prefix shows another unit there.
    factors = {error_factor(*pair) for pair in itertools.combinations(map(source.unit, roles), 2)}
    if len(units) > 1 or factors - {1, None}:
        raise InputError(f"Replicates have one unit, but these are {listed(labels)}. Convert one, as in --y 'b/1000'.")
    without = [repr(name) for name, own in zip(names, errors, strict=True) if own is None]
    if 0 < len(without) < len(names):
        raise InputError(f"Some replicates have errors in cells, but not {listed(without)}. Give --yerr or --sigma.")


def _within(source: Source, readings: _Readings, ends: tuple[float, float]) -> tuple[_Readings, int]:
    """Return the readings with the points outside the range masked, and how many those are."""
    low, high = ends
    if source.streamed:
        raise InputError("--range needs data from one file.")
    if not low < high:
        raise InputError("--range takes its low end first.")
    x = readings.x
    outside = np.ma.filled((x < low) | (x > high), False)
    if outside.all():
        raise InputError(f"No point lies in the range; {source.used['x']} runs from {x.min():g} to {x.max():g}.")
    return readings._replace(y=np.ma.masked_where(outside, readings.y)), int(outside.sum())


@contextlib.contextmanager
def _naming_the_column(source: Source, readings: _Readings) -> Iterator[None]:
    """Turn an error about a point into one about the row and the role of the column that the point came from."""
    try:
        yield
    except InputError as error:
        if error.index is None or error.argument is None:
            raise
        role = "y" if error.argument == "counts" else error.argument
        replicate, row = divmod(error.index, source.table.rows)
        if _role(role, replicate) in source.used:
            role = _role(role, replicate)
        if role == "yerr" and isinstance(readings.yerr, tuple):
            lower_errors, _ = readings.yerr
            lower = lower_errors[row] if np.ndim(lower_errors) else lower_errors
            if 0 < lower < np.inf:  # that one is sound, so the fault is in the other
                role = _UPPER
        placed = InputError(str(error).replace(f" at index {error.index}", f" at index {row}", 1))
        placed.argument = role
        placed.index = row
        raise placed from None
