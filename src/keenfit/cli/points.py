"""From the columns of line and curve to their cost."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from keenfit.cli.costs import labelled, variable_of
from keenfit.cli.options import Points
from keenfit.cli.sources import Source
from keenfit.costs.cost import Cost
from keenfit.costs.counts.cost import Counts
from keenfit.costs.least_squares.cost import LeastSquares
from keenfit.costs.least_squares.term import SquaresTerm
from keenfit.data.selection import note_dropped
from keenfit.errors import InputError

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)? ?%?")


def _constant(source: Source, option: str, text: str | None) -> tuple[float | None, float | None]:
    """A number, or else a share. A whole number without a point is the position of a column."""
    word = (text or "").strip()
    if not _NUMBER.fullmatch(word) or (option != "--sigma" and (word.isdecimal() or source.table.headed(word))):
        return None, None
    return (None, float(word[:-1]) / 100) if word.endswith("%") else (float(word), None)


def _errors_of_y(source: Source, points: Points) -> tuple[float | None, float | None]:
    """The same for each point, and relative to the model."""
    found = [_constant(source, "--sigma", word) for word in points.sigma or ()]
    if (None, None) in found:
        raise InputError("--sigma takes a number such as 0.05, or a share such as 2%. For a column, use --yerr.")
    found.append(_constant(source, "--yerr", points.yerr))
    numbers, shares = ([one for one in kind if one is not None] for kind in zip(*found, strict=True))
    if len(numbers) + bool(points.yerr and found[-1] == (None, None)) > 1 or len(shares) > 1:
        raise InputError("Give --yerr or --sigma, not both; only a share such as --sigma 2% may be added.")
    return next(iter(numbers), None), next(iter(shares), None)


def _within(source: Source, x: Any, y: Any, ends: tuple[float, float]) -> tuple[Any, int]:
    """y without the points outside; and how many those are."""
    if source.streamed or not ends[0] < ends[1]:
        raise InputError("--range needs data from one file." if source.streamed else "--range takes its low end first.")
    outside = np.ma.filled((x < ends[0]) | (x > ends[1]), False)
    if outside.all():
        raise InputError(f"No point lies in the range; {source.used['x']} runs from {x.min():g} to {x.max():g}.")
    return np.ma.masked_where(outside, y), int(outside.sum())


def points_cost(source: Source, formula: str, points: Points) -> Cost:
    (sigma, relative), (width, share) = _errors_of_y(source, points), _constant(source, "--xerr", points.xerr)
    columns = {
        "yerr": points.yerr if _constant(source, "--yerr", points.yerr) == (None, None) else None,
        "xerr": points.xerr if width is None and share is None else None,
    }
    y_name = points.y or ("counts" if points.x and source.is_spectrum else None)
    names = source.needed({"x": points.x, "y": y_name}, list(columns.values()))
    x, y = (source.take(role, name) for role, name in zip("xy", names, strict=True))
    errors = {"yerr": sigma, "xerr": width if share is None else share * abs(x)}
    for role in [role for role, known in errors.items() if known is None and not points.poisson]:
        heading = source.heading(role) if source.guessed else None
        column = columns[role] or (heading if heading not in source.used.values() else None)
        errors[role] = source.take(role, column) if column else source.errors(role, role[0])
    y, outside = (y, 0) if points.ends is None else _within(source, x, y, points.ends)
    variable = {variable_of(source, formula): x}
    if not points.poisson:
        cost: Cost = LeastSquares(
            formula, variable, y, **errors, relative=relative, scatter=points.scatter, loss=points.loss
        )
    elif any((points.sigma, points.yerr, points.xerr, points.scatter, points.loss != "linear")):
        raise InputError("--poisson takes the errors from the counts, so it has no others and no --loss.")
    else:
        source.used["counts"] = source.used["y"]
        cost = Counts(formula, variable, y)
        del source.used["counts"]
    [(term, _)] = cost.having(SquaresTerm)
    cost = labelled(cost, source.label("x")).changed(measured=term.measured._replace(label=source.label("y")))
    if not outside:
        return cost
    return cost.changed(notes=note_dropped(len(x) - term.size - outside, len(x), "points", "empty"))
