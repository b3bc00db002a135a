"""This module counts the findings of many fits."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from keenfit.errors import InputError
from keenfit.inference.assessment.chances import ALARM
from keenfit.inference.assessment.summary import findings_of
from keenfit.inference.ensembles.studies import Study

# Residuals and profiles take another pass over each row, so only this many rows get them: fewer if they are slow.
_MOST_LOOKED_AT = 200
_MOST_LOOKED_AT_IF_NOT_COMPILED = 12
_MOST_POINTS_LOOKED_AT = 1_000_000


class Count(NamedTuple):
    """A count has the rows with one finding, ``among`` so many that were looked at."""

    code: str
    rows: list[int]
    among: int


def count_findings(study: Study) -> list[Count]:
    """Return the count of each finding, the commonest first."""
    in_all: dict[str, list[int]] = {}
    for k, codes in enumerate(study.outcomes.codes.tolist()):
        for code in codes:
            in_all.setdefault(code, []).append(k)
    in_some: dict[str, list[int]] = {}
    checked = 0
    for k in rows_to_look_at(study):
        assert study.rows is not None
        try:
            codes = {finding.code for finding in findings_of(study.rows.fit(k))}
        except InputError:  # the user's arrays or functions have changed since
            break
        checked += 1
        for code in sorted(codes - set(in_all)):
            in_some.setdefault(code, []).append(k)
    counts = [Count(code, rows, len(study.outcomes.codes)) for code, rows in in_all.items()]
    counts += [Count(code, rows, checked) for code, rows in in_some.items()]
    return sorted(counts, key=lambda count: -len(count.rows) / count.among)


def rows_to_look_at(study: Study) -> list[int]:
    """Return the data sets, evenly spread, whose residuals and profiles are checked.

    All the others get only the checks that come with their fit.
    """
    if study.kind != "fits" or study.rows is None:
        return []
    cost = study.rows.cost
    total = len(study.outcomes.codes)
    most = _MOST_LOOKED_AT if cost.likelihood.compiled else _MOST_LOOKED_AT_IF_NOT_COMPILED
    points_in_a_row = cost.extent.size + 1  # never 0, though the rows may be empty
    affordable = max(_MOST_POINTS_LOOKED_AT // points_in_a_row, 1)
    return list(np.linspace(0, total - 1, min(most, affordable, total)).round().astype(int).tolist())


def poor_rows(study: Study) -> list[int]:
    """Return the rows that fit badly, if they are more than chance would give."""
    rows = [k for k, codes in enumerate(study.outcomes.codes.tolist()) if "poor-fit" in codes]
    if not rows:
        return rows
    from scipy.special import gammainc

    chance_of_as_many = gammainc(len(rows), ALARM * len(study.outcomes.codes))
    return rows if chance_of_as_many < ALARM else []
