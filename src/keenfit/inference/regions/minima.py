"""This module lists the minima of a fit, and says when another one is as good as its own."""

from __future__ import annotations

from collections.abc import Container
from itertools import compress
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.errors import Finding, listed, stated
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.uncertainty.held import scales_of

_ALLOWED = 4.0  # in χ²: a minimum that is higher by less lies within the intervals at two standard deviations
_CLEARLY_LOWER = 1.0  # in χ²
_APART = 3.0  # errors: a minimum that is nearer lies where the errors say that the truth may be
_MOST_STATED = 6  # parameters


class MinimaTable(NamedTuple):
    """``values`` has a row for each minimum, and ``gaps`` say how far each lies above the fit's in χ²."""

    values: Array
    gaps: Array


def minima_of(fit: Fit) -> MinimaTable:
    """Return the fit's minimum among the others, the lowest first. Of equal ones, the fit's comes first."""
    others = fit.others
    values = np.vstack([fit.values, fit.space.to_user(others.theta)])
    gaps = np.append(0.0, others.gaps)
    order = np.argsort(gaps.round(3), kind="stable")
    return MinimaTable(values[order], gaps[order])


def findings_on_other_minima(fit: Fit, known: Container[str]) -> list[Finding]:
    """Return a finding if another minimum is lower, or if one that the errors do not reach is nearly as low.

    A function that is called is not surveyed for a mere summary, since that would leave the vicinity of its minimum.
    """
    if fit.calls_a_function or "better-minimum" in known:
        return []
    others = fit.others
    is_apart = abs(others.theta - fit.solution.theta) > _APART * scales_of(fit)
    rivals = np.flatnonzero((others.gaps < _ALLOWED) & is_apart.any(axis=1))
    if not rivals.size:
        return []
    first = rivals[0]
    gap = float(others.gaps[first])
    names = tuple(compress(fit.cost.names, is_apart[first]))
    where = stated(names[:_MOST_STATED], fit.space.to_user(others.theta[first])[is_apart[first]][:_MOST_STATED])
    if gap < -_CLEARLY_LOWER:
        message = (
            f"Another minimum is lower by {-gap:.3g} in χ², at {where}. If it is the one that you mean, start there."
        )
        return [Finding("better-minimum", message, names)]
    more = f", and so do {rivals.size - 1} more" if rivals.size > 1 else ""
    message = (
        f"Another minimum fits within {abs(gap):.1f} in χ², at {where}{more}. The errors of {listed(names)} describe"
        " only this one. Quote interval(), which holds them all; or exclude the others with limits."
    )
    return [Finding("several-minima", message, names)]
