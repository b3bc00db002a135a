"""These findings concern discrete variables: those that were not named as such, and yields in each category."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from keenfit.data.arrays import strided
from keenfit.engine.ir.graph import Array, parameter
from keenfit.errors import Finding

if TYPE_CHECKING:
    from keenfit.costs.unbinned.density import EventsTerm

_LOOKED_AT = 2048  # events
_FEWEST = 20  # events; fewer may be whole numbers because someone typed them in
_COARSE = 6.0  # a standard deviation of whole numbers; with more, rounding widens it by less than a thousandth
_MOST_LISTED = 3  # values; more are taken for counts
_SPARE_COUNTS = 10  # beyond twice the largest count, so that the tail of a distribution fits in


def whole_numbers(term: EventsTerm, has_failed: bool = False) -> list[Finding]:
    """Return a finding for each continuous variable that holds only whole numbers. If a fit fails, any of them do."""
    if term.prediction.simulation is not None:
        return []
    findings = []
    for k in sorted(term.prediction.lowering.continuous):
        x = strided(term.data.x[k], _LOOKED_AT)
        is_whole = x.size > 0 and (x == np.rint(x)).all()
        if is_whole and (has_failed or (len(x) >= _FEWEST and x.std() < _COARSE)):
            name = term.model.variables[k]
            message = (
                f"{name} holds only whole numbers, but is fitted as a continuous variable. If it is a count, a charge"
                f" or a tag, or the model is a pmf, pass categories={{{name!r}: {_categories_of(x)}}} in place of its"
                " range. If it was rounded, fit its histogram."
            )
            findings.append(Finding("whole-numbers", message))
    return findings


def _categories_of(x: Array) -> str:
    """Return the Python that names the categories of these whole numbers."""
    seen = np.unique(x).astype(np.int64).tolist()
    return str(seen) if len(seen) <= _MOST_LISTED else f"range({min(seen[0], 0)}, {2 * seen[-1] + _SPARE_COUNTS})"


def yields_in_each_category(term: EventsTerm) -> list[Finding]:
    """Return a finding for each yield whose component does not depend on a category, and so stands in each."""
    lowering = term.prediction.lowering
    if not (lowering.categories and term.prediction.extended):
        return []
    findings = []
    for k in term.predictor.roles.yields:
        own = [component for component in lowering.terms if component.coefficient.varies >> k & 1]
        if len(own) != 1 or own[0].coefficient is not parameter(k):
            continue
        used = frozenset().union(*(piece.variables for piece in own[0].pieces))
        count = math.prod(len(one.values) for j, one in lowering.categories.items() if j not in used)
        if count > 1:
            name = term.model.names[k]
            message = f"{name} counts the events in each of {count} categories. For their total, write {name}/{count}."
            findings.append(Finding("per-category", message, (name,)))
    return findings
