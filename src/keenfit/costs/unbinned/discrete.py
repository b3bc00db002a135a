"""Advice on discrete variables: on those that were not named as such, and on yields that count in each category."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from keenfit.data.arrays import strided
from keenfit.engine.ir.graph import parameter
from keenfit.errors import Finding

if TYPE_CHECKING:
    from keenfit.costs.unbinned.term import EventsTerm

_LOOKED_AT = 2048
_COARSE = 6.0  # a standard deviation of whole numbers; with more, rounding widens it by less than a thousandth


def whole_numbers(term: EventsTerm, fewest: int = 20) -> list[Finding]:
    """``fewest`` events are needed to say so; where the fit has failed, one is enough."""
    findings = []
    for k in sorted(term.prediction.lowering.continuous) if term.prediction.simulation is None else ():
        x, name = strided(term.inputs.columns[f"x{k}"], _LOOKED_AT), term.model.variables[k]
        if len(x) >= fewest and (x == np.rint(x)).all() and (fewest == 1 or x.std() < _COARSE):
            seen = np.unique(x).astype(np.int64).tolist()
            values = seen if len(seen) <= 3 else f"range({min(seen[0], 0)}, {2 * seen[-1] + 10})"
            message = (
                f"{name} holds only whole numbers, but is fitted as a continuous variable. If it is a count, a charge"
                f" or a tag, or the model is a pmf, pass categories={{{name!r}: {values}}} in place of its range. If it"
                " was rounded, fit its histogram."
            )
            findings.append(Finding("whole-numbers", message))
    return findings


def yields_in_each_category(term: EventsTerm) -> list[Finding]:
    lowering, findings = term.prediction.lowering, []
    for k in term.roles.yields if lowering.categories and term.prediction.extended else ():
        own = [one for one in lowering.terms if one.coefficient.varies >> k & 1]
        if len(own) != 1 or own[0].coefficient is not parameter(k):
            continue
        held = frozenset().union(*(piece.variables for piece in own[0].pieces))
        if (count := math.prod(len(one.values) for j, one in lowering.categories.items() if j not in held)) > 1:
            name = term.model.names[k]
            message = f"{name} counts the events in each of {count} categories. For their total, write {name}/{count}."
            findings.append(Finding("per-category", message, (name,)))
    return findings
